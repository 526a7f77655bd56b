//! How many pods a workload wants: Deployments from a watch, and any kind from the API server.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use compact_str::CompactString;
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::Value;

use super::key::{DEPLOYMENT, Key, STATEFUL_SET, kind_in_key};
use super::remote::{fetch_as, segment};
use crate::{ApiKind, Io, IoError, Moment};

pub(super) static DEPLOYMENTS: ApiKind = ApiKind::namespaced("apps", "v1", "Deployment", "deployments");

/// A kind's scale subresource may be added at any time, so "it has none" is soon out of date.
const ABSENCE_HOLDS_FOR: Duration = Duration::from_secs(10);
const DISCOVERY_REQUESTS_IN_FLIGHT: usize = 8;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: Option<i32>,
    ordinals: Value,
    strategy: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    replicas: i32,
    updated_replicas: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Deployment {
    pub replicas: i64,
    /// It is in a rollout that stops no old pod until a new one is ready.
    pub waits_for_new_pods: bool,
}

impl Deployment {
    pub(super) fn read(json: &str) -> Self {
        let Object { spec, status } = serde_json::from_str(json).unwrap_or_default();
        let replicas = i64::from(spec.replicas.unwrap_or(1));
        let hundredths = |field: &str| {
            let amount = &spec.strategy["rollingUpdate"][field];
            let percent = amount.as_str().and_then(|text| text.strip_suffix('%')?.parse::<i64>().ok());
            let pods = amount.as_i64().map(|pods| pods.saturating_mul(100));
            pods.unwrap_or(percent.unwrap_or(25).saturating_mul(replicas))
        };
        // The first rounds down and the second up. If both come to 0, the controller stops a pod anyway.
        let only_surges = hundredths("maxUnavailable") < 100 && hundredths("maxSurge") > 0;
        let is_rolling = spec.strategy["type"] != "Recreate" && status.updated_replicas < status.replicas;
        Self { replicas, waits_for_new_pods: is_rolling && only_surges }
    }
}

/// A resource that has a scale subresource, in a version that is served.
#[derive(Clone, Debug)]
pub(super) struct Scalable {
    group_version: String,
    plural: String,
    is_namespaced: bool,
}

/// What discovery said of every kind.
#[derive(Default)]
pub(super) struct Catalog {
    taken: Moment,
    /// By `Key::kind`. Several groups may have a kind of one name.
    kinds: BTreeMap<CompactString, Vec<Scalable>>,
    /// Why some kinds may be missing.
    gap: Option<String>,
}

pub(super) enum Scalability<'a> {
    Through(&'a [Scalable]),
    None,
    Unknown(&'a str),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Discovered {
    groups: Vec<Discovered>,
    versions: Vec<Discovered>,
    group_version: String,
    resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
}

impl Discovered {
    async fn at(io: &Io, path: String) -> Result<Self, IoError> {
        fetch_as(io, path.clone()).await?.ok_or_else(|| IoError::new(format!("{path} is not served")))
    }

    fn has_scale(&self, plural: &str) -> bool {
        self.resources.iter().any(|resource| resource.name.strip_suffix("/scale") == Some(plural))
    }
}

impl Catalog {
    pub(super) async fn discover(io: &Io) -> Self {
        let mut catalog = Self::default();
        let root = Discovered::at(io, "/apis".to_owned()).await.unwrap_or_else(|error| {
            catalog.gap = Some(error.to_string());
            Discovered::default()
        });
        let versions: Vec<String> =
            root.groups.into_iter().flat_map(|it| it.versions).map(|it| it.group_version).collect();
        let list =
            |version: String| async move { (Discovered::at(io, format!("/apis/{version}")).await, version) };
        let mut lists = stream::iter(versions).map(list).buffered(DISCOVERY_REQUESTS_IN_FLIGHT);
        while let Some((list, version)) = lists.next().await {
            match list {
                Ok(list) => catalog.add(&version, &list),
                Err(error) => catalog.gap = Some(format!("cannot list the kinds of {version}: {error}")),
            }
        }
        catalog
    }

    /// A group's versions come most preferred first, and the first with a scale subresource is used.
    fn add(&mut self, group_version: &str, list: &Discovered) {
        let in_this_group =
            |other: &Scalable| other.group_version.split('/').next() == group_version.split('/').next();
        for resource in list.resources.iter().filter(|resource| !resource.name.contains('/')) {
            let known = self.kinds.entry(kind_in_key(&resource.kind)).or_default();
            if list.has_scale(&resource.name) && !known.iter().any(in_this_group) {
                known.push(Scalable {
                    group_version: group_version.to_owned(),
                    plural: resource.name.clone(),
                    is_namespaced: resource.namespaced,
                });
            }
        }
    }

    /// `None` if discovery has to run again to say.
    pub(super) fn scalability(&self, kind: &str, now: Moment) -> Option<Scalability<'_>> {
        match (self.kinds.get(kind), &self.gap) {
            (Some(scalable), _) if !scalable.is_empty() => Some(Scalability::Through(scalable)),
            _ if now.since(self.taken) >= ABSENCE_HOLDS_FOR => None,
            (None, Some(gap)) => Some(Scalability::Unknown(gap)),
            _ => Some(Scalability::None),
        }
    }

    pub(super) fn finished_at(self, now: Moment) -> Self {
        Self { taken: now, ..self }
    }
}

/// The ordinals that the key's workload wants pods for, which are none if it is gone.
/// `scalable` is for kinds other than Deployment and StatefulSet.
pub(super) async fn ordinals(io: &Io, key: &Key, scalable: &[Scalable]) -> Result<Range<i64>, IoError> {
    let (namespace, name) = (segment(&key.namespace), segment(&key.app));
    let plural = match key.kind.as_str() {
        DEPLOYMENT => "deployments",
        STATEFUL_SET => "statefulsets",
        _ => {
            let mut most = 0;
            for resource in scalable {
                most = most.max(resource.replicas(io, &namespace, &name).await?);
            }
            return Ok(0..most.into());
        }
    };
    let path = format!("/apis/apps/v1/namespaces/{namespace}/{plural}/{name}");
    let Some(Object { spec, .. }) = fetch_as(io, path).await? else { return Ok(0..0) };
    let start = spec.ordinals["start"].as_i64().unwrap_or(0);
    Ok(start..start.saturating_add(spec.replicas.unwrap_or(1).into()))
}

impl Scalable {
    async fn replicas(&self, io: &Io, namespace: &str, name: &str) -> Result<i32, IoError> {
        let (root, plural) = (format!("/apis/{}", self.group_version), &self.plural);
        let scope = if self.is_namespaced { format!("/namespaces/{namespace}") } else { String::new() };
        match fetch_as::<Object>(io, format!("{root}{scope}/{plural}/{name}/scale")).await {
            Ok(Some(scale)) => Ok(scale.spec.replicas.unwrap_or(0)),
            // A version that is no longer served gives the same 404 as an object that is gone.
            Ok(None) if Discovered::at(io, root.clone()).await?.has_scale(plural) => Ok(0),
            Ok(None) => Err(IoError::new(format!("{root} no longer serves {plural}/scale"))),
            Err(error) if lacks_its_replicas_field(&error) => Ok(0),
            Err(error) => Err(error),
        }
    }
}

/// The API server has no status of its own for an object with nothing at `specReplicasPath`.
fn lacks_its_replicas_field(error: &IoError) -> bool {
    let message = error.to_string();
    error.status() == Some(500)
        && message.contains("the spec replicas field")
        && message.contains("does not exist")
}
