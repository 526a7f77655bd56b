//! The objects of a simulation, in the order in which they came.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::checks::{check_fields, check_skipped, is_from_a_dump};
use super::item::{Item, Key, Origin};
use super::operators::OPERATORS;
use super::rollout::Rollout;
use crate::config::Config;
use crate::document::FieldError;
use crate::document::json::{at, merge, remove, set_default, text};
use crate::model::{ApiKind, Kind, Moment, wire};

/// The fuzzer would take a large but lawful run for a hang.
const MOST_MADE: usize = if cfg!(fuzzing) { 100 } else { 1_000_000 };
const MOST_BYTES_MADE: usize = 2 << 30;
const MOST_FIELD_WARNINGS: usize = 5;

#[derive(Clone)]
pub(crate) struct Inventory {
    kinds: Vec<&'static ApiKind>,
    /// For objects that name none.
    pub(super) namespace: String,
    items: Vec<Option<Item>>,
    positions: HashMap<Key, usize>,
    /// The objects that were made from others, and their bytes.
    made: (usize, usize),
    /// The pods that were drained or replaced, or were leaving anyway.
    pub(super) removed_pods: HashSet<Key>,
    /// When the youngest object was created.
    pub(super) latest: Moment,
    /// By kind: the objects that nothing reads.
    pub(super) skipped: BTreeMap<String, usize>,
    /// The kinds that the cluster did not list, and why.
    pub(super) unavailable: BTreeMap<&'static ApiKind, String>,
    pub(crate) warnings: Vec<String>,
    /// The kinds to skip, whatever they hold.
    pub(crate) ignored_kinds: Vec<String>,
    pub(super) rollouts: Vec<Rollout>,
    /// The pods that a drain cannot evict, and why.
    pub(super) blocked: HashMap<Key, String>,
    /// A workload to make so many more replicas of, and then those pods.
    pub(super) more_of: Option<(Key, usize)>,
    pub(super) extra_replicas: Vec<Key>,
    /// The live cluster, before anything was changed.
    pub(crate) before: Option<Rc<Self>>,
}

impl Inventory {
    pub(crate) fn new(config: &Config, namespace: &str) -> Self {
        Self {
            kinds: Kind::ALL
                .map(Kind::api)
                .into_iter()
                .chain(config.caches.kinds())
                .chain(FOR_NEW_PODS)
                .chain(OPERATORS.iter().map(|operator| operator.kind))
                .collect(),
            namespace: namespace.to_owned(),
            items: Vec::new(),
            positions: HashMap::default(),
            made: (0, 0),
            removed_pods: HashSet::default(),
            latest: Moment::default(),
            skipped: BTreeMap::new(),
            unavailable: BTreeMap::new(),
            warnings: Vec::new(),
            ignored_kinds: Vec::new(),
            rollouts: Vec::new(),
            blocked: HashMap::default(),
            more_of: None,
            extra_replicas: Vec::new(),
            before: None,
        }
    }

