//! Answering questions between two cycles. An answer leaves the core as it found it, and only copies
//! figures and names, which other threads then format.

use std::collections::VecDeque;
use std::sync::Arc;

use compact_str::CompactString;

use super::Scheduler;
use super::binding::{BindingCycle, Phase};
use crate::answers::{Explanation, Verdict};
use crate::framework::Choice;
use crate::model::{Pod, Symbol, Uid};
use crate::planner::{Inquiry, Planner, QueuedPod, Reservation, Unit, node_ranking};

const MOST_DECISIONS: usize = 4096;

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

    /// The pod, with those that it would be placed with.
    pub(crate) fn unit_for(&self, queued: &QueuedPod) -> Unit {
        let gang = self
            .planner
            .caches
            .gang_of(&queued.pod)
            .filter(|gang| gang.has_topology || !gang.missing.is_met());
        match gang.zip(self.planner.profiles[queued.profile].gang_policy()) {
            Some((gang, (_, policy))) => {
                let waiting = self.planner.caches.waiting_in(&gang.id);
                self.planner.unit_of(
                    gang,
                    policy,
                    waiting.iter().filter_map(|uid| self.queued(uid)).collect(),
                )
            }
            None => Unit::alone(queued.clone()),
        }
    }

    fn explain_pending(&mut self, queued: &QueuedPod, inquiry: &Inquiry) -> Explanation {
        let unit = self.unit_for(queued);
        let mut answer = self.planner.explain(queued, &unit, inquiry);
        answer.last_message = self.last_message(&queued.pod).cloned();
        let snapshot = self.planner.snapshot();
        let nomination = snapshot.nominations().get(&queued.pod.uid);
        answer.notes.extend(nomination.map(|it| format!("Room is kept for it on {}.", it.node)));
        let unknown = inquiry.node.as_ref().filter(|name| snapshot.node_named(name).is_none());
        answer.notes.extend(unknown.map(|name| format!("There is no node named {name}.")));
        answer
    }

    pub(super) fn last_message<'a>(&'a self, pod: &'a Pod) -> Option<&'a Symbol> {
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
                let obstacles =
                    self.planner.run(queued.profile, &queued.pod, self.planner.now()).obstacles_anywhere();
                let details: String =
                    obstacles.iter().map(|(_, it)| format!(": {}", it.detail)).take(1).collect();
                format!("the prebind step of {}{details}", profile.name_at_prebind(*position))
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

    pub(crate) fn planner_mut(&mut self) -> &mut Planner {
        &mut self.planner
    }

    /// By name.
    pub(crate) fn pending_pods(&self) -> Vec<Arc<Pod>> {
        let mut all: Vec<_> = self.queue.entries().map(|entry| Arc::clone(&entry.pod)).collect();
        all.sort_by(|left, right| (left.namespace(), left.name()).cmp(&(right.namespace(), right.name())));
        all
    }

    pub(crate) fn pending_count(&self) -> usize {
        self.queue.entries().len()
    }

    /// What keeps the pod out of the queue, if the plugin that does can say.
    pub(crate) fn awaited_by(&self, pod: &Uid) -> Option<Symbol> {
        let entry = self.queue.get(pod).filter(|entry| entry.is_gated())?;
        Some(Symbol::new(&self.planner.run(entry.profile, &entry.pod, self.planner.now()).awaited()?))
    }
}
