//! The command line.

mod check_config;
mod completion;
mod explain;
mod logging;
mod output;
mod progress;
mod queues;
mod replay;
mod run;
mod shadow;
mod simulate;
mod sources;
mod text;
mod ui;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::api::Cluster;
use crate::framework::Registry;
use check_config::CheckConfigArgs;
use explain::ExplainArgs;
use queues::QueuesArgs;
use replay::ReplayArgs;
use run::RunArgs;
use simulate::SimulateArgs;

/// A Kubernetes scheduler. With no command, it runs.
#[derive(Parser)]
#[command(name = "berth", version, args_conflicts_with_subcommands = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: RunArgs,
}

/// Why is my pod pending, and would this fit?
#[derive(Parser)]
#[command(name = KUBECTL_PLUGIN, bin_name = "kubectl berth", version, args_override_self = true)]
struct KubectlCli {
    #[command(subcommand)]
    tool: Tool,
}

#[derive(Subcommand)]
enum Command {
    /// Schedule the pods that name one of the profiles
    Run(Box<RunArgs>),
    #[command(flatten)]
    Tool(Box<Tool>),
}

/// The commands that write nothing to a cluster.
#[derive(Subcommand)]
enum Tool {
    /// Say why a pod is pending, or where it would go and why
    Explain(ExplainArgs),
    /// Place pending pods offline, from files or from a copy of the live cluster
    Simulate(SimulateArgs),
    /// Run pods that arrive and end through the scheduler on a simulated clock, and say how long they wait
    Replay(ReplayArgs),
    /// Watch a cluster, and report where berth would have decided otherwise
    Shadow(shadow::ShadowArgs),
    /// Print the tree of queues, with what each uses, its share, its limit and its waiting work
    Queues(QueuesArgs),
    /// Open the leader's page in a browser
    Ui(ui::UiArgs),
    /// Validate a configuration file and print the resulting profiles
    CheckConfig(CheckConfigArgs),
    /// Print a completion script for a shell
    Completion { shell: Shell },
}

const KUBECTL_PLUGIN: &str = "kubectl-berth";
const KUBECTL_COMPLETER: &str = "kubectl_complete-berth";

fn use_tool(tool: Tool, registry: &Registry, command: clap::Command) -> anyhow::Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    match tool {
        Tool::Explain(args) => explain::explain(&args, registry).map(done),
        Tool::Simulate(args) => simulate::simulate(&args, registry),
        Tool::Replay(args) => replay::replay(&args, registry).map(done),
        Tool::Shadow(args) => shadow::shadow(&args, registry).map(done),
        Tool::Queues(args) => queues::queues(&args, registry).map(done),
        Tool::Ui(args) => ui::ui(&args).map(done),
        Tool::CheckConfig(args) => check_config::check_config(args, registry),
        Tool::Completion { shell } => output::print(completion::script(shell, command)).map(done),
    }
}

/// Runs the `berth` command line on the process's arguments, with the plugins in `registry`.
///
/// Under the name `kubectl-berth` it is a kubectl plugin, and cannot run the scheduler.
pub fn run_cli(registry: &Registry) -> ExitCode {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let program = words.next().unwrap_or_default();
    let outcome = match Path::new(&program).file_stem().and_then(|name| name.to_str()) {
        Some(KUBECTL_PLUGIN) => use_tool(KubectlCli::parse().tool, registry, KubectlCli::command()),
        Some(KUBECTL_COMPLETER) => {
            let choices = completion::for_kubectl(&KubectlCli::command(), &words.collect::<Vec<_>>());
            output::print(choices).map(|()| ExitCode::SUCCESS)
        }
        _ => match Cli::parse() {
            Cli { command: Some(Command::Tool(tool)), .. } => use_tool(*tool, registry, Cli::command()),
            Cli { command: Some(Command::Run(args)), .. } => {
                run::run(*args, registry).map(|()| ExitCode::SUCCESS)
            }
            Cli { command: None, run } => run::run(run, registry).map(|()| ExitCode::SUCCESS),
        },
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

#[derive(Args)]
struct Access {
    /// The cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// The namespace, where none is named [default: the context's, or default]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl Access {
    async fn cluster(&self) -> anyhow::Result<Cluster> {
        Cluster::find_context(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    fn names_a_cluster(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    fn namespace_in<'a>(&'a self, cluster: Option<&'a Cluster>) -> &'a str {
        self.namespace.as_deref().or(cluster.map(Cluster::namespace)).unwrap_or("default")
    }
}
