//! Shadow mode: the core follows a cluster, decides nothing, and judges what other schedulers decide.
//!
//! A scheduler decides on its own view some time before its Binding shows, and each kind has a watch of its
//! own. So a first impression is only a doubt, and is reported if it still stands some seconds later.

mod binds;
mod gangs;
mod history;
mod metrics;
mod pending;
mod report;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use crate::config::Config;
use crate::metrics::Metrics;
use crate::model::{Clock, GangId, Kind, Moment, Object, Pod, Uid, WatchEvent};
use crate::scheduler::Scheduler;
use binds::DoubtedBind;
use gangs::PartlyBound;
use history::History;
pub(crate) use metrics::ShadowMetrics;
pub(crate) use report::{Finding, Findings, Report};

/// For the watches to catch up with each other.
const WAIT_FOR_WATCHES: Duration = Duration::from_secs(5);
/// For a scheduler to try again. It is longer than kube-scheduler's longest back-off.
const WAIT_FOR_SCHEDULER: Duration = Duration::from_secs(15);
/// In place of both, once the shadow is stopping.
const WAIT_AT_THE_END: Duration = Duration::from_secs(3);

pub(crate) struct Shadow {
    core: Scheduler,
    history: Rc<RefCell<History>>,
    /// The oldest first.
    doubted_binds: VecDeque<DoubtedBind>,
    gangs: BTreeMap<GangId, PartlyBound>,
    /// Pods that were marked unschedulable and may fit, the oldest first. One member stands for its gang.
    doubted_refusals: VecDeque<(Moment, Uid, Option<GangId>)>,
    doubted_gangs: HashSet<GangId>,
    /// The pending pods that are in doubt or have been reported.
    noted: HashSet<Uid>,
    has_synced: bool,
    is_stopping: bool,
    pub report: Report,
}

impl Shadow {
    pub(crate) fn new(mut config: Config, clock: Rc<dyn Clock>, metrics: Arc<Metrics>) -> Self {
        let history = Rc::new(RefCell::new(History::default()));
        config.caches.follow_snapshot.push(history.clone());
        let mut core = Scheduler::new(config, clock, 0, metrics);
        (core.is_standby, core.takes_every_pod) = (true, true);
        let (doubted_binds, gangs, doubted_refusals, doubted_gangs, noted, has_synced, is_stopping, report) =
            Default::default();
        Self {
            core,
            history,
            doubted_binds,
            gangs,
            doubted_refusals,
            doubted_gangs,
            noted,
            has_synced,
            is_stopping,
            report,
        }
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.core.is_synced()
    }

    pub(crate) fn watched(&mut self, event: WatchEvent) {
        match &event {
            WatchEvent::Applied(Object::Pod(pod)) => return self.pod_applied(Arc::clone(pod)),
            WatchEvent::Deleted(id) if id.kind == Kind::Pod => {
                self.noted.remove(&id.uid);
                return self.core.handle(event.into());
            }
            _ => {}
        }
        let node = match &event {
            WatchEvent::Applied(Object::Node(node)) => Some(node.name.clone()),
            WatchEvent::Deleted(id) if id.kind == Kind::Node => Some(id.name.clone()),
            _ => None,
        };
        let version = |core: &Scheduler| {
            let snapshot = core.planner().snapshot();
            snapshot.shared_node(snapshot.node_named(node.as_ref()?)?).cloned()
        };
        let old = version(&self.core);
        self.core.handle(event.into());
        if node.is_some() && old == version(&self.core) {
            return;
        }
        old.into_iter().for_each(|old| self.history.borrow_mut().node_replaced(old, self.now()));
        self.look_again_at_binds(node.as_ref());
        self.forget_whole_gangs();
    }

    fn pod_applied(&mut self, pod: Arc<Pod>) {
        let before = self.core.queued(&pod.uid).filter(|_| self.has_synced && !self.is_stopping);
        match (before, &pod.node_name) {
            (Some(before), Some(_)) => self.bound(before, pod),
            (before, _) => {
                let is_news = before.is_some_and(|it| it.pod.unscheduled != pod.unscheduled);
                self.core.handle(WatchEvent::Applied(Object::Pod(Arc::clone(&pod))).into());
                if is_news {
                    self.marked(&pod);
                }
            }
        }
    }

    /// Reports the doubts that have stood for long enough.
    pub(crate) fn tick(&mut self) {
        self.core.idle();
        if !self.is_synced() {
            return;
        }
        if !std::mem::replace(&mut self.has_synced, true) {
            self.core.pending_pods().iter().for_each(|pod| self.marked(pod));
        }
        // A relist deletes pods without a word to the shadow.
        let core = &self.core;
        if self.noted.len() > core.pending_count() {
            self.noted.retain(|uid| core.queued(uid).is_some());
        }
        let before = |wait| self.now().minus(if self.is_stopping { WAIT_AT_THE_END } else { wait });
        let (for_watches, for_scheduler) = (before(WAIT_FOR_WATCHES), before(WAIT_FOR_SCHEDULER));
        self.settle_binds(for_watches);
        self.settle_gangs(for_scheduler);
        self.settle_refusals(for_scheduler);
    }

    /// From now on it takes up no decision, and only settles its doubts.
    pub(crate) fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub(crate) fn has_doubts(&self) -> bool {
        !(self.doubted_binds.is_empty() && self.gangs.is_empty() && self.doubted_refusals.is_empty())
    }

    pub(crate) fn into_report(mut self) -> Report {
        self.report.not_judged += self.doubted_binds.len() as u64;
        self.report
    }

    fn now(&self) -> Moment {
        self.core.planner().now()
    }
}
