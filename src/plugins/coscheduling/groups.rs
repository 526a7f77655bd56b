//! Every group and its members, and the work that is due for each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use super::flavour::{Flavour, KINDS};
use super::group::{Are, Group, History, Member};
use super::levels::Levels;
use super::rules::{PodGroup, Rules};
use crate::{Effects, GangId, GangTerms, Headcount, Listings, Moment, Peers, Pod, Resources, Symbol, Uid};

/// Members bind and start in bursts, and one write can tell of a whole burst.
const SETTLING_TIME: Duration = Duration::from_millis(250);

/// The values of the `state` label of `berth_gangs`.
pub(super) const STATES: [&str; 4] = ["incomplete", "waiting", "held", "scheduled"];

/// Telling an incomplete group's members its size costs a write each, so it is spaced out by that size.
const RECOUNTS_PER_SECOND: u64 = 16;

#[derive(Default)]
pub(crate) struct Groups {
    pub(super) groups: HashMap<GangId, Group>,
    pub(super) membership: HashMap<Uid, GangId>,
    pub(super) listings: Listings,
    pub(super) peers: Rc<Peers>,
    pub(super) levels: Levels,
    pub(super) priority_classes: HashMap<Symbol, (Uid, i32)>,
    pub(super) work_queue: WorkQueue,
    pub(super) in_state: [i64; STATES.len()],
    /// The process-wide args, where a profile has set them.
    pub(super) writes_status: Option<bool>,
    pub(super) manages_volcano: Option<bool>,
    pub(super) ignores_volcano_policies: Option<bool>,
}

/// Everything about a group that bears on whether to try it again.
#[derive(PartialEq)]
struct Outlook {
    missing: Option<Headcount>,
    ungated: i64,
    is_broken: bool,
}

impl Group {
    fn outlook(&self) -> Outlook {
        Outlook {
            missing: self.short_of(Are::Assigned),
            ungated: self.strength() - self.census[Are::Gated],
            is_broken: self.is_broken(),
        }
    }

    pub(super) fn state(&self) -> Option<usize> {
        let holds = [
            !self.has_enough_members(),
            !self.history.is_held && !self.has_quorum(),
            !self.has_quorum(),
            true,
        ];
        holds.iter().position(|holds| *holds).filter(|_| self.census[Are::Ours] > 0)
    }

    fn terms_for_its_queue(&self) -> Option<GangTerms> {
        let (rules, phase) = (self.rules()?, self.object.as_ref().and_then(|it| it.status.phase.as_deref()));
        let awaits_pods = self.flavour == Flavour::Volcano && phase != Some("Completed");
        let needs = rules.min_resources.iter().filter(|_| awaits_pods).flat_map(Resources::iter);
        // Members that have succeeded may count towards the quorum, and queues know nothing of those.
        let quorum = self.short_of(Are::Assigned)?.total + self.census[Are::Assigned];
        Some(GangTerms {
            queue: rules.queue.as_deref().map(Symbol::new),
            quorum,
            min_resources: needs.map(|(name, need)| (name.clone(), need)).collect(),
        })
    }

    pub(super) fn has_topology(&self) -> bool {
        self.rules().is_some_and(Rules::has_topology)
    }

    /// It brings the others.
    pub(super) fn wake_one(&self, out: &mut Effects) {
        out.activate.extend(self.waiting.first().map(|(_, uid)| uid.clone()));
    }

    fn wake_all(&self, out: &mut Effects) {
        out.activate.extend(self.waiting.iter().map(|(_, uid)| uid.clone()));
    }
}

impl Groups {
    pub(super) fn group_of(&self, pod: &Pod) -> Option<(&GangId, &Group)> {
        self.groups.get_key_value(self.membership.get(&pod.uid)?)
    }

    /// Why the group's object would not be seen if it had one.
    pub(super) fn listing_problem(&self, group: &Group) -> Option<String> {
        let mut kinds = KINDS.iter().filter(|kind| Flavour::of(kind) == Some(group.flavour));
        let first = self.listings.problem(kinds.next()?)?;
        (!group.needs_no_object() && kinds.all(|kind| self.listings.problem(kind).is_some())).then_some(first)
    }

