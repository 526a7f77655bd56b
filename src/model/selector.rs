//! Labels, and the selectors that match them.

use std::fmt;
use std::sync::LazyLock;

use super::intern::{Interner, Shared, Symbol};

/// What a requirement asks of one label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Test {
    /// The values are sorted and distinct. With none, nothing passes.
    In(Vec<Symbol>),
    NotIn(Vec<Symbol>),
    Exists,
    DoesNotExist,
    Greater(i64),
    Less(i64),
}

impl Test {
    pub(crate) fn passes(&self, value: Option<&Symbol>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => !value.is_some_and(|value| values.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::Greater(bound) => number().is_some_and(|number| number > *bound),
            Self::Less(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Requirement {
    pub key: Symbol,
    pub test: Test,
}

impl Requirement {
    pub(crate) fn equals(key: Symbol, value: Symbol) -> Self {
        Self { key, test: Test::In(vec![value]) }
    }
}

/// Requirements that must all hold, in canonical order. The empty selector matches everything.
/// It is read from a `LabelSelector`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
#[serde(from = "super::wire::LabelSelector")]
pub struct Selector(Vec<Requirement>);

impl Selector {
    pub(crate) fn nothing() -> Self {
        Self(vec![Requirement { key: Symbol::default(), test: Test::In(Vec::new()) }])
    }

    /// Whether it has no requirement.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    /// Whether the labels meet every requirement.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.test.passes(labels.get(&requirement.key)))
    }

    pub(crate) fn without(&self, key: &Symbol) -> Self {
        self.0.iter().filter(|requirement| requirement.key != *key).cloned().collect()
    }

    /// The `In` requirements. Any one of them bounds the matches, so indexes look things up by these.
    pub(crate) fn anchors(&self) -> impl Iterator<Item = (&Symbol, &[Symbol])> {
        self.0.iter().filter_map(|requirement| match &requirement.test {
            Test::In(values) => Some((&requirement.key, values.as_slice())),
            _ => None,
        })
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        let mut requirements: Vec<Requirement> = requirements.into_iter().collect();
        requirements.sort();
        requirements.dedup();
        Self(requirements)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let list = |values: &[Symbol]| values.iter().map(Symbol::as_str).collect::<Vec<_>>().join(",");
        match (&self.key, &self.test) {
            (key, Test::In(values)) if values.len() == 1 => write!(f, "{key}={}", list(values)),
            (key, Test::In(values)) => write!(f, "{key} in ({})", list(values)),
            (key, Test::NotIn(values)) => write!(f, "{key} notin ({})", list(values)),
            (key, Test::Exists) => write!(f, "{key}"),
            (key, Test::DoesNotExist) => write!(f, "!{key}"),
            (key, Test::Greater(bound)) => write!(f, "{key}>{bound}"),
            (key, Test::Less(bound)) => write!(f, "{key}<{bound}"),
        }
    }
}

/// As kubectl's `--selector` takes it.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
    }
}

pub(crate) static HOSTNAME_LABEL: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("kubernetes.io/hostname"));
pub(crate) static ZONE_LABEL: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("topology.kubernetes.io/zone"));

type Pairs = Box<[(Symbol, Symbol)]>;

/// An interned map, so the pods of one template hold one copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Labels(Shared<Pairs>);

impl Default for Labels {
    fn default() -> Self {
        static EMPTY: LazyLock<Labels> = LazyLock::new(|| Labels::new(Vec::new()));
        EMPTY.clone()
    }
}

impl Labels {
    pub(crate) fn new(mut pairs: Vec<(Symbol, Symbol)>) -> Self {
        static MAPS: LazyLock<Interner<Pairs>> = LazyLock::new(Interner::new);
        pairs.sort();
        pairs.dedup_by(|later, earlier| later.0 == earlier.0);
        Self(MAPS.intern(pairs.into()))
    }

    /// The value under a key.
    pub fn get(&self, key: &Symbol) -> Option<&Symbol> {
        self.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    /// The same, for a key that is not interned.
    pub fn get_str(&self, key: &str) -> Option<&str> {
        self.iter().find(|(known, _)| known.as_str() == key).map(|(_, value)| value.as_str())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(Symbol, Symbol)> {
        self.0.iter()
    }
}
