//! Showing the pools: in the overview, and as the gauges of open-local's extender for its dashboards.

use super::books::Charge;
use super::cache::Pools;
use crate::storage::PersistentVolume;
use crate::{Family, Pool, Report, Samples, Symbol};

static GROUP_TOTAL: Family =
    Family::new("local_volume_group_total", &["nodename", "vgname"], "Bytes that a volume group offers.");
static GROUP_USED: Family = Family::new(
    "local_volume_group_used",
    &["nodename", "vgname"],
    "Bytes of a volume group that are spoken for.",
);
static DEVICE_TOTAL: Family =
    Family::new("local_device_total", &["nodename", "name", "type"], "A device's size in bytes.");
static DEVICE_AVAILABLE: Family = Family::new(
    "local_device_available",
    &["nodename", "name", "type"],
    "A device's size in bytes, busy or not.",
);
static DEVICE_BUSY: Family =
    Family::new("local_device_bind", &["nodename", "name"], "1 if a device is spoken for.");
static ALLOCATED: Family = Family::new(
    "local_allocated_num",
    &["nodename"],
    "Local volumes on a node, and claims with space held there.",
);
static VOLUME: Family = Family::new(
    "local_local_pv",
    &["nodename", "pv_name", "pv_type", "pvc_name", "pvc_ns", "status", "storage_name"],
    "A local PersistentVolume's capacity in bytes.",
);
static INLINE: Family = Family::new(
    "local_inline_volume",
    &["pod_name", "pod_namespace", "nodename", "vgname", "volume_name"],
    "An inline volume's size in bytes.",
);

impl Report for Pools {
    fn pools(&self) -> Vec<Pool> {
        let mut pools = Vec::new();
        for (node, room) in self.books.rooms().filter(|(_, room)| room.is_offered) {
            let pool = |kind, name: &Symbol, used, total| Pool {
                kind,
                place: node.clone(),
                name: name.clone(),
                unit: "bytes",
                used,
                total,
            };
            pools.extend(room.groups.iter().map(|it| pool("Volume group", &it.name, it.used, it.capacity)));
            pools.extend(
                room.devices
                    .iter()
                    .map(|it| pool("Device", &it.name, it.size * i64::from(it.is_busy), it.size)),
            );
        }
        pools
    }

    fn sample(&self, samples: &mut Samples) {
        let storage = self.storage.borrow();
        for (node, room) in self.books.rooms().filter(|(_, room)| room.is_offered) {
            samples.add(&ALLOCATED, &[node], self.books.by_node.get(node).map_or(0, |book| book.charges));
            for group in &room.groups {
                samples.add(&GROUP_TOTAL, &[node, &group.name], group.capacity);
                samples.add(&GROUP_USED, &[node, &group.name], group.used);
            }
            for device in &room.devices {
                samples.add(&DEVICE_TOTAL, &[node, &device.name, &device.media], device.size);
                samples.add(&DEVICE_AVAILABLE, &[node, &device.name, &device.media], device.size);
                samples.add(&DEVICE_BUSY, &[node, &device.name], device.is_busy.into());
            }
        }
        for (node, book) in &self.books.by_node {
            for tenant in book.counted() {
                let (pod, namespace) = (&Symbol::new(&tenant.pod.name), &tenant.pod.namespace);
                for inline in &tenant.inline {
                    samples.add(&INLINE, &[pod, namespace, node, &inline.group, &inline.volume], inline.size);
                }
            }
        }
        let counted =
            self.counted.iter().filter_map(|(name, charge)| Some((storage.volumes.get(name)?, charge)));
        let held =
            self.holds.values().filter_map(|hold| Some((storage.volume_of(&hold.claim)?, &hold.charge)));
        counted.chain(held).for_each(|(volume, charge)| sample_volume(volume, charge, samples));
    }
}

fn sample_volume(volume: &PersistentVolume, Charge { node, pool, .. }: &Charge, samples: &mut Samples) {
    let claim = volume.claim_ref.clone().unwrap_or_default().key;
    let (kind, phase) = (Symbol::new(pool.kind.name()), Symbol::new(&format!("{:?}", volume.phase)));
    let labels = [node, &volume.id.name, &kind, &claim.name, &claim.namespace, &phase, &pool.name];
    samples.add(&VOLUME, &labels, volume.capacity);
}
