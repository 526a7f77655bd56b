//! Explaining: every rule on every node, where a cycle stops at a node's first, and figures for one node.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::candidates::Refusal;
use super::{Candidates, Cycle, CycleState, Plugin, Run, Stage};
use crate::cache::NodeSet;
use crate::model::{Changes, NodeId, Pod, Symbol, Taint};

/// Of the pods that are in the way, this many are named. With more, none is worth deleting.
const MOST_PODS_NAMED: usize = 3;

/// A change that may lift an obstacle. It is suggested only once a dry run has shown that it works.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fix {
    LowerRequest {
        resource: Symbol,
        to: i64,
    },
    Tolerate(Taint),
    /// Takes every requirement on this label out of the node selector and the required node affinity.
    DropNodeRequirement(Symbol),
    RaiseMaxSkew {
        topology_key: Symbol,
        to: i32,
    },
    Uncordon,
    Delete(Arc<Pod>),
    /// Takes out the pod's required affinity to other pods.
    DropAffinity,
    /// Takes out its required anti-affinity for this topology key.
    DropAntiAffinity(Symbol),
    /// A plugin's own words. It cannot be tried.
    Advice(String),
}

/// What keeps a pod off one node, in figures.
pub struct Obstacle {
    pub(crate) detail: String,
    pub(crate) fixes: Vec<Fix>,
}

impl Obstacle {
    /// `detail` follows the node's name, as in `has 0 of 4 seats free`.
    pub fn new(detail: String) -> Self {
        Self::fixable(detail, None)
    }

    pub(crate) fn fixable(detail: String, fixes: impl IntoIterator<Item = Fix>) -> Self {
        Self { detail, fixes: fixes.into_iter().collect() }
    }

    /// Adds what would lift it, as in `add a seat to the pool`. berth suggests that if it can lift all else on the node.
    pub fn advising(self, advice: String) -> Self {
        self.or(Fix::Advice(advice))
    }

    pub(crate) fn or(mut self, fix: Fix) -> Self {
        self.fixes.push(fix);
        self
    }

    /// Reads `{what}: ns/a, ns/b`. `None` if there are no such pods.
    pub fn of_pods<'a>(what: &str, pods: impl Iterator<Item = &'a Arc<Pod>>) -> Option<Self> {
        let pods: Vec<&Arc<Pod>> = pods.take(MOST_PODS_NAMED + 1).collect();
        let mut names: Vec<String> = pods.iter().take(MOST_PODS_NAMED).map(ToString::to_string).collect();
        names.sort();
        let is_all = pods.len() == names.len();
        let detail = format!("{what}: {}{}", names.join(", "), if is_all { "" } else { " and more" });
        (!pods.is_empty())
            .then(|| Self::fixable(detail, pods.into_iter().filter(|_| is_all).cloned().map(Fix::Delete)))
    }
}

/// Says more about a node that the plugin has dropped. Without it, the plugin's reason stands alone.
pub trait Explain: Plugin {
    /// Called for `berth explain`, after the filter.
    fn explain(&self, cycle: &Cycle, state: &Self::State, node: NodeId) -> Vec<Obstacle>;
}

/// The nodes that one plugin drops for one reason.
pub(crate) struct Cause {
    pub plugin: usize,
    pub reason: String,
    pub nodes: NodeSet,
}

#[derive(Default)]
pub(crate) struct Examination {
    pub state: CycleState,
    /// The plugins that refuse the pod as a whole, and why.
    pub everywhere: Vec<(usize, String)>,
    pub causes: Vec<Cause>,
    /// The nodes that no cause covers.
    pub passing: NodeSet,
    /// By refusing plugin, the changes that could alter its answer.
    pub retry_on: BTreeMap<usize, Changes>,
}

