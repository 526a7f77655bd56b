//! Float arithmetic that every vector unit can do, for small numbers that are not negative.

use crate::cache::BLOCK;

pub(super) type Lanes = [f64; BLOCK];

/// Adding this to a smaller non-negative float leaves its rounded value in the low bits.
const TWO_TO_THE_52: f64 = (1u64 << 52) as f64;

/// `small - less`. `as` would need an instruction that most CPUs have only in scalar form.
#[inline(always)]
pub(super) fn difference(small: i64, less: f64) -> f64 {
    f64::from_bits(small.cast_unsigned() | TWO_TO_THE_52.to_bits()) - (TWO_TO_THE_52 + less)
}

#[inline(always)]
pub(super) fn floor_to_integer(small: f64) -> i64 {
    let nearest = small + TWO_TO_THE_52;
    (nearest.to_bits() ^ TWO_TO_THE_52.to_bits()).cast_signed() - i64::from(nearest - TWO_TO_THE_52 > small)
}

#[inline(always)]
pub(super) fn floor(small: f64) -> f64 {
    let nearest = (small + TWO_TO_THE_52) - TWO_TO_THE_52;
    nearest - if nearest > small { 1.0 } else { 0.0 }
}

/// `bound` if `value` is NaN. Unlike `f64::max`, this is one instruction.
#[inline(always)]
pub(super) fn at_least(value: f64, bound: f64) -> f64 {
    if value > bound { value } else { bound }
}
