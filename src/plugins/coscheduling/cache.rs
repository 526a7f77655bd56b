//! Keeping the groups up, from the watches and from what the core decides, and naming gangs to the core.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde::Deserialize;

use super::flavour::{Flavour, HEAD, KINDS, group_named_by, role_of};
use super::group::{Are, Group, Member};
use super::groups::{Groups, STATES, Work};
use super::rules::PodGroup;
use super::{levels, pod_sets, status};
use crate::{
    ApiKind, Change, Changes, CustomObject, DisruptionMode, Effects, Family, FieldError, FollowSnapshot,
    Gang, GangDefect, GangId, GangOutcome, GangSummary, Gangs, Hooks, IoError, Moment, ObjectRef, Outcome,
    PluginCache, Pod, PodSet, Reason, Report, Samples, Setup, Snapshot, Symbol, Task, Tick, Uid,
    WatchObjects, WatchPods,
};

static PRIORITY_CLASSES: ApiKind =
    ApiKind::cluster_wide("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses");
static GANGS: Family =
    Family::new("berth_gangs", &["state"], "Gangs with unfinished members that name berth.");

impl PluginCache for Groups {
    fn new(setup: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self { listings: setup.listings(), peers: setup.peers(), ..Self::default() })
    }

    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.watch_objects().watch_pods().follow_snapshot().tick().report().gangs()
    }
}

impl WatchObjects for Groups {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        KINDS.iter().chain(&levels::KINDS).chain([&PRIORITY_CLASSES]).collect()
    }

    fn set(&mut self, object: &ObjectRef, version: Option<&CustomObject>, out: &mut Effects) {
        #[derive(Deserialize)]
        struct PriorityClass {
            value: i32,
        }
        let ObjectRef { kind, namespace, name, uid } = object.clone();
        if let Some(flavour) = Flavour::of(kind) {
            let id = GangId { namespace, name, kind: flavour.kind() };
            let known = self.groups.get(&id).and_then(|group| group.object.as_ref());
            // A server may show one object in two versions.
            let is_a_copy = kind != id.kind && known.is_some_and(|known| known.id.kind == id.kind);
            if (version.is_some() && !is_a_copy) || known.is_some_and(|known| known.id == *object) {
                self.set_object(&id, version.map(|it| PodGroup::read(flavour, it)), out);
            }
        } else if levels::KINDS.contains(kind) {
            self.levels.set(object, version);
            self.topology_changed(out);
        } else if version.is_some() || self.priority_classes.get(&name).is_some_and(|known| known.0 == uid) {
            let class = version.and_then(|it| serde_json::from_str(&it.json).ok());
            self.set_priority_class(&name, class.map(|PriorityClass { value }| (uid, value)), out);
        }
    }

    fn listing_changed(&mut self, kind: &'static ApiKind, out: &mut Effects) {
        if levels::KINDS.contains(kind) {
            self.topology_changed(out);
        }
        self.wake_groups(|group| Some(group.flavour) == Flavour::of(kind), out);
    }
}

impl WatchPods for Groups {
    fn wants_finished_pods(&self) -> bool {
        true
    }

    fn pod_applied(&mut self, pod: &Arc<Pod>, is_ours: bool, out: &mut Effects) {
        let earlier = self.group_of(pod).and_then(|(_, group)| group.members.get(&pod.uid));
        let (is_reserved, is_evicting) =
            earlier.map_or((false, false), |earlier| (earlier.is_reserved, earlier.is_evicting));
        let id = group_named_by(pod);
        if self.membership.get(&pod.uid) != id.as_ref() {
            self.pod_deleted(&pod.uid, out);
        }
        if let Some(id) = id {
            self.set_member(
                &id,
                &pod.uid,
                Some(Member { pod: Arc::clone(pod), is_ours, is_reserved, is_evicting }),
                out,
            );
            self.membership.insert(pod.uid.clone(), id);
        }
    }

    fn pod_deleted(&mut self, uid: &Uid, out: &mut Effects) {
        if let Some(id) = self.membership.remove(uid) {
            self.set_member(&id, uid, None, out);
        }
    }
}

