//! What is known of each IP that is not simply free, and the indexes that spare decisions a scan.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::key::{Key, PodName};
use super::layout::{EntryId, Layout};
use super::ranges::{Ip, IpSet};
use super::resource::{Holder, Record};
use super::work_queue::Lane;
use crate::{Moment, Uid};

/// An IP is free only if it has no record, no claim, no user and no task.
#[derive(Default)]
pub(super) struct Slot {
    pub record: Option<Arc<Record>>,
    pub claim: Option<Box<Claim>>,
    /// The live, bound pods whose annotation names the IP. They protect it even if its record is lost.
    pub users: SmallVec<[Uid; 1]>,
    /// A task is under way. There is never a second, and meanwhile nobody can claim the IP.
    pub is_busy: bool,
    /// It has been decided to free the IP, so it no longer counts when others are weighed.
    pub is_leaving: bool,
    /// The highest version seen. Replies and watch events race, and an older one must not win.
    newest: u64,
    /// Whether a reply has told of a write or a deletion that the watch has yet to show.
    pub is_ahead: bool,
}

impl Slot {
    /// Takes in a version of the record, and returns whether it was news.
    pub(super) fn learn(&mut self, record: Record, is_from_watch: bool) -> bool {
        let version = record.stamp.version();
        let is_news = version.is_none_or(|version| version > self.newest);
        if is_news {
            self.newest = version.unwrap_or_default();
            self.record = Some(Arc::new(record));
            (self.is_ahead, self.is_leaving) = (!is_from_watch, false);
        } else if is_from_watch && version == Some(self.newest) && self.record.is_some() {
            self.is_ahead = false;
        }
        is_news
    }

    /// Takes in the deletion of one object. A later one of the same name is spared.
    pub(super) fn forget(&mut self, object: &str, is_from_watch: bool) {
        let was_known = self.record.take_if(|it| it.stamp.uid == object || it.stamp.uid.is_empty()).is_some();
        if was_known || (is_from_watch && self.record.is_none()) {
            (self.is_ahead, self.is_leaving) = (!is_from_watch, false);
        }
    }

    /// An emptied slot is kept until the next resync, or a reply that the watch has overtaken would pass
    /// for news.
    pub(super) fn unlock(&mut self) {
        self.is_busy = false;
        self.is_ahead |= self.record.is_none() && self.newest > 0;
    }

    /// The record, if berth may change it.
    pub(super) fn managed(&self) -> Option<&Arc<Record>> {
        self.record.as_ref().filter(|record| !record.is_off_limits)
    }

    /// Whom the IP counts for.
    pub(super) fn holder(&self) -> Option<&Holder> {
        self.claim.as_ref().map(|claim| &claim.holder).or(self.managed().map(|record| &record.holder))
    }

    pub(super) fn is_locked(&self) -> bool {
        self.is_busy || self.claim.is_some()
    }

    fn is_taken(&self) -> bool {
        self.record.is_some() || self.is_locked() || !self.users.is_empty()
    }
}

/// How far a claim has come. `claims` draws the way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Planned,
    /// The record names another node, which has to lose the IP first.
    Moving,
    Writing,
    Written,
    Assigning,
    Ready,
    /// Nothing of this claim's was stored.
    Failed,
}

#[derive(Clone)]
pub(super) struct Claim {
    /// With no UID, the IP is being set aside for a pool.
    pub holder: Holder,
    /// The record that the claim replaces.
    pub earlier: Option<Arc<Record>>,
    /// Fixed, so that a write which is sent again can recognise itself.
    pub update_time: Moment,
    pub stage: Stage,
    /// Whether a write has gone unanswered.
    pub is_in_doubt: bool,
    /// Why the pod should stop waiting.
    pub failure: Option<String>,
    pub is_withdrawn: bool,
}

impl Claim {
    pub(super) fn lane(&self) -> Lane {
        if self.is_withdrawn || self.holder.uid.is_none() { Lane::Upkeep } else { Lane::Binding }
    }

    pub(super) fn is_for(&self, pod: &Uid) -> bool {
        self.holder.uid.as_ref() == Some(pod) && !self.is_withdrawn
    }

    /// Whether the record was this pod's already. An earlier leader's Binding may then be on its way,
    /// so there is nothing that can safely be given back.
    pub(super) fn is_inherited(&self) -> bool {
        self.earlier.as_ref().is_some_and(|earlier| earlier.holder.uid == self.holder.uid)
    }
}

/// The IPs of one Deployment or pool, claims included.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Census {
    pub in_use: i64,
    /// Spare IPs that a pod could have, now or once a task has ended.
    pub spare: i64,
    /// Those of either sort that are being freed.
    pub leaving: i64,
    /// The spare IPs that a pod could have now, oldest first.
    pub ready: BTreeMap<EntryId, BTreeSet<(Option<Moment>, Ip)>>,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Index {
    /// For each entry.
    free: Vec<IpSet>,
    by_pod: HashMap<PodName, SmallVec<[Ip; 2]>>,
    /// Under `Key::spares`, and for a Deployment in a pool under `Key::workload` too.
    censuses: HashMap<Key, Census>,
}

