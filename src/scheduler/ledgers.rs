//! Feeding the plugins' ledgers, and doing what they ask.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Command, Errand, Scheduler};
use crate::framework::{Effects, Ledger, Letter};
use crate::model::{ApiKind, Change, Changes, CustomEvent, Moment, ObjectRef, Uid};

/// How long decisions wait for a plugin's kinds once the others are listed. After that, only the pods
/// that need such a kind do.
const LONGEST_WAIT_FOR_KINDS: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Tracked {
    known: BTreeSet<ObjectRef>,
    /// What the list under way has yet to show.
    unseen: BTreeSet<ObjectRef>,
    has_answered: bool,
}

pub(super) struct CustomKinds {
    kinds: BTreeMap<&'static ApiKind, Tracked>,
    /// Set when the core's own kinds are first listed.
    patient_until: Option<Moment>,
}

impl CustomKinds {
    pub(super) fn new(kinds: Vec<&'static ApiKind>) -> Self {
        Self {
            kinds: kinds.into_iter().map(|kind| (kind, Tracked::default())).collect(),
            patient_until: None,
        }
    }

    /// Until when the first decision still has to wait for them.
    pub(super) fn awaited_until(&mut self, now: Moment) -> Option<Moment> {
        let deadline = *self.patient_until.get_or_insert(now + LONGEST_WAIT_FOR_KINDS);
        (now < deadline && self.kinds.values().any(|kind| !kind.has_answered)).then_some(deadline)
    }
}

impl Scheduler {
    pub(super) fn tell_ledgers(&mut self, mut tell: impl FnMut(&mut dyn Ledger, &mut Effects)) {
        let mut effects = self.no_effects();
        self.world.ledgers.all.iter().for_each(|ledger| tell(&mut *ledger.borrow_mut(), &mut effects));
        self.apply_effects(effects);
    }

    pub(super) fn tell_watchers_of(
        &mut self,
        kind: &ApiKind,
        mut tell: impl FnMut(&mut dyn Ledger, &mut Effects),
    ) {
        self.tell_ledgers(|ledger, effects| {
            if ledger.kinds().contains(&kind) {
                tell(ledger, effects);
            }
        });
    }

    pub(super) fn deliver(&mut self, letter: Letter) {
        let mut effects = self.no_effects();
        letter.deliver(&self.world.ledgers, self.world.cache.snapshot(), &mut effects);
        self.apply_effects(effects);
    }

    fn no_effects(&self) -> Effects {
        Effects { now: self.world.clock.now(), is_synced: self.is_synced(), ..Effects::default() }
    }

    fn apply_effects(&mut self, effects: Effects) {
        for uid in &effects.activate {
            self.activate(uid);
            self.resume_preparing(uid);
        }
        effects.changes.into_iter().for_each(|change| self.wake(Some(change)));
        self.commands.extend(effects.jobs.into_iter().map(|job| Command::Start(None, job)));
        self.commands.extend(effects.bulletins.into_iter().map(Command::Bulletin));
        self.commands
            .extend(effects.writes.into_iter().map(|(id, task)| Command::Run(Errand::Write(id), task)));
    }

    pub(super) fn activate(&mut self, uid: &Uid) {
        if let Some(entry) = self.queue.get(uid) {
            let rank = self.world.run(entry.profile, &entry.pod).rank();
            self.queue.activate(uid, rank, self.world.clock.now());
        }
    }

    pub(super) fn custom_watched(&mut self, kind: &'static ApiKind, event: CustomEvent) {
        let Some(tracked) = self.custom_kinds.kinds.get_mut(kind) else { return };
        match event {
            CustomEvent::ListStarted => {
                tracked.unseen = tracked.known.clone();
                self.tell_watchers_of(kind, |ledger, _| ledger.list_started(kind));
            }
            CustomEvent::Applied(object) => {
                tracked.unseen.remove(&object.id);
                tracked.known.insert(object.id.clone());
                self.tell_watchers_of(kind, |ledger, effects| ledger.applied(&object, effects));
            }
            CustomEvent::Deleted(id) => {
                tracked.known.remove(&id);
                self.tell_watchers_of(kind, |ledger, effects| ledger.deleted(&id, effects));
            }
            CustomEvent::ListEnded => {
                tracked.has_answered = true;
                for id in std::mem::take(&mut tracked.unseen) {
                    self.custom_watched(kind, CustomEvent::Deleted(id));
                }
                self.tell_watchers_of(kind, |ledger, effects| ledger.availability(kind, Ok(()), effects));
                self.wake(Some(Change::of(Changes::KIND_LISTED)));
            }
            CustomEvent::Unavailable(why) => {
                tracked.has_answered = true;
                self.tell_watchers_of(kind, |ledger, effects| ledger.availability(kind, Err(&why), effects));
            }
        }
    }

    pub(super) fn next_ledger_timer(&self) -> Option<Moment> {
        let timers = self.world.ledgers.all.iter().filter_map(|ledger| ledger.borrow().next_timer());
        timers.min().filter(|_| self.is_synced())
    }

    pub(super) fn tick_ledgers(&mut self, now: Moment) {
        if self.next_ledger_timer().is_none_or(|due| now < due) {
            return;
        }
        let mut effects = self.no_effects();
        for ledger in &self.world.ledgers.all {
            ledger.borrow_mut().tick(self.world.cache.snapshot(), &mut effects);
        }
        self.apply_effects(effects);
    }
}
