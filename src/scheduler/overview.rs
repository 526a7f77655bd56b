//! What the page shows: the cluster as a whole, one node, and the things that a search finds.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::Scheduler;
use crate::answers::{
    Found, Grouping, NodeView, Overview, PendingGroup, PodOnNode, ResourceUsage, Search, Utilization,
};
use crate::model::{CPU, MEMORY, Moment, Node, NodeId, PODS, Pod, Symbol};

const MOST_GROUPS: usize = 200;
const MOST_PODS_IN_A_GROUP: usize = 50;
const MOST_RESOURCES: usize = 16;
const MOST_GROUPINGS: usize = 8;
const MOST_FOUND: usize = 2_000;
/// A node label with one of these in its key is taken to say where the node is.
const PLACES: [&str; 6] = ["zone", "rack", "block", "region", "topology", "pool"];

/// Some pods, and when the last attempt was for the one that has gone longest without.
type Told<'a> = (Vec<&'a Pod>, Option<Moment>);

impl Scheduler {
    pub(crate) fn overview(&self) -> Overview {
        let (caches, now) = (&self.planner.caches, self.planner.now());
        let mut groups: Vec<_> = self.pending_by_message().into_iter().collect();
        groups.sort_unstable_by_key(|(message, (pods, _))| (Reverse(pods.len()), message.clone()));
        let group = |(message, (pods, tried)): (Symbol, Told)| PendingGroup {
            message,
            count: pods.len(),
            pods: pods.iter().take(MOST_PODS_IN_A_GROUP).map(ToString::to_string).collect(),
            age_seconds: tried.map(|at| now.since(at).as_secs()),
        };
        Overview {
            is_leader: !self.is_standby,
            trouble: None,
            profiles: self.planner.profiles.iter().map(|profile| profile.name.clone()).collect(),
            pending_count: groups.iter().map(|(_, (pods, _))| pods.len()).sum(),
            pending: groups.into_iter().take(MOST_GROUPS).map(group).collect(),
            queues: caches
                .queueing()
                .map(|it| it.borrow_mut().summaries(self.planner.snapshot(), now))
                .unwrap_or_default(),
            gangs: caches.gangs().map(|gangs| gangs.borrow().summaries()).unwrap_or_default(),
            utilization: self.utilization(),
            groupings: self.groupings(),
            pools: caches.report.iter().flat_map(|cache| cache.borrow().pools()).collect(),
        }
    }

