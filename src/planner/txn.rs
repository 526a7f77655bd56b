//! A transaction: changes to the cache and to the plugins' caches that are undone unless they are kept.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::place::Placement;
use super::{Failure, Plan, Planner, QueuedPod, Status};
use crate::cache::{NodeSet, Nomination};
use crate::framework::{Candidates, CycleState};
use crate::model::{Change, Node, NodeId, Object, Pod, Uid};

/// For all the searches of one decision. A step is about a look at one pod, so these take about a second.
pub(super) const BUDGET: i64 = 5_000_000;

/// A node that is taken for a pod, with what the plugins have booked there.
pub(crate) struct Reservation {
    pub queued: QueuedPod,
    pub node: Arc<Node>,
    pub state: CycleState,
    /// The permit plugins that make the pod wait, and for how long.
    pub waits: Vec<(&'static str, Duration)>,
    /// Unschedulable pods hear of it only when the plan is applied. Otherwise two that fail at reserve
    /// would wake each other without end.
    pub change: Option<Change>,
}

pub(super) enum Undo {
    Remove(Uid),
    Add(Arc<Pod>, NodeId),
    Restore(Arc<Node>),
    Spare(Arc<Pod>),
    Nominate(Nomination),
    Unreserve(Box<Reservation>),
    /// For a nominated pod, which takes no room.
    Unbook(Box<Reservation>),
    /// Ends [`Txn::count_on_releases`].
    StopMakingRoom,
    /// Only a record, which goes with the changes before it.
    Forget(Placement),
}

/// A state to which a transaction can return.
#[derive(Clone, Copy)]
pub(super) struct Savepoint(usize);

/// It reads as the planner does. Dropping it rolls back.
pub(super) struct Txn<'a> {
    planner: &'a mut Planner,
    /// Its first entry in the undo log.
    start: usize,
}

impl Planner {
    pub(super) fn begin(&mut self) -> Txn<'_> {
        (self.steps_left, self.overbooked) = (self.budget, NodeSet::default());
        self.profiles.iter().for_each(|profile| profile.steps_spent.set(0));
        self.plugin_steps = 0;
        self.cache.trim();
        Txn { start: self.undo_log.len(), planner: self }
    }

    /// Has the plugins give back what they booked. The pod still takes room.
    pub(crate) fn unreserve(&self, Reservation { queued, node, state, .. }: &mut Reservation) {
        let mut started = self.now();
        self.run(queued.profile, &queued.pod, started).unreserve(state, node);
        self.cache.tell(|it| it.reserved(&queued.pod, false));
        self.time_stage(queued.profile, "Unreserve", Status::Success, &mut started);
    }
}

