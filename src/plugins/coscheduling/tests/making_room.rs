//! Evicting for a gang, and holding room for one.

use serde_json::{Value, json};

use super::{NOTHING, reserved, room_for};
use crate::io::IoError;
use crate::testing::gangs::*;
use crate::testing::{Harness, With, node, on, pod, priority};

fn filler(name: &str, node: &str) -> Value {
    pod(name, "1").with(on(node))
}

/// Three one-CPU nodes, each holding a pod of priority 0 that is named after it.
fn full(args: Value) -> Harness {
    let mut harness = coscheduling(args);
    harness.apply(["a", "b", "c"].into_iter().flat_map(|name| [node(name, "1"), filler(name, name)]));
    harness
}

fn urgent_gang(size: usize) -> Vec<Value> {
    members("g", size)
        .into_iter()
        .map(|member| member.with(priority(9)))
        .chain([group("g", size as i64)])
        .collect()
}

#[test]
fn nobody_is_evicted_unless_the_whole_quorum_then_fits() {
    let mut harness = full(json!({}));
    assert_eq!(harness.apply(urgent_gang(4)).evict(), NOTHING);
    assert_eq!((reserved(&harness), harness.room_kept_for("g0")), (3, None));
    assert_eq!(harness.apply([node("d", "1")]).evict(), ["a", "b", "c"]);
}

#[test]
fn the_room_is_kept_for_the_gang_while_its_victims_leave_one_by_one() {
    let mut harness = full(json!({}));
    let victims = harness.apply(urgent_gang(2)).evict();
    assert_eq!(victims.len(), 2);
    assert!(harness.conditions.iter().all(|write| write.status.nominated_node.is_some()));
    let rival = pod("rival", "1").with(spec(json!({"priority": 9, "preemptionPolicy": "Never"})));
    harness.delete(&pod(&victims[0], "1")).apply([rival]).advance(300);
    assert_eq!((harness.settle(), harness.evict()), (vec![], vec![]));
    assert_eq!(harness.delete(&pod(&victims[1], "1")).settle().len(), 2);
}

#[test]
fn a_resource_gap_allows_preemption_only_if_evictions_could_close_it() {
    for (cpu, victims) in [(2, 2), (3, 2), (4, 0)] {
        let mut harness = full(json!({}));
        harness
            .apply(urgent_gang(2))
            .apply([group("g", 2).with(spec(json!({"minResources": {"cpu": cpu}})))]);
        assert_eq!(harness.evict().len(), victims);
    }
}

#[test]
fn victims_that_break_no_gang_are_preferred_even_at_higher_priority() {
    let mut harness = coscheduling(json!({}));
    harness
        .apply(["a", "b", "c", "d"].map(|name| node(name, "1")))
        .apply([group("t", 2), filler("loner", "d").with(priority(5))]);
    harness
        .apply(["a", "b", "c"].into_iter().zip(members("t", 3)).map(|(node, member)| member.with(on(node))));
    let victims = harness.apply(urgent_gang(2)).evict();
    assert!(
        matches!(&victims[..], [loner, spare] if loner == "loner" && spare.starts_with('t')),
        "{victims:?}"
    );
}

#[test]
fn a_gang_that_is_deleted_gives_up_the_room_made_for_it() {
    let mut harness = full(json!({}));
    for victim in harness.apply(urgent_gang(3)).evict().iter().take(2) {
        harness.delete(&pod(victim, "1"));
    }
    assert_eq!(harness.apply([pod("small", "1")]).settle(), NOTHING);
    assert_eq!(harness.delete(&group("g", 3)).settle().len(), 1);
}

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
fn a_members_eviction_leaves_the_room_of_its_lower_ranking_siblings_alone() {
    let mut harness = room_for(2);
    harness.apply([
        pod("victim", "2").with(on("n")),
        group("g", 2),
        member("g", 0).with(priority(9)),
        member("g", 1).with(priority(5)),
    ]);
    harness.scheduler.decide();
    assert_eq!((harness.room_kept_for("g0"), harness.room_kept_for("g1")), (Some("n"), Some("n")));
}

#[test]
fn a_gang_whose_evictions_are_refused_serves_its_back_off() {
    let mut harness = room_for(2);
    let eviction =
        harness.apply([pod("victim", "2").with(on("n"))]).apply(urgent_gang(2)).run().evictions.remove(0);
    assert_eq!(harness.finish(eviction, Err(IoError::answered(403, "no"))).evict(), NOTHING);
    assert_eq!(harness.advance(1).evict(), ["victim"]);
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
