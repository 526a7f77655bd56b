//! Containers, with their images, ports and resources, and what a resize does to them.

use serde_json::{Value, json};

use super::dice::Dice;
use super::*;

const IMAGES: [&str; 8] = [
    "app",
    "app:latest",
    "app:v2",
    "tiny:1",
    "registry.test:5000/model",
    "library/proxy",
    "proxy",
    "untagged",
];

/// The `containers`, `initContainers` and `resources` of a pod's spec.
pub fn spec(dice: &Dice) -> Value {
    let pod_level = dice.chance(15);
    let mut builder = Builder {
        dice,
        fractions: !pod_level,
        request_percent: dice.pick(&[0, 50, 85, 85, 100, 100]),
        scale: dice.pick(&[1, 1, 1, 1, 1, 1, 4, 4, 30]),
        free_ports: dice.maybe(25, || dice.some_of(3..=3, &[80, 443, 53])).unwrap_or_default(),
        count: 0,
        millicores: 0,
        mebibytes: 0,
        hugepage_mebibytes: 0,
    };
    let containers = dice.list(1..=dice.pick(&[1, 3]), || builder.container(false));
    let init = dice.maybe(30, || dice.list(1..=3, || builder.container(dice.chance(50))));
    json!({"containers": containers, "initContainers": init, "resources": pod_level.then(|| builder.pod_level())})
}

struct Builder<'a> {
    dice: &'a Dice,
    /// Parts of a millicore or a byte. The API server rounds them up past any pod-level value that it derives.
    fractions: bool,
    request_percent: u64,
    scale: u64,
    free_ports: Vec<u16>,
    count: usize,
    // Upper bounds on the containers' sums, because pod-level values may not be lower.
    millicores: u64,
    mebibytes: u64,
    hugepage_mebibytes: u64,
}

impl Builder<'_> {
    fn container(&mut self, sidecar: bool) -> Value {
        let dice = self.dice;
        self.count += 1;
        let port = dice.maybe(70, || self.free_ports.pop()).flatten().map(|port| {
            json!([{
                "containerPort": 8000 + self.count,
                "hostPort": dice.maybe(90, || port),
                "protocol": dice.maybe(40, || dice.pick(&["TCP", "UDP", "SCTP"])),
                "hostIP": dice.maybe(50, || dice.pick(&["0.0.0.0", "127.0.0.1", "127.0.0.2", "::"])),
            }])
        });
        json!({
            "name": format!("c{}", self.count),
            "image": dice.pick(&IMAGES),
            "restartPolicy": sidecar.then_some("Always"),
            "ports": port,
            "resources": self.resources(),
        })
    }

    fn resources(&mut self) -> Value {
        let dice = self.dice;
        let amount =
            |most| dice.maybe(self.request_percent, || if dice.chance(8) { 0 } else { dice.roll(1..=most) });
        let (millicores, mebibytes) = (amount(700 * self.scale), amount(1200 * self.scale));
        let cpu = millicores.map(|amount| match dice.roll(1..=6) {
            1 if self.fractions && amount > 0 => format!("{}u", amount * 1000 - 500),
            2 => format!("{}.{:03}", amount / 1000, amount % 1000),
            _ => format!("{amount}m"),
        });
        let suffix =
            if self.fractions && dice.chance(20) { "000500m" } else { dice.pick(&["Mi", "Mi", "M", "e6"]) };
        let memory = mebibytes.map(|amount| format!("{amount}{suffix}"));
        // The API server allows huge pages only beside cpu or memory.
        let hugepages = dice.maybe(if cpu.is_some() { 6 } else { 0 }, || 2 * dice.roll(1..=40));
        self.millicores += millicores.unwrap_or(0);
        self.mebibytes += mebibytes.unwrap_or(0);
        self.hugepage_mebibytes += hugepages.unwrap_or(0);

        // A limit with no request becomes the request.
        let mut resources = json!({"limits": {
            HUGEPAGES: hugepages.map(|amount| format!("{amount}Mi")),
            GPU: dice.maybe(9, || dice.roll(0..=3).to_string()),
            FPGA: dice.maybe(4, || dice.roll(1..=3).to_string()),
        }});
        let side = if dice.chance(15) { "limits" } else { "requests" };
        resources[side]["cpu"] = json!(cpu);
        resources[side]["memory"] = json!(memory);
        resources[side][STORAGE] = json!(dice.maybe(10, || dice.pick(&["0", "1.5Gi", "4G", "30Gi"])));
        resources
    }

    fn pod_level(&self) -> Value {
        let dice = self.dice;
        let cpu = dice.maybe(70, || format!("{}m", self.millicores + dice.pick(&[0, 50, 900])));
        let memory = dice.maybe(70, || format!("{}Mi", self.mebibytes + dice.pick(&[0, 64, 2000])));
        let needs_company = self.hugepage_mebibytes > 0 && cpu.is_none();
        let cpu = if needs_company { Some(format!("{}m", self.millicores)) } else { cpu };
        let hugepages =
            dice.maybe(if cpu.is_some() { 15 } else { 0 }, || format!("{}Mi", self.hugepage_mebibytes + 8));
        let mut resources = json!({"limits": {HUGEPAGES: hugepages}});
        let side = if dice.chance(25) { "limits" } else { "requests" };
        resources[side]["cpu"] = json!(cpu);
        resources[side]["memory"] = json!(memory);
        resources
    }
}

/// The status that a kubelet reports part of the way through resizing `pod`.
pub fn resize_status(dice: &Dice, pod: &Value) -> Value {
    let amounts = || {
        json!({
            "cpu": dice.maybe(85, || format!("{}m", dice.roll(0..=2000))),
            "memory": dice.maybe(85, || format!("{}Mi", dice.roll(0..=3000))),
        })
    };
    let statuses = |field: &str| -> Value {
        let status = |container: &Value| {
            json!({
                "name": container["name"],
                "resources": dice.maybe(80, || json!({"requests": dice.maybe(90, amounts)})),
                "allocatedResources": dice.maybe(60, amounts),
            })
        };
        pod["spec"][field].as_array().into_iter().flatten().map(status).collect()
    };
    let reason = dice.maybe(60, || dice.pick(&["Infeasible", "Infeasible", "Deferred"]));
    without_nulls(json!({"status": {
        "containerStatuses": statuses("containers"),
        "initContainerStatuses": statuses("initContainers"),
        "conditions": [reason.map(|reason| json!({"type": "PodResizePending", "status": "True", "reason": reason}))],
    }}))
}

/// A strategic merge patch for the `resize` subresource, if one is sure to keep the pod's QoS class.
pub fn resize_spec(dice: &Dice, pod: &Value) -> Option<Value> {
    let container = &pod["spec"]["containers"][0];
    let resources = &container["resources"];
    let burstable = resources["requests"]["cpu"].as_str().is_some_and(|cpu| cpu != "0")
        && resources["limits"]["cpu"].is_null();
    (burstable && pod["spec"]["resources"].is_null()).then(|| {
        let requests = json!({"cpu": format!("{}m", dice.roll(1..=3000))});
        json!({"spec": {"containers": [{"name": container["name"], "resources": {"requests": requests}}]}})
    })
}
