//! Filtering a pod against a cluster that is changed for the purpose, and then changed back.

use std::sync::Arc;

use super::{Candidates, CycleState, Ledgers, Profile, Reason, Run, Signals};
use crate::cache::{Cache, NodeSet, Nomination, Seniority, Snapshot};
use crate::model::{Moment, NodeId, Pod, Symbol};

/// An amount of a resource that a node must have free, and what to say if it has not.
pub(crate) struct Need {
    pub resource: Symbol,
    pub amount: i64,
    pub reason: Reason,
}

/// How a plugin's verdict on a pod depends on the other pods. Trials cost far less if none says
/// `Anything`, since they then come down to sums.
pub(crate) enum Dependence {
    Nothing,
    Requests(Vec<Need>),
    Anything,
}

impl Dependence {
    pub(crate) fn only_if(depends: bool) -> Self {
        if depends { Self::Anything } else { Self::Nothing }
    }
}

/// What preemption makes of a pod that fits nowhere.
pub(crate) enum Remedy {
    Evict {
        node: NodeId,
        victims: Vec<Arc<Pod>>,
    },
    /// Nothing for now, and the pod keeps its nomination.
    Wait(String),
    Hopeless(String),
}

/// One pod's view of a cache that it may change. Every method leaves the cache as it found it.
pub(crate) struct Trial<'a> {
    pub profile: &'a Profile,
    pub pod: &'a Pod,
    pub seniority: &'a Seniority,
    pub cache: &'a mut Cache,
    pub ledgers: &'a Ledgers,
    pub signals: &'a Signals,
    pub now: Moment,
    pub first_queued: Moment,
}

impl<'a> Trial<'a> {
    pub(crate) fn snapshot(&self) -> &Snapshot {
        self.cache.snapshot()
    }

    pub(crate) fn run(&self) -> Run<'_> {
        let Self { profile, pod, signals, now, first_queued, .. } = *self;
        Run { profile, pod, snapshot: self.snapshot(), signals, now, first_queued }
    }

    fn rivals<'n>(&self, nominations: &'n [Nomination]) -> impl Iterator<Item = &'n Arc<Pod>> {
        nominations
            .iter()
            .filter(|nomination| nomination.outranks(self.pod, self.seniority))
            .map(|nomination| &nomination.pod)
    }

    pub(super) fn rivals_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Pod>> {
        let snapshot = self.snapshot();
        self.rivals(snapshot.node(node).map_or(&[], |node| snapshot.nominations().on(&node.name)))
    }

    /// A node must pass twice: as it is, and with the nominated pods that this pod has to respect. The
    /// first keeps the pod from counting on a partner that may never come.
    pub(crate) fn filter(&mut self, state: &mut CycleState, nodes: &mut Candidates) {
        self.run().filter(state, nodes, None);
        self.filter_with_rivals(nodes);
    }

    pub(super) fn filter_with_rivals(&mut self, nodes: &mut Candidates) {
        if nodes.left.is_empty() {
            return;
        }
        let snapshot = self.snapshot();
        let named =
            snapshot.nominations().by_node().filter_map(|(name, on)| Some((snapshot.node_named(name)?, on)));
        let contested = named.filter(|(id, _)| nodes.left.contains(*id));
        let rivals: Vec<(NodeId, &Arc<Pod>)> =
            contested.flat_map(|(id, on)| self.rivals(on).map(move |pod| (id, pod))).collect();
        if rivals.is_empty() {
            return;
        }
        match self.run().needs().filter(|_| rivals.iter().all(|(_, pod)| pod.spec.affinity_terms.is_empty()))
        {
            Some((fit, needs)) => {
                let short_of = |need: &Need| -> NodeSet {
                    let by_node = rivals.chunk_by(|left, right| left.0 == right.0);
                    let taken =
                        |rivals: &[(NodeId, &Arc<Pod>)]| total(rivals.iter().map(|(_, pod)| *pod), need);
                    let short = by_node.filter(|on| {
                        snapshot.headroom(on[0].0, &need.resource) - taken(on) < need.amount.into()
                    });
                    short.map(|on| on[0].0).collect()
                };
                let shortages: Vec<NodeSet> = needs.iter().map(short_of).collect();
                nodes.plugin = fit;
                nodes.reject_for_each(shortages.iter().zip(needs.into_iter().map(|need| need.reason)));
            }
            None => {
                let rivals: Vec<(NodeId, Arc<Pod>)> =
                    rivals.into_iter().map(|(id, pod)| (id, Arc::clone(pod))).collect();
                rivals.iter().for_each(|(id, pod)| drop(self.cache.place(Arc::clone(pod), *id)));
                let mut contested = Candidates::new(rivals.iter().map(|(id, _)| *id).collect());
                let (run, mut state) = (self.run(), CycleState::default());
                if run.pre_filter(&mut state, &mut contested).is_ok() {
                    run.filter(&mut state, &mut contested, None);
                }
                rivals.iter().for_each(|(_, pod)| drop(self.cache.unplace(&pod.uid)));
                nodes.absorb(contested);
            }
        }
    }

    /// Everything afresh, for one node. No reason means that the pod fits.
    pub(crate) fn obstacles(&mut self, node: NodeId) -> Vec<Reason> {
        let (mut state, mut nodes) = (CycleState::default(), Candidates::new([node].into_iter().collect()));
        if let Err(failure) = self.run().pre_filter(&mut state, &mut nodes) {
            return vec![failure.into_reason()];
        }
        self.filter_with_rivals(&mut nodes);
        self.run().filter(&mut state, &mut nodes, None);
        nodes.refusals.into_iter().map(|refusal| refusal.reason).collect()
    }

    /// Prepares to ask which pods would have to leave each of `nodes`.
    pub(crate) fn clearing(&mut self, nodes: &NodeSet) -> Clearing<'_, 'a> {
        let run = self.run();
        let by_sums = run.needs().and_then(|(fit, needs)| {
            let (mut state, mut others) = (CycleState::default(), Candidates::new(nodes.clone()));
            run.pre_filter(&mut state, &mut others).ok()?;
            run.filter(&mut state, &mut others, Some(fit));
            Some((needs, others))
        });
        Clearing { trial: self, by_sums }
    }
}

