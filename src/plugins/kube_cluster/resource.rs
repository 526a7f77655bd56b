//! The KubeCluster resource. `manifests/crds/kubeclusters.yaml` is generated from these types.

use std::collections::BTreeMap;

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ApiKind, CustomObject, ObjectRef};

pub(super) static KUBE_CLUSTERS: ApiKind =
    ApiKind::namespaced("kubecluster.org", "v1alpha1", "KubeCluster", "kubeclusters");

/// A KubeCluster as it is stored. Nothing in it has been checked.
#[derive(Clone, Debug)]
pub(super) struct Stored {
    pub id: ObjectRef,
    pub metadata: ObjectMeta,
    pub spec: Value,
    pub status: Value,
}

impl Stored {
    pub(super) fn read(object: &CustomObject) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Parts {
            metadata: ObjectMeta,
            spec: Value,
            status: Value,
        }
        let Parts { metadata, spec, status } = serde_json::from_str(&object.json).unwrap_or_default();
        let ObjectMeta { annotations, deletion_timestamp, generation, resource_version, .. } = metadata;
        let bare = Self::bare(&object.id);
        let metadata =
            ObjectMeta { annotations, deletion_timestamp, generation, resource_version, ..bare.metadata };
        Self { id: bare.id, metadata, spec, status }
    }

    pub(super) fn bare(id: &ObjectRef) -> Self {
        let (name, namespace) = (Some(id.name.to_string()), Some(id.namespace.to_string()));
        let metadata = ObjectMeta { name, namespace, ..ObjectMeta::default() };
        Self { id: id.clone(), metadata, spec: Value::Null, status: Value::Null }
    }

    pub(super) fn version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }

    pub(super) fn annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        self.metadata.annotations.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub(super) fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub(super) fn parsed_status(&self) -> Status {
        Status::deserialize(&self.status).unwrap_or_default()
    }
}

/// The pods of the cluster, and the rules of its life.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(kube::CustomResource, schemars::JsonSchema))]
#[cfg_attr(
    test,
    kube(
        group = "kubecluster.org",
        version = "v1alpha1",
        kind = "KubeCluster",
        root = "KubeClusterResource",
        doc = "A Slurm or PBS cluster made of pods.",
        namespaced,
        status = "Status",
        shortname = "kc",
        shortname = "kcluster",
        printcolumn = r#"{"name": "Type", "type": "string", "jsonPath": ".spec.clusterType"}"#,
        printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.conditions[-1:].type"}"#,
        printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
        printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.conditions[-1:].message"}"#,
    )
)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    /// slurm or pbspro.
    pub cluster_type: String,
    /// The container of each pod that runs Slurm or PBS. The default is kubenode.
    pub main_container: Option<String>,
    /// The pods, by type. Slurm needs the type Controller, and PBS the type Server.
    pub cluster_replica_spec: BTreeMap<String, ReplicaSpec>,
    pub run_policy: Option<RunPolicy>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub(super) struct ReplicaSpec {
    /// How many pods. The default is 1.
    pub replicas: Option<i32>,
    /// Always (the default), OnFailure, Never or ExitCode.
    pub restart_policy: Option<String>,
    /// A pod template. An edit affects only new pods.
    #[cfg_attr(test, schemars(schema_with = "tests::any_object"))]
    pub template: Value,
}

/// When the cluster pauses or ends.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub(super) struct RunPolicy {
    /// Which pods are deleted when the cluster fails: All (the default), Running or None.
    #[serde(rename = "CleanKubeNodePolicy")]
    pub clean_up: Option<String>,
    /// While this is true, the cluster has no pods.
    #[serde(default)]
    pub suspend: bool,
    /// The cluster fails when container restarts and pod replacements add up to this many.
    pub backoff_limit: Option<i32>,
    /// The cluster fails this long after it started or was last resumed.
    pub active_deadline_seconds: Option<i64>,
    /// The KubeCluster is deleted this long after it failed.
    pub ttl_seconds_after_finished: Option<i32>,
    pub scheduling_policy: Option<SchedulingPolicy>,
}

/// What goes into the PodGroup.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub(super) struct SchedulingPolicy {
    /// How many pods must get nodes together. The default is all.
    pub min_available: Option<i32>,
    /// What must be free before the pods are tried. The default is the sum of their requests.
    #[serde(default)]
    #[cfg_attr(test, schemars(schema_with = "tests::quantities"))]
    pub min_resources: Option<BTreeMap<String, Value>>,
    /// For Volcano.
    pub queue: Option<String>,
    /// For Volcano.
    pub priority_class: Option<String>,
    /// For scheduling.x-k8s.io.
    pub schedule_timeout_seconds: Option<i32>,
}

/// What berth has seen of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub(super) struct Status {
    /// The one that changed last is at the end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The pods, by type.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub replica_statuses: BTreeMap<String, ReplicaStatus>,
    /// When the cluster started or was last resumed.
    pub start_time: Option<String>,
    /// When it failed.
    pub completion_time: Option<String>,
    /// When it began to wait for its PodGroup to be admitted.
    pub last_reconcile_time: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub(super) struct Condition {
    /// Created, Running, Restarting, Suspended or Failed.
    pub r#type: String,
    /// True or False.
    pub status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct ReplicaStatus {
    /// Pods that are running.
    #[serde(default)]
    pub active: i32,
    /// Pods that have failed, or that run but are being deleted.
    #[serde(default)]
    pub failed: i32,
}

/// The kind of PodGroup that a cluster gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BackEnd {
    SchedulerPlugins,
    Volcano,
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;
    use schemars::{Schema, SchemaGenerator, json_schema};

    use super::*;

    /// The whole schema of a pod is too big for `kubectl apply`. The API server checks the pods instead.
    pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }

    pub(super) fn quantities(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "nullable": true, "additionalProperties": {"x-kubernetes-int-or-string": true}})
    }

    #[test]
    fn the_shipped_crd_is_the_one_that_the_types_give() {
        crate::testing::assert_shipped("kubeclusters.yaml", &KubeClusterResource::crd());
    }
}
