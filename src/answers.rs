//! What the core says when it is asked. Routes send these as JSON, and commands print them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::Symbol;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Verdict {
    #[default]
    DoesNotFit,
    Fits,
    /// It has a node, and is on its way to being bound there.
    Reserved,
    Bound,
    Finished,
    /// For a workload or a group.
    NonePending,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Explanation {
    pub namespace: Symbol,
    pub name: String,
    pub verdict: Verdict,
    pub summary: String,
    pub node: Option<Symbol>,
    /// What the pod was told at its last attempt.
    pub last_message: Option<Symbol>,
    pub gang: Option<GangProgress>,
    /// The rules that refuse the pod whatever the node.
    pub everywhere: Vec<Rule>,
    /// The nodes that are ruled out, the nearest to fitting first.
    pub groups: Vec<NodeGroup>,
    pub nearest: Vec<NearMiss>,
    /// For what refuses the pod whatever the node. It has not been tried.
    pub advice: Vec<String>,
    pub preemption: Option<Eviction>,
    pub ranking: Option<NodeRanking>,
    /// What limits this answer.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GangProgress {
    pub name: String,
    pub quorum: i64,
    /// The members that have a node, or found one in the dry run.
    pub reached: i64,
    /// The first that found none. The groups and the nearest misses are then about that member.
    pub stuck: Option<String>,
    pub is_held: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Rule {
    pub plugin: Option<String>,
    pub text: String,
}

/// Nodes that fail the same rules.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NodeGroup {
    pub causes: Vec<Rule>,
    pub nodes: Vec<Symbol>,
    /// For the first of `nodes`, or for all of them.
    pub details: Vec<NodeDetail>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NodeDetail {
    pub node: Symbol,
    pub rules: Vec<Rule>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NearMiss {
    pub node: Symbol,
    /// Together they make the pod fit. Each has an `action`, that action's fields, and a `text`.
    pub changes: Vec<Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Eviction {
    pub node: Symbol,
    pub victims: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NodeRanking {
    pub feasible: usize,
    /// The nodes with the top total. The winner is drawn from them.
    pub tied: usize,
    pub nodes: Vec<RankedNode>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RankedNode {
    pub node: Symbol,
    pub total: i64,
    pub scores: Vec<PluginScore>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PluginScore {
    pub plugin: String,
    /// Times the plugin's weight.
    pub score: i64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Overview {
    pub is_leader: bool,
    /// Why all this may be out of date.
    pub trouble: Option<String>,
    /// Only the pods that name one of these count as pending.
    pub profiles: Vec<Symbol>,
    pub pending_count: usize,
    /// The largest groups first. Small ones may be left out.
    pub pending: Vec<PendingGroup>,
    pub gangs: Vec<GangSummary>,
    pub utilization: Utilization,
    pub groupings: Vec<Grouping>,
    pub pools: Vec<Pool>,
    pub queues: Vec<QueueSummary>,
}

/// Pods that were told the same.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PendingGroup {
    pub message: Symbol,
    pub count: usize,
    /// Some of them, as `namespace/name`.
    pub pods: Vec<String>,
    /// Since the longest-ago of their last attempts.
    pub age_seconds: Option<u64>,
}

/// A node label that says where nodes are, with its values in the order of the nodes.
#[derive(Debug, Serialize)]
pub(crate) struct Grouping {
    pub key: Symbol,
    pub values: Vec<Option<Symbol>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodeView {
    pub is_cordoned: bool,
    pub taints: Vec<String>,
    pub labels: BTreeMap<Symbol, Symbol>,
    pub resources: Vec<ResourceUsage>,
    pub pods: Vec<PodOnNode>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodOnNode {
    pub name: String,
    /// Whether room is only kept for it.
    pub is_pending: bool,
    pub requests: BTreeMap<Symbol, i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Search {
    pub text: String,
    pub cause: Option<Symbol>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Found {
    pub pod_count: usize,
    /// Some of them, each with its node.
    pub pods: Vec<(String, Option<Symbol>)>,
    pub gangs: Vec<GangSummary>,
    pub nodes: Vec<Symbol>,
}

/// A gang's row in the overview.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "they are the overview's columns")]
pub struct GangSummary {
    pub namespace: Symbol,
    pub name: Symbol,
    pub state: &'static str,
    /// `None` if its group is missing or malformed.
    pub quorum: Option<i64>,
    pub members: i64,
    pub placed: i64,
    pub waiting_member: Option<String>,
    /// What its last attempt came to, if that failed.
    pub message: Option<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Utilization {
    pub nodes: Vec<Symbol>,
    pub resources: Vec<ResourceUsage>,
}

/// Amounts are in the order of the nodes: millicores for CPU, and otherwise whole units.
#[derive(Debug, Serialize)]
pub(crate) struct ResourceUsage {
    pub resource: Symbol,
    pub allocatable: Vec<i64>,
    pub requested: Vec<i64>,
}

/// Something other than a node's own resources that a plugin gives out.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "they are the overview's columns")]
pub struct Pool {
    pub kind: &'static str,
    /// A node, a subnet or a driver.
    pub place: Symbol,
    pub name: Symbol,
    pub unit: &'static str,
    pub used: i64,
    pub total: i64,
}

/// A queue's row in the overview.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueSummary {
    /// An ElasticQuota's is `namespace/name`.
    pub name: Symbol,
    /// 0 for the root, and for a queue that is not in the tree.
    pub depth: usize,
    /// Its weight.
    pub weight: u32,
    /// Why it starts no work.
    pub problem: Option<String>,
    /// With its descendants'.
    pub resources: Vec<QueueResource>,
    /// The ungated pods that have no room yet.
    pub waiting_pods: i64,
    /// The one that is first in line, as `namespace/name`.
    pub first_waiting: Option<String>,
    /// From 0 to 1.
    pub past_use: f64,
}

/// In millicores for CPU, and otherwise in whole units.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are the overview's columns")]
pub struct QueueResource {
    pub resource: Symbol,
    pub used: i64,
    pub share: f64,
    pub limit: Option<i64>,
    pub waiting: i64,
}
