//! PodTopologySpread.

use serde::Deserialize;

use crate::cache::{NodeSet, Topology};
use crate::document::{FieldError, within};
use crate::framework::{
    Candidates, Cycle, Dependence, Explain, Filter, Fix, Hindrance, MAX_SCORE, Plugin, Reason, Score, Scores,
    Setup, Stages, range_of,
};
use crate::model::wire::WireSpread;
use crate::model::{Change, Changes, HOSTNAME_LABEL, NodeId, Spread, SpreadRule, Symbol, ZONE_LABEL};

const SKEW_CHANGES: Changes = Changes::POD_PLACED
    .union(Changes::POD_REMOVED)
    .union(Changes::POD_UPDATED)
    .union(Changes::NODE_REMOVED)
    .union(Changes::NODE_LABELS)
    .union(Changes::NODE_TAINTS)
    .union(Changes::WORKLOAD);

/// The raw score of a node that lacks a topology key. It lies outside every range of real ones.
const UNSCORED: i64 = -1;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum Defaulting {
    #[default]
    System,
    List,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Args {
    default_constraints: Vec<WireSpread>,
    defaulting_type: Defaulting,
}

pub(crate) struct PodTopologySpread {
    defaults: Vec<SpreadRule>,
    defaulting: Defaulting,
}

/// The range of the raw scores, leaving out `UNSCORED`. `None` if the pod has no soft constraint.
type ScoreRange = Option<(i64, i64)>;

impl Plugin for PodTopologySpread {
    const NAME: &'static str = "PodTopologySpread";
    type Args = Args;
    type State = ScoreRange;

    fn new(Args { default_constraints, defaulting_type }: Args, _: &mut Setup) -> Result<Self, FieldError> {
        let defaults = match defaulting_type {
            Defaulting::List => listed_defaults(&default_constraints)?,
            Defaulting::System if default_constraints.is_empty() => {
                vec![system_default(&HOSTNAME_LABEL, 3), system_default(&ZONE_LABEL, 5)]
            }
            Defaulting::System => {
                return Err(FieldError::new("defaultConstraints", "needs `defaultingType: List`"));
            }
        };
        Ok(Self { defaults, defaulting: defaulting_type })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages
            .filter()
            .explain()
            .score()
            .depending_on(|plugin, cycle| Dependence::only_if(!plugin.constraints(cycle, true).is_empty()))
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        if change.kinds == Changes::WORKLOAD {
            return cycle.pod().spec.spread.is_empty();
        }
        let counts_a_changed_pod =
            |spread: &Spread| change.pods().any(|pod| cycle.snapshot().is_in(pod, &spread.pods));
        change.pods.is_empty() || self.constraints(cycle, true).iter().any(counts_a_changed_pod)
    }
}

fn system_default(key: &Symbol, max_skew: i32) -> SpreadRule {
    SpreadRule {
        topology_key: key.clone(),
        max_skew,
        hard: false,
        min_domains: 1,
        honors_node_affinity: true,
        honors_taints: false,
        match_label_keys: Vec::new(),
    }
}

fn listed_defaults(constraints: &[WireSpread]) -> Result<Vec<SpreadRule>, FieldError> {
    let mut rules: Vec<SpreadRule> = Vec::new();
    for (index, constraint) in constraints.iter().enumerate() {
        let field = |name: &str| format!("defaultConstraints[{index}].{name}");
        // kube-scheduler accepts `matchLabelKeys` here and ignores it.
        let rule = SpreadRule { match_label_keys: Vec::new(), ..constraint.rule() };
        within(&field("maxSkew"), rule.max_skew, 1..=i32::MAX.into())?;
        if constraint.has_selector() {
            let message = "must be left out: it is deduced from each pod's Services and controller";
            return Err(FieldError::new(field("labelSelector"), message));
        }
        if rule.topology_key.is_empty() {
            return Err(FieldError::new(field("topologyKey"), "must not be empty"));
        }
        if rules.iter().any(|other| (&other.topology_key, other.hard) == (&rule.topology_key, rule.hard)) {
            return Err(FieldError::new(
                field("topologyKey"),
                "is already constrained with this whenUnsatisfiable",
            ));
        }
        rules.push(rule);
    }
    Ok(rules)
}

impl PodTopologySpread {
    /// The pod's own hard or soft constraints. A pod with none of either gets the defaults.
    fn constraints(&self, cycle: &Cycle, hard: bool) -> Vec<Spread> {
        let pod = cycle.pod();
        if !pod.spec.spread.is_empty() {
            return pod.spec.spread.iter().filter(|spread| spread.rule.hard == hard).cloned().collect();
        }
        let mut rules = self.defaults.iter().filter(|rule| rule.hard == hard).peekable();
        match rules
            .peek()
            .map(|_| cycle.snapshot().workload_selector(pod))
            .filter(|selector| !selector.is_empty())
        {
            Some(selector) => rules.map(|rule| rule.over(&selector, &pod.namespace, &pod.labels)).collect(),
            None => Vec::new(),
        }
    }
}

fn with_every_key(cycle: &Cycle, constraints: &[Spread]) -> NodeSet {
    let snapshot = cycle.snapshot();
    let topologies = constraints.iter().map(|spread| snapshot.topology(&spread.rule.topology_key));
    topologies.fold(snapshot.nodes().clone(), |nodes, topology| nodes.and(topology.labelled()))
}

/// The nodes of `among` that the constraint's policies include, and their matching pods by domain.
fn census(cycle: &Cycle, spread: &Spread, mut among: NodeSet) -> (NodeSet, Vec<i64>) {
    let (pod, snapshot) = (cycle.pod(), cycle.snapshot());
    if spread.rule.honors_node_affinity {
        among = snapshot.wanted_by(among, &pod.spec);
    }
    if spread.rule.honors_taints {
        among = among.without(&snapshot.repelling(&pod.spec));
    }
    let topology = snapshot.topology(&spread.rule.topology_key);
    let mut counts = topology.table();
    for (node, count) in snapshot.tally(pod, &spread.pods).iter().filter(|(node, _)| among.contains(*node)) {
        counts[topology.domain(node)] += count;
    }
    (among, counts)
}

/// The matching pods by domain, and the count that skew is measured from.
fn counts_and_floor(cycle: &Cycle, spread: &Spread, all: &[Spread]) -> (Vec<i64>, i64) {
    let topology = cycle.snapshot().topology(&spread.rule.topology_key);
    let (eligible, counts) = census(cycle, spread, with_every_key(cycle, all));
    let in_play = topology.domains().filter(|(_, members)| members.meets(&eligible));
    let (domains, emptiest) = in_play.fold((0, i64::from(i32::MAX)), |(domains, least), (domain, _)| {
        (domains + 1, least.min(counts[domain]))
    });
    (counts, if domains < spread.rule.min_domains { 0 } else { emptiest })
}

impl Explain for PodTopologySpread {
    fn explain(&self, cycle: &Cycle, _: &ScoreRange, node: NodeId) -> Vec<Hindrance> {
        let (snapshot, constraints) = (cycle.snapshot(), self.constraints(cycle, true));
        let hindrance = |spread: &Spread| {
            let SpreadRule { topology_key: key, max_skew, .. } = &spread.rule;
            let Some(value) = snapshot.node(node)?.labels.get(key) else {
                return Some(Hindrance::new(format!("has no label {key} to spread by"), None));
            };
            let (counts, floor) = counts_and_floor(cycle, spread, &constraints);
            let count = counts[snapshot.topology(key).domain(node)];
            let skew = count + i64::from(spread.counts_self) - floor;
            let detail = format!(
                "{key}={value} has {count} matching pods against a minimum of {floor}, so the skew would be {skew}; maxSkew is {max_skew}"
            );
            let fix = i32::try_from(skew).ok().map(|to| Fix::RaiseMaxSkew { topology_key: key.clone(), to });
            (skew > i64::from(*max_skew)).then(|| Hindrance::new(detail, fix))
        };
        constraints.iter().filter_map(hindrance).collect()
    }
}

impl Filter for PodTopologySpread {
    fn filter(&self, cycle: &Cycle, _: &ScoreRange, nodes: &mut Candidates) {
        const SKEWED: &str = "node(s) didn't match pod topology spread constraints";
        const UNLABELLED: &str =
            "node(s) didn't match pod topology spread constraints (missing required label)";
        let constraints = self.constraints(cycle, true);
        for spread in &constraints {
            let topology = cycle.snapshot().topology(&spread.rule.topology_key);
            let (counts, floor) = counts_and_floor(cycle, spread, &constraints);
            let most_allowed = floor + i64::from(spread.rule.max_skew) - i64::from(spread.counts_self);

            let mut skewed = NodeSet::default();
            for (_, members) in topology.domains().filter(|(domain, _)| counts[*domain] > most_allowed) {
                members.add_to(&mut skewed);
            }
            nodes.keep_only(
                topology.labelled(),
                Reason::new(UNLABELLED, Changes::NODE_LABELS | Changes::WORKLOAD),
            );
            nodes.reject(&skewed, Reason::new(SKEWED, SKEW_CHANGES).curable());
        }
    }
}

/// What a domain with `count` matching pods adds to a raw score. More domains make each pod weigh more.
fn crowding(rule: &SpreadRule, domains: usize) -> impl Fn(i64) -> f64 + use<> {
    let (per_pod, base) = (((domains + 2) as f64).ln(), f64::from(rule.max_skew) - 1.0);
    move |count| count as f64 * per_pod + base
}

/// By hostname each node counts its own pods, whatever the label's value and the policies say.
fn add_crowding_by_node(cycle: &Cycle, spread: &Spread, scored: &NodeSet, raw: &mut [f64]) {
    let crowding = crowding(&spread.rule, scored.len());
    let mut terms = vec![crowding(0); raw.len()];
    for (node, count) in
        cycle.snapshot().tally(cycle.pod(), &spread.pods).iter().filter(|(node, _)| scored.contains(*node))
    {
        terms[node.index()] = crowding(count);
    }
    for node in scored.clone().without(cycle.snapshot().topology(&HOSTNAME_LABEL).labelled()).iter() {
        terms[node.index()] = 0.0;
    }
    raw.iter_mut().zip(terms).for_each(|(raw, term)| *raw += term);
}

fn add_crowding_by_domain(
    cycle: &Cycle,
    spread: &Spread,
    counted: &NodeSet,
    scored: &NodeSet,
    raw: &mut [f64],
) {
    let topology = cycle.snapshot().topology(&spread.rule.topology_key);
    let (_, mut counts) = census(cycle, spread, counted.clone());
    // A node without the key gets no term, but otherwise counts as if its value were empty.
    let blank = topology.empty_valued_domain();
    let on_unlabelled_nodes = std::mem::take(&mut counts[Topology::UNLABELLED]);
    counts[blank] += on_unlabelled_nodes;
    let (mut domains, mut blank_is_scored) = (0, false);
    for (domain, _) in topology.domains().filter(|(_, members)| members.meets(scored)) {
        domains += 1;
        blank_is_scored |= domain == blank;
    }
    domains += usize::from(!blank_is_scored && !scored.clone().without(topology.labelled()).is_empty());

    let mut terms: Vec<f64> = counts.into_iter().map(crowding(&spread.rule, domains)).collect();
    terms[Topology::UNLABELLED] = 0.0;
    topology.spread_over(&terms, raw);
}

impl Score for PodTopologySpread {
    fn score(&self, cycle: &Cycle, range: &mut ScoreRange, scores: &mut Scores) {
        let constraints = self.constraints(cycle, false);
        if constraints.is_empty() {
            return;
        }
        // The system defaults still spread by hostname in a cluster that has no zones.
        let keys_are_optional = self.defaulting == Defaulting::System && cycle.pod().spec.spread.is_empty();
        let counted = with_every_key(cycle, if keys_are_optional { &[] } else { &constraints });
        let feasible = scores.nodes();
        let scored = feasible.clone().and(&counted);

        let column = scores.column();
        let mut raw = vec![0.0; column.len()];
        for spread in &constraints {
            if spread.rule.topology_key == *HOSTNAME_LABEL {
                add_crowding_by_node(cycle, spread, &scored, &mut raw);
            } else {
                add_crowding_by_domain(cycle, spread, &counted, &scored, &mut raw);
            }
        }
        column.iter_mut().zip(raw).for_each(|(score, raw)| *score = (raw + 0.5) as i64);
        feasible.clone().without(&scored).iter().for_each(|node| column[node.index()] = UNSCORED);
        *range = Some(range_of(&scored, column));
    }

    fn normalize(&self, _: &Cycle, range: &ScoreRange, scores: &mut Scores) {
        if let Some((least, most)) = *range {
            scores.rescale_within((least, most), |raw| {
                if most == 0 { MAX_SCORE } else { MAX_SCORE * (most + least - raw) / most }
            });
        }
    }
}
