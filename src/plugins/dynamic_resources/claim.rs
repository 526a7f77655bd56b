//! ResourceClaims, and which of them a pod names.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use compact_str::CompactString;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::amount::Amount;
use super::reach::Reach;
use super::request::{Requests, WireRequests, refuse};
use super::slice::PoolKey;
use super::wire::{self, Unknown};
use crate::storage::ClaimKey;
use crate::{CustomObject, FieldError, Labels, Moment, ObjectRef, Pod, PodResourceClaim, Symbol, Uid};

/// It says that a scheduler made the allocation, and so has kube-controller-manager release it.
pub(super) const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
pub(super) const EXTENDED: &str = "resource.kubernetes.io/extended-resource-claim";
/// The API server's limit on `reservedFor`.
pub(super) const MOST_CONSUMERS: usize = 256;

#[derive(Clone)]
pub(super) struct Claim {
    pub id: ObjectRef,
    pub version: CompactString,
    /// The error says what berth cannot honour. The claim's allocation counts all the same.
    pub requests: Result<Rc<Requests>, String>,
    pub config: Vec<Value>,
    pub controller: Option<Uid>,
    /// Whether a scheduler made it for its controller's extended resources.
    pub is_extended: bool,
    pub terminating: bool,
    pub finalizers: Vec<Symbol>,
    pub allocation: Option<Rc<Allocation>>,
    pub reserved_for: Vec<Consumer>,
    statuses: Vec<DeviceStatus>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Consumer {
    #[serde(skip_serializing_if = "Option::is_none")]
    api_group: Option<Symbol>,
    resource: Symbol,
    name: CompactString,
    uid: Uid,
}

impl Consumer {
    pub(super) fn of(pod: &Pod) -> Self {
        Self { api_group: None, resource: Symbol::new("pods"), name: pod.name.clone(), uid: pod.uid.clone() }
    }

    pub(super) fn pod(&self) -> Option<&Uid> {
        (self.resource.as_str() == "pods" && self.api_group.as_ref().is_none_or(|it| it.is_empty()))
            .then_some(&self.uid)
    }
}

pub(super) struct Allocation {
    pub results: Box<[Allocated]>,
    pub reach: Reach,
    timestamp: Option<Moment>,
}

/// One device of an allocation.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Allocated {
    pub request: Symbol,
    driver: Symbol,
    pool: Symbol,
    pub device: Symbol,
    pub admin_access: bool,
    #[serde(rename = "shareID")]
    pub share_id: Option<CompactString>,
    pub consumed_capacity: BTreeMap<Symbol, Amount>,
    binding_conditions: Box<[Symbol]>,
    binding_failure_conditions: Box<[Symbol]>,
}

impl Allocated {
    pub(super) fn pool(&self) -> PoolKey {
        (self.driver.clone(), self.pool.clone())
    }
}

impl fmt::Display for Allocated {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}/{}", self.driver, self.pool, self.device)
    }
}

impl<'de> Deserialize<'de> for Allocation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Wire {
            devices: Devices,
            node_selector: Option<Value>,
            allocation_timestamp: Option<CompactString>,
        }
        #[derive(Default, Deserialize)]
        struct Devices {
            results: Option<Box<[Allocated]>>,
        }
        let wire = Wire::deserialize(deserializer)?;
        Ok(Self {
            results: wire.devices.results.unwrap_or_default(),
            reach: wire.node_selector.map_or(Reach::Everywhere, Reach::selecting),
            timestamp: wire.allocation_timestamp.as_deref().and_then(Moment::parse),
        })
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct DeviceStatus {
    driver: Symbol,
    pool: Symbol,
    device: Symbol,
    #[serde(rename = "shareID")]
    share_id: Option<CompactString>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Symbol,
    status: CompactString,
}

