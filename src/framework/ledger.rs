//! State that plugins keep across cycles. A ledger exists once, however many profiles use it.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Reason;
use crate::cache::Snapshot;
use crate::document::FieldError;
use crate::io::{IoError, Task};
use crate::metrics::Metrics;
use crate::model::{ApiKind, CustomObject, GangId, Headcount, Moment, ObjectRef, Pod, Symbol, Uid};

/// What the core has decided about a pod, ahead of the watch. A trial says each and then its opposite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Reserved,
    Unreserved,
    /// It is being evicted.
    Doomed,
    Spared,
}

/// What a ledger asks of the core.
#[derive(Default)]
pub(crate) struct Effects {
    pub now: Moment,
    /// Pods to rank afresh and try again.
    pub activate: Vec<Uid>,
    /// Each is answered through `Ledger::write_finished`.
    pub writes: Vec<(ObjectRef, Task)>,
}

/// Only the scheduling thread calls these, and none of them calls back into a plugin.
pub(crate) trait Ledger {
    fn kinds(&self) -> Vec<&'static ApiKind>;

    /// Finished pods are left out of the watch unless some ledger wants them.
    fn wants_finished_pods(&self) -> bool {
        false
    }

    /// Says that a kind has been listed, or why it cannot be.
    fn availability(&mut self, kind: &'static ApiKind, listed: Result<(), &str>, out: &mut Effects);

    fn applied(&mut self, object: &CustomObject, out: &mut Effects);

    fn deleted(&mut self, id: &ObjectRef, out: &mut Effects);

    /// `is_ours` if the pod names one of the profiles.
    fn pod_seen(&mut self, pod: &Arc<Pod>, is_ours: bool, out: &mut Effects);

    fn pod_gone(&mut self, uid: &Uid, out: &mut Effects);

    /// The pods that it remembers and that neither the cache nor the queue may hold, for a relist to sweep.
    fn pods(&self) -> Vec<Uid> {
        Vec::new()
    }

    fn standing(&mut self, pod: &Pod, standing: Standing, now: Moment);

    /// The room in the cluster may have grown.
    fn room_freed(&mut self, _now: Moment) {}

    fn next_timer(&self) -> Option<Moment>;

    /// Called when `next_timer` is due, and only while the caches are synced.
    fn tick(&mut self, snapshot: &Snapshot, out: &mut Effects);

    fn write_finished(&mut self, _id: &ObjectRef, _result: Result<(), IoError>, _out: &mut Effects) {}

    fn publish(&self, _metrics: &Metrics) {}
}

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
}

/// A profile's settings for the gangs that it schedules.
#[derive(Clone, Copy)]
pub(crate) struct GangPolicy {
    pub hold_after: Option<Duration>,
    pub backoff: Duration,
}

#[derive(Default)]
pub(crate) struct Ledgers {
    by_type: Vec<Rc<dyn Any>>,
    pub all: Vec<Rc<RefCell<dyn Ledger>>>,
    pub gangs: Option<Rc<RefCell<dyn GangLedger>>>,
}

impl Ledgers {
    pub(crate) fn kinds(&self) -> Vec<&'static ApiKind> {
        self.all.iter().flat_map(|ledger| ledger.borrow().kinds()).collect()
    }

    pub(crate) fn want_finished_pods(&self) -> bool {
        self.all.iter().any(|ledger| ledger.borrow().wants_finished_pods())
    }

    pub(crate) fn gang_id_of(&self, pod: &Pod) -> Option<GangId> {
        self.gangs.as_ref()?.borrow().id_of(pod)
    }

    pub(crate) fn gang_of(&self, pod: &Pod) -> Option<Gang> {
        self.gangs.as_ref()?.borrow().gang_of(pod)
    }

    pub(crate) fn set_standing(&self, pod: &Pod, standing: Standing, now: Moment) {
        self.all.iter().for_each(|ledger| ledger.borrow_mut().standing(pod, standing, now));
    }
}

/// What a plugin can ask for while it is being built.
pub struct Setup<'a> {
    pub(crate) profile: &'a str,
    pub(crate) ledgers: &'a mut Ledgers,
    pub(crate) warnings: Vec<FieldError>,
}

impl Setup<'_> {
    /// The scheduler name of the profile that the plugin is for.
    pub fn profile(&self) -> &str {
        self.profile
    }

    /// Reports an arg that is valid but probably not what was meant.
    pub fn warn(&mut self, warning: FieldError) {
        self.warnings.push(warning);
    }

    /// The process's one ledger of this type.
    pub(crate) fn ledger<L: Ledger + Default + 'static>(&mut self) -> Rc<RefCell<L>> {
        let existing = self.ledgers.by_type.iter().find_map(|ledger| Rc::clone(ledger).downcast().ok());
        existing.unwrap_or_else(|| {
            let ledger = Rc::new(RefCell::new(L::default()));
            self.ledgers.by_type.push(ledger.clone());
            self.ledgers.all.push(ledger.clone());
            ledger
        })
    }
}
