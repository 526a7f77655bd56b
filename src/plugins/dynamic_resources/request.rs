//! What a claim asks for. Claims that ask for the same are equal here, whatever their configuration.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::Deserialize;
use serde_json::Value;

use super::amount::Amount;
use super::wire::{self, Selector, Unknown};
use crate::{Symbol, Toleration};

/// The API server's limit on a claim's devices, and on its constraints.
pub(super) const MOST_IN_A_CLAIM: usize = 32;

#[derive(Default, PartialEq, Eq)]
pub(super) struct Requests {
    pub all: Vec<Request>,
    pub constraints: Vec<Constraint>,
}

#[derive(PartialEq, Eq)]
pub(super) struct Request {
    pub name: Symbol,
    /// Its `exactly`, or each of its `firstAvailable`.
    pub subrequests: Vec<Subrequest>,
}

#[derive(Default, PartialEq, Eq)]
pub(super) struct Subrequest {
    /// As a result names it: `request` or `request/sub`.
    pub name: Symbol,
    pub class: Symbol,
    pub selectors: Vec<Symbol>,
    /// `None` is all that match.
    pub count: Option<usize>,
    pub has_admin_access: bool,
    pub tolerations: Vec<Toleration>,
    /// The same as they were written, for the result.
    pub written_tolerations: Option<Value>,
    pub capacity: Vec<(Symbol, Amount)>,
    /// One bit for each of the claim's constraints that holds for it.
    pub constraints: u32,
}

#[derive(PartialEq, Eq)]
pub(super) struct Constraint {
    pub attribute: Symbol,
    /// Otherwise the devices must all agree in it.
    pub is_distinct: bool,
}

/// A claim's `spec.devices`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WireRequests {
    requests: Option<Vec<WireRequest>>,
    constraints: Vec<WireConstraint>,
    pub config: Vec<Value>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireRequest {
    name: Symbol,
    exactly: Option<WireSubrequest>,
    first_available: Vec<WireSubrequest>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSubrequest {
    name: CompactString,
    device_class_name: Symbol,
    selectors: Vec<Selector>,
    allocation_mode: CompactString,
    count: usize,
    admin_access: bool,
    tolerations: Option<Value>,
    capacity: WireCapacity,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireCapacity {
    requests: BTreeMap<Symbol, Amount>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireConstraint {
    requests: Vec<Symbol>,
    match_attribute: Option<Symbol>,
    distinct_attribute: Option<Symbol>,
    #[serde(flatten)]
    unknown: Unknown,
}

pub(super) fn refuse(unknown: &Unknown) -> Result<(), String> {
    unknown.first().map_or(Ok(()), |field| Err(format!("berth does not support the field {field}")))
}

impl WireRequests {
    /// The error says what berth cannot honour.
    pub(super) fn compile(self) -> Result<Requests, String> {
        refuse(&self.unknown)?;
        if self.constraints.len() > MOST_IN_A_CLAIM {
            return Err(format!("it has more than {MOST_IN_A_CLAIM} constraints"));
        }
        let request = |wire: WireRequest| {
            let name = wire.name.clone();
            wire.compile(&self.constraints).map_err(|why| format!("request {name}: {why}"))
        };
        let mut all = self.requests.into_iter().flatten().map(request).collect::<Result<Vec<_>, _>>()?;
        all.shrink_to_fit();
        Ok(Requests {
            all,
            constraints: self.constraints.iter().map(WireConstraint::compile).collect::<Result<_, _>>()?,
        })
    }
}

impl WireConstraint {
    fn compile(&self) -> Result<Constraint, String> {
        refuse(&self.unknown)?;
        match (&self.match_attribute, &self.distinct_attribute) {
            (Some(name), None) | (None, Some(name)) => {
                Ok(Constraint { attribute: name.clone(), is_distinct: self.distinct_attribute.is_some() })
            }
            _ => Err("a constraint needs one of matchAttribute and distinctAttribute".to_owned()),
        }
    }
}

impl WireRequest {
    fn compile(self, constraints: &[WireConstraint]) -> Result<Request, String> {
        refuse(&self.unknown)?;
        if self.exactly.is_some() != self.first_available.is_empty() {
            return Err("it needs one of exactly and firstAvailable".to_owned());
        }
        let mut subrequests = Vec::with_capacity(self.first_available.len().max(1));
        let alternatives = self
            .first_available
            .into_iter()
            .map(|it| (Symbol::new(&format!("{}/{}", self.name, it.name)), it));
        for (name, wire) in self.exactly.map(|it| (self.name.clone(), it)).into_iter().chain(alternatives) {
            let holds = |it: &WireConstraint| {
                it.requests.is_empty() || it.requests.contains(&name) || it.requests.contains(&self.name)
            };
            let constraints = constraints.iter().rfold(0, |bits, it| bits << 1 | u32::from(holds(it)));
            subrequests.push(Subrequest { name, constraints, ..wire.compile()? });
        }
        Ok(Request { name: self.name, subrequests })
    }
}

impl WireSubrequest {
    fn compile(self) -> Result<Subrequest, String> {
        refuse(&self.unknown).and(refuse(&self.capacity.unknown))?;
        let tolerations = self.tolerations.as_ref().map(Vec::deserialize).transpose();
        Ok(Subrequest {
            class: self.device_class_name,
            selectors: wire::expressions(self.selectors).ok_or("berth supports only cel selectors")?,
            count: match self.allocation_mode.as_str() {
                "" | "ExactCount" => Some(self.count.max(1)),
                "All" => None,
                mode => return Err(format!("berth does not support the allocationMode {mode}")),
            },
            has_admin_access: self.admin_access,
            tolerations: tolerations.map_err(|error| format!("tolerations: {error}"))?.unwrap_or_default(),
            written_tolerations: self.tolerations,
            capacity: self.capacity.requests.into_iter().collect(),
            ..Subrequest::default()
        })
    }
}
