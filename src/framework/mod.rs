//! The plugin framework: stage traits, verdicts, plugin caches, the registry and profiles. It names no plugin.

mod candidates;
mod consult;
mod cycle;
mod explain;
mod gang;
mod hints;
mod hooks;
mod plugin_cache;
mod preemption;
mod profile;
mod queueing;
mod ranking;
mod registry;
mod scores;
mod stages;
mod task;
mod topology;
mod verdict;

pub(crate) use candidates::sentence;
pub use candidates::{Candidates, Diagnosis};
pub use consult::{Consult, Proposal};
pub use cycle::Cycle;
pub(crate) use cycle::{CycleState, Signal, Signals};
pub(crate) use explain::{Examination, Fix};
pub use explain::{Explain, Obstacle};
pub use gang::{DisruptionMode, Gang, GangDefect, GangOutcome, GangPolicy, Gangs};
pub(crate) use hooks::{Instance, Precedence};
pub use hooks::{Stage, Stages};
pub use plugin_cache::{
    Attempt, Effects, Expand, Hooks, Listings, Make, PluginCache, PluginCaches, Report, Serve, Tick,
    WatchAttempts, WatchObjects, WatchPods,
};
pub(crate) use preemption::{Cost, Dependence, DryRun, Need, Preempt, Preemption, Shortlist, Victims};
pub(crate) use profile::{Profile, Rejected, Run};
pub use queueing::{Free, GangSettings, GangTerms, Peers, QueueRefusal, Queueing, ReclaimRank};
pub(crate) use ranking::{Choice, Ranking};
pub(crate) use registry::{NeededBy, Override, Prerequisites};
pub use registry::{Registry, Setup};
pub(crate) use scores::range_of;
pub use scores::{MAX_SCORE, Scores};
pub use stages::{
    Bind, Filter, Narrow, Permit, Plugin, PostBind, PostFilter, PreBind, PreEnqueue, PreFilter, QueueSort,
    Reserve, Score,
};
pub use task::{Handle, Outcome, Service, Task};
pub(crate) use task::{Step, Watcher};
pub use topology::{Level, PodSet, TopologyRule};
pub use verdict::{Approval, Reason, Rejection};