#[derive(Default)]
pub(super) struct Book {
    layout: Arc<Layout>,
    slots: BTreeMap<Ip, Slot>,
    index: Index,
}

impl Book {
    pub(super) fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// No slot is touched, so an IP that leaves the configuration and returns is as taken as it was.
    pub(super) fn set_layout(&mut self, layout: Layout) {
        self.layout = Arc::new(layout);
        self.index = self.index_afresh();
    }

    fn index_afresh(&self) -> Index {
        let free = self.layout.entries.iter().map(|entry| IpSet::of(entry.ranges.iter().copied())).collect();
        let mut index = Index { free, ..Index::default() };
        self.slots.iter().for_each(|(ip, slot)| index.count(&self.layout, *ip, slot, 1));
        index
    }

    pub(super) fn slot(&self, ip: Ip) -> Option<&Slot> {
        self.slots.get(&ip)
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = (Ip, &Slot)> {
        self.slots.iter().map(|(ip, slot)| (*ip, slot))
    }

    /// The only way to change a slot, so the indexes always follow.
    pub(super) fn edit<R>(&mut self, ip: Ip, change: impl FnOnce(&mut Slot) -> R) -> R {
        let slot = self.slots.entry(ip).or_default();
        self.index.count(&self.layout, ip, slot, -1);
        let result = change(slot);
        self.index.count(&self.layout, ip, slot, 1);
        if !slot.is_taken() && !slot.is_ahead {
            self.slots.remove(&ip);
        }
        result
    }

    pub(super) fn free(&self, entry: EntryId) -> Option<&IpSet> {
        self.index.free.get(entry)
    }

    pub(super) fn any_free(&self) -> Option<Ip> {
        self.index.free.iter().find_map(IpSet::first)
    }

    /// The IPs under any key that names the pod.
    pub(super) fn of_pod(&self, name: &PodName) -> &[Ip] {
        self.index.by_pod.get(name).map_or(&[], |ips| ips)
    }

    pub(super) fn census(&self, key: &Key) -> &Census {
        static NONE: Census = Census { in_use: 0, spare: 0, leaving: 0, ready: BTreeMap::new() };
        self.index.censuses.get(key).unwrap_or(&NONE)
    }

    /// Whether the IP is among its census's `spare`.
    pub(super) fn counts_as_spare(&self, ip: Ip) -> bool {
        self.slot(ip).is_some_and(|slot| usable_entry(&self.layout, ip, slot).is_some())
    }

    /// How many slots and runs of free IPs it keeps, once it has checked its indexes.
    #[cfg(test)]
    pub(super) fn audit(&self) -> usize {
        assert_eq!(self.index, self.index_afresh());
        self.slots.len() + self.index.free.iter().map(IpSet::runs).sum::<usize>()
    }
}

fn usable_entry(layout: &Layout, ip: Ip, slot: &Slot) -> Option<EntryId> {
    layout.entry_id_of(ip).filter(|_| slot.users.is_empty())
}

impl Index {
    /// Enters a slot, or with a `sign` of -1 takes it out.
    fn count(&mut self, layout: &Layout, ip: Ip, slot: &Slot, sign: i64) {
        if !slot.is_taken() {
            return;
        }
        if let Some(free) = layout.entry_id_of(ip).and_then(|entry| self.free.get_mut(entry)) {
            if sign > 0 { free.remove(ip) } else { free.insert(ip) }
        }
        let Some(Holder { key, .. }) = slot.holder() else { return };
        if let Some(name) = key.pod_name() {
            update(&mut self.by_pod, name, |ips| match ips.binary_search(&ip) {
                Ok(at) => drop(ips.remove(at)),
                Err(at) => ips.insert(at, ip),
            });
        }
        let Some(spares) = key.spares() else { return };
        let leaving = sign * i64::from(slot.is_leaving);
        if spares != *key {
            let in_a_pool = (key.is_of_deployment() && !key.pool.is_empty()).then(|| key.workload());
            for group in in_a_pool.into_iter().chain([spares]) {
                update(&mut self.censuses, group, |census| {
                    census.in_use += sign;
                    census.leaving += leaving;
                });
            }
        } else if let Some(entry) = usable_entry(layout, ip, slot) {
            update(&mut self.censuses, spares, |census| {
                census.spare += sign;
                census.leaving += leaving;
                if let Some(record) = slot.record.as_ref().filter(|_| !slot.is_locked()) {
                    let ready = census.ready.entry(entry).or_default();
                    let item = (record.updated, ip);
                    if sign > 0 {
                        ready.insert(item)
                    } else {
                        ready.remove(&item)
                    };
                    if ready.is_empty() {
                        census.ready.remove(&entry);
                    }
                }
            });
        }
    }
}

/// Changes a value, which is kept only while it differs from the default.
fn update<K: std::hash::Hash + Eq, V: Default + PartialEq>(
    map: &mut HashMap<K, V>,
    key: K,
    change: impl FnOnce(&mut V),
) {
    let mut entry = match map.entry(key) {
        Entry::Occupied(entry) => entry,
        Entry::Vacant(entry) => entry.insert_entry(V::default()),
    };
    change(entry.get_mut());
    if *entry.get() == V::default() {
        entry.remove();
    }
}
