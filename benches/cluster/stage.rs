//! The control plane that a run starts with.

use anyhow::Result;
use http::Method;
use serde_json::Value;

use crate::control_plane::{Api, ControlPlane};
use crate::objects::{collection_path, loose_crd, object_path};
use crate::observe::pods_path;
use crate::realistic;
use crate::requests::{post_all, send_all};
use crate::workload::{Scenario, name};

/// Gives each run of one workload a fresh control plane. The realistic one takes minutes to fill, so there
/// the earlier run's pods are replaced instead.
#[derive(Default)]
pub struct Stage {
    cluster: Option<ControlPlane>,
    /// The paths of those pods.
    leftovers: Vec<String>,
}

async fn create(api: &Api, scenario: &Scenario, objects: &[Value]) -> Result<()> {
    post_all(api, objects.iter().map(|object| (collection_path(object), scenario.in_full(object)))).await
}

impl Stage {
    pub async fn set(&mut self, scenario: &Scenario) -> Result<&ControlPlane> {
        let earlier = self.cluster.take().filter(|_| scenario.is_realistic);
        let cluster = match earlier {
            Some(cluster) => {
                let deletion = |path| (Method::DELETE, format!("{path}?gracePeriodSeconds=0"), String::new());
                send_all(&cluster.api, self.leftovers.iter().map(deletion)).await?;
                cluster
            }
            None => without_pending_pods(scenario).await?,
        };
        if !scenario.is_made_by_berth() {
            create(&cluster.api, scenario, &scenario.pods).await?;
        }
        self.leftovers = scenario.pods.iter().chain(&scenario.latecomers).map(object_path).collect();
        Ok(self.cluster.insert(cluster))
    }

    pub fn clear(&mut self) {
        self.cluster = None;
    }
}

async fn without_pending_pods(scenario: &Scenario) -> Result<ControlPlane> {
    let cluster = ControlPlane::start().await;
    if scenario.plugin.is_some() {
        let crd = loose_crd("csi.aliyun.com/v1alpha1", "NodeLocalStorage", "Cluster");
        cluster.api.create(&collection_path(&crd), &crd).await;
        cluster.install_crds().await;
    }
    for objects in [&scenario.nodes, &scenario.fixtures, &scenario.occupants] {
        create(&cluster.api, scenario, objects).await?;
    }
    if let Some(sample) = scenario.occupants.first().filter(|_| scenario.is_realistic) {
        realistic::start_running(&cluster.api, &scenario.occupants).await?;
        let stored = cluster.api.try_get(&format!("{}/{}", pods_path(), name(sample))).await?;
        eprint!("a running pod has {} bytes of JSON, ", stored.to_string().len());
    }
    Ok(cluster)
}
