//! Runs the core against a real cluster: the core on the calling thread, and all I/O on tokio.

mod core_loop;
mod dispatch;
mod outbox;

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use futures::FutureExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::api::{self, Informer, LiveTransport, Throttle};
use crate::config::Config;
use crate::framework::{Letter, Mailbox, Surroundings};
use crate::io::Io;
use crate::metrics::Metrics;
use crate::model::{Clock, SystemClock};
use crate::scheduler::{Input, Scheduler};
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
    let client = connection.client.clone();
    let transport = LiveTransport {
        connection,
        grpc: Arc::default(),
        throttle,
        metrics: Arc::clone(&metrics),
        prepaid: false,
    };
    let (mailbox, letters) = Mailbox::new();

    let mut tasks: JoinSet<anyhow::Error> = JoinSet::new();
    for watch in informer.watches(config.ledgers.watches(), config.ledgers.want_finished_pods()) {
        tasks.spawn(watch.map(|()| anyhow!("a watch failed")));
    }
    let server = server::serve(listener, Arc::clone(&health), Arc::clone(&metrics), mailbox.clone());
    tasks.spawn(server.map(|()| anyhow!("the HTTP server failed")));
    let surroundings = Surroundings { client, io: Io::new(Arc::new(transport.clone())), mailbox };
    for service in config.ledgers.services() {
        let name = service.name;
        let running = service.run(surroundings.clone());
        tasks.spawn(running.map(move |end| end.err().unwrap_or_else(|| anyhow!("it ended")).context(name)));
    }
    tokio::spawn(forward(letters, input_sender.clone()));
    let writes = tokio::spawn(Dispatcher::new(transport, input_sender).run(command_receiver));
    let (stop, stopping) = watch::channel(false);
    let supervisor = tokio::spawn(async move {
        let outcome = tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            Some(ended) = tasks.join_next() => Err(ended.unwrap_or_else(Into::into)),
        };
        stop.send_replace(true);
        tasks.detach_all();
        outcome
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
    supervisor.await??;
    tracing::info!("stopped");
    Ok(())
}

async fn forward(mut letters: mpsc::Receiver<Letter>, inputs: mpsc::Sender<Input>) {
    while let Some(letter) = letters.recv().await
        && inputs.send(Input::Letter(None, letter)).await.is_ok()
    {}
}
