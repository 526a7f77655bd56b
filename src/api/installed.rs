//! Finding the berth that runs in a cluster, with the user's own rights. It only reads.

use serde_json::Value;

use super::Connection;
use crate::document::json::{items, text};
use crate::io::IoError;
use crate::model::Moment;

/// Where the manifests put berth, for a user who may not look in every namespace.
const USUAL_NAMESPACE: &str = "berth-system";
const OF_BERTH: &str = "labelSelector=app.kubernetes.io%2Fname%3Dberth";

/// A configuration that a Deployment of berth has mounted.
pub(crate) struct Installed {
    /// Such as `ConfigMap berth-system/berth`.
    pub source: String,
    pub config: String,
}

/// Who holds the Lease, if it has not expired.
pub(crate) fn live_holder(lease: &Value) -> Option<&str> {
    let (spec, seconds) = (&lease["spec"], lease["spec"]["leaseDurationSeconds"].as_u64()?);
    // Clocks differ, so it gets a minute more.
    let is_live =
        Moment::now().since(Moment::parse(text(&spec["renewTime"]))?).as_secs() < seconds.saturating_add(60);
    spec["holderIdentity"].as_str().filter(|holder| is_live && !holder.is_empty())
}

/// The value of a flag of the pod's first container.
pub(crate) fn flag_of<'a>(pod_spec: &'a Value, flag: &str) -> Option<&'a str> {
    let container = &pod_spec["containers"][0];
    let mut words = items(&container["command"]).iter().chain(items(&container["args"])).map(text);
    let rest = words
        .find_map(|word| word.strip_prefix(flag).filter(|rest| rest.is_empty() || rest.starts_with('=')))?;
    rest.strip_prefix('=').or_else(|| words.next())
}

impl Connection {
    /// From every namespace or, if that is forbidden, from `namespace`. `root` is such as `/api/v1`.
    pub(crate) async fn list_widely(
        &self,
        root: &str,
        query: &str,
        namespace: &str,
    ) -> Result<Vec<Value>, IoError> {
        let mut list = match self.get::<Value>(&format!("{root}/{query}")).await {
            Err(error) if error.status() == Some(403) => {
                self.get(&format!("{root}/namespaces/{namespace}/{query}")).await?
            }
            other => other?,
        };
        Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    /// Without the nodes' own.
    pub(crate) async fn leases(&self) -> Result<Vec<Value>, IoError> {
        self.list_widely(
            "/apis/coordination.k8s.io/v1",
            "leases?fieldSelector=metadata.namespace%21%3Dkube-node-lease",
            "kube-system",
        )
        .await
    }

    /// Those that the user may read. A shadow schedules nothing, and is left out.
    pub(crate) async fn installed_configs(&self) -> Vec<Installed> {
        let deployments =
            self.list_widely("/apis/apps/v1", &format!("deployments?{OF_BERTH}"), USUAL_NAMESPACE).await;
        let mut all = Vec::new();
        for deployment in deployments.unwrap_or_default() {
            all.extend(
                self.config_of(
                    text(&deployment["metadata"]["namespace"]),
                    &deployment["spec"]["template"]["spec"],
                )
                .await,
            );
        }
        all
    }

    async fn config_of(&self, namespace: &str, spec: &Value) -> Option<Installed> {
        let container = Some(&spec["containers"][0]).filter(|it| it["args"][0] != "shadow")?;
        let (folder, file) = flag_of(spec, "--config")?.rsplit_once('/')?;
        let mount = items(&container["volumeMounts"])
            .iter()
            .find(|it| text(&it["mountPath"]).trim_end_matches('/') == folder)?;
        let name =
            items(&spec["volumes"]).iter().find(|it| it["name"] == mount["name"])?["configMap"]["name"]
                .as_str()?;
        let map: Value = self.get(&format!("/api/v1/namespaces/{namespace}/configmaps/{name}")).await.ok()?;
        Some(Installed {
            source: format!("ConfigMap {namespace}/{name}"),
            config: map["data"][file].as_str()?.to_owned(),
        })
    }

    /// The pod behind a Lease's holder: the one of that name, or else the static pod on that node.
    pub(crate) async fn pod_on_host(
        &self,
        host: &str,
        namespace: Option<&str>,
    ) -> Result<Option<Value>, IoError> {
        for (name, usual) in
            [(host.to_owned(), USUAL_NAMESPACE), (format!("kube-scheduler-{host}"), "kube-system")]
        {
            let query = format!("pods?fieldSelector=metadata.name%3D{name}");
            let pods = self.list_widely("/api/v1", &query, namespace.unwrap_or(usual)).await?;
            // Other namespaces may have a pod of that name too.
            if let Some(pod) = pods.into_iter().max_by_key(|pod| {
                (
                    pod["metadata"]["namespace"] == namespace.unwrap_or(usual),
                    pod["metadata"]["labels"]["app.kubernetes.io/name"] == "berth",
                )
            }) {
                return Ok(Some(pod));
            }
        }
        Ok(None)
    }
}
