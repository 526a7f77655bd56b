//! The args, the ConfigMap, and what keeps the plugin from acting.

use serde_json::{Value, json};

use super::objects::*;
use super::site::{Mishap, Site, config_with};
use crate::config::Config;
use crate::framework::Registry;
use crate::plugins::floating_ip::ipam::Ipam;
use crate::simulate::Simulation;
use crate::testing::{With, config_of};

const IP: &str = "10.0.80.2";

fn only(ips: &[&str]) -> Value {
    json!([entry(&["10.49.29.0/24"], "10.0.80", ips)])
}

#[test]
fn bad_args_name_their_field_and_unknown_ones_are_only_warned_of() {
    let parse = |args| Config::parse(&config_with(args), &Registry::default());
    for (args, complaint) in [
        (
            json!({"floatingips": only(&["10.0.81.2"])}),
            "floatingips[0].ips[0]: ip range 10.0.81.2 not in subnet",
        ),
        (json!({"resyncInterval": "1m"}), "resyncInterval: expected a whole number"),
        (json!({"cloudProviderGrpcAddr": "http://provider"}), "is not host:port"),
        (json!({"configMapName": "a/b"}), "configMapName: \"a/b\" is not a valid name"),
        (json!({"apiAddress": "9041"}), "apiAddress: \"9041\" is not an IP address and a port"),
        (json!({"schedule_plugin": {}}), "its fields go directly under args"),
    ] {
        let error = parse(args).err().unwrap();
        assert!(error.contains(complaint), "{error}");
    }
    let warnings = parse(json!({"storageDriver": "k8s-crd", "resyncIntervall": 2, "RESYNCINTERVAL": 0}))
        .unwrap()
        .warnings;
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert!(warnings[0].contains("the nearest valid name is \"resyncInterval\""), "{warnings:?}");
}

#[test]
fn profiles_share_one_set_of_args() {
    let profile = |name: &str, args: Value| {
        let plugin = json!({"name": "FloatingIP", "args": args});
        json!({"schedulerName": name, "plugins": {"multiPoint": {"enabled": [{"name": "FloatingIP"}]}}, "pluginConfig": [plugin]})
    };
    let parse = |second| {
        let profiles =
            json!({"profiles": [profile("one", json!({"resyncInterval": 2})), profile("two", second)]});
        Config::parse(&config_of(profiles), &Registry::default()).err()
    };
    assert_eq!((parse(json!({})), parse(json!({"ResyncInterval": 2}))), (None, None));
    assert!(parse(json!({"resyncInterval": 3})).unwrap().contains("an earlier profile gives others"));
}

#[test]
fn inline_entries_or_another_config_map_replace_the_usual_one() {
    let elsewhere = json!({"metadata": {"namespace": "ns1", "name": "ips"}, "data": {"mine": only(&["10.0.80.9"]).to_string()}});
    for args in [
        json!({"floatingips": only(&["10.0.80.9"])}),
        json!({"floatingips": [], "configMapNamespace": "ns1", "configMapName": "ips", "floatingipKey": "mine"}),
    ] {
        let mut site = Site::with(args, 1);
        site.add([config_map(&entries()).with(elsewhere.clone()), pod("p")]);
        assert_eq!(site.ip_of("p"), "10.0.80.9");
    }
}

#[test]
fn nothing_is_given_out_until_a_good_configuration_has_loaded_and_that_one_outlasts_bad_edits() {
    let mut site = Site::new();
    let bad = config_map(&json!([only(&[IP])[0], only(&["10.0.80.5", "10.0.80.6"])[0]]));
    let complaint =
        "floatingips[1].ips[1]: ip range 10.0.80.5 and 10.0.80.6 can be merge to one or has wrong order";
    site.store.delete(&bad);
    site.add([pod("p")]);
    site.assert_refused("p", "the ConfigMap kube-system/floatingip-config does not exist");
    site.add([bad.clone()]);
    site.assert_refused("p", complaint);
    site.add([config_map(&json!([]))]);
    site.assert_refused("p", "4 FloatingIPPlugin:NoFIPConfigNode");
    site.add([config_map(&only(&["10.0.80.2~10.0.80.4"]))]);
    assert_eq!(site.ip_of("p"), IP);

    site.add([bad.clone(), bad.clone(), pod("q")]);
    assert_eq!(
        site.notes("InvalidFloatingIPConfig"),
        [
            format!("{complaint}; no IP is given out"),
            format!("{complaint}; the last good configuration stays")
        ]
    );
    site.remove(&bad);
    site.add([pod("r")]);
    assert_eq!(site.keys().len(), 3);
}

