//! What a pod says about the devices that it needs.

use std::sync::Arc;

use serde::Deserialize;

use super::Symbol;

/// An entry of `spec.resourceClaims` or of `status.resourceClaimStatuses`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[allow(missing_docs, reason = "Kubernetes' own names")]
pub struct PodResourceClaim {
    pub name: Symbol,
    pub resource_claim_name: Option<Symbol>,
    pub resource_claim_template_name: Option<Symbol>,
}

/// One container's request for a resource that has a domain in its name, such as `nvidia.com/gpu`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ContainerRequest {
    /// The container's name.
    pub container: Symbol,
    /// Its place among the pod's containers, with the init containers first.
    pub container_index: usize,
    /// Whether it is an init container.
    pub is_init: bool,
    /// The request's place among all of the container's, by name.
    pub request_index: usize,
    /// The resource's name.
    pub resource: Symbol,
    /// It may be 0.
    pub amount: i64,
}

/// The ResourceClaims that a pod's status names. They are kept apart from the spec, which pods share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClaimStatuses(Option<Arc<Names>>);

#[derive(Debug, PartialEq, Eq)]
struct Names {
    from_templates: Vec<PodResourceClaim>,
    extended: Option<Symbol>,
}

impl ClaimStatuses {
    pub(super) fn new(from_templates: Vec<PodResourceClaim>, extended: Option<Symbol>) -> Self {
        let is_empty = from_templates.is_empty() && extended.is_none();
        Self((!is_empty).then(|| Arc::new(Names { from_templates, extended })))
    }

    /// The status of the entry of this name in `spec.resourceClaims`.
    pub fn of(&self, name: &Symbol) -> Option<&PodResourceClaim> {
        self.0.as_ref()?.from_templates.iter().find(|status| status.name == *name)
    }

    /// The claim that a scheduler made for the pod's extended resources.
    pub fn extended(&self) -> Option<&Symbol> {
        self.0.as_ref()?.extended.as_ref()
    }
}
