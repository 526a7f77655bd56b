//! Every group and its members, kept up from the watches and from what the core decides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::Deserialize;

use super::capacity::resource_gap;
use super::chores::{Chore, Chores, SETTLING_TIME};
use super::flavour::{Flavour, group_named_by, role_of};
use super::group::{Are, Group, History, Member};
use super::resource::PodGroup;
use crate::answers::GangSummary;
use crate::cache::Snapshot;
use crate::framework::{Effects, Gang, GangLedger, GangOutcome, Ledger, Reason, Standing};
use crate::io::IoError;
use crate::metrics::Metrics;
use crate::model::{ApiKind, CustomObject, GangId, Headcount, Moment, ObjectRef, Pod, Symbol, Uid};

pub(crate) static PRIORITY_CLASSES: ApiKind =
    ApiKind::cluster_wide("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses");

/// The values of the `state` label of `berth_gangs`.
const STATES: [&str; 4] = ["incomplete", "waiting", "held", "scheduled"];

/// Telling an incomplete group's members its size costs a write each, so it is paced by that size.
const RECOUNTS_PER_SECOND: u64 = 16;

#[derive(Default)]
pub(crate) struct Gangs {
    pub(super) groups: HashMap<GangId, Group>,
    membership: HashMap<Uid, GangId>,
    /// By API group: `None` once it is listed, or why it cannot be.
    listings: BTreeMap<&'static str, Option<String>>,
    priority_classes: HashMap<Symbol, (Uid, i32)>,
    pub(super) chores: Chores,
    in_state: [i64; STATES.len()],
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

    fn state(&self) -> Option<usize> {
        let holds = [
            !self.has_enough_members(),
            !self.history.is_held && !self.has_quorum(),
            !self.has_quorum(),
            true,
        ];
        holds.iter().position(|holds| *holds).filter(|_| self.census[Are::Ours] > 0)
    }

    fn wake_all(&self, out: &mut Effects) {
        out.activate.extend(self.waiting.iter().map(|(_, uid)| uid.clone()));
    }
}

fn id_of(object: &ObjectRef) -> GangId {
    GangId { namespace: object.namespace.clone(), name: object.name.clone(), kind: object.kind }
}

impl Gangs {
    pub(super) fn group_of(&self, pod: &Pod) -> Option<(&GangId, &Group)> {
        self.groups.get_key_value(self.membership.get(&pod.uid)?)
    }

    /// Why the groups of a kind are not known, if they are not.
    pub(super) fn unlisted(&self, kind: &ApiKind) -> Option<&str> {
        self.listings.get(kind.group).map_or(Some("they have not been listed yet"), Option::as_deref)
    }

    /// What in a group's own spec keeps it from being scheduled.
    pub(super) fn flaw(&self, id: &GangId, group: &Group) -> Option<String> {
        match &group.object.as_ref()?.rules {
            Err(defect) => Some(format!("{id} is malformed: {defect}")),
            Ok(rules) => rules.foreign_policy.as_ref().filter(|_| self.ignores_volcano_policies != Some(true)).map(|policy| {
                format!("{id} uses {policy}, which berth does not enforce; set ignoreVolcanoPolicies to schedule it anyway")
            }),
        }
    }

    pub(super) fn class_priority(&self, group: &Group) -> Option<i32> {
        self.priority_classes.get(group.rules()?.priority_class.as_ref()?).map(|(_, priority)| *priority)
    }

    /// The one way to change a group. It exists while it has an object or a member.
    fn edit<R>(&mut self, id: &GangId, edit: impl FnOnce(&mut Group) -> R) -> Option<R> {
        let flavour = Flavour::of(id.kind)?;
        let group = self.groups.entry(id.clone()).or_insert_with(|| Group::new(flavour));
        group.state().into_iter().for_each(|state| self.in_state[state] -= 1);
        let result = edit(group);
        group.state().into_iter().for_each(|state| self.in_state[state] += 1);
        if group.object.is_none() && group.members.is_empty() {
            self.groups.remove(id);
        }
        Some(result)
    }

