//! Room for a gang that does not fit: by evicting, or by holding what comes free.
//!
//! Both are planned in a trial for the whole quorum, and nothing is done unless the plan succeeds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use super::attempt::GangAttempt;
use crate::cache::Basis;
use crate::framework::{CycleState, Diagnosis, Remedy};
use crate::model::{NodeId, PODS, Pod};
use crate::scheduler::Scheduler;
use crate::scheduler::cycle::{NoNode, Turn};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Evicting,
    Holding,
}

/// Pods that the trial has taken off a node for the sake of one member.
struct Cleared {
    member: Option<usize>,
    node: NodeId,
    pods: Vec<Arc<Pod>>,
}

#[derive(Default)]
struct Plan {
    /// Where each member of the quorum goes, by its position in the attempt.
    places: Vec<(usize, NodeId)>,
    cleared: Vec<Cleared>,
    doomed: Vec<Arc<Pod>>,
}

impl Scheduler {
    /// Goes on from the members that are reserved, and leaves none reserved.
    pub(super) fn make_room(
        &mut self,
        attempt: &mut GangAttempt,
        has_gap: bool,
        may_hold: bool,
    ) -> Option<Way> {
        let top_priority = attempt.members.iter().map(|member| member.turn.pod.priority()).max()?;
        let may_evict = !has_gap && self.world.cache.snapshot().has_pods_below(top_priority);
        let ways = [(Way::Evicting, may_evict), (Way::Holding, may_hold)].into_iter().filter(|(_, may)| *may);
        let found = ways.into_iter().find_map(|(way, _)| Some((way, self.try_plan(attempt, way)?)));
        self.undo_from(attempt, 0);

        let (way, Plan { places, cleared, .. }) = found?;
        for (position, node) in places {
            let turn = &attempt.members[position].turn;
            let basis =
                if way == Way::Evicting { Basis::Preemption } else { Basis::Hold(turn.seniority.clone()) };
            self.nominate(&turn.pod, node, basis, Some(attempt.gang.id.clone()));
        }
        for Cleared { member, node, pods } in cleared.into_iter().filter(|_| way == Way::Evicting) {
            if let Some(position) = member.filter(|_| !pods.is_empty()) {
                self.evict(&attempt.members[position].turn.pod, node, pods);
            }
        }
        Some(way)
    }

    fn undo_from(&mut self, attempt: &mut GangAttempt, kept: usize) {
        attempt.reserved.drain(kept..).rev().for_each(|(_, reservation)| self.cancel(reservation));
    }

    /// Where each member of the quorum would go and who would have to leave, if that can be done.
    fn try_plan(&mut self, attempt: &mut GangAttempt, way: Way) -> Option<Plan> {
        let (already_reserved, mut plan) = (attempt.reserved.len(), Plan::default());
        if way == Way::Evicting {
            self.discount_earlier_victims(attempt, &mut plan);
        }
        let mut lineup = attempt.lineup();
        while let Some(position) = lineup.next(&self.missing(attempt)) {
            // A plan is about what fits. Whose turn it is for that room is settled when it is taken.
            let (turn, mut state) =
                (&Turn { yields: false, ..attempt.members[position].turn.clone() }, CycleState::default());
            let (node, pods) = match self.choose(turn, &mut state) {
                Ok(node) => (node, Vec::new()),
                Err(NoNode::Refused(diagnosis)) => match self.pods_in_the_way(turn, &diagnosis, way) {
                    Some(found) => found,
                    None => continue,
                },
                Err(NoNode::Other(_)) => continue,
            };
            pods.iter().for_each(|pod| drop(self.world.cache.unplace(&pod.uid)));
            let Ok(reservation) = self.reserve(turn, node, state, false) else {
                pods.into_iter().for_each(|pod| drop(self.world.cache.place(pod, node)));
                continue;
            };
            attempt.reserved.push((position, reservation));
            // The next member's victims are chosen knowing what these cost in budgets and quorums.
            for pod in pods.iter().filter(|_| way == Way::Evicting) {
                if !self.world.cache.snapshot().is_doomed(pod) {
                    self.set_doomed(pod, true);
                    plan.doomed.push(Arc::clone(pod));
                }
            }
            plan.cleared.extend((!pods.is_empty()).then_some(Cleared { member: Some(position), node, pods }));
        }

        let succeeds = self.missing(attempt).is_met()
            && match way {
                Way::Evicting => !plan.cleared.is_empty(),
                Way::Holding => self.resource_gap(attempt).is_none(),
            };
        if succeeds && way == Way::Evicting {
            self.reprieve(attempt, &mut plan);
        }
        plan.places =
            attempt.reserved.iter().map(|(position, reservation)| (*position, reservation.node_id)).collect();
        self.undo_from(attempt, already_reserved);
        plan.doomed.iter().for_each(|pod| self.set_doomed(pod, false));
        for Cleared { node, pods, .. } in &plan.cleared {
            pods.iter().for_each(|pod| drop(self.world.cache.place(Arc::clone(pod), *node)));
        }
        succeeds.then_some(plan)
    }

