//! Nodes by label, and labels as topologies.

use std::cell::OnceCell;

use foldhash::HashMap;

use super::{BLOCK, Block, NodeCounts, NodeGroup, NodeSet};
use crate::model::{Labels, NodeId, Requirement, Symbol, Test};

/// The nodes that share each value of one label key. Domains are numbered from 1; 0 is "no such label".
#[derive(Debug, Default)]
pub struct Topology {
    domain_of: Vec<u32>,
    members: Vec<NodeGroup>,
    /// The nodes that have the label.
    pub labelled: NodeSet,
    /// The nodes that share their domain with another.
    in_company: NodeSet,
    empty_valued: usize,
}

impl Topology {
    pub(crate) const UNLABELLED: usize = 0;

    fn of(values: &HashMap<Symbol, NodeGroup>) -> Self {
        let mut topology = Self::default();
        values.values().for_each(|group| group.add_to(&mut topology.labelled));
        topology.domain_of = vec![0; topology.labelled.width()];
        for ((value, group), domain) in values.iter().zip(1u32..) {
            group.for_each(|node| topology.domain_of[node.index()] = domain);
            topology.members.push(group.clone());
            if group.len() > 1 {
                group.add_to(&mut topology.in_company);
            }
            if value.is_empty() {
                topology.empty_valued = domain as usize;
            }
        }
        topology
    }

    /// The node's place in a [`census`](Self::census).
    pub fn domain(&self, node: NodeId) -> usize {
        self.domain_of.get(node.index()).map_or(Self::UNLABELLED, |domain| *domain as usize)
    }

    /// The domain whose value is the empty string, or `UNLABELLED` if there is none.
    pub(crate) fn empty_valued_domain(&self) -> usize {
        self.empty_valued
    }

    /// Whether no two nodes share a domain, as with a hostname.
    pub(crate) fn is_by_node(&self) -> bool {
        self.in_company.is_empty()
    }

    /// Whether the label has more than one value.
    pub fn has_several_domains(&self) -> bool {
        self.domains().nth(1).is_some()
    }

    /// The nodes that have the label.
    pub fn labelled(&self) -> &NodeSet {
        &self.labelled
    }

    pub(crate) fn domains(&self) -> impl Iterator<Item = (usize, &NodeGroup)> {
        (1..).zip(&self.members)
    }

    /// How many of the counted pods on `among` each domain has, `UNLABELLED` included.
    pub fn census(&self, pods: &NodeCounts, among: &NodeSet) -> Vec<i64> {
        let mut counts = vec![0; self.members.len() + 1];
        for (amount, group) in pods.digits() {
            let nodes = group.as_set().into_owned().and(among);
            // Node by node or domain by domain, whichever takes fewer steps.
            if nodes.len() <= self.members.len() * nodes.width() / BLOCK {
                nodes.iter().for_each(|node| counts[self.domain(node)] += amount);
            } else {
                self.domains()
                    .for_each(|(domain, members)| counts[domain] += amount * members.count_in(&nodes) as i64);
                counts[Self::UNLABELLED] += amount * nodes.without(&self.labelled).len() as i64;
            }
        }
        counts
    }

    /// Every node that shares a domain with one of the counted pods.
    pub(crate) fn neighbours(&self, pods: &NodeCounts) -> NodeSet {
        let occupied = pods.occupied().and(&self.labelled);
        let mut neighbours = occupied.clone().without(&self.in_company);
        for block in occupied.blocks() {
            let not_covered = |covered: &NodeSet| Block {
                members: block.members & !covered.block(block.index).members,
                ..block
            };
            while let Some(node) = not_covered(&neighbours).members().next() {
                self.members[self.domain(node) - 1].add_to(&mut neighbours);
            }
        }
        neighbours
    }

    /// The domain of each node in a block.
    #[inline(always)]
    pub(crate) fn domains_in(&self, block: Block) -> &[u32; BLOCK] {
        block.within(&self.domain_of).unwrap_or(&[0; BLOCK])
    }

    /// Adds each domain's amount to its nodes' places in `totals`.
    pub(crate) fn spread_over(&self, by_domain: &[i64], totals: &mut [i64]) {
        for (total, domain) in totals.iter_mut().zip(&self.domain_of) {
            *total += by_domain[*domain as usize];
        }
    }
}

#[derive(Debug, Default)]
struct Key {
    values: HashMap<Symbol, NodeGroup>,
    /// Built when first asked for, as few keys ever serve as a topology.
    topology: OnceCell<Topology>,
}

#[derive(Debug, Default)]
pub(super) struct LabelIndex {
    keys: HashMap<Symbol, Key>,
    unused_key: Topology,
    pub version: u64,
}

impl LabelIndex {
    /// Moves a node from one set of labels to another, touching only the keys that differ.
    pub(super) fn relabel(&mut self, node: NodeId, old: Option<&Labels>, new: Option<&Labels>) {
        self.version += u64::from(old != new);
        for (key, value) in only_in(old, new) {
            let Some(entry) = self.keys.get_mut(key) else { continue };
            entry.topology.take();
            if entry.values.get_mut(value).is_some_and(|group| group.remove(node)) {
                entry.values.remove(value);
            }
            if entry.values.is_empty() {
                self.keys.remove(key);
            }
        }
        for (key, value) in only_in(new, old) {
            let entry = self.keys.entry(key.clone()).or_default();
            entry.topology.take();
            entry.values.entry(value.clone()).or_default().insert(node);
        }
    }

    pub(super) fn topology(&self, key: &Symbol) -> &Topology {
        self.keys
            .get(key)
            .map_or(&self.unused_key, |key| key.topology.get_or_init(|| Topology::of(&key.values)))
    }

    /// The nodes of `among` that meet `requirement`.
    pub(super) fn narrow(&self, among: NodeSet, Requirement { key, test }: &Requirement) -> NodeSet {
        let values = self.keys.get(key).map(|key| &key.values);
        let union = |groups: &mut dyn Iterator<Item = &NodeGroup>| {
            let mut nodes = NodeSet::default();
            groups.for_each(|group| group.add_to(&mut nodes));
            nodes
        };
        let having = |listed: &[Symbol]| union(&mut listed.iter().filter_map(|value| values?.get(value)));
        match test {
            Test::In(listed) => among.and(&having(listed)),
            Test::NotIn(listed) => among.without(&having(listed)),
            Test::Exists => among.and(self.topology(key).labelled()),
            Test::DoesNotExist => among.without(self.topology(key).labelled()),
            Test::Greater(_) | Test::Less(_) => {
                let passing = values.into_iter().flatten().filter(|(value, _)| test.passes(Some(value)));
                among.and(&union(&mut passing.map(|(_, group)| group)))
            }
        }
    }

    #[cfg(test)]
    pub(super) fn keys(&self) -> impl Iterator<Item = &Symbol> {
        self.keys.keys()
    }
}

fn only_in<'a>(
    these: Option<&'a Labels>,
    those: Option<&'a Labels>,
) -> impl Iterator<Item = &'a (Symbol, Symbol)> {
    let pairs = these.into_iter().flat_map(Labels::iter);
    pairs.filter(move |(key, value)| those.and_then(|those| those.get(key)) != Some(value))
}
