//! Keeping the ledger up from the watches and from what the core decides, and waking the work that may go on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::ledger::Ledger;
use super::objects::{Object, QUEUES, QUOTAS, name_of};
use super::sleepers::Sort;
use super::status::MOST_WRITES_OUTSTANDING;
use super::tree::ROOT;
use super::work::{Member, QUEUE_NAME, Work, WorkId};
use crate::{
    ApiKind, Attempt, Change, Changes, CustomObject, Effects, FieldError, FollowSnapshot, Moment, ObjectRef,
    Outcome, Pod, Request, Snapshot, Symbol, Task, Tick, Uid, WatchAttempts, WatchObjects, WatchPods,
};

pub(super) const NAME: &str = "Queues";
static NAMESPACES: ApiKind = ApiKind::cluster_wide("", "v1", "Namespace", "namespaces");
/// Pods come and go in bursts, and one review can take in a whole burst.
const BETWEEN_REVIEWS: Duration = Duration::from_millis(250);
const AFTER_A_FAILED_WRITE: Duration = Duration::from_secs(5);

impl WatchObjects for Ledger {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        vec![&QUEUES, &QUOTAS, &NAMESPACES]
    }

    fn set(&mut self, id: &ObjectRef, object: Option<&CustomObject>, out: &mut Effects) {
        #[derive(Deserialize)]
        struct Namespace {
            metadata: serde_json::Value,
        }
        let name = name_of(id);
        self.stale.tree |= if *id.kind == NAMESPACES {
            let read = object.and_then(|it| serde_json::from_str::<Namespace>(&it.json).ok());
            let queue = read
                .as_ref()
                .and_then(|it| it.metadata["annotations"][QUEUE_NAME].as_str())
                .filter(|it| !it.is_empty());
            match queue.map(|queue| (id.uid.clone(), Symbol::new(queue))) {
                Some(new) => self.namespaces.insert(name, new.clone()) != Some(new),
                None => {
                    self.namespaces.get(&name).is_some_and(|it| it.0 == id.uid)
                        && self.namespaces.remove(&name).is_some()
                }
            }
        } else if let Some(new) = object.map(Object::read) {
            let is_news = self.objects.get(&name).is_none_or(|old| old.terms != new.terms);
            self.chores.unwritten.insert(name.clone());
            self.objects.insert(name, new);
            is_news
        } else {
            self.objects.get(&name).is_some_and(|it| it.id == *id) && self.objects.remove(&name).is_some()
        };
        self.plan_settling(out.now);
    }

    fn check(&self, object: &CustomObject) -> Result<(), FieldError> {
        if *object.id.kind == NAMESPACES { Ok(()) } else { Object::read(object).terms.map(drop) }
    }
}

impl WatchPods for Ledger {
    fn pod_applied(&mut self, pod: &Arc<Pod>, _: bool, out: &mut Effects) {
        self.is_simulated = out.is_simulated;
        if pod.is_finished() {
            return self.pod_deleted(&pod.uid, out);
        }
        let gang = || self.peers.gangs()?.borrow().id_of(pod);
        let can_be_queued = self.profiles.contains(&pod.spec.scheduler_name) && !pod.is_fixture;
        self.set_pod(
            pod,
            can_be_queued.then(|| gang().map_or_else(|| WorkId::Pod(pod.uid.clone()), WorkId::Gang)),
        );
        self.plan_settling(out.now);
    }

    fn pod_deleted(&mut self, uid: &Uid, out: &mut Effects) {
        self.remove_pod(uid);
        self.plan_settling(out.now);
    }
}

impl FollowSnapshot for Ledger {
    fn placed(&mut self, pod: &Arc<Pod>, _: &Symbol, is_placed: bool) {
        self.edit_member(&pod.uid, |member| member.is_placed = is_placed);
    }

    fn nominated(&mut self, pod: &Pod, is_nominated: bool) {
        self.edit_member(&pod.uid, |member| member.is_nominated = is_nominated);
    }

