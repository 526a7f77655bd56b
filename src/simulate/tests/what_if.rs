use super::*;
use crate::testing::volumes::{inline, local_storage, mounting};
use crate::testing::{HOSTNAME, node, on, pod};

#[test]
fn a_drain_moves_all_but_daemons_and_names_the_pods_that_would_not_come_back() {
    let text = list([
        node("a", "8"),
        node("b", "3"),
        pod("web-1", "2").with(stored_under("ReplicaSet", "web")).with(on("a")),
        pod("bare", "2").with(on("a")),
        pod("agent", "1").with(stored_under("DaemonSet", "agent")).with(on("a")),
        pod("stays", "1").with(on("b")),
        workload("ReplicaSet", "web", "2", json!({})),
    ]);
    let report = try_text(text.clone(), 0, |inventory| inventory.drain("a")).unwrap();
    assert_eq!(report.places(), [("bare", "-"), ("web-1", "b")].into());
    assert!(
        report
            .message("bare")
            .starts_with("0/2 nodes are available: 1 Insufficient cpu, 1 node(s) were unschedulable.")
    );
    assert_eq!(report.utilization.resources[0].requested, [1000, 3000]);
    assert_eq!(
        Vec::from_iter(report.warnings),
        ["Pod default/bare has no controller, so a real drain would not bring it back"]
    );
    assert_eq!(
        try_text(text, 0, |inventory| inventory.drain("c")).err().unwrap(),
        r#"there is no node named "c""#
    );
}

#[test]
fn added_nodes_are_empty_and_healthy_with_hostnames_disks_and_daemons_of_their_own() {
    let term = json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": HOSTNAME});
    let apart = json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}});
    let down = json!({"spec": {"unschedulable": true, "taints": [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]}});
    let text = list([
        node("a", "8").with(down),
        local_storage("a", &[("ssd", 10)], &[]),
        pod("old", "8").with(on("a")),
        workload("DaemonSet", "agent", "1", json!({})),
        workload(
            "Deployment",
            "db",
            "1",
            json!({"replicas": 3, "template": apart.with(mounting([inline("ssd", 1)]))}),
        ),
    ]);
    let report = try_text(text.clone(), 0, |inventory| inventory.add_nodes("a", 2)).unwrap();
    assert_eq!(report.counts(), [("-", 1), ("a-new-1", 2), ("a-new-2", 2)]);
    let error = try_text(text, 0, |inventory| inventory.add_nodes("a", usize::MAX)).err().unwrap();
    assert!(error.contains("at most 1000000"), "{error}");
}
