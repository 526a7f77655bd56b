//! Telling the driver which pools were chosen, and taking that back.
//!
//! open-local's controller copies a pod's entry to the claim's volume once that is bound. So no volume may
//! be asked for while any pod gives the claim another pool than its hold.

use serde_json::json;

use super::cache::{Pools, Work};
use super::driver::{Entries, LocalVolume, ON_POD, ON_VOLUME, Pool, write_entries};
use crate::storage::{ClaimKey, Patch, Storage, claims_of};
use crate::{Moment, Pod, Task, Uid};

/// Each volume that an attempt has tried to patch, at the version that it had.
pub(super) type Tried = Vec<(Uid, compact_str::CompactString)>;

pub(super) enum Publishing {
    Done,
    Waiting,
    Writing(Task),
}

impl Pools {
    fn is_stale(&self, key: &ClaimKey, pool: &Pool, storage: &Storage) -> bool {
        let Some(claim) = storage.claims.get(key) else { return true };
        match self.holds.get(&claim.id.uid) {
            Some(hold) => hold.charge.pool != *pool,
            None => {
                storage.volume_of(&claim.id).and_then(|volume| LocalVolume::of(volume)?.pool).as_ref()
                    != Some(pool)
            }
        }
    }

    pub(super) fn check_annotations_of(&mut self, key: &ClaimKey, storage: &Storage, now: Moment) {
        for annotation in self.annotations.about(key).filter(|annotation| annotation.is_open) {
            if annotation.stored.get(key).is_some_and(|pool| self.is_stale(key, pool, storage)) {
                self.work_queue.plan(Work::Withdraw(annotation.pod.uid.clone()), now);
            }
        }
    }

    pub(super) fn withdraw_stale_entries(&mut self, pod: &Uid, storage: &Storage, now: Moment) {
        let Some(annotation) =
            self.annotations.get(pod).filter(|it| it.is_open && !self.writes.is_pending(pod))
        else {
            return;
        };
        let mut kept = annotation.stored.clone();
        kept.retain(|key, pool| !self.is_stale(key, pool, storage));
        if kept != annotation.stored
            && let Some(patch) = self.annotations.patch(pod, kept)
        {
            self.writes.send_later(patch, now);
        }
    }

    fn is_contradicted(&self, key: &ClaimKey, pod: &Pod, storage: &Storage) -> bool {
        let others = self.annotations.about(key).filter(|other| other.is_open && other.pod.uid != pod.uid);
        let mut pools = others.flat_map(|other| other.stored.get(key).into_iter().chain(other.sent.get(key)));
        pools.any(|pool| self.is_stale(key, pool, storage))
    }

    /// One step towards every hold of the pod being on its volume or in the pod's annotation.
    pub(super) fn publish(&mut self, pod: &Pod, tried: &mut Tried, storage: &Storage) -> Publishing {
        if self.writes.is_pending(&pod.uid)
            || claims_of(pod).any(|key| self.is_contradicted(&key, pod, storage))
        {
            return Publishing::Waiting;
        }
        let mut entries = Entries::new();
        for claim in self.holds_by_pod.under(&pod.uid) {
            let Some(hold) = self.holds.get_mut(claim) else { continue };
            hold.is_published = true;
            let is_bound = storage.claim(&hold.claim).is_some_and(|claim| claim.is_bound);
            if let Some(volume) = storage.volume_of(&hold.claim).filter(|_| is_bound) {
                let (id, attempt) = (&volume.id, (volume.id.uid.clone(), volume.version.clone()));
                if self.writes.is_pending(&id.uid) {
                    return Publishing::Waiting;
                }
                if !tried.contains(&attempt) {
                    tried.push(attempt);
                    let fields =
                        json!({"metadata": {"annotations": {ON_VOLUME: hold.charge.pool.annotation()}}});
                    let patch = Patch::new(id.path(), &id.uid, &volume.version, fields);
                    return Publishing::Writing(self.writes.send::<Self>(patch.optional()));
                }
            }
            entries.insert(ClaimKey::of(&hold.claim), hold.charge.pool.clone());
        }
        let is_right = self.annotations.get(&pod.uid).is_none_or(|annotation| {
            (entries.is_empty() && annotation.stored.is_empty())
                || annotation.pod.annotation(ON_POD) == write_entries(&entries).as_deref()
        });
        match (!is_right).then(|| self.annotations.patch(&pod.uid, entries)).flatten() {
            Some(patch) => Publishing::Writing(self.writes.send::<Self>(patch)),
            None => Publishing::Done,
        }
    }
}
