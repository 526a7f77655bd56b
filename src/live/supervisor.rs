//! The process's life: standby, leader, and a stop that leaves nothing for the successor to trip over.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use futures::FutureExt;
use futures::future::join_all;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use super::core_loop::LONGEST_WAIT_FOR_BINDS;
use crate::api::{Elector, Fence, Mirror};
use crate::framework::Service;
use crate::server::Health;

/// For conditions and Events. The successor waits meanwhile.
const LONGEST_FLUSH: Duration = Duration::from_millis(1500);

/// With the other waits, this fits in a pod's default grace period of 30 s.
const LONGEST_SETTLING: Duration = Duration::from_secs(18);

pub(super) struct StopSignals(Signal, Signal);

impl StopSignals {
    pub(super) fn listen() -> Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    pub(super) async fn recv(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

/// What only the leader does.
pub(super) struct Duties {
    pub mirrors: Vec<Arc<Mirror>>,
    pub services: Vec<Service>,
    pub running: JoinSet<Error>,
}

impl Duties {
    /// Opens the fence once nothing that an earlier leader did can be missed. Returns if a service ends.
    async fn take_up(&mut self, fence: &Fence) -> Error {
        let since = fence.settled().await;
        join_all(self.mirrors.iter().map(|mirror| mirror.catch_up(since))).await;
        fence.set_on_duty(true);
        tracing::info!("leading");
        for Service { name, work } in self.services.drain(..) {
            self.running.spawn(work.map(move |end| end.err().unwrap_or(anyhow!("it ended")).context(name)));
        }
        first_failure(&mut self.running).await
    }
}

async fn first_failure(tasks: &mut JoinSet<Error>) -> Error {
    match tasks.join_next().await {
        Some(ended) => ended.unwrap_or_else(Into::into),
        None => pending().await,
    }
}

pub(super) struct Supervisor {
    pub signals: StopSignals,
    /// What a standby runs too. None of it ends unless it fails.
    pub tasks: JoinSet<Error>,
    pub dispatcher: JoinHandle<()>,
    pub duties: Duties,
    pub elector: Option<Elector>,
    pub fence: Arc<Fence>,
    pub health: Arc<Health>,
    /// The core drops its end when it has stopped.
    pub stop: watch::Sender<bool>,
}

impl Supervisor {
    pub(super) async fn run(mut self) -> Result<()> {
        let is_fit = || self.health.live().map_err(|why| why.trim_end().to_owned());
        let lead = async {
            let Some(elector) = &mut self.elector else { return self.duties.take_up(&self.fence).await };
            elector.acquire().await;
            tokio::select! {
                lost = elector.hold(is_fit) => lost,
                failure = self.duties.take_up(&self.fence) => failure,
            }
        };
        let outcome = tokio::select! {
            () = self.signals.recv() => Ok(()),
            failure = first_failure(&mut self.tasks) => Err(failure),
            failure = lead => Err(failure),
        };

        self.stop.send_replace(true);
        let finish = finish_writing(&self.stop, &mut self.dispatcher, &self.fence);
        let Some(elector) = self.elector.as_mut().filter(|elector| elector.is_holder()) else {
            finish.await;
            return outcome;
        };
        let settle = finish.then(|()| timeout(LONGEST_SETTLING, self.fence.settled()));
        let is_settled = tokio::select! {
            settled = settle => settled.is_ok(),
            _ = elector.hold(is_fit) => false,
        };
        if is_settled {
            elector.release().await;
        } else {
            tracing::warn!("leaving the Lease to expire, because a write may still land");
        }
        outcome
    }
}

/// Lets the core finish its binds and the dispatcher what it has queued, and then shuts the fence.
async fn finish_writing(stop: &watch::Sender<bool>, dispatcher: &mut JoinHandle<()>, fence: &Fence) {
    if timeout(LONGEST_WAIT_FOR_BINDS + Duration::from_secs(2), stop.closed()).await.is_err() {
        // It has the main thread, so there is no other way out.
        tracing::error!("the scheduling loop is stuck; exiting");
        std::process::exit(1);
    }
    if fence.is_open() {
        let _ = timeout(LONGEST_FLUSH, dispatcher).await;
    }
    fence.set_on_duty(false);
}
