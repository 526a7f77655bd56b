//! Waking the two threads less often while the API server is what holds berth back.
//!
//! A thread that wakes for every reply runs on cold caches each time. While writes queue for a slot
//! anyway, each thread rests a little and then takes several replies at once. At other times neither does.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, Thread};
use std::time::Duration;

const LONGEST_IO_REST: Duration = Duration::from_millis(10);
/// While only Events are being written. It is what a new pod may have to wait.
const REST_BETWEEN_EVENTS: Duration = Duration::from_millis(5);

const LONGEST_CORE_REST: Duration = Duration::from_millis(20);
/// With this few binds left to send, the core is called to decide more.
const FEWEST_BINDS_WAITING: usize = 16;

pub(super) struct Pace {
    core: Thread,
    io_rest_micros: AtomicU64,
}

impl Pace {
    /// To be called on the core's thread.
    pub(super) fn new() -> Self {
        Self { core: thread::current(), io_rest_micros: AtomicU64::new(0) }
    }

    /// For while writes wait for a slot.
    pub(super) fn io_rest(latency: Duration, has_only_events: bool) -> Duration {
        if has_only_events { latency.min(REST_BETWEEN_EVENTS) } else { (latency / 2).min(LONGEST_IO_REST) }
    }

    pub(super) fn note(&self, binds_waiting: usize, rest: Duration) {
        self.io_rest_micros.store(rest.as_micros() as u64, Relaxed);
        if binds_waiting <= FEWEST_BINDS_WAITING {
            self.core.unpark();
        }
    }

    /// For the I/O thread, when it has nothing left to do.
    pub(super) fn rest_io(&self) {
        thread::sleep(Duration::from_micros(self.io_rest_micros.load(Relaxed)));
    }

    /// For the core, when it has pods to place and may have no more binds outstanding.
    pub(super) fn rest_core() {
        thread::park_timeout(LONGEST_CORE_REST);
    }
}
