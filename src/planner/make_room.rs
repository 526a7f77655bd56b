//! Making room for a gang that does not fit: by evicting, or by holding it as it comes free.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::holds::{SHORTEST_STALL, expected_start};
use super::place::{Batch, Goal, Memo, Placement};
use super::txn::Savepoint;
use super::{Failure, Planner, QueuedPod, Txn, Unit};
use crate::cache::{Basis, Nomination, Progress};
use crate::framework::{DisruptionMode, Gang};
use crate::model::{GangId, Headcount, Moment, NodeId, Pod};

/// With the node that it was on.
type Victim = (Arc<Pod>, NodeId);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    Evicting,
    Held,
}

impl Planner {
    /// A gang within its queue's share does not wait for a borrower's hold to end.
    pub(super) fn is_in_line_for_a_hold(&self, queued: &QueuedPod, nodes_per_hold: usize) -> bool {
        let (snapshot, is_a_gang) = (self.snapshot(), queued.seniority.1.is_some());
        let most = snapshot.nodes().len().div_ceil(nodes_per_hold);
        !snapshot.nominations().has_holds_ahead(most, &queued.pod, &queued.seniority)
            || (is_a_gang && queued.bid.standing.as_ref().is_some_and(|it| it.is_within_share))
    }

    pub(super) fn nominations_for(
        &self,
        unit: &Unit,
        placements: &[Placement],
        room: Room,
    ) -> Vec<Nomination> {
        let standing = placements.first().and_then(|first| self.standing(&unit.members[first.member].pod));
        let nominate = |placement: &Placement| {
            let (queued, node) = (&unit.members[placement.member], self.snapshot().node(placement.node)?);
            let basis =
                if room == Room::Held { Basis::Hold(queued.seniority.clone()) } else { Basis::Preemption };
            let nomination = Nomination::new(
                Arc::clone(&queued.pod),
                node.name.clone(),
                basis,
                queued.seniority.1.clone(),
            );
            Some(Nomination { standing: standing.clone(), ..nomination })
        };
        placements.iter().filter_map(nominate).collect()
    }
}

