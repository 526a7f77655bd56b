//! Finding changes that make a pod fit on a node, by making them and asking the filters again.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Effort, Group};
use crate::answers::NearMiss;
use crate::framework::{Fix, Obstacle};
use crate::model::{
    AffinityRole, CORDON, Node, NodeId, Pod, PodRules, PodSpec, Symbol, format_amount, is_extended,
};
use crate::planner::{QueuedPod, Txn};

/// One change can bring the next obstacle to light.
const MOST_ROUNDS: usize = 5;
const MOST_NEAR_MISSES: usize = 3;
const MOST_GROUPS_TRIED: usize = 50;
const MOST_NODES_TRIED: usize = 20;
/// A pod that asks for none of its GPUs is another pod.
const LAST_RESORT: f64 = 100.0;

/// Where an obstacle can be lifted in either way.
#[derive(Clone, Copy, PartialEq)]
enum Approach {
    ChangeThePod,
    DeleteOthers,
}

struct Suggestion<'a> {
    group: &'a Group,
    approach: Approach,
    node: NodeId,
    fixes: Vec<Fix>,
    size: f64,
}

/// How much it changes. Deleting a pod that its controller will make again counts 1.
fn size_of(fix: &Fix, pod: &Pod) -> f64 {
    match fix {
        Fix::LowerRequest { to: 0, .. } => LAST_RESORT,
        Fix::LowerRequest { resource, to } => {
            let lost = 1.0 - *to as f64 / pod.spec.takes(resource).max(1) as f64;
            0.2 + lost * if is_extended(resource) { 6.0 } else { 3.0 }
        }
        Fix::Uncordon => 0.5,
        Fix::RaiseMaxSkew { .. } => 0.7,
        Fix::Tolerate(_) => 1.2,
        Fix::DropNodeRequirement(_) | Fix::DropAffinity | Fix::DropAntiAffinity(_) => 2.2,
        Fix::Delete(other) => {
            1.0 + f64::from(u8::from(other.first_owner.is_none()))
                + if other.priority() > pod.priority() { 3.0 } else { 0.0 }
        }
        Fix::Advice(_) => 4.0,
    }
}

impl Txn<'_> {
    /// The smallest changes first, but for those on `focus`. If the pod `fits`, only those are sought.
    pub(super) fn near_misses(
        &mut self,
        queued: &QueuedPod,
        groups: &[Group],
        focus: Option<NodeId>,
        fits: bool,
        effort: Effort,
    ) -> Vec<NearMiss> {
        let mut all = Vec::new();
        for group in groups.iter().take(effort.groups.min(MOST_GROUPS_TRIED)) {
            let nodes = group.nodes.iter().take(effort.nodes_in_a_group.min(MOST_NODES_TRIED));
            for node in nodes.map(|(_, node)| *node).filter(|node| !fits || Some(*node) == focus) {
                for approach in [Approach::ChangeThePod, Approach::DeleteOthers] {
                    all.extend(self.fixes_on(queued, node, approach).map(|fixes| Suggestion {
                        group,
                        approach,
                        node,
                        size: fixes.iter().map(|fix| size_of(fix, &queued.pod)).sum(),
                        fixes,
                    }));
                }
            }
        }
        all.sort_by(|left, right| {
            (Some(right.node) == focus)
                .cmp(&(Some(left.node) == focus))
                .then(left.size.total_cmp(&right.size))
        });
        let mut kept: Vec<Suggestion> = Vec::new();
        for next in all {
            let makes_it_needless = |better: &Suggestion| {
                let is_a_worse_way = Some(better.node) != focus
                    && (next.size >= LAST_RESORT
                        || (next.group.is_worse_than(better.group)
                            && (better.approach == next.approach
                                || better.group.causes != next.group.causes)));
                is_a_worse_way
                    || better.fixes.iter().all(|fix| {
                        next.fixes.contains(fix) && (*fix != Fix::Uncordon || better.node == next.node)
                    })
            };
            if kept.len() < MOST_NEAR_MISSES && !kept.iter().any(makes_it_needless) {
                kept.push(next);
            }
        }
        let described = |Suggestion { node, fixes, .. }| {
            let node = self.name_of(node);
            NearMiss { changes: fixes.iter().map(|fix| describe(fix, &node)).collect(), node }
        };
        kept.into_iter().map(described).collect()
    }

    /// With `DeleteOthers`, only if some pod is deleted.
    fn fixes_on(&mut self, queued: &QueuedPod, id: NodeId, approach: Approach) -> Option<Vec<Fix>> {
        let node = Arc::clone(self.snapshot().shared_node(id)?);
        let (mut txn, mut queued, mut made) = (self.nested(), queued.clone(), Vec::new());
        for _ in 0..=MOST_ROUNDS {
            let mut found = txn.examine(&queued, &[id].into_iter().collect());
            let obstacles = txn
                .obstacles(&queued, &mut found, id)
                .into_iter()
                .filter_map(|(plugin, it)| plugin.and(Some(it)));
            // Advice cannot be tried, so it is taken to work.
            let is_advised_on = |it: &Obstacle| {
                it.fixes.iter().any(|fix| matches!(fix, Fix::Advice(_)) && made.contains(fix))
            };
            let left: Vec<Obstacle> = obstacles.filter(|it| !is_advised_on(it)).collect();
            if found.everywhere.is_empty() && left.is_empty() {
                let is_its_own =
                    |fix: &Fix| approach == Approach::ChangeThePod || matches!(fix, Fix::Delete(_));
                return made.iter().any(is_its_own).then_some(made);
            }
            for fix in Some(next_fixes(left, &made, approach)).filter(|next| !next.is_empty())? {
                match &fix {
                    Fix::Delete(pod) => txn.remove(&pod.uid),
                    Fix::Uncordon => txn.replace_node(&node, uncordoned(&node)),
                    _ => queued.pod = Arc::new(queued.pod.with_spec(|spec| edit(spec, &fix))),
                }
                made.push(fix);
            }
        }
        None
    }
}

