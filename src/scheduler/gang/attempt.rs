//! One attempt to place a gang's quorum.

use std::cmp::Reverse;
use std::time::Duration;

use super::lineup::Lineup;
use super::making_room::Way;
use crate::cache::{Basis, Nomination, Seniority};
use crate::framework::{Candidates, CycleState, Failure, Gang, GangOutcome, GangPolicy, Reason};
use crate::model::{Changes, Event, GangId, Headcount, Remark, Symbol};
use crate::queue::Pace;
use crate::scheduler::cycle::{NoNode, Turn};
use crate::scheduler::observe::Status;
use crate::scheduler::reservation::Reservation;
use crate::scheduler::setback::Setback;
use crate::scheduler::{Command, Scheduler};

/// A gang this large serves its back-off whatever happens, since each attempt holds up other pods.
const LARGE: usize = 64;

pub(super) struct Member {
    pub turn: Turn,
    pub role: Symbol,
}

pub(super) struct GangAttempt {
    pub gang: Gang,
    pub members: Vec<Member>,
    /// By position in `members`.
    pub reserved: Vec<(usize, Reservation)>,
    /// The room that was kept for members when the attempt began.
    pub earlier: Vec<Nomination>,
}

impl GangAttempt {
    /// The members that hold no reservation.
    pub(super) fn lineup(&self) -> Lineup {
        let mut is_reserved = vec![false; self.members.len()];
        self.reserved.iter().for_each(|(position, _)| is_reserved[*position] = true);
        let mut lineup = Lineup::default();
        for (position, member) in
            self.members.iter().enumerate().filter(|(position, _)| !is_reserved[*position])
        {
            lineup.push(position, &member.role);
        }
        lineup
    }
}

impl Scheduler {
    /// Gives a popped pod its turn, together with its gang if that is short of its quorum.
    pub(in crate::scheduler) fn take_turn(&mut self, turn: &Turn) {
        let policy = self.world.profiles[turn.profile].gang_policy().map(|(_, policy)| policy);
        let Some((policy, id)) =
            policy.and_then(|policy| Some((policy, self.world.ledgers.gang_id_of(&turn.pod)?)))
        else {
            return self.cycle(turn);
        };
        let gang = self.world.ledgers.gang_of(&turn.pod);
        if gang.as_ref().is_some_and(|gang| gang.missing.is_met()) {
            self.release_room_of(&id, turn);
            return self.cycle(turn);
        }
        // A gang that lacks members is turned back one pod at a time, or n arrivals would cost n² turns.
        let trial = self.world.trial(turn);
        let (run, mut nodes) = (trial.run(), Candidates::new(trial.snapshot().nodes().clone()));
        let setback = match (run.gang_pre_filter(&mut CycleState::default(), &mut nodes), gang) {
            (Ok(()), Some(gang)) => return self.attempt_gang(turn, gang, policy),
            (Ok(()), None) => return self.cycle(turn),
            (Err(Failure::Unschedulable { plugin, reason }), _) => {
                let waits = vec![(Some(plugin), reason.retry_on)];
                Setback::parked(run.diagnose(nodes, Some((plugin, reason))).to_string(), waits)
            }
            (Err(failure), _) => failure.into(),
        };
        self.release_room_of(&id, turn);
        self.drop_nomination(&turn.pod.uid);
        self.set_back(turn, &setback);
    }

    /// Frees the room kept for a gang that cannot start or no longer needs to. Its pods look again.
    fn release_room_of(&mut self, gang: &GangId, except: &Turn) {
        for uid in self
            .world
            .cache
            .snapshot()
            .nominations()
            .of_gang(gang)
            .iter()
            .filter(|uid| **uid != except.pod.uid)
        {
            self.drop_nomination(uid);
            self.activate(uid);
        }
    }

    fn attempt_gang(&mut self, popped: &Turn, gang: Gang, policy: GangPolicy) {
        let mut attempt = self.gather(popped, gang);
        let gap = self.resource_gap(&attempt.gang.id, false);
        if gap.is_none() {
            self.take_up_room_made(&mut attempt);
        }
        let (mut lineup, mut failures) = (attempt.lineup(), Vec::new());
        while gap.is_none()
            && let Some(position) = lineup.next(&self.missing(&attempt))
        {
            match self.reserve_member(&attempt.members[position].turn) {
                Ok(reservation) => attempt.reserved.push((position, reservation)),
                Err(setback) => failures.push((position, setback)),
            }
        }
        if self.missing(&attempt).is_met() {
            self.admit(attempt);
        } else {
            self.reject(attempt, gap, failures, policy);
        }
    }

