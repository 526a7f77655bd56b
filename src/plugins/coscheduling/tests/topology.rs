//! Gangs that keep close together. Each node has room for one member, and is named after its rack.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::NOTHING;
use crate::model::{CustomEvent, WatchEvent};
use crate::testing::gangs::*;
use crate::testing::{Harness, With, labels, node, on, pod, priority};

fn in_rack(rack: usize, number: usize) -> Value {
    node(&format!("r{rack}-{number}"), "1").with(labels(json!({"rack": format!("r{rack}")})))
}

fn racks_with(args: Value, sizes: &[usize]) -> Harness {
    let mut harness = coscheduling(args);
    harness
        .apply(sizes.iter().enumerate().flat_map(|(rack, size)| (0..*size).map(move |it| in_rack(rack, it))));
    harness
}

fn racks(sizes: &[usize]) -> Harness {
    racks_with(json!({}), sizes)
}

fn rule(how: &str) -> Value {
    annotations(json!({format!("kueue.x-k8s.io/podset-{how}-topology"): "rack"}))
}

fn gang(name: &str, size: usize, extra: &Value) -> Vec<Value> {
    members(name, size)
        .into_iter()
        .map(|it| it.with(extra.clone()))
        .chain([group(name, size as i64)])
        .collect()
}

/// By pod: its rack.
fn places(harness: &mut Harness) -> BTreeMap<String, String> {
    let place =
        |bound: String| bound.split_once('@').map(|(pod, node)| (pod.to_owned(), node[..2].to_owned()));
    harness.settle().into_iter().filter_map(place).collect()
}

/// As in `r0:4 r2:2`.
fn counts(harness: &mut Harness) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    places(harness).into_values().for_each(|rack| *counts.entry(rack).or_default() += 1);
    counts.iter().map(|(rack, count)| format!("{rack}:{count}")).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_tightest_rack_is_taken_so_that_a_larger_gang_still_fits() {
    let mut harness = racks(&[6, 4, 3]);
    assert_eq!(counts(harness.apply(gang("g", 4, &rule("required")))), "r1:4");
    assert_eq!(counts(harness.apply(gang("h", 6, &rule("required")))), "r0:6");
}

#[test]
fn a_gang_that_fits_no_rack_says_so_and_starts_when_one_grows() {
    for growth in [in_rack(1, 3), in_rack(0, 0).with(labels(json!({"rack": "r1"})))] {
        let mut harness = racks(&[3, 3]);
        assert_eq!(harness.apply(gang("g", 4, &rule("required"))).settle(), NOTHING);
        assert_eq!(
            harness.messages()["g3"],
            "PodGroup default/g needs 4 members in one rack; the best, r0, has room for 3."
        );
        assert_eq!(harness.advance(2).apply([growth]).settle().len(), 4);
    }
}

#[test]
fn a_preferred_level_takes_few_racks_and_never_waits() {
    assert_eq!(counts(racks(&[4, 3, 2, 1]).apply(gang("g", 6, &rule("preferred")))), "r0:4 r2:2");
    let mut harness = racks(&[1]);
    assert_eq!(
        counts(harness.apply([node("no-rack", "1")]).apply(gang("g", 2, &rule("preferred")))),
        "no:1 r0:1"
    );
}

fn topology(version: &str) -> Value {
    let levels = json!([{"nodeLabel": "block"}, {"nodeLabel": "rack"}]);
    json!({"apiVersion": format!("kueue.x-k8s.io/{version}"), "kind": "Topology", "metadata": {"name": "t"}, "spec": {"levels": levels}})
}

#[test]
fn a_topology_tells_racks_of_one_name_apart() {
    for version in ["v1beta1", "v1beta2"] {
        let mut harness = racks(&[]);
        harness.apply((0..4).map(|it| in_rack(0, it).with(labels(json!({"block": format!("b{}", it / 2)})))));
        assert_eq!(
            harness.apply([topology(version)]).apply(gang("g", 4, &rule("required"))).settle(),
            NOTHING
        );
        assert!(harness.messages()["g0"].contains("the best, b0/r0, has room for 2"));
        assert_eq!(counts(harness.delete(&topology(version))), "r0:4");
    }
}

