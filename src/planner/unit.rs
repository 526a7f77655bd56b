//! What is placed in one decision: a lone pod, or the waiting members of a gang.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::{Failure, Planner, Txn};
use crate::cache::{Nomination, Seniority};
use crate::framework::{Candidates, CycleState, Gang, GangPolicy, Reason, Rejected};
use crate::model::{Headcount, Moment, Pod, Symbol};

/// A pod as it was taken off the queue.
#[derive(Clone)]
pub(crate) struct QueuedPod {
    pub pod: Arc<Pod>,
    pub profile: usize,
    pub first_queued: Moment,
    pub seniority: Seniority,
    /// A node where room was made for the pod. If it fits there, nothing is scored.
    pub nominated: Option<Symbol>,
    /// Whether that room was made by evicting.
    pub has_preempted: bool,
    /// Whether it keeps off room that another scheduler may be about to take.
    pub yields: bool,
    /// When its scheduling cycle began.
    pub started: Moment,
}

impl QueuedPod {
    /// Room that victims have left is the preemptor's own. Yielding it would only call for more victims.
    pub(crate) fn yields_on(&self, node: &Symbol) -> bool {
        self.yields && !(self.has_preempted && self.nominated.as_ref() == Some(node))
    }
}

pub(crate) struct Unit {
    /// In the order in which they are tried.
    pub members: Vec<QueuedPod>,
    /// `None` for a lone pod, which is a unit of one.
    pub gang: Option<(Gang, GangPolicy)>,
    pub(super) waiting_since: Moment,
}

impl Unit {
    pub(crate) fn alone(pod: QueuedPod) -> Self {
        Self { waiting_since: pod.seniority.0, members: vec![pod], gang: None }
    }

    pub(crate) fn of_gang(gang: Gang, policy: GangPolicy, mut members: Vec<QueuedPod>) -> Self {
        members.sort_by_key(|member| (member.nominated.is_none(), Reverse(member.pod.priority())));
        let waiting_since = members.iter().map(|member| member.seniority.0).min().unwrap_or_default();
        // No hold may keep a half-bound gang from finishing: it could be waiting for that very gang to end.
        let seniority =
            Seniority(if gang.is_broken { Moment::default() } else { waiting_since }, Some(gang.id.clone()));
        members.iter_mut().for_each(|member| member.seniority = seniority.clone());
        Self { members, gang: Some((gang, policy)), waiting_since }
    }
}

impl Planner {
    /// Only the checks on the pod's gang as a whole, such as whether enough members exist.
    pub(crate) fn check_gang(&self, member: &QueuedPod) -> Result<(), Failure> {
        let (run, mut nodes) = (self.cycle(member), Candidates::new(self.snapshot().nodes().clone()));
        run.gang_pre_filter(&mut CycleState::default(), &mut nodes).map_err(|rejected| match rejected {
            Rejected::Unschedulable { plugin, reason } => {
                let retry_on = vec![(Some(plugin), reason.retry_on)];
                Failure::unschedulable(run.diagnose(nodes, Some((plugin, reason))).to_string(), retry_on)
            }
            other => other.into(),
        })
    }

    /// The members that the unit still lacks, counting those that are reserved.
    pub(super) fn missing(&self, Unit { members, gang, .. }: &Unit) -> Headcount {
        let Some((gang, _)) = gang else {
            let unplaced = members.iter().filter(|member| self.snapshot().placed(&member.pod.uid).is_none());
            return Headcount { total: unplaced.count() as i64, ..Headcount::default() };
        };
        let now = members.first().and_then(|member| self.caches.gang_of(&member.pod));
        now.map_or_else(|| gang.missing.clone(), |gang| gang.missing)
    }

    /// What every member could evict counts as free, so that a gap does not rule out preemption.
    pub(super) fn resource_gap(&self, Unit { members, gang, .. }: &Unit) -> Option<Reason> {
        let (gang, _) = gang.as_ref()?;
        let evicts_below = |QueuedPod { pod, profile, .. }: &QueuedPod| {
            (!pod.spec.never_preempts && self.profiles[*profile].preemptor().is_some())
                .then_some(pod.priority())
        };
        let lowest = members.iter().map(evicts_below).min().flatten();
        self.caches.gangs()?.borrow().resource_gap(&gang.id, self.snapshot(), lowest)
    }

    pub(super) fn lineup(&self, unit: &Unit, nominated_first: bool) -> Lineup {
        let mut lineup = Lineup::default();
        for (position, member) in unit.members.iter().enumerate() {
            if self.snapshot().placed(&member.pod.uid).is_none() {
                let gang = unit.gang.as_ref().and_then(|_| self.caches.gang_of(&member.pod));
                let role = gang.map(|gang| gang.role).unwrap_or_default();
                if nominated_first && member.nominated.is_some() {
                    lineup.nominated.push_back((position, role.clone()));
                }
                lineup.supply.add(&role, 1);
                lineup.by_role.entry(role).or_default().insert(position);
            }
        }
        lineup
    }
}

impl Txn<'_> {
    /// The room that is kept for the unit is what this decision is about, so it counts as free.
    pub(super) fn take_nominations(&mut self, unit: &Unit) -> Vec<Nomination> {
        let of_gang = unit.gang.as_ref().map(|(gang, _)| self.snapshot().nominations().of_gang(&gang.id));
        let holders = of_gang.iter().flatten().chain(unit.members.iter().map(|member| &member.pod.uid));
        holders.filter_map(|uid| self.take_nomination(uid)).collect()
    }
}

/// The members that have yet to be tried, as positions in their unit.
#[derive(Default)]
pub(super) struct Lineup {
    /// Members whose room may be ready take it before a sibling can. Otherwise they would trade places at
    /// every attempt, and each trade would wake other pods.
    nominated: VecDeque<(usize, Symbol)>,
    by_role: BTreeMap<Symbol, BTreeSet<usize>>,
    supply: Headcount,
}

impl Lineup {
    /// A member to try on its nominated node alone, and its role. It stays in the lineup.
    pub(super) fn next_nominated(&mut self, missing: &Headcount) -> Option<(usize, Symbol)> {
        // A role that is short comes first, so a place in the total may be spoken for.
        let for_short_roles: i64 = missing.roles.iter().map(|(_, count)| count.max(&0)).sum();
        let mut rest = std::iter::from_fn(|| self.nominated.pop_front());
        rest.find(|(_, role)| missing.of(role) > 0 || missing.total > for_short_roles)
    }

    /// The first member that would bring the unit nearer its quorum, unless the quorum is met or out of
    /// reach. Roles that are short go first, so that others cannot use up their room.
    pub(super) fn next(&self, missing: &Headcount) -> Option<(usize, Symbol)> {
        let firsts = self.by_role.iter().filter_map(|(role, members)| Some((*members.first()?, role)));
        let (position, role) = firsts.min_by_key(|(position, role)| (missing.of(role) <= 0, *position))?;
        (!missing.is_met() && missing.is_met_by(&self.supply)).then(|| (position, role.clone()))
    }

    pub(super) fn remove(&mut self, position: usize, role: &Symbol) {
        self.by_role.entry(role.clone()).or_default().remove(&position);
        self.supply.add(role, -1);
    }
}
