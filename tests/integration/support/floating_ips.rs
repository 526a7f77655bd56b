//! Nodes and pods for FloatingIP.

use serde_json::{Value, json};

use super::objects::{With, pod};

const RESOURCE: &str = "tke.cloud.tencent.com/eni-ip";

pub fn hosting_ips(node: Value, address: &str) -> Value {
    let addresses = json!([{"type": "InternalIP", "address": address}]);
    node.with(json!({"status": {"addresses": addresses, "allocatable": {RESOURCE: 99}}}))
}

pub fn asking(name: &str) -> Value {
    let mut pod = pod(name, "0", "0");
    pod["spec"]["containers"][0]["resources"]["limits"] = json!({RESOURCE: 1});
    pod
}
