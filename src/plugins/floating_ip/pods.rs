//! What a pod asks for, and the pods that ask, whichever scheduler they name, as the watch last showed them.

use std::sync::Arc;

use foldhash::HashMap;

use super::book::Book;
use super::cni;
use super::key::{Key, PodName};
use super::ranges::{Ip, Range};
use super::resource::{Holder, Policy};
use crate::{Pod, Uid};

struct Known {
    pod: Arc<Pod>,
    /// The IPs among whose users it is.
    uses: Vec<Ip>,
    has_had_a_conflict: bool,
}

#[derive(Default)]
pub(super) struct Pods {
    by_uid: HashMap<Uid, Known>,
    by_name: HashMap<PodName, Uid>,
}

impl Pods {
    pub(super) fn get(&self, uid: &Uid) -> Option<&Arc<Pod>> {
        self.by_uid.get(uid).map(|known| &known.pod)
    }

    pub(super) fn named(&self, name: &PodName) -> Option<&Arc<Pod>> {
        self.get(self.by_name.get(name)?)
    }

    /// "No" is only a reason to ask the API server.
    pub(super) fn seems_alive(&self, holder: &Holder) -> bool {
        let pod = holder.key.pod_name().and_then(|name| self.named(&name));
        pod.is_some_and(|pod| !pod.is_finished() && holder.matches(&pod.uid))
    }

    /// Returns the IPs that may need attention as a result.
    pub(super) fn seen(&mut self, pod: &Arc<Pod>, book: &mut Book) -> Vec<Ip> {
        let known = Known { pod: Arc::clone(pod), uses: Vec::new(), has_had_a_conflict: false };
        let is_new = !self.by_uid.contains_key(&pod.uid);
        let known = self.by_uid.entry(pod.uid.clone()).or_insert(known);
        let before = std::mem::replace(&mut known.pod, Arc::clone(pod));
        let is_alike = before.phase == pod.phase
            && before.node_name == pod.node_name
            && before.annotations == pod.annotations;
        if is_alike && !is_new {
            return Vec::new();
        }
        let name = name_of(pod);
        let mut touched = [book.of_pod(&name), &known.uses].concat();
        if is_new {
            self.by_name.insert(name, pod.uid.clone());
        }
        // A pod that berth has just bound can still be reported without its node.
        if pod.is_finished() {
            self.set_uses(&pod.uid, Vec::new(), book);
        } else if pod.node_name.is_some() {
            let granted = cni::granted(args_of(pod));
            touched.extend(&granted);
            self.set_uses(&pod.uid, granted, book);
        }
        touched
    }

    /// Returns the IPs that may need attention as a result.
    pub(super) fn gone(&mut self, uid: &Uid, book: &mut Book) -> Vec<Ip> {
        let Some(known) = self.by_uid.get(uid) else { return Vec::new() };
        let name = name_of(&known.pod);
        let touched = [book.of_pod(&name), &known.uses].concat();
        self.set_uses(uid, Vec::new(), book);
        self.by_uid.remove(uid);
        if self.by_name.get(&name) == Some(uid) {
            self.by_name.remove(&name);
        }
        touched
    }

    pub(super) fn is_first_conflict(&mut self, uid: &Uid) -> bool {
        self.by_uid.get_mut(uid).is_some_and(|known| !std::mem::replace(&mut known.has_had_a_conflict, true))
    }

    pub(super) fn set_uses(&mut self, uid: &Uid, ips: Vec<Ip>, book: &mut Book) {
        let Some(known) = self.by_uid.get_mut(uid).filter(|known| known.uses != ips) else { return };
        for ip in std::mem::replace(&mut known.uses, ips) {
            book.edit(ip, |slot| slot.users.retain(|user| user != uid));
        }
        for ip in &known.uses {
            book.edit(*ip, |slot| slot.users.push(uid.clone()));
        }
    }
}

const RESOURCE: &str = "tke.cloud.tencent.com/eni-ip";
const POLICY_ANNOTATION: &str = "k8s.v1.cni.galaxy.io/release-policy";
const POOL_ANNOTATION: &str = "tke.cloud.tencent.com/eni-ip-pool";

pub(crate) fn takes_part(pod: &Pod) -> bool {
    pod.spec.container_requests.iter().any(|it| !it.is_init && it.resource.as_str() == RESOURCE)
}

pub(super) fn name_of(pod: &Pod) -> PodName {
    PodName { namespace: pod.namespace().into(), name: pod.name.clone() }
}

pub(super) fn args_of(pod: &Pod) -> &str {
    pod.annotation(cni::ANNOTATION).unwrap_or_default()
}

/// What the pod's records should say.
pub(super) fn holder_of(pod: &Pod) -> Result<Holder, String> {
    let pool = pod.annotation(POOL_ANNOTATION).unwrap_or_default();
    let policy = match pod.annotation(POLICY_ANNOTATION) {
        _ if !pool.is_empty() => Policy::Never,
        Some("never") => Policy::Never,
        Some("immutable") => Policy::Immutable,
        _ => Policy::WithPod,
    };
    let owner = pod.first_owner.as_deref();
    let has_several = owner.is_some_and(|owner| !owner.is_the_only_one);
    let owner = owner.map(|owner| (owner.kind.as_str(), owner.name.as_str()));
    Ok(Holder {
        key: Key::of_pod(&name_of(pod), owner, has_several, pool)?,
        policy,
        node: pod.node_name.as_ref().map(|node| node.as_str().into()),
        uid: Some(pod.uid.clone()),
    })
}

pub(super) struct Want {
    pub holder: Holder,
    /// One for each IP, or none for any one IP.
    pub lists: Vec<Vec<Range>>,
}

impl Want {
    pub(super) fn of(pod: &Pod) -> Result<Self, String> {
        Ok(Self { holder: holder_of(pod)?, lists: cni::requested(args_of(pod))? })
    }
}
