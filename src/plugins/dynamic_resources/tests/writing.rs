//! The writes before a Binding, and what happens when they fail or berth dies among them.

use std::cell::Cell;
use std::rc::Rc;

use super::*;
use crate::IoError;

fn paths(world: &World) -> Vec<&str> {
    world
        .requests
        .iter()
        .map(|it| it.path.split_once("/default/").unwrap().1)
        .filter(|it| !it.starts_with("pods/") || it.ends_with("/binding"))
        .collect()
}

/// Answers the requests whose path ends so with an error, for as long as the flag is set.
fn failing(world: &mut World, suffix: &'static str, error: IoError) -> Rc<Cell<bool>> {
    let is_on = Rc::new(Cell::new(true));
    let flag = Rc::clone(&is_on);
    world.intercept = Box::new(move |request, _| {
        (flag.get() && request.path.ends_with(suffix)).then(|| Err(error.clone()))
    });
    is_on
}

#[test]
fn the_finalizer_then_the_status_then_the_binding() {
    let mut world = cluster([gpus("n", 1)]);
    assert_eq!(
        offer(&mut world, gpu_claim("c", 1).with(json!({"metadata": {"finalizers": ["a.io/b"]}}))),
        got(&["n/gpu-0"])
    );
    assert_eq!(paths(&world), ["resourceclaims/c", "resourceclaims/c/status", "pods/c/binding"]);
    assert_eq!(world.claim("c")["metadata"]["finalizers"], json!(["a.io/b", DELETE_PROTECTION]));
    let mut status = allocated("n", &["gpu-0"])["status"].take();
    status["reservedFor"] =
        json!([{"resource": "pods", "name": "c", "uid": world.pod("c")["metadata"]["uid"]}]);
    assert_eq!(world.claim("c")["status"], status);
}

#[test]
fn a_new_process_picks_up_after_a_crash_at_each_write() {
    for (suffix, left) in [("resourceclaims/c", 3), ("resourceclaims/c/status", 2), ("/binding", 1)] {
        let mut world = cluster([gpus("a", 1), gpus("b", 1)]);
        let is_down = failing(&mut world, suffix, IoError::unanswered("no answer"));
        assert!(offer(&mut world, gpu_claim("c", 1)).is_err());
        is_down.set(false);
        world.restart().requests.clear();
        assert!(world.settle().node_of("c").is_some());
        assert_eq!(paths(&world).len(), left, "{suffix}");
        world.store.check_devices();
    }
}

#[test]
fn a_write_with_no_answer_keeps_its_devices_even_when_its_pod_has_gone() {
    let mut world = cluster([gpus("n", 1)]);
    let is_down = failing(&mut world, "resourceclaims/first/status", IoError::unanswered("no answer"));
    assert!(offer(&mut world, gpu_claim("first", 1)).is_err());
    world.store.delete(&pod("first", "1"));
    assert_refused(offer(&mut world, gpu_claim("second", 1)), "0 are free");
    is_down.set(false);
    assert_eq!(world.wait(60).node_of("second"), Some("n"));
    world.store.check_devices();
}

#[test]
fn a_refused_write_frees_the_devices_for_others() {
    let mut world = cluster([gpus("n", 1)]);
    failing(&mut world, "resourceclaims/first/status", IoError::answered(403, "forbidden"));
    assert_refused(offer(&mut world, gpu_claim("first", 1)), "forbidden");
    assert_eq!(offer(&mut world, gpu_claim("second", 1)), got(&["n/gpu-0"]));
}

#[test]
fn a_refused_binding_takes_the_pod_out_and_frees_its_devices() {
    let mut world = cluster([gpus("n", 1)]);
    let is_refused = failing(&mut world, "/binding", IoError::answered(403, "forbidden"));
    assert_refused(offer(&mut world, gpu_claim("c", 1)), "forbidden");
    assert_eq!((consumers(world.claim("c")).len(), devices_of(world.claim("c")).len()), (0, 0));
    is_refused.set(false);
    assert_eq!(world.wait(5).node_of("c"), Some("n"));
    world.store.check_devices();
}

#[test]
fn a_pod_that_is_deleted_before_it_is_bound_leaves_no_allocation_behind() {
    let mut world = cluster([gpus("n", 1)]);
    failing(&mut world, "first/binding", IoError::answered(403, "forbidden"));
    assert_refused(offer(&mut world, gpu_claim("first", 1)), "forbidden");
    world.store.delete(&pod("first", "1"));
    assert_eq!(offer(&mut world, gpu_claim("second", 1)), got(&["n/gpu-0"]));
}

