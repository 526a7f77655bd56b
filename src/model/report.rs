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
    },
    /// Something that a user should know, about the pod or about another object on its behalf.
    Remark(Box<Remark>),
}

#[derive(Debug)]
pub(crate) struct Remark {
    pub about: Option<ObjectRef>,
    pub is_warning: bool,
    pub reason: &'static str,
    pub note: String,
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

    pub(crate) fn remark(pod: &Arc<Pod>, remark: Remark, now: Moment) -> Self {
        Self::once(pod, EventKind::Remark(Box::new(remark)), now)
    }
}

/// An Event about an object other than a pod that is being scheduled.
#[derive(Debug)]
pub(crate) struct Bulletin {
    pub about: ObjectRef,
    /// The plugin that reports it.
    pub source: &'static str,
    pub is_warning: bool,
    pub reason: &'static str,
    pub note: String,
}
