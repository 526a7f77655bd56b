//! What came of a simulation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;

use crate::answers::Utilization;
use crate::model::{EventKind, Pod, PodEvent, Symbol, Uid};

const MOST_WARNINGS: usize = 100;

#[derive(Serialize)]
pub(crate) struct Report {
    /// Those that were pending.
    pub pods: Vec<Placement>,
    pub victims: Vec<Victim>,
    pub utilization: Utilization,
    /// By kind: the objects that nothing reads.
    pub skipped: BTreeMap<String, usize>,
    pub warnings: BTreeSet<String>,
}

#[derive(Serialize)]
pub(crate) struct Placement {
    pub namespace: Symbol,
    pub name: String,
    pub node: Option<Symbol>,
    pub message: Symbol,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Victim {
    pub namespace: Symbol,
    pub name: String,
    pub node: Symbol,
    pub preempted_by: String,
}

/// Follows the core's Events.
#[derive(Default)]
pub(super) struct Tally {
    pub positions: HashMap<Uid, usize>,
    pub pods: Vec<Placement>,
    pub victims: Vec<Victim>,
    pub warnings: BTreeSet<String>,
    pub placed: usize,
}

impl Tally {
    pub(super) fn expect(&mut self, pod: &Arc<Pod>) {
        self.positions.insert(pod.uid.clone(), self.pods.len());
        let message = Symbol::new(if pod.spec.gated { "held back by scheduling gates" } else { "" });
        self.pods.push(Placement {
            namespace: pod.namespace.clone(),
            name: pod.name().to_owned(),
            node: None,
            message,
        });
    }

    pub(super) fn note(&mut self, PodEvent { pod, kind, .. }: PodEvent) {
        let (node, message) = match kind {
            EventKind::Scheduled { node } => (Some(node), Symbol::default()),
            EventKind::FailedScheduling { message } => (None, message),
            EventKind::Preempted { by, node, .. } => {
                let (namespace, name) = (pod.namespace.clone(), pod.name().to_owned());
                self.victims.push(Victim { namespace, name, node, preempted_by: by.to_string() });
                (None, Symbol::new(&format!("preempted by {by}")))
            }
            EventKind::Other(event) => {
                let is_kept = event.is_warning && self.warnings.len() < MOST_WARNINGS;
                return self.warnings.extend(is_kept.then(|| format!("Pod {pod}: {}", event.note)));
            }
        };
        if let Some(placement) = self.positions.get(&pod.uid).map(|position| &mut self.pods[*position]) {
            self.placed = self.placed + usize::from(node.is_some()) - usize::from(placement.node.is_some());
            (placement.node, placement.message) = (node, message);
        }
    }
}