#[test]
fn whoever_writes_first_keeps_the_claim_or_the_device() {
    let rivals = [
        gpu_claim("c", 1).with(allocated("b", &["gpu-0"])),
        gpu_claim("theirs", 1).with(allocated("a", &["gpu-0"])),
    ];
    for rival in rivals {
        let mut world = cluster([gpus("b", 1), gpus("a", 1), node("a", "64")]);
        let mut rival = Some(rival);
        // It lands just before berth's allocation does.
        world.intercept = Box::new(move |request, store| {
            rival.take_if(|_| request.path.ends_with("resourceclaims/c/status")).map(|it| store.put(it));
            None
        });
        assert_refused(
            offer(&mut world, gpu_claim("c", 1)),
            "running PreBind plugin \"DynamicResources\": claim default/c: ",
        );
        assert_eq!(world.wait(10).node_of("c"), Some("b"));
        world.store.check_devices();
    }
}

#[test]
fn an_allocation_that_rules_out_the_only_node_is_given_up_unless_another_pod_has_it() {
    let stale = gpu_claim("c", 1).with(allocated("full", &["gpu-0"]));
    let mut world = cluster([gpus("full", 1), node("full", "0"), gpus("free", 1)]);
    assert_eq!(offer(&mut world, stale.clone()), got(&["free/gpu-0"]));
    let crate::model::EventKind::FailedScheduling { message } = &world.events[0].kind else { panic!() };
    assert_eq!(
        message.as_str(),
        "0/2 nodes are available: 1 Insufficient cpu, 1 resourceclaim not available on the node. deallocation of ResourceClaim completed"
    );

    let mut world = cluster([gpus("full", 1), node("full", "0"), gpus("free", 1)]);
    let shared = stale
        .with(json!({"status": {"reservedFor": [{"resource": "pods", "name": "other", "uid": "other"}]}}));
    assert_refused(offer(&mut world, shared), "not available on the node. still not schedulable");
    assert_eq!(devices_of(world.wait(60).claim("c")), ["full/gpu-0"]);
}

#[test]
fn binding_conditions_are_awaited_and_a_failure_or_a_timeout_deallocates() {
    let slow =
        gpu(0).with(json!({"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}));
    let start = || {
        let mut world = cluster([slice("n", [slow.clone()])]);
        assert_eq!(offer(&mut world, gpu_claim("c", 1)), Err(String::new()));
        assert_eq!(results(world.claim("c"))[0]["bindingConditions"], json!(["Attached"]));
        world
    };
    let report = |world: &mut World, condition: &str| {
        let status = json!({"driver": DRIVER, "pool": "n", "device": "gpu-0", "conditions": [{"type": condition, "status": "True"}]});
        world.store.patch(&gpu_claim("c", 1), json!({"status": {"devices": [status]}}));
    };
    let mut world = start();
    report(world.wait(500), "Attached");
    assert_eq!(world.settle().node_of("c"), Some("n"));

    for fails in [true, false] {
        let mut world = start();
        // A device that is ready at once is preferred, whatever its name.
        world
            .put([slice("n", [gpu(1)])
                .with(json!({"metadata": {"name": "z"}, "spec": {"pool": {"name": "z"}}}))]);
        assert_eq!(world.wait(590).node_of("c"), None);
        if fails {
            report(&mut world, "Broken");
        }
        assert_eq!(world.wait(if fails { 5 } else { 20 }).node_of("c"), Some("n"));
        assert_eq!(
            (devices_of(world.claim("c")), world.claim("c")["status"].get("devices")),
            (vec!["z/gpu-1".to_owned()], None)
        );
    }
}

#[test]
fn a_full_claim_takes_no_more_pods() {
    let others: Vec<_> = (0..256)
        .map(|at| json!({"apiGroup": "a.io", "resource": "things", "name": "t", "uid": at.to_string()}))
        .collect();
    let full =
        gpu_claim("c", 1).with(allocated("n", &["gpu-0"])).with(json!({"status": {"reservedFor": others}}));
    let mut world = cluster([gpus("n", 1)]);
    assert_refused(offer(&mut world, full.clone()), "is reserved for 256 pods");
    world.store.patch(&full, json!({"status": {"reservedFor": others[1..]}}));
    assert_eq!(world.settle().node_of("c"), Some("n"));
    assert_eq!(world.claim("c")["status"]["reservedFor"][0], others[1]);
}
