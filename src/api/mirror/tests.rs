//! The real informer on a paused clock, against a server that can lose what it should have reported.

use std::collections::BTreeMap;
use std::convert::Infallible;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tower::BoxError;

use super::*;
use crate::api::guard::Guard;
use crate::api::{Connection, Informer};
use crate::model::{ApiKind, CustomEvent, Scope, WatchEvent};

static THINGS: ApiKind = ApiKind::namespaced("example.com", "v1", "Thing", "things");

#[derive(Default)]
struct Server {
    version: u64,
    objects: BTreeMap<&'static str, u64>,
    /// What a watch reports, each with its version.
    history: Vec<(u64, String)>,
    /// This many watches never deliver anything and never end.
    dead_watches: usize,
}

fn thing(name: &str, version: u64) -> Value {
    json!({"metadata": {"name": name, "uid": name, "resourceVersion": version.to_string()}})
}

impl Server {
    fn change(&mut self, name: &'static str, exists: bool, is_reported: bool) {
        self.version += 1;
        if exists {
            self.objects.insert(name, self.version)
        } else {
            self.objects.remove(name)
        };
        let (change, object) = (if exists { "MODIFIED" } else { "DELETED" }, thing(name, self.version));
        let line = format!("{{\"type\":\"{change}\",\"object\":{object}}}\n");
        self.history.extend(is_reported.then_some((self.version, line)));
    }

    /// A watch reports what has happened by the end of its first half second, and ends with its first second.
    fn answer(shared: &Arc<Mutex<Self>>, uri: &http::Uri) -> axum::body::Body {
        let (mut server, query) = (shared.lock().unwrap(), uri.query().unwrap());
        let is_ours = uri.path().ends_with("/things");
        if !query.contains("watch=true") {
            let items =
                server.objects.iter().filter(|_| is_ours).map(|(name, version)| thing(name, *version));
            let version = server.version.to_string();
            return json!({"metadata": {"resourceVersion": version}, "items": items.collect::<Vec<_>>()})
                .to_string()
                .into();
        }
        if is_ours && server.dead_watches > 0 {
            server.dead_watches -= 1;
            return axum::body::Body::from_stream(stream::pending::<Result<String, Infallible>>());
        }
        let from = query.split('&').find_map(|pair| pair.strip_prefix("resourceVersion="));
        let (from, shared): (u64, _) = (from.unwrap().parse().unwrap(), Arc::clone(shared));
        let events = stream::once(sleep(Duration::from_millis(500))).map(move |()| {
            let history = &shared.lock().unwrap().history;
            let news = history.iter().filter(|(version, _)| is_ours && *version > from);
            Ok::<String, Infallible>(news.map(|(_, line)| line.as_str()).collect())
        });
        axum::body::Body::from_stream(
            events.chain(stream::once(sleep(Duration::from_secs(1))).map(|()| Ok(String::new()))),
        )
    }
}

struct Rig {
    server: Arc<Mutex<Server>>,
    mirror: Arc<Mirror>,
    metrics: Arc<Metrics>,
    events: mpsc::Receiver<WatchEvent>,
}

impl Rig {
    /// With the things `a` and `b` listed.
    async fn start(dead_watches: usize) -> Self {
        let server = Arc::new(Mutex::new(Server { dead_watches, ..Server::default() }));
        ["a", "b"].into_iter().for_each(|name| server.lock().unwrap().change(name, true, true));
        let shared = Arc::clone(&server);
        let inner = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            std::future::ready(Ok::<_, BoxError>(http::Response::new(Server::answer(&shared, request.uri()))))
        });
        let guard = Guard { inner, fence: None, went_silent: Arc::default() };
        let ((sender, events), metrics) = (mpsc::channel(1000), Arc::new(Metrics::new().unwrap()));
        let informer = Informer {
            connection: Connection::new(guard, String::new()).unwrap(),
            prefers_protobuf: true,
            events: sender,
            problems: Arc::default(),
            metrics: Arc::clone(&metrics),
        };
        let (mirror, watch) = informer.watches([(&THINGS, Scope::default())].into(), false).pop().unwrap();
        tokio::spawn(watch);
        let mut rig = Self { server, mirror, metrics, events };
        assert_eq!(rig.heard_within(1).await, "[ a b ]");
        rig
    }

    fn change(&self, name: &'static str, exists: bool, is_reported: bool) {
        self.server.lock().unwrap().change(name, exists, is_reported);
    }

    fn heard(&mut self) -> String {
        let words = std::iter::from_fn(|| self.events.try_recv().ok()).map(|event| match event {
            WatchEvent::Custom(_, CustomEvent::ListStarted) => "[".to_owned(),
            WatchEvent::Custom(_, CustomEvent::ListEnded) => "]".to_owned(),
            WatchEvent::Custom(_, CustomEvent::Applied(object)) => object.id.name.to_string(),
            WatchEvent::Custom(_, CustomEvent::Deleted(id)) => format!("-{}", id.name),
            other => format!("{other:?}"),
        });
        words.collect::<Vec<_>>().join(" ")
    }

    async fn heard_within(&mut self, seconds: u64) -> String {
        sleep(Duration::from_secs(seconds)).await;
        self.heard()
    }

    /// The counts of drift and of failed watches.
    fn counted(&self) -> [u64; 2] {
        [&self.metrics.cache_drift, &self.metrics.watch_errors]
            .map(|counter| counter.with_label_values(&[THINGS.resource()]).get())
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_counted_and_resumed_where_it_stopped() {
    let mut rig = Rig::start(1).await;
    rig.change("c", true, true);
    assert_eq!(rig.heard_within(20).await, "");
    assert_eq!(rig.heard_within(4).await, "c");
    assert_eq!(rig.counted(), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn lost_changes_of_every_sort_are_counted_and_repaired_once() {
    let mut rig = Rig::start(0).await;
    rig.change("a", true, false);
    rig.change("b", false, false);
    rig.change("c", true, false);
    assert_eq!(rig.heard_within(600).await, "[ a c ]");
    assert_eq!(rig.counted(), [3, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_went_back_in_time_is_drift() {
    let mut rig = Rig::start(0).await;
    *rig.server.lock().unwrap() = Server { version: 1, objects: [("a", 1)].into(), ..Server::default() };
    assert_eq!(rig.heard_within(600).await, "[ a ]");
    assert_eq!(rig.counted(), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn changes_that_are_only_late_are_no_drift() {
    let mut rig = Rig::start(0).await;
    sleep(SHORTEST_REST - Duration::from_secs(10)).await;
    rig.server.lock().unwrap().dead_watches = 1;
    sleep(Duration::from_secs(1)).await;
    rig.change("b", false, true);
    rig.change("c", true, true);
    assert_eq!(rig.heard_within(10).await, "");
    rig.change("c", false, true);
    assert_eq!(rig.heard_within(600).await, "-b c -c");
    assert_eq!(rig.counted(), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn catching_up_waits_for_a_live_watch_and_lists_afresh_for_a_dead_one() {
    for (dead_watches, expected) in [(0, "c"), (1, "[")] {
        let mut rig = Rig::start(dead_watches).await;
        rig.change("c", true, true);
        rig.mirror.catch_up(Instant::now()).await;
        assert_eq!(rig.heard().split(' ').next(), Some(expected));
    }
}
