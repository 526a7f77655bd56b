//! A pod's way from its chosen node to being bound.
//!
//! ```text
//!   reserve ─▶ Waiting ─▶ PreBinding ─▶ AtBarrier ─▶ Binding ─▶ bound ─▶ postbind
//!      │          │           │       (gangs only)    │   ▲
//!      │          │           │            │  refused │   │ no answer: rest, then resend
//!      │          │           │            │          │   ▼
//!      └──────────┴───────────┴────────────┴──────────┤  Unsure
//!                                                     ▼
//!                                                 unreserve
//! ```
//!
//! The pod takes room from reserve on. Once a bind has gone unanswered, only the watch or a resend
//! that succeeds can end the attempt: the first request may yet land, whatever a later one is told.

use std::sync::Arc;

use super::cycle::Turn;
use super::gang::Ticket;
use super::observe::Status;
use super::reservation::Reservation;
use super::setback::Setback;
use super::sharing::Recall;
use super::{Command, Errand, Scheduler};
use crate::cache::Basis;
use crate::framework::{CycleState, Gang, Stage};
use crate::io::IoError;
use crate::model::{Event, EventKind, Moment, Node, Pod, Uid};

/// Names a prebind or bind task, so that a late outcome is not taken for a newer task's.
#[derive(Clone, Debug)]
pub(crate) struct TaskId {
    pub pod: Uid,
    pub(super) serial: u64,
}

