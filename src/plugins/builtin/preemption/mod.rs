//! DefaultPreemption: which pods of lower priority to evict, and from which node.

mod budgets;
mod victims;

use std::cell::RefCell;
use std::rc::Rc;

use serde::Deserialize;

use crate::cache::NodeSet;
use crate::document::{FieldError, within};
use crate::framework::{Cycle, DryRun, Plugin, Preempt, Preemption, Reason, Setup, Stages, sentence};
use crate::model::{Change, Changes, NodeId};
use budgets::Budgets;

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
        Ok(Self { percentage: percentage as usize, at_least: at_least as usize, budgets: setup.cache()? })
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
        let has_victims_leaving = |node: NodeId| {
            snapshot
                .pods_on(node)
                .any(|other| other.priority() < pod.priority() && snapshot.is_evicting(other))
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
        if curable_count == 0 || !snapshot.has_pods_below(pod.priority()) {
            obstacles.push((victims::none_found(), curable_count));
            return hopeless(&obstacles);
        }
        if let Some(why) = self.budgets.borrow().problem() {
            return Preemption::Wait(format!("preemption: not tried without PodDisruptionBudgets: {why}."));
        }

        let enough = (curable_count * self.percentage / 100).max(self.at_least);
        let own_gang = dry_run.caches().gang_id_of(pod);
        let (mut best, mut found) = (None, 0);
        let start = random % curable_count;
        for node in curable.iter().skip(start).chain(curable.iter().take(start)) {
            if !dry_run.may_visit(node, found > 0) {
                if found > 0 {
                    break;
                }
                return Preemption::Wait(
                    "preemption: the search was cut short, as it took too long.".to_owned(),
                );
            }
            match victims::on_node(dry_run, &self.budgets, own_gang.as_ref(), node) {
                Ok((cost, victims)) => {
                    found += 1;
                    let (lowest, ..) = match best.take() {
                        Some((lowest, node, victims)) if lowest <= cost => {
                            best.insert((lowest, node, victims))
                        }
                        _ => best.insert((cost, node, victims)),
                    };
                    if found >= enough && lowest.breaks_nothing() {
                        break;
                    }
                }
                Err(reasons) => reasons.into_iter().for_each(|reason| {
                    match obstacles.iter_mut().find(|(known, _)| *known == reason) {
                        Some((_, count)) => *count += 1,
                        None => obstacles.push((reason, 1)),
                    }
                }),
            }
        }
        best.map_or_else(|| hopeless(&obstacles), |(_, node, victims)| Preemption::Evict { node, victims })
    }
}
