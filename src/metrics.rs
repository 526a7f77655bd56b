//! Prometheus metrics, under kube-scheduler's names where it has one.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use prometheus::core::Collector;
use prometheus::{
    Gauge, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, Result, TextEncoder, exponential_buckets,
};

use crate::model::Symbol;

/// A gauge whose series come and go with the cluster's objects, and so are made when it is scraped.
pub struct Family {
    name: &'static str,
    labels: &'static [&'static str],
    help: &'static str,
}

impl Family {
    /// A gauge with these label names.
    pub const fn new(name: &'static str, labels: &'static [&'static str], help: &'static str) -> Self {
        Self { name, labels, help }
    }
}

/// The series of one scrape. The scheduling thread only collects them, and another formats them.
#[derive(Default)]
pub struct Samples(Vec<(&'static Family, Vec<Symbol>, i64)>);

impl Samples {
    /// Adds a series, given its label values.
    pub fn add(&mut self, family: &'static Family, labels: &[&Symbol], value: i64) {
        self.0.push((family, labels.iter().map(|label| (*label).clone()).collect(), value));
    }

    /// For a plugin that also serves them itself.
    pub fn into_registry(self) -> Result<Registry> {
        let (new, mut gauges) = (Builder(Registry::new()), BTreeMap::new());
        for (family, labels, value) in self.0 {
            let gauge = match gauges.entry(family.name) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => {
                    unknown.insert(new.gauge(family.name, family.labels, family.help)?)
                }
            };
            let labels: Vec<&str> = labels.iter().map(Symbol::as_str).collect();
            gauge.get_metric_with_label_values(&labels)?.set(value);
        }
        Ok(new.0)
    }
}

pub(crate) struct Metrics {
    registry: Registry,
    pub attempts: IntCounterVec,
    pub attempt_duration: HistogramVec,
    pub algorithm_duration: Histogram,
    pub stage_duration: HistogramVec,
    pub attempts_per_pod: Histogram,
    pub pod_duration: HistogramVec,
    pub pending_pods: IntGaugeVec,
    pub incoming_pods: IntCounterVec,
    pub unschedulable_pods: IntGaugeVec,
    pub cache_size: IntGaugeVec,
    pub preemption_attempts: IntCounter,
    pub preemption_victims: Histogram,
    pub gang_attempts: IntCounterVec,
    pub held_pods: IntGauge,
    pub requests: IntCounterVec,
    pub events: IntCounterVec,
    pub watch_errors: IntCounterVec,
    pub cache_drift: IntCounterVec,
    pub leader: IntGaugeVec,
    pub foreign_leader: IntGaugeVec,
    pub unreadable_objects: IntCounterVec,
    pub write_concurrency: IntGauge,
    pub answer_duration: HistogramVec,
    pub longest_decision: Gauge,
}

struct Builder(Registry);

impl Builder {
    fn add<C: Collector + Clone + 'static>(&self, collector: C) -> Result<C> {
        self.0.register(Box::new(collector.clone())).map(|()| collector)
    }

    fn counter(&self, name: &str, labels: &[&str], help: &str) -> Result<IntCounterVec> {
        self.add(IntCounterVec::new(Opts::new(name, help), labels)?)
    }

    fn gauge(&self, name: &str, labels: &[&str], help: &str) -> Result<IntGaugeVec> {
        self.add(IntGaugeVec::new(Opts::new(name, help), labels)?)
    }

    /// The buckets double, `count` times from `first`.
    fn histogram(
        &self,
        name: &str,
        labels: &[&str],
        (first, count): (f64, usize),
        help: &str,
    ) -> Result<HistogramVec> {
        let options = HistogramOpts::new(name, help).buckets(exponential_buckets(first, 2.0, count)?);
        self.add(HistogramVec::new(options, labels)?)
    }
}

impl Metrics {
    pub(crate) fn new() -> Result<Self> {
        const NO_LABELS: &[&str] = &[];
        let new = Builder(Registry::new());
        #[cfg(target_os = "linux")]
        new.0.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        Ok(Self {
            attempts: new.counter(
                "scheduler_schedule_attempts_total",
                &["result", "profile"],
                "Attempts to place a pod, by how they ended.",
            )?,
            attempt_duration: new.histogram(
                "scheduler_scheduling_attempt_duration_seconds",
                &["result", "profile"],
                (0.001, 15),
                "Time from taking a pod off the queue until it is bound or turned back.",
            )?,
            algorithm_duration: new
                .histogram(
                    "scheduler_scheduling_algorithm_duration_seconds",
                    NO_LABELS,
                    (0.001, 15),
                    "Time spent choosing a node.",
                )?
                .with_label_values(NO_LABELS),
            stage_duration: new.histogram(
                "scheduler_framework_extension_point_duration_seconds",
                &["extension_point", "status", "profile"],
                (0.0001, 12),
                "Time spent in all plugins of one stage.",
            )?,
            attempts_per_pod: new
                .histogram(
                    "scheduler_pod_scheduling_attempts",
                    NO_LABELS,
                    (1.0, 5),
                    "Attempts that a bound pod took.",
                )?
                .with_label_values(NO_LABELS),
            pod_duration: new.histogram(
                "scheduler_pod_scheduling_sli_duration_seconds",
                &["attempts"],
                (0.01, 20),
                "Time from a pod being queued, ungated, until it is bound.",
            )?,
            pending_pods: new.gauge(
                "scheduler_pending_pods",
                &["queue"],
                "Pods in each part of the queue.",
            )?,
            incoming_pods: new.counter(
                "scheduler_queue_incoming_pods_total",
                &["queue", "event"],
                "Pods that entered a part of the queue, by cause.",
            )?,
            unschedulable_pods: new.gauge(
                "scheduler_unschedulable_pods",
                &["plugin", "profile"],
                "Unschedulable and gated pods, counted under each plugin that refused them.",
            )?,
            cache_size: new.gauge(
                "scheduler_cache_size",
                &["type"],
                "Nodes, placed pods and assumed pods.",
            )?,
            preemption_attempts: new.add(IntCounter::new(
                "scheduler_preemption_attempts_total",
                "Searches for pods to evict.",
            )?)?,
            preemption_victims: new
                .histogram(
                    "scheduler_preemption_victims",
                    NO_LABELS,
                    (1.0, 7),
                    "Pods chosen to make room for one pod.",
                )?
                .with_label_values(NO_LABELS),
            gang_attempts: new.counter(
                "berth_gang_attempts_total",
                &["result"],
                "Attempts to place a gang's quorum, by how they ended.",
            )?,
            held_pods: new.add(IntGauge::new(
                "berth_gang_held_pods",
                "Members of long-waiting gangs that have room held for them.",
            )?)?,
            requests: new.counter(
                "rest_client_requests_total",
                &["code", "host", "method"],
                "Calls to the API server, apart from lists and watches.",
            )?,
            events: new.counter(
                "berth_events_total",
                &["result"],
                "Events that were delivered, failed or dropped.",
            )?,
            watch_errors: new.counter(
                "berth_watch_errors_total",
                &["resource"],
                "Lists and watches that failed.",
            )?,
            cache_drift: new.counter(
                "berth_cache_drift_total",
                &["resource"],
                "Objects that differed from the API server's because a watch missed a change.",
            )?,
            leader: new.gauge(
                "leader_election_master_status",
                &["name"],
                "1 while this process holds the named Lease or needs none, and otherwise 0.",
            )?,
            foreign_leader: new.gauge(
                "berth_lease_held_by_other",
                &["name"],
                "1 while something other than berth holds the named Lease, and otherwise 0.",
            )?,
            unreadable_objects: new.counter(
                "berth_unreadable_objects_total",
                &["resource"],
                "Objects that could not be read whole.",
            )?,
            write_concurrency: new.add(IntGauge::new(
                "berth_write_concurrency_limit",
                "How many writes may be in flight. It falls when the API server pushes back.",
            )?)?,
            answer_duration: new.histogram(
                "berth_answer_duration_seconds",
                &["route"],
                (0.00025, 10),
                "Time for which an explanation or an overview held the scheduling thread.",
            )?,
            longest_decision: new.add(Gauge::new(
                "berth_longest_decision_seconds",
                "The longest time for which one decision has held the scheduling thread.",
            )?)?,
            registry: new.0,
        })
    }

    pub(crate) fn register(&self, collector: Box<dyn Collector>) -> Result<()> {
        self.registry.register(collector)
    }

    pub(crate) fn render(&self, samples: Samples) -> Result<String> {
        let mut families = self.registry.gather();
        families.extend(samples.into_registry()?.gather());
        TextEncoder::new().encode_to_string(&families)
    }
}
