//! berth against the real kube-scheduler, both as black boxes, on seeded random clusters.
//!
//! `BERTH_DIFF_PODS` sets the number of pods and `BERTH_DIFF_SEED` the seed. Run with `--nocapture`
//! to see how often each reason and scorer was exercised.

mod answer;
mod answers;
mod cluster;
mod contender;
mod coverage;
mod devices;
mod extenders;
mod generate;
mod offer;
mod preemption;
mod shadow;
mod volumes;

use std::env::{self, VarError};
use std::path::Path;

use self::cluster::Cluster;
use self::contender::{Berth, KubeScheduler};
use self::coverage::Coverage;
use self::generate::dice::Dice;
use self::offer::{Offers, is_gated};
use crate::support::control_plane::ControlPlane;

const DEFAULT_PODS: u64 = 600;
const DEFAULT_SEED: u64 = 1;
const MIN_CLUSTERS: u64 = 12;
const MAX_PODS_PER_CLUSTER: u64 = 125;
const DIFFERENCES_SHOWN: usize = 5;

#[tokio::test]
async fn berth_answers_as_kube_scheduler_does() {
    let pods = setting("BERTH_DIFF_PODS", DEFAULT_PODS);
    let seed = setting("BERTH_DIFF_SEED", DEFAULT_SEED);
    let plane = ControlPlane::start().await;
    cluster::prepare(&plane.api).await;

    let mut run = Run { plane, seed, coverage: Coverage::new(), differences: 0, reports: Vec::new() };
    let clusters = pods.div_ceil(MAX_PODS_PER_CLUSTER).max(MIN_CLUSTERS);
    for number in 0..clusters {
        run.compare_on_cluster(number, pods / clusters + u64::from(number < pods % clusters)).await;
    }

    let Run { coverage, differences, reports, .. } = run;
    println!("{coverage}seed {seed}: {pods} pods on {clusters} clusters, {differences} differences");
    assert!(
        differences == 0,
        "{differences} of {pods} answers differ. The first:\n\n{}",
        reports.join("\n\n")
    );
    assert!(coverage.never_seen().is_empty(), "never exercised: {:#?}", coverage.never_seen());
}

fn setting(name: &str, default: u64) -> u64 {
    match env::var(name) {
        Err(VarError::NotPresent) => default,
        text => {
            text.ok().and_then(|text| text.parse().ok()).unwrap_or_else(|| panic!("{name} must be a number"))
        }
    }
}

struct Run {
    plane: ControlPlane,
    seed: u64,
    coverage: Coverage,
    differences: u64,
    reports: Vec<String>,
}

impl Run {
    async fn compare_on_cluster(&mut self, number: u64, pods: u64) {
        let (plane, api, seed) = (&self.plane, &self.plane.api, self.seed);
        let dice = Dice::new(seed, number);
        // From 100 nodes on, kube-scheduler no longer scores them all. Above 64, a set of nodes spans
        // two words.
        let node_count = dice.roll(if number % 7 == 3 { 65..=99 } else { 4..=30 });
        let mut cluster = Cluster::create(api, &dice, node_count).await;
        let profile = generate::profile::profile(&dice, number, &cluster.nodes);
        println!("seed {seed}, cluster {number}: {node_count} nodes, profile {}", profile.settings);

        let mut offers = Offers::new(api).await;
        let (mut reference, mut berth) = tokio::join!(
            KubeScheduler::start(plane, &profile.settings),
            Berth::start(plane, &profile.settings)
        );
        for probe in 0..pods {
            if dice.chance(30) {
                cluster.change_a_pod().await;
            }
            let name = format!("probe-{number}-{probe}");
            let pod = generate::pod::probe(&dice, &cluster.nodes);
            let expected = offers.offer(&mut reference, &name, &pod).await;
            let actual = offers.offer(&mut berth, &name, &pod).await;
            self.coverage.record(&expected, is_gated(&pod), profile.strategy);

            let Some(difference) = answer::difference(&expected, &actual) else { continue };
            self.differences += 1;
            println!("  {name}: {difference}");
            if self.reports.len() < DIFFERENCES_SHOWN {
                let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("seed-{seed}-{name}.json"));
                cluster.save(&file).await;
                self.reports.push(format!(
                    "seed {seed}, cluster {number}, {name}: {difference}\n\
                     pod: {pod}\nprofile: {}\nkube-scheduler: {expected:?}\nberth: {actual:?}\ncluster: {}",
                    profile.settings,
                    file.display(),
                ));
            }
        }
        drop((berth, offers));
        reference.stop(api).await;
        cluster.remove().await;
    }
}
