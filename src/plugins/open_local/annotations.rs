//! The pools that pods' annotations name for their claims.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::json;

use super::driver::{Entries, ON_POD, Pool, read_entries, write_entries};
use crate::storage::{ClaimKey, Index, Patch, claims_of};
use crate::{Pod, Uid};

pub(super) struct Annotation {
    pub pod: Arc<Pod>,
    /// berth has yet to bind the pod, so the annotation is berth's to keep right.
    pub is_open: bool,
    pub stored: Entries,
    /// Those of the patch that is pending.
    pub sent: Entries,
}

impl Annotation {
    pub(super) fn claims(&self) -> impl Iterator<Item = &ClaimKey> {
        self.stored.keys().chain(self.sent.keys())
    }
}

/// One for each pod with claims that is open or has entries.
#[derive(Default)]
pub(super) struct Annotations {
    pub by_pod: HashMap<Uid, Annotation>,
    by_claim: Index<ClaimKey, Uid>,
}

impl Annotations {
    pub(super) fn get(&self, pod: &Uid) -> Option<&Annotation> {
        self.by_pod.get(pod)
    }

    pub(super) fn about(&self, claim: &ClaimKey) -> impl Iterator<Item = &Annotation> + use<'_> {
        self.by_claim.under(claim).filter_map(|pod| self.get(pod))
    }

    pub(super) fn published(&self, claim: &ClaimKey) -> Option<Pool> {
        self.about(claim).find_map(|annotation| annotation.stored.get(claim)).cloned()
    }

    pub(super) fn remove(&mut self, pod: &Uid) -> Option<Annotation> {
        let annotation = self.by_pod.remove(pod)?;
        annotation.claims().for_each(|claim| self.by_claim.set(claim, pod.clone(), false));
        Some(annotation)
    }

    fn insert(&mut self, annotation: Annotation) {
        annotation.claims().for_each(|claim| self.by_claim.set(claim, annotation.pod.uid.clone(), true));
        self.by_pod.insert(annotation.pod.uid.clone(), annotation);
    }

    /// Returns the claims that it named before or names now.
    pub(super) fn see(&mut self, pod: &Arc<Pod>, is_ours: bool, is_patch_pending: bool) -> Vec<ClaimKey> {
        let earlier = self.remove(&pod.uid);
        let mut claims: Vec<ClaimKey> = earlier.iter().flat_map(Annotation::claims).cloned().collect();
        let is_open = is_ours && pod.node_name.is_none() && claims_of(pod).next().is_some();
        let stored = read_entries(pod).unwrap_or_default();
        let sent = earlier.filter(|_| is_patch_pending).map(|earlier| earlier.sent).unwrap_or_default();
        claims.extend(stored.keys().cloned());
        if is_open || !stored.is_empty() {
            self.insert(Annotation { pod: Arc::clone(pod), is_open, stored, sent });
        }
        claims
    }

    /// The patch that would make the annotation say `entries`. It counts as sent.
    pub(super) fn patch(&mut self, pod: &Uid, entries: Entries) -> Option<Patch> {
        let annotation = self.remove(pod)?;
        let fields = json!({"metadata": {"annotations": {ON_POD: write_entries(&entries)}}});
        let patch = Patch::new(annotation.pod.path(), pod, &annotation.pod.resource_version, fields);
        self.insert(Annotation { sent: entries, ..annotation });
        Some(patch)
    }

    pub(super) fn unsend(&mut self, pod: &Uid) {
        if let Some(annotation) = self.remove(pod) {
            self.insert(Annotation { sent: Entries::new(), ..annotation });
        }
    }
}
