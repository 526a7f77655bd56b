//! From a kubeconfig to a client.

use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use http::HeaderValue;
use http::header::USER_AGENT;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use super::with_causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Connection {
    pub client: Client,
    /// The API server's host and port.
    pub host: String,
}

/// With no path, tries `$KUBECONFIG`, `~/.kube/config` and the pod's service account. Sends nothing.
pub(crate) async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Connection> {
    let source = kubeconfig
        .map_or_else(|| "the kubeconfig".to_owned(), |path| format!("kubeconfig {}", path.display()));
    let mut config = match kubeconfig {
        Some(path) => {
            load(path).await.map_err(|error| anyhow!("cannot use {source}: {}", describe(&error)))?
        }
        None => Config::infer().await.map_err(|error| {
            anyhow!(
                "no cluster to connect to; pass --kubeconfig or run berth in a pod: {}",
                first_line(&error.to_string())
            )
        })?,
    };
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // The client would resend a bind on 503 and 504, unseen and minutes later.
    config.default_retry = false;
    config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")))));
    let host = config.cluster_url.authority().map(ToString::to_string).unwrap_or_default();
    let client =
        Client::try_from(config).map_err(|error| anyhow!("cannot use {source}: {}", with_causes(&error)))?;
    Ok(Connection { client, host })
}

async fn load(path: &Path) -> Result<Config, KubeconfigError> {
    Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await
}

fn describe(error: &KubeconfigError) -> String {
    first_line(&with_causes(error)).to_owned()
}

/// A parse error goes on to quote the file, and a kubeconfig holds secrets.
fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}
