//! Explaining a pending pod: planning for it in a transaction that is never kept.

mod near_miss;

use std::sync::Arc;

use super::choose::NoNode;
use super::place::{Batch, Goal};
use super::plan::CUT_SHORT;
use super::{Planner, QueuedPod, Txn, Unit};
use crate::answers::{
    Eviction, Explanation, GangProgress, NodeDetail, NodeGroup, NodeRanking, PluginScore, RankedNode, Rule,
    Verdict,
};
use crate::cache::{Basis, NodeSet, Snapshot};
use crate::framework::{
    Candidates, Choice, CycleState, Examination, Fix, Gang, Obstacle, Preemption, Profile, Shortlist, Stage,
};
use crate::model::{NodeId, Pod, Symbol};

const MOST_RANKED: usize = 10;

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

pub(crate) fn node_ranking(profile: &Profile, choice: &Choice) -> NodeRanking {
    let consulting = || profile.at(Stage::Filter).filter(|(_, plugin)| plugin.consult.is_some());
    let plugins =
        || profile.at(Stage::Score).filter(|(_, plugin)| plugin.runs_at(Stage::Score)).chain(consulting());
    let nodes = choice.leaders.iter().map(|(node, scores)| RankedNode {
        node: node.clone(),
        total: scores.iter().sum(),
        scores: plugins()
            .zip(scores)
            .map(|((_, plugin), score)| PluginScore { plugin: plugin.name.to_owned(), score: *score })
            .collect(),
    });
    NodeRanking { feasible: choice.feasible, tied: choice.tied, nodes: nodes.collect() }
}

impl Planner {
    /// `unit` is the one that `asked` would be placed with.
    pub(crate) fn explain(&mut self, asked: &QueuedPod, unit: &Unit, inquiry: &Inquiry) -> Explanation {
        // What plugins would tell the pod is left to its real cycle, and so are the random numbers.
        let (signals, rng) = (self.signals.take(), self.rng.clone());
        let refusal = self.queue_refusal(asked);
        let mut answer = match &unit.gang {
            Some((gang, _)) => self.begin().explain_member(asked, unit, gang, inquiry),
            None => {
                let mut txn = self.begin();
                txn.book_for_rivals(&unit.members);
                txn.explain_alone(asked, inquiry, inquiry.effort.seeks_victims)
            }
        };
        (self.signals, self.rng) = (signals.into(), rng);
        if let Some(queueing) = self.caches.queueing() {
            answer.notes.extend(queueing.borrow_mut().describe(&asked.pod, self.snapshot(), self.now()));
        }
        if let Some((plugin, refusal)) = refusal {
            answer.everywhere.push(Rule {
                plugin: Some(self.profiles[asked.profile].plugins[plugin].name.to_owned()),
                text: refusal.reason.to_string(),
            });
            (answer.verdict, answer.node, answer.ranking) = (Verdict::DoesNotFit, None, None);
            answer.summary = "Its queue keeps it waiting.".to_owned();
        }
        let unasked =
            |whom| format!("This answer does not ask {whom}, which may refuse nodes or prefer others.");
        answer.notes.extend(self.cycle(asked).consulted().map(unasked));
        answer
    }
}

