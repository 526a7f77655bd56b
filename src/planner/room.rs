//! How many more of a member each node could take. The counts are never too low, so they can rule places out.

use std::sync::Arc;

use super::dry_run::{STEPS_TO_FILTER, total};
use super::{QueuedPod, Txn};
use crate::cache::{NodeSet, Snapshot};
use crate::framework::{Candidates, CycleState, Need};
use crate::model::{AffinityRole, Changes, NodeId, Pod, Symbol};

const NODES_IN_A_STEP: usize = 16;

/// What one run of the filters over so many nodes costs.
pub(super) fn steps_to_filter(nodes: usize) -> usize {
    STEPS_TO_FILTER + nodes / NODES_IN_A_STEP
}

/// The keys by which the pod keeps away from its like.
pub(super) fn self_avoiding<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Symbol> {
    let terms = pod.spec.rules.affinity_terms.iter().filter(|term| term.role == AffinityRole::Forbidden);
    terms.filter(|term| snapshot.is_in(pod, &term.pods)).map(|term| &term.topology_key)
}

pub(super) fn is_one_to_a_node(pod: &Pod, snapshot: &Snapshot) -> bool {
    !pod.spec.rules.host_ports.is_empty() || self_avoiding(pod, snapshot).next().is_some()
}

/// Where one kind of member can go.
pub(super) struct Options {
    /// The nodes that pass every filter now.
    pub passing: NodeSet,
    /// Those, and the nodes that may once other members are placed or, if room is being made, pods have left.
    pub possible: NodeSet,
    pub needs: Vec<Need>,
    /// The changes that could add to them.
    pub retry_on: Changes,
    one_each: NodeSet,
    if_emptied: bool,
}

impl Options {
    /// For a member that fits wherever one of either kind does.
    pub(super) fn or(mut self, other: Self) -> Self {
        self.needs.retain_mut(|need| {
            let theirs = other.needs.iter().find(|it| it.resource == need.resource);
            theirs.map(|it| need.amount = need.amount.min(it.amount)).is_some()
        });
        self.possible.add_all(&other.possible);
        Self { one_each: NodeSet::default(), ..self }
    }
}

impl Txn<'_> {
    pub(super) fn spend_on_filters(&mut self, nodes: &NodeSet) {
        self.spend(steps_to_filter(nodes.len()));
    }

    /// `others` are members that have yet to be placed. One of each kind is enough.
    pub(super) fn options<'a>(
        &mut self,
        queued: &QueuedPod,
        mut others: impl Iterator<Item = &'a Arc<Pod>>,
        within: &NodeSet,
        if_emptied: bool,
    ) -> Options {
        self.spend_on_filters(within);
        let (mut state, mut nodes, mut retry_on) =
            (CycleState::default(), Candidates::new(within.clone()), Changes::empty());
        match self.cycle(queued).pre_filter(&mut state, &mut nodes) {
            Ok(()) => self.filter(queued, &mut state, &mut nodes),
            Err(rejected) => {
                (nodes, retry_on) = (Candidates::new(NodeSet::default()), rejected.into_reason().retry_on)
            }
        }
        let (snapshot, spec) = (self.snapshot(), &queued.pod.spec);
        // A pod that is its own partner can already go wherever a partner under the same rules could.
        let may_gain_a_partner = spec.rules.required_partners.as_ref().is_some_and(|partners| {
            let is_its_own = snapshot.is_in(&queued.pod, partners);
            others.any(|it| {
                (!is_its_own || it.spec.rules.affinity_terms != spec.rules.affinity_terms)
                    && snapshot.is_in(it, partners)
            })
        });
        let others_may_help = may_gain_a_partner || spec.rules.spread.iter().any(|it| it.rule.hard);
        let (mut possible, mut ruled_out) = (nodes.left.clone(), NodeSet::default());
        for refusal in &nodes.refusals {
            let may_lift = (others_may_help && refusal.reason.retry_on.contains(Changes::POD_PLACED))
                || (if_emptied && refusal.reason.is_curable);
            if may_lift { &mut possible } else { &mut ruled_out }.add_all(&refusal.nodes);
            retry_on |= refusal.reason.retry_on;
        }
        let mut one_each = if spec.rules.host_ports.is_empty() { NodeSet::default() } else { within.clone() };
        self_avoiding(&queued.pod, snapshot)
            .for_each(|key| one_each.add_all(snapshot.topology(key).labelled()));
        let (possible, needs) = (possible.without(&ruled_out), self.cycle(queued).requests());
        Options { passing: nodes.left, possible, needs, retry_on, one_each, if_emptied }
    }

    /// Each of these nodes with its room, which is cut off at `most`.
    pub(super) fn rooms<'a>(
        &'a self,
        queued: &'a QueuedPod,
        options: &'a Options,
        nodes: &'a NodeSet,
        most: usize,
    ) -> impl Iterator<Item = (NodeId, usize)> + 'a {
        let snapshot = self.snapshot();
        let columns: Vec<_> =
            options.needs.iter().map(|need| (need, snapshot.column(&need.resource))).collect();
        let has_nominations = snapshot.nominations().by_node().next().is_some();
        nodes.iter().map(move |node| {
            let rooms = columns.iter().map(|(need, column)| {
                let amounts = if options.if_emptied { &column.allocatable } else { &column.free };
                let kept = if has_nominations { total(self.rivals_on(queued, node), need) } else { 0 };
                let left = i128::from(amounts.get(node.index()).copied().unwrap_or(0)) - kept;
                (left.max(0) as u64 / need.amount.max(1) as u64) as usize
            });
            (node, rooms.fold(if options.one_each.contains(node) { 1 } else { most }, usize::min))
        })
    }
}
