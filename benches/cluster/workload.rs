//! The nodes and pods to schedule, as API objects.

use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};

pub const NAMESPACE: &str = "default";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

const APPS: usize = 20;
const POOLS: usize = 4;
const ZONES: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Workload {
    /// Pods all alike
    Basic,
    /// 20 apps, each spread by zone (hard) and by hostname (soft)
    Spread,
    /// 20 apps, each with at most one pod on a node
    Anti,
    /// No two pods alike; two thirds select a pool
    Unique,
}

impl Workload {
    pub fn pods(self, count: usize) -> Vec<Value> {
        let make = match self {
            Self::Basic => basic_pod,
            Self::Spread => spread_pod,
            Self::Anti => anti_pod,
            Self::Unique => unique_pod,
        };
        (0..count).map(make).collect()
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Refuses sizes at which some pod could not fit, since a run ends only when all are bound.
pub fn check_size(nodes: usize, pods: usize) -> Result<()> {
    let least_nodes = ZONES * POOLS;
    ensure!(nodes >= least_nodes, "--nodes must be at least {least_nodes}, one for each zone and pool");
    let most_pods = nodes.saturating_mul(APPS);
    ensure!((1..=most_pods).contains(&pods), "--pods must be from 1 to {most_pods} for {nodes} nodes");
    Ok(())
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("every object has a name")
}

pub fn nodes(count: usize) -> Vec<Value> {
    (0..count).map(node).collect()
}

fn node(index: usize) -> Value {
    let name = format!("node-{index:06}");
    let resources = json!({"cpu": "32", "memory": "128Gi", "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {HOSTNAME: name, ZONE: format!("zone-{}", index % ZONES), "pool": pool(index)},
        },
        "status": {"capacity": resources, "allocatable": resources},
    })
}

fn pool(index: usize) -> String {
    format!("pool-{}", index % POOLS)
}

fn app(index: usize) -> String {
    format!("app-{}", index % APPS)
}

fn pod(index: usize, app: &str, millicores: usize, mebibytes: usize) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": format!("pod-{index:07}"), "namespace": NAMESPACE, "labels": {"app": app}},
        "spec": {"containers": [{
            "name": "main",
            "image": "registry.k8s.io/pause:3.10",
            "resources": {"requests": {"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")}},
        }]},
    })
}

fn basic_pod(index: usize) -> Value {
    pod(index, "basic", 100, 128)
}

fn spread_pod(index: usize) -> Value {
    let app = app(index);
    let constraint = |key, when_unsatisfiable| {
        json!({
            "maxSkew": 1,
            "topologyKey": key,
            "whenUnsatisfiable": when_unsatisfiable,
            "labelSelector": {"matchLabels": {"app": app}},
        })
    };
    let mut pod = pod(index, &app, 100, 128);
    pod["spec"]["topologySpreadConstraints"] =
        json!([constraint(ZONE, "DoNotSchedule"), constraint(HOSTNAME, "ScheduleAnyway")]);
    pod
}

fn anti_pod(index: usize) -> Value {
    let app = app(index);
    let mut pod = pod(index, &app, 100, 128);
    pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
        json!([{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}]);
    pod
}

fn unique_pod(index: usize) -> Value {
    const CPU_SIZES: usize = 500;
    let mut pod = pod(index, &format!("app-{index}"), 50 + index % CPU_SIZES, 128 + index / CPU_SIZES);
    if !index.is_multiple_of(3) {
        pod["spec"]["nodeSelector"] = json!({"pool": pool(index)});
    }
    pod
}