impl Txn<'_> {
    /// A transaction within this one.
    pub(super) fn nested(&mut self) -> Txn<'_> {
        Txn { start: self.undo_log.len(), planner: self.planner }
    }

    /// Ends a nested transaction, and leaves its changes to the one around it.
    pub(super) fn keep(mut self) {
        self.start = self.undo_log.len();
    }

    /// Keeps the reservations, which are to be bound, and leaves the nominations that were taken gone.
    pub(super) fn into_plan(self, mut plan: Plan) -> Plan {
        for undo in self.planner.undo_log.split_off(self.start) {
            match undo {
                Undo::Unreserve(reservation) => plan.binds.push(reservation),
                Undo::Nominate(nomination) => plan.earlier_nominations.push(nomination),
                other => self.planner.undo_log.push(other),
            }
        }
        plan
    }

    pub(super) fn savepoint(&self) -> Savepoint {
        Savepoint(self.undo_log.len())
    }

    pub(super) fn note(&mut self, placement: Placement) {
        self.planner.undo_log.push(Undo::Forget(placement));
    }

    pub(super) fn placed_since(&self, Savepoint(start): Savepoint) -> impl Iterator<Item = &Placement> {
        self.undo_log[start..]
            .iter()
            .filter_map(|undo| if let Undo::Forget(it) = undo { Some(it) } else { None })
    }

    pub(super) fn removed_since(
        &self,
        Savepoint(start): Savepoint,
    ) -> impl Iterator<Item = (&Arc<Pod>, NodeId)> {
        self.undo_log[start..]
            .iter()
            .filter_map(|undo| if let Undo::Add(pod, node) = undo { Some((pod, *node)) } else { None })
    }

    /// Those that were not leaving already.
    pub(super) fn evicted_since(&self, Savepoint(start): Savepoint) -> impl Iterator<Item = &Uid> {
        self.undo_log[start..]
            .iter()
            .filter_map(|undo| if let Undo::Spare(pod) = undo { Some(&pod.uid) } else { None })
    }

    /// Starts a search with so many steps.
    pub(super) fn grant(&mut self, steps: i64) {
        self.spend(0);
        self.planner.steps_left = steps;
    }

    pub(super) fn spend(&mut self, steps: usize) {
        let so_far: usize = self.profiles.iter().map(|profile| profile.steps_spent.get()).sum();
        let by_plugins = so_far - std::mem::replace(&mut self.planner.plugin_steps, so_far);
        self.planner.steps_left -= (steps + by_plugins) as i64;
    }

    /// Meanwhile other holds go by [`Nomination::outranks_hold`].
    pub(super) fn planning_a_hold<T>(&mut self, plan: impl FnOnce(&mut Self) -> T) -> T {
        self.planner.is_planning_a_hold = true;
        let planned = plan(self);
        self.planner.is_planning_a_hold = false;
        planned
    }

    /// From here on, what departed pods have yet to give back counts as free.
    pub(super) fn count_on_releases(&mut self) {
        if !std::mem::replace(&mut self.planner.is_making_room, true) {
            self.cache.tell(|it| it.making_room(true));
            self.planner.undo_log.push(Undo::StopMakingRoom);
        }
    }

    /// Has a pod take room on a node. No plugin books anything for it.
    pub(super) fn add(&mut self, pod: &Arc<Pod>, node: NodeId) {
        self.remove(&pod.uid);
        self.planner.cache.place(Arc::clone(pod), node);
        self.planner.undo_log.push(Undo::Remove(pod.uid.clone()));
    }

    pub(super) fn remove(&mut self, uid: &Uid) {
        if let Some(placed) = self.snapshot().placed(uid).cloned() {
            self.planner.cache.unplace(uid);
            self.cache.tell(|it| it.lifted(&placed.pod, true));
            self.planner.undo_log.push(Undo::Add(placed.pod, placed.node));
        }
    }

    /// Removes a pod, and counts it against its disruption budgets and its gang's quorum.
    pub(super) fn evict(&mut self, pod: &Arc<Pod>) {
        self.remove(&pod.uid);
        if !self.snapshot().is_evicting(pod) {
            let now = self.now();
            self.planner.cache.set_evicting(pod, true, now);
            self.planner.undo_log.push(Undo::Spare(Arc::clone(pod)));
        }
    }

    pub(super) fn replace_node(&mut self, old: &Arc<Node>, new: Node) {
        self.planner.cache.apply(Object::Node(Arc::new(new)));
        self.planner.undo_log.push(Undo::Restore(Arc::clone(old)));
    }

    pub(super) fn take_nomination(&mut self, uid: &Uid) -> Option<Nomination> {
        let nomination = self.planner.cache.nominations().take(uid)?;
        self.planner.undo_log.push(Undo::Nominate(nomination.clone()));
        Some(nomination)
    }

    /// Has the plugins book what a nominated pod will need on its node, such as disk space and an IP.
    pub(super) fn book(&mut self, queued: QueuedPod, id: NodeId) {
        let (mut state, mut only) = (CycleState::default(), Candidates::new([id].into_iter().collect()));
        let is_ready = self.cycle(&queued).pre_filter(&mut state, &mut only).is_ok();
        let Some(node) = self.snapshot().shared_node(id).filter(|_| is_ready).cloned() else { return };
        let mut txn = self.nested();
        txn.add(&queued.pod, id);
        if txn.cycle(&queued).reserve(&mut state, &node).is_err() {
            txn.planner.overbooked.insert(id);
        }
        drop(txn);
        let reservation = Reservation { queued, node, state, waits: Vec::new(), change: None };
        self.planner.undo_log.push(Undo::Unbook(Box::new(reservation)));
    }

    /// Places the pod, and runs the reserve stage and if asked the permit stage. A failure leaves no trace.
    pub(super) fn reserve(
        &mut self,
        queued: QueuedPod,
        id: NodeId,
        state: CycleState,
        asks_permit: bool,
    ) -> Result<(), Failure> {
        let node = self.snapshot().shared_node(id).cloned();
        let node =
            node.ok_or_else(|| Failure::error("a plugin chose a node that does not exist".to_owned()))?;
        let txn = self.nested();
        let change = txn.planner.cache.place(Arc::clone(&queued.pod), id);
        txn.cache.tell(|it| it.reserved(&queued.pod, true));
        let mut reservation = Box::new(Reservation { queued, node, state, waits: Vec::new(), change });

        let (Reservation { queued, node, state, waits, .. }, mut started) = (&mut *reservation, txn.now());
        let run = txn.run(queued.profile, &queued.pod, started);
        let mut outcome = run.reserve(state, node);
        txn.time_stage(queued.profile, "Reserve", Status::of(&outcome), &mut started);
        if asks_permit && outcome.is_ok() {
            outcome = run.permit(state, node).map(|asked| *waits = asked);
            let status = if waits.is_empty() { Status::of(&outcome) } else { Status::Wait };
            txn.time_stage(queued.profile, "Permit", status, &mut started);
        }
        txn.planner.undo_log.push(Undo::Unreserve(reservation));
        outcome.map(|()| txn.keep()).map_err(Failure::from)
    }
}

impl Deref for Txn<'_> {
    type Target = Planner;

    fn deref(&self) -> &Planner {
        self.planner
    }
}

impl Drop for Txn<'_> {
    fn drop(&mut self) {
        self.roll_back(Savepoint(self.start));
    }
}

impl Txn<'_> {
    pub(super) fn roll_back(&mut self, Savepoint(length): Savepoint) {
        let planner = &mut *self.planner;
        while planner.undo_log.len() > length
            && let Some(undo) = planner.undo_log.pop()
        {
            match undo {
                Undo::Remove(uid) => drop(planner.cache.unplace(&uid)),
                Undo::Add(pod, node) => {
                    planner.cache.tell(|it| it.lifted(&pod, false));
                    planner.cache.place(pod, node);
                }
                Undo::StopMakingRoom => {
                    planner.is_making_room = false;
                    planner.cache.tell(|it| it.making_room(false));
                }
                Undo::Restore(node) => drop(planner.cache.apply(Object::Node(node))),
                Undo::Spare(pod) => planner.cache.set_evicting(&pod, false, planner.clock.now()),
                Undo::Nominate(nomination) => planner.cache.nominations().insert(nomination),
                Undo::Forget(_) => {}
                Undo::Unbook(mut it) => planner.cycle(&it.queued).unreserve(&mut it.state, &it.node),
                Undo::Unreserve(mut reservation) => {
                    planner.unreserve(&mut reservation);
                    planner.cache.unplace(&reservation.queued.pod.uid);
                }
            }
        }
    }
}
