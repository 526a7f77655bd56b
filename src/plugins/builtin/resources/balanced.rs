//! NodeResourcesBalancedAllocation: prefers nodes whose resources would be equally used.

use serde::Deserialize;

use super::Memo;
use super::load::Load;
use super::{WeightedResource, is_scored, or_defaults};
use crate::cache::{BLOCK, lanes};
use crate::document::FieldError;
use crate::framework::{Cycle, MAX_SCORE, Plugin, Score, Scores, Setup, Stages};
use crate::model::Symbol;
use crate::plugins::builtin::floats::{Lanes, at_least, floor_to_integer};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Args {
    resources: Vec<WeightedResource>,
}

pub(crate) struct BalancedAllocation {
    resources: Vec<Symbol>,
    memo: Memo,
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
        Ok(Self { resources, memo: Memo::default() })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.score()
    }
}

/// The population standard deviation of the fractions used, leaving out those that are NaN.
#[inline(always)]
fn deviation(uses: &[Lanes]) -> Lanes {
    if let [first, second] = uses {
        return lanes(|lane| at_least(((first[lane] - second[lane]) / 2.0).abs(), 0.0));
    }
    lanes(|lane| {
        let mut fractions = uses.iter().map(|used| used[lane]).filter(|fraction| !fraction.is_nan());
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
        let shape = requests.clone().map(|(_, request)| request);
        let resources: Vec<_> = requests
            .filter(|(resource, request)| is_scored(resource, *request))
            .map(|(resource, request)| (cycle.snapshot().column(resource), request))
            .collect();
        let mut uses = vec![[0.0; BLOCK]; resources.len()];
        self.memo.score(
            cycle.snapshot(),
            shape,
            scores,
            #[inline(always)]
            |block| {
                for (place, (column, request)) in uses.iter_mut().zip(&resources) {
                    Load::new(block, &column.allocatable, &column.free, *request).write_fraction_used(place);
                }
                let deviation = deviation(&uses);
                lanes(|lane| floor_to_integer((1.0 - deviation[lane]) * MAX_SCORE as f64) as u8)
            },
        );
    }
}
