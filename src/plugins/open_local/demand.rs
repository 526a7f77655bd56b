//! What a pod needs of local storage.

use std::sync::Arc;

use super::books::TAKES_OVER;
use super::cache::Pools;
use super::driver::{self, Inline, LocalVolume, VolumeType, in_whole_extents, inline_volumes, size_of};
use super::resources::{NODE_STORAGE, SNAPSHOT_CLASSES, SNAPSHOTS};
use crate::storage::{CLAIMS, Claim, ClaimKey, Storage, VOLUMES};
use crate::{Changes, Labels, Pod, Reason, Rejection, Symbol};

#[derive(PartialEq)]
pub(super) enum Want {
    Group(Symbol),
    AnyGroup,
    /// Of this media type.
    Device(Symbol),
    /// Only an existing volume will do.
    MountPoint,
}

/// A claim that has yet to be given a pool.
pub(super) struct Request {
    pub claim: Arc<Claim>,
    pub size: i64,
    pub want: Want,
}

impl Request {
    fn new(claim: Arc<Claim>, size: i64, want: Want) -> Self {
        let is_logical = matches!(want, Want::Group(_) | Want::AnyGroup);
        Self { claim, size: if is_logical { in_whole_extents(size) } else { size }, want }
    }

    /// The order of planning. Devices go by media, smallest first; the others keep the pod's order.
    fn order(&self) -> (u8, i64) {
        match &self.want {
            Want::MountPoint => (0, 0),
            Want::Group(_) => (1, 0),
            Want::AnyGroup => (2, 0),
            Want::Device(media) => (if media.as_str() == "ssd" { 3 } else { 4 }, self.size),
        }
    }
}

/// Why a pod can use one node only.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tie {
    Claim,
    Snapshot,
}

#[derive(Default)]
pub(super) struct Demand {
    pub inline: Vec<Inline>,
    /// In the order of planning.
    pub requests: Vec<Request>,
    /// The claims that have a hold already.
    pub held: Vec<Arc<Claim>>,
    pub ties: Vec<(Symbol, Tie)>,
    /// Whether the pod names a placeholder.
    pub takes_over: bool,
}

fn refuse(message: String) -> Rejection {
    Rejection::Unschedulable(Reason::new(message, Changes::STORAGE))
}

impl Demand {
    pub(super) fn of(pod: &Pod, pools: &Pools, storage: &Storage) -> Result<Self, Rejection> {
        let inline = inline_volumes(pod).collect::<Result<_, _>>();
        let inline =
            inline.map_err(|message| Rejection::Unschedulable(Reason::new(message, Changes::empty())))?;
        let mut demand = Self { inline, takes_over: pod.annotation(TAKES_OVER).is_some(), ..Self::default() };
        for claim in storage.known_claims(pod) {
            demand.add(claim, pools, storage)?;
        }
        if demand.takes_space() {
            pools.listings.require(&[&CLAIMS, &VOLUMES, &NODE_STORAGE])?;
            check_placeholder_name(pod)?;
        }
        demand.requests.sort_by_key(Request::order);
        Ok(demand)
    }

    pub(super) fn takes_space(&self) -> bool {
        !self.inline.is_empty() || !self.requests.is_empty()
    }

