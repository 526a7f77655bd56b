//! The writes that wait for a turn, and whose turn it is.

use std::collections::VecDeque;

use futures::future::BoxFuture;

use crate::api::Report;
use crate::scheduler::Input;

/// The core bounds the other writes itself. Past this many, new Events are dropped.
const MOST_EVENTS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// Binds, evictions and the writes that come before a bind.
    Bind,
    /// Conditions, and the status of other objects.
    Status,
    Event,
}

/// A write that has not started. It ends with what to tell the core.
pub(super) type Write = BoxFuture<'static, Input>;

#[derive(Default)]
pub(super) struct Outbox {
    pub binds: VecDeque<Write>,
    pub statuses: VecDeque<Write>,
    pub events: VecDeque<Report>,
}

impl Outbox {
    /// Returns false if there was no room.
    pub(super) fn offer_event(&mut self, event: Report) -> bool {
        let has_room = self.events.len() < MOST_EVENTS;
        if has_room {
            self.events.push_back(event);
        }
        has_room
    }

    pub(super) fn lengths(&self) -> [usize; 3] {
        [self.binds.len(), self.statuses.len(), self.events.len()]
    }
}

/// What decides the lane of the next write. The arrays are indexed by `Lane`.
#[derive(Default)]
pub(super) struct Traffic {
    pub turn: u64,
    pub in_flight: [usize; 3],
    /// Whether the core has more pods to try, so that an empty bind lane is only a lull.
    pub core_has_backlog: bool,
}

impl Traffic {
    /// Binds go first, but every eighth turn belongs to a status and every sixty-fourth to an Event, so
    /// neither starves. Events that are about to overflow get every other turn.
    pub(super) fn next_lane(&self, waiting: [usize; 3], limit: usize) -> Option<Lane> {
        if self.in_flight.iter().sum::<usize>() >= limit {
            return None;
        }
        let [binds, statuses, events] = waiting;
        let [binds_in_flight, _, events_in_flight] = self.in_flight;
        let events_turn = self.turn % if events > MOST_EVENTS / 2 { 2 } else { 64 } == 1;
        // An Event costs the API server as much as a bind, so Events neither fill a lull nor take many slots.
        let is_lull = self.core_has_backlog && binds_in_flight > 0;
        let event = events > 0 && events_in_flight < limit.div_ceil(2) && (events_turn || !is_lull);
        let order = match self.turn % 8 {
            0 => [Lane::Status, Lane::Bind, Lane::Event],
            _ if events_turn => [Lane::Event, Lane::Bind, Lane::Status],
            _ => [Lane::Bind, Lane::Status, Lane::Event],
        };
        order.into_iter().find(|lane| [binds > 0, statuses > 0, event][*lane as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(waiting: [usize; 3], in_flight: [usize; 3], core_has_backlog: bool) -> [usize; 3] {
        let mut shares = [0; 3];
        let lanes =
            (0..64).filter_map(|turn| Traffic { turn, in_flight, core_has_backlog }.next_lane(waiting, 32));
        lanes.for_each(|lane| shares[lane as usize] += 1);
        shares
    }

    #[test]
    fn binds_go_first_and_nothing_starves() {
        assert_eq!(shares([9, 9, 9], [31, 0, 0], true), [55, 8, 1]);
        assert_eq!(shares([0, 9, 9], [0, 0, 0], true), [0, 63, 1]);
        assert_eq!(shares([0, 0, 9], [3, 0, 0], false), [0, 0, 64]);
    }

    #[test]
    fn events_do_not_fill_a_lull_between_binds() {
        assert_eq!(shares([0, 0, 9], [3, 0, 0], true), [0, 0, 1]);
    }

    #[test]
    fn events_keep_pace_with_binds_rather_than_overflow() {
        assert_eq!(shares([9, 0, MOST_EVENTS], [20, 0, 0], true), [32, 0, 32]);
    }

    #[test]
    fn events_leave_slots_for_binds_and_nothing_passes_the_limit() {
        assert_eq!(shares([0, 0, 9], [0, 0, 16], false), [0, 0, 0]);
        assert_eq!(shares([9, 9, 9], [30, 1, 1], false), [0, 0, 0]);
    }
}
