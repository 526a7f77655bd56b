use super::*;
use crate::testing::devices::*;
use crate::testing::{node, on, pod};

fn inference(replicas: usize) -> Value {
    workload("Deployment", "serve", "1", json!({"replicas": replicas, "template": from_template("one")}))
}

#[test]
fn each_pod_gets_a_claim_from_its_template_and_added_nodes_get_slices() {
    let text =
        list([node("a", "8"), device_class("gpu"), gpus("a", 2), claim_template("one", 1), inference(5)]);
    let report = try_text(text.clone(), 0, |_| Ok(())).unwrap();
    assert_eq!(report.counts(), [("-", 3), ("a", 2)]);
    assert_eq!(report.requested("deviceclass.resource.kubernetes.io/gpu"), 2);
    let message = &report.pods.iter().find(|it| it.node.is_none()).unwrap().message;
    let words = "claim gpu from template default/one, request gpu, needs 1 device: 2 match and 0 are free.";
    assert!(message.ends_with(words), "{message}");

    let report = try_text(text, 0, |inventory| inventory.add_nodes("a", 1)).unwrap();
    assert_eq!(report.counts(), [("-", 1), ("a", 2), ("a-new-1", 2)]);
}

#[test]
fn a_pod_whose_template_is_missing_does_not_fit_and_says_what_it_waits_for() {
    let report = simulate([node("a", "8"), device_class("gpu"), gpus("a", 2), inference(1)]);
    assert_eq!(report.counts(), [("-", 1)]);
    assert!(report.pods[0].message.contains("one"), "{}", report.pods[0].message);
}

#[test]
fn a_drained_pods_claim_is_allocated_again_elsewhere() {
    let consumer = json!({"status": {"reservedFor": [{"resource": "pods", "name": "p", "uid": "p"}]}});
    let text = list([
        node("a", "8"),
        node("b", "8"),
        device_class("gpu"),
        gpus("a", 1),
        gpus("b", 1),
        gpu_claim("c", 1).with(allocated("a", &["gpu-0"])).with(consumer),
        pod("p", "1").with(claiming(&["c"])).with(on("a")).with(json!({"metadata": {"uid": "p"}})),
    ]);
    assert_eq!(try_text(text, 0, |inventory| inventory.drain("a")).unwrap().places(), [("p", "b")].into());
}

#[test]
fn a_slice_that_cannot_be_read_is_an_error_that_names_the_field() {
    let error =
        error_of(list([slice("a", [gpu(0).with(json!({"capacity": {"memory": {"value": "lots"}}}))])]));
    assert!(
        error.contains("ResourceSlice a") && error.contains("devices[0]") && error.contains("lots"),
        "{error}"
    );
}
