use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::framework::Registry;
use crate::testing::{Harness, With, ZONE, config, labels, node, on, pod, terminating};

const KEY: &str = "waok8s.github.io/podspread-rate";
const REGION: &str = "topology.kubernetes.io/region";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn replica_set(replicas: i32) -> Value {
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}});
    json!({"kind": "ReplicaSet", "metadata": {"name": "web", "uid": "rs"}, "spec": spec})
}

fn replica(name: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "rs", "controller": true});
    pod(name, "1").with(json!({"metadata": {"labels": {"app": "web"}, "ownerReferences": [owner]}}))
}

/// `[a*=0 b=1] [c=2]`: brackets are the areas of `key`, `*` is control-plane, and a number is placed pods.
/// No scorer runs, so that every allowed node is as likely as any other.
fn cluster(key: &str, layout: &str, args: Value) -> Harness {
    let plugins =
        json!({"multiPoint": {"enabled": [{"name": "PodSpread"}]}, "score": {"disabled": [{"name": "*"}]}});
    let config = config(json!({"plugins": plugins, "pluginConfig": [{"name": "PodSpread", "args": args}]}));
    let mut harness = Harness::with(&config, &Registry::default());
    for (area, nodes) in layout.split(']').enumerate() {
        for entry in nodes.split([' ', '[']).filter(|entry| !entry.is_empty()) {
            let (name, count) = entry.split_once('=').unwrap();
            let role = if name.ends_with('*') { CONTROL_PLANE } else { "worker" };
            let name = name.trim_end_matches('*');
            harness.apply([node(name, "64").with(labels(json!({key: area.to_string(), role: ""})))]);
            harness.apply(
                (0..count.parse().unwrap())
                    .map(|number: u32| replica(&format!("{name}{number}")).with(on(name))),
            );
        }
    }
    harness.apply([replica_set(10).with(annotated(KEY, "0.6"))]);
    harness
}

fn lenient(key: &str, layout: &str) -> Harness {
    cluster(key, layout, json!({}))
}

fn allowed(harness: &mut Harness, pod: &Value) -> String {
    let mut nodes = BTreeSet::new();
    for _ in 0..60 {
        nodes.extend(harness.apply([pod.clone()]).settle().into_iter().map(|bound| bound[2..].to_owned()));
        harness.delete(pod);
    }
    nodes.into_iter().collect::<Vec<_>>().join(" ")
}

fn probe() -> Value {
    replica("p").with(annotated(KEY, "0.6"))
}

#[test]
fn a_pod_goes_to_the_emptiest_areas_until_enough_are_placed() {
    for (case, key, layout, expected) in [
        (1, REGION, "[a*=0 b=1] [c=1 d=1]", "b"),
        (2, REGION, "[a*=0 b=1] [c=0 d=1] [e=0 f=1]", "b c d e f"),
        (3, ZONE, "[a*=0 b=1 c=2] [d=1 e=1 f=0]", "d e f"),
        (4, "other", "a*=0 b=2 c=1 d=1", "c d"),
        (5, "other", "a*=0 b=2 c=2 d=1", "d"),
        (6, "other", "a*=0 b=2 c=2 d=2", "a b c d"),
        (8, ZONE, "[a=1 b=0]", "b"),
        (12, ZONE, "[a*=0] [b=1] [c=1]", "b c"),
    ] {
        for args in [json!({}), json!({"strict": true})] {
            let mut harness = cluster(key, layout, args);
            assert_eq!(allowed(&mut harness, &probe()), expected, "case {case}");
            assert_eq!(harness.other_events(), [""; 0], "case {case}");
        }
    }
}

#[test]
fn any_matching_toleration_opens_the_control_plane() {
    for toleration in [
        json!({"key": CONTROL_PLANE, "operator": "Exists", "effect": "NoSchedule"}),
        json!({"operator": "Exists"}),
    ] {
        let pod = probe().with(json!({"spec": {"tolerations": [toleration]}}));
        assert_eq!(allowed(&mut lenient("other", "a*=0 b=2 c=1 d=1"), &pod), "a");
    }
}

