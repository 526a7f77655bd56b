//! The scheduling thread's loop: inputs in, cycles, commands out.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::MOST_INPUTS_WAITING;
use super::dispatch::Batch;
use super::pace::Pace;
use crate::api::{Fence, Throttle};
use crate::model::Clock;
use crate::scheduler::{Input, Scheduler};
use crate::server::Health;

/// Between two looks at the inputs, so that decisions rest on a fresh cache.
const CYCLES_IN_A_ROW: usize = 32;

/// An idle loop still shows that it is alive.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const SLEEP_ON_STANDBY: Duration = Duration::from_millis(500);
pub(super) const LONGEST_WAIT_FOR_BINDS: Duration = Duration::from_secs(5);

pub(super) struct CoreLoop {
    pub scheduler: Scheduler,
    pub clock: Rc<dyn Clock>,
    pub inputs: mpsc::Receiver<Input>,
    /// Needs no bound: the core limits what it has outstanding, and the dispatcher always reads.
    pub commands: mpsc::UnboundedSender<Batch>,
    pub stopping: watch::Receiver<bool>,
    pub fence: Arc<Fence>,
    pub health: Arc<Health>,
    pub throttle: Arc<Throttle>,
}

impl CoreLoop {
    pub(super) async fn run(mut self) {
        let mut timer = pin!(sleep_until(Instant::now()));
        let mut batch = Vec::new();
        self.scheduler.is_standby = true;
        while !*self.stopping.borrow() {
            // Read first: the fence opens once what the leader must know is among the inputs.
            let is_leading = self.fence.is_open();
            batch.extend(std::iter::from_fn(|| self.inputs.try_recv().ok()).take(MOST_INPUTS_WAITING));
            batch.drain(..).for_each(|input| self.scheduler.handle(input));
            let has_more = if is_leading {
                self.work()
            } else {
                self.scheduler.idle();
                false
            };
            self.health.beat(self.scheduler.is_synced());
            self.scheduler.publish_gauges();
            if has_more {
                continue;
            }
            if is_leading && self.scheduler.has_backlog() {
                Pace::rest_core();
                continue;
            }
            // Moving the timer wakes the I/O thread, and ringing early is harmless.
            let due = Instant::now() + if is_leading { self.time_to_next_timer() } else { SLEEP_ON_STANDBY };
            if timer.is_elapsed() || due + Duration::from_millis(1) < timer.deadline() {
                timer.as_mut().reset(due);
            }
            tokio::select! {
                biased;
                _ = self.inputs.recv_many(&mut batch, MOST_INPUTS_WAITING) => {}
                _ = self.stopping.changed() => {}
                () = self.fence.opened(), if !is_leading => {}
                () = &mut timer => {}
            }
        }
        batch.into_iter().for_each(|input| self.scheduler.handle(input));
        if self.fence.is_open() && timeout(LONGEST_WAIT_FOR_BINDS, self.finish_binds()).await.is_err() {
            tracing::warn!(binds = self.scheduler.binds_outstanding(), "stopping with binds unanswered");
        }
    }

    /// Returns whether there may be more to decide at once.
    fn work(&mut self) -> bool {
        self.scheduler.is_standby = false;
        self.scheduler.set_writes_in_flight(self.throttle.in_flight_limit());
        self.scheduler.fire_timers();
        let has_more = (0..CYCLES_IN_A_ROW).all(|_| self.scheduler.decide());
        self.send_commands();
        has_more
    }

    async fn finish_binds(&mut self) {
        self.send_commands();
        while self.scheduler.binds_outstanding() > 0
            && let Some(input) = self.inputs.recv().await
        {
            self.scheduler.handle(input);
            self.send_commands();
        }
    }

    fn send_commands(&mut self) {
        let commands = self.scheduler.take_commands();
        if !commands.is_empty() {
            // The dispatcher outlives the core.
            let _ = self.commands.send(Batch { commands, has_backlog: self.scheduler.has_backlog() });
        }
    }

    fn time_to_next_timer(&self) -> Duration {
        self.scheduler
            .next_timer()
            .map_or(LONGEST_SLEEP, |due| due.since(self.clock.now()).min(LONGEST_SLEEP))
    }
}