#[test]
fn an_edit_deletes_no_record_and_an_ip_outside_the_ranges_is_not_reissued() {
    let mut site = Site::new();
    let (web, db) = (pod_of("StatefulSet", "web-0", ""), pod_of("StatefulSet", "db-0", "never"));
    site.add([config_map(&only(&["10.0.80.2~10.0.80.3"])), web.clone(), db.clone()]);
    let (webs, dbs) = (site.ip_of("web-0"), site.ip_of("db-0"));
    site.remove(&db);
    site.put([config_map(&only(&[]))]).wait(200);
    site.restart().put([db, pod("p")]).wait(200);
    assert_eq!(site.keys(), ["sts_ns1_db_db-0", "sts_ns1_web_web-0"]);
    site.assert_refused("db-0", "NoFIPLeft");

    site.add([config_map(&only(&["10.0.80.2~10.0.80.3"]))]);
    assert_eq!(site.ip_of("db-0"), dbs);
    site.assert_refused("p", "NoFIPLeft");
    site.add([config_map(&only(&[]))]);
    site.remove(&web);
    assert_eq!(site.record(&webs), None);
    site.assert_refused("p", "NoFIPLeft");
}

#[test]
fn memory_follows_the_ips_in_use_and_not_the_ranges() {
    let mut site = Site::new();
    let huge = only(&["10.0.0.2~10.255.255.254"])[0].clone().with(json!({"subnet": "10.0.0.0/8"}));
    let pods = (0..40).map(|n| pod(&format!("p{n}")));
    site.add(pods.clone().chain([config_map(&json!([huge]))]));
    assert_eq!(site.inspect(|ipam: &mut Ipam| ipam.book.audit()), 41);
    pods.for_each(|pod| site.store.delete(&pod));
    site.wait(61);
    assert_eq!(site.inspect(|ipam: &mut Ipam| ipam.book.audit()), 1);
}

/// Work of every sort, none of which may be done yet.
fn with_work_waiting(site: &mut Site) {
    site.add([
        pod("p"),
        pod("old").with(running_with("10.0.80.4", "c")),
        record("10.0.80.3", "NULL_ns1_NULL_gone", 0).with(attribute("c", "u0")),
        pool("pl1", 1, true),
        crate::testing::pod("ordinary", "1"),
    ]);
}

const WORK_DONE: [&str; 3] = ["NULL_ns1_NULL_old", "NULL_ns1_NULL_p", "pool__pl1_"];

#[test]
fn while_galaxy_ipams_lease_is_renewed_nothing_is_written_whatever_its_clock_says() {
    let mut site = Site::new();
    site.put([lease("1970-01-01T00:00:00Z")]);
    with_work_waiting(&mut site);
    for second in 1..10 {
        site.put([lease(&format!("1970-01-01T00:00:0{second}Z"))]).wait(10);
    }
    site.assert_refused(
        "p",
        "galaxy-ipam is still running: the Lease kube-system/galaxy-ipam is held by galaxy-1",
    );
    assert!(crate::testing::World::node_of(&site, "ordinary").is_some());
    let routes = site.routes();
    assert_eq!(site.complete(routes.put_pool(br#"{"name": "pl2"}"#)).unwrap_err().0, 500);
    assert_eq!(site.complete(routes.delete_pool("pl1")).unwrap_err().0, 500);
    assert_eq!(site.complete(routes.release(br#"{"ips": []}"#)).unwrap_err().0, 500);

    site.fail("leases", Mishap::Refused(500));
    site.wait(200);
    assert_eq!(site.writes(), 0);
    site.recover();
    assert_eq!(site.keys(), WORK_DONE);
}

#[test]
fn a_lease_that_lapsed_long_ago_or_is_deleted_stops_nothing() {
    let mut site = Site::new();
    site.wait(100).put([lease("1970-01-01T00:00:00Z")]).restart();
    with_work_waiting(&mut site);
    assert_eq!(site.keys(), WORK_DONE);
    site.add([lease("1970-01-01T00:00:01Z"), pod("q")]);
    site.assert_refused("q", "galaxy-ipam is still running");
    site.remove(&lease(""));
    assert_eq!(site.keys().len(), 4);
}

#[test]
fn nothing_is_written_while_the_lease_or_the_records_cannot_be_read() {
    for (plural, complaint) in [
        ("leases", "cannot tell whether galaxy-ipam has stopped: cannot read leases.coordination.k8s.io"),
        ("floatingips", "cannot read floatingips.galaxy.k8s.io"),
    ] {
        let mut site = Site::new();
        site.absent.push(plural);
        with_work_waiting(&mut site);
        site.wait(200);
        site.assert_refused("p", complaint);
        assert_eq!(site.writes(), 0);
        site.absent.clear();
        site.restart().wait(2);
        assert_eq!(site.keys(), WORK_DONE);
    }
}

#[test]
fn a_simulation_runs_out_of_ips_as_a_cluster_would() {
    let config = config_with(json!({"floatingips": only(&[IP]), "cloudProviderGrpcAddr": "provider:1"}));
    let mut simulation = Simulation::new(&config, &Registry::default(), 1).unwrap();
    simulation.apply(&format!("{}\n---\n{}\n---\n{}", node("c", "10.49.29.3"), pod("p"), pod("q"))).unwrap();
    let mut decisions = simulation.settle();
    decisions.sort_by(|left, right| left.name.cmp(&right.name));
    assert_eq!(decisions[0].node.as_deref(), Some("c"));
    assert!(decisions[1].message.contains("NoFIPLeft"), "{decisions:?}");
}
