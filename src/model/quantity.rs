//! Kubernetes quantities such as `250m`, `1.5Gi` and `1e3`.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, Visitor};

/// A non-negative amount in thousandths, rounded up. Absurd amounts saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(u128);

impl Quantity {
    pub(crate) const fn from_milli(milli: u128) -> Self {
        Self(milli)
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub(crate) fn milli(self) -> i64 {
        i64::try_from(self.0).unwrap_or(i64::MAX)
    }

    /// In thousandths.
    pub fn thousandths(self) -> u128 {
        self.0
    }

    /// In whole units, rounded up.
    pub fn units(self) -> i64 {
        i64::try_from(self.0.div_ceil(1000)).unwrap_or(i64::MAX)
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("{text:?} is not a quantity such as 250m, 2 or 1.5Gi");
        let trimmed = text.trim();
        let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
        let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(number_end);
        let (digits, number_exponent) = parse_decimal(number).ok_or_else(invalid)?;
        let (binary_shift, suffix_exponent) = parse_suffix(suffix).ok_or_else(invalid)?;
        if digits == 0 {
            return Ok(Self(0));
        }
        if trimmed.starts_with('-') {
            return Err(format!("the quantity {text:?} is negative"));
        }
        let value = u128::from(digits) << binary_shift;
        let exponent = number_exponent.saturating_add(suffix_exponent).saturating_add(3);
        let power = 10u128.saturating_pow(u32::try_from(exponent.unsigned_abs()).unwrap_or(u32::MAX));
        Ok(Self(if exponent < 0 { value.div_ceil(power) } else { value.saturating_mul(power) }))
    }
}

/// The leading 19 significant digits, rounded up, and the power of ten that scales them.
fn parse_decimal(number: &str) -> Option<(u64, i64)> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let (mut digits, mut exponent, mut inexact) = (0u64, -i64::try_from(fraction.len()).ok()?, false);
    for digit in whole.bytes().chain(fraction.bytes()).map(|byte| u64::from(byte - b'0')) {
        if digits < 10u64.pow(18) {
            digits = digits * 10 + digit;
        } else {
            exponent += 1;
            inexact |= digit != 0;
        }
    }
    Some((digits + u64::from(inexact), exponent))
}

/// The suffix as a power of two and a power of ten.
fn parse_suffix(suffix: &str) -> Option<(usize, i64)> {
    const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [(&str, i64); 9] =
        [("n", -9), ("u", -6), ("m", -3), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
    if let Some(step) = BINARY.iter().position(|known| *known == suffix) {
        return Some((10 * step, 0));
    }
    let named = DECIMAL.iter().find(|(known, _)| *known == suffix).map(|(_, exponent)| *exponent);
    Some((0, named.or_else(|| suffix.strip_prefix(['e', 'E'])?.parse().ok())?))
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrNumber;
        impl Visitor<'_> for TextOrNumber {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a quantity")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
        }
        deserializer.deserialize_any(TextOrNumber)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn every_notation_is_exact() {
        for (text, milli) in [
            ("0", 0),
            ("-0", 0),
            ("250m", 250),
            ("+2", 2_000),
            (".5", 500),
            ("5.", 5_000),
            ("1.5Gi", 1_610_612_736_000),
            ("12e3", 12_000_000),
            ("12E-3", 12),
            ("1M", 1_000_000_000),
            ("1500u", 2),
            ("1n", 1),
            ("1e-400", 1),
            ("1.00000000000000000000000001", 1_001),
        ] {
            assert_eq!(parse(text).milli(), milli, "{text}");
        }
        assert_eq!(parse("1001m").units(), 2);
        assert_eq!(parse("7Ei").units(), 7 << 60);
        assert_eq!(parse("9223372036854775806").units(), i64::MAX - 1);
    }

    #[test]
    fn absurd_amounts_saturate() {
        for text in ["50E", "8Ei", "16Ei", "1e400", "1e9223372036854775807", &"9".repeat(500)] {
            assert_eq!(parse(text).units(), i64::MAX, "{text}");
            assert_eq!(parse(text).plus(parse(text)).milli(), i64::MAX, "{text}");
        }
    }

    #[test]
    fn malformed_amounts_are_named() {
        for text in ["", ".", "Gi", "1.2.3", "1GB", "1 Gi", "1e", "--1", "-1", "١"] {
            assert!(text.parse::<Quantity>().unwrap_err().contains(&format!("{text:?}")), "{text}");
        }
    }

    #[test]
    fn any_amount_is_read_as_long_arithmetic_would_read_it() {
        use rand::seq::IndexedRandom;
        use rand::{RngExt, SeedableRng};
        let units: [(&str, u128, u128); 9] = [
            ("n", 1, 1_000_000_000),
            ("m", 1, 1_000),
            ("e-2", 1, 100),
            ("", 1, 1),
            ("k", 1_000, 1),
            ("E3", 1_000, 1),
            ("G", 1_000_000_000, 1),
            ("Ki", 1 << 10, 1),
            ("Ti", 1 << 40, 1),
        ];
        let mut rng = rand::rngs::StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let (number, point) = (rng.random::<u32>() >> rng.random_range(0..32), rng.random_range(0..=10));
            let (digits, (suffix, times, over)) = (format!("{number:010}"), units.choose(&mut rng).unwrap());
            let text = format!("{}.{}{suffix}", &digits[..point], &digits[point..]);
            let milli = (u128::from(number) * times * 1000).div_ceil(over * 10u128.pow(10 - point as u32));
            assert_eq!(parse(&text), Quantity(milli), "{text}");
        }
    }
}
