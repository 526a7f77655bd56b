//! Storage objects as JSON, and what open-local's driver and controller make of them. Sizes are in Gi.

use serde_json::{Value, json};

use super::objects::{HOSTNAME, With};

pub const DRIVER: &str = "local.csi.aliyun.com";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const ON_POD: &str = "csi.aliyun.com/pod-pvc-migrate";
pub const ON_VOLUME: &str = "csi.aliyun.com/pv-allocated";
pub const GI: i64 = 1 << 30;

pub fn class(name: &str, provisioner: &str, parameters: Value) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name},
        "provisioner": provisioner,
        "parameters": parameters,
        "volumeBindingMode": "WaitForFirstConsumer",
    })
}

/// `lvm` takes any volume group, `lvm-ssd` the one named ssd, and `ssd` and `hdd` a whole device.
pub fn local_classes() -> [Value; 4] {
    [
        class("lvm", DRIVER, json!({"volumeType": "LVM"})),
        class("lvm-ssd", DRIVER, json!({"volumeType": "LVM", "vgName": "ssd"})),
        class("ssd", DRIVER, json!({"volumeType": "Device", "mediaType": "ssd"})),
        class("hdd", DRIVER, json!({"volumeType": "Device", "mediaType": "hdd"})),
    ]
}

pub fn claim(name: &str, class: &str, size: i64) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "storageClassName": class,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": format!("{size}Gi")}},
        },
    })
}

/// A CSI volume that any node can use.
pub fn volume(name: &str, class: &str, size: i64) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "storageClassName": class,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": format!("{size}Gi")},
            "csi": {"driver": "csi.example.com", "volumeHandle": name},
        },
        "status": {"phase": "Available"},
    })
}

/// Ties a volume to the nodes with one of these values of a label.
pub fn only_where(key: &str, values: &[&str]) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]});
    json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}})
}

/// A claim and a volume as they are once the PV controller has bound them.
pub fn bound(claim: Value, volume: Value) -> [Value; 2] {
    let binding = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": volume["metadata"]["name"]},
        "status": {"phase": "Bound"},
    });
    let volume =
        volume.with(json!({"spec": {"claimRef": reference_to(&claim)}, "status": {"phase": "Bound"}}));
    [claim.with(binding), volume]
}

fn reference_to(claim: &Value) -> Value {
    let field = |name: &str| Some((name.to_owned(), claim["metadata"].get(name)?.clone()));
    ["namespace", "name", "uid"].into_iter().filter_map(field).collect()
}

/// A pod's volumes, for [`With::with`]. Each is named after its position.
pub fn mounting(sources: impl IntoIterator<Item = Value>) -> Value {
    let named =
        sources.into_iter().enumerate().map(|(at, source)| source.with(json!({"name": format!("v{at}")})));
    json!({"spec": {"volumes": named.collect::<Value>()}})
}

pub fn of_claim(name: &str) -> Value {
    json!({"persistentVolumeClaim": {"claimName": name}})
}

pub fn inline(group: &str, size: i64) -> Value {
    json!({"csi": {"driver": DRIVER, "volumeAttributes": {"vgName": group, "size": format!("{size}Gi")}}})
}

/// A NodeLocalStorage. A device is its path, media type and size.
pub fn local_storage(node: &str, groups: &[(&str, i64)], devices: &[(&str, &str, i64)]) -> Value {
    let group = |(name, size): &(&str, i64)| json!({"name": name, "allocatable": size * GI, "total": 2 * size * GI, "available": 1, "physicalVolumes": ["/dev/sdb"]});
    let device = |(name, media, size): &(&str, &str, i64)| json!({"name": name, "mediaType": media, "total": size * GI, "readOnly": false});
    json!({
        "apiVersion": "csi.aliyun.com/v1alpha1",
        "kind": "NodeLocalStorage",
        "metadata": {"name": node},
        "spec": {"nodeName": node},
        "status": {
            "filteredStorageInfo": {
                "volumeGroups": groups.iter().map(|group| group.0).collect::<Value>(),
                "devices": devices.iter().map(|device| device.0).collect::<Value>(),
            },
            "nodeStorageInfo": {
                "volumeGroups": groups.iter().map(group).collect::<Value>(),
                "deviceInfo": devices.iter().map(device).collect::<Value>(),
            },
        },
    })
}

/// What the driver creates for a stored claim, once that has its node: a volume with no pool.
pub fn provisioned(claim: &Value, class: &Value) -> Option<Value> {
    let node = claim["metadata"]["annotations"][SELECTED_NODE].as_str()?;
    let name = format!("pv-{}", claim["metadata"]["uid"].as_str()?);
    let volume = volume(&name, class["metadata"]["name"].as_str()?, 0).with(only_where(HOSTNAME, &[node]));
    claim["spec"]["volumeName"].is_null().then(|| {
        volume.with(json!({
            "spec": {
                "capacity": claim["spec"]["resources"]["requests"],
                "claimRef": reference_to(claim),
                "csi": {"driver": class["provisioner"], "volumeAttributes": class["parameters"]},
            },
            "status": {"phase": "Pending"},
        }))
    })
}

/// What open-local's controller copies from a pod: each claim's name, with the patch for its volume.
pub fn copied_entries(pod: &Value) -> Vec<(String, Value)> {
    let annotation =
        pod["metadata"]["annotations"][ON_POD].as_str().and_then(|text| text.parse::<Value>().ok());
    let entries = annotation.as_ref().and_then(|it| it["pvcAllocates"].as_object()).into_iter().flatten();
    let copy = |(_, entry): (_, &Value)| {
        let pool: Value =
            ["vgName", "deviceName", "volumeType"].map(|key| (key, entry[key].clone())).into_iter().collect();
        let patch = json!({"metadata": {"annotations": {ON_VOLUME: pool.to_string()}}});
        (entry["pvcName"].as_str().expect("an entry names its claim").to_owned(), patch)
    };
    entries.map(copy).collect()
}

/// The volume group or device in which the driver would mount a volume.
pub fn pool_of(volume: &Value) -> Option<String> {
    let annotation = volume["metadata"]["annotations"][ON_VOLUME].as_str().and_then(|text| text.parse().ok());
    let (annotation, attributes): (Value, _) =
        (annotation.unwrap_or_default(), &volume["spec"]["csi"]["volumeAttributes"]);
    [&annotation["vgName"], &annotation["deviceName"], &attributes["vgName"], &attributes["Device"]]
        .into_iter()
        .find_map(|name| name.as_str().filter(|name| !name.is_empty()).map(str::to_owned))
}
