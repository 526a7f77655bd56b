//! Volcano's Queue and scheduler-plugins' ElasticQuota, read into the same terms.
//! `manifests/crds/queues.yaml` is generated from these types.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::amounts::Amounts;
use crate::{ApiKind, CPU, CustomObject, FieldError, MEMORY, ObjectRef, Quantity, Resources, Symbol, within};

pub(super) static QUEUES: ApiKind =
    ApiKind::cluster_wide("scheduling.volcano.sh", "v1beta1", "Queue", "queues");
pub(super) static QUOTAS: ApiKind =
    ApiKind::namespaced("scheduling.x-k8s.io", "v1alpha1", "ElasticQuota", "elasticquotas");
pub(super) const OPEN: &str = "Open";

/// A quantity, such as `8` or `64Gi`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline, extend("x-kubernetes-int-or-string" = true)))]
struct Amount(Value);

type ResourceList = Option<BTreeMap<String, Amount>>;

/// A tenant's part of the cluster.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(kube::CustomResource, schemars::JsonSchema))]
#[cfg_attr(
    test,
    kube(
        group = "scheduling.volcano.sh",
        version = "v1beta1",
        kind = "Queue",
        root = "QueueResource",
        doc = "A tenant's part of the cluster.",
        status = "QueueStatus",
        shortname = "q",
        printcolumn = r#"{"name": "Parent", "type": "string", "jsonPath": ".spec.parent"}"#,
        printcolumn = r#"{"name": "Weight", "type": "integer", "jsonPath": ".spec.weight"}"#,
        printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#,
        printcolumn = r#"{"name": "Pods", "type": "string", "jsonPath": ".status.allocated.pods"}"#,
    )
)]
#[serde(rename_all = "camelCase")]
struct QueueSpec {
    /// Its part of what is left once every queue has what it deserves. The default is 1.
    #[cfg_attr(test, schemars(range(min = 1, max = 65535)))]
    weight: Option<i32>,
    /// The most that it may use. A resource that is left out, or cpu or memory of 0, is unlimited.
    capability: ResourceList,
    /// What it gets on need. It is lent to others while idle.
    deserved: ResourceList,
    /// What no sibling may use, even while it is idle.
    guarantee: Option<Guarantee>,
    /// The default is root. Only a queue with no children takes work.
    parent: Option<String>,
    /// A higher one is served earlier and reclaimed from later.
    priority: Option<i32>,
    /// If false, its pods are never evicted for another queue.
    reclaimable: Option<bool>,
    /// traverse, the default, skips work that does not fit. fifo stops at it.
    dequeue_strategy: Option<String>,
    #[cfg_attr(test, schemars(skip))]
    affinity: Option<Value>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Guarantee {
    resource: ResourceList,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct QueueStatus {
    /// Nothing starts unless it is Open or empty.
    state: Option<String>,
    /// The requests of its bound pods, and those of its descendants.
    allocated: ResourceList,
}

#[derive(Default, Deserialize)]
struct QuotaSpec {
    min: ResourceList,
    max: ResourceList,
}

#[derive(Default, Deserialize)]
struct QuotaStatus {
    used: ResourceList,
}

/// All that bears on scheduling.
#[derive(Clone, PartialEq)]
pub(super) struct Terms {
    /// `None` is the root.
    pub parent: Option<Symbol>,
    pub weight: f64,
    pub priority: i32,
    pub capability: Amounts,
    pub deserved: Amounts,
    pub guarantee: Amounts,
    pub is_reclaimable: bool,
    pub is_fifo: bool,
    pub has_affinity: bool,
    /// Its state, unless that is Open.
    pub closed: Option<String>,
}

impl Default for Terms {
    fn default() -> Self {
        let (parent, priority, capability, deserved, guarantee, is_fifo, has_affinity, closed) =
            Default::default();
        Self {
            parent,
            weight: 1.0,
            priority,
            capability,
            deserved,
            guarantee,
            is_reclaimable: true,
            is_fifo,
            has_affinity,
            closed,
        }
    }
}

pub(super) struct Object {
    pub id: ObjectRef,
    pub version: CompactString,
    pub terms: Result<Terms, FieldError>,
    /// What its status says that its pods take.
    pub stored: Amounts,
    pub lacks_a_state: bool,
}

fn part<T: DeserializeOwned + Default>(object: &Value, field: &str) -> Result<T, FieldError> {
    let parsed =
        serde_path_to_error::deserialize::<_, Option<T>>(&object[field]).map(Option::unwrap_or_default);
    parsed.map_err(|error| {
        FieldError::new(format!("{field}.{}", error.path()).trim_end_matches('.'), error.inner().to_string())
    })
}

fn amounts(field: &str, list: ResourceList) -> Result<Amounts, FieldError> {
    let mut all = Amounts::default();
    for (name, Amount(amount)) in list.into_iter().flatten() {
        let quantity = Quantity::deserialize(amount)
            .map_err(|error| FieldError::new(format!("{field}.{name}"), error.to_string()))?;
        let name = Symbol::new(&name);
        *all.at(&name) = Resources::requests([(name.clone(), quantity)]).get(&name).into();
    }
    Ok(all)
}

impl QueueSpec {
    fn terms(self, state: Option<String>) -> Result<Terms, FieldError> {
        let is_a_limit = |(name, amount): &(&Symbol, i128)| *amount > 0 || ![&*CPU, &*MEMORY].contains(name);
        let is_fifo = match self.dequeue_strategy.unwrap_or_default().to_lowercase().as_str() {
            "" | "traverse" => false,
            "fifo" => true,
            other => {
                return Err(FieldError::new(
                    "spec.dequeueStrategy",
                    format!("{other:?} is neither traverse nor fifo"),
                ));
            }
        };
        Ok(Terms {
            parent: self.parent.filter(|it| !matches!(it.as_str(), "" | "root")).map(|it| Symbol::new(&it)),
            weight: within("spec.weight", self.weight.unwrap_or(1), 0..=65535)?.max(1) as f64,
            priority: self.priority.unwrap_or(0),
            capability: amounts("spec.capability", self.capability)?.iter().filter(is_a_limit).collect(),
            deserved: amounts("spec.deserved", self.deserved)?,
            guarantee: amounts("spec.guarantee.resource", self.guarantee.and_then(|it| it.resource))?,
            is_reclaimable: self.reclaimable != Some(false),
            is_fifo,
            has_affinity: self.affinity.is_some_and(|it| it.as_object().is_some_and(|it| !it.is_empty())),
            closed: state.filter(|it| !it.is_empty() && it != OPEN),
        })
    }
}

impl Object {
    pub(super) fn read(object: &CustomObject) -> Self {
        let (id, version, json) = (
            object.id.clone(),
            object.resource_version.clone(),
            serde_json::from_str(&object.json).unwrap_or_default(),
        );
        if *id.kind == QUOTAS {
            let terms = part(&json, "spec").and_then(|QuotaSpec { min, max }| {
                Ok(Terms {
                    deserved: amounts("spec.min", min)?,
                    capability: amounts("spec.max", max)?,
                    ..Terms::default()
                })
            });
            let stored = part(&json, "status").and_then(|QuotaStatus { used }| amounts("", used));
            return Self { id, version, terms, stored: stored.unwrap_or_default(), lacks_a_state: false };
        }
        let QueueStatus { state, allocated } = part(&json, "status").unwrap_or_default();
        let lacks_a_state = state.as_ref().is_none_or(String::is_empty);
        let terms = part(&json, "spec").and_then(|spec: QueueSpec| spec.terms(state));
        Self { id, version, terms, stored: amounts("", allocated).unwrap_or_default(), lacks_a_state }
    }
}

/// A quota's has its namespace too, so that it is no Queue's.
pub(super) fn name_of(id: &ObjectRef) -> Symbol {
    if *id.kind == QUOTAS { Symbol::new(&format!("{}/{}", id.namespace, id.name)) } else { id.name.clone() }
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;

    #[test]
    fn the_shipped_crd_is_the_one_that_the_types_give() {
        crate::testing::assert_shipped("queues.yaml", &super::QueueResource::crd());
    }
}
