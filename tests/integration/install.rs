//! The manifests, on a real API server.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::cluster::project_file;
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{PODS, With, loose_crd, node, pod};
use crate::support::scheduler::Scheduler;
use crate::support::wait::eventually;

const ACCOUNT: &str = "--as=system:serviceaccount:berth-system:berth";

fn profiles(file: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    let output = command.args(["check-config", &project_file(file)]).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{file}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// kustomize reads no file from outside a kustomization's folder, so these are copies.
#[test]
fn the_manifests_configurations_match_those_in_config() {
    let default = profiles("config/berth.yaml");
    assert_eq!(profiles("manifests/base/config.yaml"), default);
    assert_eq!(profiles("manifests/overlays/all-plugins/config.yaml"), profiles("config/all-plugins.yaml"));
    assert_eq!(profiles("manifests/overlays/node-pool/config.yaml"), default);
    assert_eq!(
        profiles("manifests/overlays/replace-kube-scheduler/config.yaml"),
        default.replace("profile berth", "profile default-scheduler") + &default
    );
}

#[tokio::test]
async fn one_apply_gives_two_restricted_replicas_and_a_delete_spares_stored_objects() {
    let plane = ControlPlane::with_controllers("deployment,replicaset,resourcequota").await;
    let (api, manifests) = (&plane.api, project_file("manifests"));
    // As on GKE.
    let critical =
        json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"]});
    let of_kind = |kind| json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": kind});
    let limits = json!({"limitedResources": [{"resource": "pods", "matchScopes": [critical]}]});
    let plugin =
        json!({"name": "ResourceQuota", "configuration": of_kind("ResourceQuotaConfiguration").with(limits)});
    let admission = of_kind("AdmissionConfiguration").with(json!({"plugins": [plugin]}));
    std::fs::write(plane.dir().join("admission.json"), admission.to_string()).unwrap();
    plane.crash_api_server().await;
    let critical =
        pod("p", "1", "1Gi").with(json!({"spec": {"priorityClassName": "system-cluster-critical"}}));
    assert!(api.try_create(PODS, &critical).await.unwrap_err().to_string().contains("insufficient quota"));

    plane.kubectl(&["apply", "--warnings-as-errors", "-k", &manifests]).await;
    assert_eq!(plane.kubectl(&["get", "crd", "--output=name"]).await, "");

    // The namespace enforces the restricted level, so the pods exist only if they pass it.
    let replicas = eventually("two replicas", async || {
        let pods = api.get("/api/v1/namespaces/berth-system/pods").await["items"].as_array()?.clone();
        (pods.len() == 2).then_some(pods)
    })
    .await;
    let (spec, labels) = (&replicas[0]["spec"], &replicas[0]["metadata"]["labels"]);
    let config_map = spec["volumes"][0]["configMap"]["name"].as_str().unwrap();
    let mounted = api.get(&format!("/api/v1/namespaces/berth-system/configmaps/{config_map}")).await;
    assert_eq!(mounted["data"]["config.yaml"], include_str!("../../manifests/base/config.yaml"));
    for (path, selector) in [
        ("/api/v1/namespaces/berth-system/services/berth", "/spec/selector"),
        ("/apis/policy/v1/namespaces/berth-system/poddisruptionbudgets/berth", "/spec/selector/matchLabels"),
    ] {
        let selector = api.get(path).await.pointer(selector).unwrap().clone();
        assert_eq!(labels.clone().with(selector), *labels, "{path}");
    }

    for denied in
        ["create pods", "get secrets", "patch nodes", "update leases/kube-scheduler", "create leases"]
    {
        let words: Vec<&str> = denied.split(' ').collect();
        let asked = [&["auth", "can-i", ACCOUNT, "--namespace=kube-system"], &words[..]].concat();
        assert_eq!(plane.try_kubectl(&asked).await.stdout, b"no\n", "{denied}");
    }
    for (path, schema) in [
        ("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/berth", "berth-leader-election"),
        ("/api/v1/nodes", "berth"),
    ] {
        let schema = api.get(&format!("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/{schema}")).await;
        let trace = plane.try_kubectl(&["get", "--raw", path, ACCOUNT, "--v=8"]).await.stderr;
        assert!(
            String::from_utf8_lossy(&trace).contains(schema["metadata"]["uid"].as_str().unwrap()),
            "{path}"
        );
    }

    let operators = ["ServiceMonitor", "PrometheusRule"];
    api.create_all(operators.map(|kind| loose_crd("monitoring.coreos.com/v1", kind, "Namespaced"))).await;
    plane.install_crds().await;
    // Whatever an overlay grants, the base takes away.
    let secrets = async || plane.try_kubectl(&["auth", "can-i", ACCOUNT, "get", "secrets"]).await.stdout;
    for overlay in std::fs::read_dir(project_file("manifests/overlays")).unwrap() {
        let overlay = overlay.unwrap().file_name().into_string().unwrap();
        plane.install_overlay(&overlay).await;
        let expected = if overlay == "all-plugins" { &b"yes\n"[..] } else { b"no\n" };
        eventually(&overlay, async || (secrets().await == expected).then_some(())).await;
    }
    plane.install_overlay("all-plugins").await;
    let group =
        json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "spec": {"minMember": 1}});
    api.create_all([group.with(json!({"metadata": {"name": "kept", "namespace": "default"}}))]).await;
    plane.kubectl(&["delete", "--wait=false", "-k", &manifests]).await;
    assert_eq!(plane.kubectl(&["get", "podgroups", "--output=name"]).await.lines().count(), 1);
    let left = plane
        .kubectl(&["get", "clusterroles,clusterrolebindings,roles,rolebindings,flowschemas", "-A"])
        .await;
    assert!(!left.contains("berth"), "{left}");
}

#[tokio::test]
async fn the_node_pool_overlay_keeps_berth_to_its_nodes_and_a_plugin_names_the_rights_that_it_lacks() {
    let plane = ControlPlane::start().await;
    let (api, config) = (&plane.api, plane.install_overlay("node-pool").await);
    plane.install_crds().await;
    plane.kubectl(&["delete", "-f", &project_file("manifests/components/coscheduling/rbac.yaml")]).await;
    let taint = json!({"key": "pool", "value": "berth", "effect": "NoSchedule"});
    let pooled = json!({"metadata": {"labels": {"pool": "berth"}}, "spec": {"taints": [taint]}});
    let tolerant = |name| pod(name, "1", "1Gi").with(json!({"spec": {"tolerations": [taint]}}));
    let in_group =
        |pod: Value| pod.with(json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}}));
    api.create_all([node("own", "1", "8Gi").with(pooled), node("shared", "64", "64Gi")]).await;
    api.create_all([tolerant("a"), tolerant("b"), in_group(tolerant("member"))]).await;

    let kubeconfig = plane.berth_kubeconfig().await;
    let _berth = Scheduler::spawn_berth(&config, &["--kubeconfig", kubeconfig.to_str().unwrap()]);
    assert_eq!(api.node_of("a").await, "own");
    api.refusal_of("b", "didn't match scheduler-enforced node affinity").await;
    api.refusal_of("member", "missing RBAC rights: berth must list and watch podgroups.scheduling.x-k8s.io")
        .await;
}
