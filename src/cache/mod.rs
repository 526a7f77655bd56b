//! Cluster state, kept incrementally and lent out as a [`Snapshot`].
//!
//! The cache holds every pod that takes room: those the API server shows as bound, and those that
//! berth has chosen a node for. Each mutation returns the [`Change`] that it amounts to, if any.

mod columns;
mod demands;
mod namespaced;
mod node_counts;
mod node_group;
mod node_labels;
mod node_set;
mod nodes;
mod nominations;
mod pods;
mod selector_index;
mod snapshot;
mod supply;
mod tallies;
mod terms;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use columns::Column;
pub(crate) use columns::{BLOCK, Block, lanes, vectorised};
pub use node_counts::NodeCounts;
pub(crate) use node_group::NodeGroup;
pub use node_labels::Topology;
pub use node_set::NodeSet;
pub(crate) use nominations::{Basis, Bid, Nomination, Nominations, Progress, Seniority};
use pods::Placed;
pub(crate) use selector_index::SelectorIndex;
pub use snapshot::Snapshot;
pub use supply::{Amounts, Supply};
use tallies::HeldTallies;

use crate::model::{
    Change, Changes, Kind, Moment, Namespace, Node, NodeId, Object, ObjectId, PODS, Pod, Symbol, Uid,
};

/// Follows the snapshot step by step, to keep counts of its own. That includes what the planner only tries,
/// such as an eviction: when it rolls back, each call is followed by its opposite.
pub trait FollowSnapshot {
    /// A pod takes room on a node, or gives it back.
    fn placed(&mut self, _pod: &Arc<Pod>, _node: &Symbol, _is_placed: bool) {}

    /// berth has reserved a node for a pod, or has taken that back.
    fn reserved(&mut self, _pod: &Pod, _is_reserved: bool) {}

    /// Pods are being evicted for a pending pod, or no longer are.
    fn nominated(&mut self, _pod: &Pod, _is_nominated: bool) {}

    /// berth is evicting a pod, or no longer is.
    fn evicting(&mut self, _pod: &Pod, _is_evicting: bool, _now: Moment) {}

    /// The planner is trying how things would be without a placed pod, or has finished. Such tries nest, and
    /// `placed` says whether the pod is back for a while.
    fn lifted(&mut self, _pod: &Arc<Pod>, _is_lifted: bool) {}

    /// The planner is looking for victims or for a hold, or has finished. Meanwhile what departed pods have yet
    /// to give back counts as free.
    fn making_room(&mut self, _is_on: bool) {}

    /// Whether there is any such thing.
    fn has_releases_pending(&self) -> bool {
        false
    }

    /// A node has joined under this id, or with `None` has left.
    fn node_identified(&mut self, _name: &Symbol, _id: Option<NodeId>) {}

    /// A change that is not a mere try.
    fn changed(&mut self, _change: &Change, _now: Moment) {}
}

#[derive(Default)]
pub(crate) struct Cache {
    state: Snapshot,
    followers: Vec<Rc<RefCell<dyn FollowSnapshot>>>,
}

impl Cache {
    pub(crate) fn new(
        followers: Vec<Rc<RefCell<dyn FollowSnapshot>>>,
        supplies: Vec<Rc<RefCell<dyn Supply>>>,
    ) -> Self {
        let (supplies, nominations) =
            (supply::Supplies(supplies), Nominations::followed_by(followers.clone()));
        Self { state: Snapshot { supplies, nominations, ..Snapshot::default() }, followers }
    }

    pub(crate) fn has_releases_pending(&self) -> bool {
        self.followers.iter().any(|follower| follower.borrow().has_releases_pending())
    }

    pub(crate) fn snapshot(&self) -> &Snapshot {
        &self.state
    }

    pub(crate) fn apply(&mut self, object: Object) -> Option<Change> {
        match object {
            Object::Pod(pod) => self.apply_pod(pod),
            Object::Node(node) => self.apply_node(node),
            Object::Namespace(namespace) => self.set_namespace(namespace.name.clone(), Some(namespace)),
            Object::Workload(workload) => {
                self.state.workloads.apply(workload).then(|| Change::of(Changes::WORKLOAD))
            }
        }
    }

