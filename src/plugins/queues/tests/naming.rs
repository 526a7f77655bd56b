//! Which queue a pod is in, and what it counts for there.

use super::*;
use crate::testing::devices::{claiming, device_class, gpu_claim, gpus};
use crate::testing::gangs::owned_by;
use crate::testing::namespace;

/// Every queue is full, so the message says which one the pod is in.
fn full(name: &str) -> Value {
    queue(name, json!({"capability": {"pods": 0}}))
}

#[test]
fn the_first_way_of_naming_a_queue_that_applies_counts() {
    let older = annotations(json!({"volcano.sh/queue-name": "older"}));
    let steps = [
        (full("default"), "Queue default"),
        (namespace("default").with(within("of-namespace")), "Queue of-namespace"),
        (pod("p", "2").with(joining(VOLCANO, "g")).with(older.clone()), "Queue older"),
        (pod("p", "2").with(joining(VOLCANO, "g")).with(older).with(within("own")), "Queue own"),
        (volcano_group("g", "of-group", 1), "Queue of-group"),
        (quota("default", 0, 1), "ElasticQuota default/quota"),
    ];
    let mut world = cluster(8, ["of-namespace", "older", "own", "of-group"].map(full));
    world.put([volcano_group("g", "default", 1), pod("p", "2").with(joining(VOLCANO, "g"))]);
    for (object, title) in steps {
        let message = world.put([object]).wait(2).message_of("p");
        assert!(message.starts_with(&format!("{title} is at its limit")), "{title}: {message}");
    }
}

#[test]
fn daemons_and_pods_that_name_no_queue_have_no_limit() {
    let daemon = pod("daemon", "1").with(within("a")).with(owned_by("DaemonSet", "d"));
    let mut world = cluster(8, [full("a"), daemon, pod("free", "1")]);
    assert_eq!(bound(world.wait(1), ""), 2);
}

#[test]
fn with_no_queue_and_no_quota_the_annotation_changes_nothing() {
    assert_eq!(bound(cluster(8, wanting("a", 2)).wait(1), "a"), 2);
}

#[test]
fn unqueued_pods_and_cordoned_nodes_are_not_shared_out() {
    let cordoned = node("cordoned", "50").with(spec(json!({"unschedulable": true})));
    let mut world = cluster(
        8,
        [plain("a"), cordoned, pod("other", "3").with(on("n")), pod("there", "9").with(on("cordoned"))],
    );
    assert_eq!(share(world.put(wanting("a", 20)), "a"), 5.0);
}

#[test]
fn gpus_count_whether_they_are_extended_resources_or_devices() {
    let args = json!({"countDevicesAs": {"gpu": "nvidia.com/gpu"}});
    let mut world = cluster_with(
        args,
        8,
        [queue("a", json!({"capability": {"nvidia.com/gpu": 3}})), device_class("gpu"), gpus("n", 8)],
    );
    let mut extended = pod("extended", "0").with(within("a"));
    extended["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] = 2.into();
    world
        .put([node("m", "8").with(json!({"status": {"allocatable": {"nvidia.com/gpu": 8}}})), extended])
        .wait(1);
    for (name, count) in [("two", 2), ("one", 1)] {
        world.put([gpu_claim(name, count), pod(name, "0").with(within("a")).with(claiming(&[name]))]).wait(1);
    }
    assert_eq!((world.node_of("extended"), world.node_of("one")), (Some("m"), Some("n")));
    assert!(
        world.message_of("two").starts_with("Queue a is at its limit: nvidia.com/gpu "),
        "{}",
        world.message_of("two")
    );
}
