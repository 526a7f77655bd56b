//! The pods that wait for a decision, each filed by its state.

mod entry;
#[cfg(test)]
mod tests;
mod waiters;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Backoff, Change, Moment, Pod, QueueingHint, Rank, Symbol, Uid};
pub(crate) use entry::{Entry, Wait, Waiting};
use entry::{State, Trigger};
use waiters::Waiters;

/// After this many retries fail in a row, every other pop is of an untried pod, whatever its rank.
const HOPELESS_STREAK: u32 = 1024;

/// Issued in order each time a pod is queued, so it breaks ties between equal ranks.
type Sequence = u64;

/// Pods in each part of the queue.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Lengths {
    pub active: usize,
    pub backoff: usize,
    pub unschedulable: usize,
    pub gated: usize,
}

/// Who is in which part of the queue, in that part's order.
#[derive(Default)]
struct Lines {
    untried: BTreeSet<(Rank, Sequence)>,
    retrying: BTreeSet<(Rank, Sequence)>,
    /// The active pods that are in a tenant's queue, by its name. They are in neither of the above.
    by_queue: BTreeMap<Symbol, BTreeSet<(Rank, Sequence)>>,
    in_queues: usize,
    /// The queues whose first pod may have changed since they were last asked for.
    new_heads: BTreeSet<Symbol>,
    backoff: BTreeSet<(Moment, Sequence)>,
    may_go_early: BTreeSet<(Rank, Sequence)>,
    unschedulable: BTreeSet<(Moment, Sequence)>,
    waiting_for: BTreeMap<Wait, Waiters>,
    /// By profile and plugin.
    gated: BTreeMap<(usize, usize), BTreeSet<Sequence>>,
}

impl Lines {
    /// Enters a pod in the lines for its state, or takes it out of them.
    fn set(&mut self, sequence: Sequence, entry: &Entry, present: bool) {
        fn set<T: Ord>(line: &mut BTreeSet<T>, item: T, present: bool) {
            if present {
                line.insert(item)
            } else {
                line.remove(&item)
            };
        }
        let ranked = (entry.rank.clone().queued_at(entry.first_queued, entry.last_queued), sequence);
        match &entry.state {
            State::InFlight => {}
            State::Gated(plugin) => {
                set(self.gated.entry((entry.profile, *plugin)).or_default(), sequence, present)
            }
            State::Active if let Some(queue) = &entry.rank.queue => {
                let line = self.by_queue.entry(queue.clone()).or_default();
                set(line, ranked, present);
                if line.is_empty() {
                    self.by_queue.remove(queue);
                }
                self.in_queues = if present { self.in_queues + 1 } else { self.in_queues - 1 };
                self.new_heads.insert(queue.clone());
            }
            State::Active if entry.attempts == 0 => set(&mut self.untried, ranked, present),
            State::Active => set(&mut self.retrying, ranked, present),
            State::Backoff { may_go_early } => {
                set(&mut self.backoff, (entry.backoff_until, sequence), present);
                set(&mut self.may_go_early, ranked, present && *may_go_early);
            }
            State::Unschedulable { until, waiting } => {
                set(&mut self.unschedulable, (*until, sequence), present);
                for (wait, signature) in &waiting.waits {
                    let waiters = self.waiting_for.entry(*wait).or_default();
                    if present {
                        waiters.insert(sequence, signature.as_ref())
                    } else {
                        waiters.remove(sequence, signature.as_ref())
                    }
                }
            }
        }
    }
}

pub(crate) struct Queue {
    pub backoff: Backoff,
    /// Boxed, or the table would keep the room of its longest backlog.
    entries: HashMap<Sequence, Box<Entry>>,
    sequences: HashMap<Uid, Sequence>,
    next_sequence: Sequence,
    lines: Lines,
    failed_retries_in_a_row: u32,
    last_pop_was_retry: bool,
    /// Moves not yet counted in the metrics, by destination and cause.
    arrivals: BTreeMap<(&'static str, &'static str), u64>,
}

impl Queue {
    pub(crate) fn new(backoff: Backoff) -> Self {
        Self {
            backoff,
            entries: HashMap::default(),
            sequences: HashMap::default(),
            next_sequence: 0,
            lines: Lines::default(),
            failed_retries_in_a_row: 0,
            last_pop_was_retry: false,
            arrivals: BTreeMap::new(),
        }
    }

