//! Who would have to leave one node, and what that would cost.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;

use smallvec::SmallVec;

use super::budgets::Budgets;
use crate::framework::{DryRun, Gang, Reason};
use crate::model::{Changes, GangId, Moment, NodeId, Pod, Uid};

/// Lower is better, field by field.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    budgets_broken: usize,
    gangs_broken: usize,
    top_priority: i32,
    /// Each priority is shifted to be positive, so that another victim never lowers the sum.
    priority_sum: i64,
    victims: usize,
    /// Of the victims with the top priority, when the one that has run longest started.
    earliest_start: Reverse<Moment>,
}

impl Cost {
    pub(super) fn breaks_nothing(&self) -> bool {
        self.budgets_broken == 0 && self.gangs_broken == 0
    }
}

/// What evicting a pod would harm.
#[derive(Clone, Default)]
struct Harm {
    breaks_budget: bool,
    breaks_gang: Option<GangId>,
    is_leaving_anyway: bool,
}

fn started(pod: &Pod) -> Moment {
    pod.started.unwrap_or(Moment::NEVER)
}

/// `pods` go from the most important to the least.
fn assess(dry_run: &dyn DryRun, budgets: &Budgets, pods: Vec<Arc<Pod>>) -> Vec<(Arc<Pod>, Harm)> {
    let mut assessed: Vec<(Arc<Pod>, Harm)> = pods
        .into_iter()
        .map(|pod| {
            let is_leaving_anyway = dry_run.snapshot().is_evicting(&pod);
            (pod, Harm { is_leaving_anyway, ..Harm::default() })
        })
        .collect();

    let mut allowances: SmallVec<[(Uid, i64); 2]> = SmallVec::new();
    for (pod, harm) in assessed.iter_mut().filter(|(_, harm)| !harm.is_leaving_anyway) {
        for budget in budgets.covering(pod) {
            let at = allowances.iter().position(|(uid, _)| *uid == budget.id.uid).unwrap_or_else(|| {
                allowances.push((budget.id.uid.clone(), budgets.allowance(budget)));
                allowances.len() - 1
            });
            allowances[at].1 = allowances[at].1.saturating_sub(1);
            harm.breaks_budget |= allowances[at].1 < 0;
        }
    }

    // The members that a gang can spare are its least important. One that is short has nothing to lose.
    let mut gangs: Vec<Gang> = Vec::new();
    for (pod, harm) in assessed.iter_mut().rev().filter(|(_, harm)| !harm.is_leaving_anyway) {
        let Some(mut gang) = dry_run.caches().gang_of(pod).filter(|gang| gang.missing.is_met()) else {
            continue;
        };
        if let Some(at) = gangs.iter().position(|known| known.id == gang.id) {
            gang.missing = gangs.swap_remove(at).missing;
        }
        if gang.needs_member() {
            harm.breaks_gang = Some(gang.id.clone());
        } else {
            gang.lose_member();
        }
        gangs.push(gang);
    }
    assessed
}

/// The fewest and least important pods whose eviction lets the pod fit, or why none would.
pub(super) fn on_node(
    dry_run: &mut dyn DryRun,
    budgets: &RefCell<Budgets>,
    own_gang: Option<&GangId>,
    node: NodeId,
) -> Result<(Cost, Vec<Arc<Pod>>), Vec<Reason>> {
    let is_fair_game = |pod: &&Arc<Pod>| {
        pod.priority() < dry_run.pod().priority()
            && own_gang.is_none_or(|own| dry_run.caches().gang_id_of(pod).as_ref() != Some(own))
    };
    let mut pods: Vec<Arc<Pod>> =
        dry_run.snapshot().shared_pods_on(node).filter(is_fair_game).cloned().collect();
    if pods.is_empty() {
        return Err(vec![none_found()]);
    }
    pods.sort_by(|left, right| {
        let importance = |pod: &Pod| (Reverse(pod.priority()), started(pod));
        importance(left).cmp(&importance(right)).then_with(|| left.uid.cmp(&right.uid))
    });
    let mut assessed = assess(dry_run, &budgets.borrow(), pods);
    assessed
        .sort_by_key(|(_, harm)| (harm.is_leaving_anyway, !harm.breaks_budget, harm.breaks_gang.is_none()));
    let (pods, harms): (Vec<Arc<Pod>>, Vec<Harm>) = assessed.into_iter().unzip();

    let must_go = dry_run.victims_on(node, &pods)?;
    let victims: Vec<Arc<Pod>> = must_go.iter().map(|position| Arc::clone(&pods[*position])).collect();
    let mut gangs: Vec<&GangId> =
        must_go.iter().filter_map(|position| harms[*position].breaks_gang.as_ref()).collect();
    gangs.sort();
    gangs.dedup();
    let top_priority =
        victims.iter().map(|victim| victim.priority()).max().ok_or_else(|| vec![none_found()])?;
    let at_the_top = victims.iter().filter(|victim| victim.priority() == top_priority);
    let cost = Cost {
        budgets_broken: must_go.iter().filter(|position| harms[**position].breaks_budget).count(),
        gangs_broken: gangs.len(),
        top_priority,
        priority_sum: victims.iter().map(|victim| i64::from(victim.priority()) - i64::from(i32::MIN)).sum(),
        victims: victims.len(),
        earliest_start: Reverse(at_the_top.map(|victim| started(victim)).min().unwrap_or_default()),
    };
    Ok((cost, victims))
}

pub(super) fn none_found() -> Reason {
    Reason::new("No preemption victims found for incoming pod", Changes::empty())
}
