//! Starting tasks and taking in their results. Each IP has at most one task at a time.

use std::sync::Arc;

use super::book::Slot;
use super::ipam::{Discovery, Ipam};
use super::key::{Key, check_pool_name};
use super::ranges::Ip;
use super::remote::{Fault, Remote};
use super::resource::{Holder, Policy, RECORDS, Record};
use super::work_queue::Lane;
use super::workloads::{Catalog, Scalability};
use crate::{Effects, Moment, ObjectRef, Outcome, Symbol, Task, Uid};

impl Ipam {
    /// Has the IP looked at. While the gate is shut there is no need, as a resync follows its opening.
    pub(super) fn review(&mut self, ip: Ip) {
        if self.is_open() && self.has_led {
            let claim = self.book.slot(ip).and_then(|slot| slot.claim.as_ref());
            self.work_queue.add(claim.map_or(Lane::Upkeep, |claim| claim.lane()), ip);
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
        while let Some(ip) = self.work_queue.next_retry(now) {
            self.review(ip);
        }
        while let Some(ip) = self.work_queue.next() {
            out.tasks.extend(self.next_task(ip, now));
        }
        if self.discovery.is_due() {
            out.tasks.push(self.discovery_task());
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

    fn next_task(&mut self, ip: Ip, now: Moment) -> Option<Task> {
        let slot = self.book.slot(ip);
        let is_claimed = slot.is_some_and(|slot| slot.claim.is_some());
        if slot.is_some_and(|slot| slot.is_busy) {
            self.work_queue.defer(ip);
            return None;
        }
        if !is_claimed && let Some(task) = self.order_task(ip, now) {
            return Some(task);
        }
        if self.work_queue.is_resting(ip, now) {
            return None;
        }
        if is_claimed {
            return self.claim_task(ip, now);
        }
        self.report_conflicts(ip);
        let task = self.confirmation_task(ip).or_else(|| self.adoption_task(ip, now)).or_else(|| {
            let record = Arc::clone(self.book.slot(ip)?.managed()?);
            self.release_task(ip, record, now)
        });
        if task.is_none() {
            self.work_queue.forgive(ip);
            if self.book.slot(ip).is_some_and(|slot| slot.is_leaving) {
                self.book.edit(ip, |slot| slot.is_leaving = false);
            }
        }
        task
    }

    /// A record that came and went while the watch was broken is never reported, so one that a resync
    /// finds known only from a reply is read again.
    fn confirmation_task(&mut self, ip: Ip) -> Option<Task> {
        self.unconfirmed.take(&ip)?;
        let Some(record) = self.book.slot(ip).filter(|slot| slot.is_ahead)?.record.clone() else {
            self.book.edit(ip, |slot| slot.is_ahead = false);
            return None;
        };
        let work = async move |remote: Remote| Ok(remote.read().await?);
        Some(self.task(ip, Lane::Upkeep, work, move |ipam, stored, out| {
            ipam.conclude(ip, Some(&record), stored, out.now)
        }))
    }

    /// Locks the IP while `work` runs. `then` gets its result on the scheduling thread, with the IP unlocked.
    pub(super) fn task<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        ip: Ip,
        lane: Lane,
        work: impl FnOnce(Remote) -> F + Send + 'static,
        then: impl FnOnce(&mut Self, T, &mut Effects) + Send + 'static,
    ) -> Task {
        self.book.edit(ip, |slot| slot.is_busy = true);
        self.work_queue.started(lane);
        let provider = self.provider.clone();
        Task::with_outcome(move |io| async move {
            let result = work(Remote { io, ip, provider }).await;
            Outcome::update(move |ipam: &mut Self, out| {
                ipam.book.edit(ip, Slot::unlock);
                let missed_a_turn = ipam.work_queue.finished(lane, ip);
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

    /// Ends a task whose result is what is now stored.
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
                self.work_queue.forgive(ip);
                self.review(ip);
            }
            Err(Fault::Changed(stored)) => {
                self.take_in(ip, basis, stored.map(|stored| *stored));
                self.work_queue.failed(ip, format!("the record of {ip} has changed"), now);
            }
            Err(Fault::Failed(error)) => drop(self.task_failed(ip, error.to_string(), now)),
        }
    }

    /// Has the IP looked at again after a pause. Returns how many of its tasks have failed in a row.
    pub(super) fn task_failed(&mut self, ip: Ip, error: String, now: Moment) -> u32 {
        let failures = self.work_queue.failed(ip, error.clone(), now);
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

    fn discovery_task(&mut self) -> Task {
        self.discovery.is_running = true;
        Task::with_outcome(move |io| async move {
            let catalog = Catalog::discover(&io).await;
            Outcome::update(|ipam: &mut Self, out| {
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

/// A large pool is filled in batches, so that it takes memory only as fast as records are written.
const BATCH: usize = 64;

impl Ipam {
    pub(super) fn fill_pools(&mut self, now: Moment) {
        self.pools.is_due = false;
        let mut fills = std::mem::take(&mut self.pools.fills);
        fills.retain(|name, fill| {
            let holder = Holder { key: Key::of_pool(name), policy: Policy::Never, ..Holder::default() };
            let records =
                |ipam: &Self| ipam.book.census(&holder.key).in_use + ipam.book.census(&holder.key).spare;
            fill.failure = fill.failure.take().or(check_pool_name(name).err());
            while fill.failure.is_none()
                && fill.under_way < BATCH
                && records(self) < fill.size
                && let Some(ip) = self.book.any_free()
            {
                self.set_aside(ip, holder.clone(), now);
                fill.under_way += 1;
            }
            if fill.under_way == 0 {
                let filled = fill.failure.take().map_or(Ok(records(self)), Err);
                if let Err(error) = &filled {
                    tracing::warn!(pool = name.as_str(), error, "cannot pre-allocate IPs");
                }
                fill.waiting.drain(..).for_each(|waiting| drop(waiting.send(filled.clone())));
            }
            fill.under_way > 0
        });
        self.pools.fills = fills;
    }

    /// A failure ends the fill until the next resync, unless it was only that someone else had the IP.
    pub(super) fn one_set_aside(&mut self, pool: &str, ip: Ip, failure: Option<String>) {
        let is_taken = self.book.slot(ip).is_some_and(|slot| slot.record.is_some());
        if let Some(fill) = self.pools.fills.get_mut(pool) {
            fill.under_way = fill.under_way.saturating_sub(1);
            fill.failure = fill.failure.take().or(failure.filter(|_| !is_taken));
            self.pools.is_due = true;
        }
    }
}
