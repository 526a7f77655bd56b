//! The one placing loop. It serves lone pods, gangs, preemption, holds and explanations.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rand::RngExt;

use super::choose::NoNode;
use super::dry_run::Search;
use super::holds::Blocked;
use super::{Failure, QueuedPod, Status, Txn, Unit};
use crate::cache::NodeSet;
use crate::framework::{Candidates, Choice, CycleState, Diagnosis, Preemption, Shortlist, Victims};
use crate::model::{Headcount, Moment, NodeId, Symbol};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    /// Take free room, for good. A lone pod that finds none looks for victims.
    Bind,
    /// Take free room, to see how far that goes.
    Explain,
    /// Where there is none, take room from pods of lower priority.
    Evict,
    /// Where there is none, count on pods ending. Those that began before this time are a last resort.
    Hold(Option<Moment>),
}

impl Goal {
    pub(super) fn takes_free_room(self) -> bool {
        matches!(self, Self::Bind | Self::Explain)
    }
}

/// Where one member goes, and who has to leave first.
#[derive(Clone)]
pub(super) struct Placement {
    pub member: usize,
    pub node: NodeId,
    pub victims: Victims,
}

/// Some members of a unit, and how far to go with them.
pub(super) struct Batch<'a> {
    pub unit: &'a Unit,
    pub goal: Goal,
    /// Positions in the unit, in the order in which they are tried.
    pub members: Vec<usize>,
    /// Where they may go.
    pub within: &'a NodeSet,
    /// Parts of that to fill first, one after the other.
    pub preferred: &'a [NodeSet],
    /// With fewer placed than this, the batch is of no use.
    pub least: usize,
    /// Whether to go on when the quorum is met.
    pub fills: bool,
    /// Whether no other members come after these, so that these have to complete the quorum.
    pub is_last: bool,
}

impl<'a> Batch<'a> {
    pub(super) fn whole(unit: &'a Unit, goal: Goal, within: &'a NodeSet) -> Self {
        let members = (0..unit.members.len()).collect();
        Self { unit, goal, members, within, preferred: &[], least: 0, fills: false, is_last: true }
    }

    /// What the members that are left have to make up for.
    pub(super) fn owed(&self, missing: &Headcount, placed: usize) -> Headcount {
        let mut owed = if self.is_last { missing.clone() } else { Headcount::default() };
        owed.total = owed.total.max(self.least as i64 - placed as i64);
        owed
    }
}

/// What one member's search has learnt that holds for the next, if they are alike.
#[derive(Default)]
pub(super) struct Memo {
    /// How many of the preferred parts are full.
    filled: usize,
    shortlist: Shortlist,
    blocked: Blocked,
}

