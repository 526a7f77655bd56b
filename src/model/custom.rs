//! Kinds that a plugin watches for itself. The plugin reads the objects; the core only keeps track.

use std::sync::Arc;

use compact_str::CompactString;

use super::{Moment, Symbol, Uid};

/// Where a kind lives on the API server.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ApiKind {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub is_namespaced: bool,
}

/// The part of a kind to watch. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    pub namespace: Option<String>,
    pub fields: Option<String>,
    pub labels: Option<String>,
}

impl Scope {
    pub(crate) fn collection(&self, kind: &ApiKind) -> String {
        match &self.namespace {
            Some(namespace) => kind.collection(namespace),
            None => ApiKind { is_namespaced: false, ..*kind }.collection(""),
        }
    }
}

impl ApiKind {
    pub(crate) const fn namespaced(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { group, version, kind, plural, is_namespaced: true }
    }

    pub(crate) const fn cluster_wide(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { group, version, kind, plural, is_namespaced: false }
    }

    /// Where its objects are created. A cluster-wide kind ignores `namespace`.
    pub(crate) fn collection(&self, namespace: &str) -> String {
        let (root, version) = (if self.group.is_empty() { "api" } else { "apis" }, self.api_version());
        if self.is_namespaced {
            format!("/{root}/{version}/namespaces/{namespace}/{}", self.plural)
        } else {
            format!("/{root}/{version}/{}", self.plural)
        }
    }

    pub(crate) fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.to_owned()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    /// The name that kubectl and RBAC messages use, such as `podgroups.scheduling.x-k8s.io`.
    pub(crate) fn resource(&self) -> String {
        if self.group.is_empty() { self.plural.to_owned() } else { format!("{}.{}", self.plural, self.group) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectRef {
    pub kind: &'static ApiKind,
    pub namespace: Symbol,
    pub name: Symbol,
    pub uid: Uid,
}

impl ObjectRef {
    pub(crate) fn path(&self) -> String {
        format!("{}/{}", self.kind.collection(&self.namespace), self.name)
    }

    /// The same identity as an object of `kind`, whose namespace is empty if it has none.
    pub(crate) fn of_kind(self, kind: &'static ApiKind) -> Self {
        let namespace = if kind.is_namespaced { self.namespace } else { Symbol::default() };
        Self { kind, namespace, ..self }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CustomObject {
    pub id: ObjectRef,
    pub resource_version: CompactString,
    pub created: Moment,
    pub json: Box<str>,
}

#[derive(Clone, Debug)]
pub(crate) enum CustomEvent {
    ListStarted,
    ListEnded,
    /// The kind is not installed, or berth may not read it.
    Unavailable(String),
    Applied(Arc<CustomObject>),
    Deleted(ObjectRef),
}
