//! What came of a replay.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::Life;
use crate::answers::Utilization;
use crate::model::{CPU, Moment, PODS, Symbol};

const POINTS_IN_A_CHART: usize = 480;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Replay {
    pub pods: Vec<PodOutcome>,
    /// The resource in which sizes are given.
    pub resource: Symbol,
    pub all: Waits,
    pub by_size: Vec<Waits>,
    pub by_queue: Vec<Waits>,
    /// By resource: the part of the cluster that was requested, from the first arrival to the last.
    pub utilization: BTreeMap<Symbol, f64>,
    pub evictions: usize,
    pub skipped: BTreeMap<String, usize>,
    pub warnings: BTreeSet<String>,
    #[serde(skip)]
    pub curves: Curves,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodOutcome {
    pub namespace: Symbol,
    pub name: String,
    /// The last that it ran on.
    pub node: Option<Symbol>,
    /// Also after evictions. `None` if it was still waiting at the end.
    pub wait_seconds: Option<f64>,
    /// Only until its first start.
    pub first_wait_seconds: Option<f64>,
    /// From the first pod's arrival to its own last start.
    pub start_seconds: Option<f64>,
    pub queue: Option<Symbol>,
    pub evictions: usize,
    /// Why it was still waiting.
    pub message: Symbol,
}

/// Of some jobs. A job is a lone pod or a gang, and waits as long as its slowest pod.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Waits {
    pub name: String,
    pub jobs: usize,
    /// They count in neither of the figures below.
    pub never_started: usize,
    pub mean_seconds: f64,
    pub longest_seconds: f64,
}

/// The main resource over time, in whole units, as the mean of each of some equal steps.
#[derive(Default)]
pub(crate) struct Curves {
    pub span: Duration,
    pub capacity: f64,
    pub used: Vec<f64>,
    pub waiting: Vec<f64>,
}

struct Job {
    size: f64,
    queue: Option<Symbol>,
    wait: Option<f64>,
}

impl Life {
    /// The times in which it waited, for phase 0, or ran, for phase 1.
    fn spans(&self, phase: usize, end: Moment) -> impl Iterator<Item = (Moment, Moment)> {
        self.moments
            .chunks(3)
            .filter_map(move |cycle| Some((*cycle.get(phase)?, cycle.get(phase + 1).copied().unwrap_or(end))))
    }

    fn wait(&self) -> Option<f64> {
        self.node
            .as_ref()
            .map(|_| self.spans(0, self.arrival).map(|(from, to)| to.since(from).as_secs_f64()).sum())
    }

    fn amount_of(&self, resource: &Symbol) -> f64 {
        in_units(
            resource,
            self.size.iter().filter(|(name, _)| name == resource).map(|(_, amount)| *amount as f64).sum(),
        )
    }
}

fn in_units(resource: &Symbol, amount: f64) -> f64 {
    if *resource == *CPU { amount / 1000.0 } else { amount }
}

/// The device that most pods ask for, or else CPU.
fn main_resource(lives: &[Life]) -> Symbol {
    let mut counts = BTreeMap::<&Symbol, usize>::new();
    lives
        .iter()
        .flat_map(|life| &life.size)
        .filter(|(name, _)| name.contains('/'))
        .for_each(|(name, _)| *counts.entry(name).or_default() += 1);
    counts.into_iter().min_by_key(|(_, count)| Reverse(*count)).map_or(&*CPU, |(name, _)| name).clone()
}

fn jobs_of(lives: &[Life], resource: &Symbol) -> Vec<Job> {
    let (mut jobs, mut positions) = (Vec::<Job>::new(), BTreeMap::new());
    for life in lives {
        let position =
            life.gang.as_ref().map_or(jobs.len(), |gang| *positions.entry(gang).or_insert(jobs.len()));
        jobs.extend((position == jobs.len()).then(|| Job {
            size: 0.0,
            queue: life.queue.clone(),
            wait: Some(0.0),
        }));
        let job = &mut jobs[position];
        (job.size, job.wait) =
            (job.size + life.amount_of(resource), job.wait.zip(life.wait()).map(|(all, own)| all.max(own)));
    }
    jobs
}

impl Waits {
    fn of(name: String, jobs: &[&Job]) -> Self {
        let waits: Vec<f64> = jobs.iter().filter_map(|job| job.wait).collect();
        Self {
            name,
            jobs: jobs.len(),
            never_started: jobs.len() - waits.len(),
            mean_seconds: waits.iter().fold(0.0, |sum, wait| sum + wait) / waits.len().max(1) as f64,
            longest_seconds: waits.into_iter().fold(0.0, f64::max),
        }
    }

