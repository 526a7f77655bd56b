//! Taking in what the watches report.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Scheduler;
use super::binding::Trigger;
use crate::cache::{Basis, Nomination};
use crate::framework::{Effects, WatchObjects};
use crate::model::{
    ApiKind, Change, Changes, CustomEvent, GangId, Kind, Moment, Object, ObjectId, ObjectRef, Pod, Sweep,
    Uid, WatchEvent,
};
use crate::planner::Status;

/// How long decisions wait for a plugin's kinds once the others are listed. After that, only the pods
/// that need such a kind do.
const LONGEST_WAIT_FOR_KINDS: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Lists {
    under_way: BTreeSet<Kind>,
    /// Set while only the plugins' kinds are awaited.
    pub awaiting_plugins_until: Option<Moment>,
    /// Set when the core's own kinds are first listed.
    patient_until: Option<Moment>,
    /// Pods are many, and their UIDs are enough to delete them.
    pods: Sweep<()>,
    others: BTreeMap<Kind, Sweep<ObjectId>>,
    custom: BTreeMap<&'static ApiKind, Sweep<ObjectRef>>,
}

impl Lists {
    pub(super) fn new(custom: Vec<&'static ApiKind>) -> Self {
        let custom = custom.into_iter().map(|kind| (kind, Sweep::default())).collect();
        Self { under_way: Kind::ALL.into(), custom, ..Self::default() }
    }

    /// A relist means that events were missed, so decisions wait for it as they do for the first list.
    pub(super) fn is_synced(&self) -> bool {
        self.under_way.is_empty() && self.awaiting_plugins_until.is_none()
    }

    fn of(&mut self, kind: Kind) -> &mut Sweep<ObjectId> {
        self.others.entry(kind).or_default()
    }
}

impl Scheduler {
    pub(crate) fn is_synced(&self) -> bool {
        self.lists.is_synced()
    }

    pub(super) fn watched(&mut self, event: WatchEvent) {
        let lists = &mut self.lists;
        match event {
            WatchEvent::ListStarted(kind) => {
                lists.under_way.insert(kind);
                if kind == Kind::Pod { lists.pods.list_started() } else { lists.of(kind).list_started() }
            }
            WatchEvent::ListEnded(kind) => {
                let gone: Vec<ObjectId> = match kind {
                    Kind::Pod => lists.pods.list_ended().iter().map(|(uid, ())| ObjectId::pod(uid)).collect(),
                    _ => lists.of(kind).list_ended().into_iter().map(|(_, id)| id).collect(),
                };
                gone.into_iter().for_each(|id| self.watched(WatchEvent::Deleted(id)));
                if self.lists.under_way.remove(&kind) && self.lists.under_way.is_empty() {
                    self.lists.awaiting_plugins_until = Some(Moment::NEVER);
                    self.check_sync();
                }
            }
            WatchEvent::Applied(Object::Pod(pod)) => {
                lists.pods.applied(&pod.uid, ());
                self.pod_applied(pod);
            }
            WatchEvent::Applied(object) => {
                let id = object.id();
                lists.of(id.kind).applied(object.uid(), id);
                self.cache_applied(object);
            }
            WatchEvent::Deleted(ObjectId { kind: Kind::Pod, uid, .. }) => {
                lists.pods.deleted(&uid);
                self.review_gang_of(&uid);
                self.with_effects(|it, out| {
                    it.caches.watch_pods.iter().for_each(|it| it.borrow_mut().pod_deleted(&uid, out))
                });
                self.vacate(&uid);
            }
            WatchEvent::Deleted(id) => {
                lists.of(id.kind).deleted(&id.uid);
                let change = self.planner.cache.remove(&id);
                self.wake(change);
                if id.kind == Kind::Node {
                    self.recheck_deleted_nodes();
                }
            }
            WatchEvent::Custom(kind, event) => self.custom_watched(kind, &event),
        }
    }

    pub(super) fn check_sync(&mut self) {
        let (lists, planner) = (&mut self.lists, &self.planner);
        if lists.awaiting_plugins_until.is_none() {
            return;
        }
        let now = planner.now();
        let deadline = *lists.patient_until.get_or_insert(now + LONGEST_WAIT_FOR_KINDS);
        let is_awaited = lists.custom.keys().any(|kind| !planner.caches.listings.has_answered(kind));
        lists.awaiting_plugins_until = (is_awaited && now < deadline).then_some(deadline);
        if lists.is_synced() {
            // Lists come in any order, so a pod may have been ranked before its gang was known.
            self.queue.rerank(|profile, pod| planner.run(profile, pod, now).rank());
        }
    }

    fn custom_watched(&mut self, kind: &'static ApiKind, event: &CustomEvent) {
        let Some(sweep) = self.lists.custom.get_mut(kind) else { return };
        for id in sweep.follow(event) {
            self.tell_watchers(kind, |cache, out| cache.set(&id, None, out));
        }
        match event {
            CustomEvent::Applied(object) => {
                self.tell_watchers(kind, |cache, out| cache.set(&object.id, Some(object), out))
            }
            CustomEvent::Deleted(id) => self.tell_watchers(kind, |cache, out| cache.set(id, None, out)),
            _ if self.planner.caches.listings.follow(kind, event) => {
                self.tell_watchers(kind, |cache, out| cache.listing_changed(kind, out));
                self.wake(
                    (!matches!(event, CustomEvent::ListStarted)).then(|| Change::of(Changes::KIND_LISTED)),
                );
            }
            _ => {}
        }
        self.check_sync();
    }

