//! `berth replay`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::{ArgAction, Args};
use serde::Serialize;

use super::output::{Format, print};
use super::progress::{Stage, shown};
use super::sources::{Sources, load_config, print_warnings};
use super::text::{aligned, counted, rough_time, section, some_of};
use crate::framework::Registry;
use crate::simulate::{Replay, Waits, draw};

const MOST_CAUSES: usize = 10;

#[derive(Args)]
#[command(after_help = "A pod arrives at its creationTimestamp. It runs for the seconds in its annotation \
    replay.berth/run-seconds, else as long as its status shows that it ran, else for ever.")]
pub(super) struct ReplayArgs {
    #[command(flatten)]
    sources: Sources,
    /// The scheduler's configuration. Give two to compare them [default: one profile with all of berth's plugins]
    #[arg(long, value_name = "FILE", action = ArgAction::Append)]
    config: Vec<PathBuf>,
    /// Draw use and waiting work over time
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    first: &'a Replay,
    /// For the second configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    second: Option<&'a Replay>,
}

pub(super) fn replay(args: &ReplayArgs, registry: &Registry) -> anyhow::Result<()> {
    ensure!(args.config.len() <= 2, "--config may be given at most twice");
    let paths = if args.config.is_empty() {
        vec![None]
    } else {
        args.config.iter().map(|it| Some(it.as_path())).collect()
    };
    let configs =
        paths.iter().map(|path| load_config(*path, registry)).collect::<anyhow::Result<Vec<_>>>()?;
    let replays = shown(|at| {
        let inventories = args.sources.read(&configs, false, at)?;
        let progress = |started, of, passed| at(Stage::Replaying { started, of, passed });
        let names = paths
            .iter()
            .map(|path| path.map_or_else(|| "all plugins".to_owned(), |it| it.display().to_string()));
        let replays = inventories
            .into_iter()
            .zip(configs)
            .map(|(it, config)| it.replay(config, args.sources.seed, &progress));
        names.zip(replays).map(|(name, replay)| Ok((name, replay?))).collect::<anyhow::Result<Vec<_>>>()
    })?;
    let (_, first) = replays.first().context("nothing was read")?;
    print_warnings(&replays.iter().flat_map(|(_, it)| it.warnings.clone()).collect(), &first.skipped);
    let answer = Answer { first, second: replays.get(1).map(|(_, it)| it) };
    print(args.output.render(&answer, |_| lines(&replays))?)?;
    let write = |path: &PathBuf| {
        std::fs::write(path, draw(&replays)).with_context(|| format!("cannot write {}", path.display()))
    };
    args.chart.iter().try_for_each(write)
}

/// With two replays, each cell has both figures.
fn lines(replays: &[(String, Replay)]) -> Vec<String> {
    let cell = |figure: &dyn Fn(&Replay) -> Option<String>| {
        replays
            .iter()
            .map(|(_, it)| figure(it).unwrap_or_else(|| "-".to_owned()))
            .collect::<Vec<_>>()
            .join(" → ")
    };
    let table = |heading: &str, groups: &dyn Fn(&Replay) -> Vec<&Waits>| {
        let mut names: Vec<&String> = Vec::new();
        for group in replays.iter().flat_map(|(_, it)| groups(it)) {
            names.extend((!names.contains(&&group.name)).then_some(&group.name));
        }
        let row = |name: &String| {
            let of = |figure: fn(&Waits) -> String| {
                cell(&|it| groups(it).into_iter().find(|group| group.name == *name).map(figure))
            };
            let waits = [of(|it| rough_time(it.mean_seconds)), of(|it| rough_time(it.longest_seconds))];
            [[name.clone(), of(|it| it.jobs.to_string())], waits]
                .concat()
                .into_iter()
                .chain([of(|it| it.never_started.to_string())])
                .collect()
        };
        let head = [heading, "Jobs", "Mean", "Longest", "Never started"].map(String::from).to_vec();
        aligned((!names.is_empty()).then_some(head).into_iter().chain(names.into_iter().map(row)))
    };
    let Some((_, first)) = replays.first() else { return Vec::new() };
    let names: Vec<&str> = replays.iter().map(|(name, _)| name.as_str()).collect();
    let mut lines =
        vec![format!("Replayed {} with {}.", counted(first.pods.len(), "pod"), names.join(" → "))];
    section(
        &mut lines,
        "Waits by job size:",
        table(&first.resource, &|it| it.by_size.iter().chain([&it.all]).collect()),
    );
    section(&mut lines, "Waits by queue:", table("Queue", &|it| it.by_queue.iter().collect()));
    let used = first.utilization.keys().map(|resource| {
        vec![resource.to_string(), cell(&|it| Some(format!("{:.1}%", it.utilization.get(resource)? * 100.0)))]
    });
    section(&mut lines, "Requested, while pods were arriving:", aligned(used));
    for (name, replay) in replays {
        let mut by_cause = BTreeMap::<_, Vec<String>>::new();
        replay.pods.iter().filter(|pod| pod.node.is_none()).for_each(|pod| {
            by_cause.entry(&pod.message).or_default().push(format!("{}/{}", pod.namespace, pod.name))
        });
        let more = by_cause
            .len()
            .checked_sub(MOST_CAUSES + 1)
            .map(|more| format!("and {}; see -o json", counted(more + 1, "more cause")));
        let causes = by_cause
            .iter()
            .take(MOST_CAUSES)
            .flat_map(|(message, pods)| [some_of(pods, 5), format!("  {message}")]);
        section(&mut lines, &format!("Still waiting at the end, with {name}:"), causes.chain(more));
    }
    lines.extend([String::new(), format!("Evictions: {}", cell(&|it| Some(it.evictions.to_string())))]);
    lines
}
