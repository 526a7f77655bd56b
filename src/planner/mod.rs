//! Deciding: a [`Unit`] and the cache in, a [`Plan`] out. Nothing here queues, writes or wakes a pod.

mod arrange;
mod backtrack;
mod choose;
mod consult;
mod dry_run;
mod explain;
mod failed_nodes;
mod failure;
mod holds;
mod make_room;
mod other_schedulers;
mod place;
mod plan;
mod queues;
mod review;
mod room;
mod topology;
mod txn;
mod unit;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use prometheus::local::LocalHistogram;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

pub(crate) use explain::{Effort, Inquiry, node_ranking};
use failed_nodes::FailedNodes;
pub(crate) use failure::{Failure, Status};
pub(crate) use holds::RoomHint;
pub(crate) use make_room::Room;
use other_schedulers::OtherSchedulers;
#[cfg(test)]
pub(crate) use other_schedulers::YIELDING;
pub(crate) use plan::{Plan, Unschedulable};
pub(crate) use review::{Objection, Rating};
pub(crate) use txn::Reservation;
use txn::{Txn, Undo};
pub(crate) use unit::{QueuedPod, Unit};

use crate::cache::{Cache, NodeSet, Snapshot};
use crate::framework::{PluginCaches, Profile, Ranking, Run, Signals};
use crate::metrics::Metrics;
use crate::model::{Clock, Moment, Pod};

/// A profile, how the stage ended, and the stage.
type StageLabels = (usize, Status, &'static str);

/// The cluster and the plugins: all that it takes to decide.
pub(crate) struct Planner {
    pub profiles: Vec<Profile>,
    pub caches: PluginCaches,
    pub cache: Cache,
    pub others: OtherSchedulers,
    pub failed_nodes: FailedNodes,
    /// What plugins have said through their `Cycle`, until the scheduler acts on it.
    pub signals: Signals,
    pub metrics: Arc<Metrics>,
    /// Until they are published. Updating the shared series each time would cost a tenth of a cycle.
    stage_durations: RefCell<Vec<(StageLabels, LocalHistogram)>>,
    clock: Rc<dyn Clock>,
    rng: RefCell<Xoshiro256PlusPlus>,
    ranking: RefCell<Ranking>,
    /// In this decision, the nodes that lack something which a nominated pod has to book there.
    overbooked: NodeSet,
    /// For the transactions that are open, the oldest change first.
    undo_log: Vec<Undo>,
    /// The steps that each decision starts with.
    pub budget: i64,
    steps_left: i64,
    /// Of the steps that plugins have spent, those that `steps_left` has been charged with.
    plugin_steps: usize,
    is_making_room: bool,
    is_planning_a_hold: bool,
    /// Whether the decision is for real, so that extenders may be asked.
    may_consult: bool,
}

impl Planner {
    pub(crate) fn new(
        profiles: Vec<Profile>,
        caches: PluginCaches,
        clock: Rc<dyn Clock>,
        seed: u64,
        metrics: Arc<Metrics>,
    ) -> Self {
        let cache = Cache::new(caches.follow_snapshot.clone(), caches.supply.clone());
        let rng = RefCell::new(Xoshiro256PlusPlus::seed_from_u64(seed));
        let (others, failed_nodes, signals, ranking, overbooked, undo_log, steps_left) = Default::default();
        Self {
            profiles,
            caches,
            cache,
            others,
            failed_nodes,
            signals,
            metrics,
            stage_durations: RefCell::default(),
            clock,
            rng,
            ranking,
            overbooked,
            undo_log,
            budget: txn::BUDGET,
            plugin_steps: 0,
            is_making_room: false,
            is_planning_a_hold: false,
            may_consult: false,
            steps_left,
        }
    }

    pub(crate) fn now(&self) -> Moment {
        self.clock.now()
    }

    pub(crate) fn snapshot(&self) -> &Snapshot {
        self.cache.snapshot()
    }

    /// A profile at work on a pod outside its scheduling cycle.
    pub(crate) fn run<'a>(&'a self, profile: usize, pod: &'a Pod, now: Moment) -> Run<'a> {
        let (profile, snapshot) = (&self.profiles[profile], self.snapshot());
        Run { profile, pod, snapshot, signals: &self.signals, now, first_queued: Moment::default() }
    }

    fn cycle<'a>(&'a self, queued: &'a QueuedPod) -> Run<'a> {
        Run { first_queued: queued.first_queued, ..self.run(queued.profile, &queued.pod, queued.started) }
    }

    /// A pod's gang, or room that is kept for it, can make a change matter that would not to a pod like it.
    pub(crate) fn waits_alone(&self, pod: &Pod, is_in_a_gang: bool) -> bool {
        !is_in_a_gang && self.snapshot().nominations().get(&pod.uid).is_none()
    }

    pub(crate) fn publish_stage_durations(&self) {
        self.stage_durations.borrow().iter().for_each(|(_, durations)| durations.flush());
    }

    /// Records how long a stage has taken since `started`, which then moves on for the next stage.
    pub(crate) fn time_stage(
        &self,
        profile: usize,
        stage: &'static str,
        status: Status,
        started: &mut Moment,
    ) {
        let (key, now, mut known) = ((profile, status, stage), self.now(), self.stage_durations.borrow_mut());
        let position = known.iter().position(|(it, _)| *it == key).unwrap_or_else(|| {
            let labels = [stage, status.stage_label(), &self.profiles[profile].name];
            known.push((key, self.metrics.stage_duration.with_label_values(&labels).local()));
            known.len() - 1
        });
        known[position].1.observe(now.since(std::mem::replace(started, now)).as_secs_f64());
    }
}
