//! How close together a gang's members must be. A plugin describes it, and the planner finds the nodes.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::cache::{NodeSet, Snapshot};
use crate::model::{NodeId, Symbol};

/// Nodes that are close on the network, such as a rack.
pub(crate) struct Domain {
    pub name: String,
    pub nodes: Vec<NodeId>,
}

/// All the domains of one kind.
pub struct Level {
    /// By name.
    pub(crate) domains: Vec<Domain>,
    /// By node id. Where domains overlap, the first.
    domain_of: Vec<Option<usize>>,
}

impl Level {
    /// From each domain's name and nodes.
    pub fn new(by_name: BTreeMap<String, Vec<NodeId>>) -> Self {
        let domains: Vec<_> = by_name.into_iter().map(|(name, nodes)| Domain { name, nodes }).collect();
        let width = domains.iter().flat_map(|it| &it.nodes).max().map_or(0, |last| last.index() + 1);
        let mut domain_of = vec![None; width];
        for (position, domain) in domains.iter().enumerate().rev() {
            domain.nodes.iter().for_each(|node| domain_of[node.index()] = Some(position));
        }
        Self { domains, domain_of }
    }

    /// Nodes share a domain if they agree on every label of `path`. Those without its last are in none.
    pub fn by_labels(snapshot: &Snapshot, among: &NodeSet, path: &[Symbol]) -> Self {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (id, node) in among.iter().filter_map(|id| Some((id, snapshot.node(id)?))) {
            if path.last().is_some_and(|key| node.labels.get(key).is_some()) {
                let values = path.iter().map(|key| node.labels.get(key).map_or("", Symbol::as_str));
                by_name.entry(values.collect::<Vec<_>>().join("/")).or_default().push(id);
            }
        }
        Self::new(by_name)
    }

    pub(crate) fn domain_of(&self, node: NodeId) -> Option<usize> {
        *self.domain_of.get(node.index())?
    }
}

/// Asks for one domain, of the narrowest level that has room.
#[derive(Clone)]
pub struct TopologyRule {
    /// The narrowest first.
    pub levels: Rc<[Level]>,
    /// For a hard rule: how many of the levels are allowed, and what to call such a domain after "in one".
    pub required: Option<(usize, String)>,
}

/// Some of a gang's members, and what they ask for together.
#[derive(Default)]
pub struct PodSet {
    /// For messages, as in `subgroup shard-0`. It is empty for the gang as a whole.
    pub name: String,
    /// The waiting members that are in none of the parts, by rank.
    pub members: Vec<usize>,
    /// The nodes of those of its own members that are placed. They tie it to their domain.
    pub placed: Vec<NodeId>,
    /// So many more of `members` get nodes together, or none does.
    pub min_members: usize,
    /// For its members and its parts.
    pub rule: Option<TopologyRule>,
    /// Sets within it, in the order in which they are placed.
    pub parts: Vec<PodSet>,
    /// So many of the parts must have their `min_members`.
    pub min_parts: usize,
}

impl PodSet {
    /// Its own and its parts'.
    pub(crate) fn all<T: Copy>(&self, field: fn(&Self) -> &Vec<T>) -> Vec<T> {
        self.parts.iter().flat_map(|part| part.all(field)).chain(field(self).iter().copied()).collect()
    }
}
