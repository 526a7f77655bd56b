//! Work that its queue keeps waiting, what it is told, and what lets it go on.

use super::*;
use crate::testing::{labels, priority, terminating};

fn child(name: &str, parent: &str) -> Value {
    queue(name, json!({"parent": parent}))
}

#[test]
fn a_queue_that_takes_no_work_says_why_and_affects_no_other() {
    let closed = |name| plain(name).with(json!({"status": {"state": "Closed"}}));
    let cases = [
        (vec![], "Queue a not found"),
        (vec![closed("a")], "Queue a is Closed"),
        (vec![closed("top"), child("a", "top")], "Queue top is Closed"),
        (vec![plain("a"), child("below", "a")], "Queue a has child queues"),
        (vec![child("a", "missing")], "Queue a has no path to root"),
        (vec![child("a", "a")], "Queue a has no path to root"),
        (vec![child("a", "x"), child("x", "y"), child("y", "x")], "Queue a has no path to root"),
        (
            vec![queue("a", json!({"capability": {"cpu": "lots"}}))],
            "Queue a is malformed: spec.capability.cpu",
        ),
        (vec![queue("a", json!({"affinity": {"nodeGroupAffinity": {}}}))], "Queue a has an affinity"),
    ];
    for (queues, message) in cases {
        let mut world = cluster(8, queues.clone());
        world.put([plain("b")]).put(wanting("a", 1)).put(wanting("b", 1)).wait(1);
        assert!(world.message_of("a-0").starts_with(message), "{message}: {}", world.message_of("a-0"));
        assert_eq!((bound(&world, "a"), bound(&world, "b")), (0, 1));
        queues.iter().for_each(|queue| world.store.delete(queue));
        assert_eq!(bound(world.put([plain("a")]).wait(1), "a"), 1, "{message}");
    }
}

#[test]
fn a_closed_queue_still_repairs_a_running_gang() {
    let mut world = cluster(8, [plain("a")]);
    let members = gang("g", 2, within("a"));
    world.put(members.clone()).wait(1).store.patch(&plain("a"), json!({"status": {"state": "Closed"}}));
    world.wait(1).store.delete(&members[0]);
    assert_eq!(bound(world.wait(1).put([members[0].clone()]).wait(2), "g"), 2);
}

#[test]
fn room_under_a_limit_wakes_work_at_once_but_only_when_the_pod_has_gone() {
    let top = limited("top", 2);
    let mut world = cluster(8, [top, child("a", "top"), child("b", "top")]);
    let of_a =
        running("a", 2).into_iter().map(|it| it.with(labels(json!({"volcano.sh/preemptable": "false"}))));
    let of_a: Vec<Value> = of_a.collect();
    world.put(of_a.clone()).put(wanting("b", 3)).wait(30).store.patch(&of_a[0], terminating());
    assert_eq!(bound(world.wait(30), "b"), 0);
    of_a.iter().for_each(|pod| world.store.delete(pod));
    assert_eq!(bound(world.settle(), "b"), 2);
    assert_eq!(bound(world.put([limited("top", 3)]).settle(), "b"), 3);
}

#[test]
fn a_share_of_a_parents_limit_is_reclaimed_though_nodes_are_idle() {
    let mut world = cluster(50, [limited("top", 4), child("a", "top"), child("b", "top")]);
    let of_a = running("a", 4);
    world.put(of_a.clone()).put(wanting("b", 4));
    keep_wanting(&mut world, &of_a, 12);
    assert_eq!((evicted(&world).len(), bound(&world, "a"), bound(&world, "b")), (2, 2, 2));
}

#[test]
fn a_pod_preempts_in_its_queue_to_get_under_the_limit() {
    let mut world = cluster(8, [limited("a", 2)]);
    world.put(running("a", 2)).put(pods("urgent", 1, 1, within("a").with(priority(9)))).wait(30);
    assert_eq!((bound(&world, "a"), bound(&world, "urgent")), (1, 1));
}

