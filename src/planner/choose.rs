//! Choosing a node for one pod: prefilter, filter and score.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::dry_run::total;
use super::other_schedulers::YIELDING;
use super::{Failure, Planner, QueuedPod, Status, Txn};
use crate::cache::{NodeSet, Nomination};
use crate::framework::{Candidates, Choice, CycleState, Diagnosis, Need, Reason, Rejected};
use crate::model::{Changes, NodeId, Pod};

pub(super) enum NoNode {
    /// By the prefilters and filters.
    Refused(Diagnosis),
    Other(Failure),
}

impl Planner {
    /// The nominated pods whose room this one has to leave alone.
    fn rivals<'a>(
        &self,
        queued: &QueuedPod,
        nominations: &'a [Nomination],
    ) -> impl Iterator<Item = &'a Arc<Pod>> {
        let outranks = if self.is_planning_a_hold { Nomination::outranks_hold } else { Nomination::outranks };
        nominations
            .iter()
            .filter(move |it| outranks(it, &queued.pod, &queued.seniority, &queued.bid))
            .map(|it| &it.pod)
    }

    pub(super) fn rivals_on(&self, queued: &QueuedPod, node: NodeId) -> impl Iterator<Item = &Arc<Pod>> {
        let snapshot = self.snapshot();
        self.rivals(queued, snapshot.node(node).map_or(&[], |node| snapshot.nominations().on(&node.name)))
    }

    pub(crate) fn cannot_honour(&self, queued: &QueuedPod) -> Option<String> {
        self.profiles[queued.profile].cannot_honour(&queued.pod, &self.caches)
    }

    /// Why a pod that is on its way to a node no longer fits there.
    pub(crate) fn recheck(
        &mut self,
        QueuedPod { pod, profile, .. }: &QueuedPod,
        node: NodeId,
    ) -> Option<Reason> {
        let mut txn = self.begin();
        txn.remove(&pod.uid);
        txn.run(*profile, pod, txn.now()).recheck(node)
    }
}

