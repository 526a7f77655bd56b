//! Figures for the manual. They have no target, so they assert only that the run did what it set out to.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Instant;

use serde_json::json;

use super::backlog::bound_count;
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{PODS, With, items, node, pod, scheduled_condition};
use crate::support::scheduler::{Scheduler, write_config};
use crate::support::wait::eventually;

#[tokio::test]
#[ignore = "a measurement: run `make faults`"]
async fn failover_time() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    api.create_all([node("n", "64", "64Gi")]).await;
    let settings = json!({"leaderElection": {"leaderElect": true, "resourceName": "berth"}});
    let mut leader = Scheduler::berth(&plane, settings.clone(), &[]).await;
    for (round, signal) in ["TERM", "KILL"].iter().cycle().take(10).enumerate() {
        let standby = Scheduler::berth(&plane, settings.clone(), &[]).await;
        let (name, start) = (format!("p{round}"), Instant::now());
        leader.signal(signal);
        leader.wait_for_exit().await;
        api.create_all([pod(&name, "1", "1Gi")]).await;
        api.node_of(&name).await;
        println!("from SIG{signal} to the standby's first bind: {:.2?}", start.elapsed());
        leader = standby;
    }
}

#[tokio::test]
#[ignore = "a measurement: run `make faults`"]
async fn collisions_with_kube_scheduler() {
    const NODES: usize = 50;
    const PER_NODE: usize = 20;
    for qps in [50, 10_000] {
        let plane = ControlPlane::start().await;
        let api = &plane.api;
        let connection = json!({"clientConnection": {"qps": qps, "burst": qps}});
        let _berth = Scheduler::berth(&plane, connection.clone(), &[]).await;
        let config = write_config(&plane, connection.with(json!({"profiles": [{"schedulerName": "other"}]})));
        let _other = Scheduler::spawn(
            Command::new(plane.binary("kube-scheduler"))
                .args(["--secure-port=0", "--config"])
                .arg(config.path()),
        );
        let of_either = |number: usize| {
            pod(&format!("p{number}"), "1", "1Mi")
                .with(json!({"spec": {"schedulerName": (["berth", "other"][number % 2])}}))
        };
        // Both are warm and have a backlog as large as the cluster when its nodes appear.
        api.create_all((0..2 * NODES * PER_NODE).map(of_either)).await;
        let all_decided = async || {
            let pods = api.get(PODS).await;
            items(&pods).iter().all(|pod| scheduled_condition(pod).is_some()).then_some(pods)
        };
        eventually("both to have seen every pod", all_decided).await;
        api.create_all((0..NODES).map(|number| node(&format!("n{number}"), &PER_NODE.to_string(), "64Gi")))
            .await;
        let mut earlier = 0;
        eventually("the binds to end", async || {
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            let bound = bound_count(api).await;
            (std::mem::replace(&mut earlier, bound) == bound && bound >= NODES * PER_NODE).then_some(())
        })
        .await;

        let (pods, mut by_node) = (api.get(PODS).await, BTreeMap::<&str, usize>::new());
        let bound = || items(&pods).iter().filter_map(|pod| Some((pod["spec"]["nodeName"].as_str()?, pod)));
        bound().for_each(|(node, _)| *by_node.entry(node).or_default() += 1);
        let by_berth = bound().filter(|(_, pod)| pod["spec"]["schedulerName"] == "berth").count();
        assert!(by_berth > 0 && by_berth < earlier, "only one of them took part");
        println!(
            "qps {qps}: {earlier} pods bound to {} places, {by_berth} by berth; {} of {NODES} nodes overfilled",
            NODES * PER_NODE,
            by_node.values().filter(|pods| **pods > PER_NODE).count()
        );
    }
}
