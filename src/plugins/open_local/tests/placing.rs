//! Which pools a pod's volumes get, and how the nodes score.

use super::*;
use crate::model::Object;
use crate::plugins::open_local::cache::Pools;
use crate::plugins::open_local::demand::Demand;
use crate::plugins::open_local::plan::Allocator;
use crate::plugins::open_local::{Policy, Strategy};
use crate::testing::decode;

const BINPACK: Policy = Policy { strategy: Strategy::Binpack, device_weight: 0 };
const SPREAD: Policy = Policy { strategy: Strategy::Spread, device_weight: 0 };

fn args(policy: Policy) -> Value {
    json!({
        "schedulerStrategy": if policy.strategy == Strategy::Spread { "spread" } else { "binpack" },
        "nodeAntiAffinityConf": format!("Device={}", policy.device_weight),
    })
}

/// For each node with a NodeLocalStorage that fits: its name, the claims' pools and the raw score.
fn plans(world: &mut World, policy: Policy, pod: &Value) -> Vec<String> {
    let Object::Pod(pod) = decode(pod) else { panic!("not a pod") };
    world.settle().inspect(move |pools: &mut Pools| {
        let demand = Demand::of(&pod, pools, &pools.storage.borrow()).unwrap();
        let mut allocator = Allocator::new(&demand, policy);
        let plans = pools.books.rooms().filter_map(|(node, room)| {
            allocator.plan(room, &[], |_| true).ok()?;
            let mut choices = allocator.choices(room);
            choices.sort_by_key(|(request, _)| request.claim.id.name.clone());
            let chosen: String = choices.iter().map(|(_, pool)| format!("{} ", pool.name)).collect();
            Some(format!("{node}: {chosen}{}", allocator.score(room)))
        });
        let mut plans: Vec<String> = plans.collect();
        plans.sort();
        plans
    })
}

/// The plans and the final scores of a pod with these claims and other volumes.
fn weigh(
    world: &mut World,
    policy: Policy,
    claims: &[(&str, i64)],
    others: &[Value],
) -> (Vec<String>, Vec<i64>) {
    let names: Vec<String> = (0..claims.len()).map(|number| format!("c{number}")).collect();
    world.put(claims.iter().zip(&names).map(|((class, size), name)| claim(name, class, *size)));
    let pod = user("p", others.iter().cloned().chain(names.iter().map(|name| of_claim(name))));
    (plans(world, policy, &pod), world.scores(&pod).into_values().collect())
}

fn on(nodes: &str, policy: Policy, claims: &[(&str, i64)], others: &[Value]) -> (Vec<String>, Vec<i64>) {
    weigh(&mut world_with(args(policy), nodes), policy, claims, others)
}

fn answer(plans: &[&str], scores: &[i64]) -> (Vec<String>, Vec<i64>) {
    (plans.iter().map(|plan| plan.to_string()).collect(), scores.to_vec())
}

fn one_node(groups: &[(&str, i64)], devices: &[(&str, &str, i64)]) -> World {
    let mut world = world("");
    world.put([node("n", "8"), local_storage("n", groups, devices)]);
    world
}

#[test]
fn case_1_a_pod_with_no_local_volume_spares_the_storage_nodes() {
    let expected = answer(&["a: 0", "b: 0", "c: 0", "d: 10", "e: 10"], &[0, 0, 0, 100, 100]);
    assert_eq!(on("abcde", BINPACK, &[], &[]), expected);
}

#[test]
fn cases_2_3_and_11_an_unnamed_claim() {
    let unnamed = |policy| on("abcde", policy, &[("lvm", 100)], &[]);
    assert_eq!(unnamed(BINPACK), answer(&["a: ssd 10", "b: ssd 5", "c: ssd 3"], &[100, 28, 0]));
    assert_eq!(unnamed(SPREAD), answer(&["a: hdd 8", "b: hdd 8", "c: ssd 6"], &[100, 100, 0]));
    assert_eq!(
        unnamed(Policy { device_weight: 8, ..BINPACK }),
        answer(&["a: ssd 18", "b: ssd 13", "c: ssd 3"], &[100, 66, 0])
    );
}

#[test]
fn cases_4_and_5_an_inline_volume() {
    assert_eq!(on("abc", BINPACK, &[], &[inline("ssd", 150)]), answer(&["b: 7", "c: 5"], &[100, 0]));
    assert_eq!(on("abc", SPREAD, &[], &[inline("ssd", 150)]), answer(&["b: 2", "c: 5"], &[0, 100]));
    let detail =
        "Insufficient LVM storage on node a, vg is ssd, pvc requested 150Gi, vg used 0, vg capacity 100Gi";
    assert!(world("a").put([user("p", [inline("ssd", 150)])]).settle().message_of("p").contains(detail));
}

#[test]
fn cases_6_and_7_a_claim_sees_the_inline_volume_before_it() {
    let both = |policy| on("bc", policy, &[("lvm", 100)], &[inline("ssd", 150)]);
    assert_eq!(both(BINPACK), answer(&["b: hdd 4", "c: ssd 8"], &[0, 100]));
    assert_eq!(both(SPREAD), answer(&["b: hdd 5", "c: ssd 1"], &[100, 0]));
}

#[test]
fn cases_8_and_9_each_claim_takes_the_smallest_device_that_fits() {
    for (sizes, policy, plan) in [
        ([100, 300, 400], BINPACK, "n: y x 14"),
        ([100, 300, 400], SPREAD, "n: y x 11"),
        ([100, 150, 200], BINPACK, "n: z x 16"),
        ([100, 150, 200], SPREAD, "n: z x 13"),
    ] {
        let mut world =
            one_node(&[], &[("z", "hdd", sizes[2]), ("x", "hdd", sizes[0]), ("y", "hdd", sizes[1])]);
        assert_eq!(weigh(&mut world, policy, &[("hdd", 200), ("hdd", 100)], &[]).0, [plan]);
    }
}

