//! `berth simulate`.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;

use super::Access;
use super::output::{Format, print};
use super::{logging, text};
use crate::config::{ALL_PLUGINS, Config};
use crate::framework::Registry;
use crate::simulate::{Inventory, Report};

/// 1 is for an error, and 2 for a wrong command line.
const SOME_DO_NOT_FIT: u8 = 3;

#[derive(Args)]
#[command(after_help = "Exits 0 if every pending pod fits, 3 if some do not, and 1 on an error.")]
pub(super) struct SimulateArgs {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(value_name = "FILE", required_unless_present = "cluster")]
    files: Vec<PathBuf>,

    /// Start from the live cluster, and apply the files to that. Nothing is written
    #[arg(long)]
    cluster: bool,

    /// Cordon this node and place its pods elsewhere. May be repeated
    #[arg(long, value_name = "NODE")]
    drain: Vec<String>,

    /// Add N empty copies of this node. May be repeated
    #[arg(long, value_name = "NODE=N", value_parser = node_and_count)]
    add_nodes: Vec<(String, usize)>,

    /// The scheduler's configuration [default: one profile with all of berth's plugins]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Breaks ties between nodes. The same input and seed give the same result
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    seed: u64,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    access: Access,
}

fn node_and_count(text: &str) -> Result<(String, usize), String> {
    let parsed = text.rsplit_once('=').and_then(|(node, count)| Some((node.to_owned(), count.parse().ok()?)));
    parsed.ok_or_else(|| "expected a node's name and a count, such as worker-1=3".to_owned())
}

pub(super) fn simulate(args: &SimulateArgs, registry: &Registry) -> anyhow::Result<ExitCode> {
    ensure!(args.cluster || !args.access.names_a_cluster(), "--kubeconfig and --context need --cluster");
    let config = Config::load_or(args.config.as_deref(), ALL_PLUGINS, registry)?;
    config
        .warnings
        .iter()
        .for_each(|warning| logging::to_terminal("warning", &format!("the configuration: {warning}")));
    let report = shown(|at| run(args, config, at))?;

    report.warnings.iter().for_each(|warning| logging::to_terminal("warning", warning));
    if !report.skipped.is_empty() {
        let kinds: Vec<String> =
            report.skipped.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        logging::to_terminal("skipped", &kinds.join(", "));
    }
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

fn run(args: &SimulateArgs, config: Config, at: &dyn Fn(Stage)) -> anyhow::Result<Report> {
    let mut inventory = if args.cluster {
        at(Stage::Reading("the cluster".to_owned()));
        super::block_on(async {
            let cluster = args.access.cluster().await?;
            let mut inventory = Inventory::new(&config, args.access.namespace_in(Some(&cluster)));
            inventory.list_all(&cluster.connect(None)?, &config).await.map(|()| inventory)
        })?
    } else {
        Inventory::new(&config, args.access.namespace_in(None))
    };
    args.files
        .iter()
        .try_for_each(|path| inventory.read_path(path, &|name| at(Stage::Reading(name.to_owned()))))?;
    at(Stage::Preparing);
    args.add_nodes
        .iter()
        .try_for_each(|(like, count)| inventory.add_nodes(like, *count))
        .context("--add-nodes")?;
    args.drain.iter().try_for_each(|node| inventory.drain(node)).context("--drain")?;
    inventory.simulate(config, args.seed, &|placed, of| at(Stage::Placing { placed, of }))
}

const BETWEEN_LINES: Duration = Duration::from_secs(2);

pub(super) enum Stage {
    Reading(String),
    Preparing,
    Placing { placed: usize, of: usize },
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Reading(source) => write!(f, "reading {source}"),
            Self::Preparing => f.write_str("making pods"),
            Self::Placing { placed, of } => write!(f, "placed {placed} of {of} pods"),
        }
    }
}

/// `work` gets a way to say where it is.
pub(super) fn shown<T>(work: impl FnOnce(&dyn Fn(Stage)) -> T) -> T {
    let stage = Mutex::new(Stage::Preparing);
    let current = || stage.lock().unwrap_or_else(PoisonError::into_inner);
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(BETWEEN_LINES) == Err(RecvTimeoutError::Timeout) {
                logging::to_terminal("progress", &current().to_string());
            }
        });
        work(&|next| *current() = next)
    })
}
