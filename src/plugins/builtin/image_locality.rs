//! ImageLocality: prefers nodes that hold the pod's images, in proportion to how common each image is.

use super::plain_plugin;
use crate::framework::{Cycle, MAX_SCORE, Score, Scores};

const MIB: i64 = 1024 * 1024;
const WORTH_NOTHING_BELOW: i64 = 23 * MIB;
const MOST_PER_CONTAINER: i64 = 1000 * MIB;

plain_plugin!(ImageLocality: score);

impl Score for ImageLocality {
    fn score(&self, cycle: &Cycle, (): &mut (), scores: &mut Scores) {
        let snapshot = cycle.snapshot();
        for (holder_count, holders) in
            cycle.pod().spec.images.iter().filter_map(|image| snapshot.image(image))
        {
            let share = holder_count as f64 / snapshot.nodes().len() as f64;
            holders.for_each(|(node, size)| scores.add(node, (size as f64 * share) as i64));
        }
    }

    fn normalize(&self, cycle: &Cycle, (): &(), scores: &mut Scores) {
        let most = MOST_PER_CONTAINER * cycle.pod().spec.images.len().max(1) as i64;
        scores.rescale(|bytes| {
            MAX_SCORE * (bytes.clamp(WORTH_NOTHING_BELOW, most) - WORTH_NOTHING_BELOW)
                / (most - WORTH_NOTHING_BELOW)
        });
    }
}
