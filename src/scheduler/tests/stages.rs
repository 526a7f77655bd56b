//! Every stage, through a plugin that records its calls and does what a pod's labels tell it.

use std::cell::RefCell;
use std::time::Duration;

use serde_json::{Value, json};

use super::NOTHING;
use crate::testing::{Harness, With, config, labels, node, pod};
use crate::*;

thread_local! {
    static CALLS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

struct Puppet;

/// Records the call, and returns the pod's orders for this stage.
fn called<'a>(cycle: &Cycle<'a>, stage: &str) -> Option<&'a str> {
    CALLS.with_borrow_mut(|calls| calls.push(format!("{} {stage}", cycle.pod().name())));
    cycle.pod().label(stage)
}

fn calls_for(pod: &str) -> Vec<String> {
    CALLS.with_borrow(|calls| {
        calls.iter().filter_map(|call| Some(call.strip_prefix(pod)?.trim().to_owned())).collect()
    })
}

fn obey(orders: Option<&str>) -> Result<(), Rejection> {
    match orders {
        Some("refuse") => Err(Rejection::Unschedulable(Reason::new("told to refuse", Changes::POD_REMOVED))),
        Some("fail") => Err(Rejection::Error("told to fail".to_owned())),
        _ => Ok(()),
    }
}

impl Plugin for Puppet {
    const NAME: &'static str = "Puppet";
    type Args = ();
    /// The pod's name, to show that state follows its own pod.
    type State = String;

    fn new((): ()) -> Result<Self, FieldError> {
        Ok(Self)
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.pre_filter().filter().post_filter().score().reserve().permit().pre_bind().bind().post_bind()
    }
}

impl PreFilter for Puppet {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<String, Rejection> {
        obey(called(cycle, "prefilter")).map(|()| cycle.pod().name().to_owned())
    }
}

impl Filter for Puppet {
    fn filter(&self, cycle: &Cycle, _: &String, _: &mut Candidates) {
        called(cycle, "filter");
    }
}

impl PostFilter for Puppet {
    fn post_filter(&self, cycle: &Cycle, _: &String, _: &Diagnosis) -> Option<String> {
        called(cycle, "postfilter").map(str::to_owned)
    }
}

impl Score for Puppet {
    fn score(&self, cycle: &Cycle, _: &mut String, scores: &mut Scores) {
        let favourite = called(cycle, "score");
        scores.set_each(|id| 1_000 * i64::from(cycle.snapshot().node(id).map(Node::name) == favourite));
    }

    fn normalize(&self, cycle: &Cycle, _: &String, scores: &mut Scores) {
        if called(cycle, "normalize").is_none() {
            scores.rescale(|score| score / 10);
        }
    }
}

impl Reserve for Puppet {
    fn reserve(&self, cycle: &Cycle, _: &mut String, _: &Node) -> Result<(), Rejection> {
        obey(called(cycle, "reserve"))
    }

    fn unreserve(&self, cycle: &Cycle, state: &mut String, _: &Node) {
        assert_eq!(state, cycle.pod().name());
        called(cycle, "unreserve");
    }
}

impl Permit for Puppet {
    fn permit(&self, cycle: &Cycle, _: &mut String, _: &Node) -> Result<Approval, Rejection> {
        let waiter = Uid::new("default/waiter");
        match called(cycle, "permit") {
            Some("wait") => return Ok(Approval::Wait(Duration::from_secs(30))),
            Some("allow") => cycle.allow(&waiter),
            Some("reject") => cycle.reject(&waiter, Reason::new("turned away", Changes::empty())),
            orders => obey(orders)?,
        }
        Ok(Approval::Allow)
    }
}

impl PreBind for Puppet {
    fn pre_bind(&self, cycle: &Cycle, _: &mut String, _: &Node) -> Option<Task> {
        called(cycle, "prebind").map(|_| Task::new(|_| async { Ok(()) }))
    }
}

impl Bind for Puppet {
    fn bind(&self, cycle: &Cycle, _: &String, _: &Node) -> Option<Task> {
        called(cycle, "bind");
        None
    }
}

impl PostBind for Puppet {
    fn post_bind(&self, cycle: &Cycle, state: &String, _: &Node) {
        assert_eq!(state, cycle.pod().name());
        called(cycle, "postbind");
    }
}

/// One node with one CPU, and a smaller one that only the smallest pods fit.
fn theatre() -> Harness {
    let puppet = json!({"enabled": [{"name": "Puppet", "weight": 9}]});
    let config = config(json!({"plugins": {"multiPoint": puppet, "bind": puppet}}));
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
            json!({"prefilter": "refuse", "postfilter": "A remark."}),
            "0/2 nodes are available: told to refuse. A remark.",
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
