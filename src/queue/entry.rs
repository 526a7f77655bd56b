//! One pod in the queue. [`Entry::step`] makes every move.
//!
//! ```text
//!              gates lifted           pop
//!   Gated ───────────────▶ Active ─────────▶ InFlight ──▶ bound
//!                           ▲  ▲               │    │
//!             back-off over │  │         error │    │ refused
//!                           │  │               ▼    ▼
//!                           │  └────────── Backoff ◀── Unschedulable
//!                           └──────────────────────────┘ a change that may help,
//!                                                        or five minutes
//! ```
//!
//! A pod that was woken during its back-off may go early if nothing else is ready. After an error the
//! back-off is always served.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{Backoff, Changes, Moment, Pod, PodSignature, Rank};

/// The backstop for a wake-up that a plugin failed to ask for.
const LONGEST_UNSCHEDULABLE: Duration = Duration::from_secs(5 * 60);

/// One thing that an unschedulable pod waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wait {
    pub profile: usize,
    /// The plugin that refused the pod, and that judges whether a change may help.
    pub plugin: Option<usize>,
    pub on: Changes,
}

#[derive(Debug, Default)]
pub(crate) struct Waiting {
    /// A pod with no signature is asked about on its own.
    pub waits: Vec<(Wait, Option<PodSignature>)>,
    /// The longest that the pod waits, if that is less than usual.
    pub patience: Option<Duration>,
    pub skips_backoff: bool,
    pub is_in_a_gang: bool,
}

#[derive(Debug)]
pub(super) enum State {
    /// By this plugin of its profile.
    Gated(usize),
    Active,
    InFlight,
    Backoff {
        may_go_early: bool,
    },
    Unschedulable {
        until: Moment,
        waiting: Waiting,
    },
}

pub(super) enum Trigger {
    /// With the plugin that gates the new version, if any does.
    Updated(Arc<Pod>, Option<usize>),
    Popped,
    /// It was popped but not needed, which costs it nothing.
    GivenBack,
    /// With `None` it is tried again after its back-off, whether or not anything changes.
    Failed(Option<Waiting>, Backoff),
    /// By a plugin.
    Activated,
    /// By a change that may help, or by the end of its patience.
    Woken,
    BackoffOver,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub pod: Arc<Pod>,
    pub profile: usize,
    pub attempts: u32,
    pub first_queued: Moment,
    pub(super) last_queued: Moment,
    pub(super) rank: Rank,
    pub(super) backoff_until: Moment,
    pub(super) state: State,
}

impl Entry {
    pub(super) fn new(pod: Arc<Pod>, profile: usize, rank: Rank, gate: Option<usize>, now: Moment) -> Self {
        let state = gate.map_or(State::Active, State::Gated);
        Self {
            pod,
            profile,
            attempts: 0,
            first_queued: now,
            last_queued: now,
            rank,
            backoff_until: now,
            state,
        }
    }

    /// Returns whether the pod has moved.
    pub(super) fn step(&mut self, trigger: Trigger, now: Moment) -> bool {
        let skips_backoff =
            matches!(&self.state, State::Unschedulable { waiting, .. } if waiting.skips_backoff);
        // A back-off must not change which queue gets the room that has come free.
        let woken = if skips_backoff || self.rank.queue.is_some() || self.backoff_until <= now {
            State::Active
        } else {
            State::Backoff { may_go_early: true }
        };
        self.state = match (&self.state, trigger) {
            (state, Trigger::Updated(pod, gate)) => {
                let is_alike = std::mem::replace(&mut self.pod, pod).schedules_like(&self.pod);
                match (state, gate) {
                    (State::InFlight, _) => return false,
                    (State::Gated(old), Some(new)) if *old == new => return false,
                    (_, Some(plugin)) => State::Gated(plugin),
                    (State::Gated(_), None) => {
                        self.first_queued = now;
                        woken
                    }
                    (State::Unschedulable { .. }, None) if !is_alike => woken,
                    _ => return false,
                }
            }
            (State::InFlight, Trigger::Popped) => return false,
            (_, Trigger::Popped) => {
                self.attempts = self.attempts.saturating_add(1);
                State::InFlight
            }
            (_, Trigger::GivenBack) => {
                self.attempts = self.attempts.saturating_sub(1);
                State::Active
            }
            (_, Trigger::Failed(waiting, backoff)) => {
                (self.last_queued, self.backoff_until) = (now, now + backoff.after(self.attempts));
                waiting.map_or(State::Backoff { may_go_early: false }, |waiting| {
                    let patience = waiting.patience.unwrap_or(Duration::MAX).min(LONGEST_UNSCHEDULABLE);
                    State::Unschedulable { until: now + patience, waiting }
                })
            }
            (State::Unschedulable { .. } | State::Backoff { may_go_early: true }, Trigger::Activated) => {
                if self.rank.is_urgent() {
                    State::Active
                } else {
                    woken
                }
            }
            (State::Unschedulable { .. }, Trigger::Woken) => woken,
            (State::Backoff { .. }, Trigger::BackoffOver) => State::Active,
            _ => return false,
        };
        true
    }

    pub(crate) fn waits_with_a_gang(&self) -> bool {
        matches!(&self.state, State::Unschedulable { waiting, .. } if waiting.is_in_a_gang)
    }

    /// The plugins that it waits for.
    pub(crate) fn refusers(&self) -> impl Iterator<Item = usize> + Clone {
        let waits =
            if let State::Unschedulable { waiting, .. } = &self.state { &waiting.waits[..] } else { &[] };
        waits.iter().filter_map(|(wait, _)| wait.plugin)
    }

    pub(crate) fn last_failure(&self) -> Option<Moment> {
        (self.attempts > 0).then_some(self.last_queued)
    }

    pub(crate) fn is_gated(&self) -> bool {
        matches!(self.state, State::Gated(_))
    }

    pub(crate) fn is_serving_back_off(&self) -> bool {
        matches!(self.state, State::Backoff { may_go_early: false })
    }

    pub(crate) fn is_claimable(&self) -> bool {
        !matches!(self.state, State::Gated(_) | State::InFlight) && !self.is_serving_back_off()
    }

    /// The part of the queue that it is in, as the metrics name it.
    pub(super) fn queue_name(&self) -> &'static str {
        match self.state {
            State::Active | State::InFlight => "active",
            State::Backoff { .. } => "backoff",
            State::Unschedulable { .. } | State::Gated(_) => "unschedulable",
        }
    }
}
