//! What a plugin is handed, and what is kept for it between stages.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::{Choice, Reason};
use crate::cache::Snapshot;
use crate::io::Request;
use crate::model::wire::outgoing::{Binding, ObjectMeta, ObjectReference};
use crate::model::{Moment, Node, Pod, Uid};

const USUAL_MOST_PLUGINS: usize = 24;

/// One plugin's view of one pod's attempt.
pub struct Cycle<'a> {
    pub(super) pod: &'a Pod,
    pub(super) snapshot: &'a Snapshot,
    pub(super) plugin: &'static str,
    pub(super) signals: &'a Signals,
    pub(super) steps_spent: &'a Cell<usize>,
    /// `None` outside an attempt.
    pub(super) shared: Option<&'a SharedState>,
    /// The time, which in a simulation is not the time of day.
    pub now: Moment,
    /// When the pod entered the queue. It is set from the prefilters to the permit stage.
    pub first_queued: Moment,
    /// Whether there is no cluster: writes succeed, but no watch shows them and no controller acts on them.
    pub is_simulated: bool,
}

/// A plugin's word about a pod. It takes effect when the current stage is over.
#[derive(Debug)]
pub(crate) enum Signal {
    Allow { pod: Uid, plugin: &'static str },
    Reject { pod: Uid, reason: Reason },
    Warn { pod: Uid, reason: &'static str, note: String },
}

pub(crate) type Signals = RefCell<Vec<Signal>>;

impl<'a> Cycle<'a> {
    /// The pod being scheduled.
    pub fn pod(&self) -> &'a Pod {
        self.pod
    }

    /// The cluster.
    pub fn snapshot(&self) -> &'a Snapshot {
        self.snapshot
    }

    /// Counts a search of the plugin's own against the decision's budget, a step being about one look at a pod.
    /// Returns what plugins have spent on the decision so far.
    pub fn spend(&self, steps: usize) -> usize {
        self.steps_spent.set(self.steps_spent.get().saturating_add(steps));
        self.steps_spent.get()
    }

    /// Puts a warning Event on the pod, once for each `reason`, such as `InvalidAnnotation`.
    pub fn warn(&self, reason: &'static str, note: String) {
        self.signals.borrow_mut().push(Signal::Warn { pod: self.pod.uid.clone(), reason, note });
    }

    /// Ends this plugin's hold on a pod that waits at the permit stage. Any other pod is unaffected.
    pub fn allow(&self, waiting: &Uid) {
        self.signals.borrow_mut().push(Signal::Allow { pod: waiting.clone(), plugin: self.plugin });
    }

    /// Turns back a pod that waits at the permit stage. Any other pod is unaffected.
    pub fn reject(&self, waiting: &Uid, reason: Reason) {
        self.signals.borrow_mut().push(Signal::Reject { pod: waiting.clone(), reason });
    }

    /// For a prefilter: the plugin has nothing to do with this pod, so the attempt's later stages skip it.
    pub fn skip(&self) {
        self.shared.iter().for_each(|shared| shared.latest_skips.set(true));
    }

    pub(super) fn has_just_skipped(&self) -> bool {
        self.shared.is_some_and(|shared| shared.latest_skips.get())
    }

    /// Leaves a value for the other plugins of this attempt, in place of any earlier one of its type.
    pub fn share<T: 'static>(&self, value: Rc<T>) {
        let Some(shared) = self.shared else { return };
        let mut values = shared.values.borrow_mut();
        values.retain(|known| !known.is::<T>());
        values.push(value);
    }

    /// The value of this type that a plugin has shared.
    pub fn shared<T: 'static>(&self) -> Option<Rc<T>> {
        self.shared?.values.borrow().iter().find_map(|value| Rc::clone(value).downcast().ok())
    }

    /// Has the annotation land on the pod in the same write as its node.
    pub fn annotate_binding(&self, key: &'static str, value: String) {
        if let Some(shared) = self.shared {
            shared.annotations.borrow_mut().insert(key, value);
        }
    }

    /// The request that binds the pod to the node, with those annotations.
    pub fn binding(&self, node: &Node) -> Request {
        let pod = self.pod;
        // With the UID, a resend can never bind a later pod of the same name.
        let annotations =
            self.binding_annotations().into_iter().map(|(key, it)| (key.to_owned(), it)).collect();
        let binding = Binding {
            metadata: ObjectMeta { name: pod.name().into(), uid: pod.uid().as_str().into(), annotations },
            target: ObjectReference { kind: "Node".into(), name: node.name().into(), ..Default::default() },
        };
        Request::create_object(pod.path() + "/binding", Arc::new(binding))
    }

    /// The annotations that plugins have asked for.
    pub fn binding_annotations(&self) -> BTreeMap<&'static str, String> {
        self.shared.map(|shared| shared.annotations.borrow().clone()).unwrap_or_default()
    }
}

/// What the plugins of one attempt leave for each other.
#[derive(Default)]
pub(super) struct SharedState {
    values: RefCell<Vec<Rc<dyn Any>>>,
    annotations: RefCell<BTreeMap<&'static str, String>>,
    latest_skips: Cell<bool>,
    /// One bit for each of the profile's first 64 plugins.
    skipping: Cell<u64>,
}

impl SharedState {
    fn bit(plugin: usize) -> u64 {
        u32::try_from(plugin).ok().and_then(|plugin| 1u64.checked_shl(plugin)).unwrap_or(0)
    }

    pub(super) fn prefiltered(&self, plugin: usize) {
        let own = if self.latest_skips.take() { Self::bit(plugin) } else { 0 };
        self.skipping.set(self.skipping.get() & !Self::bit(plugin) | own);
    }

    pub(super) fn takes_part(&self, plugin: usize) -> bool {
        self.skipping.get() & Self::bit(plugin) == 0
    }
}

/// One plugin's state, with its type erased.
#[derive(Default)]
pub(super) struct Slot(Option<Box<dyn Any>>);

impl Slot {
    pub(super) fn set<S: 'static>(&mut self, state: Option<S>) {
        self.0 = state.map(|state| Box::new(state) as _);
    }

    pub(super) fn with<S: Default + 'static, R>(&mut self, use_state: impl FnOnce(&mut S) -> R) -> R {
        let mut state: Box<S> = self.0.take().and_then(|state| state.downcast().ok()).unwrap_or_default();
        let result = use_state(&mut state);
        self.0 = Some(state);
        result
    }
}

#[derive(Default)]
pub(super) struct Slots(Vec<Slot>);

impl Slots {
    pub(super) fn of(&mut self, plugin: usize) -> &mut Slot {
        if self.0.len() <= plugin {
            self.0.resize_with((plugin + 1).next_multiple_of(USUAL_MOST_PLUGINS), Slot::default);
        }
        &mut self.0[plugin]
    }
}

/// The state of every plugin in a profile, for one attempt.
#[derive(Default)]
pub(crate) struct CycleState {
    pub(super) slots: Slots,
    pub(super) shared: SharedState,
    /// Set once the filters and scores have chosen a node.
    pub choice: Option<Choice>,
}
