//! The command line.

mod election;
mod inert;
mod logging;
mod run;
mod serving;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::Config;
use crate::framework::Registry;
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
    CheckConfig {
        /// A KubeSchedulerConfiguration, as YAML or JSON
        file: PathBuf,
    },
}

/// Runs the `berth` command line on the process's arguments, with the plugins in `registry`.
pub fn run_cli(registry: &Registry) -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command.unwrap_or(Command::Run(Box::new(cli.run))) {
        Command::Run(args) => run::run(*args, registry),
        Command::CheckConfig { file } => check_config(&file, registry),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logging::fatal(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn check_config(file: &Path, registry: &Registry) -> anyhow::Result<()> {
    let config = Config::load(file, registry)?;
    for warning in config.warnings.iter().map(String::as_str).chain(config.lease_warning()) {
        logging::to_terminal("warning", &format!("{}: {warning}", file.display()));
    }
    Ok(write!(std::io::stdout(), "{config}")?)
}
