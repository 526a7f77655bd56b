//! One cycle: choosing a node for a pod.

use std::sync::Arc;

use rand::RngExt;

use super::Scheduler;
use super::observe::Status;
use super::other_schedulers::YIELDING;
use super::setback::Setback;
use crate::cache::{Basis, Nomination, Seniority};
use crate::framework::{Candidates, Choice, CycleState, Diagnosis, Failure, Reason, Remedy};
use crate::model::{Changes, Moment, NodeId, Pod, Symbol, Uid};

/// A pod's turn.
#[derive(Clone)]
pub(super) struct Turn {
    pub pod: Arc<Pod>,
    pub profile: usize,
    pub first_queued: Moment,
    pub seniority: Seniority,
    /// A node where room was made for the pod. If it fits there, nothing is scored.
    pub first_choice: Option<Symbol>,
    pub has_preempted: bool,
    /// Whether it keeps off room that another scheduler may be about to take.
    pub yields: bool,
    pub started: Moment,
}

impl Turn {
    /// Room that victims have left is the preemptor's own. Yielding it would only call for more victims.
    pub(super) fn yields_on(&self, node: &Symbol) -> bool {
        self.yields && !(self.has_preempted && self.first_choice.as_ref() == Some(node))
    }
}

pub(super) enum NoNode {
    Refused(Diagnosis),
    Other(Setback),
}

impl Scheduler {
    pub(super) fn turn_of(&self, uid: &Uid) -> Option<Turn> {
        let entry = self.queue.get(uid)?;
        let nomination = self.world.cache.snapshot().nominations().get(uid);
        // After a failed bind the same node may well fail again, so it has to win on its merits.
        let made_room = nomination.filter(|nomination| nomination.basis != Basis::Repair);
        Some(Turn {
            pod: Arc::clone(&entry.pod),
            profile: entry.profile,
            first_queued: entry.first_queued,
            seniority: Seniority(entry.pod.created.unwrap_or(entry.first_queued), None),
            first_choice: made_room.map(|nomination| nomination.node.clone()),
            has_preempted: nomination.is_some_and(|nomination| nomination.basis == Basis::Preemption),
            yields: true,
            started: self.world.clock.now(),
        })
    }

    /// For a pod that needs no other to be placed with it.
    pub(super) fn cycle(&mut self, turn: &Turn) {
        let nomination = self.world.cache.nominations().take(&turn.pod.uid);
        let mut state = CycleState::default();
        let choice = self.choose(turn, &mut state);
        self.metrics.algorithm_duration.observe(self.world.clock.now().since(turn.started).as_secs_f64());
        let setback = match choice {
            Ok(node) => match self.reserve(turn, node, state, true) {
                Ok(reservation) => {
                    self.commit(reservation);
                    None
                }
                Err(setback) => Some(setback),
            },
            Err(NoNode::Refused(diagnosis)) => {
                Some(self.post_filter(turn, &mut state, &diagnosis, nomination.as_ref()))
            }
            Err(NoNode::Other(setback)) => Some(setback),
        };
        self.announce_lapsed(nomination);
        if let Some(setback) = setback {
            self.set_back(turn, &setback);
        }
    }

    pub(super) fn first_choice_if_ready(&mut self, turn: &Turn, state: &mut CycleState) -> Option<NodeId> {
        let name = turn.first_choice.as_ref().filter(|_| self.cannot_honour(turn).is_none())?;
        let mut trial = self.world.trial(turn);
        let mut only = Candidates::new(trial.snapshot().named(std::slice::from_ref(name)));
        trial.run().pre_filter(state, &mut only).ok()?;
        trial.filter(state, &mut only);
        let (snapshot, only) = (trial.snapshot(), only.nodes());
        let is_free = !turn.yields_on(name) || self.others.contested(&turn.pod, only, snapshot).is_empty();
        only.nth(0).filter(|_| is_free)
    }

    pub(super) fn cannot_honour(&self, turn: &Turn) -> Option<String> {
        self.world.profiles[turn.profile].cannot_honour(&turn.pod, &self.world.ledgers)
    }

