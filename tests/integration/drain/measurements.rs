//! Figures for the manual. They have no target, so they assert only that the run did what it set out to.

use std::time::Instant;

use serde_json::json;

use crate::support::control_plane::ControlPlane;
use crate::support::objects::{node, pod};
use crate::support::scheduler::Scheduler;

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
