//! What counts against a pool, for how long, and what the driver is told.

use super::*;
use crate::io::IoError;
use crate::plugins::open_local::books::TAKES_OVER;
use crate::testing::provisioning::Chore;
use crate::testing::{on, phase, priority};

fn sized(size: i64) -> Value {
    json!({"storage": format!("{size}Gi")})
}

fn next_chore(world: &mut World) -> &mut World {
    let work: Chore = world.settle().store.storage_chores().remove(0);
    world.store.carry_out(work);
    world
}

fn refuse_binds(world: &mut World) {
    world.intercept = Box::new(|request, _| {
        request.path.ends_with("/binding").then(|| Err(IoError::answered(403, "refused")))
    });
}

#[test]
fn case_16_a_volumes_life() {
    let (mut world, claim) = (world("c"), claim("c", "lvm", 40));
    world.put([claim.clone(), user("p", [of_claim("c")])]);
    let mut history = vec![used(&mut world, "c", "ssd")];
    history.push(used(next_chore(&mut world), "c", "ssd"));
    history.push(used(world.provision(), "c", "ssd"));
    let volume = world.store.volume_of(&claim).unwrap().clone();
    world.store.patch(&claim, json!({"spec": {"resources": {"requests": sized(60)}}}));
    history.push(used(&mut world, "c", "ssd"));
    world.store.patch(&volume, json!({"spec": {"capacity": sized(60)}}));
    history.push(used(&mut world, "c", "ssd"));
    for object in [claim, volume] {
        world.store.delete(&object);
        history.push(used(&mut world, "c", "ssd"));
    }
    assert_eq!(history, [40, 40, 40, 60, 60, 60, 0]);
}

#[test]
fn case_17_an_unbound_claims_pool_goes_on_the_pod_before_a_volume_is_asked_for() {
    let mut world = world("c");
    world.put([claim("d", "hdd", 10), user("p", [of_claim("d")])]).settle();
    let expected = r#"{"pvcAllocates":{"default/d":{"pvcName":"d","pvcNameSpace":"default","vgName":"","deviceName":"/dev/sdc","volumeType":"Device"}}}"#;
    assert_eq!(entries(&world, "p"), Some(expected));
    let paths: Vec<_> =
        world.requests.iter().map(|request| request.path.rsplit_once("default/").unwrap().1).collect();
    let reads =
        ["pods?fieldSelector=metadata.name%3Dp", "persistentvolumeclaims?fieldSelector=metadata.name%3Dd"];
    assert_eq!(paths, [reads, ["pods/p", "persistentvolumeclaims/d"]].concat());
}

