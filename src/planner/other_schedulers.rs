//! Other schedulers' pending pods, and the room that they may be about to take.
//!
//! A scheduler picks a node well before its Binding shows, and tells nobody. So while one of its pods is
//! *active*, berth leaves that pod room on every node where it fits.
//!
//! ```text
//!              refused, or no progress for 15 s
//!   ─▶ active ─────────────────────────────────▶ dormant
//!         ▲   room appears where it fits, or its    │
//!         └── scheduler takes up a dormant pod ─────┘
//! ```

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::cache::{NodeSet, Snapshot};
use crate::model::{CORDON, Change, Changes, Moment, NodeId, PODS, Pod, PodSpec, Shared, Symbol, Uid};

/// What a pod that yields is told. It has no counts, whose changes would each cost an Event. Another berth reads it too.
pub(crate) const YIELDING: &str = "the pod fits only where another scheduler may be about to place its own, and waits until that has bound or refused them";

/// Longer than kube-scheduler's longest back-off.
const PATIENCE: Duration = Duration::from_secs(15);
/// A pod that has been refused already when berth first sees it is most likely not being tried.
const PATIENCE_IF_REFUSED: Duration = Duration::from_secs(2);
const BETWEEN_EXPIRIES: Duration = Duration::from_secs(1);

/// A scheduler that never runs out of pods would starve berth's. So a pod stops yielding after this long,
/// once only pods that came after it are in its way.
const YIELD_TO_NEWCOMERS_FOR: Duration = Duration::from_secs(30);
/// It also stops after this long, or when it has lost the room this many times.
const LONGEST_YIELD: Duration = Duration::from_secs(300);
const MOST_ROUNDS: u32 = 10;
/// A pod that has not yielded for this long had found no room at all, and starts another round.
const BETWEEN_ROUNDS: Duration = Duration::from_secs(10);
/// Each pod that stops yielding may collide, so they go one at a time.
const BETWEEN_OVERDUE_PODS: Duration = Duration::from_secs(1);

struct Pending {
    pod: Arc<Pod>,
    /// `None` while it is dormant.
    active_since: Option<Moment>,
}

/// The pending pods that share a spec.
#[derive(Default)]
struct Template {
    active: i64,
    dormant: BTreeSet<Uid>,
    room_appeared: Option<Moment>,
}

#[derive(Default)]
struct Progress {
    active: BTreeSet<(Moment, Uid)>,
    /// When the scheduler last bound or refused pods, and since when the oldest of those had been active.
    recent: VecDeque<(Moment, Moment)>,
}

/// How long one of berth's pods has been yielding.
struct Yield {
    round_began: Moment,
    latest: Moment,
    rounds: u32,
}

#[derive(Default)]
pub(crate) struct OtherSchedulers {
    pods: HashMap<Uid, Pending>,
    templates: HashMap<Shared<PodSpec>, Template>,
    /// By scheduler name, while it has an active pod or has made progress lately.
    progress: HashMap<Symbol, Progress>,
    yields: HashMap<Uid, Yield>,
    next_expiry: Moment,
    next_overdue_pod: Moment,
    /// Set when a pod becomes active.
    pub has_news: bool,
}

/// Every resource that a pod takes from its node, itself included.
fn needs<'a>(spec: &'a PodSpec, snapshot: &'a Snapshot) -> impl Iterator<Item = (&'a Symbol, i64)> {
    spec.requests.iter().filter(|(name, _)| !snapshot.is_supplied(name)).chain([(&*PODS, 1)])
}

/// Only the rules that every scheduler keeps, so it errs towards more nodes.
fn allowed(spec: &PodSpec, nodes: NodeSet, snapshot: &Snapshot) -> NodeSet {
    let nodes = snapshot.wanted_by(nodes, spec).without(&snapshot.repelling(spec));
    if spec.tolerates(&CORDON) { nodes } else { nodes.without(snapshot.cordoned()) }
}

impl OtherSchedulers {
    pub(crate) fn are_idle(&self) -> bool {
        self.progress.values().all(|progress| progress.active.is_empty())
    }

