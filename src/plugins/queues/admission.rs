//! Whether a queue lets work start.

use super::amounts::Amounts;
use super::ledger::Ledger;
use super::tree::Limit;
use super::work::{Member, Work, WorkId};
use crate::{Changes, GangId, QueueRefusal, Reason, Symbol, format_amount};

pub(super) fn refusal(message: String) -> QueueRefusal {
    QueueRefusal { reason: Reason::new(message, Changes::empty()), needs_nodes: false, is_a_limit: false }
}

impl Ledger {
    pub(super) fn check(&self, member: &Member, work: &Work) -> Result<(), QueueRefusal> {
        let Some(name) = &work.queue_name else { return Ok(()) };
        let Some(queue) = work.queue else {
            return Err(refusal(
                self.tree.defects.get(name).cloned().unwrap_or_else(|| format!("Queue {name} not found")),
            ));
        };
        self.why_closed(queue, work).map(refusal).map_or(Ok(()), Err)?;
        let first = self.lines[queue].waiting.first().filter(|_| self.tree.queues[queue].terms.is_fifo);
        if let Some((_, first)) =
            first.filter(|(place, _)| Some(*place) < work.place && work.is_eligible && !work.is_broken())
        {
            return Err(refusal(format!(
                "{} is first in, first out, and {} is ahead",
                self.tree.queues[queue].title,
                self.title_of(first)
            )));
        }
        let wanted = work.wanted_with(member);
        self.tree
            .passed_limits(queue, &wanted)
            .next()
            .map_or(Ok(()), |passed| Err(self.at_its_limit(passed, &wanted)))
    }

    /// For a member that is placed already. This is the check that no gang of mixed sizes can get past.
    pub(super) fn check_placed(&self, member: &Member, queue: usize) -> Result<(), QueueRefusal> {
        let mut passed =
            self.tree.passed_limits(queue, &member.size).filter(|(_, _, taken, limit)| *taken > limit.amount);
        passed.next().map_or(Ok(()), |(level, resource, taken, limit)| {
            Err(self.at_its_limit((level, resource, taken - member.size.get(resource), limit), &member.size))
        })
    }

    fn at_its_limit(
        &self,
        (level, resource, taken, limit): (usize, &Symbol, i128, Limit),
        wanted: &Amounts,
    ) -> QueueRefusal {
        let [taken, wanted, most] =
            [taken, wanted.get(resource), limit.amount].map(|it| format_amount(resource, it));
        let why = if limit.grows_with_nodes { ", as the rest is guaranteed to other queues" } else { "" };
        let message = format!(
            "{} is at its limit: {resource} {taken} used + {wanted} wanted > {most}{why}",
            self.tree.queues[level].title
        );
        QueueRefusal { needs_nodes: limit.grows_with_nodes, is_a_limit: true, ..refusal(message) }
    }

    pub(super) fn title_of(&self, id: &WorkId) -> String {
        match id {
            WorkId::Gang(gang) => gang.to_string(),
            WorkId::Pod(pod) => self.members.get(pod).map(|it| format!("pod {}", it.pod)).unwrap_or_default(),
        }
    }

    /// Counts the group's unused `minResources` against its queue for this round of admissions.
    pub(super) fn promise(&mut self, gang: &GangId) {
        let Some((queue, unused)) =
            self.works.get(&WorkId::Gang(gang.clone())).and_then(|it| Some((it.queue?, it.unused())))
        else {
            return;
        };
        self.tree.path(queue).for_each(|level| self.promised.entry(level).or_default().add(&unused, 1));
    }

    pub(super) fn has_room_for_group(&self, gang: &GangId, fits_the_cluster: bool) -> bool {
        let Some(work) = self.works.get(&WorkId::Gang(gang.clone())).filter(|it| it.queue_name.is_some())
        else {
            return fits_the_cluster;
        };
        let Some(queue) = work.queue.filter(|queue| self.why_closed(*queue, work).is_none()) else {
            return false;
        };
        let unused = work.unused();
        let with_promised = |level: usize| -> Amounts {
            let promised = |name: &Symbol| self.promised.get(&level).map_or(0, |it| it.get(name));
            unused.positive().map(|(name, amount)| (name, amount + promised(name))).collect()
        };
        let is_within_limits = self
            .tree
            .path(queue)
            .all(|level| self.tree.passed_limits(level, &with_promised(level)).all(|it| it.0 != level));
        is_within_limits && (fits_the_cluster || self.tree.queues[queue].has_share_for(&with_promised(queue)))
    }
}
