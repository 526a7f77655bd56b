//! Holds a gang's Bindings back until a quorum has finished prebind.
//!
//! Every member passes here, also one that is surplus, since the quorum can be lost while it prepares.

use std::collections::{BTreeMap, BTreeSet};

use super::Scheduler;
use super::binding::Trigger;
use crate::framework::{Gang, GangOutcome};
use crate::model::{GangId, Headcount, Moment, Symbol, Uid};
use crate::planner::Failure;

#[derive(Default)]
struct Barrier {
    /// One for the whole gang, from the reservation of its quorum until the release.
    deadline: Option<Moment>,
    /// Whether an attempt at the quorum has yet to end here. Otherwise the members are surplus.
    is_attempt: bool,
    /// Whether the attempt can spare no member, as that would leave a subgroup short.
    needs_all: bool,
    ready: BTreeSet<Uid>,
    /// The members that have not finished prebind, with their roles.
    preparing: BTreeMap<Uid, Symbol>,
    preparing_count: Headcount,
    /// The latest reason for a member to drop out.
    last_loss: Option<String>,
}

impl Barrier {
    fn members(&self) -> impl Iterator<Item = &Uid> {
        self.ready.iter().chain(self.preparing.keys())
    }
}

#[derive(Default)]
pub(super) struct Barriers {
    open: BTreeMap<GangId, Barrier>,
    to_review: BTreeSet<GangId>,
}

impl Barriers {
    /// Returns the gang's deadline.
    pub(super) fn join(&mut self, uid: &Uid, gang: &Gang, deadline: Option<Moment>) -> Option<Moment> {
        let barrier = self.open.entry(gang.id.clone()).or_default();
        barrier.deadline = barrier.deadline.or(deadline);
        barrier.preparing_count.add(&gang.role, 1);
        barrier.preparing.insert(uid.clone(), gang.role.clone());
        barrier.deadline
    }

    pub(super) fn mark_as_attempt(&mut self, gang: &Gang) {
        if let Some(barrier) = self.open.get_mut(&gang.id) {
            (barrier.is_attempt, barrier.needs_all) = (true, gang.has_subgroups);
        }
    }

    pub(super) fn arrive(&mut self, uid: &Uid, gang: &GangId) {
        let Some(barrier) = self.open.get_mut(gang) else { return };
        if let Some(role) = barrier.preparing.remove(uid) {
            barrier.preparing_count.add(&role, -1);
            barrier.ready.insert(uid.clone());
        }
        self.to_review.insert(gang.clone());
    }

    pub(super) fn leave(&mut self, uid: &Uid, gang: &GangId, why: String) {
        self.arrive(uid, gang);
        if let Some(barrier) = self.open.get_mut(gang) {
            barrier.ready.remove(uid);
            barrier.last_loss = Some(why);
        }
    }

    pub(super) fn review(&mut self, gang: Option<GangId>) {
        self.to_review.extend(gang.filter(|gang| self.open.contains_key(gang)));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}

impl Scheduler {
    /// Releases or undoes the gangs whose barriers have seen a change. Returns whether there were any.
    pub(super) fn review_barriers(&mut self) -> bool {
        let changed = std::mem::take(&mut self.barriers.to_review);
        changed.iter().for_each(|gang| self.review_barrier(gang));
        !changed.is_empty()
    }

    /// The quorum is read afresh: the group, or members that were bound before, may have changed.
    fn review_barrier(&mut self, id: &GangId) {
        let Some(barrier) = self.barriers.open.get(id) else { return };
        let member = barrier.members().find_map(|uid| self.bindings.get(uid));
        let gang = member.and_then(|cycle| self.planner.caches.gang_of(&cycle.reservation.queued.pod));
        let gang = gang.filter(|_| !barrier.needs_all || barrier.last_loss.is_none());
        let Some(mut missing) = gang.map(|gang| gang.missing).filter(Headcount::is_met) else {
            return self.disband(id);
        };
        missing.total += barrier.preparing_count.total;
        missing.roles.iter_mut().for_each(|(role, count)| *count += barrier.preparing_count.of(role));
        if missing.is_met() && (!barrier.needs_all || barrier.preparing.is_empty()) {
            self.release(id, barrier.ready.iter().cloned().collect());
        }
    }

    fn release(&mut self, id: &GangId, ready: Vec<Uid>) {
        // Losing a member puts the barrier up for review again.
        let mut has_lost_one = false;
        for uid in &ready {
            if let Some(failure) = self.bindings.get(uid).and_then(|cycle| self.node_lost(&cycle.reservation))
            {
                self.step(uid, Trigger::TurnedBack(failure));
                has_lost_one = true;
            }
        }
        if has_lost_one {
            return;
        }
        let Some(mut barrier) = self.barriers.open.remove(id) else { return };
        if std::mem::take(&mut barrier.is_attempt) {
            self.tell_outcome(id, GangOutcome::Released);
        }
        if barrier.deadline.take().is_some() {
            barrier.preparing.keys().for_each(|uid| self.step(uid, Trigger::GangReady));
        }
        if !barrier.preparing.is_empty() {
            barrier.ready.clear();
            self.barriers.open.insert(id.clone(), barrier);
        }
        ready.iter().for_each(|uid| self.step(uid, Trigger::GangReady));
    }

    fn disband(&mut self, id: &GangId) {
        let Some(barrier) = self.barriers.open.remove(id) else { return };
        let why = barrier.last_loss.as_deref().unwrap_or("the group or its bound members changed");
        let message = format!("{id} lost its quorum before it was bound: {why}");
        let member = barrier.members().find_map(|uid| self.bindings.get(uid));
        let policy =
            member.and_then(|cycle| self.planner.profiles[cycle.reservation.queued.profile].gang_policy());
        if barrier.is_attempt {
            self.tell_rejected(id, &message, policy.map(|(_, policy)| policy.backoff).unwrap_or_default());
        }
        for uid in barrier.members() {
            self.step(uid, Trigger::TurnedBack(Failure::turned_back(message.clone())));
        }
    }
}
