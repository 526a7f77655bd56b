//! What happened in the cluster, in the terms that decide which refused pods to try again.

use std::rc::Rc;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{AffinityRole, Node, NodeId, ObjectRef, Pod, PodQuery, Shared};

bitflags::bitflags! {
    /// Kinds of change to the cluster.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Changes: u32 {
        /// A node joined.
        const NODE_ADDED = 1;
        /// A node left.
        const NODE_REMOVED = 1 << 1;
        /// A node's labels changed.
        const NODE_LABELS = 1 << 2;
        /// A node's taints changed, or it was cordoned or uncordoned.
        const NODE_TAINTS = 1 << 3;
        /// What a node offers changed.
        const NODE_ALLOCATABLE = 1 << 4;
        /// A pod took room on a node.
        const POD_PLACED = 1 << 5;
        /// A pod gave up its room, or room that was being kept for it.
        const POD_REMOVED = 1 << 6;
        /// A placed pod's requests went down.
        const POD_SHRUNK = 1 << 7;
        /// A placed pod changed in another way: its labels, say, or it began to terminate.
        const POD_UPDATED = 1 << 8;
        /// A namespace's labels changed.
        const NAMESPACE_LABELS = 1 << 9;
        /// A Service, ReplicaSet, StatefulSet or ReplicationController came, went or was edited.
        const WORKLOAD = 1 << 10;
        /// A kind that some plugin watches for itself can now be read.
        const KIND_LISTED = 1 << 11;
        /// A node's internal IP address changed.
        const NODE_ADDRESS = 1 << 12;
        /// A volume, a claim, a class or a node's disks changed.
        const STORAGE = 1 << 13;
        /// Whatever the refusing plugin announces with [`Change::for_plugin`].
        const CUSTOM = 1 << 14;
        /// The features that a node declares changed.
        const NODE_FEATURES = 1 << 15;
    }
}

impl Changes {
    /// What can leave more room for a pod.
    pub const ROOM_FREED: Self = Self::POD_REMOVED.union(Self::POD_SHRUNK).union(Self::NODE_ALLOCATABLE);

    /// A node joined or left, or changed in anything but its address.
    pub const ANY_TO_A_NODE: Self = Self::NODE_ADDED
        .union(Self::NODE_REMOVED)
        .union(Self::NODE_LABELS)
        .union(Self::NODE_TAINTS)
        .union(Self::NODE_FEATURES)
        .union(Self::NODE_ALLOCATABLE);

    /// kube-scheduler's name for the first of these changes, as its metrics use it.
    pub(crate) fn event_name(self) -> &'static str {
        const NAMES: [(Changes, &str); 14] = [
            (Changes::NODE_ADDED, "NodeAdd"),
            (Changes::NODE_REMOVED, "NodeDelete"),
            (Changes::NODE_LABELS, "NodeUpdateNodeLabel"),
            (Changes::NODE_TAINTS, "NodeUpdateNodeTaint"),
            (Changes::NODE_ALLOCATABLE, "NodeUpdateNodeAllocatable"),
            (Changes::NODE_FEATURES, "NodeUpdateNodeDeclaredFeature"),
            (Changes::POD_PLACED, "AssignedPodAdd"),
            (Changes::POD_REMOVED, "AssignedPodDelete"),
            (Changes::POD_SHRUNK, "AssignedPodUpdatePodScaleDown"),
            (Changes::POD_UPDATED, "AssignedPodUpdate"),
            (Changes::NAMESPACE_LABELS, "NamespaceUpdate"),
            (Changes::WORKLOAD, "WorkloadUpdate"),
            (Changes::NODE_ADDRESS, "NodeUpdateNodeAddress"),
            (Changes::STORAGE, "StorageUpdate"),
        ];
        NAMES.iter().find(|(kind, _)| self.contains(*kind)).map_or("KindListed", |(_, name)| name)
    }
}

