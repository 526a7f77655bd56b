//! The nodes that are still in the running, and why the others are not.

use super::{Cycle, Reason};
use crate::cache::NodeSet;
use crate::model::{Changes, Node, NodeId};

/// Some nodes that one plugin dropped for one reason.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub plugin: usize,
    pub reason: Reason,
    pub nodes: NodeSet,
}

/// The nodes that no plugin has dropped yet.
#[derive(Debug)]
pub struct Candidates {
    pub(super) left: NodeSet,
    pub(super) refusals: Vec<Refusal>,
    pub(super) plugin: usize,
    /// Set for an examination: refusals are noted, but every plugin still sees every node.
    pub(super) keeps_all: bool,
}

impl Candidates {
    pub(crate) fn new(nodes: NodeSet) -> Self {
        Self { left: nodes, refusals: Vec::new(), plugin: 0, keeps_all: false }
    }

    /// The nodes that are left.
    pub fn nodes(&self) -> &NodeSet {
        &self.left
    }

    /// Drops those of `nodes` that are left.
    pub fn reject(&mut self, nodes: &NodeSet, reason: Reason) {
        self.reject_for_each([(nodes, reason)]);
    }

    /// Drops every node but `nodes`.
    pub fn keep_only(&mut self, nodes: &NodeSet, reason: Reason) {
        self.reject(&self.left.clone().without(nodes), reason);
    }

    /// Filters one node at a time: drops each node that `check` refuses.
    pub fn check_each(&mut self, cycle: &Cycle, mut check: impl FnMut(NodeId, &Node) -> Result<(), Reason>) {
        let mut by_reason: Vec<(NodeSet, Reason)> = Vec::new();
        for id in self.left.iter() {
            let Some(Err(reason)) = cycle.snapshot().node(id).map(|node| check(id, node)) else { continue };
            match by_reason.iter_mut().find(|(_, known)| *known == reason) {
                Some((nodes, _)) => nodes.insert(id),
                None => by_reason.push(([id].into_iter().collect(), reason)),
            }
        }
        by_reason.into_iter().for_each(|(nodes, reason)| self.reject(&nodes, reason));
    }

    /// Drops what a second pass over some of the nodes has dropped.
    pub(super) fn absorb(&mut self, second_pass: Self) {
        for refusal in second_pass.refusals {
            self.left = std::mem::take(&mut self.left).without(&refusal.nodes);
            self.refusals.push(refusal);
        }
    }

    /// Drops several sets at once, so that a node in more than one is counted under each reason.
    pub(crate) fn reject_for_each<'a>(&mut self, sets: impl IntoIterator<Item = (&'a NodeSet, Reason)>) {
        let first_new = self.refusals.len();
        for (nodes, mut reason) in sets {
            let nodes = nodes.clone().and(&self.left);
            if !nodes.is_empty() {
                reason.retry_on |= Changes::NODE_ADDED;
                self.refusals.push(Refusal { plugin: self.plugin, reason, nodes });
            }
        }
        for refusal in self.refusals[first_new..].iter().filter(|_| !self.keeps_all) {
            self.left = std::mem::take(&mut self.left).without(&refusal.nodes);
        }
    }
}
