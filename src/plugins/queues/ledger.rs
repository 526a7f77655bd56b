//! Which queue each pod is in, and the sums for each queue. No change to a pod costs more as pods grow in number.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::amounts::Amounts;
use super::chores::Chores;
use super::objects::Object;
use super::order::Order;
use super::sleepers::Sleepers;
use super::tree::{ROOT, Tree};
use super::work::{Member, Place, Work, WorkId, queue_named_by, requests_of};
use crate::{Listings, Peers, Pod, Symbol, Uid};

/// One queue's work.
#[derive(Default)]
pub(super) struct Lines {
    /// That which is eligible.
    pub waiting: BTreeSet<(Place, WorkId)>,
    /// That which takes room.
    pub running: BTreeSet<(Place, WorkId)>,
    pub sleepers: Sleepers,
}

/// What has to be worked out again before it is next used.
#[derive(Default)]
pub(super) struct Stale {
    pub tree: bool,
    pub nodes: bool,
    pub shares: bool,
    /// Pods whose devices have to be counted.
    pub sizes: BTreeSet<Uid>,
    pub eligibility: HashSet<WorkId>,
    /// The queues whose usage or waiting work has changed.
    pub queues: BTreeSet<usize>,
    /// Pods whose queue has changed.
    pub moved: BTreeSet<Uid>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(super) profiles: HashSet<Symbol>,
    pub(super) reclaims: bool,
    /// In seconds.
    pub(super) half_life: f64,
    /// By the resource of a device class: the extended resource that it also counts as.
    pub(super) counted_as: BTreeMap<Symbol, Symbol>,
    pub(super) peers: Rc<Peers>,
    pub(super) listings: Listings,
    /// There, a kind that the user may not read counts as absent.
    pub(super) is_simulated: bool,

    pub(super) objects: BTreeMap<Symbol, Object>,
    /// The queue that each namespace's annotation names.
    pub(super) namespaces: HashMap<Symbol, (Uid, Symbol)>,
    pub(super) members: HashMap<Uid, Member>,
    /// Every gang, and the lone pods that name a queue.
    pub(super) works: HashMap<WorkId, Work>,
    pub(super) tree: Tree,
    /// Parallel to the tree's queues.
    pub(super) lines: Vec<Lines>,
    pub(super) order: Order,
    pub(super) stale: Stale,
    /// The pods with a claim that is not known yet.
    pub(super) unsized_pods: BTreeSet<Uid>,
    /// Whether some queue was over its share when the shares were computed, or may have become so.
    pub(super) may_have_borrowers: bool,
    /// The unused `minResources` of admitted groups, by queue.
    pub(super) promised: HashMap<usize, Amounts>,
    pub(super) chores: Chores,
    arrivals: u64,
}

impl Ledger {
    /// `own` is the queue that the pods name, and `of_group` the one that their group does.
    fn queue_for(
        &self,
        namespace: &Symbol,
        of_group: Option<&Symbol>,
        own: impl FnOnce() -> Option<Symbol>,
    ) -> Option<Symbol> {
        if self.objects.is_empty() {
            return of_group.filter(|_| !self.peers.settings.get().ignores_volcano_policies).cloned();
        }
        let of_namespace = || self.namespaces.get(namespace).map(|(_, queue)| queue.clone());
        let default = || Some(Symbol::new("default")).filter(|name| self.objects.contains_key(name));
        self.tree
            .quotas
            .get(namespace)
            .or(of_group)
            .cloned()
            .or_else(own)
            .or_else(of_namespace)
            .or_else(default)
    }

    pub(super) fn work_of(&self, pod: &Uid) -> Option<(&Member, &Work)> {
        let member = self.members.get(pod)?;
        Some((member, self.works.get(member.work.as_ref()?)?))
    }

    /// Adds the work to its queue's sums and lines, or takes it out.
    fn post(tree: &mut Tree, lines: &mut [Lines], id: &WorkId, work: &Work, sign: i128) {
        let Some(queue) = work.queue else {
            return [&work.usage.used, &work.usage.leaving]
                .into_iter()
                .for_each(|it| tree.unqueued.add(it, sign));
        };
        tree.along(queue, |level| {
            level.usage.add(&work.usage, sign);
            work.add_demand_to(&mut level.usage.waiting, sign);
        });
        let (Lines { waiting, running, .. }, Some(place)) = (&mut lines[queue], work.place) else { return };
        let takes_room = work.started > 0 || work.usage.leaving.positive().next().is_some();
        for (line, is_in) in [(waiting, work.is_eligible && !work.waiting.is_empty()), (running, takes_room)]
        {
            _ = is_in
                && if sign > 0 {
                    line.insert((place, id.clone()))
                } else {
                    line.remove(&(place, id.clone()))
                };
        }
    }

    /// The one way to change a work.
    pub(super) fn edit_work(&mut self, id: &WorkId, edit: impl FnOnce(&mut Work)) {
        let work = self.works.entry(id.clone()).or_default();
        let before = work.queue;
        Self::post(&mut self.tree, &mut self.lines, id, work, -1);
        edit(work);
        Self::post(&mut self.tree, &mut self.lines, id, work, 1);
        self.stale.queues.extend(before.into_iter().chain(work.queue));
        self.order.unranked.extend(work.queue);
        let is_gone = work.members.is_empty() && work.terms.is_none();
        if let Some(queue) = before.filter(|_| before != work.queue || work.members.is_empty()) {
            self.lines[queue].sleepers.remove(id);
        }
        if is_gone {
            self.works.remove(id);
            self.stale.eligibility.remove(id);
        }
    }

