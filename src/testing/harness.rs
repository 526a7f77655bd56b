//! The real core, with the test standing in for the API server.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::config;
use crate::config::Config;
use crate::framework::{Outcome, Registry, Task};
use crate::io::{Io, IoError, Request, Transport};
use crate::metrics::Metrics;
use crate::model::{ApiKind, Clock, ConditionWrite, EventKind, ManualClock, PodEvent, Uid, WatchEvent};
use crate::scheduler::{Command, Input, Purpose, Scheduler};
use crate::simulate::{as_events, lists_ended};

struct Recorder(Mutex<Vec<Request>>, Result<(), IoError>);

impl Transport for Recorder {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Bytes, IoError>> {
        self.0.lock().unwrap().push(request);
        std::future::ready(self.1.clone().map(|()| Bytes::new())).boxed()
    }
}

/// Runs the task against a server that gives this answer. Returns the body of its first request, if it sent one.
fn run(task: Task, answer: Result<(), IoError>) -> (Option<Value>, Outcome) {
    let recorder = Arc::new(Recorder(Mutex::default(), answer));
    let outcome = task.run(Io::new(recorder.clone())).now_or_never().unwrap();
    let body = recorder.0.lock().unwrap().first().map(|it| serde_json::from_slice(&it.body()).unwrap());
    (body, outcome)
}

pub struct SentBind {
    pub id: Purpose,
    pub pod: String,
    pub node: String,
}

/// Commands pile up in its fields until the test answers them.
pub struct Harness {
    pub scheduler: Scheduler,
    pub cycles: usize,
    pub custom_kinds: Vec<&'static ApiKind>,
    pub pre_binds: Vec<Purpose>,
    pub evictions: Vec<Purpose>,
    status_writes: Vec<Task>,
    pub binds: Vec<SentBind>,
    pub conditions: Vec<ConditionWrite>,
    pub events: Vec<PodEvent>,
    clock: Rc<ManualClock>,
}

impl Harness {
    pub fn new() -> Self {
        Self::with(&config(json!({})), &Registry::default())
    }

    pub fn with(config: &str, registry: &Registry) -> Self {
        let mut harness = Self::unsynced(config, registry);
        harness.end_lists();
        harness
    }

    pub fn unsynced(config: &str, registry: &Registry) -> Self {
        let config = Config::parse(config, registry).unwrap();
        let (clock, metrics) = (Rc::new(ManualClock::default()), Arc::new(Metrics::new().unwrap()));
        Self {
            custom_kinds: config.caches.kinds(),
            scheduler: Scheduler::new(config, clock.clone(), 1, metrics),
            cycles: 0,
            pre_binds: Vec::new(),
            evictions: Vec::new(),
            status_writes: Vec::new(),
            binds: Vec::new(),
            conditions: Vec::new(),
            events: Vec::new(),
            clock,
        }
    }

    pub fn end_lists(&mut self) -> &mut Self {
        lists_ended(&self.custom_kinds.clone()).for_each(|event| self.watch(event));
        self
    }

    pub fn watch(&mut self, event: WatchEvent) {
        self.scheduler.handle(event.into());
    }

    pub fn apply(&mut self, objects: impl IntoIterator<Item = Value>) -> &mut Self {
        objects.into_iter().for_each(|object| self.watch(as_events(&object, &self.custom_kinds).unwrap().0));
        self
    }

    pub fn delete(&mut self, object: &Value) -> &mut Self {
        self.watch(as_events(object, &self.custom_kinds).unwrap().1);
        self
    }

    /// Each node that the pod would fit on, with its total score less what all nodes got alike.
    pub fn totals(&mut self, pod: &Value) -> BTreeMap<String, i64> {
        let crate::model::Object::Pod(pod) = super::decode(pod) else { panic!("not a pod") };
        self.scheduler.totals_for(&pod)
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
        self.collect()
    }

    /// Takes the core's commands, and decides nothing.
    pub fn collect(&mut self) -> &mut Self {
        for command in self.scheduler.take_commands() {
            match command {
                Command::Run(id @ Purpose::PreBind(_), _) => self.pre_binds.push(id),
                Command::Run(id @ Purpose::Evict(_), _) => self.evictions.push(id),
                Command::Run(Purpose::Status, task) => self.status_writes.push(task),
                Command::Run(id @ (Purpose::Bind(_) | Purpose::BindElsewhere(_)), task) => {
                    match run(task, Ok(())) {
                        (Some(binding), _) => {
                            let name = |part: &str| binding[part]["name"].as_str().unwrap().to_owned();
                            self.binds.push(SentBind { id, pod: name("metadata"), node: name("target") });
                        }
                        (None, recalled) => self.scheduler.handle(Input::Finished(id, recalled)),
                    }
                }
                Command::Run(Purpose::Background, _) | Command::Event(_) => panic!("this takes a `World`"),
                Command::WriteCondition(write) => self.conditions.push(write),
                Command::PodEvent(event) => self.events.push(event),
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

    pub fn finish(&mut self, task: Purpose, result: Result<(), IoError>) -> &mut Self {
        self.scheduler.handle(Input::Finished(task, result.into()));
        self
    }

    /// Answers the plugins' status writes so far, and returns the status in each.
    pub fn write_statuses(&mut self, answer: Result<(), IoError>) -> Vec<Value> {
        let pending = std::mem::take(&mut self.run().status_writes);
        let write = |task| {
            let (patch, outcome) = run(task, answer.clone());
            self.scheduler.handle(Input::Finished(Purpose::Status, outcome));
            patch.unwrap()["status"].take()
        };
        pending.into_iter().map(write).collect()
    }

    /// Lets every eviction so far succeed, and returns the victims by name. They are still there.
    pub fn evict(&mut self) -> Vec<String> {
        let mut victims = Vec::new();
        for purpose in std::mem::take(&mut self.run().evictions) {
            let Purpose::Evict(eviction) = &purpose else { continue };
            victims.push(eviction.victim.name().to_owned());
            self.finish(purpose, Ok(()));
        }
        victims.sort();
        victims
    }

    /// The reasons of the Events that are neither `Scheduled`, `FailedScheduling` nor `Preempted`.
    pub fn other_events(&mut self) -> Vec<&'static str> {
        let others = self.run().events.iter().filter_map(|event| match &event.kind {
            EventKind::Other(event) => Some(event.reason),
            _ => None,
        });
        others.collect()
    }

    /// The node that berth keeps room on for a pod in the default namespace.
    pub fn room_kept_for(&self, pod: &str) -> Option<&str> {
        let nomination = self.scheduler.snapshot().nominations().get(&Uid::new(&format!("default/{pod}")))?;
        Some(nomination.node.as_str())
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
