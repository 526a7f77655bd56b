//! Handing an inventory to the core.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::creation::Creator;
use super::inventory::{NODE, POD, WORKLOADS, core};
use super::item::{Item, Key};
use super::report::{MoreReplicas, Report, Tally};
use super::{Inventory, Simulation};
use crate::answers::Explanation;
use crate::config::Config;
use crate::document::FieldError;
use crate::document::json::{at, text};
use crate::framework::WatchObjects;
use crate::model::{Clock, CustomEvent, CustomObject, GangId, Object, Pod, Symbol, WatchEvent, wire};
use crate::planner::Inquiry;
use crate::scheduler::Scheduler;

/// Everything is known from the start, so no pod need wait for an object that may be on its way.
const HEAD_START: Duration = Duration::from_secs(5);
/// Long enough for a few back-offs, and too short for a new gang to get a hold.
const LONGEST_RUN: Duration = Duration::from_secs(30);

impl Inventory {
    /// `on_progress` hears how many pods are placed, and of how many.
    pub(crate) fn simulate(
        mut self,
        config: Config,
        seed: u64,
        on_progress: &dyn Fn(usize, usize),
    ) -> anyhow::Result<Report> {
        self.keys(POD, |pod| pod.is_terminating).iter().for_each(|pod| drop(self.remove(pod)));
        self.count_budgets()?;
        self.expand_workloads()?;
        self.expand_for_operators(false)?;
        self.expand_for_plugins(&config.caches)?;
        self.admit()?;
        self.prepare_volumes()?;
        self.prepare_claims()?;

        self.adopt_pending_pods(&config);
        let mut creator =
            Creator::new(self.quotas()?, std::mem::take(&mut self.rollouts), self.extra_replicas.clone());
        let mut tally = Tally { warnings: self.warnings_for(&config), ..Tally::default() };
        let list = self.lister();
        let mut simulation = self.load(config, seed, |item, pod, gang| {
            list(item, pod, gang, &mut tally);
            creator.admit(item, pod, &mut tally)
        })?;
        let end = simulation.clock.now() + LONGEST_RUN;
        loop {
            simulation.settle_with(|event| {
                tally.note(event);
                on_progress(tally.placed, tally.pods.len());
            });
            if creator.step(&mut simulation) {
                continue;
            }
            let Some(due) =
                simulation.scheduler.next_timer().filter(|due| *due <= end && simulation.clock.now() < end)
            else {
                break;
            };
            simulation.advance(due.since(simulation.clock.now()).max(Duration::from_millis(100)));
        }
        for (pod, position) in &tally.positions {
            if let Some(awaited) = simulation.scheduler.awaited_by(pod) {
                tally.pods[*position].message = awaited;
            }
        }
        creator.report(&mut tally);
        let (Tally { pods, victims, warnings, .. }, utilization) =
            (tally, simulation.scheduler.utilization());
        let more_replicas = self.more_of.map(|(workload, _)| {
            let (count, limit) = creator.add_extra_replicas(&mut simulation);
            MoreReplicas { workload: workload.to_string(), count, limit }
        });
        Ok(Report {
            pods,
            victims,
            utilization,
            skipped: self.skipped,
            warnings,
            more_replicas,
            nodes_needed: None,
        })
    }

    /// Enters a pod in the report if it has to be placed, or cannot stay where it is.
    fn lister(&mut self) -> impl Fn(&Item, &Arc<Pod>, Option<GangId>, &mut Tally) + use<> {
        let nodes: HashSet<Symbol> = self.of_kind(NODE).map(|node| node.key.name.clone()).collect();
        let in_files = self.all().filter(|it| !it.is_from_the_cluster() && WORKLOADS.contains(&it.key.kind));
        let in_files: HashSet<Symbol> = in_files.map(|it| Symbol::new(&it.key.to_string())).collect();
        let (blocked, extra) =
            (std::mem::take(&mut self.blocked), HashSet::from_iter(self.extra_replicas.clone()));
        move |item, pod, gang, tally| {
            if pod.is_finished() || extra.contains(&item.key) {
                return;
            }
            let workload = item.workload().unwrap_or_else(|| {
                Symbol::new(&gang.map_or_else(|| item.key.to_string(), |gang| gang.to_string()))
            });
            let lost =
                pod.node_name.as_ref().filter(|node| !nodes.contains(*node) && !item.is_from_the_cluster());
            let refusal = lost
                .map(|node| format!("it is bound to the node {node}, which is not in the input"))
                .or_else(|| blocked.get(&item.key).cloned());
            if pod.node_name.is_some() && refusal.is_none() {
                return drop(tally.workloads.insert(pod.uid.clone(), workload));
            }
            tally.expect(pod, workload.clone(), item.is_from_the_cluster() && !in_files.contains(&workload));
            refusal.iter().for_each(|why| tally.refuse(&pod.uid, why));
        }
    }

