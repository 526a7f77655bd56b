//! Why a node's pools cannot hold a pod's volumes: in short for the count of nodes, and in full for one.

use super::books::Room;
use super::demand::{Request, Tie};
use crate::{Changes, Reason, Symbol};

pub(super) const RETRY_ON: Changes = Changes::STORAGE.union(Changes::POD_REMOVED);

#[derive(Clone, Copy)]
pub(super) enum Shortage<'a> {
    TiedElsewhere(Tie),
    NoPool,
    NoGroups,
    NoMountPoint(&'a Request),
    GroupAbsent(&'a Symbol),
    GroupFull { name: &'a Symbol, size: i64, used: i64, capacity: i64 },
    NoGroupFits(&'a Request),
    TooFewDevices(&'a Symbol),
    DevicesTooSmall(&'a Symbol, &'a Request),
}

impl Shortage<'_> {
    /// Evicting frees inline volumes, so it can help a volume group. It frees no PersistentVolume.
    pub(super) fn reason(&self) -> Reason {
        let reason = |text: &'static str| Reason::new(text, RETRY_ON);
        match *self {
            Self::TiedElsewhere(Tie::Claim) => reason("node(s) didn't hold the pod's local volumes"),
            Self::TiedElsewhere(Tie::Snapshot) => {
                reason("node(s) didn't hold the source of the pod's read-only snapshot")
            }
            Self::NoPool => reason("node(s) had no local storage pool"),
            Self::NoGroups => reason("node(s) had no volume group"),
            Self::NoMountPoint(request) => {
                reason("node(s) had no volume for the MountPoint claim").about(&request.claim.id.name)
            }
            Self::GroupAbsent(name) => reason("node(s) had no volume group named").about(name),
            Self::GroupFull { name, .. } => {
                reason("Insufficient LVM storage in volume group").about(name).curable()
            }
            Self::NoGroupFits(_) => reason("Insufficient LVM storage in every volume group").curable(),
            Self::TooFewDevices(media) => reason("node(s) had too few free devices of type").about(media),
            Self::DevicesTooSmall(media, _) => {
                reason("node(s) had only smaller free devices of type").about(media)
            }
        }
    }

    /// The lower, the more the node's detail is worth showing.
    pub(super) fn distance(&self) -> (u8, i64) {
        match *self {
            Self::GroupFull { size, used, capacity, .. } => (0, size.saturating_sub(capacity - used)),
            Self::NoGroupFits(_) | Self::DevicesTooSmall(..) | Self::NoMountPoint(_) => (1, 0),
            Self::TooFewDevices(_) | Self::GroupAbsent(_) => (2, 0),
            Self::NoGroups | Self::NoPool => (3, 0),
            Self::TiedElsewhere(_) => (4, 0),
        }
    }

    pub(super) fn advice(&self) -> Option<String> {
        match *self {
            Self::GroupFull { name, size, used, capacity } => Some(format!(
                "free or add {} in the volume group {name}",
                binary(size.saturating_add(used).saturating_sub(capacity))
            )),
            Self::GroupAbsent(name) => Some(format!("create the volume group {name}")),
            Self::NoGroupFits(request) => {
                Some(format!("free or add space in a volume group, for the claim {}", request.claim.key()))
            }
            Self::TooFewDevices(media) | Self::DevicesTooSmall(media, _) => {
                Some(format!("free or add a large enough {media} device"))
            }
            Self::TiedElsewhere(_) | Self::NoPool | Self::NoGroups | Self::NoMountPoint(_) => None,
        }
    }

    /// In open-local's own words, which its users search for.
    pub(super) fn detail(&self, node: &str, room: &Room, has_usage: bool) -> String {
        match *self {
            Self::TiedElsewhere(Tie::Claim) => "a claim of the pod has its space on another node".to_owned(),
            Self::TiedElsewhere(Tie::Snapshot) => {
                "node not fit pod have pvc snapshot: no lvm volume found when creating LVM readonly snapshot"
                    .to_owned()
            }
            Self::NoPool if has_usage => format!("node({node}) local storage pool had not been inited"),
            Self::NoPool => format!("node({node}) have no local storage pool"),
            Self::NoGroups => format!("no vg found with node {node}"),
            Self::NoMountPoint(request) => format!(
                "no volume can be made for pvc({}): its class has volumeType MountPoint but no MountPoint path",
                request.claim.key()
            ),
            Self::GroupAbsent(name) => format!("no vg pool {name} in node {node}"),
            Self::GroupFull { name, size, used, capacity } => format!(
                "Insufficient LVM storage on node {node}, vg is {name}, pvc requested {}, vg used {}, vg capacity {}",
                binary(size),
                binary(used),
                binary(capacity)
            ),
            Self::NoGroupFits(request) => {
                let groups = room
                    .groups
                    .iter()
                    .map(|it| format!("{} has {} of {} used", it.name, binary(it.used), binary(it.capacity)));
                let groups = groups.collect::<Vec<_>>().join(", ");
                format!(
                    "allocate for pvc({}) fail, all vg allocate fail on node({node}): {groups}",
                    request.claim.key()
                )
            }
            Self::TooFewDevices(_) => "free device not enough for device PVCs".to_owned(),
            Self::DevicesTooSmall(media, request) => format!(
                "Insufficient Device storage, pvc requested size is {}, more than any {media} device left on node {node}",
                binary(request.size)
            ),
        }
    }
}

/// In the largest binary unit that divides it.
fn binary(bytes: i64) -> String {
    const UNITS: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let power = if bytes == 0 { 0 } else { bytes.trailing_zeros() as usize / 10 };
    format!("{}{}", bytes >> (10 * power), UNITS[power])
}
