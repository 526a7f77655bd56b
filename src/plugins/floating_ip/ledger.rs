//! The plugin's state, and how the watches feed it. Only `tick` and letters start anything.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use prometheus::core::Collector;

use super::agenda::Agenda;
use super::book::Book;
use super::gate::Gate;
use super::guard::{Guard, LEASE_NAME, LEASES};
use super::key::Key;
use super::metrics::{self, Latencies};
use super::orders::Order;
use super::pods::Pods;
use super::pools::Pools;
use super::provider::Provider;
use super::ranges::Ip;
use super::resource::{NAMESPACE, POOLS, RECORDS, Record};
use super::settings::Settings;
use super::source::{CONFIG_MAPS, Source};
use super::work::Discovery;
use super::workloads::{DEPLOYMENTS, Deployment};
use super::{FloatingIp, api, want};
use crate::answers::Pool;
use crate::cache::Snapshot;
use crate::framework::{Effects, Ledger, Listings, Plugin, Service};
use crate::metrics::Samples;
use crate::model::{ApiKind, Bulletin, Change, Changes, CustomObject, Moment, ObjectRef, Pod, Scope, Uid};

/// A standby collects them too, and never sends any.
const MOST_BULLETINS_WAITING: usize = 1_024;

#[derive(Default)]
pub(super) struct Ipam {
    pub settings: Settings,
    /// Whether some profile has given args.
    pub is_configured: bool,
    pub provider: Option<Provider>,
    pub latencies: Option<Latencies>,

    pub listings: Listings,
    pub source: Source,
    pub guard: Guard,
    pub gate: Gate,

    pub book: Book,
    pub pods: Pods,
    pub pools: Pools,
    deployments: HashMap<Key, (Uid, Deployment)>,
    pub discovery: Discovery,

    /// A standby plans no work.
    pub has_led: bool,
    pub agenda: Agenda,
    pub orders: BTreeMap<Ip, VecDeque<Order>>,
    pub unconfirmed: HashSet<Ip>,
    pub resync_at: Moment,
    /// Whether a pod that was refused might get another answer now.
    pub has_news: bool,
    bulletins: VecDeque<Bulletin>,
}

impl Ipam {
    /// One that does not exist has no replicas.
    pub(super) fn deployment(&self, key: &Key) -> Deployment {
        let known = self.deployments.get(&Key::of_deployment(&key.namespace, &key.app));
        known.map(|(_, deployment)| *deployment).unwrap_or_default()
    }

    /// Logs a warning, and has it put on the object as an Event.
    pub(super) fn warn(&mut self, about: ObjectRef, reason: &'static str, note: String) {
        tracing::warn!(
            kind = about.kind.kind,
            name = about.name.as_str(),
            reason,
            note,
            "floating IP warning"
        );
        if self.bulletins.len() == MOST_BULLETINS_WAITING {
            self.bulletins.pop_front();
        }
        self.bulletins.push_back(Bulletin {
            about,
            source: FloatingIp::NAME,
            is_warning: true,
            reason,
            note,
        });
    }

    fn record_changed(&mut self, ip: Ip) {
        // The echo of a claim's own write frees nothing.
        if self.book.slot(ip).is_none_or(|slot| slot.claim.is_none()) {
            self.has_news = true;
            self.review(ip);
        }
    }

    fn deployment_changed(&mut self, key: &Key) {
        self.has_news = true;
        let parked: Vec<Ip> = self.book.census(key).ready.values().flatten().map(|(_, ip)| *ip).collect();
        parked.into_iter().for_each(|ip| self.review(ip));
    }

    fn is_watched(&self, id: &ObjectRef) -> bool {
        match id.kind {
            kind if *kind == CONFIG_MAPS => self.settings.is_config_map(id),
            kind if *kind == LEASES => id.namespace.as_str() == NAMESPACE && id.name.as_str() == LEASE_NAME,
            kind => *kind != POOLS || id.namespace.as_str() == NAMESPACE,
        }
    }
}

