//! Running counts of the placed pods that match a query, per node.
//!
//! A tally starts when a pod's cycle first asks for it, follows every later placement, and ends
//! with the last pod that asked.

use std::rc::Rc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::NodeCounts;
use super::pods::Placed;
use super::selector_index::SelectorIndex;
use crate::model::{Labels, PodQuery, Shared, Uid};

type Queries = SmallVec<[Shared<PodQuery>; 2]>;

#[derive(Debug)]
struct Tally {
    counts: Rc<NodeCounts>,
    users: usize,
}

/// The tallies that a pod had asked for, kept alive until this is given back.
#[must_use]
pub(crate) struct HeldTallies(Queries);

#[derive(Debug, Default)]
pub(super) struct Tallies {
    by_query: HashMap<Shared<PodQuery>, Tally>,
    index: SelectorIndex<Shared<PodQuery>>,
    asked_by: HashMap<Uid, Queries>,
}

impl Tallies {
    pub(super) fn get(
        &mut self,
        user: &Uid,
        query: &Shared<PodQuery>,
        count: impl FnOnce() -> NodeCounts,
    ) -> Rc<NodeCounts> {
        let tally = self.by_query.entry(query.clone()).or_insert_with(|| {
            self.index.insert(query.namespaces(), &query.selector, query.clone());
            Tally { counts: Rc::new(count()), users: 0 }
        });
        let asked = self.asked_by.entry(user.clone()).or_default();
        if !asked.contains(query) {
            asked.push(query.clone());
            tally.users += 1;
        }
        Rc::clone(&tally.counts)
    }

    pub(super) fn take_from(&mut self, user: &Uid) -> HeldTallies {
        HeldTallies(self.asked_by.remove(user).unwrap_or_default())
    }

    pub(super) fn release(&mut self, held: HeldTallies) {
        for query in held.0 {
            let Some(tally) = self.by_query.get_mut(&query) else { continue };
            tally.users -= 1;
            if tally.users == 0 {
                self.by_query.remove(&query);
                self.index.remove(query.namespaces(), &query.selector, |other| *other == query);
            }
        }
    }

    /// Counts a pod in, or with a `sign` of -1 out.
    pub(super) fn count(&mut self, placed: &Placed, namespace_labels: &Labels, sign: i64) {
        for query in self.index.candidates(&placed.pod) {
            if query.matches(&placed.pod, namespace_labels)
                && let Some(tally) = self.by_query.get_mut(query)
            {
                Rc::make_mut(&mut tally.counts).add(placed.node, sign);
            }
        }
    }

    pub(super) fn recount_by_namespace_labels(&mut self, count: impl Fn(&PodQuery) -> NodeCounts) {
        for (query, tally) in self.by_query.iter_mut().filter(|(query, _)| query.reads_namespace_labels()) {
            tally.counts = Rc::new(count(query));
        }
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.by_query.is_empty() && self.index.is_empty() && self.asked_by.is_empty()
    }
}
