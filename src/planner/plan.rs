//! From a unit to a plan: bind it, or make room for it, or say why neither can be done.
//!
//! A gang's members are tried back to back. They either reach their quorum or give everything back before
//! any other pod is looked at, so no two gangs can block each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::place::{Goal, Placement};
use super::{Failure, Planner, QueuedPod, Reservation, Txn, Unit};
use crate::cache::{Basis, Nomination};
use crate::framework::{Gang, GangPolicy, Reason};
use crate::model::{Changes, NodeId, Pod};

#[derive(Default)]
pub(crate) struct Plan {
    /// These are in the cache already.
    #[expect(clippy::vec_box, reason = "each moves on into a binding cycle")]
    pub binds: Vec<Box<Reservation>>,
    /// Each with the pod that it makes room for, and the node.
    pub evictions: Vec<(Arc<Pod>, NodeId, Vec<Arc<Pod>>)>,
    pub nominations: Vec<Nomination>,
    /// What was kept for the unit before. It no longer is, unless it is among `nominations` again.
    pub earlier_nominations: Vec<Nomination>,
    /// Set if nothing is bound.
    pub unschedulable: Option<Unschedulable>,
}

pub(crate) struct Unschedulable {
    pub failure: Failure,
    /// The one member that waits for a change, and brings the others when it wakes.
    pub watcher: usize,
    pub room: Option<Room>,
}

/// How room is being made for a gang.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    Evicting,
    Held,
}

impl Planner {
    pub(crate) fn plan(&mut self, unit: &Unit) -> Plan {
        // The counts that a pod asked for last time live on only if it asks for them again.
        let tallies: Vec<_> =
            unit.members.iter().map(|member| self.cache.take_tallies(&member.pod.uid)).collect();
        let mut txn = self.begin();
        let plan = txn.decide(unit);
        let plan = txn.into_plan(plan);
        tallies.into_iter().for_each(|held| self.cache.release_tallies(held));
        plan
    }

    fn nominate(&self, plan: &mut Plan, unit: &Unit, placements: Vec<Placement>, room: Room) {
        for Placement { member, node, victims, .. } in placements {
            let Some((id, node)) = node.and_then(|id| Some((id, self.snapshot().node(id)?.name.clone())))
            else {
                continue;
            };
            let QueuedPod { pod, seniority, .. } = &unit.members[member];
            let basis = if room == Room::Held { Basis::Hold(seniority.clone()) } else { Basis::Preemption };
            plan.nominations.push(Nomination {
                pod: Arc::clone(pod),
                node,
                basis,
                gang: seniority.1.clone(),
            });
            plan.evictions.extend(
                (room == Room::Evicting && !victims.is_empty()).then(|| (Arc::clone(pod), id, victims)),
            );
        }
    }
}

