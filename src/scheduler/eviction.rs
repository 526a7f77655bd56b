//! Evicting the pods that a plan names.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::{Command, Purpose, Scheduler};
use crate::framework::{Task, Victims};
use crate::io::{IoError, Request};
use crate::model::{Event, EventKind, Moment, NodeId, Pod, PodEvent, Symbol, Uid};
use crate::planner::Failure;

#[derive(Debug)]
pub(crate) struct Eviction {
    pub victim: Arc<Pod>,
    pub preemptor: Arc<Pod>,
    node: Symbol,
    /// For a reclaim: the victim's queue, and the preemptor's.
    queues: Option<(Symbol, Symbol)>,
}

impl Eviction {
    /// The condition goes first: a Job's failure policy must find it on the pod that terminates.
    fn task(&self, now: Moment) -> Task {
        let (path, uid) = (self.victim.path(), self.victim.uid.as_str());
        let why = match &self.queues {
            Some((from, to)) => format!("reclaiming from queue {from} for queue {to}"),
            None => "preempting to accommodate a higher priority pod".to_owned(),
        };
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": format!("{}: {why}", self.preemptor.spec.scheduler_name),
            "observedGeneration": self.victim.generation,
            "lastTransitionTime": now.format(0),
        });
        let patch = json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}});
        let mark = Request::strategic_patch(format!("{path}/status"), patch.to_string());
        let delete = Request::delete(path, json!({"preconditions": {"uid": uid}}).to_string());
        Task::new(|io| async move {
            io.send(mark).await?;
            io.send(delete).await.map(drop)
        })
    }
}

impl Scheduler {
    /// One Event for each gang that loses members.
    pub(super) fn tell_victim_gangs(&mut self, evictions: &[(Arc<Pod>, NodeId, Victims)]) {
        let whole: BTreeSet<_> = evictions.iter().flat_map(|(.., victims)| &victims.gangs).collect();
        let (caches, mut told) = (&self.planner.caches, BTreeSet::new());
        for (preemptor, _, victims) in evictions {
            for victim in victims.pods.iter().filter(|pod| !self.planner.snapshot().is_evicting(pod)) {
                let Some(gang) = caches.gang_of(victim).filter(|gang| told.insert(gang.id.clone())) else {
                    continue;
                };
                let what = if whole.contains(&gang.id) { "is evicted whole" } else { "loses members" };
                let whose = caches.gang_id_of(preemptor).map(|it| format!(" of {it}")).unwrap_or_default();
                let note = format!("{} {what}, to make room for pod {preemptor}{whose}", gang.id);
                let regarding = gang.object.unwrap_or_else(|| victim.reference());
                let event =
                    Event { regarding, action: "Preempting", is_warning: true, reason: "Preempted", note };
                self.commands.push(Command::PodEvent(PodEvent::other(victim, event, self.planner.now())));
            }
        }
    }

    /// Returns the victims that are only reserved, with what to tell them. They lose just their reservation.
    pub(super) fn evict(
        &mut self,
        preemptor: &Arc<Pod>,
        node: NodeId,
        victims: Vec<Arc<Pod>>,
    ) -> Vec<(Uid, String)> {
        let (snapshot, now, mut displaced) = (self.planner.snapshot(), self.planner.now(), Vec::new());
        let Some(node) = snapshot.node(node).map(|node| node.name.clone()) else { return displaced };
        let own_gang = self.planner.caches.gang_id_of(preemptor);
        let queue = self.planner.caches.queue_of(preemptor);
        // Whoever ranks lower may no longer fit there, and has to look again.
        let outranked = snapshot.nominations().on(&node).iter().filter(|other| {
            other.pod.priority() < preemptor.priority()
                && (queue.is_none()
                    || other.standing.as_ref().is_none_or(|it| Some(&it.queue) == queue.as_ref()))
                && (other.gang.is_none() || other.gang != own_gang)
        });
        for uid in outranked.map(|other| other.pod.uid.clone()).collect::<Vec<_>>() {
            self.drop_nomination(&uid);
            self.activate(&uid);
        }
        self.planner.metrics.preemption_victims.observe(victims.len() as f64);
        for victim in victims {
            if self.bindings.get(&victim.uid).is_some_and(|cycle| !cycle.is_at_bind()) {
                displaced.push((victim.uid.clone(), format!("preempted by {preemptor}")));
            } else if !self.planner.snapshot().is_evicting(&victim) {
                tracing::debug!(%victim, %preemptor, node = node.as_str(), "evicting pod");
                self.planner.cache.set_evicting(&victim, true, now);
                let snapshot = self.planner.snapshot();
                let own =
                    snapshot.node_of(&victim.uid).and_then(|id| snapshot.node(id)).map(|it| it.name.clone());
                let queues =
                    self.planner.caches.queue_of(&victim).zip(queue.clone()).filter(|(from, to)| from != to);
                let eviction = Eviction {
                    queues,
                    victim,
                    preemptor: Arc::clone(preemptor),
                    node: own.unwrap_or(node.clone()),
                };
                let task = eviction.task(now);
                self.start(Purpose::Evict(eviction), task);
            }
        }
        displaced
    }

    pub(super) fn eviction_finished(
        &mut self,
        Eviction { victim, preemptor, node, queues }: Eviction,
        result: Result<(), IoError>,
    ) {
        let now = self.planner.now();
        let error = match result {
            Err(error) if error.status() == Some(404) => return,
            Err(error) => error,
            Ok(()) => {
                let kind = EventKind::Preempted { by: preemptor, node, queues };
                return self.commands.push(Command::PodEvent(PodEvent::once(&victim, kind, now)));
            }
        };
        self.planner.cache.set_evicting(&victim, false, now);
        let (caches, snapshot) = (&self.planner.caches, self.planner.snapshot());
        if snapshot.placed(&victim.uid).is_none() {
            return;
        }
        // Its gang may have been turned back for want of it, and others may have counted on it leaving.
        let mut concerned =
            caches.gang_id_of(&victim).map(|gang| caches.waiting_in(&gang)).unwrap_or_default();
        concerned.extend(snapshot.nominations().on(&node).iter().map(|it| it.pod.uid.clone()));
        concerned.iter().for_each(|uid| self.activate(uid));
        // The nomination stays, so that the room that other victims have left is not lost.
        if let Some(queued) =
            self.queued(&preemptor.uid).filter(|_| self.bindings.get(&preemptor.uid).is_none())
        {
            self.requeue(
                &queued,
                &Failure::error(format!("cannot evict {victim} from node {node}: {error}")),
            );
        }
    }
}
