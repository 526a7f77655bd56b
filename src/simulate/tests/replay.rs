//! Pods that arrive and end.

use super::*;
use crate::simulate::{Replay, draw};
use crate::testing::gangs::{CURRENT, annotations, created, group, joining};
use crate::testing::{node, on, pod, priority};

fn try_replay(objects: impl IntoIterator<Item = Value>) -> Result<Replay, String> {
    let config = Config::parse(ALL_PLUGINS, &Registry::default()).unwrap();
    let mut inventory = Inventory::new(&config, "default");
    inventory.read("in.json", list(objects).as_bytes()).unwrap();
    inventory.replay(config, 0, &|_, _, _| {}).map_err(|error| format!("{error:#}"))
}

fn job(name: &str, cpu: &str, arrives: u64, runs: u64) -> Value {
    pod(name, cpu)
        .with(created(arrives))
        .with(annotations(json!({"replay.berth/run-seconds": runs.to_string()})))
}

fn time(seconds: u64) -> Value {
    created(seconds)["metadata"]["creationTimestamp"].take()
}

/// In the order of arrival.
fn waits(replay: &Replay) -> Vec<Option<u64>> {
    replay.pods.iter().map(|pod| pod.wait_seconds.map(|it| it as u64)).collect()
}

#[test]
fn a_pod_waits_until_the_room_is_free_and_one_with_no_run_time_never_ends() {
    let pods = [
        job("a", "2", 100, 50),
        job("b", "2", 110, 20),
        pod("c", "2").with(created(200)),
        job("d", "1", 300, 1),
    ];
    let replay = try_replay([node("n", "2")].into_iter().chain(pods)).unwrap();
    assert_eq!(waits(&replay), [Some(0), Some(40), Some(0), None]);
    assert_eq!((replay.all.jobs, replay.all.never_started, replay.all.longest_seconds), (4, 1, 40.0));
    assert!(replay.pods[3].message.contains("Insufficient cpu"));
    assert!((replay.utilization[&*crate::CPU] - 0.85).abs() < 1e-9);
}

#[test]
fn finished_pods_and_jobs_run_as_long_as_they_did_and_forget_their_nodes() {
    let ended = json!([{"name": "main", "state": {"terminated": {"finishedAt": time(1_070)}}}]);
    let status =
        json!({"status": {"phase": "Succeeded", "startTime": time(1_000), "containerStatuses": ended}});
    let finished = pod("finished", "2").with(created(10)).with(on("long-gone")).with(status);
    let ran = json!({"status": {"succeeded": 1, "startTime": time(500), "completionTime": time(530)}});
    let without_pods = workload("Job", "j", "2", json!({})).with(created(20)).with(ran);
    let replay = try_replay([node("n", "2"), finished, without_pods, job("last", "2", 90, 1)]).unwrap();
    assert_eq!(waits(&replay), [Some(0), Some(60), Some(20)]);
}

#[test]
fn evicted_work_starts_again_and_runs_its_whole_time() {
    let pods =
        [job("low", "2", 10, 100), job("high", "2", 20, 30).with(priority(9)), job("last", "2", 60, 1)];
    let replay = try_replay([node("n", "2")].into_iter().chain(pods)).unwrap();
    assert_eq!((waits(&replay), replay.evictions), (vec![Some(30), Some(0), Some(90)], 1));
}

#[test]
fn a_gang_is_one_job_and_starts_together() {
    let member = |name| job(name, "2", 20, 5).with(joining(CURRENT, "g"));
    let objects = [
        node("n", "4"),
        job("first", "1", 10, 50),
        group("g", 2).with(created(20)),
        member("g0"),
        member("g1"),
    ];
    let replay = try_replay(objects).unwrap();
    assert_eq!(waits(&replay), [Some(0), Some(40), Some(40)]);
    assert_eq!(
        Vec::from_iter(replay.by_size.iter().map(|it| (it.name.as_str(), it.jobs))),
        [("1", 1), ("4 to 7", 1)]
    );
}

#[test]
fn a_run_time_that_is_no_number_of_seconds_is_named() {
    for text in ["soon", "-1", "1e30", "NaN"] {
        let wrong = pod("p", "1").with(annotations(json!({"replay.berth/run-seconds": text})));
        let error = try_replay([node("n", "2"), wrong]).err().unwrap();
        assert!(error.contains("replay.berth/run-seconds") && error.contains(text), "{error}");
    }
}

#[test]
fn a_name_stays_text_in_the_chart() {
    let chart =
        draw(&[("<script>&".to_owned(), try_replay([node("n", "2"), job("a", "1", 10, 50)]).unwrap())]);
    assert!(chart.contains("&lt;script&gt;&amp;") && !chart.contains("NaN"), "{chart}");
}
