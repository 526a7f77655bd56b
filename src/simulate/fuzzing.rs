//! The way in for `fuzz/`. It exists only in the fuzzer's build.

use super::Inventory;
use crate::config::{ALL_PLUGINS, Config};
use crate::framework::Registry;

/// Errors are fine. Only a panic, a hang or runaway memory is a finding.
pub fn fuzz(bytes: &[u8]) {
    drop(Config::parse(&String::from_utf8_lossy(bytes), &Registry::default()));
    let Ok(config) = Config::parse(ALL_PLUGINS, &Registry::default()) else { return };
    let mut inventory = Inventory::new(&config, "default");
    if inventory.read("input", bytes).is_ok() {
        drop(inventory.simulate(config, 0, &|_, _| {}));
    }
}
