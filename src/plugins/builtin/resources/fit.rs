//! NodeResourcesFit.

use serde::Deserialize;

use super::strategy::{Strategy, StrategyArgs};
use crate::document::FieldError;
use crate::framework::{Candidates, Cycle, Filter, Plugin, Reason, Score, Scores, Stages};
use crate::model::{Change, Changes, PODS, Pod, Symbol, is_extended};

const ROOM_FREED: Changes = Changes::POD_REMOVED.union(Changes::POD_SHRUNK).union(Changes::NODE_ALLOCATABLE);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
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

    fn new(args: Args) -> Result<Self, FieldError> {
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
        stages.filter().score()
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        let Some((node, _)) = &change.node else { return true };
        self.needs(cycle.pod())
            .all(|(resource, amount)| amount <= cycle.snapshot().column(resource).free_on(*node))
    }
}

impl NodeResourcesFit {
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
            let short = nodes.nodes().below(&column.free, amount);
            if *resource == *PODS {
                shortages.push((short, Reason::new("Too many pods", ROOM_FREED)));
            } else if !short.is_empty() {
                let insufficient = |retry_on| Reason::new("Insufficient", retry_on).about(resource);
                let too_small = short.below(&column.allocatable, amount);
                shortages.push((short.without(&too_small), insufficient(ROOM_FREED)));
                shortages.push((too_small, insufficient(Changes::NODE_ALLOCATABLE)));
            }
        }
        nodes.reject_for_each(shortages.iter().map(|(short, reason)| (short, reason.clone())));
    }
}

impl Score for NodeResourcesFit {
    fn score(&self, cycle: &Cycle, (): &mut (), scores: &mut Scores) {
        self.strategy.score(cycle, scores);
    }
}
