//! The objects that a KubeCluster owns, cut down to what the controller reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::labels;
use super::resource::BackEnd;
use super::resource::KUBE_CLUSTERS;
use super::template::{Port, Strings};
use crate::{ApiKind, Phase};

/// On a KubeCluster, the record of its replacements. On a pod, the sign that it is one.
pub(super) const REPLACEMENTS: &str = "berth/replacements";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Pod,
    Service,
    ConfigMap,
    Secret,
    Budget,
    PodGroup,
    VolcanoGroup,
}

impl Kind {
    pub(super) fn of_group(back_end: BackEnd) -> Self {
        match back_end {
            BackEnd::SchedulerPlugins => Self::PodGroup,
            BackEnd::Volcano => Self::VolcanoGroup,
        }
    }

    pub(super) fn api(self) -> &'static ApiKind {
        const fn core(kind: &'static str, plural: &'static str) -> ApiKind {
            ApiKind::namespaced("", "v1", kind, plural)
        }
        match self {
            Self::Pod => const { &core("Pod", "pods") },
            Self::Service => const { &core("Service", "services") },
            Self::ConfigMap => const { &core("ConfigMap", "configmaps") },
            Self::Secret => const { &core("Secret", "secrets") },
            Self::Budget => {
                const { &ApiKind::namespaced("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets") }
            }
            Self::PodGroup => {
                const { &ApiKind::namespaced("scheduling.x-k8s.io", "v1alpha1", "PodGroup", "podgroups") }
            }
            Self::VolcanoGroup => {
                const { &ApiKind::namespaced("scheduling.volcano.sh", "v1beta1", "PodGroup", "podgroups") }
            }
        }
    }
}

pub(super) type Key = (Kind, String);

/// The objects whose controller is a KubeCluster of one name: the present one, or one that is gone.
pub(super) type Children = BTreeMap<Key, Arc<Child>>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Child {
    pub kind: Kind,
    pub name: String,
    pub uid: String,
    pub owner_name: String,
    pub owner_uid: String,
    pub is_terminating: bool,
    /// Whether it has the label that the watches select by.
    pub is_labelled: bool,
    pub position: Option<Position>,
    pub content: Content,
    /// Empty for a pod or service. They are never updated, so their versions are no news.
    pub version: String,
}

/// What the labels of a pod or service say it is.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Position {
    pub cluster_type: Option<String>,
    pub replica_type: String,
    pub index: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Content {
    Pod(PodState),
    Files(Files),
    Spec { spec: Value, phase: String },
    Unread,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Files {
    pub data: Strings,
    /// In base64.
    pub binary_data: Strings,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PodState {
    pub phase: Phase,
    pub node: Option<String>,
    pub is_replacement: bool,
    /// Of init and ordinary containers together.
    pub restarts: u32,
    /// By container, for those that have ended.
    pub exit_codes: BTreeMap<String, i32>,
    pub ports: Vec<Port>,
    /// The files that it mounts one by one.
    pub single_files: Vec<String>,
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The owner reference of the KubeCluster that controls an object.
fn controlling_cluster(metadata: &Value) -> Option<&Value> {
    items(&metadata["ownerReferences"]).iter().find(|owner| {
        let group = owner["apiVersion"].as_str().and_then(|version| version.split('/').next());
        owner["controller"] == true
            && owner["kind"] == KUBE_CLUSTERS.kind
            && group == Some(KUBE_CLUSTERS.group)
    })
}

impl Child {
    /// `None` unless a KubeCluster controls the object.
    pub(super) fn read(kind: Kind, object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let (owner, label) = (controlling_cluster(metadata)?, |key: &str| text(&metadata["labels"][key]));
        let index = label(labels::REPLICA_INDEX).and_then(|index| index.parse().ok());
        let is_member = matches!(kind, Kind::Pod | Kind::Service);
        Some(Self {
            kind,
            name: text(&metadata["name"])?,
            uid: text(&metadata["uid"])?,
            owner_name: text(&owner["name"])?,
            owner_uid: text(&owner["uid"])?,
            is_terminating: !metadata["deletionTimestamp"].is_null(),
            is_labelled: metadata["labels"][labels::CONTROLLER] == labels::CONTROLLER_NAME,
            position: label(labels::REPLICA_TYPE).zip(index).map(|(replica_type, index)| Position {
                cluster_type: label(labels::CLUSTER_TYPE),
                replica_type,
                index,
            }),
            content: match kind {
                Kind::Pod => Content::Pod(PodState::read(object)),
                Kind::ConfigMap => Content::Files(Files::deserialize(object).unwrap_or_default()),
                Kind::Service | Kind::Secret => Content::Unread,
                Kind::Budget | Kind::PodGroup | Kind::VolcanoGroup => Content::Spec {
                    spec: object["spec"].clone(),
                    phase: text(&object["status"]["phase"]).unwrap_or_default(),
                },
            },
            version: text(&metadata["resourceVersion"]).filter(|_| !is_member).unwrap_or_default(),
        })
    }

    pub(super) fn key(&self) -> Key {
        (self.kind, self.name.clone())
    }

    pub(super) fn pod(&self) -> Option<&PodState> {
        if let Content::Pod(pod) = &self.content { Some(pod) } else { None }
    }

    pub(super) fn files(&self) -> Option<&Files> {
        if let Content::Files(files) = &self.content { Some(files) } else { None }
    }
}

impl PodState {
    fn read(pod: &Value) -> Self {
        let (spec, status) = (&pod["spec"], &pod["status"]);
        let statuses =
            || items(&status["containerStatuses"]).iter().chain(items(&status["initContainerStatuses"]));
        let of_containers =
            |field| items(&spec["containers"]).iter().flat_map(move |container| items(&container[field]));
        let exit_code = |container: &Value| {
            let code = i32::deserialize(&container["state"]["terminated"]["exitCode"]).ok()?;
            Some((text(&container["name"])?, code))
        };
        Self {
            phase: Phase::deserialize(&status["phase"]).unwrap_or_default(),
            node: text(&spec["nodeName"]),
            is_replacement: !pod["metadata"]["annotations"][REPLACEMENTS].is_null(),
            restarts: statuses()
                .filter_map(|container| u32::deserialize(&container["restartCount"]).ok())
                .fold(0, u32::saturating_add),
            exit_codes: statuses().filter_map(exit_code).collect(),
            ports: of_containers("ports").filter_map(|port| Port::deserialize(port).ok()).collect(),
            single_files: of_containers("volumeMounts").filter_map(|mount| text(&mount["subPath"])).collect(),
        }
    }
}
