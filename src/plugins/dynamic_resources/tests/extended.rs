//! Plain requests that a class serves.

use super::*;
use crate::IoError;

const GPU: &str = "example.com/gpu";

fn serving() -> Value {
    device_class("gpu").with(json!({"spec": {"extendedResourceName": GPU}}))
}

fn asking(name: &str, resource: &str, count: usize) -> Value {
    let mut pod = pod(name, "1");
    pod["spec"]["containers"][0]["resources"]["requests"][resource] = count.into();
    pod
}

#[test]
fn a_claim_is_made_and_the_pods_status_maps_containers_to_it() {
    let init = json!({"spec": {"initContainers": [{"name": "warm", "resources": {"requests": {GPU: 1, "memory": "1Mi"}}}]}});
    let mut world = cluster([serving(), gpus("n", 3), asking("p", GPU, 2).with(init)]);
    assert_eq!(world.settle().node_of("p"), Some("n"));
    let status = &world.pod("p")["status"]["extendedResourceClaimStatus"];
    let mapping =
        |container, request| json!({"containerName": container, "resourceName": GPU, "requestName": request});
    assert_eq!(
        status["requestMappings"],
        json!([mapping("warm", "container-0-request-0"), mapping("main", "container-1-request-1")])
    );
    let claim = world.claim(status["resourceClaimName"].as_str().unwrap());
    assert_eq!(claim["metadata"]["generateName"], "p-extended-resources-");
    assert_eq!(
        claim["metadata"]["annotations"],
        json!({"resource.kubernetes.io/extended-resource-claim": "true"})
    );
    assert_eq!((devices_of(claim).len(), consumers(claim)), (3, vec!["p"]));
    assert_eq!(world.restart().wait(30).store.list("ResourceClaim").len(), 1);
    world.store.check_devices();
}

#[test]
fn a_node_that_lists_the_resource_is_counted_as_before() {
    let listing = node("plugin", "64").with(json!({"status": {"allocatable": {GPU: 1}}}));
    let mut world = cluster([serving(), gpus("plugin", 8), listing, gpus("dra", 1)]);
    world.put((0..3).map(|number| asking(&format!("p{number}"), GPU, 1))).settle();
    assert_eq!(["p0", "p1", "p2"].map(|pod| world.node_of(pod)), [Some("plugin"), Some("dra"), None]);
    assert!(
        world.message_of("p2").contains("1 Insufficient example.com/gpu, 1 cannot allocate all claims"),
        "{}",
        world.message_of("p2")
    );
    assert_eq!(world.store.list("ResourceClaim").len(), 1);
}

#[test]
fn a_class_that_comes_later_wakes_the_pod_and_every_class_has_a_name_of_its_own() {
    let mut world = cluster([
        gpus("n", 2),
        asking("p", GPU, 1),
        asking("implicit", "deviceclass.resource.kubernetes.io/gpu", 1),
    ]);
    assert_eq!((world.settle().node_of("implicit").is_some(), world.node_of("p")), (true, None));
    assert_eq!(world.put([serving()]).settle().node_of("p"), Some("n"));
}

#[test]
fn the_claim_of_a_failed_attempt_is_deleted_also_after_a_crash() {
    for (suffix, error) in [
        ("/binding", IoError::answered(403, "forbidden")),
        ("/binding", IoError::unanswered("no answer")),
        ("pods/p/status", IoError::unanswered("no answer")),
    ] {
        let mut world = cluster([serving(), gpus("n", 1), asking("p", GPU, 1)]);
        let crashes = error.is_uncertain();
        world.intercept =
            Box::new(move |request, _| request.path.ends_with(suffix).then(|| Err(error.clone())));
        assert_eq!(world.settle().store.list("ResourceClaim").len(), usize::from(crashes));
        world.intercept = Box::new(|_, _| None);
        assert_eq!(world.restart().wait(10).node_of("p"), Some("n"));
        assert_eq!(world.store.list("ResourceClaim").len(), 1);
        world.store.check_devices();
    }
}
