//! berth against kube-scheduler, and against a client that only binds, on a real API server.
//!
//! Times drift from run to run, so only the ratios within one run mean anything.

mod answers;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/integration/support/control_plane.rs"]
mod control_plane;
mod measure;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/integration/support/objects.rs"]
mod objects;
mod observe;
mod offline;
mod plugins;
mod process;
mod report;
mod soak;
mod verify;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/integration/support/volumes.rs"]
mod volumes;
mod workload;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand, ValueEnum};

use measure::Subject;
use report::Report;
use workload::Workload;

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
    /// Run this workload; may be repeated [default: all]
    #[arg(long)]
    workload: Vec<Workload>,
    /// Measure only this; may be repeated [default: all]
    #[arg(long)]
    only: Vec<Subject>,
    /// How often to repeat each run but kube-scheduler's, which is slow and far from any target
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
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
    workload::check_size(options.nodes, options.pods)?;
    match options.other {
        Some(Other::Answers) => answers::time_explanations(options.nodes, options.pods).await,
        Some(Other::Dumps) => answers::time_dumps(options.nodes).await,
        Some(Other::Soak { pods }) => soak::run(pods as usize),
        None => compare(&options).await,
    }
}

async fn compare(options: &Options) -> Result<()> {
    let mut report = Report::new(options.nodes, options.pods);
    for workload in chosen(&options.workload) {
        let scenario = workload.scenario(options.nodes, options.pods);
        for subject in
            running_order(&chosen(&options.only), options.rounds).filter(|subject| subject.can_run(&scenario))
        {
            eprint!("{workload}, {subject}: ");
            let measurement = measure::run(subject, &scenario)
                .await
                .with_context(|| format!("{subject} failed on the {workload} workload"))?;
            eprintln!("{:.0} pods/s", measurement.pods_per_second);
            report.add(workload, subject, measurement);
        }
    }
    print!("\n{report}");
    Ok(())
}

/// berth and the ceiling alternate, so that drift hits both alike. kube-scheduler runs in the middle.
fn running_order(subjects: &[Subject], rounds: u8) -> impl Iterator<Item = Subject> {
    (0..rounds).flat_map(move |round| {
        subjects
            .iter()
            .copied()
            .filter(move |subject| *subject != Subject::KubeScheduler || round == (rounds - 1) / 2)
    })
}

/// The values that were named, each once, or all of them if none was.
fn chosen<T: ValueEnum + PartialEq>(named: &[T]) -> Vec<T> {
    T::value_variants().iter().filter(|value| named.is_empty() || named.contains(value)).cloned().collect()
}
