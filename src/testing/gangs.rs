//! PodGroups and their members.

use std::time::Duration;

use serde_json::{Value, json};

use super::puppet::Puppet;
use super::{Harness, With, config, labels, pod};
use crate::framework::Registry;
use crate::model::Moment;

pub const CURRENT: &str = "scheduling.x-k8s.io/v1alpha1";
pub const OLD: &str = "scheduling.sigs.k8s.io/v1alpha1";
pub const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";

pub fn group_of(api_version: &str, name: &str, min_member: i64) -> Value {
    json!({"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": name}, "spec": {"minMember": min_member}})
}

pub fn group(name: &str, min_member: i64) -> Value {
    group_of(CURRENT, name, min_member)
}

pub fn spec(spec: Value) -> Value {
    json!({"spec": spec})
}

/// `seconds` after the harness's clock starts.
pub fn created(seconds: u64) -> Value {
    json!({"metadata": {"creationTimestamp": (Moment::default() + Duration::from_secs(seconds)).format(0)}})
}

pub fn joining(api_version: &str, group: &str) -> Value {
    match api_version {
        CURRENT => labels(json!({"scheduling.x-k8s.io/pod-group": group})),
        OLD => labels(json!({"pod-group.scheduling.sigs.k8s.io": group})),
        _ => json!({"metadata": {"annotations": {"scheduling.k8s.io/group-name": group}}}),
    }
}

/// A one-CPU pod, named after its group.
pub fn member_of(api_version: &str, group: &str, number: usize) -> Value {
    pod(&format!("{group}{number}"), "1").with(joining(api_version, group))
}

pub fn member(group: &str, number: usize) -> Value {
    member_of(CURRENT, group, number)
}

pub fn members(group: &str, count: usize) -> Vec<Value> {
    (0..count).map(|number| member(group, number)).collect()
}

/// Coscheduling with these args, beside a plugin through which a pod's labels can ask for a prebind.
pub fn unsynced(args: Value) -> Harness {
    let enabled = json!([{"name": "Coscheduling"}]);
    let plugins = json!({"multiPoint": {"enabled": enabled}, "preBind": {"enabled": [{"name": "Puppet"}]}});
    let config =
        config(json!({"plugins": plugins, "pluginConfig": [{"name": "Coscheduling", "args": args}]}));
    Harness::unsynced(&config, &Registry::default().with::<Puppet>())
}

pub fn coscheduling(args: Value) -> Harness {
    let mut harness = unsynced(args);
    harness.end_lists();
    harness
}

pub fn with_prebind() -> Value {
    labels(json!({"prebind": "yes"}))
}

pub fn annotations(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

pub fn owned_by(kind: &str, name: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}
