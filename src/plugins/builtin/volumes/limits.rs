//! NodeVolumeLimits: how many volumes each CSI driver can attach to a node.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use crate::document::FieldError;
use crate::framework::{Candidates, Cycle, Filter, Plugin, PreFilter, Reason, Rejection, Setup, Stages};
use crate::model::{Change, Changes, Disk, DiskKind, Pod, Symbol, Volume, VolumeSource};
use crate::storage::{
    ATTACHMENTS, CLAIMS, CLASSES, CSI_NODES, ClaimKey, Drivers, MIGRATIONS, Migration, Storage, VOLUMES,
    claim_of,
};

pub(crate) struct NodeVolumeLimits(Rc<RefCell<Storage>>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Handle(Symbol),
    /// It has no volume yet.
    Claim(ClaimKey),
}

pub(crate) struct Attachable {
    driver: Symbol,
    identity: Identity,
    /// It counts only on nodes where this in-tree plugin has been migrated.
    in_tree: Option<&'static str>,
}

impl Attachable {
    fn migrated(Migration { kind, plugin, driver, .. }: &Migration, identity: Identity) -> Self {
        // The others have no in-tree code left, whatever the node says.
        let in_tree = (*kind == DiskKind::Portworx).then_some(*plugin);
        Self { driver: Symbol::new(driver), identity, in_tree }
    }

    fn of_disk(disk: &Disk) -> Option<Self> {
        let migration = Migration::of(disk.kind)?;
        // An EBS volume may be written as `aws://zone/vol-…`.
        let handle = if disk.kind == DiskKind::Ebs { disk.id.rsplit('/').next()? } else { &disk.id };
        Some(Self::migrated(migration, Identity::Handle(Symbol::new(handle))))
    }

    fn of(storage: &Storage, pod: &Pod, volume: &Volume) -> Option<Self> {
        if let VolumeSource::Disk(disk) = &volume.source {
            return Self::of_disk(disk);
        }
        let claim = storage.claims.get(&claim_of(pod, volume)?)?;
        if let Some(volume) = claim.volume_name.as_ref().and_then(|name| storage.volumes.get(name)) {
            let Some(csi) = &volume.csi else { return Self::of_disk(volume.disk.as_ref()?) };
            return Some(Self {
                driver: csi.driver.clone(),
                identity: Identity::Handle(csi.handle.clone()),
                in_tree: None,
            });
        }
        let (driver, identity) =
            (&storage.classes.get(&claim.terms.class)?.provisioner, Identity::Claim(claim.key()));
        Some(match MIGRATIONS.iter().find(|it| it.plugin == driver.as_str()) {
            Some(migration) => Self::migrated(migration, identity),
            None => Self { driver: driver.clone(), identity, in_tree: None },
        })
    }

    fn all_of<'a>(storage: &'a Storage, pod: &'a Pod) -> impl Iterator<Item = Self> {
        pod.volumes.iter().filter_map(|volume| Self::of(storage, pod, volume))
    }

    fn counts_for(&self, driver: &Symbol, on: &Drivers) -> bool {
        let is_migrated = |plugin: &str| on.migrated.iter().any(|listed| listed.as_str() == plugin);
        self.driver == *driver && self.in_tree.is_none_or(is_migrated)
    }
}

impl Plugin for NodeVolumeLimits {
    const NAME: &'static str = "NodeVolumeLimits";
    type Args = ();
    type State = Vec<Attachable>;

    fn new((): (), setup: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self(setup.cache()?))
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.pre_filter().filter().reading_other_pods_if(|plugin, cycle| {
            Attachable::all_of(&plugin.0.borrow(), cycle.pod()).next().is_some()
        })
    }

    /// Once another pod's claim is bound, it and its attachment count as one.
    fn may_help(&self, _: &Cycle, change: &Change) -> bool {
        change.pods.is_empty() || change.pods().any(|pod| !pod.volumes.is_empty())
    }
}

impl PreFilter for NodeVolumeLimits {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<Vec<Attachable>, Rejection> {
        let storage = self.0.borrow();
        let new: Vec<Attachable> = Attachable::all_of(&storage, cycle.pod()).collect();
        if !new.is_empty() {
            storage.listings.require(&[&CLAIMS, &VOLUMES, &CLASSES, &CSI_NODES, &ATTACHMENTS])?;
        }
        Ok(new)
    }
}

/// The volumes that VolumeAttachments say a driver has on a node.
fn attached(storage: &Storage, node: &Symbol, driver: &Symbol) -> BTreeSet<Identity> {
    let attachments = storage.attached.under(node).filter_map(|name| storage.attachments.get(name));
    let handles = attachments.filter(|attachment| attachment.attacher == *driver).filter_map(|attachment| {
        let volume = storage.volumes.get(attachment.source.persistent_volume_name.as_ref()?)?;
        Some(Identity::Handle(volume.csi.as_ref()?.handle.clone()))
    });
    handles.collect()
}

impl Filter for NodeVolumeLimits {
    fn filter(&self, cycle: &Cycle, new: &Vec<Attachable>, nodes: &mut Candidates) {
        if new.is_empty() {
            return;
        }
        let (storage, snapshot) = (self.0.borrow(), cycle.snapshot());
        let reason =
            Reason::new("node(s) exceed max volume count", Changes::POD_REMOVED | Changes::STORAGE).curable();
        nodes.check_each(cycle, |id, node| {
            let Some(drivers) = storage.drivers.get(&node.name) else { return Ok(()) };
            // Only a node that could be near a limit has its pods looked at.
            let at_most = storage.mounts.get(&node.name).unwrap_or(&0)
                + storage.attached.under(&node.name).len()
                + new.len();
            let is_exceeded = |(driver, limit): &(Symbol, usize)| {
                let own =
                    |volume: &Attachable| volume.counts_for(driver, drivers).then(|| volume.identity.clone());
                let mounted = snapshot.pods_on(id).flat_map(|pod| Attachable::all_of(&storage, pod));
                let mounted: BTreeSet<Identity> = mounted.filter_map(|volume| own(&volume)).collect();
                let added: BTreeSet<Identity> =
                    new.iter().filter_map(own).filter(|it| !mounted.contains(it)).collect();
                // As in kube-scheduler, a new volume that is still attached from earlier counts twice.
                !added.is_empty()
                    && mounted.union(&attached(&storage, &node.name, driver)).count() + added.len() > *limit
            };
            let mut near = drivers.limits.iter().filter(|(_, limit)| at_most > *limit);
            if near.any(is_exceeded) { Err(reason.clone()) } else { Ok(()) }
        });
    }
}
