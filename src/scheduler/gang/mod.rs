//! Gangs. Which pods form one, and its quorum, come from a plugin's ledger; the core places them.
//!
//! A gang's members are tried back to back within one decision. They either reach their quorum or
//! give everything back before any other pod is looked at, so no two gangs can block each other.

mod attempt;
mod barrier;
mod lineup;
mod making_room;
mod rehearsal;
mod rejection;

pub(super) use barrier::{Barriers, Ticket};
