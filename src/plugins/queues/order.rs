//! Whose turn it is: among siblings, from the root down.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use super::amounts::Amounts;
use super::tree::{ROOT, Tree};
use crate::{Moment, Symbol, Uid};

/// Past use drifts, so the keys of queues that have not changed are worked out again this often.
const KEYS_LAST_FOR: Duration = Duration::from_secs(10);

/// The lowest goes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    is_whole: bool,
    borrows: bool,
    priority: Reverse<i32>,
    /// 0 unless it borrows.
    past_use: u64,
    load: u64,
    name: Symbol,
}

/// The work that would go next in a queue.
#[derive(Clone)]
pub(super) struct Head {
    pub wanted: Amounts,
    /// A half-bound gang goes first.
    pub is_broken: bool,
}

#[derive(Default)]
struct Entry {
    /// Its key among its siblings, while it has work that is ready.
    next: Option<(Key, Head)>,
    children: BTreeSet<(Key, usize)>,
}

#[derive(Default)]
pub(super) struct Order {
    /// By queue: the first of its pods that is ready to be tried.
    pub heads: HashMap<Symbol, Uid>,
    /// The queues whose keys are out of date.
    pub unranked: BTreeSet<usize>,
    /// Parallel to the tree's queues. While it is empty, all keys are out of date.
    entries: Vec<Entry>,
    ranked_at: Moment,
}

/// Past use for each unit of weight, as a number that sorts alike.
pub(super) fn weighted_past_use(tree: &Tree, queue: usize, now: Moment, half_life: f64) -> u64 {
    (tree.queues[queue].past_use.at(now, half_life) / tree.queues[queue].terms.weight).to_bits()
}

impl Order {
    pub(super) fn reset(&mut self) {
        self.entries.clear();
        self.unranked.clear();
    }

    pub(super) fn next(
        &mut self,
        tree: &Tree,
        now: Moment,
        half_life: f64,
        head_of: impl Fn(&Uid) -> Option<Head>,
    ) -> Option<usize> {
        if self.entries.is_empty() || now.since(self.ranked_at) > KEYS_LAST_FOR {
            self.entries = tree.queues.iter().map(|_| Entry::default()).collect();
            (self.unranked, self.ranked_at) =
                (self.heads.keys().filter_map(|name| tree.find(name)).collect(), now);
        }
        // Children come after their parents in the tree, so each is ranked before its parent.
        while let Some(position) = self.unranked.pop_last() {
            let (queue, entry) = (&tree.queues[position], &self.entries[position]);
            let Some(parent) = queue.parent else { continue };
            let head = match entry.children.first() {
                Some((_, child)) => self.entries[*child].next.as_ref().map(|(_, head)| head.clone()),
                None => self.heads.get(&queue.name).and_then(&head_of),
            };
            let next = head.map(|head| {
                let borrows = !queue.has_share_for(&head.wanted);
                let past_use = if borrows { weighted_past_use(tree, position, now, half_life) } else { 0 };
                let (priority, name) = (Reverse(queue.terms.priority), queue.name.clone());
                (
                    Key { is_whole: !head.is_broken, borrows, priority, past_use, load: queue.load(), name },
                    head,
                )
            });
            let key = next.as_ref().map(|(key, _)| (key.clone(), position));
            if let Some((old, _)) = std::mem::replace(&mut self.entries[position].next, next) {
                self.entries[parent].children.remove(&(old, position));
            }
            self.entries[parent].children.extend(key);
            self.unranked.insert(parent);
        }
        let firsts = std::iter::successors(Some(ROOT), |queue| {
            self.entries[*queue].children.first().map(|(_, child)| *child)
        });
        firsts.last().filter(|queue| *queue != ROOT)
    }
}
