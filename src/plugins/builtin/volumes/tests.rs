//! What happens after the filter. The differential test covers the filters' verdicts.

use serde_json::{Value, json};

use crate::testing::volumes::*;
use crate::testing::{HOSTNAME, With, World, config, node, on, pod, priority};

fn world_with(profile: Value) -> World {
    let mut world = World::new(&config(profile), 1);
    world.put([node("a", "8"), node("b", "8"), class("static", "kubernetes.io/no-provisioner", json!({}))]);
    world.put([class("dynamic", "csi.example.com", json!({}))]);
    world
}

fn world() -> World {
    world_with(json!({}))
}

fn user_of(name: &str, claim: &str) -> Value {
    pod(name, "1").with(mounting([of_claim(claim)]))
}

fn selected_node(world: &World, name: &str) -> Value {
    world.store.get(&claim(name, "", 0)).unwrap()["metadata"]["annotations"][SELECTED_NODE].clone()
}

#[test]
fn a_claim_gets_the_smallest_volume_that_fits_and_no_volume_goes_to_two_claims() {
    let mut world = world();
    let on_a = |name, size| volume(name, "static", size).with(only_where(HOSTNAME, &["a"]));
    world.put([on_a("tiny", 1), on_a("snug", 5), on_a("vast", 50)]);
    for name in ["x", "y", "z"] {
        world.put([claim(name, "static", 4), user_of(name, name)]).settle();
    }
    let given = |name| Some(world.store.volume_of(&claim(name, "", 0))?["metadata"].clone());
    assert_eq!(given("x").unwrap()["name"], "snug");
    assert_eq!(given("y").unwrap()["name"], "vast");
    assert_eq!(given("y").unwrap()["annotations"]["pv.kubernetes.io/bound-by-controller"], "yes");
    assert_eq!(world.node_of("x"), None, "bound before its claim");

    world.provision();
    assert_eq!([world.node_of("x"), world.node_of("y")], [Some("a"); 2]);
    assert!(world.message_of("z").contains("2 node(s) didn't find available persistent volumes to bind"));
    world.put([volume("late", "static", 4).with(only_where(HOSTNAME, &["b"]))]).wait(10).provision();
    assert_eq!(world.node_of("z"), Some("b"));
}

#[test]
fn pods_that_wait_for_a_provisioner_hold_up_no_other() {
    let mut world = world();
    // More than there are bind slots.
    for name in (0..100).map(|number| format!("w{number}")) {
        world.put([claim(&name, "dynamic", 1), pod(&name, "0").with(mounting([of_claim(&name)]))]);
    }
    world.settle().put([pod("plain", "1")]).settle();
    assert!(world.node_of("plain").is_some());
    assert!(world.node_of("w99").is_none() && selected_node(&world, "w99").is_string());
    assert_eq!(json!(world.provision().node_of("w99")), selected_node(&world, "w99"));
}

