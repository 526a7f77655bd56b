//! VolumeRestrictions: disks that two pods cannot share on a node, and claims that two cannot share at all.

use std::cell::RefCell;
use std::rc::Rc;

use super::not_found;
use crate::document::FieldError;
use crate::framework::{Candidates, Cycle, Filter, Plugin, PreFilter, Reason, Rejection, Setup, Stages};
use crate::model::{Change, Changes, Disk, DiskKind, Pod, VolumeSource};
use crate::storage::{CLAIMS, ClaimKey, Storage, named_claims_of};

const IN_USE: &str = "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode \
                      already in-use by another pod";

pub(crate) struct VolumeRestrictions(Rc<RefCell<Storage>>);

impl Plugin for VolumeRestrictions {
    const NAME: &'static str = "VolumeRestrictions";
    type Args = ();
    type State = ();

    fn new((): (), setup: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self(setup.cache()?))
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.pre_filter().filter().reading_other_pods_if(|plugin, cycle| {
            let (storage, pod) = (plugin.0.borrow(), cycle.pod());
            disks_of(pod).next().is_some() || exclusive_claims(&storage, pod).next().is_some()
        })
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        self.0.borrow().concerns(cycle.pod(), change)
    }
}

fn disks_of(pod: &Pod) -> impl Iterator<Item = &Disk> {
    pod.volumes.iter().filter_map(|volume| match &volume.source {
        VolumeSource::Disk(disk) => Some(disk),
        _ => None,
    })
}

fn exclusive_claims(storage: &Storage, pod: &Pod) -> impl Iterator<Item = ClaimKey> {
    named_claims_of(pod).filter(|key| {
        let mut modes = storage.claims.get(key).into_iter().flat_map(|claim| &claim.terms.access_modes);
        modes.any(|mode| mode.as_str() == "ReadWriteOncePod")
    })
}

fn clash(one: &Disk, other: &Disk) -> bool {
    let one_writes = !(one.is_read_only && other.is_read_only);
    (one.kind, &one.id) == (other.kind, &other.id)
        && match one.kind {
            DiskKind::Ebs => true,
            DiskKind::Gce | DiskKind::Iscsi => one_writes,
            DiskKind::Rbd => {
                one_writes && one.monitors.iter().any(|monitor| other.monitors.contains(monitor))
            }
            DiskKind::Azure | DiskKind::Cinder | DiskKind::Portworx => false,
        }
}

impl PreFilter for VolumeRestrictions {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<(), Rejection> {
        let storage = self.0.borrow();
        named_claims_of(cycle.pod()).try_for_each(|key| {
            storage.listings.require(&[&CLAIMS])?;
            storage.claims.get(&key).map(drop).ok_or_else(|| not_found(&key))
        })
    }
}

impl Filter for VolumeRestrictions {
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        let (storage, snapshot, pod) = (self.0.borrow(), cycle.snapshot(), cycle.pod());
        for disk in disks_of(pod) {
            let users = storage.disk_users.under(&disk.id).filter_map(|uid| snapshot.placed(uid));
            let rivals = users.filter(|user| disks_of(&user.pod).any(|other| clash(disk, other)));
            let reason = Reason::new("node(s) had no available disk", Changes::POD_REMOVED);
            nodes.reject(&rivals.map(|rival| rival.node).collect(), reason.curable());
        }
        let is_in_use =
            |key: ClaimKey| storage.users.under(&key).any(|(_, node)| snapshot.node_named(node).is_some());
        if exclusive_claims(&storage, pod).any(is_in_use) {
            let retry_on = Changes::POD_REMOVED | Changes::NODE_REMOVED | Changes::STORAGE;
            nodes.reject(snapshot.nodes(), Reason::new(IN_USE, retry_on).curable());
        }
    }
}