#[derive(Deserialize)]
struct Wire<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    annotations: Labels,
    owner_references: Vec<Owner>,
    finalizers: Vec<Symbol>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    uid: Uid,
    controller: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    devices: WireRequests,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocation: Option<Allocation>,
    reserved_for: Vec<Consumer>,
    devices: Vec<DeviceStatus>,
}

impl Claim {
    pub(super) fn read(object: &CustomObject) -> Result<Self, FieldError> {
        let Wire { metadata, spec, status } = wire::read(&object.json)?;
        let (mut config, mut status) = (Vec::new(), status.unwrap_or_default());
        let spec = wire::read::<Spec>(spec.map_or("{}", RawValue::get))
            .map_err(|error| error.under("spec").to_string());
        let requests = spec.and_then(|Spec { mut devices, unknown }| {
            config = std::mem::take(&mut devices.config);
            refuse(&unknown).and_then(|()| devices.compile())
        });
        status.reserved_for.shrink_to_fit();
        Ok(Self {
            id: object.id.clone(),
            version: object.resource_version.clone(),
            requests: requests.map(Rc::new),
            config,
            controller: metadata
                .owner_references
                .into_iter()
                .find(|it| it.controller == Some(true))
                .map(|it| it.uid),
            is_extended: metadata.annotations.get_str(EXTENDED) == Some("true"),
            terminating: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers,
            allocation: status.allocation.map(Rc::new),
            reserved_for: status.reserved_for,
            statuses: status.devices,
        })
    }

    pub(super) fn key(&self) -> ClaimKey {
        ClaimKey::of(&self.id)
    }

    pub(super) fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|it| it.as_str() == FINALIZER)
    }

    pub(super) fn is_reserved_for(&self, pod: &Uid) -> bool {
        self.reserved_for.iter().any(|it| it.uid == *pod)
    }

    /// Until when its devices' binding conditions are awaited, or `None` once all hold.
    pub(super) fn awaited_until(&self, now: Moment, timeout: Duration) -> Result<Option<Moment>, String> {
        let Some(allocation) = &self.allocation else { return Ok(None) };
        let (deadline, mut awaited) = (allocation.timestamp.unwrap_or(now) + timeout, None);
        for it in allocation.results.iter().filter(|it| !it.binding_conditions.is_empty()) {
            let is_its = |status: &&DeviceStatus| {
                (&status.driver, &status.pool, &status.device) == (&it.driver, &it.pool, &it.device)
                    && (status.share_id.is_none() || status.share_id == it.share_id)
            };
            let conditions =
                self.statuses.iter().filter(is_its).flat_map(|status| status.conditions.iter().flatten());
            let holds =
                |name: &&Symbol| conditions.clone().any(|it| it.r#type == **name && it.status == "True");
            if let Some(failure) = it.binding_failure_conditions.iter().find(holds) {
                return Err(format!("device {it} has the condition {failure}"));
            }
            match it.binding_conditions.iter().find(|name| !holds(name)) {
                Some(name) if now >= deadline => {
                    return Err(format!("device {it} did not get the condition {name} within {timeout:?}"));
                }
                Some(_) => awaited = Some(deadline),
                None => {}
            }
        }
        Ok(awaited)
    }
}

/// The claim behind an entry of the pod's `resourceClaims`. `Ok(None)` if it turned out to need none.
pub(super) fn claim_of(pod: &Pod, entry: &PodResourceClaim) -> Result<Option<ClaimKey>, NotMadeYet> {
    let named = if entry.resource_claim_name.is_some() {
        entry
    } else {
        pod.claim_statuses.of(&entry.name).ok_or(NotMadeYet)?
    };
    Ok(named.resource_claim_name.clone().map(|name| ClaimKey { namespace: pod.namespace.clone(), name }))
}

/// kube-controller-manager has yet to make a claim from the entry's template.
pub(super) struct NotMadeYet;

pub(super) fn claims_named_by(pod: &Pod) -> impl Iterator<Item = ClaimKey> {
    pod.spec.resource_claims.iter().filter_map(|entry| claim_of(pod, entry).ok().flatten())
}
