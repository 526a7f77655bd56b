//! What the ledger does in its own time: retries, admission and status writes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::flavour::Flavour;
use super::ledger::Gangs;
use super::status;
use crate::cache::Snapshot;
use crate::framework::Effects;
use crate::io::IoError;
use crate::model::{GangId, Moment};

/// Members bind and start in bursts, and one write can tell of a whole burst.
pub(super) const SETTLING_TIME: Duration = Duration::from_millis(250);
const AFTER_A_FAILED_WRITE: Duration = Duration::from_secs(5);
const MOST_WRITES_OUTSTANDING: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Chore {
    /// Tell the members of an incomplete group its present size.
    Recount,
    EndBackoff,
    WriteStatus,
}

#[derive(Default)]
pub(super) struct Chores {
    due: BTreeMap<(GangId, Chore), Moment>,
    by_time: BTreeSet<(Moment, GangId, Chore)>,
    to_write: VecDeque<GangId>,
    writes_outstanding: usize,
    pub admission: Option<Moment>,
    /// Whether some Volcano group waits for room before it is admitted.
    pub admission_awaits_room: bool,
}

impl Chores {
    /// Does nothing if the chore is already planned.
    pub(super) fn plan(&mut self, id: &GangId, chore: Chore, at: Moment) {
        self.due.entry((id.clone(), chore)).or_insert_with(|| {
            self.by_time.insert((at, id.clone(), chore));
            at
        });
    }

    pub(super) fn next_timer(&self) -> Option<Moment> {
        self.by_time.first().map(|(due, ..)| *due).into_iter().chain(self.admission).min()
    }

    fn pop_due(&mut self, now: Moment) -> Option<(GangId, Chore)> {
        self.by_time.first().filter(|(due, ..)| *due <= now)?;
        let (_, id, chore) = self.by_time.pop_first()?;
        self.due.remove(&(id.clone(), chore));
        Some((id, chore))
    }
}

impl Gangs {
    pub(super) fn do_chores(&mut self, snapshot: &Snapshot, out: &mut Effects) {
        if self.chores.admission.take_if(|due| *due <= out.now).is_some() {
            let (admitted, some_wait) = self.admissible(snapshot);
            self.chores.admission_awaits_room = some_wait;
            for id in admitted {
                self.groups.entry(id.clone()).and_modify(|group| group.history.is_admitted = true);
                self.chores.plan(&id, Chore::WriteStatus, out.now);
            }
        }
        while let Some((id, chore)) = self.chores.pop_due(out.now) {
            let Some(group) = self.groups.get_mut(&id) else { continue };
            let waiting = group.waiting.iter().map(|(_, uid)| uid.clone());
            match chore {
                Chore::Recount if !group.has_enough_members() => out.activate.extend(waiting),
                Chore::Recount => {}
                Chore::EndBackoff => out.activate.extend(waiting.take(1)),
                Chore::WriteStatus if group.history.is_writing => {}
                Chore::WriteStatus => {
                    group.history.is_writing = true;
                    self.chores.to_write.push_back(id);
                }
            }
        }
        self.issue_writes(out);
    }

    /// Plans to bring a group's status up to date, if it is berth's to write.
    pub(super) fn touch(&mut self, id: &GangId, now: Moment) {
        let Some(group) = self.groups.get(id).filter(|group| group.object.is_some()) else { return };
        let is_volcano = group.flavour == Flavour::Volcano;
        let is_managed = if is_volcano { self.manages_volcano == Some(true) } else { group.history.was_ours };
        if is_managed && is_volcano {
            self.chores.admission.get_or_insert(now + SETTLING_TIME);
        }
        if is_managed && (is_volcano || self.writes_status != Some(false)) {
            self.chores.plan(id, Chore::WriteStatus, now + SETTLING_TIME);
        }
    }

    fn issue_writes(&mut self, out: &mut Effects) {
        while self.chores.writes_outstanding < MOST_WRITES_OUTSTANDING
            && let Some(id) = self.chores.to_write.pop_front()
        {
            let flaw = self.groups.get(&id).and_then(|group| self.flaw(&id, group));
            let Some(group) = self.groups.get_mut(&id) else { continue };
            let wanted = group.object.as_ref().zip(status::wanted(group, flaw.as_deref(), out.now));
            let news = wanted.filter(|(object, wanted)| {
                !status::are_alike(wanted, group.history.sent.as_ref().unwrap_or(&object.status))
            });
            group.history.is_writing = news.is_some();
            if let Some((object, wanted)) = news {
                out.writes.push((object.id.clone(), status::write(&object.id, &wanted)));
                group.history.sent = Some(wanted);
                self.chores.writes_outstanding += 1;
            }
        }
    }

    pub(super) fn status_written(&mut self, id: &GangId, result: Result<(), IoError>, out: &mut Effects) {
        self.chores.writes_outstanding = self.chores.writes_outstanding.saturating_sub(1);
        if let Some(group) = self.groups.get_mut(id) {
            group.history.is_writing = false;
            if let Err(error) = result {
                tracing::warn!(group = %id, error = error.to_string(), "cannot write the status");
                group.history.sent = None;
                self.chores.plan(id, Chore::WriteStatus, out.now + AFTER_A_FAILED_WRITE);
            }
        }
        // The members may have changed while the write was under way.
        self.touch(id, out.now);
        self.issue_writes(out);
    }
}
