//! Sharing nodes with another scheduler: its nominations count, and its binds can call off berth's.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Scheduler;
use super::binding::{Attempt, Phase};
use super::setback::Setback;
use crate::cache::{Basis, Nomination};
use crate::io::{IoError, Task};
use crate::model::{GangId, NodeId, Pod, Uid};

/// A bind waits for its turn among the writes. Until then the core may take it back.
#[derive(Clone, Default)]
pub(super) struct Recall(Arc<AtomicBool>);

impl Recall {
    /// Only the first to ask, be it the sender or the core, is told yes.
    fn claim(&self) -> bool {
        !self.0.swap(true, Relaxed)
    }

    pub(super) fn attach(&self, task: Task) -> Task {
        let recall = self.clone();
        Task::new(move |io| async move {
            if recall.claim() { task.run(io).await } else { Err(IoError::new("the bind was recalled")) }
        })
    }
}

impl Attempt {
    fn can_be_called_off(&self) -> bool {
        match &self.phase {
            Phase::Binding { recall, .. } => self.unanswered_binds == 0 && !recall.0.load(Relaxed),
            _ => !self.bind_was_sent(),
        }
    }
}

impl Scheduler {
    /// Keeps room where the pod's status says that room is being made for it, and nowhere else.
    pub(super) fn follow_nomination(&mut self, pod: &Arc<Pod>, gang: Option<GangId>) {
        let earlier = self.world.cache.nominations().take(&pod.uid);
        if let Some(node) = pod.nominated_node.clone().filter(|_| !pod.terminating) {
            let nomination = Nomination { pod: Arc::clone(pod), node, basis: Basis::Preemption, gang };
            self.world.cache.nominations().insert(nomination);
        }
        self.announce_lapsed(earlier);
    }

    /// The node, or what is on it, has changed. Turns back the pods on their way there that no longer fit.
    pub(super) fn recheck_node(&mut self, node: NodeId) {
        if self.attempts.is_empty() {
            return;
        }
        let pods = self.world.cache.snapshot().pods_on(node);
        let attempts = pods.filter_map(|pod| self.attempts.get(&pod.uid));
        for uid in least_deserving_first(attempts) {
            if let Some(message) = self.misfit(&uid, node) {
                self.call_off(&uid, message);
            }
        }
    }

    pub(super) fn call_off_attempts_on_deleted_nodes(&mut self) {
        for uid in least_deserving_first(self.attempts.values()) {
            if let Some(setback) = self.attempts.get(&uid).and_then(|attempt| self.node_gone(attempt)) {
                self.call_off(&uid, setback.message);
            }
        }
    }

    /// Whether another scheduler may be about to fill the node that the pod is on its way to.
    pub(super) fn is_contested(&self, Attempt { turn, node, .. }: &Attempt) -> bool {
        let snapshot = self.world.cache.snapshot();
        !self.others.are_idle()
            && turn.yields_on(&node.name)
            && snapshot
                .node_named(&node.name)
                .is_some_and(|id| self.others.is_contested(&turn.pod, id, snapshot))
    }

    /// For the binds that still wait for their turn. A gang's stay, since others of it may have left.
    pub(super) fn recall_contested_binds(&mut self) {
        if !std::mem::take(&mut self.others.has_news) {
            return;
        }
        let is_alone = |pod: &Pod| self.world.ledgers.gang_id_of(pod).is_none();
        let queued = self.attempts.values().filter(|it| it.bind_was_sent() && is_alone(&it.turn.pod));
        for uid in least_deserving_first(queued) {
            let is_recalled = |attempt: &Attempt| {
                self.is_contested(attempt)
                    && matches!(&attempt.phase, Phase::Binding { recall, .. } if recall.claim())
            };
            if self.attempts.get(&uid).is_some_and(is_recalled)
                && let Some(attempt) = self.take_attempt(&uid)
            {
                self.undo(attempt, &Setback::yielding());
            }
        }
    }

    fn misfit(&mut self, uid: &Uid, node: NodeId) -> Option<String> {
        let attempt = self.attempts.get(uid)?;
        let placed = Arc::clone(&self.world.cache.snapshot().placed(uid)?.pod);
        self.world.cache.unplace(uid);
        let obstacle = self.world.run(attempt.turn.profile, &attempt.turn.pod).recheck(node);
        self.world.cache.place(placed, node);
        Some(format!("node {} changed before the pod could be bound: {}", attempt.node.name, obstacle?))
    }

    fn call_off(&mut self, uid: &Uid, message: String) {
        let Some(attempt) = self.take_attempt(uid) else { return };
        match &attempt.phase {
            Phase::Binding { recall, .. } if recall.claim() => self.bind_failed(attempt, message, false),
            Phase::Binding { .. } => self.store(attempt),
            _ => self.undo(attempt, &Setback::error(message)),
        }
    }
}

/// Each pod that gives way leaves more room for the rest.
fn least_deserving_first<'a>(attempts: impl Iterator<Item = &'a Attempt>) -> Vec<Uid> {
    let mut turns: Vec<_> = attempts.filter(|it| it.can_be_called_off()).map(|it| &it.turn).collect();
    turns.sort_by_key(|turn| (turn.pod.priority(), Reverse((turn.started, &turn.pod.uid))));
    turns.into_iter().map(|turn| turn.pod.uid.clone()).collect()
}
