//! Runs the shadow against a real cluster. It lists and watches, and has no means to write.

use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::de::IgnoredAny;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::supervisor::StopSignals;
use super::{MOST_INPUTS_WAITING, listen};
use crate::api::{Connection, Informer};
use crate::config::Config;
use crate::metrics::Metrics;
use crate::model::{Kind, Scope, SystemClock};
use crate::server::{self, Health, serve_plain};
use crate::shadow::{Report, Shadow, ShadowMetrics};

const BETWEEN_TICKS: Duration = Duration::from_millis(100);
/// In case the API server is lost meanwhile.
const LONGEST_STOP: Duration = Duration::from_secs(5);

pub(crate) struct ShadowOptions {
    /// From when the cluster has been listed.
    pub duration: Option<Duration>,
    pub listen: Option<SocketAddr>,
}

/// Returns what it found, and for how long it watched. `on_tick` hears the same as it goes.
pub(crate) async fn shadow(
    config: Config,
    connection: Connection,
    options: ShadowOptions,
    mut on_tick: impl FnMut(&Report, Duration),
) -> Result<(Report, Duration)> {
    let mut signals = StopSignals::listen()?;
    // A watch would wait for the API server, or for rights, for ever.
    for kind in Kind::ALL.map(Kind::api) {
        let path = format!("{}?limit=1", Scope::default().collection(kind));
        if let Err(error) = connection.get::<IgnoredAny>(&path).await {
            bail!("cannot list {}: {error}", kind.resource());
        }
    }
    let (metrics, health) = (Arc::new(Metrics::new()?), Arc::new(Health::new()));
    let figures = ShadowMetrics::new()?;
    if let Some(address) = options.listen {
        let listener = listen(address, "--listen").await?;
        tracing::info!(address = %listener.local_addr()?, "serving health and metrics");
        tokio::spawn(serve_plain(listener, server::shadow_routes(&health, figures.registry.clone())));
    }
    let (sender, mut events) = mpsc::channel(MOST_INPUTS_WAITING);
    let informer = Informer {
        connection,
        prefers_protobuf: config.prefers_protobuf,
        events: sender,
        problems: Arc::clone(&health.list_problems),
        metrics: Arc::clone(&metrics),
    };
    let watches = informer.watches(config.caches.watches(), config.caches.wants_finished_pods());
    watches.into_iter().for_each(|(_, watch)| drop(tokio::spawn(watch)));

    let mut shadow = Shadow::new(config, Rc::new(SystemClock::new()), metrics);
    let (mut ticks, mut batch) = (pin!(interval(BETWEEN_TICKS)), Vec::new());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut started, mut stopped): (Option<Instant>, Option<Instant>) = (None, None);
    loop {
        let mut is_over = false;
        tokio::select! {
            _ = events.recv_many(&mut batch, MOST_INPUTS_WAITING) => {
                batch.drain(..).for_each(|event| shadow.watched(event));
                if started.is_some() || !shadow.is_synced() {
                    continue;
                }
            }
            _ = ticks.tick() => {}
            () = signals.recv() => is_over = true,
        }
        shadow.tick();
        health.beat(shadow.is_synced());
        figures.set(&shadow.report);
        started = started.or(shadow.is_synced().then(Instant::now));
        let Some(started) = started else {
            if is_over {
                bail!("stopped before the cluster was listed");
            }
            continue;
        };
        let watched = stopped.unwrap_or_else(Instant::now) - started;
        on_tick(&shadow.report, watched);
        if is_over || options.duration.is_some_and(|duration| watched >= duration) {
            shadow.stop();
            stopped.get_or_insert_with(Instant::now);
        }
        if stopped.is_some_and(|at| !shadow.has_doubts() || at.elapsed() > LONGEST_STOP) {
            return Ok((shadow.into_report(), watched));
        }
    }
}