    /// Members whose room is ready take it before a sibling can. Otherwise they would trade places at
    /// every attempt, and each trade would wake other pods.
    fn take_up_room_made(&mut self, attempt: &mut GangAttempt) {
        for (position, Member { turn, role }) in
            attempt.members.iter().enumerate().filter(|(_, member)| member.turn.first_choice.is_some())
        {
            let missing = self.missing(attempt);
            let mut state = CycleState::default();
            // A role that is short comes first, so a place in the total may be spoken for.
            let for_short_roles: i64 = missing.roles.iter().map(|(_, count)| count.max(&0)).sum();
            if (missing.of(role) > 0 || missing.total > for_short_roles)
                && let Some(node) = self.first_choice_if_ready(turn, &mut state)
                && let Ok(reservation) = self.reserve(turn, node, state, true)
            {
                attempt.reserved.push((position, reservation));
            }
        }
    }

    /// Takes the gang's waiting members off the queue.
    fn gather(&mut self, popped: &Turn, gang: Gang) -> GangAttempt {
        let siblings = self
            .world
            .ledgers
            .gangs
            .iter()
            .flat_map(|gangs| gangs.borrow().waiting(&gang.id))
            .collect::<Vec<_>>();
        let takes_part = |turn: &Turn| self.world.profiles[turn.profile].gang_policy().is_some();
        let mut turns: Vec<Turn> =
            siblings.iter().filter_map(|uid| self.turn_of(uid)).filter(takes_part).collect();
        turns.retain(|turn| turn.pod.uid == popped.pod.uid || self.queue.claim(&turn.pod.uid));
        if !turns.iter().any(|turn| turn.pod.uid == popped.pod.uid) {
            turns.push(popped.clone());
        }
        turns.sort_by_key(|turn| (turn.first_choice.is_none(), Reverse(turn.pod.priority())));

        let oldest = turns.iter().map(|turn| turn.seniority.0).min().unwrap_or(popped.started);
        let seniority = Seniority(oldest, Some(gang.id.clone()));
        let mut holders = self.world.cache.snapshot().nominations().of_gang(&gang.id);
        holders.extend(turns.iter().map(|turn| turn.pod.uid.clone()));
        let earlier = holders.iter().filter_map(|uid| self.world.cache.nominations().take(uid)).collect();
        let member = |turn: Turn| Member {
            role: self.world.ledgers.gang_of(&turn.pod).map(|gang| gang.role).unwrap_or_default(),
            turn: Turn { seniority: seniority.clone(), ..turn },
        };
        GangAttempt { members: turns.into_iter().map(member).collect(), gang, reserved: Vec::new(), earlier }
    }

    pub(super) fn missing(&self, attempt: &GangAttempt) -> Headcount {
        let gang = attempt.members.first().and_then(|member| self.world.ledgers.gang_of(&member.turn.pod));
        gang.map_or_else(|| attempt.gang.missing.clone(), |gang| gang.missing)
    }

    pub(super) fn resource_gap(&self, gang: &GangId, once_empty: bool) -> Option<Reason> {
        self.world.ledgers.gangs.as_ref()?.borrow().resource_gap(
            gang,
            self.world.cache.snapshot(),
            once_empty,
        )
    }

    pub(super) fn tell_outcome(&self, gang: &GangId, outcome: GangOutcome) {
        let result = if matches!(outcome, GangOutcome::Released) { "scheduled" } else { "unschedulable" };
        self.metrics.gang_attempts.with_label_values(&[result]).inc();
        if let Some(gangs) = &self.world.ledgers.gangs {
            gangs.borrow_mut().attempted(gang, outcome, self.world.clock.now());
        }
    }

    fn reserve_member(&mut self, turn: &Turn) -> Result<Reservation, Setback> {
        let turn = &Turn { started: self.world.clock.now(), ..turn.clone() };
        let (mut state, earlier_tallies) =
            (CycleState::default(), self.world.cache.take_tallies(&turn.pod.uid));
        let choice = self.choose(turn, &mut state);
        self.world.cache.release_tallies(earlier_tallies);
        match choice {
            Ok(node) => self.reserve(turn, node, state, true),
            Err(NoNode::Refused(diagnosis)) => Err(self.refusal(turn, &diagnosis, diagnosis.to_string())),
            Err(NoNode::Other(setback)) => Err(setback),
        }
    }

    /// The quorum is reserved. The other members follow one by one.
    fn admit(&mut self, attempt: GangAttempt) {
        let mut surplus: Vec<Option<&Member>> = attempt.members.iter().map(Some).collect();
        for (position, reservation) in attempt.reserved {
            surplus[position] = None;
            self.commit(reservation);
        }
        self.announce_lapsed(attempt.earlier);
        for Member { turn, .. } in surplus.into_iter().flatten() {
            let rank = self.world.run(turn.profile, &turn.pod).rank();
            self.queue.give_back(&turn.pod.uid, rank);
        }
    }

