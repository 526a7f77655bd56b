//! StorageClasses and what CSI drivers publish, in the parts that scheduling reads.

use std::cell::Ref;

use compact_str::CompactString;
use serde::Deserialize;

use super::free::ByNodeLabels;
use super::objects::Wire;
use crate::cache::{NodeGroup, Snapshot};
use crate::model::quantity::Quantity;
use crate::model::wire::LabelSelector;
use crate::model::{CustomObject, DiskKind, Labels, NodeTerm, Requirement, Selector, Symbol, Test};

const MIGRATED_PLUGINS: &str = "storage.alpha.kubernetes.io/migrated-plugins";

#[derive(PartialEq)]
pub struct Class {
    pub provisioner: Symbol,
    pub parameters: Labels,
    pub(crate) waits_for_consumer: bool,
    /// `None` is every node.
    pub(crate) topologies: Option<Vec<NodeTerm>>,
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
    selector: Selector,
    nodes: ByNodeLabels<NodeGroup>,
    pub largest_volume: i64,
}

impl Capacity {
    pub(crate) fn nodes(&self, snapshot: &Snapshot) -> Ref<'_, NodeGroup> {
        self.nodes.get(snapshot, || {
            let mut nodes = NodeGroup::default();
            snapshot
                .selected(snapshot.nodes().clone(), &self.selector)
                .iter()
                .for_each(|node| nodes.insert(node));
            nodes
        })
    }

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
            nodes: ByNodeLabels::default(),
            selector: wire.node_topology.map_or_else(Selector::nothing, Into::into),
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

pub(crate) struct Migration {
    pub kind: DiskKind,
    pub plugin: &'static str,
    pub driver: &'static str,
    /// The node label by which the driver places its volumes, if Kubernetes translates zones to it.
    zone_key: Option<&'static str>,
}

const fn migration(
    kind: DiskKind,
    plugin: &'static str,
    driver: &'static str,
    zone_key: Option<&'static str>,
) -> Migration {
    Migration { kind, plugin, driver, zone_key }
}

pub(crate) static MIGRATIONS: [Migration; 5] = [
    migration(
        DiskKind::Ebs,
        "kubernetes.io/aws-ebs",
        "ebs.csi.aws.com",
        Some("topology.ebs.csi.aws.com/zone"),
    ),
    migration(DiskKind::Gce, "kubernetes.io/gce-pd", "pd.csi.storage.gke.io", Some("topology.gke.io/zone")),
    migration(DiskKind::Azure, "kubernetes.io/azure-disk", "disk.csi.azure.com", None),
    migration(
        DiskKind::Cinder,
        "kubernetes.io/cinder",
        "cinder.csi.openstack.org",
        Some("topology.cinder.csi.openstack.org/zone"),
    ),
    migration(DiskKind::Portworx, "kubernetes.io/portworx-volume", "pxd.portworx.com", None),
];

const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";
const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";

/// A volume's affinity on the nodes where its in-tree plugin has been migrated.
pub(crate) struct Translation {
    pub plugin: &'static str,
    pub affinity: Vec<NodeTerm>,
}

impl Migration {
    pub(crate) fn of(kind: DiskKind) -> Option<&'static Self> {
        MIGRATIONS.iter().find(|migration| migration.kind == kind)
    }

    /// `None` if the volume is tied to no zone, or the driver keeps Kubernetes' own labels.
    pub(super) fn translate(&self, affinity: Option<&[NodeTerm]>, labels: &Labels) -> Option<Translation> {
        let driver_key = Symbol::new(self.zone_key?);
        let tests = || affinity.into_iter().flatten().flat_map(|term| term.labels.requirements());
        let in_affinity = [ZONE, BETA_ZONE].into_iter().find(|key| tests().any(|it| it.key.as_str() == *key));
        let zone_key =
            in_affinity.or([ZONE, BETA_ZONE].into_iter().find(|key| labels.get_str(key).is_some()))?;
        // A label counts only where the affinity names no zone. It may list several.
        let from_label = labels.get_str(zone_key).filter(|_| in_affinity.is_none()).map(|zones| {
            let zones = zones.split("__").map(str::trim).filter(|zone| !zone.is_empty());
            zones.map(Symbol::new).collect::<std::collections::BTreeSet<_>>()
        });
        let added = from_label.filter(|zones| !zones.is_empty()).map(|zones| Requirement {
            key: driver_key.clone(),
            test: Test::In(zones.into_iter().collect()),
        });
        let rename = |Requirement { key, test }: &Requirement| Requirement {
            key: match key.as_str() {
                key if key == zone_key => driver_key.clone(),
                BETA_REGION if zone_key == BETA_ZONE => Symbol::new(REGION),
                _ => key.clone(),
            },
            test: test.clone(),
        };
        let anywhere = added.is_some().then(|| [NodeTerm::default()]);
        let terms = affinity.or(anywhere.as_ref().map(<[_; 1]>::as_slice))?.iter().map(|term| NodeTerm {
            labels: term.labels.requirements().iter().map(rename).chain(added.clone()).collect(),
            names: Vec::new(),
        });
        Some(Translation { plugin: self.plugin, affinity: terms.collect() })
    }
}
