//! Finds the selectors that may match a pod without trying them all.

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use crate::model::{Pod, Selector, Symbol, Test};

/// Something that every pod which a selector matches must have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Anchor {
    Label(Symbol, Symbol),
    Key(Symbol),
    Nothing,
}

/// Items filed by namespace, with `None` for any, and under one of the anchors of their selector.
#[derive(Debug)]
pub(crate) struct SelectorIndex<T>(HashMap<Option<Symbol>, HashMap<Anchor, Vec<T>>>);

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

/// The ways to file a selector, the narrower kinds first. A match has exactly one anchor of each way.
fn ways_to_file(selector: &Selector) -> impl Iterator<Item = SmallVec<[Anchor; 1]>> {
    let labels = selector
        .anchors()
        .map(|(key, values)| values.iter().map(|value| Anchor::Label(key.clone(), value.clone())).collect());
    let keys = selector.requirements().iter().filter(|it| it.test == Test::Exists);
    let is_loose = selector.anchors().next().is_none() && keys.clone().next().is_none();
    labels
        .chain(keys.map(|it| smallvec![Anchor::Key(it.key.clone())]))
        .chain(is_loose.then(|| smallvec![Anchor::Nothing]))
}

fn scopes(namespaces: Option<&[Symbol]>) -> impl Iterator<Item = Option<Symbol>> {
    let named = namespaces.unwrap_or_default();
    let distinct = named.iter().enumerate().filter(move |(at, name)| !named[..*at].contains(name));
    distinct.map(|(_, name)| Some(name.clone())).chain(namespaces.is_none().then_some(None))
}

impl<T: Clone> SelectorIndex<T> {
    pub(crate) fn insert(&mut self, namespaces: Option<&[Symbol]>, selector: &Selector, item: T) {
        for scope in scopes(namespaces) {
            let filed = self.0.entry(scope.clone()).or_default();
            let crowding =
                |way: &SmallVec<_>| way.iter().filter_map(|it| filed.get(it)).map(Vec::len).sum::<usize>();
            for anchor in ways_to_file(selector).min_by_key(crowding).unwrap_or_default() {
                filed.entry(anchor).or_default().push(item.clone());
            }
            if filed.is_empty() {
                self.0.remove(&scope);
            }
        }
    }

    pub(crate) fn remove(
        &mut self,
        namespaces: Option<&[Symbol]>,
        selector: &Selector,
        is_it: impl Fn(&T) -> bool,
    ) {
        for scope in scopes(namespaces) {
            let Some(filed) = self.0.get_mut(&scope) else { continue };
            for anchor in ways_to_file(selector).flatten() {
                let Some(items) = filed.get_mut(&anchor) else { continue };
                items.retain(|item| !is_it(item));
                if items.is_empty() {
                    filed.remove(&anchor);
                }
            }
            if filed.is_empty() {
                self.0.remove(&scope);
            }
        }
    }

    /// Each item at most once. The caller still has to test its selector.
    pub(crate) fn candidates<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a T> {
        let scopes = (!self.0.is_empty()).then(|| [Some(pod.namespace.clone()), None]);
        scopes.into_iter().flatten().filter_map(|scope| self.0.get(&scope)).flat_map(|filed| {
            let of_labels = pod.labels.iter().flat_map(|(key, value)| {
                [Anchor::Label(key.clone(), value.clone()), Anchor::Key(key.clone())]
            });
            of_labels.chain([Anchor::Nothing]).filter_map(|anchor| filed.get(&anchor)).flatten()
        })
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
