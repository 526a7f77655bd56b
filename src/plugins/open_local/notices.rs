//! What pods' annotations tell the driver, or may be about to.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::json;

use super::driver::{Entries, ON_POD, Pool, read_entries, write_entries};
use crate::model::{Pod, Uid};
use crate::plugins::storage::{ClaimKey, Index, Patch, claims_of};

pub(super) struct Notice {
    pub pod: Arc<Pod>,
    /// berth has yet to bind the pod, so the annotation is berth's to keep right.
    pub is_open: bool,
    pub stored: Entries,
    /// Those of the patch that is pending.
    pub sent: Entries,
}

impl Notice {
    pub(super) fn claims(&self) -> impl Iterator<Item = &ClaimKey> {
        self.stored.keys().chain(self.sent.keys())
    }
}

/// One for each pod with claims that is open or has entries.
#[derive(Default)]
pub(super) struct Notices {
    by_pod: HashMap<Uid, Notice>,
    by_claim: Index<ClaimKey, Uid>,
}

impl Notices {
    pub(super) fn get(&self, pod: &Uid) -> Option<&Notice> {
        self.by_pod.get(pod)
    }

    pub(super) fn pods(&self) -> Vec<Uid> {
        self.by_pod.keys().cloned().collect()
    }

    pub(super) fn about(&self, claim: &ClaimKey) -> impl Iterator<Item = &Notice> + use<'_> {
        self.by_claim.under(claim).filter_map(|pod| self.get(pod))
    }

    pub(super) fn published(&self, claim: &ClaimKey) -> Option<Pool> {
        self.about(claim).find_map(|notice| notice.stored.get(claim)).cloned()
    }

    pub(super) fn remove(&mut self, pod: &Uid) -> Option<Notice> {
        let notice = self.by_pod.remove(pod)?;
        notice.claims().for_each(|claim| self.by_claim.set(claim, pod.clone(), false));
        Some(notice)
    }

    fn insert(&mut self, notice: Notice) {
        notice.claims().for_each(|claim| self.by_claim.set(claim, notice.pod.uid.clone(), true));
        self.by_pod.insert(notice.pod.uid.clone(), notice);
    }

    /// Returns the claims that it named before or names now.
    pub(super) fn see(&mut self, pod: &Arc<Pod>, is_ours: bool, is_patch_pending: bool) -> Vec<ClaimKey> {
        let earlier = self.remove(&pod.uid);
        let mut claims: Vec<ClaimKey> = earlier.iter().flat_map(Notice::claims).cloned().collect();
        let is_open = is_ours && pod.node_name.is_none() && claims_of(pod).next().is_some();
        let stored = read_entries(pod).unwrap_or_default();
        let sent = earlier.filter(|_| is_patch_pending).map(|earlier| earlier.sent).unwrap_or_default();
        claims.extend(stored.keys().cloned());
        if is_open || !stored.is_empty() {
            self.insert(Notice { pod: Arc::clone(pod), is_open, stored, sent });
        }
        claims
    }

    /// The patch that would make the annotation say `entries`. It counts as sent.
    pub(super) fn patch(&mut self, pod: &Uid, entries: Entries) -> Option<Patch> {
        let notice = self.remove(pod)?;
        let fields = json!({"metadata": {"annotations": {ON_POD: write_entries(&entries)}}});
        let patch = Patch::new(notice.pod.path(), pod, &notice.pod.resource_version, fields);
        self.insert(Notice { sent: entries, ..notice });
        Some(patch)
    }

    pub(super) fn unsend(&mut self, pod: &Uid) {
        if let Some(notice) = self.remove(pod) {
            self.insert(Notice { sent: Entries::new(), ..notice });
        }
    }
}
