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
use hyper::body::Incoming;
use hyper::rt::{Read, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::{Body, ConfigExt};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

/// So that an outage does not run a credential plugin for every failed call.
const BETWEEN_RENEWALS: Duration = Duration::from_secs(1);
const BETWEEN_READING_FILES: Duration = Duration::from_secs(10);

type HttpClient = BoxCloneSyncService<Request<Body>, Response<Incoming>, BoxError>;

#[derive(Clone)]
pub(super) struct Pool(Arc<Shared>);

struct Shared {
    config: Config,
    proxy: Option<Intercept>,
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
        is_suspect: Arc<AtomicBool>,
    ) -> anyhow::Result<Self> {
        let (files, client) = (credential_files(&config), http_client(config.clone(), proxy.as_ref())?);
        let current = Mutex::new(Current { client, files, checked_at: Instant::now() });
        Ok(Self(Arc::new(Shared { config, proxy, is_suspect, current })))
    }

    async fn client(&self) -> HttpClient {
        let (shared, mut current) = (&self.0, self.0.current.lock().await);
        let is_suspect = shared.is_suspect.load(Relaxed);
        if current.checked_at.elapsed() > if is_suspect { BETWEEN_RENEWALS } else { BETWEEN_READING_FILES } {
            let files = credential_files(&shared.config);
            if is_suspect || files != current.files {
                // A credential plugin is a process, and may take seconds.
                let (config, proxy) = (shared.config.clone(), shared.proxy.clone());
                let renewed = tokio::task::spawn_blocking(move || http_client(config, proxy.as_ref())).await;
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
        current.client.clone()
    }
}

impl Service<Request<Body>> for Pool {
    type Response = Response<Incoming>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let pool = self.clone();
        async move {
            let reply = pool.client().await.oneshot(request).await;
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

fn http_client(mut config: Config, proxy: Option<&Intercept>) -> anyhow::Result<HttpClient> {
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
    let Some(proxy) = proxy else { return over(tcp, &config) };
    let address = proxy.uri().clone();
    if matches!(address.scheme_str(), Some("socks5" | "socks5h")) {
        let socks = SocksV5::new(address, tcp);
        return match proxy.raw_auth() {
            Some((user, password)) => over(socks.with_auth(user.to_owned(), password.to_owned()), &config),
            None => over(socks, &config),
        };
    }
    let mut to_proxy = config.clone();
    to_proxy.tls_server_name = None;
    let tunnel = Tunnel::new(address, to_proxy.rustls_https_connector_with_connector(tcp)?);
    over(proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth), &config)
}

fn over<C>(connector: C, config: &Config) -> anyhow::Result<HttpClient>
where
    C: Service<Uri, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin,
{
    let client = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(connector)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(client);
    Ok(BoxCloneSyncService::new(service))
}
