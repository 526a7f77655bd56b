//! The PodGroup and the disruption budget.

use serde_json::{Value, json};

use super::rig::Rig;
use super::*;
use crate::testing::phase;

fn priority_class(name: &str, value: i32) -> Value {
    json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value})
}

fn group_spec(rig: &Rig) -> Value {
    rig.get("PodGroup", "demo")["spec"].clone()
}

#[test]
fn min_resources_takes_pods_by_priority_then_the_head_then_by_name() {
    let cluster = demo()
        .with(of_type(
            "Controller",
            requesting(json!({"cpu": 1})).with(pod_spec(json!({"priorityClassName": "head"}))),
        ))
        .with(of_type(
            "Cpu",
            requesting(json!({"cpu": "4"})).with(pod_spec(json!({"priorityClassName": "work"}))),
        ))
        .with(scheduling(json!({"minAvailable": 2})));
    let mut rig = Rig::with(json!({}), [priority_class("head", 100), cluster]);
    assert_eq!(group_spec(&rig), json!({"minMember": 2, "minResources": {"cpu": "5"}}));
    assert_eq!(group_spec(rig.put(priority_class("work", 200)))["minResources"], json!({"cpu": "8"}));
    rig.delete("PriorityClass", "work").delete("PriorityClass", "head");
    assert_eq!(group_spec(&rig)["minResources"], json!({"cpu": "5"}));
    let earlier_by_name = of_type("Big", requesting(json!({"memory": "1Gi"})));
    assert_eq!(group_spec(rig.edit(earlier_by_name))["minResources"], json!({"cpu": "1", "memory": "1Gi"}));
}

#[test]
fn min_resources_counts_a_pod_as_the_scheduler_does() {
    let container =
        |name: &str, resources: Value| json!({"name": name, "image": "i", "resources": resources});
    let spec = json!({
        "runtimeClassName": "sandbox",
        "containers": [container("kubenode", json!({"requests": {"cpu": "500m"}, "limits": {"cpu": "9", "memory": "1Gi", "nvidia.com/gpu": 1}}))],
        "initContainers": [
            container("big", json!({"requests": {"cpu": "2"}})),
            container("sidecar", json!({"limits": {"memory": "512Mi"}})).with(json!({"restartPolicy": "Always"})),
        ],
    });
    let sandbox = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandbox"},
        "overhead": {"podFixed": {"cpu": "250m"}},
    });
    let mut rig = Rig::with(json!({}), [sandbox, demo().with(of_type("Cpu", pod_spec(spec)))]);
    assert_eq!(
        group_spec(&rig)["minResources"],
        json!({"cpu": "4500m", "memory": "3Gi", "nvidia.com/gpu": "2"})
    );
    assert!(rig.file("slurm.conf").contains("CPUs=1 RealMemory=1000 Gres=gpu:1"));
    rig.edit(of_type("Controller", pod_spec(json!({"resources": {"limits": {"cpu": "1500m"}}}))));
    assert_eq!(group_spec(&rig)["minResources"]["cpu"], "6");
}

#[test]
fn the_scheduling_policy_is_followed_and_a_respelt_quantity_is_no_change() {
    let policy = json!({"minResources": {"cpu": "2000m"}, "scheduleTimeoutSeconds": 9, "queue": "unused"});
    let annotations = json!({"a": "b", "kubectl.kubernetes.io/last-applied-configuration": "{}"});
    let mut rig =
        Rig::running(demo().with(scheduling(policy)).with(json!({"metadata": {"annotations": annotations}})));
    assert_eq!(
        group_spec(&rig),
        json!({"minMember": 3, "minResources": {"cpu": "2000m"}, "scheduleTimeoutSeconds": 9})
    );
    assert_eq!(rig.get("PodGroup", "demo")["metadata"]["annotations"], json!({"a": "b"}));
    assert_eq!(
        rig.patch("PodGroup", "demo", json!({"spec": {"minResources": {"cpu": 2}}})).writes(),
        NOTHING
    );
    assert_eq!(group_spec(rig.edit(scheduling(Value::Null))), json!({"minMember": 3}));
    assert_eq!(group_spec(rig.edit(scheduling(json!({"minAvailable": 0})))), json!({"minMember": 1}));
}

#[test]
fn a_pod_that_is_lost_leaves_the_quorum_so_that_later_replacements_can_start() {
    let mut rig = Rig::running(demo().with(restarting("ExitCode")));
    assert_eq!(group_spec(rig.fail("demo-cpu-0", 1))["minMember"], 2);
    assert_eq!(group_spec(rig.fail("demo-cpu-1", 137))["minMember"], 2);
    assert_eq!(group_spec(rig.delete("Pod", "demo-cpu-0"))["minMember"], 3);
}

#[test]
fn with_volcano_nothing_but_the_group_is_made_until_it_is_admitted() {
    let policy = scheduling(json!({"queue": "hpc", "priorityClass": "high", "scheduleTimeoutSeconds": 9}));
    let mut rig = Rig::with(json!({"gangSchedulerName": "volcano"}), [demo().with(policy)]);
    assert_eq!(rig.get("PodGroup", "demo")["apiVersion"], "scheduling.volcano.sh/v1beta1");
    assert_eq!(group_spec(&rig), json!({"minMember": 3, "queue": "hpc", "priorityClassName": "high"}));
    rig.writes();
    assert_eq!(rig.patch("PodGroup", "demo", phase("Pending")).wait(60).writes(), NOTHING);
    assert_eq!(rig.kinds(), ["PodDisruptionBudget", "PodGroup"]);
    assert_eq!(
        [&rig.status()["lastReconcileTime"], &rig.status()["startTime"]],
        [&json!("2026-01-01T00:00:00Z"), &Value::Null]
    );

    assert_eq!(rig.patch("PodGroup", "demo", phase("Inqueue")).names("Pod"), DEMO_PODS);
    assert_eq!(rig.status()["startTime"], "2026-01-01T00:01:00Z");
    let pod = rig.get("Pod", "demo-cpu-0");
    assert_eq!(pod["spec"]["schedulerName"], "volcano");
    assert_eq!(
        pod["metadata"]["annotations"],
        json!({"scheduling.k8s.io/group-name": "demo", "volcano.sh/task-spec": "Cpu"})
    );
}

#[test]
fn with_gangs_off_there_is_no_group_budget_or_scheduler_name() {
    let rig = Rig::with(json!({"gangSchedulerName": ""}), [demo()]);
    assert_eq!(rig.kinds(), ["ConfigMap", "Pod", "Secret", "Service"]);
    let pod = rig.get("Pod", "demo-cpu-0");
    assert_eq!(
        [&pod["spec"]["schedulerName"], &pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"]],
        [&Value::Null; 2]
    );
}

#[test]
fn the_budget_covers_the_quorum_and_goes_when_it_is_switched_off() {
    let mut rig = Rig::running(demo());
    assert_eq!(
        rig.get("PodDisruptionBudget", "demo")["spec"],
        json!({"minAvailable": 3, "selector": {"matchLabels": {"kubeclusetr.org/clusetr-name": "demo"}}})
    );
    assert_eq!(
        rig.restart_with(json!({"disruptionBudget": false})).writes(),
        ["DELETE poddisruptionbudgets/demo"]
    );
}
