//! Volume sources on the wire, as pods and PersistentVolumes have them.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::meta::{Pairs, nullable};
use crate::model::{Disk, DiskKind, Labels, Symbol, Volume, VolumeSource};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WireVolume {
    name: Symbol,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
    pub csi: Option<CsiSource>,
    aws_elastic_block_store: Option<DiskSource>,
    gce_persistent_disk: Option<DiskSource>,
    azure_disk: Option<DiskSource>,
    cinder: Option<DiskSource>,
    portworx_volume: Option<DiskSource>,
    iscsi: Option<DiskSource>,
    rbd: Option<DiskSource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Symbol,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CsiSource {
    pub driver: Symbol,
    pub volume_handle: Symbol,
    pub volume_attributes: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DiskSource {
    #[serde(rename = "volumeID", alias = "pdName", alias = "diskURI", alias = "iqn", alias = "image")]
    id: Symbol,
    pool: Option<Symbol>,
    read_only: bool,
    #[serde(deserialize_with = "nullable")]
    monitors: Vec<Symbol>,
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Pairs::deserialize(deserializer).map(|pairs| Self::new(pairs.0))
    }
}

impl WireVolume {
    pub(crate) fn disk(&self) -> Option<Disk> {
        let sources = [
            (DiskKind::Ebs, &self.aws_elastic_block_store),
            (DiskKind::Gce, &self.gce_persistent_disk),
            (DiskKind::Azure, &self.azure_disk),
            (DiskKind::Cinder, &self.cinder),
            (DiskKind::Portworx, &self.portworx_volume),
            (DiskKind::Iscsi, &self.iscsi),
            (DiskKind::Rbd, &self.rbd),
        ];
        let (kind, source) = sources.into_iter().find_map(|(kind, source)| Some((kind, source.as_ref()?)))?;
        let id = match &source.pool {
            Some(pool) => Symbol::new(&format!("{pool}/{}", source.id)),
            None => source.id.clone(),
        };
        Some(Disk { kind, id, is_read_only: source.read_only, monitors: source.monitors.clone() })
    }

    /// `None` for a source that any node can serve.
    pub(super) fn compile(self) -> Option<Volume> {
        let disk = self.disk().map(VolumeSource::Disk);
        let claim = self.persistent_volume_claim.map(|claim| VolumeSource::Claim(claim.claim_name));
        let csi =
            self.csi.map(|csi| VolumeSource::Csi { driver: csi.driver, attributes: csi.volume_attributes });
        let source = claim.or(self.ephemeral.map(|_| VolumeSource::Ephemeral)).or(csi).or(disk)?;
        Some(Volume { name: self.name, source })
    }
}
