//! ResourceSlices, and the rules that taint their devices.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use compact_str::CompactString;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::amount::Amount;
use super::device::{Counter, Device, WireDevice};
use super::reach::Reach;
use super::wire::{self, Unknown, WithSpec};
use crate::{CustomObject, FieldError, Symbol, Taint, Uid};

/// Some of a slice's devices, one bit each. The API server allows a slice no more than that.
pub(super) type Mask = u128;

/// A driver, and the name of one of its pools.
pub(super) type PoolKey = (Symbol, Symbol);

pub(super) struct Slice {
    /// Its name and its UID.
    pub key: (Symbol, Uid),
    pub version: CompactString,
    pub pool: PoolKey,
    pub generation: i64,
    pub slices_in_pool: usize,
    pub devices: Vec<Device>,
    /// One for the slice, or one for each device.
    pub reaches: Vec<Reach>,
    /// A counter set, one of its counters, and its size.
    pub counters: Vec<(Symbol, Symbol, Amount)>,
    pub has_binding_conditions: bool,
    pub skip_node_operations: Vec<Symbol>,
    /// What the latest expressions have said of the devices.
    pub verdicts: RefCell<VecDeque<(Symbol, Verdicts)>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Verdicts {
    pub known: Mask,
    pub matches: Mask,
    pub errors: Mask,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    driver: Symbol,
    pool: Pool,
    node_name: Option<Symbol>,
    node_selector: Option<Value>,
    all_nodes: bool,
    per_device_node_selection: bool,
    devices: Option<Vec<WireDevice>>,
    shared_counters: Vec<CounterSet>,
    skip_node_operations: Vec<Symbol>,
    /// It is for reports, and has no bearing on allocation.
    partition_type_attribute: Option<IgnoredAny>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: Symbol,
    generation: i64,
    resource_slice_count: Option<usize>,
}

#[derive(Deserialize)]
struct CounterSet {
    name: Symbol,
    counters: BTreeMap<Symbol, Counter>,
}

impl Slice {
    pub(super) fn read(object: &CustomObject) -> Result<Self, FieldError> {
        let WithSpec::<Spec> { spec } = wire::read(&object.json)?;
        let devices = spec.devices.unwrap_or_default();
        if devices.len() > Mask::BITS as usize {
            return Err(FieldError::new(
                "spec.devices",
                format!("a slice holds at most {} devices", Mask::BITS),
            ));
        }
        let reach = (!spec.per_device_node_selection)
            .then(|| Reach::new(spec.node_name, spec.node_selector, spec.all_nodes));
        let compile = |device: WireDevice| device.compile(&spec.driver, reach.as_ref(), spec.unknown.first());
        let mut devices: Vec<Device> = devices.into_iter().map(compile).collect();
        // They were collected in place, where each had taken more room.
        devices.shrink_to_fit();
        let counters = spec.shared_counters.into_iter().flat_map(|CounterSet { name: set, counters }| {
            counters.into_iter().map(move |(name, counter)| (set.clone(), name, counter.value))
        });
        Ok(Self {
            key: (object.id.name.clone(), object.id.uid.clone()),
            version: object.resource_version.clone(),
            pool: (spec.driver, spec.pool.name),
            generation: spec.pool.generation,
            slices_in_pool: spec.pool.resource_slice_count.unwrap_or(1),
            reaches: reach
                .map_or_else(|| devices.iter().map(|it| it.reach.clone()).collect(), |reach| vec![reach]),
            counters: counters.collect(),
            has_binding_conditions: devices.iter().any(|it| !it.binding_conditions.is_empty()),
            skip_node_operations: spec.skip_node_operations,
            verdicts: RefCell::default(),
            devices,
        })
    }

    pub(super) fn all(&self) -> Mask {
        Mask::MAX.checked_shr(Mask::BITS - self.devices.len() as u32).unwrap_or(0)
    }
}

/// A DeviceTaintRule.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TaintRule {
    device_selector: Option<TaintSelector>,
    pub taint: Taint,
}

#[derive(PartialEq, Deserialize)]
struct TaintSelector {
    driver: Option<Symbol>,
    pool: Option<Symbol>,
    device: Option<Symbol>,
}

impl TaintRule {
    pub(super) fn read(object: &CustomObject) -> Result<Self, FieldError> {
        wire::read(&object.json).map(|WithSpec { spec }| spec)
    }

    pub(super) fn selects(&self, (driver, pool): &PoolKey, device: &Symbol) -> bool {
        self.device_selector.as_ref().is_some_and(|it| {
            [(&it.driver, driver), (&it.pool, pool), (&it.device, device)]
                .iter()
                .all(|(wanted, name)| wanted.as_ref().is_none_or(|wanted| wanted == *name))
        })
    }
}
