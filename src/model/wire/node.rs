//! Nodes on the wire.

use std::sync::Arc;

use compact_str::CompactString;
use serde::Deserialize;

use super::meta::{Meta, Pairs, nullable};
use crate::model::quantity::Quantity;
use crate::model::{Features, Labels, Node, Object, Resources, Symbol, Taint};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WireNode {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    declared_features: Vec<CompactString>,
    allocatable: Pairs<Quantity>,
    images: Vec<Image>,
    addresses: Vec<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: CompactString,
    address: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Image {
    #[serde(deserialize_with = "nullable")]
    names: Vec<Symbol>,
    size_bytes: i64,
}

impl WireNode {
    pub(super) fn bare(metadata: Meta) -> Self {
        Self { metadata, ..Self::default() }
    }
}

pub(super) fn convert(WireNode { metadata, mut spec, status }: WireNode) -> (CompactString, Object) {
    spec.taints.sort();
    spec.taints.dedup();
    let mut images: Vec<(Symbol, i64)> = status
        .images
        .into_iter()
        .flat_map(|image| image.names.into_iter().map(move |name| (name, image.size_bytes)))
        .collect();
    images.sort_by(|left, right| left.0.cmp(&right.0));
    images.dedup_by(|later, earlier| later.0 == earlier.0);
    let node = Node {
        name: Symbol::new(&metadata.name),
        uid: metadata.uid(),
        labels: Labels::new(metadata.labels.0),
        taints: spec.taints.into(),
        cordoned: spec.unschedulable,
        features: status.declared_features.iter().filter_map(|name| Features::from_name(name)).collect(),
        internal_ip: status.addresses.into_iter().find(|it| it.r#type == "InternalIP").map(|it| it.address),
        allocatable: Resources::allocatable(status.allocatable.0),
        images: images.into(),
    };
    (metadata.resource_version, Object::Node(Arc::new(node)))
}
