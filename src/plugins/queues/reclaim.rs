//! Who may be evicted for whom.
//!
//! A claimant ends within its share, and so is no victim in its turn. That is why nothing thrashes.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::amounts::Amounts;
use super::ledger::Ledger;
use super::order::weighted_past_use;
use super::tree::{Limit, ROOT};
use super::work::{Member, Work};
use crate::{Free, Moment, ReclaimRank, Standing, Symbol, Uid};

/// What has been taken from each queue, with its descendants.
type Taken = HashMap<usize, Amounts>;

/// Work that needs room.
pub(super) struct Claimant {
    queue: usize,
    wanted: Amounts,
    /// The resources that it is short of.
    lacks: Vec<Symbol>,
}

/// Pods that leave together.
struct Victim {
    queue: usize,
    size: Amounts,
    pods: Vec<Uid>,
}

impl Ledger {
    pub(super) fn standing_of(&self, pod: &Uid, now: Moment) -> Option<Standing> {
        let (member, work) = self.work_of(pod)?;
        let (position, wanted) = (work.queue?, work.wanted_with(member));
        let is_within_share = self.tree.queues[position].has_share_for(&wanted);
        let has_pods_leaving = || self.tree.queues[ROOT].usage.leaving.positive().next().is_some();
        let lowest = self.lines[position].running.last().map(|((Reverse(priority), ..), _)| *priority);
        Some(Standing {
            queue: self.tree.queues[position].name.clone(),
            is_within_share,
            past_use: weighted_past_use(&self.tree, position, now, self.half_life),
            may_evict: (is_within_share && self.reclaims && (self.may_have_borrowers || has_pods_leaving()))
                || lowest.is_some_and(|lowest| lowest < member.pod.priority()),
        })
    }

    pub(super) fn claimant(&self, pod: &Uid, free: Free) -> Option<Claimant> {
        let (member, work) = self.work_of(pod)?;
        let lacks = member
            .size
            .positive()
            .filter(|(name, amount)| free(name) < *amount)
            .map(|(name, _)| name.clone());
        Some(Claimant { queue: work.queue?, wanted: work.wanted_with(member), lacks: lacks.collect() })
    }

    fn has_a_claim_on(&self, claimant: &Claimant, queue: usize) -> bool {
        let mut own_levels = self.tree.path_apart_from(claimant.queue, queue);
        self.reclaims
            && queue != claimant.queue
            && self.tree.is_leaf(queue)
            && own_levels.all(|level| self.tree.queues[level].has_share_for(&claimant.wanted))
    }

    /// Whether a victim of this size may be taken once `taken` has been.
    fn can_spare(&self, claimant: &Claimant, queue: usize, size: &Amounts, taken: &Taken) -> bool {
        self.tree.path_apart_from(queue, claimant.queue).all(|level| {
            let (queue, gone) =
                (&self.tree.queues[level], |name: &Symbol| taken.get(&level).map_or(0, |it| it.get(name)));
            let keeps_its_guarantee = |name: &Symbol| {
                size.get(name) == 0
                    || queue.usage.used.get(name) - gone(name) - size.get(name) >= queue.guarantee.get(name)
            };
            claimant.lacks.iter().any(|name| queue.is_over(name, -gone(name)))
                && claimant.lacks.iter().all(keeps_its_guarantee)
        })
    }

    fn take(&self, queue: usize, size: &Amounts, times: i128, taken: &mut Taken) {
        self.tree.path(queue).for_each(|level| taken.entry(level).or_default().add(size, times));
    }

    /// By the victim's side of the fork in the tree, where it is compared with the claimant's.
    fn rank_of(&self, claimant: &Claimant, queue: usize) -> Option<ReclaimRank> {
        let branch = &self.tree.queues[self.tree.path_apart_from(queue, claimant.queue).last()?];
        let load = branch.load().max(self.tree.queues[queue].load());
        Some(ReclaimRank { priority: self.tree.queues[queue].terms.priority.into(), load: Reverse(load) })
    }

    fn is_reclaimable(&self, queue: usize, work: &Work) -> bool {
        // Volcano creates the root with `reclaimable: false`, and means nothing by it.
        work.shields == 0
            && self
                .tree
                .path(queue)
                .all(|level| level == ROOT || self.tree.queues[level].terms.is_reclaimable)
    }

    pub(super) fn rank_as_victim(&self, claimant: &Claimant, pod: &Uid) -> Option<ReclaimRank> {
        let (member, work) = self.work_of(pod)?;
        let queue = work.queue.filter(|queue| self.has_a_claim_on(claimant, *queue))?;
        let may_go = member.is_leaving()
            || (self.is_reclaimable(queue, work)
                && self.can_spare(claimant, queue, &member.size, &HashMap::default()));
        may_go.then(|| self.rank_of(claimant, queue))?
    }

