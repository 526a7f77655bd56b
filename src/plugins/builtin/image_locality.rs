//! ImageLocality: prefers nodes that hold the pod's images, in proportion to how common each image is.

use super::plain_plugin;
use crate::framework::{Cycle, MAX_SCORE, Score, Scores};

const MIB: i64 = 1024 * 1024;
const WORTH_NOTHING_BELOW: i64 = 23 * MIB;
const MOST_PER_CONTAINER: i64 = 1000 * MIB;

plain_plugin!(ImageLocality: score);

fn most_that_counts(cycle: &Cycle) -> i64 {
    MOST_PER_CONTAINER * cycle.pod().spec.rules.images.len().max(1) as i64
}

impl Score for ImageLocality {
    fn score(&self, cycle: &Cycle, (): &mut (), scores: &mut Scores) {
        let (snapshot, most) = (cycle.snapshot(), most_that_counts(cycle));
        for by_size in cycle.pod().spec.rules.images.iter().map(|image| snapshot.image(image)) {
            let holders: usize = by_size.iter().map(|(_, holders)| holders.len()).sum();
            for (size, group) in by_size {
                let share = holders as f64 / snapshot.nodes().len() as f64;
                scores.add_to_group(group, ((*size as f64 * share) as i64).clamp(0, most));
            }
        }
    }

    fn normalize(&self, cycle: &Cycle, (): &(), scores: &mut Scores) {
        let most = most_that_counts(cycle);
        scores.rescale(|bytes| {
            MAX_SCORE * (bytes.clamp(WORTH_NOTHING_BELOW, most) - WORTH_NOTHING_BELOW)
                / (most - WORTH_NOTHING_BELOW)
        });
    }
}
