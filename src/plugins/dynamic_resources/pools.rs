//! The cluster's devices by pool and by node, and which claims have them.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::amount::Amount;
use super::claim::{Allocated, Allocation};
use super::device::Device;
use super::reach::Reach;
use super::slice::{PoolKey, Slice};
use crate::{Node, NodeId, NodeSet, Snapshot, Symbol, Uid};

/// With more changes than this between two questions, all nodes count as changed.
const MOST_CHANGES_LISTED: usize = 4096;

/// One device of one claim's allocation.
pub(super) struct Use {
    pub claim: Uid,
    allocation: Rc<Allocation>,
    position: usize,
}

impl Use {
    fn result(&self) -> &Allocated {
        &self.allocation.results[self.position]
    }
}

/// It lasts while it has a slice or an allocated device, since a driver that restarts may drop its slices.
#[derive(Default)]
pub(super) struct Pool {
    slices: Vec<Rc<Slice>>,
    layout: OnceCell<Layout>,
    /// By device. Admin access is no use.
    uses: HashMap<Symbol, SmallVec<[Use; 1]>>,
}

/// What follows from a pool's slices.
#[derive(Default)]
pub(super) struct Layout {
    pub generation: i64,
    pub is_complete: bool,
    pub duplicate: Option<Symbol>,
    pub has_binding_conditions: bool,
    /// By name, the position of each device's slice and its own position there.
    devices: HashMap<Symbol, (u32, u32)>,
    counters: Vec<Amount>,
    /// What each device takes of `counters`. A device is left out if that cannot be known.
    draws: HashMap<Symbol, Vec<(usize, Amount)>>,
}

impl Layout {
    fn of(slices: &[Rc<Slice>]) -> Self {
        let generation = slices.iter().map(|slice| slice.generation).max().unwrap_or(0);
        let current = || (0..).zip(slices).filter(|(_, slice)| slice.generation == generation);
        let count = current().count();
        let mut layout = Self {
            generation,
            is_complete: current().all(|(_, slice)| slice.slices_in_pool == count),
            has_binding_conditions: current().any(|(_, slice)| slice.has_binding_conditions),
            ..Self::default()
        };
        // A counter is looked for in the device's own slice, where 1.34 has it, and then in the whole pool.
        let mut positions = HashMap::default();
        for (at, slice) in current() {
            for (set, name, size) in &slice.counters {
                positions.insert((Some(at), set, name), layout.counters.len());
                if layout.is_complete {
                    positions.entry((None, set, name)).or_insert(layout.counters.len());
                }
                layout.counters.push(*size);
            }
        }
        for (at, slice) in current() {
            for (position, device) in (0..).zip(&slice.devices) {
                if layout.devices.insert(device.name.clone(), (at, position)).is_some() {
                    layout.duplicate.get_or_insert_with(|| device.name.clone());
                }
                let draws = device.consumes.iter().map(|(set, name, amount)| {
                    let counter =
                        [Some(at), None].into_iter().find_map(|at| positions.get(&(at, set, name)))?;
                    Some((*counter, *amount))
                });
                let draws = draws.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
                layout.draws.extend(draws.map(|draws| (device.name.clone(), draws)));
            }
        }
        layout
    }

    /// `None` if the device needs a counter that the pool does not show.
    pub(super) fn draws(&self, device: &Device) -> Option<&[(usize, Amount)]> {
        if device.consumes.is_empty() { Some(&[]) } else { self.draws.get(&device.name).map(Vec::as_slice) }
    }
}

