//! Queues as the overlay that stands in for Volcano installs them, and the commands that show them.

use serde_json::{Value, json};

use crate::support::cluster::project_file;
use crate::support::command::{berth, berth_reading};
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{With, node, pod};
use crate::support::scheduler::Scheduler;

fn queued(name: &str, queue: &str) -> Value {
    let annotations = json!({"scheduling.volcano.sh/queue-name": queue});
    pod(name, "1", "1Gi")
        .with(json!({"metadata": {"annotations": annotations}, "spec": {"schedulerName": "volcano"}}))
}

#[tokio::test]
async fn limits_hold_a_share_is_reclaimed_and_the_tree_is_shown() {
    let plane = ControlPlane::start().await;
    plane.install_crds().await;
    let (api, config) = (&plane.api, plane.install_overlay("volcano").await);
    plane.kubectl(&["apply", "-f", &project_file("examples/queues.yaml")]).await;
    plane
        .kubectl(&[
            "patch",
            "queue",
            "research",
            "--type=merge",
            r#"-p={"spec": {"capability": {"cpu": 4}}}"#,
        ])
        .await;
    api.create_all([node("n", "4", "64Gi")]).await;
    let kubeconfig = plane.berth_kubeconfig().await;
    let _berth = Scheduler::spawn_berth(&config, &["--kubeconfig", kubeconfig.to_str().unwrap()]);

    api.create_all((0..5).map(|number| queued(&format!("v{number}"), "vision"))).await;
    let condition = api.refusal_of("v4", "Queue research is at its limit: cpu 4 used + 1 wanted > 4").await;
    assert_eq!(condition["reason"], "WaitingForQueue");
    plane.kubectl(&["wait", "queue/research", "--for=jsonpath={.status.allocated.pods}=4"]).await;
    assert_eq!(plane.kubectl(&["get", "queue/vision", "-ojsonpath={.status.state}"]).await, "Open");

    let admin = format!("--kubeconfig={}", plane.kubeconfig().display());
    let (code, tree, complaints) = berth(&["queues", &admin]).await;
    let row =
        |name: &str| Vec::from_iter(tree.lines().find(|it| it.starts_with(name)).unwrap().split_whitespace());
    assert_eq!((code, complaints.as_str()), (Some(0), ""));
    assert_eq!(row("  research"), ["research", "1", "1", "cpu", "4", "4", "4", "1"], "{tree}");
    assert_eq!(row("    vision"), ["vision", "1", "1", "cpu", "4", "4", "-", "1"], "{tree}");
    let (_, explanation, _) = berth(&["explain", "v4", &admin, "--config", config.to_str().unwrap()]).await;
    assert!(explanation.contains("Queue vision uses 4 cpu of a share of 4"), "{explanation}");

    api.create_all([queued("p", "production")]).await;
    assert_eq!(api.node_of("p").await, "n");
    plane.kubectl(&["wait", "queue/production", "--for=jsonpath={.status.allocated.cpu}=1"]).await;
    crate::support::wait::eventually("the victim's Event", async || {
        let notes = plane
            .kubectl(&["get", "events", "--field-selector=reason=Preempted", "-ojsonpath={..message}"])
            .await;
        (notes.contains("vision") && notes.contains("production")).then_some(())
    })
    .await;
}

#[tokio::test]
async fn replay_compares_two_configurations_and_draws_them() {
    let job = |name: &str, second: u32| {
        let annotations = json!({"replay.berth/run-seconds": "600"});
        let metadata =
            json!({"creationTimestamp": format!("2026-01-01T00:00:0{second}Z"), "annotations": annotations});
        pod(name, "2", "1Gi").with(json!({"metadata": metadata}))
    };
    let input = format!("{}\n{}\n{}", node("n", "2", "8Gi"), job("a", 0), job("b", 5));
    let (code, json, _) = berth_reading(input.as_bytes(), &["replay", "-", "-o", "json"]).await;
    let second = &json.parse::<Value>().unwrap()["pods"][1];
    assert_eq!(
        (code, second),
        (
            Some(0),
            &second
                .clone()
                .with(json!({"namespace": "default", "name": "b", "node": "n", "waitSeconds": 595.0, "firstWaitSeconds": 595.0}))
        )
    );

    let folder = tempfile::tempdir().unwrap();
    let chart = folder.path().join("week.svg");
    let configs = ["berth", "gpu-packing"]
        .map(|name| format!("--config={}", project_file(&format!("config/{name}.yaml"))));
    let args = ["replay", "-", &configs[0], &configs[1], "--chart", chart.to_str().unwrap()];
    let (code, text, complaints) = berth_reading(input.as_bytes(), &args).await;
    assert!(code == Some(0) && text.ends_with("Evictions: 0 → 0\n"), "{text}{complaints}");
    assert_eq!(std::fs::read_to_string(chart).unwrap().matches("<polyline").count(), 4);
}
