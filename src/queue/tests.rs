use std::time::Duration;

use serde_json::json;

use super::*;
use crate::model::Changes;
use crate::model::Object;
use crate::testing::{With, decode, labels, pod};

const FREED: Wait = Wait { profile: 0, plugin: Some(0), on: Changes::POD_REMOVED };

fn until_freed() -> Waiting {
    Waiting { waits: vec![(FREED, None)], ..Waiting::default() }
}

fn at(seconds: u64) -> Moment {
    Moment::default() + Duration::from_secs(seconds)
}

fn queue() -> Queue {
    Queue::new(Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(10) })
}

fn add_as(queue: &mut Queue, object: &serde_json::Value, priority: i64, gated: bool) -> Uid {
    let Object::Pod(pod) = decode(object) else { panic!("not a pod") };
    queue.apply(Arc::clone(&pod), 0, Rank::by_priority(priority), gated.then_some(0), at(0));
    pod.uid.clone()
}

fn add(queue: &mut Queue, name: &str, priority: i64) -> Uid {
    add_as(queue, &pod(name, "1"), priority, false)
}

fn pop(queue: &mut Queue) -> Option<String> {
    queue.pop(None).map(|uid| queue.get(&uid).unwrap().pod.name().to_owned())
}

fn pop_and_refuse(queue: &mut Queue, priority: i64, now: Moment) {
    let uid = queue.pop(None).unwrap();
    queue.requeue(&uid, Rank::by_priority(priority), Some(until_freed()), now);
}

#[test]
fn priority_goes_first_and_then_the_order_of_entry() {
    let mut queue = queue();
    for (name, priority) in [("b", 0), ("a", 0), ("urgent", 9), ("lowly", -1)] {
        add(&mut queue, name, priority);
    }
    assert_eq!(std::iter::from_fn(|| pop(&mut queue)).collect::<Vec<_>>(), ["urgent", "b", "a", "lowly"]);
}

#[test]
fn back_off_doubles_up_to_its_limit_and_is_served_after_an_error() {
    let mut queue = queue();
    let uid = add(&mut queue, "p", 0);
    let mut now = 0;
    for wait in [1, 2, 4, 8, 10, 10] {
        assert!(pop(&mut queue).is_some());
        queue.requeue(&uid, Rank::by_priority(0), None, at(now));
        assert_eq!((pop(&mut queue), queue.next_timer()), (None, Some(at(now + wait))));
        now += wait;
        queue.fire_timers(at(now));
    }
}

#[test]
fn a_parked_pod_waits_for_its_kind_of_change_or_five_minutes() {
    let mut queue = queue();
    add(&mut queue, "p", 0);
    pop_and_refuse(&mut queue, 0, at(0));
    queue.wake(&Change::of(Changes::NODE_LABELS), "", at(5), |_, _| {
        panic!("asked about a change that it does not wait for")
    });
    queue.wake(&Change::of(Changes::POD_REMOVED), "", at(5), |_, _| QueueingHint::SkipLargerToo);
    queue.fire_timers(at(299));
    assert_eq!(pop(&mut queue), None);
    queue.fire_timers(at(300));
    assert_eq!(pop(&mut queue).unwrap(), "p");
}

#[test]
fn a_pod_woken_during_its_back_off_goes_early_only_when_nothing_else_is_ready() {
    let mut queue = queue();
    add(&mut queue, "woken", 9);
    pop_and_refuse(&mut queue, 9, at(0));
    queue.wake(&Change::of(Changes::POD_REMOVED), "", at(0), |_, _| QueueingHint::Queue);
    add(&mut queue, "new", 0);
    assert_eq!(queue.lengths(), Lengths { active: 1, backoff: 1, unschedulable: 0, gated: 0 });
    assert_eq!(std::iter::from_fn(|| pop(&mut queue)).collect::<Vec<_>>(), ["new", "woken"]);
    assert_eq!(queue.next_timer(), None);
}

#[test]
fn only_an_edit_that_a_plugin_could_see_wakes_a_pod() {
    let mut queue = queue();
    add(&mut queue, "p", 0);
    pop_and_refuse(&mut queue, 0, at(0));
    add_as(&mut queue, &pod("p", "1").with(json!({"metadata": {"resourceVersion": "2"}})), 0, false);
    assert_eq!(pop(&mut queue), None);
    add_as(&mut queue, &pod("p", "1").with(labels(json!({"a": "b"}))), 0, false);
    assert_eq!(pop(&mut queue).unwrap(), "p");
}

#[test]
fn a_gated_pod_ignores_changes_and_timers() {
    let mut queue = queue();
    add_as(&mut queue, &pod("p", "1"), 0, true);
    queue.wake(&Change::of(Changes::all()), "", at(1), |_, _| QueueingHint::Queue);
    queue.fire_timers(at(9_999));
    assert_eq!((pop(&mut queue), queue.lengths().gated), (None, 1));
    add(&mut queue, "p", 0);
    assert_eq!(pop(&mut queue).unwrap(), "p");
}

#[test]
fn hopeless_urgent_pods_that_are_always_ready_do_not_starve_the_rest() {
    let mut queue = queue();
    for number in 0..10 {
        add(&mut queue, &format!("hopeless{number}"), 9);
    }
    for number in 0..100 {
        add(&mut queue, &format!("lowly{number}"), 0);
    }
    let mut lowly_tried = 0;
    for turn in 0..u64::from(HOPELESS_STREAK) + 220 {
        let uid = queue.pop(None).unwrap();
        if queue.get(&uid).unwrap().pod.name().starts_with("lowly") {
            lowly_tried += 1;
            queue.remove(&uid);
        } else {
            queue.requeue(&uid, Rank::by_priority(9), Some(until_freed()), at(20 * turn));
            queue.wake(&Change::of(Changes::POD_REMOVED), "", at(20 * turn + 10), |_, _| QueueingHint::Queue);
        }
    }
    assert_eq!(lowly_tried, 100);
}
