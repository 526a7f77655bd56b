//! Holding room for a gang that has waited long.

use serde_json::json;

use super::making_room::{filler, full};
use super::{NOTHING, room_for};
use crate::config::ALL_PLUGINS;
use crate::testing::gangs::*;
use crate::testing::volumes::{inline, local_storage, mounting};
use crate::testing::{Harness, With, World, node, on, pod, priority};

/// Each time a pod ends, a new one takes its place if it can. Returns how many of the gang were bound.
fn churn(harness: &mut Harness, from: u64) -> usize {
    let mut of_gang = 0;
    for name in ["a", "b", "c"] {
        harness.apply([pod(&format!("after-{name}"), "1").with(created(from))]).delete(&pod(name, "1"));
        of_gang += harness.settle().iter().filter(|bound| bound.starts_with('g')).count();
    }
    of_gang
}

#[test]
fn a_gang_that_has_waited_long_gets_freed_room_held_for_it() {
    for (args, waited, bound) in
        [(json!({}), 299, 0), (json!({}), 300, 2), (json!({"holdAfterSeconds": 0}), 900, 0)]
    {
        let mut harness = full(args);
        harness.apply([group("g", 2)]).apply(members("g", 2)).run().advance(waited).run();
        assert_eq!(churn(&mut harness, waited), bound);
        assert_eq!(harness.other_events().len(), bound / 2);
        assert!(harness.conditions.iter().all(|write| write.status.nominated_node.is_none()));
    }
}

fn holding() -> Harness {
    let mut harness = full(json!({"holdAfterSeconds": 30}));
    harness
        .advance(10)
        .apply([group("g", 3)])
        .apply(members("g", 3))
        .run()
        .advance(30)
        .delete(&pod("a", "1"));
    assert_eq!(harness.other_events(), ["CapacityHeld"]);
    harness
}

#[test]
fn a_hold_yields_to_higher_priority_and_to_earlier_work() {
    assert_eq!(
        holding().apply([pod("later", "1"), pod("lowly", "1").with(priority(-1)).with(created(1))]).settle(),
        NOTHING
    );
    assert_eq!(holding().apply([pod("higher", "1").with(priority(1))]).settle(), ["higher@a"]);
    assert_eq!(holding().apply([pod("earlier", "1").with(created(1))]).settle(), ["earlier@a"]);
}

#[test]
fn a_hold_ends_when_the_gang_can_no_longer_fit() {
    let mut harness = holding();
    harness.apply([pod("later", "1")]).run();
    assert_eq!(harness.delete(&node("c", "1")).settle(), ["later@a"]);
    assert_eq!(harness.other_events(), ["CapacityHeld", "CapacityReleased"]);

    let mut harness = holding();
    harness.apply([pod("later", "1")]).run();
    assert_eq!(harness.delete(&member("g", 1)).settle(), ["later@a"]);
    assert_eq!(harness.other_events(), ["CapacityHeld", "CapacityReleased"]);
}

#[test]
fn a_hold_never_keeps_a_running_gang_from_replacing_a_member() {
    let mut harness = room_for(2);
    harness
        .apply([group("running", 2), group("g", 2)])
        .apply(members("running", 2).into_iter().map(|member| member.with(on("n"))));
    harness.advance(1).apply(members("g", 2)).run().advance(300).run().delete(&member("running", 0));
    assert_eq!(harness.apply([member("running", 9)]).settle(), ["running9@n"]);
}

#[test]
fn a_gang_that_could_fit_only_in_a_daemon_sets_place_holds_nothing() {
    let mut harness = full(json!({}));
    harness
        .apply([filler("a", "a")
            .with(json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "name": "d"}]}}))]);
    harness.apply([group("g", 3)]).apply(members("g", 3)).run().advance(900).run();
    assert_eq!((harness.other_events(), harness.room_kept_for("g0")), (vec![], None));
}

#[test]
fn two_gangs_that_both_hold_do_not_block_each_other() {
    let mut harness = full(json!({}));
    harness
        .apply([group("g", 2), group("h", 2)])
        .apply(members("g", 2))
        .run()
        .advance(1)
        .apply(members("h", 2))
        .run();
    harness.advance(300).run().delete(&pod("a", "1")).run().delete(&pod("c", "1"));
    assert!(
        matches!(&harness.settle()[..], [first, second] if first.starts_with('g') && second.starts_with('g'))
    );
}

#[test]
fn a_hold_counts_only_on_pods_that_can_end() {
    for (kind, is_held) in [("ReplicaSet", false), ("StatefulSet", false), ("Job", true)] {
        let mut harness = full(json!({}));
        harness
            .apply([filler("a", "a").with(owned_by(kind, "owner")), group("g", 3)])
            .apply(members("g", 3))
            .run()
            .advance(300)
            .run();
        assert_eq!(harness.room_kept_for("g0").is_some(), is_held, "{kind}");
        assert_eq!(harness.delete(&pod("b", "1")).apply([pod("later", "1")]).settle().is_empty(), is_held);
    }
}

