//! The plugin's cache: keeping it up from the watches and the snapshot, and what it shows of itself.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use super::allocator::Inventory;
use super::claim::Claim;
use super::claims::{Claims, may_have_devices};
use super::class::Class;
use super::slice::{Slice, TaintRule};
use super::verdicts::Kept;
use super::wire::{CLAIMS, CLASSES, SLICES, TAINT_RULES};
use crate::storage::Writes;
use crate::{
    ApiKind, Change, Changes, CustomObject, Effects, FieldError, FollowSnapshot, Listings, Moment, NodeId,
    ObjectRef, Pod, Symbol, Uid, WatchObjects, WatchPods,
};

pub(super) const NAME: &str = "DynamicResources";

#[derive(Default)]
pub(crate) struct Devices {
    pub(super) listings: Listings,
    pub(super) inventory: Inventory,
    pub(super) claims: Claims,
    pub(super) kept: RefCell<Kept>,
    pub(super) writes: Writes,
    /// The pods whose claims are being written.
    pub(super) binding: BTreeSet<Uid>,
    /// By claim: what has to be taken out of its status.
    pub(super) releases: BTreeMap<Uid, Release>,
    /// The claims to look at for that, or for deleting, and when.
    pub(super) to_tidy: BTreeMap<Uid, Moment>,
}

#[derive(Default)]
pub(super) struct Release {
    pub pods: BTreeSet<Uid>,
    /// Whether the allocation goes too, unless something else has the claim.
    pub deallocates: bool,
}

/// An object that cannot be read counts as absent.
fn read<T>(object: Option<&CustomObject>, read: fn(&CustomObject) -> Result<T, FieldError>) -> Option<T> {
    let object = object?;
    read(object)
        .inspect_err(|error| {
            tracing::warn!(object = object.id.path(), error = error.to_string(), "unreadable object")
        })
        .ok()
}

impl Devices {
    pub(super) fn set_claim(&mut self, uid: &Uid, claim: Option<Rc<Claim>>, out: &mut Effects) {
        self.writes.seen(uid, claim.as_ref().map(|claim| &claim.version));
        let old = self.claims.get(uid).cloned();
        self.claims.set(uid, claim.clone());
        let has_fewer_consumers = old
            .as_ref()
            .zip(claim.as_ref())
            .is_some_and(|(old, new)| new.reserved_for.len() < old.reserved_for.len());
        // Evicting those that are left may now be enough.
        out.changes.extend(has_fewer_consumers.then(|| Change::for_plugin(NAME)));
        if claim.is_none() {
            self.releases.remove(uid);
            self.to_tidy.remove(uid);
        }
        self.review(uid, claim.or(old).as_deref(), out);
    }

    /// There is news of the claim, or of a write to it.
    pub(super) fn review(&mut self, uid: &Uid, claim: Option<&Claim>, out: &mut Effects) {
        if self.drop_promise_if_idle(uid) {
            out.changes.push(Change::for_plugin(NAME));
        }
        let Some(claim) = claim else { return };
        out.activate.extend(self.claims.pods_of(claim).filter(|pod| self.is_pending(pod)).cloned());
        if self.releases.contains_key(uid) || self.is_left_over(claim) {
            self.to_tidy.insert(uid.clone(), out.now);
        }
    }

    fn is_pending(&self, pod: &Uid) -> bool {
        self.claims.pods.get(pod).is_some_and(|(pod, is_ours)| *is_ours && pod.node_name.is_none())
    }

    /// Whether berth made the claim for an attempt that failed.
    pub(super) fn is_left_over(&self, claim: &Claim) -> bool {
        match claim
            .controller
            .as_ref()
            .filter(|_| claim.is_extended)
            .and_then(|pod| self.claims.pods.get(pod))
        {
            Some((pod, true)) if pod.node_name.is_some() => {
                pod.claim_statuses.extended() != Some(&claim.id.name)
            }
            Some((pod, true)) => !self.claims.is_placed(&pod.uid),
            _ => false,
        }
    }

    /// Returns whether devices came free, by that or by any other change to the claim.
    pub(super) fn drop_promise_if_idle(&mut self, claim: &Uid) -> bool {
        let is_in_doubt = self.claims.get(claim).is_some() && self.writes.is_pending(claim);
        if self.claims.promises.get(claim).is_some_and(|promise| promise.holders.is_empty() && !is_in_doubt) {
            self.claims.promises.remove(claim);
        }
        self.claims.recount(claim, &mut self.inventory.pools)
    }

    pub(super) fn let_go(&mut self, pod: &Uid, claim: &Uid) {
        if self.claims.promises.get_mut(claim).is_some_and(|promise| promise.holders.remove(pod)) {
            self.drop_promise_if_idle(claim);
        }
    }

    pub(super) fn release(&mut self, claim: &Uid, pod: &Uid, deallocates: bool, now: Moment) {
        if self.claims.get(claim).is_some() {
            let release = self.releases.entry(claim.clone()).or_default();
            release.pods.insert(pod.clone());
            release.deallocates |= deallocates;
            self.to_tidy.entry(claim.clone()).or_insert(now);
        }
    }

