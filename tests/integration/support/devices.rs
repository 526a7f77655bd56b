//! The objects of dynamic resource allocation, as JSON.

use serde_json::{Value, json};

pub const VERSION: &str = "resource.k8s.io/v1";
pub const RESOURCE_CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
pub const DRIVER: &str = "gpu.example.com";
pub const DELETE_PROTECTION: &str = "resource.kubernetes.io/delete-protection";

pub fn selectors(expressions: &[&str]) -> Value {
    expressions.iter().map(|expression| json!({"cel": {"expression": expression}})).collect()
}

/// The class `name` of the devices of `name.example.com`.
pub fn device_class(name: &str) -> Value {
    let selectors = selectors(&[&format!("device.driver == '{name}.example.com'")]);
    json!({"apiVersion": VERSION, "kind": "DeviceClass", "metadata": {"name": name}, "spec": {"selectors": selectors}})
}

/// The one slice of a pool that is named after its node.
pub fn slice(node: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    json!({
        "apiVersion": VERSION,
        "kind": "ResourceSlice",
        "metadata": {"name": node},
        "spec": {
            "driver": DRIVER,
            "nodeName": node,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
            "devices": Value::from_iter(devices),
        },
    })
}

pub fn gpu(number: usize) -> Value {
    json!({"name": format!("gpu-{number}"), "attributes": {"index": {"int": number}}, "capacity": {"memory": {"value": "80Gi"}}})
}

pub fn gpus(node: &str, count: usize) -> Value {
    slice(node, (0..count).map(gpu))
}

/// A request for devices of the class `gpu`, with more fields of `exactly`.
pub fn request(name: &str, mut exactly: Value) -> Value {
    exactly.as_object_mut().unwrap().entry("deviceClassName").or_insert("gpu".into());
    json!({"name": name, "exactly": exactly})
}

pub fn resource_claim(name: &str, requests: impl IntoIterator<Item = Value>) -> Value {
    json!({
        "apiVersion": VERSION,
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"devices": {"requests": Value::from_iter(requests)}},
    })
}

pub fn gpu_claim(name: &str, count: usize) -> Value {
    resource_claim(name, [request("gpu", json!({"count": count}))])
}

pub fn claim_template(name: &str, count: usize) -> Value {
    let spec = gpu_claim(name, count)["spec"].take();
    json!({"apiVersion": VERSION, "kind": "ResourceClaimTemplate", "metadata": {"name": name, "namespace": "default"}, "spec": {"spec": spec}})
}

/// For a pod.
pub fn claiming(claims: &[&str]) -> Value {
    let entries = claims
        .iter()
        .enumerate()
        .map(|(at, name)| json!({"name": format!("claim-{at}"), "resourceClaimName": name}));
    json!({"spec": {"resourceClaims": entries.collect::<Value>()}})
}

/// For a pod.
pub fn from_template(template: &str) -> Value {
    json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": template}]}})
}

pub fn only_on(node: &str) -> Value {
    json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]})
}

/// For a claim, as a scheduler leaves it.
pub fn allocated(node: &str, devices: &[&str]) -> Value {
    let results =
        devices.iter().map(|name| json!({"request": "gpu", "driver": DRIVER, "pool": node, "device": name}));
    json!({
        "metadata": {"finalizers": [DELETE_PROTECTION]},
        "status": {"allocation": {"devices": {"results": results.collect::<Value>()}, "nodeSelector": only_on(node)}},
    })
}

pub fn results(claim: &Value) -> &[Value] {
    claim["status"]["allocation"]["devices"]["results"].as_array().map_or(&[], Vec::as_slice)
}

/// Each as `pool/device`.
pub fn devices_of(claim: &Value) -> Vec<String> {
    results(claim)
        .iter()
        .map(|it| format!("{}/{}", it["pool"].as_str().unwrap(), it["device"].as_str().unwrap()))
        .collect()
}

pub fn consumers(claim: &Value) -> Vec<&str> {
    claim["status"]["reservedFor"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| it["name"].as_str().unwrap())
        .collect()
}
