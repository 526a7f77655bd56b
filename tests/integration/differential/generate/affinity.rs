//! Node affinity, pod affinity and topology spread.

use serde_json::{Value, json};

use super::dice::Dice;
use super::*;
use crate::support::objects::With;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub fn node_affinity(dice: &Dice, nodes: &[String]) -> Value {
    let required = dice.maybe(25, || match dice.roll(1..=10) {
        // Only when every term names nodes is the search narrowed before the filters.
        1..=3 => dice.list(1..=4, || naming_term(dice, nodes)),
        4 => vec![json!({"matchFields": dice.list(2..=2, || name_field(dice, "In", nodes))})],
        5 => vec![node_term(dice, nodes), unparsable_term()],
        _ => dice.list(1..=3, || node_term(dice, nodes)),
    });
    json!({
        REQUIRED: required.map(|terms| json!({"nodeSelectorTerms": terms})),
        PREFERRED: dice.maybe(35, || preferred_node_terms(dice, nodes)),
    })
}

/// A profile's `addedAffinity`. It binds every pod, so it leaves most nodes in.
pub fn added_affinity(dice: &Dice, nodes: &[String], required: bool) -> Value {
    let most_racks = json!({"key": "rack", "operator": "NotIn", "values": dice.some_of(2..=2, &RACKS)});
    let terms = json!([{"matchExpressions": [most_racks]}, dice.maybe(30, || node_term(dice, nodes))]);
    json!({
        REQUIRED: required.then(|| json!({"nodeSelectorTerms": terms})),
        PREFERRED: dice.maybe(60, || preferred_node_terms(dice, nodes)),
    })
}

fn preferred_node_terms(dice: &Dice, nodes: &[String]) -> Vec<Value> {
    dice.list(1..=4, || json!({"weight": dice.roll(1..=100), "preference": node_term(dice, nodes)}))
}

fn node_term(dice: &Dice, nodes: &[String]) -> Value {
    json!({
        "matchExpressions": dice.maybe(88, || dice.list(1..=2, || node_expression(dice))),
        "matchFields": dice.maybe(15, || [name_field(dice, dice.pick(&["In", "NotIn", "NotIn"]), nodes)]),
    })
}

fn naming_term(dice: &Dice, nodes: &[String]) -> Value {
    let second = dice.maybe(35, || name_field(dice, dice.pick(&["In", "In", "NotIn"]), nodes));
    json!({
        "matchFields": [name_field(dice, "In", nodes), second],
        "matchExpressions": dice.maybe(20, || [node_expression(dice)]),
    })
}

