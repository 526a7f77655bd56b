//! The pods of a DaemonSet: one on each node that its template allows.

use foldhash::HashSet;
use serde_json::{Value, json};

use super::Inventory;
use super::kinds::NODE;
use super::workloads::Workload;
use crate::cache::Cache;
use crate::document::json::{append, at, text};
use crate::model::{Kind, Object, Symbol, wire};

/// What the controller has every daemon tolerate, under `node.kubernetes.io/`. The last is for the host's
/// network only.
const TOLERATED: [(&str, &str); 7] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
    ("network-unavailable", "NoSchedule"),
];

const REQUIRED: [&str; 5] = [
    "spec",
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
];

pub(super) struct Nodes(Cache);

impl Nodes {
    pub(super) fn of(inventory: &Inventory) -> Self {
        let mut cache = Cache::default();
        let nodes = inventory.of_kind(NODE).filter_map(|item| wire::decode(Kind::Node, &item.json).object);
        nodes.for_each(|node| drop(cache.apply(node)));
        Self(cache)
    }

    fn allowing(&self, pod: &Value) -> Vec<Symbol> {
        let Some(Object::Pod(pod)) = wire::decode(Kind::Pod, &pod.to_string()).object else {
            return Vec::new();
        };
        let snapshot = self.0.snapshot();
        let allowed =
            snapshot.wanted_by(snapshot.nodes().clone().without(&snapshot.repelling(&pod.spec)), &pod.spec);
        allowed.iter().filter_map(|id| Some(snapshot.node(id)?.name.clone())).collect()
    }
}

fn target_of(pod: &Value) -> Symbol {
    let terms = REQUIRED.iter().fold(pod, |value, key| &value[key]);
    Symbol::new(text(&terms[0]["matchFields"][0]["values"][0]))
}

impl Inventory {
    pub(super) fn cover_nodes(&mut self, set: &Workload, nodes: &Nodes) -> anyhow::Result<()> {
        let mut pod = set.pod();
        let count = TOLERATED.len() - usize::from(pod["spec"]["hostNetwork"] != true);
        let toleration = |(key, effect): &(&str, &str)| json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": effect});
        append(&mut pod, &["spec", "tolerations"], TOLERATED[..count].iter().map(toleration));

        let pods = set.pods.iter().filter_map(|key| self.get(key));
        let covered: HashSet<Symbol> =
            pods.map(|pod| pod.node.clone().unwrap_or_else(|| target_of(&pod.value()))).collect();
        for node in nodes.allowing(&pod).into_iter().filter(|node| !covered.contains(node)) {
            *at(&mut pod, &REQUIRED) =
                json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]);
            self.make(set.key_of_pod(node), pod.clone(), &set.origin)?;
        }
        Ok(())
    }
}
