//! Sets of nodes, dense and sparse.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use crate::model::NodeId;

/// The nodes in one word of a bitset. Columns are padded to whole blocks, so loops over a block have
/// a fixed length and vectorise.
pub(crate) const BLOCK: usize = usize::BITS as usize;

/// A set of nodes, one bit each.
#[derive(Clone, Debug, Default)]
pub struct NodeSet(FixedBitSet);

/// A block of node ids and which of them are in a set.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    start: usize,
    members: usize,
}

impl Block {
    pub(crate) fn range(self) -> Range<usize> {
        self.start..self.start + BLOCK
    }

    pub(crate) fn is_full(self) -> bool {
        self.members == usize::MAX
    }

    pub(crate) fn members(self) -> impl Iterator<Item = NodeId> {
        let mut rest = self.members;
        std::iter::from_fn(move || {
            let offset = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(NodeId::at(self.start + offset))
        })
    }

    /// This block of a column. Past the column's end, every value is 0.
    pub(crate) fn of(self, column: &[i64]) -> &[i64; BLOCK] {
        column.get(self.start..).and_then(<[i64]>::first_chunk).unwrap_or(&[0; BLOCK])
    }
}

impl NodeSet {
    /// How many nodes the set holds.
    pub fn len(&self) -> usize {
        self.0.count_ones(..)
    }

    /// Whether the set holds no node.
    pub fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    /// Whether the set holds `node`.
    pub fn contains(&self, node: NodeId) -> bool {
        self.0.contains(node.index())
    }

    /// The nodes, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.blocks().flat_map(Block::members)
    }

    pub(crate) fn nth(&self, mut position: usize) -> Option<NodeId> {
        self.blocks().find_map(|block| {
            let size = block.members.count_ones() as usize;
            if position < size {
                return block.members().nth(position);
            }
            position -= size;
            None
        })
    }

    pub(crate) fn insert(&mut self, node: NodeId) {
        if node.index() >= self.0.len() {
            self.0.grow((node.index() + 1).next_multiple_of(BLOCK));
        }
        self.0.insert(node.index());
    }

    pub(crate) fn remove(&mut self, node: NodeId) {
        if self.contains(node) {
            self.0.remove(node.index());
        }
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        self.0.union_with(&other.0);
    }

    pub(crate) fn and(mut self, other: &Self) -> Self {
        self.0.intersect_with(&other.0);
        self
    }

    pub(crate) fn without(mut self, other: &Self) -> Self {
        self.0.difference_with(&other.0);
        self
    }

    /// One past the highest id that the set has room for: a whole number of blocks.
    pub(crate) fn width(&self) -> usize {
        self.0.len()
    }

    /// The blocks that hold a node.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = Block> {
        let words = self.0.as_slice().iter().enumerate();
        words.filter(|(_, word)| **word != 0).map(|(index, &members)| Block { start: index * BLOCK, members })
    }

    /// The nodes of this set whose value in `column` is under `bound`. No value may be negative.
    pub(crate) fn below(&self, column: &[i64], bound: i64) -> Self {
        let mut short = Self::default();
        for block in self.blocks() {
            let values = block.of(column);
            // A sign test over the whole block settles the common case without a branch per node.
            if values.iter().fold(0, |signs, value| signs | (value - bound)) < 0 {
                let mask = values.iter().rev().fold(0, |mask, value| mask << 1 | usize::from(*value < bound));
                short.0.grow(self.width());
                short.0.as_mut_slice()[block.start / BLOCK] = mask & block.members;
            }
        }
        short
    }
}

impl Extend<NodeId> for NodeSet {
    fn extend<I: IntoIterator<Item = NodeId>>(&mut self, nodes: I) {
        nodes.into_iter().for_each(|node| self.insert(node));
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut set = Self::default();
        set.extend(nodes);
        set
    }
}

/// An index entry. A bitset for every hostname would take quadratic room, so small groups are lists.
#[derive(Clone, Debug)]
pub(crate) enum NodeGroup {
    Few(SmallVec<[NodeId; 4]>),
    Many(NodeSet),
}

impl Default for NodeGroup {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl NodeGroup {
    const MOST_LISTED: usize = 32;

    pub(super) fn insert(&mut self, node: NodeId) {
        match self {
            Self::Few(nodes) if nodes.len() < Self::MOST_LISTED => nodes.push(node),
            Self::Few(nodes) => *self = Self::Many(nodes.iter().copied().chain([node]).collect()),
            Self::Many(nodes) => nodes.insert(node),
        }
    }

    /// Returns whether the group is now empty.
    pub(super) fn remove(&mut self, node: NodeId) -> bool {
        match self {
            Self::Few(nodes) => {
                nodes.retain(|member| *member != node);
                nodes.is_empty()
            }
            Self::Many(nodes) => {
                nodes.remove(node);
                nodes.is_empty()
            }
        }
    }

    pub(crate) fn add_to(&self, set: &mut NodeSet) {
        match self {
            Self::Few(nodes) => set.extend(nodes.iter().copied()),
            Self::Many(nodes) => set.add_all(nodes),
        }
    }

    pub(crate) fn meets(&self, set: &NodeSet) -> bool {
        match self {
            Self::Few(nodes) => nodes.iter().any(|node| set.contains(*node)),
            Self::Many(nodes) => !nodes.0.is_disjoint(&set.0),
        }
    }

    pub(crate) fn for_each(&self, visit: impl FnMut(NodeId)) {
        match self {
            Self::Few(nodes) => nodes.iter().copied().for_each(visit),
            Self::Many(nodes) => nodes.iter().for_each(visit),
        }
    }
}

/// A number for each of some nodes, sorted by node. A node that comes to 0 leaves.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeCounts(Vec<(NodeId, i64)>);

impl NodeCounts {
    pub(super) fn add(&mut self, node: NodeId, amount: i64) {
        match self.0.binary_search_by_key(&node, |(node, _)| *node) {
            Ok(at) if self.0[at].1 + amount == 0 => drop(self.0.remove(at)),
            Ok(at) => self.0[at].1 += amount,
            Err(at) => self.0.insert(at, (node, amount)),
        }
    }

    pub(super) fn of_occurrences(mut nodes: Vec<NodeId>) -> Self {
        nodes.sort_unstable();
        Self(nodes.chunk_by(PartialEq::eq).map(|run| (run[0], run.len() as i64)).collect())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeId, i64)> {
        self.0.iter().copied()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.iter().map(|(node, _)| node)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
