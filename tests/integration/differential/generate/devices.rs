//! Slices, classes and claims.
//!
//! Each cluster has at most one of the later features, since kube-scheduler 1.34.3 has faults where they meet.
//! `docs/compatibility.md` lists them.

use serde_json::{Value, json};

use super::dice::Dice;
use super::without_nulls;
use crate::support::devices::{DRIVER, allocated, device_class, gpu_claim, resource_claim, selectors, slice};
use crate::support::objects::{With, node};

pub const EXTENDED_RESOURCE: &str = "example.com/gpu";
const MODELS: [&str; 3] = ["H100", "A100", "l4"];
const SIZES: [&str; 3] = ["16Gi", "40Gi", "80Gi"];
const VERSIONS: [&str; 3] = ["8.0.0", "9.0.0", "10.1.0-rc.1"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    None,
    /// Pools of several slices, of old generations, and for several nodes. kube-scheduler takes them in any order.
    Pools,
    Counters,
    Taints,
    Sharing,
    Extended,
}

pub const FEATURES: [Feature; 6] =
    [Feature::None, Feature::Pools, Feature::Counters, Feature::Taints, Feature::Sharing, Feature::Extended];

impl Feature {
    pub fn gate(self) -> &'static str {
        match self {
            Self::None | Self::Pools => "",
            Self::Counters => "DRAPartitionableDevices=true",
            Self::Taints => "DRADeviceTaints=true",
            Self::Sharing => "DRAConsumableCapacity=true",
            Self::Extended => "DRAExtendedResource=true",
        }
    }
}

pub struct Devices<'a> {
    pub dice: &'a Dice,
    pub feature: Feature,
    pub nodes: Vec<String>,
}

fn config(dice: &Dice) -> Value {
    json!({"opaque": {"driver": DRIVER, "parameters": {"mode": dice.roll(1..=9)}}})
}