impl Pool {
    pub(super) fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Layout::of(&self.slices))
    }

    fn device(&self, name: &Symbol) -> Option<&Device> {
        let (slice, position) = *self.layout().devices.get(name)?;
        Some(&self.slices[slice as usize].devices[position as usize])
    }

    pub(super) fn uses(&self, device: &Symbol) -> &[Use] {
        self.uses.get(device).map_or(&[], SmallVec::as_slice)
    }

    /// Whether some claim has the device all to itself.
    pub(super) fn is_taken(&self, device: &Device) -> bool {
        let is_whole = |it: &Use| it.result().share_id.is_none() || !device.facts.allows_multiple_allocations;
        self.uses(&device.name).iter().any(is_whole)
    }

    /// What the shares of a device leave of each of its capacities.
    pub(super) fn capacity_left(&self, device: &Device, counts_uses: bool) -> Vec<Amount> {
        let uses = self.uses(&device.name).iter().filter(|_| counts_uses);
        let taken = |name: &Symbol| {
            uses.clone()
                .filter_map(|it| it.result().consumed_capacity.get(name).copied())
                .fold(Amount(0), Amount::plus)
        };
        device.facts.capacity.iter().map(|(name, capacity)| capacity.value.minus(taken(name))).collect()
    }

    pub(super) fn counters_left(&self, counts_uses: bool) -> Vec<Amount> {
        let (layout, mut left) = (self.layout(), self.layout().counters.clone());
        if counts_uses && !left.is_empty() {
            let draws = self.uses.keys().filter_map(|device| layout.draws.get(device)).flatten();
            draws.for_each(|(counter, amount)| left[*counter] = left[*counter].minus(*amount));
        }
        left
    }

    fn is_overcommitted(&self, name: &Symbol) -> bool {
        let (is_shared, is_short) = (self.uses(name).len() > 1, |left: &Amount| left.0 < 0);
        let Some(device) = self.device(name) else { return false };
        let is_short_of_a_counter = |draws: &[(usize, Amount)]| {
            let left = self.counters_left(true);
            draws.iter().any(|(counter, _)| is_short(&left[*counter]))
        };
        (is_shared && (self.is_taken(device) || self.capacity_left(device, true).iter().any(is_short)))
            || self.layout().draws.get(name).is_some_and(|draws| is_short_of_a_counter(draws))
    }
}

/// What has changed since the answers that are kept about nodes were last brought up to date.
#[derive(Default)]
struct Changed {
    everything: bool,
    nodes: Vec<Symbol>,
    devices: Vec<(PoolKey, Symbol)>,
}

#[derive(Default)]
pub(super) struct Pools {
    by_key: HashMap<PoolKey, Pool>,
    slices: HashMap<Uid, Rc<Slice>>,
    /// The slices that name each node.
    local: HashMap<Symbol, SmallVec<[Rc<Slice>; 1]>>,
    /// Those with a selector or for all nodes, each with the nodes that it reaches.
    attached: BTreeMap<Uid, (Rc<Slice>, OnceCell<NodeSet>)>,
    changed: RefCell<Changed>,
}

fn nodes_of(slice: &Slice, snapshot: &Snapshot) -> NodeSet {
    let mut nodes = NodeSet::default();
    slice.reaches.iter().for_each(|reach| nodes.add_all(&reach.nodes(snapshot)));
    nodes
}

impl Pools {
    pub(super) fn slice(&self, uid: &Uid) -> Option<&Rc<Slice>> {
        self.slices.get(uid)
    }

    pub(super) fn set_slice(&mut self, uid: &Uid, slice: Option<Slice>) {
        if let Some(old) = self.slices.remove(uid) {
            self.index(&old, false);
        }
        if let Some(new) = slice.map(Rc::new) {
            self.index(&new, true);
            self.slices.insert(uid.clone(), new);
        }
    }

    fn index(&mut self, slice: &Rc<Slice>, is_there: bool) {
        let is_another = |other: &Rc<Slice>| !Rc::ptr_eq(other, slice);
        let pool = self.by_key.entry(slice.pool.clone()).or_default();
        pool.slices.retain(is_another);
        pool.slices.extend(is_there.then(|| Rc::clone(slice)));
        // One slice can make the pool's others complete, invalid or out of date.
        let was_read = pool.layout.take().is_some();
        let changed = self.changed.get_mut();
        pool.slices.iter().filter(|_| was_read).chain([slice]).flat_map(|it| &it.reaches).for_each(|reach| {
            match reach {
                Reach::Node(name) => changed.note(|it| it.nodes.push(name.clone())),
                Reach::Nowhere => {}
                Reach::Everywhere | Reach::Selected(_) => changed.everything = true,
            }
        });
        self.drop_if_unused(&slice.pool);
        if slice.reaches.iter().any(|reach| matches!(reach, Reach::Everywhere | Reach::Selected(_))) {
            self.attached.remove(&slice.key.1);
            return self
                .attached
                .extend(is_there.then(|| (slice.key.1.clone(), (Rc::clone(slice), OnceCell::new()))));
        }
        for reach in &slice.reaches {
            let Reach::Node(name) = reach else { continue };
            let slices = self.local.entry(name.clone()).or_default();
            slices.retain(|other| is_another(other));
            slices.extend(is_there.then(|| Rc::clone(slice)));
            if slices.is_empty() {
                self.local.remove(name);
            }
        }
    }

