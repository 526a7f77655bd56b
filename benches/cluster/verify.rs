//! Checks a run's placements against the pods' rules, sharing no code with either scheduler.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::plugins::INLINE_VOLUMES_PER_NODE;
use crate::workload::{Scenario, ZONE, name};

struct Placement<'a> {
    pod: &'a Value,
    node: &'a Value,
}

/// `node_of` maps pod names to node names.
pub fn check(
    Scenario { nodes, occupants, pods, .. }: &Scenario,
    node_of: &HashMap<String, String>,
) -> Result<()> {
    let survivors: Vec<&Value> = occupants.iter().filter(|pod| node_of.contains_key(name(pod))).collect();
    let evicted = occupants.len() - survivors.len();
    ensure!(evicted <= pods.len(), "{evicted} pods were evicted to make room for {}", pods.len());
    let nodes_by_name: HashMap<_, _> = nodes.iter().map(|node| (name(node), node)).collect();
    let place = |pod| {
        let node = node_of.get(name(pod)).and_then(|node| nodes_by_name.get(node.as_str()));
        Ok(Placement { pod, node: node.with_context(|| format!("{} is on no known node", name(pod)))? })
    };
    let placements = pods.iter().chain(survivors).map(place).collect::<Result<Vec<_>>>()?;

    check_capacity(&placements)?;
    check_inline_volumes(&placements)?;
    check_node_selectors(&placements)?;
    check_anti_affinity(&placements)?;
    check_zone_skew(&placements, nodes)
}

fn check_capacity(placements: &[Placement]) -> Result<()> {
    let mut used = HashMap::new();
    for Placement { pod, node } in placements {
        let requests = &pod["spec"]["containers"][0]["resources"]["requests"];
        let one_pod = Value::from("1");
        for (resource, request) in
            [("cpu", &requests["cpu"]), ("memory", &requests["memory"]), ("pods", &one_pod)]
        {
            let total = used.entry((name(node), resource)).or_insert(0);
            *total += thousandths(request)?;
            let allocatable = thousandths(&node["status"]["allocatable"][resource])?;
            ensure!(*total <= allocatable, "{} has too little {resource} for its pods", name(node));
        }
    }
    Ok(())
}

fn check_inline_volumes(placements: &[Placement]) -> Result<()> {
    let mut volumes = HashMap::new();
    for Placement { node, .. } in
        placements.iter().filter(|it| it.pod["spec"]["volumes"][0]["csi"].is_object())
    {
        let count = volumes.entry(name(node)).or_insert(0);
        *count += 1;
        ensure!(*count <= INLINE_VOLUMES_PER_NODE, "the volume group of {} is overfilled", name(node));
    }
    Ok(())
}

fn check_node_selectors(placements: &[Placement]) -> Result<()> {
    for Placement { pod, node } in placements {
        for (key, value) in pod["spec"]["nodeSelector"].as_object().into_iter().flatten() {
            ensure!(label(node, key) == value.as_str(), "{} is on a node without {key}={value}", name(pod));
        }
    }
    Ok(())
}

fn check_anti_affinity(placements: &[Placement]) -> Result<()> {
    let mut taken = HashSet::new();
    for Placement { pod, node } in placements {
        if pod["spec"]["affinity"]["podAntiAffinity"].is_object() {
            let is_first = taken.insert((label(pod, "app"), name(node)));
            ensure!(is_first, "{} shares {} with another pod of its app", name(pod), name(node));
        }
    }
    Ok(())
}

fn check_zone_skew(placements: &[Placement], nodes: &[Value]) -> Result<()> {
    let mut counts: HashMap<_, HashMap<_, usize>> = HashMap::new();
    for Placement { pod, node } in placements {
        if pod["spec"]["topologySpreadConstraints"].is_array() {
            *counts.entry(label(pod, "app")).or_default().entry(label(node, ZONE)).or_default() += 1;
        }
    }
    let zones: HashSet<_> = nodes.iter().map(|node| label(node, ZONE)).collect();
    for (app, by_zone) in counts {
        let sizes: BTreeSet<_> = zones.iter().map(|zone| by_zone.get(zone).copied().unwrap_or(0)).collect();
        let skew = sizes.last().unwrap_or(&0) - sizes.first().unwrap_or(&0);
        ensure!(skew <= 1, "{} has a zone skew of {skew}", app.unwrap_or_default());
    }
    Ok(())
}

fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

/// Reads the forms of quantity that the workloads use.
fn thousandths(quantity: &Value) -> Result<u64> {
    const UNITS: [(&str, u64); 4] = [("m", 1), ("Mi", 1000 << 20), ("Gi", 1000 << 30), ("", 1000)];
    UNITS
        .iter()
        .find_map(|(suffix, unit)| Some(quantity.as_str()?.strip_suffix(suffix)?.parse::<u64>().ok()? * unit))
        .with_context(|| format!("{quantity} is not a known form of quantity"))
}
