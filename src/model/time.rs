//! The time source that the core is handed.

use std::cell::Cell;
use std::ops::Add;
use std::time::{Duration, Instant, SystemTime};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// A point in time, measured from the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(Duration);

impl Moment {
    pub(crate) const NEVER: Self = Self(Duration::MAX);

    /// Reads an RFC 3339 time.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        Duration::try_from(text.parse::<Timestamp>().ok()?.as_duration()).ok().map(Self)
    }

    /// RFC 3339, with this many digits after the seconds.
    pub(crate) fn format(self, digits: usize) -> String {
        let timestamp = SignedDuration::try_from(self.0).and_then(Timestamp::from_duration);
        format!("{:.digits$}", timestamp.unwrap_or(Timestamp::MAX))
    }

    pub(crate) fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    pub(crate) fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration))
    }

    pub(crate) fn unix(self) -> Duration {
        self.0
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

pub(crate) trait Clock {
    fn now(&self) -> Moment;
}

/// Wall time at start plus monotonic time since, so that a clock step fires no timer.
pub(crate) struct SystemClock {
    started: Instant,
    started_at: Moment,
}

impl SystemClock {
    pub(crate) fn new() -> Self {
        Self {
            started: Instant::now(),
            started_at: Moment(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
        }
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Moment {
        self.started_at + self.started.elapsed()
    }
}

/// A clock that moves only when told to.
#[derive(Default)]
pub(crate) struct ManualClock(Cell<Moment>);

impl ManualClock {
    pub(crate) fn advance_to(&self, moment: Moment) {
        self.0.set(moment.max(self.0.get()));
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Moment {
        self.0.get()
    }
}
