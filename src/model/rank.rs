//! Queue order.

use std::cmp::Reverse;

/// A pod's place in the queue. Pods of equal rank go in the order in which they were queued.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i64>,
}

impl Rank {
    /// A higher priority goes first.
    pub fn by_priority(priority: i64) -> Self {
        Self { priority: Reverse(priority) }
    }
}
