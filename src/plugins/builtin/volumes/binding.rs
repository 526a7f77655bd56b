//! VolumeBinding: bound claims tie a pod to nodes, and unbound ones get a volume where the pod goes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;

use super::explaining::{awaited_claims, out_of_reach, without_a_volume};
use super::{not_found, refuse};
use crate::cache::{NodeSet, Snapshot};
use crate::document::{FieldError, within};
use crate::framework::{
    Candidates, Cycle, Diagnosis, Explain, Filter, Obstacle, Plugin, PostFilter, PreBind, PreFilter, Reason,
    Rejection, Reserve, Setup, Stage, Stages, Task,
};
use crate::model::{Change, Changes, Moment, Node, NodeId, Pod, Symbol, Volume, VolumeSource};
use crate::storage::{
    CAPACITIES, CLAIMS, CLASSES, CSI_DRIVERS, CSI_NODES, Claim, Matches, Phase, Progress, Storage,
    Unconfirmed, VOLUMES, claim_of, claims_of,
};

pub(super) const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Args {
    bind_timeout_seconds: Option<i64>,
    shape: Vec<Value>,
}

pub(crate) struct VolumeBinding {
    storage: Rc<RefCell<Storage>>,
    timeout: Duration,
}

#[derive(Default)]
pub(crate) struct Claims {
    bound: Vec<Arc<Claim>>,
    /// Those that have their node come first, and then the smallest.
    unbound: Vec<Arc<Claim>>,
    deadline: Option<Moment>,
}

impl Plugin for VolumeBinding {
    const NAME: &'static str = "VolumeBinding";
    type Args = Args;
    type State = Claims;

    fn new(args: Args, setup: &mut Setup) -> Result<Self, FieldError> {
        let seconds = within("bindTimeoutSeconds", args.bind_timeout_seconds.unwrap_or(600), 0..=i64::MAX)?;
        if !args.shape.is_empty() {
            setup
                .warn(FieldError::new("shape", "is ignored: berth does not score nodes by storage capacity"));
        }
        Ok(Self { storage: setup.cache()?, timeout: Duration::from_secs(seconds.unsigned_abs()) })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        let stages = stages.pre_filter().filter().post_filter().reserve().pre_bind();
        let stages =
            stages.explain().explaining_pod(|plugin, cycle| awaited_claims(&plugin.storage.borrow(), cycle));
        stages.blind_to_other_pods().idle_at(&[Stage::PreScore, Stage::Score])
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        self.storage.borrow().concerns(cycle.pod(), change)
    }
}

fn check_usable(storage: &Storage, pod: &Pod, volume: &Volume) -> Result<(), Rejection> {
    let Some(key) = claim_of(pod, volume) else { return Ok(()) };
    let (name, is_ephemeral) = (&key.name, volume.source == VolumeSource::Ephemeral);
    let message = match storage.claims.get(&key) {
        None if is_ephemeral => {
            format!("waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}")
        }
        None => return Err(not_found(&key)),
        Some(claim) if claim.phase == Phase::Lost => format!(
            "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {:?}",
            claim.volume_name.clone().unwrap_or_default()
        ),
        Some(claim) if claim.terminating => format!("persistentvolumeclaim {name:?} is being deleted"),
        Some(claim) if is_ephemeral && claim.controller.as_deref() != Some(pod.uid.as_str()) => {
            format!("PVC {key} was not created for pod {pod} (pod is not owner)")
        }
        Some(_) => return Ok(()),
    };
    Err(refuse(message))
}

impl PreFilter for VolumeBinding {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<Claims, Rejection> {
        let (storage, pod) = (self.storage.borrow(), cycle.pod());
        if claims_of(pod).next().is_none() {
            return Ok(Claims::default());
        }
        storage.listings.require(&[&CLAIMS, &VOLUMES])?;
        pod.volumes.iter().try_for_each(|volume| check_usable(&storage, pod, volume))?;
        let claims = storage.known_claims(pod);
        Unconfirmed::note(cycle, &claims);
        let (bound, mut unbound): (Vec<_>, Vec<_>) = claims.into_iter().partition(|claim| claim.is_bound);
        if bound.iter().any(|claim| storage.volume_of(&claim.id).is_some_and(|it| it.translation.is_some())) {
            storage.listings.require(&[&CSI_NODES])?;
        }
        if !unbound.is_empty() {
            storage.listings.require(&[&CLASSES, &CSI_DRIVERS, &CAPACITIES])?;
        }
        let waits_for_us = |claim: &Arc<Claim>| {
            claim.volume_name.is_none()
                && storage.classes.get(&claim.terms.class).is_some_and(|class| class.waits_for_consumer)
        };
        if !unbound.iter().all(waits_for_us) {
            return Err(refuse("pod has unbound immediate PersistentVolumeClaims".to_owned()));
        }
        unbound.sort_by_key(|claim| storage.selected_node(claim).is_none().then_some(claim.request));
        Ok(Claims { bound, unbound, deadline: None })
    }
}

