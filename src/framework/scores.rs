//! One plugin's scores.

use crate::cache::NodeSet;
use crate::model::NodeId;

/// The best score that a plugin can give.
pub const MAX_SCORE: i64 = 100;

/// One plugin's score for each feasible node.
pub struct Scores<'a> {
    nodes: &'a NodeSet,
    /// Indexed by node id. The places of other nodes hold anything.
    values: &'a mut Vec<i64>,
    /// Most plugins have no opinion on most pods, and then no column is touched.
    pub(super) uniform: Option<i64>,
}

impl<'a> Scores<'a> {
    pub(super) fn new(nodes: &'a NodeSet, values: &'a mut Vec<i64>) -> Self {
        Self { nodes, values, uniform: Some(0) }
    }

    /// The nodes to score.
    pub fn nodes(&self) -> &'a NodeSet {
        self.nodes
    }

    /// Scores one node at a time.
    pub fn set_each(&mut self, mut score: impl FnMut(NodeId) -> i64) {
        let (nodes, values) = (self.nodes, self.column());
        nodes.iter().for_each(|node| values[node.index()] = score(node));
    }

    /// Adds to one node's score. A node that is not being scored is ignored.
    pub fn add(&mut self, node: NodeId, amount: i64) {
        if self.nodes.contains(node) {
            let score = &mut self.column()[node.index()];
            *score = score.saturating_add(amount);
        }
    }

    /// The lowest score and the highest.
    pub fn range(&self) -> (i64, i64) {
        self.uniform.map_or_else(|| range_of(self.nodes, self.values), |score| (score, score))
    }

    /// Replaces each score by a function of it. Nodes with equal scores may share one call.
    pub fn rescale(&mut self, scale: impl Fn(i64) -> i64) {
        self.rescale_within(self.range(), scale);
    }

    /// As `rescale`, for a caller that has the range already. Scores outside it become 0.
    pub(crate) fn rescale_within(&mut self, (low, high): (i64, i64), scale: impl Fn(i64) -> i64) {
        const LARGEST_TABLE: u64 = 512;
        let (nodes, values) = (self.nodes, &mut *self.values);
        if let Some(score) = &mut self.uniform {
            *score = scale(*score);
        } else if low.abs_diff(high) < LARGEST_TABLE {
            // Scaling divides, and a lookup is several times cheaper.
            let table: Vec<i64> = (low..=high).map(scale).collect();
            for value in values {
                *value = table.get(value.wrapping_sub(low) as usize).copied().unwrap_or(0);
            }
        } else {
            for node in nodes.iter() {
                let value = &mut values[node.index()];
                *value = if (low..=high).contains(value) { scale(*value) } else { 0 };
            }
        }
    }

    /// The scores as a column of whole blocks, indexed by node id.
    pub(crate) fn column(&mut self) -> &mut [i64] {
        if let Some(score) = self.uniform.take() {
            self.values.clear();
            self.values.resize(self.nodes.width(), score);
        }
        self.values
    }

    fn get(&self, node: NodeId) -> i64 {
        self.uniform.unwrap_or_else(|| self.values[node.index()])
    }

    pub(super) fn first_out_of_range(&self) -> Option<i64> {
        let is_valid = |score: &i64| (0..=MAX_SCORE).contains(score);
        if let Some(score) = self.uniform {
            return Some(score).filter(|score| !is_valid(score));
        }
        let signs = self.values.iter().fold(0, |signs, score| signs | score | MAX_SCORE.wrapping_sub(*score));
        (signs < 0).then(|| self.nodes.iter().map(|node| self.get(node)).find(|score| !is_valid(score)))?
    }
}

/// The least and the greatest of these nodes' values.
pub(crate) fn range_of(nodes: &NodeSet, values: &[i64]) -> (i64, i64) {
    let widen = |(low, high): (i64, i64), value: i64| (low.min(value), high.max(value));
    nodes.blocks().fold((i64::MAX, i64::MIN), |range, block| {
        if block.is_full() {
            block.of(values).iter().copied().fold(range, widen)
        } else {
            block.members().map(|node| values[node.index()]).fold(range, widen)
        }
    })
}
