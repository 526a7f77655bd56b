//! Finding places for a whole gang: one pass first, and a search only if that could have missed some.

use std::rc::Rc;

use super::backtrack::Searched;
use super::place::{Batch, Goal};
use super::room::steps_to_filter;
use super::{Failure, Txn, Unit};
use crate::framework::{Level, PodSet, TopologyRule};
use crate::model::{AffinityRole, Changes};

/// The search among free nodes gets this part of the budget. It runs far more often than one for victims.
const SHARE_OF_THE_BUDGET: i64 = 8;
const MOST_FAILURES: usize = 64;

/// A gang on its way to being placed, and what has stood in the way so far.
pub(super) struct Arrangement<'a> {
    pub unit: &'a Unit,
    pub goal: Goal,
    /// Whether members beyond the quorum are placed too, since they could not come close later.
    pub fills: bool,
    /// How many of the members the quorum can do without.
    pub spare: usize,
    pub obstacles: Obstacles,
}

/// Why a gang was not placed.
#[derive(Default)]
pub(super) struct Obstacles {
    /// Members that found no node.
    pub failures: Vec<(usize, Failure)>,
    /// The topology rule that could not be kept. It follows the gang's name.
    pub rule: Option<String>,
    /// Set if more was tried than one pass: the changes that could matter to that.
    pub retry_on: Option<Changes>,
    pub was_cut_short: bool,
    /// How many members the first pass placed.
    pub reached: usize,
}

impl Arrangement<'_> {
    pub(super) fn retry_on(&mut self) -> &mut Changes {
        self.obstacles.retry_on.get_or_insert(Changes::empty())
    }

    pub(super) fn note(&mut self, failures: Vec<(usize, Failure)>) {
        for (member, failure) in failures {
            let known = &mut self.obstacles.failures;
            if let Some(retry_on) = &mut self.obstacles.retry_on {
                failure.retry_on.iter().flatten().for_each(|(_, on)| *retry_on |= *on);
            }
            if known.len() < MOST_FAILURES
                || (!failure.is_refusal() && known.iter().all(|it| it.1.is_refusal()))
            {
                known.push((member, failure));
            }
        }
    }
}

impl Txn<'_> {
    /// Places the quorum, or nothing.
    pub(super) fn arrange(&mut self, unit: &Unit, goal: Goal) -> Result<(), Obstacles> {
        let everywhere = self.snapshot().nodes().clone();
        let share = if goal.takes_free_room() { SHARE_OF_THE_BUDGET } else { 1 };
        self.grant(self.budget / share + (4 * unit.members.len() * steps_to_filter(everywhere.len())) as i64);
        let spare = unit.members.len().saturating_sub(self.missing(unit).total.max(0) as usize);
        let mut it = Arrangement { unit, goal, fills: false, spare, obstacles: Obstacles::default() };
        let is_placed = match self.pod_set(unit) {
            Some(Ok(set)) => {
                it.fills = goal.takes_free_room();
                self.place_sets(&mut it, &set, &everywhere)
            }
            Some(Err(why)) => {
                (it.obstacles.rule, it.obstacles.retry_on) = (Some(why), Some(Changes::empty()));
                false
            }
            None => self.place_anywhere(&mut it, &Batch::whole(unit, goal, &everywhere)),
        };
        if is_placed { Ok(()) } else { Err(it.obstacles) }
    }

    fn pod_set(&self, Unit { members, gang, .. }: &Unit) -> Option<Result<PodSet, String>> {
        let (gang, _) = gang.as_ref().filter(|(gang, _)| gang.has_topology)?;
        let waiting: Vec<_> = members.iter().map(|member| &*member.pod).collect();
        Some(self.caches.gangs()?.borrow().pod_set(&gang.id, &waiting, self.snapshot()))
    }

    fn place_anywhere(&mut self, it: &mut Arrangement, batch: &Batch) -> bool {
        let start = self.savepoint();
        it.note(self.place(batch, |_, _| {}));
        if self.missing(it.unit).is_met() {
            return true;
        }
        if it.goal.takes_free_room() {
            self.place_the_rest(batch, &it.obstacles.failures);
        }
        it.obstacles.reached = self.placed_since(start).count();
        self.roll_back(start);
        let failures = &it.obstacles.failures;
        if failures.is_empty()
            || !failures.iter().all(|it| it.1.is_refusal())
            || self.one_pass_is_enough(batch)
        {
            return false;
        }
        if let Some(set) = self.together_by_affinity(batch) {
            let is_placed = self.place_sets(it, &set, batch.within);
            it.obstacles.rule = None;
            if is_placed {
                return true;
            }
        }
        it.goal.takes_free_room() && self.search_for(it, batch, self.steps_left)
    }

    /// After a pass has failed, places the other kinds of member, to tell how close the gang comes.
    pub(super) fn place_the_rest(&mut self, batch: &Batch, failures: &[(usize, Failure)]) {
        let unit = batch.unit;
        let is_untried =
            |member: &usize| failures.iter().all(|it| unit.kind_of(it.0) != unit.kind_of(*member));
        let members = batch.members.iter().copied().filter(is_untried).collect();
        self.place(&Batch { members, goal: Goal::Explain, is_last: false, ..*batch }, |_, _| {});
    }

    pub(super) fn search_for(&mut self, it: &mut Arrangement, batch: &Batch, steps: i64) -> bool {
        let outcome = self.backtrack(batch, steps, it.retry_on());
        it.obstacles.was_cut_short |= outcome == Searched::CutShort;
        outcome == Searched::Found
    }

    /// Members that all have required affinity to each other are as good as a gang with a hard rule.
    fn together_by_affinity(&self, Batch { unit, members, within, .. }: &Batch) -> Option<PodSet> {
        let (snapshot, pods) = (self.snapshot(), || unit.members.iter().map(|member| &member.pod));
        let terms = pods()
            .next()?
            .spec
            .rules
            .affinity_terms
            .iter()
            .filter(|term| term.role == AffinityRole::Required);
        let shared = terms.filter(|term| {
            pods().all(|pod| pod.spec.rules.affinity_terms.contains(term) && snapshot.is_in(pod, &term.pods))
        });
        let path: Vec<_> = shared.map(|term| term.topology_key.clone()).collect();
        let levels = (!path.is_empty()).then(|| Rc::from([Level::by_labels(snapshot, within, &path)]))?;
        let rule = TopologyRule { levels, required: Some((1, String::new())) };
        Some(PodSet { members: members.clone(), rule: Some(rule), ..PodSet::default() })
    }
}