pub(super) enum Phase {
    /// The permit plugins that hold the pod, with their deadlines.
    Waiting(Vec<(&'static str, Moment)>),
    /// `position` is the plugin's among those of the stage.
    PreBinding {
        task: u64,
        position: usize,
    },
    /// A prebind plugin waits for news.
    Paused {
        until: Moment,
        position: usize,
    },
    AtBarrier,
    Binding {
        task: u64,
        plugin: usize,
        recall: Recall,
    },
    Unsure {
        resend_at: Moment,
    },
}

pub(super) struct Attempt {
    pub turn: Turn,
    pub phase: Phase,
    pub node: Arc<Node>,
    pub state: CycleState,
    pub ticket: Option<Ticket>,
    phase_started: Moment,
    pub unanswered_binds: u32,
}

impl Attempt {
    fn timer(&self) -> Option<Moment> {
        let own = match &self.phase {
            Phase::Waiting(holds) => holds.iter().map(|(_, deadline)| *deadline).min(),
            Phase::Unsure { resend_at: due } | Phase::Paused { until: due, .. } => Some(*due),
            Phase::PreBinding { .. } | Phase::AtBarrier | Phase::Binding { .. } => None,
        };
        own.into_iter().chain(self.ticket.as_ref().and_then(|ticket| ticket.deadline)).min()
    }

    pub(super) fn bind_was_sent(&self) -> bool {
        matches!(self.phase, Phase::Binding { .. } | Phase::Unsure { .. })
    }
}

impl Scheduler {
    /// Makes a reservation known, and sends the pod on its way.
    pub(super) fn commit(
        &mut self,
        Reservation { turn, node, state, mut waits, placement, .. }: Reservation,
    ) {
        self.wake(placement);
        self.notices.withdraw(&turn.pod.uid);
        let now = self.world.clock.now();
        // A gang's wait ends at its barrier, and not by a word from the plugin.
        let ticket = self.world.profiles[turn.profile].gang_policy().and_then(|(plugin, _)| {
            let timeout = waits.iter().position(|(holder, _)| *holder == plugin).map(|at| waits.remove(at).1);
            Some(self.barriers.join(&turn.pod.uid, self.world.ledgers.gang_of(&turn.pod)?, timeout, now))
        });
        let phase =
            Phase::Waiting(waits.into_iter().map(|(plugin, timeout)| (plugin, now + timeout)).collect());
        self.go_on_if_allowed(Attempt {
            turn,
            phase,
            node,
            state,
            ticket,
            phase_started: now,
            unanswered_binds: 0,
        });
    }

    pub(super) fn go_on_if_allowed(&mut self, mut attempt: Attempt) {
        if matches!(&attempt.phase, Phase::Waiting(holds) if holds.is_empty()) {
            attempt.phase_started = self.world.clock.now();
            self.prepare(attempt, 0);
        } else {
            self.store(attempt);
        }
    }

    /// Every prebind plugin is done.
    pub(super) fn prepared(&mut self, attempt: Attempt) {
        self.time_phase(&attempt, "PreBind", Status::Success);
        if let Some(ticket) = &attempt.ticket {
            self.barriers.arrive(&attempt.turn.pod.uid, ticket);
            self.store(Attempt { phase: Phase::AtBarrier, ..attempt });
        } else if let Some(setback) = self.last_check(&attempt) {
            self.undo(attempt, &setback);
        } else {
            self.bind(attempt);
        }
    }

    /// The API server would accept a binding to a node that is gone.
    pub(super) fn node_gone(&self, Attempt { node, .. }: &Attempt) -> Option<Setback> {
        let snapshot = self.world.cache.snapshot();
        let current = snapshot.node_named(&node.name).and_then(|id| snapshot.node(id));
        let message = || format!("node {} was deleted before the pod could be bound", node.name);
        current.is_none_or(|current| current.uid != node.uid).then(|| Setback::error(message()))
    }

    /// Time may have passed since the node was chosen.
    fn last_check(&self, attempt: &Attempt) -> Option<Setback> {
        self.node_gone(attempt).or_else(|| self.is_contested(attempt).then(Setback::yielding))
    }

    pub(super) fn turn_back_if_node_is_lost(&mut self, uid: &Uid) -> bool {
        let setback = self.attempts.get(uid).and_then(|attempt| self.last_check(attempt));
        setback.is_some_and(|setback| self.turn_back_unsent(uid, setback))
    }

    pub(super) fn pass_barrier(&mut self, uid: &Uid) {
        if let Some(attempt) = self.take_attempt(uid) {
            self.bind(Attempt { ticket: None, ..attempt });
        }
    }

    /// The gang has started without this member, which may now take its time.
    pub(super) fn lift_deadline(&mut self, uid: &Uid) {
        if let Some(mut attempt) = self.take_attempt(uid) {
            attempt.ticket.iter_mut().for_each(|ticket| ticket.deadline = None);
            self.store(attempt);
        }
    }

    fn bind(&mut self, mut attempt: Attempt) {
        let run = self.world.run(attempt.turn.profile, &attempt.turn.pod);
        let Some((plugin, task)) = run.bind(&mut attempt.state, &attempt.node) else {
            return self.bind_failed(attempt, "no bind plugin would bind the pod".to_owned(), false);
        };
        let id = self.new_task(&attempt);
        let recall = Recall::default();
        let task = recall.attach(task);
        (attempt.phase, attempt.phase_started) =
            (Phase::Binding { task: id.serial, plugin, recall }, self.world.clock.now());
        self.binds_outstanding += 1;
        self.commands.push(Command::Run(Errand::Bind(id), task));
        self.store(attempt);
    }

    pub(super) fn task_finished(&mut self, id: &TaskId, result: Result<(), IoError>) {
        let Some(attempt) = self.take_attempt(&id.pod) else { return };
        let profile = &self.world.profiles[attempt.turn.profile];
        match (&attempt.phase, result) {
            (&Phase::PreBinding { task, position }, Ok(())) if task == id.serial => {
                self.prepare(attempt, position + 1)
            }
            (&Phase::PreBinding { task, position }, Err(error)) if task == id.serial => {
                self.preparing_failed(attempt, position, &error.to_string())
            }
            (&Phase::Binding { task, .. }, Ok(())) if task == id.serial => self.bound(attempt),
            (&Phase::Binding { task, plugin, .. }, Err(error)) if task == id.serial => {
                let message = profile.error(Stage::Bind, plugin, &error.to_string());
                self.time_phase(&attempt, "Bind", Status::Error);
                // Those statuses are about berth, the pod or the API server's load, and so hold for any node.
                if !error.is_uncertain() && !matches!(error.status(), Some(401 | 404 | 409 | 429)) {
                    self.failed_nodes.note(&attempt.turn.pod, &attempt.node.name, self.world.clock.now());
                }
                self.bind_failed(attempt, message, error.is_uncertain());
            }
            _ => self.store(attempt),
        }
    }

    pub(super) fn bind_failed(&mut self, mut attempt: Attempt, message: String, uncertain: bool) {
        let pod = Arc::clone(&attempt.turn.pod);
        if !uncertain && attempt.unanswered_binds == 0 {
            let gang = self.world.ledgers.gang_of(&pod).filter(Gang::needs_member);
            if let Some((gang, placed)) = gang.zip(self.world.cache.snapshot().placed(&pod.uid)) {
                self.nominate(&pod, placed.node, Basis::Repair, Some(gang.id));
            }
            return self.undo(attempt, &Setback::error(message));
        }
        attempt.unanswered_binds = attempt.unanswered_binds.saturating_add(1);
        attempt.phase = Phase::Unsure {
            resend_at: self.world.clock.now() + self.backoff.after(attempt.unanswered_binds),
        };
        let message = format!(
            "{message}; the pod keeps its room on node {} and the bind will be resent",
            attempt.node.name
        );
        self.report(&pod, Status::Error, &message);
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
        let (Turn { pod, profile, started, .. }, node) = (&attempt.turn, &attempt.node);
        let mut stopwatch = self.stopwatch(*profile);
        self.world.run(*profile, pod).post_bind(&mut attempt.state, node);
        stopwatch.lap("PostBind", Status::Success);
        // Its warnings need the pod still to be in the queue.
        self.obey_signals();

        tracing::debug!(%pod, node = node.name(), "bound pod");
        self.count_attempt(*profile, Status::Success, *started);
        self.count_bound_pod(&pod.uid);
        self.history.record(pod, *profile, attempt.state.choice.take());
        self.forget_pending(&pod.uid);
        let scheduled = EventKind::Scheduled { node: node.name.clone() };
        self.commands.push(Command::Event(Event::once(pod, scheduled, self.world.clock.now())));
    }

    /// Ends a pod's attempt, if it has one, and leaves the cache to the caller.
    pub(super) fn abandon(&mut self, uid: &Uid) {
        if let Some(mut attempt) = self.take_attempt(uid) {
            self.withdraw(&mut attempt, "it is no longer pending");
        }
    }

    fn withdraw(&mut self, Attempt { turn, node, state, ticket, .. }: &mut Attempt, why: &str) {
        self.unreserve(turn, state, node);
        match ticket {
            Some(ticket) => self.barriers.leave(&turn.pod.uid, ticket, format!("pod {}: {why}", turn.pod)),
            None => self.barriers.review(self.world.ledgers.gang_id_of(&turn.pod)),
        }
    }

    pub(super) fn undo(&mut self, mut attempt: Attempt, setback: &Setback) {
        self.withdraw(&mut attempt, &setback.message);
        let change = self.world.cache.unplace(&attempt.turn.pod.uid);
        self.wake(change);
        self.set_back(&attempt.turn, setback);
    }

    /// Undoes a pod's attempt, if it has one and its bind has not been sent. Returns whether it did.
    pub(super) fn turn_back_unsent(&mut self, uid: &Uid, setback: Setback) -> bool {
        let is_unsent = self.attempts.get(uid).is_some_and(|attempt| !attempt.bind_was_sent());
        if is_unsent && let Some(attempt) = self.take_attempt(uid) {
            self.undo(attempt, &setback);
        }
        is_unsent
    }

    pub(super) fn attempted_pod_changed(&mut self, pod: &Arc<Pod>) {
        let Some(attempt) = self.attempts.get_mut(&pod.uid) else { return };
        let earlier = std::mem::replace(&mut attempt.turn.pod, Arc::clone(pod));
        let membership = |pod: &Pod| self.world.ledgers.gang_of(pod).map(|gang| (gang.id, gang.role));
        if pod.terminating {
            self.turn_back_unsent(&pod.uid, Setback::error("the pod is being deleted".to_owned()));
        } else if !earlier.schedules_like(pod) && membership(&earlier) != membership(pod) {
            self.turn_back_unsent(&pod.uid, Setback::turned_back("the pod's group changed".to_owned()));
        }
    }

    pub(super) fn fire_attempt_timers(&mut self, now: Moment) {
        while self.attempt_timers.first().is_some_and(|(due, _)| *due <= now) {
            let Some((due, uid)) = self.attempt_timers.pop_first() else { break };
            let Some(attempt) = self.take_attempt(&uid) else { continue };
            if let Phase::Paused { until, position } = attempt.phase
                && until == due
            {
                self.prepare(attempt, position);
                continue;
            }
            let holds = if let Phase::Waiting(holds) = &attempt.phase { holds.as_slice() } else { &[] };
            let message = match (holds.iter().find(|(_, deadline)| *deadline == due), &attempt.ticket) {
                (Some((plugin, _)), _) => {
                    format!(
                        "rejected due to timeout after waiting {:?} at plugin {plugin}",
                        due.since(attempt.phase_started)
                    )
                }
                (None, Some(ticket)) => format!("{} was not ready to be bound by its deadline", ticket.gang),
                (None, None) => {
                    self.bind(attempt);
                    continue;
                }
            };
            self.undo(attempt, &Setback::turned_back(message));
        }
    }

    pub(super) fn new_task(&mut self, attempt: &Attempt) -> TaskId {
        self.tasks_issued += 1;
        TaskId { pod: attempt.turn.pod.uid.clone(), serial: self.tasks_issued }
    }

    pub(super) fn time_phase(&self, attempt: &Attempt, stage: &str, status: Status) {
        self.stopwatch(attempt.turn.profile).since(attempt.phase_started).lap(stage, status);
    }

    pub(super) fn store(&mut self, attempt: Attempt) {
        self.attempt_timers.extend(attempt.timer().map(|due| (due, attempt.turn.pod.uid.clone())));
        self.attempts.insert(attempt.turn.pod.uid.clone(), attempt);
    }

    pub(super) fn take_attempt(&mut self, uid: &Uid) -> Option<Attempt> {
        let attempt = self.attempts.remove(uid)?;
        if let Some(due) = attempt.timer() {
            self.attempt_timers.remove(&(due, uid.clone()));
        }
        Some(attempt)
    }
}
