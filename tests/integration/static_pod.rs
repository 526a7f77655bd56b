//! `manifests/static-pod`, run as a kubelet would run it, with kube-scheduler's own identity.

use std::fs;
use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::cluster::{await_metric, live_lease, project_file};
use crate::support::command::berth;
use crate::support::control_plane::ControlPlane;
use crate::support::https::{Port, curl};
use crate::support::objects::{With, node, object_path, pod};
use crate::support::scheduler::Scheduler;
use crate::support::wait::eventually;

#[tokio::test]
async fn it_serves_ordinary_pods_and_gangs_and_says_when_something_else_holds_its_lease() {
    let plane = ControlPlane::start().await;
    let (api, folder) = (&plane.api, project_file("manifests/static-pod"));
    let mut tokens = fs::OpenOptions::new().append(true).open(plane.dir().join("tokens.csv")).unwrap();
    writeln!(tokens, "scheduler,system:kube-scheduler,scheduler").unwrap();
    plane.crash_api_server().await;
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(plane.kubeconfig()).unwrap()).unwrap();
    kubeconfig["users"][0]["user"]["token"] = "scheduler".into();
    fs::write(plane.dir().join("scheduler.conf"), kubeconfig.to_string()).unwrap();
    fs::copy(format!("{folder}/berth.yaml"), plane.dir().join("berth.yaml")).unwrap();
    plane.kubectl(&["apply", "--warnings-as-errors", "-k", &folder]).await;
    plane.install_crds().await;

    let manifest = format!("{folder}/kube-scheduler.yaml");
    let manifest: Value = plane
        .kubectl(&["create", "--dry-run=server", "--output=json", "-f", &manifest])
        .await
        .parse()
        .unwrap();
    let (spec, container) = (&manifest["spec"], &manifest["spec"]["containers"][0]);
    assert_eq!(spec["securityContext"]["runAsUser"], 0, "only root can read kubeadm's kubeconfig");
    let args = container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
    for path in args.clone().filter_map(|arg| arg.split_once("=/")).map(|(_, path)| format!("/{path}")) {
        let mount = container["volumeMounts"].as_array().unwrap().iter().find(|it| it["mountPath"] == path);
        let is_its =
            |volume: &Value| volume["name"] == mount.unwrap()["name"] && volume["hostPath"]["path"] == path;
        assert!(spec["volumes"].as_array().unwrap().iter().any(is_its), "{path}");
    }

    api.create_all([live_lease("kube-scheduler")]).await;
    let preflight = async || {
        let (config, admin) = (format!("{folder}/berth.yaml"), plane.kubeconfig());
        let flags = ["--cluster", "--as=system:kube-scheduler", "--kubeconfig", admin.to_str().unwrap()];
        berth(&[&["check-config", &config], &flags[..]].concat()).await
    };
    let (code, printed, _) = preflight().await;
    assert!(code == Some(1) && printed.contains("kube-scheduler is live: rival holds it"), "{printed}");

    let port = Port::reserve();
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.args(args.map(|arg| arg.replace("/etc/kubernetes", plane.dir().to_str().unwrap())));
    command.args([
        "--logging-format=json",
        "--listen=127.0.0.1:0",
        &format!("--secure-port={}", port.number()),
    ]);
    let mut running = Scheduler::spawn(&mut command);
    let complaint = "something other than berth holds the Lease, so berth's pods wait until it stops";
    assert_eq!(running.wait_for_message(complaint).await["leader"], "rival");
    let address = running.address().await;
    await_metric(&address, r#"berth_lease_held_by_other{name="kube-scheduler"} 1"#).await;
    let probe = &container["readinessProbe"]["httpGet"];
    let url = format!(
        "https://{}:{}{}",
        probe["host"].as_str().unwrap(),
        port.number(),
        probe["path"].as_str().unwrap()
    );
    eventually("readiness", async || (curl(&url, &["--insecure"]).await.0 == 200).then_some(())).await;

    let released = json!({"spec": {"holderIdentity": "", "leaseDurationSeconds": 1}});
    api.patch(&object_path(&live_lease("kube-scheduler")), &released).await;
    let ordinary = |name| pod(name, "1", "1Gi").with(json!({"spec": {"schedulerName": null}}));
    let member =
        |name| ordinary(name).with(json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}}));
    let group = json!({
        "apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup",
        "metadata": {"name": "g", "namespace": "default"}, "spec": {"minMember": 2},
    });
    api.create_all([node("n", "3", "8Gi"), ordinary("a"), pod("b", "1", "1Gi")]).await;
    assert_eq!([api.node_of("a").await, api.node_of("b").await], ["n", "n"]);
    api.create_all([group, member("g0"), member("g1")]).await;
    api.refusal_of("g0", "reached 1 of 2 members").await;
    await_metric(&address, r#"berth_lease_held_by_other{name="kube-scheduler"} 0"#).await;
    let (code, printed, _) = preflight().await;
    assert_eq!(code, Some(0), "{printed}");
    assert!(!running.log().contains("missing RBAC rights"), "{}", running.log());

    plane.kubectl(&["delete", "-k", &folder]).await;
    assert!(!plane.kubectl(&["get", "clusterroles,clusterrolebindings"]).await.contains("berth"));
}
