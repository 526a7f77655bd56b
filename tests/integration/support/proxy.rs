//! A plain HTTP proxy in front of the real API server, for injecting faults.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::{AsyncBufReadExt, StreamExt};
use http::StatusCode;
use http::header::{HOST, RETRY_AFTER};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::control_plane::ControlPlane;

/// What happens to one Binding.
#[derive(Clone, Copy)]
pub enum BindFault {
    /// It is answered with 429 and not passed on.
    PushBack,
    /// It is answered with 504 and not passed on.
    LoseRequest,
    /// It takes effect, and is answered with 504.
    LoseReply,
}

#[derive(Default)]
pub struct Faults {
    /// For the coming Bindings, in order.
    pub binds: Vec<BindFault>,
    /// Text to replace in every list and watch.
    pub garble: Option<(&'static str, &'static str)>,
}

struct Shared {
    upstream: kube::Client,
    faults: Mutex<Faults>,
    /// While this is true, watches deliver nothing. When it turns false, they end with 410 Gone.
    gap: watch::Sender<bool>,
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

impl Proxy {
    pub async fn start(plane: &ControlPlane, faults: Faults) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("listen on loopback");
        let kubeconfig = plane.dir().join("proxy-kubeconfig");
        let server = format!("http://{}", listener.local_addr().expect("the listener has an address"));
        fs::write(&kubeconfig, anonymous_kubeconfig(&server)).expect("write the kubeconfig");
        let shared = Arc::new(Shared {
            upstream: plane.api.client.clone(),
            faults: Mutex::new(faults),
            gap: watch::Sender::new(false),
        });
        let handler = Arc::clone(&shared);
        let routes = axum::Router::new().fallback(async move |request| handler.relay(request).await);
        let server = tokio::spawn(async { axum::serve(listener, routes).await.expect("serve") });
        Self { kubeconfig, shared, server }
    }

    /// Watches miss whatever `changes` does, and are then told that they are too old to resume.
    pub async fn during_a_watch_gap(&self, changes: impl AsyncFnOnce()) {
        self.shared.gap.send_replace(true);
        changes().await;
        self.shared.gap.send_replace(false);
    }

    pub fn bind_faults_left(&self) -> usize {
        self.shared.faults.lock().unwrap().binds.len()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

pub fn anonymous_kubeconfig(server: &str) -> String {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    })
    .to_string()
}

impl Shared {
    async fn relay(&self, request: Request) -> Response {
        let (mut head, body) = request.into_parts();
        head.headers.remove(HOST);
        let body = to_bytes(body, usize::MAX).await.expect("read the request").to_vec();
        let (is_bind, is_read) = (head.uri.path().ends_with("/binding"), head.method == http::Method::GET);
        let request = http::Request::from_parts(head, body);
        if is_read {
            return self.relay_lines(request).await;
        }
        let fault = {
            let faults = &mut self.faults.lock().unwrap().binds;
            (is_bind && !faults.is_empty()).then(|| faults.remove(0))
        };
        match fault {
            Some(BindFault::PushBack) => {
                return (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")]).into_response();
            }
            Some(BindFault::LoseRequest) => return StatusCode::GATEWAY_TIMEOUT.into_response(),
            _ => {}
        }
        match self.upstream.send(request.map(Into::into)).await {
            Ok(response) if fault.is_none() => response.map(Body::new),
            _ => StatusCode::GATEWAY_TIMEOUT.into_response(),
        }
    }

    async fn relay_lines(&self, request: http::Request<Vec<u8>>) -> Response {
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let Ok(body) = self.upstream.request_stream(request).await else {
            return StatusCode::BAD_GATEWAY.into_response();
        };
        let garble = self.faults.lock().unwrap().garble;
        let lines = body.lines().map(move |line| {
            line.map(|line| garble.map_or(line.clone(), |(from, to)| line.replace(from, to)) + "\n")
        });
        if !is_watch {
            return Body::from_stream(lines).into_response();
        }
        let (mut opening, mut closing) = (self.gap.subscribe(), self.gap.subscribe());
        let expired = futures::stream::once(async move {
            let _ = closing.wait_for(|gap| !gap).await;
            let status = json!({"kind": "Status", "status": "Failure", "code": 410, "message": "too old"});
            Ok(format!("{{\"type\":\"ERROR\",\"object\":{status}}}\n"))
        });
        Body::from_stream(lines.take_until(async move { opening.changed().await }).chain(expired))
            .into_response()
    }
}
