//! The `berth` binary.

use std::process::ExitCode;

use berth_scheduler::{Registry, run_cli};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    run_cli(&Registry::default())
}