    /// A later member's victim can leave enough over for an earlier member's victim to stay after all.
    fn reprieve(&mut self, attempt: &GangAttempt, plan: &mut Plan) {
        let reaches_other_nodes =
            |pod: &Pod| !pod.spec.affinity_terms.is_empty() || !pod.spec.spread.is_empty();
        if attempt.members.iter().any(|member| reaches_other_nodes(&member.turn.pod)) {
            return;
        }
        let last_on: BTreeMap<NodeId, usize> =
            plan.cleared.iter().enumerate().map(|(at, cleared)| (cleared.node, at)).collect();
        for (at, Cleared { member, node, pods }) in plan.cleared.iter_mut().enumerate() {
            if member.is_none() || last_on.get(node) == Some(&at) {
                continue;
            }
            pods.retain(|victim| {
                self.world.cache.place(Arc::clone(victim), *node);
                let mut here = attempt
                    .reserved
                    .iter()
                    .map(|(_, reservation)| reservation)
                    .filter(|it| it.node_id == *node);
                let can_stay = !reaches_other_nodes(victim)
                    && here.all(|reservation| self.still_fits(&reservation.turn, *node));
                if !can_stay {
                    self.world.cache.unplace(&victim.uid);
                }
                !can_stay
            });
        }
    }

    fn still_fits(&mut self, turn: &Turn, node: NodeId) -> bool {
        self.world.cache.unplace(&turn.pod.uid);
        let fits = self.world.trial(turn).obstacles(node).is_empty();
        self.world.cache.place(Arc::clone(&turn.pod), node);
        fits
    }

    /// Pods that are already leaving the gang's nominated nodes count as gone, so that waiting for them
    /// costs no further victims.
    fn discount_earlier_victims(&mut self, attempt: &GangAttempt, plan: &mut Plan) {
        for nomination in attempt.earlier.iter().filter(|nomination| nomination.basis == Basis::Preemption) {
            let snapshot = self.world.cache.snapshot();
            let Some(node) = snapshot.node_named(&nomination.node) else { continue };
            let is_leaving =
                |pod: &&Arc<Pod>| pod.priority() < nomination.pod.priority() && snapshot.is_doomed(pod);
            let pods: Vec<Arc<Pod>> = snapshot.shared_pods_on(node).filter(is_leaving).cloned().collect();
            pods.iter().for_each(|pod| drop(self.world.cache.unplace(&pod.uid)));
            plan.cleared.extend((!pods.is_empty()).then_some(Cleared { member: None, node, pods }));
        }
    }

    fn pods_in_the_way(
        &mut self,
        turn: &Turn,
        diagnosis: &Diagnosis,
        way: Way,
    ) -> Option<(NodeId, Vec<Arc<Pod>>)> {
        match way {
            Way::Evicting => match self.seek_victims(turn, diagnosis, None)? {
                Remedy::Evict { node, victims } => Some((node, victims)),
                Remedy::Wait(_) | Remedy::Hopeless(_) => None,
            },
            Way::Holding => self.nearest_to_free(turn, diagnosis),
        }
    }

    /// The node where the least has yet to come free, and the pods there that the member would wait for.
    /// Room that comes free anywhere thus draws the hold to it, and the shortfall only ever shrinks.
    fn nearest_to_free(&mut self, turn: &Turn, diagnosis: &Diagnosis) -> Option<(NodeId, Vec<Arc<Pod>>)> {
        let (mut trial, curable) = (self.world.trial(turn), diagnosis.curable());
        let snapshot = trial.snapshot();
        let needs: Vec<_> = turn
            .pod
            .spec
            .requests
            .iter()
            .chain([(&*PODS, 1)])
            .map(|(name, amount)| (snapshot.column(name), amount))
            .collect();
        let shortfall = |node: NodeId| {
            let parts =
                needs.iter().map(|(column, amount)| 1.0 - column.free_on(node) as f64 / *amount as f64);
            (parts.fold(0.0, f64::max) * 1e6) as u32
        };
        let held_before = turn.first_choice.as_ref().and_then(|name| snapshot.node_named(name));
        let mut nearest: BinaryHeap<_> =
            curable.iter().map(|node| Reverse((shortfall(node), Some(node) != held_before, node))).collect();

        let mut clearing = trial.clearing(&curable);
        while let Some(Reverse((.., node))) = nearest.pop() {
            let (snapshot, ledgers) = (clearing.trial.snapshot(), clearing.trial.ledgers);
            let will_end = |pod: &&Arc<Pod>| !pod.is_fixture && ledgers.gang_id_of(pod) != turn.seniority.1;
            let mut pods: Vec<Arc<Pod>> = snapshot.shared_pods_on(node).filter(will_end).cloned().collect();
            // The pods that are counted on to stay are those that are not already leaving.
            pods.sort_by_key(|pod| (pod.terminating, pod.uid.clone()));
            if let Ok(awaited) = clearing.make_room(node, &pods) {
                return Some((
                    node,
                    awaited.into_iter().map(|position| Arc::clone(&pods[position])).collect(),
                ));
            }
        }
        None
    }
}
