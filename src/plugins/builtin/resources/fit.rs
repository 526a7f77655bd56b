//! NodeResourcesFit.

use serde::Deserialize;

use super::strategy::{Strategy, StrategyArgs};
use crate::cache::{Basis, Bid, NodeSet, Seniority};
use crate::document::FieldError;
use crate::framework::{
    Candidates, Cycle, Dependence, Explain, Filter, Fix, Need, Obstacle, Plugin, Reason, Score, Scores,
    Setup, Stages,
};
use crate::model::{Change, Changes, MEMORY, Node, NodeId, PODS, Pod, Symbol, format_roughly, is_extended};

/// The reason for a node that would be big enough if it were empty.
fn shortage(resource: &Symbol) -> Reason {
    let reason = |text| Reason::new(text, Changes::ROOM_FREED).curable();
    if *resource == *PODS { reason("Too many pods") } else { reason("Insufficient").about(resource) }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Args {
    ignored_resources: Vec<Symbol>,
    ignored_resource_groups: Vec<String>,
    scoring_strategy: StrategyArgs,
}

pub(crate) struct NodeResourcesFit {
    ignored: Vec<Symbol>,
    ignored_groups: Vec<String>,
    strategy: Strategy,
}

impl Plugin for NodeResourcesFit {
    const NAME: &'static str = "NodeResourcesFit";
    type Args = Args;
    type State = ();

    fn new(args: Args, _: &mut Setup) -> Result<Self, FieldError> {
        if let Some(index) = args.ignored_resource_groups.iter().position(|group| group.contains('/')) {
            let message = "a group is the part of a resource's name before the slash";
            return Err(FieldError::new(format!("ignoredResourceGroups[{index}]"), message));
        }
        Ok(Self {
            ignored: args.ignored_resources,
            ignored_groups: args.ignored_resource_groups,
            strategy: Strategy::new(args.scoring_strategy).map_err(|error| error.under("scoringStrategy"))?,
        })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages
            .filter()
            .explain()
            .score()
            .fixed_rule(Self::is_big_enough)
            .news_if(Self::was_short)
            .depending_on(|fit, cycle| {
                let need = |(resource, amount): (&Symbol, i64)| Need {
                    resource: resource.clone(),
                    amount,
                    reason: shortage(resource),
                };
                Dependence::Requests(fit.needs_on(cycle, None).map(need).collect())
            })
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        let Some((id, node)) = &change.node else { return true };
        // A pod that was too big for every node has yet to hear of pods leaving, or to think of evicting any.
        if change.kinds.intersects(Changes::NODE_ADDED | Changes::NODE_ALLOCATABLE) {
            return self.is_big_enough(cycle, change);
        }
        let (pod, snapshot) = (cycle.pod(), cycle.snapshot());
        // The room that a victim leaves is no news to any pod but the one that it was evicted for.
        let rivals = snapshot.nominations().on(&node.name).iter().filter(|nomination| {
            nomination.gang.is_none()
                && nomination.basis == Basis::Preemption
                && nomination.outranks(pod, &Seniority::default(), &Bid::default())
        });
        self.needs_on(cycle, Some(node)).all(|(resource, amount)| {
            let spoken_for: i128 =
                rivals.clone().map(|rival| i128::from(rival.pod.spec.takes(resource))).sum();
            i128::from(amount) + spoken_for <= snapshot.column(resource).free_on(*id).into()
        })
    }
}

impl NodeResourcesFit {
    fn is_big_enough(&self, cycle: &Cycle, change: &Change) -> bool {
        let offers = |node: &Node| {
            self.needs_on(cycle, Some(node))
                .all(|(resource, amount)| amount <= node.allocatable.get(resource))
        };
        change.node().is_none_or(offers)
    }

    /// False if the pod would have fitted beside the bound pod that has left or shrunk.
    fn was_short(&self, cycle: &Cycle, change: &Change) -> bool {
        let (Some((id, node)), Some(other)) = (&change.node, change.pods().next()) else { return true };
        let free_before =
            |resource| cycle.snapshot().column(resource).free_on(*id) - other.spec.takes(resource);
        other.node_name.is_none()
            || !cycle.snapshot().nominations().on(&node.name).is_empty()
            || self.needs_on(cycle, Some(node)).any(|(resource, amount)| free_before(resource) < amount)
    }

    /// Without what a plugin supplies on this node or, given none, may supply on some.
    fn needs_on<'a>(
        &self,
        cycle: &Cycle<'a>,
        node: Option<&Node>,
    ) -> impl Iterator<Item = (&'a Symbol, i64)> {
        let is_listed = move |resource| node.is_some_and(|node| node.allocatable.get(resource) > 0);
        self.needs(cycle.pod())
            .filter(move |(resource, _)| !cycle.snapshot().is_supplied(resource) || is_listed(resource))
    }

    fn needs<'a>(&self, pod: &'a Pod) -> impl Iterator<Item = (&'a Symbol, i64)> {
        let is_ignored = |resource: &Symbol| {
            let group = || resource.split('/').next().unwrap_or_default();
            (self.ignored.contains(resource) || self.ignored_groups.iter().any(|ignored| ignored == group()))
                && is_extended(resource)
        };
        pod.spec.requests.iter().filter(move |(resource, _)| !is_ignored(resource)).chain([(&*PODS, 1)])
    }
}

