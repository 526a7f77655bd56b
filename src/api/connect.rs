//! From a kubeconfig to a client.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use http::header::USER_AGENT;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use kube::client::Body;
use kube::client::retry::RetryPolicy;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::time::Instant;
use tower::retry::Retry;
use tower::{BoxError, Service, ServiceExt};

use super::guard::{Guard, TimedBody};
use super::pool::{Pool, Protocol};
use super::{Fence, with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type Exchange = dyn Fn(Request<Body>) -> BoxFuture<'static, Result<Response<Bytes>, BoxError>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Connection {
    pub client: Client,
    /// Sends a request and reads the whole reply. `client` would hand each to another task first.
    pub(super) exchange: Arc<Exchange>,
    /// For lists and watches. It waits and asks again when the API server is too busy, so that one such
    /// answer does not cost a list its earlier pages.
    pub(super) list_client: Client,
    /// The API server's host and port.
    pub host: String,
    /// The quickest reply so far, in microseconds. Reads count too, since a backlog of writes has no quick one.
    quickest: Arc<AtomicU64>,
}

impl Connection {
    pub(super) fn new<S, B>(service: Guard<S>, host: String) -> anyhow::Result<Self>
    where
        S: Service<Request<Body>, Response = Response<B>, Error = BoxError, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let quickest = Arc::new(AtomicU64::new(u64::MAX));
        let record = Arc::clone(&quickest);
        let service = service.map_future(move |reply| {
            let (record, started) = (Arc::clone(&record), Instant::now());
            reply.inspect_ok(move |_| _ = record.fetch_min(started.elapsed().as_micros() as u64, Relaxed))
        });
        let retries = RetryPolicy::new(Duration::from_millis(100), Duration::from_secs(2), 5, true)?;
        let list_client = Client::new(Retry::new(retries, service.clone()), "default");
        let client = Client::new(service.clone(), "default");
        let exchange = Arc::new(move |request| {
            let read_whole = |reply: Response<TimedBody<B>>| {
                let (head, body) = reply.into_parts();
                body.collect().map_ok(|body| Response::from_parts(head, body.to_bytes()))
            };
            service.clone().oneshot(request).and_then(read_whole).boxed()
        });
        Ok(Self { client, exchange, list_client, host, quickest })
    }

    /// About the time that a request spends on the network.
    pub(super) fn round_trip(&self) -> Duration {
        Duration::from_micros(self.quickest.load(Relaxed))
    }
}

/// Where an API server is, and the credentials for it.
pub(crate) struct Cluster {
    config: Config,
    source: String,
}

impl Cluster {
    /// With no path, tries `$KUBECONFIG`, `~/.kube/config` and the pod's service account. Sends nothing.
    pub(crate) async fn find(kubeconfig: Option<&Path>) -> anyhow::Result<Self> {
        Self::find_context(kubeconfig, None).await
    }

    pub(crate) async fn find_context(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
    ) -> anyhow::Result<Self> {
        let source = kubeconfig
            .map_or_else(|| "the kubeconfig".to_owned(), |path| format!("kubeconfig {}", path.display()));
        let config = if kubeconfig.is_some() || context.is_some() {
            load(kubeconfig, context)
                .await
                .map_err(|error| anyhow!("cannot use {source}: {}", describe(&error)))?
        } else {
            Config::infer().await.map_err(|error| {
                anyhow!(
                    "no cluster to connect to; pass --kubeconfig or run berth in a pod: {}",
                    first_line(&error.to_string())
                )
            })?
        };
        Ok(Self::new(config, source))
    }

