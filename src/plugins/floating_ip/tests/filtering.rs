//! Where a pod may go, and what it gets there.

use serde_json::{Value, json};

use super::objects::*;
use super::site::{NODES, Site};
use crate::model::EventKind;
use crate::testing::{self, With, labels, on, priority};

/// Tries the pod on each node of a fresh site, and returns each node's name or its refusal.
fn verdicts(fixtures: &[Value], pod: &Value) -> Vec<String> {
    let try_on = |node: &str| {
        let (mut site, name) = (Site::new(), pod["metadata"]["name"].as_str().unwrap());
        site.add(fixtures.iter().cloned().chain([pod.clone().with(only_on(node))]));
        site.node_of(name).map(str::to_owned).unwrap_or_else(|| {
            assert_eq!(site.writes(), 0);
            let (_, reason) = site.message_of(name).split_once("FloatingIPPlugin:").unwrap();
            reason.split([',', '.']).next().unwrap().to_owned()
        })
    };
    NODES.iter().map(|(node, _)| try_on(node)).collect()
}

#[test]
fn case_4_a_plain_request_fits_any_node_in_a_subnet() {
    assert_eq!(verdicts(&[], &pod("p")), ["a", "b", "c", "NoFIPConfigNode"]);
}

#[test]
fn cases_5_and_6_a_pod_goes_where_the_ip_of_its_key_can() {
    let (held, web) =
        (record("10.49.27.205", "sts_ns1_web_web-0", 2), pod_of("StatefulSet", "web-0", "never"));
    assert_eq!(
        verdicts(std::slice::from_ref(&held), &web),
        ["a", "NoFIPLeft", "NoFIPLeft", "NoFIPConfigNode"]
    );
    let mut site = Site::new();
    site.add([held, web]);
    assert_eq!(
        site.pod("web-0")["metadata"]["annotations"][ARGS],
        r#"{"common":{"ipinfos":[{"ip":"10.49.27.205/24","vlan":2,"gateway":"10.49.27.1"}]}}"#
    );
}

#[test]
fn cases_7_to_9_a_node_must_host_an_ip_of_every_list() {
    let (left, none) = ("NoFIPLeft", "NoFIPConfigNode");
    for (lists, expected) in [
        (json!([["10.0.80.2~10.0.80.4"], ["10.0.81.2"]]), [left, "b", left, none]),
        (json!([["10.49.27.205", "10.0.80.2~10.0.80.4"]]), ["a", "b", "c", none]),
        (json!([["10.49.27.205"], ["10.0.80.2~10.0.80.4"]]), [left, left, left, none]),
    ] {
        assert_eq!(verdicts(&[], &pod("p").with(asking(lists))), expected);
    }
}

#[test]
fn lists_get_distinct_ips_in_written_order_however_they_overlap() {
    let everything = "0.0.0.0~255.255.255.255";
    for (held, lists, expected) in [
        (None, json!([["10.0.81.4", "10.0.80.2"], [everything]]), vec!["10.0.81.4", "10.0.80.2"]),
        (None, json!([["10.0.80.2~10.0.80.3"], ["10.0.80.2"]]), vec!["10.0.80.3", "10.0.80.2"]),
        (None, json!([["10.0.80.2"], ["10.0.80.2"]]), vec![]),
        (Some("10.0.81.3"), json!([["10.0.80.4"], [everything]]), vec!["10.0.80.4", "10.0.81.3"]),
        (Some("10.0.80.2"), json!([["10.0.80.2~10.0.80.3"], ["10.0.80.2"]]), vec!["10.0.80.3", "10.0.80.2"]),
    ] {
        let mut site = Site::new();
        let pod = pod("p-0").with(policy("never")).with(asking(lists)).with(only_on("b"));
        site.add(held.map(|ip| record(ip, "NULL_ns1_NULL_p-0", 2)).into_iter().chain([pod]));
        assert_eq!(site.ips_of("p-0"), expected);
        assert_eq!((site.keys().len(), site.outside().assigned.len()), (expected.len(), expected.len()));
    }
}

