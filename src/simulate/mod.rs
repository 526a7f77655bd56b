//! The real core and plugins, with no API server.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::executor::block_on;
use futures::future::BoxFuture;
use serde::Deserialize;

use crate::config::Config;
use crate::document::Document;
use crate::framework::Registry;
use crate::io::{Io, IoError, Request, Transport};
use crate::metrics::Metrics;
use crate::model::{Clock, Event, EventKind, Kind, ManualClock, Object, WatchEvent, wire};
use crate::scheduler::{Command, Input, Scheduler};

/// A configuration or an object that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InputError(String);

/// Where a pod went, or why it did not fit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// The node that it was bound to.
    pub node: Option<String>,
    /// Why it is pending, if it is.
    pub message: String,
}

/// Answers every request with success.
struct Agreeable;

impl Transport for Agreeable {
    fn send(&self, _: Request) -> BoxFuture<'_, Result<Bytes, IoError>> {
        std::future::ready(Ok(Bytes::from_static(b"{}"))).boxed()
    }
}

/// A scheduler over a cluster that exists only in memory. Every write succeeds at once, and time
/// stands still unless it is advanced.
pub struct Simulation {
    pub(crate) scheduler: Scheduler,
    clock: Rc<ManualClock>,
    io: Io,
}

impl Simulation {
    /// Starts with an empty cluster. `config` is a `KubeSchedulerConfiguration`; `seed` breaks ties.
    pub fn new(config: &str, registry: &Registry, seed: u64) -> Result<Self, InputError> {
        let config = Config::parse(config, registry).map_err(InputError)?;
        let metrics = Metrics::new().map_err(|error| InputError(error.to_string()))?;
        let clock = Rc::new(ManualClock::default());
        let mut scheduler =
            Scheduler::new(config.profiles, config.backoff, clock.clone(), seed, Arc::new(metrics));
        Kind::ALL.into_iter().for_each(|kind| scheduler.handle(WatchEvent::ListEnded(kind).into()));
        Ok(Self { scheduler, clock, io: Io::new(Arc::new(Agreeable)) })
    }

    /// Creates or updates the objects in some YAML or JSON documents, without the API server's defaults.
    pub fn apply(&mut self, manifests: &str) -> Result<(), InputError> {
        read(manifests)?
            .into_iter()
            .for_each(|object| self.scheduler.handle(WatchEvent::Applied(object).into()));
        Ok(())
    }

    /// Deletes the objects in some YAML or JSON documents. Their kinds and names are enough.
    pub fn delete(&mut self, manifests: &str) -> Result<(), InputError> {
        read(manifests)?
            .iter()
            .for_each(|object| self.scheduler.handle(WatchEvent::Deleted(object.id()).into()));
        Ok(())
    }

    /// Moves the clock on, for back-offs and deadlines.
    pub fn advance(&mut self, time: Duration) {
        self.clock.advance_to(self.clock.now() + time);
        self.scheduler.fire_timers();
    }

    /// Schedules until nothing is left to try, and returns each binding and each new reason, in order.
    pub fn settle(&mut self) -> Vec<Decision> {
        let mut decisions = Vec::new();
        loop {
            let decided = self.scheduler.decide();
            let commands = self.scheduler.take_commands();
            if !decided && commands.is_empty() {
                return decisions;
            }
            for command in commands {
                match command {
                    Command::PreBind(id, task) | Command::Bind(id, task) => {
                        self.scheduler.handle(Input::TaskFinished(id, block_on(task.run(self.io.clone()))));
                    }
                    Command::WriteCondition(write) => {
                        self.scheduler.handle(Input::ConditionWritten(write.pod.uid.clone(), Ok(())))
                    }
                    Command::Event(event) => decisions.extend((event.count == 1).then(|| decision(event))),
                }
            }
        }
    }
}

fn decision(Event { pod, kind, .. }: Event) -> Decision {
    let (node, message) = match kind {
        EventKind::Scheduled { node } => (Some(node.to_string()), String::new()),
        EventKind::FailedScheduling { message } => (None, message.to_string()),
    };
    Decision { namespace: pod.namespace().to_owned(), name: pod.name().to_owned(), node, message }
}

fn read(manifests: &str) -> Result<Vec<Object>, InputError> {
    let convert = |document: Document| {
        let kind = Kind::deserialize(&document.value["kind"])
            .map_err(|error| format!("cannot simulate this kind: {error}"))?;
        let decoded = wire::decode(kind, &document.value.to_string());
        decoded.object.filter(|_| decoded.defect.is_none()).ok_or_else(|| decoded.defect.unwrap_or_default())
    };
    Document::parse_all(manifests)
        .and_then(|documents| documents.into_iter().map(convert).collect())
        .map_err(InputError)
}
