//! Which of a slice's devices an expression selects. Each is evaluated once for a device, at most.

use std::cell::{Cell, RefCell};

use foldhash::HashMap;

use super::cel::{Expression, Verdict};
use super::device::Device;
use super::slice::{Mask, Slice, Verdicts};
use crate::Symbol;

const MOST_EXPRESSIONS: usize = 1024;
const MOST_KEPT_FOR_A_SLICE: usize = 32;
const STEPS_IN_A_UNIT_OF_COST: usize = 16;

/// Bounds the work for one pod. A step is about one look at a device.
pub(super) struct Budget {
    pub spent: Cell<usize>,
    limit: usize,
}

#[derive(Clone, Copy)]
pub(super) struct OutOfSteps;

impl Budget {
    pub(super) fn of(limit: usize) -> Self {
        Self { spent: Cell::new(0), limit }
    }

    pub(super) fn spend(&self, steps: usize) -> Result<(), OutOfSteps> {
        self.spent.set(self.spent.get().saturating_add(steps));
        if self.spent.get() > self.limit { Err(OutOfSteps) } else { Ok(()) }
    }
}

/// The compiled expressions, by their text.
#[derive(Default)]
pub(super) struct Selectors(RefCell<HashMap<Symbol, Expression>>);

pub(super) fn positions(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(position)
    })
}

impl Selectors {
    pub(super) fn evaluate(&self, text: &Symbol, device: &Device) -> (Verdict, usize) {
        let mut all = self.0.borrow_mut();
        if all.len() >= MOST_EXPRESSIONS && !all.contains_key(text) {
            all.clear();
        }
        all.entry(text.clone()).or_insert_with(|| Expression::new(text)).verdict(&device.facts)
    }

    /// Those of `among` that match, and those for which it fails. What is done before the steps run out is kept.
    pub(super) fn apply(
        &self,
        text: &Symbol,
        slice: &Slice,
        among: Mask,
        budget: &Budget,
    ) -> Result<(Mask, Mask), OutOfSteps> {
        let mut kept = slice.verdicts.borrow_mut();
        let position = kept.iter().position(|(known, _)| known == text).unwrap_or_else(|| {
            kept.truncate(MOST_KEPT_FOR_A_SLICE - 1);
            kept.push_front((text.clone(), Verdicts::default()));
            0
        });
        let verdicts = &mut kept[position].1;
        for position in positions(among & !verdicts.known) {
            let (verdict, cost) = self.evaluate(text, &slice.devices[position]);
            verdicts.known |= 1 << position;
            verdicts.matches |= Mask::from(verdict == Ok(true)) << position;
            verdicts.errors |= Mask::from(verdict.is_err()) << position;
            budget.spend((1 + cost) * STEPS_IN_A_UNIT_OF_COST)?;
        }
        Ok((verdicts.matches & among, verdicts.errors & among))
    }

    /// The devices that all of them select.
    pub(super) fn select(
        &self,
        texts: &[Symbol],
        slice: &Slice,
        budget: &Budget,
    ) -> Result<Mask, OutOfSteps> {
        texts.iter().try_fold(slice.all(), |among, text| Ok(self.apply(text, slice, among, budget)?.0))
    }
}
