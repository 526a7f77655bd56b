//! Keeping room for pending pods, and evicting the pods that are in their way.

use std::sync::Arc;

use serde_json::json;

use super::setback::Setback;
use super::{Command, Errand, Scheduler};
use crate::cache::{Basis, Nomination};
use crate::framework::Standing;
use crate::io::{IoError, Request, Task};
use crate::model::{Event, EventKind, GangId, Moment, NodeId, Pod, Symbol, Uid};

#[derive(Debug)]
pub(crate) struct Eviction {
    pub victim: Arc<Pod>,
    pub preemptor: Arc<Pod>,
    node: Symbol,
}

impl Eviction {
    /// The condition goes first: a Job's failure policy must find it on the pod that terminates.
    fn task(&self, now: Moment) -> Task {
        let (path, uid) = (self.victim.path(), self.victim.uid.as_str());
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": format!("{}: preempting to accommodate a higher priority pod", self.preemptor.spec.scheduler_name),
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
    pub(super) fn nominate(&mut self, pod: &Arc<Pod>, node: NodeId, basis: Basis, gang: Option<GangId>) {
        let Some(node) = self.world.cache.snapshot().node(node).map(|node| node.name.clone()) else { return };
        self.world.cache.nominations().insert(Nomination { pod: Arc::clone(pod), node, basis, gang });
    }

    pub(super) fn drop_nomination(&mut self, uid: &Uid) {
        let nomination = self.world.cache.nominations().take(uid);
        self.announce_lapsed(nomination);
    }

    /// Tells parked pods about those of these earlier nominations whose room is now free for all.
    pub(super) fn announce_lapsed(&mut self, earlier: impl IntoIterator<Item = Nomination>) {
        for nomination in earlier {
            let (snapshot, uid) = (self.world.cache.snapshot(), &nomination.pod.uid);
            let is_renewed = snapshot
                .nominations()
                .get(uid)
                .is_some_and(|now| (&now.node, &now.basis) == (&nomination.node, &nomination.basis));
            let is_taken_up = snapshot
                .placed(uid)
                .is_some_and(|placed| Some(placed.node) == snapshot.node_named(&nomination.node));
            if !is_renewed && !is_taken_up {
                self.wake(self.world.cache.release_of(nomination));
            }
        }
    }

    pub(super) fn set_doomed(&mut self, victim: &Pod, is_doomed: bool) {
        self.world.cache.set_doomed(&victim.uid, is_doomed);
        self.world.set_standing(victim, if is_doomed { Standing::Doomed } else { Standing::Spared });
    }

    /// Its gang may have been turned back for want of this member.
    fn wake_gang_of(&mut self, spared: &Pod) {
        let ledgers = &self.world.ledgers;
        let waiting = ledgers
            .gangs
            .as_ref()
            .zip(ledgers.gang_id_of(spared))
            .map(|(gangs, id)| gangs.borrow().waiting(&id));
        waiting.iter().flatten().for_each(|uid| self.activate(uid));
    }

    pub(super) fn evict(&mut self, preemptor: &Arc<Pod>, node: NodeId, victims: Vec<Arc<Pod>>) {
        let Some(node) = self.world.cache.snapshot().node(node).map(|node| node.name.clone()) else { return };
        let own_gang = self.world.ledgers.gang_id_of(preemptor);
        // Whoever ranks lower may no longer fit there, and has to look again.
        let others = self.world.cache.snapshot().nominations().on(&node).iter();
        let outranked = others.filter(|other| {
            other.pod.priority() < preemptor.priority() && (other.gang.is_none() || other.gang != own_gang)
        });
        for uid in outranked.map(|other| other.pod.uid.clone()).collect::<Vec<_>>() {
            self.drop_nomination(&uid);
            self.activate(&uid);
        }
        self.metrics.preemption_victims.observe(victims.len() as f64);
        for victim in victims {
            // A pod that is only reserved has nothing to lose but its reservation.
            if self.attempts.get(&victim.uid).is_some_and(|attempt| !attempt.bind_was_sent()) {
                self.displaced.push((victim.uid.clone(), format!("preempted by {preemptor}")));
                continue;
            }
            if self.world.cache.snapshot().is_doomed(&victim) {
                continue;
            }
            tracing::debug!(%victim, %preemptor, node = node.as_str(), "evicting pod");
            self.set_doomed(&victim, true);
            let eviction = Eviction { victim, preemptor: Arc::clone(preemptor), node: node.clone() };
            let task = eviction.task(self.world.clock.now());
            self.binds_outstanding += 1;
            self.commands.push(Command::Run(Errand::Evict(eviction), task));
        }
    }

    /// Done once the preemptor is parked, so that it hears of the room. Returns whether there were any.
    pub(super) fn turn_back_displaced(&mut self) -> bool {
        let displaced = std::mem::take(&mut self.displaced);
        let had_any = !displaced.is_empty();
        for (uid, message) in displaced {
            self.turn_back_unsent(&uid, Setback::turned_back(message));
        }
        had_any
    }

    pub(super) fn eviction_finished(
        &mut self,
        Eviction { victim, preemptor, node }: Eviction,
        result: Result<(), IoError>,
    ) {
        self.binds_outstanding = self.binds_outstanding.saturating_sub(1);
        let now = self.world.clock.now();
        match result {
            Ok(()) => self.commands.push(Command::Event(Event::once(
                &victim,
                EventKind::Preempted { by: preemptor, node },
                now,
            ))),
            Err(error) if error.status() == Some(404) => {}
            Err(_) if self.world.cache.snapshot().placed(&victim.uid).is_none() => {
                self.set_doomed(&victim, false)
            }
            Err(error) => {
                self.set_doomed(&victim, false);
                self.wake_gang_of(&victim);
                // Others may have counted on this pod leaving too.
                let nominees = self
                    .world
                    .cache
                    .snapshot()
                    .nominations()
                    .on(&node)
                    .iter()
                    .map(|nomination| nomination.pod.uid.clone());
                nominees.collect::<Vec<_>>().iter().for_each(|uid| self.activate(uid));
                let Some(turn) =
                    self.turn_of(&preemptor.uid).filter(|_| !self.attempts.contains_key(&preemptor.uid))
                else {
                    return;
                };
                // The nomination stays, so that the room that other victims have left is not lost.
                self.set_back(
                    &turn,
                    &Setback::error(format!("cannot evict {victim} from node {node}: {error}")),
                );
            }
        }
    }
}
