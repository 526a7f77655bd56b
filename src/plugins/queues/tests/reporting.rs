//! Statuses, Events, metrics and explanations.

use super::*;
use crate::model::EventKind;
use crate::planner::Effort;

#[test]
fn statuses_show_the_bound_pods_and_are_written_only_on_change() {
    let (top, of_namespace) = (plain("top"), quota("other", 0, 9));
    let mut world = cluster(8, [top.clone(), queue("a", json!({"parent": "top"})), of_namespace.clone()]);
    world.put(wanting("a", 2)).put(pods("q", 1, 3, in_namespace("other"))).wait(5);
    let status = |world: &World, object| world.store.get(object).unwrap()["status"].clone();
    assert_eq!(
        status(&world, &top),
        json!({"state": "Open", "allocated": {"cpu": "2", "memory": "2Mi", "pods": "2"}})
    );
    assert_eq!(status(&world, &of_namespace), json!({"used": {"cpu": "3", "memory": "1Mi"}}));
    let sent = world.requests_sent();
    assert_eq!(world.restart().wait(600).requests_sent(), sent);
    wanting("a", 2).iter().for_each(|pod| world.store.delete(pod));
    assert_eq!(status(world.wait(5), &top)["allocated"]["pods"], "0");
}

#[test]
fn a_victims_event_names_both_queues() {
    let mut world = cluster(2, [plain("a"), plain("b")]);
    world.put(running("a", 2)).put(wanting("b", 1)).wait(5);
    let queues = world.events.iter().find_map(|event| match &event.kind {
        EventKind::Preempted { queues, .. } => queues.clone(),
        _ => None,
    });
    assert_eq!(queues.as_ref().map(|(from, to)| (from.as_str(), to.as_str())), Some(("a", "b")));
}

#[test]
fn a_waiting_pod_learns_its_queues_figures_and_what_it_is_behind() {
    let mut world = cluster(8, [limited("a", 2)]);
    world.put(wanting("a", 5)).wait(1);
    let explanation = serde_json::to_string(&world.explain("a-4", Effort::FULL).unwrap()).unwrap();
    for words in
        ["Queue a uses 2 cpu of a share of 2 and a limit of 2", "it is behind pod default/a-2 and 1 more"]
    {
        assert!(explanation.contains(words), "{explanation}");
    }
    let metrics = world.metrics();
    let of_cpu = |name: &str| metrics[&format!(r#"berth_queue_{name}{{queue="a",resource="cpu"}}"#)];
    assert_eq!(["used", "share", "limit", "waiting"].map(of_cpu), [2000.0, 2000.0, 2000.0, 3000.0]);
    assert_eq!(metrics[r#"berth_queue_waiting_pods{queue="a"}"#], 3.0);
}
