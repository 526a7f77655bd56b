//! Calling off binding cycles whose node has changed, or may be about to, since it was chosen.

use std::cmp::Reverse;

use super::Scheduler;
use super::binding::{BindingCycle, Trigger};
use crate::model::{NodeId, Uid};
use crate::planner::{Failure, Reservation};

impl Scheduler {
    /// The last check before a bind.
    pub(super) fn node_lost(&self, reservation: &Reservation) -> Option<Failure> {
        self.node_deleted(reservation).or_else(|| self.node_contested(reservation))
    }

    /// The API server would accept a binding to a node that is gone.
    fn node_deleted(&self, Reservation { node, .. }: &Reservation) -> Option<Failure> {
        let snapshot = self.planner.snapshot();
        let current = snapshot.node_named(&node.name).and_then(|id| snapshot.node(id));
        let message = || format!("node {} was deleted before the pod could be bound", node.name);
        current.is_none_or(|current| current.uid != node.uid).then(|| Failure::error(message()))
    }

    /// Another scheduler may be about to fill the node.
    fn node_contested(&self, Reservation { queued, node, .. }: &Reservation) -> Option<Failure> {
        let (others, snapshot) = (&self.planner.others, self.planner.snapshot());
        let id = (!others.are_idle() && queued.yields_on(&node.name))
            .then(|| snapshot.node_named(&node.name))??;
        others.is_contested(&queued.pod, id, snapshot).then(Failure::yielding)
    }

    /// The node, or what is on it, has changed.
    pub(super) fn recheck_node(&mut self, node: NodeId) {
        if self.bindings.all().len() == 0 {
            return;
        }
        let cycles = self.planner.snapshot().pods_on(node).filter_map(|pod| self.bindings.get(&pod.uid));
        for uid in least_deserving_first(cycles) {
            if let Some(Reservation { queued, node: chosen, .. }) =
                self.bindings.get(&uid).map(|it| &*it.reservation)
                && let Some(reason) = self.planner.recheck(queued, node)
            {
                let message = format!("node {} changed before the pod could be bound: {reason}", chosen.name);
                self.step(&uid, Trigger::CalledOff(Failure::error(message)));
            }
        }
    }

    pub(super) fn recheck_deleted_nodes(&mut self) {
        self.call_off(least_deserving_first(self.bindings.all()), Self::node_deleted);
    }

    /// For the binds that still wait for their turn. A gang's stay, since others of it may have left.
    pub(super) fn recall_contested_binds(&mut self) {
        if std::mem::take(&mut self.planner.others.has_news) {
            let is_alone = |cycle: &&BindingCycle| {
                self.planner.caches.gang_id_of(&cycle.reservation.queued.pod).is_none()
            };
            let cycles = self.bindings.all().filter(|cycle| cycle.is_at_bind()).filter(is_alone);
            self.call_off(least_deserving_first(cycles), Self::node_contested);
        }
    }

    fn call_off(&mut self, pods: Vec<Uid>, check: fn(&Self, &Reservation) -> Option<Failure>) {
        for uid in pods {
            if let Some(failure) = self.bindings.get(&uid).and_then(|cycle| check(self, &cycle.reservation)) {
                self.step(&uid, Trigger::CalledOff(failure));
            }
        }
    }
}

/// Each pod that gives way leaves more room for the rest.
fn least_deserving_first<'a>(cycles: impl Iterator<Item = &'a BindingCycle>) -> Vec<Uid> {
    let mut all: Vec<_> =
        cycles.filter(|it| it.can_be_called_off()).map(|it| &it.reservation.queued).collect();
    all.sort_by_key(|it| (it.pod.priority(), Reverse((it.started, &it.pod.uid))));
    all.into_iter().map(|it| it.pod.uid.clone()).collect()
}