#[test]
fn a_preferred_rack_that_is_too_small_gives_way_to_one_block() {
    let mut harness = racks(&[]);
    for (rack, size, block) in [(0, 3, "a"), (1, 2, "b"), (2, 2, "b")] {
        harness.apply((0..size).map(|it| in_rack(rack, it).with(labels(json!({"block": block})))));
    }
    assert_eq!(
        counts(harness.apply([topology("v1beta2")]).apply(gang("g", 4, &rule("preferred")))),
        "r1:2 r2:2"
    );
}

#[test]
fn a_required_label_needs_no_crd_but_waits_for_one_that_cannot_be_read() {
    for (why, bound) in [("topologies.kueue.x-k8s.io is not installed", 2), ("forbidden", 0)] {
        let mut harness = racks(&[2]);
        for kind in harness.custom_kinds.clone().into_iter().filter(|kind| kind.kind == "Topology") {
            harness.watch(WatchEvent::Custom(kind, CustomEvent::Unavailable(why.into())));
        }
        assert_eq!(harness.apply(gang("g", 2, &rule("required"))).settle().len(), bound);
        assert_eq!(harness.messages().values().filter(|it| it.contains(why)).count(), 2 - bound);
    }
}

fn hyper_node(name: &str, tier: i64, kind: &str, selectors: &[Value]) -> Value {
    let members: Vec<_> = selectors.iter().map(|it| json!({"type": kind, "selector": it})).collect();
    let spec = json!({"tier": tier, "tierName": format!("tier-{tier}"), "members": members});
    json!({"apiVersion": "topology.volcano.sh/v1alpha1", "kind": "HyperNode", "metadata": {"name": name}, "spec": spec})
}

fn named(name: &str) -> Value {
    json!({"exactMatch": {"name": name}})
}

/// Racks of 2, 2, 3 and 3 at tier 1, in two pairs at tier 2.
fn switches() -> Harness {
    let mut harness = racks(&[2, 2, 3, 3]);
    harness.apply([
        hyper_node("s0", 1, "Node", &[named("r0-0"), named("r0-1"), json!({"labelMatch": {}})]),
        hyper_node("s1", 1, "Node", &[json!({"regexMatch": {"pattern": "1-"}})]),
        hyper_node("s2", 1, "Node", &[json!({"labelMatch": {"matchLabels": {"rack": "r2"}}})]),
        hyper_node("s3", 1, "Node", &[json!({"regexMatch": {"pattern": "^r3-[0-9]+$"}})]),
        hyper_node("left", 2, "HyperNode", &[named("s0"), named("s1"), named("missing")]),
        hyper_node("right", 2, "HyperNode", &[named("s2"), named("s3")]),
    ]);
    harness
}

fn volcano_gang(size: usize, fields: Value) -> Vec<Value> {
    let member =
        |number| member_of(VOLCANO, "g", number).with(labels(json!({"shard": (number % 2).to_string()})));
    (0..size).map(member).chain([group_of(VOLCANO, "g", size as i64).with(spec(fields))]).collect()
}

#[test]
fn the_lowest_tier_that_fits_is_taken() {
    for (size, topology, expected, why) in [
        (
            4,
            json!({"highestTierAllowed": 1}),
            "",
            "needs 4 members in one HyperNode of tier 1 or lower; the best, s2, has room for 3",
        ),
        (4, json!({"mode": "hard", "highestTierAllowed": 2}), "r0:2 r1:2", ""),
        (4, json!({"highestTierName": "tier-2"}), "r0:2 r1:2", ""),
        (4, json!({"mode": "soft", "highestTierAllowed": 1}), "r0:2 r1:2", ""),
        (7, json!({"mode": "hard"}), "r0:1 r2:3 r3:3", ""),
        (3, json!({"highestTierAllowed": 2}), "r2:3", ""),
        (1, json!({"highestTierName": "spine"}), "", "needs the tier \"spine\""),
    ] {
        let mut harness = switches();
        assert_eq!(
            counts(harness.apply(volcano_gang(size, json!({"networkTopology": topology})))),
            expected,
            "{topology}"
        );
        assert!(harness.messages().values().all(|it| it.contains(why)), "{:?}", harness.messages());
    }
}

#[test]
fn volcanos_annotations_serve_any_flavour_and_a_new_hyper_node_wakes_the_gang() {
    let tier =
        json!({"volcano.sh/network-topology-mode": "hard", "volcano.sh/network-topology-highest-tier": "3"});
    let mut harness = switches();
    let unusable = [
        hyper_node("ouroboros", 3, "HyperNode", &[named("left"), named("right"), named("ouroboros")]),
        hyper_node(
            "garbled",
            3,
            "Node",
            &[json!({"regexMatch": {"pattern": "r"}}), json!({"regexMatch": {"pattern": "("}})],
        ),
    ];
    assert_eq!(harness.apply(unusable).apply(gang("g", 7, &annotations(tier))).settle(), NOTHING);
    assert_eq!(
        harness.apply([hyper_node("top", 3, "HyperNode", &[named("left"), named("right")])]).settle().len(),
        7
    );
}

