//! Interning: equal values share one allocation, so they compare and hash by address.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use compact_str::CompactString;
use dashmap::DashSet;
use foldhash::fast::RandomState;
use serde::de::{Deserialize, Deserializer, Visitor};

const SMALLEST_SWEEP: usize = 1024;

/// A handle to an interned value.
pub struct Shared<T>(Arc<T>);

/// An interned string.
pub type Symbol = Shared<CompactString>;

/// The one copy of each value. Informer tasks on several threads share it.
pub(crate) struct Interner<T> {
    entries: DashSet<Entry<T>, RandomState>,
    insertions_until_sweep: AtomicUsize,
}

#[derive(PartialEq, Eq, Hash)]
struct Entry<T>(Arc<T>);

impl<T> Borrow<T> for Entry<T> {
    fn borrow(&self) -> &T {
        &self.0
    }
}

impl Borrow<str> for Entry<CompactString> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl<T: Eq + Hash> Interner<T> {
    pub(crate) fn new() -> Self {
        Self { entries: DashSet::default(), insertions_until_sweep: AtomicUsize::new(SMALLEST_SWEEP) }
    }

    pub(crate) fn intern(&self, value: T) -> Shared<T> {
        self.find(&value).unwrap_or_else(|| self.insert(value))
    }

    fn find<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Option<Shared<T>>
    where
        Entry<T>: Borrow<Q>,
    {
        self.entries.get(value).map(|entry| Shared(Arc::clone(&entry.0)))
    }

    fn insert(&self, value: T) -> Shared<T> {
        if self.insertions_until_sweep.fetch_sub(1, Relaxed) == 1 {
            self.sweep();
        }
        let value = Arc::new(value);
        // Another thread may insert an equal value, and a sweep may drop that one again.
        loop {
            if self.entries.insert(Entry(Arc::clone(&value))) {
                return Shared(value);
            }
            if let Some(winner) = self.find::<T>(&value) {
                return winner;
            }
        }
    }

    /// Frees unused values. Running once per doubling keeps the cost per insertion constant.
    fn sweep(&self) {
        self.entries.retain(|entry| Arc::strong_count(&entry.0) > 1);
        self.insertions_until_sweep.store(self.entries.len().max(SMALLEST_SWEEP), Relaxed);
    }
}

static SYMBOLS: LazyLock<Interner<CompactString>> = LazyLock::new(Interner::new);

impl Symbol {
    /// The one copy of this text.
    pub fn new(text: &str) -> Self {
        SYMBOLS.find(text).unwrap_or_else(|| SYMBOLS.insert(text.into()))
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Symbol {
    fn default() -> Self {
        static EMPTY: LazyLock<Symbol> = LazyLock::new(|| Symbol::new(""));
        EMPTY.clone()
    }
}

impl serde::Serialize for Symbol {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Symbol {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl Visitor<'_> for Text {
            type Value = Symbol;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E>(self, text: &str) -> Result<Symbol, E> {
                Ok(Symbol::new(text))
            }
        }
        deserializer.deserialize_str(Text)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Shared<T> {}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// By value, so that no order depends on where things were allocated.
impl<T: Ord> Ord for Shared<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other { Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl<T: Ord> PartialOrd for Shared<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T: fmt::Display> fmt::Display for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unused_values_are_freed_and_used_ones_keep_their_identity() {
        let interner = Interner::new();
        let kept = interner.intern(0);
        for value in 1..100_000 {
            interner.intern(value);
        }
        assert!(interner.entries.len() <= 2 * SMALLEST_SWEEP);
        assert_eq!(interner.intern(0), kept);
        assert_ne!(interner.intern(1), kept);
    }

    #[test]
    fn racing_threads_agree_on_one_copy() {
        let interner = Interner::new();
        let all = || (0..5_000).map(|value| interner.intern(value)).collect::<Vec<_>>();
        std::thread::scope(|scope| {
            let (left, right) = (scope.spawn(all), scope.spawn(all));
            assert_eq!(left.join().unwrap(), right.join().unwrap());
        });
    }
}
