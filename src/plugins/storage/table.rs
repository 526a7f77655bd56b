//! The objects of one kind, by name.

use std::hash::Hash;

use foldhash::HashMap;

use crate::model::{CustomObject, ObjectRef, Uid};

pub(crate) struct Table<K, V>(HashMap<K, (Uid, V)>);

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash, V> Table<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key).map(|(_, value)| value)
    }

    /// In no fixed order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().map(|(key, (_, value))| (key, value))
    }

    /// Stores an object or, given none, forgets it, and returns what it displaced. One that cannot be
    /// read counts as absent.
    pub(crate) fn set(
        &mut self,
        key: K,
        id: &ObjectRef,
        object: Option<&CustomObject>,
        read: impl FnOnce(&CustomObject) -> serde_json::Result<V>,
    ) -> Option<V> {
        let displaced = match object.map(read) {
            Some(Ok(value)) => self.0.insert(key, (id.uid.clone(), value)),
            Some(Err(error)) => {
                tracing::warn!(object = id.path(), error = error.to_string(), "unreadable object");
                self.0.remove(&key)
            }
            None if self.0.get(&key).is_some_and(|(uid, _)| *uid == id.uid) => self.0.remove(&key),
            None => None,
        };
        displaced.map(|(_, value)| value)
    }

    /// As `set`, but returns whether anything is different now.
    pub(crate) fn update(
        &mut self,
        key: K,
        id: &ObjectRef,
        object: Option<&CustomObject>,
        read: impl FnOnce(&CustomObject) -> serde_json::Result<V>,
    ) -> bool
    where
        K: Clone,
        V: PartialEq,
    {
        self.set(key.clone(), id, object, read).as_ref() != self.get(&key)
    }
}
