//! TaintToleration.

use super::plain_plugin;
use crate::framework::{
    Candidates, Cycle, Explain, Filter, Fix, Hindrance, MAX_SCORE, Reason, Score, Scores,
};
use crate::model::{CORDON, Change, Changes, Effect, NodeId, Taint};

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
    fn explain(&self, cycle: &Cycle, (): &(), node: NodeId) -> Vec<Hindrance> {
        let hindrance = |taint: &Taint| {
            let fix = if *taint == *CORDON { Fix::Uncordon } else { Fix::Tolerate(taint.clone()) };
            Hindrance::new(format!("has the taint {taint}"), [fix])
        };
        let taints = cycle.snapshot().node(node).into_iter().flat_map(|node| &node.taints);
        taints.filter(|taint| cycle.pod().spec.is_repelled_by(taint)).map(hindrance).collect()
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
