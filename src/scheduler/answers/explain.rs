//! Explaining one pod.

use std::sync::Arc;

use super::groups::{self, Group};
use super::history::standings;
use crate::answers::{Eviction, Explanation, GangProgress, NodeDetail, NodeGroup, Rule, Verdict};
use crate::framework::{Choice, CycleState, Examination, Gang, Remedy};
use crate::model::{NodeId, Pod, Symbol};
use crate::scheduler::Scheduler;
use crate::scheduler::binding::{Attempt, Phase};
use crate::scheduler::cycle::{NoNode, Turn};

const MOST_RANKED: usize = 10;
const MOST_NEAR_MISSES: usize = 3;

/// How much of the scheduling thread an answer may take.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// The groups whose nodes get figures, and whose nearest node is tried with changes.
    groups: usize,
    nodes_in_a_group: usize,
    gang_members: i64,
    seeks_victims: bool,
}

impl Effort {
    /// For a core that has pods to place.
    pub(crate) const BRIEF: Self =
        Self { groups: 8, nodes_in_a_group: 3, gang_members: 32, seeks_victims: false };
    pub(crate) const FULL: Self = Self {
        groups: usize::MAX,
        nodes_in_a_group: usize::MAX,
        gang_members: i64::MAX,
        seeks_victims: true,
    };
}

pub(crate) struct Inquiry {
    pub namespace: Symbol,
    pub name: String,
    /// A node to put first, however far off it is.
    pub node: Option<Symbol>,
    pub effort: Effort,
}

impl Scheduler {
    /// `None` unless the pod waits for one of the profiles, or takes room on a node.
    pub(crate) fn explain(&mut self, inquiry: &Inquiry) -> Option<Explanation> {
        let is_it = |pod: &Pod| pod.namespace == inquiry.namespace && pod.name == inquiry.name;
        let waiting = self.queue.entries().find(|entry| is_it(&entry.pod)).map(|entry| entry.pod.uid.clone());
        // What plugins would tell the pod is left to its real turn, and so are the random numbers.
        let (signals, rng) = (self.world.signals.take(), self.rng.clone());
        let answer = match waiting.and_then(|uid| self.turn_of(&uid)) {
            Some(turn) => Some(match self.attempts.get(&turn.pod.uid) {
                Some(attempt) => self.explain_reserved(attempt),
                None => self.explain_pending(&turn, inquiry),
            }),
            None => self.explain_bound(inquiry, is_it),
        };
        self.world.signals.replace(signals);
        self.rng = rng;
        let mut answer =
            Explanation { namespace: inquiry.namespace.clone(), name: inquiry.name.clone(), ..answer? };
        if self.is_standby {
            answer.notes.push(
                "This replica is a standby. Only the leader knows of holds and past decisions.".to_owned(),
            );
        }
        Some(answer)
    }

    fn explain_reserved(&self, Attempt { turn, phase, node, state, .. }: &Attempt) -> Explanation {
        let profile = &self.world.profiles[turn.profile];
        let awaited = match phase {
            Phase::Waiting(holds) => {
                format!(
                    "a permit from {}",
                    holds.iter().map(|(plugin, _)| *plugin).collect::<Vec<_>>().join(" and ")
                )
            }
            Phase::PreBinding { position, .. } | Phase::Paused { position, .. } => {
                format!("the prebind step of {}", profile.name_at_prebind(*position))
            }
            Phase::AtBarrier => "the rest of its gang".to_owned(),
            Phase::Binding { .. } | Phase::Unsure { .. } => {
                "the API server to confirm its Binding".to_owned()
            }
        };
        Explanation {
            verdict: Verdict::Reserved,
            summary: format!("It has room on {}, and waits for {awaited}.", node.name),
            node: Some(node.name.clone()),
            ranking: state.choice.as_ref().map(|choice| standings(profile, choice)),
            ..Explanation::default()
        }
    }

