//! Devices with the real API server's validation, and the real controller that makes and releases claims.

use serde_json::{Value, json};

use crate::support::cluster::await_metric;
use crate::support::command::berth;
use crate::support::control_plane::{Api, ControlPlane};
use crate::support::devices::*;
use crate::support::objects::{PODS, With, node, object_path, pod};
use crate::support::scheduler::Scheduler;
use crate::support::wait::eventually;

async fn claim_of(api: &Api, pod: &str) -> Value {
    let status = api.pod(pod).await["status"].take();
    let made = status.get("extendedResourceClaimStatus").unwrap_or(&status["resourceClaimStatuses"][0]);
    api.get(&format!("{RESOURCE_CLAIMS}/{}", made["resourceClaimName"].as_str().unwrap())).await
}

#[tokio::test]
async fn claims_from_templates_are_allocated_kept_across_a_restart_released_and_preempted() {
    let plane = ControlPlane::with_controllers("resourceclaim-controller").await;
    let api = &plane.api;
    let first = Scheduler::as_installed(&plane).await;
    let urgent = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9});
    api.create_all([
        node("a", "8", "8Gi"),
        device_class("gpu"),
        gpus("a", 2),
        claim_template("two", 2),
        urgent,
    ])
    .await;
    let with_gpus = |name| pod(name, "1", "1Gi").with(from_template("two"));
    api.create_all([with_gpus("first")]).await;
    assert_eq!(api.node_of("first").await, "a");
    let claim = claim_of(api, "first").await;
    assert_eq!(
        (devices_of(&claim), consumers(&claim)),
        (vec!["a/gpu-0".into(), "a/gpu-1".into()], vec!["first"])
    );

    drop(first);
    let mut second = Scheduler::as_installed(&plane).await;
    api.create_all([with_gpus("second")]).await;
    api.refusal_of("second", "request gpu, needs 2 devices: 2 match and 0 are free").await;
    let in_use = r#"berth_devices_in_use{device_class="gpu",driver="gpu.example.com"} 2"#;
    await_metric(&second.address().await, in_use).await;
    let (_, explained, _) =
        berth(&["explain", "second", "--kubeconfig", plane.kubeconfig().to_str().unwrap()]).await;
    assert!(explained.contains("in use by") && explained.contains("default/first"), "{explained}");
    api.delete(&format!("{PODS}/first")).await;
    assert_eq!(api.node_of("second").await, "a");

    api.create_all([with_gpus("third").with(json!({"spec": {"priorityClassName": "urgent"}}))]).await;
    assert_eq!(api.node_of("third").await, "a");
    assert!(api.try_get(&format!("{PODS}/second")).await.is_err());
    assert!(!second.log().contains("cannot patch"), "{}", second.log());
}

#[tokio::test]
async fn an_extended_resource_gets_a_claim_and_its_pod_waits_for_the_binding_condition() {
    let plane = ControlPlane::with_device_features("resourceclaim-controller").await;
    let api = &plane.api;
    let _berth = Scheduler::as_installed(&plane).await;
    let conditions =
        json!({"bindingConditions": ["Attached"], "bindingFailureConditions": ["Lost"], "bindsToNode": true});
    let class = device_class("gpu").with(json!({"spec": {"extendedResourceName": "example.com/gpu"}}));
    let mut plain = pod("plain", "1", "1Gi");
    plain["spec"]["containers"][0]["resources"]["limits"] = json!({"example.com/gpu": 1});
    api.create_all([node("a", "8", "8Gi"), class, slice("a", [gpu(0).with(conditions)]), plain]).await;

    let claim = eventually("an allocated claim", async || {
        api.get(RESOURCE_CLAIMS).await["items"].get(0).cloned().filter(|it| !results(it).is_empty())
    })
    .await;
    assert_eq!(results(&claim)[0]["bindingConditions"], json!(["Attached"]));
    assert!(api.pod("plain").await["spec"]["nodeName"].is_null());
    let attached = json!({"type": "Attached", "status": "True", "reason": "Done", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let device = json!({"driver": DRIVER, "pool": "a", "device": "gpu-0", "conditions": [attached]});
    let path = object_path(&resource_claim(claim["metadata"]["name"].as_str().unwrap(), []));
    api.patch(&format!("{path}/status"), &json!({"status": {"devices": [device]}})).await;
    assert_eq!(api.node_of("plain").await, "a");
    assert_eq!(claim_of(api, "plain").await["metadata"]["uid"], claim["metadata"]["uid"]);
}
