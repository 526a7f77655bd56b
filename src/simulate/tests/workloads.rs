use super::*;
use crate::testing::{HOSTNAME, labels, node, on, phase, pod, terminating};

fn of_web(name: &str, cpu: &str) -> Value {
    let own = labels(json!({"app": "web", "pod-template-hash": "abc"}));
    pod(name, cpu).with(stored_under("ReplicaSet", "web-abc")).with(own).with(on("a"))
}

#[test]
fn each_kind_gets_the_pods_that_its_controller_would_make() {
    let cases = [
        ("Deployment", json!({}), 1),
        ("Deployment", json!({"replicas": 0}), 0),
        ("ReplicaSet", json!({"replicas": 3}), 3),
        ("StatefulSet", json!({"replicas": 2}), 2),
        ("DaemonSet", json!({}), 1),
        ("Job", json!({}), 1),
        ("Job", json!({"parallelism": 4}), 4),
        ("Job", json!({"parallelism": 4, "completions": 2}), 2),
        ("Job", json!({"parallelism": 4, "suspend": true}), 4),
    ];
    for (kind, spec, count) in cases {
        let report = simulate([node("a", "8"), workload(kind, "w", "1", spec.clone())]);
        assert_eq!(
            (report.pods.len(), report.requested("cpu")),
            (count, 1000 * count as i64),
            "{kind} {spec}"
        );
    }
    let job = workload("Job", "w", "1", json!({"parallelism": 4, "completions": 5}));
    assert_eq!(simulate([job.clone().with(json!({"status": {"succeeded": 4}}))]).pods.len(), 1);
    assert_eq!(
        simulate([job.with(json!({"status": {"conditions": [{"type": "Failed", "status": "True"}]}}))])
            .pods
            .len(),
        0
    );
}

#[test]
fn a_dump_gets_only_the_pods_that_it_lacks_with_or_without_its_replica_sets() {
    let replica_set = workload("ReplicaSet", "web-abc", "1", json!({"replicas": 4}))
        .with(stored_under("Deployment", "web"));
    for extra in [None, Some(replica_set)] {
        let pods = [
            of_web("w1", "1"),
            of_web("w2", "1"),
            of_web("done", "1").with(phase("Failed")),
            of_web("going", "1").with(terminating()),
        ];
        let rest = [node("a", "8"), workload("Deployment", "web", "1", json!({"replicas": 4}))];
        let report = simulate(pods.into_iter().chain(rest).chain(extra));
        assert_eq!(report.places(), [("web-abc-0", "a"), ("web-abc-1", "a")].into());
        assert_eq!(report.requested("cpu"), 4000);
    }
}

#[test]
fn a_later_version_of_a_workload_scales_it_and_a_new_template_replaces_its_pods() {
    let after = |cpu: &str, spec: Value| {
        let before = workload("Deployment", "web", "1", json!({"replicas": 2}));
        let report = simulate([
            node("a", "8"),
            before,
            of_web("w1", "1"),
            of_web("w2", "1"),
            workload("Deployment", "web", cpu, spec),
        ]);
        (report.pods.len(), report.requested("cpu"))
    };
    assert_eq!(after("1000m", json!({})), (0, 2000));
    assert_eq!(after("1", json!({"replicas": 3})), (1, 3000));
    assert_eq!(after("1", json!({"replicas": 1})), (0, 1000));
    assert_eq!(after("4", json!({"strategy": {"type": "Recreate"}})), (2, 8000));
}

#[test]
fn a_stateful_set_fills_its_gaps_from_its_first_ordinal() {
    let set = workload("StatefulSet", "db", "1", json!({"replicas": 3, "ordinals": {"start": 5}}));
    let report = simulate([
        node("a", "8"),
        set,
        pod("db-6", "1").with(stored_under("StatefulSet", "db")).with(on("a")),
    ]);
    assert_eq!(report.places(), [("db-5", "a"), ("db-7", "a")].into());
}

#[test]
fn daemons_go_first_and_only_where_they_belong() {
    let linux = |name: &str| node(name, "1").with(labels(json!({"os": "linux"})));
    let report = simulate([
        linux("plain"),
        linux("covered"),
        linux("cordoned").with(json!({"spec": {"unschedulable": true}})),
        linux("tainted").with(json!({"spec": {"taints": [{"key": "t", "effect": "NoSchedule"}]}})),
        node("windows", "0"),
        pod("agent-x", "1").with(stored_under("DaemonSet", "agent")).with(on("covered")),
        pod("eager", "1"),
        workload("DaemonSet", "agent", "1", json!({"template": {"spec": {"nodeSelector": {"os": "linux"}}}})),
    ]);
    assert_eq!(
        report.places(),
        [("agent-cordoned", "cordoned"), ("agent-plain", "plain"), ("eager", "-")].into()
    );
}

#[test]
fn pods_carry_the_labels_that_their_controllers_add() {
    for (kind, key) in [
        ("Job", "batch.kubernetes.io/job-name"),
        ("Deployment", "pod-template-hash"),
        ("StatefulSet", "apps.kubernetes.io/pod-index"),
    ] {
        let term = json!({"labelSelector": {"matchExpressions": [{"key": key, "operator": "Exists"}]}, "topologyKey": HOSTNAME});
        let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let spec = json!({if kind == "Job" { "parallelism" } else { "replicas" }: 2, "template": {"spec": {"affinity": affinity}}});
        assert_eq!(
            simulate([node("a", "8"), workload(kind, "w", "1", spec)]).counts(),
            [("-", 1), ("a", 1)],
            "{kind}"
        );
    }
}

#[test]
fn a_seed_repeats_exactly_and_another_breaks_ties_otherwise() {
    let nodes = (0..20).map(|number| node(&format!("n{number}"), "8"));
    let text = list(nodes.chain([workload("Deployment", "web", "1", json!({"replicas": 30}))]));
    let run = |seed| serde_json::to_string(&try_text(text.clone(), seed, |_| Ok(())).unwrap()).unwrap();
    assert_eq!(run(7), run(7));
    assert_ne!(run(7), run(8));
}
