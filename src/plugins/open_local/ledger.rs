//! The plugin's state, kept up from the watches and from the cache.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::books::{Books, Charge};
use super::holds::Hold;
use super::notices::Notices;
use super::resources::{NODE_STORAGE, SNAPSHOT_CLASSES, SNAPSHOTS, VolumeSnapshot, is_read_only_class};
use crate::cache::{Observer, Snapshot};
use crate::framework::{Effects, Ledger, Listings};
use crate::metrics::Samples;
use crate::model::{ApiKind, Change, Changes, CustomObject, Moment, NodeId, ObjectRef, Pod, Symbol, Uid};
use crate::plugins::storage::{CLAIMS, ClaimKey, Index, Storage, Table, VOLUMES, Writer, Writes};

/// Also paces the retries of a withdrawal that is refused.
const CHORE_DELAY: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Chore {
    Review(ClaimKey),
    Withdraw(Uid),
}

#[derive(Default)]
pub(super) struct Chores {
    planned: BTreeSet<Chore>,
    due: Option<Moment>,
}

impl Chores {
    pub(super) fn plan(&mut self, chore: Chore, now: Moment) {
        self.planned.insert(chore);
        self.due.get_or_insert(now + CHORE_DELAY);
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
    pub notices: Notices,
    pub writes: Writes,
    /// The pods whose prebind waits for some patch to settle.
    pub blocked: BTreeSet<Uid>,
    pub chores: Chores,
}

impl Pools {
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
    fn chores_due(&self) -> Option<Moment> {
        let is_listed = |kind| self.storage.borrow().listings.is_listed(kind);
        self.chores.due.filter(|_| is_listed(&CLAIMS) && is_listed(&VOLUMES))
    }
}

impl Ledger for Pools {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        vec![&NODE_STORAGE, &SNAPSHOTS, &SNAPSHOT_CLASSES, &CLAIMS, &VOLUMES]
    }

    fn list_started(&mut self, kind: &'static ApiKind) {
        self.listings.started(kind);
    }

    fn availability(&mut self, kind: &'static ApiKind, listed: Result<(), &str>, _: &mut Effects) {
        self.listings.ended(kind, listed);
    }

    fn applied(&mut self, object: &CustomObject, out: &mut Effects) {
        self.set(&object.id, Some(object), out);
    }

    fn deleted(&mut self, id: &ObjectRef, out: &mut Effects) {
        self.set(id, None, out);
    }

    fn pod_seen(&mut self, pod: &Arc<Pod>, is_ours: bool, out: &mut Effects) {
        if !pod.volumes.is_empty() {
            self.writes.seen(&pod.uid, Some(&pod.resource_version));
            let claims = self.notices.see(pod, is_ours, self.writes.is_pending(&pod.uid));
            self.pod_changed(&pod.uid, pod.node_name.is_none(), claims, out);
        }
    }

    fn pod_gone(&mut self, uid: &Uid, out: &mut Effects) {
        if let Some(notice) = self.notices.remove(uid) {
            self.writes.seen(uid, None);
            self.pod_changed(uid, false, notice.claims().cloned().collect(), out);
        }
    }

    fn pods(&self) -> Vec<Uid> {
        self.notices.pods()
    }

    fn next_timer(&self) -> Option<Moment> {
        self.chores_due().into_iter().chain(self.writes.next_timer()).min()
    }

    fn tick(&mut self, _: &Snapshot, out: &mut Effects) {
        if self.chores_due().is_some_and(|due| due <= out.now) {
            let storage = Rc::clone(&self.storage);
            for chore in std::mem::take(&mut self.chores).planned {
                match chore {
                    Chore::Review(claim) => self.review_claim(&claim, &storage.borrow(), out.now),
                    Chore::Withdraw(pod) => self.withdraw_stale_entries(&pod, &storage.borrow(), out.now),
                }
            }
            self.announce(false, out);
        }
        self.writes.tick::<Self>(out);
    }

    fn pools(&self) -> Vec<crate::answers::Pool> {
        self.for_the_overview()
    }

    fn sample(&self, samples: &mut Samples) {
        self.sample_gauges(&self.storage.borrow(), samples);
    }
}

impl Writer for Pools {
    fn writes(&mut self) -> &mut Writes {
        &mut self.writes
    }

    fn refused(&mut self, object: &Uid, out: &mut Effects) {
        self.notices.unsend(object);
        self.chores.plan(Chore::Withdraw(object.clone()), out.now);
        self.unblock(out);
    }
}

impl Observer for Pools {
    fn pod_counted(&mut self, pod: &Arc<Pod>, node: &Symbol, sign: i64) {
        self.books.count_pod(pod, node, sign);
    }

    fn node_identified(&mut self, name: &Symbol, id: Option<NodeId>) {
        self.books.identify(name, id);
    }
}
