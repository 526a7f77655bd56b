//! An IP's way to a pod, and back if the pod is not bound after all.
//!
//! ```text
//! Planned ─▶ (Moving) ─▶ Writing ─▶ Written ─▶ (Assigning) ─▶ Ready ─▶ bound
//!    │           │          │          │            │           │
//!    └───────────┴──────────┴▶ Failed  └────────────┴───────────┴▶ withdrawn: undo
//! ```
//!
//! A planned claim exists only in memory, so the planner can make and drop it freely. The record names the
//! node before the provider hears of it, so a restart can always tell what to unassign. A call that
//! gets no answer is sent again, and the IP stays claimed until its outcome is known and undone.

use std::sync::Arc;
use std::time::Duration;

use super::book::{Claim, Stage};
use super::ipam::Ipam;
use super::pods;
use super::ranges::Ip;
use super::remote::{Fault, Remote, update_time};
use super::resource::{Holder, Record};
use super::work_queue::Lane;
use crate::{Effects, IoError, Moment, Phase, Pod, Task, Uid};

/// After this many calls without an answer the pod gives up its node. Its IP stays claimed.
const MOST_TRIES: u32 = 3;
/// A backstop: each task's outcome wakes the pod.
const PATIENCE: Duration = Duration::from_secs(30);

impl Ipam {
    fn claim(&self, ip: Ip) -> Option<&Claim> {
        self.book.slot(ip)?.claim.as_deref()
    }

    fn edit_claim(&mut self, ip: Ip, change: impl FnOnce(&mut Claim)) {
        self.book.edit(ip, |slot| slot.claim.as_deref_mut().map(change));
    }

    fn drop_claim(&mut self, ip: Ip) {
        self.book.edit(ip, |slot| slot.claim = None);
    }

    pub(super) fn plan_claim(&mut self, ip: Ip, holder: Holder, now: Moment) {
        self.book.edit(ip, |slot| {
            slot.claim = Some(Box::new(Claim {
                holder,
                earlier: slot.record.clone(),
                update_time: update_time(now, slot.record.as_deref()),
                stage: Stage::Planned,
                is_in_doubt: false,
                failure: None,
                is_withdrawn: false,
            }));
        });
    }

    fn enter(&mut self, ip: Ip, stage: Stage) {
        self.edit_claim(ip, |claim| claim.stage = stage);
        self.work_queue.forgive(ip);
    }

    pub(super) fn set_aside(&mut self, ip: Ip, holder: Holder, now: Moment) {
        self.plan_claim(ip, holder, now);
        self.enter(ip, Stage::Writing);
        self.review(ip);
    }

    /// The pod's next step. No IP is assigned until all of its records are written.
    pub(super) fn advance(&mut self, pod: &Uid, ips: &[Ip], now: Moment) -> Option<Task> {
        let claim_of = |ip: &Ip| self.claim(*ip).filter(|claim| claim.is_for(pod)).map(|claim| (*ip, claim));
        let Some(claims) = ips.iter().map(claim_of).collect::<Option<Vec<_>>>() else {
            return Some(Task::fail("the pod has lost its claim to an ip".to_owned()));
        };
        if let Some(failure) = claims.iter().find_map(|(_, claim)| claim.failure.clone()) {
            return Some(Task::fail(failure));
        }
        let is_unwritten =
            |claim: &Claim| matches!(claim.stage, Stage::Planned | Stage::Moving | Stage::Writing);
        let all_are = |stage: Stage| claims.iter().all(|(_, claim)| claim.stage == stage);
        match claims.iter().find(|(_, claim)| is_unwritten(claim)) {
            Some(&(ip, claim)) if claim.stage == Stage::Planned => {
                let stored_node = claim.earlier.as_ref().and_then(|earlier| earlier.holder.node.as_ref());
                if self.provider.is_none()
                    || stored_node.is_none_or(|node| Some(node) == claim.holder.node.as_ref())
                {
                    let claim = claim.clone();
                    self.enter(ip, Stage::Writing);
                    return Some(self.write_task(ip, claim).again());
                }
                self.enter(ip, Stage::Moving);
                self.review(ip);
            }
            None if all_are(Stage::Ready) => return None,
            None if all_are(Stage::Written) => ips.iter().for_each(|ip| {
                self.enter(*ip, Stage::Assigning);
                self.review(*ip);
            }),
            _ => {}
        }
        Some(Task::wait(now + PATIENCE))
    }

