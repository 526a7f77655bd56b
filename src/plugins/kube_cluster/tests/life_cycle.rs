//! Failure, replacement, suspension and timers.

use serde_json::{Value, json};

use super::rig::Rig;
use super::*;
use crate::testing::{phase, terminating};

const ALL_KINDS: [&str; 6] = ["ConfigMap", "Pod", "PodDisruptionBudget", "PodGroup", "Secret", "Service"];

fn restarted(field: &str, times: u32) -> Value {
    json!({"status": {field: [{"name": "kubenode", "restartCount": times}]}})
}

#[test]
fn a_cluster_is_running_only_while_a_head_pod_is() {
    let mut rig = Rig::new(demo());
    assert_eq!(
        (rig.conditions(), &rig.status()["startTime"]),
        ("Created".into(), &json!("2026-01-01T00:00:00Z"))
    );
    assert_eq!(rig.patch("Pod", "demo-cpu-0", phase("Running")).conditions(), "Created");
    assert_eq!(rig.patch("Pod", "demo-controller-0", phase("Running")).conditions(), "Created Running");
    assert_eq!(rig.status()["conditions"][1]["reason"], "KubeClusterRunning");
    assert_eq!(
        rig.status()["replicaStatuses"],
        json!({"Controller": {"active": 1, "failed": 0}, "Cpu": {"active": 1, "failed": 0}})
    );
    assert_eq!(rig.delete("Pod", "demo-controller-0").conditions(), "Created !Running");
    assert_eq!(rig.start_pods().conditions(), "Created Running");
}

#[test]
fn a_worker_that_is_killed_is_replaced_and_the_cluster_restarts_until_the_new_one_runs() {
    let mut rig = Rig::running(demo().with(restarting("ExitCode")));
    let first = rig.uid("demo-cpu-0");
    assert_eq!(rig.fail("demo-cpu-0", 137).conditions(), "Created Restarting");
    assert_ne!(rig.uid("demo-cpu-0"), first);
    assert_eq!(rig.restart().wait(600).conditions(), "Created Restarting");
    assert_eq!(rig.start_pods().conditions(), "Created Running");
    assert_eq!(rig.reasons(), ["KubeClusterRestarting", "KubeClusterRunning"]);
}

#[test]
fn a_pod_that_never_started_does_not_prolong_a_restart() {
    let mut rig = Rig::running(demo());
    rig.edit(scaled_to(3)).fail("demo-cpu-0", 1);
    assert_eq!(rig.patch("Pod", "demo-cpu-0", phase("Running")).conditions(), "Created Running");
}

#[test]
fn a_worker_that_exits_with_1_is_kept_and_tolerated() {
    let mut rig = Rig::running(demo().with(restarting("ExitCode")));
    let first = rig.uid("demo-cpu-0");
    assert_eq!(rig.fail("demo-cpu-0", 1).wait(600).conditions(), "Created Running");
    assert_eq!(rig.uid("demo-cpu-0"), first);
    assert_eq!(rig.status()["replicaStatuses"]["Cpu"], json!({"active": 1, "failed": 1}));
}

#[test]
fn each_restart_policy_goes_on_the_pod_and_decides_about_a_failed_one() {
    for (policy, on_the_pod, exit_code, is_replaced) in [
        ("", "Always", Some(1), true),
        ("Always", "Always", Some(1), true),
        ("OnFailure", "OnFailure", Some(1), true),
        ("Never", "Never", Some(137), false),
        ("ExitCode", "Never", Some(127), false),
        ("ExitCode", "Never", Some(128), true),
        ("ExitCode", "Never", None, true),
    ] {
        let mut rig = Rig::running(demo().with(restarting(policy)));
        assert_eq!(rig.get("Pod", "demo-cpu-0")["spec"]["restartPolicy"], on_the_pod);
        let first = rig.uid("demo-cpu-0");
        match exit_code {
            Some(code) => rig.fail("demo-cpu-0", code),
            None => rig.patch("Pod", "demo-cpu-0", phase("Failed")),
        };
        assert_eq!(rig.uid("demo-cpu-0") != first, is_replaced, "{policy} {exit_code:?}");
    }
}

