use serde_json::{Value, json};

use super::*;
use crate::model::{CPU, Pod, ScoringRequests};
use crate::testing::{self, With, node, pod};

const MIB: i64 = 1 << 20;

fn read(fields: Value) -> Arc<Pod> {
    let Object::Pod(pod) = testing::decode(&pod("p", "0").with(fields)) else { panic!("not a pod") };
    pod
}

fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
}

fn sidecar(name: &str, cpu: &str) -> Value {
    container(name, cpu).with(json!({"restartPolicy": "Always"}))
}

#[test]
fn an_init_container_runs_beside_the_sidecars_before_it() {
    let cpu = |init: Value| {
        read(json!({"spec": {"containers": [container("a", "1")], "initContainers": init}})).request("cpu")
    };
    assert_eq!(cpu(json!([sidecar("s", "2"), container("i", "4")])), 6_000);
    assert_eq!(cpu(json!([container("i", "4"), sidecar("s", "2")])), 4_000);
    assert_eq!(cpu(json!([container("i", "1"), sidecar("s", "2")])), 3_000);
}

#[test]
fn pod_level_requests_replace_the_sum_and_overhead_adds_to_it() {
    let pod = read(json!({"spec": {
        "containers": [container("a", "1")],
        "resources": {"requests": {"cpu": "3"}},
        "overhead": {"cpu": "250m"},
    }}));
    assert_eq!(pod.request("cpu"), 3_250);
    assert_eq!(pod.spec.scoring_placed, ScoringRequests { cpu: 3_250, memory: 200 * MIB });
    // kube-scheduler leaves pod-level requests out of the incoming pod's NodeResourcesFit score.
    assert_eq!(pod.spec.scoring_incoming.get(&CPU), 1_250);
}

#[test]
fn scoring_assumes_a_request_only_where_none_is_given() {
    let pod = read(json!({"spec": {"containers": [container("a", "0"), {"name": "b"}]}}));
    assert_eq!(pod.request("cpu"), 0);
    assert_eq!(pod.spec.scoring_placed, ScoringRequests { cpu: 100, memory: 400 * MIB });
}

#[test]
fn a_resize_counts_at_its_larger_end_unless_it_is_infeasible() {
    let cpu = |wanted: &str, conditions: Value| {
        let status = container("a", "2").with(json!({"allocatedResources": {"cpu": "3"}}));
        let status = json!({"containerStatuses": [status], "conditions": conditions});
        read(json!({"spec": {"containers": [container("a", wanted)]}, "status": status})).request("cpu")
    };
    assert_eq!(cpu("1", json!([])), 3_000);
    assert_eq!(cpu("5", json!([])), 5_000);
    assert_eq!(cpu("5", json!([{"type": "PodResizePending", "reason": "Infeasible"}])), 3_000);
}

#[test]
fn pods_of_one_template_share_their_spec() {
    assert_eq!(read(json!({"metadata": {"name": "a"}})).spec, read(json!({"metadata": {"name": "b"}})).spec);
    assert_ne!(read(json!({})).spec, read(json!({"spec": {"priority": 1}})).spec);
}

#[test]
fn an_unreadable_pod_keeps_its_identity_and_is_never_bound() {
    let broken =
        pod("p", "lots").with(json!({"metadata": {"uid": "u", "resourceVersion": "7", "labels": 3}}));
    let Decoded { resource_version, object: Some(Object::Pod(pod)), defect: Some(defect) } =
        decode(Kind::Pod, &broken.to_string())
    else {
        panic!("no stand-in");
    };
    assert_eq!(
        (resource_version.as_str(), pod.uid().as_str(), pod.spec.scheduler_name.as_str()),
        ("7", "u", "berth")
    );
    assert!(defect.starts_with("cannot read Pod default/p: "), "{defect}");
    assert_eq!(pod.spec.unsupported, Some(Symbol::new(&defect)));
}

#[test]
fn an_unreadable_node_has_no_room() {
    let decoded = decode(Kind::Node, &node("n", "plenty").to_string());
    assert!(decoded.defect.unwrap().contains(r#""plenty" is not a quantity"#));
    assert!(matches!(decoded.object, Some(Object::Node(node)) if node.allocatable("pods") == 0));
}

#[test]
fn nothing_that_is_json_fails_to_decode() {
    for json in ["null", "3", "[]", r#"{"metadata": 1}"#, r#"{"metadata": {"name": []}, "spec": "x"}"#] {
        for kind in Kind::ALL {
            let decoded = decode(kind, json);
            assert!(decoded.defect.is_some() || json == "[]", "{kind:?} {json}");
        }
    }
}

#[test]
fn a_pod_level_resize_counts_the_larger_size_unless_it_is_infeasible() {
    let cpu = |wanted: &str, conditions: Value| {
        let has = json!({"cpu": "8"});
        let status =
            json!({"resources": {"requests": has}, "allocatedResources": has, "conditions": conditions});
        read(json!({"spec": {"resources": {"requests": {"cpu": wanted}}}, "status": status})).request("cpu")
    };
    assert_eq!([cpu("2", json!([])), cpu("100", json!([]))], [8_000, 100_000]);
    assert_eq!(cpu("100", json!([{"type": "PodResizePending", "reason": "Infeasible"}])), 8_000);
}

#[test]
fn a_toleration_can_compare_integers() {
    for (operator, value, tolerates) in [
        ("Gt", "951", true),
        ("Gt", "950", false),
        ("Lt", "-3", true),
        ("Lt", "951", false),
        ("Gt", "0951", false),
        ("Lt", "x", false),
    ] {
        let pod =
            read(json!({"spec": {"tolerations": [{"key": "sla", "operator": operator, "value": "950"}]}}));
        let taint =
            serde_json::from_value(json!({"key": "sla", "value": value, "effect": "NoSchedule"})).unwrap();
        assert_eq!(pod.spec.tolerates(&taint), tolerates, "{operator} {value}");
    }
}
