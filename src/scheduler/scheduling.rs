//! The scheduling cycle: from a popped pod to its unit, and from the unit's plan to what is done about it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::binding::Trigger;
use super::{Command, Scheduler};
use crate::cache::{Basis, Nomination, Seniority};
use crate::framework::{Attempt, Gang, GangOutcome, GangPolicy};
use crate::model::{Changes, Event, EventKind, GangId, Headcount, Moment, Pod, PodEvent, Symbol, Uid};
use crate::planner::{Failure, Plan, QueuedPod, Room, Status, Unit, Unschedulable};
use crate::queue::{Wait, Waiting};

/// An attempt costs time for every waiting member. So a large gang rests after a rejection, and arrivals
/// or churn can then take only a small share of the core however many members there are.
const LARGE_GANG: usize = 64;
const REST_PER_MEMBER: Duration = Duration::from_millis(2);
const REST_AFTER_A_LONG_SEARCH: Duration = Duration::from_secs(5);

impl Scheduler {
    pub(crate) fn queued(&self, uid: &Uid) -> Option<QueuedPod> {
        let (entry, nomination) = (self.queue.get(uid)?, self.planner.snapshot().nominations().get(uid));
        let since = entry.pod.created.unwrap_or(entry.first_queued);
        Some(QueuedPod {
            pod: Arc::clone(&entry.pod),
            profile: entry.profile,
            first_queued: entry.first_queued,
            seniority: Seniority(since, None),
            // After a failed bind the same node may well fail again, so it has to win on its merits.
            nominated: nomination.filter(|it| it.basis != Basis::Repair).map(|it| it.node.clone()),
            has_preempted: nomination.is_some_and(|it| it.basis == Basis::Preemption),
            yields: true,
            bid: self.planner.bid_of(entry.profile, &entry.pod, since),
            started: self.planner.now(),
        })
    }

    pub(super) fn schedule(&mut self, mut popped: QueuedPod) {
        popped.yields = !self.planner.others.stop_yielding(&popped.pod.uid, popped.started);
        match self.gang_to_place(&popped) {
            Ok(unit) => {
                let unit = unit.unwrap_or_else(|| Unit::alone(popped));
                let plan = self.planner.plan(&unit);
                let attempt = match &plan.unschedulable {
                    Some(it) if it.failure.status == Status::Wait => Attempt::Paused,

                    _ => Attempt::Over,
                };
                self.apply(&unit, plan);
                self.tell_attempted(&unit.members, attempt);
            }
            Err(failure) => {
                self.requeue(&popped, &failure);
                self.tell_attempted(
                    &[popped],
                    if failure.status == Status::Wait { Attempt::Paused } else { Attempt::Over },
                );
            }
        }
    }

    fn tell_attempted(&mut self, members: &[QueuedPod], attempt: Attempt) {
        self.with_effects(|planner, out| {
            for mut cache in planner.caches.watch_attempts.iter().map(|cache| cache.borrow_mut()) {
                members.iter().for_each(|member| cache.attempted(&member.pod, attempt, out));
            }
        });
    }

    /// `None` for a pod that goes alone, as a member does once its gang has a quorum, unless it has a topology.
    fn gang_to_place(&mut self, popped: &QueuedPod) -> Result<Option<Unit>, Failure> {
        let QueuedPod { pod, profile, started, .. } = popped;
        if pod.terminating {
            // It stays in the queue, so that its later updates do not repeat the Event.
            let message = Symbol::new(&format!("skip schedule deleting pod: {pod}"));
            self.commands.push(Command::PodEvent(PodEvent::once(
                pod,
                EventKind::FailedScheduling { message },
                *started,
            )));
            return Err(Failure { skips_backoff: false, ..Failure::deferred(None) });
        }
        let Some(id) = self.planner.caches.gang_id_of(pod) else { return Ok(None) };
        let Some((_, policy)) = self.planner.profiles[*profile].gang_policy() else { return Ok(None) };
        let gang = self.planner.caches.gang_of(pod);
        if gang.as_ref().is_some_and(|gang| gang.missing.is_met() && !gang.has_topology) {
            self.release_room_of(&id, &pod.uid);
            return Ok(None);
        }
        // A gang that lacks members is turned back one pod at a time, or n arrivals would cost n² cycles.
        if let Err(failure) = self.planner.check_gang(popped) {
            if let Some(gang) = gang.filter(|gang| gang.is_held) {
                self.announce_hold(&gang, None, pod);
                self.tell_rejected(&id, &failure.message, Duration::ZERO);
            }
            self.release_room_of(&id, &pod.uid);
            self.drop_nomination(&pod.uid);
            return Err(failure);
        }
        match gang {
            Some(gang) if *started < gang.rests_until => {
                Err(Failure::deferred(Some(gang.rests_until.since(*started))))
            }
            Some(gang) => self.gather(popped, gang, policy).map(Some).ok_or(Failure::deferred(None)),
            None => Ok(None),
        }
    }

