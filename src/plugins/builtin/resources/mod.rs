//! The plugins that weigh requests against what nodes offer.

mod balanced;
mod fit;
mod load;
mod strategy;

use std::cell::RefCell;
use std::collections::VecDeque;

use serde::Deserialize;

use crate::cache::{BLOCK, Block, Snapshot, vectorised};
use crate::framework::Scores;
use crate::model::{CPU, MEMORY, Symbol, is_optional};
pub(crate) use balanced::BalancedAllocation;
pub(crate) use fit::NodeResourcesFit;

/// An entry of a `resources` arg.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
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

/// With more shapes than this taking turns, most blocks would have changed between two turns anyway.
const MOST_SHAPES: usize = 32;

#[derive(Default)]
struct Shape {
    requests: Vec<i64>,
    scores: Vec<u8>,
    /// For each block, its version when it was scored.
    versions: Vec<Option<u64>>,
}

/// The latest shape comes first.
#[derive(Default)]
struct Memo(RefCell<VecDeque<Shape>>);

impl Memo {
    /// Calls `score` only for the blocks that have changed since a pod last had these requests.
    fn score(
        &self,
        snapshot: &Snapshot,
        requests: impl Iterator<Item = i64> + Clone,
        scores: &mut Scores,
        mut score: impl FnMut(Block) -> [u8; BLOCK],
    ) {
        let (mut shapes, nodes) = (self.0.borrow_mut(), scores.nodes());
        let known = shapes.iter().position(|shape| shape.requests.iter().copied().eq(requests.clone()));
        let mut shape = shapes.remove(known.unwrap_or(MOST_SHAPES - 1)).unwrap_or_default();
        if known.is_none() {
            shape.requests = requests.collect();
            shape.versions.clear();
        }
        shape.scores.resize(nodes.width(), 0);
        shape.versions.resize(nodes.width() / BLOCK, None);
        vectorised(
            #[inline(always)]
            || {
                for block in nodes.blocks() {
                    let version = Some(snapshot.version_of(block));
                    if std::mem::replace(&mut shape.versions[block.index], version) != version {
                        *block.of_mut(&mut shape.scores) = score(block);
                    }
                }
            },
        );
        scores.set_finished(&shape.scores);
        shapes.push_front(shape);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::testing::random::Random;
    use crate::testing::{Harness, With, node, on, pod};

    #[test]
    fn kept_scores_equal_fresh_ones_after_any_changes() {
        let (mut random, mut seasoned) = (Random::new(1, 1), Harness::new());
        let mut truth: Vec<Value> = (0..70).map(|number| node(&format!("n{number}"), "8")).collect();
        seasoned.apply(truth.clone());
        for step in 0..150 {
            let (name, cpu) = (format!("n{}", random.below(140)), format!("{}00m", 1 + random.below(40)));
            if random.chance(25) {
                seasoned.delete(&truth.remove(random.below(truth.len())));
            } else {
                let object = match random.chance(50) {
                    true => node(&name, random.pick(&["8", "16"])),
                    false => pod(&format!("p{step}"), &cpu).with(on(&name)),
                };
                truth.retain(|other| other["metadata"]["name"] != object["metadata"]["name"]);
                truth.push(object.clone());
                seasoned.apply([object]);
            }
            // Some skip blocks, and between them they are more than are kept.
            let only_one = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": name}}});
            let asker = pod("asker", if random.chance(50) { "1" } else { &cpu });
            let asker = if random.chance(20) { asker.with(only_one) } else { asker };
            assert_eq!(
                seasoned.totals(&asker),
                Harness::new().apply(truth.clone()).totals(&asker),
                "step {step}"
            );
        }
    }
}
