//! Inputs that could cost far more than their size: each at one size, and at ten times that.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_scheduler::{Registry, Simulation};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::{Value, json};

use crate::devices::{claiming, device_class, gpu_claim, gpus};
use crate::gangs::{self, member, on};
use crate::objects::{HOSTNAME, With, ZONE};
use crate::process::memory_kib;
use crate::volumes::{claim, mounting, of_claim};
use crate::workload::{Scenario, ZONES, node, node_name, pod};

const MOST_TIMES_THE_TIME: f64 = 25.0;
const MOST_TIMES_THE_MEMORY: f64 = 10.0;
const RUNS: usize = 3;

/// A name, the smaller number of nodes, and what is there besides those.
type Case = (&'static str, usize, fn(usize) -> Vec<Value>);

const CASES: [Case; 19] = [
    ("plain", 200, plain),
    ("local-volumes", 200, |n| {
        volumes(4 * n, HOSTNAME, |at| node_name(at / 4)).chain(with_a_claim_each(2 * n)).collect()
    }),
    ("storage-capacities", 200, |n| capacities(n).chain(with_a_claim_each(2 * n)).collect()),
    ("500-claims", 500, one_pod_with_many_claims),
    ("parked-affinity", 200, |n| {
        parked(n, |app| near("podAffinity", json!({"matchLabels": {"awaited-by": app}})))
    }),
    ("parked-spread", 200, |n| parked(n, |app| spread_by("absent", app))),
    ("same-labels-in-many-namespaces", 500, same_labels),
    ("not-in-for-each-job", 500, not_in),
    ("many-resource-names", 500, many_resource_names),
    ("many-budgets", 200, |n| budgets(n, 1)),
    ("spent-budgets", 200, |n| budgets(n, 0)),
    ("hopeless-preemptors", 200, hopeless_preemptors),
    ("gang-evicts-gangs", 500, |n| gangs::evicting_pods(n, n / 5, false).collect()),
    ("gang-evicts-gangs-apart", 500, |n| gangs::evicting_pods(n, n / 5, true).collect()),
    ("racks", 200, racks),
    ("queues", 200, |n| {
        queues(n / 2).chain((0..4 * n).map(|at| in_queue(pod(at, "p", 10_000, 128), at % (n / 2)))).collect()
    }),
    ("reclaim", 200, reclaim),
    ("devices", 200, |n| devices(n, 4 * n)),
    ("too-few-devices", 200, |n| devices(n, 10 * n)),
];

fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}).with(fields)
}

fn in_namespace(number: usize) -> Value {
    json!({"metadata": {"namespace": format!("ns-{number}")}})
}

fn priority(priority: i32) -> Value {
    json!({"spec": {"priority": priority}})
}

fn near(kind: &str, selector: Value) -> Value {
    let term = json!({"topologyKey": HOSTNAME, "labelSelector": selector});
    json!({"spec": {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}})
}

fn spread_by(key: &str, app: &str) -> Value {
    let rule = json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": app}}});
    json!({"spec": {"topologySpreadConstraints": [rule]}})
}

fn plain(nodes: usize) -> Vec<Value> {
    (0..4 * nodes).map(|at| pod(at, "plain", 100, 128)).collect()
}

/// Plain pods, and before them pods that each wait under a rule of their own.
fn parked(nodes: usize, rule: fn(&str) -> Value) -> Vec<Value> {
    let waiting = (4 * nodes..5 * nodes).map(|at| (at, format!("app-{at}")));
    waiting
        .map(|(at, app)| pod(at, &app, 100, 128).with(priority(1)).with(rule(&app)))
        .chain(plain(nodes))
        .collect()
}

fn class(provisioner: &str) -> Value {
    object(
        "storage.k8s.io/v1",
        "StorageClass",
        "class",
        json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}),
    )
}

fn volumes(count: usize, key: &'static str, value: fn(usize) -> String) -> impl Iterator<Item = Value> {
    let volume = move |at: usize| {
        let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value(at)]}]}]);
        let spec = json!({"storageClassName": "class", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "10Gi"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}});
        object(
            "v1",
            "PersistentVolume",
            &format!("volume-{at}"),
            json!({"spec": spec, "status": {"phase": "Available"}}),
        )
    };
    (0..count).map(volume).chain([class("kubernetes.io/no-provisioner")])
}

