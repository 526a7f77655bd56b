//! The node table: dense ids, and the indexes over what nodes say of themselves.

use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::columns::{Columns, Usage};
use super::node_labels::LabelIndex;
use super::pods::PodSlot;
use super::{NodeGroup, NodeSet};
use crate::model::{Node, NodeId, PodSpec, Symbol, Taint};

/// A name keeps its row while either the Node or a pod bound to it exists, so they may come in any order.
#[derive(Debug)]
pub(super) struct Row {
    pub name: Symbol,
    pub node: Option<Arc<Node>>,
    pub pods: Vec<PodSlot>,
    pub usage: Usage,
}

#[derive(Debug, Default)]
pub(super) struct NodeTable {
    pub rows: Slab<Row>,
    ids: HashMap<Symbol, NodeId>,
    pub present: NodeSet,
    pub cordoned: NodeSet,
    pub labels: LabelIndex,
    pub taints: HashMap<Taint, NodeGroup>,
    /// For each image name, the nodes that hold it, by the size that they give for it. Sorted by size.
    pub images: HashMap<Symbol, Vec<(i64, NodeGroup)>>,
    pub columns: Columns,
}

impl NodeTable {
    pub(super) fn id(&self, name: &Symbol) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub(super) fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.rows.get(id.index())?.node.as_ref()
    }

    pub(super) fn id_or_new(&mut self, name: &Symbol) -> NodeId {
        *self.ids.entry(name.clone()).or_insert_with(|| {
            let row = Row { name: name.clone(), node: None, pods: Vec::new(), usage: Usage::default() };
            NodeId::at(self.rows.insert(row))
        })
    }

    pub(super) fn drop_row_if_unused(&mut self, id: NodeId) {
        if self.rows.get(id.index()).is_some_and(|row| row.node.is_none() && row.pods.is_empty()) {
            self.ids.remove(&self.rows.remove(id.index()).name);
        }
    }

    /// Replaces the Node in a row, and returns the one that was there.
    pub(super) fn replace(&mut self, id: NodeId, new: Option<Arc<Node>>) -> Option<Arc<Node>> {
        let old = std::mem::replace(&mut self.rows[id.index()].node, new.clone());
        self.labels.relabel(id, old.as_ref().map(|node| &node.labels), new.as_ref().map(|node| &node.labels));
        if let Some(old) = &old {
            self.unindex(id, old);
        }
        if let Some(new) = &new {
            self.index(id, new);
        }
        if old.as_ref().map(|node| &node.images) != new.as_ref().map(|node| &node.images) {
            old.iter().for_each(|node| self.unindex_images(id, node));
            new.iter().for_each(|node| self.index_images(id, node));
        }
        old
    }

    fn index(&mut self, id: NodeId, node: &Node) {
        self.present.insert(id);
        if node.cordoned {
            self.cordoned.insert(id);
        }
        for taint in &node.taints {
            self.taints.entry(taint.clone()).or_default().insert(id);
        }
        self.columns.add_node(id, &node.allocatable, &self.rows[id.index()].usage);
    }

    fn unindex(&mut self, id: NodeId, node: &Node) {
        self.present.remove(id);
        self.cordoned.remove(id);
        for taint in &node.taints {
            if self.taints.get_mut(taint).is_some_and(|group| group.remove(id)) {
                self.taints.remove(taint);
            }
        }
        self.columns.remove_node(id, &node.allocatable);
    }

    fn index_images(&mut self, id: NodeId, node: &Node) {
        for (name, size) in &node.images {
            let by_size = self.images.entry(name.clone()).or_insert_with(|| Vec::with_capacity(1));
            let at = by_size.binary_search_by_key(size, |(size, _)| *size).unwrap_or_else(|at| {
                by_size.insert(at, (*size, NodeGroup::default()));
                at
            });
            by_size[at].1.insert(id);
        }
    }

    fn unindex_images(&mut self, id: NodeId, node: &Node) {
        for (name, size) in &node.images {
            let Some(by_size) = self.images.get_mut(name) else { continue };
            by_size.retain_mut(|(known, holders)| known != size || !holders.remove(id));
            if by_size.is_empty() {
                self.images.remove(name);
            }
        }
    }

    /// Charges a pod's requests to a node, or with a `sign` of -1 gives them back.
    pub(super) fn charge(&mut self, id: NodeId, spec: &PodSpec, sign: i64) {
        let row = &mut self.rows[id.index()];
        row.usage.add(spec, sign);
        if let Some(node) = &row.node {
            self.columns.refresh(id, &node.allocatable, &row.usage);
        }
    }
}
