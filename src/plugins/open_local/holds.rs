//! Accounting for claims: a PersistentVolume that names its pool counts, and until then the claim's hold.
//!
//! Every event only says what to look at again. The outcome depends on the objects as they are now.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::books::Charge;
use super::cache::{Hold, Pools, Work};
use super::driver::{LocalVolume, Pool, size_of};
use crate::storage::{Claim, ClaimKey, PersistentVolume, Phase, Storage};
use crate::{Moment, ObjectRef, Symbol, Uid};

/// What a volume takes, if it counts.
fn charge_of(volume: &PersistentVolume, storage: &Storage) -> Option<Charge> {
    let local = LocalVolume::of(volume).filter(|_| volume.phase != Phase::Pending)?;
    let claim = volume.claim_ref.as_ref().and_then(|claim_ref| storage.claims.get(&claim_ref.key));
    let is_bound_to_it = |claim: &&Arc<Claim>| {
        claim.volume_name.as_ref() == Some(&volume.id.name) && volume.is_for(&claim.key(), &claim.id.uid)
    };
    let size = claim.filter(is_bound_to_it).map_or(0, |claim| size_of(claim)).max(volume.capacity);
    Some(Charge { node: local.node.clone(), pool: local.pool?, size })
}

enum Outlook {
    /// A volume counts in its place.
    Replaced,
    Awaited,
    /// berth does not know yet whether its request for a volume was stored.
    InDoubt,
    Unneeded,
}

/// What the objects say of space for a claim on a node.
fn outlook(claim: &ObjectRef, node: &Symbol, storage: &Storage) -> Outlook {
    if let Some(volume) = storage.volume_of(claim) {
        return match LocalVolume::of(volume) {
            _ if charge_of(volume, storage).is_some() => Outlook::Replaced,
            Some(local) if local.node == node => Outlook::Awaited,
            _ => Outlook::Unneeded,
        };
    }
    match storage.claim(claim).filter(|claim| claim.phase != Phase::Lost) {
        Some(claim) if claim.volume_name.is_some() || claim.selected_node.as_ref() == Some(node) => {
            Outlook::Awaited
        }
        Some(claim) if storage.node_in_doubt(claim) == Some(node) => Outlook::InDoubt,
        _ => Outlook::Unneeded,
    }
}

impl Pools {
    pub(super) fn hold(&mut self, claim: &ObjectRef, charge: Charge, is_published: bool) {
        self.books.replace(None, Some(&charge));
        self.holds_by_name.set(&ClaimKey::of(claim), claim.uid.clone(), true);
        self.holds.insert(
            claim.uid.clone(),
            Hold { claim: claim.clone(), charge, holders: BTreeSet::new(), is_published },
        );
    }

    pub(super) fn join(&mut self, pod: &Uid, claim: &Claim) {
        if let Some(hold) = self.holds.get_mut(&claim.id.uid) {
            hold.holders.insert(pod.clone());
            self.holds_by_pod.set(pod, claim.id.uid.clone(), true);
        }
    }

    /// The pod's attempt is over, one way or the other.
    pub(super) fn leave(&mut self, pod: &Uid, storage: &Storage, now: Moment) {
        self.blocked.remove(pod);
        for claim in self.holds_by_pod.under(pod).cloned().collect::<Vec<_>>() {
            self.holds_by_pod.set(pod, claim.clone(), false);
            if let Some(hold) = self.holds.get_mut(&claim) {
                hold.holders.remove(pod);
                let key = ClaimKey::of(&hold.claim);
                self.review_claim(&key, storage, now);
            }
        }
    }

    pub(super) fn review_volume(&mut self, name: &Symbol, storage: &Storage, now: Moment) {
        self.recharge(name, storage);
        let claim = storage.volumes.get(name).and_then(|volume| Some(volume.claim_ref.as_ref()?.key.clone()));
        let earlier = match &claim {
            Some(key) => self.claim_by_volume.insert(name.clone(), key.clone()),
            None => self.claim_by_volume.remove(name),
        };
        for key in earlier.iter().filter(|earlier| Some(*earlier) != claim.as_ref()).chain(&claim) {
            self.review_claim(key, storage, now);
        }
    }

    fn recharge(&mut self, name: &Symbol, storage: &Storage) {
        let new = storage.volumes.get(name).and_then(|volume| charge_of(volume, storage));
        self.books.replace(self.counted.get(name), new.as_ref());
        match new {
            Some(charge) => self.counted.insert(name.clone(), charge),
            None => self.counted.remove(name),
        };
    }

    /// Covers every claim that has had this name.
    pub(super) fn review_claim(&mut self, key: &ClaimKey, storage: &Storage, now: Moment) {
        storage.spoken_for.under(key).for_each(|volume| self.recharge(volume, storage));
        if let Some(claim) = storage.claims.get(key) {
            self.adopt(claim, storage);
        }
        for claim in self.holds_by_name.under(key).cloned().collect::<Vec<_>>() {
            self.review_hold(&claim, storage, now);
        }
        self.check_annotations_of(key, storage, now);
    }

    /// Rebuilds a hold that an earlier scheduler published.
    fn adopt(&mut self, claim: &Claim, storage: &Storage) -> Option<()> {
        let pool: Pool =
            self.annotations.published(&claim.key()).filter(|_| !self.holds.contains_key(&claim.id.uid))?;
        let node = storage
            .volume_of(&claim.id)
            .and_then(|volume| volume.host.as_ref())
            .or(claim.selected_node.as_ref())?;
        matches!(outlook(&claim.id, node, storage), Outlook::Awaited)
            .then(|| self.hold(&claim.id, Charge { node: node.clone(), pool, size: size_of(claim) }, true))
    }

    fn review_hold(&mut self, claim: &Uid, storage: &Storage, now: Moment) {
        let Some(hold) = self.holds.get_mut(claim) else { return };
        let key = ClaimKey::of(&hold.claim);
        let lasts = match outlook(&hold.claim, &hold.charge.node, storage) {
            Outlook::Replaced => false,
            _ if !hold.holders.is_empty() => true,
            Outlook::Awaited => hold.is_published,
            Outlook::InDoubt => {
                self.work_queue.plan(Work::Review(key.clone()), now);
                true
            }
            Outlook::Unneeded => false,
        };
        if lasts {
            let claimed = storage.claim(&hold.claim).map_or(hold.charge.size, |claim| size_of(claim));
            let size = claimed.max(storage.volume_of(&hold.claim).map_or(0, |volume| volume.capacity));
            let charge = Charge { size, ..hold.charge.clone() };
            self.books.replace(Some(&hold.charge), Some(&charge));
            hold.charge = charge;
        } else {
            self.books.replace(Some(&hold.charge), None);
            hold.holders.iter().for_each(|pod| self.holds_by_pod.set(pod, claim.clone(), false));
            self.holds.remove(claim);
            self.holds_by_name.set(&key, claim.clone(), false);
        }
    }
}
