//! What berth makes of another scheduler's decisions. Nothing here is kept.

use std::sync::Arc;

use super::place::Goal;
use super::{Planner, QueuedPod, Txn, Unit};
use crate::framework::{Candidates, CycleState};
use crate::model::{Changes, Node, NodeId, Pod, Symbol};

/// How a node that berth accepts ranks among the others.
pub(crate) enum Rating {
    OnlyChoice,
    /// Its total score is this far under the best.
    Behind(i64),
}

/// One plugin's reasons against a node.
pub(crate) struct Objection {
    pub plugin: usize,
    pub retry_on: Changes,
    pub message: String,
}

impl Planner {
    /// For a pod that is still pending. `None` if berth would not put it on that node.
    pub(crate) fn rate(&mut self, queued: &QueuedPod, node: &Symbol) -> Option<Rating> {
        self.on_trial(|txn| {
            let (run, id) = (txn.cycle(queued), txn.snapshot().node_named(node)?);
            let (mut state, mut nodes) =
                (CycleState::default(), Candidates::new(txn.snapshot().nodes().clone()));
            run.pre_filter_without_gang(&mut state, &mut nodes).ok()?;
            run.filter(&mut state, &mut nodes, None);
            // Whose turn it is among queues is a matter of order, so only a limit counts against a bind.
            if !nodes.left.contains(id) || txn.queue_refusal(queued).is_some_and(|(_, it)| it.is_a_limit) {
                return None;
            }
            // A pod goes unscored to where room was made for it.
            if nodes.left.len() == 1 || queued.nominated.as_ref() == Some(node) {
                return Some(Rating::OnlyChoice);
            }
            let mut ranking = txn.ranking.borrow_mut();
            run.score(&mut state, &nodes.left, &[], &mut ranking).ok()?;
            Some(Rating::Behind(ranking.gap_of(id, &nodes.left)))
        })
    }

    /// As if the pod were not bound yet, and the node were at `version`. `None` if there is no such node.
    pub(crate) fn objections(
        &mut self,
        queued: &QueuedPod,
        node: &Symbol,
        version: Option<&Node>,
    ) -> Option<Vec<Objection>> {
        let id = self.snapshot().node_named(node)?;
        let current = Arc::clone(self.snapshot().shared_node(id)?);
        Some(self.on_trial(|txn| {
            let over_its_limit = txn.limit_passed_on(queued, &current);
            txn.remove(&queued.pod.uid);
            version.into_iter().for_each(|version| txn.replace_node(&current, version.clone()));
            txn.objections_on(queued, id).into_iter().chain(over_its_limit).collect()
        }))
    }

    /// Where the unit would go now, without evicting. Empty if it would wait.
    pub(crate) fn free_places(&mut self, unit: &Unit) -> Vec<(Arc<Pod>, Symbol)> {
        self.on_trial(|txn| {
            txn.take_nominations(unit);
            txn.book_for_rivals(&unit.members);
            let Some(first) = unit.members.first().filter(|it| txn.queue_refusal(it).is_none()) else {
                return Vec::new();
            };
            let (start, everywhere) = (txn.savepoint(), txn.snapshot().nodes().clone());
            let places: Vec<(usize, NodeId)> = if unit.gang.is_none() {
                txn.choose(first, &everywhere, &mut CycleState::default(), false)
                    .map(|node| (0, node))
                    .into_iter()
                    .collect()
            } else if txn.resource_gap(unit).is_none() && txn.arrange(unit, Goal::Explain).is_ok() {
                txn.placed_since(start).map(|it| (it.member, it.node)).collect()
            } else {
                Vec::new()
            };
            let named = |(member, node): (usize, NodeId)| {
                Some((Arc::clone(&unit.members[member].pod), txn.snapshot().node(node)?.name.clone()))
            };
            places.into_iter().filter_map(named).collect()
        })
    }

    /// What plugins would tell the pods meanwhile is dropped.
    fn on_trial<T>(&mut self, work: impl FnOnce(&mut Txn) -> T) -> T {
        let found = work(&mut self.begin());
        self.signals.take();
        found
    }

    /// For a pod that takes room already.
    fn limit_passed_on(&self, queued: &QueuedPod, node: &Node) -> Option<Objection> {
        // Asking brings the queues up to date.
        self.queue_refusal(queued);
        let (plugin, message) = self.cycle(queued).queue_refusal_at_reserve(node)?;
        Some(Objection { plugin, retry_on: Changes::KIND_LISTED, message })
    }

    fn objections_on(&self, queued: &QueuedPod, node: NodeId) -> Vec<Objection> {
        let run = self.cycle(queued);
        let mut found = run.examine(&[node].into_iter().collect());
        let obstacles = run.obstacles(&mut found, node);
        let objection = |(&plugin, &retry_on): (&usize, &Changes)| {
            let whole = found.everywhere.iter().filter(|it| it.0 == plugin).map(|it| it.1.as_str());
            let own = found.causes.iter().filter(|it| it.plugin == plugin).map(|it| it.reason.as_str());
            let reasons: Vec<&str> = whole.chain(own).collect();
            let details = obstacles.iter().filter(|it| it.0 == plugin).map(|it| it.1.detail.as_str());
            let details: Vec<&str> = details.filter(|detail| !reasons.contains(detail)).collect();
            let details =
                if details.is_empty() { String::new() } else { format!(" ({})", details.join("; ")) };
            Objection { plugin, retry_on, message: reasons.join(", ") + &details }
        };
        // A gang is judged as a whole, once its scheduler has had time for every member.
        let by_plugin =
            found.retry_on.iter().filter(|(it, _)| run.profile.plugins[**it].gang_policy.is_none());
        by_plugin.map(objection).collect()
    }
}