fn capacities(nodes: usize) -> impl Iterator<Item = Value> {
    let capacity = |at: usize| {
        let fields = json!({"storageClassName": "class", "capacity": "1Ti", "nodeTopology": {"matchLabels": {HOSTNAME: node_name(at)}}});
        object("storage.k8s.io/v1", "CSIStorageCapacity", &node_name(at), fields)
    };
    let driver =
        object("storage.k8s.io/v1", "CSIDriver", "driver", json!({"spec": {"storageCapacity": true}}));
    (0..nodes).map(capacity).chain([driver, class("driver")])
}

fn with_a_claim_each(pods: usize) -> impl Iterator<Item = Value> {
    (0..pods).flat_map(|at| {
        let name = format!("claim-{at}");
        [claim(&name, "class", 5), pod(at, "p", 100, 128).with(mounting([of_claim(&name)]))]
    })
}

/// A claim for every ten nodes.
fn one_pod_with_many_claims(nodes: usize) -> Vec<Value> {
    let names: Vec<String> = (0..nodes / 10).map(|at| format!("claim-{at}")).collect();
    let user = pod(0, "p", 100, 128).with(mounting(names.iter().map(|name| of_claim(name))));
    let claims = names.iter().map(|name| claim(name, "class", 5));
    volumes(4 * nodes, ZONE, |at| format!("zone-{}", at % ZONES)).chain(claims).chain([user]).collect()
}

/// One chart in twice as many namespaces as there are nodes.
fn same_labels(nodes: usize) -> Vec<Value> {
    let service = |at| {
        object("v1", "Service", "web", json!({"spec": {"selector": {"app": "web"}}})).with(in_namespace(at))
    };
    let apart = near("podAntiAffinity", json!({"matchLabels": {"app": "web"}}));
    let pods =
        (0..4 * nodes).map(|at| pod(at, "web", 100, 128).with(in_namespace(at / 2)).with(apart.clone()));
    (0..2 * nodes).map(service).chain(pods).collect()
}

/// Each job keeps its nodes to itself.
fn not_in(nodes: usize) -> Vec<Value> {
    let worker = |at: usize| {
        let job = format!("job-{}", at / 4);
        let others = json!([{"key": "app", "operator": "Exists"}, {"key": "app", "operator": "NotIn", "values": [job]}]);
        pod(at, &job, 100, 128).with(near("podAntiAffinity", json!({"matchExpressions": others})))
    };
    (0..2 * nodes).map(worker).collect()
}

/// Each node has eight of its own, and a pod that asks for one of them.
fn many_resource_names(nodes: usize) -> Vec<Value> {
    let pair = |at: usize| {
        let own: Value = (0..8).map(|number| (format!("example.com/r{at}-{number}"), "1")).collect();
        let mut user = pod(at, "p", 100, 128);
        user["spec"]["containers"][0]["resources"]["requests"][format!("example.com/r{at}-0")] = "1".into();
        [node(at).with(json!({"status": {"allocatable": own}})), user]
    };
    (0..nodes).flat_map(pair).collect()
}

/// Four pods fill each node.
fn residents(nodes: usize) -> impl Iterator<Item = (usize, Value)> {
    (0..4 * nodes).map(|at| (at, pod(at, "resident", 8_000, 128).with(on(at / 4))))
}

/// Each node's pods have a namespace and a budget.
fn budgets(nodes: usize, allowed: i64) -> Vec<Value> {
    let fields = json!({"spec": {"selector": {"matchLabels": {"app": "resident"}}}, "status": {"disruptionsAllowed": allowed}});
    let budgets = (0..nodes)
        .map(|at| object("policy/v1", "PodDisruptionBudget", "b", fields.clone()).with(in_namespace(at)));
    let preemptors = (0..nodes / 2).map(|at| pod(at, "urgent", 8_000, 128).with(priority(1)));
    residents(nodes)
        .map(|(at, pod)| pod.with(in_namespace(at / 4)))
        .chain(budgets)
        .chain(preemptors)
        .collect()
}

/// Each has a size of its own, and needs more than the one pod on a node that it outranks.
fn hopeless_preemptors(nodes: usize) -> Vec<Value> {
    let preemptors =
        (4 * nodes..5 * nodes).map(|at| pod(at, "urgent", 8_001 + at - 4 * nodes, 128).with(priority(1)));
    residents(nodes)
        .map(|(at, pod)| pod.with(priority(if at % 4 == 0 { 0 } else { 2 })))
        .chain(preemptors)
        .collect()
}