    fn victim<'a>(&self, queue: usize, members: impl Iterator<Item = &'a Member> + Clone) -> Victim {
        Victim {
            queue,
            size: members.clone().flat_map(|it| it.size.iter()).collect(),
            pods: members.map(|it| it.pod.uid.clone()).collect(),
        }
    }

    /// Only the last victim may take a queue below its share, so the largest is taken last.
    pub(super) fn can_spare_all<'a>(
        &self,
        claimant: &Claimant,
        victims: impl Iterator<Item = Vec<&'a Uid>>,
    ) -> bool {
        let staying = |pods: Vec<&Uid>| {
            let queue = self.work_of(pods.first()?)?.1.queue.filter(|queue| *queue != claimant.queue)?;
            Some(self.victim(
                queue,
                pods.iter().filter_map(|pod| self.members.get(*pod)).filter(|it| !it.is_leaving()),
            ))
        };
        let mut victims: Vec<Victim> = victims.filter_map(staying).filter(|it| !it.pods.is_empty()).collect();
        victims.sort_by_cached_key(|victim| {
            claimant.lacks.iter().map(|name| victim.size.get(name)).collect::<Vec<_>>()
        });
        let mut taken = HashMap::default();
        victims.iter().all(|Victim { queue, size, .. }| {
            let can_spare = self.can_spare(claimant, *queue, size, &taken);
            self.take(*queue, size, 1, &mut taken);
            can_spare
        })
    }

    /// A work's pods that are leaving, or else each that its quorum can spare and then the rest together.
    fn parts_of(&self, queue: usize, work: &Work, are_leaving: bool) -> Vec<Victim> {
        let members = work.members.iter().filter_map(|pod| self.members.get(pod));
        let mut members: Vec<_> =
            members.filter(|it| it.is_placed && it.is_leaving() == are_leaving).collect();
        members.sort_by_key(|member| Reverse(member.arrival));
        let (single, quorum) = members.split_at(if are_leaving {
            members.len()
        } else {
            ((-work.missing()).max(0) as usize).min(members.len())
        });
        single
            .chunks(1)
            .chain([quorum])
            .filter(|it| !it.is_empty())
            .map(|pods| self.victim(queue, pods.iter().copied()))
            .collect()
    }

    /// Pods of other queues under the limit that are over their share, and then the queue's own of lower priority.
    pub(super) fn victims_under_limit(&self, pod: &Uid) -> Option<Vec<Uid>> {
        let (member, work) = self.work_of(pod)?;
        let (own, wanted) = (work.queue.filter(|_| work.is_eligible)?, work.wanted_with(member));
        let passed: Vec<_> = self.tree.passed_limits(own, &wanted).collect();
        let claimant = Claimant {
            queue: own,
            wanted: wanted.clone(),
            lacks: passed.iter().map(|it| it.1.clone()).collect(),
        };
        let is_under = |queue: usize, level: usize| self.tree.path(queue).any(|it| it == level);
        let shares_a_limit = passed.iter().any(|it| it.0 != own);
        let others = (0..if shares_a_limit { self.lines.len() } else { 0 })
            .filter(|queue| passed.iter().any(|it| is_under(*queue, it.0)));
        let mut queues: Vec<usize> = others.filter(|queue| self.has_a_claim_on(&claimant, *queue)).collect();
        queues.sort_by_cached_key(|queue| self.rank_of(&claimant, *queue));
        queues.push(own);

        let is_short = |(level, name, used, limit): &(usize, &Symbol, i128, Limit), taken: &Taken| {
            used + wanted.get(name) - taken.get(level).map_or(0, |it| it.get(name)) > limit.amount
        };
        let is_enough = |taken: &Taken| !passed.iter().any(|it| is_short(it, taken));
        let (mut victims, mut taken, mut reclaimed) = (Vec::new(), HashMap::default(), HashMap::default());
        for (are_leaving, queue) in
            [true, false].into_iter().flat_map(|it| queues.iter().map(move |queue| (it, *queue)))
        {
            let lowest_first = self.lines[queue].running.iter().rev();
            let outranked = lowest_first
                .take_while(|((priority, ..), _)| queue != own || priority.0 < member.pod.priority());
            let works = outranked
                .filter(|(_, id)| Some(id) != member.work.as_ref())
                .filter_map(|(_, id)| self.works.get(id));
            for victim in works
                .filter(|work| are_leaving || queue == own || self.is_reclaimable(queue, work))
                .flat_map(|work| self.parts_of(queue, work, are_leaving))
            {
                let helps = passed
                    .iter()
                    .any(|it| is_short(it, &taken) && is_under(queue, it.0) && victim.size.get(it.1) > 0);
                if helps && (are_leaving || self.can_spare(&claimant, queue, &victim.size, &reclaimed)) {
                    self.take(queue, &victim.size, 1, &mut taken);
                    self.take(queue, &victim.size, (!are_leaving).into(), &mut reclaimed);
                    victims.push(victim);
                }
                if is_enough(&taken) {
                    return Some(self.without_the_needless(victims, taken, is_enough));
                }
            }
        }
        None
    }

    /// A large victim may have made earlier ones needless, but not those of its own gang.
    fn without_the_needless(
        &self,
        mut victims: Vec<Victim>,
        mut taken: Taken,
        is_enough: impl Fn(&Taken) -> bool,
    ) -> Vec<Uid> {
        let work = |victim: &Victim| self.members.get(victim.pods.first()?)?.work.as_ref();
        let mut needed: Vec<Victim> = Vec::new();
        while let Some(victim) = victims.pop() {
            self.take(victim.queue, &victim.size, -1, &mut taken);
            if !is_enough(&taken)
                || needed.last().is_some_and(|next| next.pods.len() > 1 && work(next) == work(&victim))
            {
                self.take(victim.queue, &victim.size, 1, &mut taken);
                needed.push(victim);
            }
        }
        needed.into_iter().flat_map(|victim| victim.pods).collect()
    }
}
