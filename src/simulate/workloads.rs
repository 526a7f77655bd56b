//! Making the pods that the controllers would make.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};

use super::Inventory;
use super::inventory::{
    CLAIM, DAEMON_SET, DEPLOYMENT, JOB, NODE, POD, PRIORITY_CLASS, REPLICA_SET, RUNTIME_CLASS, STATEFUL_SET,
    WORKLOADS,
};
use super::item::{Item, Key, Origin, TEMPLATE_HASH};
use super::rollout::{Strategy, is_a_new_version, is_newer_than_pod};
use crate::cache::Cache;
use crate::document::FieldError;
use crate::document::json::{append, at, controller_of, field, items, merge, remove, set_default, text};
use crate::framework::PluginCaches;
use crate::model::{CustomObject, Kind, Object, Symbol, wire};

/// A workload with its active pods.
pub(super) struct Workload {
    pub key: Key,
    pub object: Value,
    pub origin: Origin,
    pub pods: Vec<Key>,
}

impl Workload {
    /// A pod from the template, without a name.
    pub(super) fn pod(&self) -> Value {
        let mut pod = self.object["spec"]["template"].clone();
        let (kind, uid) = (self.key.kind, &self.object["metadata"]["uid"]);
        let owner = json!({"apiVersion": kind.api_version(), "kind": kind.kind, "name": self.key.name, "uid": uid, "controller": true});
        *at(&mut pod, &["metadata", "ownerReferences"]) = json!([owner]);
        pin_to_its_node(&mut pod);
        pod
    }

    pub(super) fn key_of_pod(&self, suffix: impl std::fmt::Display) -> Key {
        Key::new(POD, &self.key.namespace, &format!("{}-{suffix}", self.key.name))
    }
}

/// A template that names a node skips the scheduler, but the kubelet refuses a pod that does not fit.
pub(super) fn pin_to_its_node(pod: &mut Value) {
    if let Some(node) = remove(pod, "/spec", "nodeName").filter(|node| *node != "") {
        *at(pod, &REQUIRED) = only_on(text(&node));
        append(pod, &["spec", "tolerations"], [json!({"operator": "Exists", "effect": "NoSchedule"})]);
    }
}

fn only_on(node: &str) -> Value {
    json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}])
}

pub(super) fn label(pod: &mut Value, key: &str, value: impl ToString) {
    *at(pod, &["metadata", "labels", key]) = value.to_string().into();
}

pub(super) fn count(object: &Value, path: &str, default: u64) -> Result<usize, FieldError> {
    let field = field(object, path);
    let number = if field.is_null() { Some(default) } else { field.as_u64() };
    let wrong = || FieldError::new(path, format!("expected a whole number from 0 up, found {field}"));
    number.and_then(|number| number.try_into().ok()).ok_or_else(wrong)
}

/// How many pods it wants at once, and the field that says so.
fn wanted(Workload { key, object, .. }: &Workload) -> Result<(usize, &'static str), FieldError> {
    if key.kind != JOB {
        return Ok((count(object, "spec.replicas", 1)?, "spec.replicas"));
    }
    let has_ended = |condition: &Value| {
        condition["status"] == "True" && matches!(text(&condition["type"]), "Complete" | "Failed")
    };
    let is_idle = items(&object["status"]["conditions"]).iter().any(has_ended);
    let (parallelism, succeeded) =
        (count(object, "spec.parallelism", 1)?, count(object, "status.succeeded", 0)?);
    let left = match object["spec"]["completions"] {
        _ if is_idle => 0,
        Value::Null if succeeded > 0 => 0,
        Value::Null => parallelism,
        _ => count(object, "spec.completions", 0)?.saturating_sub(succeeded),
    };
    Ok((parallelism.min(left), "spec.parallelism"))
}

