//! One class's volumes that are neither bound, promised nor being deleted, arranged so that a pod looks at about one of them for each node.

use std::cell::{Ref, RefCell};
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::{PersistentVolume, Terms};
use crate::cache::{NodeGroup, Snapshot};
use crate::model::{NodeId, NodeTerm, Shared, Symbol};

/// A value that follows from the nodes and their labels, and is worked out again when those change.
#[derive(Default)]
pub(crate) struct ByNodeLabels<T>(RefCell<(Option<u64>, T)>);

impl<T> ByNodeLabels<T> {
    pub(crate) fn get(&self, snapshot: &Snapshot, make: impl FnOnce() -> T) -> Ref<'_, T> {
        let version = Some(snapshot.node_labels_version());
        if self.0.borrow().0 != version {
            self.0.replace((version, make()));
        }
        Ref::map(self.0.borrow(), |(_, value)| value)
    }
}

/// It is no part of its owner's value.
impl<T> PartialEq for ByNodeLabels<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Nodes that reach the same volumes.
pub(super) struct Area {
    pub nodes: NodeGroup,
    /// Keys of `FreeVolumes::alike`.
    pub reaches: SmallVec<[usize; 2]>,
}

/// It repeats what every search reads of the volume, which saves a cache miss on each node.
pub(super) struct Free {
    pub capacity: i64,
    pub terms: Shared<Terms>,
    pub volume: Arc<PersistentVolume>,
}

impl Free {
    pub(super) fn order(&self) -> (i64, &Symbol) {
        (self.capacity, &self.volume.id.name)
    }
}

#[derive(Default)]
pub(super) struct FreeVolumes {
    /// The volumes that share a node affinity, each list by capacity and then by name.
    pub alike: Slab<Vec<Free>>,
    by_affinity: HashMap<Option<Vec<NodeTerm>>, usize>,
    areas: ByNodeLabels<Vec<Area>>,
    count: usize,
}

fn position_in(list: &[Free], volume: &PersistentVolume) -> Result<usize, usize> {
    list.binary_search_by_key(&(volume.capacity, &volume.id.name), Free::order)
}

impl FreeVolumes {
    pub(super) fn insert(&mut self, volume: &Arc<PersistentVolume>) {
        let key = *self.by_affinity.entry(volume.affinity.clone()).or_insert_with(|| {
            self.areas = ByNodeLabels::default();
            self.alike.insert(Vec::new())
        });
        let list = &mut self.alike[key];
        if let Err(position) = position_in(list, volume) {
            list.insert(
                position,
                Free { capacity: volume.capacity, terms: volume.terms.clone(), volume: Arc::clone(volume) },
            );
            self.count += 1;
        }
    }

    pub(super) fn remove(&mut self, volume: &PersistentVolume) {
        if let Some(list) = self.by_affinity.get(&volume.affinity).map(|key| &mut self.alike[*key])
            && let Ok(position) = position_in(list, volume)
        {
            list.remove(position);
            self.count -= 1;
        }
    }

    /// Dropping an empty list means finding the areas again, so they go in bulk. Returns whether no volume is left.
    pub(super) fn tidy(&mut self) -> bool {
        if self.alike.len() > 2 * self.count {
            self.alike.retain(|_, list| !list.is_empty());
            self.by_affinity.retain(|_, key| self.alike.contains(*key));
            self.areas = ByNodeLabels::default();
        }
        self.count == 0
    }

    pub(super) fn areas(&self, snapshot: &Snapshot) -> Ref<'_, Vec<Area>> {
        self.areas.get(snapshot, || {
            let mut by_node = vec![SmallVec::<[usize; 2]>::new(); snapshot.nodes().width()];
            for (affinity, key) in &self.by_affinity {
                let nodes = snapshot.matching_any(snapshot.nodes().clone(), affinity.as_deref());
                nodes.iter().for_each(|node| by_node[node.index()].push(*key));
            }
            let (mut areas, mut positions) = (Vec::new(), HashMap::default());
            for (index, reaches) in by_node.into_iter().enumerate().filter(|(_, reaches)| !reaches.is_empty())
            {
                let position = *positions.entry(reaches.clone()).or_insert_with(|| {
                    areas.push(Area { nodes: NodeGroup::default(), reaches });
                    areas.len() - 1
                });
                areas[position].nodes.insert(NodeId::at(index));
            }
            areas
        })
    }
}
