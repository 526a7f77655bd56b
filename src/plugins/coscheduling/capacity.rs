//! Weighing `minResources` against the cluster as a whole. Taints, affinity and fragmentation are ignored.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::flavour::Flavour;
use super::group::{Are, Group};
use super::groups::Groups;
use super::status::volcano_phase;
use crate::{Changes, GangId, Moment, NodeSet, PODS, Reason, Snapshot, Symbol, format_amount};

/// Volcano admits a little more than fits, so that its queue never runs dry.
const OVERCOMMIT_PERCENT: i128 = 20;

fn schedulable(snapshot: &Snapshot) -> NodeSet {
    snapshot.nodes().clone().without(snapshot.cordoned())
}

impl Group {
    /// A Volcano group that has started goes on claiming its `minResources`, as Spark's driver does for
    /// its executors.
    fn keeps_its_share(&self) -> bool {
        let has_started = self.rules().is_some_and(|rules| self.census[Are::Assigned] >= rules.quorum.total);
        self.flavour == Flavour::Volcano && has_started && self.unused_share().next().is_some()
    }

    fn unused_share(&self) -> impl Iterator<Item = &(Symbol, i128)> {
        self.unused.iter().filter(|(_, amount)| *amount > 0)
    }
}

fn promise(promised: &mut HashMap<Symbol, i128>, group: &Group) {
    group.unused_share().for_each(|(name, amount)| *promised.entry(name.clone()).or_default() += amount);
}

impl Groups {
    /// The group's own placed pods count as free.
    pub(super) fn gap(
        &self,
        group: &Group,
        snapshot: &Snapshot,
        evicts_below: Option<i32>,
    ) -> Option<Reason> {
        let rules = group.rules()?;
        let needs = rules
            .min_resources
            .as_ref()?
            .iter()
            .filter(|(name, _)| **name != *PODS && !snapshot.is_supplied(name));
        let (nodes, mut promised) = (schedulable(snapshot), HashMap::default());
        if group.flavour == Flavour::Volcano {
            let others =
                self.groups.values().filter(|other| other.keeps_its_share() && !std::ptr::eq(*other, group));
            let is_safe = |other: &&Group| other.assigned().any(|pod| Some(pod.priority()) >= evicts_below);
            others.filter(is_safe).for_each(|other| promise(&mut promised, other));
        }
        let is_on_a_counted_node = |uid| snapshot.node_of(uid).is_some_and(|node| nodes.contains(node));
        let own = || {
            group
                .members
                .iter()
                .filter(|(uid, _)| is_on_a_counted_node(uid))
                .map(|(_, member)| &member.pod.spec)
        };
        let gap = |(name, need): (&Symbol, i64)| {
            let evictable = evicts_below.map_or(0, |priority| snapshot.taken_below(priority, name));
            let own: i128 = own().map(|spec| i128::from(spec.takes(name))).sum();
            let kept = promised.get(name).copied().unwrap_or(0);
            let gap = i128::from(need) + kept - snapshot.totals(&nodes, name).1 - own - evictable;
            let note = if kept > 0 { " (other groups' minResources count as taken)" } else { "" };
            (gap > 0).then(|| format!("{name}={}{note}", format_amount(name, gap)))
        };
        let mut gaps: Vec<String> = needs.chain([(&*PODS, rules.quorum.total)]).filter_map(gap).collect();
        gaps.sort();
        let retry_on = Changes::ROOM_FREED | Changes::ANY_TO_A_NODE;
        (!gaps.is_empty()).then(|| Reason::new(format!("resource gap: {}", gaps.join(", ")), retry_on))
    }

    /// The Volcano groups that can be admitted now, in queue order, and whether any has to go on waiting.
    pub(super) fn admissible(&self, snapshot: &Snapshot, now: Moment) -> (Vec<GangId>, bool) {
        let (mut promised, mut earlier, mut applicants) = (HashMap::default(), Vec::new(), Vec::new());
        for (id, group) in self.groups.iter().filter(|(_, group)| group.flavour == Flavour::Volcano) {
            let Some((object, rules)) = group.object.as_ref().zip(group.rules()) else { continue };
            match volcano_phase(group, object.status.phase.as_deref(), rules.quorum.total) {
                "Inqueue" | "Unknown" => earlier.push(id),
                "Running" if group.keeps_its_share() => earlier.push(id),
                "Pending" if self.flaw(id, group).is_none() && !group.history.is_admitted => {
                    let priority = self.priority(group).unwrap_or(0);
                    applicants.push((
                        (Reverse(priority), Reverse(group.census[Are::Bound] > 0), object.created, id),
                        group,
                    ));
                }
                _ => {}
            }
        }
        earlier.iter().filter_map(|id| self.groups.get(*id)).for_each(|group| promise(&mut promised, group));
        let queueing = self.peers.queueing();
        queueing.iter().for_each(|it| it.borrow_mut().start_admitting(&earlier, snapshot, now));
        applicants.sort_by(|left, right| left.0.cmp(&right.0));

        let (nodes, mut room) = (schedulable(snapshot), HashMap::<Symbol, i128>::default());
        let (mut admitted, applied) = (Vec::new(), applicants.len());
        for ((.., id), group) in applicants {
            let fits =
                group.unused_share().filter(|(name, _)| !snapshot.is_supplied(name)).all(|(name, need)| {
                    let room = room.entry(name.clone()).or_insert_with(|| {
                        let (allocatable, free) = snapshot.totals(&nodes, name);
                        allocatable * OVERCOMMIT_PERCENT / 100 + free
                    });
                    need + promised.get(name).unwrap_or(&0) <= *room
                });
            if queueing.as_ref().map_or(fits, |it| it.borrow_mut().admit_group(id, fits)) {
                promise(&mut promised, group);
                admitted.push(id.clone());
            }
        }
        let some_wait = admitted.len() < applied;
        (admitted, some_wait)
    }
}