impl Ledger for Ipam {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        let config_maps = self.settings.inline.is_none().then_some(&CONFIG_MAPS);
        [&RECORDS, &POOLS, &DEPLOYMENTS, &LEASES].into_iter().chain(config_maps).collect()
    }

    fn scope(&self, kind: &ApiKind) -> Scope {
        let (namespace, name) = match kind {
            kind if *kind == CONFIG_MAPS => {
                (self.settings.config_map_namespace.as_str(), Some(self.settings.config_map_name.as_str()))
            }
            kind if *kind == LEASES => (NAMESPACE, Some(LEASE_NAME)),
            kind if *kind == POOLS => (NAMESPACE, None),
            _ => return Scope::default(),
        };
        let fields = name.map(|name| format!("metadata.name={name}"));
        Scope { namespace: Some(namespace.to_owned()), fields, labels: None }
    }

    /// The API shows a finished pod's phase, and does not release its IP.
    fn wants_finished_pods(&self) -> bool {
        true
    }

    fn list_started(&mut self, kind: &'static ApiKind) {
        self.listings.started(kind);
        self.check_gate();
    }

    fn availability(&mut self, kind: &'static ApiKind, listed: Result<(), &str>, out: &mut Effects) {
        if self.listings.ended(kind, listed) {
            self.check_gate();
            out.changes.push(Change::of(Changes::KIND_LISTED));
        }
    }

    fn applied(&mut self, object: &CustomObject, out: &mut Effects) {
        let CustomObject { id, json, .. } = object;
        match id.kind {
            _ if !self.is_watched(id) => {}
            kind if *kind == RECORDS => {
                let Ok(ip) = id.name.parse() else { return };
                if self.book.edit(ip, |slot| slot.learn(Record::read(json.as_bytes()), true)) {
                    self.record_changed(ip);
                }
            }
            kind if *kind == DEPLOYMENTS => {
                let (key, deployment) = (Key::of_deployment(&id.namespace, &id.name), Deployment::read(json));
                let before = self.deployments.insert(key.clone(), (id.uid.clone(), deployment));
                if before.is_none_or(|(_, before)| before != deployment) {
                    self.deployment_changed(&key);
                }
            }
            kind if *kind == POOLS => {
                self.pools.applied(&id.name, &id.uid, serde_json::from_str(json).unwrap_or_default());
                self.has_news = true;
            }
            kind if *kind == LEASES => {
                self.guard.seen(json.as_bytes(), out.now);
                self.check_gate();
            }
            _ => {
                self.config_map_applied(object);
                self.check_gate();
            }
        }
    }

    fn deleted(&mut self, id: &ObjectRef, out: &mut Effects) {
        match id.kind {
            _ if !self.is_watched(id) => {}
            kind if *kind == RECORDS => {
                let Ok(ip) = id.name.parse() else { return };
                self.book.edit(ip, |slot| slot.forget(id.uid.as_str(), true));
                self.record_changed(ip);
            }
            kind if *kind == DEPLOYMENTS => {
                let key = Key::of_deployment(&id.namespace, &id.name);
                if self.deployments.get(&key).is_some_and(|(uid, _)| *uid == id.uid) {
                    self.deployments.remove(&key);
                    self.deployment_changed(&key);
                }
            }
            kind if *kind == POOLS => {
                self.pools.deleted(&id.name, &id.uid);
                self.has_news = true;
            }
            kind if *kind == LEASES => {
                self.guard.gone(out.now);
                self.check_gate();
            }
            _ => {
                self.config_map_deleted();
                self.check_gate();
            }
        }
    }

    fn pod_seen(&mut self, pod: &Arc<Pod>, _: bool, _: &mut Effects) {
        if want::takes_part(pod) {
            let touched = self.pods.seen(pod, &mut self.book);
            self.has_news |= pod.is_finished() && !touched.is_empty();
            touched.into_iter().for_each(|ip| self.review(ip));
        }
    }

    fn pod_gone(&mut self, uid: &Uid, _: &mut Effects) {
        let touched = self.pods.gone(uid, &mut self.book);
        self.has_news |= !touched.is_empty();
        touched.into_iter().for_each(|ip| self.review(ip));
    }

    fn pods(&self) -> Vec<Uid> {
        self.pods.uids().cloned().collect()
    }

    fn next_timer(&self) -> Option<Moment> {
        let has_work = self.is_open() && (self.pools.is_due || self.discovery.is_due());
        if has_work || self.has_news || self.gate.has_changed || !self.bulletins.is_empty() {
            return Some(Moment::default());
        }
        let work = [Some(self.resync_at), self.agenda.next_timer()].into_iter().filter(|_| self.is_open());
        work.chain([self.guard.next_timer()]).flatten().min()
    }

    fn tick(&mut self, _: &Snapshot, out: &mut Effects) {
        self.has_led = true;
        out.jobs.extend(self.guard.tick(out.now));
        if self.is_open() {
            self.work(out);
        }
        out.bulletins.extend(self.bulletins.drain(..));
        let mut changes = Changes::empty();
        changes.set(Changes::POD_ADDRESSES, std::mem::take(&mut self.has_news));
        changes.set(Changes::KIND_LISTED, std::mem::take(&mut self.gate.has_changed));
        out.changes.extend((!changes.is_empty()).then(|| Change::of(changes)));
    }

    fn pools(&self) -> Vec<Pool> {
        metrics::pools(&self.book).collect()
    }

    fn sample(&self, samples: &mut Samples) {
        metrics::count_ips(&self.book, samples);
    }

    fn collectors(&self) -> Vec<Box<dyn Collector>> {
        self.latencies.iter().flat_map(Latencies::collectors).collect()
    }

    fn routes(&self, surroundings: &crate::framework::Surroundings) -> axum::Router {
        api::router(surroundings)
    }

    fn services(&self) -> Vec<Service> {
        self.settings.api_address.zip(self.latencies.clone()).map(api::service).into_iter().collect()
    }
}
