//! Taking room for a pod so that it can be given back without a trace, and what plugins say meanwhile.

use std::sync::Arc;
use std::time::Duration;

use super::binding::Phase;
use super::cycle::Turn;
use super::observe::Status;
use super::setback::Setback;
use super::{Command, Scheduler};
use crate::framework::{CycleState, Signal, Standing};
use crate::model::{Change, Event, Node, NodeId, Remark};

/// Room taken within one decision. It ends in `commit` or in `cancel`.
///
/// Parked pods hear of it only on commit, so cancelling wakes nobody. Otherwise two pods that fail
/// here would wake each other without end.
#[must_use]
pub(super) struct Reservation {
    pub turn: Turn,
    pub node_id: NodeId,
    pub node: Arc<Node>,
    pub state: CycleState,
    pub waits: Vec<(&'static str, Duration)>,
    pub placement: Option<Change>,
}

impl Scheduler {
    /// A reservation that is only part of a plan need not ask for a permit.
    pub(super) fn reserve(
        &mut self,
        turn: &Turn,
        node_id: NodeId,
        state: CycleState,
        ask_permit: bool,
    ) -> Result<Reservation, Setback> {
        let node = self.world.cache.snapshot().shared_node(node_id).cloned();
        let node =
            node.ok_or_else(|| Setback::error("a plugin chose a node that does not exist".to_owned()))?;
        let placement = self.world.cache.place(Arc::clone(&turn.pod), node_id);
        self.world.set_standing(&turn.pod, Standing::Reserved);
        let mut reservation =
            Reservation { turn: turn.clone(), node_id, node, state, waits: Vec::new(), placement };

        let mut stopwatch = self.stopwatch(turn.profile);
        let run = self.world.run(turn.profile, &turn.pod);
        let mut outcome = run.reserve(&mut reservation.state, &reservation.node);
        stopwatch.lap("Reserve", Status::of(&outcome));
        if ask_permit && outcome.is_ok() {
            outcome =
                run.permit(&mut reservation.state, &reservation.node).map(|waits| reservation.waits = waits);
            stopwatch.lap(
                "Permit",
                if reservation.waits.is_empty() { Status::of(&outcome) } else { Status::Wait },
            );
        }
        match outcome {
            Ok(()) => Ok(reservation),
            Err(failure) => {
                self.cancel(reservation);
                Err(failure.into())
            }
        }
    }

    pub(super) fn cancel(&mut self, Reservation { turn, node, mut state, .. }: Reservation) {
        self.unreserve(&turn, &mut state, &node);
        self.world.cache.unplace(&turn.pod.uid);
    }

    pub(super) fn unreserve(&mut self, turn: &Turn, state: &mut CycleState, node: &Node) {
        let mut stopwatch = self.stopwatch(turn.profile);
        self.world.run(turn.profile, &turn.pod).unreserve(state, node);
        self.world.set_standing(&turn.pod, Standing::Unreserved);
        stopwatch.lap("Unreserve", Status::Success);
    }

    /// Returns whether plugins had said anything.
    pub(super) fn obey_signals(&mut self) -> bool {
        let signals = self.world.signals.take();
        let had_any = !signals.is_empty();
        signals.into_iter().for_each(|signal| self.obey(signal));
        had_any
    }

    fn obey(&mut self, signal: Signal) {
        let is_waiting =
            |uid| self.attempts.get(uid).is_some_and(|attempt| matches!(attempt.phase, Phase::Waiting(_)));
        match signal {
            Signal::Allow { pod, plugin } if is_waiting(&pod) => {
                let Some(mut attempt) = self.take_attempt(&pod) else { return };
                if let Phase::Waiting(holds) = &mut attempt.phase {
                    holds.retain(|(holder, _)| *holder != plugin);
                }
                self.go_on_if_allowed(attempt);
            }
            Signal::Reject { pod, reason } if is_waiting(&pod) => {
                self.turn_back_unsent(&pod, Setback::turned_back(reason.to_string()));
            }
            Signal::Warn { pod, reason, note } => {
                let Some(entry) = self.queue.get(&pod) else { return };
                if self.notices.is_new_warning(&pod, reason) {
                    let remark = Remark { about: None, is_warning: true, reason, note };
                    self.commands.push(Command::Event(Event::remark(
                        &entry.pod,
                        remark,
                        self.world.clock.now(),
                    )));
                }
            }
            Signal::Allow { .. } | Signal::Reject { .. } => {}
        }
    }
}
