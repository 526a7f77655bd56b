//! The one placing loop. It serves lone pods, gangs, preemption, holds and explanations.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rand::RngExt;

use super::choose::NoNode;
use super::dry_run::Search;
use super::{Failure, QueuedPod, Status, Txn, Unit};
use crate::framework::{CycleState, Diagnosis, DryRun, Preemption};
use crate::model::{NodeId, PODS, Pod};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    /// Take free room, for good. A lone pod that finds none looks for victims.
    Bind,
    /// Take free room, to see how far that goes.
    Explain,
    /// Where there is none, take room from pods of lower priority.
    Evict,
    /// Where there is none, count on pods ending.
    Hold,
}

/// How one member fared.
pub(super) struct Placement {
    pub member: usize,
    pub node: Option<NodeId>,
    /// The pods that have to leave that node first.
    pub victims: Vec<Arc<Pod>>,
    /// Why it did not get free room.
    pub failure: Option<Failure>,
    /// Its victims of last time have yet to leave, so it keeps its nomination.
    pub is_waiting: bool,
}

impl Txn<'_> {
    /// Reserves members until the quorum is met or out of reach, going on from those that are reserved.
    /// `on_failure` sees the cluster as a member that found no node saw it.
    pub(super) fn place(
        &mut self,
        unit: &Unit,
        goal: Goal,
        mut on_failure: impl FnMut(&mut Txn, &QueuedPod),
    ) -> Vec<Placement> {
        let takes_free_room = matches!(goal, Goal::Bind | Goal::Explain);
        let (mut lineup, mut placements) =
            (self.lineup(unit, takes_free_room && unit.gang.is_some()), Vec::new());
        loop {
            let missing = self.missing(unit);
            let nominee = lineup.next_nominated(&missing);
            let is_nominee = nominee.is_some();
            let Some((member, role)) = nominee.or_else(|| lineup.next(&missing)) else { return placements };
            let mut queued = unit.members[member].clone();
            // Whose turn it is for room that has yet to come free is settled when it is taken.
            queued.yields &= takes_free_room;
            if unit.gang.is_some() {
                queued.started = self.now();
            }

            let mut state = CycleState::default();
            let chosen = match is_nominee {
                true => self.nominated_if_ready(&queued, &mut state).ok_or(None),
                false => self.choose(&queued, &mut state).map_err(Some),
            };
            if unit.gang.is_none() {
                self.metrics.algorithm_duration.observe(self.now().since(queued.started).as_secs_f64());
            }
            let mut placement =
                Placement { member, node: None, victims: Vec::new(), failure: None, is_waiting: false };
            match chosen {
                Ok(node) => placement.node = Some(node),
                Err(Some(NoNode::Refused(diagnosis))) if unit.gang.is_none() => {
                    self.post_filter(&queued, &mut state, &diagnosis, &mut placement);
                    // Nobody comes after a lone pod, so its victims need not be taken off the node.
                    return vec![placement];
                }
                Err(Some(NoNode::Refused(diagnosis))) => {
                    let found = self.pods_in_the_way(&queued, &diagnosis, goal, missing.total);
                    (placement.node, placement.victims) =
                        found.map_or((None, Vec::new()), |(node, pods)| (Some(node), pods));
                    placement.failure = Some(self.refusal(&queued, &diagnosis, diagnosis.to_string()));
                }
                Err(Some(NoNode::Other(failure))) => placement.failure = Some(failure),
                Err(None) => {}
            }

            if let Some(node) = placement.node {
                // The next member's victims are chosen knowing what these cost in budgets and quorums.
                let mut txn = self.nested();
                placement
                    .victims
                    .iter()
                    .for_each(|it| if goal == Goal::Evict { txn.evict(it) } else { txn.remove(&it.uid) });
                match txn.reserve(queued, node, state, goal == Goal::Bind) {
                    Ok(()) => txn.keep(),
                    Err(failure) => (placement.node, placement.failure) = (None, Some(failure)),
                }
            }
            if placement.node.is_none() && is_nominee {
                continue;
            }
            if placement.node.is_none() {
                on_failure(self, &unit.members[member]);
            }
            lineup.remove(member, &role);
            placements.push(placement);
        }
    }

    fn post_filter(
        &mut self,
        queued: &QueuedPod,
        state: &mut CycleState,
        diagnosis: &Diagnosis,
        placement: &mut Placement,
    ) {
        let mut started = self.now();
        let nominated = queued.nominated.as_ref().filter(|_| queued.has_preempted);
        let preemption =
            self.preempt(queued, diagnosis, nominated.and_then(|it| self.snapshot().node_named(it)), 1);
        placement.is_waiting = matches!(preemption, Some(Preemption::Wait(_)));
        let (status, note) = match preemption {
            Some(Preemption::Evict { node, victims }) => {
                (placement.node, placement.victims) = (Some(node), victims);
                (Status::Success, None)
            }
            Some(Preemption::Wait(note) | Preemption::Impossible(note)) => {
                (Status::Unschedulable, Some(note))
            }
            None => (Status::Unschedulable, None),
        };
        let message = self.run(queued.profile, &queued.pod, started).post_filter(state, diagnosis, note);
        self.time_stage(queued.profile, "PostFilter", status, &mut started);
        placement.failure = Some(self.refusal(queued, diagnosis, message));
    }

    /// `searches_left` share what is left of the budget.
    pub(super) fn preempt(
        &mut self,
        queued: &QueuedPod,
        diagnosis: &Diagnosis,
        nominated: Option<NodeId>,
        searches_left: i64,
    ) -> Option<Preemption> {
        let profile = &self.profiles[queued.profile];
        let preempt = profile.plugins[profile.preemptor()?].preempt.clone()?;
        let (random, nodes) = (self.rng.borrow_mut().random::<u32>() as usize, diagnosis.curable());
        self.metrics.preemption_attempts.inc();
        Some(preempt(
            &mut Search::new(self.nested(), queued, &nodes, searches_left),
            &nodes,
            nominated,
            random,
        ))
    }

    fn pods_in_the_way(
        &mut self,
        queued: &QueuedPod,
        diagnosis: &Diagnosis,
        goal: Goal,
        searches_left: i64,
    ) -> Option<(NodeId, Vec<Arc<Pod>>)> {
        match goal {
            Goal::Bind | Goal::Explain => None,
            Goal::Hold => self.nearest_to_free(queued, diagnosis),
            Goal::Evict => match self.preempt(queued, diagnosis, None, searches_left)? {
                Preemption::Evict { node, victims } => Some((node, victims)),
                Preemption::Wait(_) | Preemption::Impossible(_) => None,
            },
        }
    }

    /// The node where the least has yet to come free, and the pods there that the member would wait for.
    /// Room that comes free anywhere thus draws the hold to it, and the shortfall only ever shrinks.
    fn nearest_to_free(
        &mut self,
        queued: &QueuedPod,
        diagnosis: &Diagnosis,
    ) -> Option<(NodeId, Vec<Arc<Pod>>)> {
        let (snapshot, nodes) = (self.snapshot(), diagnosis.curable());
        let needs = queued.pod.spec.requests.iter().chain([(&*PODS, 1)]);
        let needs: Vec<_> = needs.map(|(name, amount)| (snapshot.column(name), amount)).collect();
        let shortfall = |node: NodeId| {
            let parts =
                needs.iter().map(|(column, amount)| 1.0 - column.free_on(node) as f64 / *amount as f64);
            (parts.fold(0.0, f64::max) * 1e6) as u32
        };
        let held_before = queued.nominated.as_ref().and_then(|name| snapshot.node_named(name));
        let mut nearest: BinaryHeap<_> =
            nodes.iter().map(|node| Reverse((shortfall(node), Some(node) != held_before, node))).collect();

        let mut search = Search::new(self.nested(), queued, &nodes, 1);
        while let Some(Reverse((.., node))) = nearest.pop()
            && search.may_visit(node, false)
        {
            let will_end =
                |pod: &&Arc<Pod>| !pod.is_fixture && search.caches().gang_id_of(pod) != queued.seniority.1;
            let mut pods: Vec<Arc<Pod>> =
                search.snapshot().shared_pods_on(node).filter(will_end).cloned().collect();
            // The pods that are counted on to stay are those that are not already leaving.
            pods.sort_by_key(|pod| (pod.terminating, pod.uid.clone()));
            if let Ok(awaited) = search.victims_on(node, &pods) {
                return Some((
                    node,
                    awaited.into_iter().map(|position| Arc::clone(&pods[position])).collect(),
                ));
            }
        }
        None
    }
}
