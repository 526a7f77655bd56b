//! The routes, without HTTP.

use serde_json::{Value, json};

use super::objects::*;
use super::site::{Mishap, Site};
use crate::plugins::floating_ip::api::{Answer, Reply};
use crate::testing::{With, phase};

fn body(outcome: Answer) -> Value {
    let (Ok(Reply(status, body)) | Err(Reply(status, body))) = outcome;
    assert_eq!(body.get("code").unwrap_or(&json!(200)), status);
    body
}

fn list(site: &mut Site, query: &str) -> Value {
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    let (query, routes) =
        (pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(), site.routes());
    body(site.complete(routes.list(&query)))
}

fn release(site: &mut Site, items: Value) -> Value {
    let routes = site.routes();
    body(site.complete(routes.release(json!({"ips": items}).to_string().as_bytes())))
}

fn put_pool(site: &mut Site, pool: Value) -> Value {
    let routes = site.routes();
    body(site.complete(routes.put_pool(pool.to_string().as_bytes())))
}

fn stocked() -> Site {
    let mut site = Site::new();
    site.add([
        pod_of("StatefulSet", "web-0", "never").with(running_with("10.0.80.2", "c")),
        record("10.0.80.3", "sts_ns1_web_web-1", 2)
            .with(json!({"spec": {"updateTime": "2020-01-02T03:04:05Z"}})),
        record("10.0.80.4", "NULL_ns0_NULL_p-0", 2),
        record("10.0.81.2", "dp_ns1_dp_", 2),
        record("10.0.81.3", "pool__pl1_", 2),
        reservation("10.0.81.4"),
    ]);
    site
}

#[test]
fn case_19_the_last_page_of_every_configured_ip() {
    let mut site = Site::new();
    site.settle();
    let free = |ip: &str| json!({"ip": ip, "policy": 0, "updateTime": "0001-01-01T00:00:00Z"});
    assert_eq!(
        list(&mut site, "size=4&page=2"),
        json!({
            "last": true, "totalElements": 10, "totalPages": 3, "first": false, "numberOfElements": 2,
            "size": 4, "number": 2, "content": [free("10.49.27.217"), free("10.49.27.218")],
        })
    );
    let beyond = list(&mut site, "size=4&page=9");
    assert_eq!((&beyond["number"], beyond.get("content")), (&json!(2), None));
}

#[test]
fn a_list_is_selected_by_keyword_or_prefix_and_says_what_is_releasable() {
    let mut site = stocked();
    for (query, expected) in [
        ("keyword=web-&poolName=pl1", "10.0.80.2 Running, 10.0.80.3 Deleted!"),
        ("namespace=ns1&appName=web&sort=PodName desc", "10.0.80.3 Deleted!, 10.0.80.2 Running"),
        ("namespace=ns1&appName=dp&appType=ReplicaSet", "10.0.81.2 Deleted!"),
        ("namespace=ns0&appName=NULL&appType=NULL", "10.0.80.4 Deleted!"),
        ("poolName=pl1&namespace=ns1", "10.0.81.3 Deleted!"),
        ("poolName=reserved-for-node", "10.0.81.4 "),
        ("namespace=ns1&appName=dp", ""),
        ("sort=namespace asc&size=2&page=3", "10.0.80.4 Deleted!, 10.0.80.2 Running"),
        ("sort=policy&size=2&page=1", "10.49.27.217 , 10.49.27.218 "),
    ] {
        let show = |item: &Value| {
            let mark = if item["releasable"] == true { "!" } else { "" };
            format!("{} {}{mark}", item["ip"].as_str().unwrap(), item["status"].as_str().unwrap_or_default())
        };
        let shown: Vec<String> =
            list(&mut site, query)["content"].as_array().into_iter().flatten().map(show).collect();
        assert_eq!(shown.join(", "), expected, "{query}");
    }
    assert_eq!(
        list(&mut site, "keyword=web-1")["content"],
        json!([{
            "ip": "10.0.80.3", "namespace": "ns1", "appName": "web", "podName": "web-1", "policy": 2,
            "appType": "statefulset", "updateTime": "2020-01-02T03:04:05Z", "status": "Deleted", "releasable": true,
        }])
    );
}

#[test]
fn releasing_every_listed_item_frees_all_but_the_live_and_the_reserved() {
    let mut site = stocked();
    let mut items = list(&mut site, "")["content"].take();
    items[1].as_object_mut().unwrap().remove("appType");
    assert_eq!(
        release(&mut site, items),
        json!({
            "code": 202, "message": "Released 8 ips, 2 ips failed, please check the reasons why they failed",
            "unreleased": ["10.0.80.2", "10.0.81.4"],
            "reasons": ["releasable is false, pod status Running", "releasable is false, the ip is reserved"],
        })
    );
    assert_eq!(site.keys(), ["pool__reserved-for-node_", "sts_ns1_web_web-0"]);
}

