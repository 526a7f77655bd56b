//! Keeping off the room that another scheduler's pending pods may take.

use serde_json::{Value, json};

use super::NOTHING;
use crate::planner::YIELDING;
use crate::testing::gangs::{group, members};
use crate::testing::{Harness, With, labels, node, on, pod, priority};

fn theirs(name: &str, cpu: &str) -> Value {
    pod(name, cpu).with(json!({"spec": {"schedulerName": "other"}}))
}

fn refused(message: &str) -> Value {
    let condition =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
    json!({"status": {"conditions": [condition]}})
}

fn harness(objects: impl IntoIterator<Item = Value>) -> Harness {
    let mut harness = Harness::new();
    harness.advance(100).apply(objects);
    harness
}

/// How many seconds pass before berth binds anything. `each_second` plays the other scheduler.
fn seconds_to_bind(harness: &mut Harness, mut each_second: impl FnMut(&mut Harness, u64)) -> u64 {
    let is_bound = |second: &u64| {
        each_second(harness, *second);
        !harness.settle().is_empty() || !harness.advance(1).settle().is_empty()
    };
    (0..1_000).find(is_bound).expect("berth's pod starves")
}

#[test]
fn a_node_that_they_could_not_fill_is_taken_at_once() {
    let pinned = |pod: Value| pod.with(json!({"spec": {"nodeSelector": {"pool": "theirs"}}}));
    let in_pool = node("big", "64").with(labels(json!({"pool": "theirs"})));
    let mut harness = harness([in_pool, node("small", "1"), pinned(theirs("t", "64")), pod("p", "1")]);
    assert_eq!(harness.settle(), ["p@small"]);

    // Two of the three fit, and leave 2.
    let rivals = ["a", "b", "c"].map(|name| theirs(name, "3"));
    let mut harness = self::harness(rivals.into_iter().chain([node("n", "8"), pod("p", "2"), pod("q", "1")]));
    assert_eq!(harness.settle(), ["p@n"]);
}

#[test]
fn contested_room_is_left_until_they_have_bound_refused_or_lost_their_pod() {
    let endings: [fn(&mut Harness); 3] = [
        |harness| _ = harness.apply([theirs("t", "1").with(on("elsewhere"))]),
        |harness| _ = harness.apply([theirs("t", "1").with(refused("no"))]),
        |harness| _ = harness.delete(&theirs("t", "1")),
    ];
    for end in endings {
        let mut harness = harness([node("n", "1"), theirs("t", "1"), pod("p", "1")]);
        assert_eq!(harness.settle(), NOTHING);
        assert!(harness.messages().is_empty(), "a short wait is not worth a write");
        assert_eq!(harness.advance(2).settle(), NOTHING);
        assert_eq!(harness.messages()["p"], YIELDING);
        end(&mut harness);
        assert_eq!(harness.advance(1).settle(), ["p@n"]);
    }
}

#[test]
fn a_host_port_is_contested_too() {
    let with_port = |mut pod: Value| {
        pod["spec"]["containers"][0]["ports"] = json!([{"hostPort": 80}]);
        pod
    };
    let objects = [node("n", "8"), with_port(theirs("t", "1")), with_port(pod("p", "1")), pod("q", "1")];
    assert_eq!(harness(objects).settle(), ["q@n"]);
}

#[test]
fn new_room_wakes_a_refused_pod_and_a_late_refusal_does_not_put_it_back_to_sleep() {
    let mut harness = harness([theirs("t", "1").with(refused("no nodes")), pod("p", "1")]);
    harness.settle();
    assert_eq!(harness.advance(60).apply([node("n", "1")]).settle(), NOTHING);
    assert_eq!(harness.apply([theirs("t", "1").with(refused("still none"))]).advance(5).settle(), NOTHING);
}

#[test]
fn a_scheduler_that_makes_no_progress_is_waited_for_once() {
    let mut harness = harness([node("n", "1"), theirs("t", "1"), pod("p", "1")]);
    assert!((14..=17).contains(&seconds_to_bind(&mut harness, |_, _| {})));
    assert_eq!(harness.delete(&pod("p", "1")).apply([pod("q", "1")]).settle(), ["q@n"]);
}

#[test]
fn a_slow_scheduler_is_waited_for_until_its_backlog_is_bound() {
    let backlog = |number: u64| theirs(&format!("t{number}"), "1");
    let mut harness = harness((0..20).map(backlog).chain([node("n", "1"), pod("p", "1")]));
    let seconds = seconds_to_bind(&mut harness, |harness, second| {
        harness.apply((second % 10 == 0).then(|| backlog(second / 10).with(on("elsewhere"))));
    });
    assert!((190..=192).contains(&seconds), "{seconds}");
}

#[test]
fn a_pod_that_its_scheduler_passes_over_stops_counting() {
    let mut harness = harness([node("n", "1"), theirs("passed-over", "1"), pod("p", "1")]);
    let seconds = seconds_to_bind(&mut harness, |harness, second| {
        let huge = theirs(&format!("t{second}"), "9");
        harness.apply([huge.clone(), huge.with(on("elsewhere"))]);
    });
    assert!((28..=33).contains(&seconds), "{seconds}");
}

#[test]
fn an_endless_stream_of_their_pods_starves_nobody() {
    let mut harness = harness([node("n", "1"), theirs("t0", "1"), pod("p", "1")]);
    let seconds = seconds_to_bind(&mut harness, |harness, second| {
        harness.apply([
            theirs(&format!("t{}", second + 1), "1"),
            theirs(&format!("t{second}"), "1").with(on("far")),
        ]);
    });
    assert!((29..=33).contains(&seconds), "{seconds}");
}

#[test]
fn a_queued_bind_is_recalled_when_their_pod_appears() {
    let mut harness = harness([node("n", "3"), pod("a", "1").with(priority(1)), pod("b", "1")]);
    while harness.scheduler.decide() {}
    assert_eq!(harness.apply([theirs("t", "2")]).settle(), ["a@n"]);
}

#[test]
fn a_gang_yields_whole_and_evicts_nobody_for_contested_room() {
    let low = pod("low", "1").with(on("full")).with(priority(-1));
    let mut harness = harness([node("n", "2"), node("full", "1"), low, theirs("t", "1"), group("g", 2)]);
    assert_eq!(harness.apply(members("g", 2)).settle(), NOTHING);
    assert_eq!(harness.evict(), NOTHING);
    assert_eq!(harness.delete(&theirs("t", "1")).advance(1).settle(), ["g0@n", "g1@n"]);
}

#[test]
fn a_preemptor_keeps_the_room_that_its_victims_left() {
    let victim = theirs("victim", "1").with(on("n"));
    let mut harness = harness([node("n", "1"), victim.clone(), pod("p", "1").with(priority(1))]);
    assert_eq!(harness.evict(), ["victim"]);
    assert_eq!(harness.apply([theirs("replacement", "1")]).delete(&victim).settle(), ["p@n"]);
}

#[test]
fn of_two_berths_that_yield_to_each_other_one_goes_first() {
    for (name, expected) in [("zeta", &["p@n"][..]), ("alpha", &[])] {
        let other = pod("t", "1").with(json!({"spec": {"schedulerName": name}}));
        let mut harness = harness([node("n", "1"), other.clone(), pod("p", "1")]);
        assert_eq!(harness.settle(), NOTHING);
        assert_eq!(harness.advance(1).apply([other.with(refused(YIELDING))]).settle(), expected);
    }
}