    fn add(&mut self, claim: Arc<Claim>, pools: &Pools, storage: &Storage) -> Result<(), Rejection> {
        if let Some(hold) = pools.holds.get(&claim.id.uid) {
            self.ties.push((hold.charge.node.clone(), Tie::Claim));
            self.held.push(claim);
            return Ok(());
        }
        if let Some(volume) = storage.volume_of(&claim.id) {
            // The driver cannot mount a volume that was never given a pool.
            if let Some(local) = LocalVolume::of(volume).filter(|local| local.pool.is_none()) {
                let (size, want) =
                    (size_of(&claim).max(volume.capacity), want(&claim, local.kind, local.attributes)?);
                self.ties.push((local.node.clone(), Tie::Claim));
                self.requests.push(Request::new(claim, size, want));
            }
            return Ok(());
        }
        let class = storage.classes.get(&claim.terms.class).filter(|_| claim.volume_name.is_none());
        let Some(class) = class.filter(|class| driver::is_ours(&class.provisioner)) else { return Ok(()) };
        let parameters = &class.parameters;
        let want = match VolumeType::of(parameters) {
            Some(VolumeType::Lvm) if let Some(node) = read_only_source(&claim, pools, storage)? => {
                self.ties.push((node, Tie::Snapshot));
                return Ok(());
            }
            Some(kind) => want(&claim, kind, parameters)?,
            None if is_mount_point_without_path(parameters) => Want::MountPoint,
            None => return Ok(()),
        };
        let size = size_of(&claim);
        self.requests.push(Request::new(claim, size, want));
        Ok(())
    }
}

fn is_mount_point_without_path(parameters: &Labels) -> bool {
    parameters.get_str("volumeType") == Some("MountPoint")
        && parameters.get_str("MountPoint").is_none_or(str::is_empty)
}

fn want(claim: &Claim, kind: VolumeType, parameters: &Labels) -> Result<Want, Rejection> {
    let parameter = |name| parameters.get_str(name).unwrap_or_default();
    match (kind, parameter("vgName"), parameter("mediaType")) {
        (VolumeType::Lvm, "", _) => Ok(Want::AnyGroup),
        (VolumeType::Lvm, group, _) => Ok(Want::Group(Symbol::new(group))),
        (VolumeType::Device, _, media @ ("ssd" | "hdd")) => Ok(Want::Device(Symbol::new(media))),
        (VolumeType::Device, _, media) => {
            Err(refuse(format!("mediaType {media} not support! pvc: {}", claim.key())))
        }
    }
}

/// The node of the volume behind the claim's snapshot, if that snapshot is to be mounted in place.
fn read_only_source(claim: &Claim, pools: &Pools, storage: &Storage) -> Result<Option<Symbol>, Rejection> {
    let Some(name) = &claim.snapshot else { return Ok(None) };
    pools.listings.require(&[&SNAPSHOTS, &SNAPSHOT_CLASSES])?;
    let beside = |name: &Symbol| ClaimKey { namespace: claim.id.namespace.clone(), name: name.clone() };
    let missing = |kind: &str, missing: &Symbol| {
        refuse(format!(
            "{kind} {missing:?} not found, which the snapshot of persistentvolumeclaim {:?} needs",
            claim.id.name
        ))
    };
    let snapshot = pools.snapshots.get(&beside(name)).ok_or_else(|| {
        refuse(format!("volumesnapshot {name:?} of persistentvolumeclaim {:?} not found", claim.id.name))
    })?;
    let (class, source) =
        (&snapshot.volume_snapshot_class_name, &snapshot.source.persistent_volume_claim_name);
    if !*pools.read_only_classes.get(class).ok_or_else(|| missing("volumesnapshotclass", class))? {
        return Ok(None);
    }
    let source =
        storage.claims.get(&beside(source)).ok_or_else(|| missing("persistentvolumeclaim", source))?;
    let node = source.selected_node.as_ref().or_else(|| storage.volume_of(&source.id)?.host.as_ref());
    let unplaced = || {
        refuse(format!(
            "persistentvolumeclaim {:?}, the source of volumesnapshot {name:?}, is on no node",
            source.id.name
        ))
    };
    node.cloned().map(Some).ok_or_else(unplaced)
}

fn check_placeholder_name(pod: &Pod) -> Result<(), Rejection> {
    let fits_a_name = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '.');
    match pod.annotation(TAKES_OVER) {
        Some(name) if name.is_empty() || !name.chars().all(fits_a_name) => Err(refuse(format!(
            "the annotation {TAKES_OVER} must be the name of a pod in this namespace, not {name:?}"
        ))),
        _ => Ok(()),
    }
}
