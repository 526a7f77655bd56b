//! Answering questions between two cycles. An answer leaves the core as it found it, and only copies
//! figures and names, which other threads then format.

use std::cmp::Reverse;
use std::collections::VecDeque;

use compact_str::CompactString;
use foldhash::HashMap;

use super::Scheduler;
use super::binding::{BindingCycle, Phase};
use crate::answers::{Explanation, Overview, PendingGroup, ResourceUsage, Utilization, Verdict};
use crate::framework::Choice;
use crate::model::{CPU, MEMORY, PODS, Pod, Symbol, Uid};
use crate::planner::{Inquiry, Planner, QueuedPod, Reservation, Unit, node_ranking};

const MOST_DECISIONS: usize = 4096;
const MOST_GROUPS: usize = 200;
const MOST_PODS_IN_A_GROUP: usize = 50;
const MOST_RESOURCES: usize = 16;

/// Why a recent pod went where it did.
struct Decision {
    uid: Uid,
    namespace: Symbol,
    name: CompactString,
    profile: usize,
    /// `None` if the pod went where room had been made for it.
    choice: Option<Choice>,
}

#[derive(Default)]
pub(super) struct History(VecDeque<Decision>);

impl History {
    pub(super) fn record(&mut self, pod: &Pod, profile: usize, choice: Option<Choice>) {
        if self.0.len() == MOST_DECISIONS {
            self.0.pop_front();
        }
        let (uid, namespace, name) = (pod.uid.clone(), pod.namespace.clone(), pod.name.clone());
        self.0.push_back(Decision { uid, namespace, name, profile, choice });
    }

    fn latest(&self, namespace: &Symbol, name: &str) -> Option<&Decision> {
        self.0.iter().rfind(|decision| decision.namespace == *namespace && decision.name == name)
    }
}

impl Scheduler {
    /// `None` unless the pod waits for one of the profiles, or takes room on a node.
    pub(crate) fn explain(&mut self, inquiry: &Inquiry) -> Option<Explanation> {
        let is_it = |pod: &Pod| pod.namespace == inquiry.namespace && pod.name == inquiry.name;
        let waiting = self.queue.entries().find(|entry| is_it(&entry.pod));
        let mut answer = match waiting.and_then(|entry| self.queued(&entry.pod.uid)) {
            Some(queued) => match self.bindings.get(&queued.pod.uid) {
                Some(cycle) => self.explain_reserved(cycle),
                None => self.explain_pending(&queued, inquiry),
            },
            None => self.explain_bound(inquiry, is_it)?,
        };
        let standby = "This replica is a standby. Only the leader knows of holds and past decisions.";
        answer.notes.extend(self.is_standby.then(|| standby.to_owned()));
        Some(Explanation { namespace: inquiry.namespace.clone(), name: inquiry.name.clone(), ..answer })
    }

    fn explain_pending(&mut self, queued: &QueuedPod, inquiry: &Inquiry) -> Explanation {
        let gang = self
            .planner
            .caches
            .gang_of(&queued.pod)
            .filter(|gang| gang.has_topology || !gang.missing.is_met());
        let unit = match gang.zip(self.planner.profiles[queued.profile].gang_policy()) {
            Some((gang, (_, policy))) => {
                let waiting = self.planner.caches.waiting_in(&gang.id);
                self.planner.unit_of(
                    gang,
                    policy,
                    waiting.iter().filter_map(|uid| self.queued(uid)).collect(),
                )
            }
            None => Unit::alone(queued.clone()),
        };
        let mut answer = self.planner.explain(queued, &unit, inquiry);
        answer.last_message = self.last_message(&queued.pod).cloned();
        let snapshot = self.planner.snapshot();
        let nomination = snapshot.nominations().get(&queued.pod.uid);
        answer.notes.extend(nomination.map(|it| format!("Room is kept for it on {}.", it.node)));
        let unknown = inquiry.node.as_ref().filter(|name| snapshot.node_named(name).is_none());
        answer.notes.extend(unknown.map(|name| format!("There is no node named {name}.")));
        answer
    }

    fn last_message<'a>(&'a self, pod: &'a Pod) -> Option<&'a Symbol> {
        self.conditions.message_of(&pod.uid).or(pod.unschedulable_message()).filter(|it| !it.is_empty())
    }

    fn explain_reserved(&self, cycle: &BindingCycle) -> Explanation {
        let Reservation { queued, node, state, .. } = &*cycle.reservation;
        let profile = &self.planner.profiles[queued.profile];
        let awaited = match &cycle.phase {
            Phase::Permit(holds) => {
                let plugins: Vec<_> = holds.iter().map(|(plugin, _)| *plugin).collect();
                format!("a permit from {}", plugins.join(" and "))
            }
            Phase::PreBind { position, .. } | Phase::PreBindWait { position, .. } => {
                format!("the prebind step of {}", profile.name_at_prebind(*position))
            }
            Phase::AtBarrier => "the rest of its gang".to_owned(),
            Phase::Bind { .. } | Phase::Unanswered { .. } => {
                "the API server to confirm its Binding".to_owned()
            }
        };
        Explanation {
            verdict: Verdict::Reserved,
            summary: format!("It has room on {}, and waits for {awaited}.", node.name),
            node: Some(node.name.clone()),
            ranking: state.choice.as_ref().map(|choice| node_ranking(profile, choice)),
            ..Explanation::default()
        }
    }

