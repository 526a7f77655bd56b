//! One device of a ResourceSlice.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::amount::Amount;
use super::reach::Reach;
use super::wire::Unknown;
use crate::{Symbol, Taint};

pub(super) struct Device {
    pub name: Symbol,
    pub facts: Arc<Facts>,
    pub reach: Reach,
    pub binds_to_node: bool,
    pub taints: Box<[Taint]>,
    /// A counter set, one of its counters, and how much of it the device takes.
    pub consumes: Box<[(Symbol, Symbol, Amount)]>,
    pub binding_conditions: Box<[Symbol]>,
    pub binding_failure_conditions: Box<[Symbol]>,
    /// A field that berth cannot honour. The device is then never given out.
    pub unsupported: Option<Symbol>,
}

/// What a selector can see of a device.
#[derive(Debug)]
pub(super) struct Facts {
    pub driver: Symbol,
    pub allows_multiple_allocations: bool,
    pub attributes: Box<[(Symbol, Attribute)]>,
    pub capacity: Box<[(Symbol, Capacity)]>,
}

impl Facts {
    /// The domain and the rest of an attribute's or a capacity's name. A bare one is in the driver's domain.
    pub(super) fn split<'a>(&'a self, name: &'a str) -> (&'a str, &'a str) {
        name.split_once('/').unwrap_or((&self.driver, name))
    }

    pub(super) fn attribute(&self, qualified: (&str, &str)) -> Option<&Attribute> {
        self.find(&self.attributes, qualified)
    }

    pub(super) fn find<'a, T>(&self, entries: &'a [(Symbol, T)], qualified: (&str, &str)) -> Option<&'a T> {
        let mut named =
            entries.iter().filter(|(name, _)| name.ends_with(qualified.1) && self.split(name) == qualified);
        named.next().map(|(_, value)| value)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WireAttribute")]
pub(super) enum Attribute {
    Int(i64),
    Bool(bool),
    String(Symbol),
    Version(Symbol),
    /// A list, say.
    Unsupported,
}

#[derive(Deserialize)]
struct WireAttribute {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Symbol>,
    version: Option<Symbol>,
}

impl From<WireAttribute> for Attribute {
    fn from(WireAttribute { int, bool, string, version }: WireAttribute) -> Self {
        let value = int.map(Self::Int).or(bool.map(Self::Bool)).or(string.map(Self::String));
        value.or(version.map(Self::Version)).unwrap_or(Self::Unsupported)
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Capacity {
    pub value: Amount,
    request_policy: Option<Box<Policy>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Policy {
    default: Option<Amount>,
    valid_values: Vec<Amount>,
    valid_range: Option<Range>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Range {
    min: Amount,
    max: Option<Amount>,
    step: Option<Amount>,
}

impl Capacity {
    /// What one share takes. `None` if the policy allows no amount that is large enough.
    pub(super) fn share(&self, request: Option<Amount>) -> Option<Amount> {
        let Some(policy) = &self.request_policy else { return request.or(Some(self.value)) };
        let Some(request) = request else { return policy.default.or(Some(self.value)) };
        match &policy.valid_range {
            Some(Range { min, max, step }) => {
                let step = step.map_or(1, |step| step.0.unsigned_abs().max(1));
                let above = request.minus(*min).0.max(0).unsigned_abs().checked_next_multiple_of(step)?;
                Some(min.plus(Amount(above.try_into().ok()?))).filter(|it| max.is_none_or(|max| *it <= max))
            }
            None if policy.valid_values.is_empty() => Some(request),
            None => policy.valid_values.iter().copied().filter(|valid| *valid >= request).min(),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Counter {
    pub value: Amount,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Consumption {
    counter_set: Symbol,
    counters: BTreeMap<Symbol, Counter>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WireDevice {
    name: Symbol,
    attributes: BTreeMap<Symbol, Attribute>,
    capacity: BTreeMap<Symbol, Capacity>,
    consumes_counters: Vec<Consumption>,
    node_name: Option<Symbol>,
    node_selector: Option<Value>,
    all_nodes: bool,
    taints: Vec<Taint>,
    binds_to_node: bool,
    binding_conditions: Vec<Symbol>,
    binding_failure_conditions: Vec<Symbol>,
    allow_multiple_allocations: bool,
    #[serde(flatten)]
    unknown: Unknown,
}

impl WireDevice {
    /// `reach` and `unsupported` are the slice's. With no reach, each device has its own.
    pub(super) fn compile(
        self,
        driver: &Symbol,
        reach: Option<&Reach>,
        unsupported: Option<Symbol>,
    ) -> Device {
        let in_counters = self.consumes_counters.iter().find_map(|it| it.unknown.first());
        let consumes =
            self.consumes_counters.into_iter().flat_map(|Consumption { counter_set, counters, .. }| {
                counters.into_iter().map(move |(name, counter)| (counter_set.clone(), name, counter.value))
            });
        Device {
            name: self.name,
            facts: Arc::new(Facts {
                driver: driver.clone(),
                allows_multiple_allocations: self.allow_multiple_allocations,
                attributes: self.attributes.into_iter().collect(),
                capacity: self.capacity.into_iter().collect(),
            }),
            reach: reach
                .cloned()
                .unwrap_or_else(|| Reach::new(self.node_name, self.node_selector, self.all_nodes)),
            binds_to_node: self.binds_to_node,
            taints: self.taints.into(),
            consumes: consumes.collect(),
            binding_conditions: self.binding_conditions.into(),
            binding_failure_conditions: self.binding_failure_conditions.into(),
            unsupported: unsupported.or(self.unknown.first()).or(in_counters),
        }
    }
}