fn total<'a>(pods: impl Iterator<Item = &'a Arc<Pod>>, need: &Need) -> i128 {
    pods.map(|pod| i128::from(pod.spec.takes(&need.resource))).sum()
}

pub(crate) struct Clearing<'t, 'a> {
    pub trial: &'t mut Trial<'a>,
    /// The pod's needs, and the verdict of every plugin that no other pod can sway.
    by_sums: Option<(Vec<Need>, Candidates)>,
}

impl Clearing<'_, '_> {
    /// Takes all of `removable` off the node, then puts each back in turn if the pod still fits. Returns
    /// the positions of those that could not return, or why the pod would not fit even without them all.
    pub(crate) fn make_room(
        &mut self,
        node: NodeId,
        removable: &[Arc<Pod>],
    ) -> Result<Vec<usize>, Vec<Reason>> {
        let trial = &mut *self.trial;
        match &self.by_sums {
            Some((needs, others)) if trial.rivals_on(node).all(|pod| pod.spec.affinity_terms.is_empty()) => {
                make_room_by_sums(trial, node, removable, needs, others)
            }
            _ => make_room_by_filters(trial, node, removable),
        }
    }
}

fn make_room_by_filters(
    trial: &mut Trial,
    node: NodeId,
    removable: &[Arc<Pod>],
) -> Result<Vec<usize>, Vec<Reason>> {
    removable.iter().for_each(|pod| drop(trial.cache.unplace(&pod.uid)));
    let obstacles = trial.obstacles(node);
    let mut must_go = Vec::new();
    for (position, pod) in removable.iter().enumerate() {
        trial.cache.place(Arc::clone(pod), node);
        if obstacles.is_empty() && !trial.obstacles(node).is_empty() {
            trial.cache.unplace(&pod.uid);
            must_go.push(position);
        }
    }
    must_go.iter().for_each(|position| drop(trial.cache.place(Arc::clone(&removable[*position]), node)));
    if obstacles.is_empty() { Ok(must_go) } else { Err(obstacles) }
}

fn make_room_by_sums(
    trial: &Trial,
    node: NodeId,
    removable: &[Arc<Pod>],
    needs: &[Need],
    others: &Candidates,
) -> Result<Vec<usize>, Vec<Reason>> {
    let spare_of = |need: &Need| {
        let freed = total(removable.iter(), need) - total(trial.rivals_on(node), need);
        trial.snapshot().headroom(node, &need.resource) + freed - i128::from(need.amount)
    };
    let mut spare: Vec<i128> = needs.iter().map(spare_of).collect();
    if spare.iter().any(|spare| *spare < 0) {
        return Err(needs
            .iter()
            .zip(spare)
            .filter(|(_, spare)| *spare < 0)
            .map(|(need, _)| need.reason.clone())
            .collect());
    }
    if !others.left.contains(node) {
        let refusals = others.refusals.iter().filter(|refusal| refusal.nodes.contains(node));
        return Err(refusals.map(|refusal| refusal.reason.clone()).collect());
    }
    let mut must_go = Vec::new();
    for (position, pod) in removable.iter().enumerate() {
        let takes = needs.iter().map(|need| i128::from(pod.spec.takes(&need.resource)));
        if takes.clone().zip(&spare).all(|(takes, spare)| takes <= *spare) {
            takes.zip(&mut spare).for_each(|(takes, spare)| *spare -= takes);
        } else {
            must_go.push(position);
        }
    }
    Ok(must_go)
}
