//! What the API server and the volume controllers would do to new objects, as far as it bears on scheduling.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde_json::{Value, json};

use super::Inventory;
use super::inventory::{
    CLAIM, LIMIT_RANGE, NAMESPACE, NODE, POD, PRIORITY_CLASS, RUNTIME_CLASS, STORAGE_CLASS, VOLUME,
};
use super::item::{Item, Key, Origin};
use crate::document::json::{append, at, controller_of, entries, items, items_at, set_default, text};
use crate::document::{FieldError, set_pod_defaults};
use crate::model::{ApiKind, Kind, Object, Symbol, wire};

const BUILT_IN_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

struct Admission {
    priorities: HashMap<String, Value>,
    runtimes: HashMap<String, Value>,
    /// The class for a pod that names none.
    usual_priority: Value,
    /// By namespace, the entries for containers.
    limit_ranges: HashMap<Symbol, Vec<Value>>,
}

impl Inventory {
    pub(super) fn admit(&mut self) -> anyhow::Result<()> {
        let admission = Admission::of(self);
        for key in self.keys(POD, |pod| !pod.is_stored) {
            let mut outcome = Ok(());
            self.edit(&key, |pod| outcome = admission.admit(pod, &key.namespace));
            if let (Err(error), Some(pod)) = (outcome, self.get(&key)) {
                return Err(pod.blame(error));
            }
        }
        for key in self.keys(NODE, |node| !node.is_stored) {
            self.edit(&key, |node| {
                set_default(node, &["status", "allocatable"], &node["status"]["capacity"].clone())
            });
        }
        let in_use: Vec<(Symbol, Origin)> = {
            let mut seen = BTreeSet::new();
            let firsts = self.of_kind(POD).filter(|pod| seen.insert(pod.key.namespace.clone()));
            firsts.map(|pod| (pod.key.namespace.clone(), pod.origin.clone())).collect()
        };
        for (name, origin) in in_use {
            let key = Key::new(NAMESPACE, "", &name);
            if self.get(&key).is_none() {
                self.put(key, json!({}), origin);
            }
        }
        for key in self.keys(NAMESPACE, |_| true) {
            self.edit(&key, |it| {
                *at(it, &["metadata", "labels", "kubernetes.io/metadata.name"]) = key.name.as_str().into()
            });
        }
        Ok(())
    }
}

impl Admission {
    fn of(inventory: &Inventory) -> Self {
        let by_name = |kind: &'static ApiKind| {
            inventory.of_kind(kind).map(|item| (item.key.name.to_string(), item.value()))
        };
        let built_in = BUILT_IN_PRIORITIES.map(|(name, value)| (name.to_owned(), json!({"value": value})));
        let usual =
            inventory.of_kind(PRIORITY_CLASS).map(Item::value).filter(|class| class["globalDefault"] == true);
        let mut limit_ranges: HashMap<Symbol, Vec<Value>> = HashMap::default();
        for range in inventory.of_kind(LIMIT_RANGE) {
            let object = range.value();
            let limits = items(&object["spec"]["limits"]).iter().filter(|limit| limit["type"] == "Container");
            limit_ranges.entry(range.key.namespace.clone()).or_default().extend(limits.cloned());
        }
        Self {
            priorities: built_in.into_iter().chain(by_name(PRIORITY_CLASS)).collect(),
            runtimes: by_name(RUNTIME_CLASS).collect(),
            usual_priority: usual.min_by_key(|class| class["value"].as_i64()).unwrap_or_default(),
            limit_ranges,
        }
    }

    fn admit(&self, pod: &mut Value, namespace: &Symbol) -> Result<(), FieldError> {
        set_pod_defaults(pod, self.limit_ranges.get(namespace).map_or(&[], Vec::as_slice));
        let labels = pod["metadata"]["labels"].clone();
        let spec = at(pod, &["spec"]);
        if spec["priority"].is_null() {
            let class =
                class_named(spec, "priorityClassName", &self.priorities)?.unwrap_or(&self.usual_priority);
            set_default(spec, &["priority"], &class["value"]);
            set_default(spec, &["preemptionPolicy"], &class["preemptionPolicy"]);
        }
        if let Some(class) = class_named(spec, "runtimeClassName", &self.runtimes)? {
            set_default(spec, &["overhead"], &class["overhead"]["podFixed"]);
            entries(&class["scheduling"]["nodeSelector"])
                .for_each(|(key, value)| set_default(spec, &["nodeSelector", key], value));
            append(spec, &["tolerations"], items(&class["scheduling"]["tolerations"]).iter().cloned());
        }
        let for_a_while = |key: &str| json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": "NoExecute"});
        append(spec, &["tolerations"], ["not-ready", "unreachable"].map(for_a_while));
        for side in ["podAffinity", "podAntiAffinity"] {
            let required =
                items_at(spec, &format!("/affinity/{side}/requiredDuringSchedulingIgnoredDuringExecution"));
            required.iter_mut().for_each(|term| merge_label_keys(term, &labels));
            let preferred =
                items_at(spec, &format!("/affinity/{side}/preferredDuringSchedulingIgnoredDuringExecution"));
            preferred
                .iter_mut()
                .filter_map(|it| it.get_mut("podAffinityTerm"))
                .for_each(|term| merge_label_keys(term, &labels));
        }
        Ok(())
    }
}

