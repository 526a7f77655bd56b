//! What is known of each node, kept until its devices change. So a pod like a recent one costs one search.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;

use super::allocator::{Allocator, Inventory, Refusal};
use super::class::Class;
use super::offers::Offers;
use super::request::Requests;
use super::selectors::{Budget, OutOfSteps, positions};
use crate::{Amounts, NodeId, NodeSet, Snapshot, Symbol};

const MOST_KEPT: usize = 64;
/// For counting a class's devices in one go. What is left is counted the next time.
pub(super) const STEPS_TO_COUNT: usize = 32_000_000;

/// For the pods whose claims ask for the same.
#[derive(Default)]
pub(super) struct Verdicts {
    requests: Vec<Rc<Requests>>,
    steps_for_a_node: usize,
    /// The nodes that have been searched. The next four sets say nothing of the others.
    known: NodeSet,
    fitting: NodeSet,
    timed_out: NodeSet,
    failed: NodeSet,
    /// By node id, for those that are short.
    nearness: Vec<u32>,
    /// The same two for a search as if no device were in use.
    known_if_unused: NodeSet,
    fitting_if_unused: NodeSet,
}

/// The nodes that will not do, by verdict.
pub(super) struct Sorted {
    pub short: NodeSet,
    pub timed_out: NodeSet,
    pub failed: NodeSet,
}

fn set(nodes: &mut NodeSet, node: NodeId, is_member: bool) {
    if is_member { nodes.insert(node) } else { nodes.remove(node) }
}

impl Verdicts {
    pub(super) fn sort(&mut self, allocator: &Allocator, among: &NodeSet) -> Sorted {
        self.nearness.resize(self.nearness.len().max(among.width()), 0);
        for node in among.clone().without(&self.known).iter() {
            let outcome = allocator.check(node, true);
            match &outcome {
                Err(Refusal::OutOfSteps) => break,
                Err(Refusal::Short(shortage)) => self.nearness[node.index()] = shortage.nearness(),
                _ => {}
            }
            self.known.insert(node);
            set(&mut self.fitting, node, outcome.is_ok());
            set(&mut self.timed_out, node, matches!(outcome, Err(Refusal::TimedOut)));
            set(&mut self.failed, node, matches!(outcome, Err(Refusal::Failed(_))));
        }
        let known = among.clone().and(&self.known);
        let (fitting, failed) = (known.clone().and(&self.fitting), known.clone().and(&self.failed));
        let short = known.without(&fitting).without(&failed).without(&self.timed_out);
        Sorted { timed_out: among.clone().without(&fitting).without(&failed).without(&short), short, failed }
    }

    /// Those of the nodes that would do if their devices were given back.
    pub(super) fn fitting_if_unused(&mut self, allocator: &Allocator, among: &NodeSet) -> NodeSet {
        for node in among.clone().without(&self.known_if_unused).iter() {
            let outcome = allocator.check(node, false);
            if matches!(outcome, Err(Refusal::OutOfSteps)) {
                break;
            }
            self.known_if_unused.insert(node);
            set(&mut self.fitting_if_unused, node, outcome.is_ok());
        }
        among.clone().and(&self.known_if_unused).and(&self.fitting_if_unused)
    }

    /// Of nodes that are short, the first by name among those that lack least.
    pub(super) fn nearest(&self, short: &NodeSet, snapshot: &Snapshot) -> Option<(u32, NodeId)> {
        let nearness = |node: &NodeId| self.nearness.get(node.index()).copied().unwrap_or(0);
        let best = short.iter().map(|node| nearness(&node)).max()?;
        let nearest = short
            .iter()
            .filter(|node| nearness(node) == best)
            .min_by_key(|node| snapshot.node(*node).map(|it| &it.name));
        nearest.map(|node| (best, node))
    }
}

#[derive(Default)]
pub(super) struct Kept {
    /// The latest first.
    verdicts: VecDeque<Verdicts>,
    /// By class: its devices on each node, and the nodes for which that is up to date.
    amounts: HashMap<Symbol, (Rc<Amounts>, NodeSet)>,
}

impl Kept {
    fn catch_up(&mut self, inventory: &Inventory, snapshot: &Snapshot) {
        let Some(changed) = inventory.pools.take_changed(snapshot) else { return *self = Self::default() };
        let of_verdicts = self.verdicts.iter_mut().flat_map(|it| [&mut it.known, &mut it.known_if_unused]);
        for known in of_verdicts.chain(self.amounts.values_mut().map(|(_, known)| known)) {
            *known = std::mem::take(known).without(&changed);
        }
    }

    pub(super) fn verdicts(&mut self, allocator: &Allocator) -> &mut Verdicts {
        self.catch_up(allocator.inventory, allocator.snapshot);
        let (requests, steps_for_a_node) =
            (|| allocator.claims.iter().map(|claim| &claim.requests), allocator.steps_for_a_node);
        let known = self
            .verdicts
            .iter()
            .position(|it| it.steps_for_a_node == steps_for_a_node && it.requests.iter().eq(requests()));
        let verdicts = known.and_then(|position| self.verdicts.remove(position));
        self.verdicts.truncate(MOST_KEPT - 1);
        self.verdicts.push_front(verdicts.unwrap_or_else(|| Verdicts {
            requests: requests().cloned().collect(),
            steps_for_a_node,
            ..Verdicts::default()
        }));
        &mut self.verdicts[0]
    }

    pub(super) fn amounts(
        &mut self,
        class: &Class,
        inventory: &Inventory,
        snapshot: &Snapshot,
    ) -> Rc<Amounts> {
        self.catch_up(inventory, snapshot);
        let (amounts, known) = self.amounts.entry(class.id.name.clone()).or_default();
        let (Amounts { total, free }, budget) = (Rc::make_mut(amounts), Budget::of(STEPS_TO_COUNT));
        [&mut *total, &mut *free].into_iter().for_each(|column| column.resize(snapshot.nodes().width(), 0));
        for (id, node) in
            snapshot.nodes().clone().without(known).iter().filter_map(|id| Some((id, snapshot.node(id)?)))
        {
            let offers = Offers::of(inventory.pools.on((id, node), snapshot), node, true);
            let Ok(counts) = count(class, &offers, inventory, &budget) else { break };
            (total[id.index()], free[id.index()]) = counts;
            known.insert(id);
        }
        Rc::clone(amounts)
    }
}

/// How many of the devices are of the class, and how many of those are unused and could be given out.
fn count(
    class: &Class,
    offers: &Offers,
    inventory: &Inventory,
    budget: &Budget,
) -> Result<(i64, i64), OutOfSteps> {
    let (mut total, mut free, mut all) = (0, 0, offers.all.iter());
    for (_, slice, reached) in &offers.slices {
        let selected = inventory.selectors.select(&class.selectors, slice, budget)?;
        for (_, offer) in
            positions(*reached).zip(&mut all).filter(|(position, _)| selected & 1 << position != 0)
        {
            total += 1;
            free += i64::from(offer.owners + offer.sharers == 0 && offers.has_counters_for(offer));
        }
    }
    Ok((total, free))
}
