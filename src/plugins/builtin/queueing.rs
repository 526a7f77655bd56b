//! SchedulingGates and PrioritySort.

use super::plain_plugin;
use crate::framework::{Cycle, PreEnqueue, QueueSort};
use crate::model::Rank;

plain_plugin!(SchedulingGates: pre_enqueue);

impl PreEnqueue for SchedulingGates {
    fn admits(&self, cycle: &Cycle) -> bool {
        !cycle.pod().spec.gated
    }
}

plain_plugin!(PrioritySort: queue_sort);

impl QueueSort for PrioritySort {
    fn rank(&self, cycle: &Cycle) -> Rank {
        Rank::by_priority(cycle.pod().priority().into())
    }
}
