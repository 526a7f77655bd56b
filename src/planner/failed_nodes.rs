//! The nodes that pods could not be bound to, so that they and their like try other nodes first.

use std::time::Duration;

use foldhash::HashMap;

use crate::cache::{NodeSet, Snapshot};
use crate::model::{Moment, Pod, PodSpec, Shared, Symbol};

/// Counted from the latest failure, so that a pod works through any number of nodes.
const REMEMBERED_FOR: Duration = Duration::from_secs(300);
const MOST_SPECS: usize = 1024;
const MOST_NODES_FOR_A_SPEC: usize = 1024;

#[derive(Default)]
struct Failures {
    latest: Moment,
    /// The longest ago first.
    nodes: Vec<Symbol>,
}

#[derive(Default)]
pub(crate) struct FailedNodes(HashMap<Shared<PodSpec>, Failures>);

impl FailedNodes {
    pub(crate) fn note(&mut self, pod: &Pod, node: &Symbol, now: Moment) {
        self.0.retain(|_, failures| now.since(failures.latest) < REMEMBERED_FOR);
        if self.0.len() < MOST_SPECS || self.0.contains_key(&pod.spec) {
            let Failures { latest, nodes } = self.0.entry(pod.spec.clone()).or_default();
            nodes.retain(|known| known != node);
            nodes.drain(..nodes.len().saturating_sub(MOST_NODES_FOR_A_SPEC - 1));
            nodes.push(node.clone());
            *latest = now;
        }
    }

    /// The nodes of `among` to pass over. If all have failed, the one that did so longest ago is left.
    pub(crate) fn to_avoid(&self, pod: &Pod, among: &NodeSet, snapshot: &Snapshot, now: Moment) -> NodeSet {
        let recent = self.0.get(&pod.spec).filter(|failures| now.since(failures.latest) < REMEMBERED_FOR);
        let names = recent.into_iter().flat_map(|failures| &failures.nodes);
        let failed: Vec<_> =
            names.filter_map(|name| snapshot.node_named(name)).filter(|node| among.contains(*node)).collect();
        let have_all_failed = !failed.is_empty() && failed.len() == among.len();
        failed.into_iter().skip(have_all_failed.into()).collect()
    }
}
