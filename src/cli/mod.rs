//! The command line.

mod check_config;
mod election;
mod inert;
mod logging;
mod run;
mod serving;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::framework::Registry;
use check_config::CheckConfigArgs;
use run::RunArgs;

/// A Kubernetes scheduler. With no command, it runs.
#[derive(Parser)]
#[command(name = "berth", version, args_conflicts_with_subcommands = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Schedule the pods that name one of the profiles
    Run(Box<RunArgs>),
    /// Validate a configuration file and print the resulting profiles
    CheckConfig(CheckConfigArgs),
}

/// Runs the `berth` command line on the process's arguments, with the plugins in `registry`.
pub fn run_cli(registry: &Registry) -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command.unwrap_or(Command::Run(Box::new(cli.run))) {
        Command::Run(args) => run::run(*args, registry).map(|()| ExitCode::SUCCESS),
        Command::CheckConfig(args) => check_config::check_config(args, registry),
    };
    outcome.unwrap_or_else(|error| {
        logging::fatal(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// For the commands that call a cluster and then end.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