impl Examination {
    pub(crate) fn note(&mut self, refusals: Vec<Refusal>) {
        for Refusal { plugin, reason, nodes } in refusals {
            self.retry_on.entry(plugin).or_insert(Changes::empty()).insert(reason.retry_on);
            let reason = reason.to_string();
            self.passing = std::mem::take(&mut self.passing).without(&nodes);
            match self.causes.iter_mut().find(|known| (known.plugin, &known.reason) == (plugin, &reason)) {
                Some(known) => known.nodes.add_all(&nodes),
                None => self.causes.push(Cause { plugin, reason, nodes }),
            }
        }
    }

    pub(crate) fn finds_room(&self) -> bool {
        self.everywhere.is_empty() && !self.passing.is_empty()
    }
}

impl Run<'_> {
    pub(crate) fn examine(&self, among: &NodeSet) -> Examination {
        let mut found = Examination { passing: among.clone(), ..Examination::default() };
        let Examination { state: CycleState { slots, shared, .. }, everywhere, .. } = &mut found;
        let mut nodes = Candidates { keeps_all: true, ..Candidates::new(among.clone()) };
        for (index, cycle, admits) in self.each(Stage::PreEnqueue, |plugin| &plugin.pre_enqueue, None) {
            let awaited = || self.profile.plugins[index].awaited.as_ref().and_then(|awaited| awaited(&cycle));
            everywhere.extend(
                (!admits(&cycle))
                    .then(|| (index, awaited().unwrap_or_else(|| "the pod is gated".to_owned()))),
            );
        }
        for (index, cycle, pre_filter) in
            self.each(Stage::PreFilter, |plugin| &plugin.pre_filter, Some(shared))
        {
            nodes.plugin = index;
            let outcome = pre_filter(&cycle, slots.of(index), &mut nodes);
            shared.prefiltered(index);
            if let Err(no) = outcome
                && everywhere.iter().all(|(gater, _)| *gater != index)
            {
                everywhere.push((
                    index,
                    self.profile.failure(Stage::PreFilter, index, no).into_reason().to_string(),
                ));
            }
        }
        for (index, cycle, filter) in self.each(Stage::Filter, |plugin| &plugin.filter, Some(shared)) {
            if everywhere.iter().all(|(refuser, _)| *refuser != index) {
                nodes.plugin = index;
                filter(&cycle, slots.of(index), &mut nodes);
            }
        }
        everywhere.extend(nodes.error);
        // What refuses a pod as a whole is some object that it names.
        let on_objects = Changes::STORAGE | Changes::CUSTOM | Changes::KIND_LISTED;
        found.retry_on.extend(found.everywhere.iter().map(|(plugin, _)| (*plugin, on_objects)));
        found.note(nodes.refusals);
        found
    }

    /// What the plugins say of the pod whatever the node, each with its plugin.
    pub(crate) fn obstacles_anywhere(&self) -> Vec<(usize, Obstacle)> {
        let asked = self.each(Stage::PreFilter, |plugin| &plugin.explain_pod, None);
        asked
            .flat_map(|(index, cycle, explain)| explain(&cycle).into_iter().map(move |it| (index, it)))
            .collect()
    }

    /// What the plugins that dropped the node say of it, each with its plugin.
    pub(crate) fn obstacles(&self, found: &mut Examination, node: NodeId) -> Vec<(usize, Obstacle)> {
        let CycleState { slots, shared, .. } = &mut found.state;
        let mut causes: Vec<&Cause> = found.causes.iter().filter(|it| it.nodes.contains(node)).collect();
        causes.sort_by_key(|cause| cause.plugin);
        let mut all = Vec::new();
        for causes in causes.chunk_by(|left, right| left.plugin == right.plugin) {
            let (index, plugin) = (causes[0].plugin, &self.profile.plugins[causes[0].plugin]);
            let cycle = Cycle { shared: Some(shared), ..self.cycle(plugin) };
            let mut own =
                plugin.explain.as_ref().map_or_else(Vec::new, |it| it(&cycle, slots.of(index), node));
            if own.is_empty() {
                own.extend(causes.iter().map(|cause| Obstacle::new(cause.reason.clone())));
            }
            all.extend(own.into_iter().map(|obstacle| (index, obstacle)));
        }
        all
    }
}
