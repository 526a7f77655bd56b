//! State that plugins keep across cycles: [`PluginCache`], and one trait for each thing that it takes part in.
//!
//! Only the scheduling thread calls these, and never while a plugin's stage is running.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use prometheus::core::Collector;
use serde_json::Value;

use super::{Gang, Gangs, Handle, Peers, Queueing, Reason, Rejection, Service, Setup, Task};
use crate::answers::Pool;
use crate::cache::{FollowSnapshot, Snapshot, Supply};
use crate::document::FieldError;
use crate::metrics::Samples;
use crate::model::{
    ApiKind, Change, Changes, CustomEvent, CustomObject, Event, GangId, Moment, ObjectRef, Pod, Scope,
    Symbol, Uid,
};

/// State that outlives a cycle. It exists once, however many profiles and plugins ask [`Setup::cache`] for it.
pub trait PluginCache: Sized + 'static {
    /// Builds it empty. The watches fill it, so it needs no other store.
    fn new(setup: &mut Setup) -> Result<Self, FieldError>;

    /// Names what it takes part in, as in `hooks.watch_objects().follow_snapshot()`.
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self>;
}

/// Watches kinds of its own.
pub trait WatchObjects {
    /// Asked when all profiles are built.
    fn kinds(&self) -> Vec<&'static ApiKind>;

    /// How much of one of its kinds it needs. It may be shown more.
    fn scope(&self, _kind: &ApiKind) -> Scope {
        Scope::default()
    }

    /// An object's latest version, or `None` once it is gone. By then a later one may have taken its name.
    fn set(&mut self, id: &ObjectRef, object: Option<&CustomObject>, out: &mut Effects);

    /// Why an object from a file could not be read. A cluster's have been validated.
    fn check(&self, _object: &CustomObject) -> Result<(), FieldError> {
        Ok(())
    }

    /// [`Listings`] has news of one of its kinds.
    fn listing_changed(&mut self, _kind: &'static ApiKind, _out: &mut Effects) {}
}

/// Hears of every pod, whichever scheduler it names.
pub trait WatchPods {
    /// Finished pods are left out of the watch unless some cache wants them.
    fn wants_finished_pods(&self) -> bool {
        false
    }

    /// `is_ours` if the pod names one of the profiles.
    fn pod_applied(&mut self, _pod: &Arc<Pod>, _is_ours: bool, _out: &mut Effects) {}

    /// Called even if the watch missed the deletion.
    fn pod_deleted(&mut self, uid: &Uid, out: &mut Effects);
}

/// Hears how each scheduling cycle ends.
pub trait WatchAttempts {
    /// For a gang it is called for each member.
    fn attempted(&mut self, pod: &Arc<Pod>, attempt: Attempt, out: &mut Effects);
}

/// How a scheduling cycle ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Attempt {
    /// The pod was reserved or turned back.
    Over,

    /// It was put aside without a word, and will be tried again.
    Paused,
}

/// Does work in its own time.
pub trait Tick {
    /// When it next has any.
    fn next_timer(&self) -> Option<Moment>;

    /// Called when some cache's timer is due, and only on the leader while the watches are up to date.
    fn tick(&mut self, snapshot: &Snapshot, out: &mut Effects);
}

/// Shows its state.
pub trait Report {
    /// Called when the metrics are scraped.
    fn sample(&self, samples: &mut Samples);

    /// What it gives out, for the overview.
    fn pools(&self) -> Vec<Pool> {
        Vec::new()
    }
}

/// Runs beside the scheduler. Both methods are called once, when all profiles are built.
pub trait Serve {
    /// Routes for the secure port, which only the leader answers.
    fn routes(&self, _handle: &Handle) -> Router {
        Router::new()
    }

    /// Work for the leader.
    fn services(&self, handle: &Handle) -> Vec<Service>;
}

/// Takes an object that a controller would make.
pub type Make<'a> = &'a mut dyn FnMut(Value) -> Result<(), FieldError>;

/// Stands in for its own controller in `berth simulate`.
pub trait Expand {
    /// The kind that the controller acts on.
    fn kind(&self) -> &'static ApiKind;

