//! InterPodAffinity.

use foldhash::HashMap;
use serde::Deserialize;

use crate::cache::{NodeCounts, NodeSet, Topology};
use crate::document::{FieldError, within};
use crate::framework::{
    Candidates, Cycle, Explain, Filter, Fix, MAX_SCORE, Obstacle, Plugin, Reason, Score, Scores, Setup,
    Stages,
};
use crate::model::{AffinityRole, AffinityTerm, Change, Changes, NodeId, Pod, Symbol};

/// What can take a pod out of a term's reach, or a domain out of a pod's.
const DEPARTURES: Changes = Changes::POD_REMOVED
    .union(Changes::POD_UPDATED)
    .union(Changes::NODE_LABELS)
    .union(Changes::NODE_REMOVED)
    .union(Changes::NAMESPACE_LABELS);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Args {
    hard_pod_affinity_weight: Option<i32>,
    ignore_preferred_terms_of_existing_pods: bool,
}

pub(crate) struct InterPodAffinity {
    hard_weight: i64,
    skips_pods_without_preferences: bool,
}

impl Plugin for InterPodAffinity {
    const NAME: &'static str = "InterPodAffinity";
    type Args = Args;
    type State = ();

    fn new(args: Args, _: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self {
            hard_weight: within(
                "hardPodAffinityWeight",
                args.hard_pod_affinity_weight.unwrap_or(1),
                0..=100,
            )?,
            skips_pods_without_preferences: args.ignore_preferred_terms_of_existing_pods,
        })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        let counted = |_: &Self, cycle: &Cycle| {
            let hard = cycle
                .pod()
                .spec
                .rules
                .affinity_terms
                .iter()
                .filter(|it| !matches!(it.role, AffinityRole::Preferred(_)));
            hard.map(|term| term.pods.clone()).collect()
        };
        stages.filter().explain().score().hinting_by_template(counted).reading_other_pods_if(|_, cycle| {
            let is_hard = |term: &AffinityTerm| !matches!(term.role, AffinityRole::Preferred(_));
            let is_shunned = || {
                cycle
                    .snapshot()
                    .terms_about(cycle.pod())
                    .any(|(term, _)| term.role == AffinityRole::Forbidden)
            };
            cycle.pod().spec.rules.affinity_terms.iter().any(|term| is_hard(term)) || is_shunned()
        })
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        let reaches = |owner: &Pod, role: AffinityRole, other: &Pod| {
            terms(owner, role).any(|term| cycle.snapshot().is_in(other, &term.pods))
        };
        let (pod, snapshot) = (cycle.pod(), cycle.snapshot());
        if pod.spec.rules.required_partners.is_none() {
            if let Some((id, _)) = change.node.as_ref().filter(|_| change.kinds == Changes::NODE_ADDED) {
                return !any_shunned(cycle, |key, pods| {
                    snapshot.topology(key).neighbours(pods).contains(*id)
                });
            }
            if change.kinds == Changes::NODE_REMOVED {
                return any_shunned(cycle, |_, pods| snapshot.has_stranded(pods));
            }
        }
        change.pods.is_empty()
            || change.pods().any(|other| {
                reaches(pod, AffinityRole::Required, other)
                    || reaches(pod, AffinityRole::Forbidden, other)
                    || reaches(other, AffinityRole::Forbidden, pod)
            })
    }
}

fn terms(pod: &Pod, role: AffinityRole) -> impl Iterator<Item = &AffinityTerm> {
    pod.spec.rules.affinity_terms.iter().map(|term| &**term).filter(move |term| term.role == role)
}

/// Tests each set of pods that the pod may not share a domain with, by its own terms or by theirs.
fn any_shunned(cycle: &Cycle, test: impl Fn(&Symbol, &NodeCounts) -> bool) -> bool {
    let (pod, snapshot) = (cycle.pod(), cycle.snapshot());
    let mut theirs = snapshot.terms_about(pod).filter(|(term, _)| term.role == AffinityRole::Forbidden);
    terms(pod, AffinityRole::Forbidden).any(|term| test(&term.topology_key, &snapshot.tally(pod, &term.pods)))
        || theirs.any(|(term, carriers)| test(&term.topology_key, &carriers))
}

/// The nodes that satisfy the pod's required affinity, if it has any.
fn beside_partners(cycle: &Cycle) -> Option<NodeSet> {
    let (pod, snapshot) = (cycle.pod(), cycle.snapshot());
    let query = pod.spec.rules.required_partners.as_ref()?;
    let partners = snapshot.tally(pod, query);
    let topologies = || terms(pod, AffinityRole::Required).map(|term| snapshot.topology(&term.topology_key));
    let none_placed = !topologies().any(|topology| topology.labelled().meets(&partners.occupied()));
    // Otherwise a group that must stay together could never start.
    let is_first_of_group = none_placed && snapshot.is_in(pod, query);
    let allowed = |topology: &Topology| {
        if is_first_of_group { topology.labelled().clone() } else { topology.neighbours(&partners) }
    };
    topologies().map(allowed).reduce(|nodes, others| nodes.and(&others))
}

