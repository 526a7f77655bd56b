//! How many pods of some sort each node has.

use smallvec::SmallVec;

use super::{NodeGroup, NodeSet};
use crate::model::NodeId;

/// Kept in binary: the nodes whose count has a 1, those whose count has a 2, a 4, and so on. A question
/// then takes a few set operations, however many pods there are.
#[derive(Clone, Debug, Default)]
pub struct NodeCounts(SmallVec<[NodeGroup; 1]>);

impl NodeCounts {
    /// Counts one more on a node, or with a `sign` of -1 one fewer.
    pub(super) fn add(&mut self, node: NodeId, sign: i64) {
        let carries = self.0.iter_mut().all(|digit| {
            let was_set = digit.contains(node);
            if was_set {
                digit.remove(node);
            } else {
                digit.insert(node);
            }
            was_set == (sign > 0)
        });
        if carries {
            self.0.push(NodeGroup::Few([node].into_iter().collect()));
        }
        while self.0.last().is_some_and(NodeGroup::is_empty) {
            self.0.pop();
        }
    }

    /// `part` must count only pods that this does. It is long subtraction, on all nodes at once.
    pub(super) fn less(&self, part: &Self) -> Self {
        let (mut rest, mut borrow) = (Self::default(), NodeSet::default());
        for (place, digit) in self.0.iter().enumerate() {
            let theirs = part.0.get(place).map(NodeGroup::as_set).unwrap_or_default();
            let (own, taken) = (digit.as_set(), borrow.clone().xor(&theirs));
            borrow = borrow.and(&theirs);
            borrow.add_all(&taken.clone().without(&own));
            rest.0.push(NodeGroup::Many(taken.xor(&own)));
        }
        while rest.0.last().is_some_and(NodeGroup::is_empty) {
            rest.0.pop();
        }
        rest
    }

    /// A node's count is the sum of the amounts whose groups hold it.
    pub(crate) fn digits(&self) -> impl Iterator<Item = (i64, &NodeGroup)> {
        self.0.iter().enumerate().map(|(place, group)| (1 << place, group))
    }

    pub(crate) fn on(&self, node: NodeId) -> i64 {
        self.digits().filter(|(_, group)| group.contains(node)).map(|(amount, _)| amount).sum()
    }

    /// The counts as a column for these nodes, indexed by node id.
    pub fn by_node(&self, nodes: &NodeSet) -> Vec<i64> {
        (0..nodes.width()).map(|index| self.on(NodeId::at(index))).collect()
    }

    /// The sum over all nodes.
    pub fn total(&self) -> i64 {
        self.digits().map(|(amount, group)| amount * group.len() as i64).sum()
    }

    /// The nodes whose count is not 0.
    pub(crate) fn occupied(&self) -> NodeSet {
        let mut nodes = NodeSet::default();
        self.0.iter().for_each(|digit| digit.add_to(&mut nodes));
        nodes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<NodeId> for NodeCounts {
    fn from_iter<I: IntoIterator<Item = NodeId>>(occurrences: I) -> Self {
        let mut counts = Self::default();
        occurrences.into_iter().for_each(|node| counts.add(node, 1));
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::random::Random;

    #[test]
    fn it_counts_as_plain_numbers_do() {
        for nodes in [1, 7, 200] {
            let (mut random, mut counts, mut plain) =
                (Random::new(1, 1), NodeCounts::default(), vec![0; nodes]);
            for step in 0..6_000 {
                let at = random.below(nodes);
                let sign =
                    if plain[at] > 0 && random.chance(if step < 3_000 { 30 } else { 70 }) { -1 } else { 1 };
                plain[at] += sign;
                counts.add(NodeId::at(at), sign);
                assert_eq!((counts.on(NodeId::at(at)), counts.total()), (plain[at], plain.iter().sum()));
                assert_eq!(counts.occupied().len(), plain.iter().filter(|count| **count > 0).count());
                assert_eq!(counts.is_empty(), counts.total() == 0);
                if step % 100 == 0 {
                    let part: Vec<i64> =
                        plain.iter().map(|count| random.below(*count as usize + 1) as i64).collect();
                    let each = part
                        .iter()
                        .enumerate()
                        .flat_map(|(at, count)| (0..*count).map(move |_| NodeId::at(at)));
                    let rest = counts.less(&each.collect());
                    assert!((0..nodes).all(|at| rest.on(NodeId::at(at)) == plain[at] - part[at]));
                    assert_eq!(rest.is_empty(), part == plain);
                }
            }
        }
    }
}