    pub(super) fn withdraw(&mut self, pod: &Uid, ip: Ip) {
        match self.claim(ip).filter(|claim| claim.is_for(pod)) {
            Some(claim) if claim.stage == Stage::Planned => self.drop_claim(ip),
            Some(_) => {
                self.edit_claim(ip, |claim| claim.is_withdrawn = true);
                self.review(ip);
            }
            None => {}
        }
    }

    pub(super) fn bound(&mut self, pod: &Uid, ips: &[Ip]) {
        self.pods.set_uses(pod, ips.to_vec(), &mut self.book);
        for &ip in ips {
            if self.claim(ip).is_some_and(|claim| claim.is_for(pod)) {
                self.drop_claim(ip);
                self.review(ip);
            }
        }
    }

    /// The next task for a claimed IP, if its claim is not waiting for the pod.
    pub(super) fn claim_task(&mut self, ip: Ip, now: Moment) -> Option<Task> {
        let claim = self.claim(ip)?.clone();
        match (&claim.stage, claim.is_withdrawn) {
            (Stage::Writing, _) => Some(self.write_task(ip, claim)),
            (Stage::Moving, false) => Some(self.move_task(ip, claim)),
            (Stage::Assigning, false) if claim.failure.is_none() => Some(self.assign_task(ip, claim)),
            (Stage::Written | Stage::Assigning | Stage::Ready, true) if !claim.is_inherited() => {
                Some(self.undo_task(ip, claim, now))
            }
            (_, true) => {
                self.end_claim(ip);
                None
            }
            (_, false) => None,
        }
    }

    fn end_claim(&mut self, ip: Ip) {
        self.drop_claim(ip);
        self.work_queue.forgive(ip);
        self.review(ip);
        self.has_news = true;
    }

    fn move_task(&mut self, ip: Ip, claim: Claim) -> Task {
        let lane = claim.lane();
        let work = async move |remote: Remote| {
            let pod = remote.live_pod(&claim.holder.key).await?;
            if !pod.is_some_and(|pod| claim.holder.matches(&pod.uid) && pod.node.is_none()) {
                return Err(IoError::new("the pod is no longer pending").into());
            }
            let Some(earlier) = &claim.earlier else { return Ok(()) };
            remote.vacate(earlier).await
        };
        self.task(ip, lane, work, move |ipam, outcome: Result<(), Fault>, out| {
            let is_withdrawn = ipam.claim(ip).is_none_or(|claim| claim.is_withdrawn);
            match outcome {
                Ok(()) if !is_withdrawn => ipam.enter(ip, Stage::Writing),
                Ok(()) => {}
                Err(fault) => ipam.claim_failed(ip, fault),
            }
            ipam.review(ip);
            ipam.tell_claimant(ip, out);
        })
    }

    fn write_task(&mut self, ip: Ip, claim: Claim) -> Task {
        let lane = claim.lane();
        let work = async move |remote: Remote| {
            let Claim { holder, earlier, update_time, is_in_doubt, .. } = claim;
            match remote.write(earlier.as_deref(), holder.clone(), update_time).await {
                Err(Fault::Changed(Some(stored)))
                    if is_in_doubt && stored.holder == holder && stored.updated == Some(update_time) =>
                {
                    Ok(*stored)
                }
                outcome => outcome,
            }
        };
        self.task(ip, lane, work, move |ipam, outcome, out| {
            let is_in_doubt = ipam.claim(ip).is_some_and(|claim| claim.is_in_doubt);
            match outcome {
                Ok(record) => {
                    ipam.book.edit(ip, |slot| slot.learn(record, false));
                    ipam.enter(ip, if ipam.provider.is_some() { Stage::Written } else { Stage::Ready });
                }
                // The first request may yet land, whatever a later one is told.
                Err(Fault::Failed(error)) if error.is_uncertain() || is_in_doubt => {
                    ipam.edit_claim(ip, |claim| claim.is_in_doubt = true);
                    ipam.try_again(ip, format!("cannot write the record of {ip}: {error}"), out);
                }
                Err(fault) => ipam.claim_failed(ip, fault),
            }
            ipam.tell_claimant(ip, out);
        })
    }

    fn assign_task(&mut self, ip: Ip, claim: Claim) -> Task {
        let lane = claim.lane();
        let work = async move |remote: Remote| remote.assign(claim.holder.node.as_deref()).await;
        self.task(ip, lane, work, move |ipam, outcome, out| {
            match outcome {
                Ok(()) => ipam.enter(ip, Stage::Ready),
                Err(error) if error.is_uncertain() => ipam.try_again(ip, error.to_string(), out),
                Err(error) => ipam.edit_claim(ip, |claim| claim.failure = Some(error.to_string())),
            }
            ipam.tell_claimant(ip, out);
        })
    }

