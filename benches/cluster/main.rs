//! berth against kube-scheduler, and against a client that only binds, on a real API server.
//!
//! Times drift from run to run, so only the ratios within one run mean anything.

mod answers;
mod chart;
mod churn;
mod claims;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/integration/support/control_plane.rs"]
mod control_plane;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/integration/support/devices.rs"]
mod devices;
mod distance;
mod gangs;
mod growth;
mod latency;
mod measure;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/integration/support/objects.rs"]
mod objects;
mod observe;
mod offline;
mod plugins;
mod process;
mod realistic;
mod report;
mod requests;
mod scale;
mod soak;
mod stage;
mod trace;
mod verify;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/integration/support/volumes.rs"]
mod volumes;
mod workload;
mod yardstick;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand, ValueEnum};

use measure::Subject;
use report::Report;
use stage::Stage;
use workload::Workload;

/// As in the binary, for the runs that have the core in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Compares berth with kube-scheduler and with the bind-only ceiling.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench cluster --")]
struct Options {
    #[command(subcommand)]
    other: Option<Other>,
    /// Nodes in the cluster
    #[arg(long, default_value_t = 5_000)]
    nodes: usize,
    /// Pods that wait when the scheduler starts
    #[arg(long, default_value_t = 10_000)]
    pods: usize,
    /// Run this workload; may be repeated [default: all, and then `churn`, `gangs`, `growth` and `scale`]
    #[arg(long)]
    workload: Vec<Workload>,
    /// Measure only this; may be repeated [default: all]
    #[arg(long)]
    only: Vec<Subject>,
    /// How often to repeat each run but kube-scheduler's, which is slow and far from any target
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Draw the CPU per pod in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Passed by `cargo bench`, but not by `cargo test --all-targets`
    #[arg(long, hide = true, global = true)]
    bench: bool,
}

/// Measurements in place of the comparison.
#[derive(Subcommand)]
enum Other {
    /// How long explanations and the overview hold the scheduling thread
    Answers,
    /// The time and memory of `berth simulate` on dumps with 30 pods for each node
    Dumps,
    /// What idle plugins and hopeless pods add to the core's work
    Churn,
    /// What topology rules and holds cost the core
    Gangs,
    /// How awkward inputs' cost grows with ten times their size
    Growth {
        /// Run only this one, once, on --nodes nodes
        case: Option<String>,
    },
    /// The core on ten times the nodes, with 20 pods for each
    Scale,
    /// Weeks of a GPU trace, against greedy placement and EASY backfill
    Trace {
        /// A CSV file with the columns submit,tenant,duration,gpus
        file: PathBuf,
        /// The first day of a week; may be repeated
        #[arg(long, default_value = "28")]
        day: Vec<u64>,
    },
    /// The core's memory while ever-new pods come and go
    Soak {
        #[arg(default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..))]
        pods: u32,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if !std::env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let options = Options::parse();
    ensure!(cfg!(target_os = "linux"), "the benchmark reads CPU time and memory from Linux's /proc");
    if !matches!(options.other, Some(Other::Growth { .. })) {
        workload::check_size(options.nodes, options.pods)?;
    }
    match &options.other {
        Some(Other::Trace { file, day }) => trace::run(file, day),
        Some(Other::Answers) => answers::time_explanations(options.nodes, options.pods).await,
        Some(Other::Dumps) => answers::time_dumps(options.nodes).await,
        Some(Other::Churn) => churn::run(options.nodes, options.pods),
        Some(Other::Gangs) => gangs::run(options.nodes),
        Some(Other::Growth { case: None }) => growth::run(),
        Some(Other::Growth { case: Some(case) }) => growth::measure(case, options.nodes),
        Some(Other::Scale) => scale::run(&chosen(&options.workload), options.nodes, options.pods),
        Some(Other::Soak { pods }) => soak::run(*pods as usize),
        None => compare(&options).await,
    }
}

async fn compare(options: &Options) -> Result<()> {
    let mut report = Report::new(options.nodes, options.pods);
    for workload in chosen(&options.workload) {
        let (scenario, mut stage) = (workload.scenario(options.nodes, options.pods), Stage::default());
        let rounds = if scenario.is_realistic { 1 } else { options.rounds };
        for (subject, is_main_round) in
            running_order(&chosen(&options.only), rounds).filter(|(subject, _)| subject.can_run(&scenario))
        {
            eprint!("{workload}, {subject}: ");
            let measurement = measure::run(subject, &scenario, &mut stage, is_main_round)
                .await
                .with_context(|| format!("{subject} failed on the {workload} workload"))?;
            eprintln!("{:.0} pods/s", measurement.pods_per_second);
            report.add(workload, subject, measurement);
        }
    }
    print!("\n{report}");
    if let Some(path) = &options.chart {
        std::fs::write(path, report.chart()).with_context(|| format!("write {}", path.display()))?;
    }
    if options.workload.is_empty() && options.only.is_empty() {
        // Each in a process of its own, whose peak memory is then its own.
        for other in ["churn", "gangs", "growth", "scale"] {
            let status = Command::new(std::env::current_exe()?)
                .args(std::env::args_os().skip(1))
                .arg(other)
                .status()?;
            ensure!(status.success(), "{other} failed");
        }
    }
    Ok(())
}

/// berth and the ceiling alternate, so that drift hits both alike. kube-scheduler runs in the middle
/// round, which is the main one.
fn running_order(subjects: &[Subject], rounds: u8) -> impl Iterator<Item = (Subject, bool)> {
    let all = (0..rounds)
        .flat_map(move |round| subjects.iter().map(move |subject| (*subject, round == (rounds - 1) / 2)));
    all.filter(|(subject, is_main)| {
        *is_main || !matches!(subject, Subject::KubeScheduler | Subject::KubeScoringAll)
    })
}

/// The values that were named, each once, or all of them if none was.
fn chosen<T: ValueEnum + PartialEq>(named: &[T]) -> Vec<T> {
    T::value_variants().iter().filter(|value| named.is_empty() || named.contains(value)).cloned().collect()
}
