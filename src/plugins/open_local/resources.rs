//! The custom resources that the plugin reads.

use serde::Deserialize;

use crate::{ApiKind, CustomObject, Labels, Symbol};

pub(super) static NODE_STORAGE: ApiKind =
    ApiKind::cluster_wide("csi.aliyun.com", "v1alpha1", "NodeLocalStorage", "nodelocalstorages");
pub(super) static SNAPSHOTS: ApiKind =
    ApiKind::namespaced("snapshot.storage.k8s.io", "v1", "VolumeSnapshot", "volumesnapshots");
pub(super) static SNAPSHOT_CLASSES: ApiKind =
    ApiKind::cluster_wide("snapshot.storage.k8s.io", "v1", "VolumeSnapshotClass", "volumesnapshotclasses");

/// The pools that a node's NodeLocalStorage lets volumes use.
#[derive(PartialEq)]
pub(super) struct Offer {
    /// By name.
    pub groups: Vec<OfferedGroup>,
    /// Smallest first, and then by name.
    pub devices: Vec<OfferedDevice>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct OfferedGroup {
    pub name: Symbol,
    pub allocatable: u64,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct OfferedDevice {
    pub name: Symbol,
    pub total: u64,
    pub media_type: Symbol,
}

impl Offer {
    pub(super) fn read(object: &CustomObject) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Wire {
            status: Option<Status>,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            filtered_storage_info: Option<Allowed>,
            node_storage_info: Option<Found>,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Allowed {
            volume_groups: Option<Vec<Symbol>>,
            devices: Option<Vec<Symbol>>,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Found {
            volume_groups: Option<Vec<OfferedGroup>>,
            device_info: Option<Vec<OfferedDevice>>,
        }
        let status = serde_json::from_str::<Wire>(&object.json)?.status.unwrap_or_default();
        let (allowed, found) =
            (status.filtered_storage_info.unwrap_or_default(), status.node_storage_info.unwrap_or_default());
        let groups = listed(found.volume_groups, allowed.volume_groups, |group| &group.name);
        let mut devices = listed(found.device_info, allowed.devices, |device| &device.name);
        devices.sort_by_key(|device| device.total);
        Ok(Self { groups, devices })
    }
}

/// The pools that are allowed, each once, by name.
fn listed<T>(found: Option<Vec<T>>, allowed: Option<Vec<Symbol>>, name: fn(&T) -> &Symbol) -> Vec<T> {
    let (mut pools, allowed) = (found.unwrap_or_default(), allowed.unwrap_or_default());
    pools.retain(|pool| allowed.contains(name(pool)));
    pools.sort_by(|left, right| name(left).cmp(name(right)));
    pools.dedup_by(|later, earlier| name(later) == name(earlier));
    pools
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeSnapshot {
    pub volume_snapshot_class_name: Symbol,
    pub source: SnapshotSource,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SnapshotSource {
    pub persistent_volume_claim_name: Symbol,
}

impl VolumeSnapshot {
    pub(super) fn read(object: &CustomObject) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Wire {
            spec: Option<VolumeSnapshot>,
        }
        serde_json::from_str::<Wire>(&object.json).map(|wire| wire.spec.unwrap_or_default())
    }
}

/// Whether a VolumeSnapshotClass's snapshots are mounted in place, and not copied.
pub(super) fn is_read_only_class(object: &CustomObject) -> serde_json::Result<bool> {
    #[derive(Deserialize)]
    struct Wire {
        #[serde(default)]
        parameters: Labels,
    }
    serde_json::from_str::<Wire>(&object.json).map(|wire| super::driver::is_read_only(&wire.parameters))
}
