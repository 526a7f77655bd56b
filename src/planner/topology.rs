//! Placing a gang's pod sets in topology domains: the narrowest level, the best fit, and ranks in order.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Txn;
use super::arrange::Arrangement;
use super::place::{Batch, Placement};
use super::room::Options;
use super::txn::Savepoint;
use crate::cache::NodeSet;
use crate::framework::{Cost, Level, PodSet, TopologyRule};
use crate::model::NodeId;

/// With up to so many parts in a set, each tries another domain if a later one finds none.
const MOST_PARTS_TO_BACKTRACK: usize = 4;

/// Places whatever comes after a set, and says whether all is well.
type Then<'a> = &'a mut dyn FnMut(&mut Txn, &mut Arrangement) -> bool;

/// A set, where it may go, and the levels by which it keeps close there.
#[derive(Clone, Copy)]
struct Scope<'a> {
    set: &'a PodSet,
    within: &'a NodeSet,
    levels: &'a [Level],
    is_root: bool,
}

/// A domain that a set could go to.
struct Candidate<'a> {
    level: usize,
    name: &'a str,
    nodes: &'a [NodeId],
    /// For the most constrained kind of member.
    room: usize,
    /// No more of the set's members than this can fit.
    most: usize,
}

/// By node id, the room for the most constrained kind of member.
type Rooms = Vec<usize>;

