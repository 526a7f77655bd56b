//! Reading a `KubeSchedulerConfiguration` into profiles.

mod describe;
mod election;
mod file;
mod profile;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::Value;

pub(crate) use election::LeaderElection;

use crate::api::{Election, RateLimit};
use crate::document::{self, Document, FieldError, within};
use crate::framework::{Ledgers, Profile, Registry, Stage};
use crate::queue::Backoff;
use file::{File, ProfileFile};

/// What berth runs with when it is given no file.
pub(crate) const BUILT_IN: &str = include_str!("../../config/berth.yaml");
pub(crate) const ALL_PLUGINS: &str = include_str!("../../config/all-plugins.yaml");

const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const KIND: &str = "KubeSchedulerConfiguration";

pub(crate) struct Config {
    pub profiles: Vec<Profile>,
    pub ledgers: Ledgers,
    pub backoff: Backoff,
    pub kubeconfig: Option<PathBuf>,
    pub rate_limit: Option<RateLimit>,
    pub prefers_protobuf: bool,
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
        let config = document::decode_text(bytes).and_then(|text| Self::parse(&text, registry));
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

    pub(crate) fn enables(&self, plugin: &str) -> bool {
        let mut stages =
            self.profiles.iter().flat_map(|profile| Stage::ALL.map(|(stage, _)| profile.at(stage)));
        stages.any(|mut plugins| plugins.any(|(_, enabled)| enabled.name == plugin))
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
        if !file.extenders.is_empty() {
            return Err(FieldError::new(
                "extenders",
                "berth cannot call extenders, and will not schedule without them",
            ));
        }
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
        let mut ledgers = Ledgers::default();
        let profiles = build_profiles(&file.profiles, registry, &mut ledgers, warnings)?;
        // Taking kube-scheduler's Lease stops it, so only a berth that does its work may.
        if file.leader_election.resource_name.is_empty() && serves_the_default(&profiles) {
            file.leader_election.resource_name = "kube-scheduler".to_owned();
        }
        let election = file.leader_election.resolve().map_err(|error| error.under("leaderElection"))?;
        Ok(Self {
            profiles,
            ledgers,
            backoff: Backoff {
                initial: Duration::from_secs(initial.unsigned_abs()),
                max: Duration::from_secs(max.unsigned_abs()),
            },
            prefers_protobuf: connection.accepts_protobuf(),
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
    registry: &Registry,
    ledgers: &mut Ledgers,
    warnings: &mut Vec<FieldError>,
) -> Result<Vec<Profile>, FieldError> {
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
        let (profile, remarks) =
            profile::build(name, file, registry, ledgers).map_err(|error| error.under(&path))?;
        warnings.extend(remarks.into_iter().map(|remark| remark.under(&path)));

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
