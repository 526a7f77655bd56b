//! DynamicResources: pods get the devices that their ResourceClaims ask for.

mod allocation;
mod allocator;
mod amount;
mod cache;
mod cel;
mod claim;
mod claims;
mod class;
mod demand;
mod device;
mod extended;
mod offers;
mod pools;
mod reach;
mod report;
mod request;
mod search;
mod selectors;
mod shortage;
mod slice;
#[cfg(test)]
mod tests;
mod verdicts;
mod wire;
mod writes;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;

use crate::{
    Candidates, Change, Changes, Cycle, Diagnosis, Explain, FieldError, Filter, Moment, Node, NodeId,
    NodeSet, Obstacle, Plugin, PluginCaches, Pod, PostFilter, PreBind, PreEnqueue, PreFilter, Reason,
    Rejection, Reserve, Setup, Stage, Stages, Task, Uid, duration,
};
use allocator::{Allocator, Refusal, SHORT, TIMED_OUT, Wanted};
use cache::Devices;
use claim::{Allocation, Claim, claims_named_by};
use claims::{Promise, may_have_devices};
use demand::{Demand, Group};
use selectors::Budget;
use shortage::Shortage;
use writes::{Creation, Held, Progress};

/// For all nodes, and all members of a gang. These take under a second.
const STEPS_FOR_A_DECISION: usize = 32_000_000;
/// One of the planner's steps takes as long as this many of the plugin's.
const STEPS_IN_THE_PLANNERS: usize = 16;
/// `filterTimeout` is turned into steps, so that the answer does not depend on the machine's load.
const STEPS_IN_A_SECOND: f64 = 100_000.0;
const LONGEST_WAIT_FOR_WRITES: Duration = Duration::from_secs(60);
const RETRY_ON: Changes =
    Changes::CUSTOM.union(Changes::POD_REMOVED).union(Changes::NODE_LABELS).union(Changes::NODE_ALLOCATABLE);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Args {
    filter_timeout: String,
    binding_timeout: String,
}

pub(crate) struct DynamicResources {
    devices: Rc<RefCell<Devices>>,
    steps_for_a_node: usize,
    binding_timeout: Duration,
}

#[derive(Default)]
pub(crate) struct State {
    /// `None` if the pod was refused as a whole.
    demand: Option<Demand>,
    findings: RefCell<Findings>,
    held: Vec<Held>,
    /// For the last of `held`.
    creation: Option<Creation>,
    /// Set once anything may have been written.
    deadline: Option<Moment>,
}

/// What the filter leaves for the message.
#[derive(Default)]
struct Findings {
    /// The nodes that have too few devices.
    short: NodeSet,
    /// An allocated claim that ruled out a node, and that only this pod has.
    to_deallocate: Option<Uid>,
}

impl Plugin for DynamicResources {
    const NAME: &'static str = cache::NAME;
    type Args = Args;
    type State = State;

    fn new(args: Args, setup: &mut Setup) -> Result<Self, FieldError> {
        setup.needs_rights(
            "manifests/components/dynamic-resources/rbac.yaml",
            include_str!("../../../manifests/components/dynamic-resources/rbac.yaml"),
        );
        let steps = duration("filterTimeout", &args.filter_timeout, 10)?.as_secs_f64() * STEPS_IN_A_SECOND;
        Ok(Self {
            devices: setup.cache()?,
            steps_for_a_node: (steps as usize).clamp(1_000, STEPS_FOR_A_DECISION),
            binding_timeout: duration("bindingTimeout", &args.binding_timeout, 600)?,
        })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        let stages = stages.pre_enqueue().pre_filter().filter().explain().post_filter().reserve().pre_bind();
        stages.reading_other_pods_if(Self::books_for).idle_at(&[Stage::Score])
    }

    /// Devices come free all the time, so for that the pod is woken only if it could have them.
    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        let (devices, pod) = (self.devices.borrow(), cycle.pod());
        if change.pods().next().is_some() && !change.pods().any(may_have_devices) {
            return false;
        }
        let is_a_release =
            change.object.is_none() && (Changes::CUSTOM | Changes::POD_REMOVED).contains(change.kinds());
        if !is_a_release || devices.claims.has_users_below(pod.priority()) {
            return true;
        }
        let Ok(demand) = devices.demand(pod) else { return false };
        let (all, budget) = (cycle.snapshot().nodes(), Budget::of(self.steps_for_a_node));
        let lacks_devices = |group: &Group| {
            let allocator = self.allocator(&devices, cycle, &group.wanted, &budget);
            devices.kept.borrow_mut().verdicts(&allocator).sort(&allocator, &group.nodes).short.len()
                == group.nodes.len()
        };
        let groups = demand.groups(all, pod, &devices, cycle.snapshot());
        groups.is_empty() || !groups.iter().all(lacks_devices)
    }

    fn is_needed_by(pod: &Pod, _: &PluginCaches) -> bool {
        !pod.spec.resource_claims.is_empty()
    }
}

