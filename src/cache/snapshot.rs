//! The read side of the cache: every question that a plugin can ask.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashSet;

use super::columns::Usage;
use super::demands::Demands;
use super::namespaced::{Namespaces, Workloads};
use super::nodes::NodeTable;
use super::pods::{Placed, PodTable};
use super::supply::Supplies;
use super::tallies::Tallies;
use super::{Block, Column, NodeCounts, NodeGroup, NodeSet, Nominations, Topology};
use crate::model::{
    AffinityTerm, HostPort, Kind, NamespaceScope, Node, NodeId, NodeSelector, NodeTerm, Pod, PodQuery,
    PodSpec, Requirement, Selector, Shared, Symbol, Taint, Test, Uid, Workload,
};

/// The cluster as the scheduler knows it, including pods whose binding is still under way.
///
/// It is borrowed from the cache and cannot change during a cycle.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub(super) nodes: NodeTable,
    pub(super) pods: PodTable,
    pub(super) demands: Demands,
    pub(super) tallies: RefCell<Tallies>,
    pub(super) namespaces: Namespaces,
    pub(super) workloads: Workloads,
    pub(super) nominations: Nominations,
    pub(super) evicting: HashSet<Uid>,
    pub(super) supplies: Supplies,
    /// How many placed pods have one.
    pub(crate) time_limits: i64,
    /// What the placed pods of each priority ask for in all.
    pub(super) priorities: BTreeMap<i32, Usage>,
}

impl Snapshot {
    /// Every node.
    pub fn nodes(&self) -> &NodeSet {
        &self.nodes.present
    }

