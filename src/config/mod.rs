//! Reading a `KubeSchedulerConfiguration` into profiles.

mod describe;
mod election;
mod profile;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde::Deserialize;
use serde_json::Value;

use crate::api::{Election, PROTOBUF, RateLimit};
use crate::document;
use crate::document::{Document, FieldError, within};
use crate::framework::{Instance, PluginCaches, Profile, Registry, Stage};
use crate::model::Backoff;
pub(crate) use election::LeaderElection;

/// What berth runs with when it is given no file.
pub(crate) const BUILT_IN: &str = include_str!("../../config/berth.yaml");
pub(crate) const ALL_PLUGINS: &str = include_str!("../../config/all-plugins.yaml");

pub(crate) const FOR_VOLCANO: &str = include_str!("../../manifests/overlays/volcano/config.yaml");
const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const KIND: &str = "KubeSchedulerConfiguration";

pub(crate) struct Config {
    pub profiles: Vec<Profile>,
    pub caches: PluginCaches,
    pub backoff: Backoff,
    pub kubeconfig: Option<PathBuf>,
    pub rate_limit: Option<RateLimit>,
    pub prefers_protobuf: bool,
    pub sends_protobuf: bool,
    /// `None` if there is to be no election.
    pub election: Option<Election>,
    /// As in the file, for flags to be laid over.
    pub election_settings: LeaderElection,
    source: Value,
    /// Settings that are valid but have no effect, each with its line.
    pub warnings: Vec<String>,
}

impl Config {
    /// With no path, reads `built_in`.
    pub(crate) fn load_or(path: Option<&Path>, built_in: &str, registry: &Registry) -> anyhow::Result<Self> {
        let Some(path) = path else {
            return Self::parse(built_in, registry)
                .map_err(|error| anyhow!("the built-in configuration: {error}"));
        };
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let config = document::decode_text(&bytes).and_then(|text| Self::parse(&text, registry));
        config.map_err(|message| anyhow!("{}: {message}", path.display()))
    }

    pub(crate) fn parse(text: &str, registry: &Registry) -> Result<Self, String> {
        let [document] = <[Document; 1]>::try_from(Document::parse_all(text)?)
            .map_err(|documents| format!("expected one {KIND}, found {} documents", documents.len()))?;
        let mut warnings = Vec::new();
        let config =
            Self::build(&document, registry, &mut warnings).map_err(|error| document.locate(&error))?;
        Ok(Self { warnings: warnings.iter().map(|warning| document.locate(warning)).collect(), ..config })
    }

    /// The plugins that run at some stage, once for each profile.
    pub(crate) fn enabled(&self) -> impl Iterator<Item = &Instance> {
        self.profiles.iter().flat_map(|profile| {
            let runs = |index: &usize| profile.order.iter().any(|stage| stage.contains(index));
            (0..profile.plugins.len()).filter(runs).map(|index| &profile.plugins[index])
        })
    }

    fn build(
        document: &Document,
        registry: &Registry,
        warnings: &mut Vec<FieldError>,
    ) -> Result<Self, FieldError> {
        // First, so that another kind of file is named as such and not by its first strange field.
        for (field, expected) in [("kind", KIND), ("apiVersion", API_VERSION)] {
            match document.value.get(field) {
                Some(found) if found == expected => {}
                Some(found) => {
                    return Err(FieldError::new(field, format!("expected {expected:?}, found {found}")));
                }
                None => return Err(FieldError::new(field, format!("is missing; it must be {expected:?}"))),
            }
        }
        let mut file: File = document::from_value(&document.value)?;
        within("parallelism", file.parallelism.unwrap_or(1), 1..=i32::MAX.into())?;
        within("percentageOfNodesToScore", file.percentage_of_nodes_to_score, 0..=100)?;
        let initial = within(
            "podInitialBackoffSeconds",
            file.pod_initial_backoff_seconds.unwrap_or(1),
            1..=i32::MAX.into(),
        )?;
        let max = within(
            "podMaxBackoffSeconds",
            file.pod_max_backoff_seconds.unwrap_or(10),
            initial..=i32::MAX.into(),
        )?;
        let connection = file.client_connection;
        within("clientConnection.burst", connection.burst, 0..=i32::MAX.into())?;

        if file.profiles.is_empty() {
            file.profiles.push(ProfileFile::default());
        }
        let mut caches = PluginCaches::default();
        let profiles = build_profiles(&file.profiles, &file.extenders, registry, &mut caches, warnings)?;
        // Taking kube-scheduler's Lease stops it, so only a berth that does its work may.
        if file.leader_election.resource_name.is_empty() && serves_the_default(&profiles) {
            file.leader_election.resource_name = "kube-scheduler".to_owned();
        }
        let election = file.leader_election.resolve().map_err(|error| error.under("leaderElection"))?;
        Ok(Self {
            profiles,
            caches,
            backoff: Backoff {
                initial: Duration::from_secs(initial.unsigned_abs()),
                max: Duration::from_secs(max.unsigned_abs()),
            },
            prefers_protobuf: connection.accepts_protobuf(),
            sends_protobuf: connection.sends_protobuf(),
            kubeconfig: Some(connection.kubeconfig).filter(|path| !path.as_os_str().is_empty()),
            rate_limit: RateLimit::new(connection.qps, connection.burst.unsigned_abs()),
            election,
            election_settings: file.leader_election,
            source: document.value.clone(),
            warnings: Vec::new(),
        })
    }
}