#[test]
fn a_release_is_checked_against_the_record_the_live_pod_and_the_provider() {
    let mut site = stocked();
    let item = |ip: &str, pod: &str| json!({"ip": ip, "namespace": "ns1", "appName": "web", "podName": pod});
    let refusal = release(&mut site, json!([item("10.0.80.3", "web-1"), item("ten", "web-1")]));
    assert_eq!(refusal, json!({"code": 400, "message": "bad request: \"ten\" is not a valid ip"}));
    let reason = |site: &mut Site, item: Value| release(site, json!([item]))["reasons"][0].take();
    assert_eq!(
        reason(&mut site, item("10.0.80.3", "web-7")),
        "ip allocated to another pod sts_ns1_web_web-1"
    );
    site.add([pod("web-1").with(json!({"spec": {"containers": [{}]}})).with(with_uid("u1"))]);
    assert_eq!(reason(&mut site, item("10.0.80.3", "web-1")), "pod ns1_web-1 (uid u1) is running");

    site.fail("UnAssignIP", Mishap::Refused(0));
    site.store.patch(&pod("web-0"), phase("Succeeded"));
    site.settle();
    assert_eq!(reason(&mut site, item("10.0.80.2", "web-0")), "releasable is false, pod status Succeeded");
    site.remove(&pod("web-0"));
    assert_eq!(
        reason(&mut site, item("10.0.80.2", "web-0")),
        "UnAssignIP of 10.0.80.2 on node c failed: quota"
    );
    assert_eq!(site.keys().len(), 6);
    site.outside().mishaps.clear();
    let twice = json!([item("10.0.80.2", "web-0"), item("10.0.80.2", "web-0")]);
    assert_eq!(release(&mut site, twice), json!({"code": 200, "message": ""}));
    assert_eq!(site.outside().calls, ["UnAssignIP 10.0.80.2 c"]);
}

#[test]
fn case_18_a_pool_pre_allocates_what_there_is_and_shrinking_or_deleting_it_frees_nothing() {
    let mut site = Site::new();
    site.add([pod("p-0").with(in_pool("pl1"))]);
    let mut resize =
        |size: u32| put_pool(&mut site, json!({"name": "pl1", "size": size, "preAllocateIP": true}));
    assert_eq!(resize(3), json!({"code": 200, "message": "", "realPoolSize": 3}));
    assert_eq!(resize(12), json!({"code": 202, "message": "No enough IPs", "realPoolSize": 10}));
    assert_eq!(resize(1), json!({"code": 200, "message": "", "realPoolSize": 10}));
    let routes = site.routes();
    assert_eq!(
        body(site.complete(routes.get_pool("pl1")))["pool"],
        json!({"name": "pl1", "size": 1, "preAllocateIP": true})
    );
    assert_eq!(body(site.complete(routes.delete_pool("pl1")))["code"], 200);
    for gone in [site.complete(routes.get_pool("pl1")), site.complete(routes.delete_pool("pl1"))] {
        assert_eq!(body(gone), json!({"code": 404, "message": "not found: pool pl1"}));
    }
    site.wait(200);
    assert_eq!(site.keys().len(), 10);
}

#[test]
fn a_bad_pool_is_refused_and_a_failed_write_is_reported() {
    let mut site = Site::new();
    site.settle();
    for (pool, message) in [
        (json!({"size": 1}), "pool name is empty"),
        (json!({"name": "a_b"}), "pool name \"a_b\" must not contain '_'"),
        (json!({"name": "../x"}), "\"../x\" is not a valid pool name"),
        (json!({"name": "a", "size": -1}), "size: invalid value: integer `-1`, expected u32"),
        (json!([]), "expected a map"),
    ] {
        assert_eq!(
            put_pool(&mut site, pool),
            json!({"code": 400, "message": format!("bad request: {message}")})
        );
    }
    assert_eq!(site.writes(), 0);
    site.fail("floatingips", Mishap::Refused(403));
    let reply = put_pool(&mut site, json!({"name": "a", "size": 1, "preAllocateIP": true}));
    assert_eq!(reply["message"], "server error: cannot take ip 10.0.80.2: refused");
    site.recover();
    site.wait(20);
    assert_eq!(site.keys(), ["pool__a_"]);
}
