//! The HTTP routes: probes, metrics, the configuration, answers and the page.

mod answers;
mod auth;
mod health;
mod listen;
mod page;
mod plain;
mod secure;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

pub(crate) use answers::Desk;
pub(crate) use auth::Gatekeeper;
pub(crate) use health::Health;
pub(crate) use plain::serve_plain;
pub(crate) use secure::serve_secure;
pub(crate) use tls::{Tls, TlsOptions};

use crate::api::Fence;
use crate::framework::Mailbox;
use crate::metrics::Metrics;

/// A scrape does without the plugins' gauges if the scheduling thread is stuck.
const LONGEST_WAIT_FOR_SAMPLES: Duration = Duration::from_secs(2);

/// The only routes that HTTPS serves to anyone.
const PROBES: [&str; 3] = ["/healthz", "/livez", "/readyz"];

/// A standby answers each of these routes with 503.
pub(crate) fn on_the_leader(routes: Router, fence: Arc<Fence>) -> Router {
    let gate = async |State(fence): State<Arc<Fence>>, request: Request, next: Next| {
        let refusal =
            (StatusCode::SERVICE_UNAVAILABLE, "this replica is not the leader; ask the Lease's holder\n");
        if fence.is_open() { Ok(next.run(request).await) } else { Err(refusal) }
    };
    if routes.has_routes() { routes.route_layer(from_fn_with_state(fence, gate)) } else { routes }
}

pub(crate) fn routes(
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    mailbox: Mailbox,
    desk: Desk,
    config: Value,
) -> Router {
    let probe = |check: fn(&Health) -> Result<(), String>| {
        let health = Arc::clone(&health);
        get(async move || check(&health).map(|()| "ok").map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why)))
    };
    let scrape = get(async move || {
        let samples =
            tokio::time::timeout(LONGEST_WAIT_FOR_SAMPLES, mailbox.samples()).await.unwrap_or_default();
        // Tens of thousands of series take a while to format, and binds share this thread.
        match tokio::task::spawn_blocking(move || metrics.render(samples)).await {
            Ok(Ok(text)) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
            Ok(Err(error)) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        }
    });
    let config = Json(json!({"componentconfig": config}));
    Router::new()
        .route("/healthz", probe(Health::live))
        .route("/livez", probe(Health::live))
        .route("/readyz", probe(Health::ready))
        .route("/metrics", scrape)
        .route("/configz", get(async move || config))
        .merge(desk.routes())
        .merge(page::routes())
}
