//! The real core against an API server in memory, with every delay and fault drawn from a seed.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::store::{Store, is_of};
use crate::answers::Explanation;
use crate::api::write_condition;
use crate::config::Config;
use crate::framework::{Handle, Outcome, PluginCache, Registry};
use crate::io::{Io, IoError, Request, Transport};
use crate::metrics::Metrics;
use crate::model::{
    ApiKind, Clock, CustomEvent, Event, Kind, ManualClock, Moment, Object, PodEvent, Symbol, WatchEvent,
};
use crate::planner::{Effort, Inquiry};
use crate::scheduler::{Command, Input, Purpose, Scheduler};
use crate::simulate::as_events;

type Reply = Result<Bytes, IoError>;

/// The chance of each fault: for the first three per request, for the others per step.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub refusal: f64,
    /// berth gives up on the request, which may still arrive later.
    pub timeout: f64,
    pub lost_reply: f64,
    pub repeated_event: f64,
    pub relist: f64,
    pub restart: f64,
    /// A standby starts or, if there is one, takes over.
    pub failover: f64,
}

impl Faults {
    pub const STORMY: Self = Self {
        refusal: 0.08,
        timeout: 0.05,
        lost_reply: 0.05,
        repeated_event: 0.02,
        relist: 0.01,
        restart: 0.002,
        failover: 0.003,
    };
}

struct Call {
    request: Request,
    /// `None` once berth has given up.
    caller: Option<oneshot::Sender<Reply>>,
    reply: Option<Reply>,
}

#[derive(Default)]
struct Wire {
    calls: Mutex<Vec<Call>>,
    /// How many requests have been sent, whether or not they arrived.
    sent: AtomicUsize,
    /// The pod's UID in every Binding, whether or not it arrived.
    bindings: Mutex<Vec<String>>,
}

impl Transport for Wire {
    fn send(&self, request: Request) -> BoxFuture<'_, Reply> {
        let (caller, reply) = oneshot::channel();
        self.sent.fetch_add(1, Relaxed);
        if request.path.ends_with("/binding") {
            let binding: Value = serde_json::from_slice(&request.body()).unwrap();
            self.bindings.lock().unwrap().push(binding["metadata"]["uid"].as_str().unwrap().to_owned());
        }
        self.calls.lock().unwrap().push(Call { request, caller: Some(caller), reply: None });
        reply.map(|reply| reply.unwrap_or_else(|_| Err(IoError::unanswered("no answer")))).boxed()
    }
}

struct Watch {
    kind: &'static ApiKind,
    core: Option<Kind>,
    /// How much of the store's log it has passed. `None` while it has to list.
    cursor: Option<usize>,
}

/// One run of berth, from start to crash.
struct Process {
    scheduler: Scheduler,
    watches: Vec<Watch>,
    running: Vec<BoxFuture<'static, Input>>,
    handle: Handle,
    updates: mpsc::Receiver<Outcome>,
}

pub type Intercept = Box<dyn FnMut(&Request, &mut Store) -> Option<Reply>>;

/// Tests change `store` as users and controllers would, and then `step` or `settle`.
pub struct World {
    pub store: Store,
    pub faults: Faults,
    pub rng: Xoshiro256PlusPlus,
    /// Sees each request as it arrives, and may answer in the store's place. It must answer for other servers.
    pub intercept: Intercept,
    /// The plurals of the kinds that are not installed.
    pub absent: Vec<&'static str>,
    /// Every request that has arrived.
    pub requests: Vec<Request>,
    pub events: Vec<PodEvent>,
    pub plugin_events: Vec<Event>,
    config: String,
    clock: Rc<ManualClock>,
    wire: Arc<Wire>,
    process: Process,
    standby: Option<Process>,
}

impl Process {
    fn start(config: &str, clock: Rc<ManualClock>, wire: &Arc<Wire>, seed: u64) -> Self {
        let config = Config::parse(config, &Registry::default()).unwrap();
        let custom_kinds = config.caches.kinds();
        let custom = custom_kinds.iter().map(|kind| Watch { kind, core: None, cursor: None });
        let core = Kind::ALL.map(|kind| Watch { kind: kind.api(), core: Some(kind), cursor: None });
        let (handle, updates) = super::handle(Io::new(wire.clone()));
        Self {
            scheduler: Scheduler::new(config, clock, seed, Arc::new(Metrics::new().unwrap())),
            watches: custom.chain(core).collect(),
            running: Vec::new(),
            handle,
            updates,
        }
    }

