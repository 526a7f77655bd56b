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
    assert_eq!(apps, ["analytics", "inference", "sweep", "sweep", "sweep"], "{printed}");
    assert_eq!(printed.lines().filter(|line| line.starts_with("mpi-")).count(), 3, "{printed}");
    assert_eq!(
        printed.lines().filter(|it| it.starts_with("ring-") && it.contains(" worker-a")).count(),
        2,
        "{printed}"
    );
    assert!(printed.replace("\n  ", " ").contains("needs 1 device: 2 match and 0 are free"), "{printed}");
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

#[tokio::test]
async fn an_outside_plugin_books_from_its_own_crd_across_a_restart_and_explains_itself() {
    const POOLS: &str = "/apis/example.com/v1/licensepools";
    let plane = ControlPlane::start().await;
    let (api, kubeconfig) = (&plane.api, plane.install_berth().await);
    plane.kubectl(&["apply", "-f", &project_file("examples/license_pools.yaml")]).await;
    plane.kubectl(&["wait", "--for=condition=Established", "crd/licensepools.example.com"]).await;
    let example = |command: &str, kubeconfig: &Path| {
        let mut it =
            Command::new(Path::new(env!("CARGO_BIN_EXE_berth")).with_file_name("examples/license_pools"));
        it.args([command, "--config", &project_file("examples/license_pools_config.yaml"), "--kubeconfig"]);
        it.arg(kubeconfig);
        it
    };
    let start = || Scheduler::spawn(example("run", &kubeconfig).arg("--secure-port=0"));
    let licensed = |name| {
        pod(name, "1", "1Gi").with(json!({"metadata": {"labels": {"example.com/license-pool": "cad"}}}))
    };
    let berth = start();
    api.create_all([node("n", "64", "64Gi"), licensed("a")]).await;
    api.refusal_of("a", "LicensePool \"cad\" not found").await;
    let pool = json!({"apiVersion": "example.com/v1", "kind": "LicensePool", "metadata": {"name": "cad"}});
    api.create(POOLS, &pool.with(json!({"spec": {"seats": 1}}))).await;
    assert_eq!(api.node_of("a").await, "n");

    drop(berth);
    api.create_all([licensed("b")]).await;
    let _berth = start();
    api.refusal_of("b", "1 node(s) had no free license seat").await;
    let explained = example("explain", &plane.kubeconfig()).arg("b").output().unwrap();
    let printed = String::from_utf8_lossy(&explained.stdout);
    assert!(printed.contains("LicensePool cad has 1 of 1 seats taken"), "{explained:?}");

    api.patch(&format!("{POOLS}/cad"), &json!({"spec": {"seats": 2}})).await;
    assert_eq!(api.node_of("b").await, "n");
    api.create_all([licensed("c")]).await;
    api.refusal_of("c", "1 node(s) had no free license seat").await;
    plane.kubectl(&["delete", "pod", "a", "--grace-period=0", "--force"]).await;
    assert_eq!(api.node_of("c").await, "n");
}
