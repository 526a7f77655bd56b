//! Preemption, gangs and holds, for devices.

use super::*;
use crate::IoError;
use crate::testing::gangs::{CURRENT, group, joining};
use crate::testing::priority;

fn job(name: &str, count: usize, rank: i32) -> [Value; 2] {
    let [claim, pod] = with_pod(gpu_claim(name, count));
    [claim, pod.with(priority(rank))]
}

fn gang(name: &str, members: usize, count: usize, rank: i32) -> Vec<Value> {
    let members_and_claims = (0..members).map(|number| job(&format!("{name}{number}"), count, rank));
    let objects = members_and_claims.flat_map(|[claim, pod]| [claim, pod.with(joining(CURRENT, name))]);
    objects.chain([group(name, members as i64).with(json!({"metadata": {"namespace": "default"}}))]).collect()
}

fn pods(world: &World) -> Vec<String> {
    world.store.list("Pod").iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

fn given_out(world: &World) -> usize {
    world.store.list("ResourceClaim").iter().map(|claim| devices_of(claim).len()).sum()
}

#[test]
fn the_fewest_are_evicted_and_no_more_while_their_devices_are_being_released() {
    let mut world = cluster([gpus("a", 4)]);
    world.put([job("small", 1, 0), job("large", 2, 0)].concat()).settle();
    world.put([node("b", "8"), gpus("b", 4)]).put(job("elsewhere", 4, 1)).settle();
    world.put(job("urgent", 3, 9)).wait(200);
    assert_eq!(pods(&world), ["elsewhere", "small", "urgent"]);
    assert_eq!(world.pod("urgent")["status"]["nominatedNodeName"], "a");
    // The one device that is free there is kept for it.
    assert_refused(offer(&mut world, gpu_claim("sneak", 1)), "devices kept for a pending pod");
    world.put([node("c", "1")]).restart().wait(400);
    assert_eq!(pods(&world), ["elsewhere", "small", "sneak", "urgent"]);
    assert_eq!((world.release_claims().node_of("urgent").is_some(), world.node_of("sneak")), (true, None));
    world.store.check_devices();
}

#[test]
fn a_shared_claim_comes_free_only_if_all_its_pods_can_go() {
    for (rank, left) in [(0, vec!["urgent"]), (9, vec!["first", "second", "urgent"])] {
        let mut world = cluster([gpus("n", 1), gpu_claim("shared", 1)]);
        world
            .put(
                [pod("first", "1"), pod("second", "1").with(priority(rank))]
                    .map(|it| it.with(claiming(&["shared"]))),
            )
            .settle();
        assert_eq!(world.put(job("urgent", 1, 5)).release_claims().node_of("urgent").is_some(), rank == 0);
        assert_eq!(pods(&world), left);
    }
}

#[test]
fn a_gang_allocates_all_or_none() {
    let mut world = cluster([gpus("a", 4), gpus("b", 3)]);
    world.put(gang("g", 4, 2, 0)).wait(20);
    assert!(world.requests.iter().all(|request| !request.path.contains("resourceclaims")));
    assert!(
        world.message_of("g0").contains("reached 3 of 4")
            && world.message_of("g0").ends_with("3 match and 1 are free."),
        "{}",
        world.message_of("g0")
    );
    assert_eq!(given_out(world.put([gpus("b", 4)]).settle()), 8);
    assert!((0..4).all(|number| world.node_of(&format!("g{number}")).is_some()));
    world.store.check_devices();
}

#[test]
fn members_share_a_claim_that_is_still_in_flight() {
    let mut world = cluster([
        gpus("a", 1),
        gpus("b", 1),
        gpu_claim("shared", 1),
        group("g", 3).with(json!({"metadata": {"namespace": "default"}})),
    ]);
    world
        .put(
            ["x", "y", "z"]
                .map(|name| pod(name, "1").with(claiming(&["shared"])).with(joining(CURRENT, "g"))),
        )
        .settle();
    assert!(["x", "y", "z"].iter().all(|pod| world.node_of(pod).is_some()));
    world.store.check_devices();
}

#[test]
fn a_gang_that_a_crash_left_half_allocated_keeps_nothing_if_it_cannot_start() {
    let mut world = cluster([gpus("n", 2)]);
    world.intercept = Box::new(|request, _| {
        request.path.ends_with("g1/status").then(|| Err(IoError::unanswered("no answer")))
    });
    assert_eq!(given_out(world.put(gang("g", 2, 1, 0)).settle()), 1);
    world.intercept = Box::new(|_, _| None);
    assert_eq!(given_out(world.put([node("n", "1")]).restart().wait(20)), 0);
}

#[test]
fn a_gang_evicts_for_devices_once() {
    let mut world = cluster([gpus("a", 2), gpus("b", 2), gpus("c", 2)]);
    world.put(["x", "y", "z"].into_iter().flat_map(|name| job(name, 2, 0))).settle();
    assert_eq!(pods(world.put(gang("g", 2, 2, 9)).wait(400)).len(), 3);
    assert!(world.release_claims().node_of("g0").is_some() && world.node_of("g1").is_some());
    assert_eq!(pods(&world).len(), 3);
}

#[test]
fn devices_are_held_for_a_gang_that_has_waited_long_where_fewest_are_missing() {
    let mut world = cluster([gpus("a", 4)]);
    world
        .put(job("long", 4, 0))
        .settle()
        .put([node("b", "8"), gpus("b", 4)])
        .put(job("short", 1, 0))
        .settle();
    world.put(gang("g", 1, 4, 0)).wait(330);
    assert_refused(offer(&mut world, gpu_claim("later", 1)), "devices kept for a pending pod");
    world.store.delete(&pod("short", "1"));
    assert_eq!(world.wait(5).node_of("later"), None);
    assert_eq!(world.release_claims().wait(5).node_of("g0"), Some("b"));
}

#[test]
fn berth_keeps_off_devices_while_another_scheduler_may_be_picking_some() {
    let [claim, theirs] = with_pod(gpu_claim("theirs", 1));
    let theirs = theirs.with(json!({"spec": {"schedulerName": "default-scheduler"}}));
    let mut world = cluster([gpus("n", 2), claim.clone(), theirs.clone(), pod("plain", "1")]);
    assert!(offer(&mut world, gpu_claim("ours", 1)).is_err() && world.node_of("plain").is_some());
    world.put([claim.with(allocated("n", &["gpu-0"])), theirs.with(crate::testing::on("n"))]);
    assert_eq!(devices_of(world.wait(3).claim("ours")), ["n/gpu-1"]);
}