impl Txn<'_> {
    fn decide(&mut self, unit: &Unit) -> Plan {
        let (earlier, gap, mut plan) =
            (self.take_nominations(unit), self.resource_gap(unit), Plan::default());
        let mut txn = self.nested();
        let mut placements = if gap.is_none() { txn.place(unit, Goal::Bind, |_, _| {}) } else { Vec::new() };
        if txn.missing(unit).is_met() {
            txn.keep();
            return plan;
        }
        let failures: Vec<_> =
            placements.iter_mut().filter_map(|it| Some((it.member, it.failure.take()?))).collect();
        let watcher = failures.first().map_or(0, |(member, _)| *member);
        let Some((gang, GangPolicy { hold_after, .. })) = &unit.gang else {
            let is_waiting = placements.iter().any(|placement| placement.is_waiting);
            plan.nominations
                .extend(earlier.into_iter().filter(|it| is_waiting && it.basis == Basis::Preemption));
            txn.nominate(&mut plan, unit, placements, Room::Evicting);
            let unschedulable = |(_, failure)| Unschedulable { failure, watcher, room: None };
            return Plan { unschedulable: failures.into_iter().next().map(unschedulable), ..plan };
        };

        let until_hold = hold_after.map(|after| (unit.waiting_since + after).since(txn.now()));
        let may_hold = until_hold.is_some_and(|wait| wait.is_zero());
        let top_priority = unit.members.iter().map(|member| member.pod.priority()).max().unwrap_or(i32::MIN);
        let may_evict = gap.is_none() && txn.snapshot().has_pods_below(top_priority);
        let mut failure = txn.gang_failure(unit, gang, gap, failures.first());
        let mut ways =
            [(Room::Evicting, may_evict), (Room::Held, may_hold)].into_iter().filter(|(_, may)| *may);
        let room = ways.find_map(|(room, _)| {
            let more = txn.nested().make_room(unit, room, &placements, &earlier)?;
            placements.extend(more);
            txn.nominate(&mut plan, unit, std::mem::take(&mut placements), room);
            Some(room)
        });
        failure.message += match room {
            Some(Room::Evicting) => " Pods of lower priority are being evicted to make room.",
            Some(Room::Held) => " Room is held for the group as it comes free.",
            None if txn.steps_left <= 0 => " The search for room was cut short, as it took too long.",
            None => "",
        };
        widen_retries(&mut failure, unit, &failures, room, may_hold);
        failure.patience = failure.patience.into_iter().chain(until_hold.filter(|_| !may_hold)).min();
        Plan { unschedulable: Some(Unschedulable { failure, watcher, room }), ..plan }
    }

    fn gang_failure(
        &self,
        unit: &Unit,
        Gang { id, quorum, .. }: &Gang,
        gap: Option<Reason>,
        first: Option<&(usize, Failure)>,
    ) -> Failure {
        let cause = match (gap, first) {
            (Some(gap), _) => Failure::unschedulable(format!("{gap}."), vec![(None, gap.retry_on)]),
            (None, Some((member, failure))) => {
                let message = format!("pod {} did not fit: {}", unit.members[*member].pod, failure.message);
                Failure { message, ..failure.clone() }
            }
            (None, None) => {
                let message = "too few members that berth can place, in all or in some role.";
                Failure::unschedulable(message.to_owned(), Vec::new())
            }
        };
        let reached = (quorum - self.missing(unit).total).clamp(0, *quorum);
        Failure { message: format!("{id} reached {reached} of {quorum} members; {}", cause.message), ..cause }
    }

    /// Where the rest of the quorum would go and who would have to leave, if the whole quorum can be placed.
    fn make_room(
        &mut self,
        unit: &Unit,
        room: Room,
        placed: &[Placement],
        earlier: &[Nomination],
    ) -> Option<Vec<Placement>> {
        if room == Room::Held {
            let placements = self.place(unit, Goal::Hold, |_, _| {});
            return (self.missing(unit).is_met() && self.resource_gap(unit).is_none()).then_some(placements);
        }
        // Pods that are already leaving the nominated nodes count as gone, so waiting costs no further victims.
        let mut leaving = Vec::new();
        for Nomination { pod, node, .. } in earlier.iter().filter(|it| it.basis == Basis::Preemption) {
            let snapshot = self.snapshot();
            let pods = snapshot.node_named(node).into_iter().flat_map(|node| snapshot.pods_on(node));
            let victims =
                pods.filter(|other| other.priority() < pod.priority() && snapshot.is_evicting(other));
            leaving.extend(victims.map(|victim| victim.uid.clone()));
        }
        leaving.iter().for_each(|uid| self.remove(uid));
        let mut placements = self.place(unit, Goal::Evict, |_, _| {});
        placements.retain(|placement| placement.node.is_some());
        let frees_room = !leaving.is_empty() || placements.iter().any(|it| !it.victims.is_empty());
        (self.missing(unit).is_met() && frees_room).then(|| self.reprieve(unit, placed, placements))
    }

    /// A later member's victim can leave enough over for an earlier member's victim to stay after all.
    fn reprieve(
        &mut self,
        unit: &Unit,
        placed: &[Placement],
        mut evicting: Vec<Placement>,
    ) -> Vec<Placement> {
        let reaches_other_nodes =
            |pod: &Pod| !pod.spec.affinity_terms.is_empty() || !pod.spec.spread.is_empty();
        if unit.members.iter().any(|member| reaches_other_nodes(&member.pod)) {
            return evicting;
        }
        let (mut members_on, mut last_to_evict) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for Placement { member, node, victims, .. } in placed.iter().chain(&evicting) {
            members_on.entry(*node).or_default().push(&unit.members[*member]);
            last_to_evict.extend((!victims.is_empty()).then_some((*node, *member)));
        }
        for Placement { member, node: on, victims, .. } in &mut evicting {
            let Some(node) = on.filter(|_| last_to_evict.get(on) != Some(member)) else { continue };
            victims.retain(|victim| {
                let mut txn = self.nested();
                txn.add(victim, node);
                let can_stay = !reaches_other_nodes(victim)
                    && txn.steps_left > 0
                    && members_on[on].iter().all(|member| {
                        let mut txn = txn.nested();
                        txn.remove(&member.pod.uid);
                        txn.reasons_against(member, node).is_empty()
                    });
                can_stay.then(|| txn.keep()).is_none()
            });
        }
        evicting
    }
}

/// The plugins' hints are about one pod. They serve for a gang only if any member would do, and only
/// while there is no plan to keep up to date.
fn widen_retries(
    failure: &mut Failure,
    unit: &Unit,
    of_members: &[(usize, Failure)],
    room: Option<Room>,
    may_hold: bool,
) {
    failure.retry_on.take_if(|_| of_members.iter().any(|(_, it)| it.retry_on.is_none()));
    let Some(retry_on) = &mut failure.retry_on else { return };
    let are_alike = unit.members.windows(2).all(|pair| {
        let (left, right) = (&pair[0].pod, &pair[1].pod);
        left.spec == right.spec && left.labels == right.labels && left.volumes == right.volumes
    });
    if room.is_some() || !are_alike {
        let named = of_members.iter().flat_map(|(_, it)| it.retry_on.iter().flatten());
        *retry_on =
            vec![(None, named.fold(Changes::ROOM_FREED | Changes::ANY_TO_A_NODE, |all, (_, on)| all | *on))];
    } else if may_hold {
        // A node that is full can still make a hold possible.
        retry_on.push((None, Changes::ANY_TO_A_NODE | Changes::POD_REMOVED));
    }
}
