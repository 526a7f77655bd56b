//! What the core says when it is asked. Routes send these as JSON, and commands print them.

mod explanation;
mod overview;

pub(crate) use explanation::{
    Eviction, Explanation, GangProgress, NearMiss, NodeDetail, NodeGroup, PluginScore, RankedNode, Rule,
    Standings, Verdict,
};
pub(crate) use overview::{GangSummary, Overview, PendingGroup, Pool, ResourceUsage, Utilization};
