//! Each resource as integer columns indexed by node, and the blocks of 64 nodes in which they are read.

use std::cell::{OnceCell, RefCell};

use foldhash::HashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::NodeGroup;
use super::nodes::Row;
use crate::model::{CPU, MEMORY, NodeId, PODS, PodSpec, Resources, Symbol};

/// One resource across the cluster. Values lie between 0 and the node's allocatable amount.
#[derive(Debug, Default)]
pub(crate) struct Column {
    pub allocatable: Vec<i64>,
    pub free: Vec<i64>,
    /// What is free by NodeResourcesFit's scoring requests.
    pub scoring_free: Vec<i64>,
    pub nodes_offering: usize,
}

impl Column {
    pub(crate) fn offers(&self, node: NodeId) -> bool {
        self.allocatable.get(node.index()).is_some_and(|amount| *amount > 0)
    }

    pub(crate) fn free_on(&self, node: NodeId) -> i64 {
        self.free.get(node.index()).copied().unwrap_or(0)
    }
}

/// The exact sums of one node's pods. They are wide so that removing a pod always undoes adding it.
#[derive(Debug, Default)]
pub(super) struct Usage {
    requested: SmallVec<[(Symbol, i128); 3]>,
    scoring_cpu: i128,
    scoring_memory: i128,
}

impl Usage {
    /// Adds a pod, or with a `sign` of -1 removes it.
    pub(super) fn add(&mut self, spec: &PodSpec, sign: i64) {
        let signed = |amount: i64| i128::from(amount * sign);
        for (name, amount) in spec.requests.iter().chain([(&*PODS, 1)]) {
            match self.requested.iter_mut().find(|(known, _)| known == name) {
                Some((_, total)) => *total += signed(amount),
                None => self.requested.push((name.clone(), signed(amount))),
            }
        }
        self.requested.retain(|(_, total)| *total != 0);
        self.scoring_cpu += signed(spec.scoring_placed.cpu);
        self.scoring_memory += signed(spec.scoring_placed.memory);
    }

    pub(super) fn requested(&self, resource: &Symbol) -> i128 {
        self.requested.iter().find(|(name, _)| name == resource).map_or(0, |(_, total)| *total)
    }

    fn scoring(&self, resource: &Symbol) -> i128 {
        match resource {
            resource if *resource == *CPU => self.scoring_cpu,
            resource if *resource == *MEMORY => self.scoring_memory,
            resource => self.requested(resource),
        }
    }
}

/// Nodes may each list resources of their own, and a column for each of those would take quadratic room.
const MOST_RARE_COLUMNS: usize = 64;

#[derive(Debug, Default)]
struct Offered {
    nodes: NodeGroup,
    /// Built when first asked for.
    column: OnceCell<Box<Column>>,
}

/// A column for each resource that some node offers.
#[derive(Debug, Default)]
pub(super) struct Columns {
    by_resource: HashMap<Symbol, Offered>,
    not_offered: Column,
    /// The resources with a column, of those that few nodes offer.
    rare: RefCell<Vec<Symbol>>,
    /// By block. Each goes up with any change to its block, in any column.
    pub versions: Vec<u64>,
}

impl Column {
    fn set(&mut self, node: NodeId, resource: &Symbol, amount: i64, usage: &Usage) {
        if node.index() >= self.allocatable.len() {
            for values in [&mut self.allocatable, &mut self.free, &mut self.scoring_free] {
                values.resize((node.index() + 1).next_multiple_of(BLOCK), 0);
            }
        }
        let left = |used: i128| i64::try_from(used).map_or(0, |used| (amount - used).max(0));
        let earlier = std::mem::replace(&mut self.allocatable[node.index()], amount);
        self.nodes_offering = self.nodes_offering + usize::from(amount > 0) - usize::from(earlier > 0);
        self.free[node.index()] = left(usage.requested(resource));
        self.scoring_free[node.index()] = left(usage.scoring(resource));
    }
}

