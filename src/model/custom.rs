//! Kinds that a plugin watches for itself. The plugin reads the objects; the core only keeps track.

use std::hash::Hash;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;

use super::{Moment, Symbol, Uid};

/// Where a kind lives on the API server.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApiKind {
    /// Empty for the core group.
    pub group: &'static str,
    /// Such as `v1`.
    pub version: &'static str,
    /// Such as `Pod`.
    pub kind: &'static str,
    /// Such as `pods`.
    pub plural: &'static str,
    pub(crate) is_namespaced: bool,
}

impl ApiKind {
    /// Whether kubectl would take this word for it.
    pub(crate) fn is_called(&self, word: &str) -> bool {
        const SHORT: [(&str, &str); 6] = [
            ("po", "Pod"),
            ("deploy", "Deployment"),
            ("sts", "StatefulSet"),
            ("rs", "ReplicaSet"),
            ("ds", "DaemonSet"),
            ("pg", "PodGroup"),
        ];
        let word = word.to_lowercase();
        let word = word.strip_suffix(self.group).and_then(|it| it.strip_suffix('.')).unwrap_or(&word);
        word.eq_ignore_ascii_case(self.kind) || word == self.plural || SHORT.contains(&(word, self.kind))
    }

    /// A kind whose objects are in namespaces.
    pub const fn namespaced(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { group, version, kind, plural, is_namespaced: true }
    }

    /// A kind whose objects are in no namespace.
    pub const fn cluster_wide(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { group, version, kind, plural, is_namespaced: false }
    }

    /// The path at which its objects are created. A cluster-wide kind ignores `namespace`.
    pub fn collection(&self, namespace: &str) -> String {
        let (root, version) = (if self.group.is_empty() { "api" } else { "apis" }, self.api_version());
        if self.is_namespaced {
            format!("/{root}/{version}/namespaces/{namespace}/{}", self.plural)
        } else {
            format!("/{root}/{version}/{}", self.plural)
        }
    }

    /// As in an object's `apiVersion`.
    pub fn api_version(&self) -> String {
        let Self { group, version, .. } = *self;
        if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") }
    }

    /// Why it is unavailable, if the API server does not serve it.
    pub(crate) fn not_installed(&self) -> String {
        format!("{} is not installed", self.resource())
    }

    /// The name that kubectl and RBAC messages use, such as `deployments.apps`.
    pub fn resource(&self) -> String {
        if self.group.is_empty() { self.plural.to_owned() } else { format!("{}.{}", self.plural, self.group) }
    }
}

/// The part of a kind to watch. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// Only this namespace.
    pub namespace: Option<String>,
    /// A field selector.
    pub fields: Option<String>,
    /// A label selector.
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

/// An object's identity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectRef {
    /// Its kind.
    pub kind: &'static ApiKind,
    /// Empty for a cluster-wide object.
    pub namespace: Symbol,
    /// Its name, which a later object may have too.
    pub name: Symbol,
    /// Its UID.
    pub uid: Uid,
}

impl ObjectRef {
    /// The object's path on the API server.
    pub fn path(&self) -> String {
        format!("{}/{}", self.kind.collection(&self.namespace), self.name)
    }
}

/// One version of a watched object.
#[derive(Clone, Debug)]
pub struct CustomObject {
    /// Which object it is.
    pub id: ObjectRef,
    /// For the precondition of a write.
    pub resource_version: CompactString,
    /// Its `creationTimestamp`.
    pub created: Moment,
    /// The whole object.
    pub json: Box<str>,
}

/// What a watch says of one kind.
#[derive(Clone, Debug)]
pub enum CustomEvent {
    /// Every object follows. Until the list has ended, events may be missing.
    ListStarted,
    /// The watch is up to date.
    ListEnded,
    /// The kind is not installed, or berth may not read it.
    Unavailable(String),
    /// An object was listed, created or changed.
    Applied(Arc<CustomObject>),
    /// After a relist, its name may have passed to another object already.
    Deleted(ObjectRef),
}

/// The watched objects of one kind, as a plugin reads them, under a key such as their name.
pub struct Table<K, V>(HashMap<K, (Uid, V)>);

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash, V> Table<K, V> {
    /// The object under this key.
    pub fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key).map(|(_, value)| value)
    }

    /// In no fixed order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().map(|(key, (_, value))| (key, value))
    }

    /// Stores an object or, given none, forgets it, and returns what it displaced. One that cannot be
    /// read counts as absent.
    pub fn set(
        &mut self,
        key: K,
        id: &ObjectRef,
        object: Option<&CustomObject>,
        read: impl FnOnce(&CustomObject) -> serde_json::Result<V>,
    ) -> Option<V> {
        let displaced = match object.map(read) {
            Some(Ok(value)) => self.0.insert(key, (id.uid.clone(), value)),
            Some(Err(error)) => {
                tracing::warn!(object = id.path(), error = error.to_string(), "unreadable object");
                self.0.remove(&key)
            }
            None if self.0.get(&key).is_some_and(|(uid, _)| *uid == id.uid) => self.0.remove(&key),
            None => None,
        };
        displaced.map(|(_, value)| value)
    }

    /// As `set`, but returns whether anything is different now.
    pub fn update(
        &mut self,
        key: K,
        id: &ObjectRef,
        object: Option<&CustomObject>,
        read: impl FnOnce(&CustomObject) -> serde_json::Result<V>,
    ) -> bool
    where
        K: Clone,
        V: PartialEq,
    {
        self.set(key.clone(), id, object, read).as_ref() != self.get(&key)
    }
}
