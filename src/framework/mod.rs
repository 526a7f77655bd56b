//! The plugin framework: stage traits, verdicts, the registry and profiles. It names no plugin.

mod background;
mod candidates;
mod cycle;
mod diagnosis;
mod examination;
mod gang;
mod hindrance;
mod hints;
mod hooks;
mod ledger;
mod listings;
mod profile;
mod ranking;
mod registry;
mod scores;
mod stages;
mod trial;
mod verdict;

pub(crate) use background::{Job, Letter, Mailbox, Service, Surroundings, Watch};
pub use candidates::Candidates;
pub use cycle::Cycle;
pub(crate) use cycle::{CycleState, Signal, Signals};
pub use diagnosis::Diagnosis;
pub(crate) use diagnosis::sentence;
pub(crate) use examination::Examination;
pub(crate) use gang::{Gang, GangLedger, GangOutcome, GangPolicy};
pub(crate) use hindrance::{Explain, Fix, Hindrance};
pub use hooks::Stages;
pub(crate) use hooks::{Instance, Precedence, Stage};
pub use ledger::Setup;
pub(crate) use ledger::{Effects, Ledger, Ledgers, Make, Standing};
pub(crate) use listings::Listings;
pub(crate) use profile::{Failure, Profile, Run};
pub(crate) use ranking::{Choice, Ranking};
pub(crate) use registry::NeededBy;
pub use registry::Registry;
pub(crate) use scores::range_of;
pub use scores::{MAX_SCORE, Scores};
pub use stages::{
    Bind, Filter, Permit, Plugin, PostBind, PostFilter, PreBind, PreEnqueue, PreFilter, QueueSort, Reserve,
    Score,
};
pub(crate) use stages::{Narrow, Preempt, Prepare, Step};
pub(crate) use trial::{Clearing, Dependence, Need, Remedy, Trial};
pub use verdict::{Approval, Reason, Rejection};
