//! Choosing devices on one node for all of a pod's claims at once.
//!
//! It finds the answer that kube-scheduler does: the first, going through claims, requests and devices in
//! their order. But it tries each set of devices in one order only, and once it has met a dead end it counts
//! before it goes on.

mod counting;

use super::offers::{Candidate, Choices, Fault, Offers};
use super::request::{Constraint, MOST_IN_A_CLAIM, Request};
use super::selectors::{Budget, OutOfSteps, positions};

/// One request on one node.
pub(super) struct Need<'a> {
    /// The position of its claim among those of the search.
    pub claim: usize,
    pub constraints: &'a [Constraint],
    pub request: &'a Request,
    /// For each subrequest.
    pub choices: Vec<Choices<'a>>,
}

/// A device that is taken for a request.
#[derive(Clone, Copy)]
pub(super) struct Pick<'a> {
    pub need: &'a Need<'a>,
    pub choices: &'a Choices<'a>,
    pub candidate: &'a Candidate<'a>,
}

pub(super) enum Stop<'a> {
    OutOfSteps,
    /// The search came to a candidate whose fault ends the attempt, or that `All` needs and a constraint forbids.
    Failed(Pick<'a>),
}

impl From<OutOfSteps> for Stop<'_> {
    fn from(_: OutOfSteps) -> Self {
        Self::OutOfSteps
    }
}

/// A subrequest that is being filled.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    need: usize,
    choices: &'a Choices<'a>,
    /// The first candidate that it may still take, and how many it lacks.
    from: usize,
    lacks: usize,
}

pub(super) struct Search<'a, 's> {
    needs: &'a [Need<'a>],
    offers: &'s mut Offers<'a>,
    budget: &'s Budget,
    pub picks: Vec<Pick<'a>>,
    /// The last of the needs that it got to.
    pub reached: usize,
    /// Counting could skip the step at which kube-scheduler reports an error, so it is off if there can be one.
    may_count: bool,
    has_met_a_dead_end: bool,
}

impl<'a, 's> Search<'a, 's> {
    pub(super) fn new(needs: &'a [Need<'a>], offers: &'s mut Offers<'a>, budget: &'s Budget) -> Self {
        let may_fail = |choices: &Choices| {
            let ends_the_attempt =
                |it: &Candidate| matches!(it.fault, Some(Fault::Selector(_) | Fault::InvalidPool));
            choices.candidates.iter().any(ends_the_attempt)
                || (choices.subrequest.count.is_none() && choices.subrequest.constraints != 0)
        };
        let may_count = !needs.iter().flat_map(|need| &need.choices).any(may_fail);
        Self { needs, offers, budget, picks: Vec::new(), reached: 0, may_count, has_met_a_dead_end: false }
    }

    /// Meets the needs from this one on. If it cannot, it leaves all as it was.
    pub(super) fn meet(&mut self, position: usize) -> Result<bool, Stop<'a>> {
        let Some(need) = self.needs.get(position) else { return Ok(true) };
        self.reached = self.reached.max(position);
        let room = MOST_IN_A_CLAIM.saturating_sub(self.picks_of(need).count());
        for choices in need.choices.iter().filter(|choices| (1..=room).contains(&choices.count())) {
            if self.fill(Cursor { need: position, choices, from: 0, lacks: choices.count() })? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn fill(&mut self, cursor: Cursor<'a>) -> Result<bool, Stop<'a>> {
        let Cursor { need, choices, from, lacks } = cursor;
        if lacks == 0 {
            return self.meet(need + 1);
        }
        let (takes_all, mut should_count) = (choices.subrequest.count.is_none(), self.has_met_a_dead_end);
        for (position, candidate) in choices.candidates.iter().enumerate().skip(from) {
            self.budget.spend(1)?;
            if self.may_count {
                let are_too_few = choices.candidates.len() - position < lacks;
                if are_too_few
                    || (std::mem::take(&mut should_count)
                        && !self.has_hope(Cursor { from: position, ..cursor })?)
                {
                    break;
                }
            }
            let pick = Pick { need: &self.needs[need], choices, candidate };
            match candidate.fault {
                Some(Fault::InvalidPool) => return Err(Stop::Failed(pick)),
                _ if !self.is_available(pick) => {}
                Some(Fault::Selector(_)) => return Err(Stop::Failed(pick)),
                Some(Fault::Tainted | Fault::Unsupported) => {}
                None if self.keeps_the_constraints(pick) => {
                    self.take(pick);
                    if self.fill(Cursor { from: position + 1, lacks: lacks - 1, ..cursor })? {
                        return Ok(true);
                    }
                    self.give_back(pick);
                    should_count = true;
                }
                None if takes_all => return Err(Stop::Failed(pick)),
                None => {}
            }
            if takes_all {
                break;
            }
        }
        self.has_met_a_dead_end = true;
        Ok(false)
    }

    /// What the need's claim has so far.
    fn picks_of(&self, need: &Need) -> impl Iterator<Item = &Pick<'a>> {
        self.picks.iter().rev().take_while(|pick| pick.need.claim == need.claim)
    }

    fn is_available(&self, Pick { need, choices, candidate }: Pick) -> bool {
        match candidate.fault {
            _ if choices.subrequest.has_admin_access => {
                self.picks_of(need).all(|it| it.candidate.offer != candidate.offer)
            }
            // The selectors are asked about any device that is not in use.
            Some(Fault::Selector(_)) => self.offers.all[candidate.offer].owners == 0,
            _ => self.offers.has_room_for(candidate),
        }
    }

    fn keeps_the_constraints(&self, Pick { need, choices, candidate }: Pick) -> bool {
        positions(choices.subrequest.constraints.into()).all(|at| {
            let mut others =
                self.picks_of(need).filter(|it| it.choices.subrequest.constraints & 1 << at != 0);
            let (value, is_distinct) = (candidate.values[at], need.constraints[at].is_distinct);
            value.is_some() && others.all(|other| (other.candidate.values[at] != value) == is_distinct)
        })
    }

    fn take(&mut self, pick: Pick<'a>) {
        let (Offers { all, counters, .. }, Pick { choices, candidate, .. }) = (&mut *self.offers, pick);
        let offer = &mut all[candidate.offer];
        offer
            .draws()
            .filter(|_| !choices.subrequest.has_admin_access)
            .for_each(|(at, amount)| counters[at] = counters[at].minus(amount));
        *(if candidate.share.is_some() { &mut offer.sharers } else { &mut offer.owners }) += 1;
        offer
            .left
            .iter_mut()
            .zip(candidate.share.iter().flatten())
            .for_each(|(left, share)| *left = left.minus(*share));
        self.picks.push(pick);
    }

    fn give_back(&mut self, Pick { choices, candidate, .. }: Pick) {
        let Offers { all, counters, .. } = &mut *self.offers;
        let offer = &mut all[candidate.offer];
        offer
            .left
            .iter_mut()
            .zip(candidate.share.iter().flatten())
            .for_each(|(left, share)| *left = left.plus(*share));
        *(if candidate.share.is_some() { &mut offer.sharers } else { &mut offer.owners }) -= 1;
        offer
            .draws()
            .filter(|_| !choices.subrequest.has_admin_access)
            .for_each(|(at, amount)| counters[at] = counters[at].plus(amount));
        self.picks.pop();
    }
}
