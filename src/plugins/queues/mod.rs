//! Queues: limits, shares and reclaim between tenants, from Volcano's Queues and from ElasticQuotas.

mod admission;
mod amounts;
mod cache;
mod chores;
mod ledger;
mod objects;
mod order;
mod reclaim;
mod refresh;
mod report;
mod shares;
mod sleepers;
mod status;
#[cfg(test)]
mod tests;
mod tree;
mod work;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde::Deserialize;

use crate::{
    ApiKind, Changes, Cycle, FieldError, Free, GangId, GangTerms, Hooks, Moment, Node, Plugin, PluginCache,
    Pod, QueueRefusal, QueueSummary, Queueing, Reason, ReclaimRank, Rejection, Reserve, Setup, Snapshot,
    Stages, Standing, Symbol, Uid,
};
use ledger::Ledger;
use order::Head;
use work::WorkId;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Args {
    reclaim: bool,
    usage_half_life_seconds: u32,
    /// By device class.
    count_devices_as: BTreeMap<String, Symbol>,
}

impl Default for Args {
    fn default() -> Self {
        let count_devices_as = [("gpu.nvidia.com".to_owned(), Symbol::new("nvidia.com/gpu"))].into();
        Self { reclaim: true, usage_half_life_seconds: 86_400, count_devices_as }
    }
}

pub(crate) struct Queues(Rc<RefCell<Ledger>>);

impl Plugin for Queues {
    const NAME: &'static str = cache::NAME;
    type Args = Args;
    type State = ();

    fn new(args: Args, setup: &mut Setup) -> Result<Self, FieldError> {
        setup.require("Coscheduling");
        setup.needs_rights(
            "manifests/components/queues/rbac.yaml",
            include_str!("../../../manifests/components/queues/rbac.yaml"),
        );
        let shared = setup.cache::<Ledger>()?;
        let mut ledger = shared.borrow_mut();
        let as_resource =
            |(class, name)| (Symbol::new(&format!("deviceclass.resource.kubernetes.io/{class}")), name);
        let settings = (
            args.reclaim,
            f64::from(args.usage_half_life_seconds),
            args.count_devices_as.into_iter().map(as_resource).collect(),
        );
        if !ledger.profiles.is_empty()
            && settings != (ledger.reclaims, ledger.half_life, ledger.counted_as.clone())
        {
            return Err(FieldError::new("", "hold for the whole process, and an earlier profile has others"));
        }
        (ledger.reclaims, ledger.half_life, ledger.counted_as) = settings;
        ledger.profiles.insert(Symbol::new(setup.profile()));
        drop(ledger);
        Ok(Self(shared))
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.reserve().queues(|plugin, pod| plugin.0.borrow().queue_of(&pod.uid))
    }
}

impl Reserve for Queues {
    fn reserve(&self, cycle: &Cycle, (): &mut (), _: &Node) -> Result<(), Rejection> {
        let mut ledger = self.0.borrow_mut();
        // Only now is it known how many devices it gets.
        ledger.count_devices(&cycle.pod().uid, cycle.snapshot());
        let Some((member, queue)) =
            ledger.work_of(&cycle.pod().uid).and_then(|(member, work)| Some((member, work.queue?)))
        else {
            return Ok(());
        };
        let as_rejection = |it: QueueRefusal| {
            Rejection::Unschedulable(Reason::new(it.reason.to_string(), Changes::ROOM_FREED))
        };
        ledger.check_placed(member, queue).map_err(as_rejection)
    }

    fn unreserve(&self, _: &Cycle, (): &mut (), _: &Node) {}
}

impl PluginCache for Ledger {
    fn new(setup: &mut Setup) -> Result<Self, FieldError> {
        let mut ledger = Self::default();
        (ledger.peers, ledger.listings) = (setup.peers(), setup.listings());
        ledger.rebuild();
        Ok(ledger)
    }

    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.watch_objects().watch_pods().watch_attempts().follow_snapshot().tick().report().queueing()
    }
}

impl Queueing for Ledger {
    fn queue_of(&self, pod: &Uid) -> Option<Symbol> {
        self.work_of(pod)?.1.queue.map(|queue| self.tree.queues[queue].name.clone())
    }

