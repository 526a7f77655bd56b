//! What turns a plain scenario into one for a plugin of berth's own.

use serde_json::json;

use crate::objects::With;
use crate::volumes::{inline, local_storage, mounting};
use crate::workload::{NAMESPACE, Scenario, name};

pub const INLINE_VOLUMES_PER_NODE: i64 = 20;
const IP_RESOURCE: &str = "tke.cloud.tencent.com/eni-ip";
const PODS_PER_CLUSTER: usize = 20;
/// A ConfigMap, a Secret, a PodGroup and a budget, and a service for each pod.
pub const OBJECTS_PER_CLUSTER: usize = 4 + 2 * PODS_PER_CLUSTER;

impl Scenario {
    pub fn in_gangs_of(mut self, size: usize) -> Self {
        for (index, members) in self.pods.chunks_mut(size).enumerate() {
            let name = format!("gang-{index:05}");
            members.iter_mut().for_each(|pod| {
                pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = name.clone().into()
            });
            self.fixtures.push(json!({
                "apiVersion": "scheduling.x-k8s.io/v1alpha1",
                "kind": "PodGroup",
                "metadata": {"name": name, "namespace": NAMESPACE},
                "spec": {"minMember": members.len()},
            }));
        }
        Self { plugin: Some("Coscheduling"), ..self }
    }

    pub fn with_local_disks(self) -> Self {
        let groups = [("ssd", 10 * INLINE_VOLUMES_PER_NODE)];
        Self {
            fixtures: self.nodes.iter().map(|node| local_storage(name(node), &groups, &[])).collect(),
            pods: self.pods.into_iter().map(|pod| pod.with(mounting([inline("ssd", 10)]))).collect(),
            plugin: Some("Open-Local"),
            ..self
        }
    }

    pub fn with_floating_ips(mut self, prefix_length: u32) -> Self {
        for (node, number) in self.nodes.iter_mut().zip(1..) {
            let address = std::net::Ipv4Addr::from_bits(172 << 24 | number);
            node["status"]["addresses"] = json!([{"type": "InternalIP", "address": address}]);
            node["status"]["allocatable"][IP_RESOURCE] = "110".into();
        }
        for pod in &mut self.pods {
            for field in ["requests", "limits"] {
                pod["spec"]["containers"][0]["resources"][field][IP_RESOURCE] = "1".into();
            }
        }
        let last = std::net::Ipv4Addr::from_bits(10 << 24 | ((u32::MAX >> prefix_length) - 1));
        let entries = json!([{
            "nodeSubnets": ["172.0.0.0/8"],
            "subnet": format!("10.0.0.0/{prefix_length}"),
            "gateway": "10.0.0.1",
            "ips": [format!("10.0.0.2~{last}")],
        }]);
        self.fixtures.push(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "floatingip-config", "namespace": "kube-system"},
            "data": {"floatingips": entries.to_string()},
        }));
        Self { plugin: Some("FloatingIP"), ..self }
    }

    pub fn made_by_kube_clusters(mut self) -> Self {
        self.pods.truncate((self.pods.len() * 2 / 5 / PODS_PER_CLUSTER).max(1) * PODS_PER_CLUSTER);
        for (index, members) in self.pods.chunks_mut(PODS_PER_CLUSTER).enumerate() {
            let name = format!("slurm-{index:04}");
            let of_type = |replicas| json!({"replicas": replicas, "template": {"spec": members[0]["spec"]}});
            let types = json!({"Controller": of_type(1), "Cpu": of_type(members.len() - 1)});
            self.fixtures.push(json!({
                "apiVersion": "kubecluster.org/v1alpha1",
                "kind": "KubeCluster",
                "metadata": {"name": name, "namespace": NAMESPACE},
                "spec": {"clusterType": "slurm", "mainContainer": "main", "clusterReplicaSpec": types},
            }));
            let workers = (0..).map(|number| format!("{name}-cpu-{number}"));
            for (pod, name) in
                members.iter_mut().zip([format!("{name}-controller-0")].into_iter().chain(workers))
            {
                pod["metadata"]["name"] = name.into();
            }
        }
        Self { plugin: Some("KubeCluster"), ..self }
    }
}
