//! What is placed in one decision: a lone pod, or the waiting members of a gang.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::room::is_one_to_a_node;
use super::{Failure, Planner, Txn};
use crate::cache::{Bid, Nomination, Seniority};
use crate::framework::{Candidates, CycleState, Gang, GangPolicy, Reason, Rejected};
use crate::model::{AffinityRole, Headcount, Moment, PODS, Pod, PodQuery, PodSpec, Shared, Symbol};

/// With more rules than this in a gang, members are alike only if their labels are.
const MOST_QUERIES: usize = 16;

/// A pod as it was taken off the queue.
#[derive(Clone)]
pub(crate) struct QueuedPod {
    pub pod: Arc<Pod>,
    pub profile: usize,
    pub first_queued: Moment,
    pub seniority: Seniority,
    pub bid: Bid,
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
    /// Parallel to `members`, and empty for a lone pod.
    traits: Vec<Traits>,
    pub(super) waiting_since: Moment,
}

struct Traits {
    role: Symbol,
    /// Members that no filter can tell apart share one. They are numbered in the order of `constraint`.
    kind: usize,
    constraint: Constraint,
}

/// The lowest goes first: by priority, then partners before those that need them, then by how little room there is.
type Constraint = (Reverse<i32>, bool, i64);

impl Unit {
    pub(crate) fn alone(pod: QueuedPod) -> Self {
        Self { waiting_since: pod.seniority.0, members: vec![pod], gang: None, traits: Vec::new() }
    }

    pub(super) fn role_of(&self, member: usize) -> Symbol {
        self.traits.get(member).map(|it| it.role.clone()).unwrap_or_default()
    }

    pub(super) fn constraint_order(&self, member: usize) -> Option<Constraint> {
        self.traits.get(member).map(|it| it.constraint)
    }

    pub(super) fn kind_of(&self, member: usize) -> usize {
        self.traits.get(member).map_or(0, |it| it.kind)
    }

    /// The members that no filter can tell apart, with the most constrained first.
    pub(super) fn by_kind(&self, members: &[usize]) -> Vec<Vec<usize>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        members.iter().for_each(|member| all.entry(self.kind_of(*member)).or_default().push(*member));
        all.into_values().collect()
    }
}

/// The pods that a pod's hard rules are about.
fn queries(spec: &PodSpec) -> impl Iterator<Item = &Shared<PodQuery>> {
    let terms =
        spec.rules.affinity_terms.iter().filter(|term| !matches!(term.role, AffinityRole::Preferred(_)));
    terms.map(|term| &term.pods).chain(spec.rules.spread.iter().filter(|it| it.rule.hard).map(|it| &it.pods))
}

impl Planner {
    /// It matters only while room is kept for some pod.
    pub(crate) fn bid_of(&self, profile: usize, pod: &Pod, waiting_since: Moment) -> Bid {
        if self.snapshot().nominations().is_empty() {
            return Bid::default();
        }
        let (now, hold_after) =
            (self.now(), self.profiles[profile].gang_policy().and_then(|(_, policy)| policy.hold_after));
        let is_overdue = hold_after.is_some_and(|after| waiting_since + after <= now);
        Bid { standing: self.standing(pod), ends_by: pod.ends_by(now), is_overdue }
    }

