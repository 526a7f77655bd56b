//! The binding cycle: a pod's way from its reservation to being bound. [`Scheduler::step`] makes every move.
//!
//! ```text
//!   Permit ─▶ PreBind ⇄ PreBindWait ─▶ AtBarrier ─▶ Bind ─▶ bound ─▶ postbind
//!      │         │           │        (gangs only)  │  ▲
//!      │         │           │             │ refused│  │ no answer: back off, then resend
//!      │         │           │             │        │  ▼
//!      └─────────┴───────────┴─────────────┴────────┤ Unanswered
//!                                                   ▼
//!                                               unreserve
//! ```
//!
//! Once a bind has gone unanswered, only the watch or a resend that succeeds can end the cycle: the first
//! request may yet land, whatever a later one is told. Only an extender's refusal can, in the end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;

use super::{Command, Purpose, Scheduler};
use crate::cache::{Basis, Nomination};
use crate::framework::{Gang, Reason, Stage, Step, Task};
use crate::io::IoError;
use crate::model::{EventKind, GangId, Moment, Pod, PodEvent, Symbol, Uid};
use crate::planner::{Failure, QueuedPod, Reservation, Status};

/// An extender may refuse every resend, as when it has restarted. After this long, the first is taken for lost.
const LONGEST_BIND_ELSEWHERE: Duration = Duration::from_secs(120);
const LONGEST_PERMIT_WAIT: Duration = Duration::from_secs(15 * 60);