fn class_named<'a>(
    spec: &Value,
    field: &str,
    classes: &'a HashMap<String, Value>,
) -> Result<Option<&'a Value>, FieldError> {
    let name = Some(text(&spec[field])).filter(|name| !name.is_empty());
    let missing = |name| {
        FieldError::new(
            format!("spec.{field}"),
            format!("there is no class named {name:?}; add it to the input"),
        )
    };
    name.map(|name| classes.get(name).ok_or_else(|| missing(name))).transpose()
}

fn merge_label_keys(term: &mut Value, labels: &Value) {
    for (field, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        let keys = items(&term[field]).iter().map(text).filter(|key| labels[*key].is_string());
        let more: Vec<Value> =
            keys.map(|key| json!({"key": key, "operator": operator, "values": [labels[key]]})).collect();
        if !more.is_empty() && term["labelSelector"].is_object() {
            append(term, &["labelSelector", "matchExpressions"], more);
        }
    }
}

/// Whether the pods of two templates would be placed alike. One may have been through an API server.
pub(super) fn are_alike(left: &Value, right: &Value) -> bool {
    let compile = |template: &Value| {
        let mut pod = template.clone();
        set_pod_defaults(&mut pod, &[]);
        let classes =
            ["priorityClassName", "runtimeClassName"].map(|field| text(&template["spec"][field]).to_owned());
        match wire::decode(Kind::Pod, &pod.to_string()).object {
            Some(Object::Pod(pod)) => {
                Some((pod.spec.clone(), pod.labels.clone(), pod.volumes.clone(), classes))
            }
            _ => None,
        }
    };
    compile(left) == compile(right)
}

impl Inventory {
    pub(super) fn prepare_volumes(&mut self) -> anyhow::Result<()> {
        self.keys(POD, |pod| pod.node.is_none() && pod.json.contains("\"ephemeral\""))
            .iter()
            .try_for_each(|pod| self.make_claims_of(pod))?;

        let is_usual = |class: &Value| {
            class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true"
        };
        let usual = self.of_kind(STORAGE_CLASS).map(Item::value).filter(is_usual);
        let newest = usual
            .max_by_key(|class| text(&class["metadata"]["creationTimestamp"]).to_owned())
            .unwrap_or_default();
        for key in self.keys(CLAIM, |claim| !claim.is_stored) {
            self.edit(&key, |claim| {
                set_default(claim, &["spec", "storageClassName"], &newest["metadata"]["name"]);
                if !text(&claim["spec"]["volumeName"]).is_empty() {
                    *at(claim, &["metadata", "annotations", "pv.kubernetes.io/bind-completed"]) =
                        "yes".into();
                }
            });
        }

        // Nothing binds a claim at once here, so every class waits for the pod, even one that only volumes name.
        for key in self.keys(VOLUME, |volume| !volume.is_stored) {
            let mut class = String::new();
            self.edit(&key, |volume| {
                set_default(volume, &["status", "phase"], &"Available".into());
                class = text(&volume["spec"]["storageClassName"]).to_owned();
            });
            let class = Key::new(STORAGE_CLASS, "", &class);
            if let Some(origin) =
                self.get(&key).filter(|_| self.get(&class).is_none()).map(|volume| volume.origin.clone())
            {
                self.put(class, json!({"provisioner": "kubernetes.io/no-provisioner"}), origin);
            }
        }
        for key in self.keys(STORAGE_CLASS, |_| true) {
            self.edit(&key, |class| *at(class, &["volumeBindingMode"]) = "WaitForFirstConsumer".into());
        }
        Ok(())
    }

    fn make_claims_of(&mut self, key: &Key) -> anyhow::Result<()> {
        let Some((pod, origin)) = self.get(key).map(|pod| (pod.value(), pod.origin.clone())) else {
            return Ok(());
        };
        let uid = &pod["metadata"]["uid"];
        for volume in items(&pod["spec"]["volumes"]).iter().filter(|volume| volume["ephemeral"].is_object()) {
            let claim = Key::new(CLAIM, &key.namespace, &format!("{}-{}", key.name, text(&volume["name"])));
            let stored = self.get(&claim).map(Item::value).unwrap_or_default();
            if controller_of(&stored).is_none_or(|owner| owner["uid"] != *uid) {
                let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": key.name, "uid": uid, "controller": true});
                let spec = &volume["ephemeral"]["volumeClaimTemplate"]["spec"];
                self.make(claim, json!({"metadata": {"ownerReferences": [owner]}, "spec": spec}), &origin)?;
            }
        }
        Ok(())
    }
}
