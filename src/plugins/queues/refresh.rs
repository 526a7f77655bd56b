//! Working out again what has gone stale, when it is next needed.

use super::amounts::Amounts;
use super::ledger::Ledger;
use super::tree::Queue;
use super::work::{Member, Work, WorkId, requests_of};
use crate::{Moment, NodeId, NodeSet, Snapshot, Symbol, Uid};

fn schedulable(snapshot: &Snapshot) -> NodeSet {
    snapshot.nodes().clone().without(snapshot.cordoned())
}

/// Whether so many such pods would fit if the nodes were empty.
fn would_fit(member: &Member, count: i64, snapshot: &Snapshot) -> bool {
    let spec = &member.pod.spec;
    let nodes = snapshot.wanted_by(schedulable(snapshot).without(&snapshot.repelling(spec)), spec);
    let requests = requests_of(&member.pod);
    let needs: Vec<_> = requests.positive().filter(|(name, _)| !snapshot.is_supplied(name)).collect();
    let room = |id: NodeId| {
        let node = snapshot.node(id)?;
        needs.iter().map(|(name, amount)| i128::from(node.allocatable.get(name)) / amount).min()
    };
    let mut left = i128::from(count);
    nodes.iter().filter_map(room).any(|room| {
        left -= room;
        left <= 0
    })
}

impl Ledger {
    /// All but the shares, which cost time for every queue.
    pub(super) fn refresh(&mut self, snapshot: &Snapshot) {
        if self.stale.tree {
            self.rebuild();
        }
        while let Some(pod) = self.stale.sizes.pop_first() {
            self.count_devices(&pod, snapshot);
        }
        if !self.objects.is_empty() && std::mem::take(&mut self.stale.nodes) {
            self.count_nodes(snapshot);
        }
        for id in std::mem::take(&mut self.stale.eligibility) {
            self.assess(&id, snapshot);
        }
    }

    pub(super) fn refresh_shares(&mut self, snapshot: &Snapshot) {
        self.refresh(snapshot);
        if std::mem::take(&mut self.stale.shares) {
            self.tree.compute_shares();
            self.order.reset();
            self.may_have_borrowers = self.tree.queues.iter().any(Queue::borrows);
        }
    }

    /// The names under which the devices of a class count.
    fn names_for(&self, resource: &Symbol, snapshot: &Snapshot) -> impl Iterator<Item = Symbol> + use<> {
        let extended = snapshot.extended_name(resource).or_else(|| self.counted_as.get(resource).cloned());
        [resource.clone()].into_iter().chain(extended)
    }

    pub(super) fn count_devices(&mut self, pod: &Uid, snapshot: &Snapshot) {
        let Some(member) = self.members.get(pod).filter(|it| !it.pod.spec.resource_claims.is_empty()) else {
            return;
        };
        let Some(devices) = snapshot.claimed_by(&member.pod) else {
            self.unsized_pods.insert(pod.clone());
            return;
        };
        let mut size = requests_of(&member.pod);
        for (resource, count) in devices {
            self.names_for(&resource, snapshot).for_each(|name| *size.at(&name) += i128::from(count));
        }
        if size != member.size {
            self.edit_member(pod, |member| member.size = size);
            self.stale.shares = true;
        }
    }

