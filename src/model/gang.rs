//! Gangs, which are pods of which a quorum get nodes or none do, and the order of the queue.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use smallvec::SmallVec;

use super::{ApiKind, Moment, Symbol};

/// The group that a pod names. It displays as `PodGroup namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangId {
    /// The group's namespace.
    pub namespace: Symbol,
    /// The group's name.
    pub name: Symbol,
    /// The kind of object that describes it.
    pub kind: &'static ApiKind,
}

impl fmt::Display for GangId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.kind, self.namespace, self.name)
    }
}

/// A number of members in all, and in some of the roles.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headcount {
    /// In all.
    pub total: i64,
    /// By role.
    pub roles: SmallVec<[(Symbol, i64); 2]>,
}

impl Headcount {
    /// The number in one role.
    pub fn of(&self, role: &Symbol) -> i64 {
        self.roles.iter().find(|(known, _)| known == role).map_or(0, |(_, count)| *count)
    }

    pub(crate) fn add(&mut self, role: &Symbol, members: i64) {
        self.total += members;
        match self.roles.iter_mut().find(|(known, _)| known == role) {
            Some((_, count)) => *count += members,
            None => self.roles.push((role.clone(), members)),
        }
    }

    /// Whether `supply` has at least as many, in all and in each role listed here.
    pub(crate) fn is_met_by(&self, supply: &Self) -> bool {
        self.total <= supply.total && self.roles.iter().all(|(role, count)| *count <= supply.of(role))
    }

    /// For a count of missing members: whether one more of this role would help. A role that is short
    /// comes first, so a place in the total may be spoken for.
    pub(crate) fn has_place_for(&self, role: &Symbol) -> bool {
        self.of(role) > 0 || self.total > self.roles.iter().map(|(_, count)| count.max(&0)).sum()
    }

    /// For a count of missing members: whether none is missing.
    pub fn is_met(&self) -> bool {
        self.is_met_by(&Self::default())
    }
}

/// A pod's place in the queue. Pods of equal rank go in the order in which they were queued.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i64>,
    urgent: Reverse<bool>,
    since: Since,
    gang: Option<GangId>,
    /// The ranks of different queues are not compared.
    pub(crate) queue: Option<Symbol>,
}

/// The queue turns the last two into times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Since {
    Time(Moment),
    /// With a head start.
    FirstQueued(Duration),
    LastQueued,
}

impl Rank {
    /// A higher priority goes first.
    pub fn by_priority(priority: i64) -> Self {
        Self { since: Since::LastQueued, ..Self::by_age(priority) }
    }

    /// Then by the time of first entry, so that a failure costs no place in line.
    pub fn by_age(priority: i64) -> Self {
        Self {
            priority: Reverse(priority),
            urgent: Reverse(false),
            since: Since::FirstQueued(Duration::ZERO),
            gang: None,
            queue: None,
        }
    }

    /// As if it had first been queued so much earlier. It changes only a rank by age.
    pub fn ahead_by(mut self, time: Duration) -> Self {
        if let Since::FirstQueued(head_start) = &mut self.since {
            *head_start = time;
        }
        self
    }

    /// A gang's members stand together. An urgent gang goes ahead of others of its priority.
    pub fn in_gang(priority: i64, urgent: bool, since: Moment, gang: GangId) -> Self {
        Self {
            priority: Reverse(priority),
            urgent: Reverse(urgent),
            since: Since::Time(since),
            gang: Some(gang),
            queue: None,
        }
    }

    pub(crate) fn queued_at(self, first: Moment, last: Moment) -> Self {
        let since = match self.since {
            Since::Time(time) => time,
            Since::FirstQueued(head_start) => first.minus(head_start),
            Since::LastQueued => last,
        };
        Self { since: Since::Time(since), ..self }
    }

    pub(crate) fn is_urgent(&self) -> bool {
        self.urgent.0
    }
}

/// How some work stands in its queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    /// The queue's name.
    pub queue: Symbol,
    /// Otherwise it borrows.
    pub is_within_share: bool,
    /// Among borrowers the lowest goes first.
    pub past_use: u64,
    /// False if there is certainly no pod that it could evict.
    pub may_evict: bool,
}