impl Txn<'_> {
    fn explain_member(
        &mut self,
        asked: &QueuedPod,
        unit: &Unit,
        gang: &Gang,
        inquiry: &Inquiry,
    ) -> Explanation {
        self.take_nominations(unit);
        let seniority = unit.members.first().unwrap_or(asked).seniority.clone();
        self.book_for_rivals(&unit.members);
        let mut answer = self.explain_alone(&QueuedPod { seniority, ..asked.clone() }, inquiry, false);
        let (gap, mut stuck, everywhere) = (self.resource_gap(unit), None, self.snapshot().nodes().clone());
        let is_too_large = gang.missing.total > inquiry.effort.gang_members;
        let obstacles = (!is_too_large).then(|| self.arrange(unit, Goal::Explain).err()).flatten();
        let (rule, was_cut_short) =
            obstacles.as_ref().map_or((None, false), |it| (it.rule.as_ref(), it.was_cut_short));
        if obstacles.is_some() && rule.is_none() {
            let batch = Batch::whole(unit, Goal::Explain, &everywhere);
            let failures = self.place(&batch, |txn, member| {
                stuck.get_or_insert_with(|| {
                    (member.pod.to_string(), txn.explain_alone(member, inquiry, false))
                });
            });
            self.place_the_rest(&batch, &failures);
        }
        let (name, quorum) = (gang.id.to_string(), gang.quorum);
        let stuck = stuck.map(|(member, as_it_saw_things)| {
            answer = as_it_saw_things;
            member
        });
        let missing = self.caches.gang_of(&asked.pod).map_or(quorum, |gang| gang.missing.total);
        let reached = (quorum - missing).clamp(0, quorum);
        let shortfall = format!("{name} reaches {reached} of its quorum of {quorum}");
        let node = self.snapshot().node_of(&asked.pod.uid).map(|node| self.name_of(node));
        let summary = match (&stuck, rule) {
            _ if is_too_large => (answer.verdict == Verdict::Fits)
                .then(|| format!("It would fit alone, but {name} needs {quorum} members at once.")),
            _ if obstacles.is_none() && gap.is_some() => {
                Some(format!("The cluster is too small for {name}."))
            }
            _ if obstacles.is_none() => (gang.has_topology && node.is_none())
                .then(|| format!("Other members of {name} take the room that its topology leaves.")),
            (_, Some(rule)) => Some(format!("{name} {rule}.")),
            (Some(member), _) => Some(format!("{shortfall}. It is stuck at {member}. {}", answer.summary)),
            (None, _) => Some(format!("{shortfall}: it has too few members that can be placed.")),
        };
        if let Some(summary) = summary {
            (answer.verdict, answer.summary, answer.node, answer.ranking) =
                (Verdict::DoesNotFit, summary, None, None);
        } else if let Some(node) = node.filter(|_| obstacles.is_none()) {
            // Where it would go alone may be no place for the gang.
            if gang.has_topology || answer.verdict != Verdict::Fits {
                (answer.summary, answer.ranking) =
                    (format!("It fits on {node}, with the rest of {name}."), None);
            }
            (answer.verdict, answer.node) = (Verdict::Fits, Some(node));
        }
        answer.notes.extend(was_cut_short.then(|| CUT_SHORT.to_owned()));
        let plugin = self.profiles[asked.profile].gang_policy().map(|(plugin, _)| plugin.to_owned());
        answer.everywhere.extend(gap.map(|gap| Rule { plugin, text: gap.to_string() }));
        let untried =
            "The gang is too large to try between two cycles. `berth explain` without --server tries it.";
        answer.notes.extend(is_too_large.then(|| untried.to_owned()));
        Explanation {
            gang: Some(GangProgress { name, quorum, reached, stuck, is_held: gang.is_held }),
            ..answer
        }
    }

    fn examine(&mut self, queued: &QueuedPod, among: &NodeSet) -> Examination {
        let mut found = self.cycle(queued).examine(among);
        let mut rest = Candidates::new(found.passing.clone());
        self.filter_with_rivals(queued, &mut rest);
        if found.everywhere.is_empty() && !rest.left.is_empty() {
            self.cycle(queued).narrow(&mut found.state, &mut rest);
        }
        found.note(rest.refusals);
        found
    }

    /// Each with its plugin, but for the room that is kept for others. That room counts as taken.
    fn obstacles(
        &mut self,
        queued: &QueuedPod,
        found: &mut Examination,
        node: NodeId,
    ) -> Vec<(Option<usize>, Obstacle)> {
        let (rivals, mut txn): (Vec<Arc<Pod>>, _) =
            (self.rivals_on(queued, node).cloned().collect(), self.nested());
        rivals.iter().for_each(|pod| txn.add(pod, node));
        let first = rivals.first().and_then(|pod| txn.snapshot().nominations().get(&pod.uid));
        let kept = first.map(|first| match (&first.basis, &first.gang, rivals.len() - 1) {
            (Basis::Hold(_), gang, _) => {
                let holder = gang.as_ref().map_or_else(|| format!("pod {}", first.pod), ToString::to_string);
                let until = first
                    .progress
                    .expected_start
                    .map(|it| format!("; only work that ends by {} may use it", it.format(0)));
                format!("room is held for {holder}, which has waited long{}", until.unwrap_or_default())
            }
            (.., 0) => format!("room is kept for the pending pod {}", first.pod),
            (.., more) => format!("room is kept for the pending pod {} and {more} more", first.pod),
        });
        let own = txn.cycle(queued).obstacles(found, node).into_iter().map(|(plugin, it)| (Some(plugin), it));
        own.chain(kept.map(|detail| (None, Obstacle::new(detail)))).collect()
    }

    fn explain_alone(&mut self, queued: &QueuedPod, inquiry: &Inquiry, seeks_victims: bool) -> Explanation {
        let all = self.snapshot().nodes().clone();
        let mut found = self.examine(queued, &all);
        let focus = inquiry.node.as_ref().and_then(|name| self.snapshot().node_named(name));
        let groups = by_cause(&found, &queued.pod, self.snapshot(), focus);

        let whole =
            found.everywhere.iter().map(|(plugin, text)| self.rule(queued, Some(*plugin), text.clone()));
        let own = [
            self.cannot_honour(queued),
            queued.pod.terminating.then(|| "the pod is being deleted".to_owned()),
        ];
        let everywhere =
            own.into_iter().flatten().map(|text| self.rule(queued, None, text)).chain(whole).collect();
        let mut answer = Explanation { everywhere, ..Explanation::default() };
        for (position, group) in groups.iter().enumerate() {
            let detailed = if position < inquiry.effort.groups { inquiry.effort.nodes_in_a_group } else { 0 };
            answer.groups.push(self.describe_group(queued, &mut found, group, detailed));
        }
        for (plugin, Obstacle { detail, fixes }) in self.cycle(queued).obstacles_anywhere() {
            if found.everywhere.iter().all(|(refuser, _)| *refuser != plugin) {
                answer.notes.extend((!detail.is_empty()).then(|| format!("Meanwhile {detail}.")));
                continue;
            }
            answer.everywhere.extend((!detail.is_empty()).then(|| self.rule(queued, Some(plugin), detail)));
            answer.advice.extend(
                fixes
                    .into_iter()
                    .filter_map(|fix| if let Fix::Advice(text) = fix { Some(text) } else { None }),
            );
        }
        if !answer.everywhere.is_empty() {
            answer.summary = "It cannot be placed on any node.".to_owned();
            return answer;
        }
        answer.nearest = self.near_misses(queued, &groups, focus, found.finds_room(), inquiry.effort);
        if found.finds_room() {
            let contested = self.others.contested(&queued.pod, &found.passing, self.snapshot()).len();
            answer.notes.extend((contested > 0).then(|| format!("It keeps off {contested} of the nodes for now: another scheduler may be about to place pods there.")));
            self.rank(queued, &mut found, &mut answer);
        } else {
            answer.summary = format!("It fits on none of the {} nodes.", all.len());
            answer.preemption = seeks_victims.then(|| self.victims_for(queued)).flatten();
        }
        answer
    }

    fn rule(&self, queued: &QueuedPod, plugin: Option<usize>, text: String) -> Rule {
        Rule {
            plugin: plugin.map(|index| self.profiles[queued.profile].plugins[index].name.to_owned()),
            text,
        }
    }

    fn name_of(&self, node: NodeId) -> Symbol {
        self.snapshot().node(node).map(|node| node.name.clone()).unwrap_or_default()
    }

    fn describe_group(
        &mut self,
        queued: &QueuedPod,
        found: &mut Examination,
        group: &Group,
        detailed: usize,
    ) -> NodeGroup {
        let detail = |&(_, node): &(f64, NodeId)| {
            let obstacles = self.obstacles(queued, found, node).into_iter();
            let rules =
                obstacles.map(|(plugin, obstacle)| self.rule(queued, plugin, obstacle.detail)).collect();
            NodeDetail { node: self.name_of(node), rules }
        };
        let details = group.nodes.iter().take(detailed).map(detail).collect();
        let causes = group.causes.iter().map(|position| &found.causes[*position]);
        NodeGroup {
            causes: causes.map(|cause| self.rule(queued, Some(cause.plugin), cause.reason.clone())).collect(),
            nodes: group.nodes.iter().map(|(_, node)| self.name_of(*node)).collect(),
            details,
        }
    }

    fn rank(&self, queued: &QueuedPod, found: &mut Examination, answer: &mut Explanation) {
        let (run, mut ranking) = (self.cycle(queued), self.ranking.borrow_mut());
        if let Err(error) = run.score(&mut found.state, &found.passing, &[], &mut ranking) {
            answer.summary = format!("It passes the filters, but cannot be scored: {error}.");
            return;
        }
        let snapshot = self.snapshot();
        let choice = ranking.top(&found.passing, MOST_RANKED, snapshot);
        answer.node = choice.leaders.first().map(|(node, _)| node.clone());
        answer.summary = format!("It fits on {} of the {} nodes.", choice.feasible, snapshot.nodes().len());
        (answer.verdict, answer.ranking) = (Verdict::Fits, Some(node_ranking(run.profile, &choice)));
    }

    fn victims_for(&mut self, queued: &QueuedPod) -> Option<Eviction> {
        let everywhere = self.snapshot().nodes().clone();
        let Err(NoNode::Refused(diagnosis)) =
            self.choose(queued, &everywhere, &mut CycleState::default(), false)
        else {
            return None;
        };
        let Preemption::Evict { node, victims } =
            self.preempt(queued, &diagnosis, None, &mut Shortlist::default(), true)?
        else {
            return None;
        };
        Some(Eviction {
            node: self.name_of(node),
            victims: victims.pods.iter().map(ToString::to_string).collect(),
        })
    }
}

