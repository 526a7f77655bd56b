//! Adding and draining nodes.

use anyhow::{Context, anyhow, ensure};
use foldhash::HashSet;
use serde_json::{Value, json};

use super::Inventory;
use super::inventory::{NODE, POD, STORAGE_CAPACITY};
use super::item::{Item, Key};
use crate::document::json::{at, entries, items, items_at, remove, text};
use crate::model::{HOSTNAME_LABEL, Symbol};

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
        let node = self.node(like)?.value();
        let capacities: Vec<_> = self
            .of_kind(STORAGE_CAPACITY)
            .filter(|it| for_another_node(&it.value(), &node, "").is_some())
            .cloned()
            .collect();
        let names =
            (1..).map(|number| format!("{like}-new-{number}")).filter(|name| self.node(name).is_err());
        for name in names.take(count).collect::<Vec<_>>() {
            for (kind, model, origin) in &models {
                self.make(Key::new(kind, "", &name), fresh_copy(model, &name), origin)?;
            }
            self.copy_slices(&slices, &name)?;
            for (item, copy) in
                capacities.iter().filter_map(|it| Some((it, for_another_node(&it.value(), &node, &name)?)))
            {
                self.make(
                    Key::new(STORAGE_CAPACITY, &item.key.namespace, &format!("{name}.{}", item.key.name)),
                    copy,
                    &item.origin,
                )?;
            }
        }
        Ok(())
    }

    /// A node's name, or a selector such as `zone=a,pool!=gpu`.
    fn nodes_named_by(&self, text: &str) -> anyhow::Result<Vec<Key>> {
        if !text.contains('=') {
            return Ok(vec![self.node(text)?.key.clone()]);
        }
        let requirements: Option<Vec<_>> = text.split(',').map(|it| it.split_once('=')).collect();
        let requirements = requirements.with_context(|| {
            format!("{text:?} is neither a node's name nor a selector such as zone=a,pool!=gpu")
        })?;
        let nodes = self.keys(NODE, |node| {
            let labels = &node.value()["metadata"]["labels"];
            requirements.iter().all(|(key, value)| {
                (labels[key.trim_end_matches('!').trim()] == value.trim_start_matches('=').trim())
                    != key.ends_with('!')
            })
        });
        ensure!(!nodes.is_empty(), "no node matches {text:?}");
        Ok(nodes)
    }

    /// Cordons the nodes, and makes their pods pending again. As with `kubectl drain`, daemons stay.
    pub(crate) fn drain(&mut self, nodes: &str) -> anyhow::Result<()> {
        let (nodes, budgets) = (self.nodes_named_by(nodes)?, self.budgets()?);
        nodes
            .iter()
            .for_each(|node| self.edit(node, |node| *at(node, &["spec", "unschedulable"]) = true.into()));
        let names: HashSet<Symbol> = nodes.into_iter().map(|node| node.name).collect();
        let is_evicted = |pod: &Item| {
            let stays = pod.is_owned_by("DaemonSet") || pod.is_owned_by("Node");
            pod.node.as_ref().is_some_and(|node| names.contains(node))
                && !(stays || pod.is_finished || pod.is_terminating)
        };
        for key in self.keys(POD, is_evicted) {
            if let Some(why) = self.get(&key).and_then(|pod| budgets.why_not_evictable(pod)) {
                self.blocked.insert(key, format!("it blocks the drain: {why}"));
                continue;
            }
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

/// A CSIStorageCapacity for the node `name`, if this one is for `node` alone. A zone's is shared, and not copied.
fn for_another_node(capacity: &Value, node: &Value, name: &str) -> Option<Value> {
    let (mut copy, metadata, mut is_its_own) = (capacity.clone(), &node["metadata"], false);
    let mut rename = |key: &str, value: &mut Value| {
        if metadata["labels"][key] == *value && (key == HOSTNAME_LABEL.as_str() || *value == metadata["name"])
        {
            (*value, is_its_own) = (name.into(), true);
        }
    };
    let labels = copy.pointer_mut("/nodeTopology/matchLabels").and_then(Value::as_object_mut);
    labels.into_iter().flatten().for_each(|(key, value)| rename(key, value));
    for requirement in
        items_at(&mut copy, "/nodeTopology/matchExpressions").iter_mut().filter(|it| it["operator"] == "In")
    {
        let key = text(&requirement["key"]).to_owned();
        items_at(requirement, "/values").iter_mut().for_each(|value| rename(&key, value));
    }
    remove(&mut copy, "", "metadata");
    is_its_own.then_some(copy)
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
