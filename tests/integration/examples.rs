//! The demo and the example plugin, run as their documentation says.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::cluster::project_file;
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{NODES, With, node, pod};
use crate::support::scheduler::Scheduler;

#[test]
fn the_demo_places_its_deployments_and_explains_the_pod_that_does_not_fit() {
    let output = Command::new(project_file("scripts/demo.sh"))
        .env("BERTH_BIN", env!("CARGO_BIN_EXE_berth"))
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    let pending: Vec<_> = printed.lines().filter(|line| line.contains("(pending)")).collect();
    let apps: Vec<_> = pending.iter().filter_map(|line| line.split('-').next()).collect();
    assert_eq!(apps, ["analytics", "sweep", "sweep", "sweep"], "{printed}");
    assert_eq!(printed.lines().filter(|line| line.starts_with("mpi-")).count(), 3, "{printed}");
    assert!(printed.contains("PodGroup default/sweep reached 2 of 3 members"), "{printed}");
    assert!(printed.contains("nodes are available: ") && printed.contains("Insufficient"), "{printed}");
}

#[tokio::test]
async fn an_outside_plugin_filters_scores_and_wakes_its_pods() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let seats = |count: &str| json!({"metadata": {"labels": {"example.com/seats": count}}});
    let licensed =
        |name| pod(name, "1", "1Gi").with(json!({"metadata": {"labels": {"example.com/licensed": ""}}}));
    api.create_all([
        node("roomy", "64", "64Gi").with(seats("1")),
        node("seated", "4", "8Gi").with(seats("2")),
        node("bare", "4", "8Gi"),
    ])
    .await;
    api.create_all(["a", "b", "c", "d"].map(licensed)).await;

    // `cargo test` builds the examples beside the binary, unless it is told to build only some targets.
    let program = Path::new(env!("CARGO_BIN_EXE_berth")).with_file_name("examples/license_seats");
    let _berth = Scheduler::spawn(
        Command::new(program)
            .args([
                "run",
                "--secure-port=0",
                "--listen",
                "127.0.0.1:0",
                "--config",
                &project_file("examples/license_seats.yaml"),
                "--kubeconfig",
            ])
            .arg(plane.install_berth().await),
    );
    assert_eq!(api.node_of("a").await, "seated");
    api.refusal_of("d", "0/3 nodes are available: 3 node(s) had no free license seat.").await;
    api.patch(&format!("{NODES}/bare"), &seats("1")).await;
    assert_eq!(api.node_of("d").await, "bare");
}
