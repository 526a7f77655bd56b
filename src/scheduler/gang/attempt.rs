//! One attempt to place a gang's quorum.

use std::cmp::Reverse;

use super::lineup::Lineup;
use crate::cache::{Nomination, Seniority};
use crate::framework::{Candidates, CycleState, Failure, Gang, GangOutcome, GangPolicy, Reason};
use crate::model::{GangId, Headcount, Moment, Symbol, Uid};
use crate::scheduler::Scheduler;
use crate::scheduler::cycle::{NoNode, Turn};
use crate::scheduler::reservation::Reservation;
use crate::scheduler::setback::Setback;

pub(super) struct Member {
    pub turn: Turn,
    pub role: Symbol,
}

pub(super) struct GangAttempt {
    pub gang: Gang,
    pub members: Vec<Member>,
    pub waiting_since: Moment,
    /// By position in `members`.
    pub reserved: Vec<(usize, Reservation)>,
    pub failures: Vec<(usize, Setback)>,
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
        self.give_up_hold(turn, &setback.message);
        self.release_room_of(&id, turn);
        self.drop_nomination(&turn.pod.uid);
        self.set_back(turn, &setback);
    }

    /// Frees the room kept for a gang that cannot start or no longer needs to. Its pods look again.
    fn release_room_of(&mut self, gang: &GangId, except: &Turn) {
        let holders = self.world.cache.snapshot().nominations().of_gang(gang);
        for uid in holders.iter().filter(|uid| **uid != except.pod.uid) {
            self.drop_nomination(uid);
            self.activate(uid);
        }
    }

    fn attempt_gang(&mut self, popped: &Turn, gang: Gang, policy: GangPolicy) {
        let rest = gang.rests_until.since(popped.started);
        if !rest.is_zero() {
            return self.set_back(popped, &Setback::deferred(Some(rest)));
        }
        let Some(mut attempt) = self.gather(popped, gang) else {
            return self.set_back(popped, &Setback::deferred(None));
        };
        let gap = self.resource_gap(&attempt);
        if gap.is_none() {
            self.take_up_room_made(&mut attempt);
        }
        let mut lineup = attempt.lineup();
        while gap.is_none()
            && let Some(position) = lineup.next(&self.missing(&attempt))
        {
            match self.reserve_member(&attempt.members[position].turn) {
                Ok(reservation) => attempt.reserved.push((position, reservation)),
                Err(setback) => attempt.failures.push((position, setback)),
            }
        }
        if self.missing(&attempt).is_met() {
            self.admit(attempt);
        } else {
            self.reject(attempt, gap, policy);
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

    /// Takes the gang's waiting members off the queue. Returns `None`, and takes none, if the quorum needs
    /// one that is serving its back-off after an error. That one will bring the others.
    fn gather(&mut self, popped: &Turn, gang: Gang) -> Option<GangAttempt> {
        let gangs = self.world.ledgers.gangs.as_ref();
        let mut siblings = gangs.map(|gangs| gangs.borrow().waiting(&gang.id)).unwrap_or_default();
        if !siblings.contains(&popped.pod.uid) {
            siblings.push(popped.pod.uid.clone());
        }
        let (mut members, mut supply, mut someone_is_resting) = (Vec::new(), Headcount::default(), false);
        for entry in siblings.iter().filter_map(|uid| self.queue.get(uid)) {
            someone_is_resting |= entry.is_serving_back_off();
            let takes_part =
                entry.is_claimable() && self.world.profiles[entry.profile].gang_policy().is_some();
            if (takes_part || entry.pod.uid == popped.pod.uid)
                && let Some(member) = self.member(&entry.pod.uid)
            {
                supply.add(&member.role, 1);
                members.push(Member { turn: Turn { yields: popped.yields, ..member.turn }, ..member });
            }
        }
        if members.is_empty() || (someone_is_resting && !gang.missing.is_met_by(&supply)) {
            return None;
        }
        let attempt = self.convene(gang, members);
        let siblings =
            attempt.members.iter().map(|member| &member.turn.pod.uid).filter(|uid| **uid != popped.pod.uid);
        siblings.for_each(|uid| self.queue.claim(uid));
        Some(attempt)
    }

    pub(super) fn member(&self, uid: &Uid) -> Option<Member> {
        let turn = self.turn_of(uid)?;
        Some(Member {
            role: self.world.ledgers.gang_of(&turn.pod).map(|gang| gang.role).unwrap_or_default(),
            turn,
        })
    }

    /// Puts the members in order, and sets aside the room that is kept for them.
    pub(super) fn convene(&mut self, gang: Gang, mut members: Vec<Member>) -> GangAttempt {
        members
            .sort_by_key(|Member { turn, .. }| (turn.first_choice.is_none(), Reverse(turn.pod.priority())));
        let waiting_since = members.iter().map(|member| member.turn.seniority.0).min().unwrap_or_default();
        // No hold may keep a half-bound gang from finishing: it could be waiting for that very gang to end.
        let seniority =
            Seniority(if gang.is_broken { Moment::default() } else { waiting_since }, Some(gang.id.clone()));
        let mut holders = self.world.cache.snapshot().nominations().of_gang(&gang.id);
        for Member { turn, .. } in &mut members {
            turn.seniority = seniority.clone();
            holders.push(turn.pod.uid.clone());
        }
        let earlier = holders.iter().filter_map(|uid| self.world.cache.nominations().take(uid)).collect();
        GangAttempt { gang, members, waiting_since, reserved: Vec::new(), failures: Vec::new(), earlier }
    }

    pub(super) fn missing(&self, attempt: &GangAttempt) -> Headcount {
        let gang = attempt.members.first().and_then(|member| self.world.ledgers.gang_of(&member.turn.pod));
        gang.map_or_else(|| attempt.gang.missing.clone(), |gang| gang.missing)
    }

    /// What every member could evict counts as free, so that a gap does not rule out preemption.
    pub(super) fn resource_gap(&self, attempt: &GangAttempt) -> Option<Reason> {
        let evicts_below = |Member { turn, .. }: &Member| {
            let may_evict =
                !turn.pod.spec.never_preempts && self.world.profiles[turn.profile].preemptor().is_some();
            may_evict.then_some(turn.pod.priority())
        };
        let lowest = attempt.members.iter().map(evicts_below).min().flatten();
        self.world.ledgers.gangs.as_ref()?.borrow().resource_gap(
            &attempt.gang.id,
            self.world.cache.snapshot(),
            lowest,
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
        self.barriers.mark_as_attempt(&attempt.gang.id);
        self.announce_lapsed(attempt.earlier);
        for Member { turn, .. } in surplus.into_iter().flatten() {
            let rank = self.world.run(turn.profile, &turn.pod).rank();
            self.queue.give_back(&turn.pod.uid, rank);
        }
    }
}
