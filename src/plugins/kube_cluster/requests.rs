//! What the pods of a template will ask for. The scheduler's own code does the sum.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::template::{PodSpec, Requirements};
use crate::document::set_pod_defaults;
use crate::model::{Kind, Object, Resources, wire};

/// What admission adds to a pod, by the name of a class.
#[derive(Clone, Default)]
pub(super) struct Classes {
    pub priorities: BTreeMap<String, i32>,
    pub overheads: BTreeMap<String, Value>,
}

impl Classes {
    pub(super) fn read_priority(class: &Value) -> i32 {
        i32::deserialize(&class["value"]).unwrap_or_default()
    }

    pub(super) fn read_overhead(class: &Value) -> Value {
        class["overhead"]["podFixed"].clone()
    }

    pub(super) fn priority_of(&self, spec: &PodSpec) -> i32 {
        spec.text("priorityClassName").and_then(|name| self.priorities.get(name)).copied().unwrap_or(0)
    }

    /// The room that the pod takes on a node.
    pub(super) fn requests_of(&self, spec: &PodSpec) -> Resources {
        let of_class = spec.text("runtimeClassName").and_then(|name| self.overheads.get(name));
        let overhead = [of_class, spec.rest.get("overhead")].into_iter().flatten().find(|it| it.is_object());
        sum(spec, true, overhead)
    }
}

/// What the pod has to work with once it runs.
pub(super) fn running_requests(spec: &PodSpec) -> Resources {
    sum(spec, false, None)
}

fn sum(spec: &PodSpec, with_init_containers: bool, overhead: Option<&Value>) -> Resources {
    let resources = |given: &Option<Requirements>| json!(given.clone().unwrap_or_default());
    let slim = |containers: &[super::template::Container]| -> Vec<Value> {
        let slim = containers.iter().map(|container| {
            json!({
                "name": container.name,
                "restartPolicy": container.rest.get("restartPolicy"),
                "resources": resources(&container.resources),
            })
        });
        slim.collect()
    };
    let mut pod = json!({"metadata": {"name": "pod"}, "spec": {
        "containers": slim(&spec.containers),
        "initContainers": slim(if with_init_containers { &spec.init_containers } else { &[] }),
        "resources": resources(&spec.resources),
        "overhead": overhead,
    }});
    set_pod_defaults(&mut pod, &[]);
    match wire::decode(Kind::Pod, &pod.to_string()).object {
        Some(Object::Pod(pod)) => pod.spec.requests.clone(),
        _ => Resources::default(),
    }
}
