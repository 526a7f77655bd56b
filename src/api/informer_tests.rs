//! Both sorts of watch on a paused clock, against a server that is busy or unwell.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use serde_json::json;
use tokio::sync::mpsc;
use tower::BoxError;

use super::guard::Guard;
use super::{Connection, Informer};
use crate::metrics::Metrics;
use crate::model::{Kind, WatchEvent};

const PAGES: usize = 20;

/// Watches pods for a minute. `refuse` sees each request's number and query, and every watch ends at once.
/// Returns the queries, and how many pods came in each list that ended.
async fn watch_pods(
    prefers_protobuf: bool,
    refuse: fn(usize, &str) -> Option<StatusCode>,
) -> (Vec<String>, Vec<usize>) {
    let queries = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&queries);
    let inner = tower::service_fn(move |request: Request<kube::client::Body>| {
        let (query, mut log) = (request.uri().query().unwrap(), log.lock().unwrap());
        log.push(query.to_owned());
        let first =
            query.split('&').find_map(|it| it.strip_prefix("continue=")).map_or(0, |it| it.parse().unwrap());
        let end = if query.contains("limit=") { first + 1 } else { PAGES };
        let items: Vec<_> =
            (first..end).map(|number| json!({"metadata": {"name": format!("p{number}")}})).collect();
        let next = if end < PAGES { end.to_string() } else { String::new() };
        let page = json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": items});
        let (status, body) = match refuse(log.len(), query) {
            Some(status) => (status, json!({"kind": "Status", "code": status.as_u16()}).to_string()),
            None => {
                (StatusCode::OK, if query.contains("watch=true") { String::new() } else { page.to_string() })
            }
        };
        let reply =
            Response::builder().status(status).header("retry-after", "1").body(axum::body::Body::from(body));
        std::future::ready(reply.map_err(BoxError::from))
    });
    let connection =
        Connection::new(Guard { inner, fence: None, went_silent: Arc::default() }, String::new());
    let ((events, mut heard), metrics) = (mpsc::channel(10_000), Arc::new(Metrics::new().unwrap()));
    let informer = Informer {
        connection: connection.unwrap(),
        prefers_protobuf,
        events,
        problems: Arc::default(),
        metrics,
    };
    let (_, pods) = informer.watches([].into(), true).remove(0);
    tokio::time::timeout(Duration::from_secs(60), pods).await.unwrap_err();

    let (mut lists, mut count) = (Vec::new(), 0);
    while let Ok(event) = heard.try_recv() {
        match event {
            WatchEvent::ListStarted(Kind::Pod) => count = 0,
            WatchEvent::ListEnded(Kind::Pod) => lists.push(count),
            _ => count += 1,
        }
    }
    (queries.lock().unwrap().clone(), lists)
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_refused_with_429_is_asked_for_again() {
    for prefers_protobuf in [true, false] {
        let every_tenth = |number, _: &str| (number % 10 == 0).then_some(StatusCode::TOO_MANY_REQUESTS);
        let (queries, lists) = watch_pods(prefers_protobuf, every_tenth).await;
        assert_eq!(
            (queries.iter().filter(|it| it.contains("limit=")).count(), lists),
            (PAGES + 2, vec![PAGES])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_continue_token_leads_to_one_whole_list() {
    for prefers_protobuf in [true, false] {
        let expired = |_, query: &str| query.contains("continue=5").then_some(StatusCode::GONE);
        assert_eq!(watch_pods(prefers_protobuf, expired).await.1, [PAGES]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_at_once_is_opened_again_ever_more_slowly() {
    for prefers_protobuf in [true, false] {
        let (queries, lists) = watch_pods(prefers_protobuf, |_, _| None).await;
        // After 0.25, 0.5, 1, 2 and 4 s, and then every 8.
        assert_eq!((queries.len() - PAGES, lists), (12, vec![PAGES]));
    }
}
