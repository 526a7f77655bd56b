//! Volumes with the real PV binder, StatefulSet controller and ephemeral volume controller.

use serde_json::{Value, json};

use crate::support::cluster::{await_metric, project_file};
use crate::support::control_plane::{Api, ControlPlane};
use crate::support::objects::{HOSTNAME, PODS, With, loose_crd, node, object_path, pod};
use crate::support::scheduler::Scheduler;
use crate::support::stand_ins::StandIn;
use crate::support::volumes::*;
use crate::support::wait::eventually;

/// Waits for the claim's volume to have a pool, and returns its node and that pool.
async fn place_of(api: &Api, name: &str) -> String {
    eventually(&format!("the volume of {name} to have a pool"), async || {
        let claim = api.try_get(&object_path(&claim(name, "", 0))).await.ok()?;
        let volume = api.get(&object_path(&volume(claim["spec"]["volumeName"].as_str()?, "", 0))).await;
        Some(format!("{} {}", claim["metadata"]["annotations"][SELECTED_NODE].as_str()?, pool_of(&volume)?))
    })
    .await
}

async fn selected_node(api: &Api, name: &str) -> Value {
    eventually(&format!("{name} to be given a node"), async || {
        let claim = api.try_get(&object_path(&claim(name, "", 0))).await.ok()?;
        claim["metadata"]["annotations"].get(SELECTED_NODE).cloned()
    })
    .await
}

/// `BERTH_TEST_STORAGE_CRD` can name a file with open-local's own CRD.
#[tokio::test]
async fn a_stateful_set_lands_where_its_disks_fit_across_a_restart_in_mid_provisioning() {
    let plane = ControlPlane::with_controllers("statefulset,persistentvolume-binder").await;
    let api = &plane.api;
    let berth = Scheduler::as_installed(&plane).await;
    api.create_all([node("a", "8", "8Gi"), node("b", "8", "8Gi"), node("diskless", "64", "64Gi")]).await;
    plane.kubectl(&["apply", "-f", &project_file("examples/open-local.yaml")]).await;
    api.create_all([pod("plain", "1", "1Gi")]).await;
    api.node_of("plain").await;
    selected_node_is_absent_while_the_crd_is(api).await;

    let crd = loose_crd("csi.aliyun.com/v1alpha1", "NodeLocalStorage", "Cluster");
    plane.install_crds_from("BERTH_TEST_STORAGE_CRD", [crd]).await;
    let on_a = local_storage("a", &[("ssd", 10), ("hdd", 100)], &[("/dev/sdc", "hdd", 150)]);
    api.create_all_with_status([on_a, local_storage("b", &[("ssd", 140)], &[])]).await;
    for name in ["data-db-0", "data-db-1", "data-db-2"] {
        selected_node(api, name).await;
    }

    // No volume exists yet, so the next berth has only the pods' annotations to go by.
    drop(berth);
    let mut berth = Scheduler::as_installed(&plane).await;
    api.create_all(local_classes()).await;
    api.create_all([claim("more", "lvm", 41), pod("late", "1", "1Gi").with(mounting([of_claim("more")]))])
        .await;
    api.refusal_of("late", "2 Insufficient LVM storage in every volume group").await;

    let _driver = StandIn::open_local(api);
    let mut places = Vec::new();
    for name in ["db-0", "db-1", "db-2"] {
        places.push(place_of(api, &format!("data-{name}")).await);
        assert!(places.last().unwrap().starts_with(&api.node_of(name).await));
    }
    places.sort();
    assert_eq!(places, ["a hdd", "b ssd", "b ssd"]);
    let address = berth.address().await;
    await_metric(&address, &format!(r#"local_volume_group_used{{nodename="b",vgname="ssd"}} {}"#, 140 * GI))
        .await;

    let (before, node) = (api.pod("db-1").await, api.node_of("db-1").await);
    api.delete(&format!("{PODS}/db-1?gracePeriodSeconds=0")).await;
    let is_new = |pod: &Value| pod["metadata"]["uid"] != before["metadata"]["uid"];
    eventually("db-1 to return", async || api.try_get(&format!("{PODS}/db-1")).await.ok().filter(is_new))
        .await;
    assert_eq!(api.node_of("db-1").await, node);

    api.create_all([claim("raw", "hdd", 100), pod("whole", "1", "1Gi").with(mounting([of_claim("raw")]))])
        .await;
    assert_eq!(place_of(api, "raw").await, "a /dev/sdc");
    assert_eq!(api.node_of("whole").await, "a");
    assert!(!berth.log().contains("cannot patch"), "{}", berth.log());
}

async fn selected_node_is_absent_while_the_crd_is(api: &Api) {
    eventually("db-0 to exist", async || api.try_get(&format!("{PODS}/db-0")).await.ok()).await;
    api.refusal_of("db-0", "nodelocalstorages.csi.aliyun.com is not installed").await;
    let claim = api.get(&object_path(&claim("data-db-0", "", 0))).await;
    assert!(claim["metadata"]["annotations"][SELECTED_NODE].is_null());
}

#[tokio::test]
async fn the_real_binder_completes_berths_matches_for_named_and_ephemeral_claims() {
    let plane = ControlPlane::with_controllers("persistentvolume-binder,ephemeral-volume").await;
    let api = &plane.api;
    let _berth = Scheduler::as_installed(&plane).await;
    let on = |name: &str, node: &str, size| volume(name, "static", size).with(only_where(HOSTNAME, &[node]));
    api.create_all([
        node("a", "8", "8Gi"),
        node("b", "8", "8Gi"),
        class("static", "kubernetes.io/no-provisioner", json!({})),
    ])
    .await;
    api.create_all([on("small", "a", 1), on("large", "b", 9), claim("data", "static", 5)]).await;
    api.create_all([pod("named", "1", "1Gi").with(mounting([of_claim("data")]))]).await;
    assert_eq!(api.node_of("named").await, "b");
    assert_eq!(api.get(&object_path(&claim("data", "", 0))).await["spec"]["volumeName"], "large");

    let ephemeral = json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim("", "static", 1)["spec"]}}});
    let with_its_own = |name| pod(name, "1", "1Gi").with(mounting([ephemeral.clone()]));
    api.create_all([with_its_own("first")]).await;
    assert_eq!(api.node_of("first").await, "a");
    api.create_all([with_its_own("second")]).await;
    api.refusal_of("second", "2 node(s) didn't find available persistent volumes to bind").await;
    api.create_all([on("late", "b", 1)]).await;
    assert_eq!(api.node_of("second").await, "b");
}