impl DynamicResources {
    fn allocator<'a>(
        &self,
        devices: &'a Devices,
        cycle: &Cycle<'a>,
        claims: &'a [Wanted],
        budget: &'a Budget,
    ) -> Allocator<'a> {
        Allocator {
            inventory: &devices.inventory,
            snapshot: cycle.snapshot(),
            claims,
            budget,
            steps_for_a_node: self.steps_for_a_node,
        }
    }

    /// Why no node can use the claim's allocation.
    fn fault(&self, devices: &Devices, claim: &Claim, now: Moment) -> Option<String> {
        claim
            .awaited_until(now, self.binding_timeout)
            .err()
            .or_else(|| devices.conflict(claim, claim.allocation.as_ref()?))
    }

    /// What the claims lack on a node, and the same in words.
    fn shortage(&self, cycle: &Cycle, demand: &Demand, node: NodeId) -> Option<(Shortage, String)> {
        let (devices, budget) = (self.devices.borrow(), Budget::of(STEPS_FOR_A_DECISION));
        let group =
            demand.groups(&[node].into_iter().collect(), cycle.pod(), &devices, cycle.snapshot()).pop()?;
        let Err(Refusal::Short(shortage)) =
            self.allocator(&devices, cycle, &group.wanted, &budget).check(node, true)
        else {
            return None;
        };
        // Pods of one template are told the same, so that they are grouped together.
        let claim = match &group.wanted[shortage.claim] {
            Wanted { made_from: Some((entry, template)), key, .. } => {
                format!("claim {entry} from template {}/{template}", key.namespace)
            }
            _ if group.extended.is_some() && shortage.claim + 1 == group.wanted.len() => {
                "the claim for its extended resources".to_owned()
            }
            Wanted { key, .. } => format!("claim {key}"),
        };
        let words = format!("{claim}, {}", shortage.words());
        Some((shortage, words))
    }
}

impl PreEnqueue for DynamicResources {
    fn admits(&self, cycle: &Cycle) -> bool {
        cycle.pod().spec.resource_claims.is_empty() || self.awaited(cycle).is_none()
    }

    /// If claims cannot be read at all, the prefilter tells the pod so.
    fn awaited(&self, cycle: &Cycle) -> Option<String> {
        let devices = self.devices.borrow();
        devices.listings.problem(&wire::CLAIMS).is_none().then(|| devices.usable_claims(cycle.pod()).err())?
    }
}

impl PreFilter for DynamicResources {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<State, Rejection> {
        let devices = self.devices.borrow();
        if !devices.concerns(cycle.pod()) {
            cycle.skip();
            return Ok(State::default());
        }
        Ok(State { demand: Some(devices.demand(cycle.pod())?), ..State::default() })
    }
}

impl Filter for DynamicResources {
    fn filter(&self, cycle: &Cycle, state: &State, nodes: &mut Candidates) {
        let (devices, pod, snapshot) = (self.devices.borrow(), cycle.pod(), cycle.snapshot());
        let Some(demand) = &state.demand else {
            // A profile can leave out the prefilter.
            let unprepared = if devices.concerns(pod) { nodes.nodes().clone() } else { return };
            return nodes.fail(&unprepared, "it is not enabled at preFilter".to_owned());
        };
        let budget = Budget::of(
            STEPS_FOR_A_DECISION.saturating_sub(cycle.spend(0).saturating_mul(STEPS_IN_THE_PLANNERS)),
        );
        let may_evict = devices.claims.is_making_room || devices.claims.has_users_below(pod.priority());
        let (mut findings, reason) = (Findings::default(), |text| Reason::new(text, RETRY_ON));
        for group in demand.groups(&nodes.nodes().clone(), pod, &devices, snapshot) {
            let (allocator, mut kept) =
                (self.allocator(&devices, cycle, &group.wanted, &budget), devices.kept.borrow_mut());
            let verdicts = kept.verdicts(&allocator);
            let sorted = verdicts.sort(&allocator, &group.nodes);
            let curable = if may_evict {
                verdicts.fitting_if_unused(&allocator, &sorted.short)
            } else {
                NodeSet::default()
            };
            nodes.reject_for_each([
                (&curable, reason(SHORT).curable()),
                (&sorted.short.clone().without(&curable), reason(SHORT)),
                (&sorted.timed_out, reason(TIMED_OUT)),
            ]);
            findings.short.add_all(&sorted.short);
            if let Some(node) = sorted.failed.iter().next() {
                let again = Allocator { budget: &Budget::of(usize::MAX), ..allocator }.check(node, true);
                nodes.fail(&sorted.failed, again.err().map(Refusal::into_words).unwrap_or_default());
            }
        }
        cycle.spend(budget.spent.get() / STEPS_IN_THE_PLANNERS);

        let mut out_of_reach = NodeSet::default();
        for (claim, allocation) in &demand.allocated {
            let reach = if self.fault(&devices, claim, cycle.now).is_some() {
                NodeSet::default()
            } else {
                allocation.reach.nodes(snapshot)
            };
            let ruled_out = nodes.nodes().clone().without(&reach);
            if !ruled_out.is_empty()
                && claim.allocation.is_some()
                && devices.claims.is_only_for(claim, |it| *it == pod.uid)
            {
                findings.to_deallocate.get_or_insert_with(|| claim.id.uid.clone());
            }
            out_of_reach.add_all(&ruled_out);
        }
        nodes.reject(&out_of_reach, reason("resourceclaim not available on the node"));
        state.findings.replace(findings);
    }
}