    /// Takes the gang's waiting members off the queue. Returns `None`, and takes none, if the quorum needs
    /// one that is serving its back-off after an error. That one will bring the others.
    fn gather(&mut self, popped: &QueuedPod, gang: Gang, policy: GangPolicy) -> Option<Unit> {
        let mut waiting = self.planner.caches.waiting_in(&gang.id);
        if !waiting.contains(&popped.pod.uid) {
            waiting.push(popped.pod.uid.clone());
        }
        let (mut members, mut supply, mut someone_backs_off) = (Vec::new(), Headcount::default(), false);
        for entry in waiting.iter().filter_map(|uid| self.queue.get(uid)) {
            someone_backs_off |= entry.is_serving_back_off();
            let takes_part =
                entry.is_claimable() && self.planner.profiles[entry.profile].gang_policy().is_some();
            if takes_part || entry.pod.uid == popped.pod.uid {
                supply.add(&self.planner.caches.gang_of(&entry.pod).map(|it| it.role).unwrap_or_default(), 1);
                members
                    .extend(self.queued(&entry.pod.uid).map(|it| QueuedPod { yields: popped.yields, ..it }));
            }
        }
        if someone_backs_off && !gang.missing.is_met_by(&supply) {
            return None;
        }
        members.iter().for_each(|member| self.queue.claim(&member.pod.uid));
        Some(self.planner.unit_of(gang, policy, members))
    }

    fn apply(&mut self, unit: &Unit, plan: Plan) {
        let Plan { binds, evictions, nominations, earlier_nominations, unschedulable } = plan;
        // A member that makes the quorum all by itself keeps no sibling waiting, and so has no deadline.
        let timeout = unit
            .gang
            .as_ref()
            .filter(|_| binds.len() > 1)
            .map(|(gang, policy)| gang.timeout.unwrap_or(policy.timeout));
        let surplus = unit.gang.iter().filter(|_| unschedulable.is_none()).flat_map(|_| &unit.members);
        let surplus: Vec<_> =
            surplus.filter(|member| self.planner.snapshot().placed(&member.pod.uid).is_none()).collect();
        binds.into_iter().for_each(|reservation| self.begin_binding(reservation, timeout));
        nominations.into_iter().for_each(|nomination| self.planner.cache.nominations().insert(nomination));
        self.tell_victim_gangs(&evictions);
        let evictions = evictions.into_iter();
        let displaced: Vec<_> =
            evictions.flat_map(|(pod, node, victims)| self.evict(&pod, node, victims.pods)).collect();
        self.announce_lapsed(earlier_nominations);
        match (unschedulable, &unit.gang) {
            (Some(unschedulable), Some((gang, policy))) => {
                self.reject_gang(unit, gang, *policy, unschedulable)
            }
            (Some(it), None) => unit.members.iter().for_each(|member| self.requeue(member, &it.failure)),
            (None, Some((gang, _))) => self.barriers.mark_as_attempt(gang),
            (None, None) => {}
        }
        // The members beyond the quorum follow one by one.
        for QueuedPod { pod, profile, started, .. } in surplus {
            self.queue.give_back(&pod.uid, self.planner.run(*profile, pod, *started).rank());
        }
        // Only now that the preemptor waits, so that it hears of the room.
        for (uid, message) in displaced {
            self.step(&uid, Trigger::TurnedBack(Failure::turned_back(message)));
        }
    }

