//! String maps: labels and annotations.

use std::sync::LazyLock;

use super::intern::{Interner, Shared, Symbol};

pub(crate) static HOSTNAME_LABEL: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("kubernetes.io/hostname"));
pub(crate) static ZONE_LABEL: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("topology.kubernetes.io/zone"));

type Pairs = Box<[(Symbol, Symbol)]>;

/// An interned map, so the pods of one template hold one copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Labels(Shared<Pairs>);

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

    pub(crate) fn get(&self, key: &Symbol) -> Option<&Symbol> {
        self.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    pub(crate) fn get_str(&self, key: &str) -> Option<&str> {
        self.iter().find(|(known, _)| known.as_str() == key).map(|(_, value)| value.as_str())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(Symbol, Symbol)> {
        self.0.iter()
    }
}
