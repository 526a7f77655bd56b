//! The plugin's state, kept up from the watches and the snapshot. `holds` does the accounts.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::annotations::Annotations;
use super::books::{Books, Charge};
use super::resources::{NODE_STORAGE, SNAPSHOT_CLASSES, SNAPSHOTS, VolumeSnapshot, is_read_only_class};
use crate::storage::{CLAIMS, ClaimKey, Index, Storage, VOLUMES, Writer, Writes};
use crate::{
    ApiKind, Change, Changes, CustomObject, Effects, FieldError, FollowSnapshot, Hooks, Listings, Moment,
    NodeId, ObjectRef, PluginCache, Pod, Setup, Snapshot, Symbol, Table, Tick, Uid, WatchObjects, WatchPods,
};

impl Pools {
    fn announce(&mut self, is_news: bool, out: &mut Effects) {
        out.changes.extend((self.books.take_news() || is_news).then(|| Change::of(Changes::STORAGE)));
    }

    fn unblock(&mut self, out: &mut Effects) {
        out.activate.extend(std::mem::take(&mut self.blocked));
    }

    fn pod_changed(&mut self, pod: &Uid, is_pending: bool, claims: Vec<ClaimKey>, out: &mut Effects) {
        let storage = Rc::clone(&self.storage);
        if !is_pending {
            self.leave(pod, &storage.borrow(), out.now);
        }
        claims.iter().for_each(|claim| self.review_claim(claim, &storage.borrow(), out.now));
        if !claims.is_empty() || self.blocked.contains(pod) {
            self.unblock(out);
        }
        self.announce(false, out);
    }

    /// An entry can be judged stale only by claims and volumes that are up to date.
    fn work_due(&self) -> Option<Moment> {
        let is_listed = |kind| self.listings.is_listed(kind);
        self.work_queue.due.filter(|_| is_listed(&CLAIMS) && is_listed(&VOLUMES))
    }
}

impl PluginCache for Pools {
    fn new(setup: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self { storage: setup.cache()?, listings: setup.listings(), ..Self::default() })
    }

    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.watch_objects().watch_pods().follow_snapshot().tick().report()
    }
}

impl WatchObjects for Pools {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        vec![&NODE_STORAGE, &SNAPSHOTS, &SNAPSHOT_CLASSES, &CLAIMS, &VOLUMES]
    }

    fn set(&mut self, id: &ObjectRef, object: Option<&CustomObject>, out: &mut Effects) {
        let storage = Rc::clone(&self.storage);
        let mut is_news = false;
        match id.kind {
            kind if *kind == CLAIMS => self.review_claim(&ClaimKey::of(id), &storage.borrow(), out.now),
            kind if *kind == VOLUMES => {
                self.review_volume(&id.name, &storage.borrow(), out.now);
                if self.writes.seen(&id.uid, object.map(|object| &object.resource_version)) {
                    self.unblock(out);
                }
            }
            kind if *kind == NODE_STORAGE => is_news = self.books.set_offer(id, object),
            kind if *kind == SNAPSHOTS => {
                is_news = self.snapshots.update(ClaimKey::of(id), id, object, VolumeSnapshot::read)
            }
            _ => is_news = self.read_only_classes.update(id.name.clone(), id, object, is_read_only_class),
        }
        self.announce(is_news, out);
    }
}

impl WatchPods for Pools {
    fn pod_applied(&mut self, pod: &Arc<Pod>, is_ours: bool, out: &mut Effects) {
        if !pod.volumes.is_empty() {
            self.writes.seen(&pod.uid, Some(&pod.resource_version));
            let claims = self.annotations.see(pod, is_ours, self.writes.is_pending(&pod.uid));
            self.pod_changed(&pod.uid, pod.node_name.is_none(), claims, out);
        }
    }

    fn pod_deleted(&mut self, uid: &Uid, out: &mut Effects) {
        if let Some(annotation) = self.annotations.remove(uid) {
            self.writes.seen(uid, None);
            self.pod_changed(uid, false, annotation.claims().cloned().collect(), out);
        }
    }
}

impl Tick for Pools {
    fn next_timer(&self) -> Option<Moment> {
        self.work_due().into_iter().chain(self.writes.next_timer()).min()
    }

    fn tick(&mut self, _: &Snapshot, out: &mut Effects) {
        if self.work_due().is_some_and(|due| due <= out.now) {
            let storage = Rc::clone(&self.storage);
            for work in std::mem::take(&mut self.work_queue).planned {
                match work {
                    Work::Review(claim) => self.review_claim(&claim, &storage.borrow(), out.now),
                    Work::Withdraw(pod) => self.withdraw_stale_entries(&pod, &storage.borrow(), out.now),
                }
            }
            self.announce(false, out);
        }
        self.writes.tick::<Self>(out);
    }
}

impl Writer for Pools {
    fn writes(&mut self) -> &mut Writes {
        &mut self.writes
    }

    fn refused(&mut self, object: &Uid, out: &mut Effects) {
        self.annotations.unsend(object);
        self.work_queue.plan(Work::Withdraw(object.clone()), out.now);
        self.unblock(out);
    }
}

impl FollowSnapshot for Pools {
    fn placed(&mut self, pod: &Arc<Pod>, node: &Symbol, is_placed: bool) {
        if !pod.volumes.is_empty() {
            self.books.count_pod(pod, node, is_placed);
        }
    }

    fn node_identified(&mut self, name: &Symbol, id: Option<NodeId>) {
        self.books.identify(name, id);
    }
}

/// Also spaces out the retries of a withdrawal that is refused.
const WORK_DELAY: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Work {
    Review(ClaimKey),
    Withdraw(Uid),
}

#[derive(Default)]
pub(super) struct WorkQueue {
    pub planned: BTreeSet<Work>,
    pub due: Option<Moment>,
}

impl WorkQueue {
    pub(super) fn plan(&mut self, work: Work, now: Moment) {
        self.planned.insert(work);
        self.due.get_or_insert(now + WORK_DELAY);
    }
}

#[derive(Default)]
pub(super) struct Pools {
    /// It hears of each event first.
    pub storage: Rc<RefCell<Storage>>,
    pub listings: Listings,
    pub books: Books,
    pub snapshots: Table<ClaimKey, VolumeSnapshot>,
    pub read_only_classes: Table<Symbol, bool>,
    /// By PersistentVolume.
    pub counted: HashMap<Symbol, Charge>,
    /// Each volume's `claimRef` as last seen, so that its claim is reviewed when it goes.
    pub claim_by_volume: HashMap<Symbol, ClaimKey>,
    /// By claim.
    pub holds: HashMap<Uid, Hold>,
    pub holds_by_name: Index<ClaimKey, Uid>,
    pub holds_by_pod: Index<Uid, Uid>,
    pub annotations: Annotations,
    pub writes: Writes,
    /// The pods whose prebind waits for some patch to settle.
    pub blocked: BTreeSet<Uid>,
    pub work_queue: WorkQueue,
}

pub(super) struct Hold {
    pub claim: ObjectRef,
    pub charge: Charge,
    /// The pods whose attempts rely on it.
    pub holders: BTreeSet<Uid>,
    /// The driver may have been told of it, so it can outlast those attempts.
    pub is_published: bool,
}
