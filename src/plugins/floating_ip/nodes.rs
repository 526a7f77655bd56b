//! The nodes of each node subnet, worked out anew only when a node or the configuration changes.

use std::sync::Arc;

use super::layout::{Layout, Subnet, SubnetId};
use crate::cache::{NodeSet, Snapshot};
use crate::model::Node;

fn subnet_id_of(layout: &Layout, node: &Node) -> Option<SubnetId> {
    layout.subnet_of_node(node.internal_ip.as_ref()?.parse().ok()?)
}

pub(super) fn subnet_of<'a>(layout: &'a Layout, node: &Node) -> Option<&'a Subnet> {
    layout.subnets.get(subnet_id_of(layout, node)?)
}

#[derive(Default)]
pub(super) struct NodesBySubnet {
    layout: Arc<Layout>,
    address_changes: u64,
    pub without_address: NodeSet,
    pub in_no_subnet: NodeSet,
    /// For each of the layout's subnets.
    pub members: Vec<NodeSet>,
}

impl NodesBySubnet {
    pub(super) fn refresh(&mut self, layout: &Arc<Layout>, snapshot: &Snapshot) {
        if Arc::ptr_eq(layout, &self.layout) && self.address_changes == snapshot.address_changes() {
            return;
        }
        *self = Self {
            layout: Arc::clone(layout),
            address_changes: snapshot.address_changes(),
            members: vec![NodeSet::default(); layout.subnets.len()],
            ..Self::default()
        };
        for (id, node) in snapshot.nodes().iter().filter_map(|id| Some((id, snapshot.node(id)?))) {
            match subnet_id_of(layout, node).and_then(|subnet| self.members.get_mut(subnet)) {
                Some(members) => members.insert(id),
                None if node.internal_ip.is_some() => self.in_no_subnet.insert(id),
                None => self.without_address.insert(id),
            }
        }
    }
}
