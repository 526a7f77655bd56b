//! Storing an attempt's allocations before the Binding, and tidying up after one that failed.
//!
//! Each write names the version that it is for, and the next step is decided from what the watch then shows.
//! So the same steps pick up where a crashed process stopped.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::{Value, json};

use super::cache::{Devices, Release};
use super::claim::{Allocation, Claim, Consumer, FINALIZER, MOST_CONSUMERS};
use super::extended::ExtendedClaim;
use super::wire::CLAIMS;
use crate::storage::{Patch, Writer, Writes};
use crate::{
    Attempt, CustomObject, Effects, FieldError, Hooks, Moment, Node, PluginCache, Pod, Request, Setup,
    Snapshot, Symbol, Task, Tick, Uid, WatchAttempts,
};

const BEFORE_TRYING_AGAIN: Duration = Duration::from_secs(5);

/// A claim of a reserved pod, with the devices that the pod's node was chosen for.
pub(super) struct Held {
    pub uid: Uid,
    pub name: Symbol,
    pub allocation: Rc<Allocation>,
}

/// An attempt's claim for extended resources.
pub(super) struct Creation {
    pub claim: ExtendedClaim,
    /// Set once the request has gone out, and filled with the UID in the reply.
    pub created: Option<Arc<OnceLock<Uid>>>,
}

pub(super) enum Progress {
    Done,
    Writing(Task),
    /// For the watch to show a write.
    Unconfirmed,
    /// For a device's binding conditions.
    WaitingUntil(Moment),
}

impl PluginCache for Devices {
    fn new(setup: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self { listings: setup.listings(), ..Self::default() })
    }

    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.watch_objects().watch_pods().watch_attempts().follow_snapshot().supply().tick().report()
    }
}

fn patch(claim: &Claim, fields: Value) -> Patch {
    let subresource = if fields["status"].is_null() { "" } else { "/status" };
    Patch::new(claim.id.path() + subresource, &claim.id.uid, &claim.version, fields)
}

impl Devices {
    /// Why an allocation that no bound pod has is of no use. Another scheduler may have picked the same device.
    pub(super) fn conflict(&self, claim: &Claim, allocation: &Allocation) -> Option<String> {
        let device = self.inventory.pools.overcommitted(allocation)?;
        let is_bound = |pod: &Uid| self.claims.pods.get(pod).is_none_or(|(pod, _)| pod.node_name.is_some());
        let is_in_use = claim.reserved_for.iter().any(|it| it.pod().is_none_or(is_bound));
        (!is_in_use).then(|| format!("device {device} was given to another claim too"))
    }

    /// Takes one claim a step towards being allocated and reserved for the pod.
    pub(super) fn advance(
        &mut self,
        held: &Held,
        (pod, node): (&Pod, &Node),
        now: Moment,
        timeout: Duration,
    ) -> Result<Progress, String> {
        let claim = self
            .claims
            .get(&held.uid)
            .filter(|it| !it.terminating || it.is_reserved_for(&pod.uid))
            .ok_or("it was deleted")?;
        if self.writes.is_pending(&held.uid) {
            return Ok(Progress::Unconfirmed);
        }
        let allocation = self.claims.allocation(&held.uid).ok_or("it was deallocated")?;
        if allocation.results != held.allocation.results || !allocation.reach.covers(node) {
            return Err("something else has allocated it".to_owned());
        }
        self.conflict(claim, allocation).map_or(Ok(()), Err)?;
        let fields = match self.claims.promises.get(&held.uid) {
            None if claim.is_reserved_for(&pod.uid) => {
                return Ok(claim.awaited_until(now, timeout)?.map_or(Progress::Done, Progress::WaitingUntil));
            }
            None => json!({"status": {"reservedFor": self.consumers_with(pod, claim)?}}),
            Some(promise) if claim.has_finalizer() => {
                json!({"status": {"allocation": promise.json, "reservedFor": self.consumers_with(pod, claim)?}})
            }
            Some(_) => {
                json!({"metadata": {"finalizers": ([&claim.finalizers[..], &[Symbol::new(FINALIZER)]].concat())}})
            }
        };
        Ok(Progress::Writing(self.writes.send::<Self>(patch(claim, fields))))
    }

    /// One write serves all the pods that wait for it.
    fn consumers_with(&self, pod: &Pod, claim: &Claim) -> Result<Vec<Consumer>, String> {
        if claim.reserved_for.len() >= MOST_CONSUMERS {
            return Err(format!("it is reserved for {MOST_CONSUMERS} pods already"));
        }
        let others = self
            .claims
            .pods_of(claim)
            .filter(|it| **it != pod.uid && self.binding.contains(it) && !claim.is_reserved_for(it));
        let pods = [pod].into_iter().chain(others.filter_map(|other| Some(&*self.claims.pods.get(other)?.0)));
        Ok(claim.reserved_for.iter().cloned().chain(pods.map(Consumer::of)).take(MOST_CONSUMERS).collect())
    }

    /// Creates the claim, and hands it the devices that were promised to the pod.
    pub(super) fn create(&mut self, creation: &mut Creation, held: &mut Held, pod: &Pod) -> Progress {
        let Some(created) = &creation.created else {
            let request =
                Request::create(CLAIMS.collection(&pod.namespace), creation.claim.object(pod).to_string());
            let created = Arc::clone(creation.created.insert(Arc::default()));
            return Progress::Writing(Task::new(|io| async move {
                let reply = String::from_utf8_lossy(&io.send(request).await?).into();
                created.get_or_init(|| CustomObject::from_json(&CLAIMS, reply).id.uid);
                Ok(())
            }));
        };
        if held.uid == pod.uid {
            let Some(claim) = created.get().and_then(|uid| self.claims.get(uid)) else {
                return Progress::Unconfirmed;
            };
            (held.uid, held.name) = (claim.id.uid.clone(), claim.id.name.clone());
            let promise =
                self.claims.promises.remove(&pod.uid).filter(|_| self.claims.allocation(&held.uid).is_none());
            self.claims.promises.extend(promise.map(|promise| (held.uid.clone(), promise)));
            [&pod.uid, &held.uid]
                .into_iter()
                .for_each(|uid| _ = self.claims.recount(uid, &mut self.inventory.pools));
        }
        Progress::Done
    }

