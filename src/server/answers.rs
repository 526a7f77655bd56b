//! The routes that put questions to the core.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use prometheus::HistogramVec;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use crate::answers::{Overview, Search};
use crate::api::{Connection, Fence};
use crate::model::Symbol;
use crate::planner::{Effort, Inquiry};
use crate::scheduler::{Input, Scheduler};

const LONGEST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_PING: Duration = Duration::from_secs(3);
/// After an answer the core is left alone for this many times as long, so answers get a tenth of it at most.
const REST: u32 = 9;

type Refusal = (StatusCode, String);

pub(crate) struct Handler {
    inputs: mpsc::Sender<Input>,
    durations: HistogramVec,
    cluster: Connection,
    fence: Arc<Fence>,
    /// Held for the whole of a question.
    next_turn: Mutex<Instant>,
}

#[derive(Deserialize)]
struct Focus {
    node: Option<Symbol>,
}

impl Handler {
    pub(crate) fn new(
        inputs: mpsc::Sender<Input>,
        durations: HistogramVec,
        cluster: Connection,
        fence: Arc<Fence>,
    ) -> Self {
        Self { inputs, durations, cluster, fence, next_turn: Mutex::new(Instant::now()) }
    }

    pub(super) fn routes(self) -> Router {
        let routes = Router::new()
            .route("/explain/{namespace}/{name}", get(explain))
            .route("/overview", get(overview))
            .route("/nodes/{name}", get(node))
            .route("/search", get(search));
        routes.with_state(Arc::new(self))
    }

    /// The wait is a task of its own, so that a client cannot skip the rest by hanging up.
    async fn ask<A: Send + 'static>(
        self: Arc<Self>,
        topic: &'static str,
        question: impl FnOnce(&mut Scheduler) -> A + Send + 'static,
    ) -> Result<A, Refusal> {
        let (reply, answer) = oneshot::channel();
        tokio::spawn(timeout(LONGEST_WAIT, async move {
            let mut next_turn = self.next_turn.lock().await;
            sleep_until(*next_turn).await;
            let (report, spent) = oneshot::channel();
            let ask = move |core: &mut Scheduler| {
                let started = Instant::now();
                let found = (!reply.is_closed() && core.is_synced()).then(|| question(core));
                let _ = (report.send(started.elapsed()), reply.send(found));
            };
            if self.inputs.send(Input::Question(Box::new(ask))).await.is_ok()
                && let Ok(spent) = spent.await
            {
                self.durations.with_label_values(&[topic]).observe(spent.as_secs_f64());
                *next_turn = Instant::now() + spent * REST;
            }
        }));
        let unavailable = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, format!("{why}; try again\n"));
        let found = timeout(LONGEST_WAIT, answer).await.ok().and_then(Result::ok);
        found
            .ok_or_else(|| unavailable("berth is too busy to answer"))?
            .ok_or_else(|| unavailable("berth is still listing the cluster"))
    }
}

async fn explain(
    State(handler): State<Arc<Handler>>,
    Path((namespace, name)): Path<(String, String)>,
    Query(Focus { node }): Query<Focus>,
) -> Result<Response, Refusal> {
    let unknown = format!("no pod {namespace}/{name} is waiting for berth or running on a node\n");
    let inquiry = Inquiry { namespace: Symbol::new(&namespace), name, node, effort: Effort::BRIEF };
    let answer = handler.ask("explain", move |core| core.explain(&inquiry)).await?;
    as_json(answer.ok_or((StatusCode::NOT_FOUND, unknown))?).await
}

async fn overview(State(handler): State<Arc<Handler>>) -> Result<Response, Refusal> {
    // Quiet watches look the same whether or not the API server is there.
    let ping = timeout(LONGEST_PING, handler.cluster.get::<IgnoredAny>("/version"));
    let (overview, ping) = tokio::join!(Arc::clone(&handler).ask("overview", |core| core.overview()), ping);
    let trouble = ping.map_or_else(
        |_| Some("the API server does not answer".to_owned()),
        |reply| reply.err().map(|error| error.to_string()),
    );
    as_json(Overview { is_leader: handler.fence.is_open(), trouble, ..overview? }).await
}

async fn node(State(handler): State<Arc<Handler>>, Path(name): Path<String>) -> Result<Response, Refusal> {
    let unknown = (StatusCode::NOT_FOUND, format!("there is no node named {name}\n"));
    as_json(handler.ask("node", move |core| core.view_of_node(&Symbol::new(&name))).await?.ok_or(unknown)?)
        .await
}

async fn search(
    State(handler): State<Arc<Handler>>,
    Query(search): Query<Search>,
) -> Result<Response, Refusal> {
    as_json(handler.ask("search", move |core| core.search(&search)).await?).await
}

/// Thousands of nodes take a while to format, and binds share this thread.
async fn as_json(answer: impl Serialize + Send + 'static) -> Result<Response, Refusal> {
    let failure = |error: &dyn std::error::Error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
    let body = tokio::task::spawn_blocking(move || serde_json::to_vec(&answer)).await;
    let body = body.map_err(|error| failure(&error))?.map_err(|error| failure(&error))?;
    let headers = [
        (CONTENT_TYPE, "application/json"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, body).into_response())
}
