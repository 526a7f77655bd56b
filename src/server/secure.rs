//! The HTTPS listener.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::middleware::from_fn_with_state;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::auth::{self, Certified, Gatekeeper};
use super::listen::{PATIENCE, accept, converse};
use super::tls::Tls;
use crate::api::with_causes;

/// Where the API server publishes the authority behind its own clients' certificates.
const AUTHORITY_CONFIG_MAP: &str = "extension-apiserver-authentication";
const BETWEEN_LOOKUPS: Duration = Duration::from_secs(60);
const AFTER_A_FAILED_LOOKUP: Duration = Duration::from_secs(5);

pub(crate) async fn serve_secure(
    listener: TcpListener,
    routes: Router,
    tls: Tls,
    gatekeeper: Gatekeeper,
) -> Infallible {
    let client = gatekeeper.authenticator.clone();
    let routes = routes.layer(from_fn_with_state(Arc::new(gatekeeper), auth::admit));
    tokio::select! {
        never = accept(listener, |stream| shake_hands(stream, tls.acceptor(), routes.clone())) => never,
        never = follow_cluster_authority(&tls, client), if tls.wants_cluster_authority() => never,
    }
}

async fn shake_hands(stream: TcpStream, acceptor: TlsAcceptor, routes: Router) {
    match timeout(PATIENCE, acceptor.accept(stream)).await {
        Ok(Ok(stream)) => {
            let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let certified = leaf.and_then(|leaf| Certified::read(leaf));
            converse(stream, routes, certified).await;
        }
        Ok(Err(error)) => tracing::debug!(error = error.to_string(), "a TLS handshake failed"),
        Err(_) => {}
    }
}

async fn follow_cluster_authority(tls: &Tls, client: Client) -> Infallible {
    let config_maps = Api::<ConfigMap>::namespaced(client, "kube-system");
    let mut has_warned = false;
    loop {
        let lookup = config_maps.get_opt(AUTHORITY_CONFIG_MAP).await;
        let is_found = matches!(lookup, Ok(Some(_)));
        match lookup {
            Ok(found) => {
                let pem = found.and_then(|found| found.data?.remove("client-ca-file"));
                tls.set_cluster_authority(pem.unwrap_or_default().into_bytes());
            }
            Err(error) if !std::mem::replace(&mut has_warned, true) => tracing::warn!(
                config_map = format!("kube-system/{AUTHORITY_CONFIG_MAP}"),
                error = with_causes(&error),
                "cannot look up the authority for client certificates; see --client-ca-file"
            ),
            Err(_) => {}
        }
        sleep(if is_found { BETWEEN_LOOKUPS } else { AFTER_A_FAILED_LOOKUP }).await;
    }
}
