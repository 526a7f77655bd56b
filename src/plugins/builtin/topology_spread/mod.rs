//! PodTopologySpread.

mod scoring;

use std::borrow::Cow;

use serde::Deserialize;
use smallvec::SmallVec;

use crate::cache::NodeSet;
use crate::document::{FieldError, within};
use crate::framework::{Candidates, Cycle, Explain, Filter, Fix, Obstacle, Plugin, Reason, Setup, Stages};
use crate::model::wire::WireSpread;
use crate::model::{
    Change, Changes, HOSTNAME_LABEL, Node, NodeId, Requirement, Selector, Spread, SpreadRule, Symbol,
    ZONE_LABEL,
};
use scoring::ScoreRange;

const SKEW_CHANGES: Changes = Changes::POD_PLACED
    .union(Changes::POD_REMOVED)
    .union(Changes::POD_UPDATED)
    .union(Changes::NODE_REMOVED)
    .union(Changes::NODE_LABELS)
    .union(Changes::NODE_TAINTS)
    .union(Changes::WORKLOAD);

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum Defaulting {
    #[default]
    System,
    List,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Args {
    default_constraints: Vec<WireSpread>,
    defaulting_type: Defaulting,
}

pub(crate) struct PodTopologySpread {
    defaults: Vec<SpreadRule>,
    defaulting: Defaulting,
}

type Constraints<'a> = SmallVec<[Cow<'a, Spread>; 2]>;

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
            .hinting_by_template(|plugin, cycle| {
                plugin.constraints(cycle, true).iter().map(|it| it.pods.clone()).collect()
            })
            .reading_other_pods_if(|plugin, cycle| !plugin.constraints(cycle, true).is_empty())
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        if change.kinds == Changes::WORKLOAD {
            return cycle.pod().spec.rules.spread.is_empty();
        }
        let (snapshot, all) = (cycle.snapshot(), self.constraints(cycle, true));
        match (&change.node, &change.departed) {
            (Some((id, _)), _)
                if change.kinds == Changes::NODE_ADDED && snapshot.pods_on(*id).next().is_none() =>
            {
                let mut nodes = Candidates::new([*id].into_iter().collect());
                self.filter(cycle, &None, &mut nodes);
                !nodes.nodes().is_empty()
            }
            (_, Some(node)) => all.iter().any(|spread| is_eased_by_leaving(cycle, spread, &all, node)),
            _ if change.pods.is_empty() => true,
            _ => all.iter().any(|spread| change.pods().any(|pod| snapshot.is_in(pod, &spread.pods))),
        }
    }
}

/// Whether the node took matching pods with it, or was the last of a domain that kept the floor at 0.
fn is_eased_by_leaving(cycle: &Cycle, spread: &Spread, all: &[Cow<Spread>], node: &Node) -> bool {
    let (snapshot, key) = (cycle.snapshot(), &spread.rule.topology_key);
    let was_the_last = |value: &Symbol| {
        let domain: Selector = [Requirement::equals(key.clone(), value.clone())].into_iter().collect();
        let (eligible, _) = census(cycle, spread, with_every_key(cycle, all));
        snapshot.selected(eligible, &domain).is_empty()
    };
    snapshot.has_stranded(&snapshot.tally(cycle.pod(), &spread.pods))
        || (node.labels.get(key).is_some_and(was_the_last) && counts_and_floor(cycle, spread, all).1 > 0)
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
    fn constraints<'a>(&self, cycle: &Cycle<'a>, hard: bool) -> Constraints<'a> {
        let pod = cycle.pod();
        if !pod.spec.rules.spread.is_empty() {
            return pod
                .spec
                .rules
                .spread
                .iter()
                .filter(|spread| spread.rule.hard == hard)
                .map(Cow::Borrowed)
                .collect();
        }
        let mut rules = self.defaults.iter().filter(|rule| rule.hard == hard).peekable();
        match rules
            .peek()
            .map(|_| cycle.snapshot().workload_selector(pod))
            .filter(|selector| !selector.is_empty())
        {
            Some(selector) => {
                rules.map(|rule| Cow::Owned(rule.over(&selector, &pod.namespace, &pod.labels))).collect()
            }
            None => Constraints::new(),
        }
    }
}

fn with_every_key(cycle: &Cycle, constraints: &[Cow<Spread>]) -> NodeSet {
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
    let counts =
        snapshot.topology(&spread.rule.topology_key).census(&snapshot.tally(pod, &spread.pods), &among);
    (among, counts)
}

/// The matching pods by domain, and the count that skew is measured from.
fn counts_and_floor(cycle: &Cycle, spread: &Spread, all: &[Cow<Spread>]) -> (Vec<i64>, i64) {
    let topology = cycle.snapshot().topology(&spread.rule.topology_key);
    let (eligible, counts) = census(cycle, spread, with_every_key(cycle, all));
    let in_play = topology.domains().filter(|(_, members)| members.meets(&eligible));
    let (domains, emptiest) = in_play.fold((0, i64::from(i32::MAX)), |(domains, least), (domain, _)| {
        (domains + 1, least.min(counts[domain]))
    });
    (counts, if domains < spread.rule.min_domains { 0 } else { emptiest })
}

impl Explain for PodTopologySpread {
    fn explain(&self, cycle: &Cycle, _: &ScoreRange, node: NodeId) -> Vec<Obstacle> {
        let (snapshot, constraints) = (cycle.snapshot(), self.constraints(cycle, true));
        let obstacle = |spread: &Spread| {
            let SpreadRule { topology_key: key, max_skew, .. } = &spread.rule;
            let Some(value) = snapshot.node(node)?.labels.get(key) else {
                return Some(Obstacle::new(format!("has no label {key} to spread by")));
            };
            let (counts, floor) = counts_and_floor(cycle, spread, &constraints);
            let count = counts[snapshot.topology(key).domain(node)];
            let skew = count + i64::from(spread.counts_self) - floor;
            let detail = format!(
                "{key}={value} has {count} matching pods against a minimum of {floor}, so the skew would be {skew}; maxSkew is {max_skew}"
            );
            let fix = i32::try_from(skew).ok().map(|to| Fix::RaiseMaxSkew { topology_key: key.clone(), to });
            (skew > i64::from(*max_skew)).then(|| Obstacle::fixable(detail, fix))
        };
        constraints.iter().filter_map(|spread| obstacle(spread)).collect()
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
            nodes.keep_only(topology.labelled(), Reason::new(UNLABELLED, SKEW_CHANGES));
            nodes.reject(&skewed, Reason::new(SKEWED, SKEW_CHANGES).curable());
        }
    }
}
