//! A set of nodes that is as likely to be tiny as large.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::NodeSet;
use crate::model::NodeId;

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

    pub(crate) fn insert(&mut self, node: NodeId) {
        match self {
            Self::Few(nodes) if nodes.len() < Self::MOST_LISTED => nodes.push(node),
            Self::Few(nodes) => *self = Self::Many(nodes.iter().copied().chain([node]).collect()),
            Self::Many(nodes) => nodes.insert(node),
        }
    }

    /// Returns whether the group is now empty.
    pub(super) fn remove(&mut self, node: NodeId) -> bool {
        match self {
            Self::Few(nodes) => nodes.retain(|member| *member != node),
            Self::Many(nodes) => nodes.remove(node),
        }
        self.is_empty()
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
            Self::Many(nodes) => nodes.meets(set),
        }
    }

    pub(super) fn count_in(&self, set: &NodeSet) -> usize {
        match self {
            Self::Few(nodes) => nodes.iter().filter(|node| set.contains(**node)).count(),
            Self::Many(nodes) => nodes.count_shared(set),
        }
    }

    pub(crate) fn for_each_in(&self, set: &NodeSet, visit: impl FnMut(NodeId)) {
        match self {
            Self::Few(nodes) => nodes.iter().copied().filter(|node| set.contains(*node)).for_each(visit),
            Self::Many(nodes) => nodes.clone().and(set).iter().for_each(visit),
        }
    }

    pub(crate) fn as_set(&self) -> Cow<'_, NodeSet> {
        match self {
            Self::Few(nodes) => Cow::Owned(nodes.iter().copied().collect()),
            Self::Many(nodes) => Cow::Borrowed(nodes),
        }
    }

    pub(super) fn contains(&self, node: NodeId) -> bool {
        match self {
            Self::Few(nodes) => nodes.contains(&node),
            Self::Many(nodes) => nodes.contains(node),
        }
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Few(nodes) => nodes.len(),
            Self::Many(nodes) => nodes.len(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Few(nodes) => nodes.is_empty(),
            Self::Many(nodes) => nodes.is_empty(),
        }
    }

    pub(crate) fn for_each(&self, visit: impl FnMut(NodeId)) {
        match self {
            Self::Few(nodes) => nodes.iter().copied().for_each(visit),
            Self::Many(nodes) => nodes.iter().for_each(visit),
        }
    }
}
