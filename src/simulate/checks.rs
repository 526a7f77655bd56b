//! Refusing what kubectl would, where passing over it could turn a no into a yes.

use k8s_openapi::api::apps::v1::{DaemonSetSpec, DeploymentSpec, ReplicaSetSpec, StatefulSetSpec};
use k8s_openapi::api::batch::v1::{CronJobSpec, JobSpec};
use k8s_openapi::api::core::v1::{PodTemplateSpec, ReplicationControllerSpec};
use serde_json::{Value, json};

use crate::document::json::{entries, items, text};
use crate::document::{FieldError, from_value_allowing, unknown};
use crate::model::ApiKind;

/// The fields that pods and their workloads have gained since the version of the types above, up to 1.37.
const NEWER_FIELDS: [&str; 15] = [
    "bindMountOptions",
    "defaultUser",
    "emptyDir.mode",
    "evictionResponders",
    "fileKeyRef",
    "grpc.mode",
    "healthStatus",
    "hostnameOverride",
    "httpGet.protocol",
    "podCertificate",
    "restartPolicyRules",
    "scheduling",
    "schedulingGroup",
    "user",
    "workloadRef",
];

/// The kinds of the groups `v1`, `apps` and `batch` that berth does not read.
const UNREAD_KINDS: [&str; 12] = [
    "Binding",
    "ComponentStatus",
    "ConfigMap",
    "ControllerRevision",
    "Endpoints",
    "Event",
    "Eviction",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "PodTemplate",
    "Secret",
    "ServiceAccount",
];

/// They hold a template, and no controller makes pods from it.
const MAKE_NO_PODS: [(&str, &str); 4] = [
    ("", "PodTemplate"),
    ("apps", "ControllerRevision"),
    ("kueue.x-k8s.io", "Workload"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
];

fn fields_of<T: serde::de::DeserializeOwned>(value: &Value) -> Result<(), FieldError> {
    let is_newer = |path: &str| {
        NEWER_FIELDS
            .iter()
            .any(|field| path.strip_suffix(field).is_some_and(|it| it.is_empty() || it.ends_with('.')))
    };
    from_value_allowing::<T>(value, is_newer).map(drop)
}

pub(super) fn check_template(template: &Value) -> Result<(), FieldError> {
    fields_of::<PodTemplateSpec>(template)
}

/// For pods, and for Kubernetes' own workloads.
pub(super) fn check_fields(kind: &ApiKind, object: &Value) -> Result<(), FieldError> {
    let check = match (kind.group, kind.kind) {
        ("", "Pod") => {
            return check_template(&json!({"metadata": object["metadata"], "spec": object["spec"]}));
        }
        _ if object["spec"].is_null() => return Ok(()),
        ("", "ReplicationController") => fields_of::<ReplicationControllerSpec>,
        ("apps", "DaemonSet") => fields_of::<DaemonSetSpec>,
        ("apps", "Deployment") => fields_of::<DeploymentSpec>,
        ("apps", "ReplicaSet") => fields_of::<ReplicaSetSpec>,
        ("apps", "StatefulSet") => fields_of::<StatefulSetSpec>,
        ("batch", "CronJob") => fields_of::<CronJobSpec>,
        ("batch", "Job") => fields_of::<JobSpec>,
        _ => return Ok(()),
    };
    check(&object["spec"]).map_err(|error| error.under("spec"))
}

/// Whether an API server wrote it, which may be newer than berth.
pub(super) fn is_from_a_dump(object: &Value) -> bool {
    ["resourceVersion", "uid"].iter().any(|field| object["metadata"][field].is_string())
        || entries(&object["status"]).any(|(_, value)| value.as_object().is_none_or(|it| !it.is_empty()))
}

/// The path of the first pod spec in it.
fn pod_spec_in(value: &Value) -> Option<String> {
    if items(&value["containers"]).iter().any(|it| it["image"].is_string() || it["resources"].is_object()) {
        return Some(String::new());
    }
    let mut fields = entries(value).filter(|(key, _)| *key != "status");
    fields.find_map(|(key, field)| Some(format!(".{key}{}", pod_spec_in(field)?))).or_else(|| {
        items(value)
            .iter()
            .enumerate()
            .find_map(|(index, item)| Some(format!("[{index}]{}", pod_spec_in(item)?)))
    })
}

/// For an object of none of the `known` kinds: whether it may be left out.
pub(super) fn check_skipped(object: &Value, known: &[&'static ApiKind]) -> Result<(), FieldError> {
    let (kind, version) = (text(&object["kind"]), text(&object["apiVersion"]));
    let group = version.rsplit_once('/').map_or("", |(group, _)| group);
    let is_core = ["", "apps", "batch"].contains(&group);
    let distance = |it: &ApiKind| strsim::damerau_levenshtein(&it.kind.to_lowercase(), &kind.to_lowercase());
    let near =
        known.iter().filter(|it| (is_core || it.group == group) && kind.len() < 100 && distance(it) <= 2);
    let meant = near.min_by_key(|it| (distance(it), it.group != group));
    let is_real = is_from_a_dump(object) || (is_core && UNREAD_KINDS.contains(&kind));
    match meant.filter(|_| !is_real) {
        Some(meant) if meant.kind == kind => {
            return Err(FieldError::new(
                "apiVersion",
                format!("is {version:?}, and berth reads this kind as {:?}", meant.api_version()),
            ));
        }
        Some(meant) => return Err(FieldError::new("kind", unknown("kind", kind, &[meant.kind]))),
        None if is_core && !is_real => {
            let valid: Vec<&str> = known.iter().map(|it| it.kind).chain(UNREAD_KINDS).collect();
            return Err(FieldError::new("kind", unknown("kind", kind, &valid)));
        }
        None => {}
    }
    let why = format!(
        "berth cannot tell how many pods a {kind} of {version} makes from this; to leave it out, pass --ignore-kind {kind}"
    );
    pod_spec_in(object)
        .filter(|_| !MAKE_NO_PODS.contains(&(group, kind)))
        .map_or(Ok(()), |path| Err(FieldError::new(path.trim_start_matches('.'), why)))
}
