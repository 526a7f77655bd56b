//! What the core needs to know of gangs, and what it reports back.

use std::time::Duration;

use super::Reason;
use crate::answers::GangSummary;
use crate::cache::Snapshot;
use crate::model::{GangId, Headcount, Moment, ObjectRef, Pod, Symbol, Uid};

/// A gang as it stands, seen from one member.
pub(crate) struct Gang {
    pub id: GangId,
    pub object: ObjectRef,
    pub role: Symbol,
    pub quorum: i64,
    /// The members that it lacks, counting those reserved. Negative for members to spare.
    pub missing: Headcount,
    /// Some members are bound, but too few.
    pub is_broken: bool,
    pub is_held: bool,
    pub rests_until: Moment,
}

impl Gang {
    /// Whether the gang would be short without this member.
    pub(crate) fn needs_member(&self) -> bool {
        self.missing.total >= 0
            || self.missing.roles.iter().any(|(role, missing)| *role == self.role && *missing >= 0)
    }

    pub(crate) fn lose_member(&mut self) {
        self.missing.total += 1;
        self.missing
            .roles
            .iter_mut()
            .filter(|(role, _)| *role == self.role)
            .for_each(|(_, missing)| *missing += 1);
    }
}

/// How an attempt to place a gang ended.
pub(crate) enum GangOutcome<'a> {
    Released,
    /// Members are told of a `backoff`, but not of a `rest`, which only paces the core.
    Rejected {
        message: &'a str,
        is_held: bool,
        backoff: Duration,
        rest: Duration,
    },
}

/// The ledger that names pods' gangs and quorums. The core does the rest.
pub(crate) trait GangLedger {
    /// The group that the pod names, whether or not it exists.
    fn id_of(&self, pod: &Pod) -> Option<GangId>;

    fn gang_of(&self, pod: &Pod) -> Option<Gang>;

    /// The members that berth could try, by name.
    fn waiting(&self, gang: &GangId) -> Vec<Uid>;

    /// What the cluster as a whole lacks for the gang, counting pods under some priority as free room.
    fn resource_gap(&self, gang: &GangId, snapshot: &Snapshot, evicts_below: Option<i32>) -> Option<Reason>;

    fn attempted(&mut self, gang: &GangId, outcome: GangOutcome, now: Moment);

    /// The gangs with unfinished members that name berth.
    fn summaries(&self) -> Vec<GangSummary>;
}

/// A profile's settings for the gangs that it schedules.
#[derive(Clone, Copy)]
pub(crate) struct GangPolicy {
    pub hold_after: Option<Duration>,
    pub backoff: Duration,
}
