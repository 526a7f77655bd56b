//! Claims and volumes, in the parts that scheduling reads.

use std::fmt;
use std::sync::LazyLock;

use compact_str::CompactString;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::csi::{Migration, Translation};
use crate::model::quantity::Quantity;
use crate::model::wire::{LabelSelector, RequiredNodes, WireVolume};
use crate::model::{
    CustomObject, Disk, Interner, Labels, NodeTerm, ObjectRef, Selector, Shared, Symbol, Uid,
};

pub(crate) const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// It displays as `namespace/name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default)]
pub struct ClaimKey {
    pub namespace: Symbol,
    pub name: Symbol,
}

impl ClaimKey {
    pub fn of(id: &ObjectRef) -> Self {
        Self { namespace: id.namespace.clone(), name: id.name.clone() }
    }
}

impl fmt::Display for ClaimKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    Available,
    Bound,
    Released,
    Failed,
    Lost,
    #[default]
    #[serde(other)]
    Pending,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Wire<Spec: Default> {
    pub metadata: Metadata,
    pub spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    labels: Labels,
    pub annotations: Labels,
    owner_references: Vec<OwnerReference>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerReference {
    uid: CompactString,
    controller: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Phase,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Amount {
    storage: Option<Quantity>,
}

impl Amount {
    fn bytes(&self) -> i64 {
        self.storage.map_or(0, Quantity::units)
    }
}

/// What a claim and a volume must agree on.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireTerms {
    storage_class_name: Option<Symbol>,
    access_modes: Vec<Symbol>,
    volume_mode: Option<CompactString>,
    volume_attributes_class_name: Option<Symbol>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Terms {
    /// Empty for none.
    pub class: Symbol,
    pub(crate) access_modes: Vec<Symbol>,
    pub(crate) is_block: bool,
    pub(crate) attributes_class: Symbol,
}

impl Terms {
    fn share(self) -> Shared<Self> {
        static TERMS: LazyLock<Interner<Terms>> = LazyLock::new(Interner::new);
        TERMS.intern(self)
    }
}

impl WireTerms {
    fn compile(self, annotations: &Labels) -> Terms {
        Terms {
            class: annotations
                .get_str(BETA_CLASS)
                .map(Symbol::new)
                .or(self.storage_class_name)
                .unwrap_or_default(),
            access_modes: self.access_modes,
            is_block: self.volume_mode.as_deref() == Some("Block"),
            attributes_class: self.volume_attributes_class_name.unwrap_or_default(),
        }
    }
}

pub struct Claim {
    pub id: ObjectRef,
    pub(crate) version: CompactString,
    pub terms: Terms,
    pub phase: Phase,
    pub(crate) terminating: bool,
    pub(crate) controller: Option<CompactString>,
    pub request: i64,
    pub limit: i64,
    pub(crate) selector: Selector,
    pub volume_name: Option<Symbol>,
    /// The PV controller has finished binding it to `volume_name`.
    pub is_bound: bool,
    pub selected_node: Option<Symbol>,
    /// The VolumeSnapshot that it is to be filled from.
    pub snapshot: Option<Symbol>,
}

impl Claim {
    pub(super) fn read(object: &CustomObject) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            #[serde(flatten)]
            terms: WireTerms,
            resources: Resources,
            selector: Option<LabelSelector>,
            volume_name: Symbol,
            data_source: Option<DataSource>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Resources {
            requests: Amount,
            limits: Amount,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct DataSource {
            kind: CompactString,
            name: Symbol,
        }
        let Wire::<Spec> { metadata, spec, status } = serde_json::from_str(&object.json)?;
        let (annotations, mut owners) = (&metadata.annotations, metadata.owner_references.into_iter());
        Ok(Self {
            id: object.id.clone(),
            version: object.resource_version.clone(),
            terms: spec.terms.compile(annotations),
            phase: status.phase,
            terminating: metadata.deletion_timestamp.is_some(),
            controller: owners.find(|owner| owner.controller == Some(true)).map(|owner| owner.uid),
            request: spec.resources.requests.bytes(),
            limit: spec.resources.limits.bytes(),
            selector: spec.selector.unwrap_or_default().into(),
            is_bound: !spec.volume_name.is_empty() && annotations.get_str(BIND_COMPLETED).is_some(),
            volume_name: Some(spec.volume_name).filter(|name| !name.is_empty()),
            selected_node: annotations.get_str(SELECTED_NODE).map(Symbol::new),
            snapshot: spec
                .data_source
                .filter(|source| source.kind == "VolumeSnapshot")
                .map(|source| source.name),
        })
    }

    pub fn key(&self) -> ClaimKey {
        ClaimKey::of(&self.id)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ClaimRef {
    #[serde(flatten)]
    pub key: ClaimKey,
    /// Empty where an administrator has set the volume aside for a claim by name.
    pub(crate) uid: CompactString,
}

pub struct Csi {
    pub driver: Symbol,
    pub(crate) handle: Symbol,
    pub attributes: Labels,
}

pub struct PersistentVolume {
    pub id: ObjectRef,
    pub version: CompactString,
    pub(crate) terms: Shared<Terms>,
    pub phase: Phase,
    pub(crate) terminating: bool,
    pub(crate) labels: Labels,
    pub annotations: Labels,
    pub capacity: i64,
    pub claim_ref: Option<ClaimRef>,
    /// `None` is every node.
    pub(crate) affinity: Option<Vec<NodeTerm>>,
    pub(crate) translation: Option<Translation>,
    /// The first hostname in its affinity.
    pub host: Option<Symbol>,
    pub csi: Option<Csi>,
    pub(crate) disk: Option<Disk>,
}

impl PersistentVolume {
    pub(super) fn read(object: &CustomObject) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            #[serde(flatten)]
            terms: WireTerms,
            #[serde(flatten)]
            source: WireVolume,
            capacity: Amount,
            claim_ref: Option<ClaimRef>,
            node_affinity: Affinity,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Affinity {
            required: Option<RequiredNodes>,
        }
        let Wire::<Spec> { metadata, spec, status } = serde_json::from_str(&object.json)?;
        let required = spec.node_affinity.required.as_ref();
        let (affinity, disk) =
            (required.and_then(|required| by_labels_alone(required.terms())), spec.source.disk());
        let migration = disk.as_ref().and_then(|disk| Migration::of(disk.kind));
        let translation = migration.and_then(|it| it.translate(affinity.as_deref(), &metadata.labels));
        Ok(Self {
            id: object.id.clone(),
            version: object.resource_version.clone(),
            terms: spec.terms.compile(&metadata.annotations).share(),
            phase: status.phase,
            terminating: metadata.deletion_timestamp.is_some(),
            labels: metadata.labels,
            annotations: metadata.annotations,
            capacity: spec.capacity.bytes(),
            claim_ref: spec.claim_ref,
            affinity,
            translation,
            host: required.and_then(RequiredNodes::first_hostname),
            disk,
            csi: spec.source.csi.map(|csi| Csi {
                driver: csi.driver,
                handle: csi.volume_handle,
                attributes: csi.volume_attributes,
            }),
        })
    }

    pub fn is_for(&self, key: &ClaimKey, uid: &Uid) -> bool {
        self.claim_ref
            .as_ref()
            .is_some_and(|it| it.key == *key && (it.uid.is_empty() || it.uid == uid.as_str()))
    }

    pub(super) fn is_free(&self) -> bool {
        self.phase == Phase::Available && self.claim_ref.is_none() && !self.terminating
    }
}

/// Kubernetes checks a volume's affinity against a node's labels, and lets any test of its name pass.
fn by_labels_alone(terms: Vec<NodeTerm>) -> Option<Vec<NodeTerm>> {
    let tests_only_names = |term: &NodeTerm| term.labels.is_empty() && !term.names.is_empty();
    let without_names = |term: NodeTerm| NodeTerm { names: Vec::new(), ..term };
    (!terms.iter().any(tests_only_names)).then(|| terms.into_iter().map(without_names).collect())
}
