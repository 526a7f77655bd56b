//! Asking a service outside the process about a pod, without holding up the scheduling thread.

use super::{Cycle, Rejected, Rejection, Run, Stage};
use crate::cache::NodeSet;
use crate::model::{NodeId, Uid};

/// Asks a service about a pod that is really about to be placed, and so never for `explain` or `simulate`.
/// It runs where the plugin is enabled as a filter.
///
/// A method that lacks an answer notes its question and returns [`Rejection::NotYet`]. That pauses the
/// attempt at no cost to the pod. The plugin's cache hears of the pause as [`Attempt::Paused`](super::Attempt),
/// sends the question, and activates the pod when the answer is in. The attempt then starts over on the cluster
/// as it is by then, and the plugin's own [`Filter`](super::Filter) applies the answers so far.
pub trait Consult {
    /// Whom it would ask about the pod, in words. With `None` the other methods are not called.
    fn whom(&self, cycle: &Cycle) -> Option<String>;

    /// `Ok` if the pod may go on any of these nodes, which have passed every filter.
    fn approve(&self, cycle: &Cycle, nodes: &NodeSet) -> Result<(), Rejection>;

    /// The pod's gang cannot be placed as things stand. Returns whether the plugin's filter now lets the pod go on
    /// more nodes, about which it would then ask.
    fn reconsider(&self, _cycle: &Cycle) -> bool {
        false
    }

    /// What to add to the nodes' totals. It is not called for a gang.
    fn scores(&self, _cycle: &Cycle, _nodes: &NodeSet) -> Result<Vec<(NodeId, i64)>, Rejection> {
        Ok(Vec::new())
    }

    /// Whether it has a say in whom the pod evicts. If so, the pod's gang evicts nobody.
    fn reviews_victims(&self, _cycle: &Cycle) -> bool {
        false
    }

    /// Returns the ways of making room among which preemption is to choose.
    fn review(&self, _cycle: &Cycle, proposals: Vec<Proposal>) -> Result<Vec<Proposal>, Rejection> {
        Ok(proposals)
    }
}

/// One way of making room for a pod.
#[derive(Clone, Debug)]
pub struct Proposal {
    /// Where the pod would go.
    pub node: NodeId,
    /// The pods on that node that would be evicted.
    pub victims: Vec<Uid>,
    /// How many of them would break a disruption budget.
    pub budgets_broken: usize,
}

/// The service's own words reach the pod as they are.
fn rejected(plugin: usize, rejection: Rejection) -> Rejected {
    match rejection {
        Rejection::Unschedulable(reason) => Rejected::Unschedulable { plugin, reason },
        Rejection::NotYet(reason, patience) => Rejected::NotYet { plugin, reason, patience },
        Rejection::Error(message) => Rejected::Error(message),
    }
}

impl Run<'_> {
    fn consultants(&self) -> impl Iterator<Item = (usize, Cycle<'_>, &dyn Consult)> {
        let plugins = self.each(Stage::Filter, |plugin| &plugin.consult, None);
        plugins
            .filter(|(_, cycle, it)| it.whom(cycle).is_some())
            .map(|(index, cycle, it)| (index, cycle, &**it))
    }

    /// Whom the profile would ask about the pod.
    pub(crate) fn consulted(&self) -> impl Iterator<Item = String> {
        self.consultants().filter_map(|(_, cycle, it)| it.whom(&cycle))
    }

    pub(crate) fn approve(&self, nodes: &NodeSet) -> Result<(), Rejected> {
        self.consultants()
            .try_for_each(|(index, cycle, it)| it.approve(&cycle, nodes).map_err(|no| rejected(index, no)))
    }

    pub(crate) fn reconsider(&self) -> bool {
        self.consultants().filter(|(_, cycle, it)| it.reconsider(cycle)).count() > 0
    }

    pub(crate) fn outside_scores(&self, nodes: &NodeSet) -> Result<Vec<(NodeId, i64)>, Rejected> {
        self.consultants().try_fold(Vec::new(), |mut all, (index, cycle, it)| {
            all.extend(it.scores(&cycle, nodes).map_err(|no| rejected(index, no))?);
            Ok(all)
        })
    }

    pub(crate) fn has_victims_reviewed(&self) -> bool {
        self.consultants().any(|(_, cycle, it)| it.reviews_victims(&cycle))
    }

    pub(crate) fn review(&self, proposals: Vec<Proposal>) -> Result<Vec<Proposal>, Rejected> {
        self.consultants().try_fold(proposals, |left, (index, cycle, it)| {
            it.review(&cycle, left).map_err(|no| rejected(index, no))
        })
    }
}