    fn drop_if_unused(&mut self, key: &PoolKey) {
        if self.by_key.get(key).is_some_and(|pool| pool.slices.is_empty() && pool.uses.is_empty()) {
            self.by_key.remove(key);
        }
    }

    /// Counts a claim's devices as in use, or no longer.
    pub(super) fn count(&mut self, claim: &Uid, allocation: &Rc<Allocation>, is_in_use: bool) {
        for (position, result) in allocation.results.iter().enumerate().filter(|(_, it)| !it.admin_access) {
            let (key, device) = (result.pool(), &result.device);
            let uses = &mut self.by_key.entry(key.clone()).or_default().uses;
            if is_in_use {
                uses.entry(device.clone()).or_default().push(Use {
                    claim: claim.clone(),
                    allocation: Rc::clone(allocation),
                    position,
                });
            } else if let Some(of_device) = uses.get_mut(device) {
                of_device.retain(|it| it.claim != *claim);
                if of_device.is_empty() {
                    uses.remove(device);
                }
            }
            self.drop_if_unused(&key);
            self.changed.get_mut().note(|it| it.devices.push((key, device.clone())));
        }
    }

    /// A device of the allocation that is given out beyond what it has, as another scheduler may have caused.
    pub(super) fn overcommitted<'a>(&self, allocation: &'a Allocation) -> Option<&'a Allocated> {
        let mut results = allocation.results.iter().filter(|it| !it.admin_access);
        results.find(|it| self.by_key.get(&it.pool()).is_some_and(|pool| pool.is_overcommitted(&it.device)))
    }

    /// The current slices that reach a node, in the order in which their devices are tried.
    pub(super) fn on(&self, (id, node): (NodeId, &Node), snapshot: &Snapshot) -> Vec<(&Pool, &Slice)> {
        let attached = self
            .attached
            .values()
            .filter(|(slice, nodes)| nodes.get_or_init(|| nodes_of(slice, snapshot)).contains(id));
        let slices = self.local.get(&node.name).into_iter().flatten().chain(attached.map(|(slice, _)| slice));
        let mut all: Vec<_> = slices.filter_map(|slice| self.if_current(slice)).collect();
        // Devices that are ready at once come first.
        all.sort_by_key(|(pool, it)| {
            (pool.layout().has_binding_conditions, &it.pool, it.has_binding_conditions, &it.key)
        });
        all
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&Pool, &Slice)> {
        self.slices.values().filter_map(|slice| self.if_current(slice))
    }

    fn if_current<'a>(&'a self, slice: &'a Slice) -> Option<(&'a Pool, &'a Slice)> {
        self.by_key
            .get(&slice.pool)
            .filter(|pool| pool.layout().generation == slice.generation)
            .map(|pool| (pool, slice))
    }

    /// A node has joined or left, or has other labels.
    pub(super) fn node_changed(&mut self, name: &Symbol) {
        self.attached.values_mut().for_each(|(_, nodes)| drop(nodes.take()));
        self.changed.get_mut().note(|it| it.nodes.push(name.clone()));
    }

    pub(super) fn everything_changed(&mut self) {
        self.changed.get_mut().everything = true;
    }

    /// The nodes whose devices have changed since the last call. `None` is all of them.
    pub(super) fn take_changed(&self, snapshot: &Snapshot) -> Option<NodeSet> {
        let Changed { everything: false, nodes, devices } = self.changed.take() else { return None };
        let mut changed: NodeSet = nodes.iter().filter_map(|name| snapshot.node_named(name)).collect();
        for (pool, device) in
            devices.iter().filter_map(|(key, name)| self.by_key.get(key).map(|pool| (pool, name)))
        {
            match pool.device(device) {
                Some(device) if device.consumes.is_empty() => changed.add_all(&device.reach.nodes(snapshot)),
                Some(_) => pool.slices.iter().for_each(|slice| changed.add_all(&nodes_of(slice, snapshot))),
                None => {}
            }
        }
        Some(changed)
    }
}

impl Changed {
    fn note(&mut self, add: impl FnOnce(&mut Self)) {
        if self.everything || self.nodes.len() + self.devices.len() >= MOST_CHANGES_LISTED {
            *self = Self { everything: true, ..Self::default() };
        } else {
            add(self);
        }
    }
}
