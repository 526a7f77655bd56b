//! What makes a cluster's pods a gang: the PodGroup, the disruption budget, and the marks on the pods.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::cluster::{Cluster, ReplicaType};
use super::labels;
use super::resource::BackEnd;
use super::roster::Roster;
use super::template::{Metadata, PodSpec, Requirements};
use crate::{Quantity, Resources, Symbol, format_amount};

/// Pods that have ended for good are left out, or no later replacement could make the quorum.
pub(super) fn min_member(cluster: &Cluster, roster: &Roster) -> usize {
    let alive = roster.slots.iter().filter(|slot| slot.is_alive()).count();
    cluster.scheduling.min_available.map_or(alive, |least| alive.min(least as usize)).max(1)
}

/// The requests of the first `minMember` pods: by priority, then the head's, then by type.
fn min_resources(cluster: &Cluster, roster: &Roster, classes: &Classes) -> Value {
    let mut types: Vec<_> =
        roster.slots.chunk_by(|left, right| left.of_type.label == right.of_type.label).collect();
    types.sort_by_key(|slots| {
        slots.first().map(|slot| Reverse(classes.priority_of(&slot.of_type.template.spec)))
    });
    let (mut wanted, mut sums) = (min_member(cluster, roster), BTreeMap::<Symbol, i128>::new());
    for slots in types {
        let taken = slots.iter().filter(|slot| slot.is_alive()).count().min(wanted);
        wanted -= taken;
        let Some(slot) = slots.first().filter(|_| taken > 0) else { continue };
        for (resource, amount) in classes.requests_of(&slot.of_type.template.spec).iter() {
            *sums.entry(resource.clone()).or_default() += i128::from(amount) * taken as i128;
        }
    }
    sums.iter().map(|(resource, sum)| (resource.as_str(), format_amount(resource, *sum))).collect()
}

/// The fields of the PodGroup's spec that berth decides. One that is null must be absent.
pub(super) fn group_spec(cluster: &Cluster, roster: &Roster, classes: &Classes, back_end: BackEnd) -> Value {
    let policy = &cluster.scheduling;
    let resources = match &policy.min_resources {
        Some(given) => json!(given),
        None => min_resources(cluster, roster, classes),
    };
    let resources = Some(resources).filter(|amounts| *amounts != json!({}));
    let mut spec = json!({"minMember": min_member(cluster, roster), "minResources": resources});
    match back_end {
        BackEnd::SchedulerPlugins => spec["scheduleTimeoutSeconds"] = json!(policy.timeout_seconds),
        BackEnd::Volcano => {
            spec["priorityClassName"] = json!(policy.priority_class);
            // Volcano fills in a queue that is left out.
            policy.queue.iter().for_each(|queue| spec["queue"] = json!(queue));
        }
    }
    spec
}

pub(super) fn budget_spec(cluster: &Cluster, roster: &Roster) -> Value {
    json!({
        "minAvailable": min_member(cluster, roster),
        "selector": {"matchLabels": {labels::CLUSTER: cluster.name()}},
    })
}

/// Whether a stored field says what is wanted. Other controllers respell quantities.
pub(super) fn says_the_same(field: &str, stored: &Value, wanted: &Value) -> bool {
    let amounts =
        |value| Option::<BTreeMap<String, Quantity>>::deserialize(value).ok().map(Option::unwrap_or_default);
    stored == wanted || (field == "minResources" && amounts(stored) == amounts(wanted))
}

/// Volcano's rule is that a group has no pods until it leaves the phase Pending.
pub(super) fn is_admitted(back_end: BackEnd, phase: Option<&str>) -> bool {
    back_end != BackEnd::Volcano || !matches!(phase, None | Some("" | "Pending"))
}

pub(super) fn enrol(pod: &mut Metadata, cluster: &Cluster, of_type: &ReplicaType, back_end: BackEnd) {
    let group = cluster.name().to_owned();
    match back_end {
        BackEnd::SchedulerPlugins => pod.labels.extend([("scheduling.x-k8s.io/pod-group".to_owned(), group)]),
        BackEnd::Volcano => pod.annotations.extend([
            ("scheduling.k8s.io/group-name".to_owned(), group),
            ("volcano.sh/task-spec".to_owned(), of_type.name.clone()),
        ]),
    }
}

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
    let pod = json!({"metadata": {"name": "pod"}, "spec": {
        "containers": slim(&spec.containers),
        "initContainers": slim(if with_init_containers { &spec.init_containers } else { &[] }),
        "resources": resources(&spec.resources),
        "overhead": overhead,
    }});
    Resources::requested_by(pod)
}
