//! How full one resource is, for one block of nodes at a time.
//!
//! Vector units divide floats but not integers. A float quotient has the same floor as the integer one
//! while the dividend is under 2^53, so small amounts go through floats and huge ones do not.

use crate::cache::{BLOCK, Block, lanes};
use crate::plugins::builtin::floats::{Lanes, at_least, floor, to_float};

/// A hundred times any amount under this is exact as a float.
const SMALL: i64 = 1 << 46;

/// One resource on one block of nodes, were the pod added to each.
pub(super) struct Load<'a> {
    allocatable: &'a [i64; BLOCK],
    free: &'a [i64; BLOCK],
    request: i64,
}

impl<'a> Load<'a> {
    #[inline(always)]
    pub(super) fn new(block: Block, allocatable: &'a [i64], free: &'a [i64], request: i64) -> Self {
        Self { allocatable: block.of(allocatable), free: block.of(free), request }
    }

    #[inline(always)]
    fn is_small(&self) -> bool {
        self.allocatable.iter().fold(0, |bits, amount| bits | amount) < SMALL
    }

    fn left_exactly(&self, lane: usize) -> i64 {
        (self.free[lane] - self.request).max(0)
    }

    /// `combine(allocatable, left)` for each node of a small block.
    #[inline(always)]
    fn in_floats(&self, combine: impl Fn(f64, f64) -> f64) -> Lanes {
        let request = self.request as f64;
        lanes(|lane| {
            combine(to_float(self.allocatable[lane]), at_least(to_float(self.free[lane]) - request, 0.0))
        })
    }

    /// 1 for each node that offers the resource and 0 for the others, where the percentages are 0.
    #[inline(always)]
    pub(super) fn offered(&self) -> Lanes {
        lanes(|lane| if self.allocatable[lane] == 0 { 0.0 } else { 1.0 })
    }

    #[inline(always)]
    pub(super) fn percent_left(&self) -> Lanes {
        if self.is_small() {
            return self.in_floats(|allocatable, left| floor(left * 100.0 / at_least(allocatable, 1.0)));
        }
        self.percent_exactly(|lane| self.left_exactly(lane))
    }

    #[inline(always)]
    pub(super) fn percent_used(&self) -> Lanes {
        if self.is_small() {
            return self.in_floats(|allocatable, left| {
                floor((allocatable - left) * 100.0 / at_least(allocatable, 1.0))
            });
        }
        self.percent_exactly(|lane| self.allocatable[lane] - self.left_exactly(lane))
    }

    fn percent_exactly(&self, part: impl Fn(usize) -> i64) -> Lanes {
        lanes(|lane| (i128::from(part(lane)) * 100 / i128::from(self.allocatable[lane].max(1))) as f64)
    }

    /// NaN for a node that does not offer the resource.
    #[inline(always)]
    pub(super) fn fraction_used(&self) -> Lanes {
        if self.is_small() {
            return self.in_floats(|allocatable, left| (allocatable - left) / allocatable);
        }
        let used = |lane: usize| self.allocatable[lane] - self.left_exactly(lane);
        lanes(|lane| used(lane) as f64 / self.allocatable[lane] as f64)
    }
}

#[cfg(test)]
mod tests {
    use std::array;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::plugins::builtin::floats::to_integer;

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
