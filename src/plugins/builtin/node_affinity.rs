//! NodeAffinity: `nodeSelector`, the pod's node affinity, and the profile's `addedAffinity`.

use serde::Deserialize;

use crate::document::FieldError;
use crate::framework::{
    Candidates, Cycle, Explain, Filter, Fix, MAX_SCORE, Obstacle, Plugin, PreFilter, Reason, Rejection,
    Score, Scores, Setup, Stages,
};
use crate::model::wire::WireNodeAffinity;
use crate::model::{self, Change, Changes, Node, NodeId, NodeTerm, Requirement, Selector, Symbol, Test};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Args {
    added_affinity: WireNodeAffinity,
}

pub(crate) struct NodeAffinity {
    added: model::NodeAffinity,
}

impl Plugin for NodeAffinity {
    const NAME: &'static str = "NodeAffinity";
    type Args = Args;
    type State = ();

    fn new(args: Args, _: &mut Setup) -> Result<Self, FieldError> {
        match args.added_affinity.first_mistake() {
            Some(mistake) => Err(FieldError::new("addedAffinity", mistake)),
            None => Ok(Self { added: args.added_affinity.compile() }),
        }
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.pre_filter().filter().explain().score().blind_to_other_pods().fixed_rule(Self::may_help)
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        let Some((id, _)) = &change.node else { return false };
        let snapshot = cycle.snapshot();
        let enforced = snapshot.matching_any([*id].into_iter().collect(), self.added.required.as_deref());
        !snapshot.wanted_by(enforced, &cycle.pod().spec).is_empty()
    }
}

/// The names that a term confines the pod to, if it does.
fn names_allowed(term: &NodeTerm) -> Option<Vec<Symbol>> {
    let lists = term
        .names
        .iter()
        .filter_map(|test| if let Test::In(names) = test { Some(names.clone()) } else { None });
    lists.reduce(|names, others| names.into_iter().filter(|name| others.contains(name)).collect())
}

impl PreFilter for NodeAffinity {
    /// A DaemonSet's pod names its node, and the other nodes should not clutter its message.
    fn pre_filter(&self, cycle: &Cycle, nodes: &mut Candidates) -> Result<(), Rejection> {
        let terms = cycle.pod().spec.rules.node_affinity.required.as_ref().filter(|terms| !terms.is_empty());
        let Some(names) = terms.and_then(|terms| terms.iter().map(names_allowed).collect::<Option<Vec<_>>>())
        else {
            return Ok(());
        };
        let names = names.concat();
        if names.is_empty() {
            return Err(Rejection::Unschedulable(Reason::new(
                "pod affinity terms conflict",
                Changes::empty(),
            )));
        }
        let reason = Reason::new("node(s) didn't satisfy plugin(s) [NodeAffinity]", Changes::NODE_LABELS);
        nodes.keep_only(&cycle.snapshot().named(&names), reason);
        Ok(())
    }
}

impl Filter for NodeAffinity {
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        let snapshot = cycle.snapshot();
        let enforced = snapshot.matching_any(nodes.nodes().clone(), self.added.required.as_deref());
        let reason = |text| Reason::new(text, Changes::NODE_LABELS);
        nodes.keep_only(&enforced, reason("node(s) didn't match scheduler-enforced node affinity"));
        let wanted = snapshot.wanted_by(nodes.nodes().clone(), &cycle.pod().spec);
        nodes.keep_only(&wanted, reason("node(s) didn't match Pod's node affinity/selector"));
    }
}

fn unmet<'a>(selector: &'a Selector, node: &'a Node) -> impl Iterator<Item = &'a Requirement> {
    selector.requirements().iter().filter(|it| !it.test.passes(node.labels.get(&it.key)))
}

/// What the node lacks for the term that it comes nearest to. `None` if no term allows its name.
fn unmet_in_nearest<'a>(terms: Option<&'a [NodeTerm]>, node: &'a Node) -> Option<Vec<&'a Requirement>> {
    let Some(terms) = terms else { return Some(Vec::new()) };
    let possible = terms
        .iter()
        .filter(|term| !term.is_empty() && term.names.iter().all(|test| test.passes(Some(&node.name))));
    possible.map(|term| unmet(&term.labels, node).collect()).min_by_key(Vec::len)
}

impl Explain for NodeAffinity {
    fn explain(&self, cycle: &Cycle, (): &(), node: NodeId) -> Vec<Obstacle> {
        let (spec, Some(node)) = (&cycle.pod().spec, cycle.snapshot().node(node)) else { return Vec::new() };
        let sources = [
            ("the pod", Some(unmet(&spec.rules.node_selector, node).collect())),
            ("the pod", unmet_in_nearest(spec.rules.node_affinity.required.as_deref(), node)),
            ("the profile", unmet_in_nearest(self.added.required.as_deref(), node)),
        ];
        let mut all = Vec::new();
        for (who, unmet) in sources {
            all.extend(
                unmet.is_none().then(|| Obstacle::new(format!("is not among the nodes that {who} names"))),
            );
            for requirement in unmet.into_iter().flatten() {
                let key = &requirement.key;
                let has = node
                    .labels
                    .get(key)
                    .map_or_else(|| "no such label".to_owned(), |value| format!("{key}={value}"));
                let fix = (who == "the pod").then(|| Fix::DropNodeRequirement(key.clone()));
                all.push(Obstacle::fixable(format!("{who} selects {requirement}, and it has {has}"), fix));
            }
        }
        all
    }
}

impl Score for NodeAffinity {
    fn score(&self, cycle: &Cycle, (): &mut (), scores: &mut Scores) {
        for (weight, term) in
            self.added.preferred.iter().chain(&cycle.pod().spec.rules.node_affinity.preferred)
        {
            let matching = cycle.snapshot().matching_term(scores.nodes(), term);
            scores.add_to_all(&matching, (*weight).into());
        }
    }

    fn normalize(&self, _: &Cycle, (): &(), scores: &mut Scores) {
        let (least, most) = scores.range();
        scores.rescale_within((least, most), |weights| MAX_SCORE * weights / most.max(1));
    }
}
