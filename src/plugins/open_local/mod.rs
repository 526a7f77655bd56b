//! Open-Local: pods go where their logical volumes and devices fit.

mod annotations;
mod books;
mod cache;
mod demand;
mod driver;
mod gauges;
mod holds;
mod plan;
mod publishing;
mod resources;
mod shortage;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;

use crate::storage::{Claim, Matches, Storage, Unconfirmed, claims_of};
use crate::{
    Candidates, Change, Cycle, Diagnosis, Explain, FieldError, Filter, MAX_SCORE, Moment, Node, NodeId,
    Obstacle, Plugin, PluginCaches, Pod, PostFilter, PreBind, PreFilter, Reason, Rejection, Reserve, Score,
    Scores, Setup, Stage, Stages, Task,
};
use books::{Books, Charge};
use cache::Pools;
use demand::Demand;
use plan::{Allocator, Policy, SPARING_SCORE, Strategy};
use publishing::{Publishing, Tried};
use shortage::{RETRY_ON, Shortage};

const VOLUME_BINDING: &str = "VolumeBinding";
const LONGEST_PREBIND: Duration = Duration::from_secs(60);

pub(crate) struct OpenLocal {
    pools: Rc<RefCell<Pools>>,
    storage: Rc<RefCell<Storage>>,
    policy: Policy,
    /// Whether pods that take no local space keep off the nodes that have some.
    spares_storage_nodes: bool,
}

#[derive(Default)]
pub(crate) struct State {
    demand: Demand,
    findings: RefCell<Findings>,
    tried: Tried,
    deadline: Option<Moment>,
}

/// The filter plans for every node anyway, so it keeps what later stages would plan again for.
#[derive(Default)]
struct Findings {
    /// By node id.
    scores: Vec<i64>,
    nearest_miss: Option<String>,
}

impl Plugin for OpenLocal {
    const NAME: &'static str = "Open-Local";
    type Args = Args;
    type State = State;

    fn new(args: Args, setup: &mut Setup) -> Result<Self, FieldError> {
        setup.require(VOLUME_BINDING);
        let (storage, pools) = (setup.cache::<Storage>()?, setup.cache::<Pools>()?);
        setup.needs_rights(
            "manifests/components/open-local/rbac.yaml",
            include_str!("../../../manifests/components/open-local/rbac.yaml"),
        );
        Ok(Self { pools, storage, policy: args.policy(setup)?, spares_storage_nodes: setup.is_named })
    }

    /// It reads which volumes VolumeBinding has matched, and stores its choice before that asks for any.
    fn stages(stages: Stages<Self>) -> Stages<Self> {
        let stages = stages.pre_filter().filter().explain().post_filter().score().reserve().pre_bind();
        [Stage::PreFilter, Stage::Filter, Stage::Reserve]
            .into_iter()
            .fold(stages, |stages, stage| stages.after(stage, VOLUME_BINDING))
            .before(Stage::PreBind, VOLUME_BINDING)
            .reading_other_pods_if(|plugin, cycle| plugin.demand(cycle).is_ok_and(|it| it.takes_space()))
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        let (storage, pod) = (self.storage.borrow(), cycle.pod());
        let has_snapshot =
            || claims_of(pod).any(|key| storage.claims.get(&key).is_some_and(|it| it.snapshot.is_some()));
        storage.concerns(pod, change) || (change.object.is_some() && has_snapshot())
    }

    fn is_needed_by(pod: &Pod, caches: &PluginCaches) -> bool {
        let is_local = |storage: &Storage, claim: &Claim| {
            let class = storage.classes.get(&claim.terms.class).filter(|_| claim.volume_name.is_none());
            class.is_some_and(|class| driver::is_ours(&class.provisioner))
        };
        driver::inline_volumes(pod).next().is_some()
            || caches.get::<Storage>().is_some_and(|storage| {
                let storage = storage.borrow();
                storage.known_claims(pod).iter().any(|claim| is_local(&storage, claim))
            })
    }
}

impl OpenLocal {
    fn demand(&self, cycle: &Cycle) -> Result<Demand, Rejection> {
        Demand::of(cycle.pod(), &self.pools.borrow(), &self.storage.borrow())
    }
}

impl PreFilter for OpenLocal {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<State, Rejection> {
        let is_scored = self.spares_storage_nodes && !self.pools.borrow().books.storage_nodes.is_empty();
        if cycle.pod().volumes.is_empty() && !is_scored {
            cycle.skip();
            return Ok(State::default());
        }
        let demand = self.demand(cycle)?;
        if !demand.requests.is_empty()
            && let Err(error) = driver::read_entries(cycle.pod())
        {
            let note =
                format!("the annotation {} is malformed and will be replaced: {error}", driver::ON_POD);
            cycle.warn("InvalidAnnotation", note);
        }
        Ok(State { demand, ..State::default() })
    }
}

