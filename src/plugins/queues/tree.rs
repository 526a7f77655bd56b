//! The queues as a tree, with what each uses and the most that it may.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::amounts::Amounts;
use super::objects::{Object, QUOTAS, Terms};
use crate::{Moment, Symbol};

pub(super) const ROOT: usize = 0;
const DEEPEST: usize = 32;

/// What some pods come to.
#[derive(Clone, Default)]
pub(super) struct Usage {
    /// Bound, reserved or nominated, and not leaving.
    pub used: Amounts,
    /// Terminating or being evicted. It counts against limits only.
    pub leaving: Amounts,
    pub waiting: Amounts,
    /// As the API server shows it.
    pub bound: Amounts,
    pub waiting_pods: i64,
}

impl Usage {
    pub(super) fn add(&mut self, other: &Self, sign: i128) {
        self.used.add(&other.used, sign);
        self.leaving.add(&other.leaving, sign);
        self.bound.add(&other.bound, sign);
        self.waiting_pods += other.waiting_pods * sign as i64;
    }
}

/// A queue's largest fraction of any resource of the cluster, averaged over time with a half-life.
#[derive(Clone, Copy, Default)]
pub(super) struct PastUse {
    average: f64,
    since: Moment,
    /// From then on.
    fraction: f64,
}

impl PastUse {
    pub(super) fn at(self, now: Moment, half_life: f64) -> f64 {
        let kept = (-now.since(self.since).as_secs_f64() / half_life).exp2();
        if half_life > 0.0 { self.average * kept + self.fraction * (1.0 - kept) } else { 0.0 }
    }

    pub(super) fn set(&mut self, fraction: f64, now: Moment, half_life: f64) {
        *self = Self { average: self.at(now, half_life), since: now, fraction };
    }
}

#[derive(Default)]
pub(super) struct Queue {
    pub name: Symbol,
    /// For messages, such as `Queue a`.
    pub title: String,
    pub terms: Terms,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    pub depth: usize,
    /// These two are at least the sums of its children's.
    pub guarantee: Amounts,
    pub floor: Amounts,
    childrens_guarantee: Amounts,
    /// With that of its descendants. Its `waiting` is only that of work which could start.
    pub usage: Usage,
    pub share: Amounts<f64>,
    pub past_use: PastUse,
}

/// The most of a resource that a queue may use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Limit {
    pub amount: i128,
    /// Whether it is what the siblings' guarantees leave of the cluster, so that more nodes would raise it.
    pub grows_with_nodes: bool,
}

pub(super) struct Tree {
    /// A parent comes before its children.
    pub queues: Vec<Queue>,
    by_name: HashMap<Symbol, usize>,
    /// Why the queues that are not in the tree are not.
    pub defects: BTreeMap<Symbol, String>,
    /// By namespace.
    pub quotas: HashMap<Symbol, Symbol>,
    /// What the uncordoned nodes offer.
    pub allocatable: Amounts,
    /// The requests of the placed pods that are in no queue, and the part of that on cordoned nodes.
    pub unqueued: Amounts,
    pub unqueued_on_cordoned: Amounts,
}

impl Default for Tree {
    fn default() -> Self {
        Self::new(&BTreeMap::new())
    }
}

impl Tree {
    pub(super) fn new(objects: &BTreeMap<Symbol, Object>) -> Self {
        let root = Queue { name: Symbol::new("root"), title: "Queue root".to_owned(), ..Queue::default() };
        let (mut queues, mut defects, mut quotas) = (vec![root], BTreeMap::new(), HashMap::default());
        let mut by_parent = HashMap::<Option<Symbol>, Vec<Queue>>::default();
        for (name, Object { id, terms, .. }) in objects {
            let title = format!("{} {name}", id.kind.kind);
            if *id.kind == QUOTAS
                && *quotas.entry(id.namespace.clone()).or_insert_with(|| name.clone()) != *name
            {
                continue;
            }
            match terms.clone() {
                Err(error) => drop(defects.insert(name.clone(), format!("{title} is malformed: {error}"))),
                Ok(terms) if *name == queues[ROOT].name => queues[ROOT].terms = terms,
                Ok(terms) => by_parent.entry(terms.parent.clone()).or_default().push(Queue {
                    name: name.clone(),
                    title,
                    terms,
                    ..Queue::default()
                }),
            }
        }
        let mut parent = ROOT;
        while let Some(Queue { name, depth, .. }) = queues.get(parent).filter(|it| it.depth < DEEPEST) {
            let (key, depth) = ((parent != ROOT).then(|| name.clone()), depth + 1);
            for child in by_parent.remove(&key).into_iter().flatten() {
                let position = queues.len();
                queues[parent].children.push(position);
                queues.push(Queue { parent: Some(parent), depth, ..child });
            }
            parent += 1;
        }
        defects.extend(
            by_parent
                .into_values()
                .flatten()
                .map(|it| (it.name, format!("{} has no path to root", it.title))),
        );
        sum_up(&mut queues);
        let by_name =
            queues.iter().enumerate().map(|(position, queue)| (queue.name.clone(), position)).collect();
        let (allocatable, unqueued, unqueued_on_cordoned) = Default::default();
        Self { queues, by_name, defects, quotas, allocatable, unqueued, unqueued_on_cordoned }
    }

