//! Object metadata, and maps read without building a tree.

use std::fmt;
use std::marker::PhantomData;

use compact_str::CompactString;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use crate::model::{FirstOwner, Kind, Moment, Owner, Requirement, Shared, Symbol, Uid};

/// A copy of the whole object that `kubectl apply` leaves behind. No plugin reads it.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A JSON object's entries, in order.
pub(super) struct Pairs<V>(pub Vec<(Symbol, V)>);

impl<V> Default for Pairs<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl Pairs<Symbol> {
    pub(super) fn requirements(self) -> impl Iterator<Item = Requirement> {
        self.0.into_iter().map(|(key, value)| Requirement::equals(key, value))
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Pairs<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<V>(PhantomData<V>);
        impl<'de, V: Deserialize<'de>> Visitor<'de> for Entries<V> {
            type Value = Pairs<V>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_unit<E>(self) -> Result<Pairs<V>, E> {
                Ok(Pairs::default())
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Pairs<V>, A::Error> {
                let mut pairs = Vec::new();
                while let Some(key) = map.next_key::<Symbol>()? {
                    if key.as_str() == LAST_APPLIED {
                        map.next_value::<IgnoredAny>()?;
                    } else {
                        pairs.push((key, map.next_value()?));
                    }
                }
                Ok(Pairs(pairs))
            }
        }
        deserializer.deserialize_any(Entries(PhantomData))
    }
}

/// Reads `null` as the default. The API server writes it for some empty lists.
pub(super) fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Meta {
    pub name: CompactString,
    pub namespace: Symbol,
    uid: CompactString,
    pub resource_version: CompactString,
    pub generation: i64,
    pub labels: Pairs<Symbol>,
    pub annotations: Pairs<Symbol>,
    owner_references: Vec<OwnerReference>,
    creation_timestamp: Option<CompactString>,
    pub deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerReference {
    api_version: CompactString,
    kind: CompactString,
    name: Symbol,
    uid: Symbol,
    controller: Option<bool>,
}

impl Meta {
    /// The identity alone, from metadata that may be malformed elsewhere.
    pub(super) fn salvage(metadata: &Value) -> Self {
        let text = |field: &str| metadata.get(field).and_then(Value::as_str).unwrap_or_default();
        Self::deserialize(metadata).unwrap_or_else(|_| Self {
            name: text("name").into(),
            namespace: Symbol::new(text("namespace")),
            uid: text("uid").into(),
            resource_version: text("resourceVersion").into(),
            ..Self::default()
        })
    }

    /// An object from a file has no UID, so its name serves as one.
    pub(super) fn uid(&self) -> Uid {
        if self.uid.is_empty() {
            Uid::new(&format!("{}/{}", self.namespace_or_default(), self.name))
        } else {
            Uid::new(&self.uid)
        }
    }

    pub(super) fn namespace_or_default(&self) -> Symbol {
        if self.namespace.is_empty() { Symbol::new("default") } else { self.namespace.clone() }
    }

    pub(super) fn controlling_workload(&self) -> Option<Owner> {
        let owner = self.owner_references.iter().find(|owner| owner.controller == Some(true))?;
        let kind = match (owner.api_version.as_str(), owner.kind.as_str()) {
            ("apps/v1", "ReplicaSet") => Kind::ReplicaSet,
            ("apps/v1", "StatefulSet") => Kind::StatefulSet,
            ("v1", "ReplicationController") => Kind::ReplicationController,
            _ => return None,
        };
        Some(Owner { kind, name: owner.name.clone(), uid: owner.uid.clone() })
    }

    pub(super) fn first_owner(&self) -> Option<Shared<FirstOwner>> {
        let (first, others) = self.owner_references.split_first()?;
        let owner = FirstOwner {
            api_version: first.api_version.clone(),
            kind: first.kind.clone(),
            name: first.name.clone(),
            uid: first.uid.clone(),
            is_the_only_one: others.is_empty(),
        };
        Some(owner.share())
    }

    pub(super) fn owner_names(&self) -> Symbol {
        match self.owner_references.as_slice() {
            [] => Symbol::default(),
            [only] => only.name.clone(),
            several => {
                let mut names: Vec<&str> = several.iter().map(|owner| owner.name.as_str()).collect();
                names.sort_unstable();
                Symbol::new(&names.join(","))
            }
        }
    }

    pub(super) fn is_owned_by_a_node_or_daemon_set(&self) -> bool {
        self.owner_references.iter().any(|owner| matches!(owner.kind.as_str(), "Node" | "DaemonSet"))
    }

    /// The restart policy gives away the controllers that berth does not know by name.
    pub(super) fn is_kept_running(&self, always_restarts: bool) -> bool {
        self.owner_references.iter().any(|owner| match owner.kind.as_str() {
            "ReplicaSet" | "StatefulSet" | "ReplicationController" => true,
            kind => always_restarts && owner.controller == Some(true) && !kind.ends_with("Job"),
        })
    }

    pub(super) fn created(&self) -> Option<Moment> {
        Moment::parse(self.creation_timestamp.as_ref()?)
    }
}