#[test]
fn case_18_a_bound_volume_with_no_pool_is_given_one() {
    let mut world = world("abc");
    world.put(bound(claim("c", "lvm", 40), local_volume("v", "c", 40, json!({}))));
    assert_eq!(world.put([user("p", [of_claim("c")])]).settle().node_of("p"), Some("c"));
    let annotations = &world.store.get(&volume("v", "", 0)).unwrap()["metadata"]["annotations"];
    assert_eq!(*annotations, json!({ON_VOLUME: r#"{"vgName":"ssd","deviceName":"","volumeType":"LVM"}"#}));
    assert_eq!(entries(&world, "p"), None);
    assert_eq!(used(&mut world, "c", "ssd"), 40);
}

#[test]
fn case_20_a_pod_takes_over_a_placeholders_space_and_gives_it_back() {
    let mut world = world("c");
    let (placeholder, heir) =
        (user("seat", [inline("ssd", 200)]).with(on("c")), user("heir", [inline("ssd", 200)]));
    assert!(
        world
            .put([placeholder.clone(), heir.clone()])
            .settle()
            .message_of("heir")
            .contains("Insufficient LVM")
    );

    refuse_binds(&mut world);
    world.store.patch(&heir, json!({"metadata": {"annotations": {TAKES_OVER: "seat"}}}));
    assert!(world.wait(2).message_of("heir").contains("refused"));
    assert_eq!(used(&mut world, "c", "ssd"), 200);

    world.intercept = Box::new(|_, _| None);
    assert_eq!(world.wait(20).node_of("heir"), Some("c"));
    world.store.patch(&placeholder, phase("Running"));
    assert_eq!(used(&mut world, "c", "ssd"), 200);
    world.store.delete(&placeholder);
    assert_eq!(used(&mut world, "c", "ssd"), 200);
}

#[test]
fn a_hold_survives_a_restart_and_its_pods_deletion_until_the_claim_loses_its_node() {
    let mut world = world("c");
    world.put([claim("c", "lvm", 200), user("p", [of_claim("c")])]).settle();
    world.put([user("rival", [inline("ssd", 200)]).with(priority(1))]).restart().wait(20);
    assert_eq!((used(&mut world, "c", "ssd"), world.node_of("rival")), (200, None));

    world.store.delete(&pod("p", "1"));
    assert_eq!(world.wait(20).node_of("rival"), None);
    world.store.patch(&claim("c", "", 0), json!({"metadata": {"annotations": {SELECTED_NODE: null}}}));
    assert_eq!(world.wait(20).node_of("rival"), Some("c"));
}

#[test]
fn a_failed_attempt_withdraws_its_entries() {
    let mut world = world("c");
    world.put([claim("c", "lvm", 40), user("p", [of_claim("c")])]).settle();
    assert!(entries(&world, "p").is_some());
    world.store.patch(&node("c", "8"), json!({"spec": {"unschedulable": true}}));
    world.store.patch(&claim("c", "", 0), json!({"metadata": {"annotations": {SELECTED_NODE: null}}}));
    assert_eq!(entries(world.wait(20), "p"), None);
    assert_eq!(used(&mut world, "c", "ssd"), 0);
}

#[test]
fn a_shared_claim_counts_once_and_every_pod_publishes_it() {
    let mut world = world("bc");
    world
        .put([claim("c", "lvm-ssd", 150), user("p", ["c", "c"].map(of_claim)), user("q", [of_claim("c")])])
        .settle();
    assert!(entries(&world, "p").is_some() && entries(&world, "p") == entries(&world, "q"));
    assert_eq!([used(&mut world, "b", "ssd"), used(&mut world, "c", "ssd")], [150, 0]);
    assert_eq!(world.provision().node_of("q"), Some("b"));
}

#[test]
fn inline_space_is_freed_when_its_pod_ends_or_is_evicted_but_a_volumes_is_not() {
    let mut world = world("c");
    world
        .put([claim("c", "lvm", 100), user("keeper", [of_claim("c")]), user("first", [inline("ssd", 200)])])
        .provision();
    assert_eq!(world.put([user("second", [inline("ssd", 200)])]).settle().node_of("second"), None);
    world.store.patch(&pod("first", "1"), phase("Succeeded"));
    assert_eq!(world.wait(20).node_of("second"), Some("c"));

    world.put([user("greedy", [inline("ssd", 201)]).with(priority(2))]).wait(20);
    assert_eq!((world.node_of("greedy"), world.node_of("second")), (None, Some("c")));
    world.put([user("urgent", [inline("ssd", 200)]).with(priority(1))]).wait(20);
    assert_eq!((world.node_of("urgent"), world.node_of("keeper")), (Some("c"), Some("c")));
    assert!(world.store.get(&pod("second", "1")).is_none());
}

#[test]
fn a_pool_that_leaves_and_returns_keeps_its_usage_and_a_larger_one_wakes_the_pod() {
    let mut world = world("c");
    world.put([
        local_volume("v", "c", 250, json!({"vgName": "ssd"})),
        local_storage("c", &[("other", 900)], &[]),
    ]);
    assert!(
        world
            .put([user("p", [inline("ssd", 100)])])
            .settle()
            .message_of("p")
            .contains("no vg pool ssd in node c")
    );
    world.store.delete(&local_storage("c", &[], &[]));
    assert!(world.wait(20).message_of("p").contains("node(c) local storage pool had not been inited"));
    assert!(
        world
            .put([local_storage("c", &[("ssd", 300)], &[])])
            .wait(20)
            .message_of("p")
            .contains("vg used 250Gi")
    );
    assert_eq!(world.put([local_storage("c", &[("ssd", 350)], &[])]).wait(20).node_of("p"), Some("c"));
}

#[test]
fn a_device_is_busy_while_any_volume_names_it() {
    let mut world = world("c");
    let [one, other] = ["one", "other"]
        .map(|name| local_volume(name, "c", 1, json!({"volumeType": "Device", "Device": "/dev/sdc"})));
    world.put([one.clone(), other.clone(), claim("d", "hdd", 10), user("p", [of_claim("d")])]).settle();
    world.store.delete(&one);
    assert_eq!(world.wait(20).provision().node_of("p"), None);
    world.store.delete(&other);
    assert_eq!(world.wait(20).provision().node_of("p"), Some("c"));
}

#[test]
fn the_gauges_are_those_of_the_extender() {
    let mut world = world("c");
    world.put([claim("d", "hdd", 10), user("p", [of_claim("d"), inline("ssd", 2)])]).provision();
    let volume = world.store.volume_of(&claim("d", "", 0)).unwrap()["metadata"]["name"].clone();
    let gauges: Vec<_> = world.metrics().into_iter().filter(|(name, _)| name.starts_with("local_")).collect();
    let bytes = |name: &str, size: i64| (name.to_owned(), (size * GI) as f64);
    let of_volume = format!(
        r#"local_local_pv{{nodename="c",pv_name={volume},pv_type="Device",pvc_name="d",pvc_ns="default",status="Bound",storage_name="/dev/sdc"}}"#
    );
    assert_eq!(
        gauges,
        [
            (r#"local_allocated_num{nodename="c"}"#.to_owned(), 1.0),
            bytes(r#"local_device_available{name="/dev/sdc",nodename="c",type="hdd"}"#, 150),
            (r#"local_device_bind{name="/dev/sdc",nodename="c"}"#.to_owned(), 1.0),
            bytes(r#"local_device_total{name="/dev/sdc",nodename="c",type="hdd"}"#, 150),
            bytes(
                r#"local_inline_volume{nodename="c",pod_name="p",pod_namespace="default",vgname="ssd",volume_name="v1"}"#,
                2
            ),
            bytes(&of_volume, 10),
            bytes(r#"local_volume_group_total{nodename="c",vgname="ssd"}"#, 300),
            bytes(r#"local_volume_group_used{nodename="c",vgname="ssd"}"#, 2),
        ]
    );
}
