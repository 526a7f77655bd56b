//! Random histories with every fault.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::objects::*;
use super::site::Site;
use crate::plugins::floating_ip::ipam::Ipam;
use crate::plugins::floating_ip::key::Key;
use crate::testing::{Faults, With, for_each_seed, phase};

const SEEDS: u64 = 40;
const ACTIONS: usize = 70;
const WORKLOADS: [(&str, &str); 4] =
    [("StatefulSet", "web"), ("TApp", "tapp"), ("Deployment", "api"), ("Deployment", "shop")];
/// Enough for every pod, with one IP reserved.
const ROOMY: &str = "10.0.80.2~10.0.80.40";

fn pods() -> Vec<Value> {
    let several = asking(json!([["10.0.80.0~10.0.81.255"], ["10.0.80.0~10.0.80.255"]]));
    vec![
        pod_of("StatefulSet", "web-0", "immutable"),
        pod_of("StatefulSet", "web-1", "immutable"),
        pod_of("StatefulSet", "db-0", "never"),
        pod_of("StatefulSet", "cache-0", ""),
        pod_of("TApp", "tapp-0", "immutable"),
        pod_of("ReplicaSet", "api-x-a", "immutable"),
        pod_of("ReplicaSet", "api-y-b", "immutable"),
        pod_of("ReplicaSet", "shop-x-a", "").with(in_pool("pl1")),
        pod_of("ReplicaSet", "shop-x-b", "").with(in_pool("pl1")),
        pod("bare"),
        pod("twin").with(several),
    ]
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn live_pods(site: &Site) -> impl Iterator<Item = &Value> {
    site.store.all().filter(|object| object["kind"] == "Pod" && object["status"]["phase"] != "Failed")
}

struct History {
    site: Site,
    reserved: BTreeSet<String>,
    /// The IP that `db-0` must get, unless an edit or an administrator may have taken it away.
    promised: Option<String>,
    is_configured_in_full: bool,
}

impl History {
    fn act(&mut self) {
        let site = &mut self.site;
        let pod = pods().choose(&mut site.rng).unwrap().clone();
        let ip = format!("10.0.80.{}", site.rng.random_range(2..5));
        let count = site.rng.random_range(0..3);
        let is_bound = site
            .store
            .get(&pod)
            .is_some_and(|pod| pod["spec"]["nodeName"].is_string() && pod["status"]["phase"] != "Failed");
        match site.rng.random_range(0..24) {
            0..9 if site.store.get(&pod).is_none() => drop(site.put([pod])),
            0..11 => {
                site.store.delete(&pod);
                site.put([pod]);
            }
            11..14 => site.store.delete(&pod),
            14..17 if is_bound => drop(site.store.patch(&pod, phase("Running"))),
            17 => drop(site.store.patch(&pod, phase("Failed"))),
            18 => {
                let (kind, name) = *WORKLOADS.choose(&mut site.rng).unwrap();
                site.put([workload(kind, name, count)]);
            }
            19 => drop(site.put([pool("pl1", count, count == 2)])),
            20 => {
                let mut entries = entries();
                match site.rng.random_range(0..6) {
                    0 => entries[count]["ips"] = json!(["nonsense"]),
                    1 => {
                        entries[count]["ips"] = json!([]);
                        self.is_configured_in_full = false;
                    }
                    _ => {}
                }
                site.put([config_map(&entries)]);
            }
            21 if self.reserved.remove(&ip) => site.store.delete(&reservation(&ip)),
            21 if site.record(&ip).is_none() && self.reserved.is_empty() => {
                site.put([reservation(&ip)]);
                self.reserved.insert(ip);
            }
            22 if site.key_of(&ip).is_some_and(|key| !key.contains("db-0")) => {
                let key = Key::parse(site.key_of(&ip).unwrap());
                // Only an order that somebody waits for is carried out.
                std::mem::forget(
                    site.inspect(move |ipam: &mut Ipam| ipam.order_release(ip.parse().unwrap(), key)),
                );
            }
            _ => {}
        }
    }

    /// Holds at every instant.
    fn check_safety(&mut self) {
        let (site, mut users) = (&self.site, BTreeMap::new());
        for pod in live_pods(site).filter(|pod| pod["spec"]["nodeName"].is_string()) {
            let (name, node, ips) = (name(pod), text(&pod["spec"]["nodeName"]), ips_in(pod));
            assert_eq!(ips.len(), if name == "twin" { 2 } else { 1 }, "{name} has {ips:?}");
            for ip in &ips {
                assert_eq!(users.insert(ip.clone(), name), None, "{ip} is also on {name}");
                let stored = site.record(ip).map(attribute_of);
                assert_eq!(
                    stored,
                    Some((node.to_owned(), text(&pod["metadata"]["uid"]).to_owned())),
                    "{name} lost {ip}"
                );
                assert_eq!(
                    site.outside().assigned.get(ip).map(String::as_str),
                    Some(node),
                    "{name} lost the route to {ip}"
                );
                let hosts = [("10.49.27.", "a"), ("10.0.80.", "bc"), ("10.0.81.", "b")];
                assert!(hosts.iter().any(|(network, nodes)| ip.starts_with(network) && nodes.contains(node)));
            }
            if name == "db-0" && self.is_configured_in_full {
                assert_eq!(self.promised.get_or_insert(ips[0].clone()), &ips[0], "db-0 changed its IP");
            }
        }
        for (ip, node) in &site.outside().assigned {
            assert_eq!(
                site.record(ip).map(|record| attribute_of(record).0).as_ref(),
                Some(node),
                "no record tells of {ip}"
            );
        }
        assert!(self.reserved.iter().all(|ip| site.key_of(ip) == Some("pool__reserved-for-node_")));
    }

    fn replicas(&self, app: &str) -> usize {
        let like =
            WORKLOADS.iter().find(|(_, name)| *name == app).map(|(kind, name)| workload(kind, name, 0));
        like.and_then(|like| self.site.store.get(&like)?["spec"]["replicas"].as_u64()).unwrap_or(0) as usize
    }

    /// Holds once the faults have stopped and a resync has run.
    fn check_no_leak(&mut self) {
        self.site.wait(150);
        self.check_safety();
        let site = &self.site;
        for record in site.store.list("FloatingIP") {
            let (key, (node, uid)) = (text(&record["spec"]["key"]), attribute_of(&record));
            let parts: Vec<&str> = key.rsplit('_').collect();
            let namesake = live_pods(site).find(|pod| name(pod) == parts[0]);
            let is_kept_for_a_reason = match (key, &record["spec"]["policy"]) {
                _ if !uid.is_empty() => namesake.is_some_and(|pod| pod["metadata"]["uid"] == uid),
                _ if !node.is_empty() => false,
                ("pool__pl1_" | "pool__reserved-for-node_" | "sts_ns1_db_db-0", _) => true,
                ("dp_ns1_api_", _) => {
                    site.keys().iter().filter(|it| it.starts_with(key)).count() <= self.replicas("api")
                }
                (_, policy) if policy == 1 => {
                    namesake.is_some()
                        || parts[0].rsplit('-').next().unwrap().parse::<usize>().unwrap()
                            < self.replicas(parts[1])
                }
                _ => false,
            };
            assert!(is_kept_for_a_reason, "leaked {record}");
        }
        // Slots, and a run of free IPs for each range and at most one more for each slot.
        let most_kept = 2 * site.keys().len() + 4;
        assert!(self.site.inspect(|ipam: &mut Ipam| ipam.book.audit()) <= most_kept);
    }
}

/// Returns how many Bindings, releases and undone or moved IPs it saw.
fn run(seed: u64) -> [usize; 2] {
    let site = Site::with(json!({}), seed);
    let mut history =
        History { site, reserved: BTreeSet::new(), promised: None, is_configured_in_full: true };
    history.site.put(WORKLOADS.map(|(kind, name)| workload(kind, name, 2)));
    history.site.faults = Faults::STORMY;
    let mut checked = (0, 0);
    for _ in 0..ACTIONS {
        history.act();
        for _ in 0..history.site.rng.random_range(0..80) {
            history.site.step();
            let state = (history.site.store.log.len(), history.site.requests.len());
            if std::mem::replace(&mut checked, state) != state {
                history.check_safety();
            }
        }
    }
    let mut roomy = entries();
    roomy[1]["ips"] = json!([ROOMY]);
    history.site.put([config_map(&roomy)]);
    history.check_no_leak();
    for pod in live_pods(&history.site).filter(|pod| pod["spec"]["nodeName"].is_null()) {
        let message = history.site.message_of(name(pod));
        assert!(
            message.contains("size limit") || message.contains("wait for releasing"),
            "{} is stuck: {message}",
            name(pod)
        );
    }

    pods()
        .into_iter()
        .chain(WORKLOADS.map(|(kind, name)| workload(kind, name, 0)))
        .for_each(|it| history.site.store.delete(&it));
    history.check_no_leak();
    assert!(history.site.outside().assigned.is_empty());
    ["/binding", "/UnAssignIP"]
        .map(|call| history.site.requests.iter().filter(|it| it.path.ends_with(call)).count())
}

#[test]
fn no_ip_is_on_two_live_pods_or_is_lost_or_leaks() {
    let counts = for_each_seed(SEEDS, run);
    let totals = [0, 1].map(|at| counts.iter().map(|count| count[at]).sum::<usize>());
    println!("{totals:?} binds and unassigns");
    assert!(totals.iter().all(|total| *total >= 5 * counts.len()), "too little happened: {totals:?}");
}
