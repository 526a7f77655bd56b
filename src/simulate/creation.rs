//! Creating new pods as quotas and rollouts allow, while the simulation runs.

use std::sync::Arc;

use foldhash::HashMap;

use super::Simulation;
use super::item::{Item, Key};
use super::quota::Quotas;
use super::report::Tally;
use super::rollout::{Rollout, Strategy};
use crate::model::{Object, ObjectId, Pod, Uid, WatchEvent};

struct Rolling {
    /// Its pods are those that have yet to be deleted or created, the next last.
    rollout: Rollout,
    replicas: usize,
    /// The new pods that have been created and have no node.
    pending: Vec<Uid>,
    /// Why the next cannot be created.
    refusal: Option<String>,
}

pub(super) struct Creator {
    quotas: Quotas,
    rollouts: Vec<Rolling>,
    extra_replicas: Vec<Key>,
    /// The pods that the two above name. Each is filled in as it is read.
    pods: HashMap<Key, Option<(Item, Arc<Pod>)>>,
}

impl Simulation {
    fn has_placed(&self, pod: &Uid) -> bool {
        self.scheduler.planner().snapshot().placed(pod).is_some()
    }

    fn create(&mut self, pod: &Arc<Pod>) {
        self.scheduler.handle(WatchEvent::Applied(Object::Pod(Arc::clone(pod))).into());
    }
}

impl Creator {
    pub(super) fn new(quotas: Quotas, rollouts: Vec<Rollout>, extra_replicas: Vec<Key>) -> Self {
        let named = rollouts.iter().flat_map(|it| it.old.iter().chain(&it.new)).chain(&extra_replicas);
        let pods = named.map(|key| (key.clone(), None)).collect();
        let start = |mut rollout: Rollout| {
            rollout.new.reverse();
            Rolling { replicas: rollout.new.len(), rollout, pending: Vec::new(), refusal: None }
        };
        Self { quotas, rollouts: rollouts.into_iter().map(start).collect(), extra_replicas, pods }
    }

    /// Whether the pod is there from the start.
    pub(super) fn admit(&mut self, item: &Item, pod: &Arc<Pod>, tally: &mut Tally) -> bool {
        if let Some(slot) = self.pods.get_mut(&item.key) {
            *slot = Some((item.clone(), Arc::clone(pod)));
            return item.exists();
        }
        let refusal = (!item.exists() && !item.is_finished).then(|| self.quotas.admit(item).err()).flatten();
        refusal.inspect(|why| tally.refuse(&pod.uid, &format!("it cannot be created: {why}"))).is_none()
    }

    /// Takes each rollout as far as it can go without the scheduler. Returns whether any has moved.
    pub(super) fn step(&mut self, simulation: &mut Simulation) -> bool {
        let (mut has_moved, pods) = (false, &self.pods);
        let last_of = |keys: &[Key]| pods.get(keys.last()?)?.as_ref();
        for Rolling { rollout: Rollout { strategy, old, new, .. }, replicas, pending, refusal } in
            &mut self.rollouts
        {
            pending.retain(|pod| !simulation.has_placed(pod));
            let running = *replicas - new.len() - pending.len();
            let needed = if strategy.keeps_all && running < *replicas {
                usize::MAX
            } else {
                replicas.saturating_sub(strategy.max_unavailable)
            };
            while let Some((item, pod)) = last_of(old).filter(|_| running + old.len() > needed) {
                self.quotas.release(item);
                simulation.scheduler.handle(WatchEvent::Deleted(ObjectId::pod(&pod.uid)).into());
                has_moved |= old.pop().is_some();
            }
            while let Some((item, pod)) =
                last_of(new).filter(|_| old.len() < new.len().saturating_add(strategy.max_surge))
            {
                *refusal = self.quotas.admit(item).err();
                if refusal.is_some() {
                    break;
                }
                simulation.create(pod);
                pending.push(pod.uid.clone());
                has_moved |= new.pop().is_some();
            }
        }
        has_moved
    }

    /// Says what became of the rollouts that have not ended.
    pub(super) fn report(&self, tally: &mut Tally) {
        for Rolling { rollout: Rollout { workload, strategy, old, new }, refusal, .. } in &self.rollouts {
            let Strategy { max_surge, max_unavailable, keeps_all } = strategy;
            let terms = if *keeps_all {
                "until every new one runs".to_owned()
            } else {
                format!("with maxSurge {max_surge} and maxUnavailable {max_unavailable}")
            };
            tally.warnings.extend((!old.is_empty()).then(|| {
                format!(
                    "the rollout of {workload} would hang: it keeps {} of its old pods {terms}",
                    old.len()
                )
            }));
            let why = refusal.as_ref().map_or_else(
                || "it is never created, as the rollout hangs".to_owned(),
                |why| format!("it cannot be created: {why}"),
            );
            new.iter()
                .filter_map(|key| self.pods.get(key)?.as_ref())
                .for_each(|(_, pod)| tally.refuse(&pod.uid, &why));
        }
    }

    /// Creates them until one does not fit. Returns how many did, and why the next does not.
    pub(super) fn add_extra_replicas(&mut self, simulation: &mut Simulation) -> (usize, Option<String>) {
        let extra = self.extra_replicas.iter().filter_map(|key| self.pods.get(key)?.as_ref());
        for (count, (item, pod)) in extra.enumerate() {
            if let Err(why) = self.quotas.admit(item) {
                return (count, Some(why));
            }
            let mut tally = Tally::default();
            tally.expect(pod, Default::default(), false);
            simulation.create(pod);
            simulation.settle_with(|event| tally.note(event));
            if !simulation.has_placed(&pod.uid) {
                return (count, tally.pods.pop().map(|it| it.message.to_string()));
            }
        }
        (self.extra_replicas.len(), None)
    }
}
