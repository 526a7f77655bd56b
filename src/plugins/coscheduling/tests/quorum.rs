//! All or none: placing a quorum, the barrier, and repair.

use serde_json::{Value, json};

use super::{NOTHING, reserved, room_for};
use crate::io::IoError;
use crate::testing::gangs::*;
use crate::testing::{Harness, With, labels, node, on, pod, terminating};

fn too_big(number: usize) -> Value {
    pod(&format!("g{number}"), "99").with(joining(CURRENT, "g"))
}

#[test]
fn a_quorum_binds_even_if_the_rest_do_not_fit() {
    assert_eq!(room_for(3).apply([group("g", 3)]).apply(members("g", 6)).settle().len(), 3);
    assert_eq!(room_for(5).apply([group("g", 3)]).apply(members("g", 6)).settle().len(), 5);
}

#[test]
fn short_of_a_quorum_nothing_stays_reserved_and_every_member_is_told_why() {
    let mut harness = room_for(3);
    assert_eq!(harness.apply([group("g", 4)]).apply(members("g", 6)).settle(), NOTHING);
    assert_eq!((reserved(&harness), harness.conditions.len()), (0, 6));
    for write in &harness.conditions {
        assert_eq!(write.status.condition.reason.as_str(), "Unschedulable");
        assert_eq!(
            write.status.condition.message.as_str(),
            "PodGroup default/g reached 3 of 4 members; pod default/g3 did not fit: 0/1 nodes are available: 1 Insufficient cpu."
        );
    }
    assert_eq!(harness.advance(60).run().cycles, 1);
    assert_eq!(harness.apply([node("m", "1")]).settle().len(), 4);
}

#[test]
fn a_gang_is_rejected_exactly_when_its_untried_members_cannot_close_the_gap() {
    let mut harness = room_for(20);
    harness.apply([group("g", 10)]).apply(members("g", 9)).apply([too_big(9), member("g", 99)]);
    assert_eq!(harness.settle().len(), 10);

    let mut harness = room_for(20);
    harness.apply([group("g", 10)]).apply(members("g", 10)).apply([too_big(8)]);
    assert_eq!((harness.settle().len(), reserved(&harness)), (0, 0));
    assert!(harness.messages()["g0"].contains("reached 9 of 10 members; pod default/g8 did not fit"));
    assert_eq!(harness.delete(&too_big(8)).apply([member("g", 88)]).settle().len(), 10);
}

#[test]
fn a_member_beyond_the_quorum_binds_without_waiting() {
    let mut harness = room_for(9);
    harness.apply([group("g", 3)]).apply(members("g", 3).into_iter().map(|member| member.with(on("n"))));
    assert_eq!(harness.apply([member("g", 3)]).settle(), ["g3@n"]);
}

#[test]
fn terminating_members_never_count() {
    let mut harness = room_for(9);
    harness.apply([group("g", 2), member("g", 0).with(on("n")).with(terminating()), member("g", 1)]);
    assert_eq!(harness.settle(), NOTHING);
}

#[test]
fn both_of_volcanos_quorums_must_hold() {
    let task = |name: &str, role: &str, cpu: &str| {
        pod(name, cpu).with(joining(VOLCANO, "g")).with(labels(json!({"volcano.sh/task-spec": role})))
    };
    let bound = |roles: Value, server_cpu: &str| {
        let mut harness = room_for(3);
        harness.apply([group_of(VOLCANO, "g", 3).with(spec(json!({"minTaskMember": roles})))]);
        harness
            .apply(["a", "b", "c"].map(|name| task(name, "worker", "1")))
            .apply([task("ps", "ps", server_cpu)])
            .settle()
    };
    assert_eq!(bound(json!({"ps": 1, "worker": 2}), "9"), NOTHING);
    assert_eq!(bound(json!({"ps": 1, "worker": 2}), "1"), ["a@n", "b@n", "ps@n"]);
    assert_eq!(bound(json!({"ps": 2, "worker": 2}), "9"), ["a@n", "b@n", "c@n"]);
}

#[test]
fn of_two_interleaved_gangs_one_binds_and_the_other_holds_nothing() {
    let mut harness = room_for(4);
    harness.apply([group("a", 3), group("b", 3)]);
    harness.apply(
        (0..6).map(|number| pod(&format!("p{number}"), "1").with(joining(CURRENT, ["a", "b"][number % 2]))),
    );
    assert_eq!(harness.settle(), ["p0@n", "p2@n", "p4@n"]);
    assert_eq!(reserved(&harness), 3);
}

/// All members are reserved, and only the last has yet to finish prebind.
fn preparing(args: Value, group: Value, count: usize) -> Harness {
    let mut harness = coscheduling(args);
    harness
        .apply([node("n", "9"), group])
        .apply(members("g", count).into_iter().map(|member| member.with(with_prebind())))
        .run();
    for task in harness.pre_binds.drain(..count - 1).collect::<Vec<_>>() {
        harness.finish(task, Ok(()));
    }
    harness
}

#[test]
fn no_binding_is_sent_until_a_quorum_has_finished_prebind() {
    let mut harness = preparing(json!({}), group("g", 3), 3);
    assert_eq!(harness.settle(), NOTHING);
    let last = harness.pre_binds.remove(0);
    assert_eq!(harness.finish(last, Ok(())).settle().len(), 3);
}