    fn count_nodes(&mut self, snapshot: &Snapshot) {
        let nodes = schedulable(snapshot);
        let mut allocatable: Amounts =
            nodes.iter().filter_map(|id| snapshot.node(id)).flat_map(|it| it.allocatable.iter()).collect();
        for resource in snapshot.supplied_resources() {
            let Some(amounts) = snapshot.supplied_amounts(&resource) else { continue };
            for name in self.names_for(&resource, snapshot) {
                let unlisted = nodes.clone().without(&snapshot.offering(&name));
                *allocatable.at(&name) +=
                    unlisted.iter().map(|id| i128::from(amounts.on(id).0)).sum::<i128>();
            }
        }
        let pods = snapshot.cordoned().iter().flat_map(|id| snapshot.pods_on(id));
        let unqueued = pods.filter(|pod| self.work_of(&pod.uid).is_none_or(|(_, work)| work.queue.is_none()));
        self.tree.unqueued_on_cordoned =
            unqueued.filter_map(|pod| self.members.get(&pod.uid)).flat_map(|it| it.size.iter()).collect();
        // Past use is a fraction of the cluster. If that is as large as before, only limits may have moved.
        let affected: Vec<usize> = if self.tree.allocatable == allocatable {
            self.with_sleepers().collect()
        } else {
            (0..self.lines.len()).collect()
        };
        self.stale.queues.extend(affected);
        self.tree.allocatable = allocatable;
        let waiting = self.works.iter().filter(|(_, work)| {
            work.queue.is_some() && (!work.waiting.is_empty() || work.members.is_empty())
        });
        self.stale.eligibility.extend(waiting.map(|(id, _)| id.clone()));
        self.stale.shares = true;
    }

    /// Decides whether the work counts as demand.
    pub(super) fn assess(&mut self, id: &WorkId, snapshot: &Snapshot) {
        let Some(work) = self.works.get(id) else { return };
        let Some(is_eligible) = self.is_eligible(id, work, snapshot).filter(|it| *it != work.is_eligible)
        else {
            return;
        };
        self.edit_work(id, |work| work.is_eligible = is_eligible);
        self.stale.shares = true;
    }

    /// `None` if it makes no difference.
    fn is_eligible(&self, id: &WorkId, work: &Work, snapshot: &Snapshot) -> Option<bool> {
        let queue = work.queue?;
        let first = work.waiting.values().next().and_then(|pod| self.members.get(pod));
        let wanted = match first {
            Some(first) => work.wanted_with(first),
            None if work.members.is_empty() => work.unused(),
            None => return None,
        };
        let is_too_large = self.tree.path(queue).any(|level| {
            wanted
                .positive()
                .any(|(name, amount)| self.tree.limit(level, name).is_some_and(|limit| amount > limit.amount))
        });
        let could_start = |first: &Member| {
            let is_complete = work.usage.waiting_pods >= work.missing()
                && (work.terms.is_some() || matches!(id, WorkId::Pod(_)));
            let are_alike = first.size.iter().all(|(name, amount)| {
                work.usage.waiting.get(name) == amount * i128::from(work.usage.waiting_pods)
            });
            is_complete && would_fit(first, if are_alike { work.missing().max(1) } else { 1 }, snapshot)
        };
        let fits_the_cluster =
            || wanted.positive().all(|(name, amount)| amount <= self.tree.allocatable.get(name));
        Some(
            self.why_closed(queue, work).is_none()
                && !is_too_large
                && first.map_or_else(fits_the_cluster, could_start),
        )
    }

    /// Why the queue starts none of this work, whatever its size. A running gang is repaired all the same.
    pub(super) fn why_closed(&self, position: usize, work: &Work) -> Option<String> {
        if !self.tree.is_leaf(position) {
            return Some(format!("{} has child queues", self.tree.queues[position].title));
        }
        let minds_affinity = !self.peers.settings.get().ignores_volcano_policies;
        self.tree.path(position).map(|level| &self.tree.queues[level]).find_map(|Queue { title, terms, .. }| {
            let closed = terms.closed.as_ref().filter(|_| !work.is_broken()).map(|state| format!("{title} is {state}"));
            closed.or_else(|| {
                (terms.has_affinity && minds_affinity).then(|| format!("{title} has an affinity, which berth does not enforce; set ignoreVolcanoPolicies to use it anyway"))
            })
        })
    }

    pub(super) fn note_past_use(&mut self, position: usize, now: Moment) {
        let (allocatable, half_life) = (std::mem::take(&mut self.tree.allocatable), self.half_life);
        self.tree.along(position, |queue| {
            let fractions =
                allocatable.positive().map(|(name, all)| queue.usage.used.get(name) as f64 / all as f64);
            queue.past_use.set(fractions.fold(0.0, f64::max), now, half_life);
        });
        self.tree.allocatable = allocatable;
    }
}
