//! The weighted totals of all plugins' scores, and the winner.

use std::cmp::Reverse;
use std::ops::{AddAssign, Mul};

use rand::{Rng, RngExt};

use super::Scores;
use crate::cache::{BLOCK, NodeSet, Snapshot, vectorised};
use crate::model::{NodeId, Symbol};

/// How a node came to be chosen.
pub(crate) struct Choice {
    pub feasible: usize,
    /// The nodes with the top total.
    pub tied: usize,
    /// The winner first, each with the weighted score of every plugin. Empty if nothing was scored.
    pub leaders: Vec<(Symbol, Vec<i64>)>,
}

impl Choice {
    /// The node followed from where the rest of the pod's gang went.
    pub(crate) const ARRANGED: Self = Self { feasible: 0, tied: 0, leaders: Vec::new() };
    pub(crate) const UNOPPOSED: Self = Self { feasible: 1, tied: 1, leaders: Vec::new() };
}

#[derive(Default)]
struct Column {
    /// Indexed by node id, unless `uniform` is set.
    values: Vec<u8>,
    uniform: Option<u8>,
    weight: u32,
}

/// An integer that holds any node's total.
trait Total: Copy + Default + Ord + From<u8> + TryFrom<u32> + AddAssign + Mul<Output = Self> {}

impl Total for u16 {}
impl Total for u64 {}

/// The buffers are reused from one cycle to the next.
#[derive(Default)]
pub(crate) struct Ranking {
    /// The first `in_use` are this cycle's, one for each plugin.
    columns: Vec<Column>,
    in_use: usize,
    raw: Vec<i64>,
    /// What services outside the process add, by node id. It is empty if they add nothing.
    outside: Vec<i64>,
}

impl Ranking {
    pub(super) fn reset(&mut self, outside: &[(NodeId, i64)]) {
        /// Leaves room for the plugins' scores.
        const LARGEST: i64 = i64::MAX / 2;
        self.in_use = 0;
        self.outside.clear();
        for (node, score) in outside {
            self.outside.resize(self.outside.len().max(node.index() + 1), 0);
            let sum = &mut self.outside[node.index()];
            *sum = sum.saturating_add(*score).clamp(-LARGEST, LARGEST);
        }
    }

    fn outside_score(&self, node: NodeId) -> Option<i64> {
        (!self.outside.is_empty()).then(|| self.outside.get(node.index()).copied().unwrap_or(0))
    }

    /// Has one more plugin score the nodes. The error is a score that is out of range.
    pub(super) fn add(
        &mut self,
        nodes: &NodeSet,
        weight: u32,
        score: impl FnOnce(&mut Scores),
    ) -> Result<(), i64> {
        if self.columns.len() == self.in_use {
            self.columns.push(Column::default());
        }
        let column = &mut self.columns[self.in_use];
        let mut scores = Scores::new(nodes, &mut self.raw, &mut column.values);
        score(&mut scores);
        (column.uniform, column.weight) = (scores.finish()?, weight);
        self.in_use += 1;
        Ok(())
    }

    fn varied(&self) -> impl Iterator<Item = &Column> {
        self.columns[..self.in_use].iter().filter(|column| column.uniform.is_none())
    }

    /// Without what all nodes got alike.
    pub(crate) fn total(&self, node: NodeId) -> i64 {
        self.varied()
            .map(|column| i64::from(column.values[node.index()]) * i64::from(column.weight))
            .chain(self.outside_score(node))
            .sum()
    }

    pub(super) fn scores_of(&self, node: NodeId) -> impl Iterator<Item = i64> {
        self.columns[..self.in_use]
            .iter()
            .map(move |column| {
                i64::from(column.uniform.unwrap_or_else(|| column.values[node.index()]))
                    * i64::from(column.weight)
            })
            .chain(self.outside_score(node))
    }

    /// The nodes with the top total.
    fn winners(&self, nodes: &NodeSet) -> NodeSet {
        if !self.outside.is_empty() {
            let top = nodes.iter().map(|node| self.total(node)).max();
            return nodes.iter().filter(|node| Some(self.total(*node)) == top).collect();
        }
        let most: u64 = self.varied().map(|column| u64::from(u8::MAX) * u64::from(column.weight)).sum();
        if most <= u16::MAX.into() { self.winners_by::<u16>(nodes) } else { self.winners_by::<u64>(nodes) }
    }