    fn reject(
        &mut self,
        mut attempt: GangAttempt,
        gap: Option<Reason>,
        failures: Vec<(usize, Setback)>,
        policy: GangPolicy,
    ) {
        let Some(first) = attempt.members.first().map(|member| member.turn.clone()) else { return };
        let (id, quorum, now) = (attempt.gang.id.clone(), attempt.gang.quorum, self.world.clock.now());
        let reached = (quorum - self.missing(&attempt).total).clamp(0, quorum);
        let mut setback = match (&gap, failures.first()) {
            (Some(gap), _) => Setback::parked(format!("{gap}."), vec![(None, gap.retry_on)]),
            (None, Some((position, setback))) => {
                let pod = &attempt.members[*position].turn.pod;
                Setback { message: format!("pod {pod} did not fit: {}", setback.message), ..setback.clone() }
            }
            (None, None) => Setback::parked(
                "too few members that berth can place, in all or in some role.".to_owned(),
                Vec::new(),
            ),
        };
        setback.message = format!("{id} reached {reached} of {quorum} members; {}", setback.message);

        let hold_from = policy.hold_after.map(|after| first.seniority.0 + after);
        let way = self.make_room(&mut attempt, hold_from.is_some_and(|from| from <= now));
        let was_held = attempt.earlier.iter().any(|nomination| matches!(nomination.basis, Basis::Hold(_)));
        let is_held = way == Some(Way::Holding);
        match way {
            Some(Way::Evicting) => {
                setback.message += " Pods of lower priority are being evicted to make room."
            }
            Some(Way::Holding) => setback.message += " Room is held for the group as it comes free.",
            None => {}
        }
        if is_held != was_held && way != Some(Way::Evicting) {
            let (reason, note) = if is_held {
                (
                    "CapacityHeld",
                    format!(
                        "{id} has waited long, so room is held for it against later work of equal or lower priority"
                    ),
                )
            } else {
                ("CapacityReleased", format!("{id} can no longer fit, so no room is held for it"))
            };
            let remark = Remark { about: Some(attempt.gang.object.clone()), is_warning: false, reason, note };
            self.commands.push(Command::Event(Event::remark(&first.pod, remark, now)));
        }
        self.announce_lapsed(std::mem::take(&mut attempt.earlier));
        if setback.status != Status::Wait {
            // A back-off would give up the room that is being made.
            let backoff = if way.is_some() { Duration::ZERO } else { policy.backoff };
            self.tell_outcome(&id, GangOutcome::Rejected { message: &setback.message, is_held, backoff });
        }

        // The plugins' hints are about one pod. They hold for a gang only if any member would do.
        let are_alike = attempt.members.iter().all(|member| {
            member.turn.pod.spec == first.pod.spec && member.turn.pod.labels == first.pod.labels
        });
        if failures.iter().any(|(_, failure)| failure.retry_on.is_none()) {
            setback.retry_on = None;
        }
        if let Some(retry_on) = &mut setback.retry_on {
            let of_failures = failures.iter().flat_map(|(_, failure)| failure.retry_on.iter().flatten());
            let kinds = of_failures
                .chain(&*retry_on)
                .fold(Changes::ROOM_FREED | Changes::ANY_TO_A_NODE, |all, (_, on)| all | *on);
            if way.is_some() || !are_alike {
                *retry_on = vec![(None, kinds)];
            } else if hold_from.is_some_and(|from| from <= now) {
                // A node that is full can still make a hold possible.
                retry_on.push((None, Changes::ANY_TO_A_NODE | Changes::POD_REMOVED));
            }
        }
        let until_hold = hold_from.filter(|from| now < *from).map(|from| from.since(now));
        setback.patience = setback.patience.into_iter().chain(until_hold).min();
        let is_urgent = self.world.run(first.profile, &first.pod).rank().is_urgent();
        if setback.status != Status::Wait {
            setback.pace = match (attempt.members.len() >= LARGE, is_urgent) {
                (true, _) => Pace::Patient,
                (false, true) => Pace::AtOnce,
                (false, false) => Pace::Usual,
            };
        }

        // One member stands watch, and brings the others when it wakes.
        let watchman = failures.first().map_or(0, |(position, _)| *position);
        let asleep = Setback { retry_on: Some(Vec::new()), patience: None, ..setback.clone() };
        for (position, member) in attempt.members.iter().enumerate() {
            self.set_back(&member.turn, if position == watchman { &setback } else { &asleep });
        }
    }
}