    /// The node with this id.
    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.node(id).map(|node| &**node)
    }

    /// The pods that take room on a node.
    pub fn pods_on(&self, id: NodeId) -> impl Iterator<Item = &Pod> {
        self.shared_pods_on(id).map(|pod| &**pod)
    }

    /// What is left of a resource on a node, in the units of [`Node::allocatable`].
    pub fn free(&self, id: NodeId, resource: &str) -> i64 {
        self.column(&Symbol::new(resource)).free_on(id)
    }

    pub(crate) fn shared_pods_on(&self, id: NodeId) -> impl Iterator<Item = &Arc<Pod>> {
        let slots = self.nodes.rows.get(id.index()).into_iter().flat_map(|row| &row.pods);
        slots.map(|slot| &self.pods.at(*slot).pod)
    }

    /// Exactly what is left of a resource on a node, which is negative on an overfull one.
    pub(crate) fn headroom(&self, id: NodeId, resource: &Symbol) -> i128 {
        let Some(row) = self.nodes.rows.get(id.index()) else { return 0 };
        i128::from(row.node.as_ref().map_or(0, |node| node.allocatable.get(resource)))
            - row.usage.requested(resource)
    }

    pub(crate) fn nominations(&self) -> &Nominations {
        &self.nominations
    }

    /// Whether a scheduler has evicted the pod, or berth is about to.
    pub(crate) fn is_evicting(&self, pod: &Pod) -> bool {
        pod.preempted || self.evicting.contains(&pod.uid)
    }

    pub(crate) fn has_pods_below(&self, priority: i32) -> bool {
        self.priorities.range(..priority).next().is_some()
    }

    /// The highest that a placed pod has under this one.
    pub(crate) fn priority_below(&self, priority: i32) -> Option<i32> {
        self.priorities.range(..priority).next_back().map(|(priority, _)| *priority)
    }

    /// While this stays the same, so do the nodes, their ids and their labels.
    pub(crate) fn node_labels_version(&self) -> u64 {
        self.nodes.labels.version
    }

    /// What the placed pods under some priority request in all.
    pub fn taken_below(&self, priority: i32, resource: &Symbol) -> i128 {
        self.priorities.range(..priority).map(|(_, usage)| usage.requested(resource)).sum()
    }

    /// The ReplicaSet that controls the pod. `Some(None)` if it is not known, or its name has passed to another.
    pub fn replica_set_of(&self, pod: &Pod) -> Option<Option<&Workload>> {
        let owner = pod.owner.as_ref().filter(|owner| owner.kind == Kind::ReplicaSet)?;
        Some(
            self.workloads
                .named_as_owner_by(pod)
                .map(|it| &**it)
                .filter(|it| it.uid.as_str() == owner.uid.as_str()),
        )
    }

    /// On each node, the pods of `pod`'s controller that are not terminating.
    pub fn siblings(&self, pod: &Pod, controller: &Workload) -> Rc<NodeCounts> {
        let siblings = PodQuery {
            selector: controller.selector.clone(),
            scopes: vec![NamespaceScope::only(&pod.namespace)],
            counts_terminating: false,
            owner: pod.owner.as_ref().map(|owner| owner.uid.clone()),
        };
        self.tally(pod, &siblings.share())
    }

    /// What some nodes offer of a resource in all, and what is left of that.
    pub fn totals(&self, nodes: &NodeSet, resource: &Symbol) -> (i128, i128) {
        let Column { allocatable, free, .. } = self.column(resource);
        let sum = |column: &[i64]| {
            nodes.iter().filter_map(|id| column.get(id.index())).map(|it| i128::from(*it)).sum()
        };
        (sum(allocatable), sum(free))
    }

    /// The node on which a pod takes room.
    pub fn node_of(&self, pod: &Uid) -> Option<NodeId> {
        self.placed(pod).map(|placed| placed.node)
    }

    pub(crate) fn shared_node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.nodes.node(id)
    }

    /// The id of a node.
    pub fn node_named(&self, name: &Symbol) -> Option<NodeId> {
        self.nodes.id(name).filter(|id| self.nodes().contains(*id))
    }

    pub(crate) fn placed(&self, uid: &Uid) -> Option<&Placed> {
        self.pods.get(uid)
    }

    pub(crate) fn all_placed(&self) -> impl Iterator<Item = &Placed> {
        self.pods.iter()
    }

    pub(crate) fn placed_count(&self) -> usize {
        self.pods.len()
    }

    pub(crate) fn column(&self, resource: &Symbol) -> &Column {
        self.nodes.columns.get(resource, &self.nodes.rows)
    }

    /// While this stays the same, so does every column's part for the block.
    #[inline(always)]
    pub(crate) fn version_of(&self, block: Block) -> u64 {
        self.nodes.columns.versions.get(block.index).copied().unwrap_or(0)
    }

    /// The nodes that list some of a resource as allocatable.
    pub fn offering(&self, resource: &Symbol) -> NodeSet {
        self.nodes().having(&self.column(resource).allocatable, |amount| amount > 0)
    }

    /// The nodes that are marked unschedulable.
    pub fn cordoned(&self) -> &NodeSet {
        &self.nodes.cordoned
    }

    /// Each distinct taint, in no fixed order.
    pub(crate) fn taints(&self) -> impl Iterator<Item = (&Taint, &NodeGroup)> {
        self.nodes.taints.iter()
    }

    /// The nodes with a taint that keeps this pod off.
    pub fn repelling(&self, spec: &PodSpec) -> NodeSet {
        let mut repelling = NodeSet::default();
        for (_, nodes) in self.taints().filter(|(taint, _)| spec.is_repelled_by(taint)) {
            nodes.add_to(&mut repelling);
        }
        repelling
    }

    /// The nodes that hold an image, by the size that they give for it.
    pub(crate) fn image(&self, name: &Symbol) -> &[(i64, NodeGroup)] {
        self.nodes.images.get(name).map_or(&[], Vec::as_slice)
    }

    /// The nodes by their values for a label.
    pub fn topology(&self, key: &Symbol) -> &Topology {
        self.nodes.labels.topology(key)
    }

    /// The nodes of `among` whose labels match.
    pub fn selected(&self, among: NodeSet, selector: &Selector) -> NodeSet {
        selector
            .requirements()
            .iter()
            .fold(among, |among, requirement| self.nodes.labels.narrow(among, requirement))
    }

    pub(crate) fn named(&self, names: &[Symbol]) -> NodeSet {
        names.iter().filter_map(|name| self.node_named(name)).collect()
    }

    pub(crate) fn matching_term(&self, among: &NodeSet, term: &NodeTerm) -> NodeSet {
        if term.is_empty() {
            return NodeSet::default();
        }
        term.names.iter().fold(self.selected(among.clone(), &term.labels), |among, test| match test {
            Test::In(names) => among.and(&self.named(names)),
            Test::NotIn(names) => among.without(&self.named(names)),
            _ => NodeSet::default(),
        })
    }

    /// The nodes of `among` that match one of `terms`, or all of them if no terms are given.
    pub(crate) fn matching_any(&self, among: NodeSet, terms: Option<&[NodeTerm]>) -> NodeSet {
        let Some(terms) = terms else { return among };
        let mut matching = NodeSet::default();
        terms.iter().for_each(|term| matching.add_all(&self.matching_term(&among, term)));
        matching
    }

    /// The nodes that match.
    pub fn matching(&self, selector: &NodeSelector) -> NodeSet {
        self.matching_any(self.nodes().clone(), Some(&selector.0))
    }

    /// The nodes of `among` that the pod's node selector and required node affinity allow.
    pub fn wanted_by(&self, among: NodeSet, spec: &PodSpec) -> NodeSet {
        self.matching_any(
            self.selected(among, &spec.rules.node_selector),
            spec.rules.node_affinity.required.as_deref(),
        )
    }

    pub(crate) fn nodes_using(&self, ports: &[HostPort]) -> NodeSet {
        let mut taken = NodeSet::default();
        ports.iter().flat_map(|port| self.demands.nodes_using(port)).for_each(|nodes| taken.add_all(&nodes));
        taken
    }

    pub(crate) fn is_in(&self, pod: &Pod, query: &PodQuery) -> bool {
        query.matches(pod, self.namespaces.labels(&pod.namespace))
    }

    /// How many placed pods match `query` on each node. The count is kept up while `asker` exists.
    pub(crate) fn tally(&self, asker: &Pod, query: &Shared<PodQuery>) -> Rc<NodeCounts> {
        // With `job NotIn (its own)`, every job would count nearly all pods afresh. These two counts are cheap.
        if let Some((wider, key, values)) = query.exemption() {
            let is_exempt = Requirement { key: key.clone(), test: Test::In(values.to_vec()) };
            let exempt = wider
                .with_selector(wider.selector.requirements().iter().cloned().chain([is_exempt]).collect());
            return Rc::new(self.kept_tally(asker, &wider).less(&self.kept_tally(asker, &exempt)));
        }
        self.kept_tally(asker, query)
    }

    fn kept_tally(&self, asker: &Pod, query: &Shared<PodQuery>) -> Rc<NodeCounts> {
        self.tallies.borrow_mut().get(&asker.uid, query, || self.count_afresh(query))
    }

    #[cfg(test)]
    pub(crate) fn has_tallies(&self) -> bool {
        !self.tallies.borrow().is_empty()
    }

    /// Whether some of the counted pods are bound to a node that is gone.
    pub(crate) fn has_stranded(&self, pods: &NodeCounts) -> bool {
        !pods.occupied().without(self.nodes()).is_empty()
    }

    pub(super) fn count_afresh(&self, query: &PodQuery) -> NodeCounts {
        let matching =
            self.pods.candidates(query).into_iter().filter(|placed| self.is_in(&placed.pod, query));
        matching.map(|placed| placed.node).collect()
    }

    /// The affinity terms of placed pods that match `pod`, each with its carriers per node. Terms that
    /// differ only in which other pods they exempt come as one.
    pub(crate) fn terms_about<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = (&'a AffinityTerm, Cow<'a, NodeCounts>)> {
        self.demands.terms.about(pod, self.namespaces.labels(&pod.namespace))
    }

    /// The selectors of the Services that match the pod and of its controller, combined.
    pub(crate) fn workload_selector(&self, pod: &Pod) -> Selector {
        self.workloads.selector_for(pod)
    }
}
