//! Quantities of capacity and counters, which unlike a pod's requests are compared exactly and may go negative.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

use crate::Quantity;

/// In thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "Quantity")]
pub(super) struct Amount(pub i128);

impl Amount {
    pub(super) fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl From<Quantity> for Amount {
    fn from(quantity: Quantity) -> Self {
        Self(quantity.thousandths().try_into().unwrap_or(i128::MAX))
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix('-').filter(|rest| !rest.starts_with('+')) {
            Some(rest) => rest.parse::<Quantity>().map(|it| Self::default().minus(it.into())),
            None => text.parse::<Quantity>().map(Into::into),
        }
    }
}

/// In whichever unit is exact and needs the fewest digits.
impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let decimal =
            (1..).zip(["", "k", "M", "G", "T", "P"]).map(|(power, unit)| (1000i128.pow(power), unit));
        let binary =
            (1..).zip(["Ki", "Mi", "Gi", "Ti", "Pi"]).map(|(power, unit)| (1000 << (10 * power), unit));
        let exact = decimal.chain(binary).filter(|(size, _)| self.0 % size == 0);
        let (size, unit) = exact.min_by_key(|(size, _)| (self.0 / size).unsigned_abs()).unwrap_or((1, "m"));
        write!(f, "{}{unit}", self.0 / size)
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_is_written_as_it_would_be_typed() {
        for text in ["0", "250m", "1500m", "7", "10G", "5Gi", "1536Mi", "-3k"] {
            assert_eq!(text.parse::<Amount>().unwrap().to_string(), text);
        }
    }
}