    /// Adds, replaces or removes a member, and wakes whoever has to know.
    fn set_member(
        &mut self,
        id: &GangId,
        uid: &Uid,
        member: Option<Member>,
        out: &mut Effects,
    ) -> Option<Member> {
        let mut recount_in = None;
        let earlier = self.edit(id, |group| {
            let (before, had_quorum, waiting_before) =
                (group.outlook(), group.has_quorum(), group.waiting.len());
            let earlier = group.remove(uid);
            member.into_iter().for_each(|member| group.insert(member));
            match () {
                () if group.outlook() == before => {}
                () if group.has_quorum() && !had_quorum => group.wake_all(out),
                () if group.has_quorum() => {}
                // A member that has just become ready gets a turn anyway, and brings the others.
                () if group.waiting.len() > waiting_before => {}
                () => out.activate.extend(group.waiting.first().map(|(_, uid)| uid.clone())),
            }
            if group.outlook() != before
                && group.rules().is_some()
                && !group.has_enough_members()
                && group.waiting.len() > 1
            {
                recount_in = Some(Duration::from_secs(1 + group.waiting.len() as u64 / RECOUNTS_PER_SECOND));
            }
            earlier
        });
        recount_in.into_iter().for_each(|delay| self.chores.plan(id, Chore::Recount, out.now + delay));
        self.touch(id, out.now);
        earlier.flatten()
    }

    fn set_object(&mut self, id: &GangId, object: Option<PodGroup>, out: &mut Effects) {
        self.edit(id, |group| {
            let (old, new) = (group.object.as_ref(), object.as_ref());
            let is_same = old.map(|old| &old.id) == new.map(|new| &new.id);
            let [old_terms, new_terms] = [old, new].map(|it| it.map(|it| (&it.spec, it.is_a_cluster())));
            let is_edited = !is_same || old_terms != new_terms;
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
            if is_edited {
                group.wake_all(out);
            }
        });
        self.room_freed(out.now);
        self.touch(id, out.now);
    }

    fn set_priority_class(&mut self, name: &Symbol, class: Option<(Uid, i32)>, out: &mut Effects) {
        match class {
            Some(class) => self.priority_classes.insert(name.clone(), class),
            None => self.priority_classes.remove(name),
        };
        self.wake_groups(
            |group| group.rules().is_some_and(|rules| rules.priority_class.as_ref() == Some(name)),
            out,
        );
    }

    fn wake_groups(&self, is_affected: impl Fn(&Group) -> bool, out: &mut Effects) {
        self.groups.values().filter(|group| is_affected(group)).for_each(|group| group.wake_all(out));
    }
}