impl Columns {
    pub(super) fn get(&self, resource: &Symbol, rows: &Slab<Row>) -> &Column {
        let Some(Offered { nodes, column }) = self.by_resource.get(resource) else {
            return &self.not_offered;
        };
        column.get_or_init(|| {
            let mut column = Box::<Column>::default();
            nodes.for_each(|id| {
                let Row { node, usage, .. } = &rows[id.index()];
                column.set(id, resource, node.as_ref().map_or(0, |it| it.allocatable.get(resource)), usage);
            });
            self.rare.borrow_mut().extend(matches!(nodes, NodeGroup::Few(_)).then(|| resource.clone()));
            column
        })
    }

    pub(super) fn trim(&mut self) {
        if self.rare.get_mut().len() > MOST_RARE_COLUMNS {
            for resource in self.rare.take() {
                self.by_resource.entry(resource).and_modify(|offered| drop(offered.column.take()));
            }
        }
    }

    pub(super) fn add_node(&mut self, node: NodeId, allocatable: &Resources, usage: &Usage) {
        allocatable
            .iter()
            .for_each(|(name, _)| self.by_resource.entry(name.clone()).or_default().nodes.insert(node));
        self.refresh(node, allocatable, usage);
        self.trim();
    }

    pub(super) fn remove_node(&mut self, node: NodeId, allocatable: &Resources) {
        self.touch(node);
        for (name, _) in allocatable.iter() {
            let Some(offered) = self.by_resource.get_mut(name) else { continue };
            offered
                .column
                .get_mut()
                .into_iter()
                .for_each(|column| column.set(node, name, 0, &Usage::default()));
            if offered.nodes.remove(node) {
                self.by_resource.remove(name);
            }
        }
    }

    fn touch(&mut self, node: NodeId) {
        let block = node.index() / BLOCK;
        self.versions.resize(self.versions.len().max(block + 1), 0);
        self.versions[block] += 1;
    }

    pub(super) fn refresh(&mut self, node: NodeId, allocatable: &Resources, usage: &Usage) {
        self.touch(node);
        for (name, amount) in allocatable.iter() {
            if let Some(column) = self.by_resource.get_mut(name).and_then(|it| it.column.get_mut()) {
                column.set(node, name, amount, usage);
            }
        }
    }

    #[cfg(test)]
    pub(super) fn resources(&self) -> impl Iterator<Item = &Symbol> {
        self.by_resource.keys()
    }
}

/// Columns are padded to whole blocks, so loops over a block vectorise.
pub(crate) const BLOCK: usize = usize::BITS as usize;

/// Runs `work` with the widest vector instructions that this processor has. Only what is inlined into it
/// gains, hence the `#[inline(always)]` on such closures and on what they call.
#[inline(always)]
pub(crate) fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}

/// `array::from_fn` is not reliably inlined.
#[inline(always)]
pub(crate) fn lanes<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; BLOCK] {
    let mut values = [T::default(); BLOCK];
    for (lane, place) in values.iter_mut().enumerate() {
        *place = value(lane);
    }
    values
}

/// A block of node ids and which of them are in a set.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub index: usize,
    pub(super) members: usize,
}

impl Block {
    #[inline(always)]
    pub(crate) fn is_full(self) -> bool {
        self.members == usize::MAX
    }

    /// Both values are computed first, since a branch would keep the loop from vectorising.
    #[inline(always)]
    pub(crate) fn choose<T>(self, lane: usize, if_member: T, if_not: T) -> T {
        if self.members & (1 << lane) != 0 { if_member } else { if_not }
    }

    pub(crate) fn members(self) -> impl Iterator<Item = NodeId> {
        let mut rest = self.members;
        std::iter::from_fn(move || {
            let lane = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(NodeId::at(self.index * BLOCK + lane))
        })
    }

    /// This block of a column, unless the column ends before it.
    #[inline(always)]
    pub(crate) fn within<T>(self, column: &[T]) -> Option<&[T; BLOCK]> {
        column.as_chunks().0.get(self.index)
    }

    /// Past the column's end, every value is 0.
    #[inline(always)]
    pub(crate) fn of(self, column: &[i64]) -> &[i64; BLOCK] {
        self.within(column).unwrap_or(&[0; BLOCK])
    }

    /// The column must be as wide as the set that the block is of.
    #[inline(always)]
    pub(crate) fn of_mut<T>(self, column: &mut [T]) -> &mut [T; BLOCK] {
        &mut column.as_chunks_mut().0[self.index]
    }
}
