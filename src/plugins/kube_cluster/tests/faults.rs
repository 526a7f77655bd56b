//! Late watches, lost replies, refusals and restarts.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::rig::{Fault, Rig};
use super::*;
use crate::plugins::kube_cluster::child::Kind;

const KINDS: [&str; 7] =
    ["KubeCluster", "Pod", "Service", "ConfigMap", "Secret", "PodGroup", "PodDisruptionBudget"];

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("BERTH_KUBE_CLUSTER_SEEDS").map_or(30, |count| count.parse().unwrap())
}

fn creates(rig: &mut Rig) -> usize {
    rig.writes().iter().filter(|write| write.starts_with("POST")).count()
}

#[test]
fn a_watch_that_lags_causes_no_second_create() {
    for kind in KINDS {
        let mut rig = Rig::new(demo().with(suspended(true)));
        rig.stalled = if kind == "KubeCluster" { vec![] } else { vec![kind] };
        rig.edit(suspended(false)).stalled = vec![kind];
        rig.start_pods().wait(29).stalled.clear();
        assert_eq!(creates(rig.wait(60)), 10, "{kind}");
        assert_eq!(rig.conditions(), "Created !Suspended Running", "{kind}");
    }
}

#[test]
fn a_pod_that_came_and_went_unseen_is_made_again() {
    let mut rig = Rig::running(demo());
    rig.stalled = vec!["Pod"];
    rig.edit(scaled_to(3)).delete("Pod", "demo-cpu-2").relist().stalled.clear();
    assert_eq!(rig.wait(30).names("Pod").len(), 4);
}

#[test]
fn nothing_is_made_for_a_cluster_whose_deletion_the_watch_has_yet_to_show() {
    let mut rig = Rig::running(demo());
    rig.stalled = vec!["KubeCluster"];
    rig.delete("KubeCluster", "demo").delete("Service", "demo-cpu-0").delete("Pod", "demo-cpu-0");
    assert_eq!(creates(rig.wait(600)), 0);
}

#[test]
fn a_pod_whose_name_has_passed_to_a_stranger_is_not_deleted() {
    let mut rig = Rig::running(demo());
    rig.stalled = vec!["Pod"];
    rig.delete("Pod", "demo-cpu-1").put(crate::testing::pod("demo-cpu-1", "1")).edit(scaled_to(1));
    assert!(rig.writes().contains(&"DELETE pods/demo-cpu-1".to_owned()));
    assert_eq!(rig.names("Pod"), DEMO_PODS);
}

#[test]
fn a_quota_meets_few_requests_is_told_once_and_is_tried_again() {
    let mut rig = Rig::running(demo());
    rig.server().forbidden = Some("POST pods");
    // One at once, seven as the delay doubles from 0.5 s to 32 s, and then one a minute.
    assert_eq!(creates(rig.edit(scaled_to(50)).wait(300)), 11);
    assert_eq!(rig.events, ["FailedCreate: cannot create Pod demo-cpu-2: exceeded quota"]);
    rig.server().forbidden = None;
    assert_eq!(rig.wait(60).names("Pod").len(), 51);
}

#[test]
fn a_kind_that_cannot_be_read_is_named_and_nothing_is_done_without_it() {
    let mut rig = Rig::running(demo());
    rig.lose_sight_of(Kind::Secret.api(), "berth must list and watch secrets").edit(scaled_to(3));
    assert_eq!(rig.wait(600).writes(), NOTHING);
    assert_eq!(rig.events, ["FailedWatch: berth must list and watch secrets"]);
    assert_eq!(rig.relist().names("Pod").len(), 4);
}

/// Something goes wrong for berth.
fn trouble(rig: &mut Rig, random: &mut Xoshiro256PlusPlus) {
    let faults = [Fault::None, Fault::None, Fault::Refusal, Fault::LostReply];
    rig.server().faults = (0..random.random_range(0..8)).map(|_| *faults.choose(random).unwrap()).collect();
    rig.stalled = KINDS.into_iter().filter(|_| random.random_bool(0.15)).collect();
    match random.random_range(0..8) {
        0 => rig.restart(),
        1 => rig.relist(),
        _ => rig.wait(random.random_range(0..40)),
    };
}

fn calm(rig: &mut Rig) {
    rig.server().faults.clear();
    rig.stalled.clear();
    rig.wait(400).start_pods();
}

#[test]
fn whatever_happens_the_cluster_comes_to_match_its_spec_and_then_rests() {
    for seed in seeds() {
        let (mut rig, random) = (Rig::new(demo()), &mut Xoshiro256PlusPlus::seed_from_u64(seed));
        let mut workers = 2;
        for _ in 0..25 {
            trouble(&mut rig, random);
            let kind = KINDS[random.random_range(1..KINDS.len())];
            match (random.random_range(0..5), rig.names(kind).choose(random), rig.names("Pod").choose(random))
            {
                (0, ..) => {
                    workers = random.random_range(0..5);
                    rig.edit(scaled_to(workers))
                }
                (1, ..) => rig.edit(suspended(random.random_bool(0.3))),
                (2, Some(name), _) => rig.delete(kind, name),
                (3, _, Some(pod)) => rig.fail(pod, 137),
                _ => rig.start_pods(),
            };
        }
        calm(rig.edit(suspended(false)));

        let names: Vec<_> = std::iter::once("demo-controller-0".to_owned())
            .chain((0..workers).map(|it| format!("demo-cpu-{it}")))
            .collect();
        assert_eq!([rig.names("Pod"), rig.names("Service")], [&names[..]; 2], "seed {seed}");
        assert!(rig.conditions().ends_with(" Running"), "seed {seed}: {}", rig.conditions());
        assert_eq!(
            rig.status()["replicaStatuses"]["Cpu"],
            json!({"active": workers, "failed": 0}),
            "seed {seed}"
        );
        assert_eq!(rig.get("PodGroup", "demo")["spec"]["minMember"], workers + 1, "seed {seed}");
        let conf = rig.file("slurm.conf");
        assert_eq!(conf.matches("NodeName=demo").count(), names.len() - 1, "seed {seed}");
        for name in &names {
            let port = rig.get("Pod", name)["spec"]["containers"][0]["ports"][1]["containerPort"].clone();
            assert!(conf.contains(&format!("SlurmdPort={port}\n")), "seed {seed}: {name} has another port");
        }
        rig.writes();
        assert_eq!(rig.wait(3600).restart().writes(), NOTHING, "seed {seed}");
    }
}

#[test]
fn each_failed_pod_counts_exactly_once() {
    for seed in seeds() {
        let (mut rig, random) = (Rig::running(demo()), &mut Xoshiro256PlusPlus::seed_from_u64(seed));
        let mut failures = 0;
        for _ in 0..25 {
            trouble(rig.start_pods(), random);
            let pod = DEMO_PODS.choose(random).unwrap();
            if rig.find("Pod", pod).is_some_and(|pod| pod["status"]["phase"] != "Failed") {
                rig.fail(pod, 1);
                failures += 1;
            }
        }
        calm(&mut rig);
        let record = rig.get("KubeCluster", "demo")["metadata"]["annotations"]["berth/replacements"].clone();
        assert_eq!(
            serde_json::from_str::<Value>(record.as_str().unwrap()).unwrap()["count"],
            failures,
            "seed {seed}"
        );
    }
}