    fn explain_bound(&self, inquiry: &Inquiry, is_it: impl Fn(&Pod) -> bool) -> Option<Explanation> {
        let snapshot = self.world.cache.snapshot();
        let decision = self.history.latest(&inquiry.namespace, &inquiry.name);
        let recorded = decision.and_then(|decision| Some((snapshot.placed(&decision.uid)?, Some(decision))));
        let (placed, decision) =
            recorded.or_else(|| Some((snapshot.all_placed().find(|it| is_it(&it.pod))?, None)))?;
        let node = placed.pod.node_name.clone().or_else(|| Some(snapshot.node(placed.node)?.name.clone()))?;
        let why = match decision.map(|decision| &decision.choice) {
            None => String::new(),
            Some(None) => ", where room had been made for it".to_owned(),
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
                .and_then(|it| Some(standings(&self.world.profiles[it.profile], it.choice.as_ref()?))),
            notes: decision.is_none().then(|| unrecorded.to_owned()).into_iter().collect(),
            ..Explanation::default()
        })
    }

    fn explain_pending(&mut self, turn: &Turn, inquiry: &Inquiry) -> Explanation {
        let policy = self.world.profiles[turn.profile].gang_policy();
        let gang =
            policy.and_then(|_| self.world.ledgers.gang_of(&turn.pod)).filter(|gang| !gang.missing.is_met());
        let mut answer = match gang {
            Some(gang) => self.explain_member(turn, gang, inquiry),
            None => self.explain_alone(turn, inquiry, inquiry.effort.seeks_victims),
        };
        let snapshot = self.world.cache.snapshot();
        answer.last_message = self.last_message(&turn.pod).cloned();
        answer.notes.extend(
            snapshot
                .nominations()
                .get(&turn.pod.uid)
                .map(|it| format!("Room is kept for it on {}.", it.node)),
        );
        let unknown = inquiry.node.as_ref().filter(|name| snapshot.node_named(name).is_none());
        answer.notes.extend(unknown.map(|name| format!("There is no node named {name}.")));
        answer
    }

    pub(super) fn last_message<'a>(&'a self, pod: &'a Pod) -> Option<&'a Symbol> {
        let stored = || pod.unscheduled.as_ref().map(|condition| &condition.message);
        self.notices.message_of(&pod.uid).or_else(stored).filter(|message| !message.is_empty())
    }

    fn explain_member(&mut self, turn: &Turn, gang: Gang, inquiry: &Inquiry) -> Explanation {
        let (name, quorum, is_held) = (gang.id.to_string(), gang.quorum, gang.is_held);
        let reached = |missing: i64| (quorum - missing).clamp(0, quorum);
        let mut progress =
            GangProgress { name, quorum, reached: reached(gang.missing.total), stuck: None, is_held };
        let is_too_large = gang.missing.total > inquiry.effort.gang_members;
        let rehearsal = self
            .rehearse(turn, gang, !is_too_large, |core, member| core.explain_alone(member, inquiry, false));
        let (stuck, mut answer) = match rehearsal.stuck {
            Some((member, answer)) => (Some(member), answer),
            None => (None, rehearsal.alone),
        };
        let name = &progress.name;
        if let Some(missing) = &rehearsal.missing {
            progress.reached = reached(missing.total);
        }
        let shortfall = format!("{name} reaches {} of its quorum of {quorum}", progress.reached);
        let obstacle = match (&rehearsal.missing, &stuck, &rehearsal.gap) {
            (Some(missing), _, None) if missing.is_met() => None,
            (Some(missing), _, Some(_)) if missing.is_met() => {
                Some(format!("The cluster is too small for {name}."))
            }
            (Some(_), Some(member), _) => {
                Some(format!("{shortfall}. It is stuck at {member}. {}", answer.summary))
            }
            (Some(_), None, _) => Some(format!("{shortfall}: it has too few members that can be placed.")),
            (None, ..) if answer.verdict != Verdict::Fits => None,
            (None, ..) => Some(format!("It would fit alone, but {name} needs {quorum} members at once.")),
        };
        if let Some(summary) = obstacle {
            (answer.verdict, answer.summary, answer.node, answer.ranking) =
                (Verdict::DoesNotFit, summary, None, None);
        }
        let plugin = self.world.profiles[turn.profile].gang_policy().map(|(plugin, _)| plugin.to_owned());
        answer.everywhere.extend(rehearsal.gap.map(|gap| Rule { plugin, text: gap.to_string() }));
        if is_too_large {
            answer.notes.push(
                "The gang is too large to try between two cycles. `berth explain` without --server tries it."
                    .to_owned(),
            );
        }
        progress.stuck = stuck.map(|member: Arc<Pod>| member.to_string());
        Explanation { gang: Some(progress), ..answer }
    }

    fn explain_alone(&mut self, turn: &Turn, inquiry: &Inquiry, seeks_victims: bool) -> Explanation {
        let mut trial = self.world.trial(turn);
        let all = trial.snapshot().nodes().clone();
        let mut found = trial.examine(&all);
        let focus = inquiry.node.as_ref().and_then(|name| trial.snapshot().node_named(name));
        let groups = groups::by_cause(&found, &turn.pod, trial.snapshot(), focus);

        let whole =
            found.everywhere.iter().map(|(plugin, text)| self.rule(turn, Some(*plugin), text.clone()));
        let own =
            [self.cannot_honour(turn), turn.pod.terminating.then(|| "the pod is being deleted".to_owned())];
        let everywhere =
            own.into_iter().flatten().map(|text| self.rule(turn, None, text)).chain(whole).collect();
        let mut answer = Explanation { everywhere, ..Explanation::default() };
        for (position, group) in groups.iter().enumerate() {
            let detailed = if position < inquiry.effort.groups { inquiry.effort.nodes_in_a_group } else { 0 };
            answer.groups.push(self.describe_group(turn, &mut found, group, detailed));
        }
        if !answer.everywhere.is_empty() {
            answer.summary = "It cannot be placed on any node.".to_owned();
            return answer;
        }
        let mut suggested: Vec<&Group> = Vec::new();
        for group in groups.iter().take(inquiry.effort.groups) {
            let is_asked_for = Some(group.nearest()) == focus;
            let is_needless =
                found.finds_room() || suggested.iter().any(|better| group.is_worse_than(better));
            if answer.nearest.len() < MOST_NEAR_MISSES
                && (is_asked_for || !is_needless)
                && let Some(miss) = self.near_miss(turn, group.nearest())
            {
                answer.nearest.push(miss);
                suggested.extend((!is_asked_for).then_some(group));
            }
        }
        if found.finds_room() {
            let contested =
                self.others.contested(&turn.pod, &found.passing, self.world.cache.snapshot()).len();
            answer.notes.extend((contested > 0).then(|| format!("It keeps off {contested} of the nodes for now: another scheduler may be about to place pods there.")));
            self.rank(turn, &mut found, &mut answer);
        } else {
            answer.summary = format!("It fits on none of the {} nodes.", all.len());
            answer.preemption = seeks_victims.then(|| self.victims_for(turn)).flatten();
        }
        answer
    }

    fn rule(&self, turn: &Turn, plugin: Option<usize>, text: String) -> Rule {
        Rule {
            plugin: plugin.map(|index| self.world.profiles[turn.profile].plugins[index].name.to_owned()),
            text,
        }
    }

    fn name_of(&self, node: NodeId) -> Symbol {
        self.world.cache.snapshot().node(node).map(|node| node.name.clone()).unwrap_or_default()
    }

    fn describe_group(
        &mut self,
        turn: &Turn,
        found: &mut Examination,
        group: &Group,
        detailed: usize,
    ) -> NodeGroup {
        let detail = |&(_, node): &(f64, NodeId)| {
            let hindrances = self.world.trial(turn).hindrances(found, node).into_iter();
            let rules =
                hindrances.map(|(plugin, hindrance)| self.rule(turn, plugin, hindrance.detail)).collect();
            NodeDetail { node: self.name_of(node), rules }
        };
        let details = group.nodes.iter().take(detailed).map(detail).collect();
        let causes = group.causes.iter().map(|position| &found.causes[*position]);
        NodeGroup {
            causes: causes.map(|cause| self.rule(turn, Some(cause.plugin), cause.reason.clone())).collect(),
            nodes: group.nodes.iter().map(|(_, node)| self.name_of(*node)).collect(),
            details,
        }
    }

    fn rank(&mut self, turn: &Turn, found: &mut Examination, answer: &mut Explanation) {
        let trial = self.world.trial(turn);
        if let Err(error) = trial.run().score(&mut found.state, &found.passing, &mut self.ranking) {
            answer.summary = format!("It passes the filters, but cannot be scored: {error}.");
            return;
        }
        let snapshot = trial.snapshot();
        let choice = self.ranking.top(&found.passing, MOST_RANKED, snapshot);
        answer.node = choice.leaders.first().map(|(node, _)| node.clone());
        answer.summary = format!("It fits on {} of the {} nodes.", choice.feasible, snapshot.nodes().len());
        (answer.verdict, answer.ranking) = (Verdict::Fits, Some(standings(trial.profile, &choice)));
    }

    fn victims_for(&mut self, turn: &Turn) -> Option<Eviction> {
        let Err(NoNode::Refused(diagnosis)) = self.choose(turn, &mut CycleState::default()) else {
            return None;
        };
        let Remedy::Evict { node, victims } = self.seek_victims(turn, &diagnosis, None)? else { return None };
        Some(Eviction {
            node: self.name_of(node),
            victims: victims.iter().map(ToString::to_string).collect(),
        })
    }
}
