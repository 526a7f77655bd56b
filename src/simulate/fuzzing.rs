//! The way in for `fuzz/`. Errors are fine. Only a panic, a hang or runaway memory is a finding.

use serde_json::json;

use super::Inventory;
use crate::config::{ALL_PLUGINS, Config};
use crate::framework::Registry;
use crate::plugins::extenders::fuzzing::read_reply;

/// After `cel:` is a device selector, and after `reply:` an extender's reply. Anything else is a file.
/// Returns how many pods were placed or answers read, which shows that the input got all the way.
pub fn fuzz(bytes: &[u8]) -> usize {
    if let Some(reply) = bytes.strip_prefix(b"reply:") {
        read_reply(reply)
    } else if let Some(expression) = bytes.strip_prefix(b"cel:") {
        simulate(selecting(&String::from_utf8_lossy(expression)).as_bytes())
    } else {
        drop(Config::parse(&String::from_utf8_lossy(bytes), &Registry::default()));
        simulate(bytes)
    }
}

fn simulate(bytes: &[u8]) -> usize {
    let Ok(config) = Config::parse(ALL_PLUGINS, &Registry::default()) else { return 0 };
    let mut inventory = Inventory::new(&config, "default");
    let outcome =
        inventory.read("input", bytes).ok().and_then(|_| inventory.simulate(config, 0, &|_, _| {}).ok());
    outcome.map_or(0, |outcome| outcome.pods.iter().filter(|pod| pod.node.is_some()).count())
}

/// A pod that fits if the expression is true of a device with every type of attribute.
fn selecting(expression: &str) -> String {
    const DEVICES: &str = "resource.k8s.io/v1";
    let attributes = json!({"model": {"string": "H100"}, "index": {"int": 3}, "mig": {"bool": true}, "firmware": {"version": "1.2.3-rc.1"}});
    let device = json!({"name": "d", "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}});
    let request = json!({"name": "r", "exactly": {"deviceClassName": "c", "selectors": [{"cel": {"expression": expression}}]}});
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}, "status": {"allocatable": {"pods": 9}}},
        {"apiVersion": DEVICES, "kind": "DeviceClass", "metadata": {"name": "c"}},
        {"apiVersion": DEVICES, "kind": "ResourceSlice", "metadata": {"name": "s"}, "spec": {
            "driver": "gpu.io", "nodeName": "a", "pool": {"name": "a", "generation": 1, "resourceSliceCount": 1}, "devices": [device],
        }},
        {"apiVersion": DEVICES, "kind": "ResourceClaim", "metadata": {"name": "c"}, "spec": {"devices": {"requests": [request]}}},
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {
            "containers": [{"name": "c"}], "resourceClaims": [{"name": "c", "resourceClaimName": "c"}],
        }},
    ]}).to_string()
}

#[test]
fn every_seed_gets_all_the_way_and_no_longer_does_when_it_is_cut_short() {
    for seed in include_str!("tests/seeds.txt").lines() {
        assert!(fuzz(seed.as_bytes()) > 0, "{seed}");
        assert_eq!(fuzz(&seed.as_bytes()[..seed.len() - 1]), 0, "{seed}");
    }
}