    fn explain_bound(&self, inquiry: &Inquiry, is_it: impl Fn(&Pod) -> bool) -> Option<Explanation> {
        let snapshot = self.planner.snapshot();
        let decision = self.history.latest(&inquiry.namespace, &inquiry.name);
        let recorded = decision.and_then(|decision| Some((snapshot.placed(&decision.uid)?, Some(decision))));
        let (placed, decision) =
            recorded.or_else(|| Some((snapshot.all_placed().find(|it| is_it(&it.pod))?, None)))?;
        let node = placed.pod.node_name.clone().or_else(|| Some(snapshot.node(placed.node)?.name.clone()))?;
        let why = match decision.map(|decision| &decision.choice) {
            None => String::new(),
            Some(None) => ", where room had been made for it".to_owned(),
            Some(Some(Choice { feasible: 0, .. })) => ", as part of its gang's arrangement".to_owned(),
            Some(Some(Choice { feasible: 1, .. })) => ", the only node that it fitted on".to_owned(),
            Some(Some(Choice { feasible, tied: 1, .. })) => {
                format!(", which scored highest of {feasible} feasible nodes")
            }
            Some(Some(Choice { feasible, tied, .. })) => {
                format!(", drawn from the {tied} of {feasible} feasible nodes that scored highest")
            }
        };
        let unrecorded =
            "There is no record of that choice here. The leader keeps one for the latest pods that it bound.";
        Some(Explanation {
            verdict: Verdict::Bound,
            summary: format!("It is bound to {node}{why}."),
            node: Some(node),
            ranking: decision
                .and_then(|it| Some(node_ranking(&self.planner.profiles[it.profile], it.choice.as_ref()?))),
            notes: decision.is_none().then(|| unrecorded.to_owned()).into_iter().collect(),
            ..Explanation::default()
        })
    }

    pub(crate) fn planner(&self) -> &Planner {
        &self.planner
    }

    pub(crate) fn overview(&self) -> Overview {
        let (pending_count, pending) = self.pending_by_message();
        let caches = &self.planner.caches;
        Overview {
            is_leader: !self.is_standby,
            pending_count,
            pending,
            queues: caches
                .queueing()
                .map(|it| it.borrow_mut().summaries(self.planner.snapshot(), self.planner.now()))
                .unwrap_or_default(),
            gangs: caches.gangs().map(|gangs| gangs.borrow().summaries()).unwrap_or_default(),
            utilization: self.utilization(),
            pools: caches.report.iter().flat_map(|cache| cache.borrow().pools()).collect(),
        }
    }

    /// What keeps the pod out of the queue, if the plugin that does can say.
    pub(crate) fn awaited_by(&self, pod: &Uid) -> Option<Symbol> {
        let entry = self.queue.get(pod).filter(|entry| entry.is_gated())?;
        Some(Symbol::new(&self.planner.run(entry.profile, &entry.pod, self.planner.now()).awaited()?))
    }

    fn pending_by_message(&self) -> (usize, Vec<PendingGroup>) {
        let [reserved, gated, untried] =
            ["Has a node, and is being bound.", "Held back by scheduling gates.", "Not tried yet."]
                .map(Symbol::new);
        let mut by_message: HashMap<Symbol, Vec<&Pod>> = HashMap::default();
        for entry in self.queue.entries() {
            let (pod, awaited) = (&*entry.pod, self.awaited_by(&entry.pod.uid));
            let message = match () {
                () if self.bindings.get(&pod.uid).is_some() => &reserved,
                () if pod.spec.gated => &gated,
                () => awaited.as_ref().or_else(|| self.last_message(pod)).unwrap_or(&untried),
            };
            by_message.entry(message.clone()).or_default().push(pod);
        }
        let mut groups: Vec<_> = by_message.into_iter().collect();
        groups.sort_unstable_by_key(|(message, pods)| (Reverse(pods.len()), message.clone()));
        let count = groups.iter().map(|(_, pods)| pods.len()).sum();
        let group = |(message, pods): (Symbol, Vec<&Pod>)| PendingGroup {
            message,
            count: pods.len(),
            pods: pods.iter().take(MOST_PODS_IN_A_GROUP).map(ToString::to_string).collect(),
        };
        (count, groups.into_iter().take(MOST_GROUPS).map(group).collect())
    }

    pub(crate) fn utilization(&self) -> Utilization {
        let snapshot = self.planner.snapshot();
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
}
