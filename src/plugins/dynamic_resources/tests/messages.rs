//! What pods and people are told, and what wakes a pod.

use super::*;
use crate::planner::Effort;
use crate::testing::{labels, terminating};

#[test]
fn the_message_is_kube_schedulers_and_then_names_the_claim_the_request_and_the_selector() {
    let mut world = cluster([
        gpus("a", 2),
        gpus("b", 4),
        gpu_claim("other", 2).with(allocated("b", &["gpu-0", "gpu-1"])),
    ]);
    let upstream = "0/2 nodes are available: 2 cannot allocate all claims. still not schedulable, preemption: 0/2 nodes are available: 2 Preemption is not helpful for scheduling.";
    let detail =
        "On b, the nearest node, claim default/three, request gpu, needs 3 devices: 4 match and 2 are free.";
    assert_eq!(offer(&mut world, gpu_claim("three", 3)), Err(format!("{upstream} {detail}")));
    let picky = request(
        "big",
        json!({"selectors": selectors(&["true", "device.attributes['gpu.example.com'].index\n > 7"])}),
    );
    let detail = "claim default/picky, request big, needs 1 device: the selector `device.attributes['gpu.example.com'].index > 7` leaves 0.";
    assert_refused(offer(&mut world, resource_claim("picky", [picky])), detail);
    world.put([device_class("nic")]);
    let nic = resource_claim("nic", [request("nic", json!({"deviceClassName": "nic"}))]);
    assert_refused(
        offer(&mut world, nic),
        "the selector `device.driver == 'nic.example.com'` of class nic leaves 0",
    );
}

#[test]
fn faults_of_claims_and_pools_are_errors_in_kube_schedulers_words() {
    let all = || resource_claim("c", [request("gpu", json!({"allocationMode": "All"}))]);
    let incomplete = gpus("n", 1).with(json!({"spec": {"pool": {"resourceSliceCount": 2}}}));
    for (slice, claim, error) in [
        (
            gpus("n", 1),
            gpu_claim("c", 33),
            "claim default/c: number of requested devices 33 exceeds the claim limit of 32",
        ),
        (
            incomplete.clone(),
            all(),
            "claim default/c, request gpu: asks for all devices, but resource pool gpu.example.com/n is currently being updated",
        ),
        (
            slice("n", [gpu(0), gpu(0)]),
            all(),
            "claim default/c, request gpu: asks for all devices, but resource pool gpu.example.com/n is currently invalid",
        ),
        (slice("n", [gpu(0), gpu(0)]), gpu_claim("c", 1), "pool n is invalid: duplicate device name gpu-0"),
        (
            slice("n", rooted(&["a", "b"])),
            all().with(constrained(json!({"matchAttribute": "gpu.example.com/root"}))),
            "claim default/c, request gpu: cannot add device gpu.example.com/n/gpu-1 because a claim constraint would not be satisfied",
        ),
    ] {
        assert_eq!(
            offer(&mut cluster([slice]), claim),
            Err(format!("running \"DynamicResources\" filter plugin: {error}"))
        );
    }
    assert_eq!(offer(&mut cluster([incomplete]), gpu_claim("c", 1)), got(&["n/gpu-0"]));
}

