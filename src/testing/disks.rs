//! What the stored objects say of each local pool, worked out with none of berth's code.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Store;
use super::volumes::{GI, SELECTED_NODE, claim, copied_entries, pool_of};
use crate::document::json::items;

/// Bytes for a volume group, and volumes for a device.
#[derive(Debug, Default)]
pub struct Usage {
    pub used: i64,
    pub capacity: i64,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn bytes(quantity: &Value) -> i64 {
    text(quantity).trim_end_matches("Gi").parse::<i64>().unwrap() * GI
}

/// By node and pool. A claim counts from the moment that the driver may make its volume.
pub fn disks_of(store: &Store) -> BTreeMap<(String, String), Usage> {
    let of_kind = |kind: &'static str| store.all().filter(move |object| object["kind"] == kind);
    let mut pools = BTreeMap::new();
    for storage in of_kind("NodeLocalStorage") {
        let found = &storage["status"]["nodeStorageInfo"];
        for pool in items(&found["volumeGroups"]).iter().chain(items(&found["deviceInfo"])) {
            let usage = Usage { used: 0, capacity: pool["allocatable"].as_i64().unwrap_or(1) };
            pools.insert((text(&storage["metadata"]["name"]), text(&pool["name"])), usage);
        }
    }
    let mut take = |node: &Value, pool: String, size: &Value| {
        let amount = if pool.starts_with('/') { 1 } else { bytes(size) };
        let key = (text(node), pool);
        pools.get_mut(&key).unwrap_or_else(|| panic!("there is no pool {key:?}")).used += amount;
    };
    let mut told: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for pod in of_kind("Pod") {
        for (claim, patch) in copied_entries(pod) {
            told.entry(claim).or_default().extend(pool_of(&patch));
        }
        let is_there = pod["spec"]["nodeName"].is_string() && pod["status"]["phase"] != "Failed";
        for volume in items(&pod["spec"]["volumes"]).iter().filter(|_| is_there) {
            match (&volume["csi"]["volumeAttributes"], volume["persistentVolumeClaim"]["claimName"].as_str())
            {
                (_, Some(name)) => {
                    let stored = store.get(&claim(name, "", 0)).unwrap();
                    assert_eq!(stored["metadata"]["annotations"][SELECTED_NODE], pod["spec"]["nodeName"]);
                }
                (inline, None) => take(&pod["spec"]["nodeName"], text(&inline["vgName"]), &inline["size"]),
            }
        }
    }
    for claim in of_kind("PersistentVolumeClaim") {
        let node = &claim["metadata"]["annotations"][SELECTED_NODE];
        let mut named = told.remove(&text(&claim["metadata"]["name"])).unwrap_or_default();
        named.extend(store.volume_of(claim).and_then(pool_of));
        named.dedup();
        if node.is_string() {
            assert_eq!(named.len(), 1, "the driver is told {named:?} for {claim}");
            take(node, named.remove(0), &claim["spec"]["resources"]["requests"]["storage"]);
        }
    }
    pools
}

pub fn check_disks(store: &Store) {
    for (pool, usage) in disks_of(store) {
        assert!(usage.used <= usage.capacity, "{pool:?} is overcommitted: {usage:?}");
    }
}
