//! Work that a plugin does off the scheduling thread, and how its results come back.

use std::collections::BTreeMap;
use std::future::Future;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use tokio::sync::{mpsc, oneshot};

use super::{Effects, Ledger, Ledgers};
use crate::cache::Snapshot;
use crate::io::Io;
use crate::metrics::Samples;
use crate::model::{ApiKind, Bulletin, CustomEvent, Scope};

const MOST_LETTERS_WAITING: usize = 64;

type Delivery = Box<dyn FnOnce(&Ledgers, &Snapshot, &mut Effects) + Send>;

/// Something to be done on the scheduling thread, between two cycles.
#[derive(Default)]
pub(crate) struct Letter {
    delivery: Option<Delivery>,
    /// If the letter ends a prebind step, this fails the attempt.
    pub failure: Option<String>,
}

impl Letter {
    fn new(deliver: impl FnOnce(&Ledgers, &Snapshot, &mut Effects) + Send + 'static) -> Self {
        Self { delivery: Some(Box::new(deliver)), failure: None }
    }

    pub(crate) fn to<L: Ledger + 'static>(
        read: impl FnOnce(&mut L, &Snapshot, &mut Effects) + Send + 'static,
    ) -> Self {
        Self::new(|ledgers, snapshot, out| {
            if let Some(ledger) = ledgers.find::<L>() {
                read(&mut ledger.borrow_mut(), snapshot, out);
            }
        })
    }

    pub(crate) fn failing(self, failure: Option<String>) -> Self {
        Self { failure, ..self }
    }

    pub(crate) fn deliver(self, ledgers: &Ledgers, snapshot: &Snapshot, out: &mut Effects) {
        if let Some(deliver) = self.delivery {
            deliver(ledgers, snapshot, out);
        }
    }
}

/// I/O that ends in a letter. It may await only its `Io`, so that it runs in a simulation too.
pub(crate) struct Job(Box<dyn FnOnce(Io) -> BoxFuture<'static, Letter> + Send>);

impl Job {
    pub(crate) fn new<F>(work: impl FnOnce(Io) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Letter> + Send + 'static,
    {
        Self(Box::new(|io| work(io).boxed()))
    }

    pub(crate) fn run(self, io: Io) -> BoxFuture<'static, Letter> {
        self.0(io)
    }
}

/// The way to the scheduling thread, for routes and services.
#[derive(Clone)]
pub(crate) struct Mailbox(mpsc::Sender<Letter>);

impl Mailbox {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Letter>) {
        let (sender, receiver) = mpsc::channel(MOST_LETTERS_WAITING);
        (Self(sender), receiver)
    }

    pub(crate) async fn send(&self, letter: Letter) {
        // This fails only once the core has stopped.
        let _ = self.0.send(letter).await;
    }

    /// `None` once the core has stopped.
    pub(crate) async fn ask<L: Ledger + 'static, R: Send + 'static>(
        &self,
        question: impl FnOnce(&mut L, &Snapshot, &mut Effects) -> R + Send + 'static,
    ) -> Option<R> {
        let (reply, answer) = oneshot::channel();
        self.send(Letter::to(|ledger, snapshot, out| drop(reply.send(question(ledger, snapshot, out)))))
            .await;
        answer.await.ok()
    }

    /// Queues an Event behind the scheduler's more urgent writes.
    pub(crate) async fn announce(&self, bulletin: Bulletin) {
        self.send(Letter::new(|_, _, out| out.bulletins.push(bulletin))).await;
    }

    pub(crate) async fn samples(&self) -> Samples {
        let (reply, answer) = oneshot::channel();
        self.send(Letter::new(|ledgers, _, _| drop(reply.send(ledgers.samples())))).await;
        answer.await.unwrap_or_default()
    }
}

/// Starts watches that recover from anything, as the core's do. They run while the stream is polled.
pub(crate) type Watch = Arc<
    dyn Fn(BTreeMap<&'static ApiKind, Scope>) -> BoxStream<'static, (&'static ApiKind, CustomEvent)>
        + Send
        + Sync,
>;

/// What a service works with.
#[derive(Clone)]
pub(crate) struct Surroundings {
    pub watch: Watch,
    pub io: Io,
    pub mailbox: Mailbox,
}

type Running = BoxFuture<'static, anyhow::Result<()>>;

/// Work that runs for as long as this process leads, and never in a simulation. If it ends, so does berth.
pub(crate) struct Service {
    pub name: &'static str,
    start: Box<dyn FnOnce(Surroundings) -> Running + Send>,
}

impl Service {
    pub(crate) fn new<F>(name: &'static str, run: impl FnOnce(Surroundings) -> F + Send + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self { name, start: Box::new(|surroundings| run(surroundings).boxed()) }
    }

    pub(crate) fn run(self, surroundings: Surroundings) -> Running {
        (self.start)(surroundings)
    }
}
