//! What the shadow has found.

use serde::{Serialize, Serializer};

use crate::model::{Pod, Symbol};
use crate::planner::Rating;

const MOST_LISTED: usize = 1_000;
/// A message can quote a pod's own text.
const LONGEST_MESSAGE: usize = 1_024;

#[derive(Serialize)]
pub(crate) struct Finding {
    pub namespace: Symbol,
    pub name: String,
    pub node: Option<Symbol>,
    pub message: String,
}

/// It is written as the list.
#[derive(Default)]
pub(crate) struct Findings {
    pub count: u64,
    /// The first of them.
    pub listed: Vec<Finding>,
}

impl Findings {
    pub(super) fn add(&mut self, pod: &Pod, node: Option<&Symbol>, mut message: String) {
        self.count += 1;
        if self.listed.len() < MOST_LISTED {
            message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
            let (namespace, name) = (pod.namespace.clone(), pod.name.to_string());
            self.listed.push(Finding { namespace, name, node: node.cloned(), message });
        }
    }
}

impl Serialize for Findings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.listed.serialize(serializer)
    }
}

/// The binds to nodes that berth accepts, by how it ranks the node.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Choices {
    /// No other node was left, or the pod's claims or nomination had settled it.
    pub only_choice: u64,
    pub best: u64,
    pub below_best: u64,
    /// In points of total score, over the binds below the best.
    pub total_gap: u64,
    pub largest_gap: u64,
}

impl Choices {
    pub(super) fn add(&mut self, rating: &Rating) {
        match *rating {
            Rating::OnlyChoice => self.only_choice += 1,
            Rating::Behind(0) => self.best += 1,
            Rating::Behind(gap) => {
                self.below_best += 1;
                self.total_gap = self.total_gap.saturating_add(gap.unsigned_abs());
                self.largest_gap = self.largest_gap.max(gap.unsigned_abs());
            }
        }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    /// Binds.
    pub observed: u64,
    pub refused: Findings,
    /// Pods left pending, each with where berth would put it and what its scheduler says.
    pub placeable: Findings,
    pub unsupported: Findings,
    pub choices: Choices,
    /// Binds around which something changed that the verdict depends on.
    pub not_judged: u64,
}

impl Report {
    pub(super) fn refuse(&mut self, pod: &Pod, node: Option<&Symbol>, message: String) {
        tracing::warn!(%pod, node = node.map(Symbol::as_str), reason = message, "berth would have refused this bind");
        self.refused.add(pod, node, message);
    }
}
