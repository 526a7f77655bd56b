//! A pod's way from its chosen node to being bound.
//!
//! ```text
//!   reserve ─▶ Waiting ─▶ PreBinding ─▶ Binding ─▶ bound ─▶ postbind
//!      │          │           │          │   ▲
//!      │          │           │  refused │   │ no answer: rest, then resend
//!      │          │           │          │   ▼
//!      └──────────┴───────────┴──────────┤  Unsure
//!                                        ▼
//!                                    unreserve
//! ```
//!
//! The pod takes room from reserve on. Once a bind has gone unanswered, only the watch or a resend
//! that succeeds can end the attempt: the first request may yet land, whatever a later one is told.

use std::sync::Arc;

use super::cycle::Setback;
use super::observe::Status;
use super::{Command, Scheduler};
use crate::framework::{CycleState, Signal, Stage};
use crate::io::IoError;
use crate::model::{Event, EventKind, Moment, Node, NodeId, Pod, Uid};

/// Names a prebind or bind task, so that a late outcome is not taken for a newer task's.
#[derive(Clone, Debug)]
pub(crate) struct TaskId {
    pub pod: Uid,
    serial: u64,
    is_bind: bool,
}

enum Phase {
    /// The permit plugins that hold the pod, with their deadlines.
    Waiting(Vec<(&'static str, Moment)>),
    PreBinding {
        task: u64,
        plugin: usize,
    },
    Binding {
        task: u64,
        plugin: usize,
    },
    Unsure {
        resend_at: Moment,
    },
}

pub(super) struct Attempt {
    pod: Arc<Pod>,
    profile: usize,
    node: Arc<Node>,
    state: CycleState,
    phase: Phase,
    started: Moment,
    phase_started: Moment,
    unanswered_binds: u32,
}

impl Attempt {
    fn timer(&self) -> Option<Moment> {
        match &self.phase {
            Phase::Waiting(holds) => holds.iter().map(|(_, deadline)| *deadline).min(),
            Phase::Unsure { resend_at } => Some(*resend_at),
            Phase::PreBinding { .. } | Phase::Binding { .. } => None,
        }
    }

    fn bind_was_sent(&self) -> bool {
        matches!(self.phase, Phase::Binding { .. } | Phase::Unsure { .. })
    }
}

impl Scheduler {
    pub(super) fn reserve(
        &mut self,
        pod: &Arc<Pod>,
        profile: usize,
        node_id: NodeId,
        mut state: CycleState,
        started: Moment,
    ) -> Result<(), Setback> {
        let node = self.world.cache.snapshot().shared_node(node_id).cloned();
        let node =
            node.ok_or_else(|| Setback::error("a plugin chose a node that does not exist".to_owned()))?;
        let placement = self.world.cache.place(Arc::clone(pod), node_id);

        let mut stopwatch = self.stopwatch(profile);
        let run = self.world.run(profile, pod);
        let reserved = run.reserve(&mut state, &node);
        stopwatch.lap("Reserve", Status::of(&reserved));
        let permitted = reserved.and_then(|()| {
            let waits = run.permit(&mut state, &node);
            let is_waiting = waits.as_ref().is_ok_and(|waits| !waits.is_empty());
            stopwatch.lap("Permit", if is_waiting { Status::Wait } else { Status::of(&waits) });
            waits
        });
        let waits = match permitted {
            Ok(waits) => waits,
            Err(failure) => {
                run.unreserve(&mut state, &node);
                stopwatch.lap("Unreserve", Status::Success);
                // Nobody was told of the placement, so undoing it wakes nobody. Otherwise two pods
                // that fail here would wake each other without end.
                self.world.cache.unplace(&pod.uid);
                return Err(failure.into());
            }
        };

        self.wake(placement);
        self.notices.withdraw(&pod.uid);
        let now = self.clock.now();
        let phase =
            Phase::Waiting(waits.into_iter().map(|(plugin, timeout)| (plugin, now + timeout)).collect());
        let pod = Arc::clone(pod);
        self.go_on_if_allowed(Attempt {
            pod,
            profile,
            node,
            state,
            phase,
            started,
            phase_started: now,
            unanswered_binds: 0,
        });
        Ok(())
    }

    fn go_on_if_allowed(&mut self, attempt: Attempt) {
        match attempt.timer() {
            Some(_) => self.store(attempt),
            None => self.pre_bind(attempt, None),
        }
    }

    /// Starts the prebind task that follows plugin `done`, or the bind if none is left.
    fn pre_bind(&mut self, mut attempt: Attempt, done: Option<usize>) {
        if done.is_none() {
            attempt.phase_started = self.clock.now();
        }
        let run = self.world.run(attempt.profile, &attempt.pod);
        if let Some((plugin, task)) = run.pre_bind(&mut attempt.state, &attempt.node, done) {
            let id = self.new_task(&attempt, false);
            attempt.phase = Phase::PreBinding { task: id.serial, plugin };
            self.commands.push(Command::PreBind(id, task));
            return self.store(attempt);
        }
        self.time_phase(&attempt, "PreBind", Status::Success);
        // The API server would accept a binding to a node that is gone.
        let snapshot = self.world.cache.snapshot();
        let node = snapshot.node_named(&attempt.node.name).and_then(|id| snapshot.node(id));
        if node.is_some_and(|node| node.uid == attempt.node.uid) {
            self.bind(attempt);
        } else {
            let message = format!("node {} was deleted before the pod could be bound", attempt.node.name);
            self.undo(attempt, Setback::error(message));
        }
    }

    fn bind(&mut self, mut attempt: Attempt) {
        let run = self.world.run(attempt.profile, &attempt.pod);
        let Some((plugin, task)) = run.bind(&mut attempt.state, &attempt.node) else {
            return self.bind_failed(attempt, "no bind plugin would bind the pod".to_owned(), false);
        };
        let id = self.new_task(&attempt, true);
        (attempt.phase, attempt.phase_started) =
            (Phase::Binding { task: id.serial, plugin }, self.clock.now());
        self.binds_outstanding += 1;
        self.commands.push(Command::Bind(id, task));
        self.store(attempt);
    }

    pub(super) fn task_finished(&mut self, id: TaskId, result: Result<(), IoError>) {
        self.binds_outstanding = self.binds_outstanding.saturating_sub(usize::from(id.is_bind));
        let Some(attempt) = self.take_attempt(&id.pod) else { return };
        let profile = &self.world.profiles[attempt.profile];
        match (&attempt.phase, result) {
            (&Phase::PreBinding { task, plugin }, Ok(())) if task == id.serial => {
                self.pre_bind(attempt, Some(plugin))
            }
            (&Phase::PreBinding { task, plugin }, Err(error)) if task == id.serial => {
                let message = profile.error(Stage::PreBind, plugin, &error.to_string());
                self.time_phase(&attempt, "PreBind", Status::Error);
                self.undo(attempt, Setback::error(message));
            }
            (&Phase::Binding { task, .. }, Ok(())) if task == id.serial => self.bound(attempt),
            (&Phase::Binding { task, plugin }, Err(error)) if task == id.serial => {
                let message = profile.error(Stage::Bind, plugin, &error.to_string());
                self.time_phase(&attempt, "Bind", Status::Error);
                self.bind_failed(attempt, message, error.is_uncertain());
            }
            _ => self.store(attempt),
        }
    }

    fn bind_failed(&mut self, mut attempt: Attempt, message: String, uncertain: bool) {
        if !uncertain && attempt.unanswered_binds == 0 {
            return self.undo(attempt, Setback::error(message));
        }
        attempt.unanswered_binds = attempt.unanswered_binds.saturating_add(1);
        attempt.phase =
            Phase::Unsure { resend_at: self.clock.now() + self.backoff.after(attempt.unanswered_binds) };
        let message = format!(
            "{message}; the pod keeps its room on node {} and the bind will be resent",
            attempt.node.name
        );
        self.report(&attempt.pod, Status::Error, &message);
        self.store(attempt);
    }

    /// The watch may show the binding before the reply to it arrives, or show someone else's.
    pub(super) fn seen_bound(&mut self, pod: &Pod) {
        let is_ours =
            |attempt: &Attempt| attempt.bind_was_sent() && pod.node_name.as_ref() == Some(&attempt.node.name);
        if self.attempts.get(&pod.uid).is_some_and(is_ours)
            && let Some(attempt) = self.take_attempt(&pod.uid)
        {
            self.bound(attempt);
        }
        self.forget_pending(&pod.uid);
    }

    fn bound(&mut self, mut attempt: Attempt) {
        self.time_phase(&attempt, "Bind", Status::Success);
        let mut stopwatch = self.stopwatch(attempt.profile);
        let (pod, node) = (&attempt.pod, &attempt.node);
        self.world.run(attempt.profile, pod).post_bind(&mut attempt.state, node);
        stopwatch.lap("PostBind", Status::Success);

        tracing::debug!(%pod, node = node.name(), "bound pod");
        self.count_attempt(attempt.profile, Status::Success, attempt.started);
        self.count_bound_pod(&pod.uid);
        self.forget_pending(&pod.uid);
        let scheduled = EventKind::Scheduled { node: node.name.clone() };
        self.commands.push(Command::Event(Event::once(pod, scheduled, self.clock.now())));
    }

    /// Ends a pod's attempt, if it has one, and leaves the cache to the caller.
    pub(super) fn unreserve(&mut self, uid: &Uid) {
        if let Some(mut attempt) = self.take_attempt(uid) {
            self.run_unreserve(&mut attempt);
        }
    }

    fn run_unreserve(&mut self, attempt: &mut Attempt) {
        let mut stopwatch = self.stopwatch(attempt.profile);
        self.world.run(attempt.profile, &attempt.pod).unreserve(&mut attempt.state, &attempt.node);
        stopwatch.lap("Unreserve", Status::Success);
    }

    fn undo(&mut self, mut attempt: Attempt, setback: Setback) {
        self.run_unreserve(&mut attempt);
        let change = self.world.cache.unplace(&attempt.pod.uid);
        self.wake(change);
        self.set_back(&attempt.pod, attempt.profile, setback, attempt.started);
    }

    pub(super) fn attempted_pod_changed(&mut self, pod: &Arc<Pod>) {
        let Some(mut attempt) = self.take_attempt(&pod.uid) else { return };
        attempt.pod = Arc::clone(pod);
        if pod.terminating && !attempt.bind_was_sent() {
            self.undo(attempt, Setback::error("the pod is being deleted".to_owned()));
        } else {
            self.store(attempt);
        }
    }

    pub(super) fn fire_attempt_timers(&mut self, now: Moment) {
        while self.attempt_timers.first().is_some_and(|(due, _)| *due <= now) {
            let timer = self.attempt_timers.pop_first();
            let Some(attempt) = timer.and_then(|(_, uid)| self.take_attempt(&uid)) else { continue };
            let Phase::Waiting(holds) = &attempt.phase else {
                self.bind(attempt);
                continue;
            };
            let (plugin, deadline) =
                holds.iter().copied().min_by_key(|(_, deadline)| *deadline).unwrap_or_default();
            let waited = deadline.since(attempt.phase_started);
            let message = format!("rejected due to timeout after waiting {waited:?} at plugin {plugin}");
            self.undo(attempt, Setback::turned_back(message));
        }
    }

    /// Acts on what plugins said about waiting pods. Undoing one pod may make them say more.
    pub(super) fn obey_signals(&mut self) {
        loop {
            let signals = self.world.signals.take();
            if signals.is_empty() {
                return;
            }
            signals.into_iter().for_each(|signal| self.obey(signal));
        }
    }

    fn obey(&mut self, signal: Signal) {
        let (Signal::Allow { pod, .. } | Signal::Reject { pod, .. }) = &signal;
        let Some(mut attempt) = self.take_attempt(pod) else { return };
        match (&mut attempt.phase, signal) {
            (Phase::Waiting(holds), Signal::Allow { plugin, .. }) => {
                holds.retain(|(holder, _)| *holder != plugin);
                self.go_on_if_allowed(attempt);
            }
            (Phase::Waiting(_), Signal::Reject { reason, .. }) => {
                self.undo(attempt, Setback::turned_back(reason.to_string()));
            }
            _ => self.store(attempt),
        }
    }

    fn new_task(&mut self, attempt: &Attempt, is_bind: bool) -> TaskId {
        self.tasks_issued += 1;
        TaskId { pod: attempt.pod.uid.clone(), serial: self.tasks_issued, is_bind }
    }

    fn time_phase(&self, attempt: &Attempt, stage: &str, status: Status) {
        self.stopwatch(attempt.profile).since(attempt.phase_started).lap(stage, status);
    }

    fn store(&mut self, attempt: Attempt) {
        self.attempt_timers.extend(attempt.timer().map(|due| (due, attempt.pod.uid.clone())));
        self.attempts.insert(attempt.pod.uid.clone(), attempt);
    }

    fn take_attempt(&mut self, uid: &Uid) -> Option<Attempt> {
        let attempt = self.attempts.remove(uid)?;
        if let Some(due) = attempt.timer() {
            self.attempt_timers.remove(&(due, uid.clone()));
        }
        Some(attempt)
    }
}
