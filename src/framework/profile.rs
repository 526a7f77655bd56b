//! A profile, and running its plugins stage by stage.

use std::cell::Cell;
use std::time::Duration;

use super::cycle::SharedState;
use super::{
    Approval, Candidates, Cycle, CycleState, Dependence, Diagnosis, GangPolicy, Instance, MAX_SCORE, Need,
    NeededBy, PluginCaches, Ranking, Reason, Rejection, Signals, Stage, Task,
};
use crate::cache::{NodeSet, Snapshot};
use crate::model::{Changes, Moment, Node, NodeId, Pod, Rank, Symbol};

/// The plugins behind one scheduler name.
pub(crate) struct Profile {
    pub name: Symbol,
    pub plugins: Vec<Instance>,
    /// For each stage, indexes into `plugins` in running order.
    pub order: [Vec<usize>; Stage::ALL.len()],
    /// Parallel to `plugins`.
    pub weights: Vec<u32>,
    /// The plugins that are off though the profile does not disable them by name, and who needs each.
    pub lacks: Vec<(&'static str, NeededBy)>,
    pub is_simulated: bool,
    /// The steps that its plugins have spent on searches of their own, in this decision.
    pub steps_spent: Cell<usize>,
}

/// Why a stage ended an attempt.
#[derive(Debug)]
pub(crate) enum Rejected {
    Unschedulable { plugin: usize, reason: Reason },
    NotYet { plugin: usize, reason: Reason, patience: Duration },
    Error(String),
}

impl Rejected {
    pub(crate) fn into_reason(self) -> Reason {
        match self {
            Self::Unschedulable { reason, .. } | Self::NotYet { reason, .. } => reason,
            Self::Error(message) => Reason::new(message, Changes::empty()),
        }
    }
}

impl Profile {
    pub(crate) fn at(&self, stage: Stage) -> impl DoubleEndedIterator<Item = (usize, &Instance)> {
        self.order[stage as usize].iter().map(|index| (*index, &self.plugins[*index]))
    }

    /// The name and settings of the plugin that has gangs placed, if the profile has one.
    pub(crate) fn gang_policy(&self) -> Option<(&'static str, GangPolicy)> {
        self.at(Stage::Permit).find_map(|(_, plugin)| Some((plugin.name, plugin.gang_policy?)))
    }

    pub(crate) fn queue_plugin(&self) -> Option<usize> {
        self.at(Stage::Reserve).find(|(_, plugin)| plugin.queue_of.is_some()).map(|(index, _)| index)
    }

    /// The index of the plugin that evicts, if the profile has one.
    pub(crate) fn preemptor(&self) -> Option<usize> {
        self.at(Stage::PostFilter).find(|(_, plugin)| plugin.preempt.is_some()).map(|(index, _)| index)
    }

    /// Why the profile must not bind the pod at all.
    pub(crate) fn cannot_honour(&self, pod: &Pod, caches: &PluginCaches) -> Option<String> {
        pod.spec.unsupported.as_ref().map(Symbol::to_string).or_else(|| {
            let (plugin, _) = self.lacks.iter().find(|(_, is_needed)| is_needed(pod, caches))?;
            Some(format!(
                "the pod needs the plugin {plugin}, which is off in the profile {}; enable it under multiPoint, \
                 or disable it by name to bind such pods without it",
                self.name
            ))
        })
    }

    pub(crate) fn name_at_prebind(&self, position: usize) -> &'static str {
        self.at(Stage::PreBind).nth(position).map_or("", |(_, plugin)| plugin.name)
    }

    pub(crate) fn error(&self, stage: Stage, plugin: usize, message: &str) -> String {
        format!("running {stage:?} plugin {:?}: {message}", self.plugins[plugin].name)
    }

    pub(super) fn failure(&self, stage: Stage, plugin: usize, rejection: Rejection) -> Rejected {
        match rejection {
            Rejection::Unschedulable(reason) => Rejected::Unschedulable { plugin, reason },
            Rejection::NotYet(reason, patience) => Rejected::NotYet { plugin, reason, patience },
            Rejection::Error(message) => Rejected::Error(self.error(stage, plugin, &message)),
        }
    }
}

/// A profile at work on one pod.
pub(crate) struct Run<'a> {
    pub profile: &'a Profile,
    pub pod: &'a Pod,
    pub snapshot: &'a Snapshot,
    pub signals: &'a Signals,
    pub now: Moment,
    pub first_queued: Moment,
}

