//! How full one resource is, for one block of nodes at a time.
//!
//! Vector units divide floats but not integers. A float quotient has the same floor as the integer one
//! while the dividend is under 2^53, so small amounts go through floats and huge ones do not.

use crate::cache::{BLOCK, Block, lanes};
use crate::plugins::builtin::floats::{Lanes, at_least, difference, floor};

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

    fn used_exactly(&self, lane: usize) -> i64 {
        self.allocatable[lane] - self.left_exactly(lane)
    }

    /// Calls `update(place, allocatable, left)` for each node of a small block.
    #[inline(always)]
    fn in_floats(&self, places: &mut Lanes, update: impl Fn(&mut f64, f64, f64)) {
        let request = self.request as f64;
        for (lane, place) in places.iter_mut().enumerate() {
            update(
                place,
                difference(self.allocatable[lane], 0.0),
                at_least(difference(self.free[lane], request), 0.0),
            );
        }
    }

    /// 1 for each node that offers the resource and 0 for the others, where the percentages are 0.
    #[inline(always)]
    pub(super) fn offered(&self) -> Lanes {
        lanes(|lane| if self.allocatable[lane] == 0 { 0.0 } else { 1.0 })
    }

    #[inline(always)]
    pub(super) fn add_percent_left(&self, weight: f64, sums: &mut Lanes) {
        if !self.is_small() {
            return self.add_exactly(weight, sums, |lane| self.left_exactly(lane));
        }
        self.in_floats(sums, |sum, allocatable, left| *sum += percent(left, allocatable) * weight);
    }

    #[inline(always)]
    pub(super) fn add_percent_used(&self, weight: f64, sums: &mut Lanes) {
        if !self.is_small() {
            return self.add_exactly(weight, sums, |lane| self.used_exactly(lane));
        }
        self.in_floats(sums, |sum, allocatable, left| {
            *sum += percent(allocatable - left, allocatable) * weight
        });
    }

    fn add_exactly(&self, weight: f64, sums: &mut Lanes, part: impl Fn(usize) -> i64) {
        for (lane, sum) in sums.iter_mut().enumerate() {
            *sum +=
                (i128::from(part(lane)) * 100 / i128::from(self.allocatable[lane].max(1))) as f64 * weight;
        }
    }

    /// NaN for a node that does not offer the resource.
    #[inline(always)]
    pub(super) fn write_fraction_used(&self, fractions: &mut Lanes) {
        if !self.is_small() {
            return *fractions = lanes(|lane| self.used_exactly(lane) as f64 / self.allocatable[lane] as f64);
        }
        self.in_floats(fractions, |fraction, allocatable, left| {
            *fraction = (allocatable - left) / allocatable
        });
    }
}

#[inline(always)]
fn percent(part: f64, whole: f64) -> f64 {
    floor(part * 100.0 / at_least(whole, 1.0))
}

#[cfg(test)]
mod tests {
    use std::array;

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
            let (mut percent_left, mut percent_used, offered) = ([0.0; BLOCK], [0.0; BLOCK], load.offered());
            load.add_percent_left(1.0, &mut percent_left);
            load.add_percent_used(1.0, &mut percent_used);
            for lane in 0..BLOCK {
                let (whole, left) =
                    (i128::from(allocatable[lane]), i128::from((free[lane] - request).max(0)));
                let percent = |part: i128| (part * 100).checked_div(whole).unwrap_or(0) as f64;
                assert_eq!(percent_left[lane], percent(left));
                assert_eq!(percent_used[lane], percent(whole - left));
                assert_eq!(offered[lane], f64::from(whole > 0));
            }
        }
    }
}
