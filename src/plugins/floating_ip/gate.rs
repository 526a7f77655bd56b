//! Whether the plugin may act at all. While it may not, it gives out nothing and writes nothing.

use std::time::Duration;

use super::guard::LEASES;
use super::ledger::Ipam;
use super::resource::RECORDS;
use super::source::CONFIG_MAPS;
use crate::framework::{Reason, Rejection};
use crate::model::{ApiKind, Changes};

/// A backstop: the end of a list wakes the pod sooner.
const PATIENCE: Duration = Duration::from_secs(5);
pub(super) const LISTING: &str = "the floating IP records are being listed";

#[derive(Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Listing,
    Shut(String),
    Open,
}

#[derive(Default)]
pub(super) struct Gate {
    pub state: State,
    /// Whether the pods that wait at it have yet to hear.
    pub has_changed: bool,
}

impl Gate {
    pub(super) fn admit(&self) -> Result<(), Rejection> {
        match &self.state {
            State::Open => Ok(()),
            State::Shut(why) => Err(Rejection::Unschedulable(Reason::new(why.clone(), Changes::KIND_LISTED))),
            State::Listing => Err(Rejection::NotYet(Reason::new(LISTING, Changes::KIND_LISTED), PATIENCE)),
        }
    }
}

impl Ipam {
    pub(super) fn is_open(&self) -> bool {
        self.gate.state == State::Open
    }

    /// To be called whenever anything that `obstacle` reads may have changed.
    pub(super) fn check_gate(&mut self) {
        let state = self.obstacle().unwrap_or(State::Open);
        if state == self.gate.state {
            return;
        }
        match &state {
            State::Open => self.resync_soon(),
            State::Shut(why) => tracing::warn!(reason = why, "floating IPs are neither given out nor freed"),
            State::Listing => {}
        }
        self.gate = Gate { state, has_changed: true };
    }

    fn obstacle(&self) -> Option<State> {
        let unlisted = |kind: &'static ApiKind, preface: &str| match self.listings.require(&[kind]).err()? {
            Rejection::Unschedulable(why) => Some(State::Shut(format!("{preface}{why}"))),
            _ => Some(State::Listing),
        };
        let unconfigured =
            || unlisted(&CONFIG_MAPS, "").unwrap_or_else(|| State::Shut(self.lack_of_layout()));
        (self.guard.objection().map(State::Shut))
            .or_else(|| unlisted(&LEASES, "cannot tell whether galaxy-ipam has stopped: "))
            .or_else(|| unlisted(&RECORDS, ""))
            .or_else(|| (!self.source.has_loaded).then(unconfigured))
    }
}
