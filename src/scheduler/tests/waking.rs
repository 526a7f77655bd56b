use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::framework::Registry;
use crate::testing::random::Random;
use crate::testing::{Harness, With, ZONE, config, decode, labels, node, on, pod};

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn is_pending(object: &Value) -> bool {
    object["kind"] == "Pod" && object["spec"]["nodeName"].is_null()
}

/// Time stands still, so only wake-ups can bring a refused pod back.
#[test]
fn no_pod_stays_parked_once_it_fits() {
    // Hard default constraints make Services and controllers matter too.
    let by_zone = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"});
    let args = json!({"defaultingType": "List", "defaultConstraints": [by_zone]});
    let config = config(json!({"pluginConfig": [{"name": "PodTopologySpread", "args": args}]}));
    let seeds = std::env::var("BERTH_WAKING_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let (mut woken_and_bound, mut still_parked) = (0, 0);
    for seed in 0..seeds {
        let mut random = Random::new(seed, 4);
        let mut harness = Harness::with(&config, &Registry::default());
        let mut truth: BTreeMap<_, Value> = BTreeMap::new();
        for step in 0..90 {
            let existing = truth.values().nth(random.below(truth.len() + 1)).cloned();
            let (object, is_gone) = match (random.below(12), existing) {
                (0..=2, Some(object)) => (object, true),
                (3..=5, Some(pod)) if pod["spec"]["nodeName"].is_string() => {
                    (pod.with(random.pod_edit()), false)
                }
                (6, _) => (random.namespace(), false),
                (7, _) => (random.workload(), false),
                (8..=9, _) => (random.node(), false),
                (10, _) => (random.pod(&format!("p{step}")).with(on(&random.node_name())), false),
                _ => (random.pod(&format!("p{step}")), false),
            };
            if is_gone {
                truth.remove(&decode(&object).id());
                harness.delete(&object);
            } else {
                truth.insert(decode(&object).id(), object.clone());
                harness.apply([object.clone()]);
            }
            for binding in harness.settle() {
                let (pod, node) = binding.split_once('@').unwrap();
                woken_and_bound += usize::from(pod != name(&object));
                let stored = truth.values_mut().find(|object| name(object) == pod).unwrap();
                *stored = stored.take().with(on(node));
            }

            let pending = truth.values().filter(|object| is_pending(object)).count();
            if pending > 0 {
                let mut restarted = Harness::with(&config, &Registry::default());
                let missed = restarted.apply(truth.values().cloned()).settle();
                assert!(missed.is_empty(), "seed {seed}, step {step}: {missed:?} fits after {object}");
                still_parked += pending;
            }
        }
    }
    assert!(woken_and_bound > 200 && still_parked > 2_000, "too dull: {woken_and_bound}, {still_parked}");
}

#[test]
fn changes_that_cannot_help_cost_no_attempt() {
    let mut harness = Harness::new();
    let picky = pod("picky", "1").with(json!({"spec": {"nodeSelector": {"disk": "ssd"}}}));
    harness
        .apply([node("n", "4"), pod("there", "2").with(on("n")), pod("huge", "99"), pod("big", "3"), picky])
        .run();
    for number in 0..50 {
        let passing = pod(&format!("passing{number}"), "1").with(on("n"));
        harness.apply([passing.clone()]).delete(&passing).advance(5).run();
    }
    let stranded = pod("stranded", "1").with(on("gone"));
    harness.apply([stranded.clone()]).delete(&stranded).run();
    assert_eq!(harness.cycles, 3);
    assert_eq!(harness.delete(&pod("there", "2")).settle(), ["big@n"]);
    assert_eq!(harness.cycles, 4);
}

fn pool(name: &str) -> Value {
    labels(json!({"pool": name}))
}

fn selecting(name: &str) -> Value {
    json!({"spec": {"nodeSelector": {"pool": name}}})
}

#[test]
fn a_node_that_another_rule_excludes_costs_no_attempt_until_that_rule_is_met() {
    let mut harness = Harness::new();
    let full = [node("full", "1").with(pool("a")), pod("there", "1").with(on("full")), node("other", "1")];
    harness.apply(full).apply([pod("p", "1").with(selecting("a"))]).run();
    harness.apply([node("new", "4").with(pool("b")), node("tiny", "100m").with(pool("a"))]).run();
    assert_eq!(harness.cycles, 1);
    assert_eq!(harness.apply([node("new", "4").with(pool("a"))]).settle(), ["p@new"]);
}

#[test]
fn of_pods_that_differ_only_in_size_exactly_those_that_fit_wake() {
    let mut harness = Harness::new();
    harness.apply([node("n", "9"), pod("stays", "5").with(on("n")), pod("goes", "4").with(on("n"))]);
    harness.apply(["7", "3", "5", "1", "6"].map(|cpu| pod(&format!("asks{cpu}"), cpu))).run();
    assert_eq!(harness.delete(&pod("goes", "4")).settle(), ["asks3@n", "asks1@n"]);
    assert_eq!(harness.cycles, 7);
}

#[test]
fn a_pod_that_was_too_big_for_every_node_hears_when_a_grown_one_empties() {
    let mut harness = Harness::new();
    harness.apply([node("n", "2"), pod("there", "2").with(on("n")), pod("big", "3")]).run();
    harness.apply([node("n", "4")]).run();
    assert_eq!(harness.delete(&pod("there", "2")).settle(), ["big@n"]);
}

#[test]
fn nodes_that_come_and_go_in_a_shunned_zone_cost_no_attempt() {
    let in_zone = |name: &str, zone: &str| node(name, "4").with(labels(json!({ZONE: zone})));
    let term = json!([{"topologyKey": ZONE, "labelSelector": {"matchLabels": {"pool": "a"}}}]);
    let shy = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": term}});
    let mut harness = Harness::new();
    harness.apply([
        in_zone("first", "z"),
        in_zone("second", "z"),
        pod("there", "1").with(pool("a")).with(on("first")),
    ]);
    harness.apply([pod("p", "1").with(json!({"spec": {"affinity": shy}}))]).run();
    harness.apply([in_zone("third", "z")]).run().delete(&in_zone("third", "z")).run();
    assert_eq!(harness.cycles, 1);
    assert_eq!(harness.delete(&in_zone("first", "z")).settle(), ["p@second"]);
}

#[test]
fn a_skewed_pod_sleeps_until_the_zone_that_holds_it_back_is_gone() {
    let in_zone = |name: &str, cpu: &str, zone: &str| node(name, cpu).with(labels(json!({ZONE: zone})));
    let rule = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"pool": "a"}}});
    let spreading =
        pod("p", "1").with(pool("a")).with(json!({"spec": {"topologySpreadConstraints": [rule]}}));
    let mut harness = Harness::new();
    harness.apply([
        in_zone("roomy", "4", "x"),
        in_zone("tiny", "100m", "y"),
        pod("there", "1").with(pool("a")).with(on("roomy")),
    ]);
    harness.apply([spreading]).run();
    harness.apply([in_zone("passing", "100m", "x")]).run().delete(&node("passing", "1")).run();
    assert_eq!(harness.cycles, 1);
    assert_eq!(harness.delete(&node("tiny", "1")).settle(), ["p@roomy"]);
}

#[test]
fn room_on_a_node_that_the_pod_shuns_costs_no_attempt_unless_it_could_evict_there() {
    let term =
        json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"pool": "a"}}}]);
    let shy = json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": term}}}});
    let shunned = |node: &str| pod(&format!("on-{node}"), "1").with(pool("a")).with(on(node));
    let mut harness = Harness::new();
    harness
        .apply([
            node("full", "1"),
            node("roomy", "4"),
            shunned("full"),
            shunned("roomy"),
            pod("p", "1").with(shy),
        ])
        .run();
    for cpu in ["1", "3"] {
        let passing = pod("passing", cpu).with(on("roomy"));
        harness.apply([passing.clone()]).run().delete(&passing).run();
    }
    assert_eq!(harness.cycles, 1);
    harness.apply([shunned("new").with(crate::testing::priority(-1)), node("new", "4")]).run();
    assert_eq!(harness.evict(), ["on-new"]);
}
