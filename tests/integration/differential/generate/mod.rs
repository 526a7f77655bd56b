//! Seeded random clusters, pods and profiles.
//!
//! Names come from small shared pools, so that selectors, taints and ports often meet.

mod affinity;
pub mod cluster;
mod containers;
pub mod devices;
pub mod dice;
pub mod pod;
pub mod profile;
pub mod storage;

use serde_json::Value;

use crate::support::objects::{HOSTNAME, ZONE};

pub const NAMESPACES: [&str; 3] = ["red", "green", "blue"];
const TEAMS: [&str; 2] = ["search", "ads"];
pub const APPS: [&str; 4] = ["web", "db", "cache", "batch"];
const TIERS: [&str; 3] = ["front", "back", ""];
const ZONES: [&str; 4] = ["a", "b", "c", ""];
const RACKS: [&str; 6] = ["r1", "r2", "r3", "r4", "r5", "r6"];
const DISKS: [&str; 2] = ["ssd", "hdd"];
const TOPOLOGY_KEYS: [&str; 4] = [HOSTNAME, ZONE, "rack", "disk"];
const TAINT_KEYS: [&str; 4] = ["dedicated", "spot", "slow", "noisy"];
const TAINT_VALUES: [&str; 3] = ["yes", "no", ""];
const GPU: &str = "example.com/gpu";
const FPGA: &str = "vendor.io/fpga";
const HUGEPAGES: &str = "hugepages-2Mi";
const STORAGE: &str = "ephemeral-storage";
const MIB: u64 = 1 << 20;

/// The `apiVersion` and `kind` of each owner whose selector feeds the default spread constraints.
const OWNER_KINDS: [(&str, &str); 3] =
    [("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController")];

/// Lets the generators write an absent field as `None`.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().filter(|item| !item.is_null()).map(without_nulls).collect(),
        scalar => scalar,
    }
}
