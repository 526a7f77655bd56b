//! The nodes and pods to schedule, as API objects.

use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::realistic;

pub const NAMESPACE: &str = "default";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// Marks the pods that are bound from the start.
pub const OCCUPANT: &str = "occupant";

pub const APPS: usize = 20;
const POOLS: usize = 4;
pub const ZONES: usize = 5;
const OCCUPANTS_PER_NODE: usize = 2;
const PODS_PER_LATECOMER: usize = 10;
const URGENT: i32 = 1_000;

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
    /// Objects of real size, with ten running pods for each node, whose status keeps changing
    Realistic,
    /// As basic, in gangs of 1,000
    BigGangs,
    /// As basic, in gangs of 8
    SmallGangs,
    /// Every node is full, and a fifth as many pods each have to evict one
    Preempt,
    /// As basic, with an Open-Local inline volume each and a volume group on every node
    LocalDisks,
    /// As basic, with a floating IP each from a /16
    FloatingIps,
    /// The same from a /8
    FloatingIpsWide,
    /// Slurm clusters of 20 pods, two fifths as many pods in all
    KubeClusters,
    /// A tenth of the nodes with 8 GPUs each, and a quarter of the pods, each with a claim that has a CEL selector
    Devices,
}

impl Workload {
    pub fn scenario(self, nodes: usize, pods: usize) -> Scenario {
        let latecomers = pods.div_ceil(PODS_PER_LATECOMER);
        let plain = |make: fn(usize) -> Value| Scenario {
            nodes: (0..nodes).map(node).collect(),
            fixtures: Vec::new(),
            occupants: Vec::new(),
            pods: (0..pods).map(make).collect(),
            latecomers: (pods..pods + latecomers).map(make).collect(),
            plugin: None,
            is_realistic: false,
            has_claims: false,
            is_basic: self == Self::Basic,
        };
        match self {
            Self::Basic => plain(basic_pod),
            Self::Spread => plain(spread_pod),
            Self::Anti => plain(anti_pod),
            Self::Unique => plain(unique_pod),
            Self::Realistic => plain(realistic::pod).in_a_busy_cluster(),
            Self::BigGangs => plain(basic_pod).in_gangs_of(1_000),
            Self::SmallGangs => plain(basic_pod).in_gangs_of(8),
            Self::LocalDisks => plain(basic_pod).with_local_disks(),
            Self::FloatingIps => plain(basic_pod).with_floating_ips(16),
            Self::FloatingIpsWide => plain(basic_pod).with_floating_ips(8),
            Self::KubeClusters => plain(basic_pod).made_by_kube_clusters(),
            Self::Devices => plain(basic_pod).with_devices(),
            Self::Preempt => {
                let places = nodes * OCCUPANTS_PER_NODE;
                let waiting = pods.div_ceil(5).min(places);
                Scenario {
                    fixtures: vec![
                        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": URGENT}),
                    ],
                    occupants: (0..places).map(occupant).collect(),
                    pods: (0..waiting).map(preemptor).collect(),
                    latecomers: (waiting..places).take(latecomers).map(preemptor).collect(),
                    ..plain(basic_pod)
                }
            }
        }
    }

    /// For the workloads that need nothing but nodes and pods.
    pub fn pod_maker(self) -> Option<fn(usize) -> Value> {
        match self {
            Self::Basic => Some(basic_pod),
            Self::Spread => Some(spread_pod),
            Self::Anti => Some(anti_pod),
            Self::Unique => Some(unique_pod),
            _ => None,
        }
    }
}

#[derive(Clone, Default)]
pub struct Scenario {
    pub nodes: Vec<Value>,
    /// Whatever else the pods need.
    pub fixtures: Vec<Value>,
    /// Pods that are bound from the start.
    pub occupants: Vec<Value>,
    /// Pods that wait for the scheduler.
    pub pods: Vec<Value>,
    /// Pods that are created one at a time once the others are bound.
    pub latecomers: Vec<Value>,
    /// The one of berth's own that the pods need.
    pub plugin: Option<&'static str>,
    /// Whether the objects above are only outlines, which `in_full` completes.
    pub is_realistic: bool,
    pub has_claims: bool,
    pub is_basic: bool,
}

impl Scenario {
    /// Default settings, apart from that plugin.
    pub fn config(&self) -> Value {
        let plugins: Value = self.plugin.iter().map(|name| json!({"name": name})).collect();
        json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": false},
            "profiles": [{"plugins": {"multiPoint": {"enabled": plugins}}}],
        })
    }

    /// The node of each occupant, by name.
    pub fn placements_at_start(&self) -> impl Iterator<Item = (String, String)> {
        self.occupants
            .iter()
            .filter_map(|pod| Some((name(pod).to_owned(), pod["spec"]["nodeName"].as_str()?.to_owned())))
    }

    pub fn in_full(&self, object: &Value) -> String {
        if self.is_realistic { realistic::in_full(object).to_string() } else { object.to_string() }
    }

    /// Whether `pods` only says what berth's controller should create.
    pub fn is_made_by_berth(&self) -> bool {
        self.plugin == Some("KubeCluster")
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
    let most_pods = nodes.saturating_mul(APPS) / (PODS_PER_LATECOMER + 1) * PODS_PER_LATECOMER;
    ensure!((1..=most_pods).contains(&pods), "--pods must be from 1 to {most_pods} for {nodes} nodes");
    Ok(())
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("every object has a name")
}

pub fn node_name(index: usize) -> String {
    format!("node-{index:06}")
}

pub fn node(index: usize) -> Value {
    let name = node_name(index);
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

pub fn pod(index: usize, app: &str, millicores: usize, mebibytes: usize) -> Value {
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

pub fn basic_pod(index: usize) -> Value {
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

/// With no kubelet, only a pod with no grace period ever leaves.
fn occupant(index: usize) -> Value {
    let mut pod = pod(index, "occupant", 32_000 / OCCUPANTS_PER_NODE, 128);
    pod["metadata"]["name"] = format!("occupant-{index:07}").into();
    pod["metadata"]["labels"][OCCUPANT] = "".into();
    pod["spec"]["nodeName"] = node_name(index / OCCUPANTS_PER_NODE).into();
    pod["spec"]["terminationGracePeriodSeconds"] = 0.into();
    pod
}

fn preemptor(index: usize) -> Value {
    let mut pod = pod(index, "urgent", 32_000 / OCCUPANTS_PER_NODE, 128);
    pod["spec"]["priorityClassName"] = "urgent".into();
    pod["spec"]["priority"] = URGENT.into();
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
