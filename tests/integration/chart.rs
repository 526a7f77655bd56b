//! The Helm chart, with real helm on a real API server.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::cluster::project_file;
use crate::support::command::berth;
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{With, items, loose_crd, namespace, node, pod};
use crate::support::scheduler::Scheduler;
use crate::support::shadow::Shadow;
use crate::support::wait::eventually;

const NAMESPACE: &str = "platform";

/// The error is what helm printed.
async fn helm(plane: &ControlPlane, words: &str) -> Result<String, String> {
    let output = plane
        .program("helm")
        .args(words.split(' '))
        .args(["--namespace", NAMESPACE])
        .output()
        .await
        .expect("run helm");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// The Deployment's pod template, and its configuration as a file.
async fn installed(plane: &ControlPlane, namespace: &str, name: &str) -> (Value, String) {
    let template = plane.api.get(&format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}")).await["spec"]["template"].take();
    let map = template["spec"]["volumes"][0]["configMap"]["name"].as_str().unwrap();
    let map = plane.api.get(&format!("/api/v1/namespaces/{namespace}/configmaps/{map}")).await;
    let path = plane.dir().join(format!("{namespace}-{name}.yaml"));
    std::fs::write(&path, map["data"]["config.yaml"].as_str().unwrap()).unwrap();
    (template, path.display().to_string())
}

/// Each right that the account's bindings give it, as `namespace verb group resource names`.
async fn rights(plane: &ControlPlane, namespace: &str, account: &str) -> BTreeSet<String> {
    let all = plane
        .kubectl(&["get", "clusterroles,roles,clusterrolebindings,rolebindings", "-A", "-o", "json"])
        .await;
    let (all, mut rights): (Value, _) = (all.parse().unwrap(), BTreeSet::new());
    let subject = json!([{"kind": "ServiceAccount", "name": account, "namespace": namespace}]);
    for binding in items(&all).iter().filter(|it| it["subjects"] == subject) {
        let (wanted, scope) = (&binding["roleRef"], &binding["metadata"]["namespace"]);
        let is_it = |it: &&Value| {
            (&it["kind"], &it["metadata"]["name"], &it["metadata"]["namespace"])
                == (&wanted["kind"], &wanted["name"], scope)
        };
        for rule in items(&all).iter().find(is_it).unwrap()["rules"].as_array().into_iter().flatten() {
            let what = format!("{} {} {}", rule["apiGroups"], rule["resources"], rule["resourceNames"]);
            rights.extend(
                rule["verbs"].as_array().unwrap().iter().map(|verb| format!("{verb} {what} {scope}")),
            );
        }
    }
    rights
}

#[test]
fn its_files_are_copies_of_the_manifests_and_its_version_is_the_crates() {
    let fresh = tempfile::tempdir().unwrap();
    assert!(
        Command::new(project_file("scripts/chart-files.sh")).arg(fresh.path()).status().unwrap().success()
    );
    let difference = Command::new("diff")
        .arg("-r")
        .arg(fresh.path())
        .arg(project_file("charts/berth/files"))
        .output()
        .unwrap();
    assert!(
        difference.status.success(),
        "run `make chart`:\n{}",
        String::from_utf8_lossy(&difference.stdout)
    );
    assert!(include_str!("../../charts/berth/Chart.yaml").contains(concat!(
        "appVersion: ",
        env!("CARGO_PKG_VERSION"),
        "\n"
    )));
}

#[tokio::test]
async fn it_installs_upgrades_rolls_back_and_uninstalls() {
    let plane = ControlPlane::with_controllers("deployment,replicaset,resourcequota").await;
    let api = &plane.api;
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    let pooled = json!({"metadata": {"labels": {"pool": "gpu"}}});
    api.create_all([
        namespace(NAMESPACE).with(restricted),
        node("pooled", "4", "8Gi").with(pooled),
        node("other", "64", "64Gi"),
    ])
    .await;
    api.create_all(
        ["ServiceMonitor", "PrometheusRule"]
            .map(|kind| loose_crd("monitoring.coreos.com/v1", kind, "Namespaced")),
    )
    .await;
    plane.install_crds().await;
    let run = async |scheduler: &str, name: &str| {
        let ((_, config), kubeconfig) = (
            installed(&plane, NAMESPACE, "gpu-berth").await,
            plane.kubeconfig_of(NAMESPACE, "gpu-berth").await,
        );
        let kubeconfig = kubeconfig.to_str().unwrap();
        let (code, printed, _) =
            berth(&["check-config", "--cluster", "--kubeconfig", kubeconfig, &config]).await;
        assert!(code == Some(0) && printed.contains("has all"), "{printed}");
        let mut berth = Scheduler::spawn_berth(config.as_ref(), &["--kubeconfig", kubeconfig]);
        api.create_all([pod(name, "1", "1Gi").with(json!({"spec": {"schedulerName": scheduler}}))]).await;
        let node = api.node_of(name).await;
        berth.signal("TERM");
        assert!(
            berth.wait_for_exit().await.success() && !berth.log().contains("missing RBAC rights"),
            "{}",
            berth.log()
        );
        node
    };

    helm(&plane, "install gpu charts/berth").await.unwrap();
    eventually("two replicas", async || {
        (items(&api.get(&format!("/api/v1/namespaces/{NAMESPACE}/pods")).await).len() == 2).then_some(())
    })
    .await;
    assert_eq!(run("berth", "first").await, "other");
    let first =
        (installed(&plane, NAMESPACE, "gpu-berth").await.0, rights(&plane, NAMESPACE, "gpu-berth").await);

    let values =
        "standInFor={volcano},nodePool.pool=gpu,plugins.DefaultPreemption=false,monitoring.enabled=true";
    helm(&plane, &format!("upgrade gpu charts/berth --set {values}")).await.unwrap();
    assert_eq!(run("volcano", "second").await, "pooled");
    let second =
        (installed(&plane, NAMESPACE, "gpu-berth").await.0, rights(&plane, NAMESPACE, "gpu-berth").await);
    assert_ne!(first.0["metadata"]["annotations"], second.0["metadata"]["annotations"]);
    assert!(first.1.difference(&second.1).any(|it| it.starts_with(r#""delete" [""] ["pods"]"#)));
    assert!(second.1.difference(&first.1).any(|it| it.contains("queues")));
    let rules = api
        .get(&format!("/apis/monitoring.coreos.com/v1/namespaces/{NAMESPACE}/prometheusrules/gpu-berth"))
        .await;
    assert_eq!(rules["spec"]["groups"][0]["rules"][0]["expr"], r#"absent(up{job="gpu-berth"} == 1)"#);

    helm(&plane, "rollback gpu 1").await.unwrap();
    assert_eq!(
        (installed(&plane, NAMESPACE, "gpu-berth").await.0, rights(&plane, NAMESPACE, "gpu-berth").await),
        first
    );
    assert_eq!(run("berth", "third").await, "other");

    helm(&plane, "upgrade gpu charts/berth --set shadow.enabled=true,plugins.Queues=true,plugins.KubeCluster=true,plugins.FloatingIP=true,monitoring.enabled=true").await.unwrap();
    let reading = rights(&plane, NAMESPACE, "gpu-berth-shadow").await;
    assert!(
        reading
            .iter()
            .all(|it| (it.starts_with("\"list") || it.starts_with("\"watch")) && !it.contains("secrets")),
        "{reading:?}"
    );
    let (template, config) = installed(&plane, NAMESPACE, "gpu-berth-shadow").await;
    assert_eq!(template["spec"]["containers"][0]["args"][0], "shadow");
    let shadow =
        Shadow::start(&plane.kubeconfig_of(NAMESPACE, "gpu-berth-shadow").await, &["--config", &config])
            .await;
    assert_eq!(shadow.stop().await["observed"], 0);

    helm(&plane, "uninstall gpu").await.unwrap();
    let kinds = "clusterroles,clusterrolebindings,roles,rolebindings,flowschemas,deployments,configmaps,secrets,serviceaccounts,services,servicemonitors";
    let left = plane.kubectl(&["get", kinds, "-A", "--output=name"]).await;
    assert!(!left.contains("berth") && plane.kubectl(&["get", "crd"]).await.contains("podgroups"), "{left}");
}

#[tokio::test]
async fn it_gives_the_rights_profiles_and_pods_that_the_manifests_do() {
    let plane = ControlPlane::start().await;
    plane.api.create_all([namespace(NAMESPACE)]).await;
    for (overlay, values) in [
        ("node-pool", "--set nodePool.pool=berth"),
        ("all-plugins", "--set plugins.Queues=true,plugins.KubeCluster=true,plugins.FloatingIP=true"),
        ("all-plugins", "--set-file config=manifests/overlays/all-plugins/config.yaml"),
        ("replace-kube-scheduler", "--set standInFor={kube-scheduler}"),
        ("volcano", "--set-file config=manifests/overlays/volcano/config.yaml"),
    ] {
        plane.install_overlay(overlay).await;
        helm(&plane, &format!("upgrade --install my-berth charts/berth --reset-values {values}"))
            .await
            .unwrap();
        let (mut sides, mut all_rights) = (Vec::new(), Vec::new());
        for (namespace, name) in [("berth-system", "berth"), (NAMESPACE, "my-berth")] {
            let (mut template, config) = installed(&plane, namespace, name).await;
            let (code, profiles, complaints) = berth(&["check-config", &config]).await;
            assert_eq!((code, complaints.as_str()), (Some(0), ""));
            let anonymous = json!({"serviceAccount": "", "serviceAccountName": "", "volumes": "", "topologySpreadConstraints": ""});
            sides.push((template["spec"].take().with(anonymous), profiles));
            all_rights.push(rights(&plane, namespace, name).await);
        }
        // The overlay adds kube-scheduler's Lease, where the chart replaces berth's by it.
        all_rights[0].retain(|it| overlay != "replace-kube-scheduler" || !it.contains(r#"["berth"]"#));
        assert_eq!((&sides[0], &all_rights[0]), (&sides[1], &all_rights[1]), "{values}");
    }
    for (values, cause) in [
        ("--set plugins.Queue=true", "Queue"),
        ("--set standInFor={kueue}", "standInFor"),
        ("--set replicas=two", "replicas"),
        ("--set-file config=config/berth.yaml --set nodePool.pool=a", "would replace nodePool"),
        ("--set-file config=Makefile", "config is not YAML"),
    ] {
        let refusal = helm(&plane, &format!("template charts/berth {values}")).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
