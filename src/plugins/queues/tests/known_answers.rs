//! Shares, limits, reclaim, past use and backfill, on cases that can be worked out by hand.

use super::*;
use crate::testing::priority;

/// Each queue wants so many pods. It is to have this share, and get it.
#[track_caller]
fn assert_split(cpu: u32, queues: impl IntoIterator<Item = Value>, expected: &[(&str, usize, usize)]) {
    let mut world = cluster(cpu, queues);
    world.put(expected.iter().flat_map(|(queue, wanted, _)| wanting(queue, *wanted))).wait(600);
    for (queue, _, part) in expected {
        assert_eq!(
            (bound(&world, &format!("{queue}-")), share(&mut world, queue)),
            (*part, *part as f64),
            "{queue}"
        );
    }
    assert_eq!(evicted(&world), [""; 0]);
}

fn weighing(name: &str, weight: u32) -> Value {
    queue(name, json!({"weight": weight}))
}

#[test]
fn weights_split_the_cluster() {
    assert_split(8, [weighing("a", 3), plain("b")], &[("a", 8, 6), ("b", 8, 2)]);
}

#[test]
fn what_one_queue_does_not_want_is_split_again() {
    assert_split(14, [plain("a"), plain("b"), weighing("c", 2)], &[("a", 2, 2), ("b", 14, 4), ("c", 14, 8)]);
}

#[test]
fn work_that_matches_no_node_is_no_demand() {
    let nowhere = within("b").with(spec(json!({"nodeSelector": {"no": "such"}})));
    let mut world = cluster(8, [plain("a"), weighing("b", 9)]);
    world.put(pods("b", 8, 1, nowhere)).put(wanting("a", 8)).wait(5);
    assert_eq!((bound(&world, "a"), share(&mut world, "a")), (8, 8.0));
}

#[test]
fn what_nobody_deserves_goes_by_weight() {
    assert_split(12, [deserving("a", 6), deserving("b", 2)], &[("a", 12, 8), ("b", 12, 4)]);
}

#[test]
fn floors_act_as_weights_when_supply_is_short() {
    assert_split(8, [deserving("a", 12), deserving("b", 4)], &[("a", 8, 6), ("b", 8, 2)]);
}

#[test]
fn an_idle_guarantee_is_not_lent() {
    let guaranteed = queue("a", json!({"guarantee": {"resource": {"cpu": 3}}}));
    assert_split(8, [guaranteed, plain("b")], &[("b", 8, 5)]);
}

#[test]
fn a_quorum_is_checked_whole_against_the_limit() {
    let mut world = cluster(8, [limited("a", 4)]);
    world.put(gang("g", 5, within("a"))).wait(1).put(wanting("a", 6)).wait(600);
    assert_eq!((bound(&world, "g"), bound(&world, "a")), (0, 4));
    assert_eq!(world.message_of("a-5"), "Queue a is at its limit: cpu 4 used + 1 wanted > 4");
    assert_eq!(world.pod("g-0")["status"]["conditions"][0]["reason"], "WaitingForQueue");
}

#[test]
fn a_parents_share_is_split_between_its_children() {
    let child = |name, weight: u32| queue(name, json!({"parent": "x", "weight": weight}));
    assert_split(
        12,
        [plain("x"), child("x1", 1), child("x2", 2), plain("y")],
        &[("x1", 12, 2), ("x2", 12, 4), ("y", 12, 6)],
    );
}

fn a_has_it_all(a: Value, args: Value) -> World {
    let of_a = pods("a", 8, 1, within("a").with(on("n")).with(priority(100)));
    let mut world = cluster_with(args, 8, [a, plain("b")]);
    world.put(of_a.clone()).put(wanting("b", 8));
    keep_wanting(&mut world, &of_a, 12);
    world
}

#[test]
fn a_share_is_reclaimed_whatever_the_priorities_and_stays_so() {
    let world = a_has_it_all(plain("a"), json!({}));
    assert_eq!((evicted(&world).len(), bound(&world, "a"), bound(&world, "b")), (4, 4, 4));
}

#[test]
fn nothing_is_taken_from_a_queue_that_is_not_reclaimable_or_with_reclaim_off() {
    for (a, args) in [(json!({"reclaimable": false}), json!({})), (json!({}), json!({"reclaim": false}))] {
        let world = a_has_it_all(queue("a", a), args);
        assert_eq!((evicted(&world).len(), bound(&world, "b")), (0, 0));
    }
}

#[test]
fn the_younger_gang_is_taken_whole() {
    for (older, younger) in [("g", "h"), ("h", "g")] {
        let mut world = cluster(8, [plain("a"), plain("b")]);
        world.wait(100).put(gang(older, 4, within("a").with(started(10)))).put(gang(
            younger,
            4,
            within("a").with(started(20)),
        ));
        world.put(wanting("b", 2)).wait(600);
        assert_eq!((bound(&world, older), bound(&world, younger), bound(&world, "b")), (4, 0, 2));
    }
}

