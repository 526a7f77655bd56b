//! The cluster at a glance.

use serde::Serialize;

use crate::model::Symbol;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Overview {
    pub is_leader: bool,
    pub pending_count: usize,
    /// The largest groups first. Small ones may be left out.
    pub pending: Vec<PendingGroup>,
    pub gangs: Vec<GangSummary>,
    pub utilization: Utilization,
    pub pools: Vec<Pool>,
}

/// Pods that were told the same.
#[derive(Debug, Serialize)]
pub(crate) struct PendingGroup {
    pub message: Symbol,
    pub count: usize,
    /// Some of them, as `namespace/name`.
    pub pods: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GangSummary {
    pub namespace: Symbol,
    pub name: Symbol,
    pub state: &'static str,
    /// `None` if its PodGroup is missing or malformed.
    pub quorum: Option<i64>,
    pub members: i64,
    pub placed: i64,
    pub waiting_member: Option<String>,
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
pub(crate) struct Pool {
    pub kind: &'static str,
    /// A node or a subnet.
    pub place: Symbol,
    pub name: Symbol,
    pub unit: &'static str,
    pub used: i64,
    pub total: i64,
}
