//! Recording the core's work in the metrics.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::Scheduler;
use crate::framework::Failure;
use crate::metrics::Metrics;
use crate::model::{Clock, Moment, Symbol, Uid};

/// How a stage or an attempt ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Success,
    Wait,
    Unschedulable,
    Gated,
    Error,
}

impl Status {
    pub(super) fn of<T>(result: &Result<T, Failure>) -> Self {
        match result {
            Ok(_) => Self::Success,
            Err(Failure::Unschedulable { .. }) => Self::Unschedulable,
            Err(Failure::NotYet { .. }) => Self::Wait,
            Err(Failure::Error(_)) => Self::Error,
        }
    }

    fn stage_label(self) -> &'static str {
        match self {
            Self::Success => "Success",
            Self::Wait => "Wait",
            Self::Unschedulable => "Unschedulable",
            Self::Gated => "UnschedulableAndUnresolvable",
            Self::Error => "Error",
        }
    }

    fn result_label(self) -> &'static str {
        match self {
            Self::Success | Self::Wait => "scheduled",
            Self::Unschedulable | Self::Gated => "unschedulable",
            Self::Error => "error",
        }
    }
}

/// Times stages that follow one another.
pub(super) struct Stopwatch {
    clock: Rc<dyn Clock>,
    metrics: Arc<Metrics>,
    profile: Symbol,
    started: Moment,
}

impl Stopwatch {
    pub(super) fn since(self, started: Moment) -> Self {
        Self { started, ..self }
    }

    pub(super) fn lap(&mut self, stage: &str, status: Status) {
        let now = self.clock.now();
        let histogram =
            self.metrics.stage_duration.with_label_values(&[stage, status.stage_label(), &self.profile]);
        histogram.observe(now.since(std::mem::replace(&mut self.started, now)).as_secs_f64());
    }
}

impl Scheduler {
    pub(super) fn stopwatch(&self, profile: usize) -> Stopwatch {
        Stopwatch {
            clock: Rc::clone(&self.world.clock),
            metrics: Arc::clone(&self.metrics),
            profile: self.world.profiles[profile].name.clone(),
            started: self.world.clock.now(),
        }
    }

    pub(super) fn count_attempt(&self, profile: usize, status: Status, started: Moment) {
        let labels = [status.result_label(), &self.world.profiles[profile].name];
        self.metrics.attempts.with_label_values(&labels).inc();
        self.metrics
            .attempt_duration
            .with_label_values(&labels)
            .observe(self.world.clock.now().since(started).as_secs_f64());
    }

    pub(super) fn count_bound_pod(&self, uid: &Uid) {
        let Some(entry) = self.queue.get(uid) else { return };
        self.metrics.attempts_per_pod.observe(f64::from(entry.attempts));
        let attempts = if entry.attempts < 15 { entry.attempts.to_string() } else { "15+".to_owned() };
        let waited = self.world.clock.now().since(entry.first_queued);
        self.metrics.pod_duration.with_label_values(&[attempts]).observe(waited.as_secs_f64());
    }

    /// Brings the metrics that describe the queue and the cache up to date.
    pub(crate) fn publish_gauges(&mut self) {
        let metrics = &self.metrics;
        let gauge = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        for ((queue, event), count) in self.queue.take_arrivals() {
            metrics.incoming_pods.with_label_values(&[queue, event]).inc_by(count);
        }
        let lengths = self.queue.lengths();
        for (queue, length) in [
            ("active", lengths.active),
            ("backoff", lengths.backoff),
            ("unschedulable", lengths.parked),
            ("gated", lengths.gated),
        ] {
            metrics.pending_pods.with_label_values(&[queue]).set(gauge(length));
        }
        let snapshot = self.world.cache.snapshot();
        for (kind, size) in [
            ("nodes", snapshot.nodes().len()),
            ("pods", snapshot.placed_count()),
            ("assumed_pods", self.attempts.len()),
        ] {
            metrics.cache_size.with_label_values(&[kind]).set(gauge(size));
        }
        metrics.held_pods.set(gauge(snapshot.nominations().held()));
        self.world.ledgers.all.iter().for_each(|ledger| ledger.borrow().publish(metrics));
        let mut parked: BTreeMap<[&str; 2], usize> = BTreeMap::new();
        for ((profile, plugin), count) in self.queue.refusal_counts() {
            let profile = &self.world.profiles[profile];
            if Some(plugin) != profile.preemptor() {
                *parked.entry([profile.plugins[plugin].name, &profile.name]).or_default() += count;
            }
        }
        for (labels, count) in parked {
            metrics.unschedulable_pods.with_label_values(&labels).set(gauge(count));
        }
    }
}