#[test]
fn a_gang_larger_than_its_share_reclaims_nothing() {
    let mut world = cluster(8, [plain("a"), plain("b")]);
    world.put(running("a", 8)).put(gang("g", 6, within("b"))).wait(600);
    assert_eq!(evicted(&world), [""; 0]);
}

#[test]
fn shares_that_pods_cannot_meet_exactly_do_not_thrash() {
    let of_a = pods("a", 5, 2, within("a").with(on("n")));
    let mut world = cluster(11, [deserving("a", 5), deserving("b", 5)]);
    world.put(of_a.clone()).put(pods("b", 5, 2, within("b")));
    keep_wanting(&mut world, &of_a, 12);
    assert_eq!((evicted(&world).len(), bound(&world, "a"), bound(&world, "b")), (2, 3, 2));
}

#[test]
fn the_last_victim_may_take_a_queue_below_its_share() {
    let of_a = pods("a", 1, 4, within("a").with(on("n")));
    let mut world = cluster(8, [deserving("a", 3), deserving("b", 5)]);
    world.put(of_a.clone()).put(running("b", 1)).put(pods("big", 1, 4, within("b")));
    keep_wanting(&mut world, &of_a, 12);
    assert_eq!((evicted(&world), bound(&world, "a"), bound(&world, "big")), (vec!["a-0"], 0, 1));
}

#[test]
fn priority_preempts_only_in_the_pods_own_queue() {
    let mut world = cluster(8, [plain("a"), plain("b")]);
    world.put(pods("a", 4, 1, within("a").with(on("n")).with(priority(-5)))).put(running("b", 4));
    world.put(pods("urgent", 1, 1, within("b").with(priority(100)))).wait(600);
    assert_eq!((bound(&world, "a"), bound(&world, "b"), bound(&world, "urgent")), (4, 3, 1));
}

#[test]
fn the_sum_of_the_quotas_min_is_no_limit() {
    let mut world = cluster(8, [quota("default", 2, 6)]);
    world.put(pods("p", 8, 1, json!({}))).wait(5);
    assert_eq!(bound(&world, "p"), 6);
    assert_eq!(
        world.message_of("p-7"),
        "ElasticQuota default/quota is at its limit: cpu 6 used + 1 wanted > 6"
    );
}

#[test]
fn a_quotas_min_is_given_back() {
    let mut world = cluster(5, [quota("first", 4, 5), quota("second", 1, 5)]);
    world
        .put(pods("a", 5, 1, in_namespace("first").with(on("n"))))
        .put(pods("b", 1, 1, in_namespace("second")))
        .wait(600);
    assert_eq!((evicted(&world).len(), bound(&world, "b")), (1, 1));
}

#[test]
fn a_group_within_its_share_is_admitted_to_a_full_cluster() {
    for (cpu, phase) in [(4, "Inqueue"), (6, "Pending")] {
        let group = volcano_group("g", "b", 4).with(spec(json!({"minResources": {"cpu": cpu}})));
        let mut world = cluster(8, [plain("a"), plain("b")]);
        world.put(running("a", 8)).wait(1).put([group.clone()]).wait(5);
        assert_eq!(world.store.get(&group).unwrap()["status"]["phase"], phase);
    }
}

#[test]
fn among_borrowers_the_one_that_has_used_less_goes_first() {
    for (half_life, past_use, first) in [(3600, 0.25, "h"), (0, 0.0, "g")] {
        let mut world = cluster_with(json!({"usageHalfLifeSeconds": half_life}), 8, [plain("a"), plain("b")]);
        let (of_a, other) =
            (pods("a", 1, 8, within("a").with(on("n"))).remove(0), pod("other", "8").with(on("n")));
        world.put([of_a.clone()]).wait(3600).store.delete(&of_a);
        world.put([other.clone()]).put(gang("g", 8, within("a").with(created(3600)))).wait(10);
        world.put(gang("h", 8, within("b").with(created(3610)))).wait(3590);
        let of_queue = world.core().overview().queues.into_iter().find(|it| *it.name == *"a").unwrap();
        assert!((of_queue.past_use - past_use).abs() < 1e-3, "{}", of_queue.past_use);
        world.store.delete(&other);
        assert_eq!(bound(world.wait(5), first), 8);
    }
}

#[test]
fn only_work_that_ends_in_time_may_use_held_room() {
    let limit = |seconds: Option<u64>| spec(json!({"activeDeadlineSeconds": seconds}));
    for (busy_for, expected) in [(Some(900), [1, 0, 0]), (None, [0; 3])] {
        let mut world = cluster(4, [node("m", "4"), pod("busy", "4").with(started(0)).with(limit(busy_for))]);
        world.put(gang("g", 8, created(0))).wait(300);
        for (name, seconds) in [("short", Some(60)), ("long", Some(3600)), ("endless", None)] {
            world.put([pod(name, "1").with(limit(seconds)).with(created(300))]);
        }
        world.wait(5);
        assert_eq!(["short", "long", "endless"].map(|name| bound(&world, name)), expected);
        let message = world.message_of("g-0");
        assert_eq!(
            message.ends_with("It is expected to start by 1970-01-01T00:15:00Z."),
            busy_for.is_some(),
            "{message}"
        );
    }
}
