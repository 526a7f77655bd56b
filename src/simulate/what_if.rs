//! Adding and draining nodes.

use anyhow::{Context, anyhow};
use serde_json::{Value, json};

use super::Inventory;
use super::inventory::{NODE, POD};
use super::item::{Item, Key};
use crate::document::json::{at, entries, items, remove, text};
use crate::model::HOSTNAME_LABEL;

/// Each node has one of its own name.
const PER_NODE: [&str; 3] = ["Node", "CSINode", "NodeLocalStorage"];

impl Inventory {
    fn node(&self, name: &str) -> anyhow::Result<&Item> {
        self.get(&Key::new(NODE, "", name)).with_context(|| format!("there is no node named {name:?}"))
    }

    /// Copies of the node as it would be if it were new: with no pod, no cordon and no taint for a fault.
    pub(crate) fn add_nodes(&mut self, like: &str, count: usize) -> anyhow::Result<()> {
        let bytes = self.node(like)?.json.len();
        self.check_room_for(count, bytes).map_err(|why| anyhow!(why))?;
        let models = self
            .all()
            .filter(|item| PER_NODE.contains(&item.key.kind.kind) && item.key.name.as_str() == like);
        let models: Vec<_> = models.map(|item| (item.key.kind, item.value(), item.origin.clone())).collect();
        let slices = self.slices_of(like);
        let names =
            (1..).map(|number| format!("{like}-new-{number}")).filter(|name| self.node(name).is_err());
        for name in names.take(count).collect::<Vec<_>>() {
            for (kind, model, origin) in &models {
                self.make(Key::new(kind, "", &name), fresh_copy(model, &name), origin)?;
            }
            self.copy_slices(&slices, &name)?;
        }
        Ok(())
    }

    /// Cordons the node, and makes its pods pending again. As with `kubectl drain`, daemons stay.
    pub(crate) fn drain(&mut self, name: &str) -> anyhow::Result<()> {
        let node = self.node(name)?.key.clone();
        self.edit(&node, |node| *at(node, &["spec", "unschedulable"]) = true.into());
        let is_evicted = |pod: &Item| {
            let stays = pod.is_owned_by("DaemonSet") || pod.is_owned_by("Node");
            pod.node.as_ref() == Some(&node.name) && !(stays || pod.is_finished || pod.is_terminating)
        };
        for key in self.keys(POD, is_evicted) {
            let Some(item) = self.remove(&key) else { continue };
            let mut pod = item.value();
            for (parent, field) in [("", "status"), ("/spec", "nodeName"), ("/metadata", "creationTimestamp")]
            {
                remove(&mut pod, parent, field);
            }
            *at(&mut pod, &["metadata", "uid"]) = format!("{key}, again").into();
            if item.owner.is_none() {
                self.warnings
                    .push(format!("{key} has no controller, so a real drain would not bring it back"));
            }
            self.put(key, pod, item.origin);
        }
        Ok(())
    }
}

fn fresh_copy(model: &Value, name: &str) -> Value {
    let (mut copy, metadata) = (model.clone(), &model["metadata"]);
    let is_its_name = |key: &str, value: &Value| key == HOSTNAME_LABEL.as_str() || *value == metadata["name"];
    let labels = entries(&metadata["labels"])
        .map(|(key, value)| (key, if is_its_name(key, value) { name } else { text(value) }));
    *at(&mut copy, &["metadata"]) =
        json!({"labels": labels.collect::<Value>(), "annotations": metadata["annotations"]});
    remove(&mut copy, "/spec", "unschedulable");
    if let Some(taints) = remove(&mut copy, "/spec", "taints") {
        let lasting =
            items(&taints).iter().filter(|taint| !text(&taint["key"]).starts_with("node.kubernetes.io/"));
        *at(&mut copy, &["spec", "taints"]) = lasting.cloned().collect();
    }
    copy
}