    /// A server that is reached as an API server is. The two are a kubeconfig's `cluster` and `user`.
    pub(crate) async fn other_than_an_api_server(server: &Value, user: &Value) -> anyhow::Result<Self> {
        let kubeconfig = serde_json::from_value(json!({
            "clusters": [{"name": "it", "cluster": server}],
            "users": [{"name": "it", "user": user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }))?;
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        Ok(Self::new(
            config.map_err(|error| anyhow!("cannot use the server: {}", describe(&error)))?,
            "the server".to_owned(),
        ))
    }

    /// The context's, or the pod's own.
    pub(crate) fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    fn new(mut config: Config, source: String) -> Self {
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // The client would resend a bind on 503 and 504, unseen and minutes later.
        config.default_retry = false;
        // Otherwise the system's roots are loaded though nothing needs them, which fails where there are none.
        if config.accept_invalid_certs || config.cluster_url.scheme_str() == Some("http") {
            config.root_cert.get_or_insert_default();
        }
        let agent = HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")));
        config.headers.push((USER_AGENT, agent));
        Self { config, source }
    }

    /// A client with a pool of its own. Its writes go out only while `fence` is open, if there is one.
    pub(crate) fn connect(&self, fence: Option<&Arc<Fence>>) -> anyhow::Result<Connection> {
        let (config, went_silent) = (&self.config, Arc::default());
        // Only the scheduler's own client is fenced, and only that one is busy.
        let protocol = if fence.is_some() { Protocol::Http2 } else { Protocol::Http1 };
        let inner = self.pool(protocol, Arc::clone(&went_silent))?;
        let host = config.cluster_url.authority().map(ToString::to_string).unwrap_or_default();
        Connection::new(Guard { inner, fence: fence.cloned(), went_silent }, host)
    }

    pub(super) fn pool(&self, protocol: Protocol, is_suspect: Arc<AtomicBool>) -> anyhow::Result<Pool> {
        let pool = self.proxy().and_then(|proxy| Pool::new(self.config.clone(), proxy, protocol, is_suspect));
        pool.with_context(|| format!("cannot use {}", self.source))
    }

    fn proxy(&self) -> anyhow::Result<Option<Intercept>> {
        let Some(proxy) = &self.config.proxy_url else { return Ok(None) };
        let variable = |name: &str| {
            let values = [name.to_owned(), name.to_lowercase()].map(|name| std::env::var(name).ok());
            values.into_iter().flatten().find(|value| !value.is_empty()).unwrap_or_default()
        };
        let is_from_the_environment = variable("HTTPS_PROXY").parse::<Uri>().is_ok_and(|it| it == *proxy);
        proxy_to(&self.config.cluster_url, proxy, is_from_the_environment.then(|| variable("NO_PROXY")))
    }
}

/// As in kubectl, a kubeconfig's `proxy-url` always applies, and `HTTPS_PROXY` only to an HTTPS server that is
/// neither on loopback nor in `NO_PROXY`. kube's own reader of that variable would refuse a stray comma.
fn proxy_to(server: &Uri, proxy: &Uri, no_proxy: Option<String>) -> anyhow::Result<Option<Intercept>> {
    let scheme = proxy.scheme_str().unwrap_or("http");
    ensure!(
        ["http", "https", "socks5", "socks5h"].contains(&scheme),
        "a proxy must speak http, https or socks5, not {scheme}"
    );
    let Some(no_proxy) = no_proxy else {
        return Ok(Matcher::builder().all(proxy.to_string()).build().intercept(server));
    };
    // The matcher knows no ports, and takes `*` to mean names only.
    let names_it = |entry: &str| entry == "*" || server.authority().is_some_and(|it| it == entry);
    let exempt = format!("localhost,127.0.0.0/8,::1,{}", no_proxy.replace("*.", "."));
    let matcher = Matcher::builder().https(proxy.to_string()).no(exempt).build();
    Ok(matcher.intercept(server).filter(|_| !no_proxy.split(',').map(str::trim).any(names_it)))
}

async fn load(path: Option<&Path>, context: Option<&str>) -> Result<Config, KubeconfigError> {
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(path.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?, &options).await
}

fn describe(error: &KubeconfigError) -> String {
    first_line(&with_causes(error)).to_owned()
}

/// A parse error goes on to quote the file, and a kubeconfig holds secrets.
fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_from_the_environment_applies_where_it_would_for_kubectl() {
        let proxy = |server: &str, proxy: &str, no_proxy: Option<&str>| {
            let found =
                proxy_to(&server.parse().unwrap(), &proxy.parse().unwrap(), no_proxy.map(str::to_owned));
            found.map(|it| it.map(|it| it.uri().to_string())).map_err(|error| error.to_string())
        };
        for (server, no_proxy, applies) in [
            ("https://api.example:6443", "", true),
            ("https://api.example:6443", "other.example,api.example:443,192.0.2.0/24", true),
            ("https://api.example:6443", ", example ,", false),
            ("https://api.example:6443", "*.example", false),
            ("https://api.example:6443", "api.example:6443", false),
            ("https://192.0.2.7", "192.0.2.0/24", false),
            ("https://192.0.2.7", "*", false),
            ("https://127.0.0.1:6443", "", false),
            ("https://[::1]:6443", "", false),
            ("https://localhost", "", false),
            ("http://api.example", "", false),
        ] {
            let expected = applies.then(|| "http://proxy.example:3128/".to_owned());
            assert_eq!(
                proxy(server, "proxy.example:3128", Some(no_proxy)),
                Ok(expected),
                "{server} {no_proxy}"
            );
        }
        assert_eq!(proxy("http://localhost", "socks5://p:1", None), Ok(Some("socks5://p:1/".to_owned())));
        assert!(proxy("https://api.example", "ftp://p", None).unwrap_err().ends_with("not ftp"));
    }
}
