//! What becomes of an IP when its pod ends, or when an administrator asks for its release.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::ipam::{Ipam, Order};
use super::key::{Key, NO_OWNER, STATEFUL_SET};
use super::ranges::Ip;
use super::remote::{Fault, Remote};
use super::resource::{Holder, Policy, Record};
use super::work_queue::Lane;
use super::workloads;
use super::workloads::{DEPLOYMENTS, Scalability, Scalable};
use crate::{Effects, IoError, Moment, Task};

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

/// The holder of an IP that is kept: a spare for any pod of a Deployment, or else held for a namesake.
fn at_rest(holder: &Holder) -> Holder {
    let spare = holder.key.spares().filter(|_| holder.key.is_of_deployment());
    Holder { key: spare.unwrap_or_else(|| holder.key.clone()), ..holder.without_pod() }
}

enum Finding {
    PodLives,
    /// With the ordinals that its workload wants, if they matter and could be read.
    PodEnded(Option<Range<i64>>),
}

impl Ipam {
    /// A task for a record that may have outlived its pod, or be a spare IP too many.
    pub(super) fn release_task(&mut self, ip: Ip, record: Arc<Record>, now: Moment) -> Option<Task> {
        let (holder, rule) = (&record.holder, Rule::of(&record.holder));
        let key = &holder.key;
        let is_suspect = if key.is_spare() {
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
        Some(self.task(ip, Lane::Upkeep, work, move |ipam, finding, out| match finding {
            Ok(Finding::PodEnded(ordinals)) => ipam.pass_verdict(ip, record, ordinals, out),
            Ok(Finding::PodLives) => ipam.work_queue.forgive(ip),
            Err(error) => drop(ipam.task_failed(
                ip,
                format!("cannot tell whether the pod of {ip} lives: {error}"),
                out.now,
            )),
        }))
    }

    /// Whether the Deployment has more IPs than `replicas`, with this one and without those being freed.
    fn outnumbers(&self, ip: Ip, key: &Key, replicas: i64) -> bool {
        let census = self.book.census(&key.workload());
        let is_counted = (!key.is_spare() || self.book.counts_as_spare(ip))
            && self.book.slot(ip).is_some_and(|slot| !slot.is_leaving);
        census.in_use + census.spare - census.leaving + i64::from(!is_counted) > replicas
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
            return self.work_queue.forgive(ip);
        }
        let (basis, is_shared, now) = (Arc::clone(&record), self.has_user_on_node(ip, &record), out.now);
        let work = async move |remote: Remote| {
            if !is_shared {
                remote.vacate(&basis).await?;
            }
            remote.replace(&basis, next, now).await
        };
        let task = self.task(ip, Lane::Upkeep, work, move |ipam, outcome, out| {
            ipam.conclude(ip, Some(&record), outcome, out.now);
        });
        out.tasks.push(task);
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

impl Ipam {
    /// Frees the IP if `key` has it and its pod has ended. The answer is why not.
    pub(super) fn order_release(&mut self, ip: Ip, key: Key) -> oneshot::Receiver<Result<(), String>> {
        let (reply, answer) = oneshot::channel();
        match self.record_to_release(ip, &key) {
            Ok(Some(_)) => {
                let orders = self.orders.entry(ip).or_default();
                orders.retain(|order| !order.reply.is_closed());
                orders.push_back(Order { key, reply });
                self.review(ip);
            }
            settled => drop(reply.send(settled.map(drop))),
        }
        answer
    }

    /// `None` if the IP has no record.
    fn record_to_release(&self, ip: Ip, key: &Key) -> Result<Option<Arc<Record>>, String> {
        if let Some(pod) = key.pod_name().and_then(|name| self.pods.named(&name)) {
            return Err(format!("releasable is false, pod status {:?}", pod.phase));
        }
        let Some(slot) = self.book.slot(ip) else { return Ok(None) };
        if slot.record.as_ref().is_some_and(|record| record.is_off_limits) {
            return Err("releasable is false, the ip is reserved".to_owned());
        }
        if let Some(other) = slot.holder().filter(|holder| holder.key != *key) {
            return Err(format!("ip allocated to another pod {}", other.key));
        }
        match slot.users.iter().find_map(|user| self.pods.get(user)) {
            Some(pod) => Err(running(pod.namespace(), pod.name(), pod.uid.as_str())),
            None => Ok(slot.record.clone()),
        }
    }

    /// A task for the first order that still needs one. Those before it are answered.
    pub(super) fn order_task(&mut self, ip: Ip, now: Moment) -> Option<Task> {
        let (record, reply) = loop {
            let Some(Order { key, reply }) = self.orders.get_mut(&ip)?.pop_front() else {
                self.orders.remove(&ip);
                return None;
            };
            match self.record_to_release(ip, &key) {
                Ok(Some(record)) if !reply.is_closed() => break (record, reply),
                settled => drop(reply.send(settled.map(drop))),
            }
        };
        let basis = Arc::clone(&record);
        let work = async move |remote: Remote| {
            let key = &basis.holder.key;
            let pod = remote.live_pod(key).await?;
            if let Some(pod) = pod.filter(|pod| basis.holder.matches(&pod.uid) || pod.has_the_ip) {
                return Err(IoError::new(running(&key.namespace, &key.pod, pod.uid.as_str())).into());
            }
            remote.vacate(&basis).await?;
            remote.replace(&basis, None, now).await
        };
        Some(self.task(ip, Lane::Upkeep, work, move |ipam, outcome, _| {
            match outcome {
                Ok(_) => {
                    ipam.take_in(ip, Some(&record), None);
                    drop(reply.send(Ok(())));
                }
                Err(Fault::Failed(error)) => drop(reply.send(Err(error.to_string()))),
                Err(Fault::Changed(stored)) => {
                    ipam.take_in(ip, Some(&record), stored.map(|stored| *stored));
                    let key = record.holder.key.clone();
                    ipam.orders.entry(ip).or_default().push_front(Order { key, reply });
                }
            }
            ipam.review(ip);
        }))
    }
}

fn running(namespace: &str, pod: &str, uid: &str) -> String {
    format!("pod {namespace}_{pod} (uid {uid}) is running")
}
