//! What becomes of an IP when its pod ends, and what a resync repairs.

use serde_json::json;

use super::objects::*;
use super::site::{Mishap, Site};
use crate::testing::{With, phase, terminating};

const IP: &str = "10.0.80.2";

#[test]
fn case_16_a_failed_pods_ips_are_unassigned_and_then_free_but_a_terminating_pods_are_not() {
    let mut site = Site::new();
    site.add([pod("p").with(only_on("c")).with(asking(json!([[IP], ["10.0.80.3"]])))]);
    site.store.patch(&pod("p"), terminating());
    site.wait(200);
    assert_eq!(site.outside().assigned.len(), 2);
    site.store.patch(&pod("p"), phase("Failed"));
    site.settle();
    let about_ip =
        site.requests.iter().filter(|it| it.path.ends_with(IP) || it.body().ends_with(IP.as_bytes()));
    let steps: Vec<&str> =
        about_ip.map(|it| it.path.split_once("Service/").map_or(it.method.as_str(), |it| it.1)).collect();
    assert_eq!(steps, ["AssignIP", "GET", "UnAssignIP", "DELETE"]);
    assert_eq!((site.keys().len(), site.outside().assigned.len()), (0, 0));
}

#[test]
fn an_ip_whose_unassign_fails_is_never_freed_and_its_namesake_is_told() {
    let mut site = Site::new();
    site.add([pod_of("StatefulSet", "web-0", "")]);
    site.fail("UnAssignIP", Mishap::Refused(0));
    site.store.delete(&pod("web-0"));
    site.put([pod_of("StatefulSet", "web-0", "")]).wait(600);
    site.assert_refused(
        "web-0",
        "waiting for delete event of sts_ns1_web_web-0 before reuse this ip: UnAssignIP of",
    );
    let tries = site.requests.iter().filter(|request| request.path.ends_with("UnAssignIP")).count();
    assert!((20..30).contains(&tries), "{tries} tries");
    site.recover();
    assert_eq!(site.outside().assigned.keys().collect::<Vec<_>>(), [&site.ip_of("web-0")]);
}

#[test]
fn a_resync_goes_by_the_stored_policy_and_skips_the_provider_if_no_node_is_stored() {
    let mut site = Site::new();
    site.add([
        record("10.0.80.2", "sts_ns1_web_web-0", 0).with(attribute("c", "old")),
        record("10.0.80.3", "NULL_ns1_NULL_p-0", 2).with(attribute("", "old")),
        record("10.0.80.4", "dp_ns1_dp_dp-x-a", 2),
        record("10.0.81.2", "pool__pl1_dp_ns1_dp_dp-x-b", 2),
        record("10.0.81.3", "NULL_ns1_NULL_unnumbered", 2),
        record("10.0.81.4", "crd_ns1_crd_crd-0", 1),
        record("10.49.27.205", "no meaning", 0),
        reservation("10.49.27.216").with(json!({"spec": {"key": "sts_ns1_web_web-1", "policy": 0}})),
        record("10.49.27.217", "sts_../../x?_%_a/b", 0),
    ]);
    assert_eq!(
        site.keys(),
        ["NULL_ns1_NULL_p-0", "dp_ns1_dp_", "no meaning", "pool__pl1_", "sts_ns1_web_web-1"]
    );
    assert_eq!(attribute_of(site.record("10.0.80.3").unwrap()), Default::default());
    assert_eq!(site.outside().calls, ["UnAssignIP 10.0.80.2 c"]);
    assert!(site.requests.iter().any(|it| it.path == "/api/v1/namespaces/%2E.%2F..%2Fx%3F/pods/a%2Fb"));
    let requests = site.requests.len();
    site.wait(300);
    assert_eq!(site.requests.len(), requests);
}

#[test]
fn a_pod_is_alive_unless_the_api_server_says_otherwise() {
    let mut site = Site::new();
    site.fail("GET /api/v1/namespaces/ns1/pods/gone", Mishap::Refused(500));
    let unwatched =
        pod("unwatched").with(json!({"spec": {"containers": [{}], "nodeName": "c"}})).with(with_uid("u1"));
    site.put([
        record(IP, "NULL_ns1_NULL_gone", 0).with(attribute("c", "u0")),
        record("10.0.80.3", "NULL_ns1_NULL_unwatched", 0).with(attribute("c", "u1")),
        unwatched,
    ]);
    site.wait(200);
    assert_eq!(site.writes(), 0);
    site.recover();
    assert_eq!(site.keys(), ["NULL_ns1_NULL_unwatched"]);
}

