//! The pods that wait for a decision.
//!
//! ```text
//!              gates lifted           pop
//!   Gated ───────────────▶ Active ─────────▶ InFlight ──▶ bound
//!                           ▲  ▲               │    │
//!             back-off over │  │         error │    │ refused
//!                           │  │               ▼    ▼
//!                           │  └────────── Backoff ◀── Parked
//!                           └──────────────────────────┘ a change that may help,
//!                                                        or five minutes
//! ```
//!
//! A pod that was woken during its back-off may go early if nothing else is ready. After an error the
//! back-off is always served.

#[cfg(test)]
mod tests;
mod waiters;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::model::{Changes, Likeness, Moment, Pod, Prospect, Rank, Uid};
use waiters::Waiters;

/// The backstop for a wake-up that a plugin failed to ask for.
const LONGEST_PARKED: Duration = Duration::from_secs(5 * 60);

/// After this many retries fail in a row, untried pods get every other turn whatever their rank.
const HOPELESS_STREAK: u32 = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

impl Backoff {
    pub(crate) fn after(self, failures: u32) -> Duration {
        self.initial.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.max)
    }
}

/// What a parked pod waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wait {
    pub profile: usize,
    /// The plugin that refused the pod, and that judges whether a change may help.
    pub plugin: Option<usize>,
    pub on: Changes,
}

/// What a parked pod makes of its back-off when it wakes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Pace {
    /// It may go early if nothing else is ready.
    #[default]
    Usual,
    AtOnce,
}

/// A pod with no likeness is asked about on its own.
pub(crate) type Waits = Vec<(Wait, Option<Likeness>)>;

#[derive(Debug, Default)]
pub(crate) struct Parking {
    pub waits: Waits,
    /// The longest that the pod stays parked, if that is less than usual.
    pub patience: Option<Duration>,
    pub pace: Pace,
}

/// Issued in order each time a pod is queued, so it breaks ties between equal ranks.
type Ticket = u64;

#[derive(Debug)]
enum Place {
    /// By this plugin of its profile.
    Gated(usize),
    Active,
    InFlight,
    Backoff {
        may_go_early: bool,
    },
    Parked {
        until: Moment,
        waits: Waits,
        pace: Pace,
    },
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub pod: Arc<Pod>,
    pub profile: usize,
    pub attempts: u32,
    pub first_queued: Moment,
    last_queued: Moment,
    rank: Rank,
    backoff_until: Moment,
    place: Place,
}

/// Pods in each part of the queue.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Lengths {
    pub active: usize,
    pub backoff: usize,
    pub parked: usize,
    pub gated: usize,
}

/// Who is in which part of the queue, in that part's order.
#[derive(Default)]
struct Lines {
    untried: BTreeSet<(Rank, Ticket)>,
    retrying: BTreeSet<(Rank, Ticket)>,
    backoff: BTreeSet<(Moment, Ticket)>,
    may_go_early: BTreeSet<(Rank, Ticket)>,
    parked: BTreeSet<(Moment, Ticket)>,
    parked_for: BTreeMap<Wait, Waiters>,
    /// By profile and plugin.
    gated: BTreeMap<(usize, usize), BTreeSet<Ticket>>,
}

impl Lines {
    /// Enters a pod in the lines for its place, or takes it out of them.
    fn set(&mut self, ticket: Ticket, entry: &Entry, present: bool) {
        fn set<T: Ord>(line: &mut BTreeSet<T>, item: T, present: bool) {
            if present {
                line.insert(item)
            } else {
                line.remove(&item)
            };
        }
        let ranked = (entry.rank.clone().queued_at(entry.first_queued, entry.last_queued), ticket);
        match &entry.place {
            Place::InFlight => {}
            Place::Gated(plugin) => {
                set(self.gated.entry((entry.profile, *plugin)).or_default(), ticket, present)
            }
            Place::Active if entry.attempts == 0 => set(&mut self.untried, ranked, present),
            Place::Active => set(&mut self.retrying, ranked, present),
            Place::Backoff { may_go_early } => {
                set(&mut self.backoff, (entry.backoff_until, ticket), present);
                set(&mut self.may_go_early, ranked, present && *may_go_early);
            }
            Place::Parked { until, waits, .. } => {
                set(&mut self.parked, (*until, ticket), present);
                for (wait, likeness) in waits {
                    let waiters = self.parked_for.entry(*wait).or_default();
                    if present {
                        waiters.insert(ticket, *likeness)
                    } else {
                        waiters.remove(ticket, *likeness)
                    }
                }
            }
        }
    }
}