/// The nodes that each check rules out. A node is charged with its first bound and first unbound failure.
#[derive(Default)]
struct Conflicts {
    affinity: NodeSet,
    missing_volume: NodeSet,
    no_volume: NodeSet,
    no_space: NodeSet,
}

impl Conflicts {
    fn check_bound(
        &mut self,
        storage: &Storage,
        snapshot: &Snapshot,
        claims: &[Arc<Claim>],
        among: &NodeSet,
    ) {
        let mut passing = among.clone();
        for claim in claims {
            match claim.volume_name.as_ref().and_then(|name| storage.volumes.get(name)) {
                Some(volume) => passing = storage.can_mount(volume, passing, snapshot),
                None => self.missing_volume.add_all(&std::mem::take(&mut passing)),
            }
        }
        self.affinity = among.clone().without(&passing).without(&self.missing_volume);
    }

    fn check_unbound(
        &mut self,
        storage: &Storage,
        snapshot: &Snapshot,
        claims: &[Arc<Claim>],
        among: &NodeSet,
    ) -> Matches {
        let selected = claims.iter().filter_map(|claim| storage.selected_node(claim));
        let mut passing = selected
            .fold(among.clone(), |nodes, name| nodes.and(&snapshot.named(std::slice::from_ref(name))));
        let matches = storage.match_volumes(claims, &passing, snapshot);
        let mut largest_by_class = HashMap::default();
        for claim in claims {
            let needy = passing.clone().without(&matches.nodes(claim));
            let possible = provisionable(storage, snapshot, claim, needy.clone());
            let class = &claim.terms.class;
            let largest = (!possible.is_empty()).then(|| {
                largest_by_class
                    .entry(class)
                    .or_insert_with(|| largest_volumes(storage, snapshot, class, among))
            });
            let roomy = match largest {
                Some(Some(largest)) => possible.having(largest, |largest| largest >= Some(claim.request)),
                _ => possible.clone(),
            };
            self.no_space.add_all(&possible.without(&roomy));
            passing = passing.without(&needy.without(&roomy));
        }
        self.no_volume = among.clone().without(&passing).without(&self.no_space);
        matches
    }
}

fn provisionable(storage: &Storage, snapshot: &Snapshot, claim: &Claim, among: NodeSet) -> NodeSet {
    let class = storage.classes.get(&claim.terms.class);
    // A claim that has been promised a volume must not get a second.
    class
        .filter(|class| !matches!(class.provisioner.as_str(), "" | NO_PROVISIONER))
        .filter(|_| storage.promised_volume(claim).is_none())
        .map(|class| snapshot.matching_any(among, class.topologies.as_deref()))
        .unwrap_or_default()
}

/// By node id, the largest volume that the class's driver can make there. `None` if it does not say.
fn largest_volumes(
    storage: &Storage,
    snapshot: &Snapshot,
    class: &Symbol,
    among: &NodeSet,
) -> Option<Vec<Option<i64>>> {
    storage.reports_capacity.get(&storage.classes.get(class)?.provisioner).filter(|reports| **reports)?;
    let mut largest = vec![None; among.width()];
    for (_, capacity) in storage.capacities.iter().filter(|(_, capacity)| capacity.class == *class) {
        capacity.nodes(snapshot).for_each_in(among, |node| {
            largest[node.index()] = largest[node.index()].max(Some(capacity.largest_volume));
        });
    }
    Some(largest)
}

impl Filter for VolumeBinding {
    fn filter(&self, cycle: &Cycle, claims: &Claims, nodes: &mut Candidates) {
        if claims.bound.is_empty() && claims.unbound.is_empty() {
            return;
        }
        let (storage, snapshot, mut conflicts) =
            (self.storage.borrow(), cycle.snapshot(), Conflicts::default());
        conflicts.check_bound(&storage, snapshot, &claims.bound, nodes.nodes());
        cycle.share(Rc::new(conflicts.check_unbound(&storage, snapshot, &claims.unbound, nodes.nodes())));
        // A pod that is turned back gives up the volumes that it was promised.
        let reason = |text| Reason::new(text, Changes::STORAGE | Changes::NODE_LABELS | Changes::POD_REMOVED);
        nodes.reject_for_each([
            (&conflicts.affinity, reason("node(s) didn't match PersistentVolume's node affinity")),
            (&conflicts.no_volume, reason("node(s) didn't find available persistent volumes to bind")),
            (&conflicts.no_space, reason("node(s) did not have enough free storage")),
            (
                &conflicts.missing_volume,
                reason("node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"),
            ),
        ]);
    }
}

