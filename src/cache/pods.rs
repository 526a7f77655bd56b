//! The pods that take room on a node, found by UID, by label or by namespace.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slab::Slab;

use crate::model::{NodeId, Pod, PodQuery, Symbol, Uid};

pub(super) type PodSlot = u32;

#[derive(Clone, Debug)]
pub(crate) struct Placed {
    pub pod: Arc<Pod>,
    pub node: NodeId,
}

/// The pods with one label. Many labels name a single pod, and those allocate nothing.
#[derive(Debug)]
enum Holders {
    One(PodSlot),
    Several(Box<HashSet<PodSlot>>),
}

impl Holders {
    fn insert(&mut self, slot: PodSlot) {
        match self {
            Self::One(first) => *self = Self::Several(Box::new([*first, slot].into_iter().collect())),
            Self::Several(slots) => drop(slots.insert(slot)),
        }
    }

    /// Returns whether none is left.
    fn remove(&mut self, slot: PodSlot) -> bool {
        match self {
            Self::One(_) => true,
            Self::Several(slots) => slots.remove(&slot) && slots.is_empty(),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Several(slots) => slots.len(),
        }
    }

    fn iter(&self) -> impl Iterator<Item = PodSlot> {
        let (one, several) = match self {
            Self::One(slot) => (Some(*slot), None),
            Self::Several(slots) => (None, Some(slots.iter().copied())),
        };
        one.into_iter().chain(several.into_iter().flatten())
    }
}

fn enter<K: Clone + Eq + Hash>(index: &mut HashMap<K, Holders>, key: &K, slot: PodSlot) {
    match index.get_mut(key) {
        Some(holders) => holders.insert(slot),
        None => drop(index.insert(key.clone(), Holders::One(slot))),
    }
}

fn take_out<K: Eq + Hash>(index: &mut HashMap<K, Holders>, key: &K, slot: PodSlot) {
    if index.get_mut(key).is_some_and(|holders| holders.remove(slot)) {
        index.remove(key);
    }
}

#[derive(Debug, Default)]
pub(super) struct PodTable {
    placed: Slab<Placed>,
    slots: HashMap<Uid, PodSlot>,
    by_label: HashMap<(Symbol, Symbol), Holders>,
    by_namespace: HashMap<Symbol, Holders>,
}

impl PodTable {
    pub(super) fn len(&self) -> usize {
        self.placed.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Placed> {
        self.placed.iter().map(|(_, placed)| placed)
    }

    pub(super) fn at(&self, slot: PodSlot) -> &Placed {
        &self.placed[slot as usize]
    }

    pub(super) fn get(&self, uid: &Uid) -> Option<&Placed> {
        self.slots.get(uid).map(|slot| self.at(*slot))
    }

    /// Swaps in a version of a pod that has the same labels.
    pub(super) fn refresh(&mut self, pod: Arc<Pod>) {
        // Keyed afresh, so that the old version's UID is freed with it.
        if let Some(slot) = self.slots.remove(&pod.uid) {
            self.slots.insert(pod.uid.clone(), slot);
            self.placed[slot as usize].pod = pod;
        }
    }

    pub(super) fn insert(&mut self, placed: Placed) -> PodSlot {
        let slot = self.placed.vacant_key() as PodSlot;
        self.slots.insert(placed.pod.uid.clone(), slot);
        placed.pod.labels.iter().for_each(|label| enter(&mut self.by_label, label, slot));
        enter(&mut self.by_namespace, &placed.pod.namespace, slot);
        self.placed.insert(placed);
        slot
    }

    pub(super) fn remove(&mut self, uid: &Uid) -> Option<(PodSlot, Placed)> {
        let slot = self.slots.remove(uid)?;
        let placed = self.placed.remove(slot as usize);
        placed.pod.labels.iter().for_each(|label| take_out(&mut self.by_label, label, slot));
        take_out(&mut self.by_namespace, &placed.pod.namespace, slot);
        Some((slot, placed))
    }

    /// A superset of the query's matches: the pods with its rarest label or in its namespaces, or else all.
    pub(super) fn candidates(&self, query: &PodQuery) -> Vec<&Placed> {
        let holders_of = |(key, values): (&Symbol, &[Symbol])| -> Vec<&Holders> {
            values.iter().filter_map(|value| self.by_label.get(&(key.clone(), value.clone()))).collect()
        };
        let size = |lists: &Vec<&Holders>| lists.iter().map(|holders| holders.len()).sum::<usize>();
        let in_namespaces = query.namespaces().map(|names| {
            BTreeSet::from_iter(names).into_iter().filter_map(|name| self.by_namespace.get(name)).collect()
        });
        match query.selector.anchors().map(holders_of).chain(in_namespaces).min_by_key(size) {
            Some(lists) => lists.into_iter().flat_map(Holders::iter).map(|slot| self.at(slot)).collect(),
            None => self.iter().collect(),
        }
    }

    #[cfg(test)]
    pub(super) fn labels(&self) -> impl Iterator<Item = (&(Symbol, Symbol), usize)> {
        self.by_label.iter().map(|(label, holders)| (label, holders.len()))
    }
}
