use serde_json::json;

use super::NOTHING;
use crate::io::IoError;
use crate::model::EventKind;
use crate::scheduler::USUAL_MOST_BINDS_OUTSTANDING;
use crate::testing::{Harness, With, node, on, pod};

/// Room for one pod. The bind of `first` is under way and `second` is unschedulable.
fn contested() -> Harness {
    let mut harness = Harness::new();
    harness.apply([node("n", "1"), pod("first", "1"), pod("second", "1")]).run();
    assert_eq!(harness.binds.len(), 1);
    harness
}

fn scheduled_events(harness: &mut Harness) -> usize {
    harness.run().events.iter().filter(|event| matches!(event.kind, EventKind::Scheduled { .. })).count()
}

#[test]
fn a_refused_bind_frees_the_room_for_another_pod() {
    let mut harness = contested();
    assert_eq!(harness.answer_bind(Err(IoError::answered(403, "forbidden"))).settle(), ["second@n"]);
    assert_eq!(harness.messages()["first"], r#"running Bind plugin "DefaultBinder": forbidden"#);
}

#[test]
fn an_unanswered_bind_keeps_its_room_even_when_the_resend_is_refused() {
    for lost in [IoError::unanswered("timed out"), IoError::answered(504, "gateway timeout")] {
        let mut harness = contested();
        assert!(harness.answer_bind(Err(lost)).run().binds.is_empty());
        assert_eq!(harness.advance(1).run().binds[0].pod, "first");
        harness.answer_bind(Err(IoError::answered(409, "conflict"))).advance(600).run();
        assert_eq!(harness.binds.iter().map(|bind| &bind.pod).collect::<Vec<_>>(), ["first"]);

        harness.answer_bind(Err(IoError::answered(404, "not found")));
        assert_eq!(harness.settle(), NOTHING);
        assert_eq!(harness.delete(&pod("first", "1")).settle(), ["second@n"]);
    }
}

#[test]
fn the_watch_settles_an_unanswered_bind() {
    let mut harness = contested();
    harness
        .answer_bind(Err(IoError::unanswered("connection reset")))
        .apply([pod("first", "1").with(on("n"))]);
    assert_eq!(harness.advance(60).settle(), NOTHING);
    assert_eq!(scheduled_events(&mut harness), 1);
}

#[test]
fn a_bind_counts_once_whether_the_watch_or_the_reply_comes_first() {
    let mut harness = contested();
    harness.apply([pod("first", "1").with(on("n"))]).answer_bind(Ok(()));
    assert_eq!((scheduled_events(&mut harness), harness.scheduler.binds_outstanding()), (1, 0));

    let mut harness = contested();
    harness.answer_bind(Ok(())).apply([pod("first", "1"), pod("first", "1").with(on("n"))]);
    assert_eq!(harness.settle(), NOTHING);
    assert_eq!(scheduled_events(&mut harness), 1);
}

#[test]
fn a_pod_that_someone_else_bound_elsewhere_gives_its_room_back() {
    let mut harness = contested();
    harness
        .apply([pod("first", "1").with(on("elsewhere"))])
        .answer_bind(Err(IoError::answered(409, "assigned")));
    assert_eq!(harness.settle(), ["second@n"]);
    assert_eq!(scheduled_events(&mut harness), 1);
}

#[test]
fn an_urgent_pod_does_not_wait_behind_a_backlog() {
    let mut harness = Harness::new();
    harness.apply([node("n", "1")]).apply((0..100).map(|number| pod(&format!("p{number}"), "0"))).run();
    assert_eq!(harness.binds.len(), USUAL_MOST_BINDS_OUTSTANDING);
    harness.apply([pod("urgent", "0").with(json!({"spec": {"priority": 1}}))]);
    assert_eq!(harness.settle()[USUAL_MOST_BINDS_OUTSTANDING], "urgent@n");
}

#[test]
fn a_pod_tries_other_nodes_before_one_that_refused_it_and_then_each_in_turn() {
    let mut harness = Harness::new();
    harness.apply([node("best", "64"), node("good", "8"), node("fair", "2"), pod("p", "1")]);
    let mut tried = Vec::new();
    for _ in 0..5 {
        tried.push(harness.advance(10).run().binds[0].node.clone());
        harness.answer_bind(Err(IoError::answered(422, "denied")));
    }
    assert_eq!(tried, ["best", "good", "fair", "best", "good"]);
}

#[test]
fn a_refusal_that_holds_for_every_node_counts_against_none() {
    let mut harness = Harness::new();
    harness.apply([node("best", "64"), node("fair", "2"), pod("p", "1")]).run();
    assert_eq!(harness.answer_bind(Err(IoError::answered(429, "busy"))).advance(1).settle(), ["p@best"]);
}
