//! The record of replaced pods. It is an annotation, since the kubecluster operator's CRD would prune a
//! new field of the status.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::child::REPLACEMENTS;
use super::resource::Stored;
use crate::model::Moment;

const LONGEST_DELAY: Duration = Duration::from_secs(300);
/// After this long without a failure, the delay starts again from nothing.
const CALM: Duration = Duration::from_secs(600);

/// A pod is recorded here before it is deleted, so it counts exactly once wherever berth stops.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Replacements {
    /// The KubeCluster's, so that a copy of its manifest does not inherit the record.
    uid: String,
    pub count: u32,
    /// How many rounds of replacement have come with no calm between them.
    rounds: u32,
    /// When the latest round's pods may be deleted.
    due: String,
    /// The UIDs of the failed pods that were there at the latest count.
    pods: BTreeSet<String>,
}

impl Replacements {
    pub(super) fn of(stored: &Stored) -> Self {
        let uid = stored.id.uid.as_str();
        let record = stored.annotations().find(|(key, _)| *key == REPLACEMENTS);
        record
            .and_then(|(_, json)| serde_json::from_str::<Self>(json).ok())
            .filter(|record| record.uid == uid)
            .unwrap_or_else(|| Self { uid: uid.to_owned(), ..Self::default() })
    }

    pub(super) fn due(&self) -> Moment {
        Moment::parse(&self.due).unwrap_or_default()
    }

    /// Counts those of the failed pods that are new, and returns how many they are.
    pub(super) fn record(&mut self, failed: BTreeSet<String>, now: Moment) -> u32 {
        let new = u32::try_from(failed.difference(&self.pods).count()).unwrap_or(u32::MAX);
        if new == 0 {
            return 0;
        }
        // Pods that fail while a round is waiting join it.
        if now >= self.due() {
            let earlier_rounds = if now.since(self.due()) < CALM { self.rounds } else { 0 };
            self.due = (now + delay_after(earlier_rounds)).format(3);
            self.rounds = earlier_rounds.saturating_add(1);
        }
        (self.count, self.pods) = (self.count.saturating_add(new), failed);
        new
    }
}

/// Nothing, then 2 s, 4 s and so on.
fn delay_after(rounds: u32) -> Duration {
    if rounds == 0 {
        Duration::ZERO
    } else {
        Duration::from_secs(2u64.saturating_pow(rounds)).min(LONGEST_DELAY)
    }
}
