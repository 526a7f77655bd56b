//! Starting jobs and taking in their results. Each IP has at most one job at a time.

use std::collections::BTreeSet;
use std::future::Future;
use std::sync::Arc;

use super::agenda::Lane;
use super::book::Slot;
use super::ledger::Ipam;
use super::ranges::Ip;
use super::remote::{Fault, Remote};
use super::resource::{RECORDS, Record};
use super::workloads::{Catalog, Scalability};
use crate::framework::{Effects, Job, Letter};
use crate::model::{Moment, ObjectRef, Symbol, Uid};

#[derive(Default)]
pub(super) struct Discovery {
    catalog: Option<Catalog>,
    is_wanted: bool,
    is_running: bool,
    pub awaited_by: BTreeSet<Ip>,
}

impl Discovery {
    pub(super) fn is_due(&self) -> bool {
        self.is_wanted && !self.is_running
    }
}

impl Ipam {
    /// Has the IP looked at. While the gate is shut there is no need, as a resync follows its opening.
    pub(super) fn review(&mut self, ip: Ip) {
        if self.is_open() && self.has_led {
            let claim = self.book.slot(ip).and_then(|slot| slot.claim.as_ref());
            self.agenda.add(claim.map_or(Lane::Upkeep, |claim| claim.lane()), ip);
        }
    }

    pub(super) fn resync_soon(&mut self) {
        self.resync_at = Moment::default();
    }

    pub(super) fn work(&mut self, out: &mut Effects) {
        let now = out.now;
        if self.resync_at <= now {
            self.resync(now);
        }
        if self.pools.is_due {
            self.fill_pools(now);
        }
        while let Some(ip) = self.agenda.next_retry(now) {
            self.review(ip);
        }
        while let Some(ip) = self.agenda.next() {
            out.jobs.extend(self.next_job(ip, now));
        }
        if self.discovery.is_due() {
            out.jobs.push(self.discovery_job());
        }
    }

    fn resync(&mut self, now: Moment) {
        self.resync_at = now + self.settings.resync_interval;
        self.discovery.catalog = None;
        self.has_news = true;
        self.pools.top_up_all();
        let slots = self.book.slots().map(|(ip, slot)| (ip, slot.is_ahead));
        for (ip, is_ahead) in slots.chain(self.orders.keys().map(|ip| (*ip, false))).collect::<Vec<_>>() {
            if is_ahead {
                self.unconfirmed.insert(ip);
            }
            self.review(ip);
        }
    }

    fn next_job(&mut self, ip: Ip, now: Moment) -> Option<Job> {
        let slot = self.book.slot(ip);
        let is_claimed = slot.is_some_and(|slot| slot.claim.is_some());
        if slot.is_some_and(|slot| slot.is_busy) {
            self.agenda.defer(ip);
            return None;
        }
        if !is_claimed && let Some(job) = self.order_job(ip, now) {
            return Some(job);
        }
        if self.agenda.is_resting(ip, now) {
            return None;
        }
        if is_claimed {
            return self.claim_job(ip, now);
        }
        self.report_conflicts(ip);
        let job = self.confirmation_job(ip).or_else(|| self.adoption_job(ip, now)).or_else(|| {
            let record = Arc::clone(self.book.slot(ip)?.managed()?);
            self.release_job(ip, record, now)
        });
        if job.is_none() {
            self.agenda.forgive(ip);
            if self.book.slot(ip).is_some_and(|slot| slot.is_leaving) {
                self.book.edit(ip, |slot| slot.is_leaving = false);
            }
        }
        job
    }

    /// A record that came and went while the watch was broken is never reported, so one that a resync
    /// finds known only from a reply is read again.
    fn confirmation_job(&mut self, ip: Ip) -> Option<Job> {
        self.unconfirmed.take(&ip)?;
        let Some(record) = self.book.slot(ip).filter(|slot| slot.is_ahead)?.record.clone() else {
            self.book.edit(ip, |slot| slot.is_ahead = false);
            return None;
        };
        let work = async move |remote: Remote| Ok(remote.read().await?);
        Some(self.job(ip, Lane::Upkeep, work, move |ipam, stored, out| {
            ipam.conclude(ip, Some(&record), stored, out.now)
        }))
    }

