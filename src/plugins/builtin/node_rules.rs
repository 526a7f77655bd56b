//! The one-rule filters: NodeUnschedulable, NodeName, NodePorts and NodeDeclaredFeatures.

use super::plain_plugin;
use crate::framework::{Candidates, Cycle, Dependence, Explain, Filter, Fix, Hindrance, Reason};
use crate::model::{CORDON, Change, Changes, HostPort, NodeId};

plain_plugin! {
    NodeUnschedulable: filter, explain, blind_to_other_pods, fixed_rule(Self::may_help);

    fn may_help(&self, _: &Cycle, change: &Change) -> bool {
        change.node().is_some_and(|node| !node.cordoned)
    }
}

impl Filter for NodeUnschedulable {
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        if !cycle.pod().spec.tolerates(&CORDON) {
            nodes.reject(
                cycle.snapshot().cordoned(),
                Reason::new("node(s) were unschedulable", Changes::NODE_TAINTS),
            );
        }
    }
}

impl Explain for NodeUnschedulable {
    fn explain(&self, _: &Cycle, (): &(), _: NodeId) -> Vec<Hindrance> {
        vec![Hindrance::new("is cordoned".to_owned(), [Fix::Uncordon])]
    }
}

plain_plugin!(NodeName: filter, blind_to_other_pods);

impl Filter for NodeName {
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        if let Some(name) = &cycle.pod().node_name {
            let reason = Reason::new("node(s) didn't match the requested node name", Changes::empty());
            nodes.keep_only(&cycle.snapshot().named(std::slice::from_ref(name)), reason);
        }
    }
}

plain_plugin! {
    NodePorts: filter, explain, hinting_by_node,
        depending_on(|_, cycle| Dependence::only_if(!cycle.pod().spec.host_ports.is_empty()));

    fn may_help(&self, _: &Cycle, change: &Change) -> bool {
        change.pods.is_empty() || change.pods().any(|pod| !pod.spec.host_ports.is_empty())
    }
}

impl Filter for NodePorts {
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        let taken = cycle.snapshot().nodes_using(&cycle.pod().spec.host_ports);
        let reason =
            Reason::new("node(s) didn't have free ports for the requested pod ports", Changes::POD_REMOVED);
        nodes.reject(&taken, reason.curable());
    }
}

impl Explain for NodePorts {
    fn explain(&self, cycle: &Cycle, (): &(), node: NodeId) -> Vec<Hindrance> {
        let hindrance = |port: &HostPort| {
            let pods = cycle.snapshot().shared_pods_on(node);
            let users = pods.filter(|pod| pod.spec.host_ports.iter().any(|other| other.clashes_with(port)));
            Hindrance::of_pods(&format!("host port {}/{} is taken", port.port, port.protocol), users)
        };
        cycle.pod().spec.host_ports.iter().filter_map(hindrance).collect()
    }
}

plain_plugin!(NodeDeclaredFeatures: filter, explain, blind_to_other_pods);

impl Filter for NodeDeclaredFeatures {
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        let required = cycle.pod().spec.required_features;
        if !required.is_empty() {
            let reason = Reason::new("node(s) didn't match Pod's required features", Changes::NODE_FEATURES);
            nodes.check_each(cycle, |_, node| {
                if node.features.contains(required) { Ok(()) } else { Err(reason.clone()) }
            });
        }
    }
}

impl Explain for NodeDeclaredFeatures {
    fn explain(&self, cycle: &Cycle, (): &(), node: NodeId) -> Vec<Hindrance> {
        let declared = cycle.snapshot().node(node).map(|node| node.features).unwrap_or_default();
        let missing = cycle.pod().spec.required_features - declared;
        missing
            .iter_names()
            .map(|(name, _)| Hindrance::new(format!("does not declare the feature {name}"), None))
            .collect()
    }
}