    fn show(&mut self, watch: usize, object: &Value, is_deleted: bool) {
        let Watch { kind, core, .. } = self.watches[watch];
        let (applied, deleted) = as_events(object, core.is_none().then_some(kind).as_slice()).unwrap();
        self.scheduler.handle(if is_deleted { deleted } else { applied }.into());
    }

    fn mark(&mut self, watch: usize, core: fn(Kind) -> WatchEvent, custom: CustomEvent) {
        let watch = &self.watches[watch];
        self.scheduler.handle(watch.core.map_or(WatchEvent::Custom(watch.kind, custom), core).into());
    }
}

impl World {
    pub fn new(config: &str, seed: u64) -> Self {
        let (clock, wire) = (Rc::new(ManualClock::default()), Arc::default());
        Self {
            store: Store::default(),
            faults: Faults::default(),
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            intercept: Box::new(|_, _| None),
            absent: Vec::new(),
            requests: Vec::new(),
            events: Vec::new(),
            plugin_events: Vec::new(),
            config: config.to_owned(),
            process: Process::start(config, clock.clone(), &wire, seed),
            clock,
            wire,
            standby: None,
        }
    }

    pub fn put(&mut self, objects: impl IntoIterator<Item = Value>) -> &mut Self {
        objects.into_iter().for_each(|object| drop(self.store.put(object)));
        self
    }

