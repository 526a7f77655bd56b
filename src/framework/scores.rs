//! One plugin's scores.

use crate::cache::{NodeGroup, NodeSet, vectorised};
use crate::model::NodeId;

/// The best score that a plugin can give.
pub const MAX_SCORE: i64 = 100;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Most plugins have no opinion on most pods, and then no column is touched.
    Uniform(i64),
    Raw,
    Finished,
}

/// One plugin's score for each feasible node.
pub struct Scores<'a> {
    nodes: &'a NodeSet,
    form: Form,
    // Both are indexed by node id. The places of other nodes hold anything.
    raw: &'a mut Vec<i64>,
    /// Scores that are known to be in range, which makes adding them up eight times less to read.
    finished: &'a mut Vec<u8>,
}

fn valid(score: i64) -> Option<u8> {
    (0..=MAX_SCORE).contains(&score).then_some(score as u8)
}

impl<'a> Scores<'a> {
    pub(super) fn new(nodes: &'a NodeSet, raw: &'a mut Vec<i64>, finished: &'a mut Vec<u8>) -> Self {
        Self { nodes, form: Form::Uniform(0), raw, finished }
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

    /// Adds to the score of each of these nodes. The sums must not overflow.
    pub fn add_to_all(&mut self, nodes: &NodeSet, amount: i64) {
        if !self.nodes.meets(nodes) {
            return;
        }
        let (scored, column) = (self.nodes, self.column());
        vectorised(
            #[inline(always)]
            || {
                for block in scored.blocks().map(|block| nodes.block(block.index)) {
                    for (lane, score) in block.of_mut(column).iter_mut().enumerate() {
                        *score = score.wrapping_add(block.choose(lane, amount, 0));
                    }
                }
            },
        );
    }

    pub(crate) fn add_to_group(&mut self, group: &NodeGroup, amount: i64) {
        match group {
            NodeGroup::Few(nodes) => nodes.iter().for_each(|node| self.add(*node, amount)),
            NodeGroup::Many(nodes) => self.add_to_all(nodes, amount),
        }
    }

    /// The lowest score and the highest.
    pub fn range(&self) -> (i64, i64) {
        match self.form {
            Form::Uniform(score) => (score, score),
            Form::Raw => range_of(self.nodes, self.raw),
            Form::Finished => {
                let scores = self.nodes.iter().map(|node| i64::from(self.finished[node.index()]));
                scores.fold((i64::MAX, i64::MIN), |(low, high), score| (low.min(score), high.max(score)))
            }
        }
    }

    /// Replaces each score by a function of it. Nodes with equal scores may share one call.
    pub fn rescale(&mut self, scale: impl Fn(i64) -> i64) {
        self.rescale_within(self.range(), scale);
    }

    /// As `rescale`, for a caller that has the range already. Scores outside it become 0.
    pub fn rescale_within(&mut self, (low, high): (i64, i64), scale: impl Fn(i64) -> i64) {
        const LARGEST_TABLE: u64 = 512;
        if let Form::Uniform(score) = &mut self.form {
            return *score = scale(*score);
        }
        // Scaling divides, and a lookup is several times cheaper.
        let table =
            (low.abs_diff(high) < LARGEST_TABLE).then(|| (low..=high).map(|raw| valid(scale(raw))).collect());
        let (nodes, values) = (self.nodes, self.column());
        if let Some::<Vec<u8>>(table) = table.flatten() {
            let look_up = |raw: &i64| table.get(raw.wrapping_sub(low) as usize).copied().unwrap_or(0);
            self.finished.clear();
            self.finished.extend(self.raw.iter().map(look_up));
            self.form = Form::Finished;
        } else {
            for node in nodes.iter() {
                let value = &mut values[node.index()];
                *value = if (low..=high).contains(value) { scale(*value) } else { 0 };
            }
        }
    }

    /// The scores as a column of whole blocks, indexed by node id.
    pub(crate) fn column(&mut self) -> &mut [i64] {
        match std::mem::replace(&mut self.form, Form::Raw) {
            Form::Uniform(score) => {
                self.raw.clear();
                self.raw.resize(self.nodes.width(), score);
            }
            Form::Finished => *self.raw = self.finished.iter().copied().map(i64::from).collect(),
            Form::Raw => {}
        }
        self.raw
    }

    /// Takes a column of scores that are all in range, in place of any so far.
    pub(crate) fn set_finished(&mut self, column: &[u8]) {
        column.clone_into(self.finished);
        self.form = Form::Finished;
    }

    /// The score that all nodes share, or `None` if each has its own in `finished`. The error is a score
    /// that is out of range.
    pub(super) fn finish(self) -> Result<Option<u8>, i64> {
        match self.form {
            Form::Uniform(score) => return valid(score).map(Some).ok_or(score),
            Form::Finished => return Ok(None),
            Form::Raw => {}
        }
        if let Some(node) = self.nodes.having(self.raw, |score| valid(score).is_none()).nth(0) {
            return Err(self.raw[node.index()]);
        }
        self.finished.clear();
        self.finished.extend(self.raw.iter().map(|score| *score as u8));
        Ok(None)
    }
}

/// The least and the greatest of these nodes' values.
pub(crate) fn range_of(nodes: &NodeSet, values: &[i64]) -> (i64, i64) {
    vectorised(
        #[inline(always)]
        || {
            let (mut low, mut high) = (i64::MAX, i64::MIN);
            for block in nodes.blocks() {
                for (lane, value) in block.of(values).iter().enumerate() {
                    low = low.min(block.choose(lane, *value, i64::MAX));
                    high = high.max(block.choose(lane, *value, i64::MIN));
                }
            }
            (low, high)
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finished(score: impl FnOnce(&mut Scores)) -> Result<Vec<u8>, i64> {
        let nodes: NodeSet = [1, 2, 70].map(NodeId::at).into_iter().collect();
        let (mut raw, mut finished) = (vec![-1; 3], vec![255; 200]);
        let mut scores = Scores::new(&nodes, &mut raw, &mut finished);
        score(&mut scores);
        let uniform = scores.finish()?;
        Ok(nodes.iter().map(|node| uniform.unwrap_or_else(|| finished[node.index()])).collect())
    }

    #[test]
    fn rescaled_scores_can_be_read_and_changed_again() {
        let scores = finished(|scores| {
            scores.set_each(|node| node.index() as i64);
            scores.rescale(|score| score + 10);
            assert_eq!(scores.range(), (11, 80));
            scores.rescale(|score| score * 1_000);
            scores.rescale(|score| score / 1_000);
            scores.rescale(|score| score - 1);
            scores.add(NodeId::at(2), 5);
        });
        assert_eq!(scores, Ok(vec![10, 16, 79]));
    }

    #[test]
    fn only_the_scored_nodes_have_to_be_in_range() {
        let others: NodeSet = [0, 2, 500].map(NodeId::at).into_iter().collect();
        assert_eq!(finished(|scores| scores.add_to_all(&others, 356)), Err(356));
        assert_eq!(finished(|scores| scores.rescale(|_| -1)), Err(-1));
        let scores = finished(|scores| {
            scores.add_to_all(&others, 356);
            scores.add(NodeId::at(2), -300);
        });
        assert_eq!(scores, Ok(vec![0, 56, 0]));
    }
}
