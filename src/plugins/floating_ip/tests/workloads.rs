//! Release policies that depend on the pod's workload.

use serde_json::json;

use super::objects::*;
use super::site::{Mishap, Site};
use crate::testing::With;

#[test]
fn cases_12_and_13_a_deployments_new_pod_waits_for_the_old_pods_ip() {
    let mut site = Site::new();
    site.add([workload("Deployment", "dp", 1), pod_of("ReplicaSet", "dp-old-a", "immutable")]);
    let ip = site.ip_of("dp-old-a");
    site.add([pod_of("ReplicaSet", "dp-new-a", "immutable")]);
    site.assert_refused(
        "dp-new-a",
        "deployment dp has allocated 1 ips with replicas of 1, wait for releasing",
    );
    site.remove(&pod("dp-old-a"));
    assert_eq!(site.ip_of("dp-new-a"), ip);
    let keys: Vec<_> =
        site.store.log.iter().filter_map(|(object, _)| object["spec"]["key"].as_str()).collect();
    assert_eq!(keys, ["dp_ns1_dp_dp-old-a", "dp_ns1_dp_", "dp_ns1_dp_dp-new-a"]);
}

#[test]
fn case_14_at_no_replicas_an_immutable_ip_is_freed_and_a_never_one_spare() {
    for (policy, left) in [("immutable", vec![]), ("never", vec!["dp_ns1_dp_"])] {
        let mut site = Site::new();
        site.add([workload("Deployment", "dp", 1), pod_of("ReplicaSet", "dp-x-a", policy)]);
        site.add([workload("Deployment", "dp", 0)]);
        site.remove(&pod("dp-x-a"));
        assert_eq!(site.keys(), left);
        assert!(site.outside().assigned.is_empty());
    }
}

#[test]
fn pods_that_end_together_free_only_the_surplus_and_spare_ips_follow_the_replicas() {
    for seed in 0..10 {
        let mut site = Site::with(json!({}), seed);
        let pods =
            ["a", "b", "c", "d", "e"].map(|name| pod_of("ReplicaSet", &format!("dp-x-{name}"), "immutable"));
        site.add(pods.iter().cloned().chain([workload("Deployment", "dp", 5)]));
        site.put([workload("Deployment", "dp", 3)]);
        pods.iter().for_each(|pod| site.store.delete(pod));
        site.settle();
        assert_eq!(site.keys(), ["dp_ns1_dp_"; 3]);
        site.add([workload("Deployment", "dp", 1)]);
        assert_eq!(site.keys(), ["dp_ns1_dp_"]);
        site.remove(&workload("Deployment", "dp", 1));
        assert!(site.keys().is_empty());
    }
}

#[test]
fn case_15_an_ordinal_is_held_while_its_workload_wants_it() {
    let from = |start: u32| json!({"spec": {"ordinals": {"start": start}}});
    for (now, is_held) in [
        (workload("StatefulSet", "web", 2), true),
        (workload("StatefulSet", "web", 1), false),
        (workload("StatefulSet", "web", 1).with(from(1)), true),
        (workload("StatefulSet", "web", 5).with(from(2)), false),
        (workload("StatefulSet", "other", 2), false),
        (workload("TApp", "web", 2), true),
        (workload("TApp", "web", 1), false),
        (workload("TApp", "other", 2), false),
    ] {
        let mut site = Site::new();
        site.add([pod_of(now["kind"].as_str().unwrap(), "web-1", "immutable")]);
        let ip = site.ip_of("web-1");
        site.put([now.clone()]);
        site.remove(&pod("web-1"));
        assert_eq!(site.record(&ip).map(attribute_of), is_held.then(Default::default), "{now}");
        assert!(site.outside().assigned.is_empty());
        site.store.delete(&now);
        site.wait(61);
        assert_eq!(site.record(&ip), None, "{now}");
    }
}

#[test]
fn an_ip_is_kept_and_can_be_reused_while_the_replicas_are_unknown() {
    for (kind, unreadable) in
        [("TApp", "/scale"), ("TApp", "GET /apis/example.com"), ("StatefulSet", "statefulsets")]
    {
        let mut site = Site::new();
        let web = pod_of(kind, "web-0", "immutable");
        site.add([web.clone()]);
        let ip = site.ip_of("web-0");
        site.fail(unreadable, Mishap::Refused(503));
        site.remove(&web);
        site.wait(200);
        site.add([web.clone()]);
        assert_eq!(site.ip_of("web-0"), ip, "{unreadable}");
        site.remove(&web);
        site.recover();
        site.wait(61);
        assert!(site.keys().is_empty(), "{unreadable}");
    }
}

#[test]
fn a_version_that_is_no_longer_served_does_not_pass_for_a_workload_that_is_gone() {
    let mut site = Site::new();
    site.add([workload("TApp", "web", 1), pod_of("TApp", "web-0", "immutable")]);
    site.outside().version = "v3";
    site.fail("GET /apis/example.com/v2", Mishap::Refused(404));
    site.remove(&pod("web-0"));
    site.wait(61);
    assert_eq!(site.keys(), ["tapp_ns1_web_web-0"]);
    site.put([workload("TApp", "web", 0)]).wait(61);
    assert!(site.keys().is_empty());
}

#[test]
fn a_pod_waits_for_discovery_to_recover() {
    let mut site = Site::new();
    site.fail("GET /apis/example.com", Mishap::Refused(503));
    site.add([pod_of("TApp", "web-0", "immutable")]);
    site.assert_refused(
        "web-0",
        "cannot tell whether the kind tapp has replicas: cannot list the kinds of example.com/v2",
    );
    site.recover();
    site.wait(20);
    assert_eq!(site.keys(), ["tapp_ns1_web_web-0"]);
}

#[test]
fn a_pool_object_pre_allocates_and_deployments_share_what_it_parks() {
    let mut site = Site::new();
    site.add([pool("pl1", 2, true)]);
    assert_eq!(site.keys(), ["pool__pl1_"; 2]);
    let member = |name| pod_of("ReplicaSet", name, "").with(in_pool("pl1"));
    site.add([member("one-x-a"), member("two-x-a"), member("two-x-b")]);
    let ip = site.ip_of("one-x-a");
    site.remove(&pod("one-x-a"));
    assert_eq!(site.ip_of("two-x-b"), ip);
    site.put([pool("pl1", 1, true)]).wait(200);
    assert_eq!(site.keys().len(), 2);
}
