//! Random histories with every fault.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::*;
use crate::plugins::open_local::cache::Pools;
use crate::testing::disks::{check_disks, disks_of};
use crate::testing::{Faults, for_each_seed, phase};

const ACTIONS: usize = 50;
const CLAIMS: [(&str, &str, i64); 7] = [
    ("c0", "lvm", 40),
    ("c1", "lvm", 70),
    ("c2", "lvm", 100),
    ("c3", "lvm-ssd", 60),
    ("c4", "hdd", 100),
    ("c5", "hdd", 50),
    ("c6", "hdd", 10),
];

fn pods() -> Vec<Value> {
    vec![
        user("p0", [of_claim("c0")]),
        user("p1", ["c1", "c4"].map(of_claim)),
        user("p2", [of_claim("c2"), inline("ssd", 30)]),
        user("p3", [of_claim("c3")]),
        user("p4", ["c3", "c5"].map(of_claim)),
        user("p5", [of_claim("c6")]),
        user("p6", [inline("ssd", 50)]),
        user("p7", [inline("ssd", 70), inline("big", 50)]),
    ]
}

fn is_named_by_a_pod(world: &World, claim: &str) -> bool {
    let names_it = |volume: &Value| volume["persistentVolumeClaim"]["claimName"] == claim;
    world.store.all().any(|pod| pod["spec"]["volumes"].as_array().is_some_and(|it| it.iter().any(names_it)))
}

fn act(world: &mut World) {
    let pod = pods().choose(&mut world.rng).unwrap().clone();
    let (name, class, size) = *CLAIMS.choose(&mut world.rng).unwrap();
    let claim = claim(name, class, size);
    let volume = world.store.volume_of(&claim).cloned();
    // A pod whose entry has yet to reach a volume is the only record of that pool. See docs/open-local.md.
    let stored = world.store.get(&pod).map(copied_entries).unwrap_or_default();
    let is_the_record = |(name, _): &(String, Value)| {
        world.store.volume_of(&super::claim(name, "", 0)).and_then(pool_of).is_none()
    };
    let may_leave = !stored.iter().any(is_the_record);
    match world.rng.random_range(0..12) {
        0..5 if world.store.get(&pod).is_none() => drop(world.put([pod])),
        0..2 if may_leave => world.store.delete(&pod),
        2 if may_leave => drop(world.store.patch(&pod, phase("Failed"))),
        5..9 if world.store.get(&claim).is_none() => drop(world.put([claim])),
        // As in Kubernetes, a claim that a pod names is protected.
        5..8 if !is_named_by_a_pod(world, name) => {
            world.store.delete(&claim);
            volume.iter().for_each(|volume| world.store.delete(volume));
        }
        9 if volume.is_none() => {
            world.store.patch(&claim, json!({"metadata": {"annotations": {SELECTED_NODE: null}}}));
        }
        _ => {}
    }
}

/// Returns how many volumes were made.
fn run(seed: u64) -> usize {
    let mut world =
        empty_world(json!({"schedulerStrategy": (["binpack", "spread"][seed as usize % 2])}), seed);
    world.put([node("x", "8"), local_storage("x", &[("ssd", 100), ("big", 120)], &[("/dev/a", "hdd", 100)])]);
    world.put([node("y", "8"), local_storage("y", &[("ssd", 110)], &[("/dev/a", "hdd", 60)])]);
    world.put(CLAIMS.map(|(name, class, size)| claim(name, class, size)));
    world.faults = Faults::STORMY;
    let mut checked = 0;
    for _ in 0..ACTIONS {
        act(&mut world);
        for _ in 0..world.rng.random_range(0..60) {
            world.step();
            world.maybe_do_a_storage_chore();
            if std::mem::replace(&mut checked, world.store.log.len()) != checked {
                check_disks(&world.store);
            }
        }
    }
    for _ in 0..3 {
        world.provision().wait(30);
    }
    check_disks(&world.store);
    for ((node, pool), taken) in
        disks_of(&world.store).into_iter().filter(|((_, pool), _)| !pool.starts_with('/'))
    {
        assert_eq!(used(&mut world, &node, &pool) * GI, taken.used, "{pool} on {node}");
    }
    for pod in world
        .store
        .list("Pod")
        .iter()
        .filter(|it| it["spec"]["nodeName"].is_null() && it["status"]["phase"] != "Failed")
    {
        let message = world.message_of(pod["metadata"]["name"].as_str().unwrap());
        assert!(message.starts_with("0/2 nodes"), "{pod} is stuck");
    }

    for kind in ["Pod", "PersistentVolumeClaim", "PersistentVolume"] {
        world.store.list(kind).iter().for_each(|object| world.store.delete(object));
    }
    let left = world.wait(60).inspect(|pools: &mut Pools| {
        let Pools { books, counted, claim_by_volume, holds, annotations, blocked, .. } = pools;
        [
            books.by_node.len(),
            counted.len(),
            claim_by_volume.len(),
            holds.len(),
            annotations.by_pod.len(),
            blocked.len(),
        ]
    });
    assert_eq!(left, [0; 6]);
    world
        .store
        .log
        .iter()
        .filter(|(object, is_deleted)| *is_deleted && object["kind"] == "PersistentVolume")
        .count()
}

#[test]
fn no_volume_group_is_overcommitted_and_no_device_is_given_twice_and_nothing_leaks() {
    let volumes = for_each_seed(100, run);
    assert!(volumes.iter().sum::<usize>() >= 2 * volumes.len(), "too little happened");
}
