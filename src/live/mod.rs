//! Runs the core against a real cluster: the core on the calling thread, and all I/O on tokio.

mod core_loop;
mod dispatch;
mod pace;
mod shadow;
mod supervisor;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::Router;
use futures::FutureExt;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::api::{Cluster, Election, Elector, Fence, Informer, LiveTransport, Throttle};
use crate::config::Config;
use crate::framework::{Handle, Outcome};
use crate::io::Io;
use crate::metrics::Metrics;
use crate::model::{Clock, SystemClock};
use crate::scheduler::{Input, Purpose, Scheduler};
use crate::server;
use crate::server::{Gatekeeper, Handler, Health, Tls, TlsOptions, serve_plain, serve_secure};
use core_loop::CoreLoop;
use dispatch::Dispatcher;
use pace::Pace;
pub(crate) use shadow::{ShadowOptions, shadow};
use supervisor::{Duties, StopSignals, Supervisor};

/// When the core falls this far behind, the watches stop reading.
const MOST_INPUTS_WAITING: usize = 1024;
const LONGEST_FIRST_TRY: Duration = Duration::from_secs(1);
const PANIC_EXIT_CODE: i32 = 101;

pub(crate) fn run(config: Config, serving: Serving) -> anyhow::Result<()> {
    exit_on_panic();
    let (pace, (_running, stopped)) = (Arc::new(Pace::new()), oneshot::channel::<()>());
    let resting = Arc::clone(&pace);
    // One thread keeps up with any API server, and a second costs CPU in handing tasks over.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .on_thread_park(move || resting.rest_io())
        .enable_all()
        .build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("berth-io".to_owned()).spawn(move || {
        let _ = runtime.block_on(stopped);
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
    })?;
    handle.block_on(serve_and_schedule(config, serving, pace))
}

/// What a panic leaves behind cannot be trusted, and a restart rebuilds everything from the API server.
fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
        tracing::error!(
            error = panic.payload_as_str(),
            location = panic.location().map(ToString::to_string),
            backtrace = backtrace.map(tracing::field::display),
            "panicked; exiting"
        );
        std::process::exit(PANIC_EXIT_CODE);
    }));
}

async fn serve_and_schedule(mut config: Config, serving: Serving, pace: Arc<Pace>) -> anyhow::Result<()> {
    let cluster = Cluster::find(config.kubeconfig.as_deref()).await?;
    let fence = Fence::new(config.election.as_ref().map(|election| election.lease_duration));
    let connection = cluster.connect(Some(&fence))?;
    let signals = StopSignals::listen()?;
    let profiles = config.profiles.iter().map(|profile| profile.name.as_str()).collect::<Vec<_>>().join(",");
    tracing::info!(version = env!("CARGO_PKG_VERSION"), profiles, api_server = connection.host, "starting");

    let (metrics, health) = (Arc::new(Metrics::new()?), Arc::new(Health::new()));
    let (input_sender, inputs) = mpsc::channel(MOST_INPUTS_WAITING);
    let throttle = Arc::new(Throttle::new(config.rate_limit));
    let transport = LiveTransport {
        connection: connection.clone(),
        fence: Arc::clone(&fence),
        grpc: Arc::default(),
        http: Arc::default(),
        throttle: Arc::clone(&throttle),
        metrics: Arc::clone(&metrics),
        sends_protobuf: config.sends_protobuf,
        prepaid: false,
    };
    let watcher = crate::api::watches_for_services(connection.clone(), Arc::clone(&metrics));
    let (handle, updates) = Handle::new(Io::new(Arc::new(transport.clone())), watcher);
    let handler = Handler::new(
        input_sender.clone(),
        metrics.answer_duration.clone(),
        connection.clone(),
        Arc::clone(&fence),
    );
    let routes =
        server::routes(Arc::clone(&health), Arc::clone(&metrics), handle.clone(), handler, config.in_force());
    let plugin_routes = config.caches.serve.iter().map(|it| it.borrow().routes(&handle));
    let plugin_routes =
        server::on_the_leader(plugin_routes.fold(Router::new(), Router::merge), Arc::clone(&fence));
    serving.start(&cluster, routes, plugin_routes).await?;
    let elector = stand_for_election(config.election.take(), &cluster, &fence, &metrics).await?;

    let informer = Informer {
        connection,
        prefers_protobuf: config.prefers_protobuf,
        events: input_sender.clone(),
        problems: Arc::clone(&health.list_problems),
        metrics: Arc::clone(&metrics),
    };
    let with_finished_pods = config.caches.wants_finished_pods();
    let (mirrors, watches): (Vec<_>, Vec<_>) =
        informer.watches(config.caches.watches(), with_finished_pods).into_iter().unzip();
    let tasks = watches.into_iter().map(|watch| watch.map(|()| anyhow!("a watch failed"))).collect();
    tokio::spawn(forward(updates, input_sender.clone()));

    let ((commands, command_receiver), (stop, stopping)) = (mpsc::unbounded_channel(), watch::channel(false));
    let supervisor = Supervisor {
        signals,
        tasks,
        dispatcher: tokio::spawn(Dispatcher::new(transport, input_sender, pace).run(command_receiver)),
        duties: Duties {
            mirrors,
            services: config.caches.serve.iter().flat_map(|it| it.borrow().services(&handle)).collect(),
            running: JoinSet::new(),
        },
        elector,
        fence: Arc::clone(&fence),
        health: Arc::clone(&health),
        stop,
    };
    let supervisor = tokio::spawn(supervisor.run());

    let clock: Rc<dyn Clock> = Rc::new(SystemClock::new());
    let scheduler = Scheduler::new(config, Rc::clone(&clock), rand::random(), metrics);
    CoreLoop { scheduler, clock, inputs, commands, stopping, fence, health, throttle }.run().await;
    supervisor.await??;
    tracing::info!("stopped");
    Ok(())
}