impl Ledger for Gangs {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        Flavour::ALL.into_iter().map(Flavour::kind).chain([&PRIORITY_CLASSES]).collect()
    }

    fn wants_finished_pods(&self) -> bool {
        true
    }

    fn availability(&mut self, kind: &'static ApiKind, listed: Result<(), &str>, out: &mut Effects) {
        let listing = listed.err().map(str::to_owned);
        if self.listings.insert(kind.group, listing.clone()) != Some(listing) {
            self.wake_groups(|group| group.flavour.kind() == kind, out);
        }
    }

    fn applied(&mut self, object: &CustomObject, out: &mut Effects) {
        #[derive(Deserialize)]
        struct PriorityClass {
            value: i32,
        }
        match Flavour::of(object.id.kind) {
            Some(flavour) => self.set_object(&id_of(&object.id), Some(PodGroup::read(flavour, object)), out),
            None => {
                let class = serde_json::from_str(&object.json).ok();
                self.set_priority_class(
                    &object.id.name,
                    class.map(|PriorityClass { value }| (object.id.uid.clone(), value)),
                    out,
                );
            }
        }
    }

    fn deleted(&mut self, gone: &ObjectRef, out: &mut Effects) {
        let id = id_of(gone);
        if self
            .groups
            .get(&id)
            .and_then(|group| group.object.as_ref())
            .is_some_and(|object| object.id == *gone)
        {
            self.set_object(&id, None, out);
        } else if self.priority_classes.get(&gone.name).is_some_and(|(uid, _)| *uid == gone.uid)
            && *gone.kind == PRIORITY_CLASSES
        {
            self.set_priority_class(&gone.name, None, out);
        }
    }

    fn pod_seen(&mut self, pod: &Arc<Pod>, is_ours: bool, out: &mut Effects) {
        let earlier = self.group_of(pod).and_then(|(_, group)| group.members.get(&pod.uid));
        let (is_reserved, is_doomed) =
            earlier.map_or((false, false), |earlier| (earlier.is_reserved, earlier.is_doomed));
        let id = group_named_by(pod);
        if self.membership.get(&pod.uid) != id.as_ref() {
            self.pod_gone(&pod.uid, out);
        }
        if let Some(id) = id {
            self.set_member(
                &id,
                &pod.uid,
                Some(Member { pod: Arc::clone(pod), is_ours, is_reserved, is_doomed }),
                out,
            );
            self.membership.insert(pod.uid.clone(), id);
        }
    }

    fn pod_gone(&mut self, uid: &Uid, out: &mut Effects) {
        if let Some(id) = self.membership.remove(uid) {
            self.set_member(&id, uid, None, out);
        }
    }

    fn pods(&self) -> Vec<Uid> {
        self.membership.keys().cloned().collect()
    }

    fn standing(&mut self, pod: &Pod, standing: Standing, _: Moment) {
        let Some(id) = self.membership.get(&pod.uid).cloned() else { return };
        self.edit(&id, |group| {
            let Some(mut member) = group.remove(&pod.uid) else { return };
            match standing {
                Standing::Reserved | Standing::Unreserved => {
                    member.is_reserved = standing == Standing::Reserved
                }
                Standing::Doomed | Standing::Spared => member.is_doomed = standing == Standing::Doomed,
            }
            group.insert(member);
        });
    }

    fn room_freed(&mut self, now: Moment) {
        if self.chores.admission_awaits_room {
            self.chores.admission.get_or_insert(now + SETTLING_TIME);
        }
    }

    fn next_timer(&self) -> Option<Moment> {
        self.chores.next_timer()
    }

    fn tick(&mut self, snapshot: &Snapshot, out: &mut Effects) {
        self.do_chores(snapshot, out);
    }

    fn write_finished(&mut self, object: &ObjectRef, result: Result<(), IoError>, out: &mut Effects) {
        self.status_written(&id_of(object), result, out);
    }

    fn publish(&self, metrics: &Metrics) {
        STATES
            .iter()
            .zip(self.in_state)
            .for_each(|(state, count)| metrics.gangs.with_label_values(&[state]).set(count));
    }
}

impl GangLedger for Gangs {
    fn id_of(&self, pod: &Pod) -> Option<GangId> {
        group_named_by(pod)
    }

    fn gang_of(&self, pod: &Pod) -> Option<Gang> {
        let id = group_named_by(pod)?;
        let group = self.groups.get(&id)?;
        let (object, quorum) = (group.object.as_ref()?.id.clone(), group.rules()?.quorum.total);
        Some(Gang {
            id,
            object,
            role: role_of(pod),
            quorum,
            missing: group.short_of(Are::Assigned)?,
            is_broken: group.is_broken(),
            is_held: group.history.is_held,
            rests_until: group.history.rests_until,
        })
    }

    fn waiting(&self, gang: &GangId) -> Vec<Uid> {
        self.groups
            .get(gang)
            .into_iter()
            .flat_map(|group| &group.waiting)
            .map(|(_, uid)| uid.clone())
            .collect()
    }

    fn resource_gap(&self, gang: &GangId, snapshot: &Snapshot, evicts_below: Option<i32>) -> Option<Reason> {
        resource_gap(self.groups.get(gang)?, snapshot, evicts_below)
    }

    fn summaries(&self) -> Vec<GangSummary> {
        let summary = |(id, group): (&GangId, &Group)| {
            Some(GangSummary {
                namespace: id.namespace.clone(),
                name: id.name.clone(),
                state: STATES[group.state()?],
                quorum: group.rules().map(|rules| rules.quorum.total),
                members: group.census[Are::Unfinished],
                placed: group.census[Are::Assigned],
                waiting_member: group.waiting.first().map(|(name, _)| name.to_string()),
            })
        };
        self.groups.iter().filter_map(summary).collect()
    }

    fn attempted(&mut self, gang: &GangId, outcome: GangOutcome, now: Moment) {
        self.edit(gang, |Group { history, .. }| match outcome {
            GangOutcome::Released => (history.last_failure, history.is_held) = (None, false),
            GangOutcome::Rejected { message, is_held, backoff, rest } => {
                (history.last_failure, history.is_held) = (Some((now, message.to_owned())), is_held);
                (history.backoff_until, history.rests_until) = (now + backoff, now + rest);
            }
        });
        self.touch(gang, now);
    }
}
