//! What all of a cluster's objects have in common, and how a stored one is brought up to date.

use serde_json::{Map, Value, json};

use super::child::Kind;
use super::cluster::Cluster;
use super::labels::{CLUSTER, CONTROLLER, CONTROLLER_NAME};
use super::resource::KUBE_CLUSTERS;
use super::template::Strings;

pub(super) fn labels(cluster: &Cluster) -> Strings {
    [(CONTROLLER, CONTROLLER_NAME), (CLUSTER, cluster.name())]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
}

/// An object that the cluster controls, with nothing but its metadata.
pub(super) fn shell(cluster: &Cluster, kind: Kind, name: &str, labels: Strings) -> Value {
    json!({
        "apiVersion": kind.api().api_version(),
        "kind": kind.api().kind,
        "metadata": {
            "name": name,
            "namespace": cluster.id.namespace.as_str(),
            "labels": labels,
            "ownerReferences": [{
                "apiVersion": KUBE_CLUSTERS.api_version(),
                "kind": KUBE_CLUSTERS.kind,
                "name": cluster.name(),
                "uid": cluster.id.uid.as_str(),
                "controller": true,
                "blockOwnerDeletion": true,
            }],
        },
    })
}

/// The JSON merge patch that turns `stored` into `wanted`.
pub(super) fn merge_patch(stored: &Value, wanted: &Value) -> Value {
    let Value::Object(fields) = wanted else { return wanted.clone() };
    let gone = stored.as_object().into_iter().flat_map(Map::keys).filter(|key| !fields.contains_key(*key));
    let changed = fields.iter().filter(|(key, value)| stored[key] != **value);
    gone.map(|key| (key.clone(), Value::Null))
        .chain(changed.map(|(key, value)| (key.clone(), merge_patch(&stored[key], value))))
        .collect()
}
