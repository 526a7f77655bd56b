//! Nodes, their taints, and tolerations.

use std::fmt;
use std::sync::LazyLock;

use compact_str::CompactString;
use serde::Deserialize;

use super::{Labels, Resources, Symbol, Uid};

/// A node's place in the snapshot's columns. It holds for one cycle: a later node may reuse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

impl NodeId {
    pub(crate) fn at(index: usize) -> Self {
        Self(index as u32)
    }

    /// Its place in a column of [`NodeSet::width`](crate::NodeSet::width) values.
    pub fn index(self) -> usize {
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
    /// Its name.
    pub name: Symbol,
    pub(crate) uid: Uid,
    pub(crate) labels: Labels,
    /// Sorted and distinct.
    pub(crate) taints: Box<[Taint]>,
    /// Whether it is marked unschedulable.
    pub cordoned: bool,
    pub(crate) features: Features,
    /// The first address of that type.
    pub(crate) internal_ip: Option<CompactString>,
    /// What it offers to pods.
    pub allocatable: Resources,
    /// Each name of each image, sorted and distinct, with the image's size in bytes.
    pub(crate) images: Box<[(Symbol, i64)]>,
}

impl Node {
    /// The node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The node's first `InternalIP` address.
    pub fn internal_ip(&self) -> Option<&str> {
        self.internal_ip.as_deref()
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

/// What the node controller puts on a cordoned node.
pub(crate) static CORDON: LazyLock<Taint> = LazyLock::new(|| Taint {
    key: Symbol::new("node.kubernetes.io/unschedulable"),
    value: Symbol::default(),
    effect: Effect::NoSchedule,
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub(crate) enum Effect {
    /// In a toleration, any effect.
    #[default]
    #[serde(rename = "")]
    Unset,
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
    #[serde(other)]
    Unknown,
}

/// A node's taint, or a device's.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub(crate) key: Symbol,
    pub(crate) value: Symbol,
    pub(crate) effect: Effect,
}

impl Taint {
    /// Whether it keeps off what has only these tolerations.
    pub fn repels(&self, tolerations: &[Toleration]) -> bool {
        matches!(self.effect, Effect::NoSchedule | Effect::NoExecute)
            && !tolerations.iter().any(|it| it.tolerates(self))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
enum Operator {
    #[default]
    #[serde(alias = "")]
    Equal,
    Exists,
    Gt,
    Lt,
    #[serde(other)]
    Unknown,
}

/// A pod's toleration, or a device request's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Toleration {
    key: Symbol,
    operator: Operator,
    value: Symbol,
    effect: Effect,
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

impl From<&Taint> for Toleration {
    fn from(Taint { key, value, effect }: &Taint) -> Self {
        Self { key: key.clone(), operator: Operator::Equal, value: value.clone(), effect: *effect }
    }
}

/// Kubernetes compares only integers that are written with no plus sign and no leading zero.
fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

impl Toleration {
    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        let numbers = || integer(&taint.value).zip(integer(&self.value));
        let value_matches = match self.operator {
            Operator::Equal => self.value == taint.value,
            Operator::Exists => true,
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
            Operator::Unknown => false,
        };
        value_matches
            && (self.effect == Effect::Unset || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
    }
}
