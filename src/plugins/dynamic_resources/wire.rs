//! The kinds of `resource.k8s.io`, and what their readers share.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{ApiKind, FieldError, Symbol};

const GROUP: &str = "resource.k8s.io";
pub(super) static CLAIMS: ApiKind = ApiKind::namespaced(GROUP, "v1", "ResourceClaim", "resourceclaims");
pub(super) static SLICES: ApiKind = ApiKind::cluster_wide(GROUP, "v1", "ResourceSlice", "resourceslices");
pub(super) static CLASSES: ApiKind = ApiKind::cluster_wide(GROUP, "v1", "DeviceClass", "deviceclasses");
/// Each release of Kubernetes serves some of these versions, or none.
pub(super) static TAINT_RULES: [ApiKind; 3] =
    [taint_rules("v1"), taint_rules("v1beta2"), taint_rules("v1alpha3")];

const fn taint_rules(version: &'static str) -> ApiKind {
    ApiKind::cluster_wide(GROUP, version, "DeviceTaintRule", "devicetaintrules")
}

#[derive(Deserialize)]
pub(super) struct WithSpec<Spec> {
    #[serde(default)]
    pub spec: Spec,
}

/// The error names the field. Keeping track of that is slow, so only a second reading does.
pub(super) fn read<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, FieldError> {
    serde_json::from_str(json).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
            let (path, cause) = (error.path().to_string(), error.into_inner().to_string());
            FieldError::new(path, cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause))
        })
    })
}

/// The fields that a struct does not name. A later Kubernetes may have given them a meaning.
#[derive(Default, Deserialize)]
pub(super) struct Unknown(BTreeMap<Symbol, Value>);

impl Unknown {
    pub(super) fn first(&self) -> Option<Symbol> {
        self.0.iter().find(|(_, value)| !value.is_null()).map(|(name, _)| name.clone())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Selector {
    cel: Option<Cel>,
}

#[derive(Deserialize)]
struct Cel {
    expression: Symbol,
}

/// `None` if one of them is of a kind that berth does not know.
pub(super) fn expressions(selectors: Vec<Selector>) -> Option<Vec<Symbol>> {
    selectors.into_iter().map(|selector| Some(selector.cel?.expression)).collect()
}
