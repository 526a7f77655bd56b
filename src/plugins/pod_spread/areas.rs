//! The areas that pods are spread over: regions, else zones, else single nodes.

use std::sync::LazyLock;

use crate::cache::{NodeCounts, NodeSet, Snapshot, Topology};
use crate::model::{NodeId, Symbol, ZONE_LABEL};

static REGION_LABEL: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("topology.kubernetes.io/region"));

pub(super) struct Areas<'a> {
    pub unit: &'static str,
    /// `None` when each node is an area.
    topology: Option<&'a Topology>,
    /// By area.
    counts: Vec<i64>,
}

impl<'a> Areas<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, placed: &NodeCounts) -> Self {
        let levels = [("region", &*REGION_LABEL), ("zone", &*ZONE_LABEL)]
            .map(|(unit, key)| (unit, snapshot.topology(key)));
        let level = levels.into_iter().find(|(_, topology)| topology.domains().nth(1).is_some());
        let nodes = snapshot.nodes();
        let counts = match level {
            Some((_, topology)) => topology.census(placed, nodes),
            None => (0..nodes.width()).map(|index| placed.on(NodeId::at(index))).collect(),
        };
        Self {
            unit: level.map_or("node", |(unit, _)| unit),
            topology: level.map(|(_, topology)| topology),
            counts,
        }
    }

    fn of(&self, node: NodeId) -> usize {
        self.topology.map_or(node.index(), |topology| topology.domain(node))
    }

    /// The fewest pods in any area with one of `nodes`, and those of `nodes` that are in such an area.
    /// A node without the label is in no area.
    pub(super) fn emptiest(&self, nodes: NodeSet) -> Option<(i64, NodeSet)> {
        let nodes = match self.topology {
            Some(topology) => nodes.and(topology.labelled()),
            None => nodes,
        };
        let count = |node: NodeId| self.counts[self.of(node)];
        let fewest = nodes.iter().map(count).min()?;
        Some((fewest, nodes.iter().filter(|node| count(*node) == fewest).collect()))
    }
}
