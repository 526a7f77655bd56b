//! Scheduling: the controller's own objects, given to the real core.

use serde_json::{Value, json};

use super::rig::Rig;
use super::*;
use crate::framework::Registry;
use crate::testing::{Harness, config, node, terminating};

/// Only KubeCluster is named, and it brings Coscheduling along.
fn core_with_room(cpu: &str) -> Harness {
    let plugins = json!({"plugins": {"multiPoint": {"enabled": [{"name": "KubeCluster"}]}}});
    let mut harness = Harness::with(&config(plugins), &Registry::default());
    harness.apply([node("n", cpu)]);
    harness
}

/// The cluster, its group, and its pods with the head first.
fn made_from(cluster: Value) -> (Value, Value, Vec<Value>) {
    let rig = Rig::new(cluster);
    (rig.get("KubeCluster", "demo"), rig.get("PodGroup", "demo"), rig.server().store.list("Pod"))
}

fn sized(head: &str, worker: &str) -> Value {
    demo()
        .with(of_type("Controller", requesting(json!({"cpu": head}))))
        .with(of_type("Cpu", requesting(json!({"cpu": worker}))))
}

#[test]
fn the_pods_get_nodes_together_or_not_at_all() {
    let (cluster, group, pods) = made_from(sized("1", "1"));
    let mut harness = core_with_room("2");
    assert_eq!(harness.apply([cluster, group]).apply(pods).settle(), NOTHING);
    assert_eq!(harness.apply([node("m", "1")]).settle().len(), 3);
}

#[test]
fn pods_are_told_of_missing_siblings_only_if_those_stay_away() {
    let (cluster, group, pods) = made_from(demo());
    let mut harness = core_with_room("9");
    harness.apply([cluster, group]).apply(pods[..2].to_vec()).settle();
    assert_eq!(harness.advance(4).run().conditions.len(), 0);
    assert!(harness.advance(1).run().messages()["demo-cpu-0"].contains("cannot find enough sibling pods"));
    assert_eq!(harness.apply([pods[2].clone()]).settle().len(), 3);
}

#[test]
fn the_quorum_includes_the_head() {
    let any_two = scheduling(json!({"minAvailable": 2, "minResources": {}}));
    let (cluster, group, pods) = made_from(sized("3", "1").with(any_two));
    let mut harness = core_with_room("2");
    assert_eq!(harness.apply([cluster, group]).apply(pods[1..].to_vec()).settle(), NOTHING);
    assert!(
        harness.messages()["demo-cpu-0"].contains("cannot start without the head pod"),
        "{:?}",
        harness.messages()
    );
    assert_eq!(harness.apply([pods[0].clone()]).settle(), NOTHING);
    assert_eq!(harness.apply([node("m", "3")]).settle().len(), 3);
}

#[test]
fn the_pods_of_a_cluster_that_has_stopped_are_refused_until_it_goes_on() {
    let (cluster, group, pods) = made_from(demo());
    let failed = json!({"status": {"conditions": [{"type": "Failed", "status": "True"}]}});
    for (change, message) in [
        (suspended(true), "KubeCluster default/demo is suspended"),
        (failed, "KubeCluster default/demo has failed"),
        (terminating(), "KubeCluster default/demo is being deleted"),
        (json!({"metadata": {"uid": "a-successor"}}), "KubeCluster default/demo is gone"),
    ] {
        let mut harness = core_with_room("9");
        harness.apply([cluster.clone().with(change), group.clone()]).apply(pods.clone()).settle();
        assert_eq!(harness.advance(2).settle(), NOTHING);
        assert!(harness.messages()["demo-cpu-1"].contains(message), "{:?}", harness.messages());
        assert_eq!(harness.apply([cluster.clone()]).settle().len(), 3, "{message}");
    }
}

#[test]
fn pods_that_arrive_ahead_of_their_cluster_are_told_nothing() {
    let (cluster, group, pods) = made_from(demo());
    let mut harness = core_with_room("9");
    assert_eq!(harness.apply([group]).apply(pods).settle(), NOTHING);
    assert_eq!((harness.apply([cluster]).settle().len(), harness.conditions.len()), (3, 0));
}

#[test]
fn the_head_is_placed_before_workers_that_would_leave_it_no_room() {
    let any_two = scheduling(json!({"minAvailable": 2, "minResources": {}}));
    let (cluster, group, mut pods) = made_from(sized("3", "1").with(any_two));
    pods[0]["metadata"]["name"] = "last-by-name".into();
    let mut bound = core_with_room("4").apply([cluster, group]).apply(pods).settle();
    bound.sort();
    assert_eq!(bound, ["demo-cpu-0@n", "last-by-name@n"]);
}