    /// For every version of a pod that names another scheduler. `own_name` is berth's.
    pub(crate) fn see(&mut self, pod: &Arc<Pod>, own_name: &Symbol, now: Moment) {
        let earlier = self.remove(&pod.uid);
        let is_pending = pod.node_name.is_none() && !pod.spec.gated && !pod.terminating && !pod.is_finished();
        let Some(Pending { pod: old, active_since }) = earlier else {
            let shortened =
                pod.unscheduled.as_ref().is_some_and(|it| it.reason.as_str() != "SchedulingGated");
            let since = if shortened { now.minus(PATIENCE - PATIENCE_IF_REFUSED) } else { now };
            if is_pending {
                self.insert(Arc::clone(pod), Some(since));
            }
            return;
        };
        let refusal = pod.unscheduled.as_ref().filter(|_| pod.unscheduled != old.unscheduled);
        // Two berths would wait for each other, so the one whose name sorts first goes first.
        let yields_to_us = refusal.is_some_and(|it| it.message.contains(YIELDING));
        let goes_first = yields_to_us && pod.spec.scheduler_name < *own_name;
        if pod.node_name.is_some() || (refusal.is_some() && !yields_to_us) {
            self.note_progress(&pod.spec.scheduler_name, active_since.unwrap_or(now), now);
            if active_since.is_none() && (pod.node_name.is_some() || old.unscheduled.is_none()) {
                self.wake_all_of(&pod.spec.scheduler_name, now);
            }
        }
        // A refusal is written late. If room has appeared meanwhile, the pod may have a node by now.
        let room_appeared = self.templates.get(&old.spec).and_then(|template| template.room_appeared);
        let is_final = refusal.is_some() && (yields_to_us || room_appeared < active_since);
        let since = if goes_first { Some(now) } else { active_since.filter(|_| !is_final) };
        if is_pending {
            self.insert(Arc::clone(pod), since);
        }
        self.drop_template_if_unused(&old.spec);
    }

    /// For any pod that is gone or has been bound, berth's own too.
    pub(crate) fn forget(&mut self, uid: &Uid) {
        self.yields.remove(uid);
        if let Some(gone) = self.remove(uid) {
            self.drop_template_if_unused(&gone.pod.spec);
        }
    }

    fn insert(&mut self, pod: Arc<Pod>, active_since: Option<Moment>) {
        let template = self.templates.entry(pod.spec.clone()).or_default();
        match active_since {
            Some(since) => {
                let progress = self.progress.entry(pod.spec.scheduler_name.clone()).or_default();
                progress.active.insert((since, pod.uid.clone()));
                template.active += 1;
                self.has_news = true;
            }
            None => drop(template.dormant.insert(pod.uid.clone())),
        }
        self.pods.insert(pod.uid.clone(), Pending { pod, active_since });
    }

    fn remove(&mut self, uid: &Uid) -> Option<Pending> {
        let pending = self.pods.remove(uid)?;
        let template = self.templates.get_mut(&pending.pod.spec)?;
        match pending.active_since {
            Some(since) => {
                template.active -= 1;
                self.progress.get_mut(&pending.pod.spec.scheduler_name)?.active.remove(&(since, uid.clone()));
            }
            None => drop(template.dormant.remove(uid)),
        }
        Some(pending)
    }

    fn drop_template_if_unused(&mut self, spec: &Shared<PodSpec>) {
        if self.templates.get(spec).is_some_and(|it| it.active == 0 && it.dormant.is_empty()) {
            self.templates.remove(spec);
        }
    }

    fn set_active(&mut self, uid: &Uid, since: Option<Moment>) {
        if let Some(Pending { pod, .. }) = self.remove(uid) {
            self.insert(pod, since);
        }
    }

    fn note_progress(&mut self, scheduler: &Symbol, active_since: Moment, now: Moment) {
        let recent = &mut self.progress.entry(scheduler.clone()).or_default().recent;
        match recent.back_mut().filter(|(at, _)| now.since(*at) < BETWEEN_EXPIRIES) {
            Some((_, oldest)) => *oldest = active_since.min(*oldest),
            None => recent.push_back((now, active_since)),
        }
    }

    fn wake_all_of(&mut self, scheduler: &Symbol, now: Moment) {
        let templates = self.templates.iter().filter(|(spec, _)| spec.scheduler_name == *scheduler);
        let dormant: Vec<Uid> = templates.flat_map(|(_, template)| &template.dormant).cloned().collect();
        dormant.iter().for_each(|uid| self.set_active(uid, Some(now)));
    }

    /// A change may leave a node with more to offer than before.
    pub(crate) fn follow(&mut self, change: &Change, snapshot: &Snapshot, now: Moment) {
        let frees_room = change.kinds.intersects(Changes::ROOM_FREED | Changes::ANY_TO_A_NODE);
        let Some(&(node, _)) = change.node.as_ref().filter(|_| frees_room) else { return };
        let mut woken = Vec::new();
        for (spec, template) in &mut self.templates {
            if needs(spec, snapshot)
                .all(|(resource, amount)| amount <= snapshot.column(resource).free_on(node))
                && !allowed(spec, [node].into_iter().collect(), snapshot).is_empty()
            {
                template.room_appeared = Some(now);
                // A pod that was never so much as refused may name a scheduler that does not exist.
                let was_refused =
                    |uid: &&Uid| self.pods.get(*uid).is_some_and(|it| it.pod.unscheduled.is_some());
                woken.extend(template.dormant.iter().filter(was_refused).cloned());
            }
        }
        woken.iter().for_each(|uid| self.set_active(uid, Some(now)));
    }

    pub(crate) fn next_timer(&self) -> Option<Moment> {
        (!self.progress.is_empty()).then_some(self.next_expiry)
    }

