//! What the core needs to know of gangs, and what it reports back.

use std::num::NonZeroUsize;
use std::time::Duration;

use super::{PodSet, Reason};
use crate::answers::GangSummary;
use crate::cache::Snapshot;
use crate::model::{GangId, Headcount, Moment, ObjectRef, Pod, Symbol, Uid};

/// A plugin cache that names pods' gangs and quorums. The core places them. A process has at most one.
pub trait Gangs {
    /// The group that the pod names, whether or not it exists.
    fn id_of(&self, pod: &Pod) -> Option<GangId>;

    /// That group, if it exists and is valid.
    fn gang_of(&self, pod: &Pod) -> Option<Gang>;

    /// Why the group that the pod names cannot be scheduled, however much room there is.
    fn defect(&self, _pod: &Pod) -> Option<String> {
        None
    }

    /// The same for every group that has not finished.
    fn defects(&self) -> Vec<GangDefect> {
        Vec::new()
    }

    /// The members that berth could try, by name.
    fn waiting(&self, gang: &GangId) -> Vec<Uid>;

    /// The members that are reserved or bound, and are not leaving.
    fn placed(&self, gang: &GangId) -> Vec<Uid>;

    /// For a gang that [has a topology](Gang::has_topology): its sets, which name members by their
    /// positions in `waiting`. The error says why it cannot be placed, and follows its name.
    fn pod_set(&self, gang: &GangId, waiting: &[&Pod], snapshot: &Snapshot) -> Result<PodSet, String>;

    /// What the cluster as a whole lacks for the gang, counting pods under some priority as free room.
    fn resource_gap(&self, gang: &GangId, snapshot: &Snapshot, evicts_below: Option<i32>) -> Option<Reason>;

    /// Hears how an attempt at the quorum ended.
    fn attempted(&mut self, gang: &GangId, outcome: GangOutcome, now: Moment);

    /// For the overview: the gangs with unfinished members that name berth.
    fn summaries(&self) -> Vec<GangSummary>;
}

/// Why a group cannot be scheduled.
pub struct GangDefect {
    /// It names the group.
    pub message: String,
    /// Whether the group depends on berth.
    pub is_ours: bool,
}

/// A gang as it stands, seen from one member.
pub struct Gang {
    /// Which gang it is.
    pub id: GangId,
    /// The object that gets its Events. Without one, a member does.
    pub object: Option<ObjectRef>,
    /// That member's role.
    pub role: Symbol,
    /// How many members must get nodes together.
    pub quorum: i64,
    /// The members that it lacks, counting those reserved. Negative for members to spare.
    pub missing: Headcount,
    /// In place of the policy's.
    pub timeout: Option<Duration>,
    /// Some members are bound, but too few.
    pub is_broken: bool,
    /// As its latest outcome said.
    pub is_held: bool,
    /// The end of its latest outcome's `rest`.
    pub rests_until: Moment,
    /// Whether it has topology rules or subgroups.
    pub has_topology: bool,
    /// Whether the members of one attempt must all be bound, also those that the quorum could spare.
    pub has_subgroups: bool,
    /// Whether it evicts nobody, whatever its members say.
    pub never_preempts: bool,
    /// What evicting that member means for the others.
    pub disruption: DisruptionMode,
}

/// Who else has to go when a member is evicted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DisruptionMode {
    /// Nobody.
    Single,
    /// All, unless the quorum can spare the member.
    #[default]
    Quorum,
    /// All.
    All,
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
pub enum GangOutcome<'a> {
    /// Its Bindings are on their way.
    Released,
    /// It missed its quorum.
    Rejected {
        /// Why.
        message: &'a str,
        /// Whether room is held for it.
        is_held: bool,
        /// For how long the plugin should refuse its members.
        backoff: Duration,
        /// For how long the core should pass over it, without telling them.
        rest: Duration,
    },
}

/// A profile's settings for the gangs that it schedules.
#[derive(Clone, Copy)]
pub struct GangPolicy {
    /// How long a reserved quorum may take to be ready for binding.
    pub timeout: Duration,
    /// How long a gang waits before room is held for it.
    pub hold_after: Option<Duration>,
    /// Whether a large pod in no gang gets a hold too.
    pub holds_for_lone_pods: bool,
    /// One gang may have a hold for each so many nodes, or part of that. With `None` all may.
    pub nodes_per_hold: Option<NonZeroUsize>,
    /// How long it waits after a rejection.
    pub backoff: Duration,
}
