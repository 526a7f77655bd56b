//! Making a record agree with the pod that runs with its IP.

use std::sync::Arc;

use super::agenda::Lane;
use super::ledger::Ipam;
use super::ranges::Ip;
use super::remote::{Fault, Remote, update_time};
use super::resource::{Holder, Record};
use super::want;
use crate::framework::Job;
use crate::model::{Kind, Moment, ObjectRef, Phase, Pod, Symbol};

/// Older records lack a UID or a node, and are left as they are.
fn agrees(stored: &Holder, due: &Holder) -> bool {
    let node_agrees = stored.node.is_none() || stored.node == due.node;
    node_agrees && stored.policy == due.policy && (stored.uid.is_none() || stored.uid == due.uid)
}

impl Ipam {
    /// The bound pods that use the IP, each with what its record should say.
    fn users_of(&self, ip: Ip) -> impl Iterator<Item = (&Arc<Pod>, Holder)> {
        let users = self.book.slot(ip).into_iter().flat_map(|slot| &slot.users);
        let bound = users.filter_map(|user| self.pods.get(user)).filter(|pod| pod.node_name.is_some());
        bound.filter_map(|pod| Some((pod, want::holder_of(pod).ok()?)))
    }

    /// A job for an IP in use whose record is missing, or has its pod's key but is otherwise out of date.
    pub(super) fn adoption_job(&mut self, ip: Ip, now: Moment) -> Option<Job> {
        let stored = self.book.slot(ip)?.record.clone();
        let (_, due) = self.users_of(ip).find(|(pod, due)| match &stored {
            None => pod.phase == Phase::Running && self.book.layout().entry_id_of(ip).is_some(),
            Some(record) => {
                !record.is_off_limits && record.holder.key == due.key && !agrees(&record.holder, due)
            }
        })?;
        let basis = stored.clone();
        let work = move |remote| adopt(remote, basis, due, now);
        Some(self.job(ip, Lane::Upkeep, work, move |ipam, outcome, out| match outcome.transpose() {
            Some(outcome) => ipam.conclude(ip, stored.as_deref(), outcome.map(Some), out.now),
            None => ipam.agenda.forgive(ip),
        }))
    }

    /// Reports, once, each pod that runs with an IP whose record is another's.
    pub(super) fn report_conflicts(&mut self, ip: Ip) {
        let Some(stored) = self.book.slot(ip).and_then(|slot| slot.record.clone()) else { return };
        let is_rival = |(pod, due): &(&Arc<Pod>, Holder)| {
            pod.phase == Phase::Running && due.key != stored.holder.key && due.uid != stored.holder.uid
        };
        let rivals: Vec<_> =
            self.users_of(ip).filter(is_rival).map(|(pod, due)| (Arc::clone(pod), due.key)).collect();
        for (pod, key) in rivals {
            if self.pods.is_first_conflict(&pod.uid) {
                let (namespace, name) = (pod.namespace.clone(), Symbol::new(pod.name()));
                let about = ObjectRef { kind: Kind::Pod.api(), namespace, name, uid: pod.uid.clone() };
                let note = format!(
                    "conflict ip {ip} found for both {key} and {:.400}",
                    stored.holder.key.to_string()
                );
                self.warn(about, "FloatingIPConflict", note);
            }
        }
    }
}

/// Returns the new record, or `None` if the pod is not as the watch showed it.
async fn adopt(
    remote: Remote,
    basis: Option<Arc<Record>>,
    due: Holder,
    now: Moment,
) -> Result<Option<Record>, Fault> {
    let pod = remote.live_pod(&due.key).await?;
    if !pod.is_some_and(|pod| due.matches(&pod.uid) && pod.has_the_ip) {
        return Ok(None);
    }
    // An earlier leader's Binding has landed after the IP was routed to another node.
    if let Some(moved) =
        basis.as_ref().filter(|basis| basis.holder.node.is_some() && basis.holder.node != due.node)
    {
        remote.vacate(moved).await?;
        remote.assign(due.node.as_deref()).await?;
    }
    remote.write(basis.as_deref(), due, update_time(now, basis.as_deref())).await.map(Some)
}
