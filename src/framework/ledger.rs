//! State that plugins keep across cycles. A ledger exists once, however many profiles use it.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use axum::Router;
use prometheus::core::Collector;
use serde_json::Value;

use super::{Gang, GangLedger, Job, Service, Surroundings};
use crate::answers::Pool;
use crate::cache::{Observer, Snapshot};
use crate::document::FieldError;
use crate::io::{IoError, Task};
use crate::metrics::{Metrics, Samples};
use crate::model::{ApiKind, Bulletin, Change, CustomObject, GangId, Moment, ObjectRef, Pod, Scope, Uid};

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
    /// Whether the cache can be relied on: false during the first lists and during a relist.
    pub is_synced: bool,
    /// Pods to rank afresh and try again. One that waits in a prebind step is asked again.
    pub activate: Vec<Uid>,
    /// Each wakes the parked pods that it may help.
    pub changes: Vec<Change>,
    /// Each is answered through `Ledger::write_finished`.
    pub writes: Vec<(ObjectRef, Task)>,
    /// They start at once and take no slot, so the ledger limits how many it has under way. A standby
    /// hears the watches too, so only `tick` and letters may add any.
    pub jobs: Vec<Job>,
    pub bulletins: Vec<Bulletin>,
}

pub(crate) type Make<'a> = &'a mut dyn FnMut(Value) -> Result<(), FieldError>;

/// Only the scheduling thread calls these, and none of them calls back into a plugin.
pub(crate) trait Ledger {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        Vec::new()
    }

    /// How much of one of its kinds it needs. It may be shown more.
    fn scope(&self, _kind: &ApiKind) -> Scope {
        Scope::default()
    }

    /// Finished pods are left out of the watch unless some ledger wants them.
    fn wants_finished_pods(&self) -> bool {
        false
    }

    /// Says that there is no cluster: writes succeed, but no watch shows them and no controller acts on them.
    fn simulate(&mut self) {}

    /// Events of this kind are missing until `availability` is called.
    fn list_started(&mut self, _kind: &'static ApiKind) {}

    /// Says that a kind has been listed, or why it cannot be.
    fn availability(&mut self, _kind: &'static ApiKind, _listed: Result<(), &str>, _out: &mut Effects) {}

    fn applied(&mut self, _object: &CustomObject, _out: &mut Effects) {}

    /// After a relist, the name may have passed to another UID already.
    fn deleted(&mut self, _id: &ObjectRef, _out: &mut Effects) {}

    /// `is_ours` if the pod names one of the profiles.
    fn pod_seen(&mut self, _pod: &Arc<Pod>, _is_ours: bool, _out: &mut Effects) {}

    fn pod_gone(&mut self, _uid: &Uid, _out: &mut Effects) {}

    /// The pods that it remembers and that neither the cache nor the queue may hold, for a relist to sweep.
    fn pods(&self) -> Vec<Uid> {
        Vec::new()
    }

    fn standing(&mut self, _pod: &Pod, _standing: Standing, _now: Moment) {}

    /// The room in the cluster may have grown.
    fn room_freed(&mut self, _now: Moment) {}

    fn next_timer(&self) -> Option<Moment> {
        None
    }

    /// Called when `next_timer` is due, and only on the leader while the caches are synced.
    fn tick(&mut self, _snapshot: &Snapshot, _out: &mut Effects) {}

    fn write_finished(&mut self, _id: &ObjectRef, _result: Result<(), IoError>, _out: &mut Effects) {}

    /// Called at every turn of the loop, so it must be quick.
    fn publish(&self, _metrics: &Metrics) {}

    /// Called when the metrics are scraped.
    fn sample(&self, _samples: &mut Samples) {}

    /// What it gives out, for the overview.
    fn pools(&self) -> Vec<Pool> {
        Vec::new()
    }

    /// For a simulation: hands `make` what its service would make of this object in an empty cluster that has
    /// these PriorityClasses and RuntimeClasses.
    fn expand(&self, _object: &CustomObject, _classes: &[Value], _make: Make) -> Result<(), FieldError> {
        Ok(())
    }

    /// The kind that `expand` is for.
    fn expands(&self) -> Option<&'static ApiKind> {
        None
    }

    /// Metrics of its own, registered once.
    fn collectors(&self) -> Vec<Box<dyn Collector>> {
        Vec::new()
    }

    /// Routes for the secure port, which only the leader answers.
    fn routes(&self, _surroundings: &Surroundings) -> Router {
        Router::new()
    }

    /// Asked once, when all profiles are built.
    fn services(&self) -> Vec<Service> {
        Vec::new()
    }
}

#[derive(Default)]
pub(crate) struct Ledgers {
    by_type: Vec<Rc<dyn Any>>,
    pub all: Vec<Rc<RefCell<dyn Ledger>>>,
    pub gangs: Option<Rc<RefCell<dyn GangLedger>>>,
    pub observers: Vec<Rc<RefCell<dyn Observer>>>,
}

impl Ledgers {
    pub(crate) fn find<L: 'static>(&self) -> Option<Rc<RefCell<L>>> {
        self.by_type.iter().find_map(|ledger| Rc::clone(ledger).downcast().ok())
    }

    /// Each kind once. If two ledgers want different parts of it, both get the whole.
    pub(crate) fn watches(&self) -> BTreeMap<&'static ApiKind, Scope> {
        let mut watches = BTreeMap::new();
        for ledger in self.all.iter().map(|ledger| ledger.borrow()) {
            for kind in ledger.kinds() {
                let scope = watches.entry(kind).or_insert_with(|| ledger.scope(kind));
                if *scope != ledger.scope(kind) {
                    *scope = Scope::default();
                }
            }
        }
        watches
    }

    pub(crate) fn kinds(&self) -> Vec<&'static ApiKind> {
        self.watches().into_keys().collect()
    }

    pub(crate) fn services(&self) -> Vec<Service> {
        self.all.iter().flat_map(|ledger| ledger.borrow().services()).collect()
    }

    pub(crate) fn routes(&self, surroundings: &Surroundings) -> Router {
        self.all.iter().map(|ledger| ledger.borrow().routes(surroundings)).fold(Router::new(), Router::merge)
    }

    pub(crate) fn samples(&self) -> Samples {
        let mut samples = Samples::default();
        self.all.iter().for_each(|ledger| ledger.borrow().sample(&mut samples));
        samples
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
    /// False for a plugin that is on only by default. It must then leave alone the pods that do not ask for it.
    pub(crate) is_named: bool,
    pub(crate) ledgers: &'a mut Ledgers,
    pub(crate) warnings: Vec<FieldError>,
    pub(crate) required: Vec<&'static str>,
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

    /// Enables another plugin in this profile too. A profile that disables it by name is an error.
    pub(crate) fn require(&mut self, plugin: &'static str) {
        self.required.push(plugin);
    }

    /// The process's one ledger of this type.
    pub(crate) fn ledger<L: Ledger + Default + 'static>(&mut self) -> Rc<RefCell<L>> {
        self.ledgers.find().unwrap_or_else(|| {
            let ledger = Rc::new(RefCell::new(L::default()));
            self.ledgers.by_type.push(ledger.clone());
            self.ledgers.all.push(ledger.clone());
            ledger
        })
    }

    /// The same, for a ledger that also follows the cache.
    pub(crate) fn observer<L: Ledger + Observer + Default + 'static>(&mut self) -> Rc<RefCell<L>> {
        self.ledgers.find().unwrap_or_else(|| {
            let ledger = self.ledger::<L>();
            self.ledgers.observers.push(ledger.clone());
            ledger
        })
    }
}
