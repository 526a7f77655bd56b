//! `berth shadow` raises no alarm beside kube-scheduler. `BERTH_DIFF_SHADOW_PODS` sets the number of pods.

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::cluster::{self, Cluster};
use super::contender::KubeScheduler;
use super::generate::dice::Dice;
use super::offer::Offers;
use super::{DEFAULT_SEED, generate, setting};
use crate::support::control_plane::{Api, ControlPlane};
use crate::support::objects::{NODES, With, ZONE, collection_path, items, object_path, scheduled_condition};
use crate::support::scheduler::write_config;
use crate::support::shadow::Shadow;
use crate::support::wait::eventually;

const DEFAULT_PODS: u64 = 320;
const PODS_PER_CLUSTER: u64 = 160;
/// These are offered one at a time, between changes to the bound pods. The rest come at once.
const IN_TURN: u64 = 40;

/// Changes that can land between kube-scheduler's decision and its Binding.
async fn disturb(api: &Api, dice: &Dice, nodes: &[String], pods: &[Value]) {
    let change = match dice.roll(1..=5) {
        1 => json!({"spec": {"unschedulable": dice.chance(40)}}),
        2 => {
            json!({"spec": {"taints": dice.chance(40).then(|| json!([{"key": "churn", "effect": "NoSchedule"}]))}})
        }
        3 => json!({"metadata": {"labels": {ZONE: dice.pick(&["a", "b"])}}}),
        4 => {
            return drop(
                api.try_patch(&object_path(&dice.pick(pods)), &generate::pod::relabelling(dice)).await,
            );
        }
        _ => {
            return drop(
                api.try_delete(&format!("{}?gracePeriodSeconds=0", object_path(&dice.pick(pods)))).await,
            );
        }
    };
    api.patch(&format!("{NODES}/{}", dice.pick(nodes)), &change).await;
}

#[tokio::test]
async fn no_bind_of_kube_schedulers_is_refused_in_turn_or_under_churn() {
    let (pods, seed) =
        (setting("BERTH_DIFF_SHADOW_PODS", DEFAULT_PODS), setting("BERTH_DIFF_SEED", DEFAULT_SEED));
    let plane = ControlPlane::start().await;
    let (api, mut totals) = (&plane.api, [0; 5]);
    cluster::prepare(api).await;
    for number in 0..pods.div_ceil(PODS_PER_CLUSTER) {
        let dice = Dice::new(seed, 6_000 + number);
        let mut cluster = Cluster::create(api, &dice, dice.roll(8..=30)).await;
        let profile = generate::profile::profile(&dice, number, &cluster.nodes).settings;
        let config = write_config(
            &plane,
            json!({"profiles": [profile.clone().with(json!({"schedulerName": "berth"}))]}),
        );
        let shadow = Shadow::start(&plane.kubeconfig(), &["--config", config.path().to_str().unwrap()]).await;
        let (mut offers, mut reference) =
            (Offers::new(api).await, KubeScheduler::start(&plane, &profile).await);
        for probe in 0..IN_TURN {
            cluster.change_a_pod().await;
            offers
                .offer(
                    &mut reference,
                    &format!("probe-{number}-{probe}"),
                    &generate::pod::probe(&dice, &cluster.nodes),
                )
                .await;
        }

        let draw = |probe| {
            let own = json!({"metadata": {"name": format!("probe-{number}-{probe}")}, "spec": {"schedulerName": "reference", "schedulingGates": null}});
            generate::pod::probe(&dice, &cluster.nodes).with(own)
        };
        let burst: Vec<Value> = (IN_TURN..PODS_PER_CLUSTER).map(draw).collect();
        let create = stream::iter(&burst)
            .for_each_concurrent(8, async |pod| drop(api.create(&collection_path(pod), pod).await));
        let churn = stream::iter(0..60).for_each(async |_| disturb(api, &dice, &cluster.nodes, &burst).await);
        tokio::join!(create, churn);
        eventually("an answer for every pod", async || {
            let pods = api.get("/api/v1/pods?fieldSelector=spec.schedulerName%3Dreference").await;
            items(&pods).iter().all(|pod| scheduled_condition(pod).is_some()).then_some(())
        })
        .await;

        let report = shadow.stop().await;
        assert_eq!(report["refused"], json!([]), "seed {seed}, cluster {number}");
        let counts = ["/observed", "/choices/best", "/choices/belowBest", "/notJudged", "/placeableCount"];
        totals
            .iter_mut()
            .zip(counts)
            .for_each(|(total, count)| *total += report.pointer(count).unwrap().as_u64().unwrap());
        drop(offers);
        reference.stop(api).await;
        cluster.remove().await;
    }
    let [observed, best, below, not_judged, placeable] = totals;
    println!(
        "seed {seed}: {observed} binds, {best} best, {below} below, {not_judged} not judged; {placeable} left pending"
    );
    assert!(observed > pods / 8 && best > below && not_judged < observed / 4, "too dull");
}
