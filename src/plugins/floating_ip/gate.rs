//! Whether the plugin may act at all. While it may not, it gives out nothing and writes nothing.

use std::time::Duration;

use super::ipam::{Gate, Ipam, State};
use super::lease::{LEASE_NAME, LEASES};
use super::remote::fetch;
use super::resource::{NAMESPACE, RECORDS};
use super::settings::CONFIG_MAPS;
use crate::{ApiKind, Moment, Outcome, Rejection, Task};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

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

    /// Reads galaxy-ipam's Lease, if that is due.
    pub(super) fn guard_task(&mut self, now: Moment) -> Option<Task> {
        let due = self.guard.next_timer().filter(|due| *due <= now)?;
        self.guard.is_reading = true;
        Some(Task::with_outcome(move |io| async move {
            let lease = fetch(&io, format!("{}/{LEASE_NAME}", LEASES.collection(NAMESPACE))).await;
            Outcome::update(move |ipam: &mut Ipam, out| {
                let guard = &mut ipam.guard;
                guard.is_reading = false;
                match lease {
                    // The watch has told of something later.
                    _ if guard.read_at != Some(due) => {}
                    Ok(Some(json)) if guard.seen(&json, out.now) => {}
                    Ok(Some(_)) if out.now < guard.lapses => guard.read_at = Some(guard.lapses),
                    Ok(_) => guard.read_at = None,
                    Err(error) => {
                        tracing::warn!(error = error.to_string(), "cannot read galaxy-ipam's Lease");
                        guard.read_at = Some(out.now + PAUSE_AFTER_FAILURE);
                    }
                }
                ipam.check_gate();
            })
        }))
    }
}
