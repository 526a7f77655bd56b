//! A plain HTTP proxy in front of the real API server, for injecting faults. It calls as berth's
//! ServiceAccount.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, HOST, RETRY_AFTER};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;
use tower::BoxError;

use super::control_plane::{Api, ControlPlane};

/// What happens to one Binding.
#[derive(Clone, Copy)]
pub enum BindFault {
    None,
    /// It is answered with 429 and not passed on.
    PushBack,
    /// It is answered with 504 and not passed on.
    LoseRequest,
    /// It takes effect, and is answered with 504.
    LoseReply,
    /// It takes effect, and the connection is closed with no answer.
    HangUp,
}

#[derive(Default)]
pub struct Faults {
    /// For the coming Bindings, in order.
    pub binds: Vec<BindFault>,
    /// How many more pods may be bound. After that, every Binding is lost.
    pub binds_allowed: Option<usize>,
    /// How long each Binding is on its way. It arrives even if its sender has died.
    pub bind_delay: Duration,
    /// How long each reply about a Lease is on its way.
    pub lease_delay: Duration,
    /// Text to replace in every list and watch, which then come as JSON.
    pub garble: Option<(&'static str, &'static str)>,
    /// Text to replace in every path.
    pub reroute: Option<(&'static str, &'static str)>,
}

struct Shared {
    upstream: kube::Client,
    faults: Mutex<Faults>,
    /// Every request but the reads, as `METHOD path?query`.
    writes: Mutex<Vec<String>>,
    /// When this changes, the open watches stop delivering. Once it is false, they end with 410 Gone.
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
        let address = listener.local_addr().expect("the listener has an address");
        let kubeconfig = plane.dir().join(format!("proxy-{}-kubeconfig", address.port()));
        fs::write(&kubeconfig, anonymous_kubeconfig(&format!("http://{address}")))
            .expect("write the kubeconfig");
        let shared = Arc::new(Shared {
            upstream: Api::connect(&plane.berth_kubeconfig().await).await.client,
            faults: Mutex::new(faults),
            writes: Mutex::default(),
            gap: watch::Sender::new(false),
        });
        Self { kubeconfig, server: tokio::spawn(serve(listener, Arc::clone(&shared))), shared }
    }

    /// Watches miss whatever `changes` does, and are then told that they are too old to resume.
    pub async fn during_a_watch_gap(&self, changes: impl AsyncFnOnce()) {
        self.silence_watches();
        changes().await;
        self.shared.gap.send_replace(false);
    }

    /// The watches that are open stay so, and deliver nothing more.
    pub fn silence_watches(&self) {
        self.shared.gap.send_replace(true);
    }

    pub fn faults(&self) -> MutexGuard<'_, Faults> {
        self.shared.faults.lock().unwrap()
    }

    pub fn bind_faults_left(&self) -> usize {
        self.faults().binds.len()
    }

    pub fn writes(&self) -> Vec<String> {
        self.shared.writes.lock().unwrap().clone()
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

/// An error from `relay` closes the connection.
async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let shared = Arc::clone(&shared);
        let relay = service_fn(move |request| {
            let relaying = tokio::spawn(Arc::clone(&shared).relay(request));
            async { relaying.await? }
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), relay));
    }
}

impl Shared {
    async fn relay(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, BoxError> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(HOST);
        if self.faults.lock().unwrap().garble.is_some() {
            head.headers.remove(ACCEPT);
        }
        if let Some((from, to)) = self.faults.lock().unwrap().reroute {
            head.uri = head.uri.to_string().replace(from, to).parse()?;
        }
        let (method, uri) = (head.method.clone(), head.uri.clone());
        let request = Request::from_parts(head, body.collect().await?.to_bytes().into());
        if method != Method::GET {
            self.writes.lock().unwrap().push(format!("{method} {uri}"));
        }
        if uri.path().ends_with("/binding") {
            return self.relay_bind(request).await;
        }
        let response = self.upstream.send(request).await?;
        if uri.path().contains("/leases/") {
            let delay = self.faults.lock().unwrap().lease_delay;
            sleep(delay).await;
        }
        if method != Method::GET || !response.status().is_success() {
            return Ok(response.map(Body::new));
        }
        Ok(self.relay_read(response, uri.query().is_some_and(|query| query.contains("watch=true"))))
    }

