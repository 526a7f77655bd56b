//! The devices that one node can reach, and which of them each request could take.

use std::rc::Rc;

use smallvec::SmallVec;

use super::amount::Amount;
use super::class::Class;
use super::device::{Attribute, Device};
use super::pools::Pool;
use super::request::{Requests, Subrequest};
use super::selectors::{Budget, OutOfSteps, Selectors, positions};
use super::slice::{Mask, Slice, TaintRule};
use crate::{Node, Symbol};

/// A device as a search finds it, and leaves it.
pub(super) struct Offer<'a> {
    pub pool: &'a Pool,
    pub slice: &'a Slice,
    pub device: &'a Device,
    /// How many have it all to themselves.
    pub owners: u32,
    /// How many have a share of it.
    pub sharers: u32,
    /// Of each capacity, for a device that can be shared.
    pub left: Vec<Amount>,
    /// Where its pool's counters start among the node's.
    first_counter: usize,
}

impl<'a> Offer<'a> {
    /// What it takes of the node's counters if it is put to use.
    pub(super) fn draws(&self) -> impl Iterator<Item = (usize, Amount)> + use<'a> {
        let (draws, first) =
            (self.pool.layout().draws(self.device).filter(|_| self.sharers == 0), self.first_counter);
        draws.into_iter().flatten().map(move |(counter, amount)| (first + counter, *amount))
    }
}

#[derive(Default)]
pub(super) struct Offers<'a> {
    pub all: Vec<Offer<'a>>,
    pub counters: Vec<Amount>,
    /// Each slice with the devices of it that are among `all`, which has them in this order.
    pub slices: Vec<(&'a Pool, &'a Slice, Mask)>,
}

impl<'a> Offers<'a> {
    /// Without `counts_uses`, as if no claim had any device.
    pub(super) fn of(slices: Vec<(&'a Pool, &'a Slice)>, node: &Node, counts_uses: bool) -> Self {
        let (mut offers, mut first_counter) = (Self::default(), 0);
        for (pool, slice) in slices {
            if offers.slices.last().is_none_or(|(last, ..)| !std::ptr::eq(*last, pool)) {
                first_counter = offers.counters.len();
                offers.counters.extend(pool.counters_left(counts_uses));
            }
            let reaches =
                |position: &usize| slice.reaches.len() == 1 || slice.devices[*position].reach.covers(node);
            let reached =
                (0..slice.devices.len()).filter(reaches).fold(0, |mask, position| mask | 1 << position);
            offers.all.extend(positions(reached).map(|position| {
                let device = &slice.devices[position];
                let (users, is_taken) = if counts_uses {
                    (pool.uses(&device.name).len(), pool.is_taken(device))
                } else {
                    (0, false)
                };
                let left =
                    device.facts.allows_multiple_allocations.then(|| pool.capacity_left(device, counts_uses));
                let (owners, sharers) = if is_taken { (1, 0) } else { (0, users as u32) };
                Offer { pool, slice, device, owners, sharers, left: left.unwrap_or_default(), first_counter }
            }));
            offers.slices.push((pool, slice, reached));
        }
        offers
    }

    /// Whether there is enough of the device left for this candidate.
    pub(super) fn has_room_for(&self, candidate: &Candidate) -> bool {
        let offer = &self.all[candidate.offer];
        offer.owners == 0 && candidate.fits_in(offer) && self.has_counters_for(offer)
    }

    pub(super) fn has_counters_for(&self, offer: &Offer) -> bool {
        offer.device.consumes.is_empty()
            || offer.draws().all(|(counter, amount)| amount <= self.counters[counter])
    }
}

/// A device that a request's selectors accept, or fail on.
pub(super) struct Candidate<'a> {
    pub offer: usize,
    /// What a share would take of each capacity. `None` for the whole device.
    pub share: Option<Vec<Amount>>,
    /// For each of the claim's constraints, the device's value.
    pub values: Vec<Option<&'a Attribute>>,
    pub fault: Option<Fault>,
}

impl Candidate<'_> {
    pub(super) fn fits_in(&self, offer: &Offer) -> bool {
        self.share.iter().flatten().zip(&offer.left).all(|(share, left)| share <= left)
    }
}

/// Why a candidate can never be taken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fault {
    Tainted,
    /// It has a field that berth cannot honour, or needs a counter that its pool does not show.
    Unsupported,
    /// The selector at this position, counting the class's first, fails on it. Coming to it ends the attempt.
    Selector(usize),
    /// So does coming to a device of such a pool.
    InvalidPool,
}

