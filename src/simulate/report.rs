//! What came of a simulation.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;

use crate::answers::Utilization;
use crate::model::{EventKind, Pod, PodEvent, Symbol, Uid};

const MOST_WARNINGS: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    /// Those that were pending, or could not even become so.
    pub pods: Vec<Placement>,
    pub victims: Vec<Victim>,
    pub utilization: Utilization,
    /// By kind: the objects that nothing reads.
    pub skipped: BTreeMap<String, usize>,
    pub warnings: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more_replicas: Option<MoreReplicas>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes_needed: Option<NodesNeeded>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Placement {
    pub namespace: Symbol,
    pub name: String,
    pub node: Option<Symbol>,
    pub message: Symbol,
    /// It does not fit in the live cluster as that is.
    #[serde(skip_serializing_if = "Not::not")]
    pub already_stuck: bool,
    #[serde(skip)]
    pub workload: Symbol,
    /// It is from the live cluster, and no file has its workload.
    #[serde(skip)]
    pub is_untouched: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Victim {
    pub namespace: Symbol,
    pub name: String,
    pub node: Symbol,
    pub preempted_by: String,
    pub workload: Symbol,
    /// Its preemptor evicts in the live cluster as that is.
    #[serde(skip_serializing_if = "Not::not")]
    pub evicted_anyway: bool,
}

#[derive(Serialize)]
pub(crate) struct MoreReplicas {
    pub workload: String,
    pub count: usize,
    /// Why the next does not fit. `None` if the search stopped first.
    pub limit: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct NodesNeeded {
    pub like: String,
    pub count: usize,
}

#[derive(Serialize)]
pub(crate) struct WorkloadOutcome<'a> {
    pub name: &'a Symbol,
    pub pending: usize,
    pub placed: usize,
    pub nodes: BTreeSet<&'a Symbol>,
}

impl Report {
    pub(crate) fn unplaced(&self) -> impl Iterator<Item = &Placement> {
        self.pods.iter().filter(|pod| pod.node.is_none() && !pod.already_stuck)
    }

    pub(crate) fn evicted(&self) -> impl Iterator<Item = &Victim> {
        self.victims.iter().filter(|victim| !victim.evicted_anyway)
    }

    /// In the order of the input.
    pub(crate) fn workloads(&self) -> Vec<WorkloadOutcome<'_>> {
        let (mut all, mut positions) = (Vec::new(), HashMap::default());
        for Placement { workload: name, node, .. } in self.pods.iter().filter(|pod| !pod.already_stuck) {
            let position = *positions.entry(name).or_insert(all.len());
            all.extend((position == all.len()).then(|| WorkloadOutcome {
                name,
                pending: 0,
                placed: 0,
                nodes: BTreeSet::new(),
            }));
            let outcome = &mut all[position];
            (outcome.pending, outcome.placed) =
                (outcome.pending + 1, outcome.placed + usize::from(node.is_some()));
            outcome.nodes.extend(node);
        }
        all
    }
}

/// Follows the core's Events.
#[derive(Default)]
pub(super) struct Tally {
    pub positions: HashMap<Uid, usize>,
    /// Those of the bound pods.
    pub workloads: HashMap<Uid, Symbol>,
    pub pods: Vec<Placement>,
    pub victims: Vec<Victim>,
    pub warnings: BTreeSet<String>,
    pub placed: usize,
}

impl Tally {
    pub(super) fn expect(&mut self, pod: &Arc<Pod>, workload: Symbol, is_untouched: bool) {
        self.positions.insert(pod.uid.clone(), self.pods.len());
        let message = Symbol::new(if pod.spec.gated { "held back by scheduling gates" } else { "" });
        let (namespace, name) = (pod.namespace.clone(), pod.name().to_owned());
        self.pods.push(Placement {
            namespace,
            name,
            node: None,
            message,
            already_stuck: false,
            workload,
            is_untouched,
        });
    }

    /// For a pod that never reaches the scheduler.
    pub(super) fn refuse(&mut self, pod: &Uid, why: &str) {
        self.positions
            .get(pod)
            .into_iter()
            .for_each(|position| self.pods[*position].message = Symbol::new(why));
    }

    pub(super) fn note(&mut self, PodEvent { pod, kind, .. }: PodEvent) {
        let (node, message) = match kind {
            EventKind::Scheduled { node } => (Some(node), Symbol::default()),
            EventKind::FailedScheduling { message } => (None, message),
            EventKind::Preempted { by, node, .. } => {
                let (namespace, name) = (pod.namespace.clone(), pod.name().to_owned());
                let of_pending =
                    || self.positions.get(&pod.uid).map(|position| &self.pods[*position].workload);
                let workload = self.workloads.get(&pod.uid).or_else(of_pending).cloned().unwrap_or_default();
                self.victims.push(Victim {
                    namespace,
                    name,
                    node,
                    preempted_by: by.to_string(),
                    workload,
                    evicted_anyway: false,
                });
                (None, Symbol::new(&format!("preempted by {by}")))
            }
            EventKind::Other(event) => {
                let is_kept =
                    event.is_warning && event.reason != "Preempted" && self.warnings.len() < MOST_WARNINGS;
                return self.warnings.extend(is_kept.then(|| format!("Pod {pod}: {}", event.note)));
            }
        };
        if let Some(placement) = self.positions.get(&pod.uid).map(|position| &mut self.pods[*position]) {
            self.placed = self.placed + usize::from(node.is_some()) - usize::from(placement.node.is_some());
            (placement.node, placement.message) = (node, message);
        }
    }
}
