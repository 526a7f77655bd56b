//! Why no node is left, as data and as kube-scheduler's sentence.

use std::collections::BTreeMap;
use std::fmt;

use super::Reason;
use super::candidates::Refusal;
use crate::cache::NodeSet;
use crate::model::Changes;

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
    let mut items: Vec<String> = counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    items.sort();
    format!("0/{node_count} nodes are available: {}.", items.join(", "))
}
