//! The PodGroup resource. `manifests/crds/podgroups.yaml` is generated from these types.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::{ApiKind, CustomObject, GangId, Headcount, Moment, ObjectRef, Pod, Quantity, Resources, Symbol};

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
    )
)]
#[serde(rename_all = "camelCase")]
pub(super) struct PodGroupSpec {
    /// How many members must get nodes together. If it is unset, nobody waits.
    #[cfg_attr(test, schemars(range(min = 1)))]
    min_member: Option<i32>,
    /// What the cluster as a whole must have free before the group is tried.
    min_resources: Option<BTreeMap<String, Amount>>,
    /// How long reserved members may take to be ready for binding.
    schedule_timeout_seconds: Option<i32>,
}

/// A quantity as it was written, so that a wrong one can be reported with its field.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(transparent)]
struct Amount(serde_json::Value);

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
    pub conditions: Option<Vec<VolcanoCondition>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolcanoCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolcanoSpec {
    min_task_member: Option<BTreeMap<String, i32>>,
    priority_class_name: Option<Symbol>,
    queue: Option<String>,
    network_topology: Option<IgnoredAny>,
    sub_group_policy: Option<Vec<IgnoredAny>>,
}

/// What a group asks for.
pub(super) struct Rules {
    pub quorum: Headcount,
    pub min_resources: Option<Resources>,
    pub timeout: Option<Duration>,
    pub priority_class: Option<Symbol>,
    /// A Volcano policy that berth does not enforce.
    pub foreign_policy: Option<String>,
}

pub(super) struct PodGroup {
    pub id: ObjectRef,
    pub created: Moment,
    /// Or why it is malformed.
    pub rules: Result<Rules, String>,
    /// The spec as stored, to tell an edit from a status update.
    pub spec: serde_json::Value,
    pub status: PodGroupStatus,
}

impl PodGroup {
    /// Whether a KubeCluster controls it.
    pub(super) fn is_a_cluster(&self) -> bool {
        self.rules.as_ref().is_ok_and(|rules| rules.quorum.of(&HEAD) > 0)
    }

    pub(super) fn read(flavour: Flavour, object: &CustomObject) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Parts {
            metadata: serde_json::Value,
            spec: serde_json::Value,
            status: serde_json::Value,
        }
        let Parts { metadata, spec, status } = serde_json::from_str(&object.json).unwrap_or_default();
        Self {
            id: object.id.clone(),
            created: object.created,
            rules: rules(flavour, &spec, is_controlled_by_a_cluster(&metadata)),
            spec,
            status: PodGroupStatus::deserialize(status).unwrap_or_default(),
        }
    }
}

/// Such a group cannot start without its head pod, whether berth or the kubecluster operator has made it.
fn is_controlled_by_a_cluster(metadata: &serde_json::Value) -> bool {
    metadata["ownerReferences"].as_array().into_iter().flatten().any(|owner| {
        let is_of_the_group =
            owner["apiVersion"].as_str().is_some_and(|it| it.starts_with("kubecluster.org/"));
        owner["controller"] == true && owner["kind"] == "KubeCluster" && is_of_the_group
    })
}

fn rules(flavour: Flavour, spec: &serde_json::Value, is_a_cluster: bool) -> Result<Rules, String> {
    let unreadable = |error: serde_json::Error| format!("spec: {error}");
    let common = Option::<PodGroupSpec>::deserialize(spec).map_err(unreadable)?.unwrap_or_default();
    let volcano = match flavour {
        Flavour::Volcano => Option::<VolcanoSpec>::deserialize(spec).map_err(unreadable)?.unwrap_or_default(),
        Flavour::Current | Flavour::Old => VolcanoSpec::default(),
    };
    let count = |field: &str, value: i32| {
        u32::try_from(value).map_err(|_| format!("spec.{field} is {value}, which is negative"))
    };

    let mut quorum = Headcount {
        total: count("minMember", common.min_member.unwrap_or(0))?.into(),
        ..Headcount::default()
    };
    for (role, least) in volcano.min_task_member.iter().flatten() {
        quorum.roles.push((Symbol::new(role), count("minTaskMember", *least)?.into()));
    }
    if quorum.roles.iter().map(|(_, least)| least).sum::<i64>() > quorum.total {
        quorum.roles.clear();
    }
    quorum.roles.extend(is_a_cluster.then(|| (HEAD.clone(), 1)));
    let timeout = count("scheduleTimeoutSeconds", common.schedule_timeout_seconds.unwrap_or(0))?;
    Ok(Rules {
        quorum,
        min_resources: common.min_resources.map(resources).transpose()?,
        timeout: (timeout > 0).then(|| Duration::from_secs(timeout.into())),
        foreign_policy: volcano.foreign_policy(),
        priority_class: volcano.priority_class_name,
    })
}