impl Explain for VolumeBinding {
    fn explain(&self, cycle: &Cycle, Claims { bound, unbound, .. }: &Claims, node: NodeId) -> Vec<Obstacle> {
        let (storage, node) = (self.storage.borrow(), NodeSet::from_iter([node]));
        let matches = storage.match_volumes(unbound, &node, cycle.snapshot());
        let lacking = unbound.iter().filter(|claim| matches.nodes(claim).is_empty()).filter_map(|claim| {
            let (mut alone, could_be_made) =
                (Conflicts::default(), provisionable(&storage, cycle.snapshot(), claim, node.clone()));
            alone.check_unbound(&storage, cycle.snapshot(), std::slice::from_ref(claim), &node);
            (could_be_made.is_empty() || !alone.no_space.is_empty())
                .then(|| without_a_volume(claim, !could_be_made.is_empty()))
        });
        bound.iter().filter_map(|claim| out_of_reach(&storage, cycle, claim, &node)).chain(lacking).collect()
    }
}

impl PostFilter for VolumeBinding {
    /// kube-scheduler's sentence hides both of these causes.
    fn post_filter(&self, cycle: &Cycle, _: &Claims, _: &Diagnosis) -> Option<String> {
        let storage = self.storage.borrow();
        let mut unbound = storage.known_claims(cycle.pod()).into_iter().filter(|it| it.volume_name.is_none());
        unbound.find_map(|claim| {
            let (name, class) = (&claim.id.name, &claim.terms.class);
            if !class.is_empty()
                && storage.classes.get(class).is_none()
                && storage.listings.is_listed(&CLASSES)
            {
                return Some(format!("storageclass {class:?} of persistentvolumeclaim {name:?} not found"));
            }
            let gone =
                claim.selected_node.as_ref().filter(|node| cycle.snapshot().node_named(node).is_none())?;
            Some(format!("persistentvolumeclaim {name:?} awaits a volume on node {gone}, which is gone"))
        })
    }
}

impl Reserve for VolumeBinding {
    fn books_for(&self, cycle: &Cycle) -> bool {
        claims_of(cycle.pod()).next().is_some()
            && self.storage.borrow().known_claims(cycle.pod()).iter().any(|claim| !claim.is_bound)
    }

    fn reserve(&self, cycle: &Cycle, claims: &mut Claims, node: &Node) -> Result<(), Rejection> {
        let (mut storage, snapshot) = (self.storage.borrow_mut(), cycle.snapshot());
        let Some(id) = snapshot.node_named(&node.name).filter(|_| !claims.unbound.is_empty()) else {
            return Ok(());
        };
        let matches = storage.match_volumes(&claims.unbound, &[id].into_iter().collect(), snapshot);
        for claim in &claims.unbound {
            storage.promise(&cycle.pod().uid, claim, &node.name, matches.volume(claim));
        }
        cycle.share(Rc::new(matches));
        Ok(())
    }

    fn unreserve(&self, cycle: &Cycle, claims: &mut Claims, _: &Node) {
        let mut storage = self.storage.borrow_mut();
        claims.unbound.iter().for_each(|claim| storage.let_go(&cycle.pod().uid, &claim.id.uid));
    }
}

impl PreBind for VolumeBinding {
    fn pre_bind(&self, cycle: &Cycle, claims: &mut Claims, node: &Node) -> Option<Task> {
        let mut storage = self.storage.borrow_mut();
        // No controller binds claims there, so a promise stands for the binding.
        if cycle.is_simulated {
            return None;
        }
        if let Some(task) = Unconfirmed::confirm(cycle) {
            return Some(task.again());
        }
        let (deadline, mut awaited) = (*claims.deadline.get_or_insert(cycle.now + self.timeout), None);
        for claim in &claims.unbound {
            match storage.advance(&claim.id, node) {
                Ok(Progress::Bound) => {}
                Ok(Progress::Waiting) => awaited = awaited.or(Some(&claim.id.name)),
                Ok(Progress::Writing(task)) => return Some(task.again()),
                Err(message) => return Some(Task::fail(format!("binding volumes: {message}"))),
            }
        }
        match awaited {
            Some(_) if cycle.now < deadline => Some(Task::wait(deadline)),
            Some(name) => Some(Task::fail(format!(
                "binding volumes: persistentvolumeclaim {name:?} was not bound within {:?}",
                self.timeout
            ))),
            None => {
                claims.unbound.iter().for_each(|claim| storage.let_go(&cycle.pod().uid, &claim.id.uid));
                None
            }
        }
    }
}
