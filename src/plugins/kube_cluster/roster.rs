//! Sorts a cluster's pods and services into the slots that its spec asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::child::{Child, Children, Kind, PodState, REPLACEMENTS};
use super::cluster::{Cluster, ReplicaType, Restart};
use super::resource::{ReplicaStatus, Stored};
use crate::{Backoff, Moment, Phase};

/// One index of one type.
pub(super) struct Slot<'a> {
    pub of_type: &'a ReplicaType,
    pub index: u32,
    pub name: String,
    pub pod: Option<&'a Arc<Child>>,
    pub service: Option<&'a Arc<Child>>,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    /// It has no pod, or one that is being deleted. However that pod ends, a new one follows.
    Vacant,
    Pending,
    Running,
    Succeeded,
    /// Its pod has failed, and the restart policy replaces it.
    Replaceable,
    /// Its pod has failed, and is kept.
    Lost,
}

impl Slot<'_> {
    /// The state of a pod that is not being deleted.
    pub(super) fn state(&self) -> Option<&PodState> {
        self.pod.filter(|pod| !pod.is_terminating)?.pod()
    }

    /// Whether a pod runs here or still may.
    pub(super) fn is_alive(&self) -> bool {
        !matches!(self.health, Health::Lost | Health::Succeeded)
    }

    fn judge(&self, main_container: &str) -> Health {
        let Some(pod) = self.state() else { return Health::Vacant };
        match pod.phase {
            Phase::Pending => Health::Pending,
            Phase::Running => Health::Running,
            Phase::Succeeded => Health::Succeeded,
            Phase::Failed if self.of_type.restart.replaces(pod.exit_codes.get(main_container).copied()) => {
                Health::Replaceable
            }
            Phase::Failed => Health::Lost,
        }
    }
}

pub(super) struct Roster<'a> {
    /// The head's first, then by type and index.
    pub slots: Vec<Slot<'a>>,
    /// Everything that the cluster owns, by UID.
    pub owned: Vec<&'a Arc<Child>>,
    /// Pods and services of an index or type that the spec no longer has.
    pub surplus: Vec<&'a Arc<Child>>,
    /// Pods and services whose labels are unreadable or repeat another's. They are left alone.
    pub strays: Vec<&'a Arc<Child>>,
}

impl<'a> Roster<'a> {
    pub(super) fn new(cluster: &'a Cluster, children: &'a Children) -> Self {
        let (mut slots, mut by_type) = (Vec::new(), BTreeMap::new());
        for of_type in cluster.types() {
            by_type.insert(of_type.label.as_str(), (slots.len(), of_type.replicas));
            slots.extend(cluster.member_names(of_type).zip(0..).map(|(name, index)| Slot {
                of_type,
                index,
                name,
                pod: None,
                service: None,
                health: Health::Vacant,
            }));
        }
        let owned: Vec<_> =
            children.values().filter(|child| child.owner_uid == cluster.id.uid.as_str()).collect();
        let (mut surplus, mut strays) = (Vec::new(), Vec::new());
        for &child in owned.iter().filter(|child| matches!(child.kind, Kind::Pod | Kind::Service)) {
            let Some(position) = &child.position else {
                strays.push(child);
                continue;
            };
            let slot = by_type
                .get(position.replica_type.as_str())
                .filter(|(_, replicas)| position.index < *replicas)
                .filter(|_| position.cluster_type.as_ref().is_none_or(|it| it == cluster.layout.cluster_type))
                .and_then(|(first, _)| slots.get_mut(first + position.index as usize));
            let Some(slot) = slot else {
                surplus.push(child);
                continue;
            };
            let place = if child.kind == Kind::Pod { &mut slot.pod } else { &mut slot.service };
            if place.is_none() || child.name == slot.name {
                strays.extend(place.replace(child));
            } else {
                strays.push(child);
            }
        }
        slots.iter_mut().for_each(|slot| slot.health = slot.judge(&cluster.main_container));
        Self { slots, owned, surplus, strays }
    }

    pub(super) fn that_are(&self, health: Health) -> impl Iterator<Item = &Slot<'a>> {
        self.slots.iter().filter(move |slot| slot.health == health)
    }

    pub(super) fn own(&self, kind: Kind, name: &str) -> Option<&'a Arc<Child>> {
        self.owned.iter().copied().find(|child| child.kind == kind && child.name == name)
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &'a PodState> {
        self.owned.iter().filter_map(|child| child.pod())
    }

    /// The container restarts that count towards the back-off limit.
    pub(super) fn restarts(&self) -> u32 {
        self.that_are(Health::Running)
            .filter(|slot| slot.of_type.restart != Restart::Never)
            .filter_map(Slot::state)
            .fold(0, |total, pod| total.saturating_add(pod.restarts))
    }

    pub(super) fn replica_statuses(&self, cluster: &Cluster) -> BTreeMap<String, ReplicaStatus> {
        let mut statuses: BTreeMap<_, _> =
            cluster.types().map(|of_type| (of_type.name.clone(), ReplicaStatus::default())).collect();
        for slot in &self.slots {
            let (Some(pod), Some(status)) = (slot.pod, statuses.get_mut(&slot.of_type.name)) else {
                continue;
            };
            match pod.pod().map(|pod| pod.phase) {
                Some(Phase::Running) if !pod.is_terminating => status.active += 1,
                Some(Phase::Running | Phase::Failed) => status.failed += 1,
                _ => {}
            }
        }
        statuses
    }
}

/// The first round has no delay.
const DELAY: Backoff = Backoff { initial: Duration::from_secs(2), max: Duration::from_secs(300) };
/// After this long without a failure, the delay starts again from nothing.
const CALM: Duration = Duration::from_secs(600);

/// A pod is recorded here before it is deleted, so it counts exactly once wherever berth stops.
/// It is an annotation, since the kubecluster operator's CRD would prune a new field of the status.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Replacements {
    /// The KubeCluster's, so that a copy of its manifest does not inherit the record.
    uid: String,
    pub count: u32,
    /// How many rounds of replacement have come with no calm between them.
    rounds: u32,
    /// When the latest round's pods may be deleted.
    due: String,
    /// The UIDs of the failed pods that were there at the latest count.
    pods: BTreeSet<String>,
}

impl Replacements {
    pub(super) fn of(stored: &Stored) -> Self {
        let uid = stored.id.uid.as_str();
        let record = stored.annotations().find(|(key, _)| *key == REPLACEMENTS);
        record
            .and_then(|(_, json)| serde_json::from_str::<Self>(json).ok())
            .filter(|record| record.uid == uid)
            .unwrap_or_else(|| Self { uid: uid.to_owned(), ..Self::default() })
    }

    pub(super) fn due(&self) -> Moment {
        Moment::parse(&self.due).unwrap_or_default()
    }

    /// Counts those of the failed pods that are new, and returns how many they are.
    pub(super) fn record(&mut self, failed: BTreeSet<String>, now: Moment) -> u32 {
        let new = u32::try_from(failed.difference(&self.pods).count()).unwrap_or(u32::MAX);
        if new == 0 {
            return 0;
        }
        // Pods that fail while a round is waiting join it.
        if now >= self.due() {
            let earlier_rounds = if now.since(self.due()) < CALM { self.rounds } else { 0 };
            self.due = if earlier_rounds == 0 { now } else { now + DELAY.after(earlier_rounds) }.format(3);
            self.rounds = earlier_rounds.saturating_add(1);
        }
        (self.count, self.pods) = (self.count.saturating_add(new), failed);
        new
    }
}