#[test]
fn only_a_limit_that_more_nodes_would_raise_is_shown_to_autoscalers() {
    let guaranteed = queue("a", json!({"guarantee": {"resource": {"cpu": 7}}}));
    let mut world = cluster(8, [guaranteed, plain("b")]);
    world.put(wanting("b", 2)).wait(1);
    assert_eq!(world.pod("b-1")["status"]["conditions"][0]["reason"], "Unschedulable");
    assert_eq!(bound(world.put([node("m", "1")]).wait(1), "b"), 2);
}

#[test]
fn first_in_first_out_stops_at_work_that_does_not_fit() {
    for (strategy, small) in [("traverse", 1), ("FIFO", 0)] {
        let mut world = cluster(4, [queue("a", json!({"dequeueStrategy": strategy}))]);
        world.put(running("a", 1)).put(pods("big", 1, 4, within("a").with(created(0)))).wait(1);
        assert_eq!(
            bound(world.put(pods("small", 1, 1, within("a").with(created(1)))).wait(1), "small"),
            small
        );
        world.store.delete(&pod("big-0", "4"));
        assert_eq!(bound(world.wait(1), "small"), 1);
    }
}

#[test]
fn shielded_pods_and_their_gangs_are_never_reclaimed() {
    let shields = [
        annotations(json!({"volcano.sh/preemptable": "false"})),
        labels(json!({"volcano.sh/preemptable": "false"})),
        priority(2_000_000_000),
    ];
    for (shield, left) in shields.into_iter().map(|it| (it, 4)).chain([(json!({}), 0)]) {
        let mut members = gang("g", 4, within("a").with(on("n")));
        members[2] = members[2].take().with(shield);
        let mut world = cluster(4, [plain("a"), plain("b")]);
        assert_eq!(bound(world.put(members).put(wanting("b", 1)).wait(30), "g"), left);
    }
}

#[test]
fn reclaim_takes_first_from_the_queue_of_lower_priority_and_never_below_a_guarantee() {
    let guaranteed = queue("c", json!({"priority": -5, "guarantee": {"resource": {"cpu": 1}}}));
    let mut world =
        cluster(10, [queue("a", json!({"priority": 5})), plain("b"), guaranteed, deserving("d", 1)]);
    world.put(running("a", 4)).put(running("b", 4)).put(pods("c", 1, 2, within("c").with(on("n"))));
    world.put(wanting("d", 1)).wait(30);
    assert_eq!(["a", "b", "c", "d"].map(|it| bound(&world, it)), [4, 3, 1, 1]);
}

#[test]
fn a_borrowers_hold_does_not_keep_out_work_within_its_share() {
    let mut world = cluster(8, [plain("a"), plain("b"), pod("other", "1").with(on("n"))]);
    world.put(gang("g", 8, within("a").with(created(0)))).wait(400);
    assert!(world.message_of("g-0").contains("Room is held"), "{}", world.message_of("g-0"));
    world
        .put(pods("a", 1, 1, within("a").with(created(400))))
        .put(pods("b", 1, 1, within("b").with(created(400))))
        .wait(1);
    assert_eq!((bound(&world, "a"), bound(&world, "b")), (0, 1));
}

#[test]
fn without_the_plugin_a_group_that_names_a_queue_is_told_what_to_enable() {
    let mut world =
        World::new(&config(json!({"plugins": {"multiPoint": {"enabled": [{"name": "Coscheduling"}]}}})), 1);
    world
        .put([node("n", "8"), volcano_group("g", "a", 1), pod("p", "1").with(joining(VOLCANO, "g"))])
        .wait(1);
    assert!(world.message_of("p").contains("Queues"), "{}", world.message_of("p"));
}

#[test]
fn one_kind_serves_without_the_other_being_installed() {
    let mut world = cluster(8, [limited("a", 1)]);
    world.absent = vec!["elasticquotas"];
    assert_eq!(bound(world.put(wanting("a", 2)).wait(1), "a"), 1);
}