    /// A pod stays active while its scheduler is still dealing with pods about as old, or older.
    pub(crate) fn fire_timers(&mut self, now: Moment) {
        if self.next_timer().is_none_or(|due| now < due) {
            return;
        }
        self.next_expiry = now + BETWEEN_EXPIRIES;
        let mut expired = Vec::new();
        for Progress { active, recent } in self.progress.values_mut() {
            recent.retain(|(at, _)| now.since(*at) < PATIENCE);
            let reached = recent.iter().fold(now, |reached, (_, oldest)| reached.min(*oldest));
            let passed_over = active.iter().take_while(|(since, _)| *since + PATIENCE <= reached);
            expired.extend(passed_over.map(|(_, uid)| uid.clone()));
        }
        expired.iter().for_each(|uid| self.set_active(uid, None));
        self.progress.retain(|_, progress| !progress.active.is_empty() || !progress.recent.is_empty());
    }

    /// The nodes of `among` where the active pods could leave too little for `pod`.
    pub(crate) fn contested(&self, pod: &Pod, among: &NodeSet, snapshot: &Snapshot) -> NodeSet {
        self.overfilled(pod, among, snapshot, |_, _| 0, 1)
    }

    /// The same for a pod that is on its way to `node`. Other schedulers see no such pod.
    pub(crate) fn is_contested(&self, pod: &Pod, node: NodeId, snapshot: &Snapshot) -> bool {
        let unseen = |node, resource: &Symbol| {
            let assumed = snapshot.pods_on(node).filter(|pod| pod.node_name.is_none());
            assumed.fold(0i64, |sum, pod| sum.saturating_add(pod.spec.takes(resource)))
        };
        !self.overfilled(pod, &[node].into_iter().collect(), snapshot, unseen, 0).is_empty()
    }

    /// `copies` of the pod have yet to be counted in the snapshot.
    fn overfilled(
        &self,
        pod: &Pod,
        among: &NodeSet,
        snapshot: &Snapshot,
        unseen: impl Fn(NodeId, &Symbol) -> i64,
        copies: i64,
    ) -> NodeSet {
        let mut overfilled = NodeSet::default();
        if self.are_idle() {
            return overfilled;
        }
        let own: Vec<_> =
            needs(&pod.spec, snapshot).map(|(name, amount)| (name, snapshot.column(name), amount)).collect();
        // By node, and then by resource of `own`.
        let mut taken = vec![0i64; among.width() * own.len()];
        for (spec, template) in self.templates.iter().filter(|(_, template)| template.active > 0) {
            let theirs: Vec<_> =
                needs(spec, snapshot).map(|(name, amount)| (name, snapshot.column(name), amount)).collect();
            let amounts: Vec<i64> = own.iter().map(|(name, ..)| spec.takes(name)).collect();
            let wants_a_port = spec
                .rules
                .host_ports
                .iter()
                .any(|port| pod.spec.rules.host_ports.iter().any(|it| it.clashes_with(port)));
            // There is no telling which devices its scheduler would pick.
            let wants_devices = snapshot.needs_devices(spec) && snapshot.needs_devices(&pod.spec);
            for node in allowed(spec, among.clone().without(&overfilled), snapshot).iter() {
                let count = theirs.iter().fold(template.active, |count, (name, column, amount)| {
                    count.min(column.free_on(node).saturating_add(unseen(node, name)) / amount)
                });
                let mut is_short = wants_a_port || wants_devices;
                let taken = &mut taken[node.index() * own.len()..];
                for (((_, column, wanted), each), taken) in own.iter().zip(&amounts).zip(taken) {
                    *taken = taken.saturating_add(each.saturating_mul(count));
                    is_short |= column.free_on(node).saturating_sub(*taken) < wanted * copies;
                }
                overfilled.extend((count > 0 && is_short).then_some(node));
            }
        }
        overfilled
    }

    /// Records that the pod has yielded, and returns for how long it has been doing so.
    pub(crate) fn note_yield(&mut self, pod: &Uid, now: Moment) -> Duration {
        let entry =
            self.yields.entry(pod.clone()).or_insert(Yield { round_began: now, latest: now, rounds: 1 });
        if now.since(std::mem::replace(&mut entry.latest, now)) > BETWEEN_ROUNDS {
            (entry.round_began, entry.rounds) = (now, entry.rounds + 1);
        }
        now.since(entry.round_began)
    }

    /// Whether the pod has yielded for so long that it takes contested room in this cycle.
    pub(crate) fn stop_yielding(&mut self, pod: &Uid, now: Moment) -> bool {
        let Some(Yield { round_began, latest, rounds }) = self.yields.get(pod) else { return false };
        let waited =
            if now.since(*latest) > BETWEEN_ROUNDS { Duration::ZERO } else { now.since(*round_began) };
        let mut oldest = self.progress.values().filter_map(|progress| progress.active.first());
        let is_overdue = *rounds >= MOST_ROUNDS
            || waited >= LONGEST_YIELD
            || (waited >= YIELD_TO_NEWCOMERS_FOR && oldest.all(|(since, _)| since > round_began));
        let stops = is_overdue && now >= self.next_overdue_pod;
        if stops {
            self.next_overdue_pod = now + BETWEEN_OVERDUE_PODS;
        }
        stops
    }
}
