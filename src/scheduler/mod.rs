//! The core. It does no I/O: inputs go in, commands come out, and the clock and seed are passed in.

mod answers;
mod binding;
mod cycle;
mod eviction;
mod failed_nodes;
mod gang;
mod informed;
mod ledgers;
mod notices;
mod observe;
mod other_schedulers;
mod preparing;
mod reservation;
mod setback;
mod sharing;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use answers::History;
pub(crate) use answers::{Effort, Inquiry};
use binding::Attempt;
pub(crate) use binding::TaskId;
use cycle::Turn;
use eviction::Eviction;
use failed_nodes::FailedNodes;
use gang::Barriers;
use informed::Lists;
use ledgers::CustomKinds;
use notices::Notices;
use other_schedulers::OtherSchedulers;

use crate::cache::Cache;
use crate::framework::{Job, Ledgers, Letter, Profile, Ranking, Run, Signals, Standing, Trial};
use crate::io::{IoError, Task};
use crate::metrics::Metrics;
use crate::model::{
    Bulletin, Change, Changes, Clock, ConditionWrite, Event, Moment, ObjectRef, Pod, Prospect, Uid,
    WatchEvent,
};
use crate::queue::{Backoff, Queue};

/// With this many binds and evictions outstanding the core stops deciding, so that a pod that arrives
/// later and ranks higher never waits behind a long backlog. One gang may exceed it.
const MOST_BINDS_OUTSTANDING: usize = 64;

/// What a task is for.
#[derive(Debug)]
pub(crate) enum Errand {
    PreBind(TaskId),
    Bind(TaskId),
    Evict(Eviction),
    /// A ledger's write to this object.
    Write(ObjectRef),
}

pub(crate) enum Input {
    Watch(WatchEvent),
    /// From a job, with the prebind step that it was if it was one, or from a mailbox.
    Letter(Option<TaskId>, Letter),
    Finished(Errand, Result<(), IoError>),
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
    Run(Errand, Task),
    Start(Option<TaskId>, Job),
    WriteCondition(ConditionWrite),
    Event(Event),
    Bulletin(Bulletin),
}

/// The cluster and the plugins: all that it takes to run a stage.
struct World {
    profiles: Vec<Profile>,
    ledgers: Ledgers,
    cache: Cache,
    signals: Signals,
    clock: Rc<dyn Clock>,
}

impl World {
    fn run<'a>(&'a self, profile: usize, pod: &'a Pod) -> Run<'a> {
        self.run_at(self.clock.now(), profile, pod)
    }

    fn run_at<'a>(&'a self, now: Moment, profile: usize, pod: &'a Pod) -> Run<'a> {
        let (profile, snapshot) = (&self.profiles[profile], self.cache.snapshot());
        Run { profile, pod, snapshot, signals: &self.signals, now, first_queued: Moment::default() }
    }

    fn trial<'a>(&'a mut self, turn: &'a Turn) -> Trial<'a> {
        Trial {
            profile: &self.profiles[turn.profile],
            pod: &turn.pod,
            seniority: &turn.seniority,
            cache: &mut self.cache,
            ledgers: &self.ledgers,
            signals: &self.signals,
            now: turn.started,
            first_queued: turn.first_queued,
        }
    }

    fn waits_alone(&self, pod: &Pod) -> bool {
        self.cache.snapshot().nominations().get(&pod.uid).is_none() && self.ledgers.gang_id_of(pod).is_none()
    }

    fn set_standing(&self, pod: &Pod, standing: Standing) {
        self.ledgers.set_standing(pod, standing, self.clock.now());
    }
}

pub(crate) struct Scheduler {
    world: World,
    queue: Queue,
    lists: Lists,
    custom_kinds: CustomKinds,
    /// The pods between reserve and bind.
    attempts: HashMap<Uid, Attempt>,
    attempt_timers: BTreeSet<(Moment, Uid)>,
    barriers: Barriers,
    others: OtherSchedulers,
    failed_nodes: FailedNodes,
    /// Victims of the current decision that were only reserved, with what to tell them.
    displaced: Vec<(Uid, String)>,
    /// Set until this process first leads. Meanwhile the decisions are another's.
    is_standby: bool,
    tasks_issued: u64,
    binds_outstanding: usize,
    notices: Notices,
    commands: Vec<Command>,
    backoff: Backoff,
    ranking: Ranking,
    history: History,
    rng: Xoshiro256PlusPlus,
    metrics: Arc<Metrics>,
}

impl Scheduler {
    pub(crate) fn new(
        profiles: Vec<Profile>,
        ledgers: Ledgers,
        backoff: Backoff,
        clock: Rc<dyn Clock>,
        seed: u64,
        metrics: Arc<Metrics>,
    ) -> Self {
        for collector in ledgers.all.iter().flat_map(|ledger| ledger.borrow().collectors()) {
            if let Err(error) = metrics.register(collector) {
                tracing::warn!(error = error.to_string(), "cannot export a plugin's metric");
            }
        }
        let cache = Cache::observed_by(ledgers.observers.clone());
        Self {
            custom_kinds: CustomKinds::new(ledgers.kinds()),
            world: World { profiles, ledgers, cache, signals: Signals::default(), clock },
            queue: Queue::new(backoff),
            lists: Lists::default(),
            attempts: HashMap::default(),
            attempt_timers: BTreeSet::new(),
            barriers: Barriers::default(),
            others: OtherSchedulers::default(),
            failed_nodes: FailedNodes::default(),
            displaced: Vec::new(),
            is_standby: false,
            tasks_issued: 0,
            binds_outstanding: 0,
            notices: Notices::default(),
            commands: Vec::new(),
            backoff,
            ranking: Ranking::default(),
            history: History::default(),
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            metrics,
        }
    }