impl Groups {
    fn edit_member(&mut self, pod: &Pod, edit: impl FnOnce(&mut Member)) {
        let Some(id) = self.membership.get(&pod.uid).cloned() else { return };
        self.edit(&id, |group| group.edit_member(&pod.uid, edit));
    }
}

impl FollowSnapshot for Groups {
    fn reserved(&mut self, pod: &Pod, is_reserved: bool) {
        self.edit_member(pod, |member| member.is_reserved = is_reserved);
    }

    fn evicting(&mut self, pod: &Pod, is_evicting: bool, _: Moment) {
        self.edit_member(pod, |member| member.is_evicting = is_evicting);
    }

    fn changed(&mut self, change: &Change, now: Moment) {
        if change.kinds().intersects(Changes::NODE_ADDED | Changes::NODE_REMOVED | Changes::NODE_LABELS) {
            self.levels.forget();
        }
        if change.kinds().intersects(Changes::ROOM_FREED | Changes::ANY_TO_A_NODE | Changes::CUSTOM) {
            self.room_freed(now);
        }
    }
}

impl Report for Groups {
    fn sample(&self, samples: &mut Samples) {
        STATES
            .iter()
            .zip(self.in_state)
            .for_each(|(state, count)| samples.add(&GANGS, &[&Symbol::new(state)], count));
    }
}

impl Gangs for Groups {
    fn id_of(&self, pod: &Pod) -> Option<GangId> {
        group_named_by(pod)
    }

    fn gang_of(&self, pod: &Pod) -> Option<Gang> {
        let id = group_named_by(pod)?;
        let group = self.groups.get(&id)?;
        let (rules, role) = (group.rules()?, role_of(pod));
        let disruption = match rules.is_a_cluster() {
            true if role == *HEAD => DisruptionMode::All,
            true => DisruptionMode::Single,
            false => rules.disruption,
        };
        Some(Gang {
            id,
            object: group.object.as_ref().map(|it| it.id.clone()),
            role,
            quorum: rules.quorum.total,
            has_topology: rules.has_topology(),
            has_subgroups: rules.has_subgroups(),
            never_preempts: rules.never_preempts,
            disruption,
            missing: group.short_of(Are::Assigned)?,
            timeout: rules.timeout,
            is_broken: group.is_broken(),
            is_held: group.history.is_held,
            rests_until: group.history.rests_until,
        })
    }

    fn defect(&self, pod: &Pod) -> Option<String> {
        let id = group_named_by(pod)?;
        self.usable_rules(&id, self.groups.get(&id)?).err()
    }

    fn defects(&self) -> Vec<GangDefect> {
        let defect = |(id, group): (&GangId, &Group)| {
            // A Volcano group has no pods until it is admitted.
            let awaits_admission = group.members.is_empty() && group.flavour == Flavour::Volcano;
            let is_ours =
                group.census[Are::Ours] > 0 || (awaits_admission && self.manages_volcano == Some(true));
            let has_finished = !group.members.is_empty() && group.census[Are::Unfinished] == 0;
            let message = self.usable_rules(id, group).err().filter(|_| !has_finished)?;
            Some(GangDefect { message, is_ours })
        };
        self.groups.iter().filter_map(defect).collect()
    }

    fn waiting(&self, gang: &GangId) -> Vec<Uid> {
        self.groups
            .get(gang)
            .into_iter()
            .flat_map(|group| &group.waiting)
            .map(|(_, uid)| uid.clone())
            .collect()
    }

    fn placed(&self, gang: &GangId) -> Vec<Uid> {
        let mut all: Vec<_> =
            self.groups.get(gang).into_iter().flat_map(Group::assigned).map(|pod| pod.uid.clone()).collect();
        all.sort();
        all
    }

