//! Taints and tolerations.

use serde::Deserialize;

use super::Symbol;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub(crate) enum Effect {
    /// In a toleration, any effect.
    #[default]
    #[serde(rename = "")]
    Unset,
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Taint {
    pub key: Symbol,
    pub value: Symbol,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
enum Operator {
    #[default]
    #[serde(alias = "")]
    Equal,
    Exists,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Toleration {
    key: Symbol,
    operator: Operator,
    value: Symbol,
    effect: Effect,
}

impl Toleration {
    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        let value_matches = match self.operator {
            Operator::Equal => self.value == taint.value,
            Operator::Exists => true,
            Operator::Unknown => false,
        };
        value_matches
            && (self.effect == Effect::Unset || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
    }
}