    /// The stored pod of this name in the default namespace.
    pub fn pod(&self, name: &str) -> &Value {
        let like =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}});
        self.store.get(&like).unwrap_or_else(|| panic!("there is no pod {name}"))
    }

    pub fn node_of(&self, pod: &str) -> Option<&str> {
        self.pod(pod)["spec"]["nodeName"].as_str()
    }

    /// The message of the pod's `PodScheduled` condition.
    pub fn message_of(&self, pod: &str) -> &str {
        self.pod(pod)["status"]["conditions"][0]["message"].as_str().unwrap_or_default()
    }

    /// Each series, by its name and labels as they are exported.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let text = self.process.scheduler.render_metrics();
        let series =
            text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
        series.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect()
    }

    /// Each node that the pod would fit on, with its total score less what all nodes got alike.
    pub fn scores(&mut self, pod: &Value) -> BTreeMap<String, i64> {
        let Object::Pod(pod) = super::decode(pod) else { panic!("not a pod") };
        self.settle().process.scheduler.totals_for(&pod)
    }

    /// For a pod in the default namespace, as things stand.
    pub fn explain(&mut self, pod: &str, effort: Effort) -> Option<Explanation> {
        self.core().explain(&Inquiry {
            namespace: Symbol::new("default"),
            name: pod.to_owned(),
            node: None,
            effort,
        })
    }

    pub fn core(&mut self) -> &mut Scheduler {
        &mut self.process.scheduler
    }

    /// Its calls take their turn with berth's. See `complete`.
    pub fn handle(&self) -> Handle {
        self.process.handle.clone()
    }

    pub fn inspect<L: PluginCache, R: Send + 'static>(
        &mut self,
        look: impl FnOnce(&mut L) -> R + Send + 'static,
    ) -> R {
        let (reply, mut answer) = oneshot::channel();
        let update = Outcome::update(|cache, _| drop(reply.send(look(cache))));
        self.process.scheduler.handle(Input::Finished(Purpose::Background, update));
        answer.try_recv().unwrap().unwrap()
    }

    /// Settles until `work`, which may use `handle`, is done.
    pub fn complete<R>(&mut self, work: impl Future<Output = R>) -> R {
        let mut work = std::pin::pin!(work);
        let mut tries = (0..1_000).map(|_| {
            let result = work.as_mut().now_or_never();
            self.settle();
            result
        });
        tries.find_map(|result| result).expect("the work never ends")
    }

    pub fn requests_sent(&self) -> usize {
        self.wire.sent.load(Relaxed)
    }

    /// The pod's UID in each.
    pub fn bindings_sent(&self) -> MutexGuard<'_, Vec<String>> {
        self.wire.bindings.lock().unwrap()
    }

    /// Kills berth and starts it again.
    pub fn restart(&mut self) -> &mut Self {
        let next = Process::start(&self.config, self.clock.clone(), &self.wire, self.rng.random());
        self.replace_process(next);
        self
    }

    /// The dead one's requests arrive before the next one looks, or never.
    fn replace_process(&mut self, next: Process) {
        let calls = std::mem::take(&mut *self.wire.calls.lock().unwrap());
        for call in calls.into_iter().filter(|call| call.reply.is_none()) {
            if self.rng.random_bool(0.5) {
                drop(self.serve(&call.request));
            }
        }
        self.process = next;
    }

    fn fail_over(&mut self) {
        let Some(standby) = self.standby.take() else {
            let standby = self.standby.insert(Process::start(
                &self.config,
                self.clock.clone(),
                &self.wire,
                self.rng.random(),
            ));
            return standby.scheduler.is_standby = true;
        };
        self.replace_process(standby);
        self.catch_up();
        self.process.scheduler.is_standby = false;
    }

    fn feed_the_standby(&mut self, watch: usize) {
        let Some(mut other) = self.standby.take() else { return };
        std::mem::swap(&mut self.process, &mut other);
        self.feed(watch, self.faults);
        self.process.scheduler.idle();
        self.standby = Some(std::mem::replace(&mut self.process, other));
    }

    /// Returns whether any watch was behind.
    fn catch_up(&mut self) -> bool {
        let mut was_behind = false;
        for watch in 0..self.process.watches.len() {
            while self.feed(watch, Faults::default()) {
                was_behind = true;
            }
        }
        was_behind
    }

    /// Brings the leader's watch of one kind up to date.
    pub fn catch_up_on(&mut self, kind: &str) {
        let watch = self.process.watches.iter().position(|watch| watch.kind.kind == kind).unwrap();
        while self.feed(watch, Faults::default()) {}
    }

    /// One thing happens, chosen at random, and maybe a fault.
    pub fn step(&mut self) {
        let watch = self.rng.random_range(0..self.process.watches.len());
        self.feed_the_standby(watch);
        match self.rng.random_range(0..20) {
            _ if self.rng.random_bool(self.faults.failover) => self.fail_over(),
            _ if self.rng.random_bool(self.faults.restart) => drop(self.restart()),
            _ if self.rng.random_bool(self.faults.relist) => {
                self.process.watches[watch].cursor = None;
                self.process.mark(watch, WatchEvent::ListStarted, CustomEvent::ListStarted);
            }
            0 => self.pass(Duration::from_millis(700)),
            1..5 => drop(self.process.scheduler.decide()),
            5..11 => drop(self.move_a_call(self.faults)),
            _ => {
                // The first watch with news from a random start, so that some lag far behind others.
                let count = self.process.watches.len();
                (0..count).any(|offset| self.feed((watch + offset) % count, self.faults));
            }
        }
        self.pump();
    }

    /// Runs without faults until nothing is left to do. Time stands still.
    pub fn settle(&mut self) -> &mut Self {
        for _ in 0..100_000 {
            let mut is_busy = self.catch_up();
            self.process.scheduler.fire_timers();
            is_busy |= self.process.scheduler.decide() | self.pump() | self.move_a_call(Faults::default());
            if !is_busy {
                return self;
            }
        }
        panic!("berth never settles");
    }

    /// Settles, and again at each timer within the next `seconds`.
    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        let end = self.now() + Duration::from_secs(seconds);
        while self.settle().now() < end {
            let next = self.process.scheduler.next_timer().map_or(end, |due| due.min(end));
            self.pass(next.since(self.now()).max(Duration::from_millis(1)));
        }
        self
    }

    pub fn now(&self) -> Moment {
        self.clock.now()
    }

    /// A request that berth gave up on does not outlive the server's own deadline.
    fn pass(&mut self, time: Duration) {
        if self.rng.random_bool(0.2) {
            self.wire.calls.lock().unwrap().retain(|call| call.caller.is_some());
        }
        self.clock.advance_to(self.now() + time);
        self.process.scheduler.fire_timers();
    }

    /// Shows berth a watch's next event, or its whole list. Returns whether there was any.
    fn feed(&mut self, watch: usize, faults: Faults) -> bool {
        let Watch { kind, cursor, .. } = self.process.watches[watch];
        let (process, log) = (&mut self.process, &self.store.log);
        let Some(cursor) = cursor else {
            process.watches[watch].cursor = Some(log.len());
            process.mark(watch, WatchEvent::ListStarted, CustomEvent::ListStarted);
            if self.absent.contains(&kind.plural) {
                let why = kind.not_installed();
                process.mark(watch, WatchEvent::ListStarted, CustomEvent::Unavailable(why));
            } else {
                self.store
                    .all()
                    .filter(|it| is_of(kind, it))
                    .for_each(|object| process.show(watch, object, false));
                process.mark(watch, WatchEvent::ListEnded, CustomEvent::ListEnded);
            }
            return true;
        };
        let next = (cursor..log.len()).find(|at| is_of(kind, &log[*at].0));
        let is_repeated = next.is_some() && self.rng.random_bool(faults.repeated_event);
        process.watches[watch].cursor = Some(next.map_or(log.len(), |at| at + usize::from(!is_repeated)));
        next.map(|at| process.show(watch, &log[at].0, log[at].1)).is_some()
    }

    /// Starts the core's commands, and hands it what has finished. Returns whether there was any of either.
    fn pump(&mut self) -> bool {
        let commands = self.process.scheduler.take_commands();
        let had_commands = !commands.is_empty();
        for command in commands {
            let (io, running) = (self.process.handle.io.clone(), &mut self.process.running);
            match command {
                Command::Run(purpose, task) => {
                    running.push(task.run(io).map(|result| Input::Finished(purpose, result)).boxed())
                }
                Command::WriteCondition(write) => {
                    let uid = write.pod.uid.clone();
                    running.push(
                        write_condition(io, write, self.clock.now())
                            .map(|end| Input::ConditionWritten(uid, end))
                            .boxed(),
                    );
                }
                Command::PodEvent(event) => self.events.push(event),
                Command::Event(event) => self.plugin_events.push(event),
            }
        }
        let Process { scheduler, running, updates, .. } = &mut self.process;
        let mut inputs: Vec<Input> = std::iter::from_fn(|| updates.try_recv().ok())
            .map(|update| Input::Finished(Purpose::Background, update))
            .collect();
        running.retain_mut(|work| work.now_or_never().map(|input| inputs.push(input)).is_none());
        let had_inputs = !inputs.is_empty();
        inputs.into_iter().for_each(|input| scheduler.handle(input));
        had_commands || had_inputs
    }

    /// A request arrives, or its reply does. Returns whether any was under way.
    fn move_a_call(&mut self, faults: Faults) -> bool {
        let wire = Arc::clone(&self.wire);
        let mut calls = wire.calls.lock().unwrap();
        if calls.is_empty() {
            return false;
        }
        let at = self.rng.random_range(0..calls.len());
        let call = &mut calls[at];
        match call.reply.take() {
            Some(reply) => {
                let caller = calls.remove(at).caller.filter(|_| !self.rng.random_bool(faults.lost_reply));
                caller.into_iter().for_each(|caller| drop(caller.send(reply.clone())));
            }
            // A gRPC call carries its deadline, so it cannot arrive after it.
            None if call.request.grpc_address.is_some() && self.rng.random_bool(faults.timeout) => {
                calls.remove(at);
            }
            None if call.request.grpc_address.is_none() && self.rng.random_bool(faults.timeout) => {
                call.caller = None
            }
            None if self.rng.random_bool(faults.refusal) => {
                call.reply = Some(Err(IoError::answered(403, "refused")))
            }
            None => call.reply = Some(self.serve(&call.request)),
        }
        true
    }

    fn serve(&mut self, request: &Request) -> Reply {
        self.requests.push(request.clone());
        (self.intercept)(request, &mut self.store)
            .unwrap_or_else(|| self.store.answer(request).map(|object| object.to_string().into()))
    }
}
