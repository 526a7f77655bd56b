//! A cluster as operators have them: large objects, many Deployments, and pods whose status keeps changing.
//!
//! The scenario holds outlines. Whole objects would take gigabytes, so each is completed as it is sent.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use http::Method;
use serde_json::{Map, Value, json};
use tokio::time::{MissedTickBehavior, interval};

use crate::control_plane::Api;
use crate::objects::{With, object_path};
use crate::requests::send_all;
use crate::workload::{self, NAMESPACE, OCCUPANT, Scenario, name, node_name};

const DEPLOYMENTS: usize = 500;
const RUNNING_PER_NODE: usize = 10;
const LABELS_PER_NODE: usize = 40;
const IMAGES_PER_NODE: usize = 50;
const BETWEEN_STATUS_CHANGES: Duration = Duration::from_millis(40);
const LONG_AGO: &str = "2026-01-01T00:00:00Z";

/// Interleaved, and with the largest Deployment some fifty times the size of the smallest.
fn deployment_of(pod: usize) -> usize {
    const SKEW: f64 = 10.0;
    let evenly_spread = (pod as f64 * std::f64::consts::GOLDEN_RATIO).fract();
    (SKEW * (1.0 + DEPLOYMENTS as f64 / SKEW).powf(evenly_spread) - SKEW) as usize
}

fn app(deployment: usize) -> String {
    format!("service-{deployment:03}")
}

fn selector(deployment: usize) -> Value {
    json!({"app": app(deployment), "pod-template-hash": format!("7d9f8b{deployment:04x}")})
}

fn image(deployment: usize) -> String {
    format!("registry.example.com/team-{}/{}:v1.{}.0", deployment % 20, app(deployment), deployment % 37)
}

fn member(index: usize, deployment: usize) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app(deployment), "uid": format!("{deployment:036}"), "controller": true});
    let metadata = json!({"labels": selector(deployment), "ownerReferences": [owner]});
    let mut pod = workload::pod(index, "", 100 + 50 * (deployment % 19), 128 * (1 + deployment % 23));
    pod["spec"]["containers"][0]["image"] = image(deployment).into();
    pod.with(json!({"metadata": metadata}))
}

pub fn pod(index: usize) -> Value {
    member(index, deployment_of(index))
}

/// No controller runs, so the ReplicaSet stands for its Deployment.
fn replica_set_and_service(deployment: usize) -> [Value; 2] {
    let metadata = json!({"name": app(deployment), "namespace": NAMESPACE});
    let template = json!({"metadata": {"labels": selector(deployment)}, "spec": in_full(&member(0, deployment))["spec"]});
    [
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": {"selector": {"matchLabels": selector(deployment)}, "template": template}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": {"app": app(deployment)}, "ports": [{"port": 80}]}}),
    ]
}

impl Scenario {
    pub fn in_a_busy_cluster(self) -> Self {
        let running = |index: usize| {
            let metadata = json!({"name": format!("running-{index:07}"), "labels": {OCCUPANT: ""}});
            pod(index).with(
                json!({"metadata": metadata, "spec": {"nodeName": node_name(index % self.nodes.len())}}),
            )
        };
        Self {
            fixtures: (0..DEPLOYMENTS).flat_map(replica_set_and_service).collect(),
            occupants: (0..self.nodes.len() * RUNNING_PER_NODE).map(running).collect(),
            is_realistic: true,
            ..self
        }
    }
}

pub fn in_full(outline: &Value) -> Value {
    match outline["kind"].as_str() {
        Some("Pod") => whole_pod(outline.clone()),
        Some("Node") => whole_node(outline.clone()),
        _ => outline.clone(),
    }
}

/// The API server adds the defaults and the managed fields.
fn whole_pod(mut pod: Value) -> Value {
    let variables: Value = (0..16)
        .map(|number| json!({"name": format!("SETTING_NUMBER_{number}"), "value": "a value of about the usual length"}))
        .collect();
    let probe = |path: &str| json!({"httpGet": {"path": path, "port": 8080}, "initialDelaySeconds": 5});
    let main = &mut pod["spec"]["containers"][0];
    *main = main.take().with(json!({
        "env": variables,
        "ports": [{"name": "http", "containerPort": 8080}],
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/ready"),
        "volumeMounts": [{"name": "config", "mountPath": "/etc/config"}],
        "securityContext": {"allowPrivilegeEscalation": false, "runAsNonRoot": true},
    }));
    pod.with(json!({
        "metadata": {"annotations": {"prometheus.io/scrape": "true", "checksum/config": "5f".repeat(32)}},
        "spec": {"volumes": [{"name": "config", "configMap": {"name": "config"}}]},
    }))
}

fn whole_node(node: Value) -> Value {
    let number: usize =
        name(&node).trim_start_matches("node-").parse().expect("a node is named by its number");
    let own_labels = node["metadata"]["labels"].as_object().map_or(0, Map::len);
    let labels: Map<_, _> = (own_labels..LABELS_PER_NODE)
        .map(|label| {
            (format!("feature.example.com/property-{label}"), format!("value-{}", number % label).into())
        })
        .collect();
    let held = |deployment: usize| {
        let names =
            [image(deployment), format!("registry.example.com/{}@sha256:{deployment:064x}", app(deployment))];
        json!({"names": names, "sizeBytes": (50 + deployment * 7 % 900) << 20})
    };
    let images: Value = (0..IMAGES_PER_NODE).map(|at| held((number + at * 7) % DEPLOYMENTS)).collect();
    node.with(json!({"metadata": {"labels": labels}, "status": {"images": images}}))
}

/// What a kubelet would report.
fn status_patch(pod: &Value, restarts: usize) -> (Method, String, String) {
    let main = &pod["spec"]["containers"][0];
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": LONG_AGO}));
    let container = json!({
        "name": main["name"],
        "image": main["image"],
        "imageID": format!("registry.example.com/image@sha256:{}", "a1".repeat(32)),
        "containerID": format!("containerd://{restarts:064x}"),
        "ready": true,
        "restartCount": restarts,
        "state": {"running": {"startedAt": LONG_AGO}},
        "resources": main["resources"],
        "allocatedResources": main["resources"]["requests"],
    });
    let status = json!({"phase": "Running", "startTime": LONG_AGO, "conditions": conditions, "containerStatuses": [container]});
    (Method::PATCH, format!("{}/status", object_path(pod)), json!({"status": status}).to_string())
}

pub async fn start_running(api: &Api, pods: &[Value]) -> Result<()> {
    send_all(api, pods.iter().map(|pod| status_patch(pod, 0))).await
}

/// Restarts one container after another, until it is dropped. `first` keeps runs from repeating a change.
pub async fn keep_changing(api: &Api, pods: &[Value], first: usize) -> Result<Infallible> {
    let mut clock = interval(BETWEEN_STATUS_CHANGES);
    clock.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for (pod, restarts) in pods.iter().cycle().zip(first..) {
        clock.tick().await;
        send_all(api, [status_patch(pod, restarts)].into_iter()).await?;
    }
    std::future::pending().await
}
