//! The one-rule plugins: NodeUnschedulable, NodeName, NodePorts, NodeDeclaredFeatures and TaintToleration.

use super::plain_plugin;
use crate::framework::{Candidates, Cycle, Explain, Filter, Fix, MAX_SCORE, Obstacle, Reason, Score, Scores};
use crate::model::{CORDON, Change, Changes, Effect, HostPort, NodeId, Taint};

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
    fn explain(&self, _: &Cycle, (): &(), _: NodeId) -> Vec<Obstacle> {
        vec![Obstacle::fixable("is cordoned".to_owned(), [Fix::Uncordon])]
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
        reading_other_pods_if(|_, cycle| !cycle.pod().spec.rules.host_ports.is_empty());

    fn may_help(&self, _: &Cycle, change: &Change) -> bool {
        change.pods.is_empty() || change.pods().any(|pod| !pod.spec.rules.host_ports.is_empty())
    }
}

impl Filter for NodePorts {
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        let taken = cycle.snapshot().nodes_using(&cycle.pod().spec.rules.host_ports);
        let reason =
            Reason::new("node(s) didn't have free ports for the requested pod ports", Changes::POD_REMOVED);
        nodes.reject(&taken, reason.curable());
    }
}

impl Explain for NodePorts {
    fn explain(&self, cycle: &Cycle, (): &(), node: NodeId) -> Vec<Obstacle> {
        let obstacle = |port: &HostPort| {
            let pods = cycle.snapshot().shared_pods_on(node);
            let users =
                pods.filter(|pod| pod.spec.rules.host_ports.iter().any(|other| other.clashes_with(port)));
            Obstacle::of_pods(&format!("host port {}/{} is taken", port.port, port.protocol), users)
        };
        cycle.pod().spec.rules.host_ports.iter().filter_map(obstacle).collect()
    }
}

plain_plugin!(NodeDeclaredFeatures: filter, explain, blind_to_other_pods);

impl Filter for NodeDeclaredFeatures {
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        let required = cycle.pod().spec.rules.required_features;
        if !required.is_empty() {
            let reason = Reason::new("node(s) didn't match Pod's required features", Changes::NODE_FEATURES);
            nodes.check_each(cycle, |_, node| {
                if node.features.contains(required) { Ok(()) } else { Err(reason.clone()) }
            });
        }
    }
}

impl Explain for NodeDeclaredFeatures {
    fn explain(&self, cycle: &Cycle, (): &(), node: NodeId) -> Vec<Obstacle> {
        let declared = cycle.snapshot().node(node).map(|node| node.features).unwrap_or_default();
        let missing = cycle.pod().spec.rules.required_features - declared;
        missing
            .iter_names()
            .map(|(name, _)| Obstacle::new(format!("does not declare the feature {name}")))
            .collect()
    }
}

plain_plugin! {
    TaintToleration: filter, explain, score, blind_to_other_pods, fixed_rule(Self::may_help);

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        change.node().is_some_and(|node| !node.taints.iter().any(|taint| cycle.pod().spec.is_repelled_by(taint)))
    }
}

impl Filter for TaintToleration {
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        let reason = Reason::new("node(s) had untolerated taint(s)", Changes::NODE_TAINTS);
        nodes.reject(&cycle.snapshot().repelling(&cycle.pod().spec), reason);
    }
}

impl Explain for TaintToleration {
    fn explain(&self, cycle: &Cycle, (): &(), node: NodeId) -> Vec<Obstacle> {
        let obstacle = |taint: &Taint| {
            let fix = if *taint == *CORDON { Fix::Uncordon } else { Fix::Tolerate(taint.clone()) };
            Obstacle::fixable(format!("has the taint {taint}"), [fix])
        };
        let taints = cycle.snapshot().node(node).into_iter().flat_map(|node| &node.taints);
        taints.filter(|taint| cycle.pod().spec.is_repelled_by(taint)).map(obstacle).collect()
    }
}

impl Score for TaintToleration {
    fn score(&self, cycle: &Cycle, (): &mut (), scores: &mut Scores) {
        for (taint, nodes) in cycle.snapshot().taints() {
            if taint.effect == Effect::PreferNoSchedule && !cycle.pod().spec.tolerates(taint) {
                scores.add_to_group(nodes, 1);
            }
        }
    }

    fn normalize(&self, _: &Cycle, (): &(), scores: &mut Scores) {
        let (fewest, most) = scores.range();
        scores.rescale_within((fewest, most), |taints| MAX_SCORE - MAX_SCORE * taints / most.max(1));
    }
}