fn plan_on<'a>(
    (id, node): (NodeId, &Node),
    pod: &Pod,
    allocator: &mut Allocator<'a>,
    (demand, books, matches): (&Demand, &'a Books, &Matches),
) -> Result<(), Shortage<'a>> {
    let credit = if demand.takes_over { books.handed_over(&node.name, pod) } else { &[] };
    match demand.ties.iter().find(|(name, _)| *name != node.name) {
        Some((_, tie)) => Err(Shortage::TiedElsewhere(*tie)),
        None => allocator.plan(books.room(id), credit, |request| !matches.has_volume(&request.claim, id)),
    }
}

impl Explain for OpenLocal {
    fn explain(&self, cycle: &Cycle, State { demand, .. }: &State, id: NodeId) -> Vec<Obstacle> {
        let (books, matches) = (&self.pools.borrow().books, cycle.shared::<Matches>().unwrap_or_default());
        let obstacle = cycle.snapshot().node(id).and_then(|node| {
            let mut allocator = Allocator::new(demand, self.policy);
            let shortage =
                plan_on((id, node), cycle.pod(), &mut allocator, (demand, books, &matches)).err()?;
            let detail = shortage.detail(&node.name, books.room(id), books.by_node.contains_key(&node.name));
            Some(shortage.advice().into_iter().fold(Obstacle::new(detail), Obstacle::advising))
        });
        obstacle.into_iter().collect()
    }
}

impl Filter for OpenLocal {
    fn filter(&self, cycle: &Cycle, State { demand, findings, .. }: &State, nodes: &mut Candidates) {
        if !demand.takes_space() && demand.ties.is_empty() {
            return;
        }
        let (books, pod) = (&self.pools.borrow().books, cycle.pod());
        let matches = cycle.shared::<Matches>().unwrap_or_default();
        let (mut allocator, mut scores) =
            (Allocator::new(demand, self.policy), vec![0; nodes.nodes().width()]);
        let mut nearest: Option<(Shortage, NodeId)> = None;
        nodes.check_each(cycle, |id, node| {
            let planned = plan_on((id, node), pod, &mut allocator, (demand, books, &matches));
            planned.map(|()| scores[id.index()] = allocator.score(books.room(id))).map_err(|shortage| {
                if nearest.is_none_or(|(nearest, _)| shortage.distance() < nearest.distance()) {
                    nearest = Some((shortage, id));
                }
                shortage.reason()
            })
        });
        let nearest_miss = nearest.filter(|_| nodes.nodes().is_empty()).and_then(|(shortage, id)| {
            let name = &cycle.snapshot().node(id)?.name;
            let detail = shortage.detail(name, books.room(id), books.by_node.contains_key(name));
            Some(format!("Open-Local on {name}: {detail}"))
        });
        findings.replace(Findings { scores, nearest_miss });
    }
}

impl PostFilter for OpenLocal {
    fn post_filter(&self, _: &Cycle, state: &State, _: &Diagnosis) -> Option<String> {
        state.findings.borrow_mut().nearest_miss.take()
    }
}

impl Score for OpenLocal {
    fn score(&self, _: &Cycle, state: &mut State, scores: &mut Scores) {
        let planned = &state.findings.get_mut().scores;
        if !planned.is_empty() {
            return scores.set_each(|id| planned[id.index()]);
        }
        let without_pools = scores.nodes().clone().without(&self.pools.borrow().books.storage_nodes);
        // Equal scores all come to 0, and most clusters have no local storage at all.
        if self.spares_storage_nodes && without_pools.len() < scores.nodes().len() {
            scores.add_to_all(&without_pools, SPARING_SCORE);
        }
    }

    fn normalize(&self, _: &Cycle, _: &State, scores: &mut Scores) {
        let (least, most) = scores.range();
        scores.rescale_within((least, most), |score| (score - least) * MAX_SCORE / (most - least).max(1));
    }
}

impl Reserve for OpenLocal {
    fn books_for(&self, cycle: &Cycle) -> bool {
        !cycle.pod().volumes.is_empty() && self.demand(cycle).is_ok_and(|demand| demand.takes_space())
    }