impl Filter for NodeResourcesFit {
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        let mut shortages = Vec::new();
        for (resource, amount) in self.needs(cycle.pod()) {
            let column = cycle.snapshot().column(resource);
            let mut short = nodes.nodes().below(&column.free, amount);
            if cycle.snapshot().is_supplied(resource) {
                short = short.and(&cycle.snapshot().offering(resource));
            }
            if short.is_empty() {
                continue;
            }
            let too_small = if *resource == *PODS {
                NodeSet::default()
            } else {
                short.below(&column.allocatable, amount)
            };
            shortages.push((short.without(&too_small), shortage(resource)));
            shortages
                .push((too_small, Reason::new("Insufficient", Changes::NODE_ALLOCATABLE).about(resource)));
        }
        nodes.reject_for_each(shortages.iter().map(|(short, reason)| (short, reason.clone())));
    }
}

impl Explain for NodeResourcesFit {
    fn explain(&self, cycle: &Cycle, (): &(), node: NodeId) -> Vec<Obstacle> {
        const MI: i64 = 1 << 20;
        let snapshot = cycle.snapshot();
        let obstacle = |(resource, amount): (&Symbol, i64)| {
            let (free, all) =
                (snapshot.column(resource).free_on(node), snapshot.node(node)?.allocatable.get(resource));
            let [needs, left, of] = [amount, free, all].map(|amount| format_roughly(resource, amount.into()));
            let detail = match () {
                () if amount <= free => return None,
                () if *resource == *PODS => format!("has no place left of its {of} for pods"),
                () if all == 0 => format!("needs {needs} {resource}, has none"),
                () => format!("needs {needs} {resource}, {left} free of {of}"),
            };
            // The smallest pod that frees enough, or else the largest. One that will be made again goes first.
            let lack = i128::from(amount) - snapshot.headroom(node, resource);
            let victims = snapshot
                .shared_pods_on(node)
                .filter(|pod| pod.can_be_deleted() && pod.spec.takes(resource) > 0);
            let victim = victims.min_by_key(|pod| {
                let spare = i128::from(pod.spec.takes(resource)) - lack;
                (spare < 0, pod.first_owner.is_none(), pod.priority() > cycle.pod().priority(), spare.abs())
            });
            let to = if *resource == *MEMORY && free > MI { free - free % MI } else { free };
            let deletion = victim.filter(|_| amount <= all).cloned().map(Fix::Delete);
            let can_be_lowered = *resource != *PODS && (to > 0 || deletion.is_none());
            let lowering = can_be_lowered.then(|| Fix::LowerRequest { resource: resource.clone(), to });
            Some(Obstacle::fixable(detail, deletion.into_iter().chain(lowering)))
        };
        self.needs_on(cycle, snapshot.node(node)).filter_map(obstacle).collect()
    }
}

impl Score for NodeResourcesFit {
    fn score(&self, cycle: &Cycle, (): &mut (), scores: &mut Scores) {
        self.strategy.score(cycle, scores);
    }
}
