//! Finding changes that make a pod fit on a node, by making them and asking the filters again.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::answers::NearMiss;
use crate::framework::Fix;
use crate::model::{CORDON, Node, NodeId, Pod, PodSpec, format_amount};
use crate::planner::{QueuedPod, Txn};

/// One change can bring the next obstacle to light.
const MOST_ROUNDS: usize = 5;

impl Txn<'_> {
    pub(super) fn near_miss(&mut self, queued: &QueuedPod, id: NodeId) -> Option<NearMiss> {
        let node = Arc::clone(self.snapshot().shared_node(id)?);
        let (mut txn, mut queued, mut made) = (self.nested(), queued.clone(), Vec::new());
        for _ in 0..=MOST_ROUNDS {
            let mut found = txn.examine(&queued, &[id].into_iter().collect());
            if found.finds_room() {
                let changes = made.iter().map(|fix| describe(fix, &node)).collect();
                return (!made.is_empty()).then(|| NearMiss { node: node.name.clone(), changes });
            }
            let offered = txn.obstacles(&queued, &mut found, id).into_iter().flat_map(|(_, it)| it.fixes);
            for fix in Some(next_fixes(offered.collect(), &made)).filter(|next| !next.is_empty())? {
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
fn next_fixes(offered: Vec<Fix>, made: &[Fix]) -> Vec<Fix> {
    let deletes = offered.iter().any(|fix| matches!(fix, Fix::Delete(pod) if pod.can_be_deleted()));
    let is_due = |fix: &Fix| if let Fix::Delete(pod) = fix { Pod::can_be_deleted(pod) } else { !deletes };
    offered.into_iter().filter(is_due).fold(Vec::new(), |mut next, fix| {
        if !next.contains(&fix) && !made.contains(&fix) {
            next.push(fix);
        }
        next
    })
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
        Fix::Tolerate(taint) => spec.tolerations.push(taint.into()),
        Fix::DropNodeRequirement(key) => {
            spec.node_selector = spec.node_selector.without(key);
            let required = &mut spec.node_affinity.required;
            required.iter_mut().for_each(|terms| terms.retain(|term| !term.is_empty()));
            required.iter_mut().flatten().for_each(|term| term.labels = term.labels.without(key));
            required.take_if(|terms| terms.iter().any(|term| term.is_empty()));
        }
        Fix::RaiseMaxSkew { topology_key, to } => {
            let rules = spec.spread.iter_mut().map(|spread| &mut spread.rule);
            rules
                .filter(|rule| rule.hard && rule.topology_key == *topology_key)
                .for_each(|rule| rule.max_skew = *to);
        }
        Fix::Uncordon | Fix::Delete(_) => {}
    }
}

fn describe(fix: &Fix, node: &Node) -> Value {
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
        Fix::Uncordon => ("uncordon", json!({"node": node.name}), format!("uncordon {}", node.name)),
        Fix::Delete(pod) => (
            "deletePod",
            json!({"namespace": pod.namespace, "name": pod.name}),
            format!("delete the pod {pod}"),
        ),
    };
    (change["action"], change["text"]) = (action.into(), text.into());
    change
}