    /// Makes what the controller would in an empty cluster with these PriorityClasses and RuntimeClasses.
    fn expand(&self, object: &CustomObject, classes: &[Value], make: Make) -> Result<(), FieldError>;
}

/// What a plugin cache asks of the core.
#[derive(Default)]
#[non_exhaustive]
pub struct Effects {
    /// The time.
    pub now: Moment,
    /// False while pods, nodes or workloads are being listed.
    pub is_synced: bool,
    /// Whether there is no cluster: writes succeed, but no watch shows them and no controller acts on them.
    pub is_simulated: bool,
    /// Pods to gate and rank afresh, and try again. For one that waits at prebind, the plugin is called again.
    pub activate: Vec<Uid>,
    /// Each wakes the unschedulable pods that it may help.
    pub changes: Vec<Change>,
    /// A standby hears the watches too, so only [`Tick`] and a task's outcome may add any.
    pub tasks: Vec<Task>,
    /// The same for writes that can wait while pods are being bound.
    pub status_writes: Vec<Task>,
    /// Events to record.
    pub events: Vec<Event>,
}

type All<T> = Vec<Rc<RefCell<T>>>;

/// Every plugin cache of the process.
#[derive(Default)]
pub struct PluginCaches {
    pub(super) by_type: Vec<Rc<dyn Any>>,
    pub(crate) watch_objects: All<dyn WatchObjects>,
    pub(crate) watch_pods: All<dyn WatchPods>,
    pub(crate) follow_snapshot: All<dyn FollowSnapshot>,
    pub(crate) watch_attempts: All<dyn WatchAttempts>,
    pub(crate) supply: All<dyn Supply>,
    pub(crate) tick: All<dyn Tick>,
    pub(crate) report: All<dyn Report>,
    pub(crate) serve: All<dyn Serve>,
    pub(crate) expand: All<dyn Expand>,
    gangs: All<dyn Gangs>,
    queueing: All<dyn Queueing>,
    peers: Rc<Peers>,
    pub(crate) collectors: Vec<Box<dyn Collector>>,
    pub(crate) listings: Listings,
}

/// What a plugin cache takes part in. Each method needs the trait of the same name.
pub struct Hooks<'a, C> {
    pub(super) cache: Rc<RefCell<C>>,
    pub(super) caches: &'a mut PluginCaches,
}

macro_rules! hooks {
    ($($method:ident: $trait:ident),*) => {$(
        #[doc = concat!("Takes part as [`", stringify!($trait), "`].")]
        pub fn $method(self) -> Self
        where
            C: $trait,
        {
            self.caches.$method.push(self.cache.clone());
            self
        }
    )*};
}

impl<C: 'static> Hooks<'_, C> {
    hooks!(watch_objects: WatchObjects, watch_pods: WatchPods, follow_snapshot: FollowSnapshot, gangs: Gangs);
    hooks!(watch_attempts: WatchAttempts, supply: Supply, queueing: Queueing);
    hooks!(tick: Tick, report: Report, serve: Serve, expand: Expand);
}

impl PluginCaches {
    /// The cache of this type, if some plugin has asked for it.
    pub fn get<C: PluginCache>(&self) -> Option<Rc<RefCell<C>>> {
        self.by_type.iter().find_map(|cache| Rc::clone(cache).downcast().ok())
    }

