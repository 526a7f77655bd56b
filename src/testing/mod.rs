//! What the unit tests share.

pub mod gangs;
mod harness;
#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../../tests/integration/support/objects.rs"]
mod objects;
pub mod puppet;
pub mod random;

use serde::Deserialize;
use serde_json::{Value, json};

pub use harness::Harness;
pub use objects::{HOSTNAME, With, ZONE, namespace};

use crate::model::{Kind, Object, wire};

pub fn node(name: &str, cpu: &str) -> Value {
    objects::node(name, cpu, "64Gi")
}

pub fn pod(name: &str, cpu: &str) -> Value {
    objects::pod(name, cpu, "1Mi")
}

pub fn on(node: &str) -> Value {
    json!({"spec": {"nodeName": node}})
}

pub fn priority(priority: i32) -> Value {
    json!({"spec": {"priority": priority}})
}

pub fn terminating() -> Value {
    json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
}

pub fn phase(phase: &str) -> Value {
    json!({"status": {"phase": phase}})
}

pub fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

pub fn decode(object: &Value) -> Object {
    let decoded = wire::decode(Kind::deserialize(&object["kind"]).unwrap(), &object.to_string());
    assert_eq!(decoded.defect, None);
    decoded.object.unwrap()
}

/// A configuration whose one profile is named `berth`.
pub fn config(profile: Value) -> String {
    config_of(json!({"profiles": [json!({"schedulerName": "berth"}).with(profile)]}))
}

pub fn config_of(fields: Value) -> String {
    json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"})
        .with(fields)
        .to_string()
}
