//! Queue order.

use std::cmp::Reverse;

use super::{GangId, Moment};

/// A pod's place in the queue. Pods of equal rank go in the order in which they were queued.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i64>,
    urgent: Reverse<bool>,
    since: Since,
    gang: Option<GangId>,
}

/// The queue turns the last two into times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Since {
    Time(Moment),
    FirstQueued,
    LastQueued,
}

impl Rank {
    /// A higher priority goes first.
    pub fn by_priority(priority: i64) -> Self {
        Self { since: Since::LastQueued, ..Self::by_age(priority) }
    }

    /// Then by the time of first entry, so that a failure costs no place in line.
    pub(crate) fn by_age(priority: i64) -> Self {
        Self { priority: Reverse(priority), urgent: Reverse(false), since: Since::FirstQueued, gang: None }
    }

    /// A gang's members stand together. An urgent gang goes ahead of others of its priority.
    pub(crate) fn in_gang(priority: i64, urgent: bool, since: Moment, gang: GangId) -> Self {
        Self {
            priority: Reverse(priority),
            urgent: Reverse(urgent),
            since: Since::Time(since),
            gang: Some(gang),
        }
    }

    pub(crate) fn queued_at(self, first: Moment, last: Moment) -> Self {
        let since = match self.since {
            Since::Time(time) => time,
            Since::FirstQueued => first,
            Since::LastQueued => last,
        };
        Self { since: Since::Time(since), ..self }
    }

    pub(crate) fn is_urgent(&self) -> bool {
        self.urgent.0
    }
}