impl Devices<'_> {
    /// Claims come last, and need their status.
    pub fn fixtures(&self) -> Vec<Value> {
        let dice = self.dice;
        let extended = (self.feature == Feature::Extended).then_some(EXTENDED_RESOURCE);
        let large =
            selectors(&[&format!("device.capacity['{DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0")]);
        let mut objects = vec![
            device_class("gpu").with(json!({"spec": {"extendedResourceName": extended}})),
            device_class("large").with(json!({"spec": {"selectors": large, "config": [config(dice)]}})),
        ];
        let mut claims = Vec::new();
        for name in &self.nodes {
            objects.push(
                node(name, "8", "8Gi")
                    .with(json!({"metadata": {"labels": {"rack": dice.pick(&["a", "b"])}}})),
            );
            let count = if self.feature == Feature::Sharing { 1 } else { dice.roll(1..=5) };
            objects.extend(self.slices(name, (0..count).map(|index| self.device(index)).collect()));
            claims.extend(dice.maybe(60, || self.allocated_claim(name, dice.roll(0..=count - 1))));
        }
        if self.feature == Feature::Pools {
            let in_a_rack = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}]});
            for (pool, reach) in
                [("rack", json!({"nodeSelector": in_a_rack})), ("all", json!({"allNodes": true}))]
            {
                objects.push(
                    slice(pool, [self.device(0)])
                        .with(json!({"spec": reach.with(json!({"nodeName": null}))})),
                );
            }
        }
        objects.into_iter().chain(claims).map(without_nulls).collect()
    }

    fn slices(&self, node: &str, mut devices: Vec<Value>) -> Vec<Value> {
        let part = |name: &str, devices: Vec<Value>, pool: Value| {
            slice(node, devices)
                .with(json!({"metadata": {"name": format!("{node}-{name}")}, "spec": {"pool": pool}}))
        };
        match self.feature {
            Feature::Pools => {
                let current = json!({"generation": 2, "resourceSliceCount": 2});
                vec![
                    part("old", vec![self.device(9)], json!({"generation": 1})),
                    part("second", devices.split_off(devices.len() / 2), current.clone()),
                    part("first", devices, current),
                ]
            }
            Feature::Counters => {
                let sets = json!([{"name": "card", "counters": {"memory": {"value": "80Gi"}}}]);
                vec![slice(node, devices).with(json!({"spec": {"sharedCounters": sets}}))]
            }
            _ => vec![slice(node, devices)],
        }
    }

    fn device(&self, index: u64) -> Value {
        let (dice, size) = (self.dice, self.dice.pick(&SIZES));
        let more = match self.feature {
            Feature::Counters => {
                json!({"consumesCounters": [{"counterSet": "card", "counters": {"memory": {"value": size}}}]})
            }
            Feature::Taints => json!({"taints": dice.maybe(50, || [json!({
                "key": dice.pick(&["hot", "old"]), "value": "yes", "effect": dice.pick(&["NoSchedule", "NoExecute"]),
            })])}),
            Feature::Sharing => {
                json!({"allowMultipleAllocations": true, "capacity": {"memory": {"requestPolicy": dice.pick(&[
                    Value::Null,
                    json!({"default": "4Gi", "validValues": ["4Gi", "8Gi", "16Gi"]}),
                    json!({"default": "5Gi", "validRange": {"min": "1Gi", "step": "2Gi", "max": "15Gi"}}),
                ])}}})
            }
            _ => json!({}),
        };
        let attributes = json!({
            "index": {"int": index},
            "model": {"string": dice.pick(&MODELS)},
            "cuda": {"version": dice.pick(&VERSIONS)},
            "linked": dice.maybe(70, || json!({"bool": dice.chance(70)})),
            "bus.example.com/root": dice.maybe(90, || json!({"string": dice.pick(&["p", "q"])})),
        });
        json!({"name": format!("gpu-{index}"), "attributes": attributes, "capacity": {"memory": {"value": size}}}).with(more)
    }

    /// Its consumer keeps either scheduler from deallocating it.
    fn allocated_claim(&self, node: &str, index: u64) -> Value {
        let consumer = json!({"apiGroup": "example.com", "resource": "jobs", "name": "job", "uid": "job"});
        let mut claim = gpu_claim(&format!("on-{node}"), 1).with(allocated(node, &[&format!("gpu-{index}")]));
        if self.feature == Feature::Sharing {
            let result = &mut claim["status"]["allocation"]["devices"]["results"][0];
            result["shareID"] = "00000000-0000-4000-8000-000000000000".into();
            result["consumedCapacity"] = json!({"memory": "11Gi"});
        }
        claim.with(json!({"status": {"reservedFor": [consumer]}}))
    }

    /// As yet with no name. Only a pod's first claim may be faulty, so that it is clear which error comes first.
    pub fn claim(&self, is_first: bool) -> Value {
        let (dice, feature) = (self.dice, self.feature);
        let is_constrained = !matches!(feature, Feature::Counters | Feature::Sharing) && dice.chance(25);
        let count = if feature == Feature::Sharing || dice.chance(60) { 1 } else { 2 };
        let request = |number: usize| {
            let name = format!("r{number}");
            if dice.chance(20) {
                let choices =
                    (0..dice.roll(1..=3)).map(|it| self.wish().with(json!({"name": format!("s{it}")})));
                return json!({"name": name, "firstAvailable": choices.collect::<Value>()});
            }
            let more = match (dice.roll(1..=100), feature) {
                (1..=10, Feature::None | Feature::Pools | Feature::Taints) if !is_constrained => {
                    json!({"allocationMode": "All", "count": null})
                }
                (11..=18, Feature::None | Feature::Pools) => json!({"adminAccess": true}),
                (19..=21, _) => json!({"deviceClassName": "absent"}),
                (22..=45, Feature::None) if is_first && number == 0 => {
                    json!({"selectors": selectors(&[&format!("device.attributes['{DRIVER}'].linked")])})
                }
                _ => json!({}),
            };
            json!({"name": name, "exactly": self.wish().with(more)})
        };
        let constraint = || {
            json!({
                "matchAttribute": dice.pick(&["bus.example.com/root", "gpu.example.com/model", "gpu.example.com/cuda"]),
                "requests": dice.maybe(30, || ["r0"]),
            })
        };
        let more = json!({
            "constraints": is_constrained.then(|| [constraint()]),
            "config": dice.maybe(20, || [config(dice).with(json!({"requests": dice.maybe(50, || ["r0"])}))]),
        });
        without_nulls(resource_claim("", (0..count).map(request)).with(json!({"spec": {"devices": more}})))
    }

    /// What requests and subrequests have in common.
    fn wish(&self) -> Value {
        let (dice, feature) = (self.dice, self.feature);
        let toleration = || {
            json!({
                "key": dice.pick(&["hot", "old"]), "operator": "Exists", "effect": dice.maybe(40, || dice.pick(&["NoSchedule", "NoExecute"])),
            })
        };
        let amount = || json!({"requests": {"memory": dice.pick(&["2Gi", "6Gi", "14Gi", "30Gi"])}});
        json!({
            "deviceClassName": if dice.chance(80) { "gpu" } else { "large" },
            "count": if feature == Feature::Sharing || dice.chance(70) { 1 } else { dice.roll(2..=3) },
            "selectors": dice.maybe(45, || selectors(&[&self.expression()])),
            "tolerations": (feature == Feature::Taints).then(|| dice.list(0..=2, toleration)),
            "capacity": dice.maybe(if feature == Feature::Sharing { 75 } else { 0 }, amount),
        })
    }

    fn expression(&self) -> String {
        let (dice, own) = (self.dice, format!("device.attributes['{DRIVER}']"));
        let (model, index) = (dice.pick(&MODELS), dice.roll(0..=3));
        match dice.roll(1..=12) {
            1 => format!("{own}.model != '{model}'"),
            2 => format!("{own}.index >= {index}"),
            3 => format!("{own}.cuda.isGreaterThan(semver('{}'))", dice.pick(&VERSIONS)),
            4 => format!("!device.capacity['{DRIVER}'].memory.isLessThan(quantity('{}'))", dice.pick(&SIZES)),
            5 => format!("{own}.?linked.orValue({})", dice.chance(50)),
            6 => format!("cel.bind(it, {own}, it.model.lowerAscii().matches('^[ah]1') || it.index == {index})"),
            7 => format!("{own}.model in ['{model}', 'H100'] && {own}.cuda.major() < 10"),
            8 => "has(device.attributes['bus.example.com'].root) && device.attributes['bus.example.com'].root == 'p'".to_owned(),
            9 => format!("[0, 2, {index}].exists(number, number == {own}.index)"),
            10 => format!("{own}.absent == 1 || {own}.index < 9"),
            11 => format!("'linked' in {own} ? {own}.linked : {own}.model.startsWith('A')"),
            _ => format!("({}) || ({})", self.expression(), self.expression()),
        }
    }
}