struct Group {
    /// Positions among the examination's.
    pub causes: Vec<usize>,
    /// The nearest first, each with how far off it is. Never empty.
    pub nodes: Vec<(f64, NodeId)>,
}

impl Group {
    /// Whether its nearest node has every fault of the other's, and is at least as short of resources.
    fn is_worse_than(&self, other: &Self) -> bool {
        let lack = |group: &Self| group.nodes[0].0 - group.causes.len() as f64;
        other.causes.iter().all(|cause| self.causes.contains(cause)) && lack(self) >= lack(other) - 1e-9
    }
}

/// `focus` leads its group, which leads the rest.
fn by_cause(found: &Examination, pod: &Pod, snapshot: &Snapshot, focus: Option<NodeId>) -> Vec<Group> {
    let mut parts: Vec<(Vec<usize>, NodeSet)> =
        vec![(Vec::new(), snapshot.nodes().clone().without(&found.passing))];
    for (position, cause) in found.causes.iter().enumerate() {
        let split = |(causes, nodes): (Vec<usize>, NodeSet)| {
            [
                ([&causes[..], &[position]].concat(), nodes.clone().and(&cause.nodes)),
                (causes, nodes.without(&cause.nodes)),
            ]
        };
        parts = parts.into_iter().flat_map(split).filter(|(_, nodes)| !nodes.is_empty()).collect();
    }
    let lacks = snapshot.lacks(pod);
    let is_too_small = |node: NodeId| {
        let offers = |resource| snapshot.node(node).map_or(0, |it| it.allocatable.get(resource));
        pod.spec
            .requests
            .iter()
            .any(|(resource, amount)| amount > offers(resource) && !snapshot.is_supplied(resource))
    };
    // Each cause counts 1, each resource the share of its request that is missing, and being too small even if empty 2.
    let distance = |causes: usize, node: NodeId| {
        if Some(node) == focus {
            0.0
        } else {
            causes as f64 + lacks.on(node).sum::<f64>() + if is_too_small(node) { 2.0 } else { 0.0 }
        }
    };
    let group = |(causes, nodes): (Vec<usize>, NodeSet)| {
        let mut nodes: Vec<(f64, NodeId)> =
            nodes.iter().map(|node| (distance(causes.len(), node), node)).collect();
        nodes.sort_by(|left, right| left.0.total_cmp(&right.0));
        (!nodes.is_empty()).then_some(Group { causes, nodes })
    };
    let mut groups: Vec<Group> = parts.into_iter().filter_map(group).collect();
    groups.sort_by(|left, right| left.nodes[0].0.total_cmp(&right.nodes[0].0));
    groups
}
