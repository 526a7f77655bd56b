//! Turning a pod back: what it is told, and when it is tried again.

use std::sync::Arc;
use std::time::Duration;

use super::cycle::Turn;
use super::observe::Status;
use super::other_schedulers::YIELDING;
use super::{Command, Scheduler};
use crate::cache::Basis;
use crate::framework::{Diagnosis, Failure};
use crate::model::{Changes, Event, EventKind, Pod, Symbol};
use crate::queue::{Pace, Parking, Wait};

#[derive(Clone)]
pub(super) struct Setback {
    /// With `Wait` the pod is told nothing.
    pub status: Status,
    pub message: String,
    /// What to park the pod for, by refusing plugin. With `None` it is tried again after its back-off.
    pub retry_on: Option<Vec<(Option<usize>, Changes)>>,
    /// The longest that it stays parked, if that is less than usual.
    pub patience: Option<Duration>,
    pub pace: Pace,
    /// Whether the pod leaves its room to another scheduler.
    pub yields: bool,
}

impl Setback {
    pub(super) fn error(message: String) -> Self {
        Self {
            status: Status::Error,
            message,
            retry_on: None,
            patience: None,
            pace: Pace::Usual,
            yields: false,
        }
    }

    /// For a pod that has been in flight for a while, and so may have missed the change that it needs.
    pub(super) fn turned_back(message: String) -> Self {
        Self { status: Status::Unschedulable, ..Self::error(message) }
    }

    pub(super) fn parked(message: String, retry_on: Vec<(Option<usize>, Changes)>) -> Self {
        Self { retry_on: Some(retry_on), ..Self::turned_back(message) }
    }

    /// Puts the pod aside without a word, for at most `patience`.
    pub(super) fn deferred(patience: Option<Duration>) -> Self {
        Self { status: Status::Wait, patience, pace: Pace::AtOnce, ..Self::parked(String::new(), Vec::new()) }
    }

    pub(super) fn yielding() -> Self {
        Self { message: YIELDING.to_owned(), yields: true, ..Self::deferred(None) }
    }

    pub(super) fn unsupported(message: &str) -> Self {
        Self { status: Status::Error, ..Self::parked(message.to_owned(), Vec::new()) }
    }

    pub(super) fn no_nodes() -> Self {
        Self::parked("no nodes available to schedule pods".to_owned(), vec![(None, Changes::NODE_ADDED)])
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Error(message) => Self::error(message),
            Failure::Unschedulable { plugin, reason } => {
                Self::parked(reason.to_string(), vec![(Some(plugin), reason.retry_on | Changes::NODE_ADDED)])
            }
            Failure::NotYet { plugin, reason, patience } => Self {
                message: reason.to_string(),
                retry_on: Some(vec![(Some(plugin), reason.retry_on)]),
                ..Self::deferred(Some(patience))
            },
        }
    }
}

impl Scheduler {
    pub(super) fn refusal(&self, turn: &Turn, diagnosis: &Diagnosis, message: String) -> Setback {
        let mut retry_on = diagnosis.retry_on();
        // Room that is too little for the pod may still be enough once victims have left too.
        if let Some(preemptor) = self.world.profiles[turn.profile].preemptor()
            && !turn.pod.spec.never_preempts
            && !diagnosis.curable().is_empty()
        {
            retry_on.push((preemptor, Changes::ROOM_FREED | Changes::ANY_TO_A_NODE | Changes::KIND_LISTED));
        }
        Setback::parked(message, retry_on.into_iter().map(|(plugin, on)| (Some(plugin), on)).collect())
    }

    /// Tells the pod why it failed, and puts it back in the queue.
    pub(super) fn set_back(&mut self, turn: &Turn, setback: &Setback) {
        let Turn { pod, profile, .. } = turn;
        let mut patience = setback.patience;
        if setback.yields {
            // Most such waits are over in a moment, and not worth a write.
            let waited = self.others.note_yield(&pod.uid, turn.started);
            patience = Some((waited / 2).clamp(Duration::from_millis(10), Duration::from_secs(2)));
            if waited >= Duration::from_secs(1) {
                self.report(pod, Status::Unschedulable, &setback.message);
            }
        }
        if setback.status != Status::Wait {
            self.count_attempt(*profile, setback.status, turn.started);
            self.report(pod, setback.status, &setback.message);
        }
        let run = self.world.run(*profile, pod);
        let (rank, now) = (run.rank(), run.now);
        match &setback.retry_on {
            Some(retry_on) => {
                let refusers: Vec<usize> = retry_on.iter().filter_map(|(plugin, _)| *plugin).collect();
                let waits_alone = self.world.waits_alone(pod);
                let wait = |&(plugin, on): &(Option<usize>, Changes)| {
                    (
                        Wait { profile: *profile, plugin, on },
                        plugin.filter(|_| waits_alone).and_then(|it| run.likeness(it, &refusers)),
                    )
                };
                let waits = retry_on.iter().map(wait).collect();
                self.queue.park(&pod.uid, rank, Parking { waits, patience, pace: setback.pace }, now);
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
        // Autoscalers pass over a nominated pod, so a mere hold must not show as a nomination.
        let nomination = self.world.cache.snapshot().nominations().get(&pod.uid);
        let node = nomination.filter(|it| it.basis == Basis::Preemption).map(|it| it.node.clone());
        let event =
            self.notices.failed(pod, Symbol::new(reason), Symbol::new(message), node, self.world.clock.now());
        self.commands.extend(event.map(Command::Event));
    }

    /// Parked rather than dropped, so that its later updates do not repeat the Event.
    pub(super) fn skip_deleted(&mut self, Turn { pod, profile, started, .. }: &Turn) {
        let message = Symbol::new(&format!("skip schedule deleting pod: {pod}"));
        self.commands.push(Command::Event(Event::once(
            pod,
            EventKind::FailedScheduling { message },
            *started,
        )));
        let rank = self.world.run(*profile, pod).rank();
        self.queue.park(&pod.uid, rank, Parking::default(), *started);
    }
}
