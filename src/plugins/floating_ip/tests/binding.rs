//! Records and provider calls before a bind, and their undoing.

use serde_json::json;

use super::objects::*;
use super::site::{Mishap, Site};
use crate::testing::{With, on};

const IP: &str = "10.0.80.2";
const CREATE: &str = "POST /apis/galaxy.k8s.io";

fn on_c(name: &str) -> serde_json::Value {
    pod(name).with(only_on("c")).with(with_uid("u1"))
}

/// Keeps the pod from being tried again, so that only the undoing shows.
fn cordon_c(site: &mut Site) {
    site.store.patch(&node("c", ""), json!({"spec": {"unschedulable": true}}));
}

#[test]
fn the_record_comes_first_then_the_provider_then_the_binding() {
    let mut site = Site::new();
    site.wait(100).put([on_c("p")]).settle();
    let paths: Vec<&str> =
        site.requests.iter().map(|request| request.path.rsplit('/').next().unwrap()).collect();
    assert_eq!(paths, ["floatingips", "AssignIP", "binding"]);
    assert_eq!(
        site.record(IP).unwrap()["spec"],
        json!({
            "key": "NULL_ns1_NULL_p", "policy": 0, "updateTime": "1970-01-01T00:01:40Z",
            "attribute": r#"{"NodeName":"c","Uid":"u1"}"#,
        })
    );
    let metrics = site.metrics();
    for (series, value) in [
        (r#"galaxy_ip_counter{first_ip="10.0.80.2",subnet="10.0.80.0/24",type="allocated"}"#, 1.0),
        (r#"galaxy_ip_counter{first_ip="10.49.27.205",subnet="10.49.27.0/24",type="total"}"#, 4.0),
        (r#"galaxy_schedule_latency_count{func="filter"}"#, 1.0),
        (r#"galaxy_schedule_latency_bucket{func="bind",le="6.4"}"#, 1.0),
        (r#"galaxy_cloud_provider_latency_count{func="assign"}"#, 1.0),
    ] {
        assert_eq!(metrics.get(series), Some(&value), "{series}");
    }
}

#[test]
fn a_failure_at_any_step_undoes_every_ip() {
    let spare = record("10.0.80.3", "NULL_ns1_NULL_p-0", 2);
    for (step, complaint, provider_calls) in [
        (CREATE, "cannot take ip 10.0.80.2: refused", 0),
        ("PATCH /apis/galaxy.k8s.io", "cannot take ip 10.0.80.3: refused", 0),
        ("/AssignIP", "on node c failed: quota", 2),
        ("/binding", "refused", 4),
    ] {
        let mut site = Site::new();
        site.fail(step, Mishap::Refused(403));
        let pod = on_c("p-0").with(policy("never")).with(asking(json!([[IP], ["10.0.80.3"]])));
        site.put([spare.clone(), pod]).settle();
        site.assert_refused("p-0", complaint);
        assert_eq!(site.record(IP), None, "{step}");
        assert_eq!(attribute_of(site.record("10.0.80.3").unwrap()), Default::default(), "{step}");
        assert_eq!(site.outside().assigned.len(), 0, "{step}");
        assert_eq!(site.outside().calls.len(), provider_calls, "{step}");
        site.recover();
        assert_eq!(site.ips_of("p-0"), [IP, "10.0.80.3"], "{step}");
    }
}

#[test]
fn a_spare_ip_is_spare_again_when_the_bind_fails() {
    let mut site = Site::new();
    site.fail("/binding", Mishap::Refused(403));
    site.put([
        workload("Deployment", "dp", 1),
        record(IP, "dp_ns1_dp_", 1),
        pod_of("ReplicaSet", "dp-x-a", "never"),
    ]);
    site.settle();
    assert_eq!(site.outside().calls.len(), 2);
    assert_eq!(
        (site.key_of(IP), &site.record(IP).unwrap()["spec"]["policy"]),
        (Some("dp_ns1_dp_"), &json!(1))
    );
}

#[test]
fn a_call_with_no_answer_keeps_its_ip_until_it_is_known_and_undone() {
    for unanswered in [CREATE, "AssignIP"] {
        let mut site = Site::new();
        site.fail(unanswered, Mishap::ReplyLost);
        site.add([on_c("p").with(asking(json!([[IP]])))]);
        site.remove(&pod("p"));
        site.add([pod("q").with(asking(json!([[IP]])))]);
        site.wait(100);
        site.assert_refused("q", "NoFIPLeft");
        assert_eq!(site.keys(), ["NULL_ns1_NULL_p"]);
        site.recover();
        assert_eq!((site.ip_of("q").as_str(), site.key_of(IP)), (IP, Some("NULL_ns1_NULL_q")));
    }
}

#[test]
fn a_pod_is_told_why_it_waits_for_a_silent_provider() {
    let mut site = Site::new();
    site.fail("AssignIP", Mishap::ReplyLost);
    site.put([on_c("p")]).wait(20);
    site.assert_refused("p", "waiting for ip 10.0.80.2 of NULL_ns1_NULL_p to be put back: no answer");
    assert!(site.notes("FloatingIPRetrying").contains(&"no answer; the IP stays taken meanwhile"));
    cordon_c(&mut site);
    site.recover();
    assert_eq!((site.keys().len(), site.outside().assigned.len()), (0, 0));
}

#[test]
fn a_bind_with_no_answer_keeps_the_ip_whatever_a_resend_is_told() {
    let mut site = Site::new();
    site.fail("/binding", Mishap::Refused(504));
    site.add([on_c("p")]);
    site.outside().mishaps = vec![("/binding", Mishap::Refused(403))];
    site.wait(200);
    assert_eq!(site.outside().calls, ["AssignIP 10.0.80.2 c"]);
    site.recover();
    assert_eq!(site.ip_of("p"), IP);
}

#[test]
fn an_ip_that_someone_took_unseen_is_left_alone_and_another_is_picked() {
    let mut site = Site::new();
    let mut usual = std::mem::replace(&mut site.intercept, Box::new(|_, _| None));
    site.intercept = Box::new(move |request, store| {
        if store.get(&reservation(IP)).is_none() {
            store.put(reservation(IP));
        }
        usual(request, store)
    });
    site.add([on_c("p")]);
    assert_eq!(site.ip_of("p"), "10.0.80.3");
    assert_eq!(site.key_of(IP), Some("pool__reserved-for-node_"));
    assert_eq!(site.outside().calls, ["AssignIP 10.0.80.3 c"]);
}

#[test]
fn a_bind_that_a_crash_cut_short_moves_its_ip_before_assigning_it_again() {
    let mut site = Site::new();
    site.outside().assigned.insert(IP.to_owned(), "b".to_owned());
    site.add([record(IP, "NULL_ns1_NULL_p", 0).with(attribute("b", "u1")), on_c("p")]);
    assert_eq!(site.outside().calls, ["UnAssignIP 10.0.80.2 b", "AssignIP 10.0.80.2 c"]);
    assert_eq!(site.ip_of("p"), IP);
}

#[test]
fn an_earlier_leaders_binding_finds_its_ip_still_there_however_late_it_lands() {
    let mut site = Site::new();
    site.fail("/binding", Mishap::Refused(403));
    site.put([record(IP, "NULL_ns1_NULL_p", 0).with(attribute("b", "u1")), on_c("p")]).settle();
    assert_eq!(attribute_of(site.record(IP).unwrap()), ("c".to_owned(), "u1".to_owned()));
    site.store.patch(&pod("p"), running_with(IP, "b"));
    site.settle();
    assert_eq!(site.outside().assigned[IP], "b");
    assert_eq!(attribute_of(site.record(IP).unwrap()).0, "b");
}

#[test]
fn a_pod_that_another_scheduler_binds_meanwhile_leaves_no_ip_behind() {
    let mut site = Site::new();
    site.fail("/binding", Mishap::Refused(504));
    site.add([on_c("p")]);
    site.store.patch(&pod("p"), on("a"));
    site.wait(2);
    assert_eq!((site.keys().len(), site.outside().assigned.len()), (0, 0));
}

#[test]
fn a_node_that_can_no_longer_host_the_ip_is_not_bound_to() {
    let mut site = Site::new();
    site.fail("/AssignIP", Mishap::ReplyLost);
    site.put([on_c("p")]).settle();
    site.put([node("c", "10.49.27.9")]);
    site.recover();
    assert_eq!(site.outside().calls[2..], ["UnAssignIP 10.0.80.2 c", "AssignIP 10.49.27.205 c"]);
    assert_eq!(site.ip_of("p"), "10.49.27.205");
}
