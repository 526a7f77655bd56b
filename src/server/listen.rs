//! The HTTPS listener, and the plain one, which trusts whoever can reach it.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::HOST;
use http::uri::Authority;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use super::auth;
use super::auth::{Certified, Gatekeeper};
use super::tls::Tls;
use crate::api::with_causes;

/// Leaves most of a usual limit of 1,024 open files to the scheduler's own connections.
const MOST_CONNECTIONS: usize = 256;
const LONGEST_HEAD: usize = 32 * 1024;
const AFTER_AN_ERROR: Duration = Duration::from_millis(100);

/// For a handshake, and for each request's head. An idle connection is closed after it.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn accept<F>(listener: TcpListener, handle: impl Fn(TcpStream) -> F) -> Infallible
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(handle(stream))),
                // Out of files, most likely, and that may pass.
                Err(_) => sleep(AFTER_AN_ERROR).await,
            },
        }
    }
}

/// Answers one connection's requests, each marked with the client's certificate if it showed one.
pub(super) async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    routes: Router,
    certified: Option<Certified>,
) {
    let service = service_fn(move |mut request: http::Request<Incoming>| {
        if let Some(certified) = &certified {
            request.extensions_mut().insert(certified.clone());
        }
        routes.clone().oneshot(request)
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(LONGEST_HEAD);
    // A client that hangs up or talks nonsense is its own problem.
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}

/// Serves HTTP with no authentication. On loopback it refuses requests for any other host name.
pub async fn serve_plain(listener: TcpListener, mut routes: Router) -> Infallible {
    if listener.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback()) {
        routes = routes.layer(from_fn(refuse_foreign_hosts));
    }
    accept(listener, |stream| converse(stream, routes.clone(), None)).await
}

/// A web page can point a name of its own at loopback, but its requests then carry that name.
async fn refuse_foreign_hosts(request: Request, next: Next) -> Response {
    if request.headers().get_all(HOST).iter().all(|host| is_local(host.as_bytes())) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "the Host header must be localhost or a loopback address\n").into_response()
    }
}

fn is_local(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        !host.contains(&b'@')
            && (name.eq_ignore_ascii_case("localhost")
                || address.is_ok_and(|address| address.to_canonical().is_loopback()))
    })
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_are_local_and_any_port_is_because_ports_get_forwarded() {
        for host in ["localhost", "LOCALHOST:8080", "127.0.0.1:10251", "127.0.0.2", "[::1]:10251"] {
            assert!(is_local(host.as_bytes()), "{host}");
        }
        for host in
            ["", "example.com", "localhost.example.com", "127.0.0.1.example.com", "192.0.2.1", "a@localhost"]
        {
            assert!(!is_local(host.as_bytes()), "{host}");
        }
    }
}
