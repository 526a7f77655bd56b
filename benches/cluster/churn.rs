//! What idle plugins and hopeless pods add to the core's work while pods and nodes come and go.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_scheduler::{Registry, Simulation};
use serde_json::{Value, json};

use crate::objects::With;
use crate::report::median;
use crate::workload::{self, APPS, Scenario, ZONE, ZONES, basic_pod, name, node};

const RUNS: usize = 5;
const PODS_ALIVE: usize = 2_000;
const PODS_PER_NEW_NODE: usize = 100;
const BETWEEN_PODS: Duration = Duration::from_millis(20);
const FULL_NODES: usize = 20;
const QUEUES: usize = 1_000;
const PLUGINS: [&str; 6] = ["Coscheduling", "PodSpread", "Open-Local", "FloatingIP", "KubeCluster", "Queues"];

#[derive(Default)]
struct Spent {
    deciding: Duration,
    /// Taking in what the watches would report, decoding included.
    hearing: Duration,
}

fn timed<R>(total: &mut Duration, work: impl FnOnce() -> R) -> R {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}

/// A pool with no room left, and in it a pod for each zone that the hopeless ones avoid.
fn full_pool(first: usize) -> impl Iterator<Item = Value> {
    (first..first + FULL_NODES).flat_map(|index| {
        let full = node(index).with(json!({"metadata": {"labels": {"pool": "full"}}}));
        let fields =
            json!({"metadata": {"name": format!("anchor-{index}")}, "spec": {"nodeName": name(&full)}});
        [full, workload::pod(0, "anchor", 32_000, 128).with(fields)]
    })
}

/// Six causes in turn. Where size is the cause, each pod has its own; the others come from templates.
fn hopeless(index: usize) -> Value {
    const CAUSES: usize = 6;
    let (number, app) = (index / CAUSES, format!("stuck-{}-{}", index % CAUSES, index / CAUSES % APPS));
    let anchors = json!({"matchLabels": {"app": "anchor"}});
    let mut pod = workload::pod(0, &app, 100, 128);
    let spec = match index % CAUSES {
        0 => workload::pod(0, &app, 33_000 + number, 128)["spec"].take(),
        1 => workload::pod(0, &app, 100 + number, 128)["spec"]
            .take()
            .with(json!({"nodeSelector": {"pool": "full"}})),
        2 => json!({"nodeSelector": {"pool": app}}),
        3 => {
            let resources = &mut pod["spec"]["containers"][0]["resources"];
            resources["requests"]["example.com/gpu"] = (1 + number % 8).into();
            json!({})
        }
        4 => {
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": ZONE, "labelSelector": anchors}]}}})
        }
        _ => {
            json!({"topologySpreadConstraints": [{"topologyKey": ZONE, "labelSelector": anchors, "maxSkew": 1, "minDomains": ZONES + 1, "whenUnsatisfiable": "DoNotSchedule"}]})
        }
    };
    pod.with(json!({"metadata": {"name": format!("hopeless-{index}")}, "spec": spec}))
}

/// Each pod arrives, is placed, is seen bound, and later leaves. Now and then a node is replaced.
fn churn(nodes: usize, pods: usize, plugins: &[&str], waiting: usize, queues: usize) -> Result<Spent> {
    let mut config = Scenario::default().config();
    config["profiles"][0]["plugins"]["multiPoint"]["enabled"] =
        plugins.iter().map(|name| json!({"name": name})).collect();
    let mut simulation = Simulation::new(&config.to_string(), &Registry::default(), 1)?;
    for object in (0..nodes).map(node).chain(full_pool(nodes + pods)).chain((0..waiting).map(hopeless)) {
        simulation.apply(&object.to_string())?;
    }
    for number in 0..queues {
        let spec = json!({"capability": {"cpu": "1000"}});
        let queue = json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": format!("q-{number}")}, "spec": spec});
        simulation.apply(&queue.to_string())?;
    }
    let refused = simulation.settle().iter().filter(|decision| decision.node.is_none()).count();
    ensure!(refused == waiting, "{refused} of the {waiting} hopeless pods were refused");

    let (mut spent, mut alive) = (Spent::default(), VecDeque::new());
    for index in 0..pods {
        let mut pod = basic_pod(index);
        if queues > 0 {
            pod["metadata"]["annotations"] =
                json!({"scheduling.volcano.sh/queue-name": format!("q-{}", index % queues)});
        }
        let pending = pod.to_string();
        timed(&mut spent.hearing, || simulation.apply(&pending))?;
        let decisions = timed(&mut spent.deciding, || {
            simulation.advance(BETWEEN_PODS);
            simulation.settle()
        });
        let mut placed = decisions.into_iter().filter_map(|decision| decision.node);
        pod["spec"]["nodeName"] = placed.next().context("a pod was not placed")?.into();
        ensure!(placed.next().is_none(), "a hopeless pod was placed");
        let bound = pod.to_string();
        timed(&mut spent.hearing, || simulation.apply(&bound))?;
        alive.push_back(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name(&pod)}}).to_string(),
        );
        if let Some(oldest) = alive.pop_front_if(|_| index >= PODS_ALIVE) {
            timed(&mut spent.hearing, || simulation.delete(&oldest))?;
        }
        if index.is_multiple_of(PODS_PER_NEW_NODE) {
            let [old, new] = [0, nodes].map(|first| node(first + index / PODS_PER_NEW_NODE).to_string());
            timed(&mut spent.hearing, || simulation.apply(&new).and_then(|()| simulation.delete(&old)))?;
        }
    }
    Ok(spent)
}

/// Twice as many pods as the other runs have, which is long enough for every unschedulable pod's timed retry.
pub fn run(nodes: usize, pods: usize) -> Result<()> {
    let (pods, mut runs) = (2 * pods, [const { Vec::new() }; 4]);
    for _ in 0..RUNS {
        for (spent, (plugins, waiting, queues)) in runs.iter_mut().zip([
            (&[][..], 0, 0),
            (&PLUGINS, 0, 0),
            (&[], nodes, 0),
            (&["Queues"], 0, QUEUES),
        ]) {
            spent.push(churn(nodes, pods, plugins, waiting, queues)?);
        }
    }
    let micros = |runs: &[Spent], part: fn(&Spent) -> Duration| {
        median(runs.iter().map(|spent| part(spent).as_secs_f64() * 1e6 / pods as f64).collect())
            .unwrap_or(f64::NAN)
    };
    let parts: [fn(&Spent) -> Duration; 2] = [|spent| spent.deciding + spent.hearing, |spent| spent.deciding];
    let [all, deciding] = parts.map(|part| runs.each_ref().map(|runs| micros(runs, part)));
    println!("\n{pods} pods churning on {nodes} nodes; µs for each, medians of {RUNS} alternating runs:\n");
    let titles = [
        "Default plugins".to_owned(),
        "Every plugin".to_owned(),
        format!("{nodes} pods waiting"),
        format!("{QUEUES} queues"),
    ];
    for (row, title) in titles.iter().enumerate() {
        println!(
            "{title}: {:.2} in all ({:.3} times), of which {:.2} deciding ({:.3} times)",
            all[row],
            all[row] / all[0],
            deciding[row],
            deciding[row] / deciding[0],
        );
    }
    Ok(())
}