#[test]
fn a_record_that_changes_behind_the_watch_is_neither_unassigned_nor_deleted() {
    for provider in ["provider:1", ""] {
        let mut site = Site::with(json!({"cloudProviderGrpcAddr": provider}), 1);
        let mut usual = std::mem::replace(&mut site.intercept, Box::new(|_, _| None));
        let mut has_asked = false;
        // The pod is rightly found dead, and only then does a namesake take over.
        site.intercept = Box::new(move |request, store| {
            if std::mem::replace(&mut has_asked, true) && store.get(&pod("p")).is_none() {
                store.put(pod("p").with(with_uid("new")).with(running_with(IP, "c")));
                store.patch(&record(IP, "", 0), attribute("c", "new"));
            }
            usual(request, store)
        });
        site.put([record(IP, "NULL_ns1_NULL_p", 0).with(attribute("c", "old"))]).wait(100);
        assert_eq!(attribute_of(site.record(IP).unwrap()).1, "new");
        assert!(site.outside().calls.is_empty());
        assert!(!site.store.log.iter().any(|(_, is_deletion)| *is_deletion));
    }
}

#[test]
fn a_running_pods_ip_is_adopted_without_the_provider_and_given_to_nobody_meanwhile() {
    let mut site = Site::new();
    let starting = pod("starting").with(running_with(IP, "c")).with(phase("Pending")).with(with_uid("u1"));
    let without_args =
        pod("bare").with(running_with(IP, "c")).with(json!({"metadata": {"annotations": {ARGS: ""}}}));
    site.add([starting, without_args, pod("foreign").with(running_with("192.168.0.9", "c"))]);
    site.add([pod("new").with(asking(json!([[IP]])))]);
    site.assert_refused("new", "NoFIPLeft");
    assert_eq!(site.writes(), 0);

    site.store.patch(&pod("starting"), phase("Running"));
    for _ in 0..2 {
        site.settle();
        assert_eq!(site.keys(), ["NULL_ns1_NULL_starting"]);
        assert_eq!(attribute_of(site.record(IP).unwrap()), ("c".to_owned(), "u1".to_owned()));
        site.store.delete(&record(IP, "", 0));
    }
    assert!(site.outside().calls.is_empty());
}

#[test]
fn an_ip_under_another_key_is_reported_once_and_not_given_to_that_keys_pod() {
    let mut site = Site::new();
    site.put([record(IP, "sts_ns1_web_web-0", 2), pod("p").with(running_with(IP, "c"))]);
    site.put([pod_of("StatefulSet", "web-0", "never")]).wait(200);
    assert_eq!(
        site.notes("FloatingIPConflict"),
        ["conflict ip 10.0.80.2 found for both NULL_ns1_NULL_p and sts_ns1_web_web-0"]
    );
    site.assert_refused("web-0", "ip 10.0.80.2 of sts_ns1_web_web-0 is in use by pod ns1/p");
    assert_eq!(site.writes(), 0);
    site.remove(&pod("p"));
    site.wait(10);
    assert_eq!(site.ip_of("web-0"), IP);
}

#[test]
fn freeing_a_dead_pods_record_spares_a_live_pod_with_the_same_ip() {
    let mut site = Site::new();
    site.add([
        record(IP, "NULL_ns1_NULL_gone", 0).with(attribute("c", "old")),
        pod("p").with(running_with(IP, "c")),
    ]);
    assert_eq!(site.keys(), ["NULL_ns1_NULL_p"]);
    assert!(site.outside().calls.is_empty());
}

#[test]
fn a_policy_that_is_edited_on_a_live_pod_counts() {
    let mut site = Site::new();
    site.add([pod_of("StatefulSet", "web-0", "")]);
    site.store.patch(&pod("web-0"), policy("never"));
    site.settle();
    site.remove(&pod("web-0"));
    assert_eq!(site.keys(), ["sts_ns1_web_web-0"]);
}
