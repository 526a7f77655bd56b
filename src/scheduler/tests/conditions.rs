use serde_json::{Value, json};

use crate::io::IoError;
use crate::testing::{Harness, With, node, on, pod};

const TOO_BIG: &str = "0/1 nodes are available: 1 Insufficient cpu. \
    preemption: 0/1 nodes are available: 1 Preemption is not helpful for scheduling.";

fn at_version(version: &str) -> Value {
    pod("p", "2").with(json!({"metadata": {"resourceVersion": version}}))
}

fn showing(message: &str) -> Value {
    let condition =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
    json!({"status": {"conditions": [condition]}})
}

fn refused() -> Harness {
    let mut harness = Harness::new();
    harness.apply([node("n", "1"), at_version("1")]).run();
    harness
}

#[test]
fn a_condition_that_the_pod_already_shows_is_not_written_again() {
    let mut harness = refused();
    assert_eq!(harness.answer_condition(Ok(())).status.condition.message.as_str(), TOO_BIG);
    harness.apply([at_version("2").with(showing(TOO_BIG))]).advance(300).run();
    assert_eq!((harness.cycles, harness.conditions.len()), (2, 0));
}

#[test]
fn a_condition_is_retried_until_it_is_stored() {
    let mut harness = refused();
    harness.answer_condition(Err(IoError::answered(409, "conflict")));
    assert!(harness.run().conditions.is_empty());
    harness.apply([at_version("2")]).run();
    assert_eq!(harness.answer_condition(Err(IoError::unanswered("timed out"))).pod.resource_version, "2");
    assert!(harness.run().conditions.is_empty());
    harness.advance(2).run().answer_condition(Ok(()));
    assert!(harness.advance(60).run().conditions.is_empty());
}

#[test]
fn only_the_latest_condition_follows_one_in_flight() {
    let mut harness = refused();
    for name in ["m", "o"] {
        harness.apply([node(name, "1")]).advance(300).run();
    }
    harness.answer_condition(Ok(()));
    harness.apply([at_version("2").with(showing(TOO_BIG))]).run();
    let messages: Vec<_> =
        harness.conditions.iter().map(|write| write.status.condition.message.as_str()).collect();
    assert_eq!(messages, [TOO_BIG.replace('1', "3")]);
}

#[test]
fn a_condition_is_given_up_once_the_pod_has_a_node() {
    let mut harness = refused();
    assert_eq!(harness.apply([node("big", "4")]).settle(), ["p@big"]);
    harness.answer_condition(Err(IoError::answered(409, "conflict")));
    assert!(harness.apply([at_version("2").with(on("big"))]).advance(60).run().conditions.is_empty());
}

#[test]
fn every_pod_of_a_large_backlog_gets_its_condition() {
    let mut harness = Harness::new();
    harness.apply((0..500).map(|number| pod(&format!("p{number}"), "1")));
    let mut written = 0;
    while !harness.run().conditions.is_empty() {
        assert!(harness.conditions.len() <= 16);
        harness.answer_condition(Ok(()));
        written += 1;
    }
    assert_eq!(written, 500);
}

#[test]
fn repeats_fold_into_one_series_and_a_new_message_starts_another() {
    let mut harness = refused();
    for _ in 0..4 {
        harness.advance(300).run();
    }
    harness.apply([node("m", "1")]).advance(300).run();
    let series: Vec<_> =
        harness.events.iter().map(|event| (event.first_at.unix().as_secs(), event.count)).collect();
    assert_eq!(series, [(0, 1), (0, 2), (0, 4), (1_500, 1)]);
}
