//! galaxy-ipam's Lease, which shows whether it still runs.

use std::time::Duration;

use serde::Deserialize;

use super::resource::NAMESPACE;
use crate::{ApiKind, Moment};

pub(super) static LEASES: ApiKind = ApiKind::namespaced("coordination.k8s.io", "v1", "Lease", "leases");
pub(super) const LEASE_NAME: &str = "galaxy-ipam";

const USUAL_DURATION_SECONDS: u32 = 15;

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: String,
    lease_duration_seconds: Option<u32>,
    renew_time: Option<String>,
}

#[derive(Default)]
pub(super) struct Guard {
    last_seen: Option<Spec>,
    pub lapses: Moment,
    /// Set while the Lease is live. A watch can stall, so only a direct read shows that it has lapsed.
    pub read_at: Option<Moment>,
    pub is_reading: bool,
}

impl Guard {
    /// A renewal that berth sees happen counts from then, whatever galaxy-ipam's clock says.
    /// Returns whether anything had changed.
    pub(super) fn seen(&mut self, json: &[u8], now: Moment) -> bool {
        #[derive(Deserialize)]
        struct Lease {
            #[serde(default)]
            spec: Spec,
        }
        let unreadable = |_| Spec { holder_identity: "an unknown holder".to_owned(), ..Spec::default() };
        let spec = serde_json::from_slice(json).map_or_else(unreadable, |lease: Lease| lease.spec);
        if self.last_seen.as_ref() == Some(&spec) {
            return false;
        }
        let written = spec.renew_time.as_deref().and_then(Moment::parse).filter(|_| self.last_seen.is_none());
        let duration =
            Duration::from_secs(spec.lease_duration_seconds.unwrap_or(USUAL_DURATION_SECONDS).into());
        self.lapses = written.map_or(now, |written| written.min(now)) + duration;
        self.read_at = (!spec.holder_identity.is_empty() && now < self.lapses).then_some(self.lapses);
        self.last_seen = Some(spec);
        true
    }

    /// The name may have passed to a new Lease already, so this too is left to a direct read.
    pub(super) fn gone(&mut self, now: Moment) {
        self.read_at = self.read_at.map(|_| now);
    }

    pub(super) fn objection(&self) -> Option<String> {
        let holder = &self.read_at.and(self.last_seen.as_ref())?.holder_identity;
        Some(format!(
            "galaxy-ipam is still running: the Lease {NAMESPACE}/{LEASE_NAME} is held by {holder:.100}"
        ))
    }

    pub(super) fn next_timer(&self) -> Option<Moment> {
        self.read_at.filter(|_| !self.is_reading)
    }
}
