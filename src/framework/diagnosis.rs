//! Why no node is left, as data and as kube-scheduler's sentence.

use std::collections::BTreeMap;
use std::fmt;

use super::Reason;
use super::candidates::Refusal;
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
        write!(f, "0/{} nodes are available: ", self.node_count)?;
        if let Some((_, reason)) = &self.everywhere {
            return write!(f, "{reason}.");
        }
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for refusal in &self.refusals {
            *counts.entry(refusal.reason.to_string()).or_default() += refusal.nodes.len();
        }
        // Sorted as text, so that "10 …" comes before "2 …" as it does in kube-scheduler.
        let mut items: Vec<String> =
            counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        items.sort();
        write!(f, "{}.", items.join(", "))
    }
}
