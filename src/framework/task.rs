//! Work that a plugin does off the scheduling thread, and how its results come back.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};

use super::{Effects, PluginCache, PluginCaches};
use crate::io::{Io, IoError, Request};
use crate::metrics::Samples;
use crate::model::{ApiKind, CustomEvent, Event, Moment, ObjectRef, Scope, Sweep};

const MOST_UPDATES_WAITING: usize = 64;

/// Work that runs off the scheduling thread. It may await only its [`Io`], so that it runs in a simulation too.
pub struct Task(pub(crate) Step);

pub(crate) enum Step {
    Run { work: Box<dyn FnOnce(Io) -> BoxFuture<'static, Outcome> + Send>, again: bool, is_elsewhere: bool },
    Wait(Moment),
    Fail(String),
}

impl Task {
    /// A task that runs `work`.
    pub fn new<F>(work: impl FnOnce(Io) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), IoError>> + Send + 'static,
    {
        Self::with_outcome(|io| work(io).map(Outcome::from))
    }

    /// A task whose result goes to a plugin cache.
    pub fn with_outcome<F>(work: impl FnOnce(Io) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        Self(Step::Run { work: Box::new(|io| work(io).boxed()), again: false, is_elsewhere: false })
    }

    /// A task that sends one request and ignores the reply's body.
    pub fn send(request: Request) -> Self {
        Self::new(|io| async move { io.send(request).await.map(drop) })
    }

    /// A task that fails at once.
    pub fn fail(message: String) -> Self {
        Self(Step::Fail(message))
    }

    /// For a prebind: the plugin is called again at `deadline`, or when a plugin cache activates the pod.
    pub fn wait(deadline: Moment) -> Self {
        Self(Step::Wait(deadline))
    }

    /// For a prebind: the plugin is called again once this task has succeeded.
    #[must_use]
    pub fn again(mut self) -> Self {
        if let Step::Run { again, .. } = &mut self.0 {
            *again = true;
        }
        self
    }

    /// For a bind: it waits on a server other than the API server, and so takes none of the binds' slots.
    #[must_use]
    pub fn elsewhere(mut self) -> Self {
        if let Step::Run { is_elsewhere, .. } = &mut self.0 {
            *is_elsewhere = true;
        }
        self
    }

    pub(crate) async fn run(self, io: Io) -> Outcome {
        match self.0 {
            Step::Run { work, .. } => work(io).await,
            Step::Wait(_) => Err(IoError::new("only a prebind can wait")).into(),
            Step::Fail(message) => Err(IoError::new(message)).into(),
        }
    }
}

type Update = Box<dyn FnOnce(&PluginCaches, &mut Effects) + Send>;

/// How a task ended.
pub struct Outcome {
    pub(crate) result: Result<(), IoError>,
    pub(crate) update: Option<Update>,
}

impl From<Result<(), IoError>> for Outcome {
    fn from(result: Result<(), IoError>) -> Self {
        Self { result, update: None }
    }
}

impl Outcome {
    fn of(update: impl FnOnce(&PluginCaches, &mut Effects) + Send + 'static) -> Self {
        Self { result: Ok(()), update: Some(Box::new(update)) }
    }

    /// A success. `update` runs on the scheduling thread, even if the task's pod has been turned back.
    pub fn update<C: PluginCache>(update: impl FnOnce(&mut C, &mut Effects) + Send + 'static) -> Self {
        Self::of(|caches, out| {
            if let Some(cache) = caches.get::<C>() {
                update(&mut cache.borrow_mut(), out);
            }
        })
    }

    /// The same update, from a task that has failed if there is a message.
    #[must_use]
    pub fn failing(self, message: Option<String>) -> Self {
        Self { result: message.map_or(Ok(()), |message| Err(IoError::new(message))), ..self }
    }
}

type Events = BoxStream<'static, (&'static ApiKind, CustomEvent)>;
pub(crate) type Watcher = Arc<dyn Fn(BTreeMap<&'static ApiKind, Scope>) -> Events + Send + Sync>;

/// The way to the cluster and to the scheduling thread, for routes and services.
#[derive(Clone)]
pub struct Handle {
    /// Its writes go out only while this process leads.
    pub io: Io,
    watcher: Watcher,
    updates: mpsc::Sender<Outcome>,
}

impl Handle {
    pub(crate) fn new(io: Io, watcher: Watcher) -> (Self, mpsc::Receiver<Outcome>) {
        let (updates, receiver) = mpsc::channel(MOST_UPDATES_WAITING);
        (Self { io, watcher, updates }, receiver)
    }

    /// Starts watches that recover from anything, and that report the deletions which a relist reveals.
    pub fn watch(&self, kinds: BTreeMap<&'static ApiKind, Scope>) -> Events {
        let mut sweeps = BTreeMap::<_, Sweep<ObjectRef>>::new();
        let with_deletions = move |(kind, event): (&'static ApiKind, CustomEvent)| {
            let missed = sweeps.entry(kind).or_default().follow(&event).into_iter().map(CustomEvent::Deleted);
            stream::iter(missed.chain([event]).map(move |event| (kind, event)))
        };
        (self.watcher)(kinds).flat_map(with_deletions).boxed()
    }

    /// Runs `question` on the scheduling thread, between two cycles. `None` once berth is stopping.
    pub async fn ask<C: PluginCache, R: Send + 'static>(
        &self,
        question: impl FnOnce(&mut C, &mut Effects) -> R + Send + 'static,
    ) -> Option<R> {
        let (reply, answer) = oneshot::channel();
        let update = Outcome::update(|cache, out| drop(reply.send(question(cache, out))));
        self.updates.send(update).await.ok()?;
        answer.await.ok()
    }

    /// Queues an Event behind the scheduler's more urgent writes.
    pub async fn record(&self, event: Event) {
        // This fails only once the core has stopped.
        let _ = self.updates.send(Outcome::of(|_, out| out.events.push(event))).await;
    }

    pub(crate) async fn samples(&self) -> Samples {
        let (reply, answer) = oneshot::channel();
        let _ = self.updates.send(Outcome::of(|caches, _| drop(reply.send(caches.samples())))).await;
        answer.await.unwrap_or_default()
    }
}

/// Work that runs for as long as this process leads, and never in a simulation. If it ends, so does berth.
pub struct Service {
    pub(crate) name: &'static str,
    pub(crate) work: BoxFuture<'static, anyhow::Result<()>>,
}

impl Service {
    /// `name` is for the error message.
    pub fn new(name: &'static str, work: impl Future<Output = anyhow::Result<()>> + Send + 'static) -> Self {
        Self { name, work: work.boxed() }
    }
}
