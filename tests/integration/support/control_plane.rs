//! A real etcd and kube-apiserver on loopback, and a JSON client for them.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, Mutex};

use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tempfile::TempDir;

const DEVICE_FEATURES: &str = "DRAPartitionableDevices=true,DRADeviceTaints=true,DRAConsumableCapacity=true,\
    DRAExtendedResource=true,DRADeviceBindingConditions=true";

/// A control plane of the caller's own, stopped and removed on drop.
pub struct ControlPlane {
    pub api: Api,
    binaries: PathBuf,
    // Declared before `dir`, so that the servers stop before their files go.
    script: Arc<Mutex<Script>>,
    dir: TempDir,
}

impl ControlPlane {
    /// Starts one with no controller manager.
    pub async fn start() -> Self {
        Self::launch(Vec::new()).await
    }

    /// Starts one that runs the listed controllers, such as `"deployment,replicaset"`.
    pub async fn with_controllers(list: &str) -> Self {
        Self::launch(vec!["--controllers".into(), list.into()]).await
    }

    /// Starts one with the features of dynamic resource allocation that 1.34 has off, and these controllers if any.
    pub async fn with_device_features(controllers: &str) -> Self {
        Self::launch(
            ["--controllers", controllers, "--feature-gates", DEVICE_FEATURES].map(String::from).into(),
        )
        .await
    }

    async fn launch(args: Vec<String>) -> Self {
        let dir = tempfile::Builder::new().prefix("berth-").tempdir().expect("create a temporary directory");
        let path = dir.path().to_owned();
        let (binaries, script) =
            tokio::task::spawn_blocking(move || (find_binaries(), Script::start(&path, &args)))
                .await
                .expect("start the control plane");
        let api = Api::connect(&dir.path().join("kubeconfig")).await;
        Self { api, binaries, script: Arc::new(Mutex::new(script)), dir }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// An administrator's kubeconfig, in JSON form.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join("kubeconfig")
    }

    /// The path of a Kubernetes program, such as `kube-scheduler`.
    pub fn binary(&self, name: &str) -> PathBuf {
        self.binaries.join(name)
    }

    /// Applies `manifests/crds/` and waits until its kinds are served.
    pub async fn install_crds(&self) {
        self.kubectl(&["apply", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/crds")]).await;
        self.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await;
    }

    /// Runs kubectl as the administrator and returns what it printed. Panics if it fails.
    pub async fn kubectl(&self, args: &[&str]) -> String {
        let output = self.try_kubectl(args).await;
        assert!(output.status.success(), "kubectl {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub async fn try_kubectl(&self, args: &[&str]) -> Output {
        tokio::process::Command::new(self.binary("kubectl"))
            .arg("--kubeconfig")
            .arg(self.kubeconfig())
            .arg("--cache-dir")
            .arg(self.dir().join("kubectl-cache"))
            .args(args)
            .output()
            .await
            .expect("run kubectl")
    }

    /// Kills kube-apiserver, and returns once another is ready on the same port.
    pub async fn crash_api_server(&self) {
        let script = Arc::clone(&self.script);
        let restart = move || {
            let mut script = script.lock().unwrap();
            writeln!(script.0.stdin.as_mut().expect("stdin is piped"), "restart").expect("tell the script");
            script.await_ready();
        };
        tokio::task::spawn_blocking(restart).await.expect("restart the API server");
    }
}

fn script(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts").join(name))
}

fn find_binaries() -> PathBuf {
    let output = script("control-plane-bin.sh").output().expect("run control-plane-bin.sh");
    assert!(output.status.success(), "control-plane-bin.sh: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// `control-plane.sh`, which stops its servers when its stdin closes, even if this process is killed.
struct Script(Child);

impl Script {
    fn start(dir: &Path, args: &[String]) -> Self {
        let mut command = script("control-plane.sh");
        command.arg(dir).args(args).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = Self(command.spawn().expect("run control-plane.sh"));
        script.await_ready();
        script
    }

    fn await_ready(&mut self) {
        let stdout = BufReader::new(self.0.stdout.as_mut().expect("stdout is piped"));
        let ready = stdout.lines().map_while(Result::ok).any(|line| line == "ready");
        assert!(ready, "control-plane.sh ended before the control plane was ready");
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        // `wait` closes stdin first.
        let _ = self.0.wait();
    }
}

/// Requests by path, such as `/api/v1/nodes/a`. The methods without `try_` panic on any error.
#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
}

impl Api {
    pub async fn connect(kubeconfig: &Path) -> Self {
        let file = Kubeconfig::read_from(kubeconfig).expect("read the kubeconfig");
        let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
            .await
            .expect("load the kubeconfig");
        // A proxy named in the environment must not get loopback traffic.
        config.proxy_url = None;
        Self { client: config.try_into().expect("build a client") }
    }

    pub async fn get(&self, path: &str) -> Value {
        self.try_get(path).await.unwrap_or_else(|error| panic!("GET {path}: {error}"))
    }

    pub async fn create(&self, path: &str, object: &Value) -> Value {
        self.try_create(path, object).await.unwrap_or_else(|error| panic!("POST {path} {object}: {error}"))
    }

    /// Sends a JSON merge patch: lists are replaced whole, and `null` removes a field.
    pub async fn patch(&self, path: &str, patch: &Value) -> Value {
        self.try_patch(path, patch).await.unwrap_or_else(|error| panic!("PATCH {path} {patch}: {error}"))
    }

    /// Options go in the query, as in `?gracePeriodSeconds=0`.
    pub async fn delete(&self, path: &str) -> Value {
        self.try_delete(path).await.unwrap_or_else(|error| panic!("DELETE {path}: {error}"))
    }

    pub async fn try_get(&self, path: &str) -> kube::Result<Value> {
        self.send(Method::GET, path, None).await
    }

    pub async fn try_create(&self, path: &str, object: &Value) -> kube::Result<Value> {
        self.send(Method::POST, path, Some(("application/json", object))).await
    }

    pub async fn try_patch(&self, path: &str, patch: &Value) -> kube::Result<Value> {
        self.send(Method::PATCH, path, Some(("application/merge-patch+json", patch))).await
    }

    pub async fn try_delete(&self, path: &str) -> kube::Result<Value> {
        self.send(Method::DELETE, path, None).await
    }

    /// Sends any request, with an optional content type and body.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> kube::Result<Value> {
        let request = http::Request::builder().method(method).uri(path);
        let request = match body {
            Some((content_type, body)) => {
                request.header(http::header::CONTENT_TYPE, content_type).body(body.to_string().into_bytes())
            }
            None => request.body(Vec::new()),
        };
        self.client.request(request.map_err(kube::Error::HttpError)?).await
    }
}
