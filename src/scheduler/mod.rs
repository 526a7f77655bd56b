//! The core. It does no I/O: inputs go in, commands come out, and the clock and seed are passed in.

mod binding;
mod cycle;
mod informed;
mod notices;
mod observe;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use binding::Attempt;
pub(crate) use binding::TaskId;
use informed::Lists;
use notices::Notices;

use crate::cache::Cache;
use crate::framework::{Profile, Ranking, Run, Signals};
use crate::io::{IoError, Task};
use crate::metrics::Metrics;
use crate::model::{Change, Clock, ConditionWrite, Event, Moment, Pod, Uid, WatchEvent};
use crate::queue::{Backoff, Queue};

/// With this many binds outstanding the core stops deciding, so that a pod that arrives later and
/// ranks higher never waits behind a long backlog.
const MOST_BINDS_OUTSTANDING: usize = 64;

pub(crate) enum Input {
    Watch(WatchEvent),
    TaskFinished(TaskId, Result<(), IoError>),
    ConditionWritten(Uid, Result<(), IoError>),
}

impl From<WatchEvent> for Input {
    fn from(event: WatchEvent) -> Self {
        Self::Watch(event)
    }
}

/// Every command but `Event` must be answered by exactly one input.
pub(crate) enum Command {
    PreBind(TaskId, Task),
    Bind(TaskId, Task),
    WriteCondition(ConditionWrite),
    Event(Event),
}

/// The cluster and the plugins: all that it takes to run a stage.
struct World {
    profiles: Vec<Profile>,
    cache: Cache,
    signals: Signals,
}

impl World {
    fn run<'a>(&'a self, profile: usize, pod: &'a Pod) -> Run<'a> {
        Run { profile: &self.profiles[profile], pod, snapshot: self.cache.snapshot(), signals: &self.signals }
    }
}

pub(crate) struct Scheduler {
    world: World,
    queue: Queue,
    lists: Lists,
    /// The pods between reserve and bind.
    attempts: HashMap<Uid, Attempt>,
    attempt_timers: BTreeSet<(Moment, Uid)>,
    tasks_issued: u64,
    binds_outstanding: usize,
    notices: Notices,
    commands: Vec<Command>,
    backoff: Backoff,
    ranking: Ranking,
    rng: Xoshiro256PlusPlus,
    clock: Rc<dyn Clock>,
    metrics: Arc<Metrics>,
}

impl Scheduler {
    pub(crate) fn new(
        profiles: Vec<Profile>,
        backoff: Backoff,
        clock: Rc<dyn Clock>,
        seed: u64,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            world: World { profiles, cache: Cache::default(), signals: Signals::default() },
            queue: Queue::new(backoff),
            lists: Lists::default(),
            attempts: HashMap::default(),
            attempt_timers: BTreeSet::new(),
            tasks_issued: 0,
            binds_outstanding: 0,
            notices: Notices::default(),
            commands: Vec::new(),
            backoff,
            ranking: Ranking::default(),
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            clock,
            metrics,
        }
    }

    pub(crate) fn handle(&mut self, input: Input) {
        match input {
            Input::Watch(event) => self.watched(event),
            Input::TaskFinished(task, result) => self.task_finished(task, result),
            Input::ConditionWritten(uid, result) => self.notices.written(&uid, result, self.clock.now()),
        }
        self.obey_signals();
    }

    pub(crate) fn fire_timers(&mut self) {
        let now = self.clock.now();
        self.queue.fire_timers(now);
        self.notices.fire_timers(now);
        self.fire_attempt_timers(now);
        self.obey_signals();
    }

    pub(crate) fn next_timer(&self) -> Option<Moment> {
        let attempt = self.attempt_timers.first().map(|(due, _)| *due);
        [self.queue.next_timer(), self.notices.next_timer(), attempt].into_iter().flatten().min()
    }

    /// Runs one cycle. Returns false if there was nothing to do until the next input or timer.
    pub(crate) fn decide(&mut self) -> bool {
        if !self.is_synced() || self.binds_outstanding >= MOST_BINDS_OUTSTANDING {
            return false;
        }
        let Some(entry) = self.queue.pop() else { return false };
        let (pod, profile) = (Arc::clone(&entry.pod), entry.profile);
        let earlier_tallies = self.world.cache.take_tallies(&pod.uid);
        self.cycle(pod, profile);
        self.world.cache.release_tallies(earlier_tallies);
        self.obey_signals();
        true
    }

    pub(crate) fn take_commands(&mut self) -> Vec<Command> {
        self.notices.issue_writes(&mut self.commands);
        std::mem::take(&mut self.commands)
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.lists.are_complete()
    }

    pub(crate) fn binds_outstanding(&self) -> usize {
        self.binds_outstanding
    }

    fn wake(&mut self, change: Option<Change>) {
        let Some(change) = change else { return };
        self.queue.wake(change.kinds, self.clock.now(), |wait, pod| {
            wait.plugin.is_none_or(|plugin| self.world.run(wait.profile, pod).may_help(plugin, &change))
        });
    }
}
