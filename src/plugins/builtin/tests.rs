//! Cases that the differential test cannot reach, or that would be rare in it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cache::Cache;
use crate::config::Config;
use crate::framework::{Candidates, CycleState, Registry, Run, Signals};
use crate::model::{Moment, Object};
use crate::testing::{HOSTNAME, Harness, With, config, decode, labels, namespace, node, on, pod};

#[test]
fn reasons_are_counted_and_sorted_as_text() {
    let tainted = json!({"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}});
    let mut harness = Harness::new();
    harness.apply((0..2).map(|number| node(&format!("small{number}"), "1")));
    harness.apply((0..10).map(|number| node(&format!("tainted{number}"), "8").with(tainted.clone())));
    assert_eq!(
        harness.apply([pod("p", "2")]).run().messages()["p"],
        "0/12 nodes are available: 10 node(s) had untolerated taint(s), 2 Insufficient cpu. \
         preemption: 0/12 nodes are available: 12 Preemption is not helpful for scheduling."
    );
}

#[test]
fn the_one_best_node_among_thousands_is_found() {
    let mut harness = Harness::with(&config(json!({"percentageOfNodesToScore": 1})), &Registry::default());
    harness.apply(
        (0..3_000).map(|number| node(&format!("n{number}"), if number == 2_345 { "64" } else { "4" })),
    );
    assert_eq!(harness.apply([pod("p", "2")]).settle(), ["p@n2345"]);
}

#[test]
fn ties_are_broken_at_random() {
    let mut harness = Harness::new();
    harness.apply((0..130).map(|number| node(&format!("n{number}"), "4")));
    let mut chosen = BTreeSet::new();
    for _ in 0..1_500 {
        chosen.extend(harness.apply([pod("p", "1")]).settle());
        harness.delete(&pod("p", "1"));
    }
    assert_eq!(chosen.len(), 130);
}

#[test]
fn a_request_beyond_64_bits_fits_not_even_a_node_that_claims_as_much() {
    let mut harness = Harness::new();
    harness.apply([node("n", "1e30"), pod("huge", "50E"), pod("sane", "1")]);
    assert_eq!(harness.settle(), ["sane@n"]);
    assert!(harness.messages()["huge"].starts_with("0/1 nodes are available: 1 Insufficient cpu. "));
}

#[test]
fn a_port_that_two_pods_were_forced_onto_is_taken_until_both_have_left() {
    let with_port =
        |name: &str| pod(name, "0").with(json!({"spec": {"containers": [{"ports": [{"hostPort": 80}]}]}}));
    let mut harness = Harness::new();
    harness.apply([
        node("n", "4"),
        with_port("a").with(on("n")),
        with_port("b").with(on("n")),
        with_port("p"),
    ]);
    assert!(harness.delete(&pod("a", "0")).settle().is_empty());
    assert_eq!(harness.delete(&pod("b", "0")).settle(), ["p@n"]);
}

#[test]
fn a_negative_namespace_selector_leaves_out_what_it_names() {
    let term = json!({
        "labelSelector": {},
        "topologyKey": HOSTNAME,
        "namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["ours"]}]},
    });
    let shy = json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}});
    let mut harness = Harness::new();
    harness.apply([node("n", "4"), pod("there", "1").with(on("n")), pod("p", "1").with(shy)]).run();
    assert!(harness.messages()["p"].contains("1 node(s) didn't match pod anti-affinity rules."));
    assert_eq!(harness.apply([namespace("default").with(labels(json!({"team": "ours"})))]).settle(), ["p@n"]);
}

#[test]
fn a_replication_controllers_selector_overrides_a_services() {
    let selecting = |kind: &str, selector: Value| json!({"kind": kind, "metadata": {"name": "w"}, "spec": {"selector": selector}});
    let owner = json!({"apiVersion": "v1", "kind": "ReplicationController", "name": "w", "controller": true});
    let mut harness = Harness::new();
    harness.apply([
        selecting("Service", json!({"app": "db"})),
        selecting("ReplicationController", json!({"app": "cache"})),
        node("roomy", "64"),
        node("tight", "4"),
        pod("there", "0").with(on("roomy")).with(labels(json!({"app": "cache"}))),
        pod("p", "1").with(json!({"metadata": {"labels": {"app": "db"}, "ownerReferences": [owner]}})),
    ]);
    assert_eq!(harness.settle(), ["p@tight"]);
}

/// The scheduler never queues a pod that names its node, so this runs the filters directly.
#[test]
fn a_pod_that_names_its_node_fits_no_other() {
    let mut cache = Cache::default();
    [node("a", "4"), node("b", "4")].iter().for_each(|node| drop(cache.apply(decode(node))));
    let Object::Pod(pod) = decode(&pod("p", "8").with(on("b"))) else { panic!("not a pod") };
    let profiles = Config::parse(&config(json!({})), &Registry::default()).unwrap().profiles;
    let run = Run {
        profile: &profiles[0],
        pod: &pod,
        snapshot: cache.snapshot(),
        signals: &Signals::default(),
        now: Moment::default(),
        first_queued: Moment::default(),
    };
    let mut nodes = Candidates::new(cache.snapshot().nodes().clone());
    run.filter(&mut CycleState::default(), &mut nodes, None);
    assert_eq!(
        run.diagnose(nodes, None).to_string(),
        "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) didn't match the requested node name."
    );
}

/// How many 8-GPU jobs still fit on four GPU nodes after 16 one-GPU pods and some that need none.
fn whole_gpu_nodes_left(config: &str) -> usize {
    let gpus = |count: u32| json!({"nvidia.com/gpu": count});
    let with_gpus = |name: String, count: u32| {
        let mut pod = pod(&name, "2");
        pod["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] = count.into();
        pod
    };
    let gpu_node =
        labels(json!({"nvidia.com/gpu.present": "true"})).with(json!({"status": {"allocatable": gpus(8)}}));
    let service =
        json!({"kind": "Service", "metadata": {"name": "s"}, "spec": {"selector": {"app": "serve"}}});
    let mut harness = Harness::with(config, &Registry::default());
    harness.apply((0..4).map(|number| node(&format!("gpu{number}"), "32").with(gpu_node.clone())));
    harness.apply([node("cpu0", "32"), node("cpu1", "32"), service]);
    for number in 0..16 {
        let serving = with_gpus(format!("serve{number}"), 1).with(labels(json!({"app": "serve"})));
        harness.apply([serving, pod(&format!("web{number}"), "3")]);
    }
    assert_eq!(harness.settle().len(), 32);
    harness.apply((0..4).map(|number| {
        with_gpus(format!("train{number}"), 8).with(json!({"spec": {"overhead": {"cpu": "30"}}}))
    }));
    harness.settle().len()
}

#[test]
fn gpu_packing_keeps_whole_nodes_free_where_the_defaults_do_not() {
    assert_eq!(whole_gpu_nodes_left(include_str!("../../../config/gpu-packing.yaml")), 2);
    assert_eq!(whole_gpu_nodes_left(&config(json!({}))), 0);
}
