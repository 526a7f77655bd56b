use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::framework::Registry;
use crate::testing::random::Random;
use crate::testing::{Harness, With, ZONE, config, decode, node, on, pod};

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
    let (mut woken_and_bound, mut still_parked) = (0, 0);
    for seed in 0..60 {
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
    assert_eq!(harness.cycles, 3);
    assert_eq!(harness.delete(&pod("there", "2")).settle(), ["big@n"]);
    assert_eq!(harness.cycles, 4);
}
