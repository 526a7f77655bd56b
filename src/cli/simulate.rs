//! `berth simulate`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use serde::Serialize;

use super::logging;
use super::output::{Format, print};
use super::progress::{Stage, shown};
use super::sources::{Sources, load_config, print_warnings};
use super::text::{aligned, counted, section, some_of};
use crate::answers::ResourceUsage;
use crate::config::{ALL_PLUGINS, Config};
use crate::framework::Registry;
use crate::model::format_roughly;
use crate::simulate::{MoreReplicas, NodesNeeded, Placement, Report, Simulator, WorkloadOutcome};

/// 1 is for an error, and 2 for a wrong command line.
const SOME_DO_NOT_FIT: u8 = 3;
const FITS_ONLY_BY_EVICTING: u8 = 4;
const MOST_ROWS: usize = 50;

#[derive(Args)]
#[command(
    after_help = "Exits 0 if every pending pod fits, 3 if some do not, 4 if they fit only by evicting others, and 1 on an error."
)]
pub(super) struct SimulateArgs {
    #[command(flatten)]
    sources: Sources,
    /// Say how many more replicas of this fit without evicting, such as deployment/web
    #[arg(long, value_name = "KIND/NAME")]
    more_replicas: Option<String>,
    /// Say how many more nodes like this one it takes for everything to fit
    #[arg(long, value_name = "NODE", conflicts_with = "more_replicas")]
    nodes_needed: Option<String>,
    /// The scheduler's configuration [default: one profile with all of berth's plugins]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// List each pod and its node, and not only each workload
    #[arg(long)]
    show_pods: bool,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    report: &'a Report,
    workloads: Vec<WorkloadOutcome<'a>>,
}

pub(super) fn simulate(args: &SimulateArgs, registry: &Registry) -> anyhow::Result<ExitCode> {
    let config = load_config(args.config.as_deref(), registry)?;
    let report = shown(|at| {
        let asks_more = args.more_replicas.is_some();
        let inventory = args
            .sources
            .read(std::slice::from_ref(&config), asks_more, at)?
            .pop()
            .context("nothing was read")?;
        let (mut first, progress) = (Some(config), |placed, of| at(Stage::Placing { placed, of }));
        let next_config = || {
            first.take().map_or_else(|| Config::load_or(args.config.as_deref(), ALL_PLUGINS, registry), Ok)
        };
        let mut simulator = Simulator::new(next_config, args.sources.seed, &progress);
        match (&args.more_replicas, &args.nodes_needed) {
            (Some(workload), _) => simulator.more_replicas(&inventory, workload),
            (_, Some(like)) => simulator.nodes_needed(&inventory, like),
            _ => simulator.run(inventory),
        }
    })?;
    print_warnings(&report.warnings, &report.skipped);
    if report.utilization.nodes.is_empty() {
        logging::to_terminal("warning", "the input has no Node; add a file with some, or --cluster");
    }
    let answer = Answer { report: &report, workloads: report.workloads() };
    print(args.output.render(&answer, |answer| lines(answer, args.show_pods))?)?;
    Ok(match (report.unplaced().next(), report.evicted().next()) {
        (Some(_), _) => SOME_DO_NOT_FIT.into(),
        (None, Some(_)) => FITS_ONLY_BY_EVICTING.into(),
        (None, None) => ExitCode::SUCCESS,
    })
}

fn at_most(most: usize, rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut rows = rows.into_iter();
    let shown = aligned(rows.by_ref().take(most));
    let more = Some(rows.count())
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more; see --show-pods or -o json"));
    shown.into_iter().chain(more).collect()
}

/// Each message, under the workloads whose pods have it.
fn causes<'a>(pods: impl Iterator<Item = &'a Placement>) -> Vec<String> {
    let mut by_message = BTreeMap::<_, BTreeMap<_, usize>>::new();
    pods.for_each(|pod| *by_message.entry(&pod.message).or_default().entry(&pod.workload).or_default() += 1);
    let cause = |(message, workloads): (_, BTreeMap<_, usize>)| {
        let names: Vec<String> = workloads
            .into_iter()
            .map(|(name, count)| format!("{name} ({})", counted(count, "pod")))
            .collect();
        [some_of(&names, 5), format!("  {message}")]
    };
    by_message.into_iter().flat_map(cause).collect()
}

fn lines(Answer { report, workloads }: &Answer, shows_pods: bool) -> Vec<String> {
    let (mut lines, most) = (Vec::new(), if shows_pods { usize::MAX } else { MOST_ROWS });
    let placed = workloads.iter().filter(|it| it.placed > 0).map(
        |WorkloadOutcome { name, pending, placed, nodes }| {
            vec![
                name.to_string(),
                format!("{placed} of {pending}"),
                format!("on {}", some_of(&Vec::from_iter(nodes), 4)),
            ]
        },
    );
    section(&mut lines, "Placed:", at_most(most, placed));
    let pods = report.pods.iter().filter(|_| shows_pods).map(|pod| {
        vec![format!("{}/{}", pod.namespace, pod.name), pod.node.as_ref().map_or("-", |node| node).to_owned()]
    });
    section(&mut lines, "Pods:", aligned(pods));
    let mut victims = BTreeMap::<_, Vec<_>>::new();
    report.evicted().for_each(|victim| victims.entry(&victim.workload).or_default().push(victim));
    let evicted = victims.into_iter().map(|(workload, pods)| {
        vec![workload.to_string(), counted(pods.len(), "pod"), format!("for {}", pods[0].preempted_by)]
    });
    section(&mut lines, "Evicted:", at_most(most, evicted));
    section(&mut lines, "Not placed:", causes(report.unplaced()));
    section(
        &mut lines,
        "Already stuck in the cluster, and not counted:",
        causes(report.pods.iter().filter(|pod| pod.already_stuck)),
    );
    let title = format!("Requested, on {}:", counted(report.utilization.nodes.len(), "node"));
    section(&mut lines, &title, aligned(report.utilization.resources.iter().filter_map(usage)));
    lines.push(String::new());
    lines.extend(verdict(report));
    lines.split_off(1)
}

fn verdict(report: &Report) -> Vec<String> {
    let (unplaced, placed) =
        (report.unplaced().count(), report.pods.iter().filter(|pod| pod.node.is_some()).count());
    let price = match report.evicted().count() {
        0 => String::new(),
        count => format!(", but only by evicting {}", counted(count, "pod")),
    };
    let more = report.more_replicas.iter().map(|MoreReplicas { workload, count, limit }| match limit {
        Some(why) => {
            format!("There is room for {} of {workload}. The next: {why}", counted(*count, "more replica"))
        }
        None => format!("There is room for at least {count} more replicas of {workload}."),
    });
    let nodes = report.nodes_needed.iter().map(|NodesNeeded { like, count }| {
        let rest = if unplaced > 0 { " No number of them would place the rest." } else { "" };
        format!("It takes {} like {like}.{rest}", counted(*count, "more node"))
    });
    [format!("{placed} of {} fit{price}.", counted(placed + unplaced, "pending pod"))]
        .into_iter()
        .chain(more)
        .chain(nodes)
        .collect()
}

fn usage(ResourceUsage { resource, allocatable, requested }: &ResourceUsage) -> Option<Vec<String>> {
    let [used, all] =
        [requested, allocatable].map(|amounts| amounts.iter().copied().map(i128::from).sum::<i128>());
    let share = format!("{}%", (used * 100).checked_div(all)?);
    Some(vec![
        resource.to_string(),
        format!("{} of {}", format_roughly(resource, used), format_roughly(resource, all)),
        share,
    ])
}
