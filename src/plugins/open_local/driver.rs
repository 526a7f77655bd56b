//! The attributes and annotations through which open-local's driver and the scheduler talk.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::storage::{Claim, ClaimKey, PersistentVolume, claims_of};
use crate::{Labels, Pod, Quantity, Symbol};

const NAMES: [&str; 2] = ["local.csi.aliyun.com", "yodaplugin.csi.alibabacloud.com"];
pub(super) const ON_VOLUME: &str = "csi.aliyun.com/pv-allocated";
pub(super) const ON_POD: &str = "csi.aliyun.com/pod-pvc-migrate";
const DEFAULT_INLINE_SIZE: &str = "1Gi";

/// LVM's default. A NodeLocalStorage does not give the size of a group's extents.
const EXTENT: i64 = 4 << 20;

/// What a logical volume of this size takes of its group.
pub(super) fn in_whole_extents(size: i64) -> i64 {
    size.saturating_add(EXTENT - 1) / EXTENT * EXTENT
}

pub(super) fn is_ours(driver: &str) -> bool {
    NAMES.contains(&driver)
}

pub(super) fn is_read_only(attributes: &Labels) -> bool {
    attributes.get_str("csi.aliyun.com/readonly") == Some("true")
}

pub(super) fn size_of(claim: &Claim) -> i64 {
    if claim.request == 0 { claim.limit } else { claim.request }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum VolumeType {
    Lvm,
    Device,
}

impl VolumeType {
    fn named(name: &str) -> Option<Self> {
        [Self::Lvm, Self::Device].into_iter().find(|known| known.name() == name)
    }

    /// From a class's parameters, which become its volumes' attributes.
    pub(super) fn of(attributes: &Labels) -> Option<Self> {
        Self::named(attributes.get_str("volumeType")?)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Lvm => "LVM",
            Self::Device => "Device",
        }
    }
}

/// A volume group or a device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Pool {
    pub kind: VolumeType,
    pub name: Symbol,
}

impl Pool {
    fn new(kind: VolumeType, name: &str) -> Option<Self> {
        (!name.is_empty()).then(|| Self { kind, name: Symbol::new(name) })
    }

    pub(super) fn annotation(&self) -> String {
        serde_json::to_string(&Allocation::of(self)).unwrap_or_default()
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocation {
    vg_name: String,
    device_name: String,
    volume_type: String,
}

impl Allocation {
    fn of(pool: &Pool) -> Self {
        let name_if = |kind| if pool.kind == kind { pool.name.to_string() } else { String::new() };
        Self {
            vg_name: name_if(VolumeType::Lvm),
            device_name: name_if(VolumeType::Device),
            volume_type: pool.kind.name().to_owned(),
        }
    }

    fn pool(&self, kind: VolumeType) -> Option<Pool> {
        Pool::new(kind, if kind == VolumeType::Lvm { &self.vg_name } else { &self.device_name })
    }
}

/// A PersistentVolume that takes space in a pool, or will once it has one.
pub(super) struct LocalVolume<'a> {
    pub node: &'a Symbol,
    pub attributes: &'a Labels,
    pub kind: VolumeType,
    pub pool: Option<Pool>,
}

impl<'a> LocalVolume<'a> {
    pub(super) fn of(volume: &'a PersistentVolume) -> Option<Self> {
        let csi = volume.csi.as_ref().filter(|csi| is_ours(&csi.driver) && !is_read_only(&csi.attributes))?;
        let kind = VolumeType::of(&csi.attributes)?;
        let annotated =
            volume.annotations.get_str(ON_VOLUME).and_then(|json| serde_json::from_str(json).ok());
        let attribute = csi.attributes.get_str(if kind == VolumeType::Lvm { "vgName" } else { "Device" });
        let pool = annotated.and_then(|it: Allocation| it.pool(kind)).or_else(|| Pool::new(kind, attribute?));
        Some(Self { node: volume.host.as_ref()?, attributes: &csi.attributes, kind, pool })
    }
}

/// The pools that a pod's annotation gives its claims.
pub(super) type Entries = BTreeMap<ClaimKey, Pool>;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodAnnotation {
    pvc_allocates: Option<BTreeMap<String, Entry>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    pvc_name: String,
    pvc_name_space: String,
    #[serde(flatten)]
    allocation: Allocation,
}

/// Entries for other pods' claims are left out, so that no pod can speak for them.
pub(super) fn read_entries(pod: &Pod) -> serde_json::Result<Entries> {
    let annotation = pod.annotation(ON_POD).map(serde_json::from_str::<PodAnnotation>).transpose()?;
    let listed = annotation.and_then(|annotation| annotation.pvc_allocates).unwrap_or_default();
    let entries = claims_of(pod).filter_map(|key| {
        let allocation = &listed.get(&key.to_string())?.allocation;
        Some((key, allocation.pool(VolumeType::named(&allocation.volume_type)?)?))
    });
    Ok(entries.collect())
}

/// `None` if there are none.
pub(super) fn write_entries(entries: &Entries) -> Option<String> {
    let entry = |(key, pool): (&ClaimKey, &Pool)| {
        let (pvc_name, pvc_name_space) = (key.name.to_string(), key.namespace.to_string());
        (key.to_string(), Entry { pvc_name, pvc_name_space, allocation: Allocation::of(pool) })
    };
    let annotation = PodAnnotation { pvc_allocates: Some(entries.iter().map(entry).collect()) };
    serde_json::to_string(&annotation).ok().filter(|_| !entries.is_empty())
}

/// A volume that lives and dies with its pod.
#[derive(Clone)]
pub(super) struct Inline {
    pub volume: Symbol,
    pub group: Symbol,
    pub size: i64,
}

pub(super) fn inline_volumes(pod: &Pod) -> impl Iterator<Item = Result<Inline, String>> {
    let ours = pod.volumes.inline_csi().filter(|(_, driver, _)| is_ours(driver));
    ours.map(move |(name, _, attributes)| inline(pod, name, attributes))
}

fn inline(pod: &Pod, volume: &Symbol, attributes: &Labels) -> Result<Inline, String> {
    let group = attributes.get_str("vgName").filter(|name| !name.is_empty());
    let group = group.ok_or_else(|| format!("no vgName found in inline volume of Pod {pod}"))?;
    let text = attributes.get_str("size").unwrap_or(DEFAULT_INLINE_SIZE);
    let size = text.parse().ok().map(Quantity::units).filter(|size| *size > 0).ok_or_else(|| {
        format!("the size {text:?} of inline volume {volume:?} is not a positive quantity such as 10Gi")
    })?;
    Ok(Inline { volume: volume.clone(), group: Symbol::new(group), size: in_whole_extents(size) })
}
