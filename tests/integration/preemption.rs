//! Preemption on a real API server, with only the rights that `manifests/` grants.

use serde_json::json;

use crate::support::cluster::{await_metric, project_file};
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{PODS, With, node, pod};
use crate::support::scheduler::Scheduler;

#[tokio::test]
async fn a_victim_is_marked_then_deleted_and_its_room_goes_to_the_nominated_pod() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let lingering = json!({"spec": {"nodeName": "n", "terminationGracePeriodSeconds": 600}});
    api.create_all([node("n", "1", "8Gi"), pod("victim", "1", "1Gi").with(lingering)]).await;
    let mut berth = Scheduler::as_installed(&plane).await;
    plane.kubectl(&["apply", "-f", &project_file("examples/preemption.yaml")]).await;

    let event = api.event_of("victim", |event| event["reason"] == "Preempted").await;
    api.refusal_of("urgent", "Insufficient cpu").await;
    let (urgent, victim) = (api.pod("urgent").await, api.pod("victim").await);
    assert_eq!(urgent["status"]["nominatedNodeName"], "n");
    assert_eq!(
        event["note"],
        format!("Preempted by pod {} on node n", urgent["metadata"]["uid"].as_str().unwrap())
    );
    assert_eq!(victim["metadata"]["deletionGracePeriodSeconds"], 600);
    let condition = &victim["status"]["conditions"][0];
    assert_eq!(
        (&condition["type"], &condition["reason"]),
        (&json!("DisruptionTarget"), &json!("PreemptionByScheduler"))
    );
    assert_eq!(condition["message"], "berth: preempting to accommodate a higher priority pod");

    api.delete(&format!("{PODS}/victim?gracePeriodSeconds=0")).await;
    assert_eq!(api.node_of("urgent").await, "n");
    await_metric(&berth.address().await, "scheduler_preemption_victims_sum 1").await;
}
