//! The pods that take room on a node, found by UID or by label.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slab::Slab;

use crate::model::{NodeId, Pod, Selector, Symbol, Uid};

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

#[derive(Debug, Default)]
pub(super) struct PodTable {
    placed: Slab<Placed>,
    slots: HashMap<Uid, PodSlot>,
    by_label: HashMap<(Symbol, Symbol), Holders>,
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
        for label in placed.pod.labels.iter() {
            match self.by_label.entry(label.clone()) {
                Entry::Occupied(holders) => holders.into_mut().insert(slot),
                Entry::Vacant(vacant) => drop(vacant.insert(Holders::One(slot))),
            }
        }
        self.placed.insert(placed);
        slot
    }

    pub(super) fn remove(&mut self, uid: &Uid) -> Option<(PodSlot, Placed)> {
        let slot = self.slots.remove(uid)?;
        let placed = self.placed.remove(slot as usize);
        for label in placed.pod.labels.iter() {
            if self.by_label.get_mut(label).is_some_and(|holders| holders.remove(slot)) {
                self.by_label.remove(label);
            }
        }
        Some((slot, placed))
    }

    /// A superset of the selector's matches: the holders of its rarest label, or failing that all pods.
    pub(super) fn candidates(&self, selector: &Selector) -> Vec<&Placed> {
        let holders_of = |(key, values): (&Symbol, &[Symbol])| -> Vec<&Holders> {
            values.iter().filter_map(|value| self.by_label.get(&(key.clone(), value.clone()))).collect()
        };
        let size = |lists: &Vec<&Holders>| lists.iter().map(|holders| holders.len()).sum::<usize>();
        match selector.anchors().map(holders_of).min_by_key(size) {
            Some(lists) => lists.into_iter().flat_map(Holders::iter).map(|slot| self.at(slot)).collect(),
            None => self.iter().collect(),
        }
    }

    #[cfg(test)]
    pub(super) fn labels(&self) -> impl Iterator<Item = (&(Symbol, Symbol), usize)> {
        self.by_label.iter().map(|(label, holders)| (label, holders.len()))
    }
}