    /// Does nothing if the name has passed to an object with another UID.
    pub(crate) fn remove(&mut self, id: &ObjectId) -> Option<Change> {
        match id.kind {
            Kind::Pod => {
                let held = self.take_tallies(&id.uid);
                self.release_tallies(held);
                self.state.evicting.remove(&id.uid);
                self.unplace(&id.uid)
            }
            Kind::Node => self.remove_node(id),
            Kind::Namespace => {
                self.state.namespaces.by_name.get(&id.name).filter(|namespace| namespace.uid == id.uid)?;
                self.set_namespace(id.name.clone(), None)
            }
            _ => self.state.workloads.remove(id).then(|| Change::of(Changes::WORKLOAD)),
        }
    }

    pub(crate) fn tell(&self, mut tell: impl FnMut(&mut dyn FollowSnapshot)) {
        self.followers.iter().for_each(|follower| tell(&mut *follower.borrow_mut()));
    }

    /// Frees what earlier questions have left behind, if it has piled up.
    pub(crate) fn trim(&mut self) {
        self.state.nodes.columns.trim();
    }

    pub(crate) fn nominations(&mut self) -> &mut Nominations {
        &mut self.state.nominations
    }

    /// What it amounts to when room is no longer kept for a pod.
    pub(crate) fn release_of(&self, nomination: Nomination) -> Option<Change> {
        let node = self.state.node_named(&nomination.node)?;
        Some(self.change_at(node, Changes::POD_REMOVED, [nomination.pod]))
    }

    /// Marks a placed pod as being evicted, until it is gone or spared.
    pub(crate) fn set_evicting(&mut self, pod: &Pod, is_evicting: bool, now: Moment) {
        let evicting = &mut self.state.evicting;
        if is_evicting {
            evicting.insert(pod.uid.clone())
        } else {
            evicting.remove(&pod.uid)
        };
        self.tell(|it| it.evicting(pod, is_evicting, now));
    }

    /// Detaches a pod from its tallies. Released after its next cycle, only those it no longer uses end.
    pub(crate) fn take_tallies(&mut self, uid: &Uid) -> HeldTallies {
        self.state.tallies.get_mut().take_from(uid)
    }

    pub(crate) fn release_tallies(&mut self, held: HeldTallies) {
        self.state.tallies.get_mut().release(held);
    }

    /// An assumed pod stays where it was put until the API server names a node for it.
    fn apply_pod(&mut self, pod: Arc<Pod>) -> Option<Change> {
        let node = match &pod.node_name {
            Some(name) => self.state.nodes.id_or_new(name),
            None => self.state.placed(&pod.uid)?.node,
        };
        self.place(pod, node)
    }

    pub(crate) fn place(&mut self, pod: Arc<Pod>, node: NodeId) -> Option<Change> {
        if let Some(old) = self.state.placed(&pod.uid)
            && (old.node, old.pod.terminating) == (node, pod.terminating)
            && old.pod.schedules_like(&pod)
        {
            self.state.pods.refresh(pod);
            return None;
        }
        let old = self.lift(&pod.uid);
        let placed = Placed { pod: Arc::clone(&pod), node };
        self.count(&placed, 1);
        let slot = self.state.pods.insert(placed);
        self.state.nodes.rows[node.index()].pods.push(slot);

        let Some(old) = old else { return Some(self.change_at(node, Changes::POD_PLACED, [pod])) };
        if old.node != node {
            self.state.nodes.drop_row_if_unused(old.node);
            // Room came free on one node and went on another, so no single node tells the story.
            let pods = [old.pod, pod].into();
            return Some(Change { pods, ..Change::of(Changes::POD_REMOVED | Changes::POD_PLACED) });
        }
        let mut kinds = Changes::POD_UPDATED;
        kinds.set(Changes::POD_SHRUNK, old.pod.spec.requests.exceeds_any_of(&pod.spec.requests));
        Some(self.change_at(node, kinds, [old.pod, pod]))
    }