/// `position` is a plugin's among those of the prebind stage.
pub(super) enum Phase {
    /// The permit plugins that hold the pod, with their deadlines.
    Permit(Vec<(&'static str, Moment)>),
    PreBind {
        task: u64,
        position: usize,
        again: bool,
    },
    PreBindWait {
        until: Moment,
        position: usize,
    },
    AtBarrier,
    /// A bind waits for its turn among the writes. Whoever sets `is_claimed` first sends it or recalls it.
    Bind {
        task: u64,
        plugin: usize,
        is_claimed: Arc<AtomicBool>,
    },
    Unanswered {
        resend_at: Moment,
    },
}

pub(super) enum Trigger {
    /// By this plugin. The cycle starts with `None`.
    Allowed(Option<&'static str>),
    Rejected(Reason),
    Activated,
    Finished(u64, Result<(), IoError>),
    Timer(Moment),
    /// Its gang's quorum has finished prebind, with or without it.
    GangReady,
    /// The watch shows a new version of the pod, which is still pending.
    Updated(Arc<Pod>),
    /// The watch may show the binding before the reply to it arrives, or show someone else's.
    SeenOn(Symbol),
    /// It has no effect once the pod has reached the bind stage.
    TurnedBack(Failure),
    /// The same, but it also recalls a bind that has yet to leave.
    CalledOff(Failure),
    Deleted,
}

enum Next {
    Stay,
    Enter(Phase),
    Bound,
    Failed(Failure),
    /// The pod is no longer pending.
    Abandoned,
}

/// Names a prebind or bind task, so that a late outcome is not taken for a newer task's.
#[derive(Clone, Debug)]
pub(crate) struct TaskId {
    pub pod: Uid,
    pub(super) serial: u64,
}

pub(super) struct BindingCycle {
    pub reservation: Box<Reservation>,
    pub phase: Phase,
    /// Set until the pod has passed its gang's barrier.
    gang: Option<GangId>,
    gang_deadline: Option<Moment>,
    stage_started: Moment,
    unanswered_binds: u32,
    last_unanswered: Moment,
}

impl BindingCycle {
    fn timer(&self) -> Option<Moment> {
        let own = match &self.phase {
            Phase::Permit(holds) => holds.iter().map(|(_, deadline)| *deadline).min(),
            Phase::Unanswered { resend_at: due } | Phase::PreBindWait { until: due, .. } => Some(*due),
            Phase::PreBind { .. } | Phase::AtBarrier | Phase::Bind { .. } => None,
        };
        own.into_iter().chain(self.gang_deadline).min()
    }

    pub(super) fn is_at_bind(&self) -> bool {
        matches!(self.phase, Phase::Bind { .. } | Phase::Unanswered { .. })
    }

    pub(super) fn can_be_called_off(&self) -> bool {
        match &self.phase {
            Phase::Bind { is_claimed, .. } => self.unanswered_binds == 0 && !is_claimed.load(Relaxed),
            _ => !self.is_at_bind(),
        }
    }
}

#[derive(Default)]
pub(super) struct Bindings {
    cycles: HashMap<Uid, BindingCycle>,
    pub timers: BTreeSet<(Moment, Uid)>,
    tasks_started: u64,
}

impl Bindings {
    pub(super) fn get(&self, uid: &Uid) -> Option<&BindingCycle> {
        self.cycles.get(uid)
    }

    pub(super) fn all(&self) -> impl ExactSizeIterator<Item = &BindingCycle> {
        self.cycles.values()
    }

    fn insert(&mut self, cycle: BindingCycle) {
        let uid = cycle.reservation.queued.pod.uid.clone();
        self.timers.extend(cycle.timer().map(|due| (due, uid.clone())));
        self.cycles.insert(uid, cycle);
    }

    fn take(&mut self, uid: &Uid) -> Option<BindingCycle> {
        let cycle = self.cycles.remove(uid)?;
        if let Some(due) = cycle.timer() {
            self.timers.remove(&(due, uid.clone()));
        }
        Some(cycle)
    }

    fn new_task(&mut self, pod: &Pod) -> TaskId {
        self.tasks_started += 1;
        TaskId { pod: pod.uid.clone(), serial: self.tasks_started }
    }
}

impl Scheduler {
    /// `gang_timeout` is for the members of a quorum.
    pub(super) fn begin_binding(
        &mut self,
        mut reservation: Box<Reservation>,
        gang_timeout: Option<Duration>,
    ) {
        self.wake(reservation.change.take());
        let (QueuedPod { pod, profile, .. }, now) = (&reservation.queued, self.planner.now());
        let (uid, deadline) = (pod.uid.clone(), |timeout: Duration| now + timeout.min(LONGEST_PERMIT_WAIT));
        self.conditions.withdraw(&uid);
        let gang = self
            .planner
            .caches
            .gang_of(pod)
            .filter(|_| self.planner.profiles[*profile].gang_policy().is_some());
        let gang_deadline =
            gang.as_ref().and_then(|gang| self.barriers.join(&uid, gang, gang_timeout.map(deadline)));
        let phase =
            Phase::Permit(reservation.waits.iter().map(|(plugin, it)| (*plugin, deadline(*it))).collect());
        let gang = gang.map(|gang| gang.id);
        self.bindings.insert(BindingCycle {
            reservation,
            phase,
            gang,
            gang_deadline,
            stage_started: now,
            unanswered_binds: 0,
            last_unanswered: now,
        });
        self.step(&uid, Trigger::Allowed(None));
    }

    /// Does nothing if the pod is in no binding cycle.
    pub(super) fn step(&mut self, uid: &Uid, trigger: Trigger) {
        let Some(mut cycle) = self.bindings.take(uid) else { return };
        let (is_at_bind, can_be_called_off) = (cycle.is_at_bind(), cycle.can_be_called_off());
        let next = match (&mut cycle.phase, trigger) {
            (Phase::Permit(holds), Trigger::Allowed(plugin)) => {
                holds.retain(|(holder, _)| Some(*holder) != plugin);
                if holds.is_empty() {
                    cycle.stage_started = self.planner.now();
                    self.pre_bind(&mut cycle, 0)
                } else {
                    Next::Stay
                }
            }
            (Phase::Permit(_), Trigger::Rejected(reason)) => {
                Next::Failed(Failure::turned_back(reason.to_string()))
            }
            (Phase::Permit(holds), Trigger::Timer(due))
                if let Some((plugin, _)) = holds.iter().find(|it| it.1 == due) =>
            {
                let waited = due.since(cycle.stage_started);
                Next::Failed(Failure::turned_back(format!(
                    "rejected due to timeout after waiting {waited:?} at plugin {plugin}"
                )))
            }

            (&mut Phase::PreBind { task, position, again }, Trigger::Finished(serial, result))
                if serial == task =>
            {
                match result {
                    Ok(()) => self.pre_bind(&mut cycle, position + usize::from(!again)),
                    Err(error) => self.pre_bind_failed(&mut cycle, position, &error.to_string()),
                }
            }
            (&mut Phase::PreBindWait { position, .. }, Trigger::Activated) => {
                self.pre_bind(&mut cycle, position)
            }
            (&mut Phase::PreBindWait { until, position }, Trigger::Timer(due)) if due == until => {
                self.pre_bind(&mut cycle, position)
            }

            (Phase::AtBarrier, Trigger::GangReady) => {
                (cycle.gang, cycle.gang_deadline) = (None, None);
                self.bind(&mut cycle)
            }
            // The gang starts without this member, which may now take its time.
            (_, Trigger::GangReady) => {
                cycle.gang_deadline = None;
                Next::Stay
            }

            (Phase::Bind { task, .. }, Trigger::Finished(serial, Ok(()))) if serial == *task => Next::Bound,
            (&mut Phase::Bind { task, plugin, .. }, Trigger::Finished(serial, Err(error)))
                if serial == task =>
            {
                self.bind_failed(&mut cycle, plugin, &error)
            }
            (Phase::Bind { is_claimed, .. }, Trigger::CalledOff(failure))
                if can_be_called_off && !is_claimed.swap(true, Relaxed) =>
            {
                self.not_bound(&mut cycle, failure, false)
            }
            (Phase::Unanswered { .. }, Trigger::Timer(_)) => self.bind(&mut cycle),
            (_, Trigger::SeenOn(node)) if is_at_bind && node == cycle.reservation.node.name => Next::Bound,

            (_, Trigger::Timer(_)) => {
                let gang = cycle.gang.iter().map(ToString::to_string).collect::<String>();
                Next::Failed(Failure::turned_back(format!(
                    "{gang} was not ready to be bound by its deadline"
                )))
            }
            (_, Trigger::Updated(pod)) => {
                let earlier = std::mem::replace(&mut cycle.reservation.queued.pod, Arc::clone(&pod));
                let membership =
                    |pod: &Pod| self.planner.caches.gang_of(pod).map(|gang| (gang.id, gang.role));
                match () {
                    () if is_at_bind => Next::Stay,
                    () if pod.terminating => {
                        Next::Failed(Failure::error("the pod is being deleted".to_owned()))
                    }
                    () if earlier.schedules_like(&pod) || membership(&earlier) == membership(&pod) => {
                        Next::Stay
                    }
                    () => Next::Failed(Failure::turned_back("the pod's group changed".to_owned())),
                }
            }
            (_, Trigger::TurnedBack(failure) | Trigger::CalledOff(failure)) if !is_at_bind => {
                Next::Failed(failure)
            }
            (_, Trigger::SeenOn(_) | Trigger::Deleted) => Next::Abandoned,
            _ => Next::Stay,
        };
        match next {
            Next::Stay => self.bindings.insert(cycle),
            Next::Enter(phase) => self.bindings.insert(BindingCycle { phase, ..cycle }),
            Next::Bound => self.bound(cycle),
            Next::Abandoned => self.unreserve(&mut cycle, "it is no longer pending"),
            Next::Failed(failure) => {
                self.unreserve(&mut cycle, &failure.message);
                let change = self.planner.cache.unplace(uid);
                self.wake(change);
                self.requeue(&cycle.reservation.queued, &failure);
            }
        }
    }

    fn time_stage(&self, cycle: &mut BindingCycle, stage: &'static str, status: Status) {
        self.planner.time_stage(cycle.reservation.queued.profile, stage, status, &mut cycle.stage_started);
    }

    /// Goes on with the prebind stage, whose first `done` plugins have finished.
    fn pre_bind(&mut self, cycle: &mut BindingCycle, done: usize) -> Next {
        let (Reservation { queued, node, state, .. }, now) = (&mut *cycle.reservation, self.planner.now());
        match self.planner.run(queued.profile, &queued.pod, now).pre_bind(state, node, done) {
            Some((position, task @ Task(Step::Run { again, .. }))) => {
                let id = self.bindings.new_task(&queued.pod);
                self.start(Purpose::PreBind(id.clone()), task);
                Next::Enter(Phase::PreBind { task: id.serial, position, again })
            }
            Some((position, Task(Step::Wait(until)))) if now < until => {
                Next::Enter(Phase::PreBindWait { until, position })
            }
            Some((position, Task(Step::Wait(_)))) => {
                self.pre_bind_failed(cycle, position, "it waited past its deadline")
            }
            Some((position, Task(Step::Fail(message)))) => self.pre_bind_failed(cycle, position, &message),
            None => {
                self.time_stage(cycle, "PreBind", Status::Success);
                let Some(gang) = &cycle.gang else {
                    return self.node_lost(&cycle.reservation).map_or_else(|| self.bind(cycle), Next::Failed);
                };
                self.barriers.arrive(&cycle.reservation.queued.pod.uid, gang);
                Next::Enter(Phase::AtBarrier)
            }
        }
    }

    fn pre_bind_failed(&mut self, cycle: &mut BindingCycle, position: usize, message: &str) -> Next {
        self.time_stage(cycle, "PreBind", Status::Error);
        let Reservation { queued, node, .. } = &*cycle.reservation;
        self.planner.failed_nodes.note(&queued.pod, &node.name, cycle.stage_started);
        let profile = &self.planner.profiles[queued.profile];
        Next::Failed(Failure::error(profile.error(
            Stage::PreBind,
            profile.order[Stage::PreBind as usize][position],
            message,
        )))
    }

    fn bind(&mut self, cycle: &mut BindingCycle) -> Next {
        cycle.stage_started = self.planner.now();
        let Reservation { queued, node, state, .. } = &mut *cycle.reservation;
        let Some((plugin, task)) =
            self.planner.run(queued.profile, &queued.pod, cycle.stage_started).bind(state, node)
        else {
            return self.not_bound(
                cycle,
                Failure::error("no bind plugin would bind the pod".to_owned()),
                false,
            );
        };
        let (id, is_claimed) = (self.bindings.new_task(&queued.pod), Arc::<AtomicBool>::default());
        let phase = Phase::Bind { task: id.serial, plugin, is_claimed: Arc::clone(&is_claimed) };
        let purpose = if matches!(task.0, Step::Run { is_elsewhere: true, .. }) {
            Purpose::BindElsewhere(id)
        } else {
            Purpose::Bind(id)
        };
        let unless_recalled = move |io| async move {
            let is_recalled = is_claimed.swap(true, Relaxed);
            if is_recalled { Task::fail("the bind was recalled".to_owned()) } else { task }.run(io).await
        };
        self.start(purpose, Task::with_outcome(unless_recalled));
        Next::Enter(phase)
    }

    fn bind_failed(&mut self, cycle: &mut BindingCycle, plugin: usize, error: &IoError) -> Next {
        self.time_stage(cycle, "Bind", Status::Error);
        let Reservation { queued, node, .. } = &*cycle.reservation;
        // Those statuses are about berth, the pod or the API server's load, and so hold for any node.
        if !error.is_uncertain() && !matches!(error.status(), Some(401 | 404 | 409 | 429)) {
            self.planner.failed_nodes.note(&queued.pod, &node.name, cycle.stage_started);
        }
        let message = self.planner.profiles[queued.profile].error(Stage::Bind, plugin, &error.to_string());
        if error.is_uncertain() {
            cycle.last_unanswered = cycle.stage_started;
        } else if error.status().is_none()
            && cycle.stage_started.since(cycle.last_unanswered) >= LONGEST_BIND_ELSEWHERE
        {
            cycle.unanswered_binds = 0;
        }
        self.not_bound(cycle, Failure::error(message), error.is_uncertain())
    }

    fn not_bound(&mut self, cycle: &mut BindingCycle, failure: Failure, is_uncertain: bool) -> Next {
        let (pod, node) = (Arc::clone(&cycle.reservation.queued.pod), cycle.reservation.node.name.clone());
        if is_uncertain || cycle.unanswered_binds > 0 {
            cycle.unanswered_binds = cycle.unanswered_binds.saturating_add(1);
            let message = format!(
                "{}; the pod keeps its room on node {node} and the bind will be resent",
                failure.message
            );
            self.report(&pod, Status::Error, &message);
            let resend_at = self.planner.now() + self.queue.backoff.after(cycle.unanswered_binds);
            return Next::Enter(Phase::Unanswered { resend_at });
        }
        let gang = self.planner.caches.gang_of(&pod).filter(Gang::needs_member).map(|gang| gang.id);
        if gang.is_some() && self.planner.snapshot().node_named(&node).is_some() {
            let standing = self.planner.standing(&pod);
            self.planner
                .cache
                .nominations()
                .insert(Nomination { standing, ..Nomination::new(pod, node, Basis::Repair, gang) });
        }
        Next::Failed(failure)
    }

    fn bound(&mut self, mut cycle: BindingCycle) {
        self.time_stage(&mut cycle, "Bind", Status::Success);
        let (Reservation { queued, node, state, .. }, mut now) =
            (&mut *cycle.reservation, cycle.stage_started);
        let QueuedPod { pod, profile, started, .. } = &*queued;
        self.planner.run(*profile, pod, now).post_bind(state, node);
        self.planner.time_stage(*profile, "PostBind", Status::Success, &mut now);
        // Its warnings need the pod still to be in the queue.
        self.obey_signals();

        tracing::debug!(%pod, node = node.name(), "bound pod");
        self.count_attempt(*profile, Status::Success, *started);
        if let Some(entry) = self.queue.get(&pod.uid) {
            let (metrics, waited) = (&self.planner.metrics, now.since(entry.first_queued));
            metrics.attempts_per_pod.observe(f64::from(entry.attempts));
            let attempts = if entry.attempts < 15 { entry.attempts.to_string() } else { "15+".to_owned() };
            metrics.pod_duration.with_label_values(&[attempts]).observe(waited.as_secs_f64());
        }
        self.history.record(pod, *profile, state.choice.take());
        self.forget_pending(&pod.uid);
        self.commands.push(Command::PodEvent(PodEvent::once(
            pod,
            EventKind::Scheduled { node: node.name.clone() },
            now,
        )));
    }

    fn unreserve(&mut self, BindingCycle { reservation, gang, .. }: &mut BindingCycle, why: &str) {
        self.planner.unreserve(reservation);
        let pod = &reservation.queued.pod;
        match gang {
            Some(gang) => self.barriers.leave(&pod.uid, gang, format!("pod {pod}: {why}")),
            None => self.barriers.review(self.planner.caches.gang_id_of(pod)),
        }
    }
}
