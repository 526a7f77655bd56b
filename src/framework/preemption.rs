//! What the plugin that picks victims and the planner know of each other.

use std::sync::Arc;

use super::{Plugin, PluginCaches, Reason};
use crate::cache::{NodeSet, Snapshot};
use crate::model::{NodeId, Pod, Symbol};

/// Looks for pods to evict. It runs where the plugin is enabled as a postfilter.
pub(crate) trait Preempt: Plugin {
    /// Evicting could help only on `nodes`. The search starts at the one that `random` picks.
    fn preempt(
        &self,
        dry_run: &mut dyn DryRun,
        nodes: &NodeSet,
        nominated: Option<NodeId>,
        random: usize,
    ) -> Preemption;
}

/// What preemption makes of a pod that fits nowhere.
pub(crate) enum Preemption {
    Evict {
        node: NodeId,
        victims: Vec<Arc<Pod>>,
    },
    /// Nothing for now, and the pod keeps its nomination.
    Wait(String),
    Impossible(String),
}

/// The planner's side of a search for victims. It leaves the cluster as it was.
pub(crate) trait DryRun {
    fn pod(&self) -> &Pod;

    fn snapshot(&self) -> &Snapshot;

    fn caches(&self) -> &PluginCaches;

    /// Whether the budget of steps allows a look at this node. A search that has a candidate gets fewer.
    fn may_visit(&mut self, node: NodeId, has_candidate: bool) -> bool;

    /// Takes all of `removable` off the node, then puts each back in turn if the pod still fits. Returns
    /// the positions of those that could not return, or why the pod would not fit even without them all.
    fn victims_on(&mut self, node: NodeId, removable: &[Arc<Pod>]) -> Result<Vec<usize>, Vec<Reason>>;
}

/// An amount of a resource that a node must have free, and what to say if it has not.
pub(crate) struct Need {
    pub resource: Symbol,
    pub amount: i64,
    pub reason: Reason,
}

/// How a plugin's verdict on a pod depends on the other pods. A dry run costs far less if none says
/// `Anything`, since it then comes down to sums.
pub(crate) enum Dependence {
    Nothing,
    Requests(Vec<Need>),
    Anything,
}
