//! Feeding the plugin's state from the watches. Only `tick` and tasks' outcomes start anything.

use std::sync::Arc;

use axum::Router;

use super::ipam::{Ipam, NAME};
use super::key::Key;
use super::lease::{LEASE_NAME, LEASES};
use super::metrics::{self, Latencies};
use super::ranges::Ip;
use super::resource::{NAMESPACE, POOLS, RECORDS, Record};
use super::settings::CONFIG_MAPS;
use super::workloads::{DEPLOYMENTS, Deployment};
use super::{api, pods};
use crate::{
    ApiKind, Change, Changes, CustomObject, Effects, FieldError, FollowSnapshot, Handle, Hooks, Moment,
    ObjectRef, PluginCache, Pod, Pool, Report, Samples, Scope, Serve, Service, Setup, Snapshot, Tick, Uid,
    WatchObjects, WatchPods,
};

impl PluginCache for Ipam {
    fn new(setup: &mut Setup) -> Result<Self, FieldError> {
        let latencies = Latencies::new().map_err(|error| FieldError::new("", error.to_string()))?;
        latencies.families().into_iter().for_each(|family| setup.register(family));
        Ok(Self { listings: setup.listings(), latencies: Some(latencies), ..Self::default() })
    }

    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.watch_objects().watch_pods().follow_snapshot().tick().report().serve()
    }
}

impl Ipam {
    fn record_changed(&mut self, ip: Ip) {
        // The echo of a claim's own write frees nothing.
        if self.book.slot(ip).is_none_or(|slot| slot.claim.is_none()) {
            self.has_news = true;
            self.review(ip);
        }
    }

    fn deployment_changed(&mut self, key: &Key) {
        self.has_news = true;
        let spare: Vec<Ip> = self.book.census(key).ready.values().flatten().map(|(_, ip)| *ip).collect();
        spare.into_iter().for_each(|ip| self.review(ip));
    }

    fn is_watched(&self, id: &ObjectRef) -> bool {
        match id.kind {
            kind if *kind == CONFIG_MAPS => self.settings.is_config_map(id),
            kind if *kind == LEASES => id.namespace.as_str() == NAMESPACE && id.name.as_str() == LEASE_NAME,
            kind => *kind != POOLS || id.namespace.as_str() == NAMESPACE,
        }
    }
}

impl WatchObjects for Ipam {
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

    fn listing_changed(&mut self, _: &'static ApiKind, _: &mut Effects) {
        self.check_gate();
    }

    fn set(&mut self, id: &ObjectRef, object: Option<&CustomObject>, out: &mut Effects) {
        let json = object.map(|object| &*object.json);
        match id.kind {
            _ if !self.is_watched(id) => {}
            kind if *kind == RECORDS => {
                let Ok(ip) = id.name.parse() else { return };
                let is_news = self.book.edit(ip, |slot| match json {
                    Some(json) => slot.learn(Record::read(json.as_bytes()), true),
                    None => {
                        slot.forget(id.uid.as_str(), true);
                        true
                    }
                });
                if is_news {
                    self.record_changed(ip);
                }
            }
            kind if *kind == DEPLOYMENTS => {
                let key = Key::of_deployment(&id.namespace, &id.name);
                if self.deployments.update(key.clone(), id, object, |it| Ok(Deployment::read(&it.json))) {
                    self.deployment_changed(&key);
                }
            }
            kind if *kind == POOLS => {
                match json {
                    Some(json) => {
                        self.pools.applied(&id.name, &id.uid, serde_json::from_str(json).unwrap_or_default())
                    }
                    None => self.pools.deleted(&id.name, &id.uid),
                }
                self.has_news = true;
            }
            kind => {
                match (*kind == LEASES, object) {
                    (true, Some(lease)) => drop(self.guard.seen(lease.json.as_bytes(), out.now)),
                    (true, None) => self.guard.gone(out.now),
                    (false, Some(config_map)) => self.config_map_applied(config_map),
                    (false, None) => self.config_map_deleted(),
                }
                self.check_gate();
            }
        }
    }
}

impl WatchPods for Ipam {
    /// The API shows a finished pod's phase, and does not release its IP.
    fn wants_finished_pods(&self) -> bool {
        true
    }

    fn pod_applied(&mut self, pod: &Arc<Pod>, _: bool, _: &mut Effects) {
        if pods::takes_part(pod) {
            let touched = self.pods.seen(pod, &mut self.book);
            self.has_news |= pod.is_finished() && !touched.is_empty();
            touched.into_iter().for_each(|ip| self.review(ip));
        }
    }

    fn pod_deleted(&mut self, uid: &Uid, _: &mut Effects) {
        let touched = self.pods.gone(uid, &mut self.book);
        self.has_news |= !touched.is_empty();
        touched.into_iter().for_each(|ip| self.review(ip));
    }
}

impl FollowSnapshot for Ipam {
    fn changed(&mut self, change: &Change, _: Moment) {
        self.nodes.is_stale |= change.kinds().intersects(Changes::NODE_ADDED | Changes::NODE_ADDRESS);
    }
}

impl Tick for Ipam {
    fn next_timer(&self) -> Option<Moment> {
        let has_work = self.is_open() && (self.pools.is_due || self.discovery.is_due());
        if has_work || self.has_news || self.gate.has_changed || !self.events.is_empty() {
            return Some(Moment::default());
        }
        let work =
            [Some(self.resync_at), self.work_queue.next_timer()].into_iter().filter(|_| self.is_open());
        work.chain([self.guard.next_timer()]).flatten().min()
    }

    fn tick(&mut self, _: &Snapshot, out: &mut Effects) {
        self.has_led = true;
        out.tasks.extend(self.guard_task(out.now));
        if self.is_open() {
            self.work(out);
        }
        out.events.extend(self.events.drain(..));
        out.changes.extend(std::mem::take(&mut self.has_news).then(|| Change::for_plugin(NAME)));
        out.changes
            .extend(std::mem::take(&mut self.gate.has_changed).then(|| Change::of(Changes::KIND_LISTED)));
    }
}

impl Report for Ipam {
    fn pools(&self) -> Vec<Pool> {
        metrics::pools(&self.book).collect()
    }

    fn sample(&self, samples: &mut Samples) {
        metrics::count_ips(&self.book, samples);
    }
}

impl Serve for Ipam {
    fn routes(&self, handle: &Handle) -> Router {
        api::router(handle)
    }

    fn services(&self, handle: &Handle) -> Vec<Service> {
        let plain_port = self.settings.api_address.zip(self.latencies.clone());
        plain_port
            .map(|(address, latencies)| api::service(address, latencies, handle.clone()))
            .into_iter()
            .collect()
    }
}