    /// For when its members or its terms have changed.
    pub(super) fn assign(&mut self, id: &WorkId, namespace: &Symbol) {
        let Some(work) = self.works.get(id) else { return };
        let of_group = work.terms.as_ref().and_then(|terms| terms.queue.as_ref());
        let name = self.queue_for(namespace, of_group, || work.named.values().next().cloned());
        if name != work.queue_name {
            self.stale.moved.extend(
                work.waiting.values().filter(|_| work.members.len() > 1 || work.terms.is_some()).cloned(),
            );
            let queue = name.as_ref().and_then(|name| self.tree.find(name));
            self.edit_work(id, |work| (work.queue_name, work.queue) = (name, queue));
        }
        if self.works.get(id).is_some_and(|work| work.queue.is_some()) {
            self.stale.eligibility.insert(id.clone());
        }
        self.stale.shares = true;
    }

    /// Counts the member, or takes it out of the counts.
    fn enter(&mut self, member: &Member, is_in: bool) {
        let pod = &member.pod;
        let names_a_queue =
            || self.queue_for(&pod.namespace, None, || queue_named_by(pod).map(Symbol::new)).is_some();
        let is_work = |id: &&WorkId| {
            self.works.contains_key(id) || (is_in && (matches!(id, WorkId::Gang(_)) || names_a_queue()))
        };
        match member.work.as_ref().filter(is_work) {
            Some(id) => {
                self.edit_work(id, |work| if is_in { work.join(member) } else { work.leave(member) });
                self.assign(id, &pod.namespace);
            }
            None => self
                .tree
                .unqueued
                .add(&member.size, i128::from(member.is_placed) * if is_in { 1 } else { -1 }),
        }
        self.stale.shares |= member.work.is_some() || member.is_placed;
    }

    pub(super) fn set_pod(&mut self, pod: &Arc<Pod>, work: Option<WorkId>) {
        if let Some(known) =
            self.members.get_mut(&pod.uid).filter(|it| it.work == work && counts_alike(&it.pod, pod))
        {
            known.pod = Arc::clone(pod);
            return;
        }
        let old = self.remove_pod(&pod.uid);
        self.arrivals += 1;
        let (is_placed, is_nominated, is_evicting, arrival) =
            old.as_ref().map_or((false, false, false, self.arrivals), |it| {
                (it.is_placed, it.is_nominated, it.is_evicting, it.arrival)
            });
        let size =
            old.filter(|old| old.pod.spec == pod.spec).map_or_else(|| requests_of(pod), |old| old.size);
        let member =
            Member { pod: Arc::clone(pod), work, arrival, size, is_placed, is_nominated, is_evicting };
        self.stale.sizes.extend((!pod.spec.resource_claims.is_empty()).then(|| pod.uid.clone()));
        self.enter(&member, true);
        self.members.insert(pod.uid.clone(), member);
    }

    pub(super) fn remove_pod(&mut self, pod: &Uid) -> Option<Member> {
        let member = self.members.remove(pod)?;
        self.enter(&member, false);
        [&mut self.stale.sizes, &mut self.stale.moved, &mut self.unsized_pods]
            .into_iter()
            .for_each(|pods| _ = pods.remove(pod));
        Some(member)
    }

    /// For what the planner may be only trying. The shares stay as they are.
    pub(super) fn edit_member(&mut self, pod: &Uid, edit: impl FnOnce(&mut Member)) {
        let Some((uid, mut member)) = self.members.remove_entry(pod) else { return };
        match member.work.clone().filter(|id| self.works.contains_key(id)) {
            Some(id) => self.edit_work(&id, |work| {
                work.count(&member, -1);
                edit(&mut member);
                work.count(&member, 1);
            }),
            None => {
                self.tree.unqueued.add(&member.size, -i128::from(member.is_placed));
                edit(&mut member);
                self.tree.unqueued.add(&member.size, member.is_placed.into());
            }
        }
        self.members.insert(uid, member);
    }

    /// Starts afresh from the objects. This takes time for every pod, but queues are seldom edited.
    pub(super) fn rebuild(&mut self) {
        let old = std::mem::replace(&mut self.tree, Tree::new(&self.objects));
        for queue in &mut self.tree.queues {
            queue.past_use =
                old.find(&queue.name).map(|known| old.queues[known].past_use).unwrap_or_default();
        }
        self.lines = self.tree.queues.iter().map(|_| Lines::default()).collect();
        self.order.reset();
        self.chores.was_rebuilt = true;
        self.stale = Stale {
            nodes: true,
            shares: true,
            sizes: std::mem::take(&mut self.stale.sizes),
            ..Stale::default()
        };
        self.stale.queues.extend(ROOT..self.lines.len());
        let (works, members) = (std::mem::take(&mut self.works), std::mem::take(&mut self.members));
        for (id, terms) in works.into_iter().filter_map(|(id, work)| Some((id, work.terms?))) {
            self.edit_work(&id, |work| work.terms = Some(terms));
            if let WorkId::Gang(gang) = &id {
                self.assign(&id, &gang.namespace);
            }
        }
        for member in members.values() {
            self.enter(member, true);
            let is_pending = member.work.is_some() && member.pod.node_name.is_none() && !member.is_placed;
            self.stale.moved.extend(is_pending.then(|| member.pod.uid.clone()));
        }
        self.members = members;
    }
}

fn counts_alike(old: &Pod, new: &Pod) -> bool {
    (&old.spec, &old.labels, &old.annotations, &old.claim_statuses)
        == (&new.spec, &new.labels, &new.annotations, &new.claim_statuses)
        && (old.terminating, old.node_name.is_some()) == (new.terminating, new.node_name.is_some())
}
