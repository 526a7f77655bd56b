//! The fields of a `KubeSchedulerConfiguration`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use super::LeaderElection;
use crate::api::PROTOBUF;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct File {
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
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClientConnection {
    pub kubeconfig: PathBuf,
    accept_content_types: String,
    content_type: String,
    pub qps: f64,
    pub burst: i32,
}

impl ClientConnection {
    /// As in kube-scheduler, the accepted types default to the content type, and that to protobuf.
    pub(super) fn accepts_protobuf(&self) -> bool {
        let given =
            [&self.accept_content_types, &self.content_type].into_iter().find(|types| !types.is_empty());
        given.is_none_or(|types| types.contains(PROTOBUF))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ProfileFile {
    pub scheduler_name: Option<String>,
    pub percentage_of_nodes_to_score: i32,
    /// By extension point.
    pub plugins: BTreeMap<String, PluginSet>,
    pub plugin_config: Vec<PluginConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PluginSet {
    pub enabled: Vec<PluginRef>,
    pub disabled: Vec<PluginRef>,
}

#[derive(Deserialize)]
pub(super) struct PluginRef {
    pub name: String,
    #[serde(default)]
    pub weight: u32,
}

#[derive(Deserialize)]
pub(super) struct PluginConfig {
    pub name: String,
    #[serde(default)]
    pub args: serde_json::Map<String, Value>,
}
