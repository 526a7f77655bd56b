//! The PodGroup resource. `manifests/crds/podgroups.yaml` is generated from these types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A set of pods of which at least `minMember` get nodes, or none do.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(kube::CustomResource, schemars::JsonSchema))]
#[cfg_attr(
    test,
    kube(
        group = "scheduling.x-k8s.io",
        version = "v1alpha1",
        kind = "PodGroup",
        root = "PodGroupResource",
        doc = "A set of pods of which at least minMember get nodes, or none do.",
        namespaced,
        status = "PodGroupStatus",
        shortname = "pg",
        shortname = "pgs",
        annotation(
            "api-approved.kubernetes.io",
            "https://github.com/kubernetes-sigs/scheduler-plugins/pull/50"
        ),
        printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
        printcolumn = r#"{"name": "MinMember", "type": "integer", "jsonPath": ".spec.minMember"}"#,
        printcolumn = r#"{"name": "Running", "type": "integer", "jsonPath": ".status.running"}"#,
        printcolumn = r#"{"name": "Succeeded", "type": "integer", "jsonPath": ".status.succeeded"}"#,
        printcolumn = r#"{"name": "Failed", "type": "integer", "jsonPath": ".status.failed"}"#,
        printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
        printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#,
    )
)]
#[serde(rename_all = "camelCase")]
pub(super) struct PodGroupSpec {
    /// How many members must get nodes together. If it is unset, nobody waits.
    #[cfg_attr(test, schemars(range(min = 1)))]
    pub min_member: Option<i32>,
    /// What the cluster as a whole must have free before the group is tried.
    pub min_resources: Option<BTreeMap<String, Amount>>,
    /// How long reserved members may take to be ready for binding.
    pub schedule_timeout_seconds: Option<i32>,
}

/// A quantity as it was written, so that a wrong one can be reported with its field.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(transparent)]
pub(super) struct Amount(pub serde_json::Value);

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub(super) struct PodGroupStatus {
    /// Pending, Scheduling, Running, Finished or Failed.
    pub phase: Option<String>,
    /// Members that are running.
    pub running: Option<i32>,
    /// Members that have succeeded.
    pub succeeded: Option<i32>,
    /// Members that have failed.
    pub failed: Option<i32>,
    /// Why the group waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The owners of one member, as namespace/name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub occupied_by: Option<String>,
    /// Kept for other controllers. berth writes it only in the API group scheduling.sigs.k8s.io.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_start_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(skip))]
    pub scheduled: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(skip))]
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<String>,
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;

    use super::*;

    impl schemars::JsonSchema for Amount {
        fn schema_name() -> std::borrow::Cow<'static, str> {
            "Amount".into()
        }

        fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
            schemars::json_schema!({"x-kubernetes-int-or-string": true})
        }
    }

    #[test]
    fn the_shipped_crd_is_the_one_that_the_types_give() {
        crate::testing::assert_shipped("podgroups.yaml", &PodGroupResource::crd());
    }
}
