//! Taking in what the watches report.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::Scheduler;
use crate::model::{Kind, Object, ObjectId, Pod, Uid, WatchEvent};

/// The lists that have yet to finish, each with the objects that it has shown so far.
pub(super) struct Lists(BTreeMap<Kind, HashSet<Uid>>);

impl Default for Lists {
    fn default() -> Self {
        Self(Kind::ALL.into_iter().map(|kind| (kind, HashSet::default())).collect())
    }
}

impl Lists {
    /// A relist means that events were missed, so decisions wait for it as they do for the first list.
    pub(super) fn are_complete(&self) -> bool {
        self.0.is_empty()
    }
}

impl Scheduler {
    pub(super) fn watched(&mut self, event: WatchEvent) {
        match event {
            WatchEvent::ListStarted(kind) => drop(self.lists.0.insert(kind, HashSet::default())),
            WatchEvent::ListEnded(kind) => self.sweep(kind),
            WatchEvent::Deleted(id) => self.removed(&id),
            WatchEvent::Applied(object) => {
                if !self.lists.are_complete() {
                    let id = object.id();
                    if let Some(seen) = self.lists.0.get_mut(&id.kind) {
                        seen.insert(id.uid);
                    }
                }
                match object {
                    Object::Pod(pod) => self.pod_applied(pod),
                    other => self.cache_applied(other),
                }
            }
        }
    }

    fn sweep(&mut self, kind: Kind) {
        let Some(seen) = self.lists.0.remove(&kind) else { return };
        let mut known = self.world.cache.ids(kind);
        if kind == Kind::Pod {
            known.extend(self.queue.uids().map(ObjectId::pod));
        }
        known.retain(|id| !seen.contains(&id.uid));
        // In a fixed order, so that a seed replays exactly.
        known.sort();
        known.iter().for_each(|id| self.removed(id));
    }

    fn cache_applied(&mut self, object: Object) {
        let change = self.world.cache.apply(object);
        self.wake(change);
    }

    fn removed(&mut self, id: &ObjectId) {
        if id.kind == Kind::Pod {
            self.forget_pending(&id.uid);
        }
        let change = self.world.cache.remove(id);
        self.wake(change);
    }

    pub(super) fn forget_pending(&mut self, uid: &Uid) {
        self.unreserve(uid);
        self.queue.remove(uid);
        self.notices.forget(uid);
    }

    fn pod_applied(&mut self, pod: Arc<Pod>) {
        if pod.node_name.is_some() {
            self.seen_bound(&pod);
        }
        if pod.finished {
            return self.removed(&ObjectId::pod(&pod.uid));
        }
        // A pod that berth has just bound can still be reported without its node.
        let is_placed = self.world.cache.snapshot().placed(&pod.uid).is_some();
        if pod.node_name.is_none() && (!is_placed || self.attempts.contains_key(&pod.uid)) {
            self.pending_applied(&pod);
        }
        self.cache_applied(Object::Pod(pod));
    }

    fn pending_applied(&mut self, pod: &Arc<Pod>) {
        let Some(profile) =
            self.world.profiles.iter().position(|profile| profile.name == pod.spec.scheduler_name)
        else {
            return;
        };
        let run = self.world.run(profile, pod);
        self.queue.apply(Arc::clone(pod), profile, run.rank(), run.is_gated(), self.clock.now());
        self.notices.pod_changed(pod);
        self.attempted_pod_changed(pod);
    }
}
