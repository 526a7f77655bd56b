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
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Volumes(Option<Shared<Vec<Volume>>>);

impl Volumes {
    pub(super) fn new(volumes: Vec<Volume>) -> Self {
        static LISTS: LazyLock<Interner<Vec<Volume>>> = LazyLock::new(Interner::new);
        Self((!volumes.is_empty()).then(|| LISTS.intern(volumes)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Volume> {
        self.0.iter().flat_map(|volumes| volumes.iter())
    }
}
