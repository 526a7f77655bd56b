//! Watches that feed the core, and recover from anything.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use compact_str::CompactString;
use dashmap::DashMap;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use kube_runtime::watcher::Event;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::Connection;
use super::collection::{Collection, Detail, Paging};
use super::decoder::{Arrival, Decoder};
use super::mirror::{Delivery, Mirror};
use super::reply::{EventType, Identity, ReadError, Status};
use super::watcher::Watcher;
use crate::metrics::Metrics;
use crate::model::wire::Encoded;
use crate::model::wire::protobuf::schema;
use crate::model::{ApiKind, Kind, Scope, WatchEvent};

const MOST_EVENTS_FOR_A_SERVICE: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const HEALTHY_AFTER: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// The core's own kinds that have yet to be listed, each with the latest reason.
pub(crate) type ListProblems = DashMap<&'static str, String>;

pub(crate) struct Informer<T> {
    pub connection: Connection,
    pub prefers_protobuf: bool,
    pub events: mpsc::Sender<T>,
    pub problems: Arc<ListProblems>,
    pub metrics: Arc<Metrics>,
}

/// What a watch has delivered, and the work of watching.
pub(crate) type Watch = (Arc<Mirror>, BoxFuture<'static, ()>);

/// How far the core has been told of one kind. The default starts with a list.
#[derive(Default)]
struct Cursor {
    is_listed: bool,
    /// For berth's own watch.
    version: CompactString,
    /// kube-runtime's keeps its version itself.
    watcher: Option<Watcher>,
}

struct Problem {
    message: String,
    can_resume: bool,
    status: Option<u16>,
}

/// Lets a service start watches of its own, whose events do not go to the core.
pub(crate) fn watches_for_services(
    connection: Connection,
    metrics: Arc<Metrics>,
) -> crate::framework::Watcher {
    Arc::new(move |kinds| {
        let (events, mut receiver) = mpsc::channel(MOST_EVENTS_FOR_A_SERVICE);
        let (connection, metrics) = (connection.clone(), Arc::clone(&metrics));
        let informer = Arc::new(Informer {
            connection,
            prefers_protobuf: false,
            events,
            problems: Arc::default(),
            metrics,
        });
        let watches = kinds.into_iter().map(|(kind, scope)| informer.watch(Decoder::Custom(kind), scope).1);
        futures::stream::poll_fn(move |context| receiver.poll_recv(context))
            .take_until(futures::future::join_all(watches))
            .filter_map(
                async |event| {
                    if let WatchEvent::Custom(kind, event) = event { Some((kind, event)) } else { None }
                },
            )
            .boxed()
    })
}

impl<T: From<WatchEvent> + Send + 'static> Informer<T> {
    /// One watch for each of the core's kinds and of `custom`. They end only when `events` is closed.
    pub(crate) fn watches(
        self,
        custom: BTreeMap<&'static ApiKind, Scope>,
        with_finished_pods: bool,
    ) -> Vec<Watch> {
        let this = Arc::new(self);
        let core = Kind::ALL.map(|kind| {
            let skips_finished = kind == Kind::Pod && !with_finished_pods;
            let fields = skips_finished.then(|| "status.phase!=Succeeded,status.phase!=Failed".to_owned());
            (Decoder::Core(kind), Scope { fields, ..Scope::default() })
        });
        let custom = custom.into_iter().map(|(kind, scope)| (Decoder::Custom(kind), scope));
        core.into_iter().chain(custom).map(|(decoder, scope)| this.watch(decoder, scope)).collect()
    }

    fn watch(self: &Arc<Self>, decoder: Decoder, scope: Scope) -> Watch {
        let (connection, kind) = (self.connection.clone(), decoder.kind());
        let prefers_protobuf =
            self.prefers_protobuf && matches!(decoder, Decoder::Core(kind) if schema::of(kind).is_some());
        let mirror = Mirror::new(Collection { connection, kind, scope, prefers_protobuf });
        // A series that starts at 0 lets an alert see its first error.
        self.metrics.watch_errors.with_label_values(&[kind.resource()]);
        let (this, shared) = (Arc::clone(self), Arc::clone(&mirror));
        let work = async move {
            tokio::select! {
                () = this.follow(decoder, &mirror) => {}
                () = mirror.audit(&this.metrics) => {}
                () = this.events.closed() => {}
            }
        };
        (shared, work.boxed())
    }

    async fn deliver(&self, event: Option<WatchEvent>, delivery: Delivery, mirror: &Mirror) {
        if let Some(event) = event {
            // If nobody listens any more, the watch is about to be dropped.
            let _ = self.events.send(event.into()).await;
        }
        mirror.record(delivery);
    }

    /// Returns the object's version.
    async fn pass_on(
        &self,
        Arrival { event, delivery, version, defect }: Arrival,
        mirror: &Mirror,
    ) -> CompactString {
        if let Some(defect) = defect {
            self.metrics.unreadable_objects.with_label_values(&[mirror.collection.kind.resource()]).inc();
            tracing::warn!(error = defect, "unreadable object");
        }
        self.deliver(event, delivery, mirror).await;
        version
    }

    async fn list_ended(&self, decoder: Decoder, mirror: &Mirror) {
        self.problems.remove(decoder.kind().plural);
        self.deliver(Some(decoder.list_ended()), Delivery::ListEnded, mirror).await;
    }

    /// Lists if it has to, and then watches for a while.
    async fn read_protobuf(
        &self,
        decoder: Decoder,
        mirror: &Mirror,
        cursor: &mut Cursor,
        paging: Paging,
    ) -> Result<(), ReadError> {
        if !cursor.is_listed {
            self.deliver(Some(decoder.list_started()), Delivery::ListStarted, mirror).await;
            let pass_on = |object: Encoded| self.pass_on(decoder.decode(object, false), mirror).map(drop);
            cursor.version = resumable(mirror.collection.list(Detail::Whole, paging, pass_on).await?)?;
            cursor.is_listed = true;
            self.list_ended(decoder, mirror).await;
        }
        let mut events = mirror.collection.watch(&cursor.version).await?;
        while let Some((encoding, frame)) = events.next().await? {
            cursor.version = resumable(match encoding.event(&frame)? {
                (EventType::Bookmark, object) => Identity::of(object)?.resource_version,
                (change, object) => {
                    self.pass_on(decoder.decode(object, change == EventType::Deleted), mirror).await
                }
            })?;
        }
        Ok(())
    }

    async fn read_json(
        &self,
        decoder: Decoder,
        mirror: &Mirror,
        Cursor { is_listed, watcher, .. }: &mut Cursor,
        paging: Paging,
    ) -> Result<(), ReadError> {
        let watcher = watcher.get_or_insert_with(|| mirror.collection.watcher(paging));
        while let Some(event) = watcher.try_next().await? {
            match &event {
                Event::Init => {
                    self.deliver(Some(decoder.list_started()), Delivery::ListStarted, mirror).await
                }
                Event::InitDone => {
                    *is_listed = true;
                    self.list_ended(decoder, mirror).await;
                }
                Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) => {
                    self.pass_on(decoder.decode(object.encoded(), matches!(event, Event::Delete(_))), mirror)
                        .await;
                }
            }
        }
        Ok(())
    }

    async fn follow(&self, decoder: Decoder, mirror: &Mirror) {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .without_max_times();
        let (mut cursor, mut paging, mut pauses) = (Cursor::default(), Paging::Paged, backoff.build());
        let (mut reported, mut last_problem): (_, Option<Instant>) = (None, None);
        loop {
            let read = match mirror.collection.prefers_protobuf {
                true => self.read_protobuf(decoder, mirror, &mut cursor, paging).left_future(),
                false => self.read_json(decoder, mirror, &mut cursor, paging).right_future(),
            };
            let outcome = tokio::select! {
                biased;
                () = mirror.relist.notified() => {
                    cursor = Cursor::default();
                    continue;
                }
                outcome = read => outcome,
            };
            let Err(error) = outcome else { continue };
            let problem = self.diagnose(decoder.kind(), &error);
            let token_has_expired = !cursor.is_listed && problem.status == Some(410);
            paging = if token_has_expired { Paging::AllAtOnce } else { Paging::Paged };

            // A list that succeeds is no sign of health, if the watch after it always fails.
            if last_problem.replace(Instant::now()).is_some_and(|at| at.elapsed() > HEALTHY_AFTER) {
                (pauses, reported) = (backoff.build(), None);
            }
            // A plugin's kind may never be installed or allowed, and that is worth saying only once.
            let is_lacking = matches!(problem.status, Some(403 | 404));
            let unavailable =
                decoder.unavailable(&problem.message).filter(|_| is_lacking || !cursor.is_listed);
            let is_routine = is_lacking && unavailable.is_some();
            if !is_routine || reported != problem.status {
                self.report(decoder.kind(), &problem, is_routine);
                reported = problem.status;
            }
            self.deliver(unavailable, Delivery::Failed, mirror).await;
            if !problem.can_resume || is_routine {
                cursor = Cursor::default();
                // Events are missing from here on, so decisions stop now and not after the pause.
                self.deliver(Some(decoder.list_started()), Delivery::ListStarted, mirror).await;
                mirror.record(Delivery::Failed);
            }
            sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        }
    }

    fn report(&self, kind: &'static ApiKind, problem: &Problem, is_routine: bool) {
        let resource = kind.resource();
        if is_routine && problem.status == Some(404) {
            return tracing::info!(resource, "not installed; watching for it");
        }
        self.metrics.watch_errors.with_label_values(&[&resource]).inc();
        tracing::warn!(resource, error = problem.message, "cannot watch; trying again");
        self.problems.entry(kind.plural).and_modify(|reason| reason.clone_from(&problem.message));
    }

    fn diagnose(&self, kind: &ApiKind, error: &ReadError) -> Problem {
        let host = &self.connection.host;
        let ReadError::Refused(Status { code, message }) = error else {
            let can_resume = matches!(error, ReadError::Unreachable(_));
            return Problem { message: error.describe(host), can_resume, status: None };
        };
        let message = match code {
            401 => format!("the API server at {host} does not accept berth's credentials"),
            403 => format!("missing RBAC rights: berth must list and watch {}: {message}", kind.resource()),
            404 => kind.not_installed(),
            _ => error.describe(host),
        };
        // Too old a version, or one from the future after etcd was restored.
        Problem { message, can_resume: !matches!(code, 410 | 504), status: Some(*code) }
    }
}

fn resumable(version: CompactString) -> Result<CompactString, ReadError> {
    Some(version).filter(|it| !it.is_empty()).ok_or_else(ReadError::no_version)
}