    fn reserve(&self, cycle: &Cycle, State { demand, .. }: &mut State, node: &Node) -> Result<(), Rejection> {
        let Some(id) = cycle.snapshot().node_named(&node.name).filter(|_| !cycle.pod().volumes.is_empty())
        else {
            return Ok(());
        };
        *demand = self.demand(cycle)?;
        let (mut pools, matches) = (self.pools.borrow_mut(), cycle.shared::<Matches>().unwrap_or_default());
        let (room, mut allocator) = (pools.books.room(id), Allocator::new(demand, self.policy));
        // The pod is placed by now, so the room counts its inline volumes and not its placeholder's.
        allocator.plan(room, &demand.inline, |request| !matches.has_volume(&request.claim, id)).map_err(
            |shortage| {
                Rejection::Unschedulable(Reason::new(shortage.detail(&node.name, room, false), RETRY_ON))
            },
        )?;
        for (request, pool) in allocator.choices(room) {
            pools.hold(
                &request.claim.id,
                Charge { node: node.name.clone(), pool, size: request.size },
                false,
            );
        }
        let claims = demand.requests.iter().map(|request| &request.claim).chain(&demand.held);
        claims.for_each(|claim| pools.join(&cycle.pod().uid, claim));
        Ok(())
    }

    fn unreserve(&self, cycle: &Cycle, _: &mut State, _: &Node) {
        self.pools.borrow_mut().leave(&cycle.pod().uid, &self.storage.borrow(), cycle.now);
    }
}

impl PreBind for OpenLocal {
    fn pre_bind(&self, cycle: &Cycle, state: &mut State, _: &Node) -> Option<Task> {
        let (mut pools, storage, pod) = (self.pools.borrow_mut(), self.storage.borrow(), cycle.pod());
        if cycle.is_simulated {
            return None;
        }
        if let Some(task) = Unconfirmed::confirm(cycle) {
            return Some(task.again());
        }
        let deadline = *state.deadline.get_or_insert(cycle.now + LONGEST_PREBIND);
        match pools.publish(pod, &mut state.tried, &storage) {
            Publishing::Done => None,
            Publishing::Writing(task) => Some(task.again()),
            Publishing::Waiting if cycle.now < deadline => {
                pools.blocked.insert(pod.uid.clone());
                Some(Task::wait(deadline))
            }
            Publishing::Waiting => {
                Some(Task::fail(format!("the chosen pools were not stored within {LONGEST_PREBIND:?}")))
            }
        }
    }
}

const VOLUME_TYPES: [&str; 4] = ["LVM", "Device", "MountPoint", "Quota"];
const DEFAULT_WEIGHT: i64 = 5;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Args {
    kube_config_path: String,
    scheduler_strategy: String,
    node_anti_affinity_conf: String,
}

impl Args {
    fn policy(&self, setup: &mut Setup) -> Result<Policy, FieldError> {
        if !self.kube_config_path.is_empty() {
            setup.warn(FieldError::new(
                "kubeConfigPath",
                "is ignored: the plugin uses berth's own connection",
            ));
        }
        let strategy = match self.scheduler_strategy.as_str() {
            "spread" => Strategy::Spread,
            "" | "binpack" => Strategy::Binpack,
            other => {
                let message = format!("{other:?} is neither binpack nor spread, so binpack is used");
                setup.warn(FieldError::new("schedulerStrategy", message));
                Strategy::Binpack
            }
        };
        let device_weight = device_weight(&self.node_anti_affinity_conf)
            .map_err(|message| FieldError::new("nodeAntiAffinityConf", message))?;
        Ok(Policy { strategy, device_weight })
    }
}

fn device_weight(list: &str) -> Result<i64, String> {
    list.split(',').filter(|_| !list.is_empty()).try_fold(0, |so_far, item| {
        let (kind, weight) = item.split_once('=').map_or((item, None), |(kind, weight)| (kind, Some(weight)));
        if !VOLUME_TYPES.contains(&kind) {
            return Err(format!(
                "the item {item:?} must be one of {}, with or without =weight",
                VOLUME_TYPES.join(", ")
            ));
        }
        let weight = weight.map_or(Some(DEFAULT_WEIGHT), |text| text.parse().ok());
        let weight = weight
            .filter(|weight| (0..=10).contains(weight))
            .ok_or_else(|| format!("the weight in {item:?} must be a whole number from 0 to 10"))?;
        Ok(if kind == "Device" { weight } else { so_far })
    })
}

#[cfg(test)]
mod weight_tests {
    use super::*;

    #[test]
    fn case_15_the_anti_affinity_list() {
        for (list, weight) in [("", 0), ("Device", 5), ("LVM=3,Device=0", 0), ("Device=2,Quota,Device=9", 9)]
        {
            assert_eq!(device_weight(list), Ok(weight), "{list}");
        }
        for (list, culprit) in [("Device=11", "Device=11"), ("device=1", "device=1"), ("Device=1,", "")] {
            assert!(device_weight(list).unwrap_err().contains(&format!("{culprit:?}")), "{list}");
        }
    }
}