    fn try_again(&mut self, ip: Ip, message: String, out: &Effects) {
        if self.task_failed(ip, message.clone(), out.now) >= MOST_TRIES {
            self.edit_claim(ip, |claim| claim.failure = Some(message));
        }
    }

    fn claim_failed(&mut self, ip: Ip, fault: Fault) {
        let failure = match fault {
            Fault::Failed(error) => format!("cannot take ip {ip}: {error}"),
            Fault::Changed(stored) => {
                let earlier = self.claim(ip).and_then(|claim| claim.earlier.clone());
                self.take_in(ip, earlier.as_deref(), stored.map(|stored| *stored));
                format!("cannot take ip {ip}: its record has changed")
            }
        };
        self.enter(ip, Stage::Failed);
        self.edit_claim(ip, |claim| claim.failure = Some(failure));
    }

    fn tell_claimant(&mut self, ip: Ip, out: &mut Effects) {
        let Some(claim) = self.claim(ip) else { return };
        match &claim.holder.uid {
            Some(_) if claim.is_withdrawn => self.review(ip),
            Some(pod) => out.activate.push(pod.clone()),
            None if claim.stage == Stage::Writing => {}
            None => {
                let failure = claim.failure.clone().filter(|_| claim.stage == Stage::Failed);
                let pool = claim.holder.key.pool.clone();
                self.end_claim(ip);
                self.one_set_aside(&pool, ip, failure);
            }
        }
    }

    fn undo_task(&mut self, ip: Ip, claim: Claim, now: Moment) -> Task {
        let basis = self.book.slot(ip).and_then(|slot| slot.record.clone());
        self.task(
            ip,
            Lane::Upkeep,
            move |remote| undo(remote, claim, now),
            move |ipam, outcome, out| {
                let is_undone = outcome.is_ok();
                ipam.conclude(ip, basis.as_deref(), outcome, out.now);
                if is_undone {
                    ipam.end_claim(ip);
                }
            },
        )
    }
}

/// Puts the IP back as it was, unless the pod got it after all. Returns what is stored.
async fn undo(remote: Remote, claim: Claim, now: Moment) -> Result<Option<Record>, Fault> {
    let Claim { holder, earlier, stage, .. } = claim;
    let pod = remote.live_pod(&holder.key).await?.filter(|pod| holder.matches(&pod.uid));
    let stored = remote.read().await?;
    // A pod that is gone may have been bound first, and then its release policy decides.
    let may_have_had_it = pod.map_or(stage == Stage::Ready && stored.is_some(), |pod| pod.has_the_ip);
    let is_anothers = |record: &Record| record.holder.uid.is_some() && record.holder.uid != holder.uid;
    if may_have_had_it || stored.as_ref().is_some_and(is_anothers) {
        return Ok(stored);
    }
    if stage != Stage::Written || earlier.as_ref().is_some_and(|earlier| earlier.holder.node == holder.node) {
        remote.unassign(holder.node.as_deref()).await?;
    }
    match stored {
        Some(ours) if ours.holder == holder && !ours.is_off_limits => {
            remote.replace(&ours, earlier.map(|earlier| earlier.holder.without_pod()), now).await
        }
        stored => Ok(stored),
    }
}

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
        bound.filter_map(|pod| Some((pod, pods::holder_of(pod).ok()?)))
    }

    /// A task for an IP in use whose record is missing, or has its pod's key but is otherwise out of date.
    pub(super) fn adoption_task(&mut self, ip: Ip, now: Moment) -> Option<Task> {
        let stored = self.book.slot(ip)?.record.clone();
        let (_, due) = self.users_of(ip).find(|(pod, due)| match &stored {
            None => pod.phase == Phase::Running && self.book.layout().entry_id_of(ip).is_some(),
            Some(record) => {
                !record.is_off_limits && record.holder.key == due.key && !agrees(&record.holder, due)
            }
        })?;
        let basis = stored.clone();
        let work = move |remote| adopt(remote, basis, due, now);
        Some(self.task(ip, Lane::Upkeep, work, move |ipam, outcome, out| match outcome.transpose() {
            Some(outcome) => ipam.conclude(ip, stored.as_deref(), outcome.map(Some), out.now),
            None => ipam.work_queue.forgive(ip),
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
                let note = format!(
                    "conflict ip {ip} found for both {key} and {:.400}",
                    stored.holder.key.to_string()
                );
                self.warn(pod.reference(), "FloatingIPConflict", note);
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
