//! What berth has decided for a claim, until the watch shows it.
//!
//! A promise lasts while an attempt relies on it or its patch is pending. Pods that share a claim share
//! the promise.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::json;

use super::objects::SELECTED_NODE;
use super::{Claim, Patch, PersistentVolume, Storage};
use crate::framework::{Effects, Task};
use crate::model::{Change, Changes, Node, NodeTerm, ObjectRef, Symbol, Uid};

struct Promise {
    claim: ObjectRef,
    node: Symbol,
    /// An existing volume. With none, one is to be provisioned for the node.
    volume: Option<ObjectRef>,
    holders: BTreeSet<Uid>,
    /// The watch has shown it, so if it is missing now someone has taken it back.
    was_stored: bool,
}

impl Promise {
    fn target(&self) -> &ObjectRef {
        self.volume.as_ref().unwrap_or(&self.claim)
    }
}

#[derive(Default)]
pub(super) struct Promises {
    by_claim: HashMap<Uid, Promise>,
    claim_by_volume: HashMap<Uid, Uid>,
}

pub(crate) enum Progress {
    Bound,
    Waiting,
    Writing(Task),
}

impl Storage {
    fn serves(&self, volume: &PersistentVolume, node: &Node) -> bool {
        let matches = |term: &NodeTerm| !term.is_empty() && term.labels.matches(&node.labels);
        let translated = volume.translation.as_ref().filter(|it| self.is_migrated(it.plugin, node));
        translated
            .map(|it| &it.affinity)
            .or(volume.affinity.as_ref())
            .is_none_or(|terms| terms.iter().any(matches))
    }

    /// The node that a volume is being provisioned for, or is about to be.
    pub(crate) fn selected_node<'a>(&'a self, claim: &'a Claim) -> Option<&'a Symbol> {
        let promise = self.promises.by_claim.get(&claim.id.uid).filter(|promise| promise.volume.is_none());
        claim.selected_node.as_ref().or(promise.map(|promise| &promise.node))
    }

    /// The node that the claim may turn out to have been given already.
    pub fn node_in_doubt(&self, claim: &Claim) -> Option<&Symbol> {
        let promise = self.promises.by_claim.get(&claim.id.uid)?;
        self.writes.is_pending(&claim.id.uid).then_some(&promise.node)
    }

    pub(crate) fn promised_volume(&self, claim: &Claim) -> Option<&Arc<PersistentVolume>> {
        let promised = self.promises.by_claim.get(&claim.id.uid)?.volume.as_ref()?;
        self.volumes.get(&promised.name).filter(|volume| volume.id == *promised)
    }

    pub(super) fn is_promised(&self, volume: &PersistentVolume) -> bool {
        self.promises.claim_by_volume.contains_key(&volume.id.uid)
    }

    /// Joins the claim's promise if it has one. That one is what the filter went by.
    pub(crate) fn promise(
        &mut self,
        pod: &Uid,
        claim: &Claim,
        node: &Symbol,
        volume: Option<&PersistentVolume>,
    ) {
        let Promises { by_claim, claim_by_volume } = &mut self.promises;
        let promise = by_claim.entry(claim.id.uid.clone()).or_insert_with(|| {
            claim_by_volume.extend(volume.map(|volume| (volume.id.uid.clone(), claim.id.uid.clone())));
            Promise {
                claim: claim.id.clone(),
                node: node.clone(),
                volume: volume.map(|volume| volume.id.clone()),
                holders: BTreeSet::new(),
                was_stored: volume.map_or(claim.selected_node.is_some(), |volume| volume.claim_ref.is_some()),
            }
        });
        promise.holders.insert(pod.clone());
        volume.into_iter().for_each(|volume| self.review_freedom(&volume.id));
    }

    /// A promise of the volume has been made or dropped.
    fn review_freedom(&mut self, id: &ObjectRef) {
        if let Some(volume) = self.volumes.get(&id.name).filter(|it| it.id == *id && it.is_free()).cloned() {
            self.set_free(&volume, !self.is_promised(&volume));
        }
    }

    pub(crate) fn let_go(&mut self, pod: &Uid, claim: &Uid) {
        if self.promises.by_claim.get_mut(claim).is_some_and(|promise| promise.holders.remove(pod)) {
            self.drop_promise_if_idle(claim);
        }
    }

