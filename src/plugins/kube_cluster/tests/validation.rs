//! What is refused, and in what words.

use serde_json::{Value, json};

use super::rig::Rig;
use super::*;
use crate::config::Config;
use crate::framework::Registry;
use crate::testing::config_of;

fn named(name: &str) -> Value {
    demo().with(json!({"metadata": {"name": name}}))
}

fn container(fields: Value) -> Value {
    demo().with(of_type("Cpu", json!({"template": template(fields)})))
}

#[test]
fn an_invalid_cluster_gets_one_event_that_names_the_cause_and_nothing_else() {
    let with_type = |name: &str| demo().with(of_type(name, replicas(1)));
    for (cluster, cause) in [
        (named("1demo"), "metadata.name: \"1demo\" is not a DNS-1035 label"),
        (named("a.b"), "not a DNS-1035 label"),
        (named(&"a".repeat(51)), "-controller-0\" is longer than 63 characters"),
        (
            named(&"a".repeat(50)).with(of_type("Controller", json!({"replicas": 11}))),
            "-controller-10\" is longer",
        ),
        (
            pbs().with(of_type("Server", json!({"replicas": 2}))),
            "Server.replicas: PBS has exactly 1 server, not 2",
        ),
        (
            demo().with(json!({"spec": {"clusterType": "lsf"}})),
            "spec.clusterType: \"lsf\" is not one of slurm, pbspro",
        ),
        (cluster("slurm", json!({})), "a slurm cluster needs the type Controller"),
        (cluster("pbspro", json!({"Cpu": replicas(1)})), "needs the type Server"),
        (demo().with(json!({"spec": null})), "spec: "),
        (with_type("CPU"), "\"CPU\" and \"Cpu\" differ only in case"),
        (with_type("x\nProlog=/bin/evil"), "not a DNS-1035 label"),
        (with_type("x;reboot"), "not a DNS-1035 label"),
        (with_type("$(reboot)"), "not a DNS-1035 label"),
        (with_type("\u{212A}"), "not a DNS-1035 label"),
        (with_type(""), "not a DNS-1035 label"),
        (demo().with(scaled_to(-1)), "Cpu.replicas: -1 is negative"),
        (demo().with(scaled_to(i32::MAX)), "add up to more than 3000"),
        (demo().with(of_type("Controller", json!({"replicas": 0}))), "the head type needs a replica"),
        (
            demo().with(restarting("Sometimes")),
            "\"Sometimes\" is not one of Always, OnFailure, Never, ExitCode",
        ),
        (demo().with(run_policy(json!({"CleanKubeNodePolicy": "all"}))), "is not one of All, Running, None"),
        (demo().with(run_policy(json!({"backoffLimit": -1}))), "backoffLimit: -1 is negative"),
        (
            demo().with(run_policy(json!({"activeDeadlineSeconds": -1}))),
            "activeDeadlineSeconds: -1 is negative",
        ),
        (
            demo().with(run_policy(json!({"ttlSecondsAfterFinished": -1}))),
            "ttlSecondsAfterFinished: -1 is negative",
        ),
        (demo().with(scheduling(json!({"minAvailable": -1}))), "minAvailable: -1 is negative"),
        (demo().with(scheduling(json!({"minAvailable": 4}))), "minAvailable: 4 is more than the 3 replicas"),
        (
            demo().with(scheduling(json!({"scheduleTimeoutSeconds": -1}))),
            "scheduleTimeoutSeconds: -1 is negative",
        ),
        (demo().with(scheduling(json!({"minResources": {"cpu": "-1"}}))), "minResources[\"cpu\"]"),
        (container(json!({"name": "other"})), "Cpu.template.spec.containers: none is named \"kubenode\""),
        (container(json!({"image": ""})), "containers[0].image: is missing"),
        (container(json!({"ports": "22"})), "Cpu.template.spec.containers[0].ports: expected a list"),
        (container(json!({"ports": [{"containerPort": 70_000}]})), "70000 is not between 1 and 65535"),
        (container(json!({"resources": {"limits": {"cpu": "2\nProlog=/bin/evil"}}})), "is not a quantity"),
        (
            container(json!({"volumeMounts": [{"name": "v", "mountPath": "/etc/slurm/"}]})),
            "mounts a volume at /etc/slurm",
        ),
        (
            demo().with(of_type("Cpu", pod_spec(json!({"initContainers": [{"name": "i"}]})))),
            "initContainers[0].image",
        ),
        (
            container(
                json!({"ports": [{"name": "slurmctl-port", "containerPort": 9}, {"name": "slurmd-port", "containerPort": 9}]}),
            ),
            "must differ",
        ),
    ] {
        let mut rig = Rig::new(cluster);
        assert_eq!(rig.wait(600).writes(), NOTHING, "{cause}");
        assert_eq!(rig.reasons(), ["KubeClusterFailedValidation"], "{cause}");
        assert!(rig.events[0].contains(cause), "{cause:?} is not in {:?}", rig.events);
    }
}

#[test]
fn the_event_is_repeated_before_it_expires_and_a_correction_takes_effect() {
    let mut rig = Rig::new(demo().with(scaled_to(-1)));
    assert_eq!(rig.wait(3599).events.len(), 2);
    assert_eq!(rig.edit(scaled_to(2)).names("Pod"), DEMO_PODS);
}

#[test]
fn an_invalid_edit_leaves_a_running_cluster_as_it_is() {
    let mut rig = Rig::running(demo());
    assert_eq!(rig.edit(scaled_to(-1)).writes(), NOTHING);
    assert_eq!(rig.reasons(), ["KubeClusterFailedValidation"]);
}

#[test]
fn defaults_come_before_validation() {
    let one = json!({"template": template(json!({}))});
    let rig = Rig::new(cluster("pbspro", json!({"sERVER": one, "Cpu": one})));
    assert_eq!(rig.names("Pod"), ["demo-cpu-0", "demo-server-0"]);
    assert!(rig.status()["replicaStatuses"]["Server"].is_object());
    assert_eq!(Rig::new(named(&"a".repeat(50))).names("Pod").len(), 3);
}

#[test]
fn wrong_args_and_profiles_that_disagree_stop_start_up() {
    let error = |args: &[Value]| {
        let profiles = args.iter().enumerate().map(|(number, args)| {
            json!({
                "schedulerName": format!("p{number}"),
                "plugins": {"multiPoint": {"enabled": [{"name": "KubeCluster"}]}},
                "pluginConfig": [{"name": "KubeCluster", "args": args}],
            })
        });
        let config = config_of(json!({"profiles": profiles.collect::<Vec<_>>()}));
        Config::parse(&config, &Registry::default())
            .err()
            .map(|error| format!("{error:?}"))
            .unwrap_or_default()
    };
    assert_eq!(error(&[json!({"initImage": "a"}), json!({"initImage": "a", "disruptionBudget": false})]), "");
    assert!(
        error(&[json!({"initImage": "a"}), json!({"initImage": "b"})])
            .contains("initImage: holds for the whole process")
    );
    assert!(error(&[json!({"initImage": {"slrum": "a"}})]).contains("unknown cluster type"));
    assert!(error(&[json!({"initImage": 1})]).contains("expected an image"));
    assert!(error(&[json!({"initMaxTries": 0})]).contains("initMaxTries: 0 is not between"));
    assert!(error(&[json!({"gangSchedulerName": "Not A Name"})]).contains("gangSchedulerName: "));
}