/// One subrequest on one node.
pub(super) struct Choices<'a> {
    pub subrequest: &'a Subrequest,
    pub class: &'a Rc<Class>,
    pub candidates: Vec<Candidate<'a>>,
    /// How many devices each selector leaves.
    pub selected: SmallVec<[usize; 4]>,
}

/// What it takes to find the candidates.
pub(super) struct Matcher<'a> {
    pub selectors: &'a Selectors,
    pub taint_rules: Vec<&'a TaintRule>,
    pub budget: &'a Budget,
}

impl<'a> Choices<'a> {
    pub(super) fn selectors(&self) -> impl Iterator<Item = &'a Symbol> + use<'a> {
        self.class.selectors.iter().chain(&self.subrequest.selectors)
    }

    /// How many devices it needs.
    pub(super) fn count(&self) -> usize {
        self.subrequest.count.unwrap_or(self.candidates.len())
    }
}

impl Matcher<'_> {
    pub(super) fn choices<'a>(
        &self,
        offers: &Offers<'a>,
        claim: &'a Requests,
        subrequest: &'a Subrequest,
        class: &'a Rc<Class>,
    ) -> Result<Choices<'a>, OutOfSteps> {
        let mut choices = Choices { subrequest, class, candidates: Vec::new(), selected: SmallVec::new() };
        choices.selected.resize(choices.selectors().count(), 0);
        self.budget.spend(1 + offers.all.len() * (1 + self.taint_rules.len()))?;
        let mut next_offers = offers.all.iter().enumerate();
        for (pool, slice, reached) in &offers.slices {
            let (mut left, mut failures) = (*reached, SmallVec::<[Mask; 4]>::new());
            for (position, text) in choices.selectors().enumerate() {
                let (matches, errors) = self.selectors.apply(text, slice, left, self.budget)?;
                choices.selected[position] += matches.count_ones() as usize;
                failures.push(errors);
                left = matches;
            }
            for (position, (at, offer)) in positions(*reached).zip(&mut next_offers) {
                let failure =
                    failures.iter().position(|errors| errors & 1 << position != 0).map(Fault::Selector);
                if let Some(fault) = pool.layout().duplicate.as_ref().map(|_| Fault::InvalidPool).or(failure)
                {
                    choices.candidates.push(Candidate {
                        offer: at,
                        share: None,
                        values: Vec::new(),
                        fault: Some(fault),
                    });
                } else if left & 1 << position != 0 {
                    choices.candidates.extend(self.candidate((at, offer), claim, subrequest));
                }
            }
        }
        Ok(choices)
    }

    /// `None` if the device is too small.
    fn candidate<'a>(
        &self,
        (at, offer): (usize, &Offer<'a>),
        claim: &Requests,
        subrequest: &Subrequest,
    ) -> Option<Candidate<'a>> {
        let (device, facts) = (offer.device, &*offer.device.facts);
        let has = |(name, amount): &(Symbol, Amount)| {
            facts.capacity.iter().any(|(own, it)| own == name && *amount <= it.value)
        };
        subrequest.capacity.iter().all(has).then_some(())?;
        let asked = |name: &Symbol| {
            subrequest.capacity.iter().find(|(own, _)| own == name).map(|(_, amount)| *amount)
        };
        let share = match facts.allows_multiple_allocations && !subrequest.has_admin_access {
            true => {
                Some(facts.capacity.iter().map(|(name, it)| it.share(asked(name))).collect::<Option<_>>()?)
            }
            false => None,
        };
        let rules = self.taint_rules.iter().filter(|rule| rule.selects(&offer.slice.pool, &device.name));
        let is_tainted = device
            .taints
            .iter()
            .chain(rules.map(|rule| &rule.taint))
            .any(|it| it.repels(&subrequest.tolerations));
        let is_unsupported = device.unsupported.is_some() || offer.pool.layout().draws(device).is_none();
        let value = |name: &Symbol| {
            facts.attribute(name.split_once('/')?).filter(|it| **it != Attribute::Unsupported)
        };
        let candidate = Candidate {
            offer: at,
            share,
            values: claim.constraints.iter().map(|constraint| value(&constraint.attribute)).collect(),
            fault: is_unsupported.then_some(Fault::Unsupported).or(is_tainted.then_some(Fault::Tainted)),
        };
        // For `All`, a shared device with too little left is no match, as in kube-scheduler.
        (subrequest.count.is_some() || candidate.fits_in(offer)).then_some(candidate)
    }
}
