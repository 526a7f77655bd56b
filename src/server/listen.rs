//! Accepting connections, a bounded number at a time.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower::ServiceExt;

use super::auth::Certified;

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
