//! The cluster's claims and volumes, kept once for every plugin that reads them: ask
//! [`Setup::cache`](crate::Setup::cache) for [`Storage`].

#![allow(missing_docs, reason = "fields and variants have the names that Kubernetes gives them")]

mod cache;
mod csi;
mod free;
mod matching;
mod objects;
mod pairing;
mod promises;
mod writes;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

pub use csi::Class;
pub(crate) use csi::{Attachment, Capacity, Drivers};
pub(crate) use csi::{MIGRATIONS, Migration};
pub use matching::Matches;
pub use objects::{Claim, ClaimKey, ClaimRef, Csi, PersistentVolume, Phase, Terms};
pub use pairing::Unconfirmed;
pub(crate) use promises::Progress;
pub use writes::{Patch, Writer, Writes};

use crate::cache::{NodeSet, Snapshot};
use crate::framework::Listings;
use crate::model::{ApiKind, Change, Node, NodeId, ObjectRef, Pod, Symbol, Table, Uid, Volume, VolumeSource};
use csi::Translation;
use free::FreeVolumes;
use promises::Promises;

const GROUP: &str = "storage.k8s.io";
pub static CLAIMS: ApiKind = ApiKind::namespaced("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub static VOLUMES: ApiKind = ApiKind::cluster_wide("", "v1", "PersistentVolume", "persistentvolumes");
pub(crate) static CLASSES: ApiKind = ApiKind::cluster_wide(GROUP, "v1", "StorageClass", "storageclasses");
pub(crate) static CSI_DRIVERS: ApiKind = ApiKind::cluster_wide(GROUP, "v1", "CSIDriver", "csidrivers");
pub(crate) static CSI_NODES: ApiKind = ApiKind::cluster_wide(GROUP, "v1", "CSINode", "csinodes");
pub(crate) static CAPACITIES: ApiKind =
    ApiKind::namespaced(GROUP, "v1", "CSIStorageCapacity", "csistoragecapacities");
pub(crate) static ATTACHMENTS: ApiKind =
    ApiKind::cluster_wide(GROUP, "v1", "VolumeAttachment", "volumeattachments");

/// Sets that exist while they have a member.
pub struct Index<K, V>(HashMap<K, BTreeSet<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Clone + Eq + std::hash::Hash, V: Ord> Index<K, V> {
    /// Adds a value to the set under a key, or takes it out.
    pub fn set(&mut self, key: &K, value: V, is_member: bool) {
        if is_member {
            self.0.entry(key.clone()).or_default().insert(value);
        } else if self.0.get_mut(key).is_some_and(|set| set.remove(&value) && set.is_empty()) {
            self.0.remove(key);
        }
    }

    /// The set under a key, in order.
    pub fn under(&self, key: &K) -> impl ExactSizeIterator<Item = &V> + use<'_, K, V> {
        self.0.get(key).map(BTreeSet::iter).unwrap_or_default()
    }
}

/// A plugin cache of claims, volumes, classes and what berth has promised of them.
#[derive(Default)]
pub struct Storage {
    pub(crate) listings: Listings,
    pub claims: Table<ClaimKey, Arc<Claim>>,
    pub volumes: Table<Symbol, Arc<PersistentVolume>>,
    pub classes: Table<Symbol, Class>,
    /// By driver, whether it publishes its capacity.
    pub(crate) reports_capacity: Table<Symbol, bool>,
    pub(crate) capacities: Table<Uid, Capacity>,
    /// By node.
    pub(crate) drivers: Table<Symbol, Drivers>,
    pub(crate) attachments: Table<Symbol, Attachment>,
    /// The names of each node's attachments.
    pub(crate) attached: Index<Symbol, Symbol>,
    /// The placed pods that name each claim, with their nodes.
    pub(crate) users: Index<ClaimKey, (Uid, Symbol)>,
    /// The placed pods that mount each in-tree disk, by its id.
    pub(crate) disk_users: Index<Symbol, Uid>,
    /// How many volumes the pods on each node have in all, shared ones counted for each.
    pub(crate) mounts: HashMap<Symbol, usize>,
    /// By class.
    free: HashMap<Symbol, FreeVolumes>,
    /// The volumes whose `claimRef` has each name.
    pub spoken_for: Index<ClaimKey, Symbol>,
    promises: Promises,
    writes: Writes,
}

/// The claim behind one of the pod's volumes.
pub(crate) fn claim_of(pod: &Pod, volume: &Volume) -> Option<ClaimKey> {
    let name = match &volume.source {
        VolumeSource::Claim(name) => name.clone(),
        VolumeSource::Ephemeral => Symbol::new(&format!("{}-{}", pod.name, volume.name)),
        VolumeSource::Csi { .. } | VolumeSource::Disk(_) => return None,
    };
    Some(ClaimKey { namespace: pod.namespace.clone(), name })
}

/// In the pod's order. One that it names twice comes twice.
pub fn claims_of(pod: &Pod) -> impl Iterator<Item = ClaimKey> {
    pod.volumes.iter().filter_map(|volume| claim_of(pod, volume))
}

/// The same, but for generic ephemeral claims.
pub(crate) fn named_claims_of(pod: &Pod) -> impl Iterator<Item = ClaimKey> {
    let named = pod.volumes.iter().filter(|volume| matches!(volume.source, VolumeSource::Claim(_)));
    named.filter_map(|volume| claim_of(pod, volume))
}

impl Storage {
    /// The pod's claims that exist, each once.
    pub fn known_claims(&self, pod: &Pod) -> Vec<Arc<Claim>> {
        let (claims, mut seen) = (claims_of(pod).filter_map(|key| self.claims.get(&key)), HashSet::default());
        claims.filter(|claim| seen.insert(&claim.id.uid)).cloned().collect()
    }

    /// The nodes of `among` that can mount a bound volume.
    pub(crate) fn can_mount(
        &self,
        volume: &PersistentVolume,
        among: NodeSet,
        snapshot: &Snapshot,
    ) -> NodeSet {
        let Some(Translation { plugin, affinity }) = &volume.translation else {
            return snapshot.matching_any(among, volume.affinity.as_deref());
        };
        let is_migrated = |id: &NodeId| snapshot.node(*id).is_some_and(|node| self.is_migrated(plugin, node));
        let migrated: NodeSet = among.iter().filter(is_migrated).collect();
        let mut nodes = snapshot.matching_any(among.without(&migrated), volume.affinity.as_deref());
        nodes.add_all(&snapshot.matching_any(migrated, Some(affinity)));
        nodes
    }

    fn is_migrated(&self, plugin: &str, node: &Node) -> bool {
        self.drivers
            .get(&node.name)
            .is_some_and(|drivers| drivers.migrated.iter().any(|it| it.as_str() == plugin))
    }

    /// `None` if the name has passed to another.
    pub fn claim(&self, id: &ObjectRef) -> Option<&Arc<Claim>> {
        self.claims.get(&ClaimKey::of(id)).filter(|claim| claim.id.uid == id.uid)
    }

    /// The volumes whose `claimRef` names this claim, with its UID or with none.
    fn volumes_for<'a>(&'a self, claim: &'a ObjectRef) -> impl Iterator<Item = &'a Arc<PersistentVolume>> {
        let key = ClaimKey::of(claim);
        let named = self.spoken_for.under(&key).filter_map(|name| self.volumes.get(name));
        named.filter(move |volume| volume.is_for(&key, &claim.uid))
    }

    /// The claim's own volume, as soon as either of the two says so. The claim may be gone.
    pub fn volume_of<'a>(&'a self, claim: &'a ObjectRef) -> Option<&'a Arc<PersistentVolume>> {
        let has_uid =
            |volume: &&Arc<PersistentVolume>| volume.claim_ref.as_ref().is_some_and(|it| !it.uid.is_empty());
        match self.claim(claim).and_then(|claim| claim.volume_name.as_ref()) {
            Some(name) => self.volumes.get(name),
            None => self.volumes_for(claim).find(has_uid),
        }
    }

    /// Whether a change could alter what is said of the pod's volumes.
    pub fn concerns(&self, pod: &Pod, change: &Change) -> bool {
        match &change.object {
            Some(object) if *object.kind == CLAIMS => claims_of(pod).any(|key| key == ClaimKey::of(object)),
            Some(object) => self.known_claims(pod).iter().any(|claim| self.bears_on(claim, object)),
            None => change.pods.is_empty() || change.pods().any(|other| !other.volumes.is_empty()),
        }
    }

    fn bears_on(&self, claim: &Claim, object: &ObjectRef) -> bool {
        if *object.kind == VOLUMES {
            let could_serve = |volume: &Arc<PersistentVolume>| {
                volume.terms.class == claim.terms.class
                    && (volume.is_free() || volume.is_for(&claim.key(), &claim.id.uid))
            };
            // One that has gone may have been set aside for the claim, on the wrong node.
            claim.volume_name.as_ref().map_or_else(
                || self.volumes.get(&object.name).is_none_or(could_serve),
                |name| *name == object.name,
            )
        } else if *object.kind == CLASSES {
            claim.terms.class == object.name
        } else if *object.kind == CSI_NODES {
            self.volume_of(&claim.id).is_some_and(|volume| volume.translation.is_some())
        } else {
            !claim.is_bound && (*object.kind == CAPACITIES || *object.kind == CSI_DRIVERS)
        }
    }
}
