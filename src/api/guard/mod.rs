//! What every call to the API server passes through: a deadline, and for a write the [`Fence`].
//!
//! It is part of the client, so that no caller can forget it.

#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, ready as at_once};
use http::{Method, Request, Response, Uri};
use http_body::Frame;
use kube::client::Body;
use tokio::time::{Instant, Sleep, sleep};
use tower::{BoxError, Service};

use super::fence::{Fence, LONGEST_WRITE};

/// The API server's own limit for a read.
const LONGEST_READ: Duration = Duration::from_secs(60);

/// The API server gives up first, so that a request rarely outlives berth's wait for it.
const GRACE: Duration = Duration::from_secs(3);

/// A watch that ends sooner has failed. Otherwise it would be opened again at once, without end.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum Stopped {
    #[error("not sent, because berth does not hold the Lease")]
    Fenced,
    #[error("berth's Lease ran out before the reply came")]
    Lapsed,
    #[error("timed out after {0:?}")]
    TimedOut(Duration),
    #[error("the watch went silent")]
    Silent,
    #[error("the watch ended as soon as it began")]
    EndedAtOnce,
}

#[derive(Clone)]
pub(super) struct Guard<S> {
    pub inner: S,
    /// `None` for the calls that a standby makes too.
    pub fence: Option<Arc<Fence>>,
    /// Set when a call passes its deadline.
    pub went_silent: Arc<AtomicBool>,
}

impl<S, B> Service<Request<Body>> for Guard<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error = BoxError>,
    S::Future: Send + 'static,
    B: Send + 'static,
{
    type Response = Response<TimedBody<B>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let is_write = request.method() != Method::GET;
        let fence = self.fence.clone().filter(|_| is_write);
        if fence.as_ref().is_some_and(|fence| !fence.is_open()) {
            return at_once(Err(Stopped::Fenced.into())).boxed();
        }
        let (patience, on_expiry) = if is_write {
            let deadline = fence.as_ref().map_or(LONGEST_WRITE, |fence| fence.write_deadline);
            match with_timeout(request.uri(), deadline) {
                Ok(uri) => *request.uri_mut() = uri,
                Err(error) => return at_once(Err(error.into())).boxed(),
            }
            (deadline + GRACE, Stopped::TimedOut(deadline + GRACE))
        } else if let Some(length) = watch_length(request.uri()) {
            (length + GRACE, Stopped::Silent)
        } else {
            (LONGEST_READ + GRACE, Stopped::TimedOut(LONGEST_READ + GRACE))
        };
        // A late Event harms nobody, so none holds up a handover.
        let is_event = request.uri().path().starts_with("/apis/events.k8s.io/");
        let pending = fence.as_ref().filter(|_| !is_event).map(Fence::begin_write);
        let (reply, mut deadline) = (self.inner.call(request), Box::pin(sleep(patience)));

        let earliest_end = matches!(on_expiry, Stopped::Silent).then(|| Instant::now() + SHORTEST_WATCH);
        let went_silent = Arc::clone(&self.went_silent);

        async move {
            let mut reply = pin!(reply);
            let outcome = poll_fn(|context| {
                // Connecting takes time, and the request goes out in the poll that follows it.
                if fence.as_ref().is_some_and(|fence| !fence.is_in_term()) {
                    return Poll::Ready(Some(Err(Stopped::Lapsed.into())));
                }
                match reply.as_mut().poll(context) {
                    Poll::Ready(result) => Poll::Ready(Some(result)),
                    Poll::Pending => deadline.as_mut().poll(context).map(|()| None),
                }
            });
            let Some(response) = outcome.await.transpose()? else {
                went_silent.store(true, Relaxed);
                return Err(on_expiry.into());
            };
            let earliest_end = earliest_end.filter(|_| response.status().is_success());
            if let Some(pending) = pending.filter(|_| !response.status().is_server_error()) {
                pending.answered();
            }
            Ok(response.map(|body| TimedBody {
                body,
                deadline,
                on_expiry: Some(on_expiry),
                earliest_end,
                went_silent,
            }))
        }
        .boxed()
    }
}

fn with_timeout(uri: &Uri, timeout: Duration) -> Result<Uri, http::uri::InvalidUri> {
    let query = uri.query().unwrap_or_default();
    let separator = if query.is_empty() { "" } else { "&" };
    Uri::try_from(format!("{}?timeout={}ms{separator}{query}", uri.path(), timeout.as_millis()))
}

/// The API server ends a watch on time, so one that runs over is on a dead link.
fn watch_length(uri: &Uri) -> Option<Duration> {
    let mut pairs = uri.query()?.split('&');
    pairs.clone().find(|pair| *pair == "watch=true")?;
    let seconds: u32 = pairs.find_map(|pair| pair.strip_prefix("timeoutSeconds="))?.parse().ok()?;
    Some(Duration::from_secs(seconds.into()))
}

/// A reply's body, which fails once if it has nothing to give past the deadline, and then ends.
pub(super) struct TimedBody<B> {
    body: B,
    deadline: Pin<Box<Sleep>>,
    on_expiry: Option<Stopped>,
    earliest_end: Option<Instant>,
    went_silent: Arc<AtomicBool>,
}

impl<B> http_body::Body for TimedBody<B>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.on_expiry.is_none() {
            return Poll::Ready(None);
        }
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            if frame.is_none() && self.earliest_end.is_some_and(|end| Instant::now() < end) {
                self.on_expiry = None;
                return Poll::Ready(Some(Err(Stopped::EndedAtOnce.into())));
            }
            return Poll::Ready(frame.map(|frame| frame.map_err(Into::into)));
        }
        ready!(self.deadline.as_mut().poll(context));
        self.went_silent.store(true, Relaxed);
        Poll::Ready(self.on_expiry.take().map(|why| Err(why.into())))
    }
}
