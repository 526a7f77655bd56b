//! Opening the listeners.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use axum::Router;
use tokio::net::TcpListener;

use crate::api::Cluster;
use crate::server::{Gatekeeper, Tls, TlsOptions, serve_plain, serve_secure};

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
    pub(super) async fn start(self, cluster: &Cluster, routes: Router, plugin_routes: Router) -> Result<()> {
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
