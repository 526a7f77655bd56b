//! Leader election: among replicas, and with kube-scheduler.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::support::cluster::{await_metric, connecting_with, http_get};
use crate::support::control_plane::{Api, ControlPlane};
use crate::support::objects::{With, node, pod};
use crate::support::proxy::{BindFault, Faults, Proxy};
use crate::support::scheduler::{Scheduler, electing, write_config};
use crate::support::wait::eventually;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

async fn lease(api: &Api, name: &str) -> Value {
    api.get(&format!("{LEASES}/{name}")).await["spec"].clone()
}

fn leader_status(value: u8) -> String {
    format!(r#"leader_election_master_status{{name="berth"}} {value}"#)
}

async fn replica(plane: &ControlPlane, proxy: &Proxy, lease_seconds: u64) -> Scheduler {
    Scheduler::berth(plane, connecting_with(&proxy.kubeconfig).with(electing(lease_seconds)), &[]).await
}

#[tokio::test]
async fn a_standby_writes_nothing_and_after_sigterm_knows_every_bind_that_it_did_not_see() {
    let plane = ControlPlane::start().await;
    let (api, slow) = (&plane.api, Faults { bind_delay: Duration::from_secs(1), ..Faults::default() });
    let proxies = [Proxy::start(&plane, slow).await, Proxy::start(&plane, Faults::default()).await];
    api.create_all([node("n", "2", "8Gi"), pod("huge", "64", "1Gi")]).await;
    let mut leader = replica(&plane, &proxies[0], 60).await;
    let identity = leader.wait_for_message("acquired the Lease").await["identity"].clone();
    let mut standby = replica(&plane, &proxies[1], 60).await;
    assert_eq!(standby.wait_for_message("standing by").await["leader"], identity);
    let address = standby.address().await;
    assert_eq!(http_get(&address, "/readyz").await.0, 200);
    await_metric(&leader.address().await, &leader_status(1)).await;
    await_metric(&address, &leader_status(0)).await;

    // On what the standby knows, `late` would go first and fit.
    api.create_all([pod("late", "2", "1Gi").with(json!({"spec": {"nodeSelector": {"open": ""}}}))]).await;
    await_metric(&address, r#"scheduler_pending_pods{queue="active"} 2"#).await;
    proxies[1].silence_watches();
    api.create_all([pod("early", "2", "1Gi")]).await;
    let is_bind = |write: &String| write.contains("/early/binding?timeout=10000ms");
    eventually("the bind to be sent", async || proxies[0].writes().iter().any(is_bind).then_some(())).await;
    assert_eq!(proxies[1].writes(), [""; 0]);

    leader.signal("TERM");
    assert!(leader.wait_for_exit().await.success());
    assert_eq!(api.pod("early").await["spec"]["nodeName"], "n");
    assert_eq!(standby.wait_for_message("acquired the Lease").await["wait_seconds"], 0);
    api.patch("/api/v1/nodes/n", &json!({"metadata": {"labels": {"open": ""}}})).await;
    api.refusal_of("late", "Insufficient cpu").await;
    let record = lease(api, "berth").await;
    assert_eq!([&record["leaseTransitions"], &record["leaseDurationSeconds"]], [1, 60]);
}

#[tokio::test]
async fn a_dead_leaders_bind_that_lands_after_the_takeover_is_not_given_away() {
    let plane = ControlPlane::start().await;
    // The Lease expires within 4 s of the kill, and the wait for late writes lasts 4 s more.
    let slow = Faults { bind_delay: Duration::from_secs(5), ..Faults::default() };
    let (api, proxy) = (&plane.api, Proxy::start(&plane, slow).await);
    api.create_all([node("n", "1", "8Gi")]).await;
    let leader = replica(&plane, &proxy, 4).await;
    let mut standby = Scheduler::berth(&plane, electing(4), &[]).await;
    api.create_all([pod("first", "1", "1Gi")]).await;
    let is_bind = |write: &String| write.contains("/first/binding?timeout=4000ms");
    eventually("the bind to be sent", async || proxy.writes().iter().any(is_bind).then_some(())).await;
    drop(leader);

    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 9});
    let class = class.with(json!({"metadata": {"name": "urgent"}, "preemptionPolicy": "Never"}));
    api.create_all([class]).await;
    api.create_all([pod("second", "1", "1Gi").with(json!({"spec": {"priorityClassName": "urgent"}}))]).await;
    assert_eq!(standby.wait_for_message("acquired the Lease").await["wait_seconds"], 4);
    api.refusal_of("second", "Insufficient cpu").await;
    assert_eq!(api.node_of("first").await, "n");
}

