//! Running every rule on every node, where a cycle stops at a node's first.

use std::sync::Arc;

use super::candidates::Refusal;
use super::{Candidates, Cycle, CycleState, Hindrance, Run, Stage, Trial};
use crate::cache::{Basis, NodeSet};
use crate::model::{NodeId, Pod};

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
}

impl Examination {
    fn note(&mut self, refusals: Vec<Refusal>) {
        for Refusal { plugin, reason, nodes } in refusals {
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
    fn examine(&self, among: &NodeSet) -> Examination {
        let mut found = Examination { passing: among.clone(), ..Examination::default() };
        let Examination { state: CycleState { slots, board, .. }, everywhere, .. } = &mut found;
        let mut nodes = Candidates { keeps_all: true, ..Candidates::new(among.clone()) };
        for (index, cycle, admits) in self.each(Stage::PreEnqueue, |plugin| &plugin.pre_enqueue, None) {
            everywhere.extend((!admits(&cycle)).then(|| (index, "the pod is gated".to_owned())));
        }
        for (index, cycle, pre_filter) in
            self.each(Stage::PreFilter, |plugin| &plugin.pre_filter, Some(board))
        {
            nodes.plugin = index;
            let outcome = pre_filter(&cycle, slots.of(index), &mut nodes);
            board.prefiltered(index);
            if let Err(no) = outcome {
                everywhere.push((
                    index,
                    self.profile.failure(Stage::PreFilter, index, no).into_reason().to_string(),
                ));
            }
        }
        for (index, cycle, filter) in self.each(Stage::Filter, |plugin| &plugin.filter, Some(board)) {
            if everywhere.iter().all(|(refuser, _)| *refuser != index) {
                nodes.plugin = index;
                filter(&cycle, slots.of(index), &mut nodes);
            }
        }
        found.note(nodes.refusals);
        found
    }
}

impl Trial<'_> {
    pub(crate) fn examine(&mut self, among: &NodeSet) -> Examination {
        let mut found = self.run().examine(among);
        let mut rest = Candidates::new(found.passing.clone());
        self.filter_with_rivals(&mut rest);
        if found.everywhere.is_empty() && !rest.left.is_empty() {
            self.run().narrow(&mut found.state, &mut rest);
        }
        found.note(rest.refusals);
        found
    }

    /// Each with its plugin, but for the room that is kept for others. That room counts as taken.
    pub(crate) fn hindrances(
        &mut self,
        found: &mut Examination,
        node: NodeId,
    ) -> Vec<(Option<usize>, Hindrance)> {
        let rivals: Vec<Arc<Pod>> = self.rivals_on(node).cloned().collect();
        rivals.iter().for_each(|pod| drop(self.cache.place(Arc::clone(pod), node)));
        let (run, CycleState { slots, board, .. }) = (self.run(), &mut found.state);
        let mut causes: Vec<&Cause> =
            found.causes.iter().filter(|cause| cause.nodes.contains(node)).collect();
        causes.sort_by_key(|cause| cause.plugin);
        let mut all = Vec::new();
        for causes in causes.chunk_by(|left, right| left.plugin == right.plugin) {
            let (index, plugin) = (causes[0].plugin, &self.profile.plugins[causes[0].plugin]);
            let cycle = Cycle { board: Some(board), ..run.cycle(plugin) };
            let mut own = plugin
                .explain
                .as_ref()
                .map_or_else(Vec::new, |explain| explain(&cycle, slots.of(index), node));
            if own.is_empty() {
                own.extend(causes.iter().map(|cause| Hindrance::new(cause.reason.clone(), None)));
            }
            all.extend(own.into_iter().map(|hindrance| (Some(index), hindrance)));
        }
        rivals.iter().for_each(|pod| drop(self.cache.unplace(&pod.uid)));
        all.extend(self.room_kept(&rivals).map(|detail| (None, Hindrance::new(detail, None))));
        all
    }

    fn room_kept(&self, rivals: &[Arc<Pod>]) -> Option<String> {
        let first = self.snapshot().nominations().get(&rivals.first()?.uid)?;
        let others = if rivals.len() > 1 { format!(" and {} more", rivals.len() - 1) } else { String::new() };
        Some(match (&first.basis, &first.gang) {
            (Basis::Hold(_), Some(gang)) => format!("room is held for {gang}, which has waited long"),
            _ => format!("room is kept for the pending pod {}{others}", first.pod),
        })
    }
}