fn shards(size: usize, least: usize) -> Value {
    json!([{"name": "shard", "matchLabelKeys": ["shard"], "subGroupSize": size, "minSubGroups": least, "networkTopology": {"highestTierAllowed": 1}}])
}

#[test]
fn each_subgroup_gets_a_domain_inside_the_gangs() {
    let fields = json!({"networkTopology": {"highestTierAllowed": 2}, "subGroupPolicy": shards(3, 0)});
    let racks: Vec<_> = places(switches().apply(volcano_gang(6, fields))).into_values().collect();
    assert_eq!(racks, ["r2", "r3", "r2", "r3", "r2", "r3"]);
}

#[test]
fn a_subgroup_binds_whole_or_not_at_all_and_enough_of_them_must_fit() {
    for (least, expected, why) in [
        (1, "r2:3", "needs 3 members of its subgroup shard-1 in one HyperNode"),
        (2, "", "needs 3 members of its subgroup shard-1 in one HyperNode"),
        (3, "", "needs 3 subgroups of 3 in its subGroupPolicy shard, and has 2"),
    ] {
        let mut harness = switches();
        harness
            .delete(&in_rack(3, 0))
            .apply(volcano_gang(6, json!({"minMember": 1, "subGroupPolicy": shards(3, least)})));
        assert_eq!(counts(&mut harness), expected);
        assert!(harness.messages()["g1"].contains(why), "{}", harness.messages()["g1"]);
    }
}

#[test]
fn a_replacement_waits_for_the_rack_of_the_bound_members() {
    let mut objects = gang("g", 3, &rule("required"));
    (0..2).for_each(|it| objects[it]["spec"]["nodeName"] = format!("r0-{it}").into());
    let (mut harness, other) = (racks(&[3, 3]), pod("other", "1").with(on("r0-2")));
    assert_eq!(harness.apply([other.clone()]).apply(objects).settle(), NOTHING);
    assert!(
        harness.messages()["g2"].contains("needs 1 more member in one rack; its other members are in r0")
    );
    assert_eq!(harness.delete(&other).settle(), ["g2@r0-2"]);
}

#[test]
fn victims_are_chosen_in_one_rack() {
    let mut harness = racks(&[3, 3, 3]);
    let running = [("r0-0", 0), ("r0-1", 0), ("r1-0", 0), ("r2-0", 1000)];
    harness.apply(running.map(|(node, rank)| pod(node, "1").with(on(node)).with(priority(rank))));
    assert_eq!(harness.apply(gang("g", 3, &rule("required").with(priority(100)))).evict(), ["r1-0"]);
    assert_eq!(counts(harness.delete(&pod("r1-0", "1"))), "r1:3");
}

#[test]
fn a_hold_lies_in_one_rack_and_only_in_one_that_is_large_enough() {
    for (size, held) in [(3, Some("r1")), (4, None)] {
        let mut harness = racks_with(json!({"holdAfterSeconds": 1}), &[3, 3, 2]);
        harness.apply(["r0-0", "r0-1", "r1-0"].map(|node| pod(node, "1").with(on(node))));
        harness.apply(gang("g", size, &rule("required"))).run().advance(5).run();
        assert_eq!(["g0", "g1", "g2"].map(|it| harness.room_kept_for(it).map(|node| &node[..2])), [held; 3]);
    }
}

#[test]
fn each_rack_gets_one_run_of_ranks() {
    let by_label = |rank: usize| {
        let index = labels(json!({"batch.kubernetes.io/job-completion-index": rank.to_string()}));
        member("g", rank * 5 % 12).with(index)
    };
    for members in [members("g", 12), (0..12).map(by_label).collect()] {
        let mut harness = racks(&[4, 4, 4]);
        let places = places(
            harness
                .apply([group("g", 12)])
                .apply(members.iter().map(|it| it.clone().with(rule("preferred")))),
        );
        let racks: Vec<_> =
            members.iter().map(|it| &places[it["metadata"]["name"].as_str().unwrap()]).collect();
        assert!(racks.chunks(4).all(|run| run.iter().all(|rack| *rack == run[0])), "{racks:?}");
    }
}

