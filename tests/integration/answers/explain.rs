use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use tokio::process::Command;

use super::{HOSTILE, has_controls};
use crate::support::cluster::connecting_with;
use crate::support::command::berth;
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{With, namespace, node, pod};
use crate::support::scheduler::{Scheduler, write_config};
use crate::support::volumes::{mounting, of_claim};

/// A kubeconfig with a second context, `tenant`, whose user may read only nodes and the pods of `shop`.
async fn with_a_tenant(plane: &ControlPlane) -> String {
    for command in [
        "create serviceaccount tenant -n shop",
        "create role pods --verb=get,list --resource=pods -n shop",
        "create rolebinding pods --role=pods --serviceaccount=shop:tenant -n shop",
        "create clusterrole nodes --verb=list --resource=nodes",
        "create clusterrolebinding nodes --clusterrole=nodes --serviceaccount=shop:tenant",
    ] {
        plane.kubectl(&command.split(' ').collect::<Vec<_>>()).await;
    }
    let token = plane.kubectl(&["create", "token", "tenant", "-n", "shop"]).await;
    let mut config: Value = std::fs::read_to_string(plane.kubeconfig()).unwrap().parse().unwrap();
    let context = json!({"cluster": config["clusters"][0]["name"], "user": "tenant", "namespace": "shop"});
    config["users"].as_array_mut().unwrap().push(json!({"name": "tenant", "user": {"token": token.trim()}}));
    config["contexts"].as_array_mut().unwrap().push(json!({"name": "tenant", "context": context}));
    let path = plane.dir().join("two-contexts");
    std::fs::write(&path, config.to_string()).unwrap();
    path.display().to_string()
}

#[tokio::test]
async fn as_a_kubectl_plugin_it_needs_no_scheduler_and_names_what_it_could_not_read() {
    let plane = ControlPlane::start().await;
    let in_shop = json!({"metadata": {"namespace": "shop"}, "spec": {"schedulerName": "absent"}});
    let other = pod("other", "4500m", "1Gi").with(json!({"spec": {"nodeName": "a"}}));
    let odd = pod("odd", "1", "1Gi").with(mounting([of_claim(HOSTILE)]));
    plane.api.create_all([namespace("shop")]).await;
    plane.api.create_all([node("a", "8", "8Gi"), other, odd, pod("big", "6", "1Gi").with(in_shop)]).await;
    let (kubeconfig, bin) = (with_a_tenant(&plane).await, tempfile::tempdir().unwrap());
    for name in ["kubectl-berth", "kubectl_complete-berth"] {
        symlink(env!("CARGO_BIN_EXE_berth"), bin.path().join(name)).unwrap();
    }
    let kubectl = async |args: &[&str]| {
        let mut command = Command::new(plane.binary("kubectl"));
        let output = command
            .env("PATH", bin.path())
            .env("KUBECONFIG", &kubeconfig)
            .env("HOME", bin.path())
            .args(args)
            .output()
            .await
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };

    let whole = "\
shop/big: It fits on none of the 1 nodes.

What would make it fit:
  on a: lower the pod's cpu request to 3500m
  on a: delete the pod default/other

Nodes that are ruled out:
  1 node: Insufficient cpu
    a: needs 6 cpu, 3.5 free of 8

Notes:
  It names the scheduler \"absent\", and no such scheduler seems to be running: nobody holds its Lease, and none has tried the pod.
  It names the scheduler \"absent\", and stays pending unless that runs. This answer is for the profile \"berth\".
";
    assert_eq!(kubectl(&["berth", "explain", "-n", "shop", "pod/big"]).await, whole);
    let partial: Value =
        serde_saphyr::from_str(&kubectl(&["berth", "explain", "big", "--context=tenant", "-oyaml"]).await)
            .unwrap();
    for note in [
        "berth could read pods only in the namespace shop.",
        "berth could not read persistentvolumes: forbidden.",
    ] {
        assert!(partial["notes"].as_array().unwrap().contains(&note.into()), "{partial}");
    }
    assert!(
        kubectl(&["berth", "explain", "default/other", "--context=tenant"]).await.contains("is forbidden")
    );
    assert!(
        kubectl(&["berth", "explain", "nobody"])
            .await
            .starts_with("error: cannot read the pod default/nobody: ")
    );
    assert!(kubectl(&["berth", "explain", "other"]).await.starts_with("default/other: It is bound to a."));
    let odd = kubectl(&["berth", "explain", "odd"]).await;
    assert!(odd.contains("onerror") && !has_controls(&odd), "{odd}");

    let help = kubectl(&["berth"]).await;
    assert!(help.contains("Usage: kubectl berth <COMMAND>") && !help.contains("run"), "{help}");
    assert!(kubectl(&["__complete", "berth", "ex"]).await.starts_with("explain\n:4"));
    assert!(kubectl(&["__complete", "berth", "explain", "-o", "y"]).await.starts_with("yaml\n:4"));
    assert!(berth(&["completion", "bash"]).await.1.contains("--add-nodes"));
}