#[test]
fn the_redundancy_follows_the_current_replica_set_and_is_exact() {
    let mut harness = lenient("other", "a=1 b=0");
    assert_eq!(allowed(harness.apply([replica_set(3)]), &probe()), "a b");
    let rolling_out = replica_set(3).with(annotated("deployment.kubernetes.io/desired-replicas", "10"));
    assert_eq!(allowed(harness.apply([rolling_out]), &probe()), "b");

    let pod = replica("p").with(annotated(KEY, "0.29"));
    assert_eq!(allowed(lenient("other", "a=28 b=0").apply([replica_set(100)]), &pod), "b");
}

#[test]
fn the_rate_comes_from_the_pod_else_the_replica_set_and_the_newer_key_wins() {
    let old_key = "wao.bitmedia.co.jp/podspread-rate";
    let mut harness = lenient("other", "a=1 b=0");
    assert_eq!(allowed(&mut harness, &replica("p")), "b");
    assert_eq!(allowed(&mut harness, &replica("p").with(annotated(old_key, "0"))), "a b");
    assert_eq!(allowed(&mut harness, &probe().with(annotated(old_key, "0"))), "b");
}

#[test]
fn an_invalid_rate_gives_an_event_and_other_pods_are_left_alone() {
    for (rate, events) in [("0", 0), ("a", 60), ("1.5", 60)] {
        let mut harness = lenient("other", "a=1 b=0");
        assert_eq!(allowed(&mut harness, &replica("p").with(annotated(KEY, rate))), "a b");
        assert_eq!(harness.other_events(), vec!["InvalidPodSpreadRate"; events]);
    }
    let mut stateful = probe();
    stateful["metadata"]["ownerReferences"][0]["kind"] = "StatefulSet".into();
    assert_eq!(allowed(&mut lenient("other", "a=1 b=0"), &stateful), "a b");
}

#[test]
fn a_full_or_cordoned_area_is_passed_over_unless_strict() {
    for blocked in [node("b", "0"), node("b", "64").with(json!({"spec": {"unschedulable": true}}))] {
        let mut harness = lenient("other", "a=1 b=0");
        assert_eq!(harness.apply([blocked.clone(), probe()]).settle(), ["p@a"]);
        assert_eq!(harness.other_events(), ["PodSpreadFellShort"]);

        let mut harness = cluster("other", "a=1 b=0", json!({"strict": true}));
        assert!(harness.apply([blocked, probe()]).settle().is_empty());
        assert!(harness.messages()["p"].contains("1 node(s) didn't satisfy plugin(s) [PodSpread]"));
        assert_eq!(harness.apply([node("b", "64")]).settle(), ["p@b"]);
    }
}

#[test]
fn assumed_pods_count_and_terminating_or_foreign_ones_do_not() {
    let mut harness = lenient("other", "a=0 b=0 c=0");
    let mut nodes: Vec<_> = harness
        .apply((0..6).map(|number| replica(&format!("p{number}"))))
        .run()
        .binds
        .iter()
        .map(|bind| bind.node.clone())
        .collect();
    nodes.sort();
    assert_eq!(nodes.concat(), "aabbcc");

    let mut of_another_revision = replica("foreign").with(on("b"));
    of_another_revision["metadata"]["ownerReferences"][0]["uid"] = "earlier".into();
    let mut harness = lenient("other", "a=1 b=0");
    harness.apply([replica("leaving").with(on("b")).with(terminating()), of_another_revision]);
    assert_eq!(allowed(&mut harness, &probe()), "b");
}

#[test]
fn a_pod_seen_before_its_replica_set_waits_briefly_and_silently() {
    let mut harness = lenient("other", "a=1 b=0");
    assert!(harness.delete(&replica_set(10)).apply([replica("p")]).settle().is_empty());
    assert_eq!(harness.apply([replica_set(10).with(annotated(KEY, "1"))]).settle(), ["p@b"]);

    assert!(harness.delete(&replica_set(10)).apply([replica("q")]).advance(1).settle().is_empty());
    assert_eq!(harness.advance(1).settle().len(), 1);
    assert!(harness.conditions.is_empty() && harness.messages().is_empty());
}
