//! What the pods of a template will ask for. The scheduler's own code does the sum.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::template::{PodSpec, Requirements};
use crate::model::{Kind, Object, Resources, Symbol, wire};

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
    let slim = |containers: &[super::template::Container]| -> Vec<Value> {
        let slim = containers.iter().map(|container| {
            json!({
                "name": container.name,
                "restartPolicy": container.rest.get("restartPolicy"),
                "resources": with_limits(container.resources.as_ref(), |_| true),
            })
        });
        slim.collect()
    };
    let mut pod = json!({"metadata": {"name": "pod"}, "spec": {
        "containers": slim(&spec.containers),
        "initContainers": slim(if with_init_containers { &spec.init_containers } else { &[] }),
    }});
    // A pod-level limit stands in only for a resource that no container asks for.
    let of_containers = decode(&pod);
    pod["spec"]["resources"] =
        with_limits(spec.resources.as_ref(), |name| of_containers.get(&Symbol::new(name)) == 0);
    pod["spec"]["overhead"] = overhead.cloned().unwrap_or_else(|| json!({}));
    decode(&pod)
}

/// As the API server does, lets a limit stand in for a request that is missing.
fn with_limits(requirements: Option<&Requirements>, stands_in: impl Fn(&str) -> bool) -> Value {
    let requests: BTreeMap<_, _> = requirements
        .into_iter()
        .flat_map(|it| it.limits.iter().filter(|(name, _)| stands_in(name)).chain(&it.requests))
        .collect();
    json!({"requests": requests})
}

fn decode(pod: &Value) -> Resources {
    match wire::decode(Kind::Pod, &pod.to_string()).object {
        Some(Object::Pod(pod)) => pod.spec.requests.clone(),
        _ => Resources::default(),
    }
}
