//! Keeping `Storage` up, from the watches and from the cache.

use std::sync::Arc;

use super::csi::reports_capacity;
use super::*;
use crate::{
    Changes, CustomObject, Effects, FieldError, FollowSnapshot, Hooks, Moment, PluginCache, Setup, Tick,
    WatchObjects,
};

impl Storage {
    pub(super) fn set_free(&mut self, volume: &Arc<PersistentVolume>, is_free: bool) {
        if is_free {
            self.free.entry(volume.terms.class.clone()).or_default().insert(volume);
        } else if let Some(free) = self.free.get_mut(&volume.terms.class) {
            free.remove(volume);
        }
    }

    fn set_volume(&mut self, id: &ObjectRef, object: Option<&CustomObject>, out: &mut Effects) {
        let read = |object: &CustomObject| PersistentVolume::read(object).map(Arc::new);
        let old = self.volumes.set(id.name.clone(), id, object, read);
        let new = self.volumes.get(&id.name).cloned();
        for (volume, is_there) in [(old, false), (new, true)] {
            let Some(volume) = volume else { continue };
            if volume.is_free() {
                self.set_free(&volume, is_there && !self.is_promised(&volume));
                if self.free.get_mut(&volume.terms.class).is_some_and(FreeVolumes::tidy) {
                    self.free.remove(&volume.terms.class);
                }
            }
            if let Some(claim_ref) = &volume.claim_ref {
                self.spoken_for.set(&claim_ref.key, id.name.clone(), is_there);
                self.review_promise(&Uid::new(&claim_ref.uid), out);
            }
        }
    }

    /// Returns whether one has left its node.
    fn set_attachment(&mut self, id: &ObjectRef, object: Option<&CustomObject>) -> bool {
        let old = self.attachments.set(id.name.clone(), id, object, Attachment::read);
        let new = self.attachments.get(&id.name);
        old.iter().for_each(|old| self.attached.set(&old.node_name, id.name.clone(), false));
        new.iter().for_each(|new| self.attached.set(&new.node_name, id.name.clone(), true));
        old.is_some_and(|old| Some(&old) != new)
    }
}

impl PluginCache for Storage {
    fn new(setup: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self { listings: setup.listings(), ..Self::default() })
    }

    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.watch_objects().follow_snapshot().tick()
    }
}

impl WatchObjects for Storage {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        vec![&CLAIMS, &VOLUMES, &CLASSES, &CSI_DRIVERS, &CSI_NODES, &CAPACITIES, &ATTACHMENTS]
    }

    fn set(&mut self, id: &ObjectRef, object: Option<&CustomObject>, out: &mut Effects) {
        let name = id.name.clone();
        let is_news = match id.kind {
            kind if *kind == CLAIMS || *kind == VOLUMES => {
                self.writes.seen(&id.uid, object.map(|object| &object.resource_version));
                if *kind == CLAIMS {
                    self.claims.set(ClaimKey::of(id), id, object, |object| Claim::read(object).map(Arc::new));
                } else {
                    self.set_volume(id, object, out);
                }
                self.review_promise(&id.uid, out);
                true
            }
            kind if *kind == CLASSES => self.classes.update(name, id, object, Class::read),
            kind if *kind == CSI_DRIVERS => self.reports_capacity.update(name, id, object, reports_capacity),
            kind if *kind == CSI_NODES => self.drivers.update(name, id, object, Drivers::read),
            kind if *kind == CAPACITIES => self.capacities.update(id.uid.clone(), id, object, Capacity::read),
            _ => self.set_attachment(id, object),
        };
        out.changes.extend(is_news.then(|| Change::to(id, Changes::STORAGE)));
    }
}

impl Tick for Storage {
    fn next_timer(&self) -> Option<Moment> {
        self.writes.next_timer()
    }

    fn tick(&mut self, _: &Snapshot, out: &mut Effects) {
        self.writes.tick::<Self>(out);
    }
}

impl Writer for Storage {
    fn writes(&mut self) -> &mut Writes {
        &mut self.writes
    }

    fn refused(&mut self, object: &Uid, out: &mut Effects) {
        self.review_promise(object, out);
    }
}

impl FollowSnapshot for Storage {
    fn placed(&mut self, pod: &Arc<Pod>, node: &Symbol, is_there: bool) {
        if pod.volumes.is_empty() {
            return;
        }
        named_claims_of(pod).for_each(|key| self.users.set(&key, (pod.uid.clone(), node.clone()), is_there));
        for volume in pod.volumes.iter() {
            if let VolumeSource::Disk(disk) = &volume.source {
                self.disk_users.set(&disk.id, pod.uid.clone(), is_there);
            }
        }
        let (mounts, count) = (self.mounts.entry(node.clone()).or_default(), pod.volumes.iter().count());
        *mounts = if is_there { *mounts + count } else { mounts.saturating_sub(count) };
        if *mounts == 0 {
            self.mounts.remove(node);
        }
    }
}
