//! From a kubeconfig to a client.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use http::HeaderValue;
use http::header::USER_AGENT;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{ClientBuilder, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use serde_json::{Value, json};
use tower::layer::layer_fn;
use tower::{BoxError, ServiceBuilder};

use super::guard::Guard;
use super::{Fence, with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Connection {
    pub client: Client,
    /// The API server's host and port.
    pub host: String,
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
        let agent = HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")));
        config.headers.push((USER_AGENT, agent));
        Self { config, source }
    }

    /// A client with a pool of its own. Its writes go out only while `fence` is open, if there is one.
    pub(crate) fn connect(&self, fence: Option<&Arc<Fence>>) -> anyhow::Result<Connection> {
        let client =
            if self.config.proxy_url.is_some() { self.through_a_proxy(fence) } else { self.direct(fence) };
        Ok(Connection {
            client: client.map_err(|error| anyhow!("cannot use {}: {}", self.source, with_causes(&error)))?,
            host: self.config.cluster_url.authority().map(ToString::to_string).unwrap_or_default(),
        })
    }

    fn through_a_proxy(&self, fence: Option<&Arc<Fence>>) -> kube::Result<Client> {
        let builder = ClientBuilder::try_from(self.config.clone())?;
        Ok(builder.with_layer(&layer_fn(|inner| Guard { inner, fence: fence.cloned() })).build())
    }

    /// kube's own client leaves Nagle's algorithm on, which holds up a new connection's first request by 40 ms.
    fn direct(&self, fence: Option<&Arc<Fence>>) -> kube::Result<Client> {
        let (config, mut tcp) = (&self.config, HttpConnector::new());
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(config.connect_timeout);
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(config.rustls_https_connector_with_connector(tcp)?);
        let inner = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(pool);
        Ok(Client::new(Guard { inner, fence: fence.cloned() }, &config.default_namespace))
    }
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
