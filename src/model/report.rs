//! What the core tells the cluster, apart from binding and evicting.

use std::sync::Arc;

use super::{Moment, ObjectRef, Pod, Symbol};

/// A false `PodScheduled` condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Condition {
    pub reason: Symbol,
    pub message: Symbol,
    pub observed_generation: i64,
}

/// Why a pod is pending, and where room is being made for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PendingStatus {
    pub condition: Condition,
    pub nominated_node: Option<Symbol>,
}

/// A status to store, provided that the pod is still at the version given.
#[derive(Debug)]
pub(crate) struct ConditionWrite {
    pub pod: Arc<Pod>,
    pub status: PendingStatus,
}

#[derive(Debug)]
pub(crate) enum EventKind {
    Scheduled {
        node: Symbol,
    },
    FailedScheduling {
        message: Symbol,
    },
    Preempted {
        by: Arc<Pod>,
        node: Symbol,
        /// For a reclaim: the victim's queue, and the preemptor's.
        queues: Option<(Symbol, Symbol)>,
    },
    /// Something that a user should know, about the pod or about another object on its behalf.
    Other(Box<Event>),
}

#[derive(Debug)]
pub(crate) struct PodEvent {
    pub pod: Arc<Pod>,
    pub kind: EventKind,
    /// With the pod, this names the Event object that repeats are folded into.
    pub first_at: Moment,
    pub last_at: Moment,
    pub count: u32,
}

impl PodEvent {
    pub(crate) fn once(pod: &Arc<Pod>, kind: EventKind, now: Moment) -> Self {
        Self { pod: Arc::clone(pod), kind, first_at: now, last_at: now, count: 1 }
    }

    pub(crate) fn other(pod: &Arc<Pod>, event: Event, now: Moment) -> Self {
        Self::once(pod, EventKind::Other(Box::new(event)), now)
    }
}

/// A Kubernetes Event about any object.
#[derive(Debug)]
pub struct Event {
    /// The object that `kubectl describe` shows it under.
    pub regarding: ObjectRef,
    /// What was being done. A plugin gives its name.
    pub action: &'static str,
    /// Otherwise its type is `Normal`.
    pub is_warning: bool,
    /// One word, such as `InvalidAnnotation`.
    pub reason: &'static str,
    /// The message.
    pub note: String,
}
