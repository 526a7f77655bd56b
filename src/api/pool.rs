//! The open connections to an API server, and the credentials that go with them.
//!
//! Both are replaced together: when a call goes unanswered, since the idle connections are then likely
//! dead too; when the credentials are refused; and when a file that holds them changes.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Context as _;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Request, Response, StatusCode, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::{Body, ConfigExt};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use super::streams::{ReplyBody, spread};

/// So that an outage does not run a credential plugin for every failed call.
const BETWEEN_RENEWALS: Duration = Duration::from_secs(1);
const BETWEEN_READING_FILES: Duration = Duration::from_secs(10);

/// For all streams together. Each has its own of 2 MiB, so a watch that is not being read holds up no other.
const CONNECTION_WINDOW: u32 = 1 << 30;

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Http1,
    /// Where the server offers it. It costs less CPU and memory, but cannot carry a port-forward.
    Http2,
}

type HttpClient = BoxCloneSyncService<Request<Body>, Response<ReplyBody>, BoxError>;

#[derive(Clone)]
pub(super) struct Pool(Arc<Shared>);

struct Shared {
    config: Config,
    proxy: Option<Intercept>,
    protocol: Protocol,
    is_suspect: Arc<AtomicBool>,
    current: Mutex<Current>,
}

struct Current {
    client: HttpClient,
    /// The contents of the credential files when `client` was made.
    files: Vec<u8>,
    checked_at: Instant,
}

impl Pool {
    /// Setting `is_suspect` has the next call start afresh.
    pub(super) fn new(
        config: Config,
        proxy: Option<Intercept>,
        protocol: Protocol,
        is_suspect: Arc<AtomicBool>,
    ) -> anyhow::Result<Self> {
        let (files, client) =
            (credential_files(&config), http_client(config.clone(), proxy.as_ref(), protocol)?);
        let current = Mutex::new(Current { client, files, checked_at: Instant::now() });
        Ok(Self(Arc::new(Shared { config, proxy, protocol, is_suspect, current })))
    }

    async fn renewed(&self) -> MutexGuard<'_, Current> {
        let (shared, mut current) = (&self.0, self.0.current.lock().await);
        let is_suspect = shared.is_suspect.load(Relaxed);
        if current.checked_at.elapsed() > if is_suspect { BETWEEN_RENEWALS } else { BETWEEN_READING_FILES } {
            let files = credential_files(&shared.config);
            if is_suspect || files != current.files {
                // A credential plugin is a process, and may take seconds.
                let (config, proxy, protocol) =
                    (shared.config.clone(), shared.proxy.clone(), shared.protocol);
                let renewed =
                    tokio::task::spawn_blocking(move || http_client(config, proxy.as_ref(), protocol)).await;
                match renewed.map_err(anyhow::Error::from).flatten() {
                    Ok(client) => current.client = client,
                    Err(error) => tracing::warn!(
                        error = format!("{error:#}"),
                        "cannot load the credentials again; keeping the last ones"
                    ),
                }
                current.files = files;
                shared.is_suspect.store(false, Relaxed);
            }
            current.checked_at = Instant::now();
        }
        current
    }
}

impl Service<Request<Body>> for Pool {
    type Response = Response<ReplyBody>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let pool = self.clone();
        async move {
            let reply = pool.renewed().await.client.ready().await?.call(request);
            let reply = reply.await;
            // An expired certificate may be refused in the handshake, with no status at all.
            if !reply.as_ref().is_ok_and(|reply| reply.status() != StatusCode::UNAUTHORIZED) {
                pool.0.is_suspect.store(true, Relaxed);
            }
            reply
        }
        .boxed()
    }
}

fn credential_files(Config { auth_info: user, .. }: &Config) -> Vec<u8> {
    let paths = [&user.token_file, &user.client_certificate, &user.client_key].into_iter().flatten();
    paths.flat_map(|path| fs::read(path).unwrap_or_default()).collect()
}

fn http_client(
    mut config: Config,
    proxy: Option<&Intercept>,
    protocol: Protocol,
) -> anyhow::Result<HttpClient> {
    // kube would send the file's last newline as part of the token.
    if let Some(path) = config.auth_info.token_file.take().filter(|_| config.auth_info.token.is_none()) {
        let token = fs::read_to_string(&path).with_context(|| format!("cannot read the token in {path}"))?;
        let token = token.trim();
        anyhow::ensure!(
            !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "{path} does not hold a token on a single line"
        );
        config.auth_info.token = Some(token.into());
    }
    // kube's own client leaves Nagle's algorithm on, which delays a new connection's first request.
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let Some(proxy) = proxy else { return over(tcp, &config, protocol) };
    let address = proxy.uri().clone();
    if matches!(address.scheme_str(), Some("socks5" | "socks5h")) {
        let socks = SocksV5::new(address, tcp);
        return match proxy.raw_auth() {
            Some((user, password)) => {
                over(socks.with_auth(user.to_owned(), password.to_owned()), &config, protocol)
            }
            None => over(socks, &config, protocol),
        };
    }
    let mut to_proxy = config.clone();
    to_proxy.tls_server_name = None;
    let tunnel = Tunnel::new(address, to_proxy.rustls_https_connector_with_connector(tcp)?);
    over(proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth), &config, protocol)
}

fn over<C>(connector: C, config: &Config, protocol: Protocol) -> anyhow::Result<HttpClient>
where
    C: Service<Uri, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin,
{
    let mut tls =
        HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(
            name.try_into().context("tls-server-name")?,
        ));
    }
    let connector = match protocol {
        Protocol::Http1 => tls.enable_http1().wrap_connector(connector),
        Protocol::Http2 => tls.enable_all_versions().wrap_connector(connector),
    };
    let mut builder = Client::builder(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new()).http2_initial_connection_window_size(CONNECTION_WINDOW);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(spread(&builder, connector));
    Ok(BoxCloneSyncService::new(service))
}
