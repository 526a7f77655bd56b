//! The core's loop: pop, plan, apply, bind. It does no I/O: inputs go in, commands come out, and the clock
//! and seed are passed in.

mod answers;
mod barrier;
mod binding;
mod conditions;
mod eviction;
mod overview;
mod recheck;
mod scheduling;
#[cfg(test)]
mod tests;
mod watches;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;

use answers::History;
use barrier::Barriers;
use binding::{Bindings, TaskId, Trigger};
use conditions::Conditions;
use eviction::Eviction;
use watches::Lists;

use crate::config::Config;
use crate::framework::{Effects, Outcome, Signal, Task};
use crate::io::IoError;
use crate::metrics::Metrics;
use crate::model::{Change, Clock, ConditionWrite, Event, Moment, PodEvent, QueueingHint, Uid, WatchEvent};
use crate::planner::{Planner, RoomHint};
use crate::queue::Queue;

/// With this many prebinds, binds and evictions outstanding the core stops deciding, so that a pod that
/// arrives later and ranks higher never waits behind a long backlog. One gang may exceed it.
const USUAL_MOST_BINDS_OUTSTANDING: usize = 64;

/// What a task is for.
#[derive(Debug)]
pub(crate) enum Purpose {
    PreBind(TaskId),
    Bind(TaskId),
    /// A bind that another server makes.
    BindElsewhere(TaskId),
    Evict(Eviction),
    /// One of a plugin cache's `status_writes`.
    Status,
    /// Any other work of a plugin's.
    Background,
}

impl Purpose {
    fn takes_a_slot(&self) -> bool {
        matches!(self, Self::PreBind(_) | Self::Bind(_) | Self::Evict(_))
    }
}

pub(crate) enum Input {
    Watch(WatchEvent),
    Finished(Purpose, Outcome),
    ConditionWritten(Uid, Result<(), IoError>),
    Question(Box<dyn FnOnce(&mut Scheduler) + Send>),
}

impl From<WatchEvent> for Input {
    fn from(event: WatchEvent) -> Self {
        Self::Watch(event)
    }
}

/// Every command but the Events must be answered by exactly one input.
pub(crate) enum Command {
    Run(Purpose, Task),
    WriteCondition(ConditionWrite),
    PodEvent(PodEvent),
    Event(Event),
}

pub(crate) struct Scheduler {
    planner: Planner,
    queue: Queue,
    lists: Lists,
    bindings: Bindings,
    barriers: Barriers,
    conditions: Conditions,
    /// For the one member of a gang that waits for changes.
    room_hints: HashMap<Uid, Rc<RoomHint>>,
    history: History,
    commands: Vec<Command>,
    binds_outstanding: usize,
    most_binds_outstanding: usize,
    /// Set until this process first leads. Meanwhile the decisions are another's.
    pub is_standby: bool,
    /// For a shadow: a pod that names no profile goes to the first.
    pub takes_every_pod: bool,
}

impl Scheduler {
    pub(crate) fn new(config: Config, clock: Rc<dyn Clock>, seed: u64, metrics: Arc<Metrics>) -> Self {
        let Config { profiles, mut caches, backoff, .. } = config;
        for error in caches.collectors.drain(..).filter_map(|collector| metrics.register(collector).err()) {
            tracing::warn!(error = error.to_string(), "cannot export a plugin's metric");
        }
        let (lists, queue) = (Lists::new(caches.kinds()), Queue::new(backoff));
        let planner = Planner::new(profiles, caches, clock, seed, metrics);
        let (bindings, barriers, conditions, room_hints, history, commands, binds_outstanding, is_standby) =
            Default::default();
        Self {
            planner,
            queue,
            lists,
            bindings,
            barriers,
            conditions,
            room_hints,
            history,
            commands,
            binds_outstanding,
            is_standby,
            takes_every_pod: false,
            most_binds_outstanding: USUAL_MOST_BINDS_OUTSTANDING,
        }
    }

    pub(crate) fn handle(&mut self, input: Input) {
        match input {
            Input::Watch(event) => self.watched(event),
            Input::Finished(purpose, Outcome { result, update }) => {
                self.binds_outstanding = self.binds_outstanding.saturating_sub(purpose.takes_a_slot().into());
                if let Some(update) = update {
                    self.with_effects(|planner, out| update(&planner.caches, out));
                }
                match purpose {
                    Purpose::PreBind(id) | Purpose::Bind(id) | Purpose::BindElsewhere(id) => {
                        self.step(&id.pod, Trigger::Finished(id.serial, result))
                    }
                    Purpose::Evict(eviction) => self.eviction_finished(eviction, result),
                    Purpose::Status | Purpose::Background => {}
                }
            }
            Input::Question(ask) => ask(self),
            Input::ConditionWritten(uid, result) => self.conditions.written(&uid, result, self.planner.now()),
        }
        self.follow_through();
    }

