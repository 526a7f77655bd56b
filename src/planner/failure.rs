//! Why a pod is not bound: what it is told, and when it is tried again.

use std::rc::Rc;
use std::time::Duration;

use super::other_schedulers::YIELDING;
use super::{Planner, QueuedPod, RoomHint};
use crate::framework::{Diagnosis, Rejected};
use crate::model::Changes;

/// How a stage or an attempt ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Success,
    Wait,
    Unschedulable,
    Gated,
    Error,
}

impl Status {
    pub(crate) fn of<T>(result: &Result<T, Rejected>) -> Self {
        match result {
            Ok(_) => Self::Success,
            Err(Rejected::Unschedulable { .. }) => Self::Unschedulable,
            Err(Rejected::NotYet { .. }) => Self::Wait,
            Err(Rejected::Error(_)) => Self::Error,
        }
    }

    pub(super) fn stage_label(self) -> &'static str {
        match self {
            Self::Success => "Success",
            Self::Wait => "Wait",
            Self::Unschedulable => "Unschedulable",
            Self::Gated => "UnschedulableAndUnresolvable",
            Self::Error => "Error",
        }
    }

    pub(crate) fn result_label(self) -> &'static str {
        match self {
            Self::Success | Self::Wait => "scheduled",
            Self::Unschedulable | Self::Gated => "unschedulable",
            Self::Error => "error",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Failure {
    /// With `Wait` the pod is told nothing.
    pub status: Status,
    pub message: String,
    /// Its queue keeps it waiting, and more nodes would not help.
    pub waits_for_queue: bool,
    /// The changes to wait for, by refusing plugin. With `None` the pod is tried again after its back-off.
    pub retry_on: Option<Vec<(Option<usize>, Changes)>>,
    /// The longest that it waits for them, if that is less than usual.
    pub patience: Option<Duration>,
    pub skips_backoff: bool,
    /// Whether the pod leaves its room to another scheduler.
    pub yields: bool,
    /// The attempt waits for an extender. It costs the pod nothing, and what was kept for the pod stays.
    pub is_paused: bool,
    /// Its victims of last time have yet to leave, so it keeps its nomination.
    pub awaits_victims: bool,
    /// For a lone pod: whether a hold would help it.
    pub wants_a_hold: bool,
    /// For a gang: which of the room that comes free is worth another attempt.
    pub room_hint: Option<Rc<RoomHint>>,
}

impl Failure {
    pub(crate) fn error(message: String) -> Self {
        Self {
            status: Status::Error,
            message,
            waits_for_queue: false,
            retry_on: None,
            patience: None,
            skips_backoff: false,
            yields: false,
            is_paused: false,
            awaits_victims: false,
            wants_a_hold: false,
            room_hint: None,
        }
    }

    /// For a pod that has been in flight for a while, and so may have missed the change that it needs.
    pub(crate) fn turned_back(message: String) -> Self {
        Self { status: Status::Unschedulable, ..Self::error(message) }
    }

    pub(crate) fn unschedulable(message: String, retry_on: Vec<(Option<usize>, Changes)>) -> Self {
        Self { retry_on: Some(retry_on), ..Self::turned_back(message) }
    }

    /// Puts the pod aside without a word, for at most `patience`.
    pub(crate) fn deferred(patience: Option<Duration>) -> Self {
        Self {
            status: Status::Wait,
            patience,
            skips_backoff: true,
            ..Self::unschedulable(String::new(), Vec::new())
        }
    }

    pub(crate) fn yielding() -> Self {
        Self { message: YIELDING.to_owned(), yields: true, ..Self::deferred(None) }
    }

    pub(super) fn of_consulting(rejected: Rejected) -> Self {
        Self { is_paused: matches!(rejected, Rejected::NotYet { .. }), ..rejected.into() }
    }

    /// Whether it is a plain no, which another arrangement could turn into a yes.
    pub(super) fn is_refusal(&self) -> bool {
        self.status == Status::Unschedulable
    }

    pub(super) fn unsupported(message: String) -> Self {
        Self { status: Status::Error, ..Self::unschedulable(message, Vec::new()) }
    }

    pub(super) fn no_nodes() -> Self {
        Self::unschedulable(
            "no nodes available to schedule pods".to_owned(),
            vec![(None, Changes::NODE_ADDED)],
        )
    }
}

impl From<Rejected> for Failure {
    fn from(rejected: Rejected) -> Self {
        match rejected {
            Rejected::Error(message) => Self::error(message),
            Rejected::Unschedulable { plugin, reason } => Self::unschedulable(
                reason.to_string(),
                vec![(Some(plugin), reason.retry_on | Changes::NODE_ADDED)],
            ),
            Rejected::NotYet { plugin, reason, patience } => Self {
                message: reason.to_string(),
                retry_on: Some(vec![(Some(plugin), reason.retry_on)]),
                ..Self::deferred(Some(patience))
            },
        }
    }
}

impl Planner {
    pub(super) fn refusal(&self, queued: &QueuedPod, diagnosis: &Diagnosis, message: String) -> Failure {
        let mut retry_on = diagnosis.retry_on();
        // Room that is too little for the pod may still be enough once victims have left too.
        if let Some(preemptor) = self.profiles[queued.profile].preemptor()
            && !queued.pod.spec.never_preempts
            && !diagnosis.curable().is_empty()
        {
            retry_on.push((preemptor, Changes::ROOM_FREED | Changes::ANY_TO_A_NODE | Changes::KIND_LISTED));
        }
        Failure::unschedulable(message, retry_on.into_iter().map(|(plugin, on)| (Some(plugin), on)).collect())
    }
}
