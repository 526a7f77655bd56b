//! When the plugin's timed work is due.

use std::collections::BTreeSet;

use crate::{Moment, Symbol};

#[derive(Default)]
pub(super) struct Chores {
    /// For bringing the sums up to date, and waking the work that a queue has refused.
    pub settling: Option<Moment>,
    /// For the shares, the work that could now reclaim, and the objects' status.
    pub review: Option<Moment>,
    /// The queues whose status may be out of date, and those whose status is being written.
    pub unwritten: BTreeSet<Symbol>,
    pub writing: BTreeSet<Symbol>,
    /// Since the last settling.
    pub was_rebuilt: bool,
}
