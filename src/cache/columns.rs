//! Each resource as integer columns indexed by node, and the blocks of 64 nodes in which they are read.

use foldhash::HashMap;
use smallvec::SmallVec;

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

/// A column for each resource that some node offers.
#[derive(Debug, Default)]
pub(super) struct Columns {
    by_resource: HashMap<Symbol, Column>,
    not_offered: Column,
    /// By block. Each goes up with any change to its block, in any column.
    pub versions: Vec<u64>,
}

impl Columns {
    pub(super) fn get(&self, resource: &Symbol) -> &Column {
        self.by_resource.get(resource).unwrap_or(&self.not_offered)
    }

    pub(super) fn add_node(&mut self, node: NodeId, allocatable: &Resources, usage: &Usage) {
        for (name, amount) in allocatable.iter() {
            let column = self.by_resource.entry(name.clone()).or_default();
            let width = column.allocatable.len().max((node.index() + 1).next_multiple_of(BLOCK));
            for values in [&mut column.allocatable, &mut column.free, &mut column.scoring_free] {
                values.resize(width, 0);
            }
            column.allocatable[node.index()] = amount;
            column.nodes_offering += 1;
        }
        self.refresh(node, allocatable, usage);
    }

    pub(super) fn remove_node(&mut self, node: NodeId, allocatable: &Resources) {
        self.touch(node);
        for (name, _) in allocatable.iter() {
            let Some(column) = self.by_resource.get_mut(name) else { continue };
            for values in [&mut column.allocatable, &mut column.free, &mut column.scoring_free] {
                values[node.index()] = 0;
            }
            column.nodes_offering -= 1;
            if column.nodes_offering == 0 {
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
            let Some(column) = self.by_resource.get_mut(name) else { continue };
            let left = |used: i128| i64::try_from(used).map_or(0, |used| (amount - used).max(0));
            column.free[node.index()] = left(usage.requested(name));
            column.scoring_free[node.index()] = left(usage.scoring(name));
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
