//! The objects that stay fixed while the schedulers run.

use serde_json::{Value, json};

use super::dice::Dice;
use super::*;
use crate::support::objects::With;

/// Name and size in MiB. A name has one size everywhere: otherwise kube-scheduler's score depends on
/// which node it saw first.
const IMAGES: [(&str, u64); 6] = [
    ("app:latest", 310),
    ("app:v2", 745),
    ("tiny:1", 12),
    ("registry.test:5000/model:latest", 4100),
    ("library/proxy:latest", 97),
    ("untagged", 500),
];

pub fn runtime_classes() -> [Value; 2] {
    [("sandbox", json!({"cpu": "250m", "memory": "120Mi"})), ("light", json!({"memory": "33M"}))].map(
        |(name, overhead)| {
            json!({
                "apiVersion": "node.k8s.io/v1",
                "kind": "RuntimeClass",
                "metadata": {"name": name},
                "handler": name,
                "overhead": {"podFixed": overhead},
            })
        },
    )
}

/// A merge patch, whose nulls clear the labels of the cluster before.
pub fn namespace_labels(dice: &Dice) -> Value {
    json!({"metadata": {"labels": {"team": dice.maybe(75, || dice.pick(&TEAMS))}}})
}

pub fn nodes(dice: &Dice, names: &[String]) -> Vec<Value> {
    // Some rules only show when every node has its labels, others only when some do not.
    let labelled = dice.pick(&[100, 90, 75]);
    let zones = dice.some_of(2..=4, &ZONES);
    let node = |name: &String| {
        let resources = allocatable(dice);
        let images = dice.some_of(0..=4, &IMAGES).into_iter().map(
            |(image, size)| json!({"names": [format!("{image}-alias"), image], "sizeBytes": size * MIB + 1}),
        );
        without_nulls(json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {
                HOSTNAME: dice.maybe(labelled, || if dice.chance(labelled) { name } else { "shared" }),
                ZONE: dice.maybe(labelled, || dice.pick(&zones)),
                "topology.ebs.csi.aws.com/zone": dice.maybe(80, || dice.pick(&zones)),
                "rack": dice.maybe(labelled, || dice.pick(&RACKS)),
                "disk": dice.maybe(70, || dice.pick(&DISKS)),
                "cores": dice.maybe(80, || dice.pick(&["2", "8", "016", "64", "many", ""])),
            }},
            "spec": {"unschedulable": dice.chance(8), "taints": taints(dice)},
            "status": {"capacity": resources, "allocatable": resources, "images": images.collect::<Value>()},
        }))
    };
    names.iter().map(node).collect()
}

fn allocatable(dice: &Dice) -> Value {
    // The largest sizes still fit in 64 bits when kube-scheduler multiplies them by 100.
    json!({
        "cpu": dice.maybe(95, || dice.pick(&["1", "3900m", "4", "8", "8", "15890m", "32", "96", "9000000"])),
        "memory": dice.maybe(95, || dice.pick(&["2Gi", "7901234Ki", "16G", "16Gi", "32Gi", "128Gi", "64Pi"])),
        "pods": dice.maybe(99, || if dice.chance(12) { dice.roll(1..=4) } else { 110 }.to_string()),
        STORAGE: dice.maybe(80, || dice.pick(&["5Gi", "20G", "500Gi"])),
        HUGEPAGES: dice.maybe(50, || dice.pick(&["0", "64Mi", "1Gi"])),
        GPU: dice.maybe(55, || dice.pick(&["0", "1", "4", "8"])),
        FPGA: dice.maybe(40, || dice.pick(&["2", "6"])),
    })
}

fn taints(dice: &Dice) -> Vec<Value> {
    let mut taints = Vec::new();
    for key in TAINT_KEYS {
        for (effect, percent) in [("NoSchedule", 3), ("NoExecute", 2), ("PreferNoSchedule", 14)] {
            taints.extend(
                dice.maybe(
                    percent,
                    || json!({"key": key, "value": dice.pick(&TAINT_VALUES), "effect": effect}),
                ),
            );
        }
    }
    taints
}

/// Services and pod owners. Each is named after the app that it selects.
pub fn selecting_objects(dice: &Dice) -> Vec<Value> {
    let mut objects = Vec::new();
    for namespace in NAMESPACES {
        let metadata = |name| json!({"metadata": {"name": name, "namespace": namespace}});
        for app in APPS {
            objects.extend(dice.maybe(30, || service(dice, app).with(metadata(app))));
            for kind in OWNER_KINDS {
                objects.extend(dice.maybe(if namespace == NAMESPACES[0] { 75 } else { 25 }, || {
                    owner(dice, kind, app).with(metadata(app))
                }));
            }
        }
    }
    objects.into_iter().map(without_nulls).collect()
}

fn service(dice: &Dice, app: &str) -> Value {
    let selector = json!({"app": dice.maybe(75, || app), "tier": dice.maybe(35, || dice.pick(&TIERS))});
    json!({"apiVersion": "v1", "kind": "Service", "spec": {"clusterIP": "None", "selector": selector}})
}

fn owner(dice: &Dice, (version, kind): (&str, &str), app: &str) -> Value {
    let labels = json!({"app": app, "tier": dice.maybe(30, || dice.pick(&TIERS))});
    let selector = if kind == "ReplicationController" {
        labels.clone()
    } else if dice.chance(70) {
        json!({"matchLabels": labels})
    } else {
        json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [app, dice.pick(&APPS)]}]})
    };
    json!({"apiVersion": version, "kind": kind, "spec": {
        "selector": selector,
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "app"}]}},
    }})
}