    pub(crate) fn get(&self, uid: &Uid) -> Option<&Entry> {
        self.entries.get(self.sequences.get(uid)?).map(Box::as_ref)
    }

    pub(crate) fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.entries.values().map(Box::as_ref)
    }

    /// Adds a pod, or takes in its new version. An unschedulable pod wakes if a plugin could see the difference.
    pub(crate) fn apply(
        &mut self,
        pod: Arc<Pod>,
        profile: usize,
        rank: Rank,
        gate: Option<usize>,
        now: Moment,
    ) {
        match self.sequences.get(&pod.uid) {
            Some(&at) => {
                self.step(at, Some(rank), Trigger::Updated(pod, gate), Some("UnschedulablePodUpdate"), now)
            }
            None => self.push(Box::new(Entry::new(pod, profile, rank, gate, now)), "UnschedulablePodAdd"),
        }
    }

    pub(crate) fn remove(&mut self, uid: &Uid) -> Option<Box<Entry>> {
        let sequence = self.sequences.remove(uid)?;
        self.entries.remove(&sequence).inspect(|entry| self.lines.set(sequence, entry, false))
    }

    /// The queues whose first active pod may have changed, each with that pod.
    pub(crate) fn take_new_heads(&mut self) -> impl Iterator<Item = (Symbol, Option<&Uid>)> {
        std::mem::take(&mut self.lines.new_heads).into_iter().map(|queue| {
            let head = self.lines.by_queue.get(&queue).and_then(|line| self.entries.get(&line.first()?.1));
            (queue, head.map(|entry| &entry.pod.uid))
        })
    }

    /// The next pod to try, where it is this queue's turn among queues. It stays in flight until it is queued again or removed.
    pub(crate) fn pop(&mut self, queue: Option<&Symbol>) -> Option<Uid> {
        let Lines { untried, retrying, by_queue, may_go_early, .. } = &self.lines;
        let queued = queue
            .and_then(|queue| by_queue.get(queue))
            .or(by_queue.values().next())
            .and_then(BTreeSet::first);
        let (untried, retrying) = (untried.first(), retrying.first().into_iter().chain(queued).min());
        let untried_are_owed = self.failed_retries_in_a_row >= HOPELESS_STREAK && self.last_pop_was_retry;
        let (_, sequence) = match (untried, retrying) {
            (Some(untried), Some(_)) if untried_are_owed => untried,
            (Some(untried), Some(retrying)) => untried.min(retrying),
            (untried, retrying) => untried.or(retrying).or(may_go_early.first())?,
        };
        if retrying.is_none() {
            self.failed_retries_in_a_row = 0;
        }
        let entry = self.entries.get(sequence)?;
        let uid = entry.pod.uid.clone();
        self.last_pop_was_retry = entry.attempts > 0;
        self.step(*sequence, None, Trigger::Popped, None, Moment::default());
        Some(uid)
    }

    /// Takes a pod out of order, as if it had been popped.
    pub(crate) fn claim(&mut self, uid: &Uid) {
        if let Some(&at) = self.sequences.get(uid) {
            self.step(at, None, Trigger::Popped, None, Moment::default());
        }
    }

    pub(crate) fn give_back(&mut self, uid: &Uid, rank: Rank) {
        if let Some(&at) = self.sequences.get(uid) {
            self.step(at, Some(rank), Trigger::GivenBack, None, Moment::default());
        }
    }

    /// Gives a pod a new rank, and wakes it if it is unschedulable.
    pub(crate) fn activate(&mut self, uid: &Uid, rank: Rank, now: Moment) {
        if let Some(&at) = self.sequences.get(uid) {
            self.step(at, Some(rank), Trigger::Activated, Some("ForceActivate"), now);
        }
    }

    pub(crate) fn rerank(&mut self, rank_of: impl Fn(usize, &Pod) -> Rank) {
        for (sequence, entry) in &mut self.entries {
            let rank = rank_of(entry.profile, &entry.pod);
            if rank != entry.rank {
                self.lines.set(*sequence, entry, false);
                entry.rank = rank;
                self.lines.set(*sequence, entry, true);
            }
        }
    }

    /// Puts a pod that has failed behind its equals. With no `waiting`, it is tried again after its back-off.
    pub(crate) fn requeue(&mut self, uid: &Uid, rank: Rank, waiting: Option<Waiting>, now: Moment) {
        let Some(mut entry) = self.remove(uid) else { return };
        self.failed_retries_in_a_row =
            self.failed_retries_in_a_row.saturating_add((entry.attempts > 1).into());
        entry.rank = rank;
        entry.step(Trigger::Failed(waiting, self.backoff), now);
        self.push(entry, "ScheduleAttemptFailure");
    }

    /// Wakes the pods that wait for such a change and that it may help. Others cost nothing, and neither
    /// do those that an answer about a like pod covers. `cause` is for the metrics.
    pub(crate) fn wake(
        &mut self,
        change: &Change,
        cause: &'static str,
        now: Moment,
        mut hint: impl FnMut(Wait, &Entry) -> QueueingHint,
    ) {
        let mut woken = Vec::new();
        for (wait, waiters) in
            self.lines.waiting_for.iter().filter(|(wait, _)| wait.on.intersects(change.kinds))
        {
            waiters.pick(
                change,
                |at| self.entries.get(&at).map_or(QueueingHint::Skip, |it| hint(*wait, it)),
                &mut woken,
            );
        }
        woken.into_iter().for_each(|at| self.step(at, None, Trigger::Woken, Some(cause), now));
    }

    pub(crate) fn fire_timers(&mut self, now: Moment) {
        while let Some((_, at)) = self.lines.unschedulable.first().copied().filter(|(due, _)| *due <= now) {
            self.step(at, None, Trigger::Woken, Some("UnschedulableTimeout"), now);
        }
        while let Some((_, at)) = self.lines.backoff.first().copied().filter(|(due, _)| *due <= now) {
            self.step(at, None, Trigger::BackoffOver, Some("BackoffComplete"), now);
        }
    }

    pub(crate) fn next_timer(&self) -> Option<Moment> {
        [&self.lines.unschedulable, &self.lines.backoff]
            .into_iter()
            .filter_map(|it| Some(it.first()?.0))
            .min()
    }

    pub(crate) fn lengths(&self) -> Lengths {
        let lines = &self.lines;
        Lengths {
            active: lines.untried.len() + lines.retrying.len() + lines.in_queues,
            backoff: lines.backoff.len(),
            unschedulable: lines.unschedulable.len(),
            gated: lines.gated.values().map(BTreeSet::len).sum(),
        }
    }

    /// How many pods each plugin has refused or gated, by profile and plugin. A pair may come more than once.
    pub(crate) fn refusal_counts(&self) -> impl Iterator<Item = ((usize, usize), usize)> {
        let refused = self
            .lines
            .waiting_for
            .iter()
            .filter_map(|(wait, it)| Some(((wait.profile, wait.plugin?), it.len())));
        refused.chain(self.lines.gated.iter().map(|(plugin, pods)| (*plugin, pods.len())))
    }

    pub(crate) fn take_arrivals(&mut self) -> BTreeMap<(&'static str, &'static str), u64> {
        std::mem::take(&mut self.arrivals)
    }

    /// Steps a pod, and files it anew.
    fn step(
        &mut self,
        at: Sequence,
        rank: Option<Rank>,
        trigger: Trigger,
        cause: Option<&'static str>,
        now: Moment,
    ) {
        let Some(entry) = self.entries.get_mut(&at) else { return };
        self.lines.set(at, entry, false);
        if let Some(rank) = rank {
            entry.rank = rank;
        }
        if let (true, Some(cause)) = (entry.step(trigger, now), cause) {
            *self.arrivals.entry((entry.queue_name(), cause)).or_default() += 1;
        }
        self.lines.set(at, entry, true);
    }

    fn push(&mut self, entry: Box<Entry>, cause: &'static str) {
        self.next_sequence += 1;
        *self.arrivals.entry((entry.queue_name(), cause)).or_default() += 1;
        self.lines.set(self.next_sequence, &entry, true);
        self.sequences.insert(entry.pod.uid.clone(), self.next_sequence);
        self.entries.insert(self.next_sequence, entry);
    }
}
