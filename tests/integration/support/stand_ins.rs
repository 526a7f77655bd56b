//! Stand-ins for what needs a real node.

use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{Duration, sleep};

use super::control_plane::Api;
use super::objects::{PODS, collection_path, items, name};
use super::volumes::{DRIVER, copied_entries, provisioned};

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";

/// It works on the default namespace until it is dropped.
pub struct StandIn(JoinHandle<()>);

impl StandIn {
    /// open-local's CSI driver and controller. The real PV binder does the rest.
    pub fn open_local(api: &Api) -> Self {
        Self::repeating(api, |api| async move { provision(&api).await })
    }

    /// Starts every bound pod, and stops every deleted one.
    pub fn kubelet(api: &Api) -> Self {
        Self::repeating(api, |api| async move { run_pods(&api).await })
    }

    fn repeating<F: Future<Output = kube::Result<()>> + Send + 'static>(
        api: &Api,
        round: fn(Api) -> F,
    ) -> Self {
        let api = api.clone();
        Self(tokio::spawn(async move {
            loop {
                // Whatever fails is tried again in the next round.
                drop(round(api.clone()).await);
                sleep(Duration::from_millis(200)).await;
            }
        }))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn run_pods(api: &Api) -> kube::Result<()> {
    for pod in items(&api.try_get(PODS).await?).iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
        let (path, metadata) = (format!("{PODS}/{}", name(pod)), &pod["metadata"]);
        if metadata["deletionTimestamp"].is_string() {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
            api.send(http::Method::DELETE, &path, Some(("application/json", &options))).await?;
        } else if pod["status"]["phase"] == "Pending" {
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            let patch =
                json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
            api.try_patch(&format!("{path}/status"), &patch).await?;
        }
    }
    Ok(())
}

async fn provision(api: &Api) -> kube::Result<()> {
    let (claims, classes) =
        (api.try_get(CLAIMS).await?, api.try_get("/apis/storage.k8s.io/v1/storageclasses").await?);
    for claim in items(&claims) {
        let is_its = |class: &&Value| class["metadata"]["name"] == claim["spec"]["storageClassName"];
        let class = items(&classes).iter().find(is_its).filter(|class| class["provisioner"] == DRIVER);
        if let Some(volume) = class.and_then(|class| provisioned(claim, class)) {
            drop(api.try_create(&collection_path(&volume), &volume).await);
        }
    }
    for (name, patch) in items(&api.try_get(PODS).await?).iter().flat_map(copied_entries).collect::<Vec<_>>()
    {
        let is_its =
            |claim: &&Value| claim["metadata"]["name"] == name && claim["status"]["phase"] == "Bound";
        if let Some(volume) =
            items(&claims).iter().find(is_its).and_then(|claim| claim["spec"]["volumeName"].as_str())
        {
            api.try_patch(&format!("/api/v1/persistentvolumes/{volume}"), &patch).await?;
        }
    }
    Ok(())
}
