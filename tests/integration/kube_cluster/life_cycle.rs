//! A cluster's life, and resources that are wrong.

use super::*;
use crate::support::cluster::{connecting_with, project_file};
use crate::support::objects::{With, node};
use crate::support::proxy::{Faults, Proxy};
use crate::support::stand_ins::StandIn;

async fn owned(plane: &ControlPlane) -> Vec<String> {
    let kinds = "pods,services,configmaps,secrets,poddisruptionbudgets,podgroups";
    let listed = plane.kubectl(&["get", kinds, "--output=name"]).await;
    listed.lines().filter(|line| *line != "service/kubernetes").map(str::to_owned).collect()
}

async fn await_owned(plane: &ControlPlane, count: usize) {
    eventually(&format!("{count} objects"), async || (owned(plane).await.len() == count).then_some(())).await;
}

async fn fail(api: &Api, pod: &str) {
    api.patch(&format!("{PODS}/{pod}/status"), &json!({"status": {"phase": "Failed"}})).await;
}

fn run_policy(fields: Value) -> Value {
    json!({"spec": {"runPolicy": fields}})
}

#[tokio::test]
async fn a_cluster_is_made_scaled_repaired_suspended_resumed_failed_and_collected() {
    let plane = start_plane("garbagecollector").await;
    let api = &plane.api;
    let (berth, _kubelet) = (start_berth(&plane).await, StandIn::kubelet(api));
    api.create_all([node("a", "4", "64Gi")]).await;
    plane.kubectl(&["apply", "-f", &project_file("examples/slurm.yaml")]).await;
    await_owned(&plane, 10).await;
    api.refusal_of("demo-controller-0", "PodGroup default/demo").await;
    api.create_all([node("b", "4", "64Gi")]).await;
    bound_pods(api, 3).await;
    await_state(api, DEMO, "Running").await;
    assert!(plane.kubectl(&["get", "kubeclusters"]).await.contains("Running"));

    api.patch(DEMO, &scaled_to(3).with(run_policy(json!({"backoffLimit": 2})))).await;
    let before = bound_pods(api, 4).await;
    assert!(api.get(FILES).await["data"]["slurm.conf"].as_str().unwrap().contains("NodeName=demo-cpu-2 "));
    fail(api, "demo-cpu-1").await;
    assert_ne!(bound_pods(api, 4).await["demo-cpu-1"], before["demo-cpu-1"]);
    await_state(api, DEMO, "Running").await;

    // The next berth's writes are counted. It has seen everything once it has answered a later resource.
    eventually("four active pods", async || {
        let group = api.get("/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups/demo").await;
        let active = api.get(DEMO).await["status"]["replicaStatuses"]["Cpu"]["active"].take();
        (active == 3 && group["status"]["running"] == 4).then_some(())
    })
    .await;
    drop(berth);
    let proxy = Proxy::start(&plane, Faults::default()).await;
    let _berth = Scheduler::berth(&plane, connecting_with(&proxy.kubeconfig).with(settings()), &[]).await;
    let wrong = json!({"metadata": {"name": "wrong"}, "spec": api.get(DEMO).await["spec"].take().with(json!({"clusterType": "lsf"}))});
    api.create(
        CLUSTERS,
        &wrong.with(json!({"apiVersion": "kubecluster.org/v1alpha1", "kind": "KubeCluster"})),
    )
    .await;
    let event = api.event_of("wrong", |event| event["reason"] == "KubeClusterFailedValidation").await;
    assert_eq!(event["note"], r#"spec.clusterType: "lsf" is not one of slurm, pbspro"#);
    await_owned(&plane, 12).await;
    assert!(proxy.writes().iter().all(|write| write.contains("/events")), "{:?}", proxy.writes());

    api.patch(DEMO, &scaled_to(1)).await;
    await_owned(&plane, 8).await;
    api.patch(DEMO, &run_policy(json!({"suspend": true}))).await;
    await_state(api, DEMO, "Suspended").await;
    await_owned(&plane, 0).await;
    api.patch(DEMO, &run_policy(json!({"suspend": false, "CleanKubeNodePolicy": "None"}))).await;
    bound_pods(api, 2).await;
    await_state(api, DEMO, "Running").await;

    // The replacement from before the restart still counts.
    fail(api, "demo-cpu-0").await;
    assert!(await_state(api, DEMO, "Failed").await["completionTime"].is_string());
    await_owned(&plane, 4).await;
    api.delete(DEMO).await;
    await_owned(&plane, 0).await;
}

#[tokio::test]
async fn timers_fire_and_a_template_that_the_api_server_refuses_creates_nothing() {
    let plane = start_plane("garbagecollector").await;
    let (api, _berth) = (&plane.api, start_berth(&plane).await);
    let container = json!({"name": "kubenode", "image": "i", "env": [{"name": ""}]});
    let types = json!({"Controller": {"template": {"spec": {"containers": [container]}}}});
    api.create_all([node("a", "4", "64Gi")]).await;
    api.create_all([json!({
        "apiVersion": "kubecluster.org/v1alpha1",
        "kind": "KubeCluster",
        "metadata": {"name": "wrong", "namespace": "default"},
        "spec": {"clusterType": "slurm", "clusterReplicaSpec": types},
    })])
    .await;
    let event = api.event_of("wrong", |event| event["reason"] == "KubeClusterFailedValidation").await;
    assert!(event["note"].as_str().unwrap().contains(".name: Required value"), "{event}");
    assert_eq!(owned(&plane).await, [""; 0]);

    plane.kubectl(&["apply", "-f", &project_file("examples/pbs.yaml")]).await;
    bound_pods(api, 3).await;
    let batch = format!("{CLUSTERS}/batch");
    api.patch(&batch, &run_policy(json!({"activeDeadlineSeconds": 3, "ttlSecondsAfterFinished": 2}))).await;
    api.event_of("batch", |event| event["note"] == "The active deadline of 3 s has passed.").await;
    eventually("the TTL to delete the cluster", async || api.try_get(&batch).await.err()).await;
}

/// `BERTH_TEST_CLUSTERS` can name a folder of other samples.
#[tokio::test]
async fn every_sample_comes_to_run() {
    let plane = start_plane("garbagecollector").await;
    let api = &plane.api;
    let (_berth, _kubelet) = (start_berth(&plane).await, StandIn::kubelet(api));
    api.create_all(["a", "b", "c", "d"].map(|name| node(name, "64", "256Gi"))).await;
    let own = || ["examples/slurm.yaml", "examples/pbs.yaml"].map(project_file).join(",");
    let samples = std::env::var("BERTH_TEST_CLUSTERS").unwrap_or_else(|_| own());
    let applied = plane.kubectl(&["apply", "--output=name", "-f", &samples]).await;
    assert!(applied.lines().count() >= 2);
    for sample in applied.lines().filter_map(|line| line.rsplit('/').next()) {
        await_state(api, &format!("{CLUSTERS}/{sample}"), "Running").await;
        println!("{sample} runs");
    }
}
