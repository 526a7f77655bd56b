//! What keeps a pod off one node, in figures, and what a user could do about it.

use std::sync::Arc;

use super::Cycle;
use crate::model::{NodeId, Pod, Symbol, Taint};

/// Of the pods that are in the way, this many are named. With more, none is worth deleting.
const MOST_PODS_NAMED: usize = 3;

/// A change that may lift a hindrance. It is suggested only once a trial has shown that it works.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fix {
    LowerRequest {
        resource: Symbol,
        to: i64,
    },
    Tolerate(Taint),
    /// Takes every requirement on this label out of the node selector and the required node affinity.
    DropNodeRequirement(Symbol),
    RaiseMaxSkew {
        topology_key: Symbol,
        to: i32,
    },
    Uncordon,
    Delete(Arc<Pod>),
}

pub(crate) struct Hindrance {
    pub detail: String,
    pub fixes: Vec<Fix>,
}

impl Hindrance {
    pub(crate) fn new(detail: String, fixes: impl IntoIterator<Item = Fix>) -> Self {
        Self { detail, fixes: fixes.into_iter().collect() }
    }

    /// Reads `{what}: ns/a, ns/b`. `None` if there are no such pods.
    pub(crate) fn of_pods<'a>(what: &str, pods: impl Iterator<Item = &'a Arc<Pod>>) -> Option<Self> {
        let pods: Vec<&Arc<Pod>> = pods.take(MOST_PODS_NAMED + 1).collect();
        let mut names: Vec<String> = pods.iter().take(MOST_PODS_NAMED).map(ToString::to_string).collect();
        names.sort();
        let is_all = pods.len() == names.len();
        let detail = format!("{what}: {}{}", names.join(", "), if is_all { "" } else { " and more" });
        (!pods.is_empty())
            .then(|| Self::new(detail, pods.into_iter().filter(|_| is_all).cloned().map(Fix::Delete)))
    }
}

/// Says more about a node that the plugin has dropped. Without it, the plugin's reason stands alone.
pub(crate) trait Explain: super::Plugin {
    fn explain(&self, cycle: &Cycle, state: &Self::State, node: NodeId) -> Vec<Hindrance>;
}
