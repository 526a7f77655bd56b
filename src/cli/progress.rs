//! Saying how far a long command has got.

use std::fmt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::logging;
use super::text::rough_time;

const BETWEEN_LINES: Duration = Duration::from_secs(2);

pub(super) enum Stage {
    Reading(String),
    Preparing,
    Placing { placed: usize, of: usize },
    Replaying { started: usize, of: usize, passed: Duration },
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Reading(source) => write!(f, "reading {source}"),
            Self::Preparing => f.write_str("making pods"),
            Self::Replaying { started, of, passed } => write!(
                f,
                "started {started} of {of} pods in {} of simulated time",
                rough_time(passed.as_secs_f64())
            ),
            Self::Placing { placed, of } => write!(f, "placed {placed} of {of} pods"),
        }
    }
}

/// `work` gets a way to say where it is.
pub(super) fn shown<T>(work: impl FnOnce(&dyn Fn(Stage)) -> T) -> T {
    let stage = Mutex::new(Stage::Preparing);
    let current = || stage.lock().unwrap_or_else(PoisonError::into_inner);
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(BETWEEN_LINES) == Err(RecvTimeoutError::Timeout) {
                logging::to_terminal("progress", &current().to_string());
            }
        });
        work(&|next| *current() = next)
    })
}
