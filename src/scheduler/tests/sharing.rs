use serde_json::{Value, json};

use super::NOTHING;
use crate::io::IoError;
use crate::model::{Kind, WatchEvent};
use crate::testing::{Harness, With, node, on, pod};

/// After this many seconds, only its nomination keeps room for another scheduler's pod.
const UNTIL_DORMANT: u64 = 16;

fn foreign(name: &str, cpu: &str) -> Value {
    pod(name, cpu).with(json!({"spec": {"schedulerName": "other"}}))
}

fn nominated(node: Option<&str>) -> Value {
    json!({"status": {"nominatedNodeName": node}})
}

fn priority(value: i32) -> Value {
    json!({"spec": {"priority": value, "preemptionPolicy": "Never"}})
}

/// The binds of `a` and `b` to the node `n` are waiting for their turn.
fn with_binds_queued(cpu: &str) -> Harness {
    let mut harness = Harness::new();
    harness.apply([node("n", cpu), pod("a", "1").with(priority(1)), pod("b", "1")]);
    while harness.scheduler.decide() {}
    harness
}

#[test]
fn another_schedulers_nomination_keeps_room_from_all_but_higher_priorities() {
    let mut harness = Harness::new();
    harness.apply([node("n", "2"), foreign("theirs", "2").with(nominated(Some("n"))), pod("equal", "1")]);
    harness.advance(UNTIL_DORMANT);
    assert_eq!(harness.settle(), NOTHING);
    assert_eq!(harness.apply([pod("higher", "1").with(priority(1))]).settle(), ["higher@n"]);
    assert!(harness.conditions.iter().all(|write| write.pod.name() != "theirs"));
}

#[test]
fn the_room_comes_free_however_the_nomination_ends() {
    let endings: [fn(&mut Harness); 4] = [
        |harness| _ = harness.apply([foreign("theirs", "1")]),
        |harness| _ = harness.apply([foreign("theirs", "1").with(on("elsewhere"))]),
        |harness| _ = harness.delete(&foreign("theirs", "1")),
        |harness| {
            harness.watch(WatchEvent::ListStarted(Kind::Pod));
            harness.apply([pod("ours", "1")]).watch(WatchEvent::ListEnded(Kind::Pod));
        },
    ];
    for end in endings {
        let mut harness = Harness::new();
        harness.apply([node("n", "1"), foreign("theirs", "1").with(nominated(Some("n"))), pod("ours", "1")]);
        harness.advance(UNTIL_DORMANT);
        assert_eq!(harness.settle(), NOTHING);
        end(&mut harness);
        assert_eq!(harness.settle(), ["ours@n"]);
    }
}

#[test]
fn a_standby_follows_the_leaders_nominations() {
    let mut harness = Harness::new();
    harness.scheduler.is_standby = true;
    for node in [None, Some("a"), Some("b"), None] {
        assert_eq!(harness.apply([pod("p", "1").with(nominated(node))]).room_kept_for("p"), node);
    }
}

#[test]
fn a_queued_bind_is_recalled_if_its_room_is_taken_and_the_lowest_priority_gives_way() {
    let mut harness = with_binds_queued("2");
    assert_eq!(harness.apply([foreign("theirs", "1").with(on("n"))]).settle(), ["a@n"]);
    assert_eq!(harness.messages()["b"], "node n changed before the pod could be bound: Insufficient cpu");
    assert_eq!(harness.scheduler.binds_outstanding(), 0);
    assert_eq!(harness.apply([node("spare", "1")]).advance(1).settle(), ["b@spare"]);
}

#[test]
fn a_change_that_leaves_room_recalls_nothing() {
    let mut harness = with_binds_queued("3");
    assert_eq!(harness.apply([foreign("theirs", "1").with(on("n"))]).settle(), ["a@n", "b@n"]);
}

#[test]
fn a_queued_bind_is_recalled_if_its_node_is_cordoned_or_deleted() {
    let cordoned = node("n", "2").with(json!({"spec": {"unschedulable": true}}));
    assert_eq!(with_binds_queued("2").apply([cordoned]).settle(), NOTHING);
    assert_eq!(with_binds_queued("2").delete(&node("n", "2")).settle(), NOTHING);
}

#[test]
fn a_bind_that_went_out_keeps_its_room_even_while_its_resend_is_queued() {
    let mut harness = with_binds_queued("2");
    harness.collect().answer_bind(Err(IoError::unanswered("timed out"))).advance(1);
    harness.apply([foreign("theirs", "2").with(on("n"))]);
    assert_eq!(harness.settle(), ["b@n", "a@n"]);
}