    fn pod_set(&self, gang: &GangId, waiting: &[&Pod], snapshot: &Snapshot) -> Result<PodSet, String> {
        let group = self.groups.get(gang).ok_or("is gone")?;
        pod_sets::pod_set(group, waiting, snapshot, &|it| self.levels.rule(it, snapshot, &self.listings))
    }

    fn resource_gap(&self, gang: &GangId, snapshot: &Snapshot, evicts_below: Option<i32>) -> Option<Reason> {
        self.gap(self.groups.get(gang)?, snapshot, evicts_below)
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
                message: group.history.last_failure.as_ref().map(|(_, message)| message.clone()),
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

const AFTER_A_FAILED_WRITE: Duration = Duration::from_secs(5);
const MOST_WRITES_OUTSTANDING: usize = 8;

impl Tick for Groups {
    fn next_timer(&self) -> Option<Moment> {
        self.work_queue.next_timer()
    }

    fn tick(&mut self, snapshot: &Snapshot, out: &mut Effects) {
        if self.work_queue.admission.take_if(|due| *due <= out.now).is_some() {
            let (admitted, some_wait) = self.admissible(snapshot, out.now);
            self.work_queue.admission_awaits_room = some_wait;
            for id in admitted {
                self.groups.entry(id.clone()).and_modify(|group| group.history.is_admitted = true);
                self.work_queue.plan(&id, Work::WriteStatus, out.now);
            }
        }
        while let Some((id, work)) = self.work_queue.pop_due(out.now) {
            let Some(group) = self.groups.get_mut(&id) else { continue };
            let waiting = group.waiting.iter().map(|(_, uid)| uid.clone());
            match work {
                Work::Recount if !group.has_enough_members() => out.activate.extend(waiting),
                Work::Recount => {}
                Work::EndBackoff => out.activate.extend(waiting.take(1)),
                Work::WriteStatus if group.history.is_writing => {}
                Work::WriteStatus => {
                    group.history.is_writing = true;
                    self.work_queue.to_write.push_back(id);
                }
            }
        }
        self.issue_writes(out);
    }
}

impl Groups {
    fn issue_writes(&mut self, out: &mut Effects) {
        while self.work_queue.writes_outstanding < MOST_WRITES_OUTSTANDING
            && let Some(id) = self.work_queue.to_write.pop_front()
        {
            let flaw = self.groups.get(&id).and_then(|group| self.flaw(&id, group));
            let Some(group) = self.groups.get_mut(&id) else { continue };
            let wanted = group.object.as_ref().zip(status::wanted(group, flaw.as_deref(), out.now));
            let news = wanted.filter(|(object, wanted)| {
                let known = group.history.sent.as_ref().unwrap_or(&object.status);
                !status::are_alike(wanted, known)
                    || wanted.message.as_ref().is_some_and(|it| {
                        it != known.message.as_deref().or(group.history.told.as_deref()).unwrap_or_default()
                    })
            });
            group.history.is_writing = news.is_some();
            if let Some((object, wanted)) = news {
                let (object, status) = (object.id.clone(), wanted.clone());
                let then = |result| {
                    Outcome::update(move |groups: &mut Self, out| groups.status_written(&id, result, out))
                };
                out.status_writes.push(Task::with_outcome(|io| status::write(io, object, status).map(then)));
                group.history.told.clone_from(&wanted.message);
                group.history.sent = Some(wanted);
                self.work_queue.writes_outstanding += 1;
            }
        }
    }

    fn status_written(&mut self, id: &GangId, result: Result<(), IoError>, out: &mut Effects) {
        self.work_queue.writes_outstanding = self.work_queue.writes_outstanding.saturating_sub(1);
        if let Some(group) = self.groups.get_mut(id) {
            group.history.is_writing = false;
            if let Err(error) = result {
                tracing::warn!(group = %id, error = error.to_string(), "cannot write the status");
                (group.history.sent, group.history.told) = (None, None);
                self.work_queue.plan(id, Work::WriteStatus, out.now + AFTER_A_FAILED_WRITE);
            }
        }
        // The members may have changed while the write was under way.
        self.touch(id, out.now);
        self.issue_writes(out);
    }
}