    fn tell_watchers(&mut self, kind: &ApiKind, mut tell: impl FnMut(&mut dyn WatchObjects, &mut Effects)) {
        self.with_effects(|planner, out| {
            let watchers =
                planner.caches.watch_objects.iter().filter(|it| it.borrow().kinds().contains(&kind));
            watchers.for_each(|cache| tell(&mut *cache.borrow_mut(), out));
        });
    }

    fn cache_applied(&mut self, object: Object) {
        let change = self.planner.cache.apply(object);
        let node = change.as_ref().and_then(|change| change.node.as_ref()).map(|(id, _)| *id);
        self.wake(change);
        node.into_iter().for_each(|node| self.recheck_node(node));
    }

    /// For a pod that is gone or finished.
    fn vacate(&mut self, uid: &Uid) {
        self.step(uid, Trigger::Deleted);
        self.forget_pending(uid);
        let change = self.planner.cache.remove(&ObjectId::pod(uid));
        self.wake(change);
    }

    /// A gang at its barrier may be counting on this placed pod.
    fn review_gang_of(&mut self, uid: &Uid) {
        if !self.barriers.is_empty() {
            let placed = self.planner.snapshot().placed(uid);
            self.barriers.review(placed.and_then(|placed| self.planner.caches.gang_id_of(&placed.pod)));
        }
    }

    pub(super) fn forget_pending(&mut self, uid: &Uid) {
        self.queue.remove(uid);
        self.room_hints.remove(uid);
        self.planner.others.forget(uid);
        self.conditions.forget(uid);
        self.drop_nomination(uid);
    }

    fn pod_applied(&mut self, pod: Arc<Pod>) {
        let profile = self.planner.profiles.iter().position(|it| it.name == pod.spec.scheduler_name);
        let profile = profile.or(self.takes_every_pod.then_some(0));
        self.review_gang_of(&pod.uid);
        self.with_effects(|planner, out| {
            planner
                .caches
                .watch_pods
                .iter()
                .for_each(|it| it.borrow_mut().pod_applied(&pod, profile.is_some(), out));
        });
        if let Some(own) = self.planner.profiles.first().filter(|_| profile.is_none()) {
            let now = self.planner.now();
            self.planner.others.see(&pod, &own.name, now);
        }
        if let Some(node) = &pod.node_name {
            self.step(&pod.uid, Trigger::SeenOn(node.clone()));
            self.forget_pending(&pod.uid);
        }
        // A pod that berth has just bound can still be reported without its node.
        let is_bound =
            || self.planner.snapshot().placed(&pod.uid).is_some() && self.bindings.get(&pod.uid).is_none();
        match profile {
            _ if pod.is_finished() => return self.vacate(&pod.uid),
            _ if pod.node_name.is_some() => {}
            Some(_) if is_bound() => {}
            Some(profile) => self.pending_applied(&pod, profile),
            None => self.follow_nomination(&pod, None),
        }
        self.cache_applied(Object::Pod(pod));
    }

    fn pending_applied(&mut self, pod: &Arc<Pod>, profile: usize) {
        // From its first sight on, the leader knows the nomination better than the pod's status does.
        if self.is_standby || self.queue.get(&pod.uid).is_none() {
            let gang = pod.nominated_node.as_ref().and_then(|_| self.planner.caches.gang_id_of(pod));
            self.follow_nomination(pod, gang);
        } else {
            let nominations = self.planner.cache.nominations();
            match nominations.take(&pod.uid).map(|it| Nomination { pod: Arc::clone(pod), ..it }) {
                Some(nomination) if !pod.terminating => nominations.insert(nomination),
                lapsed => self.announce_lapsed(lapsed),
            }
        }
        let mut now = self.planner.now();
        let run = self.planner.run(profile, pod, now);
        let gate = run.gate();
        self.planner.time_stage(
            profile,
            "PreEnqueue",
            gate.map_or(Status::Success, |_| Status::Gated),
            &mut now,
        );
        self.queue.apply(Arc::clone(pod), profile, run.rank(), gate, now);
        self.conditions.pod_changed(pod);
        self.step(&pod.uid, Trigger::Updated(Arc::clone(pod)));
    }

    /// Keeps room where the pod's status says that room is being made for it, and nowhere else.
    fn follow_nomination(&mut self, pod: &Arc<Pod>, gang: Option<GangId>) {
        let standing = pod.nominated_node.as_ref().and_then(|_| self.planner.standing(pod));
        let nominations = self.planner.cache.nominations();
        let earlier = nominations.take(&pod.uid);
        if let Some(node) = pod.nominated_node.clone().filter(|_| !pod.terminating) {
            nominations.insert(Nomination {
                standing,
                ..Nomination::new(Arc::clone(pod), node, Basis::Preemption, gang)
            });
        }
        self.announce_lapsed(earlier);
    }
}
