//! A stand-in for open-local's CSI driver and controller. The real PV binder does the rest.

use serde_json::Value;
use tokio::task::JoinHandle;
use tokio::time::{Duration, sleep};

use super::control_plane::Api;
use super::objects::{PODS, collection_path};
use super::volumes::{DRIVER, copied_entries, provisioned};

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";

/// It works until it is dropped.
pub struct Driver(JoinHandle<()>);

impl Driver {
    pub fn start(api: &Api) -> Self {
        let api = api.clone();
        Self(tokio::spawn(async move {
            loop {
                // Whatever fails is tried again in the next round.
                drop(work(&api).await);
                sleep(Duration::from_millis(200)).await;
            }
        }))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}

async fn work(api: &Api) -> kube::Result<()> {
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
