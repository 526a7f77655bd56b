//! berth is a Kubernetes scheduler. This library is for building it with plugins of your own.
//!
//! Implement [`Plugin`] and the traits of the stages that you need, add the plugin to a [`Registry`],
//! and call [`run_cli`] from `main`. [`Simulation`] runs the same scheduler with no API server, for
//! tests. `examples/license_seats.rs` is a whole program.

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
mod plugins;
mod preflight;
mod queue;
mod scheduler;
mod server;
mod simulate;
#[cfg(test)]
mod testing;

pub use cache::{NodeSet, Snapshot};
pub use cli::run_cli;
pub use document::FieldError;
pub use framework::{
    Approval, Bind, Candidates, Cycle, Diagnosis, Filter, MAX_SCORE, Permit, Plugin, PostBind, PostFilter,
    PreBind, PreEnqueue, PreFilter, QueueSort, Reason, Registry, Rejection, Reserve, Score, Scores, Setup,
    Stages,
};
pub use io::{Io, IoError, Request, Task};
pub use model::{Change, Changes, Node, NodeId, Pod, Rank, Uid};
#[cfg(fuzzing)]
pub use simulate::fuzzing::fuzz;
pub use simulate::{Decision, InputError, Simulation};
