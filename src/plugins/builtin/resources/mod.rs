//! The plugins that weigh requests against what nodes offer.

mod balanced;
mod fit;
mod load;
mod memo;
mod strategy;

use serde::Deserialize;

pub(crate) use balanced::BalancedAllocation;
pub(crate) use fit::NodeResourcesFit;

use crate::model::{CPU, MEMORY, Symbol, is_optional};

/// An entry of a `resources` arg.
#[derive(Deserialize)]
struct WeightedResource {
    name: Symbol,
    #[serde(default)]
    weight: i64,
}

/// With none listed, CPU and memory count alike. A missing weight is 1.
fn or_defaults(listed: Vec<WeightedResource>) -> Vec<WeightedResource> {
    if listed.is_empty() {
        return [&*CPU, &*MEMORY].map(|name| WeightedResource { name: name.clone(), weight: 1 }).into();
    }
    let default_weight = |weight| if weight == 0 { 1 } else { weight };
    listed
        .into_iter()
        .map(|entry| WeightedResource { weight: default_weight(entry.weight), ..entry })
        .collect()
}

/// A resource that only some nodes have is scored only for the pods that ask for it.
fn is_scored(resource: &Symbol, request: i64) -> bool {
    matches!(resource.as_str(), "cpu" | "memory" | "ephemeral-storage")
        || (request > 0 && is_optional(resource))
}
