//! Releases that an administrator asks for through the API.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::agenda::Lane;
use super::key::Key;
use super::ledger::Ipam;
use super::ranges::Ip;
use super::remote::{Fault, Remote};
use super::resource::Record;
use crate::framework::Job;
use crate::io::IoError;
use crate::model::Moment;

pub(super) struct Order {
    key: Key,
    reply: oneshot::Sender<Result<(), String>>,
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

    /// A job for the first order that still needs one. Those before it are answered.
    pub(super) fn order_job(&mut self, ip: Ip, now: Moment) -> Option<Job> {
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
        Some(self.job(ip, Lane::Upkeep, work, move |ipam, outcome, _| {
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