/// Unschedulable pods with one hash differ, as far as one plugin is concerned, only in size.
#[derive(Clone, Debug)]
pub(crate) struct PodSignature {
    pub priority: i32,
    pub hash: u64,
    pub size: i64,
    /// Tells apart those that another of their refusing plugins may judge differently.
    pub template: u64,
    /// If given, a change to a pod that none of these matches is no news, unless that pod's own rule was in the way.
    pub counted: Option<Rc<[Shared<PodQuery>]>>,
}

/// Whether a change is a reason to try an unschedulable pod again. It holds for all pods of its signature.
#[derive(Clone, Copy)]
pub(crate) enum QueueingHint {
    Queue,
    /// It is not for this template.
    SkipTemplate,
    /// It is not for any pod with the same hash and size.
    Skip,
    /// Nor is it for any larger pod with the same hash.
    SkipLargerToo,
    /// Nor is it for any pod that has a signature and no higher priority.
    SkipLowerToo,
}

/// One change, described after it has reached the snapshot.
#[derive(Clone, Debug)]
pub struct Change {
    pub(crate) kinds: Changes,
    pub(crate) node: Option<(NodeId, Arc<Node>)>,
    /// The node that left, if one did.
    pub(crate) departed: Option<Arc<Node>>,
    pub(crate) pods: SmallVec<[Arc<Pod>; 2]>,
    /// The object that changed, if it is of a kind that a plugin watches.
    pub object: Option<ObjectRef>,
    /// The one plugin that it concerns.
    pub(crate) plugin: Option<&'static str>,
}

impl Change {
    /// A change of which nothing is known but its kinds.
    pub fn of(kinds: Changes) -> Self {
        Self { kinds, node: None, departed: None, pods: SmallVec::new(), object: None, plugin: None }
    }

    /// A [`Changes::CUSTOM`] change, for the pods that the named plugin has refused.
    pub fn for_plugin(name: &'static str) -> Self {
        Self { plugin: Some(name), ..Self::of(Changes::CUSTOM) }
    }

    /// Says which watched object it is about.
    #[must_use]
    pub fn about(self, object: &ObjectRef) -> Self {
        Self { object: Some(object.clone()), ..self }
    }

    pub(crate) fn to(object: &ObjectRef, kinds: Changes) -> Self {
        Self::of(kinds).about(object)
    }

    /// The change that would take this one back.
    pub(crate) fn undone(&self) -> Self {
        let mut undone = Self { pods: self.pods.iter().rev().cloned().collect(), ..self.clone() };
        for (one, other) in
            [(Changes::POD_PLACED, Changes::POD_REMOVED), (Changes::NODE_ADDED, Changes::NODE_REMOVED)]
        {
            undone.kinds.set(one, self.kinds.contains(other));
            undone.kinds.set(other, self.kinds.contains(one));
        }
        let has_grown =
            matches!(&self.pods[..], [old, new] if new.spec.requests.exceeds_any_of(&old.spec.requests));
        undone.kinds.set(Changes::POD_SHRUNK, has_grown);
        undone
    }

    /// Whether it can matter to a rule only if the rule counts one of its pods.
    pub(crate) fn is_only_about_its_pods(&self) -> bool {
        let shuns_others =
            |pod: &Pod| pod.spec.rules.affinity_terms.iter().any(|it| it.role == AffinityRole::Forbidden);
        !self.pods.is_empty() && (self.kinds == Changes::POD_PLACED || !self.pods().any(shuns_others))
    }

    pub(crate) fn is_about_a_pod_whose_node_is_gone(&self) -> bool {
        let has_moved = self.kinds.contains(Changes::POD_REMOVED | Changes::POD_PLACED);
        self.node.is_none() && !self.pods.is_empty() && !has_moved
    }

    /// What kind of change it was.
    pub fn kinds(&self) -> Changes {
        self.kinds
    }

    /// The node that changed or that holds the changed pod, unless it is gone.
    pub fn node(&self) -> Option<&Node> {
        self.node.as_ref().map(|(_, node)| &**node)
    }

    /// The pod that changed. An update gives the old version and then the new one.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().map(|pod| &**pod)
    }
}
