//! The Pool objects, and how far those that pre-allocate are filled.

use std::collections::BTreeMap;

use compact_str::CompactString;
use tokio::sync::oneshot;

use super::resource::Pool;
use crate::Uid;

/// How many records the pool ended with.
type Filled = Result<i64, String>;

#[derive(Default)]
pub(super) struct Fill {
    pub size: i64,
    pub under_way: usize,
    pub failure: Option<String>,
    pub waiting: Vec<oneshot::Sender<Filled>>,
}

#[derive(Default)]
pub(super) struct Pools {
    objects: BTreeMap<CompactString, (Uid, Pool)>,
    pub fills: BTreeMap<CompactString, Fill>,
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