    /// Each kind once. If two caches want different parts of it, both get the whole.
    pub(crate) fn watches(&self) -> BTreeMap<&'static ApiKind, Scope> {
        let mut watches = BTreeMap::new();
        for cache in self.watch_objects.iter().map(|cache| cache.borrow()) {
            for kind in cache.kinds() {
                let scope = watches.entry(kind).or_insert_with(|| cache.scope(kind));
                if *scope != cache.scope(kind) {
                    *scope = Scope::default();
                }
            }
        }
        watches
    }

    pub(crate) fn kinds(&self) -> Vec<&'static ApiKind> {
        self.watches().into_keys().collect()
    }

    pub(crate) fn samples(&self) -> Samples {
        let mut samples = Samples::default();
        self.report.iter().for_each(|cache| cache.borrow().sample(&mut samples));
        samples
    }

    pub(crate) fn gangs(&self) -> Option<&RefCell<dyn Gangs>> {
        self.gangs.first().map(|gangs| &**gangs)
    }

    pub(crate) fn queueing(&self) -> Option<&RefCell<dyn Queueing>> {
        self.queueing.first().map(|it| &**it)
    }

    /// Brings them up to date with the caches that have been built.
    pub(super) fn peers(&self) -> Rc<Peers> {
        self.gangs.iter().for_each(|it| _ = self.peers.gangs.set(Rc::downgrade(it)));
        self.queueing.iter().for_each(|it| _ = self.peers.queueing.set(Rc::downgrade(it)));
        Rc::clone(&self.peers)
    }

    pub(crate) fn queue_of(&self, pod: &Pod) -> Option<Symbol> {
        self.queueing()?.borrow().queue_of(&pod.uid)
    }

    pub(crate) fn gang_id_of(&self, pod: &Pod) -> Option<GangId> {
        self.gangs()?.borrow().id_of(pod)
    }

    pub(crate) fn gang_of(&self, pod: &Pod) -> Option<Gang> {
        self.gangs()?.borrow().gang_of(pod)
    }

    pub(crate) fn gang_defect(&self, pod: &Pod) -> Option<String> {
        self.gangs()?.borrow().defect(pod)
    }

    pub(crate) fn wants_finished_pods(&self) -> bool {
        self.watch_pods.iter().any(|it| it.borrow().wants_finished_pods())
    }

    pub(crate) fn waiting_in(&self, gang: &GangId) -> Vec<Uid> {
        self.gangs().map(|gangs| gangs.borrow().waiting(gang)).unwrap_or_default()
    }
}

/// Whether what the caches know of their kinds can be relied on. The core keeps it up to date.
#[derive(Clone, Default)]
pub struct Listings(Rc<RefCell<BTreeMap<&'static ApiKind, Listing>>>);

#[derive(Clone, PartialEq)]
enum Listing {
    Listed,
    Relisting,
    Unavailable(String),
}

impl Listings {
    /// Returns whether the event is news. A kind that is not installed is tried again and again.
    pub(crate) fn follow(&self, kind: &'static ApiKind, event: &CustomEvent) -> bool {
        let listing = match event {
            CustomEvent::ListStarted if self.is_listed(kind) => Listing::Relisting,
            CustomEvent::ListEnded => Listing::Listed,
            CustomEvent::Unavailable(why) => Listing::Unavailable(why.clone()),
            _ => return false,
        };
        self.0.borrow_mut().insert(kind, listing.clone()) != Some(listing)
    }

    pub(crate) fn has_answered(&self, kind: &ApiKind) -> bool {
        self.0.borrow().contains_key(kind)
    }

    /// Whether the kind's watch is up to date.
    pub fn is_listed(&self, kind: &ApiKind) -> bool {
        self.0.borrow().get(kind) == Some(&Listing::Listed)
    }

    /// Whether the API server has said that it does not serve the kind.
    pub fn is_absent(&self, kind: &ApiKind) -> bool {
        matches!(self.0.borrow().get(kind), Some(Listing::Unavailable(why)) if *why == kind.not_installed())
    }

    /// Why nothing is known of the kind's objects. During a relist something still is.
    pub fn problem(&self, kind: &ApiKind) -> Option<String> {
        match self.0.borrow().get(kind) {
            Some(Listing::Listed | Listing::Relisting) => None,
            Some(Listing::Unavailable(why)) => Some(why.clone()),
            None => Some("they have not been listed yet".to_owned()),
        }
    }

    /// What to tell a pod that needs these kinds, unless all are up to date.
    pub fn require(&self, kinds: &[&'static ApiKind]) -> Result<(), Rejection> {
        /// A backstop: the end of a list wakes the pod sooner.
        const PATIENCE: Duration = Duration::from_secs(5);
        let reason = |text: String| Reason::new(text, Changes::KIND_LISTED);
        kinds.iter().try_for_each(|kind| match self.0.borrow().get(kind) {
            Some(Listing::Listed) => Ok(()),
            Some(Listing::Unavailable(why)) => {
                Err(Rejection::Unschedulable(reason(format!("cannot read {}: {why}", kind.resource()))))
            }
            _ => Err(Rejection::NotYet(reason(format!("{} are being listed", kind.resource())), PATIENCE)),
        })
    }
}