    fn drop_promise_if_idle(&mut self, claim: &Uid) -> Option<Promise> {
        let promise = self.promises.by_claim.get(claim)?;
        if !promise.holders.is_empty() || self.writes.is_pending(&promise.target().uid) {
            return None;
        }
        self.promises.claim_by_volume.remove(&promise.target().uid);
        let promise = self.promises.by_claim.remove(claim)?;
        promise.volume.iter().for_each(|volume| self.review_freedom(volume));
        Some(promise)
    }

    /// There is news of this claim or volume.
    pub(super) fn review_promise(&mut self, object: &Uid, out: &mut Effects) {
        let claim = self.promises.claim_by_volume.get(object).unwrap_or(object).clone();
        let Some(promise) = self.promises.by_claim.get_mut(&claim) else { return };
        let key = super::ClaimKey::of(&promise.claim);
        promise.was_stored |= match &promise.volume {
            Some(volume) => self.volumes.get(&volume.name).is_some_and(|it| it.is_for(&key, &claim)),
            None => self.claims.get(&key).is_some_and(|it| it.selected_node.as_ref() == Some(&promise.node)),
        };
        out.activate.extend(promise.holders.iter().cloned());
        if let Some(dropped) = self.drop_promise_if_idle(&claim) {
            let freed = dropped.volume.iter().chain([&dropped.claim]);
            out.changes.extend(freed.map(|object| Change::to(object, Changes::STORAGE)));
        }
    }

    /// Takes a promised claim one step towards being bound for a pod on `node`.
    pub(crate) fn advance(&mut self, id: &ObjectRef, node: &Node) -> Result<Progress, String> {
        let claim = self.claim(id).filter(|claim| !claim.terminating);
        let (claim, promise) = claim
            .zip(self.promises.by_claim.get(&id.uid))
            .ok_or_else(|| format!("persistentvolumeclaim {:?} was deleted", id.name))?;
        if let Some(name) = &claim.volume_name {
            return match self.volumes.get(name).filter(|_| claim.is_bound) {
                Some(volume) if self.serves(volume, node) => Ok(Progress::Bound),
                Some(_) => Err(format!("pv {name:?} node affinity doesn't match node {:?}", node.name)),
                None => Ok(Progress::Waiting),
            };
        }
        let patch = match &promise.volume {
            Some(volume) => self.claim_ref_patch(claim, volume, promise)?,
            None => selected_node_patch(claim, promise)?,
        };
        Ok(match patch.filter(|_| !self.writes.is_pending(&promise.target().uid)) {
            Some(patch) => Progress::Writing(self.writes.send::<Self>(patch)),
            None => Progress::Waiting,
        })
    }

    fn claim_ref_patch(
        &self,
        claim: &Claim,
        id: &ObjectRef,
        promise: &Promise,
    ) -> Result<Option<Patch>, String> {
        let volume = self.volumes.get(&id.name).filter(|volume| volume.id == *id);
        let volume = volume.ok_or_else(|| format!("persistentvolume {:?} was deleted", id.name))?;
        if volume.is_for(&claim.key(), &claim.id.uid) {
            return Ok(None);
        }
        if promise.was_stored || !volume.is_free() {
            return Err(format!("persistentvolume {:?} is no longer available", id.name));
        }
        let fields = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}},
            "spec": {"claimRef": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": claim.id.namespace.as_str(),
                "name": claim.id.name.as_str(),
                "uid": claim.id.uid.as_str(),
                "resourceVersion": claim.version.as_str(),
            }},
        });
        Ok(Some(Patch::new(id.path(), &id.uid, &volume.version, fields)))
    }
}

fn selected_node_patch(claim: &Claim, promise: &Promise) -> Result<Option<Patch>, String> {
    match &claim.selected_node {
        Some(node) if *node == promise.node => Ok(None),
        None if !promise.was_stored => {
            let fields = json!({"metadata": {"annotations": {SELECTED_NODE: promise.node.as_str()}}});
            Ok(Some(Patch::new(claim.id.path(), &claim.id.uid, &claim.version, fields)))
        }
        // A provisioner asks for another node by removing the annotation.
        _ => Err(format!("provisioning failed for PVC {:?}", claim.id.name)),
    }
}
