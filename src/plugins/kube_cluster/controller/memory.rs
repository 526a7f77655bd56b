//! What the controller remembers of one cluster between passes. A restart loses it, at no risk.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::model::Moment;
use crate::plugins::kube_cluster::child::{Child, Key};

/// Names are fixed and every other write has a precondition, so giving up early can cost only a refusal.
const LONGEST_WAIT_FOR_A_WATCH: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// Events expire after an hour, so a problem that lasts is told again.
pub(super) const REMINDER: Duration = Duration::from_secs(1800);
const MOST_REMARKS: usize = 64;

#[derive(Default)]
pub(super) struct Memory {
    /// The objects that berth has written, each as it was before, until the watch shows it otherwise.
    unseen: BTreeMap<Key, Option<Arc<Child>>>,
    unseen_until: Moment,
    /// Versions of the KubeCluster that are known not to be the latest.
    pub outdated: Vec<String>,
    /// Whether berth has looked for objects that its watches would miss.
    pub is_surveyed: bool,
    failures: u32,
    /// What has been said of this generation of the spec, and when.
    said: BTreeMap<String, Moment>,
    generation: Option<i64>,
}

fn are_alike(left: Option<&Arc<Child>>, right: Option<&Arc<Child>>) -> bool {
    let [left, right] = [left, right].map(|child| child.map(|it| (&it.uid, &it.version, it.is_terminating)));
    left == right
}

impl Memory {
    pub(super) fn expect_change(&mut self, key: &Key, before: Option<&Arc<Child>>, now: Moment) {
        self.unseen.insert(key.clone(), before.cloned());
        self.unseen_until = now + LONGEST_WAIT_FOR_A_WATCH;
    }

    pub(super) fn expect_nothing(&mut self, key: &Key) {
        self.unseen.remove(key);
    }

    pub(super) fn saw(&mut self, key: &Key, child: Option<&Arc<Child>>) {
        if self.unseen.get(key).is_some_and(|before| !are_alike(before.as_ref(), child)) {
            self.unseen.remove(key);
        }
    }

    /// Until when to wait for the watches to show berth's own writes, unless they have.
    pub(super) fn waits_until(&mut self, now: Moment) -> Option<Moment> {
        if now >= self.unseen_until {
            self.unseen.clear();
        }
        (!self.unseen.is_empty()).then_some(self.unseen_until)
    }

    pub(super) fn succeeded(&mut self) {
        self.failures = 0;
    }

    /// Returns how long to wait before the next try.
    pub(super) fn failed(&mut self) -> Duration {
        let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        delay.min(LONGEST_RETRY)
    }

    pub(super) fn is_news(&mut self, remark: String, generation: Option<i64>, now: Moment) -> bool {
        let is_same_spec = std::mem::replace(&mut self.generation, generation) == generation;
        self.said.retain(|_, at| is_same_spec && now.since(*at) < REMINDER);
        let is_news = self.said.len() < MOST_REMARKS && !self.said.contains_key(&remark);
        if is_news {
            self.said.insert(remark, now);
        }
        is_news
    }
}