    async fn relay_bind(&self, request: Request<kube::client::Body>) -> Result<Response, BoxError> {
        let (fault, delay) = {
            let Faults { binds, bind_delay, .. } = &mut *self.faults.lock().unwrap();
            (if binds.is_empty() { BindFault::None } else { binds.remove(0) }, *bind_delay)
        };
        sleep(delay).await;
        let timed_out = StatusCode::GATEWAY_TIMEOUT.into_response();
        match fault {
            BindFault::None => self.bind(request).await,
            BindFault::PushBack => Ok((StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")]).into_response()),
            BindFault::LoseRequest => Ok(timed_out),
            BindFault::LoseReply => Ok(self.bind(request).await.map(|_| timed_out)?),
            BindFault::HangUp => Err(format!("dropped {:?}", self.bind(request).await?.status()).into()),
        }
    }

    async fn bind(&self, request: Request<kube::client::Body>) -> Result<Response, BoxError> {
        match self.faults.lock().unwrap().binds_allowed.as_mut() {
            Some(0) => return Ok(StatusCode::GATEWAY_TIMEOUT.into_response()),
            Some(allowed) => *allowed -= 1,
            None => {}
        }
        let response = self.upstream.send(request).await;
        if !response.as_ref().is_ok_and(|response| response.status().is_success()) {
            self.faults.lock().unwrap().binds_allowed.iter_mut().for_each(|allowed| *allowed += 1);
        }
        Ok(response?.map(Body::new))
    }

    fn relay_read(&self, response: http::Response<kube::client::Body>, is_watch: bool) -> Response {
        let (mut head, body) = response.into_parts();
        let is_protobuf =
            head.headers.get(CONTENT_TYPE).is_some_and(|it| it.to_str().unwrap().contains("protobuf"));
        if is_protobuf && !is_watch {
            return Response::from_parts(head, Body::new(body));
        }
        head.headers.remove(CONTENT_LENGTH);
        let garble = self.faults.lock().unwrap().garble;
        let reader = body.into_data_stream().map_err(std::io::Error::other).into_async_read();
        let parts = futures::stream::try_unfold(reader, move |mut reader| async move {
            let part =
                if is_protobuf { frame(&mut reader).await? } else { line(&mut reader, garble).await? };
            Ok::<_, std::io::Error>((!part.is_empty()).then_some((part, reader)))
        });
        if !is_watch {
            return Response::from_parts(head, Body::from_stream(parts));
        }
        let (mut opening, mut closing) = (self.gap.subscribe(), self.gap.subscribe());
        let expired = futures::stream::once(async move {
            // With no gap, the API server has ended the watch in the usual way.
            closing.has_changed().is_ok_and(|has_changed| has_changed).then_some(())?;
            let _ = closing.wait_for(|gap| !gap).await;
            Some(Ok(if is_protobuf { GONE_IN_PROTOBUF } else { GONE_IN_JSON }.to_vec()))
        });
        let parts = parts.take_until(async move { opening.changed().await });
        Response::from_parts(head, Body::from_stream(parts.chain(expired.filter_map(std::future::ready))))
    }
}

const GONE_IN_JSON: &[u8] = b"{\"type\":\"ERROR\",\"object\":{\"code\":410,\"message\":\"too old\"}}\n";
const GONE_IN_PROTOBUF: &[u8] =
    b"\0\0\0\x1d\x0a\x05ERROR\x12\x14\x0a\x12k8s\0\x12\x0c\x1a\x07too old\x30\x9a\x03";

/// One event of a protobuf watch, with the length that leads it. Empty at the end.
async fn frame(reader: &mut (impl AsyncBufRead + Unpin)) -> std::io::Result<Vec<u8>> {
    let mut frame = Vec::new();
    reader.take(4).read_to_end(&mut frame).await?;
    let length = frame.first_chunk().map_or(0, |header| u32::from_be_bytes(*header));
    reader.take(length.into()).read_to_end(&mut frame).await?;
    Ok(frame)
}

async fn line(
    reader: &mut (impl AsyncBufRead + Unpin),
    garble: Option<(&str, &str)>,
) -> std::io::Result<Vec<u8>> {
    let mut line = String::new();
    reader.read_line(&mut line).await?;
    Ok(garble.map_or(line.clone(), |(from, to)| line.replace(from, to)).into_bytes())
}
