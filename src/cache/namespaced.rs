//! Namespaces, and the Services and controllers inside them.

use std::slice::from_ref;
use std::sync::Arc;

use foldhash::HashMap;

use super::selector_index::SelectorIndex;
use crate::model::{Kind, Labels, Namespace, ObjectId, Pod, Selector, Symbol, Workload};

#[derive(Debug)]
pub(super) struct Namespaces {
    pub by_name: HashMap<Symbol, Arc<Namespace>>,
    no_labels: Labels,
}

impl Default for Namespaces {
    fn default() -> Self {
        Self { by_name: HashMap::default(), no_labels: Labels::new(Vec::new()) }
    }
}

impl Namespaces {
    pub(super) fn labels(&self, namespace: &Symbol) -> &Labels {
        self.by_name.get(namespace).map_or(&self.no_labels, |namespace| &namespace.labels)
    }
}

#[derive(Debug, Default)]
pub(super) struct Workloads {
    pub by_name: HashMap<(Kind, Symbol, Symbol), Arc<Workload>>,
    services: SelectorIndex<Arc<Workload>>,
}

impl Workloads {
    /// Returns whether anything changed.
    pub(super) fn apply(&mut self, new: Arc<Workload>) -> bool {
        let key = (new.kind, new.namespace.clone(), new.name.clone());
        let old = self.by_name.insert(key, Arc::clone(&new));
        old.iter().for_each(|old| self.unindex(old));
        let changed = old.is_none_or(|old| old != new);
        if new.kind == Kind::Service && !new.selector.is_empty() {
            self.services.insert(Some(from_ref(&new.namespace)), &new.selector, Arc::clone(&new));
        }
        changed
    }

    /// Returns whether the workload was there.
    pub(super) fn remove(&mut self, id: &ObjectId) -> bool {
        let key = (id.kind, id.namespace.clone(), id.name.clone());
        let known = self.by_name.get(&key).is_some_and(|workload| workload.uid == id.uid);
        if known && let Some(old) = self.by_name.remove(&key) {
            self.unindex(&old);
        }
        known
    }

    fn unindex(&mut self, workload: &Arc<Workload>) {
        self.services.remove(Some(from_ref(&workload.namespace)), &workload.selector, |other| {
            Arc::ptr_eq(other, workload)
        });
    }

    pub(super) fn named_as_owner_by(&self, pod: &Pod) -> Option<&Arc<Workload>> {
        let owner = pod.owner.as_ref()?;
        self.by_name.get(&(owner.kind, pod.namespace.clone(), owner.name.clone()))
    }

    pub(super) fn selector_for(&self, pod: &Pod) -> Selector {
        let services = self.services.candidates(pod);
        let services = services.filter(|service| service.selector.matches(&pod.labels));
        let owner = self.named_as_owner_by(pod);
        let of_owner = owner.map_or(&[][..], |owner| owner.selector.requirements());
        // A ReplicationController's value for a key replaces a Service's; other owners only add to it.
        let replaces = owner.is_some_and(|owner| owner.kind == Kind::ReplicationController);
        let of_services = services.flat_map(|service| service.selector.requirements());
        let kept =
            of_services.filter(|theirs| !(replaces && of_owner.iter().any(|own| own.key == theirs.key)));
        kept.chain(of_owner).cloned().collect()
    }
}
