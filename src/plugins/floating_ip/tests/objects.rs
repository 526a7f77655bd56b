//! The objects that the tests store. All are in the namespace `ns1`.

use serde_json::{Value, json};

use crate::testing::{self, With};

pub const ARGS: &str = "k8s.v1.cni.galaxy.io/args";

/// Ten IPs: four for node `a`, three for `b` or `c`, and three for `b` alone.
pub fn entries() -> Value {
    json!([
        entry(&["10.49.27.0/24"], "10.49.27", &["10.49.27.205", "10.49.27.216~10.49.27.218"])
            .with(json!({"vlan": 2})),
        entry(&["10.49.28.0/26", "10.49.29.0/24"], "10.0.80", &["10.0.80.2~10.0.80.4"]),
        entry(&["10.49.28.0/26"], "10.0.81", &["10.0.81.2~10.0.81.4"]),
    ])
}

pub fn entry(node_subnets: &[&str], network: &str, ips: &[&str]) -> Value {
    json!({"nodeSubnets": node_subnets, "subnet": format!("{network}.0/24"), "gateway": format!("{network}.1"), "ips": ips})
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}})
}

pub fn config_map(entries: &Value) -> Value {
    object("v1", "ConfigMap", "kube-system", "floatingip-config")
        .with(json!({"data": {"floatingips": entries.to_string()}}))
}

pub fn node(name: &str, address: &str) -> Value {
    testing::node(name, "64").with(json!({"status": {
        "allocatable": {"tke.cloud.tencent.com/eni-ip": "100"},
        "addresses": [{"type": "Hostname", "address": name}, {"type": "InternalIP", "address": address}],
    }}))
}

pub fn pod(name: &str) -> Value {
    let mut pod = testing::pod(name, "1").with(json!({"metadata": {"namespace": "ns1"}}));
    pod["spec"]["containers"][0]["resources"]["requests"]["tke.cloud.tencent.com/eni-ip"] = "1".into();
    pod
}

/// A pod of the workload whose name it starts with. A Deployment's is named `<app>-<hash>-<any>`.
pub fn pod_of(kind: &str, name: &str, release_policy: &str) -> Value {
    let owner = json!({"kind": kind, "name": name.rsplit_once('-').unwrap().0});
    pod(name).with(json!({"metadata": {"ownerReferences": [owner]}})).with(policy(release_policy))
}

pub fn annotation(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

pub fn policy(name: &str) -> Value {
    annotation("k8s.v1.cni.galaxy.io/release-policy", name)
}

pub fn in_pool(name: &str) -> Value {
    annotation("tke.cloud.tencent.com/eni-ip-pool", name)
}

pub fn asking(lists: Value) -> Value {
    annotation(ARGS, &json!({"request_ip_range": lists}).to_string())
}

pub fn only_on(node: &str) -> Value {
    json!({"spec": {"nodeSelector": {testing::HOSTNAME: node}}})
}

/// As some earlier scheduler left it.
pub fn running_with(ip: &str, node: &str) -> Value {
    let args = json!({"common": {"ipinfos": [{"ip": format!("{ip}/24")}]}});
    annotation(ARGS, &args.to_string()).with(testing::on(node)).with(testing::phase("Running"))
}

pub fn with_uid(uid: &str) -> Value {
    json!({"metadata": {"uid": uid}})
}

pub fn workload(kind: &str, name: &str, replicas: usize) -> Value {
    let api_version = if matches!(kind, "Deployment" | "StatefulSet") { "apps/v1" } else { "example.com/v2" };
    object(api_version, kind, "ns1", name).with(json!({"spec": {"replicas": replicas}}))
}

pub fn pool(name: &str, size: usize, pre_allocates: bool) -> Value {
    object("galaxy.k8s.io/v1alpha1", "Pool", "kube-system", name)
        .with(json!({"size": size, "preAllocateIP": pre_allocates}))
}

pub fn record(ip: &str, key: &str, policy: u8) -> Value {
    let spec = json!({"key": key, "policy": policy});
    json!({"apiVersion": "galaxy.k8s.io/v1alpha1", "kind": "FloatingIP", "metadata": {"name": ip}, "spec": spec})
}

pub fn attribute(node: &str, uid: &str) -> Value {
    json!({"spec": {"attribute": json!({"NodeName": node, "Uid": uid}).to_string()}})
}

pub fn reservation(ip: &str) -> Value {
    record(ip, "pool__reserved-for-node_", 2).with(testing::labels(json!({"reserved": ""})))
}

pub fn lease(renewed: &str) -> Value {
    let spec = json!({"holderIdentity": "galaxy-1", "leaseDurationSeconds": 15, "renewTime": renewed});
    object("coordination.k8s.io/v1", "Lease", "kube-system", "galaxy-ipam").with(json!({"spec": spec}))
}

/// The IPs in a pod's annotation.
pub fn ips_in(pod: &Value) -> Vec<String> {
    let args: Value =
        serde_json::from_str(pod["metadata"]["annotations"][ARGS].as_str().unwrap_or("{}")).unwrap();
    let infos = args["common"]["ipinfos"].as_array().into_iter().flatten();
    infos.map(|info| info["ip"].as_str().unwrap().split('/').next().unwrap().to_owned()).collect()
}

/// A record's node and UID.
pub fn attribute_of(record: &Value) -> (String, String) {
    let attribute: Value =
        serde_json::from_str(record["spec"]["attribute"].as_str().unwrap_or("{}")).unwrap();
    let part = |name: &str| attribute[name].as_str().unwrap_or_default().to_owned();
    (part("NodeName"), part("Uid"))
}
