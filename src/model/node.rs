//! Nodes.

use compact_str::CompactString;

use super::{Labels, Resources, Symbol, Taint, Uid};

/// A node's place in the snapshot's columns. It holds for one cycle: a later node may reuse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

impl NodeId {
    pub(crate) fn at(index: usize) -> Self {
        Self(index as u32)
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

bitflags::bitflags! {
    /// What only some kubelets can do for a pod, by the names in a Node's `status.declaredFeatures`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub(crate) struct Features: u8 {
        const RestartAllContainersOnContainerExits = 1;
        const UserNamespacesHostNetworkSupport = 1 << 1;
        const VolumeBindMountOptions = 1 << 2;
    }
}

/// The parts of a Node that scheduling reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub(crate) name: Symbol,
    pub(crate) uid: Uid,
    pub(crate) labels: Labels,
    /// Sorted and distinct.
    pub(crate) taints: Box<[Taint]>,
    pub(crate) cordoned: bool,
    pub(crate) features: Features,
    /// The first address of that type.
    pub(crate) internal_ip: Option<CompactString>,
    pub(crate) allocatable: Resources,
    /// Each name of each image, sorted and distinct, with the image's size in bytes.
    pub(crate) images: Box<[(Symbol, i64)]>,
}

impl Node {
    /// The node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get_str(key)
    }

    /// What the node offers: millicores for `cpu`, whole units for any other resource.
    pub fn allocatable(&self, resource: &str) -> i64 {
        self.allocatable.get(&Symbol::new(resource))
    }
}