/// The API server accepts it, and it matches no node.
fn unparsable_term() -> Value {
    json!({"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["many"]}]})
}

fn name_field(dice: &Dice, operator: &str, nodes: &[String]) -> Value {
    let name = if dice.chance(15) { "absent".to_owned() } else { dice.pick(nodes) };
    json!({"key": "metadata.name", "operator": operator, "values": [name]})
}

fn node_expression(dice: &Dice) -> Value {
    if dice.chance(25) {
        let bound = dice.pick(&["0", "2", "8", "16", "100"]);
        return json!({"key": "cores", "operator": dice.pick(&["Gt", "Lt"]), "values": [bound]});
    }
    let (key, values) = dice.pick(&[(ZONE, &ZONES[..]), ("rack", &RACKS), ("disk", &DISKS)]);
    expression(dice, key, values)
}

fn expression(dice: &Dice, key: &str, values: &[&str]) -> Value {
    let operator = dice.pick(&["In", "In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist"]);
    let values = operator.ends_with("In").then(|| dice.some_of(1..=3, values));
    json!({"key": key, "operator": operator, "values": values})
}

/// Selects pods, often those of `app`. It may be null or empty.
fn pod_selector(dice: &Dice, app: &str) -> Value {
    let any_expression = || {
        let (key, values) = dice.pick(&[("app", &APPS[..]), ("tier", &TIERS)]);
        expression(dice, key, values)
    };
    match dice.roll(1..=20) {
        1 => Value::Null,
        2 => json!({}),
        3..=10 => json!({"matchLabels": {"app": app}}),
        11..=14 => {
            json!({"matchLabels": {"app": dice.pick(&APPS), "tier": dice.maybe(40, || dice.pick(&TIERS))}})
        }
        15..=16 => json!({"matchLabels": {"app": app}, "matchExpressions": [any_expression()]}),
        _ => json!({"matchExpressions": dice.list(1..=2, any_expression)}),
    }
}

/// Whose terms are being drawn.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Probe,
    Placed,
}

/// The body of `podAffinity` or `podAntiAffinity`.
pub fn pod_affinity(dice: &Dice, owner: Owner, app: &str, required_percent: u64) -> Value {
    let term = || pod_term(dice, owner, app);
    let weighted = || json!({"weight": dice.roll(1..=100), "podAffinityTerm": term()});
    json!({
        REQUIRED: dice.maybe(required_percent, || dice.list(1..=dice.pick(&[1, 2]), term)),
        PREFERRED: dice.maybe(18, || dice.list(1..=3, weighted)),
    })
}

fn pod_term(dice: &Dice, owner: Owner, app: &str) -> Value {
    let selector = pod_selector(dice, app);
    let label_keys_percent = if selector.is_null() { 0 } else { 15 };
    // In the incoming pod's terms, kube-scheduler 1.34.3 takes a namespace selector with only negative
    // operators to match every namespace (kubernetes/kubernetes#141526). One that all namespaces
    // pass keeps the selector's meaning and avoids the fault.
    let positive =
        (owner == Owner::Probe).then(|| json!({"key": "kubernetes.io/metadata.name", "operator": "Exists"}));
    let namespace_selector = || match dice.roll(1..=4) {
        1 => json!({}),
        2 => json!({"matchLabels": {"team": dice.pick(&TEAMS)}}),
        3 => json!({"matchExpressions": [expression(dice, "team", &TEAMS), positive]}),
        _ => {
            json!({"matchExpressions": [expression(dice, "kubernetes.io/metadata.name", &NAMESPACES), positive]})
        }
    };
    json!({
        "topologyKey": dice.pick(&[HOSTNAME, HOSTNAME, HOSTNAME, ZONE, "rack", "rack", "disk"]),
        "labelSelector": selector,
        "namespaces": dice.maybe(20, || dice.some_of(1..=2, &NAMESPACES)),
        "namespaceSelector": dice.maybe(25, namespace_selector),
        "matchLabelKeys": dice.maybe(label_keys_percent, || ["revision"]),
        "mismatchLabelKeys": dice.maybe(label_keys_percent, || ["tenant"]),
    })
}

/// Constraints with no selector, as a profile's `defaultConstraints` takes them.
pub fn default_constraints(dice: &Dice) -> Vec<Value> {
    let distinct: Vec<_> = TOPOLOGY_KEYS.into_iter().flat_map(|key| [(key, true), (key, false)]).collect();
    let policy = || dice.maybe(40, || dice.pick(&["Honor", "Ignore"]));
    let constraint = |(key, hard): (&str, bool)| {
        json!({
            "topologyKey": key,
            "whenUnsatisfiable": if hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "maxSkew": dice.pick(&[1, 1, 1, 2, 3, 7]),
            "minDomains": dice.maybe(if hard { 30 } else { 0 }, || dice.roll(1..=7)),
            "nodeAffinityPolicy": policy(),
            "nodeTaintsPolicy": policy(),
        })
    };
    dice.some_of(1..=3, &distinct).into_iter().map(constraint).collect()
}

pub fn spread_constraints(dice: &Dice, app: &str) -> Vec<Value> {
    let with_selector = |constraint: Value| {
        let selector = pod_selector(dice, app);
        let percent = if selector.is_null() { 0 } else { 25 };
        let keys = dice.maybe(percent, || dice.some_of(1..=2, &["revision", "tenant"]));
        constraint.with(json!({"labelSelector": selector, "matchLabelKeys": keys}))
    };
    default_constraints(dice).into_iter().map(with_selector).collect()
}
