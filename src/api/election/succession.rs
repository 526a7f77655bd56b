//! When a standby may take the Lease, and how long it must then wait.
//!
//! As in client-go, expiry runs on the local clock from the last change seen, so clocks need not agree.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::LeaseSpec;
use tokio::time::Instant;

use crate::api::fence::LONGEST_WRITE;

/// client-go marks a release by leaving this duration and no holder.
pub(super) const RELEASED_SECONDS: i32 = 1;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    HeldUntil(Instant),
    /// The last holder's writes may land for this much longer.
    Free {
        late_writes: Duration,
    },
}

#[derive(Default)]
pub(super) struct Succession {
    /// The last record of a holder that has not released the Lease, and when it was first seen.
    rival: Option<(LeaseSpec, Instant)>,
}

pub(super) fn holder(spec: &LeaseSpec) -> Option<&str> {
    spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Succession {
    pub(super) fn judge(&mut self, spec: &LeaseSpec, identity: &str, now: Instant) -> Verdict {
        let is_news = self.rival.as_ref().is_none_or(|(seen, _)| seen != spec);
        match holder(spec) {
            Some(holder) if holder != identity && is_news => self.rival = Some((spec.clone(), now)),
            None if spec.lease_duration_seconds == Some(RELEASED_SECONDS) => self.rival = None,
            // Otherwise nothing says that the rival has stopped: not a Lease that was deleted or blanked,
            // nor one taken by a write whose reply was lost.
            _ => {}
        }
        let Some((spec, seen)) = &self.rival else { return Verdict::Free { late_writes: Duration::ZERO } };
        let seconds = spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        let duration = seconds.filter(|seconds| *seconds > 0).map_or(LONGEST_WRITE, Duration::from_secs);
        if now < *seen + duration {
            Verdict::HeldUntil(*seen + duration)
        } else {
            Verdict::Free { late_writes: duration.min(LONGEST_WRITE) }
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    fn record(holder: &str, seconds: i32, renewed: i64) -> LeaseSpec {
        LeaseSpec {
            holder_identity: Some(holder.to_owned()),
            lease_duration_seconds: Some(seconds),
            renew_time: Some(MicroTime(Timestamp::from_second(renewed).unwrap())),
            ..LeaseSpec::default()
        }
    }

    /// Each record is seen at its second. Gives the second of expiry, or the wait for late writes.
    fn after(sightings: &[(u64, LeaseSpec)]) -> Result<u64, u64> {
        let (mut succession, start) = (Succession::default(), Instant::now());
        let mut last = Ok(0);
        for (second, spec) in sightings {
            last = match succession.judge(spec, "me", start + Duration::from_secs(*second)) {
                Verdict::Free { late_writes } => Ok(late_writes.as_secs()),
                Verdict::HeldUntil(expiry) => Err((expiry - start).as_secs()),
            };
        }
        last
    }

    #[test]
    fn a_new_or_released_lease_is_free_at_once() {
        assert_eq!(after(&[(0, LeaseSpec::default())]), Ok(0));
        assert_eq!(after(&[(0, record("other", 15, 0)), (1, record("", 1, 1))]), Ok(0));
    }

    #[test]
    fn expiry_runs_from_the_last_change_seen_whatever_the_record_says_of_time() {
        assert_eq!(after(&[(5, record("other", 15, 0)), (19, record("other", 15, 0))]), Err(20));
        assert_eq!(after(&[(5, record("other", 15, 9)), (19, record("other", 15, 2))]), Err(34));
    }

    #[test]
    fn an_expired_holders_write_deadline_is_waited_out() {
        assert_eq!(after(&[(0, record("other", 15, 0)), (15, record("other", 15, 0))]), Ok(10));
        assert_eq!(after(&[(0, record("other", 3, 0)), (3, record("other", 3, 0))]), Ok(3));
    }

    #[test]
    fn deleting_or_blanking_the_lease_is_no_release() {
        for tampered in [LeaseSpec::default(), record("", 15, 0)] {
            assert_eq!(after(&[(0, record("other", 15, 0)), (1, tampered.clone())]), Err(15));
            assert_eq!(after(&[(0, record("other", 15, 0)), (15, tampered)]), Ok(10));
        }
    }

    #[test]
    fn a_takeover_whose_reply_was_lost_still_waits() {
        assert_eq!(after(&[(0, record("other", 15, 0)), (16, record("me", 15, 15))]), Ok(10));
    }
}