    fn winners_by<T: Total>(&self, nodes: &NodeSet) -> NodeSet {
        let (mut totals, mut tops) = (vec![T::default(); nodes.width()], [T::default(); BLOCK]);
        vectorised(
            #[inline(always)]
            || {
                for column in self.varied() {
                    let weight = T::try_from(column.weight).unwrap_or_default();
                    for (total, score) in totals.iter_mut().zip(&column.values) {
                        *total += T::from(*score) * weight;
                    }
                }
                for block in nodes.blocks() {
                    let totals = block.of_mut(&mut totals);
                    if !block.is_full() {
                        for (lane, total) in totals.iter_mut().enumerate() {
                            *total = block.choose(lane, *total, T::default());
                        }
                    }
                    for (top, total) in tops.iter_mut().zip(totals) {
                        *top = (*top).max(*total);
                    }
                }
            },
        );
        let top = tops.into_iter().fold(T::default(), T::max);
        nodes.having(&totals, |total| total == top)
    }

    fn leaders(
        &self,
        nodes: impl IntoIterator<Item = NodeId>,
        snapshot: &Snapshot,
    ) -> Vec<(Symbol, Vec<i64>)> {
        let named = |id| Some((snapshot.node(id)?.name.clone(), self.scores_of(id).collect()));
        nodes.into_iter().filter_map(named).collect()
    }

    /// One of the nodes with the top total, each equally likely. The choice also names a runner-up.
    pub(crate) fn best(
        &self,
        nodes: &NodeSet,
        snapshot: &Snapshot,
        rng: &mut impl Rng,
    ) -> Option<(NodeId, Choice)> {
        let winners = self.winners(nodes);
        let tied = winners.len();
        let winner = winners.nth(rng.random_range(0..tied.max(1)))?;
        let mut rest = if tied > 1 { winners } else { nodes.clone() };
        rest.remove(winner);
        let runner_up = if tied > 1 { rest.nth(0) } else { self.winners(&rest).nth(0) };
        let leaders = self.leaders([winner].into_iter().chain(runner_up), snapshot);
        Some((winner, Choice { feasible: nodes.len(), tied, leaders }))
    }

    /// How far the node's total is under the top one among `nodes`.
    pub(crate) fn gap_of(&self, node: NodeId, nodes: &NodeSet) -> i64 {
        self.winners(nodes).nth(0).map_or(0, |winner| self.total(winner).saturating_sub(self.total(node)))
    }

    pub(crate) fn top(&self, nodes: &NodeSet, count: usize, snapshot: &Snapshot) -> Choice {
        let mut ranked: Vec<NodeId> = nodes.iter().collect();
        ranked.sort_by_cached_key(|node| Reverse(self.total(*node)));
        let leaders = self.leaders(ranked.into_iter().take(count), snapshot);
        Choice { feasible: nodes.len(), tied: self.winners(nodes).len(), leaders }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::random::Random;

    #[test]
    fn the_winners_have_the_top_total_whatever_the_weights() {
        let mut random = Random::new(1, 1);
        for heaviest in [1, 3, 85, 86, 700, u32::MAX].into_iter().cycle().take(300) {
            let (share, highest) = (random.pick(&[3, 50, 100]), random.pick(&[1, 3, 101]));
            let nodes: NodeSet = (0..200).filter(|_| random.chance(share)).map(NodeId::at).collect();
            let mut ranking = Ranking::default();
            for weight in [heaviest, heaviest, heaviest - 1] {
                ranking
                    .add(&nodes, weight, |scores| scores.set_each(|_| random.below(highest) as i64))
                    .unwrap();
            }
            let total = |node| ranking.scores_of(node).sum::<i64>();
            let top = nodes.iter().map(total).max();
            assert!(ranking.winners(&nodes).iter().eq(nodes.iter().filter(|node| Some(total(*node)) == top)));
        }
    }
}