impl Filter for InterPodAffinity {
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        let (pod, snapshot) = (cycle.pod(), cycle.snapshot());
        let mut retry_on = DEPARTURES;
        if let Some(allowed) = beside_partners(cycle) {
            retry_on |= Changes::POD_PLACED;
            let reason = Reason::new("node(s) didn't match pod affinity rules", retry_on);
            nodes.keep_only(&allowed, reason);
        }
        for term in terms(pod, AffinityRole::Forbidden) {
            let shunned = snapshot.topology(&term.topology_key).neighbours(&snapshot.tally(pod, &term.pods));
            nodes.reject(
                &shunned,
                Reason::new("node(s) didn't match pod anti-affinity rules", retry_on).curable(),
            );
        }
        for (term, carriers) in
            snapshot.terms_about(pod).filter(|(term, _)| term.role == AffinityRole::Forbidden)
        {
            let reason = Reason::new("node(s) didn't satisfy existing pods anti-affinity rules", retry_on);
            nodes.reject(&snapshot.topology(&term.topology_key).neighbours(&carriers), reason.curable());
        }
    }
}

impl Explain for InterPodAffinity {
    fn explain(&self, cycle: &Cycle, (): &(), node: NodeId) -> Vec<Obstacle> {
        let (pod, snapshot) = (cycle.pod(), cycle.snapshot());
        let domain = |key: &Symbol| Some(format!("{key}={}", snapshot.node(node)?.labels.get(key)?));
        let in_the_way = |what: &str, key: &Symbol, on: &NodeCounts, is_culprit: &dyn Fn(&Pod) -> bool| {
            let (topology, occupied) = (snapshot.topology(key), on.occupied());
            let nearby = occupied.iter().filter(|other| topology.domain(*other) == topology.domain(node));
            let pods =
                nearby.flat_map(|other| snapshot.shared_pods_on(other)).filter(|other| is_culprit(other));
            Obstacle::of_pods(&format!("{what} in {}", domain(key)?), pods)
        };
        let mut all = Vec::new();
        if let Some(query) = pod.spec.rules.required_partners.as_ref()
            && beside_partners(cycle).is_some_and(|allowed| !allowed.contains(node))
        {
            let partners = snapshot.tally(pod, query);
            let keys = terms(pod, AffinityRole::Required).map(|term| &term.topology_key);
            for key in keys.filter(|key| !snapshot.topology(key).neighbours(&partners).contains(node)) {
                let detail = match domain(key) {
                    Some(domain) => {
                        format!("no pod matching {:?} runs in {domain}", query.selector.to_string())
                    }
                    None => format!("has no label {key}, which the pod's affinity needs"),
                };
                all.push(Obstacle::fixable(detail, [Fix::DropAffinity]));
            }
        }
        for term in terms(pod, AffinityRole::Forbidden) {
            let is_shunned = |other: &Pod| snapshot.is_in(other, &term.pods);
            all.extend(
                in_the_way(
                    "the pod avoids others",
                    &term.topology_key,
                    &snapshot.tally(pod, &term.pods),
                    &is_shunned,
                )
                .map(|it| it.or(Fix::DropAntiAffinity(term.topology_key.clone()))),
            );
        }
        for (term, carriers) in
            snapshot.terms_about(pod).filter(|(term, _)| term.role == AffinityRole::Forbidden)
        {
            let carries_it = |other: &Pod| {
                terms(other, AffinityRole::Forbidden)
                    .any(|own| own.topology_key == term.topology_key && snapshot.is_in(pod, &own.pods))
            };
            all.extend(in_the_way("others avoid the pod", &term.topology_key, &carriers, &carries_it));
        }
        all
    }
}

impl Score for InterPodAffinity {
    fn score(&self, cycle: &Cycle, (): &mut (), scores: &mut Scores) {
        let (pod, snapshot) = (cycle.pod(), cycle.snapshot());
        let preferences = pod.spec.rules.affinity_terms.iter().filter_map(|term| match term.role {
            AffinityRole::Preferred(weight) => Some((term, i64::from(weight))),
            _ => None,
        });
        if self.skips_pods_without_preferences && preferences.clone().next().is_none() {
            return;
        }

        let mut by_key: HashMap<&Symbol, Vec<i64>> = HashMap::default();
        let mut credit = |key, weight: i64, pods: &NodeCounts| {
            if weight != 0 && !pods.is_empty() {
                let topology = snapshot.topology(key);
                let counts = topology.census(pods, topology.labelled());
                let sums = by_key.entry(key).or_insert_with(|| vec![0; counts.len()]);
                sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += weight * count);
            }
        };
        for (term, weight) in preferences {
            credit(&term.topology_key, weight, &snapshot.tally(pod, &term.pods));
        }
        for (term, carriers) in snapshot.terms_about(pod) {
            let weight = match term.role {
                AffinityRole::Required => self.hard_weight,
                AffinityRole::Preferred(weight) => weight.into(),
                AffinityRole::Forbidden => 0,
            };
            credit(&term.topology_key, weight, &carriers);
        }
        for (key, sums) in by_key {
            snapshot.topology(key).spread_over(&sums, scores.column());
        }
    }

    fn normalize(&self, _: &Cycle, (): &(), scores: &mut Scores) {
        let (least, most) = scores.range();
        let span = (most - least).max(1) as f64;
        scores.rescale_within((least, most), |sum| (MAX_SCORE as f64 * ((sum - least) as f64 / span)) as i64);
    }
}
