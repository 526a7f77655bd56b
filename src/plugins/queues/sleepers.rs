//! One queue's work that has been turned back, filed so that waking it costs nothing for each pod.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::work::{Place, WorkId};
use crate::{GangId, PodSpec, Shared};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Sort {
    /// Whether its queue refused it. Otherwise it found no nodes.
    pub is_refused: bool,
    pub spec: Shared<PodSpec>,
    pub gang: Option<GangId>,
}

/// The first of a sort stands for the rest, and brings the next once it has been tried.
#[derive(Default)]
pub(super) struct Sleepers {
    by_sort: HashMap<Sort, BTreeSet<(Place, WorkId)>>,
    filed: HashMap<WorkId, (Sort, Place)>,
}

impl Sleepers {
    pub(super) fn insert(&mut self, id: &WorkId, sort: Sort, place: Place) {
        self.remove(id);
        self.by_sort.entry(sort.clone()).or_default().insert((place, id.clone()));
        self.filed.insert(id.clone(), (sort, place));
    }

    pub(super) fn remove(&mut self, id: &WorkId) {
        if let Some((sort, place)) = self.filed.remove(id)
            && self
                .by_sort
                .get_mut(&sort)
                .is_some_and(|all| all.remove(&(place, id.clone())) && all.is_empty())
        {
            self.by_sort.remove(&sort);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.filed.is_empty()
    }

    /// In no fixed order.
    pub(super) fn firsts(&self) -> impl Iterator<Item = (&Sort, &WorkId)> {
        self.by_sort.iter().filter_map(|(sort, all)| Some((sort, &all.first()?.1)))
    }
}
