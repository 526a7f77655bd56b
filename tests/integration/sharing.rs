//! berth beside kube-scheduler, on the same nodes.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::control_plane::{Api, ControlPlane};
use crate::support::objects::{PODS, With, items, node, pod, scheduled_condition};
use crate::support::scheduler::{Scheduler, write_config};
use crate::support::wait::{PATIENCE, within};

const PER_NODE: usize = 20;

async fn await_pods(api: &Api, what: &str, check: impl Fn(&[Value]) -> bool) {
    let look = async || {
        sleep(Duration::from_secs(2)).await;
        check(items(&api.get(PODS).await)).then_some(())
    };
    within(5 * PATIENCE, look).await.unwrap_or_else(|| panic!("waited in vain for {what}"));
}

/// Both are warm and have a backlog when the nodes appear. berth's would fill them alone.
async fn race(nodes: usize, their_pods: usize, qps: u32) {
    let (plane, places) = (ControlPlane::start().await, nodes * PER_NODE);
    let (api, connection) = (&plane.api, json!({"clientConnection": {"qps": qps, "burst": qps}}));
    let _berth = Scheduler::berth(&plane, connection.clone(), &[]).await;
    let config = write_config(&plane, connection.with(json!({"profiles": [{"schedulerName": "other"}]})));
    let mut command = Command::new(plane.binary("kube-scheduler"));
    let _other = Scheduler::spawn(command.args(["--secure-port=0", "--config"]).arg(config.path()));
    for (scheduler, count) in [("berth", places), ("other", their_pods)] {
        let spec = json!({"spec": {"schedulerName": scheduler}});
        api.create_all(
            (0..count).map(|number| pod(&format!("{scheduler}{number}"), "1", "1Mi").with(spec.clone())),
        )
        .await;
    }
    await_pods(api, "both to refuse every pod", |pods| {
        pods.iter().all(|pod| scheduled_condition(pod).is_some())
    })
    .await;
    api.create_all((0..nodes).map(|number| node(&format!("n{number}"), &PER_NODE.to_string(), "64Gi"))).await;
    let is_bound = |pod: &&Value| pod["spec"]["nodeName"].is_string();
    await_pods(api, "every place to be taken", |pods| pods.iter().filter(is_bound).count() >= places).await;
    // For any Binding that is still on its way.
    sleep(Duration::from_secs(3)).await;

    let (pods, mut by_node) = (api.get(PODS).await, BTreeMap::<&str, usize>::new());
    let bound = || items(&pods).iter().filter(is_bound);
    bound().for_each(|pod| *by_node.entry(pod["spec"]["nodeName"].as_str().unwrap()).or_default() += 1);
    let by_berth = bound().filter(|pod| pod["spec"]["schedulerName"] == "berth").count();
    println!(
        "qps {qps}, {their_pods} pods of kube-scheduler's: {} bound to {places} places, {by_berth} by berth",
        bound().count()
    );
    assert!(by_node.values().all(|pods| *pods == PER_NODE), "{by_node:?}");
    assert!(by_berth >= places - their_pods);
}

#[tokio::test]
async fn no_room_is_given_twice_and_berth_takes_what_is_left() {
    race(10, 120, 50).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it takes long: run `make faults`"]
async fn nor_in_twenty_races_for_a_thousand_places_at_each_rate() {
    for (qps, at_once) in [(50, 5), (10_000, 2)] {
        let backlogs = [1_000, 600].into_iter().cycle().take(20);
        stream::iter(backlogs).for_each_concurrent(at_once, |their_pods| race(50, their_pods, qps)).await;
    }
}
