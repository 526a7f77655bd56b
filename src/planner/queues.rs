//! What a pod's queue has to say before nodes are looked at.

use std::sync::Arc;

use super::place::{Batch, Goal, Memo, Placement};
use super::{Failure, Plan, Planner, QueuedPod, Room, Txn, Unit, Unschedulable};
use crate::framework::{QueueRefusal, Victims};
use crate::model::{Changes, Pod, Standing};

impl Planner {
    /// It may take time for every queue, so it is asked for only when something depends on it.
    pub(crate) fn standing(&self, pod: &Pod) -> Option<Standing> {
        self.caches.queueing()?.borrow_mut().standing(pod, self.snapshot(), self.now())
    }

    pub(super) fn queue_refusal(&self, queued: &QueuedPod) -> Option<(usize, QueueRefusal)> {
        let plugin = self.profiles[queued.profile].queue_plugin()?;
        let refusal =
            self.caches.queueing()?.borrow_mut().admit(&queued.pod, self.snapshot(), queued.started).err()?;
        Some((plugin, refusal))
    }

    /// Whether there may be any pod that this one could evict.
    pub(super) fn has_possible_victims(&self, pod: &Pod) -> bool {
        self.standing(pod).map_or_else(|| self.snapshot().has_pods_below(pod.priority()), |it| it.may_evict)
    }
}

impl Txn<'_> {
    /// The plan for a unit that its queue keeps waiting.
    pub(super) fn refuse_for_queue(&mut self, unit: &Unit) -> Option<Plan> {
        let (plugin, QueueRefusal { reason, needs_nodes, is_a_limit }) =
            self.queue_refusal(unit.members.first()?)?;
        let mut failure = Failure::unschedulable(reason.to_string(), vec![(Some(plugin), reason.retry_on)]);
        failure.waits_for_queue = !needs_nodes;
        let (mut plan, mut room) = (Plan::default(), None);
        if let Some(placements) = is_a_limit.then(|| self.get_under_the_limit(unit)).flatten() {
            self.evict_for(unit, placements, &mut plan);
            room = Some(Room::Evicting);
            // To its queue a nominated pod no longer waits, so the plugin will not wake it.
            failure.retry_on = Some(vec![(None, Changes::ROOM_FREED)]);
            failure.message += ". Pods are being evicted to make room.";
        }
        Some(Plan {
            unschedulable: Some(Unschedulable { failure, watcher: 0, room, was_cut_short: false }),
            ..plan
        })
    }

    /// Where the unit would go and who would have to leave, both for the limit and for the nodes.
    fn get_under_the_limit(&mut self, unit: &Unit) -> Option<Vec<Placement>> {
        let may_evict = |it: &QueuedPod| {
            !it.pod.spec.never_preempts
                && self.profiles[it.profile].preemptor().is_some()
                && !self.cycle(it).has_victims_reviewed()
        };
        let is_allowed = unit.members.iter().all(may_evict)
            && unit.gang.as_ref().is_none_or(|(gang, _)| !gang.never_preempts);
        let pod = &unit.members.first().filter(|it| is_allowed && self.has_possible_victims(&it.pod))?.pod;
        let uids = self.caches.queueing()?.borrow().victims_for_limit(pod)?;
        let pods: Vec<Arc<Pod>> =
            uids.iter().filter_map(|uid| Some(Arc::clone(&self.snapshot().placed(uid)?.pod))).collect();

        let (start, mut txn) = (self.savepoint(), self.nested());
        pods.iter().for_each(|victim| txn.evict(victim));
        let gangs =
            pods.iter().filter_map(|victim| txn.caches.gang_of(victim)).filter(|gang| !gang.missing.is_met());
        let gangs: Vec<_> = gangs.map(|gang| gang.id).collect();
        txn.count_on_releases();
        if unit.gang.is_some() {
            txn.arrange(unit, Goal::Evict).ok()?;
        } else {
            // A lone pod that needs victims on its node too fails here, and notes them.
            let everywhere = txn.snapshot().nodes().clone();
            drop(txn.place_one(
                &Batch::whole(unit, Goal::Evict, &everywhere),
                0,
                &everywhere,
                &mut Memo::default(),
            ));
        }
        let mut placements: Vec<_> = txn.placed_since(start).cloned().collect();
        let Victims { pods: on_its_node, gangs: whole, .. } = &mut placements.first_mut()?.victims;
        on_its_node.extend(pods);
        whole.extend(gangs);
        Some(placements)
    }
}
