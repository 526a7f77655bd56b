//! Gangs that members declare by themselves, and Kubernetes' own PodGroup.

use serde_json::{Value, json};

use super::{NOTHING, room_for};
use crate::config::ALL_PLUGINS;
use crate::model::{CustomEvent, WatchEvent};
use crate::testing::gangs::*;
use crate::testing::{With, World, labels, node, on, pod, priority};

fn by_labels(least: &str) -> Value {
    labels(
        json!({"pod-group.scheduling.sigs.k8s.io/name": "g", "pod-group.scheduling.sigs.k8s.io/min-available": least}),
    )
}

fn by_annotation(least: &str) -> Value {
    annotations(json!({"scheduling.volcano.sh/group-min-member": least})).with(owned_by("Job", "job"))
}

fn three(extra: &Value) -> [Value; 3] {
    ["a", "b", "c"].map(|name| pod(name, "1").with(extra.clone()))
}

#[test]
fn members_can_make_a_gang_with_no_object_and_no_crd() {
    for joining in [by_labels("3"), by_annotation("3"), by_annotation(" 3")] {
        let mut harness = room_for(2);
        for kind in harness.custom_kinds.clone() {
            harness.watch(WatchEvent::Custom(kind, CustomEvent::Unavailable(kind.not_installed())));
        }
        assert_eq!(harness.apply(three(&joining)).settle(), NOTHING);
        assert!(harness.messages()["a"].contains("reached 2 of 3 members"));
        assert_eq!(harness.apply([node("m", "1")]).settle().len(), 3);
    }
}

#[test]
fn a_quorum_that_is_no_number_is_named() {
    for (joining, key) in [
        (by_labels("many"), "min-available is \"many\""),
        (by_annotation("-1"), "group-min-member is \"-1\""),
    ] {
        let mut harness = room_for(9);
        assert_eq!(harness.apply(three(&joining)).settle(), NOTHING);
        assert!(harness.messages()["a"].contains(key));
    }
}

#[test]
fn each_job_is_its_own_gang_also_while_volcanos_controller_names_its_pods() {
    let mut harness = room_for(9);
    let [first, second, third] = three(&by_annotation("3"));
    let stranger = pod("stranger", "1").with(by_annotation("3")).with(owned_by("Job", "other"));
    harness.apply([
        first.with(joining(VOLCANO, "podgroup-job")),
        second,
        stranger,
        group_of(VOLCANO, "podgroup-job", 1),
    ]);
    assert_eq!(harness.settle(), NOTHING);
    assert_eq!(harness.apply([third]).settle(), ["a@n", "b@n", "c@n"]);
}

#[test]
fn min_resources_counts_without_min_member() {
    for api_version in [CURRENT, VOLCANO] {
        let group =
            group_of(api_version, "g", 0).with(spec(json!({"minMember": null, "minResources": {"cpu": 50}})));
        let mut harness = room_for(4);
        assert_eq!(harness.apply([group, member_of(api_version, "g", 0)]).settle(), NOTHING);
        assert!(harness.messages()["g0"].contains("resource gap: cpu=46"));
    }
}

fn native(version: &str, fields: Value) -> [Value; 4] {
    let [first, second, third] = three(&spec(json!({"schedulingGroup": {"podGroupName": "g"}})));
    let group = json!({
        "apiVersion": format!("scheduling.k8s.io/{version}"), "kind": "PodGroup",
        "metadata": {"name": "g", "namespace": "default"}, "spec": {"schedulingPolicy": {"gang": {"minCount": 3}}},
    });
    [first, second, third, group.with(spec(fields))]
}

#[test]
fn a_native_group_starts_whole_in_one_domain_and_gets_its_condition() {
    for (version, kind) in [("v1beta1", "PodGroupInitiallyScheduled"), ("v1alpha2", "PodGroupScheduled")] {
        let objects = native(version, json!({"schedulingConstraints": {"topology": [{"key": "rack"}]}}));
        let in_rack = |name: &str, rack: &str| node(name, "2").with(labels(json!({"rack": rack})));
        let mut world = World::new(ALL_PLUGINS, 1);
        let condition = |world: &mut World| {
            world.wait(2).store.get(&objects[3]).unwrap()["status"]["conditions"][0].clone()
        };
        let waiting = condition(world.put(objects.clone()).put([in_rack("x", "r0"), in_rack("y", "r1")]));
        assert_eq!(
            [&waiting["type"], &waiting["status"], &waiting["reason"]],
            [kind, "False", "Unschedulable"]
        );
        assert!(waiting["message"].as_str().unwrap().contains("needs 3 members in one rack"));
        assert_eq!(condition(world.put([in_rack("z", "r1")]))["status"], "True");
        assert!(["a", "b", "c"].iter().all(|pod| matches!(world.node_of(pod), Some("y" | "z"))));
    }
}

#[test]
fn a_native_groups_policy_decides_who_waits() {
    for (fields, bound, why) in [
        (json!({"schedulingPolicy": {"basic": {}, "gang": null}}), 2, "Insufficient cpu"),
        (json!({"schedulingPolicy": {"gang": null}}), 0, "spec.schedulingPolicy needs one of"),
        (json!({"parentCompositePodGroupName": "all"}), 0, "parentCompositePodGroupName is not supported"),
    ] {
        let mut harness = room_for(2);
        assert_eq!(harness.apply(native("v1beta1", fields)).settle().len(), bound);
        assert!(harness.messages()["c"].contains(why));
    }
    for (policy, victims) in [("Never", 0), ("PreemptLowerPriority", 1)] {
        let mut harness = room_for(3);
        harness.apply([pod("low", "1").with(on("n")).with(priority(-1))]);
        assert_eq!(
            harness.apply(native("v1beta1", json!({"preemptionPolicy": policy}))).evict().len(),
            victims
        );
    }
}

#[test]
fn a_native_groups_disruption_mode_decides_who_goes() {
    for (version, mode, victims) in [
        ("v1beta1", Value::Null, 1),
        ("v1beta1", json!({"single": {}}), 1),
        ("v1beta1", json!({"all": {}}), 3),
        ("v1alpha2", json!("Pod"), 1),
        ("v1alpha2", json!("PodGroup"), 3),
    ] {
        let mut objects = native(
            version,
            json!({"disruptionMode": mode, "schedulingPolicy": {"gang": {"minCount": 2 + usize::from(victims == 1)}}}),
        );
        objects[..3].iter_mut().for_each(|pod| pod["spec"]["nodeName"] = "n".into());
        assert_eq!(
            room_for(3).apply(objects).apply([pod("urgent", "1").with(priority(9))]).evict().len(),
            victims
        );
    }
}