/// Deletions go first and alone, since the room that they free may make other changes needless.
fn next_fixes(obstacles: Vec<Obstacle>, made: &[Fix], approach: Approach) -> Vec<Fix> {
    let (mut deletions, mut others) = (Vec::new(), Vec::new());
    for Obstacle { mut fixes, .. } in obstacles {
        fixes.retain(|fix| !made.contains(fix) && !matches!(fix, Fix::Delete(pod) if !pod.can_be_deleted()));
        let (deleting, changing): (Vec<_>, Vec<_>) =
            fixes.into_iter().partition(|fix| matches!(fix, Fix::Delete(_)));
        let deletes = changing.is_empty() || (approach == Approach::DeleteOthers && !deleting.is_empty());
        let (chosen, all) = if deletes { (deleting, &mut deletions) } else { (changing, &mut others) };
        chosen.into_iter().for_each(|fix| all.extend((!all.contains(&fix)).then_some(fix)));
    }
    if deletions.is_empty() { others } else { deletions }
}

/// The node controller takes the taint away when the cordon goes.
fn uncordoned(node: &Node) -> Node {
    Node {
        cordoned: false,
        taints: node.taints.iter().filter(|taint| **taint != *CORDON).cloned().collect(),
        ..node.clone()
    }
}

fn edit(spec: &mut PodSpec, fix: &Fix) {
    let mut rules = PodRules::clone(&spec.rules);
    match fix {
        Fix::LowerRequest { resource, to } => {
            spec.requests = spec.requests.at_most(resource, *to);
            let mut left = *to;
            for request in spec.container_requests.iter_mut().filter(|it| it.resource == *resource) {
                request.amount = request.amount.min(left);
                left -= request.amount;
            }
            spec.container_requests.retain(|it| *to > 0 || it.resource != *resource);
        }
        Fix::Tolerate(taint) => rules.tolerations.push(taint.into()),
        Fix::DropNodeRequirement(key) => {
            rules.node_selector = rules.node_selector.without(key);
            let required = &mut rules.node_affinity.required;
            required.iter_mut().for_each(|terms| terms.retain(|term| !term.is_empty()));
            required.iter_mut().flatten().for_each(|term| term.labels = term.labels.without(key));
            required.take_if(|terms| terms.iter().any(|term| term.is_empty()));
        }
        Fix::RaiseMaxSkew { topology_key, to } => {
            let spreads = rules.spread.iter_mut().map(|spread| &mut spread.rule);
            spreads
                .filter(|rule| rule.hard && rule.topology_key == *topology_key)
                .for_each(|rule| rule.max_skew = *to);
        }
        Fix::DropAffinity => {
            rules.affinity_terms.retain(|term| term.role != AffinityRole::Required);
            rules.required_partners = None;
        }
        Fix::DropAntiAffinity(key) => rules
            .affinity_terms
            .retain(|term| term.role != AffinityRole::Forbidden || term.topology_key != *key),
        Fix::Uncordon | Fix::Delete(_) | Fix::Advice(_) => {}
    }
    spec.rules = rules.share();
}

fn describe(fix: &Fix, node: &Symbol) -> Value {
    let (action, mut change, text) = match fix {
        Fix::LowerRequest { resource, to } => {
            let amount = format_amount(resource, (*to).into());
            let text = match to {
                0 => format!("request no {resource}"),
                _ => format!("lower the pod's {resource} request to {amount}"),
            };
            ("lowerRequest", json!({"resource": resource, "to": amount}), text)
        }
        Fix::Tolerate(taint) => {
            let fields =
                json!({"key": taint.key, "value": taint.value, "effect": format!("{:?}", taint.effect)});
            ("tolerate", fields, format!("tolerate the taint {taint}"))
        }
        Fix::DropNodeRequirement(key) => {
            ("dropNodeRequirement", json!({"key": key}), format!("stop selecting nodes by {key}"))
        }
        Fix::RaiseMaxSkew { topology_key, to } => (
            "raiseMaxSkew",
            json!({"topologyKey": topology_key, "to": to}),
            format!("raise maxSkew for {topology_key} to {to}"),
        ),
        Fix::Uncordon => ("uncordon", json!({"node": node}), format!("uncordon {node}")),
        Fix::DropAffinity => {
            ("dropAffinity", json!({}), "make the pod's affinity to other pods a preference".to_owned())
        }
        Fix::DropAntiAffinity(key) => (
            "dropAntiAffinity",
            json!({"topologyKey": key}),
            format!("make the pod's anti-affinity by {key} a preference"),
        ),
        Fix::Advice(text) => ("advice", json!({}), text.clone()),
        Fix::Delete(pod) => (
            "deletePod",
            json!({"namespace": pod.namespace, "name": pod.name}),
            format!("delete the pod {pod}"),
        ),
    };
    (change["action"], change["text"]) = (action.into(), text.into());
    change
}