    pub(crate) fn unit_of(&self, gang: Gang, policy: GangPolicy, mut members: Vec<QueuedPod>) -> Unit {
        let waiting_since = members.iter().map(|member| member.seniority.0).min().unwrap_or_default();
        // No hold may keep a half-bound gang from finishing: it could be waiting for that very gang to end.
        let seniority =
            Seniority(if gang.is_broken { Moment::default() } else { waiting_since }, Some(gang.id.clone()));
        let ends_by = members
            .iter()
            .map(|member| member.bid.ends_by.unwrap_or(Moment::NEVER))
            .max()
            .filter(|it| *it != Moment::NEVER);
        members
            .iter_mut()
            .for_each(|member| (member.seniority, member.bid.ends_by) = (seniority.clone(), ends_by));
        let is_mixed = members.windows(2).any(|pair| pair[0].pod.spec != pair[1].pod.spec);
        let mut rooms = HashMap::default();
        let constraint = |member: QueuedPod| {
            let pod = &member.pod;
            let needs_others =
                pod.spec.rules.required_partners.as_ref().is_some_and(|it| !self.snapshot().is_in(pod, it));
            let room =
                is_mixed.then(|| *rooms.entry(pod.spec.clone()).or_insert_with(|| self.room_if_empty(pod)));
            ((Reverse(pod.priority()), needs_others, room.unwrap_or(0)), member)
        };
        let mut members: Vec<(Constraint, _)> = members.into_iter().map(constraint).collect();
        members.sort_by_key(|(constraint, _)| *constraint);

        let (mut asked, mut kinds) = (Vec::new(), HashMap::default());
        for query in members.iter().flat_map(|(_, member)| queries(&member.pod.spec)) {
            asked.extend((asked.len() <= MOST_QUERIES && !asked.contains(query)).then(|| query.clone()));
        }
        let describe = |(constraint, member): (Constraint, QueuedPod)| {
            let (pod, next) = (&member.pod, kinds.len());
            let role = self.caches.gang_of(pod).map(|it| it.role).unwrap_or_default();
            // Labels that differ, as an index does, matter only if the gang's rules read them.
            let matched: Vec<bool> = asked.iter().map(|query| self.snapshot().is_in(pod, query)).collect();
            let labels = (asked.len() > MOST_QUERIES).then(|| pod.labels.clone());
            let volumes = pod.volumes.clone();
            // An extender answers for each pod by itself.
            let own = self.cycle(&member).consulted().next().map(|_| pod.uid.clone());
            let kind =
                *kinds.entry((pod.spec.clone(), volumes, role.clone(), matched, labels, own)).or_insert(next);
            (member, Traits { role, kind, constraint })
        };
        let mut all: Vec<_> = members.into_iter().map(describe).collect();
        all.sort_by_key(|(member, _)| member.nominated.is_none());
        let (members, traits) = all.into_iter().unzip();
        Unit { members, gang: Some((gang, policy)), traits, waiting_since }
    }

    /// How many such pods the cluster could take at most.
    fn room_if_empty(&self, pod: &Pod) -> i64 {
        let snapshot = self.snapshot();
        let nodes =
            snapshot.wanted_by(snapshot.nodes().clone().without(&snapshot.repelling(&pod.spec)), &pod.spec);
        let needs =
            pod.spec.requests.iter().filter(|(name, _)| !snapshot.is_supplied(name)).chain([(&*PODS, 1)]);
        let room = needs.map(|(resource, amount)| snapshot.totals(&nodes, resource).0 / i128::from(amount));
        let room =
            room.chain(snapshot.supplied_requests(pod).into_iter().filter_map(|(resource, amount)| {
                let amounts = snapshot.supplied_amounts(&resource)?;
                Some(nodes.iter().map(|node| i128::from(amounts.on(node).0 / amount.max(1))).sum())
            }));
        let most = if is_one_to_a_node(pod, snapshot) { nodes.len() as i64 } else { i64::MAX };
        room.min().and_then(|room| room.try_into().ok()).unwrap_or(most).min(most)
    }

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

    /// The members that the gang still lacks, counting those that are reserved.
    pub(super) fn missing(&self, Unit { members, gang, .. }: &Unit) -> Headcount {
        let Some((gang, _)) = gang else { return Headcount::default() };
        let now = members.first().and_then(|member| self.caches.gang_of(&member.pod));
        let mut missing = now.map_or_else(|| gang.missing.clone(), |gang| gang.missing);
        // Members that come after the quorum have got somewhere once one more is placed.
        missing.total += if gang.missing.is_met() { 1 - gang.missing.total } else { 0 };
        missing
    }

    /// What every member could evict counts as free, so that a gap does not rule out preemption.
    pub(super) fn resource_gap(&self, Unit { members, gang, .. }: &Unit) -> Option<Reason> {
        let (gang, _) = gang.as_ref().filter(|(gang, _)| !gang.missing.is_met())?;
        let evicts_below = |QueuedPod { pod, profile, .. }: &QueuedPod| {
            (!pod.spec.never_preempts
                && !gang.never_preempts
                && self.profiles[*profile].preemptor().is_some())
            .then(|| {
                if self.standing(pod).is_some_and(|it| it.may_evict && it.is_within_share) {
                    i32::MAX
                } else {
                    pod.priority()
                }
            })
        };
        let lowest = members.iter().map(evicts_below).min().flatten();
        self.caches.gangs()?.borrow().resource_gap(&gang.id, self.snapshot(), lowest)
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
