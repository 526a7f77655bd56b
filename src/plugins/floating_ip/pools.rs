//! Setting IPs aside for pools that pre-allocate.

use std::collections::BTreeMap;

use compact_str::CompactString;
use tokio::sync::oneshot;

use super::key::{Key, check_pool_name};
use super::ledger::Ipam;
use super::ranges::Ip;
use super::resource::{Holder, Policy, Pool};
use crate::model::{Moment, Uid};

/// A large pool is filled in batches, so that it takes memory only as fast as records are written.
const BATCH: usize = 64;

/// How many records the pool ended with.
type Filled = Result<i64, String>;

#[derive(Default)]
struct Fill {
    size: i64,
    under_way: usize,
    failure: Option<String>,
    waiting: Vec<oneshot::Sender<Filled>>,
}

#[derive(Default)]
pub(super) struct Pools {
    objects: BTreeMap<CompactString, (Uid, Pool)>,
    fills: BTreeMap<CompactString, Fill>,
    pub is_due: bool,
}

impl Pools {
    pub(super) fn get(&self, name: &str) -> Option<Pool> {
        self.objects.get(name).map(|(_, pool)| *pool)
    }

    pub(super) fn applied(&mut self, name: &str, uid: &Uid, pool: Pool) {
        self.objects.insert(name.into(), (uid.clone(), pool));
        self.resize(name, if pool.pre_allocates { pool.size } else { 0 });
    }

    pub(super) fn deleted(&mut self, name: &str, uid: &Uid) {
        if self.objects.get(name).is_some_and(|(known, _)| known == uid) {
            self.objects.remove(name);
            self.resize(name, 0);
        }
    }

    /// A caller that waits has named a size, which may be newer than the watch's.
    fn resize(&mut self, name: &str, size: i64) {
        let fill = self.fills.entry(name.into()).or_default();
        if fill.waiting.iter().all(oneshot::Sender::is_closed) {
            fill.size = size;
        }
        self.fills.retain(|other, fill| {
            other != name || fill.size > 0 || fill.under_way > 0 || !fill.waiting.is_empty()
        });
        self.is_due = true;
    }

    pub(super) fn top_up_all(&mut self) {
        for (name, (_, pool)) in self.objects.iter().filter(|(_, (_, pool))| pool.pre_allocates) {
            self.fills.entry(name.clone()).or_insert_with(|| Fill { size: pool.size, ..Fill::default() });
            self.is_due = true;
        }
    }

    pub(super) fn fill(&mut self, name: &str, size: i64) -> oneshot::Receiver<Filled> {
        let (reply, answer) = oneshot::channel();
        let fill = self.fills.entry(name.into()).or_default();
        fill.size = size;
        fill.waiting.retain(|waiting| !waiting.is_closed());
        fill.waiting.push(reply);
        self.is_due = true;
        answer
    }
}

impl Ipam {
    pub(super) fn fill_pools(&mut self, now: Moment) {
        self.pools.is_due = false;
        let mut fills = std::mem::take(&mut self.pools.fills);
        fills.retain(|name, fill| {
            let holder = Holder { key: Key::of_pool(name), policy: Policy::Never, ..Holder::default() };
            let records =
                |ipam: &Self| ipam.book.census(&holder.key).in_use + ipam.book.census(&holder.key).parked;
            fill.failure = fill.failure.take().or(check_pool_name(name).err());
            while fill.failure.is_none()
                && fill.under_way < BATCH
                && records(self) < fill.size
                && let Some(ip) = self.book.any_free()
            {
                self.set_aside(ip, holder.clone(), now);
                fill.under_way += 1;
            }
            if fill.under_way == 0 {
                let filled = fill.failure.take().map_or(Ok(records(self)), Err);
                if let Err(error) = &filled {
                    tracing::warn!(pool = name.as_str(), error, "cannot pre-allocate IPs");
                }
                fill.waiting.drain(..).for_each(|waiting| drop(waiting.send(filled.clone())));
            }
            fill.under_way > 0
        });
        self.pools.fills = fills;
    }

    /// A failure ends the fill until the next resync, unless it was only that someone else had the IP.
    pub(super) fn one_set_aside(&mut self, pool: &str, ip: Ip, failure: Option<String>) {
        let is_taken = self.book.slot(ip).is_some_and(|slot| slot.record.is_some());
        if let Some(fill) = self.pools.fills.get_mut(pool) {
            fill.under_way = fill.under_way.saturating_sub(1);
            fill.failure = fill.failure.take().or(failure.filter(|_| !is_taken));
            self.pools.is_due = true;
        }
    }
}
