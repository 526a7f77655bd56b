//! The status that berth writes.

use serde_json::{Value, json};

use super::room_for;
use crate::io::IoError;
use crate::testing::gangs::*;
use crate::testing::{Harness, With, node, on, phase, pod, terminating};

/// Lets status writes settle and succeed, and returns them.
fn writes(harness: &mut Harness) -> Vec<Value> {
    harness.advance(1).write_statuses(Ok(()))
}

/// Members in these states: `-` is pending, `b` is bound, and the capitals are pod phases.
fn status_of(api_version: &str, min_member: i64, stored: &str, states: &str) -> Value {
    let mut harness = coscheduling(json!({"manageVolcanoGroups": true}));
    harness.apply([group_of(api_version, "g", min_member).with(phase(stored))]);
    harness.apply(states.chars().enumerate().map(|(number, state)| {
        let member = member_of(api_version, "g", number);
        let name = ["Running", "Succeeded", "Failed"].into_iter().find(|name| name.starts_with(state));
        if state == '-' { member } else { member.with(on("n")).with(phase(name.unwrap_or("Pending"))) }
    }));
    writes(harness.run()).pop().unwrap_or_else(|| json!({"phase": stored}))
}

#[test]
fn each_flavour_has_its_own_phases() {
    for (api_version, min_member, stored, states, expected) in [
        (CURRENT, 2, "", "-", "Pending"),
        (CURRENT, 2, "", "bR", "Scheduling"),
        (CURRENT, 2, "", "RS", "Running"),
        (CURRENT, 2, "", "RRF", "Running"),
        (CURRENT, 2, "", "RF", "Failed"),
        (CURRENT, 2, "Failed", "RF-", "Scheduling"),
        (CURRENT, 2, "", "SS", "Finished"),
        (CURRENT, 2, "Finished", "S", "Finished"),
        (CURRENT, 2, "Finished", "-", "Pending"),
        (CURRENT, 2, "Finished", "SSRR", "Running"),
        (OLD, 3, "", "--", "Pending"),
        (OLD, 3, "", "---", "PreScheduling"),
        (OLD, 3, "", "b--", "Scheduling"),
        (OLD, 3, "", "bbb", "Scheduled"),
        (OLD, 3, "Running", "RR", "Scheduling"),
        (VOLCANO, 2, "", "--", "Inqueue"),
        (VOLCANO, 2, "Inqueue", "bS", "Running"),
        (VOLCANO, 2, "Running", "SF", "Completed"),
        (VOLCANO, 2, "Running", "b", "Unknown"),
        (VOLCANO, 2, "Inqueue", "b-", "Inqueue"),
        (VOLCANO, 2, "Running", "R-", "Unknown"),
    ] {
        assert_eq!(
            status_of(api_version, min_member, stored, states)["phase"],
            expected,
            "{api_version} {states}"
        );
    }
}

#[test]
fn counts_and_conditions_come_with_the_phase() {
    assert_eq!(
        status_of(CURRENT, 2, "", "RRSF"),
        json!({"phase": "Running", "running": 2, "succeeded": 1, "failed": 1})
    );
    let old = status_of(OLD, 3, "", "bbb");
    assert!(old["scheduled"] == 3 && old["scheduleStartTime"].is_string(), "{old}");
    for (states, kind, reason) in [
        ("bb", "Scheduled", ""),
        ("-", "Unschedulable", "NotEnoughTasks"),
        ("--", "Unschedulable", "NotEnoughResources"),
    ] {
        let condition = &status_of(VOLCANO, 2, "", states)["conditions"][0];
        assert_eq!((&condition["type"], &condition["reason"]), (&json!(kind), &json!(reason)));
    }
}

#[test]
fn only_changes_are_written_and_a_failed_write_is_repeated() {
    let mut harness = room_for(9);
    let owners = json!({"metadata": {"ownerReferences": [{"name": "job"}, {"name": "app"}]}});
    harness.apply([group("g", 1), member("g", 0).with(on("n")).with(owners)]);
    assert_eq!(harness.advance(1).write_statuses(Err(IoError::unanswered("timed out"))).len(), 1);
    let written = writes(harness.advance(5));
    assert_eq!(written[0]["occupiedBy"], "default/app,default/job");
    assert!(writes(&mut harness).is_empty());
    assert!(
        writes(
            harness.apply([group("g", 1).with(json!({"status": written[0]})), member("g", 1).with(on("n"))])
        )
        .is_empty()
    );
}

#[test]
fn status_is_left_alone_where_it_is_not_berths() {
    let foreign = spec(json!({"schedulerName": "other"}));
    for (args, objects) in [
        (json!({}), [group("g", 1), member("g", 0).with(foreign)]),
        (json!({"writeStatus": false}), [group("g", 1), member("g", 0)]),
        (json!({}), [group_of(VOLCANO, "g", 1), member_of(VOLCANO, "g", 0)]),
    ] {
        assert!(writes(coscheduling(args).apply(objects).run()).is_empty());
    }
}

