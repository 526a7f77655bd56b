//! The workload with devices, shaped as NVIDIA's driver publishes them.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::control_plane::Api;
use crate::devices::{
    DRIVER, RESOURCE_CLAIMS, claiming, consumers, device_class, devices_of, request, resource_claim,
    selectors, slice,
};
use crate::objects::{With, items};
use crate::workload::{Scenario, name};

const GPUS_PER_NODE: usize = 8;

fn gpu(node: &str, index: usize) -> Value {
    json!({
        "name": format!("gpu-{index}"),
        "attributes": {
            "type": {"string": "gpu"},
            "uuid": {"string": format!("GPU-00000000-0000-0000-{index:04}-{node}")},
            "productName": {"string": "NVIDIA H100 80GB HBM3"},
            "architecture": {"string": "Hopper"},
            "cudaComputeCapability": {"version": "9.0.0"},
            "driverVersion": {"version": "570.124.6"},
            "resource.kubernetes.io/pcieRoot": {"string": format!("pci0000:{:02x}", index / 2)},
        },
        "capacity": {"memory": {"value": "80Gi"}},
    })
}

impl Scenario {
    pub fn with_devices(mut self) -> Self {
        self.nodes.truncate(self.nodes.len().div_ceil(10));
        self.pods.truncate(self.pods.len().div_ceil(4).min(self.nodes.len() * GPUS_PER_NODE));
        let selector = format!(
            "device.attributes['{DRIVER}'].architecture == 'Hopper' && \
            device.capacity['{DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0"
        );
        let claim =
            |pod| resource_claim(name(pod), [request("gpu", json!({"selectors": selectors(&[&selector])}))]);
        let slices =
            self.nodes.iter().map(name).map(|node| slice(node, (0..GPUS_PER_NODE).map(|it| gpu(node, it))));
        Self {
            fixtures: slices.chain(self.pods.iter().map(claim)).chain([device_class("gpu")]).collect(),
            pods: self.pods.iter().map(|pod| pod.clone().with(claiming(&[name(pod)]))).collect(),
            latecomers: Vec::new(),
            has_claims: true,
            ..self
        }
    }
}

/// Each pod has one device on its node, and no other pod has it.
pub async fn check(api: &Api, scenario: &Scenario, node_of: &HashMap<String, String>) -> Result<()> {
    let mut given = HashSet::new();
    for claim in items(&api.try_get(RESOURCE_CLAIMS).await?) {
        let (pod, devices) = (name(claim), devices_of(claim));
        let is_on_its_node =
            |device: &String| device.split('/').next() == node_of.get(pod).map(String::as_str);
        ensure!(
            consumers(claim) == [pod] && devices.len() == 1 && is_on_its_node(&devices[0]),
            "{pod} has {devices:?}"
        );
        given.extend(devices);
    }
    ensure!(given.len() == scenario.pods.len(), "{} pods share {} devices", scenario.pods.len(), given.len());
    Ok(())
}
