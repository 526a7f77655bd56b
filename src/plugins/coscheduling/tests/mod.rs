mod admission;
mod arrangement;
mod holds;
mod joining;
mod making_room;
mod quorum;
mod status;
mod topology;

use serde_json::json;

use crate::testing::gangs::coscheduling;
use crate::testing::{Harness, node};

const NOTHING: [&str; 0] = [];

/// One node with room for this many members.
fn room_for(members: usize) -> Harness {
    let mut harness = coscheduling(json!({}));
    harness.apply([node("n", &members.to_string())]);
    harness
}

fn reserved(harness: &Harness) -> usize {
    harness.scheduler.snapshot().placed_count()
}
