//! Weighing `minResources` against the cluster as a whole. Taints, affinity and fragmentation are ignored.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::group::{Are, Group};
use super::groups::Groups;
use super::resource::Flavour;
use super::status::volcano_phase;
use crate::{Changes, GangId, NodeSet, PODS, Reason, Resources, Snapshot, Symbol, format_amount};

/// Volcano admits a little more than fits, so that its queue never runs dry.
const OVERCOMMIT_PERCENT: i128 = 20;

fn schedulable(snapshot: &Snapshot) -> NodeSet {
    snapshot.nodes().clone().without(snapshot.cordoned())
}

/// The group's own placed pods count as free.
pub(super) fn resource_gap(group: &Group, snapshot: &Snapshot, evicts_below: Option<i32>) -> Option<Reason> {
    let rules = group.rules()?;
    let needs = rules
        .min_resources
        .as_ref()?
        .iter()
        .filter(|(name, _)| **name != *PODS)
        .chain([(&*PODS, rules.quorum.total)]);
    let nodes = schedulable(snapshot);
    let is_on_a_counted_node = |uid| snapshot.node_of(uid).is_some_and(|node| nodes.contains(node));
    let mut gaps: Vec<String> = needs
        .filter_map(|(name, need)| {
            let own = group
                .members
                .iter()
                .filter(|(uid, _)| is_on_a_counted_node(uid))
                .map(|(_, member)| i128::from(member.pod.spec.takes(name)));
            let evictable = evicts_below.map_or(0, |priority| snapshot.taken_below(priority, name));
            let supply = snapshot.totals(&nodes, name).1 + own.sum::<i128>() + evictable;
            (supply < need.into())
                .then(|| format!("{name}={}", format_amount(name, i128::from(need) - supply)))
        })
        .collect();
    gaps.sort();
    (!gaps.is_empty()).then(|| {
        Reason::new(
            format!("resource gap: {}", gaps.join(", ")),
            Changes::ROOM_FREED | Changes::ANY_TO_A_NODE,
        )
    })
}

impl Groups {
    /// The Volcano groups that can be admitted now, in queue order, and whether any has to go on waiting.
    pub(super) fn admissible(&self, snapshot: &Snapshot) -> (Vec<GangId>, bool) {
        let mut promised: HashMap<Symbol, i128> = HashMap::default();
        let mut applicants = Vec::new();
        for (id, group) in self.groups.iter().filter(|(_, group)| group.flavour == Flavour::Volcano) {
            let Some((object, rules)) = group.object.as_ref().zip(group.rules()) else { continue };
            let needs: Vec<_> = rules.min_resources.iter().flat_map(Resources::iter).collect();
            match volcano_phase(group, object.status.phase.as_deref(), rules.quorum.total) {
                "Inqueue" => needs
                    .into_iter()
                    .for_each(|(name, need)| *promised.entry(name.clone()).or_default() += i128::from(need)),
                "Pending" if self.flaw(id, group).is_none() && !group.history.is_admitted => {
                    let priority = self.class_priority(group).unwrap_or(0);
                    applicants.push((
                        (Reverse(priority), Reverse(group.census[Are::Bound] > 0), object.created, id),
                        needs,
                    ));
                }
                _ => {}
            }
        }
        applicants.sort_by(|left, right| left.0.cmp(&right.0));

        let (nodes, mut room) = (schedulable(snapshot), HashMap::<Symbol, i128>::default());
        let (mut admitted, applied) = (Vec::new(), applicants.len());
        for ((.., id), needs) in applicants {
            let fits = needs.iter().all(|&(name, need)| {
                let room = room.entry(name.clone()).or_insert_with(|| {
                    let (allocatable, free) = snapshot.totals(&nodes, name);
                    allocatable * OVERCOMMIT_PERCENT / 100 + free
                });
                i128::from(need) + promised.get(name).unwrap_or(&0) <= *room
            });
            if fits {
                needs
                    .into_iter()
                    .for_each(|(name, need)| *promised.entry(name.clone()).or_default() += i128::from(need));
                admitted.push(id.clone());
            }
        }
        let some_wait = admitted.len() < applied;
        (admitted, some_wait)
    }
}
