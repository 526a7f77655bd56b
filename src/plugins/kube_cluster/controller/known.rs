//! What the watches have shown.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use super::super::child::{Child, Children, Key, Kind};
use super::super::gang::Classes;
use super::super::labels;
use super::super::resource::KUBE_CLUSTERS;
use super::super::settings::Settings;
use super::pass::Memory;
use crate::{ApiKind, CustomEvent, CustomObject, Moment, ObjectRef, Scope, Symbol, Uid};

static PRIORITY_CLASSES: ApiKind =
    ApiKind::cluster_wide("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses");
static RUNTIME_CLASSES: ApiKind =
    ApiKind::cluster_wide("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses");

/// A KubeCluster's namespace and name.
pub(super) type ClusterName = (Symbol, Symbol);

/// The clusters that an event gives reason to look at.
pub(crate) enum Concern {
    All,
    Some(Vec<ClusterName>),
}

struct Listing {
    /// `None` for the kinds that no cluster owns.
    of_children: Option<Kind>,
    is_under_way: bool,
    problem: Option<String>,
}

pub(crate) struct Known {
    listings: BTreeMap<&'static ApiKind, Listing>,
    children: HashMap<ClusterName, Children>,
    filed_under: HashMap<Uid, ClusterName>,
    pub(super) classes: Arc<Classes>,
    class_uids: HashMap<(&'static ApiKind, Symbol), Uid>,
    /// For the KubeClusters that exist.
    memories: HashMap<Uid, Memory>,
    uids: HashMap<ClusterName, Uid>,
}

fn name_of(cluster: &ObjectRef) -> ClusterName {
    (cluster.namespace.clone(), cluster.name.clone())
}

impl Known {
    pub(super) fn new(settings: &Settings) -> Self {
        let group = settings.gangs().map(|(back_end, _)| Kind::of_group(back_end));
        let owned =
            [Kind::Pod, Kind::Service, Kind::ConfigMap, Kind::Secret, Kind::Budget].into_iter().chain(group);
        let others = [&KUBE_CLUSTERS, &PRIORITY_CLASSES, &RUNTIME_CLASSES].map(|kind| (kind, None));
        let listing =
            |(kind, of_children)| (kind, Listing { of_children, is_under_way: true, problem: None });
        let listings = owned.map(|kind| (kind.api(), Some(kind))).chain(others).map(listing);
        let (children, filed_under, classes, class_uids, memories, uids) = Default::default();
        Self { listings: listings.collect(), children, filed_under, classes, class_uids, memories, uids }
    }

    /// The label keeps everyone else's ConfigMaps and Secrets out of berth.
    pub(crate) fn watches(&self) -> BTreeMap<&'static ApiKind, Scope> {
        let scope = |listing: &Listing| Scope {
            labels: listing
                .of_children
                .map(|_| format!("{}={}", labels::CONTROLLER, labels::CONTROLLER_NAME)),
            ..Scope::default()
        };
        self.listings.iter().map(|(kind, listing)| (*kind, scope(listing))).collect()
    }

    pub(super) fn is_listing(&self, kind: &ApiKind) -> bool {
        self.listings.get(kind).is_some_and(|listing| listing.is_under_way)
    }

    /// Whether every kind is listed, or why one cannot be.
    pub(super) fn is_complete(&self) -> Result<bool, String> {
        match self.listings.values().find_map(|listing| listing.problem.clone()) {
            Some(problem) => Err(problem),
            None => Ok(self.listings.values().all(|listing| !listing.is_under_way)),
        }
    }

    pub(super) fn children_of(&self, cluster: &ObjectRef) -> Children {
        self.children.get(&name_of(cluster)).cloned().unwrap_or_default()
    }

    /// `None` once the cluster is gone.
    pub(super) fn memory_of(&mut self, cluster: &ObjectRef) -> Option<&mut Memory> {
        self.memories.get_mut(&cluster.uid)
    }

    /// To be called before the write is sent, since the watch may show it before its reply comes.
    pub(super) fn expect_change(
        &mut self,
        cluster: &ObjectRef,
        key: &Key,
        before: Option<&Arc<Child>>,
        now: Moment,
    ) {
        if let Some(memory) = self.memories.get_mut(&cluster.uid) {
            memory.expect_change(key, before, now);
            memory.saw(key, self.children.get(&name_of(cluster)).and_then(|children| children.get(key)));
        }
    }