#[test]
fn case_10_each_part_is_cut_as_a_float() {
    let mut world = one_node(&[("vg", 100)], &[]);
    world.put([local_volume("old", "n", 70, json!({"vgName": "vg"}))]);
    assert_eq!(weigh(&mut world, SPREAD, &[("lvm", 20)], &[]).0, ["n: vg 0"]);
}

#[test]
fn case_12_a_named_claim_and_a_device() {
    for (policy, plan) in [(BINPACK, "c: ssd /dev/sdc 21"), (SPREAD, "c: ssd /dev/sdc 11")] {
        let policy = Policy { device_weight: 8, ..policy };
        assert_eq!(on("c", policy, &[("lvm-ssd", 150), ("hdd", 100)], &[]).0, [plan]);
    }
}

#[test]
fn case_14_equal_scores_all_come_to_zero() {
    let mut world = world("");
    for name in ["x", "y", "z"] {
        world.put([node(name, "8"), local_storage(name, &[("vg", 100)], &[])]);
    }
    let expected = answer(&["x: vg 7", "y: vg 7", "z: vg 7"], &[0, 0, 0]);
    assert_eq!(weigh(&mut world, BINPACK, &[("lvm", 75)], &[]), expected);
}

#[test]
fn case_21_claims_that_fit_only_largest_first_are_placed() {
    let mut world = one_node(&[("a", 6), ("b", 10)], &[]);
    assert_eq!(weigh(&mut world, BINPACK, &[("lvm", 4), ("lvm", 6), ("lvm", 6)], &[]).0, ["n: b a b 10"]);
    world.put([user("p", ["c0", "c1", "c2"].map(of_claim))]).provision();
    assert_eq!(["c0", "c1", "c2"].map(|name| pool(&world, name)), ["b", "a", "b"]);
}

#[test]
fn case_19_a_read_only_snapshot_stays_by_its_source_and_takes_no_space() {
    let mut world = world("abcde");
    let of_kind = |kind: &str, metadata: Value, rest: Value| {
        json!({"apiVersion": "snapshot.storage.k8s.io/v1", "kind": kind, "metadata": metadata}).with(rest)
    };
    let from_snapshot = json!({"spec": {"dataSource": {"kind": "VolumeSnapshot", "name": "snap"}}});
    let reader = user("p", [of_claim("copy")]);
    world.put([claim("copy", "lvm", 500).with(from_snapshot), reader.clone()]);
    let spec = json!({"volumeSnapshotClassName": "ro", "source": {"persistentVolumeClaimName": "source"}});
    let read_only = json!({"parameters": {"csi.aliyun.com/readonly": "true"}});
    let [source, volume] =
        bound(claim("source", "lvm", 10), local_volume("v", "c", 10, json!({"vgName": "ssd"})));
    world.put([volume]);
    for (missing, object) in [
        (
            "volumesnapshot \"snap\"",
            of_kind("VolumeSnapshot", json!({"name": "snap", "namespace": "default"}), json!({"spec": spec})),
        ),
        ("volumesnapshotclass \"ro\"", of_kind("VolumeSnapshotClass", json!({"name": "ro"}), read_only)),
        ("persistentvolumeclaim \"source\"", source),
    ] {
        assert!(world.wait(20).message_of("p").contains(missing), "{}", world.message_of("p"));
        world.put([object]);
    }
    assert_eq!(world.wait(20).scores(&reader).into_iter().collect::<Vec<_>>(), [("c".to_owned(), 0)]);
    assert_eq!(used(&mut world, "c", "ssd"), 10);
    assert_eq!(entries(&world, "p"), None);
    assert_eq!(
        world.store.get(&claim("copy", "", 0)).unwrap()["metadata"]["annotations"][SELECTED_NODE],
        "c"
    );
}

#[test]
fn case_22_a_claim_that_matches_an_existing_volume_needs_no_room() {
    let mut world = world("c");
    world.put([local_volume("whole", "c", 300, json!({"vgName": "ssd"})), claim("c", "lvm", 300)]);
    assert_eq!(world.put([user("p", [of_claim("c")])]).provision().node_of("p"), Some("c"));
    assert_eq!(used(&mut world, "c", "ssd"), 300);
    assert!(
        world
            .requests
            .iter()
            .all(|request| !String::from_utf8_lossy(&request.body()).contains("csi.aliyun.com"))
    );
}

#[test]
fn a_volume_takes_whole_extents() {
    let sized = |name: &str, size: &str| {
        claim(name, "lvm-ssd", 0).with(json!({"spec": {"resources": {"requests": {"storage": size}}}}))
    };
    // They add up to the 100Gi that there are, but each starts an extent that it does not fill.
    let mut world = world("a");
    world.put([sized("x", "51201Mi"), sized("y", "51199Mi"), user("both", [of_claim("x"), of_claim("y")])]);
    assert!(world.provision().message_of("both").contains("Insufficient LVM storage"));

    let scratch = inline("ssd", 0).with(json!({"csi": {"volumeAttributes": {"size": "51199Mi"}}}));
    world.store.delete(&user("both", []));
    assert_eq!(world.put([user("first", [of_claim("x")])]).provision().node_of("first"), Some("a"));
    assert!(
        world.put([user("second", [scratch])]).provision().message_of("second").contains("vg used 51204Mi")
    );
}
