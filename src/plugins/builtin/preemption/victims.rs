//! Who would have to leave for a pod to fit on one node, and what that would cost.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::budgets::Budgets;
use crate::framework::{Cost, DisruptionMode, DryRun, Gang, Proposal, Reason, ReclaimRank, Victims};
use crate::model::{Changes, GangId, Moment, NodeId, Pod, Symbol, Uid};

const MOST_GANGS_RECONSIDERED: usize = 4;

/// What evicting a pod would harm.
#[derive(Clone, Default)]
struct Harm {
    is_leaving_anyway: bool,
    breaks_budget: bool,
    breaks_gang: bool,
    takes_along: Option<GangId>,
    /// Set if it is of another queue than the preemptor's.
    reclaim: Option<ReclaimRank>,
}

fn started(pod: &Pod) -> Moment {
    pod.started.unwrap_or(Moment::NEVER)
}

/// One pod's search. The cluster stays as it is meanwhile.
pub(super) struct Finder<'a> {
    pub dry_run: &'a mut dyn DryRun,
    budgets: &'a RefCell<Budgets>,
    own_gang: Option<GangId>,
    own_queue: Option<Symbol>,
    /// Each gang's placed members. `None` if the pod does not outrank them all.
    members: HashMap<GangId, Option<Rc<[Arc<Pod>]>>>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(dry_run: &'a mut dyn DryRun, budgets: &'a RefCell<Budgets>) -> Self {
        let own_gang = dry_run.caches().gang_id_of(dry_run.pod());
        let own_queue = dry_run.caches().queue_of(dry_run.pod());
        Self { dry_run, budgets, own_gang, own_queue, members: HashMap::default() }
    }

    /// The fewest and least important pods whose eviction lets the pod fit, or why none would.
    pub(super) fn on_node(&mut self, node: NodeId) -> Result<Victims, Vec<Reason>> {
        let (dry_run, own_gang) = (&*self.dry_run, self.own_gang.as_ref());
        let if_fair_game = |pod: &Arc<Pod>| {
            let reclaim = match self.is_by_priority(pod) {
                true => (pod.priority() < dry_run.pod().priority()).then_some(None)?,
                false => Some(self.reclaim_rank(node, pod)?),
            };
            let is_a_sibling =
                own_gang.is_some_and(|own| dry_run.caches().gang_id_of(pod).as_ref() == Some(own));
            (!is_a_sibling).then(|| (Arc::clone(pod), Harm { reclaim, ..Harm::default() }))
        };
        let mut assessed: Vec<_> = dry_run.snapshot().shared_pods_on(node).filter_map(if_fair_game).collect();
        self.assess(&mut assessed);
        // A gang that cannot go whole has to keep its quorum.
        assessed.retain(|(_, harm)| {
            let is_safe = |gang: &GangId| !harm.breaks_gang || self.members_of(gang).is_some();
            harm.takes_along.as_ref().is_none_or(is_safe)
        });
        if assessed.is_empty() {
            return Err(vec![none_found()]);
        }

        assessed.sort_by_key(|(pod, harm)| harm.rank(pod));
        if assessed.iter().all(|(_, harm)| harm.reclaim.is_none()) {
            return self.cheapest_of(node, assessed);
        }
        let best = self.cheapest_of(node, assessed.clone())?;
        if self.may_reclaim(node, &best) {
            return Ok(best);
        }
        // Together they would take too much from some queue. So only those count that it can spare in turn.
        let mut spared: Vec<(Arc<Pod>, Harm)> = Vec::new();
        for candidate in assessed.into_iter().rev() {
            spared.insert(0, candidate);
            self.dry_run.spend(spared.len());
            let all = self.with_their_gangs(spared.iter().map(|(pod, _)| Arc::clone(pod)).collect(), 0)?;
            if !self.may_reclaim(node, &all) {
                spared.remove(0);
            }
        }
        self.cheapest_of(node, spared).map_err(|_| vec![none_found()])
    }

    /// Whether priority decides, as it does for a preemptor in no queue and within its own.
    fn is_by_priority(&self, victim: &Pod) -> bool {
        self.own_queue.is_none() || self.dry_run.caches().queue_of(victim) == self.own_queue
    }

    fn reclaim_rank(&self, node: NodeId, victim: &Pod) -> Option<ReclaimRank> {
        let queueing = self.dry_run.caches().queueing()?;
        queueing
            .borrow()
            .reclaim_rank(self.dry_run.pod(), victim, &|resource| self.dry_run.free(node, resource))
    }

    fn may_reclaim(&self, node: NodeId, Victims { pods, gangs, .. }: &Victims) -> bool {
        let Some(queueing) = self.dry_run.caches().queueing().filter(|_| self.own_queue.is_some()) else {
            return true;
        };
        let mut together: Vec<Vec<Arc<Pod>>> = vec![Vec::new(); gangs.len()];
        for pod in pods {
            let gang = self.dry_run.caches().gang_id_of(pod);
            match gangs.iter().position(|whole| Some(whole) == gang.as_ref()) {
                Some(position) => together[position].push(Arc::clone(pod)),
                None => together.push(vec![Arc::clone(pod)]),
            }
        }
        queueing
            .borrow()
            .may_reclaim(self.dry_run.pod(), &together, &|resource| self.dry_run.free(node, resource))
    }

    /// Those that come first get the first chance to stay.
    fn cheapest_of(
        &mut self,
        node: NodeId,
        mut assessed: Vec<(Arc<Pod>, Harm)>,
    ) -> Result<Victims, Vec<Reason>> {
        let mut best = self.least_of(node, &assessed)?;
        // The members of a gang that goes anyway may leave enough room for other victims to stay.
        for gang in best.gangs.clone().iter().take(MOST_GANGS_RECONSIDERED) {
            let is_member = |pod: &Pod| self.dry_run.caches().gang_id_of(pod).as_ref() == Some(gang);
            if !best.pods.iter().all(|pod| is_member(pod)) {
                assessed.sort_by_cached_key(|(pod, _)| is_member(pod));
                best = self
                    .least_of(node, &assessed)
                    .ok()
                    .filter(|other| other.cost < best.cost)
                    .unwrap_or(best);
            }
        }
        Ok(best)
    }

    fn least_of(&mut self, node: NodeId, assessed: &[(Arc<Pod>, Harm)]) -> Result<Victims, Vec<Reason>> {
        let removable: Vec<_> = assessed.iter().map(|(pod, _)| Arc::clone(pod)).collect();
        let must_go = self.dry_run.victims_on(node, &removable)?;
        let pods: Vec<_> = must_go.iter().map(|position| Arc::clone(&removable[*position])).collect();
        let budgets_broken = must_go.iter().filter(|it| assessed[**it].1.breaks_budget).count();
        let mut victims = self.with_their_gangs(pods, budgets_broken)?;
        let staying = must_go
            .iter()
            .map(|it| &assessed[*it].1)
            .filter(|harm| self.own_queue.is_some() && !harm.is_leaving_anyway);
        victims.cost.reclaim = staying.map(|harm| harm.reclaim.unwrap_or(ReclaimRank::LAST)).max();
        // For a reclaim, priority counts before gangs. A gang then loses by its number of victims.
        victims.cost.gangs_broken *=
            usize::from(victims.cost.reclaim.is_none_or(|rank| rank == ReclaimRank::LAST));
        Ok(victims)
    }

    /// `None` if the node has changed so that evicting no longer helps.
    pub(super) fn as_proposed(&mut self, proposal: &Proposal) -> Option<Victims> {
        self.on_node(proposal.node).ok()?;
        let pods = self
            .dry_run
            .snapshot()
            .shared_pods_on(proposal.node)
            .filter(|pod| proposal.victims.contains(&pod.uid));
        self.with_their_gangs(pods.cloned().collect(), proposal.budgets_broken).ok()
    }

    fn with_their_gangs(
        &mut self,
        mut pods: Vec<Arc<Pod>>,
        mut budgets_broken: usize,
    ) -> Result<Victims, Vec<Reason>> {
        let (mut losses, mut broken, mut gangs) = (Losses::default(), Vec::new(), Vec::new());
        for pod in pods.iter().filter(|pod| !self.dry_run.snapshot().is_evicting(pod)) {
            if let Some((gang, breaks_it, takes_it)) = losses.add(self.dry_run, pod) {
                broken.extend((breaks_it && !broken.contains(&gang)).then(|| gang.clone()));
                gangs.extend((takes_it && !gangs.contains(&gang)).then_some(gang));
            }
        }
        gangs.retain(|gang| self.members_of(gang).is_some());
        let on_the_node = pods.len();
        for members in gangs.iter().filter_map(|gang| self.members.get(gang)?.clone()) {
            let others = members.iter().filter(|it| pods[..on_the_node].iter().all(|pod| pod.uid != it.uid));
            pods.extend(others.cloned().collect::<Vec<_>>());
        }
        if pods.len() > on_the_node {
            self.dry_run.spend(pods.len());
            budgets_broken =
                budgets_broken.max(self.over_budget(pods.iter()).into_iter().filter(|it| *it).count());
        }
        let cost_of = |pod: &Arc<Pod>| Cost {
            top_priority: Some(pod.priority()),
            priority_sum: i64::from(pod.priority()) - i64::from(i32::MIN),
            victims: 1,
            earliest_start: Reverse(started(pod)),
            ..Cost::default()
        };
        let cost = pods.iter().map(cost_of).reduce(Cost::plus).ok_or_else(|| vec![none_found()])?;
        Ok(Victims { pods, gangs, cost: Cost { budgets_broken, gangs_broken: broken.len(), ..cost } })
    }

    fn members_of(&mut self, gang: &GangId) -> Option<Rc<[Arc<Pod>]>> {
        let (dry_run, own_queue) = (&*self.dry_run, &self.own_queue);
        let may_go = |pod: &Pod| {
            pod.priority() < dry_run.pod().priority()
                || (own_queue.is_some() && dry_run.caches().queue_of(pod) != *own_queue)
        };
        let find = || {
            let uids = dry_run.caches().gangs()?.borrow().placed(gang);
            let pods = uids.iter().filter_map(|uid| Some(&dry_run.snapshot().placed(uid)?.pod));
            pods.map(|pod| may_go(pod).then(|| Arc::clone(pod))).collect()
        };
        self.members.entry(gang.clone()).or_insert_with(find).clone()
    }

    /// For each pod, whether it would break a budget once those before it are gone.
    fn over_budget<'p>(&self, pods: impl Iterator<Item = &'p Arc<Pod>>) -> Vec<bool> {
        let (budgets, mut allowances) = (self.budgets.borrow(), SmallVec::<[(Uid, i64); 2]>::new());
        let breaks_one = |pod: &Arc<Pod>| {
            let mut breaks_one = false;
            for budget in budgets.covering(pod).filter(|_| !self.dry_run.snapshot().is_evicting(pod)) {
                let at = allowances.iter().position(|(uid, _)| *uid == budget.id.uid).unwrap_or_else(|| {
                    allowances.push((budget.id.uid.clone(), budgets.allowance(budget)));
                    allowances.len() - 1
                });
                allowances[at].1 = allowances[at].1.saturating_sub(1);
                breaks_one |= allowances[at].1 < 0;
            }
            breaks_one
        };
        pods.map(breaks_one).collect()
    }

    /// Sorts the pods from the most important to the least, and notes the harm to budgets and gangs.
    fn assess(&self, assessed: &mut [(Arc<Pod>, Harm)]) {
        assessed.sort_by(|(left, _), (right, _)| {
            let importance = |pod: &Pod| (Reverse(pod.priority()), started(pod));
            importance(left).cmp(&importance(right)).then_with(|| left.uid.cmp(&right.uid))
        });
        let over_budget = self.over_budget(assessed.iter().map(|(pod, _)| pod));
        for ((pod, harm), breaks_budget) in assessed.iter_mut().zip(over_budget) {
            (harm.is_leaving_anyway, harm.breaks_budget) =
                (self.dry_run.snapshot().is_evicting(pod), breaks_budget);
        }
        // The members that a gang can spare are its least important.
        let mut losses = Losses::default();
        for (pod, harm) in assessed.iter_mut().rev().filter(|(_, harm)| !harm.is_leaving_anyway) {
            if let Some((gang, breaks_it, takes_it)) = losses.add(self.dry_run, pod) {
                (harm.breaks_gang, harm.takes_along) = (breaks_it, takes_it.then_some(gang));
            }
        }
    }
}

