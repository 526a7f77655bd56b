//! The kinds that berth watches, and what a watch reports about them.

use std::sync::Arc;

use serde::Deserialize;

use super::{ApiKind, CustomEvent, Labels, Node, Pod, Selector, Symbol, Uid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub(crate) enum Kind {
    Pod,
    Node,
    Namespace,
    Service,
    ReplicaSet,
    StatefulSet,
    ReplicationController,
}

impl Kind {
    pub(crate) const ALL: [Self; 7] = [
        Self::Pod,
        Self::Node,
        Self::Namespace,
        Self::Service,
        Self::ReplicaSet,
        Self::StatefulSet,
        Self::ReplicationController,
    ];

    pub(crate) const fn api(self) -> &'static ApiKind {
        const fn v1(group: &'static str, kind: &'static str, plural: &'static str) -> ApiKind {
            ApiKind::namespaced(group, "v1", kind, plural)
        }
        match self {
            Self::Pod => &const { v1("", "Pod", "pods") },
            Self::Node => &const { ApiKind::cluster_wide("", "v1", "Node", "nodes") },
            Self::Namespace => &const { ApiKind::cluster_wide("", "v1", "Namespace", "namespaces") },
            Self::Service => &const { v1("", "Service", "services") },
            Self::ReplicaSet => &const { v1("apps", "ReplicaSet", "replicasets") },
            Self::StatefulSet => &const { v1("apps", "StatefulSet", "statefulsets") },
            Self::ReplicationController => {
                &const { v1("", "ReplicationController", "replicationcontrollers") }
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Namespace {
    pub name: Symbol,
    pub uid: Uid,
    pub labels: Labels,
}

/// Anything that selects pods for default spreading: a Service or a pod's controller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub(crate) kind: Kind,
    pub(crate) namespace: Symbol,
    pub(crate) name: Symbol,
    pub(crate) uid: Uid,
    pub(crate) selector: Selector,
    /// How many pods it wants.
    pub replicas: i32,
    /// Its annotations.
    pub annotations: Labels,
}

#[derive(Clone, Debug)]
pub(crate) enum Object {
    Pod(Arc<Pod>),
    Node(Arc<Node>),
    Namespace(Arc<Namespace>),
    Workload(Arc<Workload>),
}

/// Enough to find an object again. Names that a kind does not have or need are empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectId {
    pub kind: Kind,
    pub uid: Uid,
    pub namespace: Symbol,
    pub name: Symbol,
}

impl ObjectId {
    pub(crate) fn pod(uid: &Uid) -> Self {
        Self::named(Kind::Pod, uid, &Symbol::default())
    }

    pub(crate) fn named(kind: Kind, uid: &Uid, name: &Symbol) -> Self {
        Self { kind, uid: uid.clone(), namespace: Symbol::default(), name: name.clone() }
    }
}

impl Workload {
    pub(crate) fn id(&self) -> ObjectId {
        ObjectId { namespace: self.namespace.clone(), ..ObjectId::named(self.kind, &self.uid, &self.name) }
    }
}

impl Object {
    pub(crate) fn uid(&self) -> &Uid {
        match self {
            Self::Pod(pod) => &pod.uid,
            Self::Node(node) => &node.uid,
            Self::Namespace(namespace) => &namespace.uid,
            Self::Workload(workload) => &workload.uid,
        }
    }

    pub(crate) fn id(&self) -> ObjectId {
        match self {
            Self::Pod(pod) => ObjectId::pod(&pod.uid),
            Self::Node(node) => ObjectId::named(Kind::Node, &node.uid, &node.name),
            Self::Namespace(namespace) => ObjectId::named(Kind::Namespace, &namespace.uid, &namespace.name),
            Self::Workload(workload) => workload.id(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum WatchEvent {
    /// Every object of this kind follows. A list that fails starts again.
    ListStarted(Kind),
    /// Whatever the list did not hold is gone.
    ListEnded(Kind),
    Applied(Object),
    Deleted(ObjectId),
    Custom(&'static ApiKind, CustomEvent),
}