impl Txn<'_> {
    /// Places the quorum, or nothing.
    pub(super) fn place_sets(&mut self, it: &mut Arrangement, set: &PodSet, within: &NodeSet) -> bool {
        it.retry_on();
        let scope = Scope { set, within, levels: &[], is_root: true };
        self.place_set(it, scope, &mut |txn, it| txn.missing(it.unit).is_met())
    }

    fn place_set(&mut self, it: &mut Arrangement, scope: Scope, then: Then) -> bool {
        let (set, members) = (scope.set, scope.set.all(|set| &set.members));
        let (count, levels) = (members.len(), set.rule.as_ref().map_or(scope.levels, |rule| &rule.levels));
        let least = count.saturating_sub(it.spare).max(set.min_members).max(1);
        let (required, scope) =
            (set.rule.as_ref().and_then(|rule| rule.required.as_ref()), Scope { levels, ..scope });
        if count < least || (required.is_none() && (levels.is_empty() || !it.fills)) {
            let why = || format!("needs {least} members at once in its {}, and has {count}", set.name);
            it.obstacles.rule = it.obstacles.rule.take().or_else(|| (count < least).then(why));
            return count >= least && self.fill(it, scope, &[], least, then).is_ok();
        }
        let (mut candidates, rooms, most) = self.survey(it, scope, &members);
        let inside = |Candidate { nodes, .. }: &Candidate| {
            nodes.iter().copied().collect::<NodeSet>().and(scope.within)
        };
        let pinned = set.all(|set| &set.placed);

        if it.goal.takes_free_room() {
            let mut fitting: Vec<_> = candidates.iter_mut().filter(|it| it.most >= count).collect();
            fitting.sort_by_key(|it| (it.level, it.room));
            for (tried, domain) in fitting.into_iter().enumerate() {
                if tried > 0 && self.is_spent(it) {
                    break;
                }
                let (within, narrower) = (inside(domain), &levels[..domain.level]);
                let parts = best_fit(within.iter().collect(), narrower, &rooms, &pinned, count);
                match self.fill(it, Scope { within: &within, ..scope }, &parts, count, then) {
                    Ok(()) => return true,
                    Err(_) if least < count => {}
                    Err(reached) => domain.most = reached.min(count - 1),
                }
            }
        }
        let Some((_, what)) = required else {
            let parts = best_fit(scope.within.iter().collect(), levels, &rooms, &pinned, count);
            return self.fill(it, scope, &parts, least, then).is_ok();
        };

        candidates.sort_by_key(|it| (Reverse((it.most, it.room)), it.level));
        let mut cheapest: Option<(Cost, Vec<Placement>)> = None;
        if !it.goal.takes_free_room() {
            let nominated = members.iter().filter_map(|member| it.unit.members[*member].nominated.as_ref());
            let nominated: Vec<_> =
                nominated.filter_map(|name| self.snapshot().node_named(name)).take(1).collect();
            candidates.sort_by_cached_key(|it| {
                (!nominated.iter().all(|node| it.nodes.contains(node)), it.level, it.room)
            });
        }
        // Looking for a cheaper plan must leave steps for the other sets.
        let floor = self.steps_left - self.budget * count as i64 / (2 * it.unit.members.len() as i64);
        for (tried, domain) in candidates.iter_mut().filter(|it| it.most >= least).enumerate() {
            if (cheapest.is_some() && self.steps_left < floor) || (tried > 0 && self.is_spent(it)) {
                break;
            }
            let (within, start) = (inside(domain), self.savepoint());
            let scope = Scope { within: &within, ..scope };
            if it.goal.takes_free_room() {
                let parts =
                    best_fit(within.iter().collect(), &levels[..domain.level], &rooms, &pinned, count);
                match self.fill(it, scope, &parts, least, then) {
                    Ok(()) => return true,
                    Err(reached) => domain.most = reached.min(least - 1),
                }
            } else if self.fill(it, scope, &[], least, then).is_ok() {
                let cost =
                    self.placed_since(start).fold(Cost::default(), |sum, it| sum.plus(it.victims.cost));
                if cost == Cost::default() {
                    return true;
                } else if cheapest.as_ref().is_none_or(|(lowest, _)| cost < *lowest) {
                    cheapest = Some((cost, self.placed_since(start).cloned().collect()));
                }
                self.roll_back(start);
            }
        }
        if let Some((_, placements)) = cheapest {
            return self.replay(it.unit, it.goal, &placements);
        }
        if most < least && it.obstacles.failures.is_empty() {
            // The cluster as a whole is short, so the filters have more to say than the domains.
            let anywhere =
                Batch { members, least, is_last: false, ..Batch::whole(it.unit, it.goal, scope.within) };
            let failures = if it.goal.takes_free_room() {
                self.nested().place(&anywhere, |_, _| {})
            } else {
                Vec::new()
            };
            it.note(failures);
        }
        it.obstacles.rule.get_or_insert_with(|| shortage(set, least, what, &candidates, !pinned.is_empty()));
        false
    }

    fn is_spent(&self, it: &mut Arrangement) -> bool {
        it.obstacles.was_cut_short |= self.steps_left <= 0;
        self.steps_left <= 0
    }

    /// The allowed domains that hold the set's placed members, the nodes' room, and how many could fit in all.
    fn survey<'a>(
        &mut self,
        it: &mut Arrangement,
        scope: Scope<'a>,
        members: &[usize],
    ) -> (Vec<Candidate<'a>>, Rooms, usize) {
        let allowed = match &scope.set.rule {
            Some(TopologyRule { required: Some((allowed, _)), .. }) => *allowed,
            _ => scope.levels.len(),
        };
        let pinned: NodeSet = scope.set.all(|set| &set.placed).into_iter().collect();
        let (pinned_count, mut candidates) = (pinned.len(), Vec::new());
        for (level, domains) in scope.levels.iter().map(|it| &it.domains).take(allowed).enumerate() {
            let holds_all = |nodes: &[NodeId]| {
                pinned_count == 0
                    || nodes.iter().filter(|node| pinned.contains(**node)).count() == pinned_count
            };
            let open = domains.iter().filter(|domain| holds_all(&domain.nodes));
            candidates.extend(open.map(|it| Candidate {
                level,
                name: &it.name,
                nodes: &it.nodes,
                room: 0,
                most: 0,
            }));
        }
        let (kinds, unit) = (it.unit.by_kind(members), it.unit);
        let (mut first, mut most, mut smallest) = (None, 0, None::<Options>);
        let by_node = |txn: &Txn, queued, options: &Options| {
            let mut rooms = vec![0; scope.within.width()];
            txn.rooms(queued, options, &options.possible, 1 << 20)
                .for_each(|(node, room)| rooms[node.index()] = room);
            rooms
        };
        for kind in &kinds {
            let (queued, others) = (&unit.members[kind[0]], unit.members.iter().map(|member| &member.pod));
            let options = self.options(queued, others, scope.within, !it.goal.takes_free_room());
            *it.retry_on() |= options.retry_on;
            let rooms = by_node(self, queued, &options);
            most += rooms.iter().sum::<usize>().min(kind.len());
            for candidate in &mut candidates {
                let room = room_of(candidate.nodes, &rooms);
                candidate.most += room.min(kind.len());
                candidate.room += if first.is_none() { room } else { 0 };
            }
            self.spend(candidates.len() / 4);
            first.get_or_insert(rooms);
            smallest = smallest.into_iter().chain([options]).reduce(Options::or);
        }
        // The kinds share the room, so their counts do not simply add up.
        if let Some(options) = smallest.filter(|_| kinds.len() > 1) {
            let rooms = by_node(self, &unit.members[kinds[0][0]], &options);
            candidates.iter_mut().for_each(|it| it.most = it.most.min(room_of(it.nodes, &rooms)));
        }
        (candidates, first.unwrap_or_default(), most)
    }

    /// Places at least `least` of the set and then what follows, or nothing. The error is how many it reached.
    fn fill(
        &mut self,
        it: &mut Arrangement,
        scope: Scope,
        preferred: &[NodeSet],
        least: usize,
        then: Then,
    ) -> Result<(), usize> {
        let (set, start, mut reached) = (scope.set, self.savepoint(), 0);
        let mut own_members = |txn: &mut Txn, it: &mut Arrangement| {
            let in_parts = txn.placed_since(start).count();
            let mut members = set.members.clone();
            members.sort_by_key(|member| it.unit.constraint_order(*member));
            let least_own = least.saturating_sub(in_parts).max(set.min_members);
            let (unit, goal, fills, is_last) = (it.unit, it.goal, it.fills, scope.is_root);
            let batch = Batch {
                unit,
                goal,
                members,
                within: scope.within,
                preferred,
                least: least_own,
                fills,
                is_last,
            };
            let (before, placed) = (txn.savepoint(), txn.place_batch(it, &batch));
            reached = reached.max(in_parts + placed.unwrap_or_else(|short| short));
            if placed.is_ok() && it.fills {
                txn.put_ranks_in_order(it, scope, before);
            }
            placed.is_ok() && then(txn, it)
        };
        // Parts keep to the few domains that the whole would fill, if they can.
        let close = (!set.parts.is_empty() && !preferred.is_empty())
            .then(|| preferred.iter().flat_map(NodeSet::iter).collect());
        for (within, is_final) in close.iter().map(|it| (it, false)).chain([(scope.within, true)]) {
            let needed = if is_final { set.min_parts } else { set.parts.len() };
            if self.place_parts(
                it,
                Scope { within, is_root: false, ..scope },
                &set.parts,
                needed,
                &mut own_members,
            ) {
                return Ok(());
            }
            self.roll_back(start);
        }
        Err(reached)
    }

    /// If it fails, the caller rolls back.
    fn place_parts(
        &mut self,
        it: &mut Arrangement,
        scope: Scope,
        parts: &[PodSet],
        mut needed: usize,
        then: Then,
    ) -> bool {
        for (position, set) in parts.iter().enumerate() {
            let (rest, count) = (&parts[position + 1..], set.all(|set| &set.members).len());
            let is_whole = set.min_members == 0 && set.min_parts == 0;
            let is_needless = !it.fills
                && (needed == 0 || is_whole)
                && set.min_parts == 0
                && self.missing(it.unit).is_met();
            if count > 0 && !is_needless {
                if it.goal.takes_free_room() && scope.set.parts.len() <= MOST_PARTS_TO_BACKTRACK {
                    let after = &mut |txn: &mut Txn, it: &mut Arrangement| {
                        txn.place_parts(it, scope, rest, needed.saturating_sub(1), then)
                    };
                    if self.place_set(it, Scope { set, ..scope }, after) {
                        return true;
                    }
                } else if self.place_set(it, Scope { set, ..scope }, &mut |_, _| true) {
                    needed = needed.saturating_sub(1);
                    continue;
                }
            }
            needed = needed.saturating_sub(is_whole.into());
            if set.min_parts > 0 || (count > it.spare && !is_needless) || rest.len() < needed {
                return false;
            }
        }
        needed == 0 && then(self, it)
    }

    /// Returns how many were placed, as an error if they are too few.
    fn place_batch(&mut self, it: &mut Arrangement, batch: &Batch) -> Result<usize, usize> {
        let start = self.savepoint();
        let failures = self.place(batch, |_, _| {});
        let placed = self.placed_since(start).count();
        let may_search = it.goal.takes_free_room() && failures.iter().all(|it| it.1.is_refusal());
        // What was said of one domain would read as if it were said of the cluster.
        let is_everywhere = batch.within.len() == self.snapshot().nodes().len();
        let (worth_telling, others) =
            failures.into_iter().partition(|it| is_everywhere || !it.1.is_refusal());
        it.note(worth_telling);
        let others: Vec<_> = others;
        others.iter().flat_map(|it| it.1.retry_on.iter().flatten()).for_each(|(_, on)| *it.retry_on() |= *on);
        if batch.owed(&self.missing(it.unit), placed).is_met() {
            return Ok(placed);
        }
        self.roll_back(start);
        // Other domains must get their turn too.
        let steps = if is_everywhere { self.steps_left } else { self.steps_left / 4 };
        if !may_search || self.one_pass_is_enough(batch) || !self.search_for(it, batch, steps) {
            return Err(placed);
        }
        if batch.fills {
            self.place(&Batch { members: batch.members.clone(), least: 0, ..*batch }, |_, _| {});
        }
        Ok(self.placed_since(start).count())
    }

    /// Lets members with equal requests trade places, so that each domain and node has one run of ranks.
    fn put_ranks_in_order(&mut self, it: &Arrangement, Scope { set, levels, .. }: Scope, start: Savepoint) {
        let placements: Vec<Placement> =
            self.placed_since(start).filter(|_| !levels.is_empty()).cloned().collect();
        let ranks: HashMap<usize, usize> = set.members.iter().copied().zip(0..).collect();
        let (mut first_seen, mut peers) = (HashMap::default(), HashMap::<_, Vec<_>>::default());
        let mut by_rank: Vec<_> = placements.iter().enumerate().collect();
        by_rank.sort_by_key(|(_, placement)| ranks.get(&placement.member));
        for (position, &Placement { member, node, .. }) in by_rank {
            let domains = levels.iter().rev().map(|level| level.domain_of(node)).chain([Some(node.index())]);
            let path = domains.enumerate().map(|step| {
                let next = first_seen.len();
                *first_seen.entry(step).or_insert(next)
            });
            let place = (path.collect::<Vec<_>>(), position);
            peers.entry(&it.unit.members[member].pod.spec.requests).or_default().push((member, place));
        }
        let mut traded = placements.clone();
        for peers in peers.into_values() {
            let (members, mut places): (Vec<_>, Vec<_>) = peers.into_iter().unzip();
            places.sort_by(|left, right| left.0.cmp(&right.0));
            members
                .into_iter()
                .zip(places)
                .for_each(|(member, (_, position))| traded[position].member = member);
        }
        if traded.iter().zip(&placements).any(|(new, old)| new.member != old.member) {
            self.roll_back(start);
            // Their other rules, or their volumes, may forbid the trade.
            _ = self.replay(it.unit, it.goal, &traded) || self.replay(it.unit, it.goal, &placements);
        }
    }
}

