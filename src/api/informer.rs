//! Watches that feed the core, and recover from anything.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use kube::Api;
use kube_runtime::watcher::{self, Event};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::mirror::{Delivery, Mirror};
use super::watched::{Core, Custom, Door, Watched};
use super::{Connection, with_causes};
use crate::metrics::Metrics;
use crate::model::{ApiKind, Kind, Scope, WatchEvent};

/// Also bounds how long a dead link can pass for a quiet one.
const WATCH_SECONDS: u32 = 20;
const MOST_EVENTS_FOR_A_SERVICE: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const HEALTHY_AFTER: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// The core's own kinds that have yet to be listed, each with the latest reason.
pub(crate) type ListProblems = DashMap<&'static str, String>;

pub(crate) struct Informer<T> {
    pub connection: Connection,
    pub events: mpsc::Sender<T>,
    pub problems: Arc<ListProblems>,
    pub metrics: Arc<Metrics>,
}

/// What a watch has delivered, and the work of watching.
pub(crate) type Watch = (Arc<Mirror>, BoxFuture<'static, ()>);

struct Problem {
    message: String,
    can_resume: bool,
    status: Option<u16>,
}

/// Lets a service start watches of its own, whose events do not go to the core.
pub(crate) fn watches_for_services(connection: Connection, metrics: Arc<Metrics>) -> crate::framework::Watch {
    Arc::new(move |kinds| {
        let (events, mut receiver) = mpsc::channel(MOST_EVENTS_FOR_A_SERVICE);
        let (connection, metrics) = (connection.clone(), Arc::clone(&metrics));
        let informer = Arc::new(Informer { connection, events, problems: Arc::default(), metrics });
        let watches = kinds.into_iter().map(|(kind, scope)| informer.watch::<Custom>(kind, scope).1);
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
        let unfinished = (!with_finished_pods).then_some("status.phase!=Succeeded,status.phase!=Failed");
        let mut watches = vec![
            this.core::<{ Kind::Pod as usize }>(unfinished),
            this.core::<{ Kind::Node as usize }>(None),
            this.core::<{ Kind::Namespace as usize }>(None),
            this.core::<{ Kind::Service as usize }>(None),
            this.core::<{ Kind::ReplicaSet as usize }>(None),
            this.core::<{ Kind::StatefulSet as usize }>(None),
            this.core::<{ Kind::ReplicationController as usize }>(None),
        ];
        watches.extend(custom.into_iter().map(|(kind, scope)| this.watch::<Custom>(kind, scope)));
        watches
    }

    fn core<const KIND: usize>(self: &Arc<Self>, fields: Option<&'static str>) -> Watch {
        let scope = Scope { fields: fields.map(str::to_owned), ..Scope::default() };
        self.watch::<Core<KIND>>(Kind::ALL[KIND].api(), scope)
    }

    fn watch<D: Door>(self: &Arc<Self>, kind: &'static ApiKind, scope: Scope) -> Watch {
        let (this, mirror) =
            (Arc::clone(self), Mirror::new(kind, scope.clone(), self.connection.client.clone()));
        // A series that starts at 0 lets an alert see its first error.
        self.metrics.watch_errors.with_label_values(&[kind.resource()]);
        let shared = Arc::clone(&mirror);
        let work = async move {
            tokio::select! {
                _ = this.follow::<D>(kind, scope, &mirror) => {}
                () = mirror.audit(&this.metrics) => {}
            }
        };
        (shared, work.boxed())
    }

    async fn deliver<D: Door>(
        &self,
        kind: &'static ApiKind,
        event: Event<Watched<D>>,
        mirror: &Mirror,
    ) -> Option<()> {
        let delivery = match &event {
            Event::Init => Delivery::ListStarted,
            Event::InitDone => Delivery::ListEnded,
            Event::Apply(watched) | Event::InitApply(watched) => Delivery::Applied(watched.stamp()),
            Event::Delete(watched) => Delivery::Deleted(watched.stamp()),
        };
        self.note(kind, &event);
        self.send(D::translate(kind, event)).await?;
        mirror.record(delivery);
        Some(())
    }

    async fn send(&self, event: Option<WatchEvent>) -> Option<()> {
        match event {
            Some(event) => self.events.send(event.into()).await.ok(),
            None => Some(()),
        }
    }

    async fn follow<D: Door>(&self, kind: &'static ApiKind, scope: Scope, mirror: &Mirror) -> Option<()> {
        let config = watcher::Config {
            field_selector: scope.fields,
            label_selector: scope.labels,
            ..watcher::Config::default().timeout(WATCH_SECONDS)
        };
        let client = self.connection.client.clone();
        let api: Api<Watched<D>> = match &scope.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &kind),
            None => Api::all_with(client, &kind),
        };
        // It ends only when a fresh list is called for.
        let start = || watcher::watcher(api.clone(), config.clone()).take_until(mirror.relist.notified());
        let mut stream = pin!(start());
        let (mut listing, mut pause, mut reported) = (true, FIRST_PAUSE, None);
        let mut last_problem: Option<Instant> = None;
        loop {
            let problem = match stream.next().await {
                Some(Ok(event)) => {
                    listing = matches!(event, Event::Init | Event::InitApply(_));
                    self.deliver(kind, event, mirror).await?;
                    continue;
                }
                Some(Err(error)) => self.diagnose(kind, &error),
                None => {
                    stream.set(start());
                    continue;
                }
            };

            // A list that succeeds is no sign of health, if the watch after it always fails.
            if last_problem.replace(Instant::now()).is_some_and(|at| at.elapsed() > HEALTHY_AFTER) {
                (pause, reported) = (FIRST_PAUSE, None);
            }
            // A plugin's kind may never be installed or allowed, and that is worth saying only once.
            let is_lacking = matches!(problem.status, Some(403 | 404));
            let unavailable = D::unavailable(kind, &problem.message).filter(|_| is_lacking || listing);
            let is_routine = is_lacking && unavailable.is_some();
            if !is_routine || reported != problem.status {
                self.report(kind, &problem, is_routine);
                reported = problem.status;
            }
            self.send(unavailable).await?;
            if !problem.can_resume || is_routine {
                stream.set(start());
                // Events are missing from here on, so decisions stop now and not after the pause.
                self.deliver::<D>(kind, Event::Init, mirror).await?;
            }
            mirror.record(Delivery::Failed);
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn note<D: Door>(&self, kind: &ApiKind, event: &Event<Watched<D>>) {
        match event {
            Event::InitDone => drop(self.problems.remove(kind.plural)),
            Event::Apply(watched) | Event::InitApply(watched) => {
                if let Some(defect) = watched.content.defect() {
                    self.metrics.unreadable_objects.with_label_values(&[kind.resource()]).inc();
                    tracing::warn!(error = defect, "unreadable object");
                }
            }
            Event::Init | Event::Delete(_) => {}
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

    fn diagnose(&self, kind: &ApiKind, error: &watcher::Error) -> Problem {
        use watcher::Error::{
            InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed,
        };
        let problem = |message, can_resume| Problem { message, can_resume, status: None };
        let cause = match error {
            WatchError(status) => return problem(format!("the watch was ended: {}", status.message), false),
            NoResourceVersion => return problem(error.to_string(), false),
            InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => cause,
        };
        let host = &self.connection.host;
        match cause {
            kube::Error::Api(status) => {
                let message = match status.code {
                    401 => format!("the API server at {host} does not accept berth's credentials"),
                    403 => format!(
                        "missing RBAC rights: berth must list and watch {}: {}",
                        kind.resource(),
                        status.message
                    ),
                    404 => format!("{} is not installed", kind.resource()),
                    code => format!("the API server at {host} answered {code}: {}", status.message),
                };
                // Too old a version, or one from the future after etcd was restored.
                Problem { message, can_resume: !matches!(status.code, 410 | 504), status: Some(status.code) }
            }
            kube::Error::SerdeError(error) => {
                problem(format!("the API server at {host} sent a malformed reply: {error}"), false)
            }
            other => problem(format!("cannot reach the API server at {host}: {}", with_causes(other)), true),
        }
    }
}