impl Harm {
    /// The lowest get the first chance to stay.
    fn rank(&self, pod: &Pod) -> impl Ord + use<> {
        let (queue, priority) = (self.reclaim.map(Reverse), self.reclaim.map(|_| Reverse(pod.priority())));
        (
            self.is_leaving_anyway,
            queue,
            !self.breaks_budget,
            priority,
            !self.breaks_gang,
            self.takes_along.is_none(),
        )
    }
}

/// Some gangs, less the members that they could spare so far.
#[derive(Default)]
struct Losses(Vec<Gang>);

impl Losses {
    /// The pod's gang, whether this loss would break it, and whether its other members would have to go.
    fn add(&mut self, dry_run: &dyn DryRun, pod: &Pod) -> Option<(GangId, bool, bool)> {
        let mut gang = dry_run.caches().gang_of(pod)?;
        if let Some(at) = self.0.iter().position(|known| known.id == gang.id) {
            gang.missing = self.0.swap_remove(at).missing;
        }
        let (id, is_needed) = (gang.id.clone(), gang.needs_member() || !gang.missing.is_met());
        let takes_it = match gang.disruption {
            DisruptionMode::Single => false,
            DisruptionMode::Quorum => is_needed,
            DisruptionMode::All => true,
        };
        // One that is short already has nothing to lose.
        let breaks_it = (is_needed || takes_it) && gang.missing.is_met();
        if !is_needed {
            gang.lose_member();
        }
        self.0.push(gang);
        Some((id, breaks_it, takes_it))
    }
}

pub(super) fn none_found() -> Reason {
    Reason::new("No preemption victims found for incoming pod", Changes::empty())
}