    pub(super) fn kind_of(&self, object: &Value) -> Option<&'static ApiKind> {
        let is_it =
            |kind: &&ApiKind| object["kind"] == kind.kind && object["apiVersion"] == kind.api_version();
        self.kinds.iter().copied().find(is_it)
    }

    /// Takes in an object from a file. One that is known already is changed as `kubectl apply` would.
    pub(super) fn apply(&mut self, mut object: Value, origin: Origin) -> anyhow::Result<()> {
        let lacks =
            |field: &str| origin.blame(&"not a Kubernetes object", FieldError::new(field, "is missing"));
        if let Some(field) = ["kind", "apiVersion"].into_iter().find(|field| text(&object[field]).is_empty())
        {
            return Err(lacks(field));
        }
        let is_ignored =
            self.ignored_kinds.iter().any(|kind| kind.eq_ignore_ascii_case(text(&object["kind"])));
        let Some(kind) = self.kind_of(&object).filter(|_| !is_ignored) else {
            let subject = || format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"]));
            if !is_ignored {
                check_skipped(&object, &self.kinds)
                    .map_err(|error| origin.blame(&subject().trim_end(), error))?;
            }
            *self
                .skipped
                .entry(format!("{} ({})", text(&object["kind"]), text(&object["apiVersion"])))
                .or_default() += 1;
            return Ok(());
        };
        let metadata = &object["metadata"];
        let name = match (text(&metadata["name"]), text(&metadata["generateName"])) {
            ("", "") => {
                return Err(origin
                    .blame(&kind.kind, FieldError::new("metadata.name", "is missing, or is not a string")));
            }
            ("", prefix) => format!("{prefix}{}", self.items.len()),
            (name, _) => name.to_owned(),
        };
        let namespace =
            Some(text(&metadata["namespace"])).filter(|it| !it.is_empty()).unwrap_or(&self.namespace);
        let key = Key::new(kind, namespace, &name);
        check(kind, &object).map_err(|error| origin.blame(&key, error))?;

        let is_dumped = is_from_a_dump(&object);
        // The many bound pods of a dump are nobody's typing.
        let is_checked = !is_dumped || object["spec"]["nodeName"].is_null();
        match is_checked.then(|| check_fields(kind, &object).err()).flatten() {
            Some(error) if !is_dumped => return Err(origin.blame(&key, error)),
            Some(error) if self.warnings.len() < MOST_FIELD_WARNINGS => {
                self.warnings.push(format!("{}: {key}: {error}", origin.source.name))
            }
            _ => {}
        }
        let earlier = self.get(&key).map(|item| item.json.clone());
        if let Some(mut merged) = self.get(&key).map(Item::value) {
            if object["spec"]["template"].is_object() {
                remove(&mut merged, "/spec", "template");
            }
            merge(&mut merged, object);
            object = merged;
        }
        self.put(key, object, origin).earlier = earlier;
        Ok(())
    }

    /// Stores the object under this key, in the place of any other.
    pub(super) fn put(&mut self, key: Key, mut object: Value, origin: Origin) -> &mut Item {
        remove(&mut object, "/metadata", "managedFields");
        *at(&mut object, &["kind"]) = key.kind.kind.into();
        *at(&mut object, &["metadata", "name"]) = key.name.as_str().into();
        *at(&mut object, &["metadata", "namespace"]) = key.namespace.as_str().into();
        set_default(&mut object, &["metadata", "uid"], &key.to_string().into());
        let created = Moment::parse(text(&object["metadata"]["creationTimestamp"]));
        self.latest = self.latest.max(created.unwrap_or_default());
        let position = *self.positions.entry(key.clone()).or_insert(self.items.len());
        if position == self.items.len() {
            self.items.push(None);
        }
        self.items[position].insert(Item::new(key, &object, origin))
    }

    /// Refuses at once if this many more objects of this size would be too much.
    pub(super) fn check_room_for(&self, count: usize, bytes_each: usize) -> Result<(), String> {
        let (made, bytes) = self.made;
        if made.saturating_add(count) > MOST_MADE {
            return Err(format!("a simulation makes at most {MOST_MADE} pods, claims and nodes in all"));
        }
        let is_within = bytes.saturating_add(count.saturating_mul(bytes_each)) <= MOST_BYTES_MADE;
        is_within
            .then_some(())
            .ok_or_else(|| format!("a simulation makes at most {} GiB of objects", MOST_BYTES_MADE >> 30))
    }

    /// Stores an object that was made from another.
    pub(super) fn make(&mut self, key: Key, object: Value, origin: &Origin) -> anyhow::Result<()> {
        self.check_room_for(1, 0).map_err(|why| origin.blame(&key, FieldError::new("", why)))?;
        self.made.1 += self.put(key, object, origin.clone()).json.len();
        self.made.0 += 1;
        Ok(())
    }

    pub(super) fn edit(&mut self, key: &Key, change: impl FnOnce(&mut Value)) {
        let Some(item) = self.positions.get(key).and_then(|position| self.items[*position].as_mut()) else {
            return;
        };
        let mut object = item.value();
        change(&mut object);
        item.json = object.to_string().into();
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Item> {
        self.items[*self.positions.get(key)?].as_ref()
    }

    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut Item> {
        self.items[*self.positions.get(key)?].as_mut()
    }

    /// For `pods_since`.
    pub(super) fn mark(&self) -> usize {
        self.items.len()
    }

    pub(super) fn pods_since(&self, mark: usize) -> Vec<Key> {
        self.items[mark..].iter().flatten().filter(|it| it.key.kind == POD).map(|it| it.key.clone()).collect()
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<Item> {
        self.removed_pods.extend((key.kind == POD).then(|| key.clone()));
        self.items[self.positions.remove(key)?].take()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().flatten()
    }

    pub(super) fn of_kind(&self, kind: &'static ApiKind) -> impl Iterator<Item = &Item> {
        self.all().filter(move |item| item.key.kind == kind)
    }

    pub(super) fn keys(&self, kind: &'static ApiKind, is_wanted: impl Fn(&Item) -> bool) -> Vec<Key> {
        self.of_kind(kind).filter(|item| is_wanted(item)).map(|item| item.key.clone()).collect()
    }

    pub(super) fn take_all(&mut self) -> Vec<Item> {
        self.positions.clear();
        std::mem::take(&mut self.items).into_iter().flatten().collect()
    }
}

/// Before anything is added to it, so that an error is about what the user wrote.
fn check(kind: &'static ApiKind, object: &Value) -> Result<(), FieldError> {
    check_readable(core(kind), object)?;
    let template = &object["spec"]["template"];
    if WORKLOADS.contains(&kind) && !template.is_null() {
        check_readable(Some(Kind::Pod), template).map_err(|error| error.under("spec.template"))?;
    }
    Ok(())
}

pub(super) fn check_readable(kind: Option<Kind>, object: &Value) -> Result<(), FieldError> {
    wire::flaw(kind, object).map_or(Ok(()), |(path, cause)| Err(FieldError::new(path, cause)))
}

pub(super) const POD: &ApiKind = Kind::Pod.api();
pub(super) const NODE: &ApiKind = Kind::Node.api();
pub(super) const NAMESPACE: &ApiKind = Kind::Namespace.api();
pub(super) const REPLICA_SET: &ApiKind = Kind::ReplicaSet.api();
pub(super) const STATEFUL_SET: &ApiKind = Kind::StatefulSet.api();
pub(super) const DEPLOYMENT: &ApiKind = &ApiKind::namespaced("apps", "v1", "Deployment", "deployments");
pub(super) const DAEMON_SET: &ApiKind = &ApiKind::namespaced("apps", "v1", "DaemonSet", "daemonsets");
pub(super) const JOB: &ApiKind = &ApiKind::namespaced("batch", "v1", "Job", "jobs");
pub(super) const LIMIT_RANGE: &ApiKind = &ApiKind::namespaced("", "v1", "LimitRange", "limitranges");
pub(super) const QUOTA: &ApiKind = &ApiKind::namespaced("", "v1", "ResourceQuota", "resourcequotas");
pub(super) const BUDGET: &ApiKind =
    &ApiKind::namespaced("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
pub(super) const STORAGE_CAPACITY: &ApiKind =
    &ApiKind::namespaced("storage.k8s.io", "v1", "CSIStorageCapacity", "csistoragecapacities");
pub(super) const RUNTIME_CLASS: &ApiKind =
    &ApiKind::cluster_wide("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses");
pub(super) const PRIORITY_CLASS: &ApiKind =
    &ApiKind::cluster_wide("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses");
pub(super) const CLAIM: &ApiKind =
    &ApiKind::namespaced("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub(super) const VOLUME: &ApiKind = &ApiKind::cluster_wide("", "v1", "PersistentVolume", "persistentvolumes");
pub(super) const STORAGE_CLASS: &ApiKind =
    &ApiKind::cluster_wide("storage.k8s.io", "v1", "StorageClass", "storageclasses");

pub(super) const RESOURCE_CLAIM: &ApiKind =
    &ApiKind::namespaced("resource.k8s.io", "v1", "ResourceClaim", "resourceclaims");
pub(super) const CLAIM_TEMPLATE: &ApiKind =
    &ApiKind::namespaced("resource.k8s.io", "v1", "ResourceClaimTemplate", "resourceclaimtemplates");
pub(super) const RESOURCE_SLICE: &ApiKind =
    &ApiKind::cluster_wide("resource.k8s.io", "v1", "ResourceSlice", "resourceslices");

/// Those with a pod template.
pub(super) const WORKLOADS: [&ApiKind; 6] =
    [DAEMON_SET, DEPLOYMENT, REPLICA_SET, STATEFUL_SET, JOB, Kind::ReplicationController.api()];

/// Needed to make new pods, and to evict old ones.
pub(super) const FOR_NEW_PODS: [&ApiKind; 9] =
    [BUDGET, QUOTA, CLAIM_TEMPLATE, DAEMON_SET, DEPLOYMENT, JOB, LIMIT_RANGE, RUNTIME_CLASS, PRIORITY_CLASS];

pub(super) fn core(kind: &ApiKind) -> Option<Kind> {
    Kind::ALL.into_iter().find(|core| core.api() == kind)
}