    pub(crate) fn handle(&mut self, input: Input) {
        match input {
            Input::Watch(event) => self.watched(event),
            Input::Letter(None, letter) => self.deliver(letter),
            Input::Letter(Some(task), letter) => self.step_finished(&task, letter),
            Input::Finished(Errand::PreBind(task), result) => self.task_finished(&task, result),
            Input::Finished(Errand::Bind(task), result) => {
                self.binds_outstanding = self.binds_outstanding.saturating_sub(1);
                self.task_finished(&task, result);
            }
            Input::Finished(Errand::Evict(eviction), result) => self.eviction_finished(eviction, result),
            Input::Finished(Errand::Write(id), result) => {
                self.tell_watchers_of(id.kind, |ledger, effects| {
                    ledger.write_finished(&id, result.clone(), effects)
                });
            }
            Input::Question(ask) => ask(self),
            Input::ConditionWritten(uid, result) => {
                self.notices.written(&uid, result, self.world.clock.now())
            }
        }
        self.follow_through();
    }

    pub(crate) fn stand_by(&mut self) {
        self.is_standby = true;
    }

    pub(crate) fn lead(&mut self) {
        self.is_standby = false;
    }

    /// In place of timers, decisions and commands, while this process may not write.
    pub(crate) fn idle(&mut self) {
        self.check_sync();
        self.others.fire_timers(self.world.clock.now());
        if self.is_standby {
            self.commands.retain(|command| !matches!(command, Command::Event(_) | Command::Bulletin(_)));
        }
    }

    pub(crate) fn fire_timers(&mut self) {
        let now = self.world.clock.now();
        self.check_sync();
        self.others.fire_timers(now);
        self.queue.fire_timers(now);
        self.notices.fire_timers(now);
        self.fire_attempt_timers(now);
        self.tick_ledgers(now);
        self.follow_through();
    }

    pub(crate) fn next_timer(&self) -> Option<Moment> {
        let attempt = self.attempt_timers.first().map(|(due, _)| *due);
        let timers = [
            self.queue.next_timer(),
            self.notices.next_timer(),
            attempt,
            self.next_ledger_timer(),
            self.lists.next_timer(),
            self.others.next_timer(),
        ];
        timers.into_iter().flatten().min()
    }

    /// Gives one pod or gang its turn. Returns false if there was nothing to do until the next input or timer.
    pub(crate) fn decide(&mut self) -> bool {
        if !self.is_synced() || self.binds_outstanding >= MOST_BINDS_OUTSTANDING {
            return false;
        }
        let popped = self.queue.pop().map(|entry| entry.pod.uid.clone());
        let Some(mut turn) = popped.and_then(|uid| self.turn_of(&uid)) else { return false };
        turn.yields = !self.others.stop_yielding(&turn.pod.uid, turn.started);
        let earlier_tallies = self.world.cache.take_tallies(&turn.pod.uid);
        if turn.pod.terminating {
            self.skip_deleted(&turn)
        } else {
            self.take_turn(&turn)
        }
        self.world.cache.release_tallies(earlier_tallies);
        self.follow_through();
        true
    }

    pub(crate) fn take_commands(&mut self) -> Vec<Command> {
        self.notices.issue_writes(&mut self.commands);
        std::mem::take(&mut self.commands)
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.lists.is_synced()
    }

    /// Whether pods are ready to be tried, so that more binds are on their way.
    pub(crate) fn has_backlog(&self) -> bool {
        self.is_synced() && self.queue.lengths().active > 0
    }

    pub(crate) fn binds_outstanding(&self) -> usize {
        self.binds_outstanding
    }

    #[cfg(test)]
    pub(crate) fn snapshot(&self) -> &crate::cache::Snapshot {
        self.world.cache.snapshot()
    }

    #[cfg(test)]
    pub(crate) fn totals_for(&mut self, pod: &Pod) -> std::collections::BTreeMap<String, i64> {
        let (run, mut state) = (self.world.run(0, pod), Default::default());
        let mut nodes = crate::framework::Candidates::new(run.snapshot.nodes().clone());
        run.pre_filter(&mut state, &mut nodes).unwrap();
        run.filter(&mut state, &mut nodes, None);
        run.score(&mut state, nodes.nodes(), &mut self.ranking).unwrap();
        let named = |id| (run.snapshot.node(id).unwrap().name().to_owned(), self.ranking.total(id));
        nodes.nodes().iter().map(named).collect()
    }

    #[cfg(test)]
    pub(crate) fn render_metrics(&self) -> String {
        self.metrics.render(self.world.ledgers.samples()).unwrap()
    }

    /// Undoing one pod may undo its gang, and make plugins say more.
    fn follow_through(&mut self) {
        self.recall_contested_binds();
        while self.turn_back_displaced() | self.obey_signals() | self.review_barriers() {}
    }

    fn wake(&mut self, change: Option<Change>) {
        let Some(change) = change else { return };
        let now = self.world.clock.now();
        if change.kinds.intersects(Changes::ROOM_FREED | Changes::ANY_TO_A_NODE) {
            self.world.ledgers.all.iter().for_each(|ledger| ledger.borrow_mut().room_freed(now));
            if let Some((node, _)) = change.node.as_ref().filter(|_| self.lists.is_synced()) {
                self.others.room_appeared(*node, self.world.cache.snapshot(), now);
            }
        }
        self.queue.wake(change.kinds, now, |wait, entry| {
            let run = self.world.run_at(now, wait.profile, &entry.pod);
            match wait.plugin {
                None => Prospect::MayHelp,
                Some(plugin) if self.world.waits_alone(&entry.pod) => {
                    run.prospect(plugin, entry.refusers(), &change)
                }
                Some(plugin) => run.prospect_with_others(plugin, &change),
            }
        });
    }
}