#[test]
fn cases_10_and_11_and_other_pods_that_no_node_can_take() {
    let r1 = "release policy immutable is not supported for pod crd-0: parent workload has no replicas";
    let r2 = "release policy immutable is not supported for pod pod1: pod name doesn't match '.*-[0-9]*$', assume its parent is not a stateful workload";
    let r3 = "request ip ranges for deployment pod with release policy other than ReleasePolicyPodDelete is not supported";
    let two_owners = json!({"metadata": {"ownerReferences": [{"kind": "ReplicaSet", "name": "a-b"}, {"kind": "Job", "name": "j"}]}});
    for (pod, message) in [
        (pod("pod1").with(policy("immutable")), r2),
        (pod_of("Crd", "crd-0", "immutable"), r1),
        (pod("crd-0").with(policy("immutable")), r1),
        (pod_of("TApp", "tapp-x", "never"), "release policy never is not supported for pod tapp-x: pod name"),
        (pod_of("ReplicaSet", "dp-x-y", "never").with(asking(json!([["10.0.80.2"]]))), r3),
        (pod("p").with(annotation(ARGS, "{")), "unmarshal pod cni args: EOF"),
        (pod("p-0").with(in_pool("my_pool")), "pool name \"my_pool\" must not contain '_'"),
        (pod("p").with(two_owners), "unsupported app type"),
    ] {
        let mut site = Site::new();
        site.add([pod.clone()]);
        site.assert_refused(pod["metadata"]["name"].as_str().unwrap(), message);
        assert_eq!(site.writes(), 0);
    }
    let mut site = Site::new();
    site.add([pod_of("Crd", "crd-0", "never")]);
    assert_eq!(site.key_of(&site.ip_of("crd-0")), Some("crd_ns1_crd_crd-0"));
}

#[test]
fn only_a_request_in_a_regular_container_takes_part() {
    let mut site = Site::new();
    let containers = pod("")["spec"]["containers"].clone();
    let in_init = pod("init").with(json!({"spec": {"containers": [{}], "initContainers": containers}}));
    let mut of_nothing = pod("zero");
    of_nothing["spec"]["containers"][0]["resources"]["requests"]["tke.cloud.tencent.com/eni-ip"] = "0".into();
    site.add([in_init.with(only_on("x")), of_nothing]);
    assert_eq!(site.node_of("init"), Some("x"));
    assert_eq!(site.keys(), ["NULL_ns1_NULL_zero"]);
}

#[test]
fn a_node_is_judged_by_its_present_address() {
    let mut site = Site::new();
    site.add([node("n", "").with(json!({"status": {"addresses": []}})), pod("p").with(only_on("n"))]);
    site.assert_refused("p", "1 FloatingIPPlugin:UnknowNode");
    site.add([node("n", "fd00::1")]);
    site.assert_refused("p", "1 FloatingIPPlugin:NoFIPConfigNode");
    site.add([node("n", "10.49.29.9")]);
    assert_eq!(site.ip_of("p"), "10.0.80.2");
}

#[test]
fn claims_count_at_once_and_a_freed_ip_wakes_a_waiting_pod() {
    let mut site = Site::new();
    site.add(["p", "q", "r", "s"].map(|name| pod(name).with(only_on("c"))));
    site.assert_refused("s", "1 FloatingIPPlugin:NoFIPLeft");
    assert_eq!(site.writes(), 6);
    let freed = site.ip_of("q");
    site.remove(&pod("q"));
    assert_eq!(site.ip_of("s"), freed);
}

#[test]
fn case_17_a_pool_is_limited_by_its_size_until_that_grows() {
    let mut site = Site::new();
    let pods =
        ["one-x-a", "two-x-a", "two-x-b"].map(|name| pod_of("ReplicaSet", name, "").with(in_pool("pl1")));
    site.add([pool("pl1", 2, false)].into_iter().chain(pods));
    site.assert_refused("two-x-b", "reached pool pl1 size limit of 2");
    site.add([pool("pl1", 3, false)]);
    assert_eq!(site.key_of(&site.ip_of("two-x-b")), Some("pool__pl1_dp_ns1_two_two-x-b"));
}

#[test]
fn a_pool_with_no_object_limits_each_deployment_by_its_own_replicas() {
    let mut site = Site::new();
    let elsewhere = pool("pl1", 9, false).with(json!({"metadata": {"namespace": "ns1"}}));
    let pods =
        ["one-x-a", "two-x-a", "two-x-b"].map(|name| pod_of("ReplicaSet", name, "").with(in_pool("pl1")));
    site.add(
        [elsewhere, workload("Deployment", "one", 1), workload("Deployment", "two", 1)]
            .into_iter()
            .chain(pods),
    );
    site.assert_refused(
        "two-x-b",
        "deployment two has allocated 1 ips with replicas of 1, wait for releasing",
    );
    site.add([workload("Deployment", "two", 2)]);
    assert_eq!(site.keys().len(), 3);
}

