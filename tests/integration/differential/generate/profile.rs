//! Profile settings: plugin arguments, and changes to the default plugins.

use serde_json::{Value, json};

use super::dice::Dice;
use super::*;

pub const FIT: &str = "NodeResourcesFit";
pub const STRATEGIES: [&str; 3] = ["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"];
pub const SCORERS: [&str; 7] = [
    "TaintToleration",
    "NodeAffinity",
    FIT,
    "PodTopologySpread",
    "InterPodAffinity",
    "NodeResourcesBalancedAllocation",
    "ImageLocality",
];
const FILTERS: [&str; 7] = [
    "NodeUnschedulable",
    "TaintToleration",
    "NodeAffinity",
    "NodePorts",
    FIT,
    "PodTopologySpread",
    "InterPodAffinity",
];
const SCORED_RESOURCES: [&str; 6] = ["cpu", "memory", STORAGE, HUGEPAGES, GPU, FPGA];

pub struct Profile {
    /// A profile without its `schedulerName`.
    pub settings: Value,
    pub strategy: &'static str,
}

/// Cluster 0 gets the defaults. The settings that coverage needs take turns, so a short run has them all.
pub fn profile(dice: &Dice, cluster: u64, nodes: &[String]) -> Profile {
    let strategy = STRATEGIES[cluster as usize % STRATEGIES.len()];
    if cluster == 0 {
        return Profile { settings: json!({}), strategy };
    }
    let entry = |name: &str, args: Value| json!({"name": name, "args": args});
    let enforced = cluster % 4 == 1;
    let plugin_config = [
        Some(entry(FIT, fit_args(dice, strategy))),
        dice.maybe(70, || {
            let resources = scored_resources(dice, || 1);
            entry("NodeResourcesBalancedAllocation", json!({"resources": resources}))
        }),
        dice.maybe(if enforced { 100 } else { 20 }, || {
            entry("NodeAffinity", json!({"addedAffinity": affinity::added_affinity(dice, nodes, enforced)}))
        }),
        (cluster % 4 == 2).then(|| {
            let constraints = dice.maybe(85, || affinity::default_constraints(dice));
            entry("PodTopologySpread", json!({"defaultingType": "List", "defaultConstraints": constraints}))
        }),
        dice.maybe(65, || {
            let args = json!({
                "hardPodAffinityWeight": dice.maybe(75, || dice.pick(&[0, 7, 40, 100])),
                "ignorePreferredTermsOfExistingPods": dice.maybe(70, || dice.chance(60)),
            });
            entry("InterPodAffinity", args)
        }),
    ];
    let settings = json!({"plugins": dice.maybe(80, || plugins(dice)), "pluginConfig": plugin_config});
    Profile { settings: without_nulls(settings), strategy }
}

fn fit_args(dice: &Dice, strategy: &str) -> Value {
    let shape = (strategy == "RequestedToCapacityRatio").then(|| {
        let mut utilizations = dice.some_of(2..=5, &[0, 7, 20, 33, 50, 81, 100]);
        utilizations.sort_unstable();
        let scores = dice.some_of(5..=5, &[0, 0, 1, 3, 4, 7, 9, 10]);
        let point = |(utilization, score)| json!({"utilization": utilization, "score": score});
        json!({"shape": utilizations.into_iter().zip(scores).map(point).collect::<Value>()})
    });
    json!({
        "scoringStrategy": {
            "type": strategy,
            "resources": dice.maybe(80, || scored_resources(dice, || dice.pick(&[1, 2, 3, 10, 100]))),
            "requestedToCapacityRatio": shape,
        },
        // Only extended resources can be ignored: naming any other must change nothing.
        "ignoredResources": dice.maybe(25, || dice.some_of(1..=2, &[GPU, FPGA, HUGEPAGES, "cpu"])),
        "ignoredResourceGroups": dice.maybe(20, || [dice.pick(&["example.com", "vendor.io", "example"])]),
    })
}

fn scored_resources(dice: &Dice, weight: impl Fn() -> u64) -> Vec<Value> {
    let mut names = dice.some_of(1..=4, &SCORED_RESOURCES);
    if !names.contains(&"cpu") && dice.chance(70) {
        names[0] = "cpu";
    }
    names.into_iter().map(|name| json!({"name": name, "weight": dice.maybe(80, &weight)})).collect()
}

/// Always leaves a scorer on: with none, kube-scheduler stops at the first feasible node.
fn plugins(dice: &Dice) -> Value {
    let weighted = |names: &[&str]| -> Value {
        names
            .iter()
            .map(|name| json!({"name": name, "weight": dice.maybe(70, || dice.roll(0..=9))}))
            .collect()
    };
    let mut all = [&FILTERS[..], &SCORERS].concat();
    all.sort_unstable();
    all.dedup();

    let (multi_point, active): (Value, Vec<&str>) = if dice.chance(20) {
        let active = dice.some_of(7..=9, &all);
        let enabled = [&["SchedulingGates", "PrioritySort", "DefaultBinder"], &active[..]].concat();
        (json!({"disabled": named(&["*"]), "enabled": weighted(&enabled)}), active)
    } else {
        // A plugin in both lists moves to the end.
        let (disabled, enabled) = (dice.some_of(0..=2, &all), dice.some_of(0..=4, &all));
        let active = all.iter().copied().filter(|name| !disabled.contains(name) || enabled.contains(name));
        (json!({"disabled": named(&disabled), "enabled": weighted(&enabled)}), active.collect())
    };

    // A plugin that `multiPoint` lacks needs its earlier stage too, if it has one.
    let earlier_stage = |enabled: &[&str], without_one: &[&str]| {
        let needy =
            enabled.iter().copied().filter(|name| !active.contains(name) && !without_one.contains(name));
        let needy: Vec<_> = needy.collect();
        (!needy.is_empty()).then(|| json!({"enabled": named(&needy)}))
    };
    let mut plugins = json!({"multiPoint": multi_point});
    if dice.chance(45) {
        let (disabled, enabled) = stage_lists(dice, &FILTERS);
        plugins["preFilter"] = json!(earlier_stage(&enabled, &["NodeUnschedulable", "TaintToleration"]));
        plugins["filter"] = json!({"disabled": named(&disabled), "enabled": named(&enabled)});
    }
    if dice.chance(55) {
        let (disabled, enabled) = stage_lists(dice, &SCORERS);
        plugins["preScore"] = json!(earlier_stage(&enabled, &["ImageLocality"]));
        plugins["score"] = json!({"disabled": named(&disabled), "enabled": weighted(&enabled)});
    }
    plugins
}

/// The disabled and the enabled plugins of one extension point.
fn stage_lists(dice: &Dice, plugins: &[&'static str]) -> (Vec<&'static str>, Vec<&'static str>) {
    if dice.chance(25) {
        (vec!["*"], dice.some_of(4..=7, plugins))
    } else {
        (dice.some_of(0..=2, plugins), dice.some_of(0..=3, plugins))
    }
}

fn named(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"name": name})).collect()
}
