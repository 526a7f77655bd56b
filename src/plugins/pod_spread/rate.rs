//! The share of a ReplicaSet that must spread out, as an exact decimal.

use crate::model::Labels;

/// The newer key comes first and wins.
const KEYS: [&str; 2] = ["waok8s.github.io/podspread-rate", "wao.bitmedia.co.jp/podspread-rate"];

const DIGITS: u32 = 27;
const ONE: u128 = 10u128.pow(DIGITS);

/// From 0 to 1, in units of 10^-27. In floating point, 100 × 0.29 would round down to 28.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rate(u128);

impl Rate {
    /// `None` if there is no annotation. An error describes one that is invalid.
    pub(super) fn from_annotations(annotations: &Labels) -> Option<Result<Self, String>> {
        let (key, text) = KEYS.into_iter().find_map(|key| Some((key, annotations.get_str(key)?)))?;
        Some(Self::parse(text).ok_or_else(|| format!("{key} is {text:?}, which is not a number from 0 to 1")))
    }

    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('+').unwrap_or(text);
        let (number, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut place =
            i64::from(exponent.parse::<i32>().ok()?) + i64::try_from(whole.len()).ok()? + i64::from(DIGITS);
        let mut units = None;
        for digit in whole.chars().chain(fraction.chars()) {
            let digit = u128::from(digit.to_digit(10)?);
            place -= 1;
            let worth = if digit == 0 || place < 0 {
                0
            } else {
                digit.checked_mul(10u128.checked_pow(place.try_into().ok()?)?)?
            };
            units = Some(units.unwrap_or(0u128).checked_add(worth)?);
        }
        units.filter(|units| *units <= ONE).map(Self)
    }

    /// Rounded down.
    pub(super) fn of(self, replicas: u32) -> i64 {
        (self.0 * u128::from(replicas) / ONE) as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_rate_is_exact() {
        for (text, of_a_hundred) in
            [("0.29", 29), (".5", 50), ("1", 100), ("1.", 100), ("+57e-2", 57), ("0", 0), ("1e-99", 0)]
        {
            assert_eq!(Rate::parse(text).map(|rate| rate.of(100)), Some(of_a_hundred), "{text}");
        }
        assert_eq!(Rate::parse("1").unwrap().of(u32::MAX), i64::from(u32::MAX));
        for text in ["", ".", "a", "1.5", "-0.5", " 0.5", "50%", "NaN", "1e99", "0.5e", "1.2.3"] {
            assert_eq!(Rate::parse(text), None, "{text}");
        }
    }

    #[test]
    fn any_millionths_are_read_exactly_wherever_the_point_stands() {
        use rand::{RngExt, SeedableRng};
        let mut rng = rand::rngs::StdRng::seed_from_u64(1);
        for _ in 0..5_000 {
            let (millionths, point) = (rng.random_range(0..1_100_000), rng.random_range(0..=7));
            let digits = format!("{millionths:07}");
            let text = format!("{}.{}e{}", &digits[..point], &digits[point..], 1 - point as i32);
            assert_eq!(
                Rate::parse(&text).map(|rate| rate.of(1_000_000)),
                (millionths <= 1_000_000).then_some(millionths),
                "{text}"
            );
        }
    }
}
