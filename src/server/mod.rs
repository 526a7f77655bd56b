//! The HTTP routes: probes and metrics.

mod health;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;

pub(crate) use health::Health;

use crate::metrics::Metrics;

/// Returns only if the listener fails.
pub(crate) async fn serve(listener: TcpListener, health: Arc<Health>, metrics: Arc<Metrics>) {
    let probe = |check: fn(&Health) -> Result<(), String>| {
        let health = Arc::clone(&health);
        get(async move || check(&health).map(|()| "ok").map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why)))
    };
    let scrape = get(async move || match metrics.render() {
        Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    });
    let routes = Router::new()
        .route("/healthz", probe(Health::live))
        .route("/livez", probe(Health::live))
        .route("/readyz", probe(Health::ready))
        .route("/metrics", scrape);
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(error = error.to_string(), "the HTTP server failed");
    }
}
