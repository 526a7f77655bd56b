//! Whether this process may write now, and whether any write of its own may still land.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

/// How long the API server may work on a write, unless the Lease is shorter.
pub(super) const LONGEST_WRITE: Duration = Duration::from_secs(10);
const SETTLING_POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
struct Term {
    is_on_duty: bool,
    /// `None` if there is no election.
    ends: Option<Instant>,
}

impl Term {
    fn is_open(&self) -> bool {
        self.is_on_duty && self.ends.is_none_or(|ends| Instant::now() < ends)
    }
}

struct Unsettled {
    in_flight: usize,
    /// Until then, a write that nobody waits for any more may still land.
    until: Instant,
}

/// Open while this process is on duty and its Lease is fresh. It starts shut.
pub(crate) struct Fence {
    pub(super) write_deadline: Duration,
    term: watch::Sender<Term>,
    unsettled: Mutex<Unsettled>,
}

impl Fence {
    /// A write's deadline is never longer than the Lease, so a successor can tell it from the Lease.
    pub(crate) fn new(lease_duration: Option<Duration>) -> Arc<Self> {
        let now = Instant::now();
        Arc::new(Self {
            write_deadline: lease_duration.map_or(LONGEST_WRITE, |lease| lease.min(LONGEST_WRITE)),
            term: watch::Sender::new(Term { is_on_duty: false, ends: lease_duration.map(|_| now) }),
            unsettled: Mutex::new(Unsettled { in_flight: 0, until: now }),
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.term.borrow().is_open()
    }

    pub(crate) async fn opened(&self) {
        if !self.is_open() {
            // The sender is in `self`, so this cannot fail.
            let _ = self.term.subscribe().wait_for(Term::is_open).await;
        }
    }

    pub(crate) fn set_on_duty(&self, is_on_duty: bool) {
        self.term.send_modify(|term| term.is_on_duty = is_on_duty);
    }

    pub(super) fn end_term_at(&self, ends: Instant) {
        self.term.send_modify(|term| term.ends = Some(ends));
    }

    /// Whether the Lease is fresh. A write that was let through may go on while it is.
    pub(super) fn is_in_term(&self) -> bool {
        Term { is_on_duty: true, ..*self.term.borrow() }.is_open()
    }

    fn unsettled(&self) -> MutexGuard<'_, Unsettled> {
        self.unsettled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn begin_write(self: &Arc<Self>) -> PendingWrite {
        self.unsettled().in_flight += 1;
        PendingWrite { fence: Arc::clone(self), is_answered: false }
    }

    pub(super) fn expect_late_writes_for(&self, span: Duration) {
        let mut unsettled = self.unsettled();
        unsettled.until = unsettled.until.max(Instant::now() + span);
    }

    /// Waits until every write so far, and every predecessor's, has been answered or is past its deadline.
    /// Returns the instant after which none of them could land.
    pub(crate) async fn settled(&self) -> Instant {
        while self.unsettled().in_flight > 0 {
            sleep(SETTLING_POLL).await;
        }
        let until = self.unsettled().until;
        sleep_until(until).await;
        until
    }
}

/// A write on its way. Dropped without an answer, it counts as one that may still land.
pub(super) struct PendingWrite {
    fence: Arc<Fence>,
    is_answered: bool,
}

impl PendingWrite {
    pub(super) fn answered(mut self) {
        self.is_answered = true;
    }
}

impl Drop for PendingWrite {
    fn drop(&mut self) {
        if !self.is_answered {
            self.fence.expect_late_writes_for(self.fence.write_deadline);
        }
        self.fence.unsettled().in_flight -= 1;
    }
}
