mod defaults;
mod devices;
mod files;
mod mutations;
mod operators;
mod plugins;
mod replay;
mod rollouts;
mod what_if;
mod workloads;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Inventory, Report, Simulator};
use crate::config::{ALL_PLUGINS, Config};
use crate::framework::Registry;
use crate::testing::With;

fn try_text(
    text: impl Into<Vec<u8>>,
    seed: u64,
    then: impl FnOnce(&mut Inventory) -> anyhow::Result<()>,
) -> Result<Report, String> {
    let config = Config::parse(ALL_PLUGINS, &Registry::default()).unwrap();
    let mut inventory = Inventory::new(&config, "default");
    let read = inventory.read("in.yaml", &text.into()).and_then(|_| then(&mut inventory));
    read.and_then(|()| inventory.simulate(config, seed, &|_, _| {})).map_err(|error| format!("{error:#}"))
}

fn list(objects: impl IntoIterator<Item = Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects.into_iter().collect::<Vec<_>>()}).to_string()
}

fn simulate(objects: impl IntoIterator<Item = Value>) -> Report {
    try_text(list(objects), 0, |_| Ok(())).unwrap()
}

fn error_of(text: impl Into<Vec<u8>>) -> String {
    try_text(text, 0, |_| Ok(())).err().expect("it is refused")
}

/// A workload whose pods ask for this much CPU.
fn workload(kind: &str, name: &str, cpu: &str, spec: Value) -> Value {
    let container = json!({"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}});
    json!({
        "apiVersion": if kind == "Job" { "batch/v1" } else { "apps/v1" },
        "kind": kind,
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}},
        },
    })
    .with(json!({"spec": spec}))
}

/// What makes a pod look as if it came from a dump.
fn stored_under(kind: &str, owner: &str) -> Value {
    let reference =
        json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": true});
    json!({"metadata": {"resourceVersion": "1", "ownerReferences": [reference]}})
}

impl Report {
    /// By pod: its node, or `-`.
    fn places(&self) -> BTreeMap<&str, &str> {
        self.pods
            .iter()
            .map(|pod| (pod.name.as_str(), pod.node.as_ref().map_or("-", |node| node.as_str())))
            .collect()
    }

    /// How many pods went to each node.
    fn counts(&self) -> Vec<(&str, usize)> {
        let mut nodes: Vec<&str> = self.places().into_values().collect();
        nodes.sort_unstable();
        nodes.chunk_by(PartialEq::eq).map(|run| (run[0], run.len())).collect()
    }

    fn message(&self, pod: &str) -> &str {
        &self.pods.iter().find(|it| it.name == pod).unwrap().message
    }

    fn requested(&self, resource: &str) -> i64 {
        self.utilization
            .resources
            .iter()
            .find(|it| it.resource.as_str() == resource)
            .unwrap()
            .requested
            .iter()
            .sum()
    }
}
