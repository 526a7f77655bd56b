//! A set of nodes as a bitset.

use fixedbitset::FixedBitSet;

use super::{BLOCK, Block, vectorised};
use crate::model::NodeId;

/// A set of nodes, one bit each.
#[derive(Clone, Debug, Default)]
pub struct NodeSet(FixedBitSet);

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

    /// Adds a node.
    pub fn insert(&mut self, node: NodeId) {
        if node.index() >= self.0.len() {
            self.0.grow((node.index() + 1).next_multiple_of(BLOCK));
        }
        self.0.insert(node.index());
    }

    /// Takes a node out.
    pub fn remove(&mut self, node: NodeId) {
        if self.contains(node) {
            self.0.remove(node.index());
        }
    }

    /// Adds the nodes of another set.
    pub fn add_all(&mut self, other: &Self) {
        self.0.union_with(&other.0);
    }

    /// The nodes that are in both.
    pub fn and(mut self, other: &Self) -> Self {
        self.0.intersect_with(&other.0);
        self
    }

    /// The nodes that are not in `other`.
    pub fn without(mut self, other: &Self) -> Self {
        self.0.difference_with(&other.0);
        self
    }

    pub(super) fn xor(mut self, other: &Self) -> Self {
        self.0.symmetric_difference_with(&other.0);
        self
    }

    /// One past the highest id that the set has room for: a whole number of blocks.
    pub fn width(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn meets(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }

    pub(super) fn count_shared(&self, other: &Self) -> usize {
        self.0.intersection_count(&other.0)
    }

    #[inline(always)]
    pub(crate) fn block(&self, index: usize) -> Block {
        Block { index, members: self.0.as_slice().get(index).copied().unwrap_or(0) }
    }

    /// The blocks that hold a node.
    #[inline(always)]
    pub(crate) fn blocks(&self) -> impl Iterator<Item = Block> {
        let words = self.0.as_slice().iter().enumerate();
        words.filter(|(_, word)| **word != 0).map(|(index, &members)| Block { index, members })
    }

    /// The nodes of this set whose value in `column` passes `test`. Past its end, every value is the default.
    pub(crate) fn having<T: Copy + Default>(&self, column: &[T], test: impl Fn(T) -> bool) -> Self {
        let (mut passing, beyond) = (self.clone(), [T::default(); BLOCK]);
        vectorised(
            #[inline(always)]
            || {
                for block in self.blocks() {
                    let mut mask = 0;
                    for (lane, value) in block.within(column).unwrap_or(&beyond).iter().enumerate() {
                        mask |= usize::from(test(*value)) << lane;
                    }
                    passing.0.as_mut_slice()[block.index] &= mask;
                }
            },
        );
        passing
    }

    pub(crate) fn below(&self, column: &[i64], bound: i64) -> Self {
        self.having(column, |value| value < bound)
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
