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
}

impl ApiKind {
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
        format!(
            "/apis/{}/namespaces/{}/{}/{}",
            self.kind.api_version(),
            self.namespace,
            self.kind.plural,
            self.name
        )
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
