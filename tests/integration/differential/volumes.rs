//! The same verdicts on pods with volumes. `BERTH_DIFF_VOLUME_PODS` sets the number of pods.
//!
//! VolumeBinding's reserve and prebind are off on both sides, so that both judge the same unbound claims.

use serde_json::json;

use super::answer::{self, Answer};
use super::cluster::{self, Cluster};
use super::contender::{Berth, KubeScheduler};
use super::generate::dice::Dice;
use super::generate::storage::Storage;
use super::offer::Offers;
use super::{DEFAULT_SEED, generate, setting};
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{With, object_path, pod};
use crate::support::volumes::claim;

const DEFAULT_PODS: u64 = 300;
const PODS_PER_CLUSTER: u64 = 60;
const REASONS: [&str; 11] = [
    "node(s) had no available disk",
    "ReadWriteOncePod access mode already in-use",
    "node(s) exceed max volume count",
    "node(s) didn't match PersistentVolume's node affinity",
    "node(s) didn't find available persistent volumes to bind",
    "node(s) did not have enough free storage",
    "node(s) had no available volume zone",
    "pod has unbound immediate PersistentVolumeClaims",
    "persistentvolumeclaim \"",
    "persistentvolume \"",
    "is being deleted",
];

#[tokio::test]
async fn berth_judges_volumes_as_kube_scheduler_does() {
    let (pods, seed) =
        (setting("BERTH_DIFF_VOLUME_PODS", DEFAULT_PODS), setting("BERTH_DIFF_SEED", DEFAULT_SEED));
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    cluster::prepare(api).await;
    let off = json!({"disabled": [{"name": "VolumeBinding"}]});
    let profile = json!({"plugins": {"reserve": off, "preBind": off}});
    let in_default = json!({"metadata": {"namespace": "default"}});

    let (mut differences, mut placed, mut seen) = (Vec::new(), 0, REASONS.map(|reason| (reason, 0)));
    for number in 0..pods.div_ceil(PODS_PER_CLUSTER) {
        let dice = Dice::new(seed, 2_000 + number);
        let mut cluster = Cluster::without_pods(api, &dice, dice.roll(3..=10)).await;
        let storage = Storage { dice: &dice, nodes: cluster.nodes.clone(), cluster: number };
        for fixture in storage.fixtures() {
            cluster.add_fixture(fixture).await;
        }
        api.create_all_with_status(storage.claims_and_volumes()).await;
        drop(api.try_delete(&object_path(&claim(&storage.claim_name(), "", 0))).await);
        for resident in 0..cluster.nodes.len() * 2 {
            let node = json!({"spec": {"nodeName": dice.pick(&cluster.nodes)}});
            cluster
                .add_fixture(pod(&format!("placed-{resident}"), "0", "0").with(node).with(storage.mounts()))
                .await;
        }

        let mut offers = Offers::new(api).await;
        let (mut reference, mut berth) =
            tokio::join!(KubeScheduler::start(&plane, &profile), Berth::start(&plane, &profile));
        for probe in 0..PODS_PER_CLUSTER {
            let name = format!("probe-{number}-{probe}");
            let base =
                if dice.chance(15) { generate::pod::probe(&dice, &cluster.nodes) } else { pod("", "0", "0") };
            let pod = base.with(in_default.clone()).with(storage.mounts());
            let expected = offers.offer(&mut reference, &name, &pod).await;
            let actual = offers.offer(&mut berth, &name, &pod).await;
            match &expected {
                Answer::Refused { sentence, .. } => {
                    seen.iter_mut()
                        .for_each(|(reason, count)| *count += u32::from(sentence.contains(*reason)));
                }
                _ => placed += 1,
            }
            if let Some(difference) = answer::difference(&expected, &actual) {
                differences
                    .push(format!("seed {seed}, {name}: {difference}: {pod}\n{expected:?}\n{actual:?}"));
            }
        }
        drop((berth, offers));
        reference.stop(api).await;
        cluster.remove().await;
    }
    println!("seed {seed}: {pods} pods, {placed} placed, {} differences; {seen:?}", differences.len());
    assert!(differences.is_empty(), "{}", differences[..differences.len().min(5)].join("\n\n"));
    assert!(placed > 0 && seen.iter().all(|(_, count)| *count > 0), "too dull");
}
