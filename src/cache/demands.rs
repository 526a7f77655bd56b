//! What placed pods demand of their nodes and neighbours: host ports, and affinity terms about other pods.

use foldhash::HashMap;

use super::pods::Placed;
use super::selector_index::SelectorIndex;
use super::{NodeCounts, NodeSet};
use crate::model::{AffinityTerm, HostPort, Labels, Pod, Shared, Symbol};

#[derive(Debug, Default)]
pub(super) struct Demands {
    /// By protocol and port, then by address.
    pub ports: HashMap<(Symbol, i32), HashMap<Option<Symbol>, NodeCounts>>,
    pub terms: HashMap<Shared<AffinityTerm>, NodeCounts>,
    pub term_index: SelectorIndex<Shared<AffinityTerm>>,
}

impl Demands {
    /// Counts a pod in, or with a `sign` of -1 out.
    pub(super) fn count(&mut self, Placed { pod, node }: &Placed, sign: i64) {
        for port in &pod.spec.host_ports {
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
        for term in &pod.spec.affinity_terms {
            let carriers = self.terms.entry(term.clone()).or_insert_with(|| {
                self.term_index.insert(&term.pods.selector, term.clone());
                NodeCounts::default()
            });
            carriers.add(*node, sign);
            if carriers.is_empty() {
                self.terms.remove(term);
                self.term_index.remove(&term.pods.selector, |other| other == term);
            }
        }
    }

    pub(super) fn nodes_using(&self, port: &HostPort) -> impl Iterator<Item = NodeSet> {
        let addresses = self.ports.get(&(port.protocol.clone(), port.port)).into_iter().flatten();
        addresses
            .filter(|(address, _)| address.is_none() || port.address.is_none() || **address == port.address)
            .map(|(_, users)| users.occupied())
    }

    pub(super) fn terms_about<'a>(
        &'a self,
        pod: &'a Pod,
        namespace_labels: &'a Labels,
    ) -> impl Iterator<Item = (&'a AffinityTerm, &'a NodeCounts)> {
        let matching =
            self.term_index.candidates(&pod.labels).filter(|term| term.pods.matches(pod, namespace_labels));
        matching.filter_map(|term| Some((&**term, self.terms.get(term)?)))
    }
}
