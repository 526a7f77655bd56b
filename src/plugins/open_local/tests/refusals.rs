//! What a pod is told, and that no other pod suffers.

use super::*;
use crate::model::EventKind;
use crate::plugins::open_local::books::TAKES_OVER;

#[track_caller]
fn assert_told(world: &mut World, refused: Value, texts: &[&str]) {
    world.put([refused, pod("other", "1")]).wait(5);
    for text in texts {
        assert!(world.message_of("p").contains(text), "{}", world.message_of("p"));
    }
    assert!(world.node_of("other").is_some());
}

fn claiming(world: &mut World, class: &str, size: i64) -> Value {
    world.put([claim("c", class, size)]);
    user("p", [of_claim("c")])
}

#[test]
fn case_13_too_few_devices_and_devices_too_small() {
    for (class, size, texts) in [
        (
            "ssd",
            10,
            ["1 node(s) had too few free devices of type ssd.", "free device not enough for device PVCs"],
        ),
        (
            "hdd",
            200,
            [
                "only smaller free devices of type hdd.",
                "Insufficient Device storage, pvc requested size is 200Gi",
            ],
        ),
    ] {
        let mut world = world("c");
        let pod = claiming(&mut world, class, size);
        assert_told(&mut world, pod, &texts);
    }
}

#[test]
fn the_count_of_nodes_names_no_node_and_the_nearest_miss_does() {
    let sentence = "0/5 nodes are available: 1 node(s) had no local storage pool, 1 node(s) had no volume group named \
                    ssd, 3 Insufficient LVM storage in volume group ssd. Open-Local on c: Insufficient LVM storage on \
                    node c, vg is ssd, pvc requested 301Gi, vg used 0, vg capacity 300Gi";
    assert_told(&mut world("abcde"), user("p", [inline("ssd", 301)]), &[sentence]);
}

#[test]
fn a_bad_inline_volume_or_annotation_is_named() {
    let with = |attributes: Value| {
        user("p", [inline("ssd", 1).with(json!({"csi": {"volumeAttributes": attributes}}))])
    };
    for (pod, text) in [
        (with(json!({"vgName": ""})), "no vgName found in inline volume of Pod default/p"),
        (
            with(json!({"size": "lots"})),
            r#"the size "lots" of inline volume "v0" is not a positive quantity"#,
        ),
        (with(json!({"size": "0"})), r#"the size "0" of"#),
        (with(json!({"size": "-1Gi"})), r#"the size "-1Gi" of"#),
        (with(json!({"size": "9e99"})), "Insufficient LVM storage"),
        (
            with(json!({})).with(json!({"metadata": {"annotations": {TAKES_OVER: "a/b"}}})),
            r#"name of a pod in this namespace, not "a/b""#,
        ),
    ] {
        assert_told(&mut world("c"), pod, &[text]);
    }
}

#[test]
fn a_bad_or_missing_class_is_named() {
    for (name, text) in [
        ("tape", "mediaType tape not support! pvc: default/c"),
        ("mounted", "its class has volumeType MountPoint but no MountPoint path"),
        ("absent", r#"storageclass "absent" of persistentvolumeclaim "c" not found"#),
    ] {
        let mut world = world("c");
        world.put([class("tape", DRIVER, json!({"volumeType": "Device", "mediaType": "tape"}))]);
        world.put([class("mounted", DRIVER, json!({"volumeType": "MountPoint"}))]);
        let pod = claiming(&mut world, name, 1);
        assert_told(&mut world, pod, &[text]);
    }
}

#[test]
fn an_absent_crd_stops_only_the_pods_that_need_it() {
    let mut world = world("c");
    world.absent = vec!["nodelocalstorages", "volumesnapshots", "volumesnapshotclasses"];
    assert_told(
        &mut world,
        user("p", [inline("ssd", 1)]),
        &["nodelocalstorages.csi.aliyun.com is not installed"],
    );
}

#[test]
fn a_bound_claim_needs_no_class() {
    let mut world = world("c");
    world.put(bound(claim("c", "gone", 1), local_volume("v", "c", 1, json!({"vgName": "ssd"}))));
    world.put(bound(claim("plain", "", 1), volume("w", "", 1)));
    assert_eq!(world.put([user("p", ["c", "plain"].map(of_claim))]).settle().node_of("p"), Some("c"));
}

#[test]
fn a_malformed_pool_annotation_is_reported_and_replaced() {
    let mut world = world("c");
    let pod = claiming(&mut world, "lvm", 1).with(json!({"metadata": {"annotations": {ON_POD: "{oops"}}}));
    assert_eq!(world.put([pod]).provision().node_of("p"), Some("c"));
    assert_eq!(pool(&world, "c"), "ssd");
    assert!(
        world
            .events
            .iter()
            .any(|it| matches!(&it.kind, EventKind::Other(event) if event.reason == "InvalidAnnotation"))
    );
}
