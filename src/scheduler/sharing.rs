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

    pub(super) fn recall_binds_to_deleted_nodes(&mut self) {
        for uid in least_deserving_first(self.attempts.values().filter(|attempt| attempt.bind_was_sent())) {
            if let Some(setback) = self.attempts.get(&uid).and_then(|attempt| self.node_gone(attempt)) {
                self.call_off(&uid, setback.message);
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
