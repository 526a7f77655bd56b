//! berth at work on a real API server, with only the rights that `manifests/` grants.

use serde_json::{Value, json};

use crate::support::cluster::{await_metric, connecting_with, http_get};
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{NODES, PODS, With, node, pod, scheduled_condition};
use crate::support::scheduler::Scheduler;
use crate::support::wait::eventually;

async fn installed() -> (ControlPlane, Scheduler) {
    let plane = ControlPlane::start().await;
    let berth = Scheduler::as_installed(&plane).await;
    (plane, berth)
}

fn fields<'a>(object: &'a Value, names: &[&str]) -> Vec<&'a str> {
    names.iter().map(|name| object[name].as_str().unwrap_or_default()).collect()
}

#[tokio::test]
async fn a_pod_is_told_why_it_waits_and_is_bound_when_room_appears() {
    let (plane, mut berth) = installed().await;
    let api = &plane.api;
    api.create_all([pod("web", "2", "1Gi")]).await;
    let first = api.refusal_of("web", "no nodes available to schedule pods").await;
    assert_eq!(fields(&first, &["status", "reason"]), ["False", "Unschedulable"]);
    let minor: u32 = api.get("/version").await["minor"].as_str().unwrap().parse().unwrap();
    assert_eq!(
        first["observedGeneration"],
        json!((minor >= 34).then_some(1)),
        "older servers drop the field"
    );

    // An old time shows whether a later write moves it.
    let long_ago = json!("2020-01-01T00:00:00Z");
    let backdated = first.with(json!({"lastTransitionTime": long_ago}));
    api.patch(&format!("{PODS}/web/status"), &json!({"status": {"conditions": [backdated]}})).await;
    api.create_all([node("small", "1", "8Gi")]).await;
    let message = "0/1 nodes are available: 1 Insufficient cpu.";
    assert_eq!(api.refusal_of("web", message).await["lastTransitionTime"], long_ago);
    let is_refusal = |event: &Value| event["note"].as_str().is_some_and(|note| note.starts_with(message));
    let event = api.event_of("web", is_refusal).await;
    let names = ["type", "reason", "action", "reportingController"];
    assert_eq!(fields(&event, &names), ["Warning", "FailedScheduling", "Scheduling", "berth"]);

    api.patch(&format!("{PODS}/web"), &json!({"metadata": {"labels": {"try": "again"}}})).await;
    let repeated = api.event_of("web", |event| is_refusal(event) && event["series"]["count"] == 2).await;
    assert_eq!(repeated["metadata"]["name"], event["metadata"]["name"]);

    let address = berth.address().await;
    await_metric(&address, r#"scheduler_pending_pods{queue="unschedulable"} 1"#).await;
    await_metric(&address, r#"scheduler_unschedulable_pods{plugin="NodeResourcesFit",profile="berth"} 1"#)
        .await;

    api.patch(&format!("{NODES}/small/status"), &json!({"status": {"allocatable": {"cpu": "2"}}})).await;
    assert_eq!(api.node_of("web").await, "small");
    assert_eq!(scheduled_condition(&api.pod("web").await).unwrap()["status"], "True");
    let event = api.event_of("web", |event| event["reason"] == "Scheduled").await;
    assert_eq!(
        fields(&event, &["type", "action", "note"]),
        ["Normal", "Binding", "Successfully assigned default/web to small"]
    );
    let described = plane.kubectl(&["describe", "pod", "web"]).await;
    assert!(described.contains(message) && described.contains("Successfully assigned"), "{described}");

    for line in [
        r#"scheduler_schedule_attempts_total{profile="berth",result="scheduled"} 1"#,
        r#"scheduler_schedule_attempts_total{profile="berth",result="unschedulable"} 3"#,
        r#"scheduler_scheduling_attempt_duration_seconds_count{profile="berth",result="scheduled"} 1"#,
        r#"scheduler_framework_extension_point_duration_seconds_count{extension_point="Bind",profile="berth",status="Success"} 1"#,
        r#"scheduler_pod_scheduling_sli_duration_seconds_count{attempts="4"} 1"#,
        "scheduler_pod_scheduling_attempts_sum 4",
        r#"scheduler_queue_incoming_pods_total{event="UnschedulablePodAdd",queue="active"} 1"#,
        r#"scheduler_pending_pods{queue="unschedulable"} 0"#,
        r#"scheduler_cache_size{type="pods"} 1"#,
    ] {
        await_metric(&address, line).await;
    }
    for probe in ["/healthz", "/livez", "/readyz"] {
        assert_eq!(http_get(&address, probe).await, (200, "ok".into()));
    }
}

#[tokio::test]
async fn odd_pods_get_a_clear_answer_and_harm_no_other() {
    let (plane, _berth) = installed().await;
    let api = &plane.api;
    let longest_name = format!("{}.x", "a".repeat(251));
    let claim = json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "c"}}]}});
    let mut wordy = pod("wordy", "1", "1Gi");
    let many: serde_json::Map<_, _> =
        (0..60).map(|number| (format!("example.com/device-{number}"), json!("1"))).collect();
    wordy["spec"]["containers"][0]["resources"]["limits"] = many.into();
    api.create_all([
        node("n", "4", "100E"),
        pod("foreign", "1", "1Gi").with(json!({"spec": {"schedulerName": "someone-else"}})),
        pod("gated", "1", "1Gi").with(json!({"spec": {"schedulingGates": [{"name": "hold"}]}})),
        pod("absurd", "1e30", "50E"),
        pod("stateful", "1", "1Gi").with(claim),
        wordy,
        pod(&longest_name, "1", "1Gi"),
    ])
    .await;

    let refusal = api.refusal_of("absurd", "1 Insufficient cpu, 1 Insufficient memory.").await;
    assert_eq!(refusal["reason"], "Unschedulable");
    assert_eq!(api.refusal_of("stateful", "not found").await["reason"], "Unschedulable");
    let cut = api.event_of("wordy", |_| true).await;
    assert!(cut["note"].as_str().is_some_and(|note| note.len() == 1024 && note.ends_with(" ...")), "{cut}");
    api.event_of(&longest_name, |event| event["reason"] == "Scheduled").await;

    assert_eq!(scheduled_condition(&api.pod("foreign").await), None);
    assert_eq!(scheduled_condition(&api.pod("gated").await).unwrap()["reason"], "SchedulingGated");
    api.patch(&format!("{PODS}/gated"), &json!({"spec": {"schedulingGates": null}})).await;
    assert_eq!(api.node_of("gated").await, "n");
}

#[tokio::test]
async fn a_backlog_larger_than_the_cluster_fills_it_exactly_across_a_restart() {
    let plane = ControlPlane::start().await;
    let (api, settings) = (&plane.api, connecting_with(&plane.install_berth().await));
    api.create_all((0..10).map(|number| node(&format!("n{number}"), "20", "64Gi"))).await;
    api.create_all((0..230).map(|number| pod(&format!("p{number:03}"), "1", "1Gi"))).await;

    let in_json = settings.clone().with(json!({"clientConnection": {"contentType": "application/json"}}));
    let mut first = Scheduler::berth(&plane, in_json, &[]).await;
    api.node_of("p000").await;
    first.signal("TERM");
    assert!(first.wait_for_exit().await.success());

    let _second = Scheduler::berth(&plane, settings, &[]).await;
    let pods = eventually("every pod to have an answer", async || {
        let pods = api.get(PODS).await["items"].as_array()?.clone();
        pods.iter().all(|pod| scheduled_condition(pod).is_some()).then_some(pods)
    })
    .await;
    for number in 0..10 {
        assert_eq!(pods.iter().filter(|pod| pod["spec"]["nodeName"] == format!("n{number}")).count(), 20);
    }
}
