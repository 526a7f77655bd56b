//! Finding the deletions that a watch has missed: a fresh list holds every object that still exists.

use foldhash::HashMap;

use super::{CustomEvent, ObjectRef, Uid};

/// The objects of one kind that have been shown, each with what it takes to delete it.
pub(crate) struct Sweep<T> {
    shown: HashMap<Uid, T>,
    /// Those that the list under way has yet to show again.
    doubtful: HashMap<Uid, T>,
}

impl<T> Default for Sweep<T> {
    fn default() -> Self {
        Self { shown: HashMap::default(), doubtful: HashMap::default() }
    }
}

impl<T> Sweep<T> {
    pub(crate) fn list_started(&mut self) {
        self.doubtful.extend(self.shown.drain());
    }

    pub(crate) fn applied(&mut self, uid: &Uid, deletion: T) {
        // Keyed afresh, so that the old version's UID is freed with it.
        self.deleted(uid);
        self.shown.insert(uid.clone(), deletion);
    }

    pub(crate) fn deleted(&mut self, uid: &Uid) {
        self.shown.remove(uid);
        self.doubtful.remove(uid);
    }

    /// What the list did not hold, in a fixed order so that a seed replays exactly.
    pub(crate) fn list_ended(&mut self) -> Vec<(Uid, T)> {
        let mut gone: Vec<_> = std::mem::take(&mut self.doubtful).into_iter().collect();
        gone.sort_by(|left, right| left.0.cmp(&right.0));
        gone
    }
}

impl Sweep<ObjectRef> {
    /// Returns the deletions that must be told before this event.
    pub(crate) fn follow(&mut self, event: &CustomEvent) -> Vec<ObjectRef> {
        match event {
            CustomEvent::ListStarted => self.list_started(),
            CustomEvent::Applied(object) => self.applied(&object.id.uid, object.id.clone()),
            CustomEvent::Deleted(id) => self.deleted(&id.uid),
            CustomEvent::ListEnded => return self.list_ended().into_iter().map(|(_, id)| id).collect(),
            CustomEvent::Unavailable(_) => {}
        }
        Vec::new()
    }
}
