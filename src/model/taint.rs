//! Taints and tolerations.

use std::fmt;
use std::sync::LazyLock;

use serde::Deserialize;

use super::Symbol;

/// What the node controller puts on a cordoned node.
pub(crate) static CORDON: LazyLock<Taint> = LazyLock::new(|| Taint {
    key: Symbol::new("node.kubernetes.io/unschedulable"),
    value: Symbol::default(),
    effect: Effect::NoSchedule,
});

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
    Gt,
    Lt,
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

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

impl From<&Taint> for Toleration {
    fn from(Taint { key, value, effect }: &Taint) -> Self {
        Self { key: key.clone(), operator: Operator::Equal, value: value.clone(), effect: *effect }
    }
}

/// Kubernetes compares only integers that are written with no plus sign and no leading zero.
fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

impl Toleration {
    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        let numbers = || integer(&taint.value).zip(integer(&self.value));
        let value_matches = match self.operator {
            Operator::Equal => self.value == taint.value,
            Operator::Exists => true,
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
            Operator::Unknown => false,
        };
        value_matches
            && (self.effect == Effect::Unset || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
    }
}
