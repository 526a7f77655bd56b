//! DefaultPreemption: which pods of lower priority to evict, and from which node.

mod budgets;
mod headroom;
mod victims;

use std::cell::RefCell;
use std::rc::Rc;

use serde::Deserialize;

use crate::cache::NodeSet;
use crate::document::{FieldError, within};
use crate::framework::{
    Cycle, DryRun, Plugin, Preempt, Preemption, Proposal, Reason, Setup, Shortlist, Stages, Victims, sentence,
};
use crate::model::{Change, Changes, NodeId};
use budgets::Budgets;
use headroom::Headroom;
use victims::Finder;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Args {
    min_candidate_nodes_percentage: Option<i32>,
    min_candidate_nodes_absolute: Option<i32>,
}

pub(crate) struct DefaultPreemption {
    percentage: usize,
    at_least: usize,
    budgets: Rc<RefCell<Budgets>>,
    headroom: RefCell<Headroom>,
}

impl Plugin for DefaultPreemption {
    const NAME: &'static str = "DefaultPreemption";
    type Args = Args;
    type State = ();

    fn new(args: Args, setup: &mut Setup) -> Result<Self, FieldError> {
        let percentage = within(
            "minCandidateNodesPercentage",
            args.min_candidate_nodes_percentage.unwrap_or(10),
            0..=100,
        )?;
        let lowest = i64::from(percentage == 0);
        let at_least = within(
            "minCandidateNodesAbsolute",
            args.min_candidate_nodes_absolute.unwrap_or(100),
            lowest..=i32::MAX.into(),
        )?;
        setup.needs_rights(
            "manifests/components/preemption/rbac.yaml",
            include_str!("../../../../manifests/components/preemption/rbac.yaml"),
        );
        Ok(Self {
            percentage: percentage as usize,
            at_least: at_least as usize,
            budgets: setup.cache()?,
            headroom: RefCell::default(),
        })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.preempt().hinting_by_node()
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        let (pod, snapshot) = (cycle.pod(), cycle.snapshot());
        // A pod whose victims are on their way out waits for them, and the filters say when it fits.
        let is_waiting = snapshot.nominations().get(&pod.uid).filter(|nomination| nomination.gang.is_none());
        match (&change.node, is_waiting) {
            (Some((_, node)), Some(nomination)) => node.name == nomination.node,
            (None, Some(_)) => true,
            _ if !snapshot.has_pods_below(pod.priority()) => false,
            (Some((id, _)), None) => snapshot.pods_on(*id).any(|other| other.priority() < pod.priority()),
            (None, None) => true,
        }
    }
}

impl Preempt for DefaultPreemption {
    fn preempt(
        &self,
        dry_run: &mut dyn DryRun,
        curable: &NodeSet,
        nominated: Option<NodeId>,
        random: usize,
    ) -> Preemption {
        let (pod, snapshot) = (dry_run.pod(), dry_run.snapshot());
        if pod.spec.never_preempts {
            return Preemption::Wait("preemption: not eligible due to preemptionPolicy=Never.".to_owned());
        }
        let is_queued = dry_run.caches().queue_of(pod).is_some();
        let has_victims_leaving = |node: NodeId| {
            snapshot
                .pods_on(node)
                .any(|other| (is_queued || other.priority() < pod.priority()) && snapshot.is_evicting(other))
        };
        if nominated.is_some_and(|node| curable.contains(node) && has_victims_leaving(node)) {
            return Preemption::Wait(
                "preemption: not eligible due to a terminating pod on the nominated node.".to_owned(),
            );
        }

        let (node_count, curable_count) = (snapshot.nodes().len(), curable.len());
        let mut obstacles = vec![(
            Reason::new("Preemption is not helpful for scheduling", Changes::empty()),
            node_count - curable_count,
        )];
        let hopeless = |obstacles: &[(Reason, usize)]| {
            Preemption::Impossible(format!(
                "preemption: {}",
                sentence(node_count, obstacles.iter().map(|(reason, count)| (reason, *count)))
            ))
        };
        if curable_count == 0 || !dry_run.has_possible_victims() {
            obstacles.push((victims::none_found(), curable_count));
            return hopeless(&obstacles);
        }
        if let Some(why) = self.budgets.borrow().problem() {
            return Preemption::Wait(format!("preemption: not tried without PodDisruptionBudgets: {why}."));
        }

        let enough = (curable_count * self.percentage / 100).max(self.at_least);
        // A gang's shortlist does the same for its members, and a queue's victims are not a matter of priority.
        let needs =
            (!is_queued && dry_run.caches().gang_id_of(pod).is_none()).then(|| dry_run.needs()).flatten();
        let rule_out = |dry_run: &dyn DryRun, budgets: Option<&Budgets>, nodes: &mut NodeSet| {
            let ask = |needs: &Vec<_>| {
                self.headroom.borrow_mut().rule_out(
                    dry_run.snapshot(),
                    (dry_run.pod(), needs),
                    budgets,
                    nodes,
                )
            };
            needs.as_ref().map(ask).unwrap_or_default()
        };
        let mut possible = curable.clone();
        obstacles.extend(rule_out(dry_run, None, &mut possible));
        let within_budgets = |dry_run: &dyn DryRun| {
            let mut nodes = possible.clone();
            rule_out(dry_run, Some(&self.budgets.borrow()), &mut nodes);
            nodes
        };
        // The search starts where it would with no node ruled out, so that ties end the same.
        let hopeless_before =
            curable.iter().take(random % curable_count).filter(|node| !possible.contains(*node));
        let start = random % curable_count - hopeless_before.count();
        let mut finder = Finder::new(dry_run, &self.budgets);
        loop {
            // What ruled a node out for an earlier member may be gone, so the last look is a fresh one.
            let is_afresh = finder.dry_run.shortlist().visited.is_empty();
            let mut obstacles = obstacles.clone();
            match cheapest(&mut finder, &possible, (start, enough), &within_budgets, &mut obstacles) {
                Some(found) => return found,
                None if is_afresh => return hopeless(&obstacles),
                None => *finder.dry_run.shortlist() = Shortlist::default(),
            }
        }
    }
}

