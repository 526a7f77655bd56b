//! What a watch has delivered, kept so that it can be compared with the API server.

#[cfg(test)]
mod tests;

use std::future::ready;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::collection::{Collection, Detail, Paging};
use super::reply::{Identity, ReadError};
use crate::metrics::Metrics;

const POLL: Duration = Duration::from_millis(10);

/// A new leader lists a kind afresh rather than wait longer than this for its watch.
const CATCH_UP_GRACE: Duration = Duration::from_secs(1);

/// Longer than a dead link takes to be noticed and replaced, so that only a lost change is drift.
const DRIFT_GRACE: Duration = Duration::from_secs(45);
const SHORTEST_REST: Duration = Duration::from_secs(120);
/// In a large cluster, comparing takes no more than this share of the time.
const REST_PER_WORK: u32 = 100;

/// One state of one object: a hash of its UID, and its resource version.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    object: u64,
    version: u64,
}

impl Stamp {
    pub(super) fn new(uid: &str, version: &str) -> Self {
        Self { object: FixedState::default().hash_one(uid), version: version.parse().unwrap_or(0) }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Delivery {
    ListStarted,
    ListEnded,
    /// The list or the watch failed. A list then starts again, after a pause.
    Failed,
    Applied(Stamp),
    Deleted(Stamp),
}

#[derive(Default)]
struct State {
    /// The latest list holds every change made before this. `None` while the next has yet to begin.
    list_began: Option<Instant>,
    is_listed: bool,
    versions: HashMap<u64, u64>,
    /// Kept only while a comparison is under way.
    deleted: HashMap<u64, u64>,
}

enum Lag {
    Unseen(Stamp),
    StillHeld(Stamp),
}

impl State {
    fn has(&self, lag: &Lag) -> bool {
        match lag {
            Lag::Unseen(Stamp { object, version }) => {
                self.versions.get(object).max(self.deleted.get(object)) < Some(version)
            }
            Lag::StillHeld(Stamp { object, version }) => self.versions.get(object) == Some(version),
        }
    }
}

pub(crate) struct Mirror {
    pub(super) collection: Collection,
    state: Mutex<State>,
    /// Each comparison under way holds a clone.
    comparing: Arc<()>,
    pub(super) relist: Notify,
}

impl Mirror {
    pub(super) fn new(collection: Collection) -> Arc<Self> {
        let (state, comparing, relist) = Default::default();
        Arc::new(Self { collection, state, comparing, relist })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn record(&self, delivery: Delivery) {
        let mut state = self.state();
        match delivery {
            Delivery::ListStarted => *state = State { list_began: Some(Instant::now()), ..State::default() },
            Delivery::Failed if !state.is_listed => state.list_began = None,
            Delivery::Failed => {}
            Delivery::ListEnded => state.is_listed = true,
            Delivery::Applied(stamp) => drop(state.versions.insert(stamp.object, stamp.version)),
            Delivery::Deleted(stamp) => {
                state.versions.remove(&stamp.object);
                if Arc::strong_count(&self.comparing) > 1 {
                    state.deleted.insert(stamp.object, stamp.version);
                } else {
                    state.deleted = HashMap::default();
                }
            }
        }
    }

    /// Returns once the core has been sent every change made before `since`, or has been told that a
    /// list is under way which will hold them.
    pub(crate) async fn catch_up(&self, since: Instant) {
        let is_fresh = || self.state().list_began.is_none_or(|began| began >= since);
        if is_fresh() {
            return;
        }
        if self.state().is_listed {
            match self.compare(CATCH_UP_GRACE).await {
                Ok(0) => return,
                _ => tracing::info!(resource = self.collection.kind.resource(), "listing afresh to catch up"),
            }
        }
        self.relist.notify_one();
        while !is_fresh() {
            sleep(POLL).await;
        }
    }

    /// Compares now and then, for ever. Drift is counted, and repaired by a fresh list.
    pub(super) async fn audit(&self, metrics: &Metrics) {
        let resource = self.collection.kind.resource();
        let drift = metrics.cache_drift.with_label_values(&[&resource]);
        let mut rest = SHORTEST_REST;
        loop {
            sleep(rest).await;
            if !self.state().is_listed {
                continue;
            }
            let started = Instant::now();
            let outcome = self.compare(DRIFT_GRACE).await;
            rest = SHORTEST_REST;
            match outcome {
                Ok(0) => rest = rest.max(started.elapsed() * REST_PER_WORK),
                Ok(objects) => {
                    tracing::warn!(resource, objects, "the watch has missed changes; listing afresh");
                    drift.inc_by(objects as u64);
                    self.relist.notify_one();
                }
                Err(error) => {
                    tracing::warn!(
                        resource,
                        error = error.describe(&self.collection.connection.host),
                        "cannot compare with the API server"
                    )
                }
            }
        }
    }

    /// Counts the objects whose present state the watch has not delivered even after `grace`.
    async fn compare(&self, grace: Duration) -> Result<usize, ReadError> {
        let _comparing = Arc::clone(&self.comparing);
        let (list_began, newest) = {
            let state = self.state();
            (state.list_began, state.versions.values().copied().max().unwrap_or(0))
        };
        let (listed, list_version) = self.list().await?;
        // If the store has gone back in time, as after a restore, what is newer than it is gone too.
        let settled = list_version.max(newest);
        let mut lags: Vec<Lag> = {
            let state = self.state();
            let stamp = |(object, version): (&u64, &u64)| Stamp { object: *object, version: *version };
            let outdated = state.versions.iter().map(stamp).filter(|held| {
                held.version <= settled && listed.get(&held.object).is_none_or(|now| *now < held.version)
            });
            let unseen = listed.iter().map(stamp).map(Lag::Unseen);
            unseen.chain(outdated.map(Lag::StillHeld)).filter(|lag| state.has(lag)).collect()
        };
        let deadline = Instant::now() + grace;
        while !lags.is_empty() && Instant::now() < deadline {
            sleep(POLL).await;
            let state = self.state();
            lags.retain(|lag| state.list_began == list_began && state.has(lag));
        }
        Ok(lags.len())
    }

    /// A consistent read of each object's version, and the version of the read.
    async fn list(&self) -> Result<(HashMap<u64, u64>, u64), ReadError> {
        let (mut listed, mut outcome) = (HashMap::default(), Ok(()));
        let version = self.collection.list(Detail::Metadata, Paging::Paged, |object| {
            match Identity::of(object).map(|it| Stamp::new(&it.uid, &it.resource_version)) {
                Ok(stamp) => drop(listed.insert(stamp.object, stamp.version)),
                Err(error) => outcome = Err(error),
            }
            ready(())
        });
        let version = version.await?.parse().unwrap_or(0);
        outcome.map(|()| (listed, version))
    }
}