#[test]
fn the_roomiest_rack_takes_the_quorum_and_the_rest_wait() {
    let mut harness = racks(&[3, 5]);
    assert_eq!(counts(harness.apply(gang("g", 6, &rule("required"))).apply([group("g", 3)])), "r1:5");
    assert_eq!(counts(harness.advance(2).apply([in_rack(1, 5)])), "r1:1");
}

#[test]
fn a_rack_that_a_filter_spoils_is_passed_over() {
    let tainted = in_rack(0, 0).with(spec(json!({"taints": [{"key": "k", "effect": "NoSchedule"}]})));
    assert_eq!(counts(racks(&[2, 2]).apply([tainted]).apply(gang("g", 2, &rule("required")))), "r1:2");
}

#[test]
fn slices_and_pod_sets_each_keep_to_a_rack_and_a_launcher_goes_anywhere() {
    let sliced = rule("slice-required").with(annotations(json!({"kueue.x-k8s.io/podset-slice-size": "2"})));
    let sets = |number: usize| {
        rule("required").with(labels(json!({"kueue.x-k8s.io/podset": (number / 2).to_string()})))
    };
    for extras in [vec![sliced; 4], (0..4).map(sets).collect()] {
        let mut harness = racks(&[3, 2]);
        harness.apply(members("g", 4).into_iter().zip(extras).map(|(it, extra)| it.with(extra)));
        let racks: Vec<_> = places(harness.apply([member("g", 4), group("g", 5)])).into_values().collect();
        assert_eq!(racks, ["r1", "r1", "r0", "r0", "r0"]);
    }
}

#[test]
fn the_annotations_are_ignored_outside_a_gang_and_where_kueue_has_placed_the_pods() {
    let admitted = rule("required").with(annotations(json!({"kueue.x-k8s.io/workload": "w"})));
    assert_eq!(counts(racks(&[1, 1]).apply(gang("g", 2, &admitted))), "r0:1 r1:1");
    assert_eq!(racks(&[]).apply([node("n", "1"), pod("p", "1").with(rule("required"))]).settle(), ["p@n"]);
}

#[test]
fn a_malformed_topology_gets_an_event_that_names_the_field_and_only_its_gang_waits() {
    let kueue = |key: &str, value: &str| annotations(json!({format!("kueue.x-k8s.io/podset-{key}"): value}));
    let nothing = || json!({});
    for (fields, first, complaint) in [
        (json!({"networkTopology": {"mode": "firm"}}), nothing(), "spec.networkTopology.mode is \"firm\""),
        (
            json!({"networkTopology": {"highestTierAllowed": "x"}}),
            nothing(),
            "spec.networkTopology.highestTierAllowed: invalid",
        ),
        (
            json!({"networkTopology": {"highestTierAllowed": 1, "highestTierName": "a"}}),
            nothing(),
            "highestTierName is set",
        ),
        (
            json!({"subGroupPolicy": [{"subGroupSize": -1}]}),
            nothing(),
            "spec.subGroupPolicy[0].subGroupSize is -1",
        ),
        (json!({"networkTopology": {}}), nothing(), "it also has a networkTopology"),
        (
            nothing(),
            annotations(json!({"volcano.sh/network-topology-highest-tier": "top"})),
            "highest-tier is \"top\"",
        ),
        (
            nothing(),
            kueue("required-topology", "zone"),
            "disagree on kueue.x-k8s.io/podset-required-topology",
        ),
        (nothing(), kueue("required-topology", ""), "podset-required-topology is empty"),
        (nothing(), rule("preferred"), "has both"),
        (nothing(), kueue("slice-size", "2"), "only one of"),
        (nothing(), rule("slice-required").with(kueue("slice-size", "0")), "podset-slice-size is \"0\""),
        (nothing(), kueue("slice-required-topology-constraints", "[]"), "is not supported"),
    ] {
        let mut objects = volcano_gang(2, fields);
        (objects[0], objects[1]) =
            (objects[0].take().with(rule("required")).with(first), objects[1].take().with(rule("required")));
        let mut harness = racks(&[3]);
        assert_eq!(harness.apply(objects).apply([pod("other", "1")]).settle().len(), 1);
        assert!(harness.messages()["g1"].contains(complaint), "{}", harness.messages()["g1"]);
        assert_eq!(harness.other_events(), ["InvalidPodGroup"; 2]);
    }
}
