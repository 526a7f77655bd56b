//! Pods, both to offer and to fill nodes with.

use serde_json::{Value, json};

use super::affinity::Owner;
pub use super::containers::{resize_spec, resize_status};
use super::dice::Dice;
use super::*;
use crate::support::objects::With;

/// A pod to offer, as yet with no name and no scheduler.
pub fn probe(dice: &Dice, nodes: &[String]) -> Value {
    // No placed pod is of this app, so a probe that asks for its own kind is the first of its group.
    let app = if dice.chance(12) { "new" } else { dice.pick(&APPS) };
    let node_selector = || {
        let (key, values) = dice.pick(&[(ZONE, &ZONES[..]), ("disk", &DISKS), ("disk", &DISKS)]);
        json!({key: dice.pick(values), "rack": dice.maybe(15, || dice.pick(&RACKS))})
    };
    without_nulls(base(dice, app).with(json!({
        "metadata": {"ownerReferences": dice.maybe(55, || [owner_reference(dice, app)])},
        "spec": {
            "schedulingGates": dice.maybe(3, || json!([{"name": "example.com/hold"}])),
            "nodeSelector": dice.maybe(12, node_selector),
            "tolerations": dice.maybe(50, || dice.list(1..=4, || toleration(dice))),
            "topologySpreadConstraints": dice.maybe(35, || affinity::spread_constraints(dice, app)),
            "affinity": {
                "nodeAffinity": affinity::node_affinity(dice, nodes),
                "podAffinity": affinity::pod_affinity(dice, Owner::Probe, app, 16),
                "podAntiAffinity": affinity::pod_affinity(dice, Owner::Probe, app, 16),
            },
        },
    })))
}

/// A pod bound to `node`, whether or not it fits there.
pub fn placed(dice: &Dice, name: &str, node: &str, anti_affinity_percent: u64) -> Value {
    let app = dice.pick(&APPS);
    without_nulls(base(dice, app).with(json!({
        "metadata": {"name": name},
        "spec": {"nodeName": node, "affinity": dice.maybe(60, || json!({
            "podAffinity": affinity::pod_affinity(dice, Owner::Placed, app, 20),
            "podAntiAffinity": affinity::pod_affinity(dice, Owner::Placed, app, anti_affinity_percent),
        }))},
    })))
}

/// A merge patch that changes or removes the labels that selectors read.
pub fn relabelling(dice: &Dice) -> Value {
    json!({"metadata": {"labels": selected_labels(dice, dice.pick(&APPS))}})
}

fn selected_labels(dice: &Dice, app: &str) -> Value {
    json!({"app": dice.maybe(94, || app), "tier": dice.maybe(70, || dice.pick(&TIERS))})
}

fn base(dice: &Dice, app: &str) -> Value {
    let namespace = if dice.chance(60) { NAMESPACES[0] } else { dice.pick(&NAMESPACES) };
    let labels = selected_labels(dice, app).with(json!({
        "revision": dice.maybe(70, || dice.pick(&["1", "2"])),
        "tenant": dice.maybe(60, || dice.pick(&["x", "y"])),
    }));
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "labels": labels},
        "spec": containers::spec(dice).with(json!({
            "runtimeClassName": dice.maybe(12, || dice.pick(&cluster::runtime_classes())["metadata"]["name"].take()),
        })),
    })
}

fn owner_reference(dice: &Dice, app: &str) -> Value {
    let (version, kind) = if dice.chance(8) { ("batch/v1", "Job") } else { dice.pick(&OWNER_KINDS) };
    let name = if dice.chance(90) { app } else { dice.pick(&APPS) };
    // Owners are looked up by name, so the UID is arbitrary.
    json!({"apiVersion": version, "kind": kind, "name": name, "uid": "1", "controller": dice.chance(92)})
}

fn toleration(dice: &Dice) -> Value {
    let effect = dice.maybe(55, || dice.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]));
    let subject = match dice.roll(1..=10) {
        1 => json!({"operator": "Exists"}),
        2 => json!({"key": "node.kubernetes.io/unschedulable", "operator": dice.pick(&["Exists", "Equal"])}),
        3..=6 => json!({"key": dice.pick(&TAINT_KEYS), "operator": "Exists"}),
        _ => json!({
            "key": dice.pick(&TAINT_KEYS),
            "operator": dice.maybe(50, || "Equal"),
            "value": dice.pick(&TAINT_VALUES),
        }),
    };
    subject.with(json!({"effect": effect}))
}