#[test]
fn a_volcano_group_that_cannot_be_admitted_says_why_without_any_pod() {
    for (fields, why) in
        [(json!({"queue": "research"}), "uses the queue"), (json!({"minMember": -1}), "is malformed")]
    {
        let mut harness = coscheduling(json!({"manageVolcanoGroups": true}));
        let status = writes(harness.apply([group_of(VOLCANO, "g", 1).with(spec(fields))])).remove(0);
        assert!(
            status["phase"] == "Pending"
                && status["conditions"][0]["message"].as_str().unwrap().contains(why),
            "{status}"
        );
    }
}

#[test]
fn volcano_groups_are_admitted_in_order_while_they_fit_with_a_fifth_to_spare() {
    let needing = |name: &str, cpu: u32, age: u64| {
        group_of(VOLCANO, name, 1).with(spec(json!({"minResources": {"cpu": cpu}}))).with(created(age))
    };
    let phases = |harness: &mut Harness| {
        writes(harness).iter().map(|status| status["phase"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let mut harness = coscheduling(json!({"manageVolcanoGroups": true}));
    let busy = pod("busy", "4").with(on("n"));
    harness.apply([
        node("n", "10"),
        busy.clone(),
        needing("a", 4, 3),
        needing("b", 5, 1),
        needing("c", 3, 4),
    ]);
    assert_eq!(phases(&mut harness), ["Pending", "Inqueue", "Inqueue"]);
    assert_eq!(phases(harness.delete(&busy)), ["Inqueue"]);
}

#[test]
fn a_group_says_why_it_waits_and_a_crd_that_drops_the_message_costs_no_more_writes() {
    let mut harness = room_for(1);
    assert_eq!(writes(harness.apply([group("g", 2), member("g", 0)]))[0]["message"], "1 of 2 members exist.");
    let mut written = writes(harness.apply([member("g", 1)]).run()).remove(0);
    assert!(written["message"].take().as_str().unwrap().contains("reached 1 of 2 members"));
    assert!(writes(harness.apply([group("g", 2).with(json!({"status": written}))])).is_empty());
    harness.apply([node("m", "1")]).settle();
    assert_eq!(writes(&mut harness)[0]["message"], "");
}

#[test]
fn a_cron_jobs_earlier_run_counts_towards_neither_quorum_nor_phase() {
    for (api_version, expected) in [(CURRENT, "Scheduling"), (VOLCANO, "Pending")] {
        let of_run = |run: usize, number| {
            member_of(api_version, "g", 10 * run + number).with(owned_by("Job", &run.to_string()))
        };
        let mut harness = coscheduling(json!({"manageVolcanoGroups": true}));
        harness.apply([node("n", "1"), group_of(api_version, "g", 2).with(phase("Finished"))]);
        harness.apply([0, 1].map(|number| of_run(1, number).with(on("n")).with(phase("Succeeded"))));
        assert!(harness.apply([of_run(2, 0), of_run(2, 1)]).settle().is_empty());
        let status = writes(&mut harness).remove(0);
        assert_eq!((&status["phase"], &status["succeeded"]), (&json!(expected), &json!(0)));
    }
}

#[test]
fn a_running_volcano_job_that_loses_a_pod_never_goes_back_to_pending() {
    let job = |stored| {
        group_of(VOLCANO, "g", 4).with(spec(json!({"minResources": {"cpu": 8}}))).with(phase(stored))
    };
    let worker = |number| pod(&format!("g{number}"), "2").with(joining(VOLCANO, "g"));
    let running = |number| worker(number).with(on("n")).with(phase("Running"));
    let mut harness = coscheduling(json!({"manageVolcanoGroups": true}));
    harness.apply([node("n", "10"), job("Running")]).apply((0..4).map(running));
    assert_eq!(writes(harness.apply([running(3).with(terminating())]))[0]["phase"], "Running");
    assert_eq!(writes(harness.delete(&running(3)))[0]["phase"], "Unknown");
    assert_eq!(harness.apply([job("Unknown"), worker(4)]).settle(), ["g4@n"]);

    let mut harness = coscheduling(json!({"manageVolcanoGroups": true}));
    harness.apply([node("n", "10"), job("Pending")]).apply((0..3).map(|number| worker(number).with(on("n"))));
    assert_eq!(writes(&mut harness).pop().unwrap()["phase"], "Inqueue", "its own pods are credited");
}

#[test]
fn a_spark_driver_keeps_its_jobs_min_resources_from_other_groups() {
    let job = |name: &str| group_of(VOLCANO, name, 1).with(spec(json!({"minResources": {"cpu": 5}})));
    let mut harness = coscheduling(json!({"manageVolcanoGroups": true}));
    harness
        .apply([node("n", "10")])
        .apply(["a", "b", "c"].into_iter().flat_map(|name| [job(name), member_of(VOLCANO, name, 0)]));
    assert_eq!(harness.settle(), ["a0@n", "b0@n"]);
    assert!(harness.messages()["c0"].contains("resource gap: cpu=5 (other groups' minResources"));
    harness.apply(["a", "b"].map(|name| member_of(VOLCANO, name, 0).with(on("n"))));
    let phases: Vec<_> = writes(&mut harness).into_iter().map(|mut status| status["phase"].take()).collect();
    assert_eq!(phases, ["Running", "Running", "Pending"]);
    assert_eq!(harness.delete(&member_of(VOLCANO, "a", 0)).settle(), ["c0@n"]);
}