/// Tries for the Lease once before anything is listed, because lists that follow need no catching up.
async fn stand_for_election(
    election: Option<Election>,
    cluster: &Cluster,
    fence: &Arc<Fence>,
    metrics: &Metrics,
) -> anyhow::Result<Option<Elector>> {
    let Some(election) = election else {
        metrics.leader.with_label_values(&[""]).set(1);
        return Ok(None);
    };
    let mut elector = Elector::new(election, cluster.connect(None)?, Arc::clone(fence), metrics);
    let _ = timeout(LONGEST_FIRST_TRY, elector.try_to_acquire()).await;
    Ok(Some(elector))
}

async fn forward(mut updates: mpsc::Receiver<Outcome>, inputs: mpsc::Sender<Input>) {
    while let Some(update) = updates.recv().await
        && inputs.send(Input::Finished(Purpose::Background, update)).await.is_ok()
    {}
}

pub(crate) struct Serving {
    pub plain: Option<SocketAddr>,
    pub secure: Option<SecureServing>,
}

pub(crate) struct SecureServing {
    pub address: SocketAddr,
    pub tls: TlsOptions,
    pub authentication_kubeconfig: Option<PathBuf>,
    pub authorization_kubeconfig: Option<PathBuf>,
}

impl Serving {
    /// Serves until the process ends. A plugin's routes may change the cluster, so they need authentication.
    async fn start(self, cluster: &Cluster, routes: Router, plugin_routes: Router) -> Result<()> {
        if let Some(SecureServing { address, tls, authentication_kubeconfig, authorization_kubeconfig }) =
            self.secure
        {
            let reviewer = async |kubeconfig: Option<PathBuf>| {
                let connection = match kubeconfig {
                    Some(path) => Cluster::find(Some(&path)).await?.connect(None),
                    None => cluster.connect(None),
                };
                connection.map(|connection| connection.client)
            };
            let gatekeeper = Gatekeeper::new(
                reviewer(authentication_kubeconfig).await?,
                reviewer(authorization_kubeconfig).await?,
            );
            let (tls, listener) = (Tls::new(tls)?, listen(address, "--secure-port").await?);
            tracing::info!(address = %listener.local_addr()?, "serving HTTPS");
            tokio::spawn(serve_secure(listener, routes.clone().merge(plugin_routes), tls, gatekeeper));
        }
        if let Some(address) = self.plain {
            let listener = listen(address, "--listen").await?;
            tracing::info!(address = %listener.local_addr()?, "serving health and metrics");
            tokio::spawn(serve_plain(listener, routes));
        }
        Ok(())
    }
}

async fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}; see {flag}"))
}