    pub(super) fn find(&self, name: &Symbol) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(super) fn is_leaf(&self, queue: usize) -> bool {
        queue != ROOT && self.queues[queue].children.is_empty()
    }

    /// The queue and its ancestors.
    pub(super) fn path(&self, queue: usize) -> impl Iterator<Item = usize> + Clone {
        std::iter::successors(Some(queue), |queue| self.queues[*queue].parent)
    }

    /// The part of `queue`'s path that is not on `other`'s.
    pub(super) fn path_apart_from(&self, queue: usize, other: usize) -> impl Iterator<Item = usize> {
        self.path(queue).take_while(move |level| self.path(other).all(|it| it != *level))
    }

    pub(super) fn along(&mut self, queue: usize, mut change: impl FnMut(&mut Queue)) {
        let mut next = Some(queue);
        while let Some(queue) = next.map(|position| &mut self.queues[position]) {
            change(queue);
            next = queue.parent;
        }
    }

    pub(super) fn has_guarantees(&self) -> bool {
        self.queues[ROOT].childrens_guarantee.positive().next().is_some()
    }

    /// What there is for all queues.
    pub(super) fn supply(&self, resource: &Symbol) -> i128 {
        (self.allocatable.get(resource) - self.unqueued.get(resource)
            + self.unqueued_on_cordoned.get(resource))
        .max(0)
    }

    pub(super) fn limit(&self, position: usize, resource: &Symbol) -> Option<Limit> {
        let queue = &self.queues[position];
        let own =
            queue.terms.capability.find(resource).map(|amount| Limit { amount, grows_with_nodes: false });
        let left_by_siblings = queue.parent.and_then(|parent| {
            let kept = self.queues[parent].childrens_guarantee.get(resource) - queue.guarantee.get(resource);
            let whole = (kept > 0).then(|| self.ceiling(parent, resource))?;
            Some(Limit { amount: (whole.amount - kept).max(queue.guarantee.get(resource)), ..whole })
        });
        own.into_iter().chain(left_by_siblings).min()
    }

    /// The most that a queue could ever have, whether or not it has a limit.
    fn ceiling(&self, position: usize, resource: &Symbol) -> Limit {
        let queue = &self.queues[position];
        let above =
            queue.parent.map_or(Limit { amount: self.supply(resource), grows_with_nodes: true }, |parent| {
                let kept =
                    self.queues[parent].childrens_guarantee.get(resource) - queue.guarantee.get(resource);
                let whole = self.ceiling(parent, resource);
                Limit { amount: whole.amount - kept, ..whole }
            });
        queue
            .terms
            .capability
            .find(resource)
            .map_or(above, |amount| above.min(Limit { amount, grows_with_nodes: false }))
    }

    /// The limits on the queue's path that `wanted` would pass, each with what counts against it already.
    pub(super) fn passed_limits<'a>(
        &'a self,
        queue: usize,
        wanted: &'a Amounts,
    ) -> impl Iterator<Item = (usize, &'a Symbol, i128, Limit)> {
        self.path(queue).flat_map(move |level| {
            wanted.positive().filter_map(move |(resource, amount)| {
                let (limit, usage) = (self.limit(level, resource)?, &self.queues[level].usage);
                let taken = usage.used.get(resource) + usage.leaving.get(resource);
                (taken + amount > limit.amount).then_some((level, resource, taken, limit))
            })
        })
    }
}

fn sum_up(queues: &mut [Queue]) {
    for position in (0..queues.len()).rev() {
        // So far the floor is the sum of its children's.
        let queue = &mut queues[position];
        queue.guarantee = queue.terms.guarantee.clone();
        queue.guarantee.raise_to(&queue.childrens_guarantee);
        queue.floor.raise_to(&queue.terms.deserved);
        queue.floor.raise_to(&queue.guarantee);
        let (guarantee, floor) = (queue.guarantee.clone(), queue.floor.clone());
        if let Some(parent) = queue.parent {
            queues[parent].childrens_guarantee.add(&guarantee, 1);
            queues[parent].floor.add(&floor, 1);
        }
    }
}
