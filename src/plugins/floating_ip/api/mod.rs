//! galaxy-ipam's HTTP API. It is on berth's secure port and, if asked for, on a plain port of its own.

mod listing;
mod paging;
mod routes;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, StatusCode};
use prometheus::TextEncoder;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::ipam::Ipam;
use super::metrics::{Latencies, count_ips};
use crate::{Handle, Samples, Service, serve_plain};
pub(super) use routes::{Answer, Reply, Routes};

const BODY_LIMIT: usize = 1 << 20;
const MOST_REQUESTS_AT_ONCE: usize = 32;
/// Longer than a call to the provider may take.
const DEADLINE: Duration = Duration::from_secs(120);

type Name = Result<Path<String>, PathRejection>;
type Body = Result<Bytes, BytesRejection>;

pub(super) fn router(handle: &Handle) -> Router {
    Router::new()
        .route("/v1/ip", get(list).post(release))
        .route("/v1/pool", post(put_pool))
        .route("/v1/pool/{name}", get(get_pool).delete(delete_pool))
        .route_layer(DefaultBodyLimit::max(BODY_LIMIT))
        .route_layer(from_fn_with_state(Arc::new(Semaphore::new(MOST_REQUESTS_AT_ONCE)), admit))
        .with_state(Routes(handle.clone()))
}

pub(super) fn service(address: SocketAddr, latencies: Latencies, handle: Handle) -> Service {
    Service::new("the floating IP API", async move {
        // Scheduling must go on while the port is busy, as it is until an earlier leader on this host has left.
        let listener = (|| TcpListener::bind(address))
            .retry(ExponentialBuilder::new().without_max_times())
            .notify(|error, _| {
                tracing::warn!(%address, error = error.to_string(), "cannot listen on FloatingIP's apiAddress; trying again")
            })
            .await?;
        tracing::info!(address = %listener.local_addr()?, "serving the floating IP API");
        let router = router(&handle)
            .route("/metrics", get(async move || metrics(&handle, &latencies).await))
            .fallback(async || Reply::new(404, "no such route"));
        match serve_plain(listener, router).await {}
    })
}

async fn admit(State(turns): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    // A web page can post a form to loopback, but not as JSON.
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let is_json = content_type.is_some_and(|value| value.to_lowercase().starts_with("application/json"));
    if request.method() == Method::POST && !is_json {
        return Reply::new(415, "Content-Type must be application/json").into_response();
    }
    let in_turn = async {
        let _turn = turns.acquire().await;
        next.run(request).await
    };
    let late = |_| Reply::new(500, format!("not finished in {DEADLINE:?}; some of it may have been done"));
    tokio::time::timeout(DEADLINE, in_turn).await.map_err(late).into_response()
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        (StatusCode::from_u16(self.0).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Json(self.1))
            .into_response()
    }
}

fn body_of(body: Body) -> Result<Bytes, Reply> {
    body.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => {
            Reply::new(413, format!("the body is larger than {BODY_LIMIT} bytes"))
        }
        _ => Reply::new(400, rejection),
    })
}

async fn list(
    State(routes): State<Routes>,
    query: Result<Query<BTreeMap<String, String>>, QueryRejection>,
) -> Answer {
    routes.list(&query.map_err(|rejection| Reply::new(400, rejection))?.0).await
}

async fn release(State(routes): State<Routes>, body: Body) -> Answer {
    routes.release(&body_of(body)?).await
}

async fn put_pool(State(routes): State<Routes>, body: Body) -> Answer {
    routes.put_pool(&body_of(body)?).await
}

async fn get_pool(State(routes): State<Routes>, name: Name) -> Answer {
    routes.get_pool(&name.map_err(|rejection| Reply::new(400, rejection))?.0).await
}

async fn delete_pool(State(routes): State<Routes>, name: Name) -> Answer {
    routes.delete_pool(&name.map_err(|rejection| Reply::new(400, rejection))?.0).await
}

/// The plugin's own metrics, where galaxy-ipam serves them. berth's `/metrics` has them too.
async fn metrics(handle: &Handle, latencies: &Latencies) -> Result<Response, Reply> {
    let counts = handle.ask(|ipam: &mut Ipam, _| {
        let mut samples = Samples::default();
        count_ips(&ipam.book, &mut samples);
        samples
    });
    let counts = counts.await.unwrap_or_default();
    let text = counts.into_registry().and_then(|registry| {
        latencies.families().into_iter().try_for_each(|it| registry.register(Box::new(it)))?;
        TextEncoder::new().encode_to_string(&registry.gather())
    });
    let text = text.map_err(|error| Reply::new(500, error))?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}