impl Txn<'_> {
    /// It `consults` extenders only for a lone pod. A gang's members are asked about once they all have places.
    pub(super) fn choose(
        &mut self,
        queued: &QueuedPod,
        within: &NodeSet,
        state: &mut CycleState,
        consults: bool,
    ) -> Result<NodeId, NoNode> {
        let unsettled = |rejected| NoNode::Other(Failure::of_consulting(rejected));
        if let Some(message) = self.cannot_honour(queued) {
            return Err(NoNode::Other(Failure::unsupported(message)));
        }
        if let Some(node) = self.nominated_if_ready(queued, within, state) {
            if consults {
                self.cycle(queued).approve(&[node].into_iter().collect()).map_err(unsettled)?;
            }
            return Ok(node);
        }
        let no_nodes = || NoNode::Other(Failure::no_nodes());
        if self.snapshot().nodes().is_empty() {
            return Err(no_nodes());
        }

        let (mut nodes, mut started) = (Candidates::new(within.clone()), self.now());
        let prepared = self.cycle(queued).pre_filter(state, &mut nodes);
        self.time_stage(queued.profile, "PreFilter", Status::of(&prepared), &mut started);
        match prepared {
            Ok(()) => self.filter(queued, state, &mut nodes),
            Err(Rejected::Unschedulable { plugin, reason }) => {
                return Err(NoNode::Refused(self.cycle(queued).diagnose(nodes, Some((plugin, reason)))));
            }
            Err(rejected) => return Err(NoNode::Other(rejected.into())),
        }

        let run = self.cycle(queued);
        if let Some((plugin, message)) = &nodes.error {
            let name = run.profile.plugins[*plugin].name;
            return Err(NoNode::Other(Failure::error(format!("running {name:?} filter plugin: {message}"))));
        }
        if !nodes.nodes().is_empty() {
            if queued.yields {
                let contested = self.others.contested(&queued.pod, nodes.nodes(), run.snapshot);
                nodes.reject(&contested, Reason::new(YIELDING, Changes::empty()));
                if nodes.nodes().is_empty() {
                    return Err(NoNode::Other(Failure::yielding()));
                }
            }
            if consults {
                run.approve(nodes.nodes()).map_err(unsettled)?;
            }
            let failed = self.failed_nodes.to_avoid(&queued.pod, nodes.nodes(), run.snapshot, queued.started);
            nodes.reject(&failed, Reason::new("node(s) refused the pod before", Changes::empty()));
            run.narrow(state, &mut nodes);
        }
        self.time_stage(queued.profile, "Filter", Status::Success, &mut started);

        let best = match nodes.nodes().len() {
            0 => return Err(NoNode::Refused(run.diagnose(nodes, None))),
            1 => nodes.nodes().nth(0).map(|node| (node, Choice::UNOPPOSED)),
            _ => {
                let outside =
                    if consults { run.outside_scores(nodes.nodes()).map_err(unsettled)? } else { Vec::new() };
                let mut ranking = self.ranking.borrow_mut();
                let scored = run.score(state, nodes.nodes(), &outside, &mut ranking);
                let status = if scored.is_ok() { Status::Success } else { Status::Error };
                self.time_stage(queued.profile, "Score", status, &mut started);
                scored.map_err(|message| NoNode::Other(Failure::error(message)))?;
                ranking.best(nodes.nodes(), run.snapshot, &mut *self.rng.borrow_mut())
            }
        };
        let (node, choice) = best.ok_or_else(no_nodes)?;
        state.choice = Some(choice);
        Ok(node)
    }

    pub(super) fn nominated_if_ready(
        &mut self,
        queued: &QueuedPod,
        within: &NodeSet,
        state: &mut CycleState,
    ) -> Option<NodeId> {
        let name = queued.nominated.as_ref().filter(|_| self.cannot_honour(queued).is_none())?;
        let node = self.snapshot().node_named(name).filter(|node| within.contains(*node))?;
        let is_contested = |txn: &Self| {
            !txn.others.contested(&queued.pod, &[node].into_iter().collect(), txn.snapshot()).is_empty()
        };
        (self.fits_on(queued, node, state) && !(queued.yields_on(name) && is_contested(self))).then_some(node)
    }

    pub(super) fn fits_on(&mut self, queued: &QueuedPod, node: NodeId, state: &mut CycleState) -> bool {
        let mut only = Candidates::new([node].into_iter().collect());
        self.cycle(queued).pre_filter(state, &mut only).is_ok() && {
            self.filter(queued, state, &mut only);
            !only.left.is_empty()
        }
    }

    /// Books the volumes, IPs and devices of the nominated pods that these have to respect, if these need any too.
    pub(super) fn book_for_rivals(&mut self, members: &[QueuedPod]) {
        if self.snapshot().nominations().by_node().next().is_none() {
            return;
        }
        let mut plugins = BTreeSet::new();
        members.iter().for_each(|member| plugins.extend(self.cycle(member).bookers()));
        let lowest = members.iter().min_by_key(|member| member.pod.priority());
        let Some(lowest) = lowest.filter(|_| !plugins.is_empty()) else { return };
        let mut all = Vec::new();
        for (name, nominations) in self.snapshot().nominations().by_node() {
            for pod in
                self.rivals(lowest, nominations).filter(|pod| self.snapshot().placed(&pod.uid).is_none())
            {
                let profile = self.profiles.iter().position(|it| it.name == pod.spec.scheduler_name);
                let rival =
                    profile.map(|profile| QueuedPod { pod: Arc::clone(pod), profile, ..lowest.clone() });
                let rival =
                    rival.filter(|it| self.cycle(it).bookers().any(|plugin| plugins.contains(plugin)));
                all.extend(rival.zip(self.snapshot().node_named(name)));
            }
        }
        all.sort_by(|left, right| left.0.pod.uid.cmp(&right.0.pod.uid));
        all.into_iter().for_each(|(rival, node)| self.book(rival, node));
    }

    /// A node must pass twice: as it is, and with the nominated pods that this pod has to respect. The
    /// first keeps the pod from counting on a partner that may never come.
    pub(super) fn filter(&mut self, queued: &QueuedPod, state: &mut CycleState, nodes: &mut Candidates) {
        self.cycle(queued).filter(state, nodes, None);
        self.filter_with_rivals(queued, nodes);
    }

    pub(super) fn filter_with_rivals(&mut self, queued: &QueuedPod, nodes: &mut Candidates) {
        if nodes.left.is_empty() {
            return;
        }
        if !self.overbooked.is_empty()
            && let Some(booker) = self.cycle(queued).bookers().next()
        {
            let retry_on = Changes::ROOM_FREED | Changes::STORAGE | Changes::CUSTOM;
            nodes.plugin =
                self.profiles[queued.profile].plugins.iter().position(|it| it.name == booker).unwrap_or(0);
            nodes.reject(
                &self.overbooked,
                Reason::new("node(s) had their storage, IPs or devices kept for a pending pod", retry_on),
            );
        }
        let snapshot = self.snapshot();
        let named =
            snapshot.nominations().by_node().filter_map(|(name, on)| Some((snapshot.node_named(name)?, on)));
        let contested = named.filter(|(id, _)| nodes.left.contains(*id));
        let all: Vec<(NodeId, &Arc<Pod>)> =
            contested.flat_map(|(id, on)| self.rivals(queued, on).map(move |pod| (id, pod))).collect();
        if all.is_empty() {
            return;
        }
        if let Some((fit, needs)) = self.cycle(queued).needs()
            && all.iter().all(|(_, pod)| pod.spec.rules.affinity_terms.is_empty())
        {
            let short_of = |need: &Need| -> NodeSet {
                let left = |on: &[(NodeId, &Arc<Pod>)]| {
                    snapshot.headroom(on[0].0, &need.resource) - total(on.iter().map(|it| it.1), need)
                };
                let by_node = all.chunk_by(|one, next| one.0 == next.0);
                by_node.filter(|on| left(on) < need.amount.into()).map(|on| on[0].0).collect()
            };
            let shortages: Vec<NodeSet> = needs.iter().map(short_of).collect();
            nodes.plugin = fit;
            return nodes.reject_for_each(shortages.iter().zip(needs.into_iter().map(|need| need.reason)));
        }
        let all: Vec<(NodeId, Arc<Pod>)> = all.into_iter().map(|(id, pod)| (id, Arc::clone(pod))).collect();
        let mut txn = self.nested();
        all.iter().for_each(|(id, pod)| txn.add(pod, *id));
        let mut contested = Candidates::new(all.iter().map(|(id, _)| *id).collect());
        let (run, mut state) = (txn.cycle(queued), CycleState::default());
        if run.pre_filter(&mut state, &mut contested).is_ok() {
            run.filter(&mut state, &mut contested, None);
        }
        nodes.absorb(contested);
    }
}
