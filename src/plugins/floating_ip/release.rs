//! What becomes of an IP when its pod ends.
//!
//! Watches only say where to look. The pod and its workload are read from the API server, the verdict
//! is reached on the scheduling thread, and the IP stays locked until that has been carried out.

use std::ops::Range;
use std::sync::Arc;

use super::agenda::Lane;
use super::key::{Key, NO_OWNER, STATEFUL_SET};
use super::ledger::Ipam;
use super::ranges::Ip;
use super::remote::Remote;
use super::resource::{Holder, Policy, Record};
use super::workloads::{self, DEPLOYMENTS, Scalability, Scalable};
use crate::framework::{Effects, Job};
use crate::io::IoError;
use crate::model::Moment;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    Free,
    Keep,
    /// Kept while the workload wants a pod with this ordinal.
    ByOrdinal(i64),
    /// Kept unless the Deployment has more IPs than replicas.
    ByCount,
}

impl Rule {
    fn of(Holder { key, policy, .. }: &Holder) -> Self {
        let policy = if key.pool.is_empty() { *policy } else { Policy::Never };
        match (policy, key.ordinal()) {
            (Policy::WithPod, _) => Self::Free,
            (Policy::Immutable, _) if key.is_of_deployment() => Self::ByCount,
            (Policy::Immutable, _) if key.kind == NO_OWNER => Self::Free,
            (Policy::Immutable, Some(ordinal)) => Self::ByOrdinal(ordinal),
            (_, None) if !key.is_of_deployment() && key.kind != STATEFUL_SET => Self::Free,
            _ => Self::Keep,
        }
    }
}

/// The holder of an IP that is kept: parked for any pod of a Deployment, or else held for a namesake.
fn at_rest(holder: &Holder) -> Holder {
    let parked = holder.key.parking().filter(|_| holder.key.is_of_deployment());
    Holder { key: parked.unwrap_or_else(|| holder.key.clone()), ..holder.without_pod() }
}

enum Finding {
    PodLives,
    /// With the ordinals that its workload wants, if they matter and could be read.
    PodEnded(Option<Range<i64>>),
}

impl Ipam {
    /// A job for a record that may have outlived its pod, or be a parked IP too many.
    pub(super) fn release_job(&mut self, ip: Ip, record: Arc<Record>, now: Moment) -> Option<Job> {
        let (holder, rule) = (&record.holder, Rule::of(&record.holder));
        let key = &holder.key;
        let is_suspect = if key.is_parked() {
            let replicas = self.deployment(key).replicas;
            rule == Rule::ByCount
                && self.listings.is_listed(&DEPLOYMENTS)
                && self.outnumbers(ip, key, replicas)
        } else {
            let is_settled = rule == Rule::Keep && *holder == at_rest(holder);
            !key.pod.is_empty() && !is_settled && !self.pods.seems_alive(holder)
        };
        if !is_suspect {
            return None;
        }
        let scalable: Option<Vec<Scalable>> = match rule {
            Rule::ByOrdinal(_) if key.kind != STATEFUL_SET => match self.scalability(&key.kind, now) {
                Some(Scalability::Through(scalable)) => Some(scalable.to_vec()),
                Some(Scalability::None) => Some(Vec::new()),
                Some(Scalability::Unknown(_)) => None,
                None => {
                    self.discovery.awaited_by.insert(ip);
                    return None;
                }
            },
            Rule::ByOrdinal(_) | Rule::ByCount => Some(Vec::new()),
            Rule::Free | Rule::Keep => None,
        };
        let holder = holder.clone();
        let work = move |remote| inquire(remote, holder, scalable);
        Some(self.job(ip, Lane::Upkeep, work, move |ipam, finding, out| match finding {
            Ok(Finding::PodEnded(ordinals)) => ipam.pass_verdict(ip, record, ordinals, out),
            Ok(Finding::PodLives) => ipam.agenda.forgive(ip),
            Err(error) => drop(ipam.job_failed(
                ip,
                format!("cannot tell whether the pod of {ip} lives: {error}"),
                out.now,
            )),
        }))
    }

    /// Whether the Deployment has more IPs than `replicas`, with this one and without those being freed.
    fn outnumbers(&self, ip: Ip, key: &Key, replicas: i64) -> bool {
        let census = self.book.census(&key.workload());
        let is_counted = (!key.is_parked() || self.book.counts_as_parked(ip))
            && self.book.slot(ip).is_some_and(|slot| !slot.is_leaving);
        census.in_use + census.parked - census.leaving + i64::from(!is_counted) > replicas
    }

    fn pass_verdict(&mut self, ip: Ip, record: Arc<Record>, ordinals: Option<Range<i64>>, out: &mut Effects) {
        if !self.is_open() || self.book.slot(ip).and_then(|slot| slot.record.as_ref()) != Some(&record) {
            return self.review(ip);
        }
        let is_freed = match (Rule::of(&record.holder), ordinals) {
            (Rule::Free, _) => true,
            (Rule::Keep, _) | (_, None) => false,
            (Rule::ByOrdinal(ordinal), Some(wanted)) => !wanted.contains(&ordinal),
            (Rule::ByCount, Some(wanted)) => self.outnumbers(ip, &record.holder.key, wanted.end),
        };
        self.book.edit(ip, |slot| slot.is_leaving = is_freed);
        let next = (!is_freed).then(|| at_rest(&record.holder));
        if next.as_ref() == Some(&record.holder) {
            return self.agenda.forgive(ip);
        }
        let (basis, is_shared, now) = (Arc::clone(&record), self.has_user_on_node(ip, &record), out.now);
        let work = async move |remote: Remote| {
            if !is_shared {
                remote.vacate(&basis).await?;
            }
            remote.replace(&basis, next, now).await
        };
        let job = self.job(ip, Lane::Upkeep, work, move |ipam, outcome, out| {
            ipam.conclude(ip, Some(&record), outcome, out.now);
        });
        out.jobs.push(job);
    }

    /// Whether some other pod runs with the IP on the record's node, and would lose it by an unassign.
    fn has_user_on_node(&self, ip: Ip, record: &Record) -> bool {
        let users = self.book.slot(ip).into_iter().flat_map(|slot| &slot.users);
        let others = users.filter(|user| record.holder.uid.as_ref() != Some(user));
        let mut nodes = others.filter_map(|user| self.pods.get(user)?.node_name.as_ref());
        nodes.any(|node| record.holder.node.as_deref() == Some(node.as_str()))
    }
}

/// The workload is read if there is a way to it, which for a built-in kind needs no `scalable`.
async fn inquire(
    remote: Remote,
    holder: Holder,
    scalable: Option<Vec<Scalable>>,
) -> Result<Finding, IoError> {
    let pod = remote.live_pod(&holder.key).await?;
    if pod.is_some_and(|pod| holder.matches(&pod.uid) || pod.has_the_ip) {
        return Ok(Finding::PodLives);
    }
    let Some(scalable) = scalable else { return Ok(Finding::PodEnded(None)) };
    let ordinals = workloads::ordinals(&remote.io, &holder.key, &scalable).await.inspect_err(|error| {
        let (ip, key, error) = (remote.ip, &holder.key, error.to_string());
        tracing::warn!(%ip, %key, error, "cannot read the replicas of a workload; its IP is kept");
    });
    Ok(Finding::PodEnded(ordinals.ok()))
}
