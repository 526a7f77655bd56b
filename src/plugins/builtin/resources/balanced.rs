//! NodeResourcesBalancedAllocation: prefers nodes whose resources would be equally used.

use std::array;

use serde::Deserialize;

use super::lanes::{Lanes, Load, at_least, floor, to_integer};
use super::{WeightedResource, is_scored, or_defaults};
use crate::document::FieldError;
use crate::framework::{Cycle, MAX_SCORE, Plugin, Score, Scores, Setup, Stages};
use crate::model::Symbol;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Args {
    resources: Vec<WeightedResource>,
}

pub(crate) struct BalancedAllocation {
    resources: Vec<Symbol>,
}

impl Plugin for BalancedAllocation {
    const NAME: &'static str = "NodeResourcesBalancedAllocation";
    type Args = Args;
    type State = ();

    fn new(args: Args, _: &mut Setup) -> Result<Self, FieldError> {
        let mut resources = Vec::new();
        for (index, WeightedResource { name, weight }) in or_defaults(args.resources).into_iter().enumerate()
        {
            if weight != 1 {
                return Err(FieldError::new(format!("resources[{index}].weight"), "must be 1"));
            }
            if resources.contains(&name) {
                return Err(FieldError::new(
                    format!("resources[{index}].name"),
                    format!("{name:?} is listed twice"),
                ));
            }
            resources.push(name);
        }
        Ok(Self { resources })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.score()
    }
}

/// One resource on a block of nodes: the fraction used, and 1 or 0 for whether the node offers it.
type Use = (Lanes, Lanes);

/// The population standard deviation of the fractions that each node offers.
fn deviation(uses: &[Use]) -> Lanes {
    if let [(first, has_first), (second, has_second)] = uses {
        return array::from_fn(|lane| {
            ((first[lane] - second[lane]) / 2.0).abs() * has_first[lane] * has_second[lane]
        });
    }
    array::from_fn(|lane| {
        let mut fractions = uses.iter().filter(|(_, has)| has[lane] > 0.0).map(|(used, _)| used[lane]);
        let count = fractions.clone().count();
        if count == 2 {
            // The general formula gives the same number in theory, but can round differently.
            return ((fractions.next().unwrap_or(0.0) - fractions.next().unwrap_or(0.0)) / 2.0).abs();
        }
        let count = at_least(count as f64, 1.0);
        let mean = fractions.clone().sum::<f64>() / count;
        (fractions.map(|fraction| (fraction - mean) * (fraction - mean)).sum::<f64>() / count).sqrt()
    })
}

impl Score for BalancedAllocation {
    fn score(&self, cycle: &Cycle, (): &mut (), scores: &mut Scores) {
        let requests =
            self.resources.iter().map(|resource| (resource, cycle.pod().spec.requests.get(resource)));
        // Pods that ask for nothing would all pile onto whichever node is best balanced.
        if requests.clone().all(|(_, request)| request == 0) {
            return;
        }
        let resources: Vec<_> = requests
            .filter(|(resource, request)| is_scored(resource, *request))
            .map(|(resource, request)| (cycle.snapshot().column(resource), request))
            .collect();
        let (nodes, scores) = (scores.nodes(), scores.column());
        let mut uses: Vec<Use> = Vec::with_capacity(resources.len());
        for block in nodes.blocks() {
            uses.clear();
            uses.extend(resources.iter().map(|(column, request)| {
                let load = Load::new(block, &column.allocatable, &column.free, *request);
                (load.fraction_used(), load.offered())
            }));
            for (score, deviation) in scores[block.range()].iter_mut().zip(deviation(&uses)) {
                *score = to_integer(floor((1.0 - deviation) * MAX_SCORE as f64));
            }
        }
    }
}