    fn reject_gang(
        &mut self,
        unit: &Unit,
        gang: &Gang,
        policy: GangPolicy,
        Unschedulable { mut failure, watcher, room, was_cut_short }: Unschedulable,
    ) {
        let Some(QueuedPod { pod, profile, started, .. }) = unit.members.first() else { return };
        if !failure.is_paused {
            self.announce_hold(gang, room, pod);
        }
        if failure.status != Status::Wait {
            // A back-off would give up the room that is being made.
            let backoff = if room.is_some() { Duration::ZERO } else { policy.backoff };
            let size = unit.members.len();
            let rest =
                if size < LARGE_GANG { Duration::ZERO } else { REST_PER_MEMBER.saturating_mul(size as u32) };
            let rest = if was_cut_short { rest.max(REST_AFTER_A_LONG_SEARCH) } else { rest };
            let is_held = room == Some(Room::Held);
            self.tell_outcome(
                &gang.id,
                GangOutcome::Rejected { message: &failure.message, is_held, backoff, rest },
            );
            failure.skips_backoff = self.planner.run(*profile, pod, *started).rank().is_urgent();
        }
        let asleep =
            Failure { retry_on: Some(Vec::new()), patience: None, room_hint: None, ..failure.clone() };
        for (position, member) in unit.members.iter().enumerate() {
            self.requeue(member, if position == watcher { &failure } else { &asleep });
        }
    }

    pub(super) fn tell_outcome(&self, gang: &GangId, outcome: GangOutcome) {
        let result = if matches!(outcome, GangOutcome::Released) { "scheduled" } else { "unschedulable" };
        self.planner.metrics.gang_attempts.with_label_values(&[result]).inc();
        if let Some(gangs) = self.planner.caches.gangs() {
            gangs.borrow_mut().attempted(gang, outcome, self.planner.now());
        }
    }

    pub(super) fn tell_rejected(&self, gang: &GangId, message: &str, backoff: Duration) {
        self.tell_outcome(
            gang,
            GangOutcome::Rejected { message, is_held: false, backoff, rest: Duration::ZERO },
        );
    }

    fn announce_hold(&mut self, gang: &Gang, room: Option<Room>, member: &Arc<Pod>) {
        let (reason, news) = match (gang.is_held, room) {
            (false, Some(Room::Held)) => (
                "CapacityHeld",
                "has waited long, so room is held for it against later work of equal or lower priority",
            ),
            (true, None) => {
                ("CapacityReleased", "can no longer fit, or others go first, so no room is held for it")
            }
            _ => return,
        };
        let (regarding, note) =
            (gang.object.clone().unwrap_or_else(|| member.reference()), format!("{} {news}", gang.id));
        let event = Event { regarding, action: "Scheduling", is_warning: false, reason, note };
        self.commands.push(Command::PodEvent(PodEvent::other(member, event, self.planner.now())));
    }

    /// Frees the room kept for a gang that cannot start or no longer needs to. Its pods look again.
    fn release_room_of(&mut self, gang: &GangId, except: &Uid) {
        for uid in self.planner.snapshot().nominations().of_gang(gang).iter().filter(|uid| *uid != except) {
            self.drop_nomination(uid);
            self.activate(uid);
        }
    }

    pub(super) fn drop_nomination(&mut self, uid: &Uid) {
        let nomination = self.planner.cache.nominations().take(uid);
        self.announce_lapsed(nomination);
    }

