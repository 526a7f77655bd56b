//! The plugin framework: stage traits, verdicts, the registry and profiles. It names no plugin.

mod candidates;
mod cycle;
mod diagnosis;
mod hooks;
mod profile;
mod registry;
mod scores;
mod stages;
mod verdict;

pub use candidates::Candidates;
pub use cycle::Cycle;
pub(crate) use cycle::{CycleState, Signal, Signals};
pub use diagnosis::Diagnosis;
pub use hooks::Stages;
pub(crate) use hooks::{Instance, Stage};
pub(crate) use profile::{Failure, Profile, Run};
pub use registry::Registry;
pub use scores::{MAX_SCORE, Scores};
pub(crate) use scores::{Ranking, range_of};
pub use stages::{
    Bind, Filter, Permit, Plugin, PostBind, PostFilter, PreBind, PreEnqueue, PreFilter, QueueSort, Reserve,
    Score,
};
pub use verdict::{Approval, Reason, Rejection};
