use serde_json::{Value, json};

use super::NOTHING;
use crate::framework::Registry;
use crate::model::{CustomEvent, Kind, WatchEvent};
use crate::testing::{Harness, With, config, config_of, node, on, pod};

fn uid(uid: &str) -> Value {
    json!({"metadata": {"uid": uid}})
}

#[test]
fn nothing_is_decided_until_every_kind_is_listed() {
    let mut harness = Harness::unsynced(&config(json!({})), &Registry::default());
    harness.apply([node("n", "1"), pod("p", "1")]);
    for kind in harness.custom_kinds.clone() {
        harness.watch(WatchEvent::Custom(kind, CustomEvent::ListEnded));
    }
    for kind in Kind::ALL {
        assert_eq!(harness.run().cycles, 0);
        harness.watch(WatchEvent::ListEnded(kind));
    }
    assert_eq!(harness.settle(), ["p@n"]);
}

#[test]
fn a_relist_pauses_decisions_and_sweeps_what_vanished() {
    let mut harness = Harness::new();
    let (kept, vanished) = (pod("kept", "1").with(on("n")), pod("vanished", "1").with(on("n")));
    harness.apply([node("n", "2"), kept.clone(), vanished.clone(), pod("withdrawn", "1")]).run();

    harness.watch(WatchEvent::ListStarted(Kind::Pod));
    harness.apply([vanished]);
    harness.watch(WatchEvent::ListStarted(Kind::Pod));
    harness.apply([kept, pod("first", "1"), pod("second", "1")]);
    assert_eq!(harness.run().cycles, 1);
    harness.watch(WatchEvent::ListEnded(Kind::Pod));
    assert_eq!(harness.settle(), ["first@n"]);
    assert_eq!(harness.cycles, 3);

    harness.watch(WatchEvent::ListStarted(Kind::Node));
    harness.watch(WatchEvent::ListEnded(Kind::Node));
    assert_eq!(
        harness.apply([pod("late", "0")]).run().messages()["late"],
        "no nodes available to schedule pods"
    );
}

#[test]
fn a_pod_seen_before_its_node_still_takes_room_there() {
    let mut harness = Harness::new();
    harness.apply([pod("early", "2").with(on("n")), node("n", "2"), pod("p", "1")]);
    assert_eq!(harness.settle(), NOTHING);
    harness.delete(&node("n", "2")).apply([node("n", "2").with(uid("reborn"))]);
    assert_eq!(harness.settle(), NOTHING);
}

#[test]
fn a_late_delete_spares_the_object_that_took_the_name() {
    let mut harness = Harness::new();
    let old_pod = pod("p", "1").with(on("n")).with(uid("old"));
    harness.apply([node("n", "1").with(uid("old")), old_pod.clone()]);
    harness.apply([node("n", "1").with(uid("new")), pod("p", "1").with(uid("new"))]).run();
    harness.delete(&node("n", "1").with(uid("old"))).delete(&old_pod);
    assert_eq!(harness.settle(), ["p@n"]);
}

#[test]
fn a_terminating_pod_takes_room_and_a_finished_one_does_not() {
    let mut harness = Harness::new();
    let leaving = pod("leaving", "1").with(on("n")).with(json!({"metadata": {"deletionTimestamp": "now"}}));
    assert_eq!(harness.apply([node("n", "1"), leaving.clone(), pod("p", "1")]).settle(), NOTHING);
    assert_eq!(harness.apply([leaving.with(json!({"status": {"phase": "Failed"}}))]).settle(), ["p@n"]);
}

#[test]
fn each_pod_gets_the_profile_that_it_names_and_no_other_pod_is_touched() {
    let packing =
        json!([{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}]);
    let profiles = json!([{"schedulerName": "spread"}, {"schedulerName": "pack", "pluginConfig": packing}]);
    let mut harness = Harness::with(&config_of(json!({"profiles": profiles})), &Registry::default());
    let for_scheduler = |name: &str| pod(name, "0").with(json!({"spec": {"schedulerName": name}}));
    let mut busy = pod("busy", "4").with(on("used"));
    busy["spec"]["containers"][0]["resources"]["requests"]["memory"] = "32Gi".into();
    harness
        .apply([node("used", "8"), node("idle", "8"), busy])
        .apply(["spread", "pack", "other"].map(for_scheduler));
    assert_eq!(harness.settle(), ["spread@idle", "pack@used"]);
    assert_eq!(harness.cycles, 2);
}

#[test]
fn a_pod_that_needs_what_berth_lacks_is_held_and_told_so() {
    for (spec, feature) in [
        (json!({"workloadRef": {"name": "w"}}), "spec.workloadRef"),
        (json!({"schedulingGroup": {}}), "spec.schedulingGroup"),
    ] {
        let mut harness = Harness::new();
        let harmless =
            pod("harmless", "1").with(json!({"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}}));
        harness.apply([node("n", "4"), pod("p", "1").with(json!({"spec": spec})), harmless]);
        assert_eq!(harness.settle(), ["harmless@n"]);
        let condition = &harness.conditions[0].status.condition;
        assert_eq!(condition.reason.as_str(), "SchedulerError");
        assert!(condition.message.contains(feature), "{}", condition.message);
        assert_eq!(harness.advance(60).run().cycles, 2);
    }
}

#[test]
fn a_pod_that_is_being_deleted_is_skipped_once() {
    let mut harness = Harness::new();
    let doomed = pod("p", "1").with(json!({"metadata": {"deletionTimestamp": "now"}}));
    assert_eq!(harness.apply([node("n", "1"), doomed.clone()]).settle(), NOTHING);
    harness.apply([doomed]).run();
    assert_eq!((harness.messages()["p"], harness.events.len()), ("skip schedule deleting pod: default/p", 1));
    assert!(harness.conditions.is_empty());
}