#[test]
fn a_slow_member_that_the_quorum_does_not_need_holds_nobody_and_outlives_the_deadline() {
    let mut harness = preparing(json!({}), group("g", 2), 3);
    assert_eq!(harness.settle(), ["g0@n", "g1@n"]);
    let last = harness.advance(100).pre_binds.remove(0);
    assert_eq!(harness.finish(last, Ok(())).settle(), ["g2@n"]);
}

#[test]
fn whatever_makes_the_quorum_impossible_unreserves_all() {
    let failures: [fn(&mut Harness); 5] = [
        |harness| {
            let last = harness.pre_binds.remove(0);
            harness.finish(last, Err(IoError::new("no disk")));
        },
        |harness| _ = harness.delete(&member("g", 0)),
        |harness| _ = harness.apply([member("g", 0).with(joining(CURRENT, "another"))]),
        |harness| _ = harness.delete(&group("g", 3)).advance(60),
        |harness| {
            let last = harness.delete(&node("n", "9")).pre_binds.remove(0);
            harness.finish(last, Ok(()));
        },
    ];
    for (number, failure) in failures.into_iter().enumerate() {
        let mut harness = preparing(json!({}), group("g", 3), 3);
        failure(&mut harness);
        assert_eq!((reserved(&harness), harness.settle().len()), (0, 0), "failure {number}");
    }
}

#[test]
fn the_deadline_is_the_groups_else_the_args_else_a_minute() {
    for (of_group, of_args, seconds) in
        [(json!(10), 30, 10), (json!(0), 30, 30), (json!(null), 30, 30), (json!(null), 0, 60)]
    {
        let group = group("g", 2).with(spec(json!({"scheduleTimeoutSeconds": of_group})));
        let mut harness = preparing(json!({"permitWaitingTimeSeconds": of_args}), group, 2);
        assert_eq!(reserved(harness.advance(seconds - 1)), 2);
        assert_eq!(reserved(harness.advance(1)), 0);
    }
}

#[test]
fn a_member_whose_bind_failed_keeps_its_room_from_a_new_gang() {
    let mut harness = room_for(2);
    harness.apply([group("g", 2), group("new", 1)]).apply(members("g", 2)).run().apply([member("new", 0)]);
    harness.answer_bind(Ok(())).answer_bind(Err(IoError::answered(403, "no")));
    assert_eq!(harness.settle(), NOTHING);
    assert_eq!(harness.advance(1).settle(), ["g1@n"]);
}

#[test]
fn a_spare_member_takes_the_place_of_one_whose_bind_is_refused() {
    let mut harness = room_for(2);
    harness.apply([group("g", 2)]).apply(members("g", 3)).run();
    harness.answer_bind(Err(IoError::answered(403, "no"))).answer_bind(Ok(()));
    assert_eq!(harness.settle(), ["g2@n"]);
}

#[test]
fn members_that_keep_arriving_do_not_each_retry_a_large_gang() {
    let mut harness = room_for(0);
    harness.apply([group("g", 2)]).apply(members("g", 100)).run();
    for number in 100..200 {
        harness.apply([member("g", number)]).run();
    }
    assert_eq!(harness.events.len(), 100);
    assert_eq!(harness.advance(1).run().messages().len(), 200);
}

#[test]
fn a_half_bound_gang_is_repaired_first_after_a_restart_in_any_order() {
    let mut objects = vec![
        node("n", "2"),
        group("older", 1).with(created(1)),
        member("older", 0),
        member("g", 1),
        group("g", 2).with(created(9)),
        member("g", 0).with(on("n")),
    ];
    for _ in 0..objects.len() {
        assert_eq!(unsynced(json!({})).apply(objects.clone()).end_lists().settle(), ["g1@n"]);
        objects.rotate_left(1);
    }
}

#[test]
fn freed_room_goes_to_the_broken_gang_even_during_its_back_off() {
    let mut harness = room_for(2);
    let other = pod("other", "1").with(on("n"));
    harness.apply([group("g", 2), member("g", 0).with(on("n")), other.clone(), member("g", 1)]).run();
    assert_eq!(harness.apply([group("new", 1), member("new", 0)]).delete(&other).settle(), ["g1@n"]);
}

#[test]
fn a_gang_wakes_for_room_that_would_be_no_news_to_one_member() {
    let (mut harness, there) = (room_for(2), pod("there", "1").with(on("n")));
    assert_eq!(harness.apply([there.clone(), group("g", 2)]).apply(members("g", 2)).settle(), NOTHING);
    assert_eq!(harness.delete(&there).settle().len(), 2);
}

#[test]
fn a_gang_wakes_when_the_empty_zone_that_skewed_its_members_is_gone() {
    let rule = json!({"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "a"}}});
    let spreading = labels(json!({"app": "a"})).with(spec(json!({"topologySpreadConstraints": [rule]})));
    let [roomy, tiny] = [("roomy", "4"), ("tiny", "100m")]
        .map(|(name, cpu)| node(name, cpu).with(labels(json!({"zone": name}))));
    let mut harness = coscheduling(json!({}));
    harness.apply([roomy, tiny.clone(), group("g", 2)]);
    assert_eq!(
        harness.apply(members("g", 2).into_iter().map(|pod| pod.with(spreading.clone()))).settle(),
        NOTHING
    );
    assert_eq!(harness.delete(&tiny).settle().len(), 2);
}
