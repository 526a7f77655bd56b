//! Searching for an arrangement that one pass has missed.
//!
//! Each step places a member of the most constrained kind on the node that scores best. When the counts
//! show that too few of the rest can follow, the latest step is taken back, and that kind keeps off that
//! node and off all that are like it. It ends with an arrangement, a proof that there is none, or no steps left.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use foldhash::{HashSet, HashSetExt};

use super::place::{Batch, Memo};
use super::room::{Options, self_avoiding};
use super::txn::Savepoint;
use super::{QueuedPod, Txn};
use crate::cache::NodeSet;
use crate::model::{AffinityRole, Changes, Headcount, NodeId, PodSpec, Symbol};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Searched {
    Found,
    NoneExists,
    CutShort,
}

/// Members that are alike.
struct Kind<'a> {
    members: Vec<usize>,
    example: &'a QueuedPod,
    role: Symbol,
    placed: usize,
    /// Where one more has led nowhere.
    excluded: NodeSet,
}

impl Kind<'_> {
    fn left(&self) -> usize {
        self.members.len() - self.placed
    }

    fn minds_the_order(&self) -> bool {
        minds_the_order(&self.example.pod.spec)
    }
}

struct Step {
    before: Savepoint,
    kind: usize,
    node: NodeId,
    /// The length of the trail before it.
    trail: usize,
}

/// Whether it can matter to the pod if another is placed before it or after.
fn minds_the_order(spec: &PodSpec) -> bool {
    spec.rules.required_partners.is_some() || spec.rules.spread.iter().any(|it| it.rule.hard)
}

