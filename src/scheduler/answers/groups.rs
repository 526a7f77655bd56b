//! Sorting the nodes that are ruled out by their causes, and by how near they come.

use crate::cache::{NodeSet, Snapshot};
use crate::framework::Examination;
use crate::model::{NodeId, Pod};

pub(super) struct Group {
    /// Positions among the examination's.
    pub causes: Vec<usize>,
    /// The nearest first, each with how far off it is. Never empty.
    pub nodes: Vec<(f64, NodeId)>,
}

impl Group {
    pub(super) fn nearest(&self) -> NodeId {
        self.nodes[0].1
    }

    /// Whether its nearest node has every fault of the other's, and is at least as short of resources.
    pub(super) fn is_worse_than(&self, other: &Self) -> bool {
        let lack = |group: &Self| group.nodes[0].0 - group.causes.len() as f64;
        other.causes.iter().all(|cause| self.causes.contains(cause)) && lack(self) >= lack(other) - 1e-9
    }
}

/// `focus` leads its group, which leads the rest.
pub(super) fn by_cause(
    found: &Examination,
    pod: &Pod,
    snapshot: &Snapshot,
    focus: Option<NodeId>,
) -> Vec<Group> {
    let mut parts: Vec<(Vec<usize>, NodeSet)> =
        vec![(Vec::new(), snapshot.nodes().clone().without(&found.passing))];
    for (position, cause) in found.causes.iter().enumerate() {
        let split = |(causes, nodes): (Vec<usize>, NodeSet)| {
            [
                ([&causes[..], &[position]].concat(), nodes.clone().and(&cause.nodes)),
                (causes, nodes.without(&cause.nodes)),
            ]
        };
        parts = parts.into_iter().flat_map(split).filter(|(_, nodes)| !nodes.is_empty()).collect();
    }
    let needs: Vec<_> =
        pod.spec.requests.iter().map(|(resource, amount)| (snapshot.column(resource), amount)).collect();
    // Each cause counts 1, and each resource the share of its request that is missing.
    let distance = |causes: usize, node: NodeId| {
        let lacks = needs
            .iter()
            .map(|(column, amount)| 1.0 - column.free_on(node).min(*amount) as f64 / *amount as f64);
        if Some(node) == focus { 0.0 } else { causes as f64 + lacks.sum::<f64>() }
    };
    let group = |(causes, nodes): (Vec<usize>, NodeSet)| {
        let mut nodes: Vec<(f64, NodeId)> =
            nodes.iter().map(|node| (distance(causes.len(), node), node)).collect();
        nodes.sort_by(|left, right| left.0.total_cmp(&right.0));
        (!nodes.is_empty()).then_some(Group { causes, nodes })
    };
    let mut groups: Vec<Group> = parts.into_iter().filter_map(group).collect();
    groups.sort_by(|left, right| left.nodes[0].0.total_cmp(&right.nodes[0].0));
    groups
}
