//! KubeCluster with the real garbage collector, and the rights that its component grants.

mod life_cycle;
mod slurm;
mod take_over;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::control_plane::{Api, ControlPlane};
use crate::support::objects::{PODS, items, name};
use crate::support::scheduler::Scheduler;
use crate::support::wait::eventually;

const CLUSTERS: &str = "/apis/kubecluster.org/v1alpha1/namespaces/default/kubeclusters";
const DEMO: &str = "/apis/kubecluster.org/v1alpha1/namespaces/default/kubeclusters/demo";
const FILES: &str = "/api/v1/namespaces/default/configmaps/demo";
const KEY: &str = "/api/v1/namespaces/default/secrets/demo-munge";

/// `BERTH_TEST_CLUSTER_CRDS` can name the kubecluster operator's CRD, with one for PodGroups.
async fn start_plane(controllers: &str) -> ControlPlane {
    let plane = ControlPlane::with_controllers(controllers).await;
    plane.install_crds_from("BERTH_TEST_CLUSTER_CRDS", []).await;
    plane
}

fn settings() -> Value {
    json!({"profiles": [{"schedulerName": "berth", "plugins": {"multiPoint": {"enabled": [{"name": "KubeCluster"}]}}}]})
}

async fn start_berth(plane: &ControlPlane) -> Scheduler {
    Scheduler::installed_with(plane, &["kube-cluster"], settings()).await
}

/// Waits until there are `count` pods, all bound and none ending. Returns their UIDs by name.
async fn bound_pods(api: &Api, count: usize) -> BTreeMap<String, Value> {
    eventually(&format!("{count} bound pods"), async || {
        let pods = api.get(PODS).await;
        let is_placed = |pod: &Value| {
            pod["spec"]["nodeName"].is_string()
                && pod["metadata"]["deletionTimestamp"].is_null()
                && pod["status"]["phase"] != "Failed"
        };
        (items(&pods).len() == count && items(&pods).iter().all(is_placed)).then(|| {
            items(&pods).iter().map(|pod| (name(pod).to_owned(), pod["metadata"]["uid"].clone())).collect()
        })
    })
    .await
}

/// Waits for the state that kubectl shows, and returns the status.
async fn await_state(api: &Api, cluster: &str, state: &str) -> Value {
    eventually(&format!("{cluster} to be {state}"), async || {
        let status = api.get(cluster).await["status"].take();
        let last = status["conditions"].as_array()?.last()?;
        (last["type"] == state && last["status"] == "True").then(|| status.clone())
    })
    .await
}

fn scaled_to(replicas: usize) -> Value {
    json!({"spec": {"clusterReplicaSpec": {"Cpu": {"replicas": replicas}}}})
}
