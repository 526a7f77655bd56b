//! The `berth` binary.

use std::process::ExitCode;

use berth_scheduler::{Registry, run_cli};

fn main() -> ExitCode {
    run_cli(&Registry::default())
}