fn resources(amounts: BTreeMap<String, Amount>) -> Result<Resources, String> {
    let is_quota_key =
        |name: &str| ["count/", "requests.", "limits."].iter().any(|prefix| name.starts_with(prefix));
    let quantities =
        amounts.into_iter().filter(|(name, _)| !is_quota_key(name)).map(|(name, Amount(amount))| {
            let quantity = Quantity::deserialize(amount)
                .map_err(|error| format!("spec.minResources[{name:?}]: {error}"))?;
            Ok((Symbol::new(&name), quantity))
        });
    quantities.collect::<Result<Vec<_>, String>>().map(Resources::requests)
}

impl VolcanoSpec {
    fn foreign_policy(&self) -> Option<String> {
        match &self.queue {
            Some(queue) if !matches!(queue.as_str(), "" | "default") => Some(format!("the queue {queue:?}")),
            _ if self.network_topology.is_some() => Some("networkTopology".to_owned()),
            _ => self
                .sub_group_policy
                .as_ref()
                .filter(|policies| !policies.is_empty())
                .map(|_| "subGroupPolicy".to_owned()),
        }
    }
}

const fn pod_groups(group: &'static str, version: &'static str) -> ApiKind {
    ApiKind::namespaced(group, version, "PodGroup", "podgroups")
}

static KINDS: [ApiKind; 3] = [
    pod_groups("scheduling.x-k8s.io", "v1alpha1"),
    pod_groups("scheduling.sigs.k8s.io", "v1alpha1"),
    pod_groups("scheduling.volcano.sh", "v1beta1"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavour {
    /// scheduler-plugins from v0.25.
    Current,
    /// scheduler-plugins v0.19 to v0.24.
    Old,
    Volcano,
}

impl Flavour {
    pub(super) const ALL: [Self; 3] = [Self::Current, Self::Old, Self::Volcano];

    pub(crate) fn kind(self) -> &'static ApiKind {
        &KINDS[self as usize]
    }

    pub(super) fn of(kind: &ApiKind) -> Option<Self> {
        Self::ALL.into_iter().find(|flavour| flavour.kind().group == kind.group)
    }
}

/// The first key that the pod has decides, and an empty value means no group.
pub(crate) fn group_named_by(pod: &Pod) -> Option<GangId> {
    static KEYS: LazyLock<[Symbol; 4]> = LazyLock::new(|| {
        [
            "scheduling.x-k8s.io/pod-group",
            "pod-group.scheduling.sigs.k8s.io",
            "scheduling.k8s.io/group-name",
            "scheduling.volcano.sh/group-name",
        ]
        .map(Symbol::new)
    });
    let places = [
        (&pod.labels, Flavour::Current),
        (&pod.labels, Flavour::Old),
        (&pod.annotations, Flavour::Volcano),
        (&pod.annotations, Flavour::Volcano),
    ];
    let (name, flavour) =
        KEYS.iter().zip(places).find_map(|(key, (map, flavour))| Some((map.get(key)?, flavour)))?;
    (!name.is_empty()).then(|| GangId {
        namespace: pod.namespace.clone(),
        name: name.clone(),
        kind: flavour.kind(),
    })
}

/// The role of a KubeCluster's head pod 0. No Volcano task can have this name.
pub(super) static HEAD: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("head pod"));

/// [`HEAD`], Volcano's task name, or the empty string.
pub(super) fn role_of(pod: &Pod) -> Symbol {
    static KEY: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("volcano.sh/task-spec"));
    // The misspellings are the kubecluster operator's.
    if pod.label("kubeclusetr.org/clusetr-role") == Some("controller")
        && pod.label("kubeclusetr.org/replica-index") == Some("0")
    {
        return HEAD.clone();
    }
    pod.annotations.get(&KEY).or_else(|| pod.labels.get(&KEY)).cloned().unwrap_or_default()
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
