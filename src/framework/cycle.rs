//! What a plugin is handed, and what is kept for it between stages.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Choice, Reason};
use crate::cache::Snapshot;
use crate::model::{Moment, Pod, Uid};

const USUAL_MOST_PLUGINS: usize = 24;

/// One plugin's view of one pod's attempt.
pub struct Cycle<'a> {
    pub(super) pod: &'a Pod,
    pub(super) snapshot: &'a Snapshot,
    pub(super) plugin: &'static str,
    pub(super) signals: &'a Signals,
    /// `None` outside an attempt.
    pub(super) board: Option<&'a Board>,
    pub(crate) now: Moment,
    pub(crate) first_queued: Moment,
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
    pub(crate) fn sit_out(&self) {
        self.board.iter().for_each(|board| board.latest_sits_out.set(true));
    }

    pub(super) fn has_just_sat_out(&self) -> bool {
        self.board.is_some_and(|board| board.latest_sits_out.get())
    }

    /// Leaves a value for the other plugins of this attempt, in place of any earlier one of its type.
    pub(crate) fn share<T: 'static>(&self, value: Rc<T>) {
        let Some(board) = self.board else { return };
        let mut values = board.values.borrow_mut();
        values.retain(|known| !known.is::<T>());
        values.push(value);
    }

    pub(crate) fn shared<T: 'static>(&self) -> Option<Rc<T>> {
        self.board?.values.borrow().iter().find_map(|value| Rc::clone(value).downcast().ok())
    }

    /// Has the annotation land on the pod in the same write as its node.
    pub(crate) fn annotate_binding(&self, key: &'static str, value: String) {
        if let Some(board) = self.board {
            board.annotations.borrow_mut().insert(key, value);
        }
    }

    pub(crate) fn binding_annotations(&self) -> BTreeMap<&'static str, String> {
        self.board.map(|board| board.annotations.borrow().clone()).unwrap_or_default()
    }
}

/// What the plugins of one attempt leave for each other.
#[derive(Default)]
pub(super) struct Board {
    values: RefCell<Vec<Rc<dyn Any>>>,
    annotations: RefCell<BTreeMap<&'static str, String>>,
    latest_sits_out: Cell<bool>,
    /// One bit for each of the profile's first 64 plugins.
    sitting_out: Cell<u64>,
}

impl Board {
    fn bit(plugin: usize) -> u64 {
        u32::try_from(plugin).ok().and_then(|plugin| 1u64.checked_shl(plugin)).unwrap_or(0)
    }

    pub(super) fn prefiltered(&self, plugin: usize) {
        let own = if self.latest_sits_out.take() { Self::bit(plugin) } else { 0 };
        self.sitting_out.set(self.sitting_out.get() & !Self::bit(plugin) | own);
    }

    pub(super) fn takes_part(&self, plugin: usize) -> bool {
        self.sitting_out.get() & Self::bit(plugin) == 0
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
    pub(super) board: Board,
    /// Set once the filters and scores have chosen a node.
    pub choice: Option<Choice>,
}
