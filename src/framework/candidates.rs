//! The nodes that are still in the running, and why the others are not.

use std::collections::BTreeMap;
use std::fmt;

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
    pub(crate) left: NodeSet,
    pub(crate) refusals: Vec<Refusal>,
    pub(crate) plugin: usize,
    /// Set for an explanation: refusals are noted, but every plugin still sees every node.
    pub(super) keeps_all: bool,
    /// A plugin that failed, and why.
    pub(crate) error: Option<(usize, String)>,
}

impl Candidates {
    pub(crate) fn new(nodes: NodeSet) -> Self {
        Self { left: nodes, refusals: Vec::new(), plugin: 0, keeps_all: false, error: None }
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

    /// Ends the attempt with `SchedulerError`, because of what the plugin found on these nodes.
    pub fn fail(&mut self, nodes: &NodeSet, message: String) {
        self.reject(nodes, Reason::new(message.clone(), Changes::all()));
        self.error.get_or_insert((self.plugin, message));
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
    pub(crate) fn absorb(&mut self, second_pass: Self) {
        for refusal in second_pass.refusals {
            self.left = std::mem::take(&mut self.left).without(&refusal.nodes);
            self.refusals.push(refusal);
        }
    }

    /// Drops several sets at once, so that a node in more than one is counted under each reason.
    pub fn reject_for_each<'a>(&mut self, sets: impl IntoIterator<Item = (&'a NodeSet, Reason)>) {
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

/// Why a pod fits on no node. It displays as `0/N nodes are available: …`.
#[derive(Debug)]
pub struct Diagnosis {
    pub(super) node_count: usize,
    pub(super) refusals: Vec<Refusal>,
    /// A plugin that refused the pod as a whole.
    pub(super) everywhere: Option<(usize, Reason)>,
}

impl Diagnosis {
    /// The nodes where evicting pods could help.
    pub(crate) fn curable(&self) -> NodeSet {
        let (mut curable, mut incurable) = (NodeSet::default(), NodeSet::default());
        for refusal in self.refusals.iter().filter(|_| self.everywhere.is_none()) {
            if refusal.reason.is_curable { &mut curable } else { &mut incurable }.add_all(&refusal.nodes);
        }
        curable.without(&incurable)
    }

    /// Each plugin that refused, with the kinds of change that could alter its answer.
    pub(crate) fn retry_on(&self) -> Vec<(usize, Changes)> {
        let mut by_plugin: BTreeMap<usize, Changes> = BTreeMap::new();
        let per_node = self.refusals.iter().map(|refusal| (refusal.plugin, &refusal.reason));
        for (plugin, reason) in
            per_node.chain(self.everywhere.iter().map(|(plugin, reason)| (*plugin, reason)))
        {
            by_plugin.entry(plugin).or_insert(Changes::empty()).insert(reason.retry_on);
        }
        by_plugin.into_iter().collect()
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.everywhere {
            Some((_, reason)) => write!(f, "0/{} nodes are available: {reason}.", self.node_count),
            None => {
                let counts = self.refusals.iter().map(|refusal| (&refusal.reason, refusal.nodes.len()));
                f.write_str(&sentence(self.node_count, counts))
            }
        }
    }
}

/// `0/N nodes are available: …`, from each reason and the number of nodes that it holds for.
pub(crate) fn sentence<'a>(node_count: usize, reasons: impl Iterator<Item = (&'a Reason, usize)>) -> String {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for (reason, count) in reasons.filter(|(_, count)| *count > 0) {
        *counts.entry(reason.to_string()).or_default() += count;
    }
    // Sorted as text, so that "10 …" comes before "2 …" as it does in kube-scheduler.
    let mut items: Vec<String> = counts
        .iter()
        .filter(|it| !it.0.is_empty())
        .map(|(reason, count)| format!("{count} {reason}"))
        .collect();
    items.sort();
    if items.is_empty() && !counts.is_empty() {
        return format!("0/{node_count} nodes are available:");
    }
    format!("0/{node_count} nodes are available: {}.", items.join(", "))
}
