//! Arithmetic on one block of nodes at a time, written so that the compiler vectorises it.
//!
//! Vector units divide floats but not integers. A float quotient has the same floor as the integer one
//! while the dividend is under 2^53, so small amounts go through floats and huge ones do not.

use std::array;

use crate::cache::{BLOCK, Block};

pub(super) type Lanes = [f64; BLOCK];

/// Adding this to a smaller non-negative float leaves its rounded value in the low bits.
const TWO_TO_THE_52: f64 = (1u64 << 52) as f64;

/// A hundred times any amount under this is exact as a float.
const SMALL: i64 = 1 << 46;

/// `as` would need an instruction that most CPUs have only in scalar form.
fn to_float(small: i64) -> f64 {
    f64::from_bits(small.cast_unsigned() | TWO_TO_THE_52.to_bits()) - TWO_TO_THE_52
}

/// The integer in a small float that holds a whole, non-negative number.
pub(super) fn to_integer(whole: f64) -> i64 {
    ((whole + TWO_TO_THE_52).to_bits() ^ TWO_TO_THE_52.to_bits()).cast_signed()
}

pub(super) fn floor(small: f64) -> f64 {
    let nearest = (small + TWO_TO_THE_52) - TWO_TO_THE_52;
    nearest - if nearest > small { 1.0 } else { 0.0 }
}

/// Unlike `f64::max`, this needs no test for NaN.
pub(super) fn at_least(value: f64, bound: f64) -> f64 {
    if value > bound { value } else { bound }
}

/// One resource on one block of nodes, were the pod added to each.
pub(super) struct Load<'a> {
    allocatable: &'a [i64; BLOCK],
    free: &'a [i64; BLOCK],
    request: i64,
}

impl<'a> Load<'a> {
    pub(super) fn new(block: Block, allocatable: &'a [i64], free: &'a [i64], request: i64) -> Self {
        Self { allocatable: block.of(allocatable), free: block.of(free), request }
    }

    fn is_small(&self) -> bool {
        self.allocatable.iter().fold(0, |bits, amount| bits | amount) < SMALL
    }

    fn left_exactly(&self, lane: usize) -> i64 {
        (self.free[lane] - self.request).max(0)
    }

    /// `combine(allocatable, left)` for each node of a small block.
    fn in_floats(&self, combine: impl Fn(f64, f64) -> f64) -> Lanes {
        let request = self.request as f64;
        array::from_fn(|lane| {
            combine(to_float(self.allocatable[lane]), at_least(to_float(self.free[lane]) - request, 0.0))
        })
    }

    /// 1 for each node that offers the resource and 0 for the others, where every measure below is 0.
    pub(super) fn offered(&self) -> Lanes {
        array::from_fn(|lane| {
            to_float((self.allocatable[lane].wrapping_neg().cast_unsigned() >> 63).cast_signed())
        })
    }

    pub(super) fn percent_left(&self) -> Lanes {
        if self.is_small() {
            return self.in_floats(|allocatable, left| floor(left * 100.0 / at_least(allocatable, 1.0)));
        }
        self.percent_exactly(|lane| self.left_exactly(lane))
    }

    pub(super) fn percent_used(&self) -> Lanes {
        if self.is_small() {
            return self.in_floats(|allocatable, left| {
                floor((allocatable - left) * 100.0 / at_least(allocatable, 1.0))
            });
        }
        self.percent_exactly(|lane| self.allocatable[lane] - self.left_exactly(lane))
    }

    fn percent_exactly(&self, part: impl Fn(usize) -> i64) -> Lanes {
        array::from_fn(|lane| {
            (i128::from(part(lane)) * 100 / i128::from(self.allocatable[lane].max(1))) as f64
        })
    }

    pub(super) fn fraction_used(&self) -> Lanes {
        if self.is_small() {
            return self.in_floats(|allocatable, left| (allocatable - left) / at_least(allocatable, 1.0));
        }
        let used = |lane: usize| self.allocatable[lane] - self.left_exactly(lane);
        array::from_fn(|lane| used(lane) as f64 / self.allocatable[lane].max(1) as f64)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn percentages_equal_integer_division_at_every_magnitude() {
        let mut rng = StdRng::seed_from_u64(1);
        for bits in (1..63).cycle().take(1_000) {
            let allocatable: [i64; BLOCK] = array::from_fn(|_| rng.random_range(0..1 << bits));
            // At and just under a whole percentage is where a rounded quotient would show.
            let free = allocatable.map(|amount| {
                let boundary = i128::from(amount) * rng.random_range(0..=100) / 100;
                (boundary as i64 + rng.random_range(0..=2)).min(amount)
            });
            let request = [0, 1, 2, i64::MAX][rng.random_range(0..4)];
            let load = Load { allocatable: &allocatable, free: &free, request };
            let (percent_left, percent_used, offered) =
                (load.percent_left(), load.percent_used(), load.offered());
            for lane in 0..BLOCK {
                let (whole, left) =
                    (i128::from(allocatable[lane]), i128::from((free[lane] - request).max(0)));
                let percent = |part: i128| (part * 100).checked_div(whole).unwrap_or(0) as i64;
                assert_eq!(to_integer(percent_left[lane]), percent(left));
                assert_eq!(to_integer(percent_used[lane]), percent(whole - left));
                assert_eq!(offered[lane], f64::from(whole > 0));
            }
        }
    }
}