    fn set_pod(&mut self, uid: &Uid, new: Option<(&Arc<Pod>, bool)>, out: &mut Effects) {
        self.claims.is_simulated = out.is_simulated;
        let was_never_bound = new.is_none() && self.is_pending(uid);
        let old = self.claims.set_pod(uid, new.map(|(pod, is_ours)| (Arc::clone(pod), is_ours)));
        let Some(pod) = new.map(|(pod, _)| pod).or(old.as_ref()) else { return };
        if self.writes.seen(uid, new.map(|(pod, _)| &pod.resource_version)) {
            out.activate.push(uid.clone());
        }
        for claim in self.claims.claims_of(pod) {
            if new.is_none() && out.is_simulated {
                self.let_go(uid, &claim.id.uid);
                self.release(&claim.id.uid, uid, true, out.now);
            } else if was_never_bound
                && claim.has_finalizer()
                && claim.reserved_for.iter().all(|it| it.pod() == Some(uid))
            {
                // kube-controller-manager deallocates a claim only as it takes a pod out of it.
                self.release(&claim.id.uid, uid, true, out.now);
            } else if self.is_left_over(&claim) {
                self.to_tidy.entry(claim.id.uid.clone()).or_insert(out.now);
            }
        }
        if new.is_none() {
            self.binding.remove(uid);
            self.let_go(uid, uid);
        }
        self.claims.recount_for(pod, &mut self.inventory.pools);
    }
}

impl WatchObjects for Devices {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        [&CLAIMS, &SLICES, &CLASSES].into_iter().chain(&TAINT_RULES).collect()
    }

    fn set(&mut self, id: &ObjectRef, object: Option<&CustomObject>, out: &mut Effects) {
        self.claims.is_simulated = out.is_simulated;
        let Inventory { pools, classes, taint_rules, .. } = &mut self.inventory;
        let news = || Change::for_plugin(NAME).about(id);
        if *id.kind == CLAIMS {
            self.set_claim(&id.uid, read(object, Claim::read).map(Rc::new), out);
        } else if *id.kind == SLICES {
            let version = object.map(|it| &it.resource_version).filter(|it| !it.is_empty());
            if version.is_none() || pools.slice(&id.uid).map(|slice| &slice.version) != version {
                pools.set_slice(&id.uid, read(object, Slice::read));
                out.changes.push(news());
            }
        } else if *id.kind == CLASSES {
            if classes.set(id, read(object, Class::read)) {
                pools.everything_changed();
                // NodeResourcesFit may have refused a pod for an extended resource that the class serves.
                out.changes.extend([news(), Change::of(Changes::NODE_ALLOCATABLE)]);
            }
        } else {
            let key = (id.kind.version, id.uid.clone());
            let (old, new) = (taint_rules.remove(&key), read(object, TaintRule::read));
            if old != new {
                pools.everything_changed();
                out.changes.push(news());
            }
            taint_rules.extend(new.map(|rule| (key, rule)));
        }
    }

    fn check(&self, object: &CustomObject) -> Result<(), FieldError> {
        match object.id.kind {
            kind if *kind == CLAIMS => Claim::read(object).map(drop),
            kind if *kind == SLICES => Slice::read(object).map(drop),
            kind if *kind == CLASSES => Class::read(object).map(drop),
            _ => TaintRule::read(object).map(drop),
        }
    }

    /// Only now can it be told which pods lack a claim.
    fn listing_changed(&mut self, kind: &'static ApiKind, out: &mut Effects) {
        let with_claims = self
            .claims
            .pods
            .values()
            .filter(|(pod, _)| *kind == CLAIMS && !pod.spec.resource_claims.is_empty());
        let pending: BTreeSet<&Uid> =
            with_claims.map(|(pod, _)| &pod.uid).filter(|pod| self.is_pending(pod)).collect();
        out.activate.extend(pending.into_iter().cloned());
    }
}

impl WatchPods for Devices {
    fn pod_applied(&mut self, pod: &Arc<Pod>, is_ours: bool, out: &mut Effects) {
        if may_have_devices(pod) {
            self.set_pod(&pod.uid, (!pod.is_finished()).then_some((pod, is_ours)), out);
        }
    }

    fn pod_deleted(&mut self, uid: &Uid, out: &mut Effects) {
        self.set_pod(uid, None, out);
    }
}

impl FollowSnapshot for Devices {
    fn placed(&mut self, pod: &Arc<Pod>, _: &Symbol, is_placed: bool) {
        if may_have_devices(pod) {
            self.claims.set_placed(pod, is_placed);
            self.claims.recount_for(pod, &mut self.inventory.pools);
        }
    }

    fn lifted(&mut self, pod: &Arc<Pod>, is_lifted: bool) {
        if may_have_devices(pod) {
            self.claims.set_lifted(&pod.uid, is_lifted);
            self.claims.recount_for(pod, &mut self.inventory.pools);
        }
    }

    fn making_room(&mut self, is_on: bool) {
        self.claims.is_making_room = is_on;
        for claim in self.claims.releasing.clone() {
            self.claims.recount(&claim, &mut self.inventory.pools);
        }
    }

    fn has_releases_pending(&self) -> bool {
        !self.claims.releasing.is_empty()
    }

    fn node_identified(&mut self, name: &Symbol, _: Option<NodeId>) {
        self.inventory.pools.node_changed(name);
    }

    fn changed(&mut self, change: &Change, _: Moment) {
        if let Some(node) = change.node().filter(|_| change.kinds().contains(Changes::NODE_LABELS)) {
            self.inventory.pools.node_changed(&node.name);
        }
    }
}