    /// In place of timers, decisions and commands, while this process may not write.
    pub(crate) fn idle(&mut self) {
        self.check_sync();
        self.planner.others.fire_timers(self.planner.now());
        if self.is_standby {
            self.commands.retain(|command| !matches!(command, Command::PodEvent(_) | Command::Event(_)));
        }
    }

    pub(crate) fn fire_timers(&mut self) {
        let now = self.planner.now();
        self.check_sync();
        self.planner.others.fire_timers(now);
        self.queue.fire_timers(now);
        self.conditions.fire_timers(now);
        while let Some((due, uid)) = self.bindings.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.step(&uid, Trigger::Timer(due));
        }
        if self.next_plugin_timer().is_some_and(|due| due <= now) {
            self.with_effects(|planner, out| {
                planner.caches.tick.iter().for_each(|cache| cache.borrow_mut().tick(planner.snapshot(), out));
            });
        }
        self.follow_through();
    }

    pub(crate) fn next_timer(&self) -> Option<Moment> {
        let timers = [
            self.queue.next_timer(),
            self.conditions.next_timer(),
            self.bindings.timers.first().map(|(due, _)| *due),
            self.next_plugin_timer(),
            self.lists.awaiting_plugins_until,
            self.planner.others.next_timer(),
        ];
        timers.into_iter().flatten().min()
    }

    fn next_plugin_timer(&self) -> Option<Moment> {
        let timers = self.planner.caches.tick.iter().filter_map(|cache| cache.borrow().next_timer());
        timers.min().filter(|_| self.is_synced())
    }

    /// Runs one scheduling cycle. Returns false if there is nothing to do until the next input or timer.
    pub(crate) fn decide(&mut self) -> bool {
        if !self.is_synced() || self.binds_outstanding >= self.most_binds_outstanding {
            return false;
        }
        let queue = self.planner.caches.queueing().and_then(|queueing| {
            let mut queueing = queueing.borrow_mut();
            self.queue.take_new_heads().for_each(|(queue, head)| queueing.set_head(&queue, head));
            queueing.next_queue(self.planner.snapshot(), self.planner.now())
        });
        let Some(popped) = self.queue.pop(queue.as_ref()).and_then(|uid| self.queued(&uid)) else {
            return false;
        };
        // Not the core's own clock, which may be a simulated one.
        let started = Instant::now();
        self.schedule(popped);
        self.follow_through();
        let longest = &self.planner.metrics.longest_decision;
        longest.set(longest.get().max(started.elapsed().as_secs_f64()));
        true
    }

    pub(crate) fn take_commands(&mut self) -> Vec<Command> {
        self.conditions.issue_writes(&mut self.commands);
        std::mem::take(&mut self.commands)
    }

    /// Whether pods are ready to be tried, so that more binds are on their way.
    pub(crate) fn has_backlog(&self) -> bool {
        self.is_synced() && self.queue.lengths().active > 0
    }

    /// With more writes in flight, more binds have to be ready.
    pub(crate) fn set_writes_in_flight(&mut self, limit: usize) {
        self.most_binds_outstanding = USUAL_MOST_BINDS_OUTSTANDING.max(2 * limit);
    }

    pub(crate) fn binds_outstanding(&self) -> usize {
        self.binds_outstanding
    }

    fn start(&mut self, purpose: Purpose, task: Task) {
        self.binds_outstanding += usize::from(purpose.takes_a_slot());
        self.commands.push(Command::Run(purpose, task));
    }

    /// Calls on plugin caches, and does what they ask.
    fn with_effects(&mut self, call: impl FnOnce(&Planner, &mut Effects)) {
        let mut effects = Effects {
            now: self.planner.now(),
            is_synced: self.is_synced(),
            is_simulated: self.planner.profiles.iter().any(|it| it.is_simulated),
            ..Effects::default()
        };
        call(&self.planner, &mut effects);
        for uid in &effects.activate {
            self.activate(uid);
            self.step(uid, Trigger::Activated);
        }
        effects.changes.into_iter().for_each(|change| self.wake(Some(change)));
        effects.tasks.into_iter().for_each(|task| self.start(Purpose::Background, task));
        effects.status_writes.into_iter().for_each(|task| self.start(Purpose::Status, task));
        self.commands.extend(effects.events.into_iter().map(Command::Event));
    }

    /// Turning one pod back may turn back its gang, and make plugins say more.
    fn follow_through(&mut self) {
        self.recall_contested_binds();
        while self.obey_signals() | self.review_barriers() {}
    }

    /// Returns whether plugins had said anything.
    fn obey_signals(&mut self) -> bool {
        let signals = self.planner.signals.take();
        let had_any = !signals.is_empty();
        for signal in signals {
            match signal {
                Signal::Allow { pod, plugin } => self.step(&pod, Trigger::Allowed(Some(plugin))),
                Signal::Reject { pod, reason } => self.step(&pod, Trigger::Rejected(reason)),
                Signal::Warn { pod, reason, note } => {
                    let Some(pod) = self.queue.get(&pod).map(|entry| &entry.pod) else { continue };
                    if self.conditions.is_new_warning(&pod.uid, reason) {
                        let event = Event {
                            regarding: pod.reference(),
                            action: "Scheduling",
                            is_warning: true,
                            reason,
                            note,
                        };
                        self.commands.push(Command::PodEvent(PodEvent::other(
                            pod,
                            event,
                            self.planner.now(),
                        )));
                    }
                }
            }
        }
        had_any
    }

    fn activate(&mut self, uid: &Uid) {
        if let Some(entry) = self.queue.get(uid) {
            let (pod, profile) = (Arc::clone(&entry.pod), entry.profile);
            let run = self.planner.run(profile, &pod, self.planner.now());
            let (rank, gate) = (run.rank(), run.gate());
            self.queue.apply(Arc::clone(&pod), profile, rank.clone(), gate, run.now);
            self.queue.activate(uid, rank, run.now);
            // It may stay gated for ever, so no room is kept for it.
            if gate.is_some() {
                self.drop_nomination(uid);
            }
        }
    }

    /// Tells of a change, and wakes the unschedulable pods that it may help.
    fn wake(&mut self, change: Option<Change>) {
        let Some(change) = change else { return };
        let now = self.planner.now();
        self.planner.cache.tell(|it| it.changed(&change, now));
        if self.lists.is_synced() {
            self.planner.others.follow(&change, self.planner.cache.snapshot(), now);
        }
        let (planner, room_hints) = (&self.planner, &self.room_hints);
        self.queue.wake(&change, change.plugin.unwrap_or(change.kinds.event_name()), now, |wait, entry| {
            let run = planner.run(wait.profile, &entry.pod, now);
            match wait.plugin {
                None => match room_hints.get(&entry.pod.uid) {
                    Some(hint) if !planner.is_worth_a_look(hint, &change) => QueueingHint::Skip,
                    _ => QueueingHint::Queue,
                },
                Some(plugin) if change.plugin.is_some_and(|it| it != run.profile.plugins[plugin].name) => {
                    QueueingHint::SkipLargerToo
                }
                Some(plugin) if planner.waits_alone(&entry.pod, entry.waits_with_a_gang()) => {
                    run.hint(plugin, entry.refusers(), &change)
                }
                Some(plugin) => run.hint_with_others(plugin, &change),
            }
        });
    }

    /// Brings the metrics that describe the queue and the cache up to date.
    pub(crate) fn publish_gauges(&mut self) {
        self.planner.publish_stage_durations();
        let (metrics, snapshot) = (&self.planner.metrics, self.planner.snapshot());
        let gauge = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        for ((queue, event), count) in self.queue.take_arrivals() {
            metrics.incoming_pods.with_label_values(&[queue, event]).inc_by(count);
        }
        let crate::queue::Lengths { active, backoff, unschedulable, gated } = self.queue.lengths();
        for (queue, length) in
            [("active", active), ("backoff", backoff), ("unschedulable", unschedulable), ("gated", gated)]
        {
            metrics.pending_pods.with_label_values(&[queue]).set(gauge(length));
        }
        let sizes = [snapshot.nodes().len(), snapshot.placed_count(), self.bindings.all().len()];
        for (kind, size) in ["nodes", "pods", "assumed_pods"].into_iter().zip(sizes) {
            metrics.cache_size.with_label_values(&[kind]).set(gauge(size));
        }
        metrics.held_pods.set(gauge(snapshot.nominations().held()));
        let mut refused: BTreeMap<[&str; 2], usize> = BTreeMap::new();
        for ((profile, plugin), count) in self.queue.refusal_counts() {
            let profile = &self.planner.profiles[profile];
            if Some(plugin) != profile.preemptor() {
                *refused.entry([profile.plugins[plugin].name, &profile.name]).or_default() += count;
            }
        }
        for (labels, count) in refused {
            metrics.unschedulable_pods.with_label_values(&labels).set(gauge(count));
        }
    }
}