#[test]
fn every_subnet_with_a_spare_ip_is_offered_and_the_latest_there_is_taken() {
    let spare = |ip, time: &str| record(ip, "dp_ns1_dp_", 2).with(json!({"spec": {"updateTime": time}}));
    let fixtures = [
        workload("Deployment", "dp", 3),
        spare("10.49.27.205", "2020-01-03T00:00:00Z"),
        spare("10.0.81.2", "2020-01-02T00:00:00Z"),
        spare("10.0.81.3", "2020-01-01T00:00:00Z"),
    ];
    let pod = pod_of("ReplicaSet", "dp-x-a", "never");
    assert_eq!(verdicts(&fixtures, &pod), ["a", "b", "NoFIPLeft", "NoFIPConfigNode"]);
    let mut site = Site::new();
    site.add(fixtures.into_iter().chain([pod.with(only_on("b"))]));
    assert_eq!(site.ip_of("dp-x-a"), "10.0.81.2");
}

#[test]
fn preemption_evicts_only_where_the_pod_can_have_its_ip() {
    let mut site = Site::new();
    let full =
        |node: &str, rank| testing::pod(&format!("on-{node}"), "64").with(on(node)).with(priority(rank));
    site.add([full("a", 5), full("b", 1), full("c", 1), full("x", 0)]);
    site.add([pod("p").with(priority(9)).with(asking(json!([["10.49.27.205"]])))]);
    site.wait(15);
    assert_eq!(site.node_of("p"), Some("a"));
    assert_eq!(site.store.list("Pod").len(), 4);
}

#[test]
fn a_gang_that_is_short_of_ips_writes_nothing_and_keeps_none() {
    let mut site = Site::new();
    let member =
        |name| pod(name).with(only_on("c")).with(labels(json!({"scheduling.x-k8s.io/pod-group": "g"})));
    let group = json!({
        "apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup",
        "metadata": {"namespace": "ns1", "name": "g"}, "spec": {"minMember": 4},
    });
    site.add(["m1", "m2", "m3", "m4"].map(member).into_iter().chain([group]));
    assert_eq!(site.writes(), 0);
    site.add([pod("p").with(only_on("c"))]);
    assert_eq!(site.ip_of("p"), "10.0.80.2");

    site.add([config_map(&json!([entry(&["10.49.29.0/24"], "10.0.80", &["10.0.80.2~10.0.80.6"])]))]);
    site.wait(15);
    assert_eq!(site.outside().assigned.len(), 5);
}

#[test]
fn a_rollout_that_can_stop_no_pod_is_explained() {
    let rolling = json!({"status": {"replicas": 2, "updatedReplicas": 1}});
    let may_stop_one = json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}});
    for (change, warnings) in [(json!({}), 0), (rolling.clone().with(may_stop_one), 0), (rolling, 1)] {
        let mut site = Site::new();
        site.add([workload("Deployment", "dp", 1), pod_of("ReplicaSet", "dp-old-a", "immutable")]);
        site.add([pod_of("ReplicaSet", "dp-new-a", "immutable")]);
        site.add([workload("Deployment", "dp", 1).with(change)]);
        site.wait(15);
        site.assert_refused("dp-new-a", "wait for releasing");
        let is_warning = |kind: &EventKind| matches!(kind, EventKind::Other(it) if it.reason == "FloatingIPRolloutStalled");
        assert_eq!(site.events.iter().filter(|event| is_warning(&event.kind)).count(), warnings);
    }
}

#[test]
fn room_that_is_held_for_a_gang_covers_its_ips() {
    let gang = annotation("scheduling.volcano.sh/group-min-member", "4")
        .with(testing::gangs::owned_by("Job", "job"));
    let (mut site, old) = (Site::new(), testing::pod("old", "64").with(on("a")));
    site.add(
        (0..4).map(|it| pod(&format!("g{it}")).with(gang.clone()).with(only_on("a"))).chain([old.clone()]),
    );
    let mut thief = pod("thief").with(only_on("a"));
    thief["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "0".into();
    site.wait(301);
    site.add([thief]);
    assert_eq!((site.node_of("thief"), site.writes()), (None, 0));
    site.remove(&old);
    assert_eq!(site.node_of("g3"), Some("a"));
}
