//! Ever-new pods, names and labels through the core, to show that its memory stays flat.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_scheduler::{Registry, Simulation};
use serde_json::{Value, json};

use crate::objects::{With, ZONE, node, pod};
use crate::process::memory_kib;
use crate::volumes::{inline, local_storage, mounting};

const NODES: usize = 100;
const PODS_IN_A_WAVE: usize = 100;
const WAVES_ALIVE: usize = 20;
const READINGS: usize = 10;
const MOST_GROWTH: f64 = 1.1;

/// A ReplicaSet, a Service and a gang in a namespace of their own, with one pod that never fits.
fn wave(number: usize) -> Vec<Value> {
    let name = format!("wave-{number}");
    let object = |api_version: &str, kind: &str, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": name, "uid": format!("{kind}-{number}")}, "spec": spec});
    let (labels, selector) = (json!({&name: name}), json!({"matchLabels": {&name: name}}));
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": format!("ReplicaSet-{number}"), "controller": true});
    let member = |index: usize| {
        let own = format!("pod-{number}-{index}");
        let rule = json!({"labelSelector": selector, "topologyKey": ZONE, "maxSkew": 50, "whenUnsatisfiable": "DoNotSchedule"});
        let avoided = json!([{"labelSelector": {"matchLabels": {"own": own}}, "topologyKey": ZONE}]);
        let extra = match index % 10 {
            _ if index == 0 => json!({"spec": {"nodeSelector": {&own: own}}}),
            0 | 1 => json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": name}}}),
            2 => json!({"spec": {"topologySpreadConstraints": [rule]}}),
            3 => {
                json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": avoided}}}})
            }
            4 => mounting([inline("ssd", 1)]),
            _ => {
                json!({"metadata": {"ownerReferences": [owner], "annotations": {"waok8s.github.io/podspread-rate": "0.5"}}})
            }
        };
        let metadata = json!({"namespace": name, "labels": labels.clone().with(json!({"own": own}))});
        pod(&own, "100m", &format!("{}Ki", 1 + number * PODS_IN_A_WAVE % 999_983 + index))
            .with(json!({"metadata": metadata}))
            .with(extra)
    };
    let owners = [
        object("v1", "Namespace", json!({})),
        object("v1", "Service", json!({"selector": labels})),
        object("apps/v1", "ReplicaSet", json!({"selector": selector, "replicas": PODS_IN_A_WAVE / 2})),
        object("scheduling.x-k8s.io/v1alpha1", "PodGroup", json!({"minMember": 10})),
    ];
    owners.into_iter().chain((0..PODS_IN_A_WAVE).map(member)).collect()
}

/// Fails if memory at the end is over a tenth above that at the second reading.
pub fn run(pods: usize) -> Result<()> {
    let waves = pods.div_ceil(PODS_IN_A_WAVE * READINGS) * READINGS;
    let mut simulation =
        Simulation::new(include_str!("../../config/all-plugins.yaml"), &Registry::default(), 1)?;
    for (number, name) in (0..NODES).map(|number| (number, format!("node-{number}"))) {
        let zone = json!({"metadata": {"labels": {ZONE: format!("zone-{}", number % 5)}}});
        simulation.apply(&format!(
            "{}\n---\n{}",
            node(&name, "32", "128Gi").with(zone),
            local_storage(&name, &[("ssd", 100)], &[])
        ))?;
    }
    let (mut alive, mut readings, start) = (VecDeque::new(), Vec::new(), Instant::now());
    for number in 1..=waves {
        let objects = wave(number);
        let identity = |object: &Value| json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": object["metadata"].clone().with(json!({"labels": {}}))});
        simulation.apply(&objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>())?;
        alive.push_back(
            objects.iter().map(|object| format!("---\n{}\n", identity(object))).collect::<String>(),
        );
        let bound = simulation.settle().iter().filter(|decision| decision.node.is_some()).count();
        ensure!(bound == PODS_IN_A_WAVE - 1, "wave {number} had {bound} pods bound");
        if alive.len() > WAVES_ALIVE {
            simulation.delete(&alive.pop_front().unwrap_or_default())?;
        }
        simulation.advance(Duration::from_secs(1));
        if number % (waves / READINGS) == 0 {
            readings.push(memory_kib("self", "VmRSS")? as f64 / 1024.0);
            println!(
                "{} pods, {:.0?}: {:.1} MiB",
                number * PODS_IN_A_WAVE,
                start.elapsed(),
                readings[readings.len() - 1]
            );
        }
    }
    let growth = readings.last().context("there are no readings")? / readings[1];
    ensure!(growth <= MOST_GROWTH, "memory grew {growth:.2} times");
    Ok(())
}
