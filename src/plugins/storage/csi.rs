//! StorageClasses and what CSI drivers publish, in the parts that scheduling reads.

use compact_str::CompactString;
use serde::Deserialize;

use super::objects::Wire;
use crate::model::quantity::Quantity;
use crate::model::wire::LabelSelector;
use crate::model::{CustomObject, Labels, NodeTerm, Requirement, Selector, Symbol, Test};

const MIGRATED_PLUGINS: &str = "storage.alpha.kubernetes.io/migrated-plugins";

#[derive(PartialEq)]
pub(crate) struct Class {
    pub provisioner: Symbol,
    pub parameters: Labels,
    pub waits_for_consumer: bool,
    /// `None` is every node.
    pub topologies: Option<Vec<NodeTerm>>,
}

impl Class {
    pub(super) fn read(object: &CustomObject) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct WireClass {
            provisioner: Symbol,
            parameters: Labels,
            volume_binding_mode: Option<CompactString>,
            allowed_topologies: Vec<Topology>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Topology {
            match_label_expressions: Vec<Expression>,
        }
        #[derive(Deserialize)]
        struct Expression {
            key: Symbol,
            values: Vec<Symbol>,
        }
        let wire: WireClass = serde_json::from_str(&object.json)?;
        let requirement = |Expression { key, values }| Requirement { key, test: Test::In(values) };
        let terms = wire.allowed_topologies.into_iter().map(|topology| NodeTerm {
            labels: topology.match_label_expressions.into_iter().map(requirement).collect(),
            names: Vec::new(),
        });
        Ok(Self {
            provisioner: wire.provisioner,
            parameters: wire.parameters,
            waits_for_consumer: wire.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            topologies: Some(terms.collect::<Vec<_>>()).filter(|terms| !terms.is_empty()),
        })
    }
}

/// A CSIStorageCapacity.
#[derive(PartialEq)]
pub(crate) struct Capacity {
    pub class: Symbol,
    pub nodes: Selector,
    pub largest_volume: i64,
}

impl Capacity {
    pub(super) fn read(object: &CustomObject) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct WireCapacity {
            storage_class_name: Symbol,
            node_topology: Option<LabelSelector>,
            capacity: Option<Quantity>,
            maximum_volume_size: Option<Quantity>,
        }
        let wire: WireCapacity = serde_json::from_str(&object.json)?;
        Ok(Self {
            class: wire.storage_class_name,
            nodes: wire.node_topology.map_or_else(Selector::nothing, Into::into),
            largest_volume: wire.maximum_volume_size.or(wire.capacity).map_or(0, Quantity::units),
        })
    }
}

/// Whether a CSIDriver publishes CSIStorageCapacity objects.
pub(super) fn reports_capacity(object: &CustomObject) -> serde_json::Result<bool> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Spec {
        storage_capacity: Option<bool>,
    }
    serde_json::from_str::<Wire<Spec>>(&object.json).map(|wire| wire.spec.storage_capacity == Some(true))
}

/// A CSINode.
#[derive(PartialEq)]
pub(crate) struct Drivers {
    /// How many volumes each driver can attach, if it says.
    pub limits: Vec<(Symbol, usize)>,
    /// The in-tree plugins whose volumes a CSI driver serves here.
    pub migrated: Vec<Symbol>,
}

impl Drivers {
    pub(super) fn read(object: &CustomObject) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Spec {
            drivers: Option<Vec<Driver>>,
        }
        #[derive(Deserialize)]
        struct Driver {
            name: Symbol,
            allocatable: Option<Allocatable>,
        }
        #[derive(Deserialize)]
        struct Allocatable {
            count: Option<usize>,
        }
        let Wire::<Spec> { metadata, spec, .. } = serde_json::from_str(&object.json)?;
        let drivers = spec.drivers.into_iter().flatten();
        let migrated =
            metadata.annotations.get_str(MIGRATED_PLUGINS).into_iter().flat_map(|list| list.split(','));
        Ok(Self {
            limits: drivers.filter_map(|driver| Some((driver.name, driver.allocatable?.count?))).collect(),
            migrated: migrated.map(Symbol::new).collect(),
        })
    }
}

/// A VolumeAttachment.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Attachment {
    pub attacher: Symbol,
    pub node_name: Symbol,
    pub source: AttachmentSource,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AttachmentSource {
    pub persistent_volume_name: Option<Symbol>,
}

impl Attachment {
    pub(super) fn read(object: &CustomObject) -> serde_json::Result<Self> {
        serde_json::from_str::<Wire<Self>>(&object.json).map(|wire| wire.spec)
    }
}