impl Txn<'_> {
    /// Where the quorum would be held. A hold that has gained nothing for `stall` moves to nodes whose pods
    /// have all come since, as it would have had its room there by now.
    pub(super) fn plan_hold(
        &mut self,
        unit: &Unit,
        earlier: &[Nomination],
        stall: Duration,
    ) -> Option<Vec<Nomination>> {
        let held: Vec<_> = earlier.iter().filter(|it| matches!(it.basis, Basis::Hold(_))).cloned().collect();
        let before = self.progress(&held);
        let has_stalled =
            self.now().since(before.gained_at.max(before.expected_start.unwrap_or_default())) >= stall;
        let outlasted = if has_stalled { Some(before.gained_at) } else { before.outlasted };

        let placements = self.planning_a_hold(|txn| txn.place_for_hold(unit, outlasted))?;
        let mut hold = self.nominations_for(unit, &placements, Room::Held);
        let shortfalls = self.shortfalls(&hold);
        let progress = match shortfalls.keys().eq(self.shortfalls(&held).keys()) {
            true => before,
            false => {
                Progress { shortfall: shortfalls.values().sum(), gained_at: self.now(), outlasted, ..before }
            }
        };
        let expected_start =
            placements.iter().flat_map(|it| &it.victims.pods).filter_map(|pod| pod.ends_by(self.now())).max();
        hold.iter_mut().for_each(|it| it.progress = Progress { expected_start, ..progress });
        Some(hold)
    }

    fn place_for_hold(&mut self, unit: &Unit, outlasted: Option<Moment>) -> Option<Vec<Placement>> {
        let (start, mut txn) = (self.savepoint(), self.nested());
        txn.count_on_releases();
        if unit.gang.is_some() {
            txn.arrange(unit, Goal::Hold(outlasted)).ok().filter(|()| txn.resource_gap(unit).is_none())?;
        } else {
            let everywhere = txn.snapshot().nodes().clone();
            let batch = Batch::whole(unit, Goal::Hold(outlasted), &everywhere);
            txn.place_one(&batch, 0, &everywhere, &mut Memo::default()).ok()?;
        }
        Some(txn.placed_since(start).cloned().collect())
    }

    /// A pod in no gang gets a hold only if it would have to wait for several pods, and only a few such pods do.
    /// Otherwise a long backlog would hold every node.
    pub(super) fn hold_for_lone_pod(
        &mut self,
        unit: &Unit,
        earlier: &[Nomination],
        failure: &mut Failure,
    ) -> Vec<Nomination> {
        let Some(queued) = unit.members.first().filter(|_| failure.wants_a_hold) else {
            return Vec::new();
        };
        let policy = self.profiles[queued.profile].gang_policy();
        let Some(after) = policy.and_then(|(_, policy)| policy.hold_after) else { return Vec::new() };
        let until_hold = (unit.waiting_since + after).since(self.now());
        if !until_hold.is_zero() {
            failure.patience = failure.patience.into_iter().chain([until_hold]).min();
            return Vec::new();
        }

        let stall = after.max(SHORTEST_STALL);
        let Some(hold) = self.plan_hold(unit, earlier, stall) else { return Vec::new() };
        failure.message = format!(
            "{}. Room is held for the pod as it comes free.{}",
            failure.message.trim_end_matches('.'),
            expected_start(&hold)
        );
        failure.patience = Some(stall);
        hold
    }

    /// Where the quorum would go and who would have to leave, if the whole quorum can be placed.
    pub(super) fn plan_evictions(&mut self, unit: &Unit, earlier: &[Nomination]) -> Option<Vec<Placement>> {
        // Pods that are already leaving the nominated nodes count as gone, so waiting costs no further victims.
        let mut leaving = Vec::new();
        for Nomination { pod, node, standing, .. } in
            earlier.iter().filter(|it| it.basis == Basis::Preemption)
        {
            let snapshot = self.snapshot();
            let pods = snapshot.node_named(node).into_iter().flat_map(|node| snapshot.pods_on(node));
            let victims = pods.filter(|other| {
                (standing.is_some() || other.priority() < pod.priority()) && snapshot.is_evicting(other)
            });
            leaving.extend(victims.map(|victim| victim.uid.clone()));
        }
        let (start, mut txn) = (self.savepoint(), self.nested());
        txn.count_on_releases();
        leaving.iter().for_each(|uid| txn.remove(uid));
        txn.arrange(unit, Goal::Evict).ok()?;
        let placements: Vec<_> = txn.placed_since(start).cloned().collect();
        let awaits_a_release =
            txn.cache.has_releases_pending() && earlier.iter().any(|it| it.basis == Basis::Preemption);
        let frees_room = awaits_a_release
            || !leaving.is_empty()
            || placements.iter().any(|it| !it.victims.pods.is_empty());
        frees_room.then(|| txn.reprieve(unit, placements, start))
    }

    /// A later member's victims can leave enough over for an earlier member's victim to stay after all.
    fn reprieve(&mut self, unit: &Unit, mut placements: Vec<Placement>, start: Savepoint) -> Vec<Placement> {
        let reaches_other_nodes =
            |pod: &Pod| !pod.spec.rules.affinity_terms.is_empty() || !pod.spec.rules.spread.is_empty();
        // The check below could not take back what plugins have booked for a member.
        let books = |member: &QueuedPod| {
            !member.pod.volumes.is_empty() || self.cycle(member).bookers().next().is_some()
        };
        if unit.members.iter().any(|member| reaches_other_nodes(&member.pod) || books(member)) {
            return placements;
        }
        let (mut members_on, mut whole) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for Placement { member, node, victims } in &placements {
            members_on.entry(*node).or_default().push(&unit.members[*member]);
            whole.extend(victims.gangs.iter().cloned());
        }
        for (gang, victims) in self.victims_by_gang(&placements, &whole, start) {
            if victims.iter().any(|(pod, _)| reaches_other_nodes(pod)) {
                continue;
            }
            // With all of it counted as gone, what it misses is what has to stay.
            let quorum =
                gang.as_ref().filter(|it| it.disruption == DisruptionMode::Quorum).map(|it| &it.missing);
            let spare = quorum.map_or(0, |it| victims.len() as i64 - it.total).max(0);
            let (mut txn, mut staying, mut lost) = (self.nested(), Headcount::default(), 0);
            for (pod, node) in &victims {
                if lost <= spare && txn.put_back(pod, *node, members_on.get(node).map_or(&[], Vec::as_slice))
                {
                    staying.add(&txn.caches.gang_of(pod).map(|it| it.role).unwrap_or_default(), 1);
                } else {
                    lost += 1;
                }
            }
            if lost == 0 || quorum.is_some_and(|it| it.is_met_by(&staying)) {
                txn.keep();
                gang.into_iter().for_each(|it| _ = whole.remove(&it.id));
            }
        }
        for Placement { victims, .. } in &mut placements {
            victims.pods.retain(|pod| self.snapshot().placed(&pod.uid).is_none());
            victims.gangs.retain(|gang| whole.contains(gang));
        }
        placements
    }

    /// The victims in the order of their eviction. Those of a gang that goes whole are together, with that
    /// gang. Every other is by itself, as is one that was leaving already.
    fn victims_by_gang(
        &self,
        placements: &[Placement],
        whole: &BTreeSet<GangId>,
        start: Savepoint,
    ) -> Vec<(Option<Gang>, Vec<Victim>)> {
        let victims: HashSet<_> =
            placements.iter().flat_map(|it| &it.victims.pods).map(|pod| &pod.uid).collect();
        let newly_evicted: HashSet<_> = self.evicted_since(start).collect();
        let (mut all, mut position_of) = (Vec::new(), HashMap::default());
        for (pod, node) in self.removed_since(start).filter(|(pod, _)| victims.contains(&pod.uid)) {
            let gang = self
                .caches
                .gang_of(pod)
                .filter(|it| whole.contains(&it.id) && newly_evicted.contains(&pod.uid));
            let position =
                gang.as_ref().map_or(all.len(), |it| *position_of.entry(it.id.clone()).or_insert(all.len()));
            if position == all.len() {
                all.push((gang, Vec::new()));
            }
            all[position].1.push((Arc::clone(pod), node));
        }
        all
    }

    /// Only if the members that were placed on its node still fit.
    fn put_back(&mut self, victim: &Arc<Pod>, node: NodeId, members: &[&QueuedPod]) -> bool {
        let mut txn = self.nested();
        txn.add(victim, node);
        let can_stay = txn.steps_left > 0
            && members.iter().all(|member| {
                let mut txn = txn.nested();
                txn.remove(&member.pod.uid);
                txn.reasons_against(member, node).is_empty()
            });
        can_stay.then(|| txn.keep()).is_some()
    }
}
