//! What a configuration gets that names none of berth's own plugins.

use serde_json::{Value, json};

use super::NOTHING;
use crate::framework::Registry;
use crate::testing::gangs::{group, member, members};
use crate::testing::random::Random;
use crate::testing::volumes::{claim, inline, local_classes, local_storage, mounting, of_claim};
use crate::testing::{Harness, With, World, config, node, pod};

const GPU_PACKING: &str = include_str!("../../../config/gpu-packing.yaml");

fn with_multi_point(disabled: &[&str], enabled: &[&str]) -> String {
    let list = |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Value>();
    config(json!({"plugins": {"multiPoint": {"disabled": list(disabled), "enabled": list(enabled)}}}))
}

fn with_an_ip(name: &str) -> Value {
    let mut pod = pod(name, "1");
    pod["spec"]["containers"][0]["resources"]["requests"]["tke.cloud.tencent.com/eni-ip"] = "1".into();
    pod
}

fn offering_ips() -> Value {
    node("n", "8").with(json!({"status": {"allocatable": {"tke.cloud.tencent.com/eni-ip": 9}}}))
}

#[test]
fn a_gang_is_bound_whole_or_not_at_all() {
    let mut harness = Harness::with(GPU_PACKING, &Registry::default());
    assert_eq!(harness.apply([node("a", "25"), group("g", 31)]).apply(members("g", 31)).settle(), NOTHING);
    assert_eq!(harness.apply([node("b", "6")]).advance(1).settle().len(), 31);
}

#[test]
fn a_volume_group_is_not_overfilled() {
    let mut world = World::new(GPU_PACKING, 1);
    world.put([node("a", "8"), local_storage("a", &[("ssd", 1024)], &[])]).put(local_classes());
    let names = ["p0", "p1", "p2", "p3", "p4"];
    for name in names {
        world.put([claim(name, "lvm", 600), pod(name, "1").with(mounting([of_claim(name)]))]);
    }
    world.provision();
    assert_eq!(names.iter().filter_map(|name| world.node_of(name)).count(), 1);
}

#[test]
fn pods_that_ask_for_none_of_them_are_placed_as_if_they_were_off() {
    let off = with_multi_point(&["Coscheduling", "PodSpread", "Open-Local"], &[]);
    for seed in 0..20 {
        let [with, without] = [config(json!({})), off.clone()].map(|config| {
            let (mut harness, mut random) =
                (Harness::with(&config, &Registry::default()), Random::new(seed, 1));
            let mut bound = Vec::new();
            for number in 0..60 {
                let (name, cpu) = (format!("x{number}"), random.pick(&["1", "2", "4"]));
                if random.chance(25) {
                    let has_disks = random.chance(50) && config != off;
                    harness
                        .apply([node(&name, "4")])
                        .apply(has_disks.then(|| local_storage(&name, &[("ssd", 9)], &[])));
                } else {
                    harness.apply([pod(&name, cpu)]);
                }
                bound.extend(harness.advance(random.below(3) as u64).settle());
            }
            bound
        });
        assert!(with.len() > 10);
        assert_eq!(with, without, "seed {seed}");
    }
}

#[test]
fn a_pod_that_needs_a_plugin_that_is_off_waits_and_is_told_why() {
    let bare = with_multi_point(&["*"], &["PrioritySort", "VolumeBinding", "DefaultBinder"]);
    for (config, pod, plugin) in [
        (config(json!({})), with_an_ip("g0"), "FloatingIP"),
        (bare.clone(), member("g", 0), "Coscheduling"),
        (bare.clone(), pod("g0", "1").with(mounting([inline("ssd", 1)])), "Open-Local"),
        (bare, pod("g0", "1").with(mounting([of_claim("c")])), "Open-Local"),
    ] {
        let mut world = World::new(&config, 1);
        world.put(local_classes()).put([offering_ips(), claim("c", "lvm", 1), pod]).provision();
        assert_eq!(world.node_of("g0"), None);
        assert!(
            world.message_of("g0").starts_with(&format!("the pod needs the plugin {plugin}, which is off"))
        );
        assert_eq!(world.pod("g0")["status"]["conditions"][0]["reason"], "SchedulerError");
    }
}

#[test]
fn disabling_a_plugin_by_name_binds_its_pods_without_it() {
    let mut harness =
        Harness::with(&with_multi_point(&["Coscheduling", "FloatingIP"], &[]), &Registry::default());
    assert_eq!(harness.apply([offering_ips(), member("g", 0), with_an_ip("p")]).settle(), ["g0@n", "p@n"]);
}

#[test]
fn a_pod_goes_only_to_a_node_that_declares_the_features_that_it_needs() {
    let mut restarting = pod("p", "1");
    restarting["spec"]["containers"][0]["restartPolicyRules"] = json!([{"action": "RestartAllContainers"}]);
    let mut harness = Harness::with(&with_multi_point(&[], &["NodeDeclaredFeatures"]), &Registry::default());
    assert_eq!(harness.apply([node("n", "2"), restarting]).settle(), NOTHING);
    assert!(harness.messages()["p"].contains("1 node(s) didn't match Pod's required features."));
    let declaring =
        json!({"status": {"declaredFeatures": ["Other", "RestartAllContainersOnContainerExits"]}});
    assert_eq!(harness.apply([node("n", "2").with(declaring)]).settle(), ["p@n"]);
}

#[test]
fn gated_pods_are_counted_under_their_plugin() {
    let mut world = World::new(&config(json!({})), 1);
    let gated = r#"scheduler_unschedulable_pods{plugin="SchedulingGates",profile="berth"}"#;
    world.put([pod("p", "1").with(json!({"spec": {"schedulingGates": [{"name": "g"}]}}))]).settle();
    world.core().publish_gauges();
    let timed = r#"scheduler_framework_extension_point_duration_seconds_count{extension_point="PreEnqueue",profile="berth",status="UnschedulableAndUnresolvable"}"#;
    assert_eq!([world.metrics()[gated], world.metrics()[timed]], [1.0, 1.0]);
    world.put([pod("p", "1")]).settle().core().publish_gauges();
    assert_eq!(world.metrics()[gated], 0.0);
}
