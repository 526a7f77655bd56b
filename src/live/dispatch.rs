//! Carries out the core's commands, many at a time, and sends the outcomes back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::pace::Pace;
use crate::api::{EventWriter, LiveTransport, QueuedEvent, Throttle, write_condition};
use crate::io::Io;
use crate::metrics::Metrics;
use crate::model::Moment;
use crate::scheduler::{Command, Input, Purpose};

const MOST_TASKS_RUNNING: usize = 512;
const MOST_BINDS_ELSEWHERE: usize = 64;

/// The lane whose slot is now free, and what to tell the core.
type Finished = (Option<Lane>, Option<Input>);

pub(super) struct Batch {
    pub commands: Vec<Command>,
    pub has_backlog: bool,
}

pub(super) struct Dispatcher {
    outbox: Outbox,
    /// Plugins' tasks that hold up no pod. They may wait on slow services, so they take none of the writes' slots.
    background: VecDeque<Write>,
    /// Binds that another server makes. It may be slow, so they have slots of their own.
    binds_elsewhere: VecDeque<Write>,
    binding_elsewhere: usize,
    running: FuturesUnordered<BoxFuture<'static, Finished>>,
    traffic: Traffic,
    outcomes: mpsc::Sender<Input>,
    /// Pays the rate limit call by call.
    io: Io,
    /// For writes that pay the rate limit when their turn comes, so that none queues ahead of a bind.
    prepaid_io: Io,
    events: Arc<EventWriter>,
    throttle: Arc<Throttle>,
    metrics: Arc<Metrics>,
    pace: Arc<Pace>,
}

impl Dispatcher {
    pub(super) fn new(transport: LiveTransport, outcomes: mpsc::Sender<Input>, pace: Arc<Pace>) -> Self {
        let prepaid_io = Io::new(Arc::new(LiveTransport { prepaid: true, ..transport.clone() }));
        let hostname = gethostname::gethostname().to_string_lossy().into_owned();
        Self {
            outbox: Outbox::default(),
            background: VecDeque::new(),
            binds_elsewhere: VecDeque::new(),
            binding_elsewhere: 0,
            running: FuturesUnordered::new(),
            traffic: Traffic::default(),
            outcomes,
            events: Arc::new(EventWriter { io: prepaid_io.clone(), hostname }),
            prepaid_io,
            pace,
            throttle: Arc::clone(&transport.throttle),
            metrics: Arc::clone(&transport.metrics),
            io: Io::new(Arc::new(transport)),
        }
    }

