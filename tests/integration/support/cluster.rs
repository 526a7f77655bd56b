//! Looking at a cluster, and at berth, the way a user would.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::control_plane::{Api, ControlPlane};
use super::objects::{PODS, collection_path, object_path, scheduled_condition};
use super::wait::eventually;

pub const ACCOUNT: &str = "system:serviceaccount:berth-system:berth";
const BERTH_KUBECONFIG: &str = "berth-kubeconfig";

/// A path in the repository.
pub fn project_file(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Settings that make berth connect with this kubeconfig.
pub fn connecting_with(kubeconfig: &Path) -> Value {
    json!({"clientConnection": {"kubeconfig": kubeconfig}})
}

/// A Lease in kube-system that someone else holds for the next hour.
pub fn live_lease(name: &str) -> Value {
    let now = k8s_openapi::jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S.000000Z").to_string();
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {"holderIdentity": "rival", "leaseDurationSeconds": 3_600, "renewTime": now},
    })
}

impl Api {
    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            self.create(&collection_path(&object), &object).await;
        }
    }

    /// Also writes each object's status, where that takes a call of its own.
    pub async fn create_all_with_status(&self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            let created = self.create(&collection_path(&object), &object).await;
            if object["status"].is_object() && created["status"] != object["status"] {
                self.patch(&format!("{}/status", object_path(&object)), &json!({"status": object["status"]}))
                    .await;
            }
        }
    }

    pub async fn pod(&self, name: &str) -> Value {
        self.get(&format!("{PODS}/{name}")).await
    }

    /// Waits for the pod to be bound, and returns its node.
    pub async fn node_of(&self, pod: &str) -> String {
        eventually(&format!("{pod} to be bound"), async || {
            Some(self.pod(pod).await["spec"]["nodeName"].as_str()?.to_owned())
        })
        .await
    }

    /// Waits for a `PodScheduled` message that holds `text`, and returns the condition.
    pub async fn refusal_of(&self, pod: &str, text: &str) -> Value {
        eventually(&format!("{pod} to be told {text:?}"), async || {
            let pod = self.pod(pod).await;
            scheduled_condition(&pod)
                .filter(|it| it["message"].as_str().is_some_and(|message| message.contains(text)))
                .cloned()
        })
        .await
    }

    /// Waits for an Event about the pod that passes `check`.
    pub async fn event_of(&self, pod: &str, check: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("an Event about {pod}"), async || {
            let events = self.get("/apis/events.k8s.io/v1/namespaces/default/events").await;
            events["items"]
                .as_array()?
                .iter()
                .find(|event| event["regarding"]["name"] == pod && check(event))
                .cloned()
        })
        .await
    }
}

impl ControlPlane {
    /// Installs the CRDs in the files or folders that `variable` names, separated by colons. If it is
    /// not set, installs berth's own and `stand_ins`.
    pub async fn install_crds_from(&self, variable: &str, stand_ins: impl IntoIterator<Item = Value>) {
        match std::env::var(variable) {
            Ok(paths) => {
                for path in paths.split(':') {
                    self.kubectl(&["create", "-f", path]).await;
                }
                self.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await;
            }
            Err(_) => {
                self.api.create_all(stand_ins).await;
                self.install_crds().await;
            }
        }
    }

    /// Applies `manifests/`, and returns a kubeconfig for the ServiceAccount there.
    pub async fn install_berth(&self) -> PathBuf {
        self.install_berth_with(&[]).await
    }

    /// The same, with these folders of `manifests/components`.
    pub async fn install_berth_with(&self, components: &[&str]) -> PathBuf {
        let overlay = self.dir().join("overlay");
        fs::create_dir_all(&overlay).unwrap();
        // kustomize takes only relative paths.
        let up = "../".repeat(overlay.canonicalize().unwrap().components().count() - 1);
        let base = format!("{up}{}", project_file("manifests").trim_start_matches('/'));
        let components: Vec<String> =
            components.iter().map(|name| format!("{base}/components/{name}")).collect();
        let kustomization = json!({"resources": [base], "components": components});
        fs::write(overlay.join("kustomization.yaml"), kustomization.to_string()).unwrap();
        self.kubectl(&["apply", "--warnings-as-errors", "-k", overlay.to_str().unwrap()]).await;
        self.write_berth_kubeconfig().await
    }

    /// The ServiceAccount's kubeconfig. Applies `manifests/` first, unless something has been.
    pub async fn berth_kubeconfig(&self) -> PathBuf {
        let path = self.dir().join(BERTH_KUBECONFIG);
        if path.exists() { path } else { self.install_berth().await }
    }

    /// A program that finds this cluster and no other, with berth and kubectl on its `PATH`.
    pub fn program(&self, name: &str) -> tokio::process::Command {
        let own = [env!("CARGO_BIN_EXE_berth").into(), self.binary("kubectl")]
            .map(|it: PathBuf| it.parent().unwrap().to_owned());
        let inherited = std::env::var_os("PATH").unwrap();
        let path = std::env::join_paths(own.into_iter().chain(std::env::split_paths(&inherited))).unwrap();
        let mut command = tokio::process::Command::new(name);
        command.env_clear().env("PATH", path).env("KUBECONFIG", self.kubeconfig()).env("HOME", self.dir());
        command.current_dir(project_file("")).kill_on_drop(true);
        command
    }

    /// Applies a folder of `manifests/overlays`, and returns the file that its pods would be given.
    pub async fn install_overlay(&self, name: &str) -> PathBuf {
        let overlay = project_file(&format!("manifests/overlays/{name}"));
        self.kubectl(&["apply", "--warnings-as-errors", "-k", &overlay]).await;
        self.write_berth_kubeconfig().await;
        let deployment = self.api.get("/apis/apps/v1/namespaces/berth-system/deployments/berth").await;
        let name =
            deployment["spec"]["template"]["spec"]["volumes"][0]["configMap"]["name"].as_str().unwrap();
        let config_map = self.api.get(&format!("/api/v1/namespaces/berth-system/configmaps/{name}")).await;
        let path = self.dir().join(format!("{name}.yaml"));
        fs::write(&path, config_map["data"]["config.yaml"].as_str().unwrap()).unwrap();
        path
    }

    async fn write_berth_kubeconfig(&self) -> PathBuf {
        let path = self.dir().join(BERTH_KUBECONFIG);
        fs::rename(self.kubeconfig_of("berth-system", "berth").await, &path).unwrap();
        path
    }

    /// A ServiceAccount's kubeconfig.
    pub async fn kubeconfig_of(&self, namespace: &str, account: &str) -> PathBuf {
        let token = self.kubectl(&["create", "token", account, "--namespace", namespace]).await;
        let mut kubeconfig: Value = serde_json::from_slice(&fs::read(self.kubeconfig()).unwrap()).unwrap();
        kubeconfig["users"][0]["user"]["token"] = token.trim().into();
        let path = self.dir().join(format!("{namespace}-{account}-kubeconfig"));
        fs::write(&path, kubeconfig.to_string()).unwrap();
        path
    }
}

/// The status and body of a plain HTTP GET.
pub async fn http_get(address: &str, path: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).await.expect("connect to berth");
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.expect("read the reply");
    let (head, body) = reply.split_once("\r\n\r\n").expect("a reply has a head");
    (
        head.split(' ').nth(1).and_then(|status| status.parse().ok()).expect("a reply has a status"),
        body.to_owned(),
    )
}

/// Waits for `/metrics` to hold this line.
pub async fn await_metric(address: &str, line: &str) {
    eventually(line, async || {
        http_get(address, "/metrics").await.1.lines().any(|known| known == line).then_some(())
    })
    .await;
}