/// Visits nodes from the one at `start` until the shortlist has `enough`, and takes the best from it.
/// If all of those break a budget, it goes on among the nodes that `within_budgets` gives.
fn cheapest(
    finder: &mut Finder,
    curable: &NodeSet,
    (start, enough): (usize, usize),
    within_budgets: &dyn Fn(&dyn DryRun) -> NodeSet,
    obstacles: &mut Vec<(Reason, usize)>,
) -> Option<Preemption> {
    let list = finder.dry_run.shortlist();
    let changed: NodeSet = list.changed.drain(..).filter(|node| curable.contains(*node)).collect();
    let (changed, unvisited) = (changed.and(&list.visited), curable.clone().without(&list.visited));
    let (start, mut harmless) = (start % unvisited.len().max(1), None);
    for node in changed.iter().chain(unvisited.iter().skip(start)).chain(unvisited.iter().take(start)) {
        let candidates = &finder.dry_run.shortlist().candidates;
        let (count, best) = (candidates.len(), candidates.keys().next());
        if count >= enough && best.is_some_and(|(cost, _)| cost.breaks_nothing()) && !changed.contains(node) {
            break;
        }
        let seeks_no_breach = count >= enough && best.is_some_and(|(cost, _)| cost.budgets_broken > 0);
        if seeks_no_breach && !harmless.get_or_insert_with(|| within_budgets(finder.dry_run)).contains(node) {
            continue;
        }
        if !finder.dry_run.may_visit(node, count > 0) {
            if count > 0 {
                break;
            }
            return Some(Preemption::Wait(
                "preemption: the search was cut short, as it took too long.".to_owned(),
            ));
        }
        let outcome = finder.on_node(node);
        let list = finder.dry_run.shortlist();
        list.visited.insert(node);
        match outcome {
            Ok(victims) => {
                list.found += 1;
                list.candidates.insert((victims.cost, list.found), node);
            }
            Err(reasons) => reasons.into_iter().for_each(|reason| {
                match obstacles.iter_mut().find(|(known, _)| *known == reason) {
                    Some((_, count)) => *count += 1,
                    None => obstacles.push((reason, 1)),
                }
            }),
        }
    }
    if finder.dry_run.needs_review() && !finder.dry_run.shortlist().candidates.is_empty() {
        return Some(after_review(finder));
    }
    while let Some(((cost, order), node)) = finder.dry_run.shortlist().candidates.pop_first() {
        match curable.contains(node).then(|| finder.on_node(node)) {
            Some(Ok(victims)) if victims.cost <= cost => return Some(Preemption::Evict { node, victims }),
            Some(Ok(victims)) => {
                finder.dry_run.shortlist().candidates.insert((victims.cost, order), node);
            }
            Some(Err(_)) => {}
            None => finder.dry_run.shortlist().visited.remove(node),
        }
    }
    None
}

/// The best of what is left of the shortlist when the extenders have had their say.
fn after_review(finder: &mut Finder) -> Preemption {
    let propose = |node: NodeId, finder: &mut Finder| {
        let Victims { pods, cost, .. } = finder.on_node(node).ok()?;
        let on_the_node = pods.iter().filter(|pod| finder.dry_run.snapshot().node_of(&pod.uid) == Some(node));
        Some(Proposal {
            node,
            victims: on_the_node.map(|pod| pod.uid.clone()).collect(),
            budgets_broken: cost.budgets_broken,
        })
    };
    let shortlist = std::mem::take(&mut finder.dry_run.shortlist().candidates);
    let proposals = shortlist.into_values().filter_map(|node| propose(node, finder)).collect();
    let reviewed = match finder.dry_run.review(proposals) {
        Ok(reviewed) => reviewed,
        Err(rejected) => return Preemption::Unreviewed(rejected),
    };
    let costed =
        reviewed.into_iter().filter_map(|proposal| Some((proposal.node, finder.as_proposed(&proposal)?)));
    match costed.min_by_key(|(_, victims)| victims.cost) {
        Some((node, victims)) => Preemption::Evict { node, victims },
        None => Preemption::Impossible("preemption: no candidate node for preemption".to_owned()),
    }
}
