//! Carries out the core's commands, many at a time, and sends the outcomes back.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::outbox::{Lane, Outbox, Traffic};
use super::pace::Pace;
use crate::api::{EventWriter, LiveTransport, Report, Throttle, write_condition};
use crate::io::Io;
use crate::metrics::Metrics;
use crate::model::{Clock, SystemClock};
use crate::scheduler::{Command, Errand, Input};

/// The lane whose slot is now free, and what to tell the core.
type Finished = (Option<Lane>, Option<Input>);

pub(super) struct Batch {
    pub commands: Vec<Command>,
    pub has_backlog: bool,
}

pub(super) struct Dispatcher {
    outbox: Outbox,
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
            self.pace.note(self.outbox.binds.len(), self.throttle.latency().filter(|_| lacks_slots));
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
        self.pace.note(0, None);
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
            Command::Run(errand, task) => {
                // A bind is one request, paid for when its turn comes. Other tasks may make several.
                let io = if matches!(errand, Errand::Bind(_)) { &self.prepaid_io } else { &self.io }.clone();
                let lane = match errand {
                    Errand::PreBind(_) => None,
                    Errand::Bind(_) | Errand::Evict(_) => Some(&mut self.outbox.binds),
                    Errand::Write(_) => Some(&mut self.outbox.statuses),
                };
                let write = async move { Input::Finished(errand, task.run(io).await) };
                match lane {
                    Some(lane) => lane.push_back(write.boxed()),
                    None => self.running.push(write.map(|input| (None, Some(input))).boxed()),
                }
            }
            Command::WriteCondition(write) => {
                let uid = write.pod.uid.clone();
                let write = write_condition(self.prepaid_io.clone(), write, SystemClock::new().now());
                self.outbox
                    .statuses
                    .push_back(write.map(|result| Input::ConditionWritten(uid, result)).boxed());
            }
            Command::Start(step, job) => {
                let (is_step, io) = (step.is_some(), self.io.clone());
                let work = async move { Input::Letter(step, job.run(io).await) };
                if is_step {
                    self.outbox.binds.push_back(work.boxed());
                } else {
                    self.running.push(work.map(|input| (None, Some(input))).boxed());
                }
            }
            Command::Event(event) => self.queue_event(Report::Event(event)),
            Command::Bulletin(bulletin) => {
                self.queue_event(Report::Bulletin(Box::new(bulletin), SystemClock::new().now()))
            }
        }
    }

    fn queue_event(&mut self, report: Report) {
        if !self.outbox.offer_event(report) {
            self.metrics.events.with_label_values(&["dropped"]).inc();
        }
    }

    /// Starts what the limits allow. Returns how long to wait, if it is the rate that holds writes back.
    fn start_writes(&mut self) -> Option<Duration> {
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
        None
    }

    async fn finish(&mut self, (lane, input): Finished) {
        if let Some(lane) = lane {
            self.traffic.in_flight[lane as usize] -= 1;
        }
        if let Some(input) = input {
            // This fails only once the core has stopped.
            let _ = self.outcomes.send(input).await;
        }
    }
}

async fn deliver(event: Report, writer: Arc<EventWriter>, metrics: Arc<Metrics>) {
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
