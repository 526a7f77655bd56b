//! The HTTP routes: probes and metrics.

mod health;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;

pub(crate) use health::Health;

use crate::framework::Mailbox;
use crate::metrics::Metrics;

/// A scrape does without the plugins' gauges if the scheduling thread is stuck.
const LONGEST_WAIT_FOR_SAMPLES: Duration = Duration::from_secs(2);

/// Returns only if the listener fails.
pub(crate) async fn serve(
    listener: TcpListener,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    mailbox: Mailbox,
) {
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
    let routes = Router::new()
        .route("/healthz", probe(Health::live))
        .route("/livez", probe(Health::live))
        .route("/readyz", probe(Health::ready))
        .route("/metrics", scrape);
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(error = error.to_string(), "the HTTP server failed");
    }
}
