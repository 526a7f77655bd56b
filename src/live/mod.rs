//! Runs the core against a real cluster: the core on the calling thread, and all I/O on tokio.

mod core_loop;
mod dispatch;
mod outbox;

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, bail};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::api::{self, Informer, LiveTransport, Throttle};
use crate::config::Config;
use crate::metrics::Metrics;
use crate::model::{Clock, SystemClock};
use crate::scheduler::Scheduler;
use crate::server::{self, Health};
use core_loop::CoreLoop;
use dispatch::Dispatcher;

/// When the core falls this far behind, the watches stop reading.
const MOST_INPUTS_WAITING: usize = 1024;

pub(crate) fn run(config: Config, listen: SocketAddr) -> anyhow::Result<()> {
    // One worker keeps up with any API server, and a second costs CPU in handing tasks over.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("berth-io")
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(serve_and_schedule(config, listen));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn serve_and_schedule(config: Config, listen: SocketAddr) -> anyhow::Result<()> {
    let connection = api::connect(config.kubeconfig.as_deref()).await?;
    let listener = TcpListener::bind(listen)
        .await
        .with_context(|| format!("cannot listen on {listen}; see --listen"))?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let profiles = config.profiles.iter().map(|profile| profile.name.as_str()).collect::<Vec<_>>().join(",");
    tracing::info!(version = env!("CARGO_PKG_VERSION"), profiles, api_server = connection.host, "starting");
    tracing::info!(address = %listener.local_addr()?, "serving health and metrics");

    let (metrics, health) = (Arc::new(Metrics::new()?), Arc::new(Health::new()));
    let (input_sender, inputs) = mpsc::channel(MOST_INPUTS_WAITING);
    let (commands, command_receiver) = mpsc::unbounded_channel();
    let informer = Informer {
        connection: connection.clone(),
        events: input_sender.clone(),
        problems: Arc::clone(&health.list_problems),
        metrics: Arc::clone(&metrics),
    };
    let throttle = Arc::new(Throttle::new(config.rate_limit));
    let transport = LiveTransport { connection, throttle, metrics: Arc::clone(&metrics), prepaid: false };

    let mut tasks: JoinSet<()> =
        informer.watches(config.ledgers.kinds(), config.ledgers.want_finished_pods()).into_iter().collect();
    tasks.spawn(server::serve(listener, Arc::clone(&health), Arc::clone(&metrics)));
    let writes = tokio::spawn(Dispatcher::new(transport, input_sender).run(command_receiver));
    let (stop, stopping) = watch::channel(false);
    let supervisor = tokio::spawn(async move {
        let asked_to_stop = tokio::select! {
            _ = terminate.recv() => true,
            _ = interrupt.recv() => true,
            _ = tasks.join_next() => false,
        };
        stop.send_replace(true);
        tasks.detach_all();
        asked_to_stop
    });

    let clock: Rc<dyn Clock> = Rc::new(SystemClock::new());
    let scheduler = Scheduler::new(
        config.profiles,
        config.ledgers,
        config.backoff,
        Rc::clone(&clock),
        rand::random(),
        metrics,
    );
    CoreLoop { scheduler, clock, inputs, commands, stopping, health }.run().await;
    writes.await.context("the task that writes to the API server failed")?;
    if !supervisor.await? {
        bail!("a watch or the HTTP server failed");
    }
    tracing::info!("stopped");
    Ok(())
}
