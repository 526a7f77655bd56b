//! Classes, volumes, claims and what CSI drivers publish, and the volumes of pods that use them.

use serde_json::{Value, json};

use super::dice::Dice;
use super::*;
use crate::support::objects::With;
use crate::support::volumes::{SELECTED_NODE, bound, claim, class, mounting, of_claim, only_where, volume};

const CLASSES: [&str; 6] = ["static", "dynamic", "zonal", "metered", "immediate", "absent"];
const DRIVERS: [&str; 5] = [
    "csi.example.com",
    "metered.example.com",
    "ebs.csi.aws.com",
    "pd.csi.storage.gke.io",
    "pxd.portworx.com",
];
const MODES: [&str; 4] = ["ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"];
const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
const CLAIMS: u64 = 36;

/// With no controller to lift their finalizers, claims and volumes stay. So each cluster has its own names.
pub struct Storage<'a> {
    pub dice: &'a Dice,
    pub nodes: Vec<String>,
    pub cluster: u64,
}

impl Storage<'_> {
    fn name(&self, stem: impl std::fmt::Display) -> String {
        format!("c{}-{stem}", self.cluster)
    }

    pub fn claim_name(&self) -> String {
        self.name(self.dice.roll(0..=CLAIMS))
    }

    /// What can be deleted with the cluster.
    pub fn fixtures(&self) -> Vec<Value> {
        let dice = self.dice;
        let of_kind = |kind: &str, name: &str| json!({"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
        let of_class = |stem: &str, driver: &str| class(&self.name(stem), driver, json!({}));
        let topology =
            |key: &str, values: &[&str]| json!({"key": key, "values": dice.some_of(1..=2, values)});
        let mut objects = vec![
            of_class("static", "kubernetes.io/no-provisioner"),
            of_class("dynamic", DRIVERS[0]),
            of_class("zonal", DRIVERS[0]).with(json!({"allowedTopologies": [
                {"matchLabelExpressions": [topology(ZONE, &ZONES[..3]), topology("disk", &DISKS)]},
                {"matchLabelExpressions": [topology("rack", &RACKS)]},
            ]})),
            of_class("metered", DRIVERS[1]),
            of_class("immediate", DRIVERS[0]).with(json!({"volumeBindingMode": "Immediate"})),
            of_kind("CSIDriver", DRIVERS[1]).with(json!({"spec": {"storageCapacity": true}})),
        ];
        for rack in RACKS {
            let size = || format!("{}Gi", dice.roll(1..=9));
            objects.push(of_kind("CSIStorageCapacity", rack).with(json!({
                "metadata": {"namespace": "default"},
                "storageClassName": self.name("metered"),
                "nodeTopology": dice.maybe(90, || json!({"matchLabels": {"rack": rack}})),
                "capacity": dice.maybe(90, size),
                "maximumVolumeSize": dice.maybe(30, size),
            })));
        }
        for node in &self.nodes {
            let drivers = dice.some_of(2..=5, &DRIVERS).into_iter().map(|driver| {
                json!({"name": driver, "nodeID": node, "allocatable": dice.maybe(80, || json!({"count": dice.roll(0..=3)}))})
            });
            let migrated = dice.maybe(
                60,
                || json!({"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs,kubernetes.io/portworx-volume"}),
            );
            let drivers = json!({"metadata": {"annotations": migrated}, "spec": {"drivers": drivers.collect::<Value>()}});
            objects.extend(dice.maybe(75, || of_kind("CSINode", node).with(drivers)));
            let source = json!({"persistentVolumeName": format!("{}-bound", self.claim_name())});
            let attachment = json!({"spec": {"attacher": DRIVERS[0], "nodeName": node, "source": source}});
            objects.extend(dice.maybe(50, || of_kind("VolumeAttachment", node).with(attachment)));
        }
        objects.into_iter().map(without_nulls).collect()
    }

    /// One name that pods use is left without a claim.
    pub fn claims_and_volumes(&self) -> Vec<Value> {
        let dice = self.dice;
        let free = (0..20).map(|number| self.volume(&self.name(format!("free-{number}"))));
        let mut objects: Vec<Value> = free.collect();
        for name in (0..CLAIMS).map(|number| self.name(number)) {
            let stem = dice.pick(if dice.chance(90) { &CLASSES[..4] } else { &CLASSES });
            let claim = claim(&name, &self.name(stem), dice.roll(1..=8) as i64).with(self.terms());
            let [bound_claim, volume] = bound(claim.clone(), self.volume(&format!("{name}-bound")));
            match dice.roll(1..=20) {
                1..=7 => objects.extend([bound_claim, volume]),
                8 => objects.push(bound_claim),
                9 => objects.push(
                    claim.with(json!({"metadata": {"annotations": {SELECTED_NODE: dice.pick(&self.nodes)}}})),
                ),
                10 => objects.extend([claim, volume.with(json!({"status": {"phase": "Available"}}))]),
                11 => objects
                    .push(claim.with(json!({"spec": {"selector": {"matchLabels": {"tier": "front"}}}}))),
                _ => objects.push(claim),
            }
        }
        objects.into_iter().map(without_nulls).collect()
    }

    fn terms(&self) -> Value {
        let mode = self.dice.maybe(8, || "Block");
        json!({"spec": {"accessModes": [self.dice.pick(&MODES)], "volumeMode": mode}})
    }

    fn volume(&self, name: &str) -> Value {
        let dice = self.dice;
        let hosts = dice.some_of(1..=3, &self.nodes);
        let affinity = match dice.roll(1..=10) {
            1..=4 => only_where(HOSTNAME, &hosts.iter().map(String::as_str).collect::<Vec<_>>()),
            5..=6 => only_where("rack", &dice.some_of(1..=4, &RACKS)),
            7..=8 => only_where(dice.pick(&[ZONE, BETA_ZONE]), &dice.some_of(1..=2, &ZONES[..3])),
            _ => json!({}),
        };
        let in_tree = json!({"csi": null, "awsElasticBlockStore": {"volumeID": "vol-1"}});
        let source = if dice.chance(30) { json!({"spec": in_tree}) } else { json!({}) };
        let zones = || dice.some_of(1..=2, &ZONES[..3]).join("__");
        let labels = json!({dice.pick(&[ZONE, BETA_ZONE]): dice.maybe(35, zones), "tier": dice.pick(&TIERS)});
        let stem = dice.pick(&["static", "static", "static", "zonal", "metered"]);
        volume(name, &self.name(stem), dice.roll(1..=10) as i64)
            .with(affinity)
            .with(source)
            .with(self.terms())
            .with(json!({"metadata": {"labels": labels}}))
    }

    pub fn mounts(&self) -> Value {
        let dice = self.dice;
        let source = || {
            let (disk, read_only) = (format!("vol-{}", dice.roll(1..=2)), dice.chance(50));
            match dice.roll(1..=24) {
                1..=3 => json!({"awsElasticBlockStore": {"volumeID": disk, "readOnly": read_only}}),
                4..=5 => json!({"gcePersistentDisk": {"pdName": disk, "readOnly": read_only}}),
                6 => {
                    json!({"iscsi": {"targetPortal": "portal", "iqn": format!("iqn.2001-04.com.example:{disk}"), "lun": 0, "readOnly": read_only}})
                }
                7 => {
                    json!({"rbd": {"monitors": dice.some_of(1..=1, &["m1", "m2"]), "image": disk, "readOnly": read_only}})
                }
                8 => json!({"portworxVolume": {"volumeID": disk}}),
                9 => json!({"emptyDir": {}}),
                _ => of_claim(&self.claim_name()),
            }
        };
        let mut sources = dice.list(1..=dice.pick(&[1, 2, 3]), source);
        // kube-scheduler looks for two volumes for an unbound claim that a pod names twice.
        sources.sort_by_key(Value::to_string);
        sources.dedup();
        mounting(dice.some_of(3..=3, &sources))
    }
}
