//! The weighted totals of all plugins' scores, and the winner.

use std::cmp::Reverse;

use rand::{Rng, RngExt};

use super::{Scores, range_of};
use crate::cache::{NodeSet, Snapshot};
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
    pub(crate) const UNOPPOSED: Self = Self { feasible: 1, tied: 1, leaders: Vec::new() };
}

#[derive(Default)]
struct Column {
    values: Vec<i64>,
    uniform: Option<i64>,
    weight: i64,
}

/// The buffers are reused from one cycle to the next.
#[derive(Default)]
pub(crate) struct Ranking {
    /// The first `in_use` are this cycle's, one for each plugin.
    columns: Vec<Column>,
    in_use: usize,
    /// Indexed by node id, without what all nodes got alike.
    totals: Vec<i64>,
}

impl Ranking {
    pub(super) fn reset(&mut self, nodes: &NodeSet) {
        self.in_use = 0;
        self.totals.clear();
        self.totals.resize(nodes.width(), 0);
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
        let mut scores = Scores::new(nodes, &mut column.values);
        score(&mut scores);
        scores.first_out_of_range().map_or(Ok(()), Err)?;
        (column.uniform, column.weight) = (scores.uniform, weight.into());
        if column.uniform.is_none() {
            for (total, score) in self.totals.iter_mut().zip(&column.values) {
                // A valid score fits a byte, and the cut keeps other nodes' leftovers from overflowing.
                *total += i64::from(*score as u8) * i64::from(weight);
            }
        }
        self.in_use += 1;
        Ok(())
    }

    #[cfg(test)]
    pub(crate) fn total(&self, node: NodeId) -> i64 {
        self.totals[node.index()]
    }

    pub(super) fn scores_of(&self, node: NodeId) -> impl Iterator<Item = i64> {
        let columns = self.columns[..self.in_use].iter();
        columns
            .map(move |column| column.uniform.unwrap_or_else(|| column.values[node.index()]) * column.weight)
    }

    fn winners(&self, nodes: &NodeSet) -> NodeSet {
        let (_, top) = range_of(nodes, &self.totals);
        nodes.clone().without(&nodes.below(&self.totals, top))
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

    pub(crate) fn top(&self, nodes: &NodeSet, count: usize, snapshot: &Snapshot) -> Choice {
        let mut ranked: Vec<NodeId> = nodes.iter().collect();
        ranked.sort_by_key(|node| Reverse(self.totals[node.index()]));
        let leaders = self.leaders(ranked.into_iter().take(count), snapshot);
        Choice { feasible: nodes.len(), tied: self.winners(nodes).len(), leaders }
    }
}
