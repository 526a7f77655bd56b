//! Which pods would have to leave a node for another to fit there.

use std::cell::OnceCell;
use std::sync::Arc;

use super::{QueuedPod, Txn};
use crate::cache::{NodeSet, Snapshot};
use crate::framework::{
    Candidates, CycleState, DryRun, Need, PluginCaches, Proposal, Reason, Rejected, Shortlist,
};
use crate::model::{NodeId, Pod, Symbol};

/// What one run of the filters costs, for the pod itself and for each of its volumes and rules.
pub(super) const STEPS_TO_FILTER: usize = 20;

type Victims = Result<Vec<usize>, Vec<Reason>>;

pub(super) fn total<'a>(pods: impl Iterator<Item = &'a Arc<Pod>>, need: &Need) -> i128 {
    pods.map(|pod| i128::from(pod.spec.takes(&need.resource))).sum()
}

/// One pod's search among some nodes.
pub(super) struct Search<'a> {
    txn: Txn<'a>,
    queued: &'a QueuedPod,
    nodes: &'a NodeSet,
    shortlist: &'a mut Shortlist,
    /// The steps that it leaves to later searches, once it has a candidate.
    steps_to_leave: i64,
    /// If other pods matter only by their requests: the pod's needs, and the verdict of the other plugins.
    sums: OnceCell<Option<(Vec<Need>, Candidates)>>,
}

impl<'a> Search<'a> {
    /// Once it has a candidate, it leaves half of the steps to later searches if there are any.
    pub(super) fn new(
        txn: Txn<'a>,
        queued: &'a QueuedPod,
        nodes: &'a NodeSet,
        shortlist: &'a mut Shortlist,
        is_last: bool,
    ) -> Self {
        let steps_to_leave = if is_last { 0 } else { txn.budget / 2 };
        Self { txn, queued, nodes, shortlist, steps_to_leave, sums: OnceCell::new() }
    }

    fn by_sums(&self, node: NodeId, removable: &[Arc<Pod>]) -> Option<Victims> {
        let (run, rivals) = (self.txn.cycle(self.queued), || self.txn.rivals_on(self.queued, node));
        let sums = self.sums.get_or_init(|| {
            let (fit, needs) = run.needs()?;
            let (mut state, mut others) = (CycleState::default(), Candidates::new(self.nodes.clone()));
            run.pre_filter(&mut state, &mut others).ok()?;
            run.filter(&mut state, &mut others, Some(fit));
            Some((needs, others))
        });
        let (needs, others) =
            sums.as_ref().filter(|_| rivals().all(|pod| pod.spec.rules.affinity_terms.is_empty()))?;
        let spare_of = |need: &Need| {
            let freed = total(removable.iter(), need) - total(rivals(), need);
            run.snapshot.headroom(node, &need.resource) + freed - i128::from(need.amount)
        };
        let mut spare: Vec<i128> = needs.iter().map(spare_of).collect();
        if spare.iter().any(|spare| *spare < 0) {
            let short = needs.iter().zip(spare).filter(|(_, spare)| *spare < 0);
            return Some(Err(short.map(|(need, _)| need.reason.clone()).collect()));
        }
        if !others.left.contains(node) {
            let refusals = others.refusals.iter().filter(|refusal| refusal.nodes.contains(node));
            return Some(Err(refusals.map(|refusal| refusal.reason.clone()).collect()));
        }
        let must_go = |position: &usize| {
            let takes = needs.iter().map(|need| i128::from(removable[*position].spec.takes(&need.resource)));
            let can_stay = takes.clone().zip(&spare).all(|(takes, spare)| takes <= *spare);
            takes.zip(&mut spare).filter(|_| can_stay).for_each(|(takes, spare)| *spare -= takes);
            !can_stay
        };
        Some(Ok((0..removable.len()).filter(must_go).collect()))
    }

    fn by_filters(&mut self, node: NodeId, removable: &[Arc<Pod>]) -> Victims {
        let mut txn = self.txn.nested();
        removable.iter().for_each(|pod| txn.remove(&pod.uid));
        let reasons = txn.reasons_against(self.queued, node);
        let must_go = |position: &usize| {
            let mut txn = txn.nested();
            txn.add(&removable[*position], node);
            txn.reasons_against(self.queued, node).is_empty().then(|| txn.keep()).is_none()
        };
        if reasons.is_empty() { Ok((0..removable.len()).filter(must_go).collect()) } else { Err(reasons) }
    }
}

impl DryRun for Search<'_> {
    fn pod(&self) -> &Pod {
        &self.queued.pod
    }

    fn snapshot(&self) -> &Snapshot {
        self.txn.snapshot()
    }

    fn caches(&self) -> &PluginCaches {
        &self.txn.caches
    }

    fn shortlist(&mut self) -> &mut Shortlist {
        self.shortlist
    }

    fn spend(&mut self, steps: usize) {
        self.txn.spend(steps);
    }

    fn has_possible_victims(&self) -> bool {
        self.txn.has_possible_victims(&self.queued.pod)
    }

    fn free(&self, node: NodeId, resource: &Symbol) -> i128 {
        let kept = self.txn.rivals_on(self.queued, node).map(|pod| i128::from(pod.spec.takes(resource)));
        self.snapshot().headroom(node, resource) - kept.sum::<i128>()
    }

    fn needs(&self) -> Option<Vec<Need>> {
        self.txn.cycle(self.queued).needs().map(|(_, needs)| needs)
    }

    fn needs_review(&self) -> bool {
        self.txn.may_consult && self.txn.cycle(self.queued).has_victims_reviewed()
    }

    fn review(&self, proposals: Vec<Proposal>) -> Result<Vec<Proposal>, Rejected> {
        self.txn.cycle(self.queued).review(proposals)
    }

    fn may_visit(&mut self, node: NodeId, has_candidate: bool) -> bool {
        self.txn.spend(1 + self.snapshot().pods_on(node).count());
        self.txn.steps_left > if has_candidate { self.steps_to_leave } else { 0 }
    }

    fn victims_on(&mut self, node: NodeId, removable: &[Arc<Pod>]) -> Victims {
        self.by_sums(node, removable).unwrap_or_else(|| self.by_filters(node, removable))
    }
}

impl Txn<'_> {
    /// Runs the prefilters and filters afresh for one node. No reason means that the pod fits.
    pub(super) fn reasons_against(&mut self, queued: &QueuedPod, node: NodeId) -> Vec<Reason> {
        let Pod { volumes, spec, .. } = &*queued.pod;
        self.spend(
            STEPS_TO_FILTER
                * (1 + volumes.iter().count() + spec.rules.affinity_terms.len() + spec.rules.spread.len()),
        );
        let (mut state, mut nodes) = (CycleState::default(), Candidates::new([node].into_iter().collect()));
        if let Err(rejected) = self.cycle(queued).pre_filter(&mut state, &mut nodes) {
            return vec![rejected.into_reason()];
        }
        self.filter_with_rivals(queued, &mut nodes);
        self.cycle(queued).filter(&mut state, &mut nodes, None);
        nodes.refusals.into_iter().map(|refusal| refusal.reason).collect()
    }
}