#[test]
fn a_head_that_fails_for_good_ends_the_cluster_and_is_recorded_before_the_clean_up() {
    let mut rig = Rig::running(
        demo().with(restarting("Never")).with(run_policy(json!({"ttlSecondsAfterFinished": 99}))),
    );
    assert_eq!(rig.wait(5).fail("demo-controller-0", 1).conditions(), "Created !Running Failed");
    assert_eq!(rig.status()["completionTime"], "2026-01-01T00:00:05Z");
    assert_eq!(rig.writes()[0], "PATCH demo/status");
    assert_eq!(rig.kinds(), NOTHING);
    assert_eq!(rig.status()["replicaStatuses"]["Controller"]["failed"], 1);
    assert_eq!(rig.status()["replicaStatuses"]["Cpu"]["active"], 0);
    assert_eq!(rig.edit(suspended(true)).edit(suspended(false)).conditions(), "Created !Running Failed");
    assert_eq!(rig.kinds(), NOTHING);
}

#[test]
fn a_head_that_is_replaced_or_has_a_running_twin_does_not_end_the_cluster() {
    let mut rig = Rig::running(demo().with(restarting("ExitCode")));
    assert_eq!(rig.fail("demo-controller-0", 137).start_pods().conditions(), "Created Running");
    rig.edit(of_type("Controller", json!({"replicas": 2}))).start_pods();
    assert_eq!(rig.fail("demo-controller-1", 1).conditions(), "Created Running");
    assert_eq!(rig.fail("demo-controller-0", 1).conditions(), "Created !Running Failed");
}

#[test]
fn a_pod_that_is_being_deleted_has_not_failed_however_it_ends() {
    let mut rig = Rig::running(demo().with(restarting("Never")).with(run_policy(json!({"backoffLimit": 0}))));
    rig.patch("Pod", "demo-controller-0", terminating());
    assert_eq!(rig.status()["replicaStatuses"]["Controller"], json!({"active": 0, "failed": 1}));
    rig.fail("demo-controller-0", 143).delete("Pod", "demo-controller-0");
    assert_eq!(rig.start_pods().conditions(), "Created Running");
}

#[test]
fn a_pod_that_has_succeeded_is_neither_replaced_nor_counted() {
    let mut rig = Rig::running(demo().with(restarting("OnFailure")));
    let first = rig.uid("demo-cpu-0");
    assert_eq!(rig.patch("Pod", "demo-cpu-0", phase("Succeeded")).uid("demo-cpu-0"), first);
    assert_eq!(rig.status()["replicaStatuses"]["Cpu"], json!({"active": 1, "failed": 0}));
}

#[test]
fn container_restarts_add_up_to_the_back_off_limit() {
    let mut rig =
        Rig::running(demo().with(restarting("OnFailure")).with(run_policy(json!({"backoffLimit": 3}))));
    rig.patch("Pod", "demo-controller-0", restarted("containerStatuses", 1));
    assert_eq!(
        rig.patch("Pod", "demo-cpu-0", restarted("initContainerStatuses", 1)).conditions(),
        "Created Running"
    );
    assert_eq!(
        rig.patch("Pod", "demo-cpu-1", restarted("containerStatuses", 1)).conditions(),
        "Created !Running Failed"
    );
}

#[test]
fn with_a_limit_of_0_any_failed_pod_or_restart_ends_the_cluster() {
    let strict =
        |policy| Rig::running(demo().with(restarting(policy)).with(run_policy(json!({"backoffLimit": 0}))));
    assert_eq!(strict("Never").conditions(), "Created Running");
    assert!(strict("Never").fail("demo-cpu-0", 1).conditions().ends_with("Failed"));
    assert!(strict("Always").fail("demo-cpu-0", 1).conditions().ends_with("Failed"));
    assert!(
        strict("Always")
            .patch("Pod", "demo-cpu-0", restarted("containerStatuses", 1))
            .conditions()
            .ends_with("Failed")
    );
}

#[test]
fn replacements_count_towards_the_limit_across_a_restart() {
    let mut rig =
        Rig::running(demo().with(restarting("ExitCode")).with(run_policy(json!({"backoffLimit": 2}))));
    assert_eq!(rig.fail("demo-cpu-0", 137).start_pods().restart().conditions(), "Created Running");
    assert_eq!(rig.fail("demo-cpu-0", 137).wait(600).conditions(), "Created !Running Failed");
    assert_eq!(
        rig.writes().iter().filter(|write| write.starts_with("POST")).collect::<Vec<_>>(),
        ["POST pods/demo-cpu-0"]
    );
}

