//! What placed pods demand of their nodes and neighbours: host ports, and affinity terms about other pods.

use foldhash::HashMap;

use super::pods::Placed;
use super::terms::Terms;
use super::{NodeCounts, NodeSet};
use crate::model::{HostPort, Symbol};

#[derive(Debug, Default)]
pub(super) struct Demands {
    /// By protocol and port, then by address.
    pub ports: HashMap<(Symbol, i32), HashMap<Option<Symbol>, NodeCounts>>,
    pub terms: Terms,
}

impl Demands {
    /// Counts a pod in, or with a `sign` of -1 out.
    pub(super) fn count(&mut self, Placed { pod, node }: &Placed, sign: i64) {
        for port in &pod.spec.rules.host_ports {
            let key = (port.protocol.clone(), port.port);
            let addresses = self.ports.entry(key.clone()).or_default();
            let users = addresses.entry(port.address.clone()).or_default();
            users.add(*node, sign);
            if users.is_empty() {
                addresses.remove(&port.address);
            }
            if addresses.is_empty() {
                self.ports.remove(&key);
            }
        }
        pod.spec.rules.affinity_terms.iter().for_each(|term| self.terms.count(term, *node, sign));
    }

    pub(super) fn nodes_using(&self, port: &HostPort) -> impl Iterator<Item = NodeSet> {
        let addresses = self.ports.get(&(port.protocol.clone(), port.port)).into_iter().flatten();
        addresses
            .filter(|(address, _)| address.is_none() || port.address.is_none() || **address == port.address)
            .map(|(_, users)| users.occupied())
    }
}