    fn evicting(&mut self, pod: &Pod, is_evicting: bool, _: Moment) {
        self.edit_member(&pod.uid, |member| member.is_evicting = is_evicting);
    }

    fn changed(&mut self, change: &Change, now: Moment) {
        let kinds = change.kinds();
        let may_be_devices = kinds.contains(Changes::KIND_LISTED)
            || (kinds.contains(Changes::CUSTOM) && change.object.is_some());
        self.stale.nodes |= may_be_devices
            || kinds.intersects(Changes::ANY_TO_A_NODE)
            || change.node().is_some_and(|node| node.cordoned);
        if may_be_devices {
            self.stale.sizes.append(&mut self.unsized_pods);
        }
        // Placing eligible work turns demand into use, which leaves the shares as they are.
        let moves_shares = |pod: &Pod| self.work_of(&pod.uid).is_none_or(|(_, work)| !work.is_eligible);
        self.stale.shares |= change.pods().any(moves_shares);
        if !kinds.contains(Changes::CUSTOM) || may_be_devices {
            self.plan_settling(now);
        }
    }
}

impl WatchAttempts for Ledger {
    fn attempted(&mut self, pod: &Arc<Pod>, attempt: Attempt, out: &mut Effects) {
        let Some((member, work)) = self.work_of(&pod.uid) else { return };
        let (Some(id), Some(queue), Some(place)) = (member.work.clone(), work.queue, work.place) else {
            return;
        };
        let first = work.waiting.values().next().and_then(|pod| self.members.get(pod));
        let has_moved_on = !member.is_waiting();
        match first.filter(|_| attempt != Attempt::Paused) {
            Some(first) => {
                // If this member has got somewhere, the next is woken just as one whose refusal has ended.
                let is_refused = has_moved_on || self.check(first, work).is_err();
                let gang = if let WorkId::Gang(gang) = &id { Some(gang.clone()) } else { None };
                let sort = Sort { is_refused, spec: first.pod.spec.clone(), gang };
                self.lines[queue].sleepers.insert(&id, sort, place);
            }
            None => self.lines[queue].sleepers.remove(&id),
        }
        self.may_have_borrowers |= has_moved_on
            && (self.stale.shares || self.tree.path(queue).any(|it| self.tree.queues[it].borrows()));
        self.stale.queues.insert(queue);
        if self.members.get(&pod.uid).is_some_and(|it| it.is_nominated) {
            self.wake_reclaimers(queue, out);
        }
        self.settle_queues(out);
        if has_moved_on {
            self.plan_review(out.now);
        }
    }
}

impl Tick for Ledger {
    fn next_timer(&self) -> Option<Moment> {
        self.chores.settling.into_iter().chain(self.chores.review).min()
    }

    fn tick(&mut self, snapshot: &Snapshot, out: &mut Effects) {
        if self.chores.settling.take().is_some() {
            self.refresh(snapshot);
            if !self.stale.moved.is_empty() || std::mem::take(&mut self.chores.was_rebuilt) {
                out.activate.extend(std::mem::take(&mut self.stale.moved));
                // Groups that wait for admission may have it now.
                out.changes.push(Change::for_plugin(NAME));
            }
            if self.tree.has_guarantees() && self.stale.shares {
                let waiting: Vec<usize> = self.with_sleepers().collect();
                self.stale.queues.extend(waiting);
            }
            self.settle_queues(out);
            self.plan_review(out.now);
        }
        if self.chores.review.take_if(|due| *due <= out.now).is_some() {
            // Shares cost time for every queue, and here only sleeping work needs them.
            let waiting: Vec<usize> = self.with_sleepers().collect();
            if !waiting.is_empty() {
                self.refresh_shares(snapshot);
                waiting.into_iter().for_each(|queue| self.wake_reclaimers(queue, out));
            }
            self.write_statuses(out);
        }
    }
}

impl Ledger {
    /// With no queue there is nothing to do.
    pub(super) fn plan_settling(&mut self, now: Moment) {
        if !self.objects.is_empty() || self.stale.tree || !self.stale.moved.is_empty() {
            self.chores.settling.get_or_insert(now);
        }
    }

