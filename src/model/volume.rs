//! The volumes that limit where a pod can run.

use std::sync::LazyLock;

use super::intern::Interner;
use super::{Labels, Shared, Symbol};

/// The volume sources that Kubernetes itself once drove.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum DiskKind {
    Ebs,
    Gce,
    Azure,
    Cinder,
    Portworx,
    Iscsi,
    Rbd,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Disk {
    pub kind: DiskKind,
    pub id: Symbol,
    pub is_read_only: bool,
    /// Only RBD has them.
    pub monitors: Vec<Symbol>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum VolumeSource {
    Claim(Symbol),
    /// A claim that a controller makes for the pod, named `<pod>-<volume>`.
    Ephemeral,
    Csi {
        driver: Symbol,
        attributes: Labels,
    },
    Disk(Disk),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Volume {
    pub name: Symbol,
    pub source: VolumeSource,
}

/// Kept apart from the pod's spec, which a StatefulSet's pods could not share otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Volumes(Option<Shared<Vec<Volume>>>);

impl Volumes {
    pub(super) fn new(volumes: Vec<Volume>) -> Self {
        static LISTS: LazyLock<Interner<Vec<Volume>>> = LazyLock::new(Interner::new);
        Self((!volumes.is_empty()).then(|| LISTS.intern(volumes)))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The name, the driver and the attributes of each inline CSI volume.
    pub fn inline_csi(&self) -> impl Iterator<Item = (&Symbol, &Symbol, &Labels)> {
        self.iter().filter_map(|volume| match &volume.source {
            VolumeSource::Csi { driver, attributes } => Some((&volume.name, driver, attributes)),
            _ => None,
        })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Volume> {
        self.0.iter().flat_map(|volumes| volumes.iter())
    }
}
