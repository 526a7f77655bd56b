//! From a unit to a plan: bind it, or make room for it, or say why neither can be done.
//!
//! A gang's members are tried back to back. They either reach their quorum or give everything back before
//! any other pod is looked at, so no two gangs can block each other.

use std::rc::Rc;
use std::sync::Arc;

use super::arrange::Obstacles;
use super::holds::{SHORTEST_STALL, expected_start};
use super::place::{Batch, Goal, Memo, Placement};
use super::{Failure, Planner, Reservation, Room, RoomHint, Txn, Unit};
use crate::cache::{Basis, Nomination};
use crate::framework::{Gang, GangPolicy, Reason, Victims};
use crate::model::{Changes, NodeId, Pod};

pub(super) const CUT_SHORT: &str = "The search for an arrangement was cut short, as it took too long.";
/// With more kinds of member than this, asking about a change would cost as much as an attempt.
const MOST_KINDS_IN_A_HINT: usize = 8;

#[derive(Default)]
pub(crate) struct Plan {
    /// These are in the cache already.
    #[expect(clippy::vec_box, reason = "each moves on into a binding cycle")]
    pub binds: Vec<Box<Reservation>>,
    /// Each with the pod that it makes room for, and the node.
    pub evictions: Vec<(Arc<Pod>, NodeId, Victims)>,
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
    /// Whether the attempt used all its steps.
    pub was_cut_short: bool,
}

impl Planner {
    pub(crate) fn plan(&mut self, unit: &Unit) -> Plan {
        // The counts that a pod asked for last time live on only if it asks for them again.
        let tallies: Vec<_> =
            unit.members.iter().map(|member| self.cache.take_tallies(&member.pod.uid)).collect();
        self.may_consult = self.profiles.iter().all(|profile| !profile.is_simulated);
        let mut txn = self.begin();
        let plan = txn.decide(unit);
        let plan = txn.into_plan(plan);
        self.may_consult = false;
        tallies.into_iter().for_each(|held| self.cache.release_tallies(held));
        plan
    }

    pub(super) fn evict_for(&self, unit: &Unit, placements: Vec<Placement>, plan: &mut Plan) {
        plan.nominations = self.nominations_for(unit, &placements, Room::Evicting);
        let evicting = placements.into_iter().filter(|it| !it.victims.pods.is_empty());
        plan.evictions =
            evicting.map(|it| (Arc::clone(&unit.members[it.member].pod), it.node, it.victims)).collect();
    }
}

