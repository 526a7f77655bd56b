//! The real core, with the test standing in for the API server.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::{config, decode};
use crate::config::Config;
use crate::framework::Registry;
use crate::io::{Io, IoError, Request, Transport};
use crate::metrics::Metrics;
use crate::model::{Clock, ConditionWrite, Event, EventKind, Kind, ManualClock, WatchEvent};
use crate::scheduler::{Command, Input, Scheduler, TaskId};

#[derive(Default)]
struct Recorder(Mutex<Vec<Request>>);

impl Transport for Recorder {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Bytes, IoError>> {
        self.0.lock().unwrap().push(request);
        std::future::ready(Ok(Bytes::new())).boxed()
    }
}

pub struct SentBind {
    pub id: TaskId,
    pub pod: String,
    pub node: String,
}

/// Commands pile up in its fields until the test answers them.
pub struct Harness {
    pub scheduler: Scheduler,
    pub cycles: usize,
    pub pre_binds: Vec<TaskId>,
    pub binds: Vec<SentBind>,
    pub conditions: Vec<ConditionWrite>,
    pub events: Vec<Event>,
    clock: Rc<ManualClock>,
}

impl Harness {
    pub fn new() -> Self {
        Self::with(&config(json!({})), &Registry::default())
    }

    pub fn with(config: &str, registry: &Registry) -> Self {
        let mut harness = Self::unsynced(config, registry);
        Kind::ALL.into_iter().for_each(|kind| harness.watch(WatchEvent::ListEnded(kind)));
        harness
    }

    pub fn unsynced(config: &str, registry: &Registry) -> Self {
        let config = Config::parse(config, registry).unwrap();
        let (clock, metrics) = (Rc::new(ManualClock::default()), Arc::new(Metrics::new().unwrap()));
        Self {
            scheduler: Scheduler::new(config.profiles, config.backoff, clock.clone(), 1, metrics),
            cycles: 0,
            pre_binds: Vec::new(),
            binds: Vec::new(),
            conditions: Vec::new(),
            events: Vec::new(),
            clock,
        }
    }

    pub fn watch(&mut self, event: WatchEvent) {
        self.scheduler.handle(event.into());
    }

    pub fn apply(&mut self, objects: impl IntoIterator<Item = Value>) -> &mut Self {
        objects.into_iter().for_each(|object| self.watch(WatchEvent::Applied(decode(&object))));
        self
    }

    pub fn delete(&mut self, object: &Value) -> &mut Self {
        self.watch(WatchEvent::Deleted(decode(object).id()));
        self
    }

    pub fn advance(&mut self, seconds: u64) -> &mut Self {
        self.clock.advance_to(self.clock.now() + Duration::from_secs(seconds));
        self.scheduler.fire_timers();
        self
    }

    /// Decides until the core waits, and answers nothing.
    pub fn run(&mut self) -> &mut Self {
        let before = self.cycles;
        while self.scheduler.decide() {
            self.cycles += 1;
            assert!(self.cycles < before + 100_000, "the scheduler spins");
        }
        for command in self.scheduler.take_commands() {
            match command {
                Command::PreBind(id, _) => self.pre_binds.push(id),
                Command::Bind(id, task) => {
                    let recorder = Arc::new(Recorder::default());
                    task.run(Io::new(recorder.clone())).now_or_never().unwrap().unwrap();
                    let binding: Value = serde_json::from_slice(&recorder.0.lock().unwrap()[0].body).unwrap();
                    let name = |part: &str| binding[part]["name"].as_str().unwrap().to_owned();
                    self.binds.push(SentBind { id, pod: name("metadata"), node: name("target") });
                }
                Command::WriteCondition(write) => self.conditions.push(write),
                Command::Event(event) => self.events.push(event),
            }
        }
        self
    }

    /// Lets every bind succeed until the core is idle. Returns them in order, as `pod@node`.
    pub fn settle(&mut self) -> Vec<String> {
        let mut bound = Vec::new();
        while !self.run().binds.is_empty() {
            for SentBind { id, pod, node } in std::mem::take(&mut self.binds) {
                self.finish(id, Ok(()));
                bound.push(format!("{pod}@{node}"));
            }
        }
        bound
    }

    pub fn finish(&mut self, task: TaskId, result: Result<(), IoError>) -> &mut Self {
        self.scheduler.handle(Input::TaskFinished(task, result));
        self
    }

    /// Answers the oldest bind.
    pub fn answer_bind(&mut self, result: Result<(), IoError>) -> &mut Self {
        let bind = self.binds.remove(0);
        self.finish(bind.id, result)
    }

    /// Answers the oldest condition write, and returns it.
    pub fn answer_condition(&mut self, result: Result<(), IoError>) -> ConditionWrite {
        let write = self.conditions.remove(0);
        self.scheduler.handle(Input::ConditionWritten(write.pod.uid.clone(), result));
        write
    }

    /// Each pod's latest `FailedScheduling` message.
    pub fn messages(&self) -> BTreeMap<&str, &str> {
        let failures = self.events.iter().filter_map(|event| match &event.kind {
            EventKind::FailedScheduling { message } => Some((event.pod.name(), message.as_str())),
            _ => None,
        });
        failures.collect()
    }
}
