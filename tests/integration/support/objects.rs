//! Small Kubernetes objects as JSON. Change them by index or with [`With::with`].

use serde_json::{Value, json};

pub const NODES: &str = "/api/v1/nodes";
pub const NAMESPACES: &str = "/api/v1/namespaces";
/// The pods of the `default` namespace.
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

pub trait With {
    /// Merges `extra` in: objects field by field, anything else by replacement.
    fn with(self, extra: Value) -> Value;
}

impl With for Value {
    fn with(self, extra: Value) -> Value {
        match (self, extra) {
            (Value::Object(mut base), Value::Object(extra)) => {
                for (key, value) in extra {
                    let field = base.entry(key).or_insert(Value::Null);
                    *field = field.take().with(value);
                }
                Value::Object(base)
            }
            (_, extra) => extra,
        }
    }
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A node with room for 110 pods.
pub fn node(name: &str, cpu: &str, memory: &str) -> Value {
    let resources = json!({"cpu": cpu, "memory": memory, "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name}},
        "status": {"capacity": resources, "allocatable": resources},
    })
}

/// A pod for the scheduler named `berth`. With no grace period, deleting it needs no kubelet.
pub fn pod(name: &str, cpu: &str, memory: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "schedulerName": "berth",
            "terminationGracePeriodSeconds": 0,
            "containers": [
                {"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu, "memory": memory}}},
            ],
        },
    })
}

/// The path to which `object` is posted.
pub fn collection_path(object: &Value) -> String {
    let version = object["apiVersion"].as_str().expect("the object has an apiVersion");
    let kind = object["kind"].as_str().expect("the object has a kind").to_lowercase();
    let root = if version == "v1" { "api" } else { "apis" };
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None => format!("{kind}{}", if kind.ends_with('s') { "es" } else { "s" }),
    };
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{version}/{plural}"),
    }
}

pub fn object_path(object: &Value) -> String {
    format!("{}/{}", collection_path(object), name(object))
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("the object has a name")
}

pub fn scheduled_condition(pod: &Value) -> Option<&Value> {
    pod["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == "PodScheduled")
}

/// As little of another project's CRD as it takes. It has no status subresource.
pub fn loose_crd(api_version: &str, kind: &str, scope: &str) -> Value {
    let (group, version) = api_version.split_once('/').expect("a CRD has a group");
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}

pub fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}
