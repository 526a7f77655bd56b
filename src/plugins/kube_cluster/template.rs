//! A pod template. The fields that berth does not read pass through, whatever Kubernetes has added.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(super) type Strings = BTreeMap<String, String>;
pub(super) type Amounts = BTreeMap<String, Value>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Template {
    pub metadata: Metadata,
    pub spec: PodSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Metadata {
    pub labels: Strings,
    pub annotations: Strings,
    pub finalizers: Vec<String>,
    /// The name, the namespace and the like are not the template's to say.
    #[serde(flatten)]
    _ignored: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    pub containers: Vec<Container>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub init_containers: Vec<Container>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Requirements>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl PodSpec {
    /// A field that is a string and not empty.
    pub(super) fn text(&self, field: &str) -> Option<&str> {
        self.rest.get(field)?.as_str().filter(|text| !text.is_empty())
    }

    pub(super) fn set(&mut self, field: &str, text: &str) {
        self.rest.insert(field.to_owned(), text.into());
    }

    pub(super) fn uses_host_network(&self) -> bool {
        self.rest.get("hostNetwork") == Some(&Value::Bool(true))
    }

    pub(super) fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.name == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub name: String,
    pub image: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volume_mounts: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Requirements>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub security_context: Map<String, Value>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl Container {
    pub(super) fn mounts_at(&self, path: &str) -> bool {
        let paths = self.volume_mounts.iter().filter_map(|mount| mount["mountPath"].as_str());
        paths.map(|mounted| mounted.trim_end_matches('/')).any(|mounted| mounted == path)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Port {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub container_port: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<String>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl Port {
    pub(super) fn tcp(name: &str, number: u16) -> Self {
        Self { name: name.to_owned(), container_port: number.into(), ..Self::default() }
    }

    pub(super) fn protocol(&self) -> &str {
        self.protocol.as_deref().filter(|protocol| !protocol.is_empty()).unwrap_or("TCP")
    }

    pub(super) fn clashes_with(&self, other: &Self) -> bool {
        self.container_port == other.container_port && self.protocol() == other.protocol()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Requirements {
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub requests: Amounts,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub limits: Amounts,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}
