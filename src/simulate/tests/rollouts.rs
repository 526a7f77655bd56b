//! Rollouts, and the quotas that can stop them.

use super::*;
use crate::testing::{labels, node, on, pod};

/// Four pods of one CPU run, and then the image changes.
fn roll(cpu: &str, strategy: Value, more: impl IntoIterator<Item = Value>) -> Report {
    let own =
        labels(json!({"app": "web", "pod-template-hash": "abc"})).with(stored_under("ReplicaSet", "web-abc"));
    let running = (0..4).map(|number| pod(&format!("old{number}"), "1").with(own.clone()).with(on("a")));
    let before = workload("Deployment", "web", "1", json!({"replicas": 4, "strategy": strategy}));
    let mut after = before.clone();
    after["spec"]["template"]["spec"]["containers"][0]["image"] = "app:2".into();
    let with_both =
        simulate(running.clone().chain([node("a", cpu), before, after.clone()]).chain(Vec::from_iter(more)));
    assert_eq!(
        simulate(running.chain([node("a", cpu), after])).pods.len(),
        4,
        "with only the pods to tell by"
    );
    with_both
}

fn rolling(surge: Value, unavailable: Value) -> Value {
    json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}})
}

fn quota(spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": spec})
}

#[test]
fn a_rollout_fits_only_if_each_of_its_steps_does() {
    let cases = [
        ("4", rolling(json!(1), json!(0)), 0),
        ("4", rolling(json!("50%"), json!("24%")), 0),
        ("5", rolling(json!(1), json!(0)), 4),
        ("4", rolling(json!(0), json!(1)), 4),
        ("4", json!({}), 4),
        ("4", json!({"type": "Recreate"}), 4),
    ];
    for (cpu, strategy, placed) in cases {
        let report = roll(cpu, strategy.clone(), []);
        assert_eq!(
            (report.pods.len() - report.unplaced().count(), report.requested("cpu")),
            (placed, 4000),
            "{strategy}"
        );
        assert_eq!(
            report
                .warnings
                .iter()
                .any(|it| it.starts_with("the rollout of Deployment default/web would hang")),
            placed == 0
        );
    }
}

#[test]
fn a_quota_stops_a_surge_but_not_a_rollout_that_makes_way_first() {
    let full = || [quota(json!({"hard": {"requests.cpu": 4}}))];
    let stuck = roll("99", rolling(json!(1), json!(0)), full());
    let why = "it cannot be created: exceeded quota: q, requested: requests.cpu=1, used: requests.cpu=4, limited: requests.cpu=4";
    assert_eq!(Vec::from_iter(stuck.unplaced().map(|it| it.message.as_str())), [why; 4]);
    assert_eq!(roll("99", rolling(json!(1), json!(1)), full()).unplaced().count(), 0);
}

#[test]
fn a_quota_counts_what_it_names_within_its_scopes() {
    let by_class =
        json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["gold"]}]});
    let limits = json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": {"limits": [{"type": "Container", "default": {"cpu": 2}}]}});
    let cases = [
        (quota(json!({"hard": {"pods": 2}})), None, 2),
        (quota(json!({"hard": {"cpu": "1500m"}})), None, 1),
        (quota(json!({"hard": {"cpu": 3}})).with(json!({"status": {"used": {"cpu": 2}}})), None, 1),
        (quota(json!({"hard": {"requests.memory": "1Ti"}})), None, 0),
        (quota(json!({"hard": {"limits.cpu": 5}})), Some(limits), 2),
        (quota(json!({"hard": {"pods": 0}, "scopes": ["BestEffort"]})), None, 3),
        (quota(json!({"hard": {"pods": 0}, "scopeSelector": by_class})), None, 3),
        (quota(json!({"hard": {"pods": 1}, "scopes": ["NotTerminating"]})), None, 1),
    ];
    for (quota, more, placed) in cases {
        let report = simulate(
            [node("a", "9"), quota.clone(), workload("Deployment", "w", "1", json!({"replicas": 3}))]
                .into_iter()
                .chain(more),
        );
        assert_eq!(3 - report.unplaced().count(), placed, "{quota}");
    }
}
