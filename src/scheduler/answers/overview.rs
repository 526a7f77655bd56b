//! Gathering the overview. It copies figures and names, and leaves the formatting to other threads.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::answers::{Overview, PendingGroup, ResourceUsage, Utilization};
use crate::model::{CPU, MEMORY, PODS, Pod, Symbol};
use crate::scheduler::Scheduler;

const MOST_GROUPS: usize = 200;
const MOST_PODS_IN_A_GROUP: usize = 50;
const MOST_RESOURCES: usize = 16;

impl Scheduler {
    pub(crate) fn overview(&self) -> Overview {
        let (pending_count, pending) = self.pending_by_message();
        let ledgers = &self.world.ledgers;
        Overview {
            is_leader: !self.is_standby,
            pending_count,
            pending,
            gangs: ledgers.gangs.as_ref().map(|gangs| gangs.borrow().summaries()).unwrap_or_default(),
            utilization: self.utilization(),
            pools: ledgers.all.iter().flat_map(|ledger| ledger.borrow().pools()).collect(),
        }
    }

    fn pending_by_message(&self) -> (usize, Vec<PendingGroup>) {
        let [reserved, gated, untried] =
            ["Has a node, and is being bound.", "Held back by scheduling gates.", "Not tried yet."]
                .map(Symbol::new);
        let mut by_message: HashMap<&Symbol, Vec<&Pod>> = HashMap::default();
        for pod in self.queue.entries().map(|entry| &*entry.pod) {
            let message = match () {
                () if self.attempts.contains_key(&pod.uid) => &reserved,
                () if pod.spec.gated => &gated,
                () => self.last_message(pod).unwrap_or(&untried),
            };
            by_message.entry(message).or_default().push(pod);
        }
        let mut groups: Vec<_> = by_message.into_iter().collect();
        groups.sort_unstable_by_key(|(message, pods)| (Reverse(pods.len()), *message));
        let count = groups.iter().map(|(_, pods)| pods.len()).sum();
        let group = |(message, pods): (&Symbol, Vec<&Pod>)| PendingGroup {
            message: message.clone(),
            count: pods.len(),
            pods: pods.iter().take(MOST_PODS_IN_A_GROUP).map(ToString::to_string).collect(),
        };
        (count, groups.into_iter().take(MOST_GROUPS).map(group).collect())
    }

    pub(crate) fn utilization(&self) -> Utilization {
        let snapshot = self.world.cache.snapshot();
        let nodes: Vec<_> = snapshot.nodes().iter().filter_map(|id| Some((id, snapshot.node(id)?))).collect();
        let mut resources = vec![&*CPU, &*MEMORY, &*PODS];
        for (resource, _) in nodes.iter().flat_map(|(_, node)| node.allocatable.iter()) {
            if resources.len() < MOST_RESOURCES && !resources.contains(&resource) {
                resources.push(resource);
            }
        }
        let usage = |resource: &Symbol| {
            let amounts = nodes.iter().map(|(id, node)| {
                let allocatable = node.allocatable.get(resource);
                let requested = i128::from(allocatable) - snapshot.headroom(*id, resource);
                (allocatable, i64::try_from(requested).unwrap_or(i64::MAX))
            });
            let (allocatable, requested) = amounts.unzip();
            ResourceUsage { resource: resource.clone(), allocatable, requested }
        };
        Utilization {
            nodes: nodes.iter().map(|(_, node)| node.name.clone()).collect(),
            resources: resources.into_iter().map(usage).collect(),
        }
    }
}