    /// Tells unschedulable pods about those of these earlier nominations whose room is now free for all.
    pub(super) fn announce_lapsed(&mut self, earlier: impl IntoIterator<Item = Nomination>) {
        for nomination in earlier {
            let (snapshot, Nomination { pod, node, basis, .. }) = (self.planner.snapshot(), &nomination);
            let is_renewed = snapshot
                .nominations()
                .get(&pod.uid)
                .is_some_and(|it| (&it.node, &it.basis) == (node, basis) && !it.is_weaker_than(&nomination));
            let is_taken_up =
                snapshot.node_of(&pod.uid).is_some_and(|id| Some(id) == snapshot.node_named(node));
            if !is_renewed && !is_taken_up {
                self.wake(self.planner.cache.release_of(nomination));
            }
        }
    }

    /// Tells the pod why it failed, and puts it back in the queue.
    pub(super) fn requeue(&mut self, QueuedPod { pod, profile, started, .. }: &QueuedPod, failure: &Failure) {
        let mut patience = failure.patience;
        if failure.yields {
            // Most such waits are over in a moment, and not worth a write.
            let waited = self.planner.others.note_yield(&pod.uid, *started);
            patience = Some((waited / 2).clamp(Duration::from_millis(10), Duration::from_secs(2)));
            if waited >= Duration::from_secs(1) {
                self.report(pod, Status::Unschedulable, &failure.message);
            }
        }
        if failure.status != Status::Wait {
            self.count_attempt(*profile, failure.status, *started);
            // Autoscalers add nodes only for the reason `Unschedulable`.
            self.report_as(
                pod,
                failure.status,
                failure.waits_for_queue.then_some("WaitingForQueue"),
                &failure.message,
            );
        }
        let run = self.planner.run(*profile, pod, self.planner.now());
        let waiting = failure.retry_on.as_ref().map(|retry_on| {
            let refusers: Vec<usize> = retry_on.iter().filter_map(|(plugin, _)| *plugin).collect();
            let is_in_a_gang = self.planner.caches.gang_id_of(pod).is_some();
            let is_alone = self.planner.waits_alone(pod, is_in_a_gang);
            let wait = |&(plugin, on): &(Option<usize>, Changes)| {
                let signature = plugin.filter(|_| is_alone).and_then(|it| run.signature(it, &refusers));
                (Wait { profile: *profile, plugin, on }, signature)
            };
            Waiting {
                waits: retry_on.iter().map(wait).collect(),
                patience,
                skips_backoff: failure.skips_backoff,
                is_in_a_gang,
            }
        });
        match &failure.room_hint {
            Some(hint) => self.room_hints.insert(pod.uid.clone(), Rc::clone(hint)),
            None => self.room_hints.remove(&pod.uid),
        };
        if failure.is_paused {
            self.queue.give_back(&pod.uid, run.rank());
        }
        self.queue.requeue(&pod.uid, run.rank(), waiting, run.now);
    }

    pub(super) fn report(&mut self, pod: &Arc<Pod>, status: Status, message: &str) {
        self.report_as(pod, status, None, message);
    }

    fn report_as(&mut self, pod: &Arc<Pod>, status: Status, reason: Option<&str>, message: &str) {
        let reason = if status == Status::Error {
            tracing::warn!(%pod, error = message, "cannot schedule pod");
            "SchedulerError"
        } else {
            tracing::debug!(%pod, reason = message, "pod does not fit");
            reason.unwrap_or("Unschedulable")
        };
        // Autoscalers pass over a nominated pod, so a mere hold must not show as a nomination.
        let nomination = self.planner.snapshot().nominations().get(&pod.uid);
        let node = nomination.filter(|it| it.basis == Basis::Preemption).map(|it| it.node.clone());
        let event =
            self.conditions.failed(pod, Symbol::new(reason), Symbol::new(message), node, self.planner.now());
        self.commands.extend(event.map(Command::PodEvent));
    }

    pub(super) fn count_attempt(&self, profile: usize, status: Status, started: Moment) {
        let (metrics, labels) =
            (&self.planner.metrics, [status.result_label(), &self.planner.profiles[profile].name]);
        metrics.attempts.with_label_values(&labels).inc();
        metrics
            .attempt_duration
            .with_label_values(&labels)
            .observe(self.planner.now().since(started).as_secs_f64());
    }
}
