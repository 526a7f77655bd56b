use std::convert::Infallible;
use std::sync::Mutex;

use futures::{StreamExt, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use kube::Client;
use tokio::time::{Instant, advance};

use super::*;
use crate::api::with_causes;

const BIND: &str = "/api/v1/namespaces/default/pods/p/binding";

struct Rig {
    client: Client,
    fence: Arc<Fence>,
    /// The requests that went out.
    sent: Arc<Mutex<Vec<String>>>,
}

/// A leader for the next 10 s. Its server takes time to connect to, and then never ends its reply.
fn rig(connecting: u64, status: Option<StatusCode>) -> Rig {
    let (fence, sent) = (Fence::new(Some(Duration::from_secs(15))), Arc::new(Mutex::new(Vec::new())));
    fence.end_term_at(Instant::now() + Duration::from_secs(10));
    fence.set_on_duty(true);
    let log = Arc::clone(&sent);
    let inner = tower::service_fn(move |request: Request<Body>| {
        let log = Arc::clone(&log);
        async move {
            sleep(Duration::from_secs(connecting)).await;
            log.lock().unwrap().push(request.uri().to_string());
            let Some(status) = status else { return std::future::pending().await };
            let endless = stream::iter([Ok::<_, Infallible>("{")]).chain(stream::pending());
            Ok(Response::builder().status(status).body(axum::body::Body::from_stream(endless))?)
        }
    });
    let guard = Guard { inner, fence: Some(Arc::clone(&fence)), went_silent: Arc::default() };
    Rig { client: Client::new(guard, "default"), fence, sent }
}

impl Rig {
    async fn send(&self, method: Method, path: &str) -> Result<Response<Body>, String> {
        let request = Request::builder().method(method).uri(path).body(Body::empty()).unwrap();
        self.client.send(request).await.map_err(|error| with_causes(&error))
    }

    async fn seconds_to_settle(&self) -> u64 {
        let started = Instant::now();
        self.fence.settled().await;
        started.elapsed().as_secs()
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_tells_the_server_its_deadline() {
    let rig = rig(0, Some(StatusCode::CREATED));
    rig.send(Method::POST, BIND).await.unwrap();
    rig.send(Method::PATCH, "/x?force=true").await.unwrap();
    let expected = [format!("{BIND}?timeout=10000ms"), "/x?timeout=10000ms&force=true".to_owned()];
    assert_eq!(*rig.sent.lock().unwrap(), expected);
    assert_eq!(rig.seconds_to_settle().await, 0);
}

#[tokio::test(start_paused = true)]
async fn off_duty_or_past_the_renew_deadline_only_reads_go_out() {
    let (lapsed, off_duty) = (rig(0, Some(StatusCode::OK)), rig(0, Some(StatusCode::OK)));
    off_duty.fence.set_on_duty(false);
    for (rig, seconds) in [(off_duty, 0), (lapsed, 10)] {
        advance(Duration::from_secs(seconds)).await;
        for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            assert!(rig.send(method, BIND).await.unwrap_err().contains("does not hold the Lease"));
        }
        rig.send(Method::GET, "/read").await.unwrap();
        assert_eq!(*rig.sent.lock().unwrap(), ["/read"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_not_sent_if_the_lease_ran_out_while_connecting() {
    let rig = rig(11, Some(StatusCode::CREATED));
    assert!(rig.send(Method::POST, BIND).await.unwrap_err().contains("Lease ran out"));
    assert_eq!(*rig.sent.lock().unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_delays_a_handover_by_the_deadline_unless_it_is_an_events() {
    for (status, path, seconds) in [
        (Some(StatusCode::GATEWAY_TIMEOUT), BIND, 10),
        (None, BIND, 10),
        (Some(StatusCode::CONFLICT), BIND, 0),
        (None, "/apis/events.k8s.io/v1/namespaces/default/events", 0),
    ] {
        let rig = rig(0, status);
        let _ = rig.send(Method::POST, path).await;
        assert_eq!(rig.seconds_to_settle().await, seconds, "{status:?} {path}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_call_ends_whether_it_stalls_before_its_reply_or_within_it() {
    for (method, path, seconds, complaint) in [
        (Method::POST, BIND, 13, "timed out after 13s"),
        (Method::GET, "/api/v1/pods?limit=500", 63, "timed out after 63s"),
        (Method::GET, "/api/v1/pods?&watch=true&timeoutSeconds=20", 23, "the watch went silent"),
    ] {
        for status in [None, Some(StatusCode::OK)] {
            let (rig, started) = (rig(0, status), Instant::now());
            rig.fence.end_term_at(started + Duration::from_secs(100));
            let error = match rig.send(method.clone(), path).await {
                Ok(response) => with_causes(&response.into_body().collect().await.unwrap_err()),
                Err(error) => error,
            };
            assert!(error.contains(complaint), "{error}");
            assert_eq!(started.elapsed().as_secs(), seconds);
        }
    }
}