fn serves_the_default(profiles: &[Profile]) -> bool {
    profiles.iter().any(|profile| profile.name.as_str() == "default-scheduler")
}

fn build_profiles(
    files: &[ProfileFile],
    extenders: &[Value],
    registry: &Registry,
    caches: &mut PluginCaches,
    warnings: &mut Vec<FieldError>,
) -> Result<Vec<Profile>, FieldError> {
    profile::check_extenders(extenders, registry)?;
    let mut profiles: Vec<Profile> = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let path = format!("profiles[{index}]");
        let complaint = |field: &str, message: String| Err(FieldError::new(field, message).under(&path));
        let name = match file.scheduler_name.as_deref() {
            None if files.len() == 1 => "default-scheduler",
            None | Some("") => return complaint("schedulerName", "is missing".to_owned()),
            Some(name) => name,
        };
        if profiles.iter().any(|other| other.name.as_str() == name) {
            return complaint("schedulerName", format!("an earlier profile is named {name:?} too"));
        }
        let (profile, own) =
            profile::build(name, file, extenders, registry, caches).map_err(|error| error.under(&path))?;
        warnings.extend(own.into_iter().map(|warning| warning.under(&path)));

        // A gang plugin's order agrees with PrioritySort's.
        let sorter = |profile: &Profile| {
            let plugins = profile.at(Stage::QueueSort);
            plugins
                .map(|(_, it)| if it.gang_policy.is_some() { "PrioritySort" } else { it.name })
                .collect::<String>()
        };
        if let Some(first) = profiles.first().filter(|first| sorter(first) != sorter(&profile)) {
            let message =
                format!("all profiles share one queue, which the first sorts with {}", sorter(first));
            return complaint("plugins.queueSort", message);
        }
        profiles.push(profile);
    }
    Ok(profiles)
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct File {
    api_version: String,
    kind: String,
    pub parallelism: Option<i32>,
    pub leader_election: LeaderElection,
    pub client_connection: ClientConnection,
    enable_profiling: bool,
    enable_contention_profiling: bool,
    pub percentage_of_nodes_to_score: i32,
    pub pod_initial_backoff_seconds: Option<i64>,
    pub pod_max_backoff_seconds: Option<i64>,
    pub profiles: Vec<ProfileFile>,
    pub extenders: Vec<Value>,
    delay_cache_until_active: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ClientConnection {
    pub kubeconfig: PathBuf,
    accept_content_types: String,
    content_type: String,
    pub qps: f64,
    pub burst: i32,
}

impl ClientConnection {
    /// As in kube-scheduler, the accepted types default to the content type, and that to protobuf.
    fn accepts_protobuf(&self) -> bool {
        let given =
            [&self.accept_content_types, &self.content_type].into_iter().find(|types| !types.is_empty());
        given.is_none_or(|types| types.contains(PROTOBUF))
    }

    /// The reply comes in the request's encoding, so that has to be accepted too.
    fn sends_protobuf(&self) -> bool {
        self.accepts_protobuf() && ["", PROTOBUF].contains(&self.content_type.as_str())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ProfileFile {
    pub scheduler_name: Option<String>,
    pub percentage_of_nodes_to_score: i32,
    /// By extension point.
    pub plugins: BTreeMap<String, PluginSet>,
    pub plugin_config: Vec<PluginConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PluginSet {
    pub enabled: Vec<PluginRef>,
    pub disabled: Vec<PluginRef>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PluginRef {
    pub name: String,
    #[serde(default)]
    pub weight: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PluginConfig {
    pub name: String,
    #[serde(default)]
    pub args: serde_json::Map<String, Value>,
}