fn room_of(nodes: &[NodeId], rooms: &Rooms) -> usize {
    nodes.iter().filter_map(|node| rooms.get(node.index())).sum()
}

/// Few of the narrowest domains among `nodes` that have room for `count`, in the order in which to fill them:
/// the roomiest until the rest fit in one, and then the tightest such.
fn best_fit(
    nodes: Vec<NodeId>,
    levels: &[Level],
    rooms: &Rooms,
    pinned: &[NodeId],
    mut count: usize,
) -> Vec<NodeSet> {
    let Some((level, narrower)) = levels.split_last() else { return vec![nodes.into_iter().collect()] };
    let mut by_domain = BTreeMap::<_, Vec<_>>::new();
    for node in nodes.into_iter().filter(|node| room_of(&[*node], rooms) > 0) {
        by_domain.entry(level.domain_of(node)).or_default().push(node);
    }
    // Domains that have members already come first, and the nodes that are in none come last.
    let used: Vec<_> = pinned.iter().map(|node| level.domain_of(*node)).collect();
    let child = |(domain, nodes): (Option<usize>, Vec<NodeId>)| {
        ((domain.is_none(), !used.contains(&domain)), room_of(&nodes, rooms), nodes)
    };
    let mut children: Vec<_> = by_domain.into_iter().map(child).collect();
    children.sort_by_key(|(precedence, room, _)| (*precedence, Reverse(*room)));
    let mut parts = Vec::new();
    for position in 0..children.len() {
        let fitting = children.iter().enumerate().skip(position);
        let fitting = fitting.take_while(|(_, it)| it.0 == children[position].0 && it.1 >= count);
        let chosen = fitting.min_by_key(|(_, it)| it.1).map_or(position, |(tightest, _)| tightest);
        let (_, room, nodes) = &mut children[chosen];
        parts.extend(best_fit(std::mem::take(nodes), narrower, rooms, pinned, count.min(*room)));
        count = count.saturating_sub(*room);
        if count == 0 {
            break;
        }
    }
    parts
}

fn shortage(set: &PodSet, least: usize, what: &str, candidates: &[Candidate], is_pinned: bool) -> String {
    let whose = if set.name.is_empty() { String::new() } else { format!(" of its {}", set.name) };
    let (more, plural) = (if is_pinned { " more" } else { "" }, if least == 1 { "" } else { "s" });
    let best = candidates.iter().min_by_key(|it| (Reverse((it.most, it.level)), it.name));
    let best = match (best, is_pinned) {
        (Some(it), _) if it.most >= least => "none was found".to_owned(),
        (Some(it), false) => format!("the best, {}, has room for {}", it.name, it.most),
        (Some(it), true) => format!("its other members are in {}, which has room for {}", it.name, it.most),
        (None, false) => "there is none".to_owned(),
        (None, true) => "none holds all of its other members".to_owned(),
    };
    format!("needs {least}{more} member{plural}{whose} in one {what}; {best}")
}
