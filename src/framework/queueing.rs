//! What the core and the plugin that shares the cluster between queues know of each other.

use std::cell::{Cell, OnceCell, RefCell};
use std::cmp::Reverse;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::{Gangs, Reason};
use crate::answers::QueueSummary;
use crate::cache::Snapshot;
use crate::model::{GangId, Moment, Pod, Standing, Symbol, Uid};

/// What is free of a resource on the node that a pod would go to.
pub type Free<'a> = &'a dyn Fn(&Symbol) -> i128;

/// Assigns pods to queues, and says whose turn it is and who may be evicted for whom.
///
/// "Work" is what is placed in one decision: a lone pod, a gang's missing quorum, or a member beyond that.
/// A pod stands for its work here.
pub trait Queueing {
    /// `None` for a pod that takes its turn by rank alone.
    fn queue_of(&self, pod: &Uid) -> Option<Symbol>;

    /// The first of a queue's pods that is ready to be tried has changed.
    fn set_head(&mut self, queue: &Symbol, pod: Option<&Uid>);

    /// Whose head goes next. With `None` the core takes any.
    fn next_queue(&mut self, snapshot: &Snapshot, now: Moment) -> Option<Symbol>;

    /// Whether the work may start if it finds nodes. The plugin activates a pod that it has refused.
    fn admit(&mut self, pod: &Pod, snapshot: &Snapshot, now: Moment) -> Result<(), QueueRefusal>;

    /// `None` for a pod in no queue. This brings the shares up to date for the three methods below.
    fn standing(&mut self, pod: &Pod, snapshot: &Snapshot, now: Moment) -> Option<Standing>;

    /// For work that a limit keeps waiting: the pods that would have to leave, if there are enough.
    fn victims_for_limit(&self, pod: &Pod) -> Option<Vec<Uid>>;

    /// For a pod of another queue: how it ranks as a victim, if it may be one at all.
    fn reclaim_rank(&self, pod: &Pod, victim: &Pod, free: Free) -> Option<ReclaimRank>;

    /// Whether all of these may be taken, given that each could be. The pods of one list go together.
    fn may_reclaim(&self, pod: &Pod, victims: &[Vec<Arc<Pod>>], free: Free) -> bool;

    /// Sentences for an explanation.
    fn describe(&mut self, pod: &Pod, snapshot: &Snapshot, now: Moment) -> Vec<String>;

    /// Every queue, each followed by its children.
    fn summaries(&mut self, snapshot: &Snapshot, now: Moment) -> Vec<QueueSummary>;

    /// From the gang plugin, whose cache is borrowed meanwhile. `None` if the gang has no valid terms.
    fn gang_changed(&mut self, gang: &GangId, terms: Option<GangTerms>, now: Moment);

    /// From the gang plugin: a round of admitting groups begins, and these have been admitted before.
    fn start_admitting(&mut self, admitted: &[&GangId], snapshot: &Snapshot, now: Moment);

    /// Whether the group's unused `minResources` fit its queue. If so, or if `fits_the_cluster` where that
    /// matters, it is admitted and counts for the rest of the round.
    fn admit_group(&mut self, gang: &GangId, fits_the_cluster: bool) -> bool;
}

/// Why a queue keeps work waiting.
pub struct QueueRefusal {
    /// The pod's whole message.
    pub reason: Reason,
    /// Whether more nodes would help, so that an autoscaler should hear of the pod.
    pub needs_nodes: bool,
    /// Whether evicting pods could help.
    pub is_a_limit: bool,
}

/// The lowest is evicted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReclaimRank {
    /// That of the victim's queue.
    pub priority: i64,
    /// How far over its share that queue is, in any unit.
    pub load: Reverse<u64>,
}

impl ReclaimRank {
    /// For the preemptor's own queue.
    pub(crate) const LAST: Self = Self { priority: i64::MAX, load: Reverse(0) };
}

/// What a gang's group says that matters to its queue.
#[derive(Clone, Default, PartialEq)]
pub struct GangTerms {
    /// The queue that the group names.
    pub queue: Option<Symbol>,
    /// How many members must get nodes together.
    pub quorum: i64,
    /// Its `minResources`, if it is of a kind that is admitted before it has pods, and has not finished.
    pub min_resources: Vec<(Symbol, i64)>,
}

/// The gang plugin's args that hold for queues too.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs, reason = "they are Coscheduling's args")]
pub struct GangSettings {
    pub skips_status: bool,
    pub manages_volcano: bool,
    pub ignores_volcano_policies: bool,
}

/// How the gang plugin and the queue plugin reach each other, whichever is built first.
#[derive(Default)]
pub struct Peers {
    pub(super) gangs: OnceCell<Weak<RefCell<dyn Gangs>>>,
    pub(super) queueing: OnceCell<Weak<RefCell<dyn Queueing>>>,
    /// The gang plugin sets these.
    pub settings: Cell<GangSettings>,
}

impl Peers {
    /// The cache that takes part as [`Gangs`].
    pub fn gangs(&self) -> Option<Rc<RefCell<dyn Gangs>>> {
        self.gangs.get()?.upgrade()
    }

    /// The cache that takes part as [`Queueing`].
    pub fn queueing(&self) -> Option<Rc<RefCell<dyn Queueing>>> {
        self.queueing.get()?.upgrade()
    }
}
