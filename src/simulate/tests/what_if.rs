use super::*;
use crate::testing::volumes::{inline, local_storage, mounting};
use crate::testing::{HOSTNAME, labels, node, on, pod};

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

fn ask(
    objects: impl IntoIterator<Item = Value>,
    question: impl FnOnce(&mut Simulator, &Inventory) -> anyhow::Result<Report>,
) -> Report {
    let config = || Ok(Config::parse(ALL_PLUGINS, &Registry::default()).unwrap());
    let mut inventory = Inventory::new(&config().unwrap(), "default");
    inventory.read("in.json", list(objects).as_bytes()).unwrap();
    question(&mut Simulator::new(config, 0, &|_, _| {}), &inventory).unwrap()
}

#[test]
fn a_budget_blocks_a_drain_only_if_it_allows_no_disruption() {
    let web = |name, host| {
        pod(name, "1")
            .with(stored_under("ReplicaSet", "web"))
            .with(labels(json!({"app": "web"})))
            .with(on(host))
    };
    let budget = |name: &str, more| {
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": "web"}}}}).with(more)
    };
    let spec = |spec| budget("b", json!({"spec": spec}));
    let cases = [
        (vec![spec(json!({"minAvailable": 2}))], 0),
        (vec![spec(json!({"maxUnavailable": "1%"}))], 0),
        (vec![spec(json!({"minAvailable": 3}))], 2),
        (vec![spec(json!({"minAvailable": "70%"}))], 2),
        (vec![spec(json!({"maxUnavailable": 0}))], 2),
        (vec![spec(json!({"minAvailable": 1})).with(json!({"status": {"disruptionsAllowed": 0}}))], 2),
        (vec![spec(json!({"minAvailable": 1})), budget("other", json!({}))], 2),
    ];
    for (budgets, blocked) in cases {
        let objects = [node("a", "8"), node("b", "8"), web("w0", "a"), web("w1", "a"), web("w2", "b")];
        let report =
            try_text(list(objects.into_iter().chain(budgets.clone())), 0, |it| it.drain("a")).unwrap();
        let is_blocked =
            |it: &&crate::simulate::Placement| it.message.contains("PodDisruptionBudget default/b");
        assert_eq!(
            (report.pods.len(), report.unplaced().filter(is_blocked).count()),
            (2, blocked),
            "{budgets:?}"
        );
    }
}

#[test]
fn a_selector_drains_a_whole_zone() {
    let nodes = [("a", "east"), ("b", "east"), ("c", "west")];
    let objects = nodes.into_iter().flat_map(|(name, zone)| {
        [node(name, "2").with(labels(json!({"zone": zone}))), pod(name, "1").with(on(name))]
    });
    let drain = |selector| try_text(list(objects.clone()), 0, |it| it.drain(selector));
    for selector in ["zone=east", "zone == east", "zone!=west"] {
        assert_eq!(drain(selector).unwrap().counts(), [("-", 1), ("c", 1)]);
    }
    assert_eq!(drain("zone=east,disk=ssd").err().unwrap(), r#"no node matches "zone=east,disk=ssd""#);
}

#[test]
fn an_added_node_gets_the_storage_capacity_that_was_the_models_alone() {
    let storage = |kind: &str, more| {
        json!({"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": "disk"}}).with(more)
    };
    let claim = json!({"metadata": {"name": "data"}, "spec": {"storageClassName": "disk", "resources": {"requests": {"storage": "5Gi"}}}});
    let objects = [
        node("a", "4"),
        storage("CSIDriver", json!({"spec": {"storageCapacity": true}})),
        storage("StorageClass", json!({"provisioner": "disk"})),
        storage(
            "CSIStorageCapacity",
            json!({"storageClassName": "disk", "capacity": "9Gi", "nodeTopology": {"matchLabels": {HOSTNAME: "a"}}}),
        ),
        workload("StatefulSet", "db", "3", json!({"replicas": 2, "volumeClaimTemplates": [claim]})),
    ];
    assert_eq!(
        try_text(list(objects), 0, |it| it.add_nodes("a", 1)).unwrap().counts(),
        [("a", 1), ("a-new-1", 1)]
    );
}

#[test]
fn more_replicas_are_counted_after_all_else_and_evict_nothing() {
    let urgent = json!({"replicas": 2, "template": crate::testing::priority(9)});
    let objects =
        [node("a", "30"), node("b", "30"), workload("Deployment", "web", "1", urgent), pod("other", "8")];
    for (name, count) in [("deploy/web", 50), ("pod/other", 5)] {
        let report = ask(objects.clone(), |simulator, it| simulator.more_replicas(it, name));
        assert_eq!((report.pods.len(), report.requested("cpu")), (3, 10_000));
        let more = report.more_replicas.unwrap();
        assert!(
            more.count == count && more.limit.unwrap().contains("Insufficient cpu"),
            "{name}: {}",
            more.count
        );
    }
}

#[test]
fn the_nodes_needed_are_the_fewest_that_help() {
    for (replicas, hopeless, needed) in [(2, 0, 0), (3, 0, 1), (23, 0, 11), (7, 2, 3), (2, 2, 0)] {
        let objects = [
            node("a", "5"),
            workload("Deployment", "web", "2", json!({"replicas": replicas})),
            workload("Deployment", "huge", "6", json!({"replicas": hopeless})),
        ];
        let report = ask(objects, |simulator, it| simulator.nodes_needed(it, "a"));
        assert_eq!((report.unplaced().count(), report.nodes_needed.unwrap().count), (hopeless, needed));
    }
}
