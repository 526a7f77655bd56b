//! Sending requests to a real API server.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

use kube::client::Body;
use tokio::time::{Instant, sleep};

use super::reply::Encoding;
use super::{Connection, Fence, GrpcChannels, HttpPools, PROTOBUF, Throttle, with_causes};
use crate::io::{IoError, Request, Transport};
use crate::metrics::Metrics;

const TRIES_WHEN_PUSHED_BACK: usize = 5;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct LiveTransport {
    pub connection: Connection,
    pub fence: Arc<Fence>,
    pub grpc: Arc<GrpcChannels>,
    pub http: Arc<HttpPools>,
    pub throttle: Arc<Throttle>,
    pub metrics: Arc<Metrics>,
    pub sends_protobuf: bool,
    /// Whether the caller has already taken the first try from the rate limit.
    pub prepaid: bool,
}

impl Transport for LiveTransport {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Bytes, IoError>> {
        async move {
            if let Some(address) = &request.grpc_address {
                self.fence.opened().await;
                let pending = self.fence.begin_write();
                return self.grpc.call(address, &request).await.inspect(|_| pending.answered());
            }
            if let Some(server) = &request.server {
                self.fence.opened().await;
                let (pending, reply) = (self.fence.begin_write(), self.http.call(server, &request).await);
                if !reply.as_ref().is_err_and(IoError::is_uncertain) {
                    pending.answered();
                }
                return reply;
            }
            let mut tries = 0;
            loop {
                if tries > 0 || !self.prepaid {
                    self.throttle.take().await;
                }
                tries += 1;
                // The client would refuse it. A leader that is late in renewing mostly still is the leader.
                self.fence.opened().await;
                let response = self.send_once(&request).await?;
                match response.status() {
                    status if status.is_success() => return Ok(response.into_body()),
                    StatusCode::TOO_MANY_REQUESTS if tries < TRIES_WHEN_PUSHED_BACK => {
                        sleep(retry_after(&response)).await
                    }
                    _ => return Err(refusal(&response)),
                }
            }
        }
        .boxed()
    }
}

impl LiveTransport {
    async fn send_once(&self, request: &Request) -> Result<Response<Bytes>, IoError> {
        let (content_type, accepted, body) =
            match self.sends_protobuf.then(|| request.body_as_protobuf()).flatten() {
                Some(body) => (PROTOBUF, PROTOBUF, body),
                None => (request.content_type, "application/json", request.body()),
            };
        let outgoing = http::Request::builder()
            .method(request.method.clone())
            .uri(&request.path)
            .header(CONTENT_TYPE, HeaderValue::from_static(content_type))
            .header(ACCEPT, HeaderValue::from_static(accepted))
            .body(Body::from(body))
            .map_err(|error| IoError::new(format!("cannot request {:?}: {error}", request.path)))?;

        let (host, started) = (&self.connection.host, Instant::now());
        let result = (self.connection.exchange)(outgoing)
            .await
            .map_err(|error| format!("no answer from the API server at {host}: {}", with_causes(&*error)));
        let status = result.as_ref().ok().map(Response::status);
        self.throttle.observe(
            started.elapsed(),
            self.connection.round_trip(),
            status.is_none_or(|status| status == StatusCode::TOO_MANY_REQUESTS),
        );
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        self.metrics.requests.with_label_values(&[code, host, request.method.as_str()]).inc();
        result.map_err(IoError::unanswered)
    }
}

fn retry_after(response: &Response<Bytes>) -> Duration {
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(1)).min(LONGEST_RETRY_AFTER)
}

fn refusal(response: &Response<Bytes>) -> IoError {
    let status = Encoding::of(response.headers()).status(response.body());
    let message = status.map(|status| status.message).filter(|message| !message.is_empty());
    let message = message.unwrap_or_else(|| format!("the API server answered {}", response.status()));
    // Admission comes before storage, so even its 5xx says that nothing was written.
    let is_from_admission = ["admission webhook \"", "Internal error occurred: failed calling webhook \""]
        .iter()
        .any(|words| message.starts_with(words));
    let error = IoError::answered(response.status().as_u16(), message);
    if is_from_admission { error.certain() } else { error }
}