#[tokio::test]
async fn the_leader_says_why_a_node_won_and_over_https_only_to_those_who_may_ask() {
    let plane = ControlPlane::start().await;
    let settings =
        connecting_with(&plane.install_berth().await).with(json!({"profiles": [{"schedulerName": "berth"}]}));
    let config = write_config(&plane, settings);
    let (mut scheduler, secure) = Scheduler::serving_https(config.path(), &[]).await;
    let (plain, secure) =
        (format!("--server=http://{}", scheduler.address().await), format!("--server=https://{secure}"));
    plane.api.create_all([node("small", "2", "8Gi"), node("large", "16", "8Gi")]).await;
    plane.api.create_all([pod("huge", "17", "1Gi")]).await;
    plane.api.refusal_of("huge", "2 Insufficient cpu").await;
    plane.api.create_all([pod("web", "1", "1Gi")]).await;
    plane.api.event_of("web", |event| event["reason"] == "Scheduled").await;

    let (_, text, complaints) = berth(&["explain", "web", &plain]).await;
    assert!(
        text.starts_with("default/web: It is bound to large, which scored highest of 2 feasible nodes."),
        "{text}{complaints}"
    );
    assert!(text.lines().any(|line| line.split_whitespace().eq(["NodeResourcesFit", "90", "68"])), "{text}");
    let (_, text, _) = berth(&["explain", "huge", &plain, "--node=small"]).await;
    assert!(text.contains("on small: lower the pod's cpu request to 2\n"), "{text}");
    let (code, _, complaints) = berth(&["explain", "nobody", &plain]).await;
    assert!(code == Some(1) && complaints.contains("no pod default/nobody is waiting"), "{complaints}");

    plane.kubectl(&["create", "serviceaccount", "asker"]).await;
    let token = plane.dir().join("token");
    let args =
        ["explain", "huge", &secure, "--insecure-skip-tls-verify", "--token-file", token.to_str().unwrap()];
    assert!(berth(&args[..3]).await.2.contains("certificate"));
    assert!(berth(&args[..4]).await.2.contains("a valid bearer token"));
    plane
        .kubectl(&[
            "create",
            "clusterrolebinding",
            "asker",
            "--clusterrole=berth-viewer",
            "--serviceaccount=default:asker",
        ])
        .await;
    std::fs::write(&token, plane.kubectl(&["create", "token", "asker"]).await).unwrap();
    let (_, text, complaints) = berth(&args).await;
    assert!(text.contains("needs 17 cpu, 15 free of 16"), "{text}{complaints}");
}

#[tokio::test]
async fn it_takes_workloads_and_groups_and_judges_by_the_installed_configuration() {
    let plane = ControlPlane::with_controllers("deployment,replicaset,job").await;
    let (api, kubeconfig) = (&plane.api, format!("--kubeconfig={}", plane.kubeconfig().display()));
    plane.install_crds().await;
    let template = |labels| json!({"metadata": {"labels": labels}, "spec": pod("", "1", "1Gi")["spec"].take().with(json!({"restartPolicy": "Never"}))});
    let job = |name: &str, spec| json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "namespace": "default"}, "spec": spec});
    let gang = job(
        "train",
        json!({"parallelism": 2, "template": template(json!({"scheduling.x-k8s.io/pod-group": "g"}))}),
    );
    api.create_all([
        namespace("jobs"),
        node("a", "8", "8Gi"),
        gang,
        job("later", json!({"suspend": true, "template": template(json!({}))})),
    ])
    .await;
    api.create_all([pod("p", "1", "1Gi").with(json!({"metadata": {"namespace": "jobs"}}))]).await;
    plane.kubectl(&["create", "deployment", "web", "--image=app"]).await;
    plane.kubectl(&["wait", "job/train", "--for=jsonpath={.status.active}=2"]).await;
    plane.kubectl(&["wait", "deployment/web", "--for=jsonpath={.status.replicas}=1"]).await;
    let says = async |target: &str, words: &str| {
        let (_, text, complaints) = berth(&["explain", target, &kubeconfig]).await;
        assert!(text.contains(words) || complaints.contains(words), "{target}: {text}{complaints}");
    };
    says("job/train", "Job default/train has 2 pods: 2 pending").await;
    says("podgroup/g", "PodGroup default/g has 2 pods").await;
    says(
        "deployment/web",
        r#": It names the scheduler "default-scheduler", and no such scheduler seems to be running"#,
    )
    .await;
    says("job/later", "has no pods. It is suspended.").await;
    says("job/absent", "cannot read Job default/absent").await;
    says("jobs/p", "It fits on 1 of the 1 nodes.").await;
    plane.install_overlay("node-pool").await;
    says("jobs/p", "It fits on none").await;
    says("jobs/p", "the installed configuration, in ConfigMap berth-system/berth").await;
}
