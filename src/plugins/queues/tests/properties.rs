//! Random trees of queues, with random pods and gangs.

use super::*;
use crate::testing::random::Random;
use crate::testing::{Faults, for_each_seed, priority};

const LEAVES: [&str; 5] = ["x1", "x2", "y1", "y2", "z"];

fn random_queue(name: &str, random: &mut Random) -> Value {
    let mut cpu = |percent, most| {
        if random.chance(percent) { json!({"cpu": 1 + random.below(most)}) } else { json!({}) }
    };
    let (capability, deserved, guarantee) = (cpu(40, 12), cpu(40, 8), cpu(15, 3));
    queue(
        name,
        json!({
            "parent": (name.len() > 1).then(|| &name[..1]),
            "capability": capability,
            "deserved": deserved,
            "guarantee": {"resource": guarantee},
            "weight": 1 + random.below(3),
            "priority": random.below(2),
            "reclaimable": random.chance(90),
            "dequeueStrategy": if random.chance(15) { "fifo" } else { "traverse" },
        }),
    )
}

fn random_cluster(seed: u64, random: &mut Random) -> World {
    let mut world = World::new(&config_with(json!({}), json!({})), seed);
    world.put((0..3).map(|number| node(&format!("n{number}"), random.pick(&["4", "6", "8"]))));
    world.put(["x", "y"].into_iter().chain(LEAVES).map(|name| random_queue(name, random))).settle();
    world
}

/// Its pods' names start with their queue's.
fn random_work(number: usize, random: &mut Random) -> Vec<Value> {
    let leaf = random.pick(&LEAVES);
    let (name, extra) = (format!("{leaf}-{number}"), within(leaf).with(priority(random.pick(&[0, 0, 5]))));
    if random.chance(70) {
        return pods(&name, 1, random.pick(&[1, 1, 2, 4]), extra);
    }
    let mut all = gang(&name, 2 + random.below(3), extra);
    all[0]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = random.pick(&["1", "1", "3"]).into();
    all.last_mut().unwrap()["spec"]["minMember"] = 2.into();
    all
}

/// Returns whether some queue is right at its limit.
fn check_limits(world: &World) -> bool {
    let pods = world.store.list("Pod");
    let at_its_limit = |queue: &Value| {
        let (name, limit) =
            (queue["metadata"]["name"].as_str()?, queue["spec"]["capability"]["cpu"].as_u64()?);
        let own = pods.iter().filter(|pod| {
            pod["spec"]["nodeName"].is_string() && pod["metadata"]["name"].as_str().unwrap().starts_with(name)
        });
        let used: u64 = own
            .map(|pod| {
                pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]
                    .as_str()
                    .unwrap()
                    .parse::<u64>()
                    .unwrap()
            })
            .sum();
        assert!(used <= limit, "queue {name} uses {used} of {limit}");
        Some(used == limit)
    };
    world.store.list("Queue").iter().filter_map(at_its_limit).filter(|it| *it).count() > 0
}

#[test]
fn no_limit_is_ever_passed_whatever_goes_wrong() {
    let reached = for_each_seed(40, |seed| {
        let mut random = Random::new(seed, 0);
        let (mut world, mut all, mut reached) = (random_cluster(seed, &mut random), Vec::new(), false);
        world.faults = Faults::STORMY;
        for number in 0..30 {
            all.push(random_work(number, &mut random));
            world.put(all[number].clone());
            if random.chance(30) {
                random.pick(&all).iter().for_each(|object| world.store.delete(object));
            }
            for _ in 0..60 {
                let before = world.store.log.len();
                world.step();
                reached |= world.store.log.len() > before && check_limits(&world);
            }
        }
        reached | check_limits(world.wait(30))
    });
    assert!(reached.len() < 10 || reached.iter().filter(|it| **it).count() > reached.len() / 3);
}

#[test]
fn with_steady_demand_evictions_stop() {
    let evictions = for_each_seed(40, |seed| {
        let mut random = Random::new(seed, 0);
        let (mut world, mut all) = (random_cluster(seed, &mut random), Vec::new());
        for number in 0..20 {
            all.extend(random_work(number, &mut random));
            keep_wanting(&mut world, &all, 1);
        }
        keep_wanting(&mut world, &all, 20);
        let settled = evicted(&world).len();
        keep_wanting(&mut world, &all, 20);
        check_limits(&world);
        assert_eq!(evicted(&world).len(), settled);
        settled
    });
    assert!(evictions.len() < 10 || evictions.iter().sum::<usize>() > evictions.len());
}
