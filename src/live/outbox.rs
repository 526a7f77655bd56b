//! The writes that wait for a turn, and whose turn it is.

use std::collections::VecDeque;

use crate::io::Task;
use crate::model::{ConditionWrite, Event};
use crate::scheduler::TaskId;

/// The core bounds binds and conditions itself. Past this many, new Events are dropped.
const MOST_EVENTS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    Bind,
    Condition,
    Event,
}

#[derive(Default)]
pub(super) struct Outbox {
    pub binds: VecDeque<(TaskId, Task)>,
    pub conditions: VecDeque<ConditionWrite>,
    pub events: VecDeque<Event>,
}

impl Outbox {
    /// Returns false if there was no room.
    pub(super) fn offer_event(&mut self, event: Event) -> bool {
        let has_room = self.events.len() < MOST_EVENTS;
        if has_room {
            self.events.push_back(event);
        }
        has_room
    }

    pub(super) fn lengths(&self) -> [usize; 3] {
        [self.binds.len(), self.conditions.len(), self.events.len()]
    }
}

/// Chooses the lane of each write. Both arrays are indexed by `Lane`.
///
/// Binds go first, but every eighth turn belongs to a condition and every sixty-fourth to an Event, so
/// neither starves. Events that are about to overflow get every other turn.
pub(super) fn next_lane(turn: u64, waiting: [usize; 3], in_flight: [usize; 3], limit: usize) -> Option<Lane> {
    if in_flight.iter().sum::<usize>() >= limit {
        return None;
    }
    let [binds, conditions, events] = waiting;
    let [binds_in_flight, _, events_in_flight] = in_flight;
    let events_turn = turn % if events > MOST_EVENTS / 2 { 2 } else { 64 } == 1;
    // Events cost the API server as much as binds do, so they never take many of the slots, and none
    // in the moment between two batches of binds.
    let event = events > 0
        && events_in_flight < limit.div_ceil(2)
        && (events_turn || binds_in_flight < limit.div_ceil(2));
    let order = match turn % 8 {
        0 => [Lane::Condition, Lane::Bind, Lane::Event],
        _ if events_turn => [Lane::Event, Lane::Bind, Lane::Condition],
        _ => [Lane::Bind, Lane::Condition, Lane::Event],
    };
    order.into_iter().find(|lane| [binds > 0, conditions > 0, event][*lane as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(waiting: [usize; 3], in_flight: [usize; 3]) -> [usize; 3] {
        let mut shares = [0; 3];
        (0..64)
            .filter_map(|turn| next_lane(turn, waiting, in_flight, 32))
            .for_each(|lane| shares[lane as usize] += 1);
        shares
    }

    #[test]
    fn binds_go_first_and_nothing_starves() {
        assert_eq!(shares([9, 9, 9], [31, 0, 0]), [55, 8, 1]);
        assert_eq!(shares([0, 9, 9], [0, 0, 0]), [0, 63, 1]);
        assert_eq!(shares([0, 0, 9], [0, 0, 0]), [0, 0, 64]);
    }

    #[test]
    fn events_keep_pace_with_binds_rather_than_overflow() {
        assert_eq!(shares([9, 0, MOST_EVENTS], [20, 0, 0]), [32, 0, 32]);
    }

    #[test]
    fn events_leave_slots_for_binds_and_nothing_passes_the_limit() {
        assert_eq!(shares([0, 0, 9], [0, 0, 16]), [0, 0, 0]);
        assert_eq!(shares([9, 9, 9], [30, 1, 1]), [0, 0, 0]);
    }
}