    /// Locks the IP while `work` runs. `then` gets its result on the scheduling thread, with the IP unlocked.
    pub(super) fn job<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        ip: Ip,
        lane: Lane,
        work: impl FnOnce(Remote) -> F + Send + 'static,
        then: impl FnOnce(&mut Self, T, &mut Effects) + Send + 'static,
    ) -> Job {
        self.book.edit(ip, |slot| slot.is_busy = true);
        self.agenda.started(lane);
        let provider = self.provider.clone();
        Job::new(move |io| async move {
            let result = work(Remote { io, ip, provider }).await;
            Letter::to(move |ipam: &mut Self, _, out| {
                ipam.book.edit(ip, Slot::unlock);
                let missed_a_turn = ipam.agenda.finished(lane, ip);
                then(ipam, result, out);
                ipam.has_news |= matches!(lane, Lane::Upkeep);
                if missed_a_turn {
                    ipam.review(ip);
                }
            })
        })
    }

    /// Notes what a reply says is stored in place of `basis`.
    pub(super) fn take_in(&mut self, ip: Ip, basis: Option<&Record>, stored: Option<Record>) {
        self.book.edit(ip, |slot| match (stored, basis) {
            (Some(record), _) => drop(slot.learn(record, false)),
            (None, Some(basis)) => slot.forget(&basis.stamp.uid, false),
            (None, None) => {}
        });
    }

    /// Ends a job whose result is what is now stored.
    pub(super) fn conclude(
        &mut self,
        ip: Ip,
        basis: Option<&Record>,
        outcome: Result<Option<Record>, Fault>,
        now: Moment,
    ) {
        match outcome {
            Ok(stored) => {
                self.take_in(ip, basis, stored);
                self.agenda.forgive(ip);
                self.review(ip);
            }
            Err(Fault::Changed(stored)) => {
                self.take_in(ip, basis, stored.map(|stored| *stored));
                self.agenda.failed(ip, format!("the record of {ip} has changed"), now);
            }
            Err(Fault::Failed(error)) => drop(self.job_failed(ip, error.to_string(), now)),
        }
    }

    /// Has the IP looked at again after a pause. Returns how many of its jobs have failed in a row.
    pub(super) fn job_failed(&mut self, ip: Ip, error: String, now: Moment) -> u32 {
        let failures = self.agenda.failed(ip, error.clone(), now);
        let record = self.book.slot(ip).and_then(|slot| slot.record.as_ref());
        match record.filter(|_| failures.is_power_of_two()) {
            Some(record) => {
                let (name, uid) = (Symbol::new(&ip.to_string()), Uid::new(&record.stamp.uid));
                let about = ObjectRef { kind: &RECORDS, namespace: Symbol::default(), name, uid };
                self.warn(about, "FloatingIPRetrying", format!("{error:.800}; the IP stays taken meanwhile"));
            }
            None => tracing::debug!(%ip, error, failures, "will try again"),
        }
        self.has_news |= failures == 1;
        failures
    }

    /// `None` until discovery, which this starts, has run.
    pub(super) fn scalability(&mut self, kind: &str, now: Moment) -> Option<Scalability<'_>> {
        let known = self.discovery.catalog.as_ref().and_then(|catalog| catalog.scalability(kind, now));
        self.discovery.is_wanted |= known.is_none();
        known
    }

    fn discovery_job(&mut self) -> Job {
        self.discovery.is_running = true;
        Job::new(move |io| async move {
            let catalog = Catalog::discover(&io).await;
            Letter::to(|ipam: &mut Self, _, out| {
                let done = Discovery { catalog: Some(catalog.finished_at(out.now)), ..Discovery::default() };
                std::mem::replace(&mut ipam.discovery, done)
                    .awaited_by
                    .into_iter()
                    .for_each(|ip| ipam.review(ip));
                ipam.has_news = true;
            })
        })
    }
}
