//! In-tree disks that a CSI driver now serves.

use crate::model::{DiskKind, Labels, NodeTerm, Requirement, Symbol, Test};

pub(crate) struct Migration {
    pub kind: DiskKind,
    pub plugin: &'static str,
    pub driver: &'static str,
    /// The node label by which the driver places its volumes, if Kubernetes translates zones to it.
    zone_key: Option<&'static str>,
}

const fn migration(
    kind: DiskKind,
    plugin: &'static str,
    driver: &'static str,
    zone_key: Option<&'static str>,
) -> Migration {
    Migration { kind, plugin, driver, zone_key }
}

pub(crate) static MIGRATIONS: [Migration; 5] = [
    migration(
        DiskKind::Ebs,
        "kubernetes.io/aws-ebs",
        "ebs.csi.aws.com",
        Some("topology.ebs.csi.aws.com/zone"),
    ),
    migration(DiskKind::Gce, "kubernetes.io/gce-pd", "pd.csi.storage.gke.io", Some("topology.gke.io/zone")),
    migration(DiskKind::Azure, "kubernetes.io/azure-disk", "disk.csi.azure.com", None),
    migration(
        DiskKind::Cinder,
        "kubernetes.io/cinder",
        "cinder.csi.openstack.org",
        Some("topology.cinder.csi.openstack.org/zone"),
    ),
    migration(DiskKind::Portworx, "kubernetes.io/portworx-volume", "pxd.portworx.com", None),
];

const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";
const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";

/// A volume's affinity on the nodes where its in-tree plugin has been migrated.
pub(crate) struct Translation {
    pub plugin: &'static str,
    pub affinity: Vec<NodeTerm>,
}

impl Migration {
    pub(crate) fn of(kind: DiskKind) -> Option<&'static Self> {
        MIGRATIONS.iter().find(|migration| migration.kind == kind)
    }

    /// `None` if the volume is tied to no zone, or the driver keeps Kubernetes' own labels.
    pub(super) fn translate(&self, affinity: Option<&[NodeTerm]>, labels: &Labels) -> Option<Translation> {
        let driver_key = Symbol::new(self.zone_key?);
        let tests = || affinity.into_iter().flatten().flat_map(|term| term.labels.requirements());
        let in_affinity = [ZONE, BETA_ZONE].into_iter().find(|key| tests().any(|it| it.key.as_str() == *key));
        let zone_key =
            in_affinity.or([ZONE, BETA_ZONE].into_iter().find(|key| labels.get_str(key).is_some()))?;
        // A label counts only where the affinity names no zone. It may list several.
        let from_label = labels.get_str(zone_key).filter(|_| in_affinity.is_none()).map(|zones| {
            let zones = zones.split("__").map(str::trim).filter(|zone| !zone.is_empty());
            zones.map(Symbol::new).collect::<std::collections::BTreeSet<_>>()
        });
        let added = from_label.filter(|zones| !zones.is_empty()).map(|zones| Requirement {
            key: driver_key.clone(),
            test: Test::In(zones.into_iter().collect()),
        });
        let rename = |Requirement { key, test }: &Requirement| Requirement {
            key: match key.as_str() {
                key if key == zone_key => driver_key.clone(),
                BETA_REGION if zone_key == BETA_ZONE => Symbol::new(REGION),
                _ => key.clone(),
            },
            test: test.clone(),
        };
        let anywhere = added.is_some().then(|| [NodeTerm::default()]);
        let terms = affinity.or(anywhere.as_ref().map(<[_; 1]>::as_slice))?.iter().map(|term| NodeTerm {
            labels: term.labels.requirements().iter().map(rename).chain(added.clone()).collect(),
            names: Vec::new(),
        });
        Some(Translation { plugin: self.plugin, affinity: terms.collect() })
    }
}
