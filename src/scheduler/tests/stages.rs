use serde_json::{Value, json};

use super::NOTHING;
use crate::framework::Registry;
use crate::io::IoError;
use crate::testing::puppet::{Puppet, calls_for};
use crate::testing::{Harness, With, config, labels, node, pod};

/// One node with one CPU, and a smaller one that only the smallest pods fit.
fn theatre() -> Harness {
    let puppet = json!({"enabled": [{"name": "Puppet", "weight": 9}]});
    let config = config(
        json!({"plugins": {"multiPoint": puppet, "bind": puppet, "postFilter": {"disabled": [{"name": "DefaultPreemption"}]}}}),
    );
    let mut harness = Harness::with(&config, &Registry::default().with::<Puppet>());
    harness.apply([node("n", "1"), node("tiny", "10m")]);
    harness
}

fn told(name: &str, cpu: &str, orders: Value) -> Value {
    pod(name, cpu).with(labels(orders))
}

fn waiting() -> Harness {
    let mut harness = theatre();
    assert_eq!(
        harness.apply([told("waiter", "1", json!({"permit": "wait"})), pod("rival", "1")]).settle(),
        NOTHING
    );
    harness
}

#[test]
fn the_stages_run_in_order_and_the_weight_counts() {
    assert_eq!(theatre().apply([told("p", "10m", json!({"score": "tiny"}))]).settle(), ["p@tiny"]);
    let expected =
        ["prefilter", "filter", "score", "normalize", "reserve", "permit", "prebind", "bind", "postbind"];
    assert_eq!(calls_for("p"), expected);
}

#[test]
fn a_refusal_parks_the_pod_and_an_error_retries_it() {
    for (orders, message, cycles_after_back_off) in [
        (
            json!({"prefilter": "refuse", "postfilter": "A note."}),
            "0/2 nodes are available: told to refuse. A note.",
            1,
        ),
        (json!({"prefilter": "fail"}), r#"running PreFilter plugin "Puppet": told to fail"#, 2),
        (
            json!({"score": "n", "normalize": "skip"}),
            r#"running Score plugin "Puppet": the score 1000 is not between 0 and 100"#,
            2,
        ),
        (json!({"reserve": "refuse"}), "told to refuse", 1),
        (json!({"permit": "fail"}), r#"running Permit plugin "Puppet": told to fail"#, 2),
    ] {
        let mut harness = theatre();
        assert_eq!(harness.apply([told("p", "10m", orders)]).settle(), NOTHING);
        assert_eq!(harness.messages()["p"], message);
        assert_eq!(harness.advance(1).run().cycles, cycles_after_back_off, "{message}");
        assert_eq!(harness.apply([pod("whole", "1")]).settle(), ["whole@n"], "{message} left room reserved");
    }
}

#[test]
fn pods_that_fail_at_reserve_are_unreserved_and_do_not_wake_each_other() {
    let mut harness = theatre();
    harness.apply(["a", "b"].map(|name| told(name, "1", json!({"reserve": "refuse"})))).run();
    assert_eq!(
        (harness.cycles, calls_for("a")),
        (2, ["prefilter", "filter", "reserve", "unreserve"].map(String::from).into())
    );
}

#[test]
fn a_waiting_pod_keeps_its_room_until_it_is_allowed() {
    let mut harness = waiting();
    assert_eq!(harness.advance(29).settle(), NOTHING);
    let bound = harness.apply([told("friend", "0", json!({"permit": "allow", "score": "n"}))]).settle();
    assert_eq!(bound, ["friend@n", "waiter@n"]);
    assert_eq!(harness.advance(60).settle(), NOTHING);
}

#[test]
fn a_waiting_pod_loses_its_room_at_the_deadline() {
    let mut harness = waiting();
    assert_eq!(harness.advance(30).settle(), ["rival@n"]);
    assert_eq!(harness.messages()["waiter"], "rejected due to timeout after waiting 30s at plugin Puppet");
    assert_eq!(calls_for("waiter").last().unwrap(), "unreserve");
}

#[test]
fn a_waiting_pod_loses_its_room_when_it_is_rejected_or_deleted() {
    let mut harness = waiting();
    let bound = harness.apply([told("foe", "0", json!({"permit": "reject", "score": "n"}))]).settle();
    assert_eq!(bound, ["foe@n", "rival@n"]);
    assert_eq!(harness.messages()["waiter"], "turned away");

    assert_eq!(waiting().delete(&pod("waiter", "1")).settle(), ["rival@n"]);
    assert_eq!(calls_for("waiter").iter().filter(|call| *call == "unreserve").count(), 2);
}

#[test]
fn a_slow_prebind_holds_up_nobody_and_its_failure_undoes_the_attempt() {
    let mut harness = theatre();
    harness.apply([told("slow", "1", json!({"prebind": "yes"})), pod("rival", "1"), pod("small", "10m")]);
    assert_eq!(harness.settle(), ["small@tiny"]);
    let task = harness.pre_binds.remove(0);
    assert_eq!(harness.finish(task, Err(IoError::new("no disk"))).settle(), ["rival@n"]);
    assert_eq!(harness.messages()["slow"], r#"running PreBind plugin "Puppet": no disk"#);
}

#[test]
fn no_bind_goes_to_a_node_that_was_deleted_during_prebind() {
    let mut harness = theatre();
    let task = harness.apply([told("p", "1", json!({"prebind": "yes"}))]).run().pre_binds.remove(0);
    assert_eq!(harness.delete(&node("n", "1")).finish(task, Ok(())).settle(), NOTHING);
    assert_eq!(harness.messages()["p"], "node n was deleted before the pod could be bound");
}

#[test]
fn an_outside_plugins_prebinds_count_against_the_limit_on_outstanding_binds() {
    let mut harness = theatre();
    harness.apply((0..100).map(|number| told(&format!("p{number}"), "0", json!({"prebind": "yes"})))).run();
    assert_eq!(harness.pre_binds.len(), crate::scheduler::USUAL_MOST_BINDS_OUTSTANDING);
}
