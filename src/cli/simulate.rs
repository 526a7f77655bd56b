//! `berth simulate`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;

use super::output::{Format, print};
use super::progress::{Stage, shown};
use super::sources::{Sources, load_config, print_warnings};
use super::{logging, text};
use crate::framework::Registry;

/// 1 is for an error, and 2 for a wrong command line.
const SOME_DO_NOT_FIT: u8 = 3;

#[derive(Args)]
#[command(after_help = "Exits 0 if every pending pod fits, 3 if some do not, and 1 on an error.")]
pub(super) struct SimulateArgs {
    #[command(flatten)]
    sources: Sources,
    /// The scheduler's configuration [default: one profile with all of berth's plugins]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(super) fn simulate(args: &SimulateArgs, registry: &Registry) -> anyhow::Result<ExitCode> {
    let config = load_config(args.config.as_deref(), registry)?;
    let report = shown(|at| {
        let inventory =
            args.sources.read(std::slice::from_ref(&config), at)?.pop().context("nothing was read")?;
        inventory.simulate(config, args.sources.seed, &|placed, of| at(Stage::Placing { placed, of }))
    })?;
    print_warnings(&report.warnings, &report.skipped);
    if report.utilization.nodes.is_empty() {
        logging::to_terminal("warning", "the input has no Node; add a file with some, or --cluster");
    }
    print(args.output.render(&report, text::report)?)?;
    Ok(if report.pods.iter().all(|pod| pod.node.is_some()) {
        ExitCode::SUCCESS
    } else {
        SOME_DO_NOT_FIT.into()
    })
}
