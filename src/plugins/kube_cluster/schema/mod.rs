//! The extension point: what one type of cluster needs. Every method is a pure function.

mod pbs;
mod slurm;

use rand::rngs::StdRng;

use super::child::Files;
use super::cluster::{Cluster, Layout, ReplicaType};
use super::roster::Roster;
use super::template::{Port, Strings};
use crate::FieldError;

pub(super) const SCHEMAS: [&dyn Schema; 2] = [&slurm::Slurm, &pbs::Pbs];

/// The whole ConfigMap is mounted here. Unlike a single file, such a mount follows its changes.
pub(super) const FILES_PATH: &str = "/etc/kubecluster";
pub(super) const SECRET_PATH: &str = "/etc/kubecluster-secret";
/// Where init containers can leave software for the main container.
pub(super) const SHARE_PATH: &str = "/mnt/share";

impl Cluster {
    pub(super) fn schema(&self) -> &'static dyn Schema {
        SCHEMAS[self.schema_index]
    }
}

impl Layout {
    /// The paths in the main container at which a template may mount nothing.
    pub(super) fn mount_paths(&self) -> impl Iterator<Item = &'static str> {
        [FILES_PATH, SECRET_PATH, self.share_path, self.configuration_path].into_iter()
    }
}

/// What the files depend on, beside the spec.
pub(super) struct Site<'a> {
    pub roster: &'a Roster<'a>,
    pub ports: &'a [Port],
    pub previous: &'a Files,
    /// How many pods are sure to get nodes together.
    pub quorum: usize,
}

pub(super) struct PodChanges {
    /// The file that the main container runs with bash.
    pub script: &'static str,
    /// The file that belongs at [`Layout::configuration_path`].
    pub configuration: &'static str,
    /// For the main container and the init containers.
    pub env: Vec<(&'static str, String)>,
    pub main_env: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy)]
pub(super) struct HeadCount {
    pub running: usize,
    /// Failed, and not to be replaced.
    pub lost: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Starting,
    Running,
    Failed,
}

pub(super) trait Schema: Sync {
    fn layout(&self) -> &'static Layout;

    /// The error's path starts at the type's spec.
    fn validate(&self, of_type: &ReplicaType) -> Result<(), FieldError>;

    /// The ports of every main container. They must stay the same for as long as the cluster has pods.
    fn ports(&self, cluster: &Cluster, roster: &Roster, previous: &Files, random: &mut StdRng) -> Vec<Port>;

    /// The content of the ConfigMap. The same input must give the same files, or the cluster never settles.
    fn files(&self, cluster: &Cluster, site: &Site) -> Strings;

    /// The content of a new Secret, in base64.
    fn secret(&self, _previous: &Files, _random: &mut StdRng) -> Strings {
        Strings::new()
    }

    fn pod_changes(&self, cluster: &Cluster, of_type: &ReplicaType, ports: &[Port]) -> PodChanges;

    fn verdict(&self, heads: HeadCount) -> Verdict {
        match heads {
            HeadCount { running: 1.., .. } => Verdict::Running,
            HeadCount { lost: 1.., .. } => Verdict::Failed,
            HeadCount { .. } => Verdict::Starting,
        }
    }
}

fn files<const N: usize>(files: [(&str, String); N]) -> Strings {
    files.map(|(key, content)| (key.to_owned(), content)).into()
}
