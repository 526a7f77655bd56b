//! Each resource as integer columns indexed by node.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::BLOCK;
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
