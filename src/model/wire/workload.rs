//! Namespaces, Services and pod controllers on the wire.

use std::sync::Arc;

use compact_str::CompactString;
use serde::Deserialize;

use super::meta::{Meta, Pairs};
use super::placement::LabelSelector;
use crate::model::{Kind, Labels, Namespace, Object, Selector, Symbol, Workload};

#[derive(Deserialize)]
pub(super) struct WireNamespace {
    pub metadata: Meta,
}

pub(super) fn convert_namespace(WireNamespace { metadata }: WireNamespace) -> (CompactString, Object) {
    let namespace = Namespace {
        name: Symbol::new(&metadata.name),
        uid: metadata.uid(),
        labels: Labels::new(metadata.labels.0),
    };
    (metadata.resource_version, Object::Namespace(Arc::new(namespace)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WireWorkload<S: Default> {
    metadata: Meta,
    spec: Spec<S>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec<S: Default> {
    selector: Option<S>,
    replicas: Option<i32>,
}

pub(super) fn with_plain_selector(kind: Kind, wire: WireWorkload<Pairs<Symbol>>) -> (CompactString, Object) {
    convert(
        kind,
        wire.metadata,
        wire.spec.selector.unwrap_or_default().requirements().collect(),
        wire.spec.replicas,
    )
}

pub(super) fn with_label_selector(kind: Kind, wire: WireWorkload<LabelSelector>) -> (CompactString, Object) {
    convert(kind, wire.metadata, wire.spec.selector.unwrap_or_default().into(), wire.spec.replicas)
}

pub(super) fn convert(
    kind: Kind,
    metadata: Meta,
    selector: Selector,
    replicas: Option<i32>,
) -> (CompactString, Object) {
    let workload = Workload {
        kind,
        namespace: metadata.namespace_or_default(),
        name: Symbol::new(&metadata.name),
        uid: metadata.uid(),
        selector,
        replicas: replicas.unwrap_or(1),
        annotations: Labels::new(metadata.annotations.0),
    };
    (metadata.resource_version, Object::Workload(Arc::new(workload)))
}
