//! Whether a gang is tried at all, and in what order.

use serde_json::{Value, json};

use super::{NOTHING, room_for};
use crate::config::Config;
use crate::framework::Registry;
use crate::model::{CustomEvent, Kind, WatchEvent};
use crate::testing::gangs::*;
use crate::testing::{With, config_of, node, on, phase, pod, priority};

#[test]
fn too_few_members_are_all_told_how_many_there_are() {
    let mut harness = room_for(9);
    harness.apply([group("g", 3), member("g", 0)]).run();
    assert_eq!(harness.apply([member("g", 1)]).settle(), NOTHING);
    for message in harness.advance(1).run().messages().values() {
        assert!(message.ends_with("current pods number: 2, minMember of group: 3."), "{message}");
    }
    assert_eq!(harness.apply([member("g", 2)]).settle().len(), 3);
}

#[test]
fn members_that_arrive_one_by_one_cost_one_turn_each() {
    let mut harness = room_for(100);
    harness.apply([group("g", 100)]);
    let bound: usize =
        members("g", 100).into_iter().map(|member| harness.apply([member]).settle().len()).sum();
    assert_eq!((bound, harness.cycles), (100, 100));
}

#[test]
fn gated_members_do_not_count() {
    let gated = |number| member("g", number).with(spec(json!({"schedulingGates": [{"name": "x"}]})));
    let mut harness = room_for(9);
    assert_eq!(
        harness.apply([group("g", 3), member("g", 0), member("g", 1), gated(2), gated(3)]).settle(),
        NOTHING
    );
    assert!(
        harness.messages()["g0"]
            .ends_with("pre-filter pod g0 cannot proceed due to gated pods in the same PodGroup.")
    );
    assert_eq!(harness.apply([member("g", 2)]).settle().len(), 3);
}

fn needing(name: &str, min_member: i64, cpu: Value) -> Value {
    group(name, min_member)
        .with(spec(json!({"minResources": {"cpu": cpu, "requests.cpu": "99", "count/pods": 99}})))
}

#[test]
fn the_resource_check_sums_the_schedulable_nodes_and_follows_the_spec() {
    let mut harness = room_for(3);
    let cordoned = node("cordoned", "9").with(spec(json!({"unschedulable": true})));
    assert_eq!(
        harness.apply([node("m", "3"), cordoned, needing("g", 2, json!(7))]).apply(members("g", 2)).settle(),
        NOTHING
    );
    assert_eq!(harness.messages()["g1"], "PodGroup default/g reached 0 of 2 members; resource gap: cpu=1.");
    assert_eq!(harness.apply([needing("g", 2, json!("6"))]).settle().len(), 2);
}

#[test]
fn the_resource_check_counts_the_groups_own_pods_as_free() {
    let placed = pod("g0", "2").with(joining(CURRENT, "g")).with(on("n"));
    assert_eq!(room_for(4).apply([needing("g", 2, json!(4)), placed, member("g", 1)]).settle(), ["g1@n"]);
}

#[test]
fn priority_goes_first_and_then_the_older_group() {
    for (priority_of_b, expected) in
        [(10, ["b0@n", "b1@n", "a0@n", "a1@n"]), (0, ["a0@n", "a1@n", "b0@n", "b1@n"])]
    {
        let mut harness = room_for(9);
        harness.apply([group("b", 2).with(created(2)), group("a", 2).with(created(1))]);
        harness.apply(members("b", 2).into_iter().map(|member| member.with(priority(priority_of_b))));
        assert_eq!(harness.apply(members("a", 2)).settle(), expected);
    }
}

#[test]
fn a_volcano_groups_priority_class_orders_the_queue() {
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9});
    let classy = group_of(VOLCANO, "g", 1).with(spec(json!({"priorityClassName": "high"}))).with(created(5));
    let mut harness = room_for(1);
    harness.apply([pod("early", "1").with(spec(json!({"preemptionPolicy": "Never", "priority": 5})))]);
    assert_eq!(harness.apply([classy, member_of(VOLCANO, "g", 0), class]).settle(), ["g0@n"]);
}

#[test]
fn a_rejected_group_backs_off_and_then_gets_the_try_that_it_missed() {
    let mut harness = coscheduling(json!({"podGroupBackoffSeconds": 5}));
    harness.apply([node("n", "1"), group("g", 2)]).apply(members("g", 2)).run();
    assert_eq!(harness.advance(3).apply([node("n", "2")]).settle(), NOTHING);
    assert!(harness.messages()["g1"].ends_with("podGroup default/g failed recently."));
    assert_eq!(harness.advance(2).settle().len(), 2);
}

#[test]
fn succeeded_members_count_for_volcano_or_while_another_is_at_work() {
    let bound = |api_version: &str, working: usize| {
        let member = |number| member_of(api_version, "g", number);
        let mut harness = room_for(9);
        harness.apply([group_of(api_version, "g", 6), member(0).with(on("n")).with(phase("Succeeded"))]);
        harness.apply(
            (1..6)
                .map(|number| if number <= working { member(number).with(on("n")) } else { member(number) }),
        );
        harness.settle().len()
    };
    assert_eq!((bound(CURRENT, 0), bound(VOLCANO, 0), bound(CURRENT, 4)), (0, 5, 1));
}

