//! Random objects from a small universe, so that names, labels and rules collide all the time.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{HOSTNAME, With, ZONE, labels, namespace, node, pod};

const APPS: [&str; 3] = ["web", "db", "job"];
const NAMESPACES: [&str; 2] = ["default", "other"];
const SIDES: [&str; 2] = ["left", "right"];

pub struct Random {
    rng: StdRng,
    node_names: usize,
}

impl Random {
    pub fn new(seed: u64, node_names: usize) -> Self {
        Self { rng: StdRng::seed_from_u64(seed), node_names }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.rng.random_range(0..bound)
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// Merges `extra` into `object`, some of the time.
    fn maybe(&mut self, object: &mut Value, percent: usize, extra: impl FnOnce(&mut Self) -> Value) {
        if self.chance(percent) {
            *object = object.take().with(extra(self));
        }
    }

    pub fn node_name(&mut self) -> String {
        format!("n{}", self.below(self.node_names))
    }

    pub fn node(&mut self) -> Value {
        let mut node = node(&self.node_name(), self.pick(&["1", "2", "4", "4"]));
        self.maybe(&mut node, 85, |random| labels(json!({ZONE: random.pick(&["a", "b", "c"])})));
        self.maybe(&mut node, 50, |random| labels(json!({"side": random.pick(&SIDES)})));
        self.maybe(&mut node, 10, |_| json!({"spec": {"unschedulable": true}}));
        self.maybe(&mut node, 20, |random| {
            json!({"spec": {"taints": [{"key": "t", "effect": random.pick(&["NoSchedule", "PreferNoSchedule"])}]}})
        });
        self.maybe(
            &mut node,
            30,
            |random| json!({"status": {"allocatable": {"a.io/gpu": random.below(3), "pods": 3}}}),
        );
        self.maybe(&mut node, 30, |random| {
            json!({"status": {"images": [{"names": [random.pick(&["app:latest", "x:1"])], "sizeBytes": random.below(3) << 30}]}})
        });
        node
    }

    pub fn namespace(&mut self) -> Value {
        namespace(self.pick(&NAMESPACES)).with(labels(json!({"side": self.pick(&SIDES)})))
    }

    pub fn workload(&mut self) -> Value {
        let (metadata, app) =
            (json!({"name": self.pick(&APPS), "namespace": self.pick(&NAMESPACES)}), self.pick(&APPS));
        match self.pick(&["Service", "ReplicaSet"]) {
            "Service" => json!({"kind": "Service", "metadata": metadata, "spec": {"selector": {"app": app}}}),
            kind => {
                json!({"kind": kind, "metadata": metadata, "spec": {"selector": {"matchLabels": {"app": app}}}})
            }
        }
    }

    fn selector(&mut self) -> Value {
        let operator = self.pick(&["In", "In", "In", "NotIn"]);
        json!({"matchExpressions": [{"key": "app", "operator": operator, "values": [self.pick(&APPS), self.pick(&APPS)]}]})
    }

    fn affinity(&mut self, kind: &str) -> Value {
        let mut term = json!({"labelSelector": self.selector(), "topologyKey": self.pick(&[HOSTNAME, ZONE])});
        self.maybe(
            &mut term,
            40,
            |random| json!({"namespaceSelector": {"matchLabels": {"side": random.pick(&SIDES)}}}),
        );
        let terms = if self.chance(75) {
            json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]})
        } else {
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 5, "podAffinityTerm": term}]})
        };
        json!({"spec": {"affinity": {kind: terms}}})
    }

    /// Fields that can change on a pod that is already bound.
    pub fn pod_edit(&mut self) -> Value {
        match self.below(4) {
            0 => json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
            1 => json!({"spec": {"overhead": {"cpu": self.pick(&["0", "1", "8E"])}}}),
            _ => labels(json!({"app": self.pick(&APPS)})),
        }
    }

    pub fn pod(&mut self, name: &str) -> Value {
        let metadata =
            json!({"uid": name, "namespace": self.pick(&NAMESPACES), "labels": {"app": self.pick(&APPS)}});
        let mut pod = pod(name, self.pick(&["0", "500m", "1", "3"])).with(json!({"metadata": metadata}));
        let container = &mut pod["spec"]["containers"][0];
        self.maybe(container, 12, |_| json!({"resources": {"requests": {"a.io/gpu": 1}}}));
        self.maybe(
            container,
            20,
            |random| json!({"ports": [{"hostPort": 80, "hostIP": random.pick(&["", "::1", "::2"])}]}),
        );
        self.maybe(&mut pod, 30, |_| json!({"spec": {"overhead": {"cpu": "1"}}}));
        self.maybe(&mut pod, 30, |_| json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
        self.maybe(&mut pod, 20, |random| json!({"spec": {"nodeSelector": {"side": random.pick(&SIDES)}}}));
        self.maybe(&mut pod, 20, |random| random.affinity("podAffinity"));
        self.maybe(&mut pod, 20, |random| random.affinity("podAntiAffinity"));
        self.maybe(&mut pod, 40, |random| {
            let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": random.pick(&APPS), "controller": true});
            json!({"metadata": {"ownerReferences": [owner]}})
        });
        self.maybe(&mut pod, 30, |random| {
            json!({"spec": {"topologySpreadConstraints": [{
                "maxSkew": 1,
                "topologyKey": random.pick(&[HOSTNAME, ZONE, "side"]),
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": random.selector(),
                "nodeTaintsPolicy": random.pick(&["Honor", "Ignore"]),
            }]}})
        });
        pod
    }
}
