//! Which allocations count: those that claims have, and those that berth has promised and the watch has yet
//! to show. While the planner tries evictions, those of the victims do not.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::claim::{Allocation, Claim, claims_named_by};
use super::pools::Pools;
use crate::storage::{ClaimKey, Index};
use crate::{Pod, Uid};

/// An allocation that berth has decided on. It lasts while an attempt relies on it or a write is in doubt.
pub(super) struct Promise {
    pub allocation: Rc<Allocation>,
    pub json: Box<RawValue>,
    pub holders: BTreeSet<Uid>,
}

impl Promise {
    pub(super) fn of(allocation: &Value) -> serde_json::Result<Self> {
        Ok(Self {
            allocation: Rc::new(Allocation::deserialize(allocation)?),
            json: to_raw_value(allocation)?,
            holders: BTreeSet::new(),
        })
    }
}

#[derive(Default)]
pub(super) struct Claims {
    by_uid: HashMap<Uid, Rc<Claim>>,
    by_name: HashMap<ClaimKey, Uid>,
    /// By claim, or by pod for the claim that its extended resources are going to get.
    pub promises: HashMap<Uid, Promise>,
    /// What the pools count as in use.
    counted: HashMap<Uid, Rc<Allocation>>,
    /// The unfinished pods that may have devices, each with whether it is berth's.
    pub pods: HashMap<Uid, (Arc<Pod>, bool)>,
    named_by: Index<ClaimKey, Uid>,
    /// By pod: the claims that are reserved for it, and those that were made for its extended resources.
    of_pod: Index<Uid, Uid>,
    placed: HashSet<Uid>,
    /// How many of `placed` have each priority.
    priorities: BTreeMap<i32, usize>,
    /// How many times over the planner is trying things without each pod.
    lifted: HashMap<Uid, usize>,
    /// The allocated claims that are reserved for a pod that has gone.
    pub releasing: BTreeSet<Uid>,
    pub is_making_room: bool,
    /// With no controller to release a claim, none is about to be.
    pub is_simulated: bool,
}

pub(super) fn may_have_devices(pod: &Pod) -> bool {
    !pod.spec.resource_claims.is_empty() || !pod.spec.container_requests.is_empty()
}

impl Claims {
    pub(super) fn get(&self, uid: &Uid) -> Option<&Rc<Claim>> {
        self.by_uid.get(uid)
    }

    pub(super) fn named(&self, key: &ClaimKey) -> Option<&Rc<Claim>> {
        self.get(self.by_name.get(key)?)
    }

    pub(super) fn all(&self) -> impl ExactSizeIterator<Item = &Rc<Claim>> {
        self.by_uid.values()
    }

    /// The stored one, or else the promised one.
    pub(super) fn allocation(&self, claim: &Uid) -> Option<&Rc<Allocation>> {
        let stored = self.get(claim).and_then(|it| it.allocation.as_ref());
        stored.or_else(|| Some(&self.promises.get(claim)?.allocation))
    }

    pub(super) fn is_placed(&self, pod: &Uid) -> bool {
        self.placed.contains(pod)
    }

    pub(super) fn has_users_below(&self, priority: i32) -> bool {
        self.priorities.range(..priority).next().is_some()
    }