impl Inventory {
    /// Brings each workload to its number of pods. Those of the live cluster have their controllers for
    /// that, except that a DaemonSet must cover new nodes.
    pub(super) fn expand_workloads(&mut self) -> anyhow::Result<()> {
        let mut owned: HashMap<(Symbol, Symbol, Symbol), Vec<Key>> = HashMap::default();
        for pod in self.of_kind(POD).filter(|pod| !pod.is_finished) {
            if let Some((kind, name)) = pod.owner.clone() {
                owned.entry((kind, pod.key.namespace.clone(), name)).or_default().push(pod.key.clone());
            }
        }
        let is_due = |item: &&Item| {
            let is_managed = item.key.kind == REPLICA_SET && item.owner.is_some();
            let is_asked_about = self.more_of.as_ref().is_some_and(|(key, _)| *key == item.key);
            let is_ours = !item.is_from_the_cluster() || is_asked_about || item.key.kind == DAEMON_SET;
            WORKLOADS.contains(&item.key.kind) && is_ours && !is_managed && !item.is_terminating
        };
        let keys: Vec<Key> = self.all().filter(is_due).map(|item| item.key.clone()).collect();
        let nodes = Nodes::of(self);
        for key in keys {
            let Some(item) = self.get(&key) else { continue };
            let pods = owned.remove(&(Symbol::new(key.kind.kind), key.namespace.clone(), key.name.clone()));
            let mut workload = Workload {
                key,
                object: item.value(),
                origin: item.as_maker("spec.template"),
                pods: pods.unwrap_or_default(),
            };
            let (template, is_edited) = (&workload.object["spec"]["template"], item.earlier.is_some());
            if !template.is_object() {
                return Err(item.blame(FieldError::new("spec.template", "is missing")));
            }
            let (wanted, field) = wanted(&workload).map_err(|error| item.blame(error))?;
            let room =
                self.check_room_for(wanted.saturating_sub(workload.pods.len()), template.to_string().len());
            room.map_err(|why| item.blame(FieldError::new(field, why)))?;

            let (key, strategy) = (
                workload.key.clone(),
                Strategy::of(&workload.object, wanted).map_err(|error| item.blame(error))?,
            );
            let is_new = match &item.earlier {
                Some(json) => is_a_new_version(
                    template,
                    &serde_json::from_str::<Value>(json).unwrap_or_default()["spec"]["template"],
                ),
                None => {
                    !item.is_stored
                        && key.kind == DEPLOYMENT
                        && workload
                            .pods
                            .iter()
                            .filter_map(|pod| self.get(pod))
                            .all(|pod| is_newer_than_pod(template, &pod.value()))
                }
            };
            if wanted > 0 {
                self.note_if_suspended(&key, &workload.object["spec"]["suspend"]);
            }
            let old = if is_new {
                self.keep_for_rollout(std::mem::take(&mut workload.pods), strategy.is_some())
            } else {
                Vec::new()
            };
            let extra = self.more_of.as_ref().filter(|(it, _)| *it == key).map_or(0, |(_, count)| *count);
            let (mark, wanted) = (self.mark(), wanted + extra);
            match workload.key.kind {
                kind if kind == DAEMON_SET => self.cover_nodes(&workload, &nodes)?,
                kind if kind == STATEFUL_SET => self.fill_ordinals(&workload, wanted, is_edited)?,
                kind if kind == DEPLOYMENT => {
                    let replica_set = self.replica_set_of(workload, wanted);
                    self.top_up(replica_set, wanted, is_edited)?;
                }
                _ => self.top_up(workload, wanted, is_edited)?,
            }
            let mut new = self.pods_since(mark);
            self.extra_replicas.extend(new.split_off(new.len().saturating_sub(extra)));
            self.start_rollout(&key, strategy, old, new);
        }
        self.copy_pod()?;
        for key in self.extra_replicas.clone() {
            self.edit(&key, |pod| *at(pod, &["spec", "preemptionPolicy"]) = "Never".into());
        }
        Ok(())
    }

    /// If it is a pod that more are wanted of.
    fn copy_pod(&mut self) -> anyhow::Result<()> {
        let Some((item, count)) = self
            .more_of
            .as_ref()
            .filter(|(key, _)| key.kind == POD)
            .and_then(|(key, count)| Some((self.get(key)?, *count)))
        else {
            return Ok(());
        };
        let (model, origin, mark, key) = (item.value(), item.as_maker(""), self.mark(), item.key.clone());
        let mut pod = json!({"metadata": {"labels": model["metadata"]["labels"], "annotations": model["metadata"]["annotations"]}, "spec": model["spec"]});
        remove(&mut pod, "/spec", "nodeName");
        (0..count).try_for_each(|number| {
            self.make(
                Key::new(POD, &key.namespace, &format!("{}.copy-{number}", key.name)),
                pod.clone(),
                &origin,
            )
        })?;
        self.extra_replicas = self.pods_since(mark);
        Ok(())
    }

    pub(super) fn note_if_suspended(&mut self, workload: &Key, suspend: &Value) {
        self.warnings.extend(
            (*suspend == true)
                .then(|| format!("{workload} is suspended, and is placed as if it were resumed")),
        );
    }

    /// New pods join the ReplicaSet of those that are there, which a dump may have left out.
    fn replica_set_of(
        &mut self,
        Workload { key, mut object, origin, pods }: Workload,
        replicas: usize,
    ) -> Workload {
        let sibling = pods.last().and_then(|pod| self.get(pod)).map(Item::value).unwrap_or_default();
        let fresh = || {
            format!(
                "{:08x}",
                foldhash::fast::FixedState::default().hash_one(object["spec"]["template"].to_string()) as u32
            )
        };
        let hash = sibling["metadata"]["labels"][TEMPLATE_HASH].as_str().map_or_else(fresh, str::to_owned);
        let key = Key::new(REPLICA_SET, &key.namespace, &format!("{}-{hash}", key.name));
        let uid =
            controller_of(&sibling).map_or_else(|| key.to_string().into(), |owner| owner["uid"].clone());
        let changes = json!({
            "metadata": {"uid": uid, "annotations": {"deployment.kubernetes.io/desired-replicas": replicas.to_string()}},
            "spec": {"selector": {"matchLabels": {TEMPLATE_HASH: hash}}, "template": {"metadata": {"labels": {TEMPLATE_HASH: hash}}}},
        });
        merge(&mut object, changes);
        self.put(
            key.clone(),
            object.clone(),
            Origin { maker: origin.maker.clone().map(|(maker, _)| (maker, "".into())), ..origin.clone() },
        );
        Workload { key, object, origin, pods }
    }