    /// Takes the objects as they are, and decides nothing.
    pub(crate) fn explain(
        mut self,
        config: Config,
        inquiry: &Inquiry,
    ) -> anyhow::Result<Option<Explanation>> {
        // Its scheduler's bound pods count in its queues.
        let asked =
            self.get(&Key::new(POD, &inquiry.namespace, &inquiry.name)).map(Item::value).unwrap_or_default();
        let (scheduler, field) = (
            text(&asked["spec"]["schedulerName"]),
            format!("\"schedulerName\":{}", asked["spec"]["schedulerName"]),
        );
        let is_foreign = config.profiles.iter().all(|profile| profile.name.as_str() != scheduler);
        let has_queues =
            is_foreign && self.all().any(|it| matches!(it.key.kind.kind, "Queue" | "ElasticQuota"));
        self.adopt(&config, |pod| pod.node.is_none() || (has_queues && pod.json.contains(&field)));
        let mut answer = self.load(config, 0, |_, _, _| true)?.scheduler.explain(inquiry);
        answer.iter_mut().for_each(|answer| {
            answer.notes.extend(self.warnings.iter().map(|warning| format!("berth {warning}.")))
        });
        Ok(answer)
    }

    /// The same, but that pods keep to the scheduler that they name.
    pub(crate) fn into_core(mut self, config: Config) -> anyhow::Result<Scheduler> {
        Ok(self.load(config, 0, |_, _, _| true)?.scheduler)
    }

    pub(super) fn warnings_for(&mut self, config: &Config) -> BTreeSet<String> {
        let uncalled =
            "no extender was called, so one may refuse a pod that fits here, or choose another node";
        let has_extenders = config.enabled().any(|plugin| plugin.consult.is_some());
        self.warnings.drain(..).chain(has_extenders.then(|| uncalled.to_owned())).collect()
    }

    /// A pending pod that names no profile goes to the first.
    pub(super) fn adopt_pending_pods(&mut self, config: &Config) {
        self.adopt(config, |pod| pod.node.is_none());
    }

    fn adopt(&mut self, config: &Config, is_wanted: impl Fn(&Item) -> bool) {
        let profiles: Vec<&str> = config.profiles.iter().map(|profile| profile.name.as_str()).collect();
        for key in self.keys(POD, is_wanted) {
            self.edit(&key, |pod| {
                let name = at(pod, &["spec", "schedulerName"]);
                if !profiles.contains(&text(name)) {
                    *name = profiles.first().copied().into();
                }
            });
        }
    }

    /// A node's daemons are there before any other pod.
    pub(super) fn take_all_in_order(&mut self) -> Vec<Item> {
        let mut items = self.take_all();
        items.sort_by_key(|item| (item.key.kind == POD, !item.is_owned_by("DaemonSet")));
        items
    }

    /// `is_there` hears of each pod and its gang, and says whether the core does too.
    fn load(
        &mut self,
        config: Config,
        seed: u64,
        mut is_there: impl FnMut(&Item, &Arc<Pod>, Option<GangId>) -> bool,
    ) -> anyhow::Result<Simulation> {
        let watchers = config.caches.watch_objects.clone();
        let mut simulation = Simulation::unlisted(config, seed, self.latest)?;
        for item in self.take_all_in_order() {
            for event in events_of_item(&item, &watchers)? {
                if let WatchEvent::Applied(Object::Pod(pod)) = &event
                    && !is_there(&item, pod, simulation.scheduler.planner().caches.gang_id_of(pod))
                {
                    continue;
                }
                simulation.scheduler.handle(event.into());
            }
        }
        simulation.end_lists(&self.unavailable);
        simulation.clock.advance_to(self.latest + HEAD_START);
        Ok(simulation)
    }
}

/// For the core, and for the plugins that watch its kind. An unreadable object of the live cluster gets its
/// stand-in, as it does in the scheduler.
pub(super) fn events_of_item(
    item: &Item,
    watchers: &[Rc<RefCell<dyn WatchObjects>>],
) -> anyhow::Result<Vec<WatchEvent>> {
    let mut events = Vec::new();
    if let Some(kind) = core(item.key.kind) {
        let decoded = wire::decode(kind, &item.json);
        if let Some(defect) = decoded.defect.filter(|_| !item.is_from_the_cluster()) {
            let (path, cause) = wire::flaw(Some(kind), &item.value()).unwrap_or((String::new(), defect));
            return Err(item.blame(FieldError::new(path, cause)));
        }
        events.extend(decoded.object.map(WatchEvent::Applied));
    }
    let may_be_watched = |_: &_| item.key.kind != POD;
    let readers: Vec<_> = watchers
        .iter()
        .filter(may_be_watched)
        .map(|it| it.borrow())
        .filter(|it| it.kinds().contains(&item.key.kind))
        .collect();
    if !readers.is_empty() {
        let object = CustomObject::from_json(item.key.kind, Box::from(&*item.json));
        let mut checkers = readers.iter().filter(|_| !item.is_from_the_cluster());
        checkers.try_for_each(|reader| reader.check(&object)).map_err(|error| item.blame(error))?;
        events.push(WatchEvent::Custom(item.key.kind, CustomEvent::Applied(Arc::new(object))));
    }
    Ok(events)
}