#[tokio::test]
async fn the_lease_outlasts_slow_replies_and_deletion_but_not_a_usurper() {
    let plane = ControlPlane::start().await;
    let (api, proxy) = (&plane.api, Proxy::start(&plane, Faults::default()).await);
    api.create_all([node("n", "4", "8Gi")]).await;
    let mut berth = replica(&plane, &proxy, 3).await;
    let identity = berth.wait_for_message("acquired the Lease").await["identity"].clone();

    // Later than the renew deadline: berth cannot know that it leads, and so writes nothing.
    proxy.faults().lease_delay = Duration::from_secs(3);
    await_metric(&berth.address().await, &leader_status(0)).await;
    api.create_all([pod("p", "1", "1Gi")]).await;
    sleep(Duration::from_millis(500)).await;
    assert!(proxy.writes().iter().all(|write| write.contains("/leases/")), "{:?}", proxy.writes());
    proxy.faults().lease_delay = Duration::from_millis(300);
    assert_eq!(api.node_of("p").await, "n");

    let path = format!("{LEASES}/berth");
    api.delete(&path).await;
    let restored = eventually("the Lease to be back", async || api.try_get(&path).await.ok()).await;
    assert_eq!(restored["spec"]["holderIdentity"], identity);

    api.patch(&path, &json!({"spec": {"holderIdentity": "usurper"}})).await;
    assert_eq!(berth.wait_for_exit().await.code(), Some(1));
    berth.wait_for_message("lost the Lease kube-system/berth: it has passed to usurper").await;
    assert_eq!(lease(api, "berth").await["holderIdentity"], "usurper");
}

#[tokio::test]
async fn a_release_waits_out_a_bind_whose_outcome_is_unknown() {
    let plane = ControlPlane::start().await;
    let faults = Faults { binds: vec![BindFault::HangUp], ..Faults::default() };
    let (api, proxy) = (&plane.api, Proxy::start(&plane, faults).await);
    let mut berth = replica(&plane, &proxy, 3).await;
    let before_the_bind = Instant::now();
    api.create_all([node("n", "4", "8Gi"), pod("p", "1", "1Gi")]).await;
    api.node_of("p").await;

    berth.signal("TERM");
    assert!(berth.wait_for_exit().await.success());
    assert!(before_the_bind.elapsed() >= Duration::from_secs(3));
    assert_eq!(lease(api, "berth").await["holderIdentity"], "");

    // The manifests grant one Lease by name.
    let mut other = Scheduler::berth(&plane, electing(3), &["--leader-elect-resource-name=other"]).await;
    let complaint = other.wait_for_message("cannot acquire the Lease").await;
    assert_eq!(complaint["lease"], "kube-system/other");
    assert!(complaint["error"].as_str().unwrap().starts_with("missing RBAC rights"), "{complaint}");
}

#[tokio::test]
async fn berth_and_kube_scheduler_take_turns_on_one_lease() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let config = plane.install_overlay("replace-kube-scheduler").await;
    api.create_all([node("n", "4", "8Gi")]).await;
    let scheduled_by = async |name: &str| {
        api.create_all([pod(name, "1", "1Gi").with(json!({"spec": {"schedulerName": null}}))]).await;
        api.node_of(name).await;
        lease(api, "kube-scheduler").await["holderIdentity"].clone()
    };
    let kubeconfig = plane.berth_kubeconfig().await;
    let start_berth = || Scheduler::spawn_berth(&config, &["--kubeconfig", kubeconfig.to_str().unwrap()]);

    let mut first = start_berth();
    let identity = first.wait_for_message("acquired the Lease").await["identity"].clone();
    let election = json!({"leaderElect": true, "retryPeriod": "200ms"});
    let upstream_config = write_config(
        &plane,
        json!({"leaderElection": election, "profiles": [{"schedulerName": "default-scheduler"}]}),
    );
    let mut command = Command::new(plane.binary("kube-scheduler"));
    let upstream =
        Scheduler::spawn(command.args(["--secure-port=0", "--v=4", "--config"]).arg(upstream_config.path()));
    let deference = format!("held by {}", identity.as_str().unwrap());
    eventually(&deference, async || upstream.log().contains(&deference).then_some(())).await;
    assert_eq!(scheduled_by("a").await, identity);

    first.signal("TERM");
    assert!(first.wait_for_exit().await.success());
    let upstream_identity = scheduled_by("b").await;
    let mut second = start_berth();
    assert_eq!(second.wait_for_message("standing by").await["leader"], upstream_identity);

    upstream.signal("TERM");
    let identity = second.wait_for_message("acquired the Lease").await["identity"].clone();
    assert_eq!(scheduled_by("c").await, identity);
    assert_eq!(lease(api, "kube-scheduler").await["leaseTransitions"], 2);
}