pub(crate) struct Queue {
    backoff: Backoff,
    entries: HashMap<Ticket, Entry>,
    tickets: HashMap<Uid, Ticket>,
    next_ticket: Ticket,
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
            tickets: HashMap::default(),
            next_ticket: 0,
            lines: Lines::default(),
            failed_retries_in_a_row: 0,
            last_pop_was_retry: false,
            arrivals: BTreeMap::new(),
        }
    }

    pub(crate) fn get(&self, uid: &Uid) -> Option<&Entry> {
        self.entries.get(self.tickets.get(uid)?)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub(crate) fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.tickets.keys()
    }

    /// Adds a pod, or takes in its new version. A parked pod wakes if a plugin could see the difference.
    pub(crate) fn apply(
        &mut self,
        pod: Arc<Pod>,
        profile: usize,
        rank: Rank,
        gate: Option<usize>,
        now: Moment,
    ) {
        let Some((ticket, mut entry)) = self.take(&pod.uid) else {
            let place = gate.map_or(Place::Active, Place::Gated);
            let entry = Entry {
                pod,
                profile,
                attempts: 0,
                first_queued: now,
                last_queued: now,
                rank,
                backoff_until: now,
                place,
            };
            return self.put_last(entry, "UnschedulablePodAdd");
        };
        let changed = !entry.pod.schedules_like(&pod);
        (entry.pod, entry.rank) = (pod, rank);
        let moved = match entry.place {
            Place::InFlight => None,
            Place::Gated(plugin) if gate == Some(plugin) => None,
            _ if gate.is_some() => gate.map(Place::Gated),
            Place::Gated(_) => {
                entry.first_queued = now;
                Some(entry.woken(now))
            }
            Place::Parked { .. } if changed => Some(entry.woken(now)),
            _ => None,
        };
        match moved {
            Some(place) => self.put(ticket, Entry { place, ..entry }, Some("UnschedulablePodUpdate")),
            None => self.put(ticket, entry, None),
        }
    }

    pub(crate) fn remove(&mut self, uid: &Uid) -> Option<Entry> {
        self.take(uid).map(|(_, entry)| entry)
    }

    /// The next pod to try. It stays in flight until it is parked, backed off or removed.
    pub(crate) fn pop(&mut self) -> Option<&Entry> {
        let (untried, retrying) = (self.lines.untried.first(), self.lines.retrying.first());
        let untried_are_owed = self.failed_retries_in_a_row >= HOPELESS_STREAK && self.last_pop_was_retry;
        let (_, ticket) = match (untried, retrying) {
            (Some(untried), Some(_)) if untried_are_owed => untried,
            (Some(untried), Some(retrying)) => untried.min(retrying),
            (untried, retrying) => untried.or(retrying).or(self.lines.may_go_early.first())?,
        };
        let ticket = *ticket;
        if retrying.is_none() {
            self.failed_retries_in_a_row = 0;
        }
        self.last_pop_was_retry = self.entries.get(&ticket)?.attempts > 0;
        self.launch(ticket)
    }

    /// Takes a pod out of turn, as if it had been popped. Only one that `is_claimable` may be.
    pub(crate) fn claim(&mut self, uid: &Uid) {
        if let Some(ticket) = self.tickets.get(uid) {
            self.launch(*ticket);
        }
    }

    fn launch(&mut self, ticket: Ticket) -> Option<&Entry> {
        let entry = self.entries.get_mut(&ticket)?;
        self.lines.set(ticket, entry, false);
        entry.attempts = entry.attempts.saturating_add(1);
        entry.place = Place::InFlight;
        Some(entry)
    }

    /// Returns a pod that was taken but not needed, at no cost to it.
    pub(crate) fn give_back(&mut self, uid: &Uid, rank: Rank) {
        if let Some((ticket, entry)) = self.take(uid) {
            let attempts = entry.attempts.saturating_sub(1);
            self.put(ticket, Entry { rank, attempts, place: Place::Active, ..entry }, None);
        }
    }

    /// Gives a pod a new rank, and wakes it if it is parked.
    pub(crate) fn activate(&mut self, uid: &Uid, rank: Rank, now: Moment) {
        let Some((ticket, entry)) = self.take(uid) else { return };
        let mut entry = Entry { rank, ..entry };
        let is_asleep = matches!(entry.place, Place::Parked { .. } | Place::Backoff { may_go_early: true });
        if is_asleep {
            entry.place = if entry.rank.is_urgent() { Place::Active } else { entry.woken(now) };
        }
        self.put(ticket, entry, is_asleep.then_some("ForceActivate"));
    }

    pub(crate) fn rerank(&mut self, rank_of: impl Fn(usize, &Pod) -> Rank) {
        for (ticket, entry) in &mut self.entries {
            let rank = rank_of(entry.profile, &entry.pod);
            if rank != entry.rank {
                self.lines.set(*ticket, entry, false);
                entry.rank = rank;
                self.lines.set(*ticket, entry, true);
            }
        }
    }

    /// Sets a refused pod aside until one of `waits` is met.
    pub(crate) fn park(
        &mut self,
        uid: &Uid,
        rank: Rank,
        Parking { waits, patience, pace }: Parking,
        now: Moment,
    ) {
        let until = now + patience.unwrap_or(LONGEST_PARKED).min(LONGEST_PARKED);
        self.requeue(uid, rank, Place::Parked { until, waits, pace }, now);
    }

    /// Tries a pod again after its back-off, whether or not anything changes.
    pub(crate) fn back_off(&mut self, uid: &Uid, rank: Rank, now: Moment) {
        self.requeue(uid, rank, Place::Backoff { may_go_early: false }, now);
    }

    fn requeue(&mut self, uid: &Uid, rank: Rank, place: Place, now: Moment) {
        let Some((_, entry)) = self.take(uid) else { return };
        if entry.attempts > 1 {
            self.failed_retries_in_a_row = self.failed_retries_in_a_row.saturating_add(1);
        }
        let backoff_until = now + self.backoff.after(entry.attempts);
        self.put_last(
            Entry { rank, place, backoff_until, last_queued: now, ..entry },
            "ScheduleAttemptFailure",
        );
    }

    /// Wakes the pods that wait for such a change and that it may help. Others cost nothing, and neither
    /// do those that an answer about a like pod covers.
    pub(crate) fn wake(
        &mut self,
        kinds: Changes,
        now: Moment,
        mut prospect: impl FnMut(Wait, &Entry) -> Prospect,
    ) {
        let mut woken = Vec::new();
        for (wait, waiters) in self.lines.parked_for.iter().filter(|(wait, _)| wait.on.intersects(kinds)) {
            let ask =
                |ticket| self.entries.get(&ticket).map_or(Prospect::NoNews, |entry| prospect(*wait, entry));
            waiters.pick(ask, &mut woken);
        }
        woken.into_iter().for_each(|ticket| self.unpark(ticket, now, kinds.event_name()));
    }

    pub(crate) fn fire_timers(&mut self, now: Moment) {
        while let Some((_, ticket)) = self.lines.parked.first().copied().filter(|(due, _)| *due <= now) {
            self.unpark(ticket, now, "UnschedulableTimeout");
        }
        while let Some((_, ticket)) = self.lines.backoff.first().copied().filter(|(due, _)| *due <= now) {
            self.relocate(ticket, "BackoffComplete", |_| Some(Place::Active));
        }
    }

    pub(crate) fn next_timer(&self) -> Option<Moment> {
        self.lines.parked.first().into_iter().chain(self.lines.backoff.first()).map(|(due, _)| *due).min()
    }

    pub(crate) fn lengths(&self) -> Lengths {
        let lines = &self.lines;
        Lengths {
            active: lines.untried.len() + lines.retrying.len(),
            backoff: lines.backoff.len(),
            parked: lines.parked.len(),
            gated: lines.gated.values().map(BTreeSet::len).sum(),
        }
    }

    /// How many pods each plugin has refused or gated, by profile and plugin. A pair may come more than once.
    pub(crate) fn refusal_counts(&self) -> impl Iterator<Item = ((usize, usize), usize)> {
        let parked = self.lines.parked_for.iter();
        let parked = parked.filter_map(|(wait, waiters)| Some(((wait.profile, wait.plugin?), waiters.len())));
        parked.chain(self.lines.gated.iter().map(|(plugin, pods)| (*plugin, pods.len())))
    }

    pub(crate) fn take_arrivals(&mut self) -> BTreeMap<(&'static str, &'static str), u64> {
        std::mem::take(&mut self.arrivals)
    }

    fn unpark(&mut self, ticket: Ticket, now: Moment, cause: &'static str) {
        self.relocate(ticket, cause, |entry| {
            matches!(entry.place, Place::Parked { .. }).then(|| entry.woken(now))
        });
    }

    fn relocate(&mut self, ticket: Ticket, cause: &'static str, to: impl FnOnce(&Entry) -> Option<Place>) {
        let Some(entry) = self.entries.get_mut(&ticket) else { return };
        let Some(place) = to(entry) else { return };
        self.lines.set(ticket, entry, false);
        entry.place = place;
        self.lines.set(ticket, entry, true);
        *self.arrivals.entry((entry.place.metric_name(), cause)).or_default() += 1;
    }

    fn take(&mut self, uid: &Uid) -> Option<(Ticket, Entry)> {
        let ticket = self.tickets.remove(uid)?;
        let entry = self.entries.remove(&ticket)?;
        self.lines.set(ticket, &entry, false);
        Some((ticket, entry))
    }

    fn put_last(&mut self, entry: Entry, cause: &'static str) {
        self.next_ticket += 1;
        self.put(self.next_ticket, entry, Some(cause));
    }

    fn put(&mut self, ticket: Ticket, entry: Entry, cause: Option<&'static str>) {
        if let Some(cause) = cause {
            *self.arrivals.entry((entry.place.metric_name(), cause)).or_default() += 1;
        }
        self.lines.set(ticket, &entry, true);
        self.tickets.insert(entry.pod.uid.clone(), ticket);
        self.entries.insert(ticket, entry);
    }
}

impl Entry {
    /// The plugins that it is parked for.
    pub(crate) fn refusers(&self) -> impl Iterator<Item = usize> + Clone {
        let waits = if let Place::Parked { waits, .. } = &self.place { waits.as_slice() } else { &[] };
        waits.iter().filter_map(|(wait, _)| wait.plugin)
    }

    pub(crate) fn is_serving_back_off(&self) -> bool {
        matches!(self.place, Place::Backoff { may_go_early: false })
    }

    pub(crate) fn is_claimable(&self) -> bool {
        !matches!(self.place, Place::Gated(_) | Place::InFlight) && !self.is_serving_back_off()
    }

    fn woken(&self, now: Moment) -> Place {
        match self.place {
            _ if self.backoff_until <= now => Place::Active,
            Place::Parked { pace: Pace::AtOnce, .. } => Place::Active,
            _ => Place::Backoff { may_go_early: true },
        }
    }
}

impl Place {
    fn metric_name(&self) -> &'static str {
        match self {
            Self::Active | Self::InFlight => "active",
            Self::Backoff { .. } => "backoff",
            Self::Parked { .. } | Self::Gated(_) => "unschedulable",
        }
    }
}