impl Explain for DynamicResources {
    fn explain(&self, cycle: &Cycle, state: &State, id: NodeId) -> Vec<Obstacle> {
        let Some((demand, node)) = state.demand.as_ref().zip(cycle.snapshot().node(id)) else {
            return Vec::new();
        };
        let (devices, mut obstacles) = (self.devices.borrow(), Vec::new());
        if let Some((shortage, words)) = self.shortage(cycle, demand, id) {
            let claims = shortage.holders.iter().filter_map(|claim| devices.claims.get(claim));
            let holders: BTreeSet<&Uid> = claims
                .flat_map(|claim| devices.claims.pods_of(claim))
                .filter(|it| devices.claims.is_placed(it))
                .collect();
            obstacles.push(Obstacle::new(words));
            obstacles.extend(Obstacle::of_pods(
                "the rest are in use by",
                holders.into_iter().filter_map(|it| Some(&devices.claims.pods.get(it)?.0)),
            ));
        }
        for (claim, allocation) in &demand.allocated {
            let elsewhere = || {
                allocation
                    .results
                    .first()
                    .filter(|_| !allocation.reach.covers(node))
                    .map(|it| format!("its device {it} is out of reach"))
            };
            let why = self.fault(&devices, claim, cycle.now).or_else(elsewhere);
            obstacles.extend(
                why.map(|why| Obstacle::new(format!("claim {} is allocated, and {why}", claim.key()))),
            );
        }
        obstacles
    }
}

impl PostFilter for DynamicResources {
    fn post_filter(&self, cycle: &Cycle, state: &State, _: &Diagnosis) -> Option<String> {
        let mut devices = self.devices.borrow_mut();
        let note = match (&state.demand, &state.findings.borrow().to_deallocate) {
            (_, Some(claim)) => {
                devices.release(claim, &cycle.pod().uid, true, cycle.now);
                "deallocation of ResourceClaim completed"
            }
            (Some(_), None) => "still not schedulable",
            (None, None) => devices.concerns(cycle.pod()).then_some("no new claims to deallocate")?,
        };
        Some(note.to_owned())
    }

    fn lifts_refusal(&self, _: &Cycle, state: &State) -> bool {
        state.findings.borrow().to_deallocate.is_some()
    }

    fn detail(&self, cycle: &Cycle, state: &State) -> Option<String> {
        let (devices, demand, snapshot) = (self.devices.borrow(), state.demand.as_ref()?, cycle.snapshot());
        let faulty = demand
            .allocated
            .iter()
            .find_map(|(claim, _)| Some((claim.key(), self.fault(&devices, claim, cycle.now)?)));
        if let Some((claim, fault)) = faulty {
            return Some(format!("For claim {claim}, {fault}."));
        }
        let nearest = |group: Group| {
            let budget = Budget::of(0);
            devices
                .kept
                .borrow_mut()
                .verdicts(&self.allocator(&devices, cycle, &group.wanted, &budget))
                .nearest(&group.nodes, snapshot)
        };
        let (_, node) = demand
            .groups(&state.findings.borrow().short, cycle.pod(), &devices, snapshot)
            .into_iter()
            .filter_map(nearest)
            .max()?;
        Some(format!(
            "On {}, the nearest node, {}.",
            snapshot.node(node)?.name,
            self.shortage(cycle, demand, node)?.1
        ))
    }
}

impl Reserve for DynamicResources {
    fn books_for(&self, cycle: &Cycle) -> bool {
        let (devices, pod) = (self.devices.borrow(), cycle.pod());
        let lacks_devices = |key| devices.claims.named(&key).is_some_and(|claim| claim.allocation.is_none());
        claims_named_by(pod).any(lacks_devices)
            || extended::served(pod, &devices.inventory.classes).next().is_some()
    }

