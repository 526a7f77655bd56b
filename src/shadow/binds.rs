//! Judging a bind.

use std::sync::Arc;
use std::time::Duration;

use super::Shadow;
use crate::model::{Change, Changes, Moment, Node, Object, Pod, QueueingHint, Symbol, WatchEvent};
use crate::planner::{Objection, QueuedPod, Rating};

const MOST_DOUBTED_BINDS: usize = 10_000;
/// How far another scheduler's watches may be behind its watch of pods.
const LAG: Duration = Duration::from_secs(1);
/// What reaches berth on watches other than those of pods and nodes.
const ELSEWHERE: Changes = Changes::STORAGE
    .union(Changes::CUSTOM)
    .union(Changes::KIND_LISTED)
    .union(Changes::NAMESPACE_LABELS)
    .union(Changes::WORKLOAD);

pub(super) struct DoubtedBind {
    queued: QueuedPod,
    node: Symbol,
    seen: Moment,
    objections: Vec<Objection>,
}

impl Objection {
    /// Binds land in any order, and with a rule such as spread the order decides.
    fn depends_on_order(&self) -> bool {
        self.retry_on.contains(Changes::POD_PLACED)
    }

    /// A rule that reads other pods' labels reads them throughout a topology domain.
    fn reads_other_nodes(&self) -> bool {
        self.retry_on.intersects(Changes::POD_PLACED | Changes::POD_UPDATED)
    }
}

impl DoubtedBind {
    /// The earliest state on which the other scheduler can have decided.
    fn since(&self) -> Moment {
        self.queued.first_queued.minus(LAG)
    }
}

impl Shadow {
    pub(super) fn bound(&mut self, queued: QueuedPod, pod: Arc<Pod>) {
        let (node, was_noted) = (pod.node_name.clone().unwrap_or_default(), self.noted.remove(&pod.uid));
        let (is_synced, planner) = (self.is_synced(), self.core.planner_mut());
        let lack = planner.cannot_honour(&queued);
        let rating = (is_synced && lack.is_none()).then(|| planner.rate(&queued, &node)).flatten();
        self.core.handle(WatchEvent::Applied(Object::Pod(Arc::clone(&pod))).into());
        self.report.observed += 1;
        match (lack, rating) {
            (Some(_), _) if was_noted => return,
            (Some(lack), _) => return self.report.unsupported.add(&pod, Some(&node), lack),
            (None, Some(rating)) => self.report.choices.add(&rating),
            (None, None) if is_synced && self.doubted_binds.len() < MOST_DOUBTED_BINDS => {
                self.doubt(queued, node)
            }
            (None, None) => self.report.not_judged += 1,
        }
        self.member_bound(pod);
    }

    fn doubt(&mut self, queued: QueuedPod, node: Symbol) {
        match self.core.planner_mut().objections(&queued, &node, None) {
            // What the scheduler had booked for the pod, such as devices, looked like another's.
            Some(objections) if objections.is_empty() => self.report.choices.add(&Rating::OnlyChoice),
            Some(objections) => {
                let mut bind = DoubtedBind { queued, node, seen: self.now(), objections };
                let versions = self.history.borrow().versions_of(&bind.node, bind.since());
                versions.iter().for_each(|version| self.drop_lifted(&mut bind, Some(version)));
                self.doubted_binds.push_back(bind);
            }
            None => self.report.not_judged += 1,
        }
    }

    /// Keeps the objections of those plugins that also refuse the node now, or at `version`.
    fn drop_lifted(&mut self, bind: &mut DoubtedBind, version: Option<&Node>) {
        if let Some(now) = self.core.planner_mut().objections(&bind.queued, &bind.node, version) {
            bind.objections.retain(|it| now.iter().any(|other| other.plugin == it.plugin));
        }
    }

    /// The other scheduler may have seen this change to a node, or to another object, before berth did.
    pub(super) fn look_again_at_binds(&mut self, node: Option<&Symbol>) {
        let mut all = std::mem::take(&mut self.doubted_binds);
        for bind in &mut all {
            let may_be_lifted = |it: &Objection| match node {
                Some(node) => *node == bind.node,
                None => it.retry_on.intersects(ELSEWHERE) || it.retry_on.is_empty(),
            };
            if bind.objections.iter().any(may_be_lifted) {
                self.drop_lifted(bind, None);
            }
        }
        self.doubted_binds = all;
    }

    pub(super) fn settle_binds(&mut self, seen_before: Moment) {
        while let Some(bind) = self.doubted_binds.pop_front_if(|bind| bind.seen <= seen_before) {
            let standing = bind.objections.iter().filter(|it| !self.may_be_a_matter_of_timing(&bind, it));
            let reasons: Vec<&str> = standing.map(|it| it.message.as_str()).collect();
            if reasons.is_empty() {
                self.report.not_judged += 1;
            } else {
                self.report.refuse(&bind.queued.pod, Some(&bind.node), reasons.join("; "));
            }
            // The counts that a pod asks for last until it is deleted, which this one may have been already.
            let cache = &mut self.core.planner_mut().cache;
            let held = cache.take_tallies(&bind.queued.pod.uid);
            cache.release_tallies(held);
        }
    }

    /// Whether something that the rule reads has changed around the time of the decision.
    fn may_be_a_matter_of_timing(&self, bind: &DoubtedBind, objection: &Objection) -> bool {
        let (planner, pod) = (self.core.planner(), &bind.queued.pod);
        // Its claims may have gone with it, and their watch may have said so first.
        let is_gone = planner.snapshot().placed(&pod.uid).is_none_or(|it| it.pod.terminating);
        if is_gone && objection.retry_on.intersects(Changes::STORAGE | Changes::CUSTOM) {
            return true;
        }
        // Pods share one watch, so two that were seen on a node together did share it.
        let mut kinds = ELSEWHERE | Changes::POD_UPDATED | Changes::POD_SHRUNK;
        if objection.reads_other_nodes() {
            kinds |= Changes::NODE_LABELS | Changes::NODE_REMOVED;
        }
        if objection.depends_on_order() {
            kinds = Changes::all();
        }
        let run = planner.run(bind.queued.profile, pod, bind.seen);
        let is_relevant = |change: &Change| {
            let (mut pods, name) = (change.pods(), run.profile.plugins[objection.plugin].name);
            let is_cosmetic = pods.next().zip(pods.next()).is_some_and(|(old, new)| {
                (&old.labels, &old.spec, old.terminating) == (&new.labels, &new.spec, new.terminating)
            });
            let is_far_off =
                !change.pods.is_empty() && change.node().is_some_and(|node| node.name != bind.node);
            // A hint says whether room is free now, which is not the question.
            let is_about_room = change.kinds.intersects(Changes::ANY_TO_A_NODE)
                || (!change.pods.is_empty() && !objection.reads_other_nodes());
            change.kinds.intersects(kinds & objection.retry_on)
                && !is_cosmetic
                && (!is_far_off || objection.reads_other_nodes())
                && change.pods().all(|other| other.uid != pod.uid)
                && change.plugin.is_none_or(|plugin| plugin == name)
                && (is_about_room
                    || matches!(run.hint_with_others(objection.plugin, change), QueueingHint::Queue))
        };
        let history = self.history.borrow();
        history.changes_since(bind.since()).any(|change| is_relevant(change) || is_relevant(&change.undone()))
    }
}