impl Txn<'_> {
    /// Like members that keep to at most one rule about each other take the same room in any order.
    pub(super) fn one_pass_is_enough(&self, Batch { unit, members, .. }: &Batch) -> bool {
        let Some((first, rest)) = members.split_first() else { return true };
        let (pod, snapshot) = (&unit.members[*first].pod, self.snapshot());
        let spans_nodes = |key: &&Symbol| !snapshot.topology(key).is_by_node();
        let rules = self_avoiding(pod, snapshot).filter(spans_nodes).count()
            + pod.spec.rules.spread.iter().filter(|it| it.rule.hard).count();
        let has_own_partners =
            pod.spec.rules.required_partners.as_ref().is_some_and(|it| snapshot.is_in(pod, it));
        rest.is_empty()
            || (rules <= 1
                && !has_own_partners
                && rest.iter().all(|it| unit.kind_of(*it) == unit.kind_of(*first)))
    }

    /// It uses at most `steps`, and adds to `retry_on` the changes that could alter what it has seen.
    pub(super) fn backtrack(&mut self, batch: &Batch, steps: i64, retry_on: &mut Changes) -> Searched {
        let floor = self.steps_left - steps;
        let minds = batch.members.iter().any(|member| minds_the_order(&batch.unit.members[*member].pod.spec));
        match self.search(batch, floor, false, retry_on) {
            Searched::NoneExists if minds => self.search(batch, floor, true, retry_on),
            outcome => outcome,
        }
    }

    /// A node that led nowhere stays excluded while later members are placed. That is wrong only if one of
    /// those had to go first, which is rare and far dearer to rule out: it takes `any_order`.
    fn search(&mut self, batch: &Batch, floor: i64, any_order: bool, retry_on: &mut Changes) -> Searched {
        let kind = |members: Vec<usize>| Kind {
            example: &batch.unit.members[members[0]],
            role: batch.unit.role_of(members[0]),
            members,
            placed: 0,
            excluded: NodeSet::default(),
        };
        let mut kinds: Vec<_> = batch.unit.by_kind(&batch.members).into_iter().map(kind).collect();
        let (mut txn, mut path, mut trail) = (self.nested(), Vec::<Step>::new(), Vec::new());
        let (mut failed, mut state, mut dead_ends) = (None::<(usize, NodeId)>, 0u64, HashSet::new());
        let hash = |kind: usize, node: NodeId| FixedState::default().hash_one((kind, node));
        loop {
            let owed = batch.owed(&txn.missing(batch.unit), path.len());
            if owed.is_met() {
                txn.keep();
                return Searched::Found;
            } else if txn.steps_left <= floor {
                return Searched::CutShort;
            }
            let waiting = || kinds.iter().filter(|kind| kind.left() > 0 && !dead_ends.contains(&state));
            let mut options: Vec<Option<Options>> = Vec::new();
            for kind in &kinds {
                let is_open = kind.left() > 0 && !dead_ends.contains(&state);
                let others = waiting().map(|it| &it.example.pod);
                options.push(is_open.then(|| txn.options(kind.example, others, batch.within, false)));
            }
            options.iter().flatten().for_each(|it| *retry_on |= it.retry_on);
            if let Some((kind, node)) = failed.take() {
                trail.push((kind, kinds[kind].excluded.clone()));
                let alike = txn.nodes_like(node, kind, &kinds, &options, &path);
                kinds[kind].excluded.add_all(&alike);
            }
            if let Some((kind, open)) = txn.most_constrained(&kinds, &options, &owed, any_order) {
                let (before, member) = (txn.savepoint(), kinds[kind].members[kinds[kind].placed]);
                match txn.place_one(batch, member, &open, &mut Memo::default()) {
                    Ok(node) => {
                        path.push(Step { before, kind, node, trail: trail.len() });
                        (kinds[kind].placed, state) =
                            (kinds[kind].placed + 1, state.wrapping_add(hash(kind, node)));
                        let minds = kinds[kind].minds_the_order();
                        let affected = kinds
                            .iter_mut()
                            .enumerate()
                            .filter(|(_, it)| any_order && (minds || it.minds_the_order()));
                        trail.extend(
                            affected.map(|(position, it)| (position, std::mem::take(&mut it.excluded))),
                        );
                    }
                    Err((node, _)) => {
                        trail.push((kind, kinds[kind].excluded.clone()));
                        kinds[kind].excluded.add_all(&node.map_or(open, |node| [node].into_iter().collect()));
                    }
                }
                continue;
            }
            let Some(Step { before, kind, node, trail: length }) = path.pop() else {
                return Searched::NoneExists;
            };
            txn.roll_back(before);
            trail.drain(length..).rev().for_each(|(kind, excluded)| kinds[kind].excluded = excluded);
            dead_ends.insert(state);
            (kinds[kind].placed, state) = (kinds[kind].placed - 1, state.wrapping_sub(hash(kind, node)));
            failed = Some((kind, node));
        }
    }

    /// The kind with the least room to spare, and the nodes that it has yet to try. `None` at a dead end.
    fn most_constrained(
        &self,
        kinds: &[Kind],
        options: &[Option<Options>],
        owed: &Headcount,
        any_order: bool,
    ) -> Option<(usize, NodeSet)> {
        let may_reopen = any_order && kinds.iter().any(|kind| kind.left() > 0 && kind.minds_the_order());
        let (mut supply, mut usable, mut counts, mut best) =
            (Headcount::default(), NodeSet::default(), Vec::new(), None::<((bool, usize), _, _)>);
        for (position, kind) in kinds.iter().enumerate() {
            let Some(options) = &options[position] else { continue };
            let untried = options.possible.clone().without(&kind.excluded);
            let possible = if may_reopen { options.possible.clone() } else { untried.clone() };
            let room = self.room_for(kind, options, &possible);
            supply.add(&kind.role, room.min(kind.left()) as i64);
            usable.add_all(&possible);
            counts.push((options, room.min(kind.left())));
            let open = untried.and(&options.passing);
            // The first of a group that stays together may go anywhere, but only while it is the first.
            let order = (kind.example.pod.spec.rules.required_partners.is_none(), room * 64 / kind.left());
            if !open.is_empty()
                && owed.has_place_for(&kind.role)
                && best.as_ref().is_none_or(|(it, ..)| order < *it)
            {
                best = Some((order, position, open));
            }
        }
        let (_, kind, open) =
            best.filter(|_| owed.is_met_by(&supply) && self.sums_allow(&counts, &usable, owed))?;
        Some((kind, open))
    }

    /// It stops counting where there is plenty.
    fn room_for(&self, kind: &Kind, options: &Options, nodes: &NodeSet) -> usize {
        let (snapshot, plenty) = (self.snapshot(), 4 * kind.left() + 16);
        let mut apart: Vec<_> = self_avoiding(&kind.example.pod, snapshot)
            .map(|key| (snapshot.topology(key), HashSet::new(), 0))
            .collect();
        let (mut sum, mut room) = (0, 0);
        for (node, here) in self.rooms(kind.example, options, nodes, kind.left()).filter(|(_, it)| *it > 0) {
            sum += here;
            for (topology, domains, count) in &mut apart {
                let is_labelled = topology.labelled().contains(node);
                *count += if is_labelled { usize::from(domains.insert(topology.domain(node))) } else { here };
            }
            room = apart.iter().map(|(.., count)| *count).fold(sum, usize::min);
            if room >= plenty {
                return plenty;
            }
        }
        room
    }

    /// Whether the nodes have enough in all for the smallest members that would do.
    fn sums_allow(&self, counts: &[(&Options, usize)], nodes: &NodeSet, owed: &Headcount) -> bool {
        let largest =
            counts.first().filter(|_| counts.len() > 1).map_or(&[][..], |(options, _)| &options.needs);
        largest.iter().all(|need| {
            let amount = |it: &Options| {
                it.needs.iter().find(|it| it.resource == need.resource).map_or(0, |it| it.amount)
            };
            let mut sizes: Vec<_> =
                counts.iter().map(|(options, count)| (amount(options), *count as i64)).collect();
            sizes.sort_unstable();
            let (mut members, mut lacking) = (owed.total.max(0), 0);
            for (size, count) in sizes {
                lacking += i128::from(size) * i128::from(count.min(members));
                members -= count.min(members);
            }
            let (column, mut nodes) = (self.snapshot().column(&need.resource), nodes.iter());
            while lacking > 0
                && let Some(node) = nodes.next()
            {
                lacking -= i128::from(column.free_on(node).max(0));
            }
            lacking <= 0
        })
    }

    /// The nodes where a member of this kind would lead to the same dead end as on `node`.
    fn nodes_like(
        &mut self,
        node: NodeId,
        kind: usize,
        kinds: &[Kind],
        options: &[Option<Options>],
        path: &[Step],
    ) -> NodeSet {
        let only = [node].into_iter().collect();
        // What volumes leave of a node cannot be seen from here.
        let are_plain = kinds.iter().all(|kind| kind.example.pod.volumes.is_empty());
        let Some(own) = options[kind].as_ref().filter(|_| are_plain) else { return only };
        self.spend_on_filters(&own.passing);
        let (snapshot, mut alike) = (self.snapshot(), own.passing.clone());
        let used: NodeSet = path.iter().map(|step| step.node).collect();
        let (mut topologies, mut columns) = (Vec::new(), Vec::new());
        for (kind, options) in kinds.iter().zip(options) {
            let spec = &kind.example.pod.spec;
            for term in spec
                .rules
                .affinity_terms
                .iter()
                .filter(|term| !matches!(term.role, AffinityRole::Preferred(_)))
            {
                let topology = snapshot.topology(&term.topology_key);
                if term.role == AffinityRole::Required || !topology.is_by_node() {
                    topologies.push(topology);
                }
            }
            topologies.extend(
                spec.rules
                    .spread
                    .iter()
                    .filter(|it| it.rule.hard)
                    .map(|it| snapshot.topology(&it.rule.topology_key)),
            );
            let Some(options) = options else { continue };
            for set in [&options.passing, &options.possible] {
                alike = if set.contains(node) { alike.and(set) } else { alike.without(set) };
            }
            columns.extend(options.needs.iter().map(|need| {
                let all = kinds
                    .iter()
                    .map(|it| it.example.pod.spec.takes(&need.resource).saturating_mul(it.left() as i64));
                (snapshot.column(&need.resource), all.fold(0, i64::saturating_add))
            }));
        }
        let is_special =
            |it: NodeId| used.contains(it) || self.rivals_on(kinds[kind].example, it).next().is_some();
        if is_special(node) {
            return only;
        }
        let is_like = |other: &NodeId| {
            topologies.iter().all(|it| it.domain(*other) == it.domain(node))
                && columns
                    .iter()
                    .all(|(it, most)| it.free_on(*other).min(*most) == it.free_on(node).min(*most))
                && !is_special(*other)
        };
        alike.iter().filter(is_like).chain([node]).collect()
    }
}
