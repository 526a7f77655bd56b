//! One cycle: choosing a node for a pod, or turning the pod back.

use std::sync::Arc;

use super::observe::Status;
use super::{Command, Scheduler};
use crate::framework::{Candidates, CycleState, Failure};
use crate::model::{Changes, Event, EventKind, Moment, NodeId, Pod, Symbol};
use crate::queue::Wait;

/// How an attempt failed, which decides both what the pod is told and when it is tried again.
pub(super) struct Setback {
    status: Status,
    message: String,
    /// What to park the pod for. With `None` it is tried again after its back-off.
    retry_on: Option<Vec<(Option<usize>, Changes)>>,
}

impl Setback {
    pub(super) fn error(message: String) -> Self {
        Self { status: Status::Error, message, retry_on: None }
    }

    /// For a pod that has been in flight for a while, and so may have missed the change that it needs.
    pub(super) fn turned_back(message: String) -> Self {
        Self { status: Status::Unschedulable, message, retry_on: None }
    }

    fn parked(status: Status, message: String, retry_on: Vec<(Option<usize>, Changes)>) -> Self {
        Self { status, message, retry_on: Some(retry_on) }
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Error(message) => Self::error(message),
            Failure::Unschedulable { plugin, reason } => {
                let on = reason.retry_on | Changes::NODE_ADDED;
                Self::parked(Status::Unschedulable, reason.to_string(), vec![(Some(plugin), on)])
            }
        }
    }
}

impl Scheduler {
    pub(super) fn cycle(&mut self, pod: Arc<Pod>, profile: usize) {
        let started = self.clock.now();
        if pod.terminating {
            let message = Symbol::new(&format!("skip schedule deleting pod: {pod}"));
            self.commands.push(Command::Event(Event::once(
                &pod,
                EventKind::FailedScheduling { message },
                started,
            )));
            // Parked rather than dropped, so that its later updates do not repeat the Event.
            let rank = self.world.run(profile, &pod).rank();
            return self.queue.park(&pod.uid, rank, Vec::new(), started);
        }
        let mut state = CycleState::default();
        let choice = self.choose(&pod, profile, &mut state);
        self.metrics.algorithm_duration.observe(self.clock.now().since(started).as_secs_f64());
        if let Err(setback) = choice.and_then(|node| self.reserve(&pod, profile, node, state, started)) {
            self.set_back(&pod, profile, setback, started);
        }
    }

    fn choose(&mut self, pod: &Pod, profile: usize, state: &mut CycleState) -> Result<NodeId, Setback> {
        if let Some(message) = &pod.spec.unsupported {
            return Err(Setback::parked(Status::Error, message.clone(), Vec::new()));
        }
        let no_nodes = || {
            let message = "no nodes available to schedule pods".to_owned();
            Setback::parked(Status::Unschedulable, message, vec![(None, Changes::NODE_ADDED)])
        };
        let mut stopwatch = self.stopwatch(profile);
        let run = self.world.run(profile, pod);
        if run.snapshot.nodes().is_empty() {
            return Err(no_nodes());
        }

        let mut nodes = Candidates::new(run.snapshot.nodes().clone());
        let prepared = run.pre_filter(state, &mut nodes);
        stopwatch.lap("PreFilter", Status::of(&prepared));
        let refused_everywhere = match prepared {
            Ok(()) => {
                run.filter(state, &mut nodes);
                stopwatch.lap("Filter", Status::Success);
                None
            }
            Err(Failure::Unschedulable { plugin, reason }) => Some((plugin, reason)),
            Err(error) => return Err(error.into()),
        };
        if refused_everywhere.is_some() || nodes.nodes().is_empty() {
            let diagnosis = run.diagnose(nodes, refused_everywhere);
            let message = run.post_filter(state, &diagnosis);
            stopwatch.lap("PostFilter", Status::Unschedulable);
            let retry_on = diagnosis.retry_on().into_iter().map(|(plugin, on)| (Some(plugin), on));
            return Err(Setback::parked(Status::Unschedulable, message, retry_on.collect()));
        }

        let feasible = nodes.nodes();
        if feasible.len() == 1 {
            return feasible.nth(0).ok_or_else(no_nodes);
        }
        let scored = run.score(state, feasible, &mut self.ranking);
        stopwatch.lap("Score", if scored.is_ok() { Status::Success } else { Status::Error });
        scored.map_err(Setback::error)?;
        self.ranking.best(feasible, &mut self.rng).ok_or_else(no_nodes)
    }

    /// Tells the pod why it failed, and puts it back in the queue.
    pub(super) fn set_back(&mut self, pod: &Arc<Pod>, profile: usize, setback: Setback, started: Moment) {
        let Setback { status, message, retry_on } = setback;
        let now = self.clock.now();
        self.count_attempt(profile, status, started);
        self.report(pod, status, &message);
        let rank = self.world.run(profile, pod).rank();
        match retry_on {
            Some(retry_on) => {
                let waits = retry_on.into_iter().map(|(plugin, on)| Wait { profile, plugin, on });
                self.queue.park(&pod.uid, rank, waits.collect(), now);
            }
            None => self.queue.back_off(&pod.uid, rank, now),
        }
    }

    pub(super) fn report(&mut self, pod: &Arc<Pod>, status: Status, message: &str) {
        let reason = if status == Status::Error {
            tracing::warn!(%pod, error = message, "cannot schedule pod");
            "SchedulerError"
        } else {
            tracing::debug!(%pod, reason = message, "pod does not fit");
            "Unschedulable"
        };
        let event = self.notices.failed(pod, Symbol::new(reason), Symbol::new(message), self.clock.now());
        self.commands.extend(event.map(Command::Event));
    }
}