impl Txn<'_> {
    fn decide(&mut self, unit: &Unit) -> Plan {
        let earlier = self.take_nominations(unit);
        self.book_for_rivals(&unit.members);
        if let Some(plan) = self.refuse_for_queue(unit) {
            return plan;
        }
        let plan = match &unit.gang {
            Some((gang, policy)) => self.decide_for_gang(unit, gang, policy, &earlier),
            None => self.decide_alone(unit, &earlier),
        };
        let is_paused = plan.unschedulable.as_ref().is_some_and(|it| it.failure.is_paused);
        if is_paused { Plan { nominations: earlier, ..plan } } else { plan }
    }

    fn decide_alone(&mut self, unit: &Unit, earlier: &[Nomination]) -> Plan {
        let (start, everywhere, mut plan) =
            (self.savepoint(), self.snapshot().nodes().clone(), Plan::default());
        let batch = Batch::whole(unit, Goal::Bind, &everywhere);
        let Err((_, mut failure)) = self.place_one(&batch, 0, &everywhere, &mut Memo::default()) else {
            return plan;
        };
        self.evict_for(unit, self.placed_since(start).cloned().collect(), &mut plan);
        plan.nominations.extend(
            earlier.iter().filter(|it| failure.awaits_victims && it.basis == Basis::Preemption).cloned(),
        );
        if plan.nominations.is_empty() {
            plan.nominations = self.hold_for_lone_pod(unit, earlier, &mut failure);
        }
        Plan {
            unschedulable: Some(Unschedulable { failure, watcher: 0, room: None, was_cut_short: false }),
            ..plan
        }
    }

    fn decide_for_gang(
        &mut self,
        unit: &Unit,
        gang: &Gang,
        policy: &GangPolicy,
        earlier: &[Nomination],
    ) -> Plan {
        let (gap, mut plan, start) = (self.resource_gap(unit), Plan::default(), self.savepoint());
        let Err(obstacles) =
            (if gap.is_none() { self.arrange_for_good(unit) } else { Err(Obstacles::default()) })
        else {
            let Err((watcher, failure)) = self.approve_members(unit, start) else { return plan };
            self.roll_back(start);
            return Plan {
                unschedulable: Some(Unschedulable { failure, watcher, room: None, was_cut_short: false }),
                ..plan
            };
        };
        let is_in_line = policy
            .nodes_per_hold
            .zip(unit.members.first())
            .is_none_or(|(nodes, first)| self.is_in_line_for_a_hold(first, nodes.get()));
        let hold_after = policy.hold_after.filter(|_| is_in_line && !gang.missing.is_met());
        let until_hold = hold_after.map(|after| (unit.waiting_since + after).since(self.now()));
        let stall =
            hold_after.filter(|_| until_hold.is_some_and(|it| it.is_zero())).map(|it| it.max(SHORTEST_STALL));
        let top = unit.members.iter().max_by_key(|member| member.pod.priority());
        let may_evict = gap.is_none()
            && !gang.never_preempts
            && top.is_some_and(|member| self.has_possible_victims(&member.pod))
            && !unit.members.iter().any(|member| self.cycle(member).has_victims_reviewed());

        let (has_gap, mut room, mut ran_out) = (gap.is_some(), None, false);
        if may_evict && let Some(placements) = self.plan_evictions(unit, earlier) {
            self.evict_for(unit, placements, &mut plan);
            room = Some(Room::Evicting);
        } else {
            ran_out = may_evict && self.steps_left <= 0;
            if let Some(hold) = stall.and_then(|stall| self.plan_hold(unit, earlier, stall)) {
                (plan.nominations, room) = (hold, Some(Room::Held));
            }
            ran_out |= stall.is_some() && self.steps_left <= 0;
        }
        let (watcher, mut failure) = self.gang_failure(unit, gang, gap, &obstacles);
        if obstacles.was_cut_short {
            failure.message += &format!(" {CUT_SHORT}");
        }
        failure.message += match room {
            Some(Room::Evicting) if top.is_some_and(|it| self.caches.queue_of(&it.pod).is_some()) => {
                " Pods are being evicted to make room."
            }
            Some(Room::Evicting) => " Pods of lower priority are being evicted to make room.",
            Some(Room::Held) => " Room is held for the group as it comes free.",
            None if ran_out => " The search for room was cut short, as it took too long.",
            None => "",
        };
        failure.message += &expected_start(&plan.nominations);
        if widen_retries(&mut failure, unit, &obstacles, room, stall.is_some())
            && !has_gap
            && room != Some(Room::Evicting)
        {
            failure.room_hint = self.room_hint(unit, &plan.nominations, stall.is_some());
        }
        let review = if stall.is_some() { stall.filter(|_| room == Some(Room::Held)) } else { until_hold };
        failure.patience = failure.patience.into_iter().chain(review).min();
        let was_cut_short = obstacles.was_cut_short || ran_out;
        Plan { unschedulable: Some(Unschedulable { failure, watcher, room, was_cut_short }), ..plan }
    }

    /// Also returns the member that it is about.
    fn gang_failure(
        &self,
        unit: &Unit,
        gang: &Gang,
        gap: Option<Reason>,
        obstacles: &Obstacles,
    ) -> (usize, Failure) {
        let failures = &obstacles.failures;
        let first =
            failures.iter().find(|it| obstacles.rule.is_some() && !it.1.is_refusal()).or(failures.first());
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
        let Gang { id, quorum, missing, .. } = gang;
        let message = match (&obstacles.rule, first) {
            (Some(rule), Some(_)) => format!("{id} {rule}; {}", cause.message),
            (Some(rule), None) => format!("{id} {rule}."),
            (None, _) => {
                let reached = (quorum - missing.total + obstacles.reached as i64).clamp(0, *quorum);
                format!("{id} reached {reached} of {quorum} members; {}", cause.message)
            }
        };
        (first.map_or(0, |(member, _)| *member), Failure { message, ..cause })
    }

    /// `None` unless other pods matter to the members only by their requests.
    fn room_hint(&self, unit: &Unit, hold: &[Nomination], may_hold: bool) -> Option<Rc<RoomHint>> {
        let kinds = unit.by_kind(&Vec::from_iter(0..unit.members.len()));
        let with_needs = |kind: &Vec<usize>| {
            let (member, run) = (&unit.members[kind[0]], self.cycle(&unit.members[kind[0]]));
            let (_, needs) = run.needs().filter(|_| run.bookers().next().is_none())?;
            Some((member.clone(), needs))
        };
        let kinds = (kinds.len() <= MOST_KINDS_IN_A_HINT)
            .then(|| kinds.iter().map(with_needs).collect::<Option<_>>())??;
        let farthest = self.shortfalls(hold).into_values().max().unwrap_or(0);
        Some(Rc::new(RoomHint { kinds, farthest, wants_a_hold: may_hold && hold.is_empty() }))
    }
}

/// The plugins' hints are about one pod. They serve for a gang only if any member would do, and only
/// while there is no plan to keep up to date. Returns whether it has added a wait that no plugin judges.
fn widen_retries(
    failure: &mut Failure,
    unit: &Unit,
    obstacles: &Obstacles,
    room: Option<Room>,
    may_hold: bool,
) -> bool {
    failure.retry_on.take_if(|_| obstacles.failures.iter().any(|(_, it)| it.retry_on.is_none()));
    let Some(retry_on) = &mut failure.retry_on else { return false };
    let are_alike = unit.members.windows(2).all(|pair| {
        let (left, right) = (&pair[0].pod, &pair[1].pod);
        left.spec == right.spec && left.labels == right.labels && left.volumes == right.volumes
    });
    if room.is_some() || !are_alike || obstacles.retry_on.is_some() {
        let named =
            obstacles.failures.iter().flat_map(|(_, it)| it.retry_on.iter().flatten()).map(|(_, on)| *on);
        let all = named
            .chain(obstacles.retry_on)
            .fold(Changes::ROOM_FREED | Changes::ANY_TO_A_NODE, Changes::union);
        *retry_on = vec![(None, all)];
        return true;
    }
    // A node that is full can still make a hold possible.
    retry_on.extend(may_hold.then_some((None, Changes::ANY_TO_A_NODE | Changes::POD_REMOVED)));
    may_hold
}