#[test]
fn a_hold_that_gains_nothing_moves_to_where_pods_do_end() {
    let mut harness = coscheduling(json!({}));
    harness.apply([
        node("slow", "4"),
        node("fast", "4"),
        pod("stays", "1").with(on("slow")).with(created(0)),
    ]);
    harness.apply([
        pod("first", "4").with(on("fast")),
        group("g", 1),
        pod("g0", "4").with(joining(CURRENT, "g")),
    ]);
    assert_eq!(harness.run().advance(300).run().room_kept_for("g0"), Some("slow"));
    harness
        .advance(100)
        .apply([pod("second", "4").with(on("fast")).with(created(400))])
        .delete(&pod("first", "4"));
    assert_eq!(harness.run().advance(200).run().room_kept_for("g0"), Some("fast"));
    assert_eq!(harness.apply([pod("small", "1").with(created(600))]).settle(), ["small@slow"]);
}

#[test]
fn pods_that_free_too_little_cost_no_attempt_and_no_write() {
    let mut harness = coscheduling(json!({"holdAfterSeconds": 1}));
    let small = |number: usize| pod(&format!("small{number}"), "100m").with(on(&format!("n{number}")));
    for number in 0..8 {
        let name = format!("n{number}");
        harness.apply([node(&name, "8"), pod(&name, "6").with(on(&name)), small(number)]);
    }
    for name in ["g", "h", "i"] {
        harness
            .apply([group(name, 4)])
            .apply((0..4).map(|it| pod(&format!("{name}{it}"), "8").with(joining(CURRENT, name))));
    }
    (0..3).for_each(|_| _ = harness.run().advance(2));
    let before = (harness.run().cycles, harness.events.len());
    (0..8).for_each(|number| _ = harness.delete(&small(number)).advance(1).run());
    assert_eq!((harness.cycles, harness.events.len()), before);
    assert!(harness.room_kept_for("g0").is_some());
}

#[test]
fn held_and_nominated_room_covers_local_volumes() {
    for (rank, wait) in [(0, 301), (9, 1)] {
        let disk = mounting([inline("ssd", 60)]);
        let mut world = World::new(ALL_PLUGINS, 1);
        let lingering = pod("old", "2").with(on("n")).with(json!({"metadata": {"finalizers": ["slow"]}}));
        let group = group("g", 1).with(json!({"metadata": {"namespace": "default"}}));
        world.intercept = Box::new(|request, _| {
            (request.method == http::Method::DELETE).then(|| Ok(b"{}".to_vec().into()))
        });
        world.put([node("n", "2"), local_storage("n", &[("ssd", 100)], &[]), lingering.clone(), group]);
        world.put([member("g", 0).with(disk.clone()).with(priority(rank))]).wait(wait);
        world.put([pod("thief", "0").with(disk).with(created(wait))]).wait(1);
        assert_eq!(world.node_of("thief"), None);
        world.store.delete(&lingering);
        assert_eq!(world.wait(15).node_of("g0"), Some("n"));
    }
}

#[test]
fn a_large_lone_pod_is_not_starved_by_small_ones() {
    for (args, gets_the_node) in [(json!({}), true), (json!({"holdAfterSeconds": 0}), false)] {
        let mut harness = coscheduling(args);
        harness.apply([node("n", "3")]).apply(["a", "b", "c"].map(|name| pod(name, "1").with(on("n"))));
        harness.apply([pod("giant", "3").with(created(0))]).run().advance(300).run();
        assert_eq!(churn(&mut harness, 300), usize::from(gets_the_node));
    }
}

#[test]
fn a_hold_prefers_the_node_that_comes_free_soonest() {
    let ending = |name: &str, cpu, seconds: u64| {
        pod(name, cpu).with(on(name)).with(created(0)).with(spec(json!({"activeDeadlineSeconds": seconds})))
    };
    let mut harness = coscheduling(json!({}));
    harness.apply(["late", "soon", "unknown"].map(|name| node(name, "4")));
    harness.apply([
        ending("late", "1", 9_000),
        ending("soon", "4", 600),
        pod("unknown", "1").with(on("unknown")),
    ]);
    harness.apply([group("g", 1), pod("g0", "4").with(joining(CURRENT, "g"))]);
    assert_eq!(harness.run().advance(300).run().room_kept_for("g0"), Some("soon"));
}

#[test]
fn with_a_limit_on_holds_the_next_gang_gets_one_when_the_first_has_started() {
    let mut harness = full(json!({"nodesPerHold": 100}));
    for (name, since) in [("g", 0), ("h", 1)] {
        harness.apply([group(name, 1), member(name, 0).with(created(since))]);
    }
    let held = |harness: &Harness| ["g0", "h0"].map(|pod| harness.room_kept_for(pod).is_some());
    assert_eq!(held(harness.run().advance(301).run()), [true, false]);
    assert_eq!(harness.delete(&pod("a", "1")).settle(), ["g0@a"]);
    assert_eq!(held(harness.advance(300).run()), [false, true]);
}

#[test]
fn a_short_pod_passes_only_those_that_came_within_its_head_start() {
    for (later_by, first) in [(500, "short@a"), (700, "long@a")] {
        let mut harness = full(json!({"headStartSeconds": 1_000}));
        let short = pod("short", "1").with(spec(json!({"activeDeadlineSeconds": 400})));
        harness
            .advance(5_000)
            .apply([pod("long", "1")])
            .run()
            .advance(later_by)
            .apply([short])
            .run()
            .advance(10);
        assert_eq!(harness.delete(&pod("a", "1")).settle(), [first]);
    }
}
