//! Slim structs that read only the fields in use, and their conversion to the model.

mod meta;
mod node;
pub(crate) mod outgoing;
mod placement;
mod pod;
pub(crate) mod protobuf;
mod requests;
#[cfg(test)]
mod tests;
mod volume;
mod workload;

use std::sync::Arc;

use compact_str::CompactString;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use placement::{LabelSelector, RequiredNodes, WireNodeAffinity, WireSpread};
pub(crate) use volume::WireVolume;
use workload::WireWorkload;

use super::{ApiKind, CustomObject, Kind, Object, ObjectRef, Pod, Symbol};

/// One object as read from the API server.
#[derive(Clone, Debug)]
pub(crate) struct Decoded {
    pub resource_version: CompactString,
    /// `None` if not even its name could be read.
    pub object: Option<Object>,
    /// Why the object could be read only in part, or not at all.
    pub defect: Option<String>,
}

/// One object as it was sent.
#[derive(Clone, Copy)]
pub(crate) enum Encoded<'a> {
    Json(&'a str),
    Protobuf(&'a [u8]),
}

impl<'a> Encoded<'a> {
    pub(crate) fn read<T: Deserialize<'a>>(self, shape: protobuf::Shape) -> Result<T, String> {
        match self {
            Self::Json(json) => serde_json::from_str(json).map_err(|error| error.to_string()),
            Self::Protobuf(message) => protobuf::read(message, shape).map_err(|error| error.to_string()),
        }
    }

    /// Never fails, so that one bad object cannot fail its list or stall its watch. In its place comes a
    /// stand-in that errs on the safe side: a pod that is never bound, or a node with no room.
    pub(crate) fn decode(self, kind: Kind) -> Decoded {
        let shape = protobuf::schema::of(kind).unwrap_or(protobuf::schema::ANY_OBJECT);
        let whole = match kind {
            Kind::Pod => self.read(shape).map(pod::convert),
            Kind::Node => self.read(shape).map(node::convert),
            Kind::Namespace => self.read(shape).map(workload::convert_namespace),
            Kind::Service | Kind::ReplicationController => {
                self.read(shape).map(|wire| workload::with_plain_selector(kind, wire))
            }
            Kind::ReplicaSet | Kind::StatefulSet => {
                self.read(shape).map(|wire| workload::with_label_selector(kind, wire))
            }
        };
        match whole {
            Ok((resource_version, object)) => {
                Decoded { resource_version, object: Some(object), defect: None }
            }
            Err(error) => stand_in(kind, self, shape, &error),
        }
    }
}

impl Pod {
    /// Reads a Pod as the API server gives it.
    pub fn from_json(json: &str) -> Result<Arc<Self>, String> {
        match decode(Kind::Pod, json) {
            Decoded { object: Some(Object::Pod(pod)), defect: None, .. } => Ok(pod),
            Decoded { defect, .. } => Err(defect.unwrap_or_default()),
        }
    }
}

pub(crate) fn decode(kind: Kind, json: &str) -> Decoded {
    Encoded::Json(json).decode(kind)
}

/// The path and the cause of the first thing in an object that cannot be read. Of a kind that is not
/// the core's, only the metadata is looked at.
pub(crate) fn flaw(kind: Option<Kind>, object: &Value) -> Option<(String, String)> {
    fn of<T: DeserializeOwned>(object: &Value) -> Option<(String, String)> {
        let error = serde_path_to_error::deserialize::<_, T>(object).err()?;
        Some((error.path().to_string(), error.into_inner().to_string()))
    }
    match kind {
        Some(Kind::Pod) => of::<pod::WirePod>(object),
        Some(Kind::Node) => of::<node::WireNode>(object),
        Some(Kind::Service | Kind::ReplicationController) => of::<WireWorkload<meta::Pairs<Symbol>>>(object),
        Some(Kind::ReplicaSet | Kind::StatefulSet) => of::<WireWorkload<LabelSelector>>(object),
        Some(Kind::Namespace) | None => of::<workload::WireNamespace>(object),
    }
}

impl CustomObject {
    /// Reads the object's identity, and keeps the rest as it is.
    pub fn from_json(kind: &'static ApiKind, json: Box<str>) -> Self {
        #[derive(Deserialize)]
        struct Outline {
            metadata: meta::Meta,
        }
        let salvaged =
            || meta::Meta::salvage(&serde_json::from_str::<Value>(&json).unwrap_or_default()["metadata"]);
        let meta = serde_json::from_str::<Outline>(&json).map_or_else(|_| salvaged(), |it| it.metadata);
        let namespace = if kind.is_namespaced { meta.namespace_or_default() } else { Symbol::default() };
        let id = ObjectRef { kind, namespace, name: Symbol::new(&meta.name), uid: meta.uid() };
        Self {
            id,
            created: meta.created().unwrap_or_default(),
            resource_version: meta.resource_version,
            json,
        }
    }
}

fn stand_in(kind: Kind, encoded: Encoded, shape: protobuf::Shape, error: &str) -> Decoded {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Outline {
        metadata: serde_json::Value,
        spec: serde_json::Value,
    }
    let outline: Outline = encoded.read(shape).unwrap_or_default();
    let meta = meta::Meta::salvage(&outline.metadata);
    let resource_version = meta.resource_version.clone();
    let separator = if meta.namespace.is_empty() { "" } else { "/" };
    let defect =
        format!("cannot read {} {}{separator}{}: {error}", kind.api().kind, meta.namespace, meta.name);
    let object = (!meta.name.is_empty()).then(|| match kind {
        Kind::Pod => Object::Pod(Arc::new(pod::stand_in(meta, &outline.spec, &defect))),
        Kind::Node => node::convert(node::WireNode::bare(meta)).1,
        Kind::Namespace => workload::convert_namespace(workload::WireNamespace { metadata: meta }).1,
        _ => workload::convert(kind, meta, super::Selector::default(), None).1,
    });
    Decoded { resource_version, object, defect: Some(defect) }
}