    pub(crate) fn unplace(&mut self, uid: &Uid) -> Option<Change> {
        let Placed { pod, node } = self.lift(uid)?;
        let change = self.change_at(node, Changes::POD_REMOVED, [pod]);
        self.state.nodes.drop_row_if_unused(node);
        Some(change)
    }

    /// Takes a pod off its node, leaving the node's row in place.
    fn lift(&mut self, uid: &Uid) -> Option<Placed> {
        let (slot, placed) = self.state.pods.remove(uid)?;
        self.state.nodes.rows[placed.node.index()].pods.retain(|other| *other != slot);
        self.count(&placed, -1);
        Some(placed)
    }

    fn count(&mut self, placed: &Placed, sign: i64) {
        let state = &mut self.state;
        state.nodes.charge(placed.node, &placed.pod.spec, sign);
        let usage = state.priorities.entry(placed.pod.priority()).or_default();
        usage.add(&placed.pod.spec, sign);
        if usage.requested(&PODS) == 0 {
            state.priorities.remove(&placed.pod.priority());
        }
        state.demands.count(placed, sign);
        state.time_limits += sign * i64::from(placed.pod.time_limit.is_some());
        state.tallies.get_mut().count(placed, state.namespaces.labels(&placed.pod.namespace), sign);
        self.tell(|it| it.placed(&placed.pod, &self.state.nodes.rows[placed.node.index()].name, sign > 0));
    }

    fn change_at(&self, id: NodeId, kinds: Changes, pods: impl IntoIterator<Item = Arc<Pod>>) -> Change {
        let node = self.state.shared_node(id).map(|node| (id, Arc::clone(node)));
        Change { node, pods: pods.into_iter().collect(), ..Change::of(kinds) }
    }

    fn apply_node(&mut self, node: Arc<Node>) -> Option<Change> {
        let id = self.state.nodes.id_or_new(&node.name);
        if self.state.node(id) == Some(&node) {
            return None;
        }
        let mut kinds = Changes::empty();
        match self.state.nodes.replace(id, Some(Arc::clone(&node))) {
            None => {
                kinds = Changes::NODE_ADDED;
                self.tell(|it| it.node_identified(&node.name, Some(id)));
            }
            Some(old) => {
                kinds.set(Changes::NODE_LABELS, old.labels != node.labels);
                kinds.set(Changes::NODE_TAINTS, old.taints != node.taints || old.cordoned != node.cordoned);
                kinds.set(Changes::NODE_ALLOCATABLE, old.allocatable != node.allocatable);
                kinds.set(Changes::NODE_FEATURES, old.features != node.features);
                kinds.set(Changes::NODE_ADDRESS, old.internal_ip != node.internal_ip);
            }
        }
        (!kinds.is_empty()).then(|| self.change_at(id, kinds, []))
    }

    fn remove_node(&mut self, gone: &ObjectId) -> Option<Change> {
        let id = self.state.nodes.id(&gone.name)?;
        self.state.node(id).filter(|node| node.uid == gone.uid)?;
        let departed = self.state.nodes.replace(id, None);
        self.tell(|it| it.node_identified(&gone.name, None));
        self.state.nodes.drop_row_if_unused(id);
        Some(Change { departed, ..Change::of(Changes::NODE_REMOVED) })
    }

    fn set_namespace(&mut self, name: Symbol, namespace: Option<Arc<Namespace>>) -> Option<Change> {
        let state = &mut self.state;
        let before = state.namespaces.labels(&name).clone();
        match namespace {
            Some(namespace) => state.namespaces.by_name.insert(name.clone(), namespace),
            None => state.namespaces.by_name.remove(&name),
        };
        if *state.namespaces.labels(&name) == before {
            return None;
        }
        state.tallies.borrow_mut().recount_by_namespace_labels(|query| state.count_afresh(query));
        Some(Change::of(Changes::NAMESPACE_LABELS))
    }
}