#[test]
fn a_copy_of_a_manifest_does_not_inherit_its_replacements() {
    let mut rig = Rig::running(demo().with(run_policy(json!({"backoffLimit": 2}))));
    let annotations = rig.fail("demo-cpu-0", 1).get("KubeCluster", "demo")["metadata"]["annotations"].clone();
    assert!(annotations["berth/replacements"].as_str().unwrap().contains(r#""count":1"#));
    let copy = demo().with(json!({"metadata": {"uid": "another", "annotations": annotations}}));
    assert_eq!(
        Rig::running(copy.with(run_policy(json!({"backoffLimit": 1})))).conditions(),
        "Created Running"
    );
}

#[test]
fn replacements_are_spaced_by_a_delay_that_grows_survives_a_restart_and_is_forgotten() {
    let mut rig = Rig::running(demo());
    rig.fail("demo-cpu-0", 1).start_pods();
    for delay in [2, 4, 8, 16, 32, 64, 128, 256, 300, 300] {
        let failed = rig.uid("demo-cpu-0");
        assert_eq!(rig.fail("demo-cpu-0", 1).wait(delay - 1).restart().uid("demo-cpu-0"), failed, "{delay}");
        assert_ne!(rig.wait(1).start_pods().uid("demo-cpu-0"), failed, "{delay}");
    }
    let failed = rig.wait(600).uid("demo-cpu-0");
    assert_ne!(rig.fail("demo-cpu-0", 1).uid("demo-cpu-0"), failed);
}

#[test]
fn a_cluster_that_is_created_suspended_has_no_objects_and_no_start_time() {
    let rig = Rig::new(demo().with(suspended(true)));
    assert_eq!((rig.kinds(), rig.conditions()), (vec![], "Created Suspended".into()));
    assert_eq!(rig.status()["startTime"], Value::Null);
}

#[test]
fn suspending_removes_everything_and_stops_the_deadline_and_resuming_starts_afresh() {
    let policy =
        json!({"CleanKubeNodePolicy": "None", "activeDeadlineSeconds": 30, "ttlSecondsAfterFinished": 0});
    let mut rig = Rig::running(demo().with(run_policy(policy)));
    assert_eq!(rig.wait(20).edit(suspended(true)).wait(100).conditions(), "Created !Running Suspended");
    assert_eq!(rig.kinds(), NOTHING);
    assert_eq!(rig.status()["replicaStatuses"]["Cpu"]["active"], 0);

    assert_eq!(rig.edit(suspended(false)).kinds(), ALL_KINDS);
    assert_eq!(rig.status()["conditions"][2]["reason"], "KubeClusterResumed");
    assert_eq!(rig.status()["startTime"], "2026-01-01T00:02:00Z");
    assert_eq!(rig.start_pods().wait(29).conditions(), "Created !Suspended Running");
    assert_eq!(rig.wait(1).find("KubeCluster", "demo"), None);
}

#[test]
fn each_clean_up_policy_keeps_its_pods_and_their_services_and_nothing_else() {
    for (policy, kept) in [("All", &NOTHING[..]), ("Running", &DEMO_PODS[..1]), ("None", &DEMO_PODS[..])] {
        let mut rig = Rig::new(
            demo().with(restarting("Never")).with(run_policy(json!({"CleanKubeNodePolicy": policy}))),
        );
        rig.patch("Pod", "demo-cpu-0", phase("Running")).fail("demo-controller-0", 1);
        assert_eq!(rig.names("Pod"), kept, "{policy}");
        assert_eq!(rig.names("Service"), kept, "{policy}");
        assert!(rig.kinds().iter().all(|kind| kind == "Pod" || kind == "Service"), "{policy}");
        rig.writes();
        assert_eq!(rig.restart().wait(3600).writes(), NOTHING);
    }
}

#[test]
fn the_deadline_and_the_ttl_fire_with_no_event_and_after_a_restart() {
    for restarts in [false, true] {
        let mut rig = Rig::new(
            demo().with(run_policy(json!({"activeDeadlineSeconds": 30, "ttlSecondsAfterFinished": 10}))),
        );
        let wait = |rig: &mut Rig, seconds| {
            if restarts {
                rig.restart();
            }
            rig.wait(seconds).find("KubeCluster", "demo").map(|_| rig.conditions())
        };
        assert_eq!(wait(&mut rig, 29).unwrap(), "Created");
        assert_eq!(wait(&mut rig, 1).unwrap(), "Created Failed");
        assert_eq!(wait(&mut rig, 9).unwrap(), "Created Failed");
        assert_eq!(wait(&mut rig, 1), None);
    }
}

#[test]
fn limits_too_large_to_reach_do_no_harm() {
    let policy = json!({"activeDeadlineSeconds": i64::MAX, "backoffLimit": i32::MAX});
    assert_eq!(Rig::running(demo().with(run_policy(policy))).wait(86_400).conditions(), "Created Running");
}

#[test]
fn a_cluster_that_is_being_deleted_is_left_to_the_garbage_collector() {
    let mut rig = Rig::running(demo());
    assert_eq!(rig.edit(terminating()).delete("Pod", "demo-cpu-0").writes(), NOTHING);
}
