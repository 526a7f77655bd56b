//! An extender on loopback, which a test answers for.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::control_plane::Api;

type Answer = Arc<dyn Fn(String, Value) -> BoxFuture<'static, (u16, Value)> + Send + Sync>;
type Calls = Arc<Mutex<Vec<(String, Value)>>>;

pub struct Extender {
    pub url: String,
    calls: Calls,
    server: JoinHandle<()>,
}

impl Extender {
    /// `answer` is given a call's path and body, and returns a status and a body.
    pub async fn start<F>(
        tls: Option<TlsAcceptor>,
        answer: impl Fn(String, Value) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = (u16, Value)> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("listen on loopback");
        let url =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let calls = Calls::default();
        let log = Arc::clone(&calls);
        let answer: Answer = Arc::new(move |path, body| {
            log.lock().unwrap().push((path.clone(), body.clone()));
            answer(path, body).boxed()
        });
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, answer) = (tls.clone(), Arc::clone(&answer));
                connections.spawn(async move {
                    let Some(tls) = tls else { return serve(stream, answer).await };
                    if let Ok(stream) = tls.accept(stream).await {
                        serve(stream, answer).await;
                    }
                });
            }
        });
        Self { url, calls, server }
    }

    /// Each path and body since the last time.
    pub fn take_calls(&self) -> Vec<(String, Value)> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }
}

impl Drop for Extender {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, answer: Answer) {
    let service = hyper::service::service_fn(async |request: http::Request<Incoming>| {
        assert_eq!(
            (request.method().as_str(), request.headers()["content-type"].as_bytes()),
            ("POST", &b"application/json"[..])
        );
        let path = request.uri().path().to_owned();
        let body = request.into_body().collect().await.expect("read the call").to_bytes();
        let (status, reply) = answer(path, serde_json::from_slice(&body).expect("a call is JSON")).await;
        Ok::<_, Infallible>(http::Response::builder().status(status).body(reply.to_string()).unwrap())
    });
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

/// The names of the nodes in a filter or prioritize call, in either mode, in order of name.
pub fn offered(call: &Value) -> Vec<String> {
    let whole = call["Nodes"]["items"].as_array().into_iter().flatten().map(|node| &node["metadata"]["name"]);
    let names = call["NodeNames"].as_array().into_iter().flatten().chain(whole);
    let mut names: Vec<_> = names.map(|name| name.as_str().unwrap().to_owned()).collect();
    names.sort();
    names
}

/// Does what a bind call asks.
pub async fn bind(api: &Api, call: &Value) -> (u16, Value) {
    let binding = json!({"metadata": {"name": call["PodName"], "uid": call["PodUID"]}, "target": {"name": call["Node"]}});
    let (namespace, name) = (call["PodNamespace"].as_str().unwrap(), call["PodName"].as_str().unwrap());
    let outcome =
        api.try_create(&format!("/api/v1/namespaces/{namespace}/pods/{name}/binding"), &binding).await;
    (200, json!({"Error": outcome.err().map(|error| error.to_string())}))
}