    fn reserve(&self, cycle: &Cycle, state: &mut State, node: &Node) -> Result<(), Rejection> {
        let (devices, pod, snapshot) = (&mut *self.devices.borrow_mut(), cycle.pod(), cycle.snapshot());
        let Some((demand, id)) = state.demand.as_ref().zip(snapshot.node_named(&node.name)) else {
            return Ok(());
        };
        let held = |(claim, allocation): &(Rc<Claim>, Rc<Allocation>)| Held {
            uid: claim.id.uid.clone(),
            name: claim.id.name.clone(),
            allocation: Rc::clone(allocation),
        };
        state.held = demand.allocated.iter().map(held).collect();
        if let Some(Group { wanted, extended, .. }) =
            demand.groups(&[id].into_iter().collect(), pod, devices, snapshot).pop()
        {
            let allocations = self
                .allocator(devices, cycle, &wanted, &Budget::of(STEPS_FOR_A_DECISION))
                .allocate(id, cycle.now);
            let allocations =
                allocations.map_err(|no| Rejection::Unschedulable(Reason::new(no.into_words(), RETRY_ON)))?;
            for (Wanted { uid, key, .. }, allocation) in wanted.into_iter().zip(allocations) {
                let promise =
                    Promise::of(&allocation).map_err(|error| Rejection::Error(error.to_string()))?;
                state.held.push(Held {
                    uid: uid.clone(),
                    name: key.name,
                    allocation: Rc::clone(&promise.allocation),
                });
                devices.claims.promises.insert(uid, promise);
            }
            state.creation = extended.map(|claim| Creation { claim, created: None });
        }
        for Held { uid, .. } in &state.held {
            devices
                .claims
                .promises
                .entry(uid.clone())
                .and_modify(|promise| _ = promise.holders.insert(pod.uid.clone()));
            devices.claims.recount(uid, &mut devices.inventory.pools);
        }
        Ok(())
    }

    fn unreserve(&self, cycle: &Cycle, state: &mut State, _: &Node) {
        let (mut devices, pod) = (self.devices.borrow_mut(), cycle.pod());
        state.held.iter().for_each(|held| devices.let_go(&pod.uid, &held.uid));
        if state.deadline.is_some() {
            devices.binding.remove(&pod.uid);
            for claim in devices.claims.claims_of(pod) {
                // Nothing else would ever deallocate a claim that is left with no consumer.
                devices.release(&claim.id.uid, &pod.uid, claim.has_finalizer(), cycle.now);
            }
        }
    }
}

impl PreBind for DynamicResources {
    fn pre_bind(&self, cycle: &Cycle, state: &mut State, node: &Node) -> Option<Task> {
        // No watch shows a write there, so a promise stands for the allocation.
        if cycle.is_simulated || state.held.is_empty() {
            return None;
        }
        let deadline = *state.deadline.get_or_insert(cycle.now + LONGEST_WAIT_FOR_WRITES);
        self.devices.borrow_mut().binding.insert(cycle.pod().uid.clone());
        match self.store(cycle, state, node) {
            Ok(Progress::Done) => {
                self.devices.borrow_mut().binding.remove(&cycle.pod().uid);
                None
            }
            Ok(Progress::Writing(task)) => Some(task.again()),
            Ok(Progress::Unconfirmed) if cycle.now < deadline => Some(Task::wait(deadline)),
            Ok(Progress::Unconfirmed) => {
                Some(Task::fail(format!("the claims were not stored within {LONGEST_WAIT_FOR_WRITES:?}")))
            }
            Ok(Progress::WaitingUntil(until)) => {
                state.deadline = Some(until + LONGEST_WAIT_FOR_WRITES);
                Some(Task::wait(until))
            }
            Err(message) => Some(Task::fail(message)),
        }
    }
}

impl DynamicResources {
    /// The next write if one can be made, or else what has to be waited for.
    fn store(
        &self,
        cycle: &Cycle,
        State { held, creation, .. }: &mut State,
        node: &Node,
    ) -> Result<Progress, String> {
        let (mut devices, pod, mut awaited) = (self.devices.borrow_mut(), cycle.pod(), Progress::Done);
        if let Some((creation, held)) = creation.as_mut().zip(held.last_mut()) {
            match devices.create(creation, held, pod) {
                Progress::Done => {}
                other => return Ok(other),
            }
        }
        for held in held.iter() {
            let progress = devices.advance(held, (pod, node), cycle.now, self.binding_timeout);
            match (progress.map_err(|why| format!("claim {}/{}: {why}", pod.namespace, held.name))?, &awaited)
            {
                (Progress::Writing(task), _) => return Ok(Progress::Writing(task)),
                (Progress::Done, _) | (_, Progress::Unconfirmed) => {}
                (waiting, _) => awaited = waiting,
            }
        }
        Ok(match (creation.as_ref().zip(held.last()), awaited) {
            (Some((creation, held)), Progress::Done) => devices.announce(creation, held, pod),
            (_, awaited) => awaited,
        })
    }
}