    pub(super) fn choose(&mut self, turn: &Turn, state: &mut CycleState) -> Result<NodeId, NoNode> {
        if let Some(message) = self.cannot_honour(turn) {
            return Err(NoNode::Other(Setback::unsupported(&message)));
        }
        if let Some(node) = self.first_choice_if_ready(turn, state) {
            return Ok(node);
        }
        let no_nodes = || NoNode::Other(Setback::no_nodes());
        let mut stopwatch = self.stopwatch(turn.profile);
        let mut trial = self.world.trial(turn);
        if trial.snapshot().nodes().is_empty() {
            return Err(no_nodes());
        }

        let mut nodes = Candidates::new(trial.snapshot().nodes().clone());
        let prepared = trial.run().pre_filter(state, &mut nodes);
        stopwatch.lap("PreFilter", Status::of(&prepared));
        match prepared {
            Ok(()) => {}
            Err(Failure::Unschedulable { plugin, reason }) => {
                return Err(NoNode::Refused(trial.run().diagnose(nodes, Some((plugin, reason)))));
            }
            Err(failure) => return Err(NoNode::Other(failure.into())),
        }

        trial.filter(state, &mut nodes);
        let run = trial.run();
        if !nodes.nodes().is_empty() {
            if turn.yields {
                let contested = self.others.contested(&turn.pod, nodes.nodes(), run.snapshot);
                nodes.reject(&contested, Reason::new(YIELDING, Changes::empty()));
                if nodes.nodes().is_empty() {
                    return Err(NoNode::Other(Setback::yielding()));
                }
            }
            let failed = self.failed_nodes.to_avoid(&turn.pod, nodes.nodes(), run.snapshot, turn.started);
            nodes.reject(&failed, Reason::new("node(s) refused the pod before", Changes::empty()));
            run.narrow(state, &mut nodes);
        }
        stopwatch.lap("Filter", Status::Success);

        match nodes.nodes().len() {
            0 => Err(NoNode::Refused(run.diagnose(nodes, None))),
            1 => {
                state.choice = Some(Choice::UNOPPOSED);
                nodes.nodes().nth(0).ok_or_else(no_nodes)
            }
            _ => {
                let scored = run.score(state, nodes.nodes(), &mut self.ranking);
                stopwatch.lap("Score", if scored.is_ok() { Status::Success } else { Status::Error });
                scored.map_err(|message| NoNode::Other(Setback::error(message)))?;
                let (node, choice) =
                    self.ranking.best(nodes.nodes(), run.snapshot, &mut self.rng).ok_or_else(no_nodes)?;
                state.choice = Some(choice);
                Ok(node)
            }
        }
    }

    pub(super) fn seek_victims(
        &mut self,
        turn: &Turn,
        diagnosis: &Diagnosis,
        nominated: Option<NodeId>,
    ) -> Option<Remedy> {
        let random = self.rng.random::<u32>() as usize;
        let remedy = self.world.trial(turn).preempt(diagnosis, nominated, random)?;
        self.metrics.preemption_attempts.inc();
        Some(remedy)
    }

    fn post_filter(
        &mut self,
        turn: &Turn,
        state: &mut CycleState,
        diagnosis: &Diagnosis,
        earlier: Option<&Nomination>,
    ) -> Setback {
        let mut stopwatch = self.stopwatch(turn.profile);
        let earlier = earlier.filter(|nomination| nomination.basis == Basis::Preemption);
        let nominated =
            earlier.and_then(|nomination| self.world.cache.snapshot().node_named(&nomination.node));
        let (status, remark) = match self.seek_victims(turn, diagnosis, nominated) {
            Some(Remedy::Evict { node, victims }) => {
                self.nominate(&turn.pod, node, Basis::Preemption, None);
                self.evict(&turn.pod, node, victims);
                (Status::Success, None)
            }
            Some(Remedy::Wait(remark)) => {
                earlier
                    .into_iter()
                    .for_each(|nomination| self.world.cache.nominations().insert(nomination.clone()));
                (Status::Unschedulable, Some(remark))
            }
            Some(Remedy::Hopeless(remark)) => (Status::Unschedulable, Some(remark)),
            None => (Status::Unschedulable, None),
        };
        let message = self.world.run(turn.profile, &turn.pod).post_filter(state, diagnosis, remark);
        stopwatch.lap("PostFilter", status);
        self.refusal(turn, diagnosis, message)
    }
}