    fn set_head(&mut self, queue: &Symbol, pod: Option<&Uid>) {
        match pod {
            Some(pod) => self.order.heads.insert(queue.clone(), pod.clone()),
            None => self.order.heads.remove(queue),
        };
        self.order.unranked.extend(self.tree.find(queue));
    }

    fn next_queue(&mut self, snapshot: &Snapshot, now: Moment) -> Option<Symbol> {
        if self.order.heads.len() < 2 {
            return None;
        }
        self.refresh_shares(snapshot);
        let head_of = |pod: &Uid| {
            let member = self.members.get(pod)?;
            let work = self.works.get(member.work.as_ref()?)?;
            Some(Head { wanted: work.wanted_with(member), is_broken: work.is_broken() })
        };
        self.order
            .next(&self.tree, now, self.half_life, head_of)
            .map(|queue| self.tree.queues[queue].name.clone())
    }

    fn admit(&mut self, pod: &Pod, snapshot: &Snapshot, _: Moment) -> Result<(), QueueRefusal> {
        let is_unread = |kind: &&ApiKind| !self.listings.is_absent(kind) && !self.is_simulated;
        let unread = [&objects::QUEUES, &objects::QUOTAS]
            .into_iter()
            .filter(is_unread)
            .find_map(|kind| Some((kind, self.listings.problem(kind)?)));
        if let Some((kind, why)) = unread.filter(|_| !pod.is_fixture) {
            let reason = Reason::new(format!("cannot read {}: {why}", kind.resource()), Changes::KIND_LISTED);
            return Err(QueueRefusal { reason, needs_nodes: false, is_a_limit: false });
        }
        self.count_devices(&pod.uid, snapshot);
        self.refresh(snapshot);
        if let Some(id) = self.members.get(&pod.uid).and_then(|member| member.work.clone()) {
            self.assess(&id, snapshot);
        }
        self.work_of(&pod.uid).map_or(Ok(()), |(member, work)| self.check(member, work))
    }

    fn standing(&mut self, pod: &Pod, snapshot: &Snapshot, now: Moment) -> Option<Standing> {
        self.refresh(snapshot);
        self.queue_of(&pod.uid)?;
        self.refresh_shares(snapshot);
        self.standing_of(&pod.uid, now)
    }

    fn victims_for_limit(&self, pod: &Pod) -> Option<Vec<Uid>> {
        self.victims_under_limit(&pod.uid)
    }

    fn reclaim_rank(&self, pod: &Pod, victim: &Pod, free: Free) -> Option<ReclaimRank> {
        self.rank_as_victim(&self.claimant(&pod.uid, free)?, &victim.uid)
    }

    fn may_reclaim(&self, pod: &Pod, victims: &[Vec<Arc<Pod>>], free: Free) -> bool {
        let uids = victims.iter().map(|pods| pods.iter().map(|pod| &pod.uid).collect());
        self.claimant(&pod.uid, free).is_some_and(|claimant| self.can_spare_all(&claimant, uids))
    }

    fn describe(&mut self, pod: &Pod, snapshot: &Snapshot, _: Moment) -> Vec<String> {
        self.refresh_shares(snapshot);
        self.sentences_about(&pod.uid).unwrap_or_default()
    }

    fn summaries(&mut self, snapshot: &Snapshot, now: Moment) -> Vec<QueueSummary> {
        self.refresh_shares(snapshot);
        self.summarize(now)
    }

    fn gang_changed(&mut self, gang: &GangId, terms: Option<GangTerms>, now: Moment) {
        let id = WorkId::Gang(gang.clone());
        if self.works.get(&id).and_then(|work| work.terms.as_ref()) != terms.as_ref() {
            self.edit_work(&id, |work| work.terms = terms);
            self.assign(&id, &gang.namespace);
            self.stale.shares = true;
            self.plan_settling(now);
        }
    }

    fn start_admitting(&mut self, admitted: &[&GangId], snapshot: &Snapshot, _: Moment) {
        self.refresh_shares(snapshot);
        self.promised.clear();
        admitted.iter().for_each(|gang| self.promise(gang));
    }

    fn admit_group(&mut self, gang: &GangId, fits_the_cluster: bool) -> bool {
        self.has_room_for_group(gang, fits_the_cluster).then(|| self.promise(gang)).is_some()
    }
}