    fn top_up(&mut self, mut workload: Workload, wanted: usize, removes_surplus: bool) -> anyhow::Result<()> {
        if removes_surplus {
            workload.pods.sort_by_key(|pod| self.get(pod).is_some_and(|pod| pod.node.is_none()));
            workload.pods.iter().skip(wanted).for_each(|pod| drop(self.remove(pod)));
        }
        let (mut pod, is_indexed) = (workload.pod(), workload.object["spec"]["completionMode"] == "Indexed");
        if workload.key.kind == JOB {
            for prefix in ["", "batch.kubernetes.io/"] {
                label(&mut pod, &format!("{prefix}job-name"), &workload.key.name);
                label(
                    &mut pod,
                    &format!("{prefix}controller-uid"),
                    text(&workload.object["metadata"]["uid"]),
                );
            }
        }
        let free = (0..)
            .map(|number| (number, workload.key_of_pod(number)))
            .filter(|(_, key)| self.get(key).is_none());
        for (number, key) in
            free.take(wanted.saturating_sub(workload.pods.len())).collect::<Vec<(usize, _)>>()
        {
            if is_indexed {
                label(&mut pod, "batch.kubernetes.io/job-completion-index", number);
            }
            self.make(key, pod.clone(), &workload.origin)?;
        }
        Ok(())
    }

    fn fill_ordinals(&mut self, set: &Workload, wanted: usize, removes_surplus: bool) -> anyhow::Result<()> {
        let (spec, mut surplus) = (&set.object["spec"], set.pods.iter().collect::<HashSet<_>>());
        let first =
            spec["ordinals"]["start"].as_u64().and_then(|start| u32::try_from(start).ok()).unwrap_or(0);
        for ordinal in (u64::from(first)..).take(wanted) {
            let (key, mut pod) = (set.key_of_pod(ordinal), set.pod());
            if surplus.remove(&key) {
                continue;
            }
            label(&mut pod, "statefulset.kubernetes.io/pod-name", &key.name);
            label(&mut pod, "apps.kubernetes.io/pod-index", ordinal);
            for template in items(&spec["volumeClaimTemplates"]) {
                let volume = text(&template["metadata"]["name"]);
                let claim = Key::new(CLAIM, &key.namespace, &format!("{volume}-{}", key.name));
                let others = items(&pod["spec"]["volumes"]).iter().filter(|other| other["name"] != volume);
                *at(&mut pod, &["spec", "volumes"]) = others.cloned().collect();
                append(
                    &mut pod,
                    &["spec", "volumes"],
                    [json!({"name": volume, "persistentVolumeClaim": {"claimName": claim.name}})],
                );
                if self.get(&claim).is_none() {
                    let mut object = json!({"spec": template["spec"]});
                    set_default(
                        &mut object,
                        &["metadata", "annotations"],
                        &template["metadata"]["annotations"],
                    );
                    self.make(claim, object, &set.origin)?;
                }
            }
            self.make(key, pod, &set.origin)?;
        }
        surplus.into_iter().filter(|_| removes_surplus).for_each(|pod| drop(self.remove(pod)));
        Ok(())
    }

    /// Has the plugins that are controllers too make whatever their objects lack.
    pub(super) fn expand_for_plugins(&mut self, caches: &PluginCaches) -> anyhow::Result<()> {
        let classes = [PRIORITY_CLASS, RUNTIME_CLASS].into_iter().flat_map(|kind| self.of_kind(kind));
        let classes: Vec<Value> = classes.map(Item::value).collect();
        for cache in caches.expand.iter().map(|cache| cache.borrow()) {
            let kind = cache.kind();
            for key in self.keys(kind, |item| !item.is_from_the_cluster()) {
                let Some(item) = self.get(&key) else { continue };
                let (object, origin) =
                    (CustomObject::from_json(kind, Box::from(&*item.json)), item.as_maker(""));
                let expanded = cache.expand(&object, &classes, &mut |made| {
                    self.check_room_for(1, 0).map_err(|why| FieldError::new("", why))?;
                    let key = self
                        .kind_of(&made)
                        .map(|kind| Key::new(kind, &key.namespace, text(&made["metadata"]["name"])));
                    let is_lacking =
                        |key: &Key| key.kind != POD || self.get(key).is_none_or(|pod| pod.is_finished);
                    let made = key.filter(is_lacking).map_or(Ok(()), |key| self.make(key, made, &origin));
                    made.map_err(|error| FieldError::new("", error.to_string()))
                });
                expanded.map_err(|error| origin.blame(&key, error))?;
            }
        }
        Ok(())
    }
}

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
            *at(&mut pod, &REQUIRED) = only_on(&node);
            let is_taken = self.get(&set.key_of_pod(&node)).is_some_and(|old| !old.is_finished);
            self.make(
                set.key_of_pod(format!("{node}{}", if is_taken { "-new" } else { "" })),
                pod.clone(),
                &set.origin,
            )?;
        }
        Ok(())
    }
}