    /// What in a group's own spec keeps it from being scheduled.
    pub(super) fn flaw(&self, id: &GangId, group: &Group) -> Option<String> {
        match group.terms.as_ref()? {
            Err(defect) => Some(format!("{id} is malformed: {defect}")),
            Ok(rules) => rules.queue.as_ref().filter(|_| self.ignores_volcano_policies != Some(true) && self.peers.queueing().is_none()).map(|queue| {
                format!("{id} uses the queue {queue:?}, which berth does not enforce; enable the plugin Queues, or set ignoreVolcanoPolicies to schedule it anyway")
            }),
        }
    }

    /// The error says why the group cannot be scheduled at all.
    pub(super) fn usable_rules<'a>(&self, id: &GangId, group: &'a Group) -> Result<&'a Rules, String> {
        if let Some(why) = self.listing_problem(group) {
            return Err(format!("{id} cannot be read, nor can any of {}: {why}", id.kind.resource()));
        }
        self.flaw(id, group).map_or(Ok(()), Err)?;
        group.rules().ok_or_else(|| format!("PodGroup not found: {}/{}", id.namespace, id.name))
    }

    /// The group's own, where it has one.
    pub(super) fn priority(&self, group: &Group) -> Option<i32> {
        let rules = group.rules()?;
        rules.priority.or_else(|| {
            self.priority_classes.get(rules.priority_class.as_ref()?).map(|(_, priority)| *priority)
        })
    }

    /// The one way to change a group. It exists while it has an object or a member.
    pub(super) fn edit<R>(&mut self, id: &GangId, edit: impl FnOnce(&mut Group) -> R) -> Option<R> {
        let flavour = Flavour::of(id.kind)?;
        let group = self.groups.entry(id.clone()).or_insert_with(|| Group::new(id.clone(), flavour));
        group.state().into_iter().for_each(|state| self.in_state[state] -= 1);
        let result = edit(group);
        group.state().into_iter().for_each(|state| self.in_state[state] += 1);
        if group.object.is_none() && group.members.is_empty() {
            self.groups.remove(id);
            self.work_queue.forget(id);
        }
        Some(result)
    }

    /// Adds, replaces or removes a member, and wakes whoever has to know.
    pub(super) fn set_member(&mut self, id: &GangId, uid: &Uid, member: Option<Member>, out: &mut Effects) {
        let mut recount_in = None;
        self.edit(id, |group| {
            let (before, had_quorum, waiting_before) =
                (group.outlook(), group.has_quorum(), group.waiting.len());
            let has_new_rules = group.set_member(uid, member);
            match () {
                () if has_new_rules => group.wake_all(out),
                () if group.outlook() == before => {}
                () if group.has_quorum() && !had_quorum => group.wake_all(out),
                // Only under a topology rule can one member be in the way of another that comes later.
                () if group.has_quorum() && !group.has_topology() => {}
                // A member that has just become ready is tried anyway, and brings the others.
                () if group.waiting.len() > waiting_before => {}
                () => group.wake_one(out),
            }
            if group.outlook() != before
                && group.rules().is_some()
                && !group.has_enough_members()
                && group.waiting.len() > 1
            {
                recount_in = Some(Duration::from_secs(1 + group.waiting.len() as u64 / RECOUNTS_PER_SECOND));
            }
        });
        recount_in
            .into_iter()
            .filter(|_| self.groups.contains_key(id))
            .for_each(|delay| self.work_queue.plan(id, Work::Recount, out.now + delay));
        self.touch(id, out.now);
    }

    pub(super) fn set_object(&mut self, id: &GangId, object: Option<PodGroup>, out: &mut Effects) {
        self.edit(id, |group| {
            let (old, new) = (group.object.as_ref(), object.as_ref());
            let is_same = old.map(|old| &old.id) == new.map(|new| &new.id);
            if !is_same {
                group.history = History {
                    was_ours: group.members.values().any(|member| member.is_ours),
                    ..History::default()
                };
            }
            // Once the stored phase says so, that is what counts.
            group.history.is_admitted &=
                new.is_some_and(|new| matches!(new.status.phase.as_deref(), None | Some("" | "Pending")));
            group.history.sent = None;
            group.object = object;
            if group.update_rules() || !is_same {
                group.wake_all(out);
            }
        });
        self.room_freed(out.now);
        self.touch(id, out.now);
    }

    pub(super) fn set_priority_class(&mut self, name: &Symbol, class: Option<(Uid, i32)>, out: &mut Effects) {
        match class {
            Some(class) => self.priority_classes.insert(name.clone(), class),
            None => self.priority_classes.remove(name),
        };
        self.wake_groups(
            |group| group.rules().is_some_and(|rules| rules.priority_class.as_ref() == Some(name)),
            out,
        );
    }

    pub(super) fn wake_groups(&self, is_affected: impl Fn(&Group) -> bool, out: &mut Effects) {
        self.groups.values().filter(|group| is_affected(group)).for_each(|group| group.wake_all(out));
    }

    pub(super) fn topology_changed(&self, out: &mut Effects) {
        self.groups.values().filter(|group| group.has_topology()).for_each(|group| group.wake_one(out));
    }

    /// Tells the group's queue of it, and plans to bring its status up to date if it is berth's to write.
    pub(super) fn touch(&mut self, id: &GangId, now: Moment) {
        if let Some(queueing) = self.peers.queueing() {
            queueing.borrow_mut().gang_changed(
                id,
                self.groups.get(id).and_then(Group::terms_for_its_queue),
                now,
            );
        }
        let Some(group) = self.groups.get(id).filter(|group| group.object.is_some()) else { return };
        let is_volcano = group.flavour == Flavour::Volcano;
        let is_managed = if is_volcano { self.manages_volcano == Some(true) } else { group.history.was_ours };
        if is_managed && is_volcano {
            self.work_queue.admission.get_or_insert(now + SETTLING_TIME);
        }
        if is_managed && (is_volcano || self.writes_status != Some(false)) {
            self.work_queue.plan(id, Work::WriteStatus, now + SETTLING_TIME);
        }
    }

    /// There may be room for a Volcano group that awaits admission.
    pub(super) fn room_freed(&mut self, now: Moment) {
        if self.work_queue.admission_awaits_room {
            self.work_queue.admission.get_or_insert(now + SETTLING_TIME);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Work {
    /// Tell the members of an incomplete group its present size.
    Recount,
    EndBackoff,
    WriteStatus,
}

#[derive(Default)]
pub(super) struct WorkQueue {
    due: BTreeMap<(GangId, Work), Moment>,
    by_time: BTreeSet<(Moment, GangId, Work)>,
    pub to_write: VecDeque<GangId>,
    pub writes_outstanding: usize,
    pub admission: Option<Moment>,
    /// Whether some Volcano group waits for room before it is admitted.
    pub admission_awaits_room: bool,
}

impl WorkQueue {
    /// Does nothing if the work is already planned.
    pub(super) fn plan(&mut self, id: &GangId, work: Work, at: Moment) {
        self.due.entry((id.clone(), work)).or_insert_with(|| {
            self.by_time.insert((at, id.clone(), work));
            at
        });
    }

    /// A standby does none of the work, so it would keep that of every group that has ever been.
    fn forget(&mut self, id: &GangId) {
        for work in [Work::Recount, Work::EndBackoff, Work::WriteStatus] {
            if let Some(due) = self.due.remove(&(id.clone(), work)) {
                self.by_time.remove(&(due, id.clone(), work));
            }
        }
    }

    pub(super) fn next_timer(&self) -> Option<Moment> {
        self.by_time.first().map(|(due, ..)| *due).into_iter().chain(self.admission).min()
    }

    pub(super) fn pop_due(&mut self, now: Moment) -> Option<(GangId, Work)> {
        self.by_time.first().filter(|(due, ..)| *due <= now)?;
        let (_, id, work) = self.by_time.pop_first()?;
        self.due.remove(&(id.clone(), work));
        Some((id, work))
    }
}