impl Txn<'_> {
    /// Reserves members until the batch is done or of no use, going on from those that are reserved. Returns
    /// those that found no node. `on_failure` sees the cluster as each of them saw it.
    pub(super) fn place(
        &mut self,
        batch: &Batch,
        mut on_failure: impl FnMut(&mut Txn, &QueuedPod),
    ) -> Vec<(usize, Failure)> {
        let (unit, mut lineup, mut placed, mut failures) = (batch.unit, self.lineup(batch), 0, Vec::new());
        let (mut memo, mut last_spec) = (Memo::default(), None);
        loop {
            let missing = self.missing(unit);
            let is_of_use =
                |role: &Symbol| batch.fills || placed < batch.least || missing.has_place_for(role);
            let nominee =
                std::iter::from_fn(|| lineup.nominated.pop_front()).find(|(_, role)| is_of_use(role));
            let is_nominee = nominee.is_some();
            let next = || {
                let is_in_reach = batch.owed(&missing, placed).is_met_by(&lineup.supply);
                lineup.next(&missing).filter(|(_, role)| is_in_reach && is_of_use(role))
            };
            let Some((position, role)) = nominee.or_else(next) else { return failures };
            let member = batch.members[position];
            let spec = Some(&unit.members[member].pod.spec);
            if std::mem::replace(&mut last_spec, spec) != spec {
                memo = Memo::default();
            }
            let outcome = match is_nominee {
                true if !self.place_as_nominated(batch, member) => continue,
                true => Ok(()),
                false => loop {
                    let Some(part) = batch.preferred.get(memo.filled) else {
                        break self.place_one(batch, member, batch.within, &mut memo).map(drop);
                    };
                    match self.place_one(batch, member, part, &mut memo) {
                        Ok(_) => break Ok(()),
                        Err(_) => memo.filled += 1,
                    }
                },
            };
            lineup.remove(position, &role);
            match outcome {
                Ok(()) => placed += 1,
                Err((_, failure)) => {
                    on_failure(self, &unit.members[member]);
                    failures.push((member, failure));
                }
            }
        }
    }

    fn start(&self, unit: &Unit, goal: Goal, member: usize) -> QueuedPod {
        let mut queued = unit.members[member].clone();
        // Whose turn it is for room that has yet to come free is settled when it is taken.
        queued.yields &= goal.takes_free_room();
        // Nor is it known when that will be.
        queued.bid.ends_by.take_if(|_| !goal.takes_free_room());
        if unit.gang.is_some() {
            queued.started = self.now();
        }
        queued
    }

    fn place_as_nominated(&mut self, &Batch { unit, goal, within, .. }: &Batch, member: usize) -> bool {
        let (queued, mut state) = (self.start(unit, goal, member), CycleState::default());
        self.nominated_if_ready(&queued, within, &mut state).is_some_and(|node| {
            self.take(goal, queued, state, Placement { member, node, victims: Victims::default() }).is_ok()
        })
    }

    /// The error has the node, if one was chosen and then refused.
    pub(super) fn place_one(
        &mut self,
        &Batch { unit, goal, .. }: &Batch,
        member: usize,
        within: &NodeSet,
        memo: &mut Memo,
    ) -> Result<NodeId, (Option<NodeId>, Failure)> {
        let (queued, mut state) = (self.start(unit, goal, member), CycleState::default());
        let chosen = self.choose(
            &queued,
            within,
            &mut state,
            self.may_consult && unit.gang.is_none() && goal == Goal::Bind,
        );
        if unit.gang.is_none() {
            self.metrics.algorithm_duration.observe(self.now().since(queued.started).as_secs_f64());
        } else {
            self.spend_on_filters(within);
            let is_arranged =
                |it: &&mut Choice| it.feasible == 1 && within.len() < self.snapshot().nodes().len();
            state.choice.iter_mut().filter(is_arranged).for_each(|choice| *choice = Choice::ARRANGED);
        }
        let (node, victims) = match chosen {
            Ok(node) => (node, Victims::default()),
            Err(NoNode::Other(failure)) => return Err((None, failure)),
            Err(NoNode::Refused(diagnosis)) if unit.gang.is_none() && !matches!(goal, Goal::Hold(_)) => {
                return Err((None, self.post_filter(&queued, &mut state, &diagnosis)));
            }
            Err(NoNode::Refused(diagnosis)) => {
                let found = match goal {
                    Goal::Bind | Goal::Explain => None,
                    Goal::Hold(outlasted) => {
                        self.nearest_to_free(&queued, &diagnosis, outlasted, &mut memo.blocked)
                    }
                    Goal::Evict => {
                        match self.preempt(&queued, &diagnosis, None, &mut memo.shortlist, false) {
                            Some(Preemption::Evict { node, victims }) => Some((node, victims)),
                            _ => None,
                        }
                    }
                };
                found.ok_or_else(|| {
                    let message = self.cycle(&queued).with_details(&mut state, diagnosis.to_string());
                    (None, self.refusal(&queued, &diagnosis, message))
                })?
            }
        };
        if goal == Goal::Evict {
            let emptied = victims.pods.iter().filter_map(|victim| self.snapshot().node_of(&victim.uid));
            memo.shortlist.changed.extend(emptied.chain([node]));
        }
        let taken = self.take(goal, queued, state, Placement { member, node, victims });
        taken.map(|()| node).map_err(|failure| (Some(node), failure))
    }

    /// The next member's victims are chosen knowing what these cost in budgets and quorums.
    fn clear(&mut self, goal: Goal, victims: &Victims) {
        victims
            .pods
            .iter()
            .for_each(|it| if goal == Goal::Evict { self.evict(it) } else { self.remove(&it.uid) });
    }

    fn take(
        &mut self,
        goal: Goal,
        queued: QueuedPod,
        state: CycleState,
        it: Placement,
    ) -> Result<(), Failure> {
        let mut txn = self.nested();
        txn.clear(goal, &it.victims);
        txn.reserve(queued, it.node, state, goal == Goal::Bind)?;
        txn.note(it);
        txn.keep();
        Ok(())
    }

    /// Makes these placements, in this order, or none of them.
    pub(super) fn replay(&mut self, unit: &Unit, goal: Goal, placements: &[Placement]) -> bool {
        let mut txn = self.nested();
        let all_hold = placements.iter().all(|placement| {
            let (queued, mut state) = (txn.start(unit, goal, placement.member), CycleState::default());
            state.choice = Some(Choice::ARRANGED);
            txn.clear(goal, &placement.victims);
            txn.fits_on(&queued, placement.node, &mut state)
                && txn.take(goal, queued, state, placement.clone()).is_ok()
        });
        all_hold.then(|| txn.keep()).is_some()
    }

    /// For a lone pod. Nobody comes after it, so its victims are only noted.
    fn post_filter(&mut self, queued: &QueuedPod, state: &mut CycleState, diagnosis: &Diagnosis) -> Failure {
        let mut started = self.now();
        let nominated = queued.nominated.as_ref().filter(|_| queued.has_preempted);
        let nominated = nominated.and_then(|it| self.snapshot().node_named(it));
        let preemption = if self.cycle(queued).lifts_refusal(state) {
            None
        } else if self.awaits_a_release(queued, diagnosis, nominated) {
            Some(Preemption::Wait(
                "preemption: not needed, as departed pods are about to give back enough.".to_owned(),
            ))
        } else {
            self.preempt(queued, diagnosis, nominated, &mut Shortlist::default(), true)
        };
        let awaits_victims = matches!(preemption, Some(Preemption::Wait(_)));
        let (status, note) = match preemption {
            Some(Preemption::Evict { node, victims }) => {
                self.note(Placement { member: 0, node, victims });
                (Status::Success, None)
            }
            Some(Preemption::Wait(note) | Preemption::Impossible(note)) => {
                (Status::Unschedulable, Some(note))
            }
            Some(Preemption::Unreviewed(rejected)) => return Failure::of_consulting(rejected),
            None => (Status::Unschedulable, None),
        };
        let message = self.run(queued.profile, &queued.pod, started).post_filter(state, diagnosis, note);
        self.time_stage(queued.profile, "PostFilter", status, &mut started);
        Failure {
            awaits_victims,
            wants_a_hold: self.wants_a_hold(queued, diagnosis),
            ..self.refusal(queued, diagnosis, message)
        }
    }

    /// A pod's devices come free a moment after it has gone. Evicting more pods meanwhile would be a waste.
    fn awaits_a_release(
        &mut self,
        queued: &QueuedPod,
        diagnosis: &Diagnosis,
        nominated: Option<NodeId>,
    ) -> bool {
        let may_evict = || nominated.is_some() || self.has_possible_victims(&queued.pod);
        if !self.cache.has_releases_pending() || !may_evict() || self.cycle(queued).bookers().next().is_none()
        {
            return false;
        }
        let (mut txn, mut state) = (self.nested(), CycleState::default());
        txn.count_on_releases();
        let mut nodes = Candidates::new(diagnosis.curable().iter().chain(nominated).collect());
        txn.cycle(queued).pre_filter(&mut state, &mut nodes).is_ok() && {
            txn.filter(queued, &mut state, &mut nodes);
            !nodes.left.is_empty()
        }
    }

    pub(super) fn preempt(
        &mut self,
        queued: &QueuedPod,
        diagnosis: &Diagnosis,
        nominated: Option<NodeId>,
        shortlist: &mut Shortlist,
        is_last: bool,
    ) -> Option<Preemption> {
        let profile = &self.profiles[queued.profile];
        let preempt = profile.plugins[profile.preemptor()?].preempt.clone()?;
        let (random, nodes) = (self.rng.borrow_mut().random::<u32>() as usize, diagnosis.curable());
        self.metrics.preemption_attempts.inc();
        let mut txn = self.nested();
        txn.count_on_releases();
        Some(preempt(&mut Search::new(txn, queued, &nodes, shortlist, is_last), &nodes, nominated, random))
    }

    fn lineup(&self, batch: &Batch) -> Lineup {
        let mut lineup = Lineup::default();
        for (position, member) in batch.members.iter().enumerate() {
            let (queued, role) = (&batch.unit.members[*member], batch.unit.role_of(*member));
            if self.snapshot().placed(&queued.pod.uid).is_none() {
                if queued.nominated.is_some() {
                    lineup.nominated.push_back((position, role.clone()));
                }
                lineup.supply.add(&role, 1);
                lineup.by_role.entry(role).or_default().insert(position);
            }
        }
        lineup
    }
}

/// The members that have yet to be tried, as positions in their batch, with their roles.
#[derive(Default)]
struct Lineup {
    /// Members whose room may be ready take it before a sibling can. Otherwise they would trade places at
    /// every attempt, and each trade would wake other pods.
    nominated: VecDeque<(usize, Symbol)>,
    by_role: BTreeMap<Symbol, BTreeSet<usize>>,
    supply: Headcount,
}

impl Lineup {
    /// Roles that are short go first, so that others cannot use up their room.
    fn next(&self, missing: &Headcount) -> Option<(usize, Symbol)> {
        let firsts = self.by_role.iter().filter_map(|(role, members)| Some((*members.first()?, role)));
        let (position, role) = firsts.min_by_key(|(position, role)| (missing.of(role) <= 0, *position))?;
        Some((position, role.clone()))
    }

    fn remove(&mut self, position: usize, role: &Symbol) {
        self.by_role.entry(role.clone()).or_default().remove(&position);
        self.supply.add(role, -1);
    }
}
