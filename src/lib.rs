//! berth is a Kubernetes scheduler. This library is for building it with plugins of your own.
//!
//! Implement [`Plugin`] and the traits of the stages that you need, add the plugin to a [`Registry`],
//! and call [`run_cli`] from `main`. State that outlives a cycle goes in a [`PluginCache`]. [`Simulation`]
//! runs the same scheduler with no API server, for tests. `examples/` has two whole programs.

#![deny(missing_docs)]

mod answers;
mod api;
mod cache;
mod cli;
mod config;
mod document;
mod framework;
mod io;
mod live;
mod metrics;
mod model;
mod planner;
mod plugins;
mod preflight;
mod queue;
mod scheduler;
mod server;
mod shadow;
mod simulate;
pub mod storage;
#[cfg(test)]
mod testing;

pub use answers::{GangSummary, Pool, QueueResource, QueueSummary};
pub use cache::{Amounts, FollowSnapshot, NodeCounts, NodeSet, Snapshot, Supply, Topology};
pub use cli::run_cli;
pub use document::{FieldError, duration, from_value, unknown, within};
pub use framework::{
    Approval, Attempt, Bind, Candidates, Consult, Cycle, Diagnosis, DisruptionMode, Effects, Expand, Explain,
    Filter, Free, Gang, GangDefect, GangOutcome, GangPolicy, GangSettings, GangTerms, Gangs, Handle, Hooks,
    Level, Listings, MAX_SCORE, Make, Narrow, Obstacle, Outcome, Peers, Permit, Plugin, PluginCache,
    PluginCaches, PodSet, PostBind, PostFilter, PreBind, PreEnqueue, PreFilter, Proposal, QueueRefusal,
    QueueSort, Queueing, Reason, ReclaimRank, Registry, Rejection, Report, Reserve, Score, Scores, Serve,
    Service, Setup, Stage, Stages, Task, Tick, TopologyRule, WatchAttempts, WatchObjects, WatchPods,
};
pub use io::{HttpServer, Io, IoError, Request, TlsConfig};
pub use metrics::{Family, Samples};
pub use model::{
    ApiKind, Backoff, CPU, Change, Changes, ClaimStatuses, ContainerRequest, CustomEvent, CustomObject,
    Event, FirstOwner, GangId, Headcount, Labels, MEMORY, Moment, Node, NodeId, NodeSelector, ObjectRef,
    PODS, Phase, Pod, PodResourceClaim, PodSpec, Quantity, Rank, Resources, Scope, Selector, Shared,
    Standing, Symbol, Table, Taint, Toleration, Uid, Volumes, Workload, format_amount, format_roughly,
    is_extended,
};
pub use server::serve_plain;
#[cfg(fuzzing)]
pub use simulate::fuzzing::fuzz;
pub use simulate::{Decision, InputError, Simulation};
