//! berth with a plugin from outside: each node runs only as many licensed pods as it has seats.
//!
//! A node's `example.com/seats` label says how many it has, and a pod with the label
//! `example.com/licensed` takes one. To run it:
//!
//! ```sh
//! cargo run --example license_seats -- run --config examples/license_seats.yaml
//! ```

use std::process::ExitCode;

use berth_scheduler::{
    Candidates, Changes, Cycle, FieldError, Filter, MAX_SCORE, NodeId, Plugin, Pod, Reason, Registry, Score,
    Scores, Setup, Snapshot, Stages, run_cli,
};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LicenseSeats {
    /// For the nodes without a valid label.
    default_seats: u32,
}

fn is_licensed(pod: &Pod) -> bool {
    pod.label("example.com/licensed").is_some()
}

impl LicenseSeats {
    fn free_seats(&self, snapshot: &Snapshot, node: NodeId) -> i64 {
        let labelled = snapshot.node(node).and_then(|node| node.label("example.com/seats")?.parse().ok());
        let taken = snapshot.pods_on(node).filter(|pod| is_licensed(pod)).count();
        i64::from(labelled.unwrap_or(self.default_seats)) - taken as i64
    }
}

impl Plugin for LicenseSeats {
    const NAME: &'static str = "LicenseSeats";
    type Args = Self;
    type State = ();

    fn new(args: Self, _: &mut Setup) -> Result<Self, FieldError> {
        Ok(args)
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.filter().score()
    }
}

impl Filter for LicenseSeats {
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        // The changes that can free a seat. After any of them, berth tries the refused pod again.
        let retry_on = Changes::POD_REMOVED | Changes::POD_UPDATED | Changes::NODE_LABELS;
        if is_licensed(cycle.pod()) {
            nodes.check_each(cycle, |id, _| match self.free_seats(cycle.snapshot(), id) {
                1.. => Ok(()),
                _ => Err(Reason::new("node(s) had no free license seat", retry_on).curable()),
            });
        }
    }
}

impl Score for LicenseSeats {
    fn score(&self, cycle: &Cycle, (): &mut (), scores: &mut Scores) {
        if is_licensed(cycle.pod()) {
            scores.set_each(|id| self.free_seats(cycle.snapshot(), id).max(0));
        }
    }

    fn normalize(&self, _: &Cycle, (): &(), scores: &mut Scores) {
        let (_, most) = scores.range();
        scores.rescale(|seats| MAX_SCORE * seats / most.max(1));
    }
}

fn main() -> ExitCode {
    run_cli(&Registry::default().with::<LicenseSeats>())
}