impl Run<'_> {
    /// The stage's plugins that have `hook`, each with its index and its view of the cycle.
    pub(super) fn each<'s, H: 's>(
        &'s self,
        stage: Stage,
        hook: fn(&Instance) -> &Option<H>,
        shared: Option<&'s SharedState>,
    ) -> impl DoubleEndedIterator<Item = (usize, Cycle<'s>, &'s H)> {
        self.profile.at(stage).filter_map(move |(index, plugin)| {
            Some((index, Cycle { shared, ..self.cycle(plugin) }, hook(plugin).as_ref()?))
        })
    }

    /// The same for a stage after the prefilters, without the plugins that skip this pod.
    fn active<'s, H: 's>(
        &'s self,
        stage: Stage,
        hook: fn(&Instance) -> &Option<H>,
        shared: &'s SharedState,
    ) -> impl DoubleEndedIterator<Item = (usize, Cycle<'s>, &'s H)> {
        self.each(stage, hook, Some(shared)).filter(|(index, ..)| shared.takes_part(*index))
    }

    pub(super) fn cycle(&self, plugin: &Instance) -> Cycle<'_> {
        let Self {
            pod,
            snapshot,
            signals,
            now,
            first_queued,
            profile: &Profile { is_simulated, ref steps_spent, .. },
        } = *self;
        Cycle {
            pod,
            snapshot,
            plugin: plugin.name,
            signals,
            steps_spent,
            shared: None,
            now,
            first_queued,
            is_simulated,
        }
    }

    /// The first plugin that keeps the pod out of the queue.
    pub(crate) fn gate(&self) -> Option<usize> {
        let mut plugins = self.each(Stage::PreEnqueue, |plugin| &plugin.pre_enqueue, None);
        plugins.find(|(_, cycle, admits)| !admits(cycle)).map(|(index, ..)| index)
    }

    /// What the pod waits for, if a plugin that can say so keeps it out of the queue.
    pub(crate) fn awaited(&self) -> Option<String> {
        let plugin = &self.profile.plugins[self.gate()?];
        plugin.awaited.as_ref()?(&self.cycle(plugin))
    }

    pub(crate) fn rank(&self) -> Rank {
        let sorter = self.each(Stage::QueueSort, |plugin| &plugin.queue_sort, None).next();
        let mut rank = sorter.map_or(Rank::by_priority(0), |(_, cycle, rank)| rank(&cycle));
        rank.queue = self
            .each(Stage::Reserve, |plugin| &plugin.queue_of, None)
            .find_map(|(_, cycle, queue_of)| queue_of(&cycle));
        rank
    }

    pub(crate) fn pre_filter(&self, state: &mut CycleState, nodes: &mut Candidates) -> Result<(), Rejected> {
        self.pre_filter_with(|_| true, state, nodes)
    }

    pub(crate) fn pre_filter_without_gang(
        &self,
        state: &mut CycleState,
        nodes: &mut Candidates,
    ) -> Result<(), Rejected> {
        self.pre_filter_with(|plugin| plugin.gang_policy.is_none(), state, nodes)
    }

    /// Only the checks on the pod's gang as a whole.
    pub(crate) fn gang_pre_filter(
        &self,
        state: &mut CycleState,
        nodes: &mut Candidates,
    ) -> Result<(), Rejected> {
        self.pre_filter_with(|plugin| plugin.gang_policy.is_some(), state, nodes)
    }

    fn pre_filter_with(
        &self,
        runs: fn(&Instance) -> bool,
        state: &mut CycleState,
        nodes: &mut Candidates,
    ) -> Result<(), Rejected> {
        self.each(Stage::PreFilter, |plugin| &plugin.pre_filter, Some(&state.shared))
            .filter(|(index, ..)| runs(&self.profile.plugins[*index]))
            .try_for_each(|(index, cycle, pre_filter)| {
                nodes.plugin = index;
                let outcome = pre_filter(&cycle, state.slots.of(index), nodes);
                state.shared.prefiltered(index);
                outcome.map_err(|no| self.profile.failure(Stage::PreFilter, index, no))
            })
    }

    /// If other pods matter to this one only through their requests: the plugin that checks those, and
    /// the pod's needs.
    pub(crate) fn needs(&self) -> Option<(usize, Vec<Need>)> {
        let mut found = None;
        let other_prefilters = self
            .profile
            .at(Stage::PreFilter)
            .filter(|(index, _)| !self.profile.order[Stage::Filter as usize].contains(index));
        for (index, plugin) in self.profile.at(Stage::Filter).chain(other_prefilters) {
            match plugin.dependence.as_ref()?(&self.cycle(plugin)) {
                Dependence::Nothing => {}
                Dependence::Requests(needs) if found.is_none() => found = Some((index, needs)),
                Dependence::Requests(_) | Dependence::Anything => return None,
            }
        }
        found
    }

    /// What the pod must find free on a node.
    pub(crate) fn requests(&self) -> Vec<Need> {
        let mut plugins = self.each(Stage::Filter, |plugin| &plugin.dependence, None);
        let needs = plugins.find_map(|(_, cycle, dependence)| match dependence(&cycle) {
            Dependence::Requests(needs) => Some(needs),
            Dependence::Nothing | Dependence::Anything => None,
        });
        needs.unwrap_or_default()
    }

    /// The plugins that would book something for the pod.
    pub(crate) fn bookers(&self) -> impl Iterator<Item = &'static str> {
        let plugins = self.each(Stage::Reserve, |plugin| &plugin.books_for, None);
        plugins.filter(|(_, cycle, books_for)| books_for(cycle)).map(|(_, cycle, _)| cycle.plugin)
    }

    pub(crate) fn narrow(&self, state: &mut CycleState, nodes: &mut Candidates) {
        for (index, cycle, narrow) in self.active(Stage::Filter, |plugin| &plugin.narrow, &state.shared) {
            nodes.plugin = index;
            narrow(&cycle, state.slots.of(index), nodes);
        }
    }

    /// One pass over the cluster as it is, leaving out the plugin `except`.
    pub(crate) fn filter(&self, state: &mut CycleState, nodes: &mut Candidates, except: Option<usize>) {
        for (index, cycle, filter) in self
            .active(Stage::Filter, |plugin| &plugin.filter, &state.shared)
            .filter(|(index, ..)| Some(*index) != except)
        {
            if nodes.left.is_empty() {
                break;
            }
            nodes.plugin = index;
            filter(&cycle, state.slots.of(index), nodes);
        }
    }

    /// Why a reserved pod, lifted off its node, would no longer fit there. Plugins that keep something for
    /// the pod are not asked, since they would count it twice.
    pub(crate) fn recheck(&self, node: NodeId) -> Option<Reason> {
        let keeps_nothing = |plugin: &Instance| {
            ![Stage::Reserve, Stage::Permit, Stage::PreBind].into_iter().any(|stage| plugin.runs_at(stage))
        };
        let (mut state, mut nodes) = (CycleState::default(), Candidates::new([node].into_iter().collect()));
        if let Err(failure) = self.pre_filter_with(keeps_nothing, &mut state, &mut nodes) {
            return Some(failure.into_reason());
        }
        for (index, cycle, filter) in self.active(Stage::Filter, |plugin| &plugin.filter, &state.shared) {
            if !nodes.left.is_empty() && keeps_nothing(&self.profile.plugins[index]) {
                filter(&cycle, state.slots.of(index), &mut nodes);
            }
        }
        nodes.refusals.into_iter().next().map(|refusal| refusal.reason)
    }

    pub(crate) fn diagnose(&self, nodes: Candidates, everywhere: Option<(usize, Reason)>) -> Diagnosis {
        Diagnosis { node_count: self.snapshot.nodes().len(), refusals: nodes.refusals, everywhere }
    }

    /// The pod's whole message.
    pub(crate) fn post_filter(
        &self,
        state: &mut CycleState,
        diagnosis: &Diagnosis,
        on_preemption: Option<String>,
    ) -> String {
        let notes: Vec<String> = self
            .active(Stage::PostFilter, |plugin| &plugin.post_filter, &state.shared)
            .filter_map(|(index, cycle, post_filter)| post_filter(&cycle, state.slots.of(index), diagnosis))
            .chain(on_preemption)
            .collect();
        let message = if notes.is_empty() {
            diagnosis.to_string()
        } else {
            format!("{diagnosis} {}", notes.join(", "))
        };
        self.with_details(state, message)
    }

    pub(crate) fn with_details(&self, state: &mut CycleState, message: String) -> String {
        let plugins = self.active(Stage::PostFilter, |plugin| &plugin.detail, &state.shared);
        let details = plugins.filter_map(|(index, cycle, detail)| detail(&cycle, state.slots.of(index)));
        details.fold(message, |message, detail| format!("{}. {detail}", message.trim_end_matches(['.', ':'])))
    }

    pub(crate) fn lifts_refusal(&self, state: &mut CycleState) -> bool {
        let mut plugins = self.active(Stage::PostFilter, |plugin| &plugin.lifts_refusal, &state.shared);
        plugins.any(|(index, cycle, lifts)| lifts(&cycle, state.slots.of(index)))
    }

    pub(crate) fn score(
        &self,
        state: &mut CycleState,
        nodes: &NodeSet,
        outside: &[(NodeId, i64)],
        ranking: &mut Ranking,
    ) -> Result<(), String> {
        ranking.reset(outside);
        for (index, cycle, score) in self.each(Stage::Score, |plugin| &plugin.score, Some(&state.shared)) {
            let added = ranking.add(nodes, self.profile.weights[index], |scores| {
                if state.shared.takes_part(index) {
                    score(&cycle, state.slots.of(index), scores);
                }
            });
            if let Err(score) = added {
                let message = format!("the score {score} is not between 0 and {MAX_SCORE}");
                return Err(self.profile.error(Stage::Score, index, &message));
            }
        }
        if tracing::enabled!(tracing::Level::TRACE) {
            nodes.iter().for_each(|node| self.trace_scores(ranking, node));
        }
        Ok(())
    }

    fn trace_scores(&self, ranking: &Ranking, id: NodeId) {
        let plugins = self.each(Stage::Score, |plugin| &plugin.score, None).map(|(_, cycle, _)| cycle.plugin);
        let scores: Vec<String> =
            plugins.zip(ranking.scores_of(id)).map(|(plugin, score)| format!("{plugin}={score}")).collect();
        let (node, total) = (self.snapshot.node(id).map(Node::name), ranking.scores_of(id).sum::<i64>());
        tracing::trace!(pod = %self.pod, node, total, scores = scores.join(" "), "scored node");
    }

    pub(crate) fn reserve(&self, state: &mut CycleState, node: &Node) -> Result<(), Rejected> {
        self.active(Stage::Reserve, |plugin| &plugin.reserve, &state.shared).try_for_each(
            |(index, cycle, reserve)| {
                reserve(&cycle, state.slots.of(index), node)
                    .map_err(|no| self.profile.failure(Stage::Reserve, index, no))
            },
        )
    }

    /// The reserve stage of the plugin that keeps queues, which books nothing.
    pub(crate) fn queue_refusal_at_reserve(&self, node: &Node) -> Option<(usize, String)> {
        let (index, mut state) = (self.profile.queue_plugin()?, CycleState::default());
        let plugin = &self.profile.plugins[index];
        let no = plugin.reserve.as_ref()?(&self.cycle(plugin), state.slots.of(index), node).err()?;
        Some((index, self.profile.failure(Stage::Reserve, index, no).into_reason().to_string()))
    }

    pub(crate) fn unreserve(&self, state: &mut CycleState, node: &Node) {
        for (index, cycle, unreserve) in
            self.active(Stage::Reserve, |plugin| &plugin.unreserve, &state.shared).rev()
        {
            unreserve(&cycle, state.slots.of(index), node);
        }
    }

    /// The plugins that make the pod wait, and for how long.
    pub(crate) fn permit(
        &self,
        state: &mut CycleState,
        node: &Node,
    ) -> Result<Vec<(&'static str, Duration)>, Rejected> {
        let mut waits = Vec::new();
        for (index, cycle, permit) in self.active(Stage::Permit, |plugin| &plugin.permit, &state.shared) {
            match permit(&cycle, state.slots.of(index), node)
                .map_err(|no| self.profile.failure(Stage::Permit, index, no))?
            {
                Approval::Allow => {}
                Approval::Wait(timeout) => waits.push((cycle.plugin, timeout)),
            }
        }
        Ok(waits)
    }

    /// The next prebind task, with its plugin's position in the stage. It skips the first `done` plugins.
    pub(crate) fn pre_bind(&self, state: &mut CycleState, node: &Node, done: usize) -> Option<(usize, Task)> {
        let plugins = self.each(Stage::PreBind, |plugin| &plugin.pre_bind, Some(&state.shared)).enumerate();
        let mut left = plugins.skip(done).filter(|(_, (index, ..))| state.shared.takes_part(*index));
        left.find_map(|(at, (index, cycle, pre_bind))| {
            Some((at, pre_bind(&cycle, state.slots.of(index), node)?))
        })
    }

    pub(crate) fn bind(&self, state: &mut CycleState, node: &Node) -> Option<(usize, Task)> {
        let mut plugins = self.each(Stage::Bind, |plugin| &plugin.bind, Some(&state.shared));
        plugins.find_map(|(index, cycle, bind)| Some((index, bind(&cycle, state.slots.of(index), node)?)))
    }

    pub(crate) fn post_bind(&self, state: &mut CycleState, node: &Node) {
        for (index, cycle, post_bind) in
            self.active(Stage::PostBind, |plugin| &plugin.post_bind, &state.shared)
        {
            post_bind(&cycle, state.slots.of(index), node);
        }
    }
}