    /// The pods that name the claim, or that it was made for.
    pub(super) fn pods_of<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = &'a Uid> {
        self.named_by.under(&claim.key()).chain(claim.controller.iter().filter(|_| claim.is_extended))
    }

    pub(super) fn claims_of(&self, pod: &Pod) -> Vec<Rc<Claim>> {
        let named = claims_named_by(pod).filter_map(|key| self.by_name.get(&key));
        let uids: BTreeSet<&Uid> = named.chain(self.of_pod.under(&pod.uid)).collect();
        uids.into_iter().filter_map(|uid| self.get(uid).cloned()).collect()
    }

    /// Whether nothing but these pods has the claim, or is on its way to.
    pub(super) fn is_only_for(&self, claim: &Claim, is_one: impl Fn(&Uid) -> bool) -> bool {
        claim.reserved_for.iter().all(|it| it.pod().is_some_and(&is_one))
            && self.pods_of(claim).all(|pod| !self.is_placed(pod))
    }

    pub(super) fn set(&mut self, uid: &Uid, new: Option<Rc<Claim>>) {
        let old = self.by_uid.remove(uid);
        for (claim, is_there) in
            [(&old, false), (&new, true)].into_iter().filter_map(|(claim, it)| Some((claim.as_ref()?, it)))
        {
            let pods = claim
                .reserved_for
                .iter()
                .filter_map(|it| it.pod())
                .chain(claim.controller.iter().filter(|_| claim.is_extended));
            pods.for_each(|pod| self.of_pod.set(pod, uid.clone(), is_there));
            if is_there {
                self.by_name.insert(claim.key(), uid.clone());
            } else if self.by_name.get(&claim.key()) == Some(uid) {
                self.by_name.remove(&claim.key());
            }
        }
        if new.as_ref().is_none_or(|claim| claim.allocation.is_some()) {
            self.promises.remove(uid);
        }
        self.by_uid.extend(new.map(|claim| (uid.clone(), claim)));
    }

    /// Returns the version that it replaces.
    pub(super) fn set_pod(&mut self, uid: &Uid, new: Option<(Arc<Pod>, bool)>) -> Option<Arc<Pod>> {
        let old = self.pods.remove(uid).map(|(pod, _)| pod);
        old.iter()
            .flat_map(|pod| claims_named_by(pod))
            .for_each(|key| self.named_by.set(&key, uid.clone(), false));
        new.iter()
            .flat_map(|(pod, _)| claims_named_by(pod))
            .for_each(|key| self.named_by.set(&key, uid.clone(), true));
        self.pods.extend(new.map(|new| (uid.clone(), new)));
        old
    }

    pub(super) fn set_placed(&mut self, pod: &Pod, is_placed: bool) {
        let count = self.priorities.entry(pod.priority()).or_default();
        *count = if is_placed { *count + 1 } else { count.saturating_sub(1) };
        if *count == 0 {
            self.priorities.remove(&pod.priority());
        }
        if is_placed {
            self.placed.insert(pod.uid.clone())
        } else {
            self.placed.remove(&pod.uid)
        };
    }

    pub(super) fn set_lifted(&mut self, pod: &Uid, is_lifted: bool) {
        let times = self.lifted.remove(pod).unwrap_or(0);
        let times = if is_lifted { times + 1 } else { times.saturating_sub(1) };
        self.lifted.extend((times > 0).then(|| (pod.clone(), times)));
    }

    /// Whether, in what the planner is trying, all that has the claim has left.
    fn is_given_back(&self, uid: &Uid) -> bool {
        if self.lifted.is_empty() && !self.is_making_room {
            return false;
        }
        let claim = self.get(uid);
        let reserved = claim.into_iter().flat_map(|claim| &claim.reserved_for).map(|it| it.pod());
        let users = claim
            .into_iter()
            .flat_map(|claim| self.pods_of(claim))
            .filter(|pod| self.is_placed(pod) || self.lifted.contains_key(pod));
        let holders = self.promises.get(uid).into_iter().flat_map(|promise| &promise.holders);
        let mut consumers = reserved.chain(users.chain(holders).map(Some)).peekable();
        let is_gone =
            |pod: &Uid| self.is_making_room && self.releasing.contains(uid) && !self.pods.contains_key(pod);
        let has_left = |pod: &Uid| !self.is_placed(pod) && (self.lifted.contains_key(pod) || is_gone(pod));
        consumers.peek().is_some() && consumers.all(|pod| pod.is_some_and(has_left))
    }

    /// Brings the pools up to date with one claim. Returns whether devices came free.
    pub(super) fn recount(&mut self, uid: &Uid, pools: &mut Pools) -> bool {
        let has_gone = |pod: &Uid| !self.pods.contains_key(pod) && !self.is_simulated;
        let stored = self.get(uid).filter(|claim| claim.allocation.is_some());
        if stored.is_some_and(|claim| claim.reserved_for.iter().filter_map(|it| it.pod()).any(has_gone)) {
            self.releasing.insert(uid.clone());
        } else {
            self.releasing.remove(uid);
        }
        let new = self.allocation(uid).filter(|_| !self.is_given_back(uid)).cloned();
        if self.counted.get(uid).map(|it| &it.results) == new.as_ref().map(|it| &it.results) {
            return false;
        }
        let old = self.counted.remove(uid).inspect(|old| pools.count(uid, old, false));
        self.counted.extend(new.inspect(|new| pools.count(uid, new, true)).map(|new| (uid.clone(), new)));
        old.is_some()
    }

    pub(super) fn recount_for(&mut self, pod: &Pod, pools: &mut Pools) {
        let uids = self.claims_of(pod).into_iter().map(|claim| claim.id.uid.clone());
        for uid in uids.chain(self.promises.contains_key(&pod.uid).then(|| pod.uid.clone())) {
            self.recount(&uid, pools);
        }
    }
}
