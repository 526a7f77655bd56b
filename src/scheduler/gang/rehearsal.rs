//! Trying a gang for the sake of an answer. Everything is given back, and nobody is told.

use std::sync::Arc;

use super::attempt::{GangAttempt, Member};
use crate::framework::{CycleState, Gang, Reason};
use crate::model::{Headcount, Pod};
use crate::scheduler::Scheduler;
use crate::scheduler::cycle::Turn;

pub(in crate::scheduler) struct Rehearsal<R> {
    /// The look at the member that was asked about, with no sibling placed.
    pub alone: R,
    pub gap: Option<Reason>,
    /// What the gang lacked at the end. `None` if its members were not tried.
    pub missing: Option<Headcount>,
    /// If the quorum was missed: the first member that found no node, and the look at it just then.
    pub stuck: Option<(Arc<Pod>, R)>,
}

impl Scheduler {
    pub(in crate::scheduler) fn rehearse<R>(
        &mut self,
        asked: &Turn,
        gang: Gang,
        tries_members: bool,
        mut look: impl FnMut(&mut Self, &Turn) -> R,
    ) -> Rehearsal<R> {
        let waiting = self.world.ledgers.gangs.as_ref().map(|gangs| gangs.borrow().waiting(&gang.id));
        let members = waiting.iter().flatten().filter_map(|uid| self.member(uid)).collect();
        let mut attempt = self.convene(gang, members);
        let seniority =
            attempt.members.first().map_or(&asked.seniority, |member| &member.turn.seniority).clone();
        let alone = look(self, &Turn { seniority, ..asked.clone() });
        let mut rehearsal = Rehearsal { alone, gap: self.resource_gap(&attempt), missing: None, stuck: None };
        if tries_members {
            let stuck = self.try_members(&mut attempt, look);
            let missing = self.missing(&attempt);
            (rehearsal.stuck, rehearsal.missing) = (stuck.filter(|_| !missing.is_met()), Some(missing));
        }
        attempt.reserved.into_iter().rev().for_each(|(_, reservation)| self.cancel(reservation));
        attempt.earlier.into_iter().for_each(|nomination| self.world.cache.nominations().insert(nomination));
        rehearsal
    }

    fn try_members<R>(
        &mut self,
        attempt: &mut GangAttempt,
        mut look: impl FnMut(&mut Self, &Turn) -> R,
    ) -> Option<(Arc<Pod>, R)> {
        let (mut lineup, mut stuck) = (attempt.lineup(), None);
        while let Some(position) = lineup.next(&self.missing(attempt)) {
            let (Member { turn, .. }, mut state) = (&attempt.members[position], CycleState::default());
            match self
                .choose(turn, &mut state)
                .ok()
                .and_then(|node| self.reserve(turn, node, state, false).ok())
            {
                Some(reservation) => attempt.reserved.push((position, reservation)),
                None if stuck.is_none() => stuck = Some((Arc::clone(&turn.pod), look(self, turn))),
                None => {}
            }
        }
        stuck
    }
}
