//! What topology rules and holds cost the core.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_scheduler::{Decision, Registry, Simulation};
use serde_json::{Value, json};

use crate::objects::{HOSTNAME, With};
use crate::report::median;
use crate::workload::{Scenario, node, node_name, pod};

const RUNS: usize = 5;
const NODES_IN_A_RACK: usize = 20;

fn cluster(objects: impl Iterator<Item = Value>) -> Result<Simulation> {
    let mut simulation = Simulation::new(&Scenario::default().config().to_string(), &Registry::default(), 1)?;
    objects.into_iter().try_for_each(|object| simulation.apply(&object.to_string()))?;
    Ok(simulation)
}

pub fn member(index: usize, gang: &str, quorum: usize, millicores: usize) -> Value {
    let labels = json!({
        "pod-group.scheduling.sigs.k8s.io/name": gang,
        "pod-group.scheduling.sigs.k8s.io/min-available": quorum.to_string(),
    });
    pod(index, gang, millicores, 128).with(json!({"metadata": {"labels": labels}}))
}

pub fn on(index: usize) -> Value {
    json!({"spec": {"nodeName": node_name(index)}})
}

fn bound(decisions: &[Decision]) -> usize {
    decisions.iter().filter(|decision| decision.node.is_some()).count()
}

/// Returns how many pods are placed. A gang that has evicted rests before it is tried again.
pub fn settle_and_rest(simulation: &mut Simulation) -> usize {
    let at_once = bound(&simulation.settle());
    simulation.advance(Duration::from_secs(30));
    at_once + bound(&simulation.settle())
}

/// The median milliseconds in which `size` pods are placed.
fn time_to_place(objects: &[Value], size: usize) -> Result<f64> {
    let once = |_| {
        let mut simulation = cluster(objects.iter().cloned())?;
        let start = Instant::now();
        let placed = settle_and_rest(&mut simulation);
        ensure!(placed == size, "{placed} of {size} members were placed");
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    Ok(median((0..RUNS).map(once).collect::<Result<_>>()?).unwrap_or(f64::NAN))
}

/// A gang of a fifth as many members as there are nodes.
fn in_racks(nodes: usize, millicores: usize, rule: Option<(&str, &str)>) -> Result<f64> {
    let racked = |index: usize| {
        let labels =
            json!({"rack": (index / NODES_IN_A_RACK).to_string(), "block": (5 * index / nodes).to_string()});
        node(index).with(json!({"metadata": {"labels": labels}}))
    };
    let levels = json!([{"nodeLabel": "block"}, {"nodeLabel": "rack"}]);
    let topology = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Topology", "metadata": {"name": "t"}, "spec": {"levels": levels}});
    let asks: Value =
        rule.iter().map(|(how, level)| (format!("kueue.x-k8s.io/podset-{how}-topology"), *level)).collect();
    let members = (0..nodes / 5).map(|index| {
        member(index, "g", nodes / 5, millicores).with(json!({"metadata": {"annotations": asks}}))
    });
    time_to_place(&(0..nodes).map(racked).chain([topology]).chain(members).collect::<Vec<_>>(), nodes / 5)
}

/// The nodes are full of gangs of 16, and a gang needs `size` of them whole.
pub fn evicting_pods(nodes: usize, size: usize, keeps_apart: bool) -> impl Iterator<Item = Value> {
    let low = (0..8 * nodes)
        .map(|index| member(index, &format!("low-{}", index / 16), 16, 4_000).with(on(index / 8)));
    let term =
        keeps_apart.then(|| json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "g"}}}));
    let apart =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": Vec::from_iter(term)}});
    let rules = json!({"spec": {"priority": 100, "affinity": apart}});
    low.chain((0..size).map(move |index| member(8 * nodes + index, "g", size, 32_000).with(rules.clone())))
}

/// 220 gangs each wait for 4 of 800 busy nodes, while 120 small pods end. Returns milliseconds and new messages.
fn holding() -> Result<(f64, usize)> {
    let small = |index: usize| pod(index, "small", 100, 128).with(on(index));
    let busy =
        (0..800).flat_map(|index| [node(index), pod(1_000 + index, "busy", 24_000, 128).with(on(index))]);
    let gangs = (0..880).map(|index| member(2_000 + index, &format!("g-{}", index / 4), 4, 32_000));
    let mut simulation = cluster(busy.chain((0..240).map(small)).chain(gangs))?;
    let mut held = 0;
    for seconds in [0, 300, 10, 10] {
        simulation.advance(Duration::from_secs(seconds));
        held += simulation.settle().iter().filter(|it| it.message.contains("Room is held")).count();
    }
    ensure!(held >= 800, "room is held for only {held} members");
    let (start, mut messages) = (Instant::now(), 0);
    for index in 0..120 {
        simulation.delete(&small(index).to_string())?;
        simulation.advance(Duration::from_millis(200));
        messages += simulation.settle().len();
    }
    Ok((start.elapsed().as_secs_f64() * 1e3, messages))
}

pub fn run(nodes: usize) -> Result<()> {
    println!(
        "\nA gang of {} on {nodes} nodes in racks of {NODES_IN_A_RACK}; medians of {RUNS} runs:\n",
        nodes / 5
    );
    for (millicores, level) in [(100, "rack"), (32_000, "block")] {
        let plain = in_racks(nodes, millicores, None)?;
        println!("{millicores}m each, no rule: {plain:.1} ms");
        for rule in [("required", level), ("preferred", "rack")] {
            let time = in_racks(nodes, millicores, Some(rule))?;
            println!("{millicores}m each, {} {}: {time:.1} ms ({:.2} times)", rule.0, rule.1, time / plain);
        }
    }
    let (time, messages) = holding()?;
    println!("120 small pods ending beside 220 waiting gangs: {time:.0} ms, {messages} messages");
    Ok(())
}
