//! A backlog slightly larger than its cluster, and what must be true once it has drained.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::control_plane::{Api, ControlPlane};
use crate::support::objects::{PODS, With, items, loose_crd, name, node, pod};
use crate::support::volumes::{inline, local_storage, mounting};

const NODES: usize = 10;
const CPUS: i64 = 16;
const VOLUMES_PER_NODE: i64 = 2;
const IPS: usize = 40;
const GANG_SIZE: usize = 8;
const GROUP: &str = "scheduling.x-k8s.io/pod-group";
const IP_RESOURCE: &str = "tke.cloud.tencent.com/eni-ip";

/// Eleven rounds of a gang and eight single pods, each of one CPU. They want more IPs and disks than there are.
pub async fn create(plane: &ControlPlane) {
    let api = &plane.api;
    api.create_all([loose_crd("csi.aliyun.com/v1alpha1", "NodeLocalStorage", "Cluster")]).await;
    plane.install_crds().await;
    for name in (0..NODES).map(|number| format!("n{number}")) {
        let status = json!({"allocatable": {IP_RESOURCE: 99}, "addresses": [{"type": "InternalIP", "address": "10.1.0.1"}]});
        let node = node(&name, &CPUS.to_string(), "64Gi").with(json!({"status": status}));
        api.create_all([node, local_storage(&name, &[("ssd", VOLUMES_PER_NODE)], &[])]).await;
    }
    let ips = format!("10.0.0.1~10.0.0.{IPS}");
    let entries = json!([{"nodeSubnets": ["10.1.0.0/24"], "subnet": "10.0.0.0/24", "gateway": "10.0.0.254", "ips": [ips]}]);
    let files = json!({"metadata": {"name": "floatingip-config"}, "data": {"floatingips": json!(entries).to_string()}});
    api.create("/api/v1/namespaces/kube-system/configmaps", &files).await;

    let with_ip = |mut pod: Value| {
        pod["spec"]["containers"][0]["resources"]["limits"] = json!({IP_RESOURCE: 1});
        pod
    };
    for round in 0..11 {
        let gang = format!("gang{round}");
        let group = json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "spec": {"minMember": GANG_SIZE}});
        api.create_all([group.with(json!({"metadata": {"name": gang, "namespace": "default"}}))]).await;
        let member = |number| {
            pod(&format!("{gang}-{number}"), "1", "1Mi").with(json!({"metadata": {"labels": {GROUP: gang}}}))
        };
        api.create_all((0..GANG_SIZE).map(member).map(|pod| if round % 4 == 1 { with_ip(pod) } else { pod }))
            .await;
        let single = |number| match (number, pod(&format!("single{round}-{number}"), "1", "1Mi")) {
            (0..2, pod) => with_ip(pod),
            (2..4, pod) => pod.with(mounting([inline("ssd", 1)])),
            (_, pod) => pod,
        };
        api.create_all((0..8).map(single)).await;
    }
}

fn wants_ip(pod: &Value) -> bool {
    pod["spec"]["containers"][0]["resources"]["limits"][IP_RESOURCE].is_string()
}

fn wants_disk(pod: &Value) -> bool {
    pod["spec"]["volumes"][0]["csi"].is_object()
}

pub async fn bound_count(api: &Api) -> usize {
    items(&api.get(&format!("{PODS}?fieldSelector=spec.nodeName!%3D")).await).len()
}

/// Panics if anything has been given twice. Otherwise says what is still to be done, if anything is.
pub async fn check(api: &Api) -> Result<usize, String> {
    let pods = api.get(PODS).await;
    let (bound, pending): (Vec<_>, Vec<_>) =
        items(&pods).iter().partition(|pod| pod["spec"]["nodeName"].is_string());
    let mut free: BTreeMap<String, [i64; 2]> =
        (0..NODES).map(|it| (format!("n{it}"), [CPUS, VOLUMES_PER_NODE])).collect();
    let mut ips = BTreeSet::new();
    for pod in &bound {
        let [cpus, volumes] = free.get_mut(pod["spec"]["nodeName"].as_str().unwrap()).unwrap();
        (*cpus, *volumes) = (*cpus - 1, *volumes - i64::from(wants_disk(pod)));
        assert!(*cpus >= 0 && *volumes >= 0, "{} is overfilled", pod["spec"]["nodeName"]);
        let args = pod["metadata"]["annotations"]["k8s.v1.cni.galaxy.io/args"].as_str();
        assert!(!wants_ip(pod) || ips.insert(args.unwrap()), "{args:?} is given twice");
    }
    for pod in &pending {
        let gang = &pod["metadata"]["labels"][GROUP];
        let size = if gang.is_string() { GANG_SIZE } else { 1 };
        if gang.is_string() && bound.iter().any(|other| other["metadata"]["labels"][GROUP] == *gang) {
            return Err(format!("{gang} is half bound"));
        }
        let places: i64 = free
            .values()
            .map(|[cpus, volumes]| if wants_disk(pod) { *cpus.min(volumes) } else { *cpus })
            .sum();
        if places >= size as i64 && (!wants_ip(pod) || IPS - ips.len() >= size) {
            return Err(format!("{} would fit: {}", name(pod), pod["status"]["conditions"][0]["message"]));
        }
    }
    Ok(bound.len())
}