    fn by<K: Ord>(jobs: &[Job], key: impl Fn(&Job) -> K, name: impl Fn(K) -> String) -> Vec<Self> {
        let mut groups = BTreeMap::<K, Vec<&Job>>::new();
        jobs.iter().for_each(|job| groups.entry(key(job)).or_default().push(job));
        groups.into_iter().map(|(key, jobs)| Self::of(name(key), &jobs)).collect()
    }
}

/// The mean amount that waits or runs in each of so many steps from `from` to `to`.
fn curve(
    lives: &[Life],
    resource: &Symbol,
    phase: usize,
    (from, to): (Moment, Moment),
    steps: usize,
) -> Vec<f64> {
    let position = |moment: Moment| {
        moment.min(to).since(from).as_secs_f64() / to.since(from).as_secs_f64().max(1.0) * steps as f64
    };
    let mut changes = vec![0.0; steps + 2];
    for life in lives {
        let amount = life.amount_of(resource);
        for (at, change) in life
            .spans(phase, to)
            .flat_map(|(start, end)| [(position(start), amount), (position(end), -amount)])
        {
            changes[at as usize] += change * (1.0 - at.fract());
            changes[at as usize + 1] += change * at.fract();
        }
    }
    let running_sum = |sum: &mut f64, change: f64| {
        *sum += change;
        Some(sum.max(0.0))
    };
    changes.into_iter().take(steps).scan(0.0, running_sum).collect()
}

impl Replay {
    pub(super) fn of(
        lives: &[Life],
        cluster: &Utilization,
        (start, end): (Moment, Moment),
        skipped: BTreeMap<String, usize>,
        mut warnings: BTreeSet<String>,
    ) -> Self {
        let resource = main_resource(lives);
        let jobs = jobs_of(lives, &resource);
        let capacity = |resource: &Symbol| {
            let listed =
                cluster.resources.iter().filter(|it| it.resource == *resource).flat_map(|it| &it.allocatable);
            in_units(resource, listed.map(|amount| *amount as f64).sum())
        };
        let last_moment = lives
            .iter()
            .filter_map(|life| life.moments.last())
            .max()
            .copied()
            .filter(|it| *it > start)
            .unwrap_or(end.max(start + Duration::from_secs(1)));
        let last_arrival =
            lives.last().map(|life| life.arrival).filter(|it| *it > start).unwrap_or(last_moment);
        let in_use =
            cluster.resources.iter().map(|it| &it.resource).filter(|it| **it != *PODS && capacity(it) > 0.0);
        let utilization = in_use
            .map(|it| (it.clone(), curve(lives, it, 1, (start, last_arrival), 1)[0] / capacity(it)))
            .collect();
        let last_start = lives
            .iter()
            .flat_map(|life| life.spans(1, end))
            .map(|(start, _)| start)
            .fold(last_arrival, Moment::max);
        let [waiting, used] =
            [0, 1].map(|phase| curve(lives, &resource, phase, (start, last_start), POINTS_IN_A_CHART));
        warnings.extend(
            cluster
                .nodes
                .is_empty()
                .then(|| "the input has no Node; add a file with some, or --cluster".to_owned()),
        );
        let size_class = |job: &Job| (job.size as u64).checked_ilog2();
        let size_name = |class: Option<u32>| match class {
            None => "under 1".to_owned(),
            Some(0) => "1".to_owned(),
            Some(power) => format!("{} to {}", 1u128 << power, (2u128 << power) - 1),
        };
        let queue_name =
            |queue: Option<Symbol>| queue.map_or_else(|| "(none)".to_owned(), |name| name.to_string());
        let has_queues = jobs.iter().any(|job| job.queue.is_some());
        Self {
            pods: lives.iter().map(|life| PodOutcome::of(life, start)).collect(),
            all: Waits::of("all".to_owned(), &Vec::from_iter(&jobs)),
            by_size: Waits::by(&jobs, size_class, size_name),
            by_queue: Waits::by(if has_queues { &jobs } else { &[] }, |job| job.queue.clone(), queue_name),
            utilization,
            evictions: lives.iter().map(|life| life.evictions).sum(),
            curves: Curves { span: last_start.since(start), capacity: capacity(&resource), used, waiting },
            resource,
            skipped,
            warnings,
        }
    }
}

impl PodOutcome {
    fn of(life: &Life, start: Moment) -> Self {
        let last_start = life.node.as_ref().and(life.spans(1, start).last());
        Self {
            start_seconds: last_start.map(|(from, _)| from.since(start).as_secs_f64()),
            namespace: life.pod.namespace.clone(),
            name: life.pod.name().to_owned(),
            node: life.node.clone(),
            wait_seconds: life.wait(),
            first_wait_seconds: life
                .spans(1, start)
                .next()
                .map(|(from, _)| from.since(life.arrival).as_secs_f64()),
            queue: life.queue.clone(),
            evictions: life.evictions,
            message: if life.node.is_some() { Symbol::default() } else { life.message.clone() },
        }
    }
}
