//! CronJobs and other projects' workloads, and what is refused rather than passed over.

use super::*;
use crate::testing::{labels, node, on, pod};

fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "w"}, "spec": spec})
}

fn template() -> Value {
    workload("Job", "w", "1", json!({}))["spec"]["template"].take()
}

fn replicas(count: u32) -> Value {
    json!({"replicas": count, "template": template()})
}

fn pytorch() -> Value {
    object(
        "kubeflow.org/v1",
        "PyTorchJob",
        json!({"pytorchReplicaSpecs": {"Master": {"template": template()}, "Worker": replicas(5)}}),
    )
}

#[test]
fn each_kind_makes_six_pods_and_starts_what_its_gangs_allow_on_five_cpus() {
    let job = json!({"spec": {"parallelism": 9, "completions": 3, "template": template()}});
    let volcano = |more| {
        object("batch.volcano.sh/v1alpha1", "Job", json!({"tasks": [replicas(2), replicas(4)]}).with(more))
    };
    let ray = json!({"headGroupSpec": {"template": template()}, "workerGroupSpecs": [replicas(9).with(json!({"maxReplicas": 2, "numOfHosts": 2})), {"minReplicas": 1, "template": template()}]});
    let cases = [
        (
            object(
                "batch/v1",
                "CronJob",
                json!({"jobTemplate": job.clone().with(json!({"spec": {"completions": 6}}))}),
            ),
            5,
        ),
        (object("argoproj.io/v1alpha1", "Rollout", replicas(6)), 5),
        (volcano(json!({})), 0),
        (volcano(json!({"minAvailable": 4})), 5),
        (pytorch(), 0),
        (pytorch().with(json!({"spec": {"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}}})), 5),
        (
            object(
                "kubeflow.org/v1",
                "TFJob",
                json!({"tfReplicaSpecs": {"PS": replicas(2), "Worker": replicas(4)}}),
            ),
            0,
        ),
        (
            object(
                "kubeflow.org/v2beta1",
                "MPIJob",
                json!({"mpiReplicaSpecs": {"Launcher": replicas(1), "Worker": replicas(5)}}),
            ),
            0,
        ),
        (
            object(
                "jobset.x-k8s.io/v1alpha2",
                "JobSet",
                json!({"replicatedJobs": [{"name": "a", "replicas": 2, "template": job}]}),
            ),
            0,
        ),
        (
            object(
                "leaderworkerset.x-k8s.io/v1",
                "LeaderWorkerSet",
                json!({"replicas": 2, "leaderWorkerTemplate": {"size": 3, "workerTemplate": template()}}),
            ),
            3,
        ),
        (object("ray.io/v1", "RayCluster", ray), 0),
    ];
    for (workload, on_five) in cases {
        for (cpu, placed) in [("5", on_five), ("6", 6)] {
            let report = simulate([node("a", cpu), workload.clone()]);
            let summary = Vec::from_iter(
                report.workloads().iter().map(|it| (it.name.to_string(), it.pending, it.placed)),
            );
            assert_eq!(
                summary,
                [(format!("{} default/w", workload["kind"].as_str().unwrap()), 6, placed)],
                "{workload}"
            );
        }
    }
}

#[test]
fn a_dump_that_has_an_operators_pods_gets_no_more_and_a_new_version_replaces_them() {
    let own = labels(json!({"training.kubeflow.org/job-name": "w"}))
        .with(stored_under("PyTorchJob", "w"))
        .with(on("a"));
    let running =
        (0..6).map(|number| pod(&format!("p{number}"), "1").with(own.clone())).chain([node("a", "6")]);
    for (version, pending) in [(json!("1"), 0), (Value::Null, 6)] {
        let report = simulate(
            running.clone().chain([pytorch().with(json!({"metadata": {"resourceVersion": version}}))]),
        );
        assert_eq!((report.pods.len(), report.requested("cpu")), (pending, 6000));
    }
}

#[test]
fn what_could_hide_work_is_an_error_that_names_it() {
    let with_resources = |resources| json!({"spec": {"containers": [{"name": "a", "resources": resources}]}});
    let typo = with_resources(json!({"request": {"cpu": 50}}));
    let cases = [
        (
            object("serving.knative.dev/v1", "Service", json!({"template": template()})),
            "Service w: spec.template.spec: berth cannot tell how many pods a Service of serving.knative.dev/v1",
        ),
        (
            object("apps/v1", "Deploymnet", replicas(1)),
            r#"unknown kind "Deploymnet"; the nearest valid name is "Deployment""#,
        ),
        (object("v1", "node", json!({})), r#"the nearest valid name is "Node""#),
        (object("v1", "ConfigMpa", json!({})), r#"the nearest valid name is "ConfigMap""#),
        (object("policy/v1", "PodDisruptionBugdet", json!({})), "PodDisruptionBudget"),
        (object("apps/v1beta1", "Deployment", replicas(1)), r#"berth reads this kind as "apps/v1""#),
        (object("argoproj.io/v1alpha1", "Rollout", json!({"workloadRef": {}})), "spec.template: is missing"),
        (object("kubeflow.org/v1", "TFJob", json!({"tfReplicaSpec": {}})), "spec.tfReplicaSpecs: is missing"),
        (
            pod("p", "1").with(typo.clone()),
            "Pod default/p: spec.containers[0].resources.request: is not a known field",
        ),
        (workload("Deployment", "w", "1", json!({"replica": 9})), "spec.replica: is not a known field"),
        (
            pytorch().with(json!({"spec": {"pytorchReplicaSpecs": {"Worker": {"template": typo}}}})),
            "spec.pytorchReplicaSpecs.Worker.template.spec.containers[0].resources.request: is not",
        ),
    ];
    for (object, expected) in cases {
        let error = error_of(list([object]));
        assert!(
            error.starts_with("in.yaml: line 1: ") && error.contains(expected),
            "{error}\nlacks {expected}"
        );
    }
}

#[test]
fn a_dump_from_a_newer_cluster_loads_and_fields_up_to_the_latest_release_are_known() {
    let dumped =
        pod("dumped", "1").with(json!({"metadata": {"resourceVersion": "1"}, "spec": {"ofTomorrow": true}}));
    let revision = json!({"apiVersion": "apps/v1", "kind": "ControllerRevision", "data": {"spec": {"template": template()}}});
    let report = simulate([
        node("a", "2"),
        dumped,
        revision,
        pod("typed", "1").with(json!({"spec": {"hostnameOverride": "x"}})),
    ]);
    assert_eq!(report.counts(), [("a", 2)]);
    assert_eq!(
        Vec::from_iter(report.warnings),
        ["in.yaml: Pod default/dumped: spec.ofTomorrow: is not a known field"]
    );
}

#[test]
fn suspended_work_and_pods_on_unknown_or_full_nodes_do_not_vanish() {
    let pinned = workload("ReplicaSet", "pinned", "9", json!({"template": on("a")}));
    let report = simulate([
        node("a", "2"),
        workload("Job", "j", "9", json!({"suspend": true})),
        pod("lost", "1").with(on("gone")),
        pinned,
    ]);
    assert_eq!(report.counts(), [("-", 3)]);
    assert_eq!(report.message("lost"), "it is bound to the node gone, which is not in the input");
    assert_eq!(
        Vec::from_iter(report.warnings),
        ["Job default/j is suspended, and is placed as if it were resumed"]
    );
}