    /// Runs until the core hangs up, and then for the conditions and Events that are left.
    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Batch>) {
        loop {
            let rate_wait = self.start_writes();
            let lacks_slots = rate_wait.is_none() && self.outbox.lengths() != [0; 3];
            let has_only_events = matches!(self.traffic.in_flight, [0, 0, _]);
            let latency = self.throttle.latency().filter(|_| lacks_slots).unwrap_or_default();
            let rest = Pace::io_rest(latency, has_only_events);
            self.throttle.set_rest(rest);
            self.pace.note(self.outbox.binds.len(), rest);
            tokio::select! {
                biased;
                batch = commands.recv() => match batch {
                    Some(Batch { commands, has_backlog }) => {
                        self.traffic.core_has_backlog = has_backlog;
                        commands.into_iter().for_each(|command| self.accept(command));
                    }
                    None => break,
                },
                Some(finished) = self.running.next() => self.finish(finished).await,
                () = pause(rate_wait) => {}
            }
        }
        // The core no longer hears of changes, so it is too late for binds.
        self.outbox.binds.clear();
        self.binds_elsewhere.clear();
        self.pace.note(0, Duration::ZERO);
        self.flush().await;
    }

    async fn flush(&mut self) {
        loop {
            match (self.start_writes(), self.running.next().await) {
                (_, Some(finished)) => self.finish(finished).await,
                (Some(wait), None) => sleep(wait).await,
                (None, None) => return,
            }
        }
    }

    fn accept(&mut self, command: Command) {
        match command {
            Command::Run(purpose, task) => {
                // A bind is one request, paid for when its turn comes. Other tasks may make several.
                let io =
                    if matches!(purpose, Purpose::Bind(_)) { &self.prepaid_io } else { &self.io }.clone();
                let lane = match purpose {
                    Purpose::PreBind(_) | Purpose::Bind(_) | Purpose::Evict(_) => &mut self.outbox.binds,
                    Purpose::BindElsewhere(_) => &mut self.binds_elsewhere,
                    Purpose::Status => &mut self.outbox.statuses,
                    Purpose::Background => &mut self.background,
                };
                lane.push_back(task.run(io).map(|outcome| Input::Finished(purpose, outcome)).boxed());
            }
            Command::WriteCondition(write) => {
                let uid = write.pod.uid.clone();
                let write = write_condition(self.prepaid_io.clone(), write, Moment::now());
                self.outbox
                    .statuses
                    .push_back(write.map(|result| Input::ConditionWritten(uid, result)).boxed());
            }
            Command::PodEvent(event) => self.queue_event(event.into()),
            Command::Event(event) => self.queue_event(QueuedEvent::OfPlugin(Box::new(event), Moment::now())),
        }
    }

    fn queue_event(&mut self, report: QueuedEvent) {
        if !self.outbox.offer_event(report) {
            self.metrics.events.with_label_values(&["dropped"]).inc();
        }
    }

    /// Starts what the limits allow. Returns how long to wait, if it is the rate that holds writes back.
    fn start_writes(&mut self) -> Option<Duration> {
        while self.running.len() < MOST_TASKS_RUNNING
            && let Some(task) = self.background.pop_front()
        {
            self.running.push(task.map(|input| (None, Some(input))).boxed());
        }
        while self.binding_elsewhere < MOST_BINDS_ELSEWHERE
            && let Some(bind) = self.binds_elsewhere.pop_front()
        {
            self.binding_elsewhere += 1;
            self.running.push(bind.map(|input| (None, Some(input))).boxed());
        }
        let limit = self.throttle.in_flight_limit();
        self.metrics.write_concurrency.set(limit as i64);
        while let Some(lane) = self.traffic.next_lane(self.outbox.lengths(), limit) {
            if let Err(wait) = self.throttle.try_take() {
                return Some(wait);
            }
            let write = match lane {
                Lane::Bind => self.outbox.binds.pop_front()?.map(Some).left_future(),
                Lane::Status => self.outbox.statuses.pop_front()?.map(Some).left_future(),
                Lane::Event => {
                    let event = self.outbox.events.pop_front()?;
                    deliver(event, Arc::clone(&self.events), Arc::clone(&self.metrics))
                        .map(|()| None)
                        .right_future()
                }
            };
            self.running.push(write.map(move |input| (Some(lane), input)).boxed());
            self.traffic.in_flight[lane as usize] += 1;
            self.traffic.turn += 1;
        }
        self.throttle.set_saturated(self.traffic.in_flight.iter().sum::<usize>() >= limit);
        None
    }

    async fn finish(&mut self, (lane, input): Finished) {
        if let Some(lane) = lane {
            self.traffic.in_flight[lane as usize] -= 1;
        }
        if let Some(input) = input {
            self.binding_elsewhere -=
                usize::from(matches!(input, Input::Finished(Purpose::BindElsewhere(_), _)));
            // This fails only once the core has stopped.
            let _ = self.outcomes.send(input).await;
        }
    }
}

async fn deliver(event: QueuedEvent, writer: Arc<EventWriter>, metrics: Arc<Metrics>) {
    let result = writer.write(&event).await;
    if let Err(error) = &result {
        tracing::warn!(subject = event.subject(), error = error.to_string(), "cannot write an Event");
    }
    metrics.events.with_label_values(&[if result.is_ok() { "delivered" } else { "failed" }]).inc();
}

async fn pause(wait: Option<Duration>) {
    match wait {
        Some(wait) => sleep(wait).await,
        None => std::future::pending().await,
    }
}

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
    pub events: VecDeque<QueuedEvent>,
}

impl Outbox {
    /// Returns false if there was no room.
    pub(super) fn offer_event(&mut self, event: QueuedEvent) -> bool {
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
