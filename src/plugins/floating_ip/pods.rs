//! The pods that take part, whichever scheduler they name, as the watch last showed them.

use std::sync::Arc;

use foldhash::HashMap;

use super::book::Book;
use super::key::PodName;
use super::ranges::Ip;
use super::resource::Holder;
use super::{cni, want};
use crate::model::{Pod, Uid};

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

    pub(super) fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.by_uid.keys()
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
        let name = want::name_of(pod);
        let mut touched = [book.of_pod(&name), &known.uses].concat();
        if is_new {
            self.by_name.insert(name, pod.uid.clone());
        }
        // A pod that berth has just bound can still be reported without its node.
        if pod.is_finished() {
            self.set_uses(&pod.uid, Vec::new(), book);
        } else if pod.node_name.is_some() {
            let granted = cni::granted(want::args_of(pod));
            touched.extend(&granted);
            self.set_uses(&pod.uid, granted, book);
        }
        touched
    }

    /// Returns the IPs that may need attention as a result.
    pub(super) fn gone(&mut self, uid: &Uid, book: &mut Book) -> Vec<Ip> {
        let Some(known) = self.by_uid.get(uid) else { return Vec::new() };
        let name = want::name_of(&known.pod);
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