    fn pending_by_message(&self) -> HashMap<Symbol, Told<'_>> {
        let [reserved, gated, untried] =
            ["Has a node, and is being bound.", "Held back by scheduling gates.", "Not tried yet."]
                .map(Symbol::new);
        let mut by_message: HashMap<Symbol, Told> = HashMap::default();
        for entry in self.queue.entries() {
            let (pod, awaited) = (&*entry.pod, self.awaited_by(&entry.pod.uid));
            let (message, tried) = match (&awaited, self.last_message(pod)) {
                _ if self.bindings.get(&pod.uid).is_some() => (&reserved, None),
                _ if pod.spec.gated => (&gated, None),
                (Some(awaited), _) => (awaited, None),
                (None, Some(message)) => (message, entry.last_failure()),
                (None, None) => (&untried, None),
            };
            let (pods, oldest) = by_message.entry(message.clone()).or_default();
            pods.push(pod);
            *oldest = oldest.take().into_iter().chain(tried).min();
        }
        by_message
    }

    fn all_nodes(&self) -> Vec<(NodeId, &Node)> {
        let snapshot = self.planner.snapshot();
        snapshot.nodes().iter().filter_map(|id| Some((id, snapshot.node(id)?))).collect()
    }

    fn groupings(&self) -> Vec<Grouping> {
        let (nodes, mut keys) = (self.all_nodes(), HashMap::default());
        for (key, _) in nodes.iter().flat_map(|(_, node)| node.labels.iter()) {
            keys.entry(key).or_insert_with(|| PLACES.iter().position(|place| key.contains(place)));
        }
        let mut keys: Vec<_> = keys.into_iter().filter_map(|(key, rank)| Some((rank?, key))).collect();
        keys.sort_unstable();
        let grouping = |(_, key): (usize, &Symbol)| Grouping {
            key: key.clone(),
            values: nodes.iter().map(|(_, node)| node.labels.get(key).cloned()).collect(),
        };
        keys.into_iter().take(MOST_GROUPINGS).map(grouping).collect()
    }

    pub(crate) fn utilization(&self) -> Utilization {
        self.utilization_of(&self.all_nodes())
    }

    fn utilization_of(&self, nodes: &[(NodeId, &Node)]) -> Utilization {
        let snapshot = self.planner.snapshot();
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
        let supplied = snapshot.supplied_resources().into_iter().filter_map(|resource| {
            let amounts =
                snapshot.supplied_amounts(&resource).filter(|it| it.total.iter().any(|total| *total > 0))?;
            let (allocatable, requested) = nodes
                .iter()
                .map(|(id, _)| amounts.on(*id))
                .map(|(total, free)| (total, total - free))
                .unzip();
            Some(ResourceUsage { resource, allocatable, requested })
        });
        Utilization {
            nodes: nodes.iter().map(|(_, node)| node.name.clone()).collect(),
            resources: resources.into_iter().map(usage).chain(supplied.take(MOST_RESOURCES)).collect(),
        }
    }

    pub(crate) fn view_of_node(&self, name: &Symbol) -> Option<NodeView> {
        let snapshot = self.planner.snapshot();
        let id = snapshot.node_named(name)?;
        let (node, kept) =
            (snapshot.node(id)?, snapshot.nominations().on(name).iter().map(|it| (&*it.pod, true)));
        let describe = |(pod, is_pending): (&Pod, bool)| {
            let requests = pod.spec.requests.iter().map(|(name, amount)| (name.clone(), amount));
            PodOnNode {
                name: pod.to_string(),
                is_pending,
                requests: requests.chain(snapshot.claimed_by(pod).into_iter().flatten()).collect(),
            }
        };
        Some(NodeView {
            is_cordoned: node.cordoned,
            taints: node.taints.iter().map(ToString::to_string).collect(),
            labels: node.labels.iter().cloned().collect(),
            resources: self.utilization_of(&[(id, node)]).resources,
            pods: snapshot.pods_on(id).map(|pod| (pod, false)).chain(kept).map(describe).collect(),
        })
    }

    /// By any part of a name, with the pending pods first. With a cause, only the pods that were told that.
    pub(crate) fn search(&self, Search { text, cause }: &Search) -> Found {
        let (snapshot, text) = (self.planner.snapshot(), text.trim().to_lowercase());
        let is_found = |namespace: &str, name: &str| match text.split_once('/') {
            Some((before, after)) => namespace.ends_with(before) && name.starts_with(after),
            None => name.contains(&text) || namespace.contains(&text),
        };
        let mut found = Found::default();
        let pods: Vec<&Pod> = match cause {
            Some(cause) => self.pending_by_message().remove(cause).unwrap_or_default().0,
            None => {
                let gangs =
                    self.planner.caches.gangs().map(|gangs| gangs.borrow().summaries()).unwrap_or_default();
                found.gangs = gangs
                    .into_iter()
                    .filter(|it| is_found(&it.namespace, &it.name))
                    .take(MOST_FOUND)
                    .collect();
                let nodes = self
                    .all_nodes()
                    .into_iter()
                    .map(|(_, node)| &node.name)
                    .filter(|name| name.contains(&text));
                found.nodes = nodes.take(MOST_FOUND).cloned().collect();
                let placed = snapshot.all_placed().map(|it| &*it.pod).filter(|pod| pod.node_name.is_some());
                self.queue
                    .entries()
                    .map(|entry| &*entry.pod)
                    .chain(placed)
                    .filter(|pod| is_found(&pod.namespace, &pod.name))
                    .collect()
            }
        };
        found.pods =
            pods.iter().take(MOST_FOUND).map(|pod| (pod.to_string(), pod.node_name.clone())).collect();
        Found { pod_count: pods.len(), ..found }
    }
}
