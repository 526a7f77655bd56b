//! Taking in what the watches report.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::Scheduler;
use super::observe::Status;
use crate::cache::Nomination;
use crate::model::{Kind, Moment, Object, ObjectId, Pod, Uid, WatchEvent};

pub(super) struct Lists {
    /// The lists that have yet to finish, each with the objects that it has shown so far.
    under_way: BTreeMap<Kind, HashSet<Uid>>,
    /// Set while only the plugins' own kinds are awaited.
    awaiting_plugins_until: Option<Moment>,
}

impl Default for Lists {
    fn default() -> Self {
        Self {
            under_way: Kind::ALL.into_iter().map(|kind| (kind, HashSet::default())).collect(),
            awaiting_plugins_until: None,
        }
    }
}

impl Lists {
    /// A relist means that events were missed, so decisions wait for it as they do for the first list.
    pub(super) fn is_synced(&self) -> bool {
        self.under_way.is_empty() && self.awaiting_plugins_until.is_none()
    }

    pub(super) fn next_timer(&self) -> Option<Moment> {
        self.awaiting_plugins_until
    }
}

impl Scheduler {
    pub(super) fn watched(&mut self, event: WatchEvent) {
        match event {
            WatchEvent::ListStarted(kind) => drop(self.lists.under_way.insert(kind, HashSet::default())),
            WatchEvent::ListEnded(kind) => self.sweep(kind),
            WatchEvent::Deleted(id) => self.removed(&id),
            WatchEvent::Applied(object) => {
                if !self.lists.under_way.is_empty() {
                    let id = object.id();
                    if let Some(seen) = self.lists.under_way.get_mut(&id.kind) {
                        seen.insert(id.uid);
                    }
                }
                match object {
                    Object::Pod(pod) => self.pod_applied(pod),
                    other => self.cache_applied(other),
                }
            }
            WatchEvent::Custom(kind, event) => {
                self.custom_watched(kind, event);
                self.check_sync();
            }
        }
    }

    fn sweep(&mut self, kind: Kind) {
        let Some(seen) = self.lists.under_way.remove(&kind) else { return };
        let mut known = self.world.cache.ids(kind);
        if kind == Kind::Pod {
            let remembered: Vec<Uid> =
                self.world.ledgers.all.iter().flat_map(|ledger| ledger.borrow().pods()).collect();
            let nominations = self.world.cache.snapshot().nominations().by_node();
            let nominees = nominations.flat_map(|(_, on_node)| on_node).map(|it| &it.pod.uid);
            known.extend(
                self.queue
                    .uids()
                    .chain(&remembered)
                    .chain(self.others.uids())
                    .chain(nominees)
                    .filter(|uid| !seen.contains(*uid))
                    .map(ObjectId::pod),
            );
        }
        known.retain(|id| !seen.contains(&id.uid));
        // In a fixed order, so that a seed replays exactly.
        known.sort();
        known.iter().for_each(|id| self.removed(id));
        if self.lists.under_way.is_empty() {
            self.lists.awaiting_plugins_until = Some(Moment::NEVER);
            self.check_sync();
        }
    }

    pub(super) fn check_sync(&mut self) {
        if self.lists.awaiting_plugins_until.is_none() {
            return;
        }
        self.lists.awaiting_plugins_until = self.custom_kinds.awaited_until(self.world.clock.now());
        if self.lists.is_synced() {
            // Lists come in any order, so a pod may have been ranked before its gang was known.
            let (world, now) = (&self.world, self.world.clock.now());
            self.queue.rerank(|profile, pod| world.run_at(now, profile, pod).rank());
        }
    }

    fn cache_applied(&mut self, object: Object) {
        let change = self.world.cache.apply(object);
        let node = change.as_ref().and_then(|change| change.node.as_ref()).map(|(id, _)| *id);
        self.wake(change);
        if let Some(node) = node {
            self.recheck_node(node);
        }
    }

    fn removed(&mut self, id: &ObjectId) {
        if id.kind == Kind::Pod {
            self.review_gang_of(&id.uid);
            self.tell_ledgers(|ledger, effects| ledger.pod_gone(&id.uid, effects));
        }
        self.vacate(id);
        if id.kind == Kind::Node {
            self.call_off_attempts_on_deleted_nodes();
        }
    }

    fn vacate(&mut self, id: &ObjectId) {
        if id.kind == Kind::Pod {
            self.forget_pending(&id.uid);
        }
        let change = self.world.cache.remove(id);
        self.wake(change);
    }

    /// A gang at its barrier may be counting on this placed pod.
    fn review_gang_of(&mut self, uid: &Uid) {
        if !self.barriers.is_empty() {
            let placed = self.world.cache.snapshot().placed(uid);
            self.barriers.review(placed.and_then(|placed| self.world.ledgers.gang_id_of(&placed.pod)));
        }
    }

    pub(super) fn forget_pending(&mut self, uid: &Uid) {
        self.abandon(uid);
        self.queue.remove(uid);
        self.others.forget(uid);
        self.notices.forget(uid);
        self.drop_nomination(uid);
    }

    fn pod_applied(&mut self, pod: Arc<Pod>) {
        let profile = self.world.profiles.iter().position(|profile| profile.name == pod.spec.scheduler_name);
        self.review_gang_of(&pod.uid);
        self.tell_ledgers(|ledger, effects| ledger.pod_seen(&pod, profile.is_some(), effects));
        if let Some(own) = self.world.profiles.first().filter(|_| profile.is_none()) {
            self.others.see(&pod, &own.name, self.world.clock.now());
        }
        if pod.node_name.is_some() {
            self.seen_bound(&pod);
        }
        if pod.is_finished() {
            return self.vacate(&ObjectId::pod(&pod.uid));
        }
        // A pod that berth has just bound can still be reported without its node.
        let is_placed = self.world.cache.snapshot().placed(&pod.uid).is_some();
        if let Some(profile) = profile
            && pod.node_name.is_none()
            && (!is_placed || self.attempts.contains_key(&pod.uid))
        {
            self.pending_applied(&pod, profile);
        } else if profile.is_none() && pod.node_name.is_none() {
            self.follow_nomination(&pod, None);
        }
        self.cache_applied(Object::Pod(pod));
    }

    fn pending_applied(&mut self, pod: &Arc<Pod>, profile: usize) {
        // From its first sight on, the leader knows the nomination better than the pod's status does.
        if self.is_standby || self.queue.get(&pod.uid).is_none() {
            let gang = pod.nominated_node.as_ref().and_then(|_| self.world.ledgers.gang_id_of(pod));
            self.follow_nomination(pod, gang);
        } else {
            let nominations = self.world.cache.nominations();
            match nominations.take(&pod.uid).map(|it| Nomination { pod: Arc::clone(pod), ..it }) {
                Some(nomination) if !pod.terminating => nominations.insert(nomination),
                lapsed => self.announce_lapsed(lapsed),
            }
        }
        let (mut stopwatch, run) = (self.stopwatch(profile), self.world.run(profile, pod));
        let gate = run.gate();
        stopwatch.lap("PreEnqueue", if gate.is_some() { Status::Gated } else { Status::Success });
        self.queue.apply(Arc::clone(pod), profile, run.rank(), gate, run.now);
        self.notices.pod_changed(pod);
        self.attempted_pod_changed(pod);
    }
}