    /// Has the pod's status name that claim.
    pub(super) fn announce(&mut self, creation: &Creation, held: &Held, pod: &Pod) -> Progress {
        // The cycle hears of a new version only after the cache does.
        let pod = self.claims.pods.get(&pod.uid).map_or(pod, |(latest, _)| latest);
        if self.writes.is_pending(&pod.uid) {
            Progress::Unconfirmed
        } else if pod.claim_statuses.extended() == Some(&held.name) {
            Progress::Done
        } else {
            let fields = json!({"status": creation.claim.pod_status(&held.name)});
            Progress::Writing(self.writes.send::<Self>(Patch::new(
                pod.path() + "/status",
                &pod.uid,
                &pod.resource_version,
                fields,
            )))
        }
    }

    /// The claim's consumers and allocation once the release is done. `None` if it is.
    fn after_release(&self, claim: &Claim) -> Option<(Vec<Consumer>, bool)> {
        if self.is_left_over(claim) {
            return claim.allocation.is_some().then(|| (Vec::new(), false));
        }
        let Release { pods, deallocates } = self.releases.get(&claim.id.uid)?;
        // A pod may have found a node since.
        let leaves = |pod: &Uid| pods.contains(pod) && !self.claims.is_placed(pod);
        let staying: Vec<_> =
            claim.reserved_for.iter().filter(|it| !it.pod().is_some_and(leaves)).cloned().collect();
        let loses_devices =
            *deallocates && claim.allocation.is_some() && self.claims.is_only_for(claim, leaves);
        (loses_devices || staying.len() < claim.reserved_for.len()).then_some((staying, !loses_devices))
    }

    fn tidy(&mut self, claim: &Claim, out: &mut Effects) {
        let uid = &claim.id.uid;
        let fields = match self.after_release(claim) {
            Some((reserved_for, keeps_devices)) if out.is_simulated => {
                let mut released = claim.clone();
                released.reserved_for = reserved_for;
                released.allocation.take_if(|_| !keeps_devices);
                return self.set_claim(uid, Some(Rc::new(released)), out);
            }
            Some((reserved_for, true)) => json!({"status": {"reservedFor": reserved_for}}),
            Some((_, false)) => json!({"status": {"reservedFor": null, "allocation": null, "devices": null}}),
            None if !self.is_left_over(claim) || out.is_simulated => return drop(self.releases.remove(uid)),
            None if claim.has_finalizer() => {
                json!({"metadata": {"finalizers": claim.finalizers.iter().filter(|it| it.as_str() != FINALIZER).collect::<Vec<_>>()}})
            }
            None if claim.terminating => return,
            None => {
                let preconditions = json!({"preconditions": {"uid": uid, "resourceVersion": claim.version}});
                out.tasks.push(Task::send(Request::delete(claim.id.path(), preconditions.to_string())));
                self.to_tidy.insert(uid.clone(), out.now + BEFORE_TRYING_AGAIN);
                return;
            }
        };
        self.writes.send_later(patch(claim, fields), out.now);
    }
}

impl Tick for Devices {
    fn next_timer(&self) -> Option<Moment> {
        let tidying = self.to_tidy.values().copied().min().filter(|_| self.listings.is_listed(&CLAIMS));
        tidying.into_iter().chain(self.writes.next_timer()).min()
    }

    fn tick(&mut self, _: &Snapshot, out: &mut Effects) {
        let due: Vec<_> = self
            .to_tidy
            .extract_if(.., |_, due| *due <= out.now && self.listings.is_listed(&CLAIMS))
            .collect();
        for (uid, _) in due {
            // The end of a pending write brings the claim back here.
            if let Some(claim) = self.claims.get(&uid).filter(|_| !self.writes.is_pending(&uid)).cloned() {
                self.tidy(&claim, out);
            }
        }
        self.writes.tick::<Self>(out);
    }
}

impl Writer for Devices {
    fn writes(&mut self) -> &mut Writes {
        &mut self.writes
    }

    fn refused(&mut self, object: &Uid, out: &mut Effects) {
        let claim = self.claims.get(object).cloned();
        self.review(object, claim.as_deref(), out);
        self.to_tidy.entry(object.clone()).and_modify(|due| *due = out.now + BEFORE_TRYING_AGAIN);
        out.activate.extend(claim.is_none().then(|| object.clone()));
    }
}

impl WatchAttempts for Devices {
    /// A crash can leave a pending pod with devices. If it cannot start, it must not keep them from others.
    fn attempted(&mut self, pod: &Arc<Pod>, attempt: Attempt, out: &mut Effects) {
        if attempt != Attempt::Paused
            && !pod.spec.resource_claims.is_empty()
            && !self.claims.is_placed(&pod.uid)
        {
            let may_have_devices =
                |claim: &&Rc<Claim>| claim.has_finalizer() && self.claims.allocation(&claim.id.uid).is_some();
            let claims: Vec<_> = self
                .claims
                .claims_of(pod)
                .iter()
                .filter(may_have_devices)
                .map(|it| it.id.uid.clone())
                .collect();
            claims.iter().for_each(|claim| self.release(claim, &pod.uid, true, out.now));
        }
    }
}
