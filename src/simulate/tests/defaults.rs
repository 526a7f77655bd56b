use super::*;
use crate::testing::{HOSTNAME, labels, node, on, pod};

fn with_spec(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [{"name": "main"}]}}).with(json!({"spec": spec}))
}

fn class(name: &str, fields: Value) -> Value {
    json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}})
        .with(fields)
}

#[test]
fn requests_come_from_limits_limit_ranges_and_runtime_classes() {
    let range = json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "r"}, "spec": {"limits": [
        {"type": "Container", "default": {"cpu": "700m"}, "defaultRequest": {"cpu": "300m"}},
    ]}});
    let runtime = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "vm"}, "overhead": {"podFixed": {"cpu": "50m"}}});
    let resources = |resources: Value| json!({"containers": [{"name": "main", "resources": resources}]});
    let cases = [
        (resources(json!({"limits": {"cpu": 2}})), Some(&range), 2000),
        (resources(json!({"limits": {"cpu": 2}, "requests": {"cpu": 0.5}})), None, 500),
        (json!({"initContainers": [{"name": "first", "resources": {"limits": {"cpu": 3}}}]}), None, 3000),
        (json!({"resources": {"limits": {"cpu": 4}}}), None, 4000),
        (
            resources(json!({"requests": {"cpu": 1}})).with(json!({"resources": {"limits": {"cpu": 4}}})),
            None,
            1000,
        ),
        (json!({}), Some(&range), 300),
        (json!({"runtimeClassName": "vm"}), Some(&runtime), 50),
    ];
    for (spec, extra, millicores) in cases {
        let objects = [node("a", "8"), with_spec("p", spec.clone())].into_iter().chain(extra.cloned());
        assert_eq!(simulate(objects).requested("cpu"), millicores, "{spec}");
    }
}

#[test]
fn priority_classes_decide_who_is_evicted() {
    let contest = |class_name: Value, classes: Vec<Value>| {
        let low = pod("low", "1").with(on("a")).with(json!({"spec": {"priority": 0}}));
        let high = pod("high", "1")
            .with(json!({"spec": {"priorityClassName": class_name, "schedulerName": "another"}}));
        let report = simulate([node("a", "1"), low, high].into_iter().chain(classes));
        let victims: Vec<_> = report
            .victims
            .iter()
            .map(|it| format!("{} on {} for {}", it.name, it.node, it.preempted_by))
            .collect();
        assert_eq!(report.pods[0].node.is_some(), !victims.is_empty());
        victims
    };
    let evicted = ["low on a for default/high"];
    assert_eq!(contest(json!("gold"), vec![class("gold", json!({"value": 9}))]), evicted);
    assert_eq!(contest(json!("system-node-critical"), vec![]), evicted);
    assert_eq!(
        contest(json!(null), vec![class("usual", json!({"value": 9, "globalDefault": true}))]),
        evicted
    );
    assert!(contest(json!(null), vec![class("gold", json!({"value": 9}))]).is_empty());
    assert!(
        contest(json!("gold"), vec![class("gold", json!({"value": 9, "preemptionPolicy": "Never"}))])
            .is_empty()
    );
}

#[test]
fn the_hosts_network_takes_the_hosts_ports() {
    let spec =
        json!({"hostNetwork": true, "containers": [{"name": "main", "ports": [{"containerPort": 80}]}]});
    let report = simulate([node("a", "8"), with_spec("p", spec.clone()), with_spec("q", spec)]);
    assert!(report.message("q").contains("didn't have free ports"));
}

#[test]
fn namespaces_have_their_name_as_a_label_and_label_keys_join_the_selector() {
    let place = |version: &str| {
        let term = json!({
            "labelSelector": {}, "matchLabelKeys": ["version"], "topologyKey": HOSTNAME,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        });
        let shy = with_spec(
            "shy",
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}),
        );
        let old = pod("old", "1").with(on("a")).with(labels(json!({"version": "1"})));
        simulate([node("a", "8"), old, shy.with(labels(json!({"version": version})))]).pods[0].node.is_some()
    };
    assert_eq!((place("1"), place("2")), (false, true));
}

#[test]
fn a_node_offers_its_capacity_and_a_gated_pod_says_so() {
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}, "status": {"capacity": {"cpu": 1, "pods": 9}}});
    let report = simulate([
        node,
        with_spec("p", json!({})),
        with_spec("gated", json!({"schedulingGates": [{"name": "g"}]})),
    ]);
    assert_eq!(report.places(), [("gated", "-"), ("p", "a")].into());
    assert_eq!(report.message("gated"), "held back by scheduling gates");
}