/// Gangs of 8 that each need one rack of 10 nodes.
fn racks(nodes: usize) -> Vec<Value> {
    let racked =
        (0..nodes).map(|at| node(at).with(json!({"metadata": {"labels": {"rack": (at / 10).to_string()}}})));
    let rule = json!({"metadata": {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}});
    racked
        .chain((0..2 * nodes).map(|at| member(at, &format!("g-{}", at / 8), 8, 8_000).with(rule.clone())))
        .collect()
}

fn queues(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|at| {
        object(
            "scheduling.volcano.sh/v1beta1",
            "Queue",
            &format!("q-{at}"),
            json!({"spec": {"weight": 1 + at % 3}}),
        )
    })
}

fn in_queue(pod: Value, queue: usize) -> Value {
    pod.with(json!({"metadata": {"annotations": {"scheduling.volcano.sh/queue-name": format!("q-{queue}")}}}))
}

/// One queue has borrowed the whole cluster.
fn reclaim(nodes: usize) -> Vec<Value> {
    let claimants =
        (0..nodes / 2).map(|at| in_queue(pod(4 * nodes + at, "p", 8_000, 128), 1 + at % (nodes / 20)));
    queues(1 + nodes / 20).chain(residents(nodes).map(|(_, pod)| in_queue(pod, 0))).chain(claimants).collect()
}

fn devices(nodes: usize, pods: usize) -> Vec<Value> {
    let user = |at: usize| {
        let name = format!("claim-{at}");
        [gpu_claim(&name, 1), pod(at, "p", 100, 128).with(claiming(&[&name]))]
    };
    (0..nodes)
        .map(|at| gpus(&node_name(at), 8))
        .chain([device_class("gpu")])
        .chain((0..pods).flat_map(user))
        .collect()
}

fn cpu_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

/// Prints CPU seconds, peak MiB, the longest decision in seconds, and the pods placed.
pub fn measure(case: &str, nodes: usize) -> Result<()> {
    let (.., objects) = CASES.iter().find(|(name, ..)| *name == case).context("there is no such case")?;
    let objects: Vec<String> =
        (0..nodes).map(node).chain(objects(nodes)).map(|object| object.to_string()).collect();
    let config = Scenario { plugin: Some("Queues"), ..Scenario::default() }.config().to_string();
    // This sets the peak back to what is in use, so that making the input does not count.
    std::fs::write("/proc/self/clear_refs", "5")?;
    let (start, mut simulation) = (cpu_seconds()?, Simulation::new(&config, &Registry::default(), 1)?);
    objects.iter().try_for_each(|object| simulation.apply(object))?;
    let placed = gangs::settle_and_rest(&mut simulation);
    let (seconds, peak) = (cpu_seconds()? - start, memory_kib("self", "VmHWM")? as f64 / 1024.0);
    println!("{}", json!([seconds, peak, simulation.longest_decision().as_secs_f64(), placed]));
    Ok(())
}

/// The quickest of a few runs, each in a process of its own.
fn best_of(case: &str, nodes: usize) -> Result<[f64; 4]> {
    let once = |_| {
        let args = ["--bench", "--nodes", &nodes.to_string(), "growth", case];
        let output = Command::new(std::env::current_exe()?).args(args).output()?;
        ensure!(output.status.success(), "{case}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    let runs: Vec<[f64; 4]> = (0..RUNS).map(once).collect::<Result<_>>()?;
    runs.into_iter().min_by(|left, right| left[0].total_cmp(&right[0])).context("there are no runs")
}

pub fn run() -> Result<()> {
    println!(
        "\n| Case | Nodes | Pods placed | Seconds | Times | Times the memory | Longest decision, ms |\n|---|---|---|---|---|---|---|"
    );
    let mut too_steep = Vec::new();
    for (case, nodes, _) in CASES {
        let ([small, small_peak, ..], [large, peak, longest, placed]) =
            (best_of(case, nodes)?, best_of(case, 10 * nodes)?);
        let (time, memory) = (large / small, peak / small_peak);
        println!(
            "| {case} | {} | {placed} | {large:.2} | {time:.0} | {memory:.1} | {:.0} |",
            10 * nodes,
            longest * 1e3
        );
        too_steep.extend((time > MOST_TIMES_THE_TIME || memory > MOST_TIMES_THE_MEMORY).then_some(case));
    }
    ensure!(too_steep.is_empty(), "these grow too steeply: {}", too_steep.join(", "));
    Ok(())
}
