//! What the core tells the cluster about a pod, apart from binding it.

use std::sync::Arc;

use super::{Moment, Pod, Symbol};

/// A false `PodScheduled` condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Condition {
    pub reason: Symbol,
    pub message: Symbol,
    pub observed_generation: i64,
}

/// A condition to store, provided that the pod is still at the version given.
#[derive(Debug)]
pub(crate) struct ConditionWrite {
    pub pod: Arc<Pod>,
    pub condition: Condition,
}

#[derive(Debug)]
pub(crate) enum EventKind {
    Scheduled { node: Symbol },
    FailedScheduling { message: Symbol },
}

#[derive(Debug)]
pub(crate) struct Event {
    pub pod: Arc<Pod>,
    pub kind: EventKind,
    /// With the pod, this names the Event object that repeats are folded into.
    pub first_at: Moment,
    pub last_at: Moment,
    pub count: u32,
}

impl Event {
    pub(crate) fn once(pod: &Arc<Pod>, kind: EventKind, now: Moment) -> Self {
        Self { pod: Arc::clone(pod), kind, first_at: now, last_at: now, count: 1 }
    }
}
