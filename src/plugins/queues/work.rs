//! A lone pod or a gang, and what its pods come to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use compact_str::CompactString;

use super::amounts::Amounts;
use super::tree::Usage;
use crate::{GangId, GangTerms, Moment, PODS, Pod, Symbol, Uid};

pub(super) const QUEUE_NAME: &str = "scheduling.volcano.sh/queue-name";
const PREEMPTABLE: &str = "volcano.sh/preemptable";
/// That of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum WorkId {
    Pod(Uid),
    Gang(GangId),
}

/// The order within a queue: by priority, then by age, then as the watch showed them.
pub(super) type Place = (Reverse<i32>, Option<Moment>, u64);

/// An unfinished pod.
pub(super) struct Member {
    pub pod: Arc<Pod>,
    /// `None` if it cannot be in a queue.
    pub work: Option<WorkId>,
    pub arrival: u64,
    /// Its requests, its devices, and one of `pods`.
    pub size: Amounts,
    pub is_placed: bool,
    pub is_nominated: bool,
    pub is_evicting: bool,
}

pub(super) fn requests_of(pod: &Pod) -> Amounts {
    pod.spec.requests.iter().chain([(&*PODS, 1)]).collect()
}

pub(super) fn queue_named_by(pod: &Pod) -> Option<&str> {
    [QUEUE_NAME, "volcano.sh/queue-name"]
        .into_iter()
        .filter_map(|key| pod.annotation(key))
        .find(|name| !name.is_empty())
}

impl Member {
    pub(super) fn is_leaving(&self) -> bool {
        self.is_placed && (self.pod.terminating || self.is_evicting)
    }

    /// A bound pod that the planner has lifted off its node does not wait.
    pub(super) fn is_waiting(&self) -> bool {
        let Pod { node_name, terminating, spec, .. } = &*self.pod;
        !self.is_placed
            && !self.is_nominated
            && !self.is_evicting
            && node_name.is_none()
            && !terminating
            && !spec.gated
    }

    pub(super) fn is_used(&self) -> bool {
        (self.is_placed || self.is_nominated) && !self.is_leaving()
    }

    fn is_shielded(&self) -> bool {
        let said = [self.pod.annotation(PREEMPTABLE), self.pod.label(PREEMPTABLE)];
        self.pod.namespace() == "kube-system"
            || self.pod.priority() >= CRITICAL_PRIORITY
            || said.into_iter().flatten().any(|it| it.eq_ignore_ascii_case("false"))
    }
}

#[derive(Default)]
pub(super) struct Work {
    /// The queue that it names, and where in the tree that is, if anywhere.
    pub queue_name: Option<Symbol>,
    pub queue: Option<usize>,
    pub terms: Option<GangTerms>,
    pub place: Option<Place>,
    pub members: BTreeSet<Uid>,
    /// The queues that members name, by the member's name.
    pub named: BTreeMap<(CompactString, Uid), Symbol>,
    /// By arrival.
    pub waiting: BTreeMap<u64, Uid>,
    pub usage: Usage,
    /// How many members count as used.
    pub started: i64,
    /// How many may not be reclaimed.
    pub shields: i64,
    /// Of each resource, the least that a member has asked for.
    smallest: Option<Amounts>,
    /// Whether it could start if there were room, and so counts as demand.
    pub is_eligible: bool,
}

impl Work {
    pub(super) fn count(&mut self, member: &Member, sign: i128) {
        let (usage, size) = (&mut self.usage, &member.size);
        usage.used.add(size, sign * i128::from(member.is_used()));
        usage.leaving.add(size, sign * i128::from(member.is_leaving()));
        usage.waiting.add(size, sign * i128::from(member.is_waiting()));
        usage.bound.add(size, sign * i128::from(member.pod.node_name.is_some()));
        self.started += sign as i64 * i64::from(member.is_used());
        match member.is_waiting() {
            true if sign > 0 => drop(self.waiting.insert(member.arrival, member.pod.uid.clone())),
            true => drop(self.waiting.remove(&member.arrival)),
            false => {}
        }
        usage.waiting_pods = self.waiting.len() as i64;
    }

    pub(super) fn join(&mut self, member: &Member) {
        let (pod, place) =
            (&member.pod, (Reverse(member.pod.priority()), member.pod.created, member.arrival));
        self.place = Some(self.place.map_or(place, |first| first.min(place)));
        self.members.insert(pod.uid.clone());
        self.named.extend(
            queue_named_by(pod).map(|queue| ((pod.name.clone(), pod.uid.clone()), Symbol::new(queue))),
        );
        self.shields += i64::from(member.is_shielded());
        let least = |smallest: Amounts| {
            smallest.iter().map(|(name, amount)| (name, amount.min(member.size.get(name)))).collect()
        };
        self.smallest = Some(self.smallest.take().map_or_else(|| member.size.clone(), least));
        self.count(member, 1);
    }

    pub(super) fn leave(&mut self, member: &Member) {
        self.members.remove(&member.pod.uid);
        self.named.remove(&(member.pod.name.clone(), member.pod.uid.clone()));
        self.shields -= i64::from(member.is_shielded());
        self.count(member, -1);
        if self.members.is_empty() {
            (self.place, self.smallest) = (None, None);
        }
    }

    /// The members that it lacks. It is negative if it has some to spare.
    pub(super) fn missing(&self) -> i64 {
        self.terms.as_ref().map_or(1, |terms| terms.quorum) - self.started
    }

    /// Some members have started, but too few.
    pub(super) fn is_broken(&self) -> bool {
        self.started > 0 && self.missing() > 0
    }

    /// What has to fit for this member to start. If the quorum has a choice of members, it is a lower bound.
    pub(super) fn wanted_with(&self, member: &Member) -> Amounts {
        let (missing, mut wanted) = (self.missing().max(1), Amounts::default());
        if missing >= self.usage.waiting_pods && member.is_waiting() {
            return self.usage.waiting.clone();
        }
        wanted.add(&member.size, member.is_waiting().into());
        self.smallest.iter().for_each(|size| {
            wanted.add(size, (missing - i64::from(member.is_waiting())).min(self.usage.waiting_pods).into())
        });
        wanted
    }

    /// The part of its `minResources` that its members do not use yet.
    pub(super) fn unused(&self) -> Amounts {
        let needs = self.terms.iter().flat_map(|terms| &terms.min_resources);
        needs.map(|(name, need)| (name, (i128::from(*need) - self.usage.used.get(name)).max(0))).collect()
    }

    pub(super) fn add_demand_to(&self, sum: &mut Amounts, sign: i128) {
        match self.is_eligible {
            true if self.members.is_empty() => sum.add(&self.unused(), sign),
            true => sum.add(&self.usage.waiting, sign),
            false => {}
        }
    }
}