#[test]
fn a_member_waits_for_its_group_and_for_the_groups_kind() {
    let mut harness = room_for(9);
    let kind = *harness.custom_kinds.iter().find(|kind| kind.api_version() == CURRENT).unwrap();
    harness.watch(WatchEvent::Custom(kind, CustomEvent::Unavailable("it is not installed".into())));
    assert_eq!(harness.apply([member("g", 0), pod("other", "1")]).settle(), ["other@n"]);
    assert!(harness.messages()["g0"].contains("it is not installed"));
    harness.watch(WatchEvent::Custom(kind, CustomEvent::ListEnded));
    assert!(harness.run().messages()["g0"].contains("PodGroup not found"));
    assert_eq!(harness.apply([group_of(OLD, "g", 1)]).settle(), NOTHING);
    assert_eq!(harness.apply([group("g", 1)]).settle(), ["g0@n"]);
}

#[test]
fn a_kind_that_never_answers_delays_the_first_decision_only_briefly() {
    let mut harness = unsynced(json!({}));
    Kind::ALL.into_iter().for_each(|kind| harness.watch(WatchEvent::ListEnded(kind)));
    assert_eq!(harness.apply([node("n", "9"), pod("p", "1"), member("g", 0)]).settle(), NOTHING);
    assert_eq!(harness.advance(3).settle(), ["p@n"]);
    assert!(harness.messages()["g0"].contains("have not been listed yet"));
}

#[test]
fn the_first_key_decides_and_an_empty_one_means_no_group() {
    let mut harness = room_for(9);
    harness.apply([group("g", 1), member("g", 0).with(joining(VOLCANO, "absent"))]);
    harness.apply([pod("free", "1").with(joining(OLD, "")).with(joining(VOLCANO, "absent"))]);
    harness.apply([pod("v", "1")
        .with(json!({"metadata": {"annotations": {"scheduling.volcano.sh/group-name": "absent"}}}))]);
    assert_eq!(harness.settle().len(), 2);
    assert!(harness.messages()["v"].contains("PodGroup not found"));
}

#[test]
fn a_malformed_group_gives_an_event_and_affects_no_other_pod() {
    for (fields, complaint) in [
        (json!({"minMember": -1}), "spec.minMember is -1"),
        (json!({"minMember": "two"}), "spec.minMember: invalid type"),
        (
            json!({"minResources": {"cpu": "-1"}}),
            r#"spec.minResources["cpu"]: the quantity "-1" is negative"#,
        ),
    ] {
        let mut harness = room_for(9);
        assert_eq!(
            harness.apply([group("g", 1).with(spec(fields)), member("g", 0), pod("other", "1")]).settle(),
            ["other@n"]
        );
        assert!(harness.messages()["g0"].contains(complaint), "{}", harness.messages()["g0"]);
        assert_eq!(harness.advance(300).other_events(), ["InvalidPodGroup"]);
    }
}

#[test]
fn a_volcano_queue_holds_the_group_as_berth_does_not_enforce_it() {
    for (args, bound) in [(json!({}), 0), (json!({"ignoreVolcanoPolicies": true}), 1)] {
        let group = group_of(VOLCANO, "g", 1).with(spec(json!({"queue": "research"})));
        assert_eq!(
            coscheduling(args).apply([node("n", "1"), group, member_of(VOLCANO, "g", 0)]).settle().len(),
            bound
        );
    }
}

#[test]
fn a_relist_sweeps_groups_and_finished_members() {
    let mut harness = room_for(9);
    let done = member_of(VOLCANO, "g", 0).with(on("n")).with(phase("Succeeded"));
    harness.apply([group_of(VOLCANO, "g", 2), done, group("gone", 1)]);
    harness.watch(WatchEvent::ListStarted(Kind::Pod));
    harness
        .custom_kinds
        .clone()
        .into_iter()
        .for_each(|kind| harness.watch(WatchEvent::Custom(kind, CustomEvent::ListStarted)));
    harness.apply([group_of(VOLCANO, "g", 2), member_of(VOLCANO, "g", 1), member("gone", 0)]);
    assert_eq!(harness.end_lists().settle(), NOTHING);
}

#[test]
fn the_configuration_of_scheduler_plugins_loads_and_doubtful_args_are_named() {
    let named = json!({"enabled": [{"name": "Coscheduling"}]});
    let plugins = json!({
        "queueSort": named.clone().with(json!({"disabled": [{"name": "*"}]})),
        "preFilter": named, "postFilter": named, "permit": named, "reserve": named, "postBind": named,
    });
    let parse = |args: [Value; 2]| {
        let profiles = ["volcano", "other"].into_iter().zip(args).map(|(name, args)| {
            json!({"schedulerName": name, "plugins": plugins, "pluginConfig": [{"name": "Coscheduling", "args": args}]})
        });
        Config::parse(&config_of(json!({"profiles": profiles.collect::<Vec<_>>()})), &Registry::default())
    };
    let warnings = parse([json!({}), json!({"deniedPGExpirationTimeSeconds": 20})]).unwrap().warnings;
    assert!(
        matches!(&warnings[..], [first, second] if first.contains("manageVolcanoGroups") && second.contains("deniedPG"))
    );
    assert_eq!(parse([json!({"manageVolcanoGroups": true}), json!({})]).unwrap().warnings, NOTHING);
    let conflict = parse([json!({"writeStatus": true}), json!({"writeStatus": false})]).err().unwrap();
    assert!(conflict.contains("profiles[1].pluginConfig[0].args.writeStatus: holds for the whole process"));
}