    pub(crate) fn take_in(&mut self, kind: &'static ApiKind, event: &CustomEvent) -> Concern {
        let nothing = Concern::Some(Vec::new());
        let Some(listing) = self.listings.get_mut(kind) else { return nothing };
        match event {
            CustomEvent::ListStarted => {
                listing.is_under_way = true;
                nothing
            }
            CustomEvent::Unavailable(why) => {
                if listing.problem.replace(why.clone()).as_ref() == Some(why) {
                    nothing
                } else {
                    Concern::All
                }
            }
            CustomEvent::ListEnded => {
                (listing.is_under_way, listing.problem) = (false, None);
                Concern::All
            }
            CustomEvent::Applied(object) => {
                let (of_children, is_listing) = (listing.of_children, listing.is_under_way);
                let concern = self.apply(object, of_children);
                if is_listing { nothing } else { concern }
            }
            CustomEvent::Deleted(id) => self.remove(id),
        }
    }

    fn apply(&mut self, object: &CustomObject, of_children: Option<Kind>) -> Concern {
        let id = &object.id;
        if *id.kind == KUBE_CLUSTERS {
            self.memories.entry(id.uid.clone()).or_default();
            self.uids.insert(name_of(id), id.uid.clone());
            return Concern::Some(vec![name_of(id)]);
        }
        let json: Value = serde_json::from_str(&object.json).unwrap_or_default();
        let Some(kind) = of_children else {
            self.class_uids.insert((id.kind, id.name.clone()), id.uid.clone());
            let (classes, name) = (Arc::make_mut(&mut self.classes), id.name.to_string());
            if *id.kind == PRIORITY_CLASSES {
                classes.priorities.insert(name, Classes::read_priority(&json));
            } else {
                classes.overheads.insert(name, Classes::read_overhead(&json));
            }
            return Concern::All;
        };
        let child = Child::read(kind, &json).map(Arc::new);
        let cluster = child.as_ref().map(|child| (id.namespace.clone(), Symbol::new(&child.owner_name)));
        let mut concerned = Vec::new();
        if self.filed_under.get(&id.uid) != cluster.as_ref() {
            concerned.extend(self.unfile(id, kind));
        }
        if let Some((child, cluster)) = child.zip(cluster) {
            self.filed_under.insert(id.uid.clone(), cluster.clone());
            let earlier =
                self.children.entry(cluster.clone()).or_default().insert(child.key(), Arc::clone(&child));
            if earlier.as_ref() != Some(&child) {
                self.tell_memory(&cluster, &child.key(), Some(&child));
                concerned.push(cluster);
            }
        }
        Concern::Some(concerned)
    }

    /// After a relist, the name may have passed to another object already.
    fn remove(&mut self, id: &ObjectRef) -> Concern {
        let Some(listing) = self.listings.get(id.kind) else { return Concern::Some(Vec::new()) };
        if let Some(kind) = listing.of_children {
            return Concern::Some(self.unfile(id, kind).into_iter().collect());
        }
        if *id.kind == KUBE_CLUSTERS {
            self.memories.remove(&id.uid);
            if self.uids.get(&name_of(id)) == Some(&id.uid) {
                self.uids.remove(&name_of(id));
            }
            return Concern::Some(Vec::new());
        }
        if self.class_uids.get(&(id.kind, id.name.clone())) == Some(&id.uid) {
            self.class_uids.remove(&(id.kind, id.name.clone()));
            let classes = Arc::make_mut(&mut self.classes);
            if *id.kind == PRIORITY_CLASSES {
                classes.priorities.remove(id.name.as_str());
            } else {
                classes.overheads.remove(id.name.as_str());
            }
        }
        Concern::All
    }

    fn unfile(&mut self, id: &ObjectRef, kind: Kind) -> Option<ClusterName> {
        let (cluster, key) = (self.filed_under.remove(&id.uid)?, (kind, id.name.to_string()));
        let children = self.children.get_mut(&cluster)?;
        children.get(&key).filter(|child| child.uid == id.uid.as_str())?;
        children.remove(&key);
        if children.is_empty() {
            self.children.remove(&cluster);
        }
        self.tell_memory(&cluster, &key, None);
        Some(cluster)
    }

    fn tell_memory(&mut self, cluster: &ClusterName, key: &Key, child: Option<&Arc<Child>>) {
        if let Some(memory) = self.uids.get(cluster).and_then(|uid| self.memories.get_mut(uid)) {
            memory.saw(key, child);
        }
    }
}