#[test]
fn the_wait_for_a_volume_ends_at_the_timeout_and_gives_the_room_back() {
    let mut world =
        world_with(json!({"pluginConfig": [{"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 30}}]}));
    world.store.delete(&node("b", "8"));
    world.put([claim("c", "dynamic", 1), pod("slow", "8").with(mounting([of_claim("c")]))]).settle();
    world.put([pod("next", "8")]).wait(29);
    assert_eq!((world.node_of("next"), world.message_of("slow")), (None, ""));
    assert!(
        world.wait(1).message_of("slow").ends_with(r#"persistentvolumeclaim "c" was not bound within 30s"#)
    );
    assert_eq!(world.node_of("next"), Some("a"));
}

#[test]
fn a_provisioner_that_removes_the_annotation_has_the_pod_scheduled_again() {
    let mut world = world();
    world.put([claim("c", "dynamic", 1), user_of("p", "c")]).settle();
    let first = selected_node(&world, "c");
    world.store.patch(&node(first.as_str().unwrap(), "8"), json!({"spec": {"unschedulable": true}}));
    world.store.patch(&claim("c", "", 0), json!({"metadata": {"annotations": {SELECTED_NODE: null}}}));
    assert!(world.settle().message_of("p").ends_with(r#"provisioning failed for PVC "c""#));
    assert_eq!(world.wait(10).provision().node_of("p"), Some(if first == "a" { "b" } else { "a" }));
}

#[test]
fn pods_that_share_an_unbound_claim_go_to_one_node() {
    let mut world = world();
    world.put([claim("c", "dynamic", 1)]).put(["p", "q", "r"].map(|name| user_of(name, "c"))).provision();
    let node = selected_node(&world, "c");
    assert!(node.is_string());
    assert_eq!(["p", "q", "r"].map(|name| world.node_of(name)), [node.as_str(); 3]);
}

#[test]
fn a_generic_ephemeral_claim_must_exist_and_be_the_pods_own() {
    let mut world = world();
    world.put([pod("p", "1").with(mounting([json!({"ephemeral": {}})]))]).settle();
    assert!(world.message_of("p").contains(r#"to create the persistentvolumeclaim "p-v0""#));
    assert!(world.put([claim("p-v0", "dynamic", 1)]).wait(10).message_of("p").contains("(pod is not owner)"));

    let owner = json!({"uid": world.pod("p")["metadata"]["uid"], "controller": true});
    world.store.patch(&claim("p-v0", "", 0), json!({"metadata": {"ownerReferences": [owner]}}));
    assert!(world.wait(10).provision().node_of("p").is_some());
}

#[test]
fn a_missing_class_is_named_and_its_arrival_wakes_the_pod() {
    let mut world = world();
    world.put([claim("c", "late", 1), user_of("p", "c"), pod("other", "1")]).settle();
    assert!(world.message_of("p").contains(r#"storageclass "late" of persistentvolumeclaim "c" not found"#));
    assert!(world.node_of("other").is_some());
    assert!(
        world.put([class("late", "csi.example.com", json!({}))]).wait(10).provision().node_of("p").is_some()
    );
}

#[test]
fn a_read_write_once_pod_claim_passes_to_a_pod_of_higher_priority() {
    let mut world = world();
    let exclusive = claim("c", "static", 1).with(json!({"spec": {"accessModes": ["ReadWriteOncePod"]}}));
    world.put(bound(exclusive, volume("v", "static", 1))).put([user_of("owner", "c").with(on("a"))]);
    assert!(world.put([user_of("equal", "c")]).settle().message_of("equal").contains("ReadWriteOncePod"));
    world.put([user_of("urgent", "c").with(priority(1))]).wait(10);
    assert_eq!((world.node_of("urgent"), world.node_of("equal")), (Some("a"), None));
    assert!(world.store.get(&pod("owner", "1")).is_none());
}

#[test]
fn a_volume_limit_counts_claims_that_are_still_being_provisioned() {
    let mut world = world();
    let limited = |name: &str| {
        let driver = json!({"name": "csi.example.com", "allocatable": {"count": 1}});
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [driver]}})
    };
    world.put([limited("a"), limited("b")]);
    for name in ["x", "y", "z"] {
        world.put([claim(name, "dynamic", 1), user_of(name, name)]).settle();
    }
    assert!(world.provision().message_of("z").contains("2 node(s) exceed max volume count"));
    let freed = world.node_of("x").map(str::to_owned);
    world.store.delete(&pod("x", "1"));
    assert_eq!(world.wait(10).provision().node_of("z"), Some(freed.unwrap().as_str()));
}

#[test]
fn a_pod_that_awaits_a_volume_is_told_when_its_node_is_deleted() {
    let mut world = world();
    let gone = selected_node(world.put([claim("c", "dynamic", 1), user_of("p", "c")]).settle(), "c");
    let gone = gone.as_str().unwrap();
    world.store.delete(&node(gone, "8"));
    assert_eq!(
        world.settle().message_of("p"),
        format!("node {gone} was deleted before the pod could be bound")
    );
    let message = world.wait(30).message_of("p");
    assert!(message.contains(&format!("awaits a volume on node {gone}, which is gone")), "{message}");
}

fn decide_on_what_is_known(world: &mut World) {
    while world.core().decide() {}
}

#[test]
fn a_new_pod_is_not_bound_by_the_old_claim_of_that_name() {
    let mut world = world();
    let on = |node: &str| {
        bound(claim("c", "static", 1), volume(node, "static", 1).with(only_where(HOSTNAME, &[node])))
    };
    world.put(on("a")).settle().store.delete(&claim("c", "", 0));
    world.put(on("b")).put([user_of("p", "c")]).catch_up_on("Pod");
    decide_on_what_is_known(&mut world);
    assert_eq!(world.wait(5).node_of("p"), Some("b"));
}

#[test]
fn a_new_claim_is_not_provisioned_for_the_old_pod_of_that_name() {
    let mut world = world();
    let pinned = |node: &str| user_of("p", "c").with(json!({"spec": {"nodeSelector": {HOSTNAME: node}}}));
    world.put([pinned("a")]).wait(5).store.delete(&pinned("a"));
    world.put([claim("c", "dynamic", 1), pinned("b")]).catch_up_on("PersistentVolumeClaim");
    decide_on_what_is_known(&mut world);
    assert_eq!(world.provision().wait(5).provision().node_of("p"), Some("b"));
}

#[test]
fn a_migrated_disk_goes_by_the_drivers_zone_label() {
    let disk = json!({"spec": {"csi": null, "gcePersistentDisk": {"pdName": "disk"}}});
    let disk = volume("v", "static", 1)
        .with(disk)
        .with(only_where("failure-domain.beta.kubernetes.io/zone", &["z"]));
    let mut world = world();
    world.put([node("b", "8").with(json!({"metadata": {"labels": {"topology.gke.io/zone": "z"}}}))]);
    world.put(bound(claim("c", "static", 1), disk)).put([user_of("p", "c")]);
    assert!(
        world.settle().message_of("p").contains("2 node(s) didn't match PersistentVolume's node affinity")
    );

    let annotations = json!({"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/gce-pd"});
    let metadata = json!({"name": "b", "annotations": annotations});
    world.put([json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": metadata})]);
    assert_eq!(world.settle().node_of("p"), Some("b"));
}

#[test]
fn a_pod_with_many_claims_gets_a_volume_for_each_where_there_are_enough() {
    let mut world = world();
    let names: Vec<String> = (0..60).map(|number| format!("c{number}")).collect();
    for (node, count) in [("a", 59), ("b", 60)] {
        let local =
            |number| volume(&format!("{node}{number}"), "static", 1).with(only_where(HOSTNAME, &[node]));
        world.put((0..count).map(local));
    }
    world.put(names.iter().map(|name| claim(name, "static", 1)));
    world.put([pod("p", "1").with(mounting(names.iter().map(|name| of_claim(name))))]);
    assert_eq!(world.provision().node_of("p"), Some("b"));
}
