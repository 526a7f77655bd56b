//! The real core and plugins, with no API server.
//!
//! ```text
//! files ───┐                                  ┌─▶ workloads ▶ admission ▶ claims  ─▶ Simulation ─▶ Report
//!          ├─▶ Inventory ─▶ drain, add nodes ─┤
//! cluster ─┘                                  └─▶ Simulation, which decides nothing ─▶ Explanation
//! ```

mod admission;
mod budgets;
mod checks;
mod creation;
mod devices;
mod files;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod inventory;
mod item;
mod listing;
mod operators;
mod questions;
mod quota;
mod replay;
mod report;
mod rollout;
mod run;
mod simulation;
#[cfg(test)]
mod tests;
mod what_if;
mod workloads;

pub(crate) use files::{each_file, name_of};
pub(crate) use inventory::Inventory;
pub(crate) use questions::Simulator;
pub(crate) use replay::{Replay, Waits, draw};
pub(crate) use report::{MoreReplicas, NodesNeeded, Placement, Report, WorkloadOutcome};
pub use simulation::{Decision, InputError, Simulation};
#[cfg(test)]
pub(crate) use simulation::{as_events, lists_ended};
