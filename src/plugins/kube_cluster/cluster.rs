//! A KubeCluster that has been given its defaults and found valid.

use std::time::Duration;

use super::template::{Amounts, Container, Template};
use crate::ObjectRef;

/// Every name in it is a DNS label, so it can go into a file as it is.
pub(super) struct Cluster {
    pub id: ObjectRef,
    pub layout: &'static Layout,
    /// Its position in `SCHEMAS`.
    pub schema_index: usize,
    pub main_container: String,
    pub head: ReplicaType,
    /// By label.
    pub workers: Vec<ReplicaType>,
    pub is_suspended: bool,
    pub clean_up: CleanUp,
    pub backoff_limit: Option<u32>,
    pub deadline: Option<Duration>,
    pub time_to_live: Option<Duration>,
    pub scheduling: Scheduling,
}

pub(super) struct ReplicaType {
    /// As in the spec.
    pub name: String,
    /// The name in lower case.
    pub label: String,
    pub is_head: bool,
    pub replicas: u32,
    pub restart: Restart,
    pub template: Template,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Restart {
    Always,
    OnFailure,
    Never,
    ExitCode,
}

/// Which pods go when the cluster fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CleanUp {
    All,
    Running,
    None,
}

pub(super) struct Scheduling {
    pub min_available: Option<u32>,
    pub min_resources: Option<Amounts>,
    pub queue: Option<String>,
    pub priority_class: Option<String>,
    pub timeout_seconds: Option<u32>,
}

impl Restart {
    pub(super) fn on_the_pod(self) -> &'static str {
        match self {
            Self::Always => "Always",
            Self::OnFailure => "OnFailure",
            Self::Never | Self::ExitCode => "Never",
        }
    }

    /// Whether a Failed pod is replaced. From 128 up, an exit code tells of a signal.
    pub(super) fn replaces(self, exit_code: Option<i32>) -> bool {
        match self {
            Self::Always | Self::OnFailure => true,
            Self::Never => false,
            Self::ExitCode => exit_code.is_none_or(|code| code >= 128),
        }
    }
}

impl Cluster {
    pub(super) fn name(&self) -> &str {
        &self.id.name
    }

    /// The head type first.
    pub(super) fn types(&self) -> impl Iterator<Item = &ReplicaType> {
        std::iter::once(&self.head).chain(&self.workers)
    }

    pub(super) fn size(&self) -> u32 {
        self.types().fold(0, |total, of_type| total.saturating_add(of_type.replicas))
    }

    /// The name of a pod, and of its service.
    pub(super) fn member_name(&self, of_type: &ReplicaType, index: u32) -> String {
        format!("{}-{}-{index}", self.name(), of_type.label)
    }

    pub(super) fn member_names(&self, of_type: &ReplicaType) -> impl Iterator<Item = String> {
        (0..of_type.replicas).map(|index| self.member_name(of_type, index))
    }

    pub(super) fn head_name(&self) -> String {
        self.member_name(&self.head, 0)
    }

    pub(super) fn secret_name(&self) -> Option<String> {
        self.layout.secret_suffix.map(|suffix| format!("{}-{suffix}", self.name()))
    }

    pub(super) fn main_of<'a>(&self, of_type: &'a ReplicaType) -> Option<&'a Container> {
        of_type.template.spec.container(&self.main_container)
    }
}

/// A schema's names and paths.
pub(super) struct Layout {
    /// The value of `spec.clusterType`.
    pub cluster_type: &'static str,
    pub head_type: &'static str,
    /// Ends the name of the Secret, if there is one.
    pub secret_suffix: Option<&'static str>,
    /// Where the software looks for its configuration. The start script puts it there.
    pub configuration_path: &'static str,
    /// The emptyDir that init containers see at `SHARE_PATH`.
    pub share_volume: &'static str,
    /// Where the main container sees it.
    pub share_path: &'static str,
    /// What the copying init container takes from its image.
    pub software: &'static [&'static str],
}