    pub(super) fn with_sleepers(&self) -> impl Iterator<Item = usize> {
        (ROOT..self.lines.len()).filter(|queue| !self.lines[*queue].sleepers.is_empty())
    }

    fn plan_review(&mut self, now: Moment) {
        self.chores.review.get_or_insert(now + BETWEEN_REVIEWS);
    }

    /// Takes in the changes to the queues' usage, and wakes the work that is no longer refused.
    fn settle_queues(&mut self, out: &mut Effects) {
        let (changed, mut tops) = (std::mem::take(&mut self.stale.queues), BTreeSet::new());
        for queue in changed {
            self.note_past_use(queue, out.now);
            self.chores
                .unwritten
                .extend(self.tree.path(queue).map(|level| self.tree.queues[level].name.clone()));
            // Room under a limit is room for every queue under it.
            let is_limited = |level: &usize| {
                self.tree.has_guarantees() && *level != ROOT
                    || self.tree.queues[*level].terms.capability.iter().next().is_some()
            };
            tops.insert(self.tree.path(queue).filter(is_limited).last().unwrap_or(queue));
        }
        while let Some(queue) = tops.pop_first() {
            tops.extend(&self.tree.queues[queue].children);
            self.wake(queue, out, |ledger, sort, member, work| {
                sort.is_refused && ledger.check(member, work).is_ok()
            });
        }
    }

    fn wake_reclaimers(&mut self, queue: usize, out: &mut Effects) {
        if self.reclaims && self.may_have_borrowers {
            self.wake(queue, out, |ledger, _, member, work| {
                work.is_eligible && ledger.tree.queues[queue].has_share_for(&work.wanted_with(member))
            });
        }
    }

    fn wake(
        &mut self,
        queue: usize,
        out: &mut Effects,
        may_go_on: impl Fn(&Self, &Sort, &Member, &Work) -> bool,
    ) {
        let mut woken = Vec::new();
        for (sort, id) in self.lines[queue].sleepers.firsts() {
            let work = self.works.get(id);
            match work
                .and_then(|work| work.waiting.values().next())
                .and_then(|pod| self.members.get(pod))
                .zip(work)
            {
                Some((member, work)) if !may_go_on(self, sort, member, work) => {}
                first => woken.push((id.clone(), first.map(|(member, _)| member.pod.uid.clone()))),
            }
        }
        for (id, pod) in woken {
            self.lines[queue].sleepers.remove(&id);
            // It no longer waits, so the next of its sort has to be looked at in its place.
            self.stale.queues.extend(pod.is_none().then_some(queue));
            self.chores.settling = self.chores.settling.or(pod.is_none().then_some(out.now));
            out.activate.extend(pod);
        }
    }

    fn write_statuses(&mut self, out: &mut Effects) {
        let mut busy = Vec::new();
        while self.chores.writing.len() < MOST_WRITES_OUTSTANDING
            && let Some(name) = self.chores.unwritten.pop_first()
        {
            if self.chores.writing.contains(&name) {
                busy.push(name);
            } else if let Some((path, patch)) = self.status_patch(&name, out) {
                self.chores.writing.insert(name.clone());
                out.status_writes.push(Task::with_outcome(|io| async move {
                    let error = io.send(Request::merge_patch(path, patch.to_string())).await.err();
                    Outcome::update(move |ledger: &mut Self, out| {
                        ledger.status_written(name, error.map(|it| it.to_string()), out)
                    })
                }));
            }
        }
        self.chores.unwritten.extend(busy);
    }

    fn status_written(&mut self, name: Symbol, error: Option<String>, out: &mut Effects) {
        self.chores.writing.remove(&name);
        if let Some(error) = error {
            tracing::warn!(queue = name.as_str(), error, "cannot write the status");
            self.chores.unwritten.insert(name);
            self.chores.review = Some(out.now + AFTER_A_FAILED_WRITE);
        } else if !self.chores.unwritten.is_empty() {
            self.plan_review(out.now);
        }
    }
}
