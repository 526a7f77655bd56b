//! Finds the selectors that may match a pod without trying them all.

use foldhash::HashMap;

use crate::model::{Labels, Selector, Symbol};

/// Items filed under one of the labels that their selector demands.
#[derive(Debug)]
pub(crate) struct SelectorIndex<T> {
    by_label: HashMap<(Symbol, Symbol), Vec<T>>,
    unanchored: Vec<T>,
}

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self { by_label: HashMap::default(), unanchored: Vec::new() }
    }
}

fn labels_of<'a>((key, values): (&'a Symbol, &'a [Symbol])) -> impl Iterator<Item = (Symbol, Symbol)> {
    values.iter().map(|value| (key.clone(), value.clone()))
}

impl<T: Clone> SelectorIndex<T> {
    pub(crate) fn insert(&mut self, selector: &Selector, item: T) {
        let crowding = |anchor: &(&Symbol, &[Symbol])| -> usize {
            labels_of(*anchor).filter_map(|label| self.by_label.get(&label)).map(Vec::len).sum()
        };
        match selector.anchors().min_by_key(crowding) {
            Some(anchor) => {
                labels_of(anchor)
                    .for_each(|label| self.by_label.entry(label).or_default().push(item.clone()));
            }
            None => self.unanchored.push(item),
        }
    }

    pub(crate) fn remove(&mut self, selector: &Selector, is_it: impl Fn(&T) -> bool) {
        if selector.anchors().next().is_none() {
            self.unanchored.retain(|item| !is_it(item));
        }
        for label in selector.anchors().flat_map(labels_of) {
            let Some(items) = self.by_label.get_mut(&label) else { continue };
            items.retain(|item| !is_it(item));
            if items.is_empty() {
                self.by_label.remove(&label);
            }
        }
    }

    /// Each item at most once. The caller still has to test its selector.
    pub(crate) fn candidates<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a T> {
        labels.iter().filter_map(|label| self.by_label.get(label)).flatten().chain(&self.unanchored)
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.by_label.is_empty() && self.unanchored.is_empty()
    }
}