#[test]
fn a_pod_is_gated_without_a_word_until_its_claim_is_there_and_its_own() {
    let owned = |uid: &str| {
        gpu_claim("made", 1)
            .with(json!({"metadata": {"ownerReferences": [{"uid": uid, "controller": true}]}}))
    };
    let mut world = cluster([
        gpus("n", 1),
        pod("p", "1").with(from_template("t")).with(json!({"metadata": {"uid": "p"}})),
    ]);
    let named = world
        .pod("p")
        .clone()
        .with(json!({"status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "made"}]}}));
    for (change, awaited) in [
        (vec![], "waiting for a ResourceClaim to be made from the template default/t"),
        (vec![named], "could not find ResourceClaim \"default/made\""),
        (
            vec![owned("another")],
            "ResourceClaim default/made was not created for pod default/p (pod is not owner)",
        ),
        (vec![owned("p").with(terminating())], "resourceclaim \"made\" is being deleted"),
    ] {
        assert_eq!(world.put(change).settle().core().overview().pending[0].message.as_str(), awaited);
        let rules = world.explain("p", Effort::FULL).unwrap().everywhere;
        assert_eq!(rules.iter().map(|rule| &rule.text).collect::<Vec<_>>(), [awaited]);
        assert_eq!((world.requests.len(), world.events.len()), (0, 0));
    }
    assert_eq!(world.put([owned("p")]).settle().node_of("p"), Some("n"));
}

#[test]
fn an_entry_that_needs_no_claim_is_skipped() {
    let pod = pod("p", "1")
        .with(from_template("t"))
        .with(json!({"status": {"resourceClaimStatuses": [{"name": "gpu"}]}}));
    assert_eq!(cluster([node("n", "1"), pod]).settle().node_of("p"), Some("n"));
}

#[test]
fn each_change_that_can_help_wakes_the_pod_at_once() {
    let in_rack = json!({"nodeName": null, "nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]}});
    let holder = gpu_claim("holder", 1).with(allocated("n", &["gpu-0"]));
    let changes: [&dyn Fn(&mut World); 5] = [
        &|world| drop(world.store.patch(&holder, json!({"status": null}))),
        &|world| world.store.delete(&holder),
        &|world| _ = world.put([gpus("n", 2)]),
        &|world| _ = world.put([node("n", "8").with(labels(json!({"rack": "1"})))]),
        &|world| _ = world.put([gpus("new", 1)]).settle().put([node("new", "8")]),
    ];
    for change in changes {
        let mut world =
            cluster([gpus("n", 1), gpus("fabric", 1).with(json!({"spec": in_rack})), holder.clone()]);
        assert_refused(offer(&mut world, gpu_claim("c", 1)), "cannot allocate");
        change(&mut world);
        assert!(world.settle().node_of("c").is_some());
    }
    let mut world = cluster([gpus("n", 1)]);
    world.store.delete(&device_class("gpu"));
    let message = "0/1 nodes are available: request gpu: device class gpu does not exist. no new claims to deallocate, preemption: ";
    assert_refused(offer(&mut world, gpu_claim("c", 1)), message);
    assert_eq!(world.put([device_class("gpu")]).settle().node_of("c"), Some("n"));
}

#[test]
fn a_release_that_is_too_small_wakes_nobody() {
    let mut world = cluster([gpus("n", 2)]);
    ["a", "b"].into_iter().for_each(|name| drop(offer(&mut world, gpu_claim(name, 1))));
    assert_refused(offer(&mut world, gpu_claim("both", 2)), "0 are free");
    world.store.delete(&pod("a", "1"));
    world.release_claims();
    assert_eq!(
        world.metrics()[r#"scheduler_schedule_attempts_total{profile="berth",result="unschedulable"}"#],
        1.0
    );
    world.store.delete(&pod("b", "1"));
    assert_eq!(world.release_claims().node_of("both"), Some("n"));
}

#[test]
fn without_the_api_only_pods_with_claims_wait() {
    let mut world = cluster([node("n", "4"), pod("plain", "1"), pod("p", "1").with(claiming(&["c"]))]);
    world.absent = vec!["resourceclaims", "resourceslices", "deviceclasses", "devicetaintrules"];
    assert_eq!(world.settle().node_of("plain"), Some("n"));
    assert!(
        world.message_of("p").contains("resourceclaims.resource.k8s.io is not installed"),
        "{}",
        world.message_of("p")
    );
}

#[test]
fn explain_the_page_and_the_metrics_count_devices() {
    let mut world = cluster([gpus("n", 2)]);
    assert_eq!(offer(&mut world, gpu_claim("holder", 1)), got(&["n/gpu-0"]));
    assert_refused(offer(&mut world, gpu_claim("c", 2)), "cannot allocate");
    let answer = world.explain("c", Effort::FULL).unwrap();
    let rules: Vec<_> = answer.groups[0].details[0].rules.iter().map(|rule| rule.text.as_str()).collect();
    assert_eq!(
        rules,
        [
            "claim default/c, request gpu, needs 2 devices: 2 match and 1 are free",
            "the rest are in use by: default/holder"
        ]
    );
    assert_eq!(answer.nearest[0].changes[0]["text"], "delete the pod default/holder");

    let overview = serde_json::to_value(world.core().overview()).unwrap();
    assert_eq!(
        overview["pools"],
        json!([{"kind": "Device class", "place": DRIVER, "name": "gpu", "unit": "devices", "used": 1, "total": 2}])
    );
    let usage =
        json!({"resource": "deviceclass.resource.kubernetes.io/gpu", "allocatable": [2], "requested": [1]});
    assert_eq!(overview["utilization"]["resources"][3], usage);
    let metrics = world.metrics();
    assert_eq!(metrics[r#"berth_devices{device_class="gpu",driver="gpu.example.com"}"#], 2.0);
    assert_eq!(metrics[r#"berth_devices_in_use{device_class="gpu",driver="gpu.example.com"}"#], 1.0);
    assert_eq!(
        ["pending", "allocating", "allocated"]
            .map(|it| metrics[&format!("berth_resource_claims{{state=\"{it}\"}}")]),
        [1.0, 0.0, 1.0]
    );
}
