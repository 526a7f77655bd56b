//! The latest changes, which another scheduler may not have seen when it decided.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::cache::FollowSnapshot;
use crate::model::{Change, Moment, Node, Symbol};

const MOST_CHANGES: usize = 16_384;
const MOST_NODE_VERSIONS: usize = 4_096;

#[derive(Default)]
pub(super) struct History {
    changes: VecDeque<(Moment, Change)>,
    /// Each with the time at which it ceased to hold.
    node_versions: VecDeque<(Moment, Arc<Node>)>,
}

fn push<T>(log: &mut VecDeque<T>, entry: T, most: usize) {
    if log.len() == most {
        log.pop_front();
    }
    log.push_back(entry);
}

fn since<T>(log: &VecDeque<(Moment, T)>, start: Moment) -> impl Iterator<Item = &T> {
    log.iter().rev().take_while(move |(at, _)| *at >= start).map(|(_, entry)| entry)
}

impl History {
    pub(super) fn node_replaced(&mut self, old: Arc<Node>, now: Moment) {
        push(&mut self.node_versions, (now, old), MOST_NODE_VERSIONS);
    }

    pub(super) fn versions_of(&self, node: &Symbol, start: Moment) -> Vec<Arc<Node>> {
        since(&self.node_versions, start).filter(|it| it.name == *node).cloned().collect()
    }

    pub(super) fn changes_since(&self, start: Moment) -> impl Iterator<Item = &Change> {
        since(&self.changes, start)
    }
}

impl FollowSnapshot for History {
    fn changed(&mut self, change: &Change, now: Moment) {
        push(&mut self.changes, (now, change.clone()), MOST_CHANGES);
    }
}
