//! NodeResourcesFit's three ways to score.

use serde::Deserialize;

use super::load::Load;
use super::memo::Memo;
use super::{WeightedResource, is_scored, or_defaults};
use crate::cache::{BLOCK, lanes};
use crate::document::{FieldError, within};
use crate::framework::{Cycle, Scores};
use crate::plugins::builtin::floats::{Lanes, at_least, floor, to_integer};

#[derive(Clone, Copy, Default, Deserialize)]
enum Kind {
    #[default]
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StrategyArgs {
    r#type: Kind,
    resources: Vec<WeightedResource>,
    requested_to_capacity_ratio: RatioArgs,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RatioArgs {
    shape: Vec<Point>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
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

    pub(super) fn score(&self, cycle: &Cycle, scores: &mut Scores) {
        let requests = &cycle.pod().spec.scoring_incoming;
        let resources: Vec<_> = self
            .resources
            .iter()
            .filter(|resource| is_scored(&resource.name, requests.get(&resource.name)))
            .map(|resource| {
                (
                    cycle.snapshot().column(&resource.name),
                    requests.get(&resource.name),
                    resource.weight as f64,
                )
            })
            .collect();
        // The shaped mean is rounded, and the other two are cut.
        let rounding = if matches!(self.curve, Curve::Shaped(_)) { 0.5 } else { 0.0 };
        let shape = self.resources.iter().map(|resource| requests.get(&resource.name));
        self.memo.score(
            cycle.snapshot(),
            shape,
            scores,
            #[inline(always)]
            |block| {
                let (mut sums, mut weights) = ([0.0; BLOCK], [0.0; BLOCK]);
                for (column, request, weight) in &resources {
                    let (each, counts) = self.curve.apply(&Load::new(
                        block,
                        &column.allocatable,
                        &column.scoring_free,
                        *request,
                    ));
                    for lane in 0..BLOCK {
                        sums[lane] += each[lane] * weight;
                        weights[lane] += counts[lane] * weight;
                    }
                }
                lanes(|lane| to_integer(floor(sums[lane] / at_least(weights[lane], 1.0) + rounding)) as u8)
            },
        );
    }
}

impl Curve {
    /// Each node's score for one resource, and 1 or 0 for whether that enters the node's mean.
    #[inline(always)]
    fn apply(&self, load: &Load) -> (Lanes, Lanes) {
        match self {
            Self::PercentLeft => (load.percent_left(), load.offered()),
            Self::PercentUsed => (load.percent_used(), load.offered()),
            Self::Shaped(table) => {
                let (used, offered) = (load.percent_used(), load.offered());
                let each: Lanes = lanes(|lane| table[to_integer(used[lane]) as usize] * offered[lane]);
                (each, each.map(|score| f64::from(score > 0.0)))
            }
        }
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
