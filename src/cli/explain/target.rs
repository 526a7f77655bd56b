//! From what the user has named to the pod that the answer is about.

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::api::Connection;
use crate::cli::text::counted;
use crate::config::Config;
use crate::document::json::{items, text};
use crate::model::{ApiKind, Kind, Pod, Scope, Selector};

const POD: &ApiKind = Kind::Pod.api();
/// It stands for every API's.
const POD_GROUP: &ApiKind = &ApiKind::namespaced("scheduling.x-k8s.io", "v1alpha1", "PodGroup", "podgroups");
const KINDS: [&ApiKind; 7] = [
    POD,
    POD_GROUP,
    Kind::ReplicaSet.api(),
    Kind::StatefulSet.api(),
    &ApiKind::namespaced("apps", "v1", "Deployment", "deployments"),
    &ApiKind::namespaced("apps", "v1", "DaemonSet", "daemonsets"),
    &ApiKind::namespaced("batch", "v1", "Job", "jobs"),
];

pub(super) struct Target<'a> {
    kind: &'static ApiKind,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// Names go into a path.
pub(super) fn check_name(name: &str) -> anyhow::Result<()> {
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    ensure!(is_valid, "{name:?} is not the name of a pod, a workload, a namespace or a node");
    Ok(())
}

/// The pod to explain, if any is pending, and a sentence about them all.
pub(super) type Choice = (Option<String>, String);

impl<'a> Target<'a> {
    /// `POD`, `NAMESPACE/POD` or `KIND/NAME`.
    pub(super) fn parse(text: &'a str, namespace: &'a str) -> anyhow::Result<Self> {
        let (first, name) = text.split_once('/').unwrap_or(("pod", text));
        let (kind, namespace) = KINDS
            .into_iter()
            .find(|kind| kind.is_called(first))
            .map_or((POD, first), |kind| (kind, namespace));
        [namespace, name].into_iter().try_for_each(check_name)?;
        Ok(Self { kind, namespace, name })
    }

    pub(super) fn is_a_pod(&self) -> bool {
        self.kind == POD
    }

    /// Whether `text`, read as `NAMESPACE/POD`, names a pod.
    pub(super) async fn is_a_pod_in(&self, text: &str, cluster: &Connection) -> bool {
        let namespace = text.split('/').next().unwrap_or_default();
        cluster.get::<Value>(&format!("/api/v1/namespaces/{namespace}/pods/{}", self.name)).await.is_ok()
    }

    pub(super) async fn choose_pod(&self, cluster: &Connection, config: &Config) -> anyhow::Result<Choice> {
        let Self { kind, namespace, name } = *self;
        let title = format!("{} {namespace}/{name}", kind.kind);
        let path = |kind: &ApiKind| {
            format!("/apis/{}/namespaces/{namespace}/{}/{name}", kind.api_version(), kind.plural)
        };
        let mut object = cluster.get::<Value>(&path(kind)).await;
        for other in config.caches.kinds().into_iter().filter(|it| kind == POD_GROUP && it.kind == kind.kind)
        {
            object = if object.is_ok() { object } else { cluster.get(&path(other)).await };
        }
        let selector = object
            .as_ref()
            .ok()
            .and_then(|it| Option::<Selector>::deserialize(&it["spec"]["selector"]).ok()?);
        let is_its = |pod: &Pod| match &selector {
            Some(selector) => selector.matches(&pod.labels),
            None => {
                kind == POD_GROUP
                    && config.caches.gang_id_of(pod).is_some_and(|gang| gang.name.as_str() == name)
            }
        };
        let (scope, mut pods) =
            (Scope { namespace: Some(namespace.to_owned()), ..Scope::default() }, Vec::new());
        let listed = cluster.list(POD, &scope, |json| {
            pods.extend(Pod::from_json(json).ok().filter(|pod| is_its(pod) && !pod.terminating))
        });
        listed.await.with_context(|| format!("cannot list the pods in {namespace}"))?;
        if pods.is_empty() {
            let object = object.with_context(|| format!("cannot read {title}"))?;
            return Ok((None, format!("{title} has no pods.{}", why_it_has_none(&object))));
        }
        let finished = pods.iter().filter(|pod| pod.is_finished()).count();
        let pending: Vec<_> =
            pods.iter().filter(|pod| pod.node_name.is_none() && !pod.is_finished()).collect();
        let first =
            pending.iter().min_by_key(|pod| (pod.created, pod.name())).map(|pod| pod.name().to_owned());
        let (all, bound) = (counted(pods.len(), "pod"), pods.len() - finished - pending.len());
        let trouble = object.as_ref().map(why_it_has_none).unwrap_or_default();
        Ok((
            first,
            format!(
                "{title} has {all}: {} pending, {bound} bound and {finished} finished.{trouble}",
                pending.len()
            ),
        ))
    }
}

/// Or fewer than it wants. It starts with a space.
fn why_it_has_none(workload: &Value) -> String {
    let is_trouble =
        |it: &&Value| it["status"] == "True" && matches!(text(&it["type"]), "ReplicaFailure" | "Failed");
    match items(&workload["status"]["conditions"]).iter().find(is_trouble) {
        Some(condition) => format!(" Its controller says: {}", text(&condition["message"])),
        None if workload["spec"]["suspend"] == true => " It is suspended.".to_owned(),
        None => String::new(),
    }
}
