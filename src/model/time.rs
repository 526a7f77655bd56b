//! The time source that the core is handed.

use std::cell::Cell;
use std::ops::Add;
use std::time::{Duration, Instant, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// A point in time, measured from the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Duration);

impl Moment {
    pub(crate) const NEVER: Self = Self(Duration::MAX);

    /// The time of day, for a service. Everything else is handed the time, so that it can be simulated.
    pub fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    /// Reads an RFC 3339 time.
    pub fn parse(text: &str) -> Option<Self> {
        Duration::try_from(text.parse::<Timestamp>().ok()?.as_duration()).ok().map(Self)
    }

    /// RFC 3339, with this many digits after the seconds.
    pub fn format(self, digits: usize) -> String {
        let timestamp = SignedDuration::try_from(self.0).and_then(Timestamp::from_duration);
        format!("{:.digits$}", timestamp.unwrap_or(Timestamp::MAX))
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    pub(crate) fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration))
    }

    /// The time since the Unix epoch.
    pub fn unix(self) -> Duration {
        self.0
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// A delay that doubles with each failure.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// After the first failure.
    pub initial: Duration,
    /// The longest.
    pub max: Duration,
}

impl Backoff {
    /// The delay after this many failures in a row.
    pub fn after(self, failures: u32) -> Duration {
        let delays = ExponentialBuilder::new().with_min_delay(self.initial).with_max_delay(self.max);
        delays.with_max_times(32).build().nth(failures.saturating_sub(1) as usize).unwrap_or(self.max)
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
        Self { started: Instant::now(), started_at: Moment::now() }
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
