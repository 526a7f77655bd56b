//! NodeResourcesFit's three ways to score.

use std::rc::Rc;

use serde::Deserialize;

use super::Memo;
use super::load::Load;
use super::{WeightedResource, is_scored, or_defaults};
use crate::cache::{Amounts, BLOCK, Block, lanes};
use crate::document::{FieldError, within};
use crate::framework::{Cycle, Scores};
use crate::model::Symbol;
use crate::plugins::builtin::floats::{at_least, floor_to_integer};

#[derive(Clone, Copy, Default, Deserialize)]
enum Kind {
    #[default]
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct StrategyArgs {
    r#type: Kind,
    resources: Vec<WeightedResource>,
    requested_to_capacity_ratio: RatioArgs,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RatioArgs {
    shape: Vec<Point>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Point {
    utilization: i64,
    score: i64,
}

enum Curve {
    PercentLeft,
    PercentUsed,
    /// The score at each whole percentage of use.
    Shaped(Vec<f64>),
}

pub(super) struct Strategy {
    curve: Curve,
    resources: Vec<WeightedResource>,
    memo: Memo,
}

impl Strategy {
    pub(super) fn new(args: StrategyArgs) -> Result<Self, FieldError> {
        let resources = or_defaults(args.resources);
        for (index, resource) in resources.iter().enumerate() {
            within(&format!("resources[{index}].weight"), resource.weight, 1..=100)?;
        }
        let curve = match args.r#type {
            Kind::LeastAllocated => Curve::PercentLeft,
            Kind::MostAllocated => Curve::PercentUsed,
            Kind::RequestedToCapacityRatio => Curve::Shaped(
                tabulate(&args.requested_to_capacity_ratio.shape)
                    .map_err(|error| error.under("requestedToCapacityRatio.shape"))?,
            ),
        };
        Ok(Self { curve, resources, memo: Memo::default() })
    }

    /// The named resources that the pod takes from a plugin, each with its request and its weight.
    fn supplied(&self, cycle: &Cycle) -> Vec<(Rc<Amounts>, i64, f64)> {
        let snapshot = cycle.snapshot();
        let part = |(name, request): (Symbol, i64)| {
            let named = self.resources.iter().find(|resource| resource.name == name)?;
            Some((snapshot.supplied_amounts(&name)?, request, named.weight as f64))
        };
        let could_be_one = self.resources.iter().any(|resource| resource.name.contains('/'));
        if could_be_one {
            snapshot.supplied_requests(cycle.pod()).into_iter().filter_map(part).collect()
        } else {
            Vec::new()
        }
    }

    pub(super) fn score(&self, cycle: &Cycle, scores: &mut Scores) {
        let (snapshot, requests) = (cycle.snapshot(), &cycle.pod().spec.scoring_incoming);
        let shape = self.resources.iter().map(|resource| requests.get(&resource.name));
        let devices = self.supplied(cycle);
        let own = (self.resources.iter().zip(shape.clone()))
            .filter(|(resource, request)| is_scored(&resource.name, *request))
            .map(|(resource, request)| (snapshot.column(&resource.name), request, resource.weight as f64));
        let all_count = devices.is_empty()
            && own.clone().all(|(column, ..)| column.nodes_offering == snapshot.nodes().len());
        let parts: Vec<Part> = own
            .map(|(column, request, weight)| Part {
                allocatable: &column.allocatable,
                free: &column.scoring_free,
                request,
                weight,
            })
            .chain(devices.iter().map(|&(ref it, request, weight)| Part {
                allocatable: &it.total,
                free: &it.free,
                request,
                weight,
            }))
            .collect();
        // Devices come and go without a change to the versions that kept scores go by.
        let unkept = Memo::default();
        (if devices.is_empty() { &self.memo } else { &unkept }).score(
            snapshot,
            shape,
            scores,
            #[inline(always)]
            |block| self.curve.mean(&parts, all_count, block),
        );
    }
}

/// One resource's part in a pod's score.
struct Part<'a> {
    allocatable: &'a [i64],
    free: &'a [i64],
    request: i64,
    weight: f64,
}

impl Curve {
    /// The weighted mean over the resources that count on each node. `all_count` saves finding out which.
    #[inline(always)]
    fn mean(&self, parts: &[Part], all_count: bool, block: Block) -> [u8; BLOCK] {
        let (mut sums, mut weights) = ([0.0; BLOCK], [0.0; BLOCK]);
        for &Part { allocatable, free, request, weight } in parts {
            let load = Load::new(block, allocatable, free, request);
            match self {
                Self::PercentLeft => load.add_percent_left(weight, &mut sums),
                Self::PercentUsed => load.add_percent_used(weight, &mut sums),
                Self::Shaped(table) => {
                    let (mut used, offered) = ([0.0; BLOCK], load.offered());
                    load.add_percent_used(1.0, &mut used);
                    for lane in 0..BLOCK {
                        let score = table[used[lane] as usize] * offered[lane];
                        sums[lane] += score * weight;
                        weights[lane] += f64::from(score > 0.0) * weight;
                    }
                    continue;
                }
            }
            if !all_count {
                let offered = load.offered();
                weights = lanes(|lane| weights[lane] + offered[lane] * weight);
            }
        }
        // The shaped mean is rounded, and the other two are cut.
        let rounding = match self {
            Self::Shaped(_) => 0.5,
            _ if !all_count => 0.0,
            _ => {
                // The half keeps a whole quotient clear of the product's rounding error.
                let share = 1.0 / at_least(parts.iter().map(|part| part.weight).sum(), 1.0);
                return lanes(|lane| floor_to_integer((sums[lane] + 0.5) * share) as u8);
            }
        };
        lanes(|lane| floor_to_integer(sums[lane] / at_least(weights[lane], 1.0) + rounding) as u8)
    }
}

fn tabulate(shape: &[Point]) -> Result<Vec<f64>, FieldError> {
    let last = shape.last().ok_or_else(|| FieldError::new("", "needs at least one point"))?;
    let mut lowest_next = 0;
    for (index, point) in shape.iter().enumerate() {
        let path = format!("[{index}].utilization");
        if within(&path, point.utilization, 0..=100)? < lowest_next {
            return Err(FieldError::new(path, "must be higher than that of the point before"));
        }
        lowest_next = point.utilization + 1;
        within(&format!("[{index}].score"), point.score, 0..=10)?;
    }
    let at = |percent: i64| match shape.iter().position(|point| percent <= point.utilization) {
        None => 10 * last.score,
        Some(0) => 10 * shape[0].score,
        Some(next) => {
            let (from, to) = (&shape[next - 1], &shape[next]);
            10 * from.score
                + 10 * (to.score - from.score) * (percent - from.utilization)
                    / (to.utilization - from.utilization)
        }
    };
    Ok((0..=100).map(|percent| at(percent) as f64).collect())
}
