//! Ruling out a branch of the search by counting. The counts are never too low, so no answer is lost.

use foldhash::{HashMap, HashSet};

use super::super::amount::Amount;
use super::super::offers::{Candidate, Choices};
use super::super::selectors::{OutOfSteps, positions};
use super::{Cursor, Need, Pick, Search};

/// The least that a request still takes, whichever of its subrequests is chosen.
struct Lack<'a> {
    need: &'a Need<'a>,
    count: usize,
    usable: Vec<&'a Candidate<'a>>,
    /// The constraints that hold for all of those subrequests.
    constraints: u32,
    has_admin_access: bool,
}

impl<'a> Search<'a, '_> {
    pub(super) fn has_hope(&self, cursor: Cursor<'a>) -> Result<bool, OutOfSteps> {
        let mut lacks = Vec::new();
        for (position, need) in self.needs.iter().enumerate().skip(cursor.need) {
            let whole = |choices: &'a Choices<'a>| Cursor {
                need: position,
                choices,
                from: 0,
                lacks: choices.count(),
            };
            let ways =
                if position == cursor.need { vec![cursor] } else { need.choices.iter().map(whole).collect() };
            let Some(lack) = self.lack(need, ways)? else { return Ok(false) };
            lacks.push(lack);
        }
        Ok(lacks.chunk_by(|one, next| one.need.claim == next.need.claim).all(could_keep_the_constraints)
            && self.could_match(&lacks)?)
    }

    /// `None` if no way has enough devices even by itself.
    fn lack(&self, need: &'a Need<'a>, ways: Vec<Cursor<'a>>) -> Result<Option<Lack<'a>>, OutOfSteps> {
        let mut lack = Lack {
            need,
            count: usize::MAX,
            usable: Vec::new(),
            constraints: u32::MAX,
            has_admin_access: false,
        };
        for Cursor { choices, from, lacks, .. } in ways {
            self.budget.spend(choices.candidates.len() * (1 + need.constraints.len()))?;
            let is_usable = |candidate: &&Candidate| {
                let pick = Pick { need, choices, candidate };
                candidate.fault.is_none() && self.is_available(pick) && self.keeps_the_constraints(pick)
            };
            let usable: Vec<_> = choices.candidates[from..].iter().filter(is_usable).collect();
            if (1..=usable.len()).contains(&lacks) {
                lack.count = lack.count.min(lacks);
                lack.constraints &= choices.subrequest.constraints;
                lack.has_admin_access |= choices.subrequest.has_admin_access;
                lack.usable.extend(usable);
            }
        }
        Ok((!lack.usable.is_empty()).then_some(lack))
    }

    /// Whether each request could have devices of its own, as a bipartite matching.
    fn could_match(&self, lacks: &[Lack]) -> Result<bool, OutOfSteps> {
        let mut seats = vec![(0, Vec::new()); self.offers.all.len()];
        for candidate in lacks.iter().flat_map(|lack| &lack.usable) {
            let times = |(share, left): (&Amount, &Amount)| {
                left.0.checked_div(share.0).and_then(|it| usize::try_from(it).ok())
            };
            let left = &self.offers.all[candidate.offer].left;
            let room = candidate
                .share
                .as_ref()
                .map_or(1, |share| share.iter().zip(left).filter_map(times).min().unwrap_or(usize::MAX));
            seats[candidate.offer].0 = room.max(seats[candidate.offer].0);
        }
        for (position, lack) in lacks.iter().enumerate().filter(|(_, lack)| !lack.has_admin_access) {
            for _ in 0..lack.count {
                if !self.seat(position, lacks, &mut seats, &mut HashSet::default())? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Gives a request one more device, moving others along if need be. `seats` has, for each device, how many
    /// requests it could serve and which it does.
    fn seat(
        &self,
        lack: usize,
        lacks: &[Lack],
        seats: &mut [(usize, Vec<usize>)],
        seen: &mut HashSet<usize>,
    ) -> Result<bool, OutOfSteps> {
        let offers = || lacks[lack].usable.iter().map(|candidate| candidate.offer);
        self.budget.spend(lacks[lack].usable.len())?;
        if let Some(free) =
            offers().find(|at| seats[*at].1.len() < seats[*at].0 && !seats[*at].1.contains(&lack))
        {
            seats[free].1.push(lack);
            return Ok(true);
        }
        for full in offers() {
            if !seats[full].1.contains(&lack) && seen.insert(full) {
                for position in 0..seats[full].1.len() {
                    if self.seat(seats[full].1[position], lacks, seats, seen)? {
                        seats[full].1[position] = lack;
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }
}

/// For the requests of one claim.
fn could_keep_the_constraints(lacks: &[Lack]) -> bool {
    let any = lacks.iter().fold(0, |any, lack| any | lack.constraints);
    positions(any.into()).all(|at| {
        let bound = || lacks.iter().filter(|lack| lack.constraints & 1 << at != 0);
        // By value: the devices that have it, and whether one of them can serve several requests.
        let mut groups: HashMap<_, (HashSet<usize>, bool)> = HashMap::default();
        for candidate in bound().flat_map(|lack| &lack.usable) {
            let (devices, can_share) = groups.entry(candidate.values[at]).or_default();
            devices.insert(candidate.offer);
            *can_share |= candidate.share.is_some() || bound().any(|lack| lack.has_admin_access);
        }
        let (total, most) =
            (bound().map(|lack| lack.count).sum(), bound().map(|lack| lack.count).max().unwrap_or(0));
        match lacks[0].need.constraints[at].is_distinct {
            true => groups.len() >= total,
            false => groups
                .values()
                .any(|(devices, can_share)| devices.len() >= if *can_share { most } else { total }),
        }
    })
}
