//! The HTTP routes: probes, metrics, the configuration, answers and the page.

mod answers;
mod auth;
mod listen;
mod page;
mod tls;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::api::{Fence, ListProblems};
use crate::framework::Handle;
use crate::metrics::Metrics;
use crate::model::Kind;
pub(crate) use answers::Handler;
pub(crate) use auth::Gatekeeper;
pub use listen::serve_plain;
pub(crate) use listen::serve_secure;
pub(crate) use tls::{Tls, TlsOptions};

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

fn probes(health: &Arc<Health>) -> Router {
    let probe = |check: fn(&Health) -> Result<(), String>| {
        let health = Arc::clone(health);
        get(async move || check(&health).map(|()| "ok").map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why)))
    };
    Router::new()
        .route("/healthz", probe(Health::live))
        .route("/livez", probe(Health::live))
        .route("/readyz", probe(Health::ready))
}

pub(crate) fn shadow_routes(health: &Arc<Health>, metrics: prometheus::Registry) -> Router {
    let scrape = async move || {
        let text = prometheus::TextEncoder::new().encode_to_string(&metrics.gather());
        text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    };
    probes(health).route("/metrics", get(scrape))
}

pub(crate) fn routes(
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    handle: Handle,
    handler: Handler,
    config: Value,
) -> Router {
    let scrape = get(async move || {
        let samples =
            tokio::time::timeout(LONGEST_WAIT_FOR_SAMPLES, handle.samples()).await.unwrap_or_default();
        // Tens of thousands of series take a while to format, and binds share this thread.
        match tokio::task::spawn_blocking(move || metrics.render(samples)).await {
            Ok(Ok(text)) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
            Ok(Err(error)) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        }
    });
    let config = Json(json!({"componentconfig": config}));
    probes(&health)
        .route("/metrics", scrape)
        .route("/configz", get(async move || config))
        .merge(handler.routes())
        .merge(page::routes())
}

const STUCK_AFTER_SECONDS: u64 = 60;

pub(crate) struct Health {
    pub list_problems: Arc<ListProblems>,
    has_synced: AtomicBool,
    started: Instant,
    /// Seconds from `started` to the scheduling loop's last turn.
    last_beat: AtomicU64,
}

impl Health {
    pub(crate) fn new() -> Self {
        Self {
            list_problems: Arc::new(
                Kind::ALL.into_iter().map(|kind| (kind.api().plural, "not listed yet".to_owned())).collect(),
            ),
            has_synced: AtomicBool::new(false),
            started: Instant::now(),
            last_beat: AtomicU64::new(0),
        }
    }

    /// Called at each turn of the scheduling loop.
    pub(crate) fn beat(&self, is_synced: bool) {
        self.last_beat.store(self.started.elapsed().as_secs(), Relaxed);
        if is_synced && !self.has_synced.swap(true, Relaxed) {
            tracing::info!("caches synced");
        }
    }

    pub(crate) fn live(&self) -> Result<(), String> {
        let silent = self.started.elapsed().as_secs().saturating_sub(self.last_beat.load(Relaxed));
        if silent < STUCK_AFTER_SECONDS {
            Ok(())
        } else {
            Err(format!("the scheduling loop has been stuck for {silent}s\n"))
        }
    }

    fn ready(&self) -> Result<(), String> {
        if self.has_synced.load(Relaxed) {
            return self.live();
        }
        let mut lines: Vec<String> =
            self.list_problems.iter().map(|entry| format!("{}: {}\n", entry.key(), entry.value())).collect();
        lines.sort();
        Err(format!("the caches have not synced\n{}", lines.concat()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_loop_fails_the_probes_until_it_turns_again() {
        let health = Health::new();
        assert!(health.ready().unwrap_err().contains("pods: not listed yet"));
        health.beat(true);
        assert_eq!((health.live(), health.ready()), (Ok(()), Ok(())));
        tokio::time::advance(Duration::from_secs(61)).await;
        assert_eq!(health.live().unwrap_err(), "the scheduling loop has been stuck for 61s\n");
        assert!(health.ready().is_err());
        health.beat(false);
        assert_eq!(health.ready(), Ok(()));
    }
}
