//! Queue order.

use std::cmp::Reverse;

use super::{GangId, Moment};

/// A pod's place in the queue. Pods of equal rank go in the order in which they were queued.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i64>,
    urgent: Reverse<bool>,
    /// `None` stands for when the pod was first queued, which the queue fills in.
    since: Option<Moment>,
    gang: Option<GangId>,
}

impl Rank {
    /// A higher priority goes first.
    pub fn by_priority(priority: i64) -> Self {
        Self { since: Some(Moment::default()), ..Self::by_age(priority) }
    }

    /// Then by the time of first entry, so that a failure costs no place in line.
    pub(crate) fn by_age(priority: i64) -> Self {
        Self { priority: Reverse(priority), urgent: Reverse(false), since: None, gang: None }
    }

    /// A gang's members stand together. An urgent gang goes ahead of others of its priority.
    pub(crate) fn in_gang(priority: i64, urgent: bool, since: Moment, gang: GangId) -> Self {
        Self { priority: Reverse(priority), urgent: Reverse(urgent), since: Some(since), gang: Some(gang) }
    }

    pub(crate) fn first_queued_at(self, moment: Moment) -> Self {
        Self { since: self.since.or(Some(moment)), ..self }
    }

    pub(crate) fn is_urgent(&self) -> bool {
        self.urgent.0
    }
}
