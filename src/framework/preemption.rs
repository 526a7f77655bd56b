//! What the plugin that picks victims and the planner know of each other.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Plugin, PluginCaches, Proposal, Reason, ReclaimRank, Rejected};
use crate::cache::{NodeSet, Snapshot};
use crate::model::{GangId, Moment, NodeId, Pod, Symbol};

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
        victims: Victims,
    },
    /// Nothing for now, and the pod keeps its nomination.
    Wait(String),
    Impossible(String),
    /// A service that reviews the victims has failed, or has yet to answer.
    Unreviewed(Rejected),
}

/// The pods that have to leave for another to fit on a node.
#[derive(Clone, Default)]
pub(crate) struct Victims {
    pub pods: Vec<Arc<Pod>>,
    /// The gangs that go whole. `pods` has their members on other nodes too.
    pub gangs: Vec<GangId>,
    pub cost: Cost,
}

/// Lower is better, field by field.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    /// For a hold, which evicts nobody: when the room will be free at the latest.
    pub free_by: Moment,
    /// For a hold: how much has yet to come free.
    pub shortfall: u64,
    /// For a pod in a queue: the worst among the victims that are not leaving anyway.
    pub reclaim: Option<ReclaimRank>,
    pub budgets_broken: usize,
    pub gangs_broken: usize,
    pub top_priority: Option<i32>,
    /// Each priority is shifted to be positive, so that another victim never lowers the sum.
    pub priority_sum: i64,
    pub victims: usize,
    /// Of the victims with the top priority, when the one that has run longest started.
    pub earliest_start: Reverse<Moment>,
}

impl Cost {
    pub(crate) fn plus(self, other: Self) -> Self {
        let top = |cost: Self| (cost.top_priority, cost.earliest_start);
        let (top_priority, earliest_start) = top(self).max(top(other));
        Self {
            free_by: self.free_by.max(other.free_by),
            shortfall: self.shortfall + other.shortfall,
            reclaim: self.reclaim.max(other.reclaim),
            budgets_broken: self.budgets_broken + other.budgets_broken,
            gangs_broken: self.gangs_broken + other.gangs_broken,
            top_priority,
            priority_sum: self.priority_sum + other.priority_sum,
            victims: self.victims + other.victims,
            earliest_start,
        }
    }

    pub(crate) fn breaks_nothing(&self) -> bool {
        self.budgets_broken == 0 && self.gangs_broken == 0
    }
}

/// What one search leaves to the next for a like pod, so that a gang looks at each node about once.
#[derive(Default)]
pub(crate) struct Shortlist {
    /// By cost, and then in the order in which they were found. A cost may have risen since.
    pub candidates: BTreeMap<(Cost, usize), NodeId>,
    pub found: usize,
    pub visited: NodeSet,
    /// The nodes that have lost or gained pods since their visit.
    pub changed: Vec<NodeId>,
}

/// The planner's side of a search for victims. It leaves the cluster as it was.
pub(crate) trait DryRun {
    fn pod(&self) -> &Pod;

    fn snapshot(&self) -> &Snapshot;

    fn caches(&self) -> &PluginCaches;

    fn shortlist(&mut self) -> &mut Shortlist;

    fn spend(&mut self, steps: usize);
    /// False if there is certainly no pod that this one could evict.
    fn has_possible_victims(&self) -> bool;
    /// What the pod finds free on a node, less the room that is kept for others.
    fn free(&self, node: NodeId, resource: &Symbol) -> i128;
    /// The pod's needs, if other pods matter to it only by their requests.
    fn needs(&self) -> Option<Vec<Need>>;
    /// Whether the candidates have to go through `review`.
    fn needs_review(&self) -> bool;
    fn review(&self, proposals: Vec<Proposal>) -> Result<Vec<Proposal>, Rejected>;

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
