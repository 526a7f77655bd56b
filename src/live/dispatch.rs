//! Carries out the core's commands, many at a time, and sends the outcomes back.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::outbox::{Lane, Outbox, next_lane};
use crate::api::{EventWriter, LiveTransport, Throttle, write_condition};
use crate::io::Io;
use crate::metrics::Metrics;
use crate::scheduler::{Command, Input};

const LONGEST_FLUSH: Duration = Duration::from_secs(2);

/// The lane whose slot is now free, and what to tell the core.
type Finished = (Option<Lane>, Option<Input>);

pub(super) struct Dispatcher {
    outbox: Outbox,
    running: FuturesUnordered<BoxFuture<'static, Finished>>,
    in_flight: [usize; 3],
    turn: u64,
    outcomes: mpsc::Sender<Input>,
    /// For prebind tasks, which take no slot and pay the rate limit call by call.
    io: Io,
    /// For writes that pay the rate limit when their turn comes, so that none queues ahead of a bind.
    prepaid_io: Io,
    events: Arc<EventWriter>,
    throttle: Arc<Throttle>,
    metrics: Arc<Metrics>,
}

impl Dispatcher {
    pub(super) fn new(transport: LiveTransport, outcomes: mpsc::Sender<Input>) -> Self {
        let prepaid_io = Io::new(Arc::new(LiveTransport { prepaid: true, ..transport.clone() }));
        let hostname = gethostname::gethostname().to_string_lossy().into_owned();
        Self {
            outbox: Outbox::default(),
            running: FuturesUnordered::new(),
            in_flight: [0; 3],
            turn: 0,
            outcomes,
            events: Arc::new(EventWriter { io: prepaid_io.clone(), hostname }),
            prepaid_io,
            throttle: Arc::clone(&transport.throttle),
            metrics: Arc::clone(&transport.metrics),
            io: Io::new(Arc::new(transport)),
        }
    }

    /// Runs until the core hangs up, and then briefly for the conditions and Events that are left.
    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Vec<Command>>) {
        loop {
            let rate_wait = self.start_writes();
            tokio::select! {
                biased;
                batch = commands.recv() => match batch {
                    Some(batch) => batch.into_iter().for_each(|command| self.accept(command)),
                    None => break,
                },
                Some(finished) = self.running.next() => self.finish(finished).await,
                () = pause(rate_wait) => {}
            }
        }
        // The core no longer hears of changes, so it is too late for binds.
        self.outbox.binds.clear();
        let _ = timeout(LONGEST_FLUSH, self.flush()).await;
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
            Command::PreBind(id, task) => {
                let work = task.run(self.io.clone());
                self.running.push(work.map(|result| (None, Some(Input::TaskFinished(id, result)))).boxed());
            }
            Command::Bind(id, task) => self.outbox.binds.push_back((id, task)),
            Command::WriteCondition(write) => self.outbox.conditions.push_back(write),
            Command::Event(event) => {
                if !self.outbox.offer_event(event) {
                    self.metrics.events.with_label_values(&["dropped"]).inc();
                }
            }
        }
    }

    /// Starts what the limits allow. Returns how long to wait, if it is the rate that holds writes back.
    fn start_writes(&mut self) -> Option<Duration> {
        let limit = self.throttle.in_flight_limit();
        self.metrics.write_concurrency.set(limit as i64);
        while let Some(lane) = next_lane(self.turn, self.outbox.lengths(), self.in_flight, limit) {
            if let Err(wait) = self.throttle.try_take() {
                return Some(wait);
            }
            let write = self.next_write(lane)?;
            self.running.push(write.map(move |input| (Some(lane), input)).boxed());
            self.in_flight[lane as usize] += 1;
            self.turn += 1;
        }
        None
    }

    fn next_write(&mut self, lane: Lane) -> Option<BoxFuture<'static, Option<Input>>> {
        let io = self.prepaid_io.clone();
        Some(match lane {
            Lane::Bind => {
                let (id, task) = self.outbox.binds.pop_front()?;
                task.run(io).map(|result| Some(Input::TaskFinished(id, result))).boxed()
            }
            Lane::Condition => {
                let write = self.outbox.conditions.pop_front()?;
                let uid = write.pod.uid.clone();
                write_condition(io, write).map(|result| Some(Input::ConditionWritten(uid, result))).boxed()
            }
            Lane::Event => {
                let (event, writer, metrics) =
                    (self.outbox.events.pop_front()?, Arc::clone(&self.events), Arc::clone(&self.metrics));
                Box::pin(async move {
                    let result = writer.write(&event).await;
                    if let Err(error) = &result {
                        tracing::warn!(pod = %event.pod, error = error.to_string(), "cannot write an Event");
                    }
                    metrics
                        .events
                        .with_label_values(&[if result.is_ok() { "delivered" } else { "failed" }])
                        .inc();
                    None
                })
            }
        })
    }

    async fn finish(&mut self, (lane, input): Finished) {
        if let Some(lane) = lane {
            self.in_flight[lane as usize] -= 1;
        }
        if let Some(input) = input {
            // This fails only once the core has stopped.
            let _ = self.outcomes.send(input).await;
        }
    }
}

async fn pause(wait: Option<Duration>) {
    match wait {
        Some(wait) => sleep(wait).await,
        None => std::future::pending().await,
    }
}
