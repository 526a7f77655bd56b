//! berth with an API server that is missing, unwilling or unreliable.

use std::fs;

use serde_json::json;
use tokio::net::TcpSocket;

use crate::support::cluster::{await_metric, connecting_with, http_get};
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{NODES, PODS, With, node, pod};
use crate::support::proxy::{BindFault, Faults, Proxy, anonymous_kubeconfig};
use crate::support::scheduler::{Scheduler, write_config};
use crate::support::wait::eventually;

#[tokio::test]
async fn an_unreachable_api_server_is_named_in_the_log_and_by_the_readiness_probe() {
    // Bound, so that the port is this test's own, but not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let server = socket.local_addr().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let (kubeconfig, config) = (dir.path().join("kubeconfig"), dir.path().join("config.yaml"));
    fs::write(&kubeconfig, anonymous_kubeconfig(&format!("http://{server}"))).unwrap();
    fs::write(&config, include_str!("../../config/berth.yaml")).unwrap();

    let mut berth = Scheduler::spawn_berth(&config, &["--kubeconfig", kubeconfig.to_str().unwrap()]);
    let warning = berth.wait_for_message("cannot watch; trying again").await;
    let error = warning["error"].as_str().unwrap();
    assert!(
        error.starts_with(&format!("cannot reach the API server at {server}")) && error.contains("refused"),
        "{error}"
    );
    let address = berth.address().await;
    let (status, body) = http_get(&address, "/readyz").await;
    assert!(status == 503 && body.contains(error), "{status} {body}");
    assert_eq!(http_get(&address, "/livez").await.0, 200);
}

#[tokio::test]
async fn each_missing_right_is_named_and_berth_goes_on_once_it_is_granted() {
    let plane = ControlPlane::start().await;
    let (api, kubeconfig) = (&plane.api, plane.install_berth().await);
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/berth";
    let rules = api.get(role).await["rules"].clone();
    let without = async |resource: &str| {
        let reduced = rules.to_string().replace(&format!("{resource:?}"), "\"nothing\"");
        api.patch(role, &json!({"rules": serde_json::from_str::<serde_json::Value>(&reduced).unwrap()}))
            .await;
    };
    without("nodes").await;
    api.create_all([node("n", "4", "8Gi"), pod("p", "1", "1Gi")]).await;

    let config = write_config(&plane, connecting_with(&kubeconfig));
    let mut berth = Scheduler::spawn_berth(config.path(), &[]);
    let address = berth.address().await;
    let complaint = "nodes: missing RBAC rights: berth must list and watch nodes";
    eventually(complaint, async || http_get(&address, "/readyz").await.1.contains(complaint).then_some(()))
        .await;
    assert!(berth.log().contains("berth must list and watch nodes"));
    assert!(api.pod("p").await["status"]["conditions"].is_null(), "berth decided without its nodes");

    without("pods/binding").await;
    assert_eq!(
        api.refusal_of("p", r#"cannot create resource "pods/binding""#).await["reason"],
        "SchedulerError"
    );
    api.patch(role, &json!({"rules": rules})).await;
    assert_eq!(api.node_of("p").await, "n");
}

#[tokio::test]
async fn what_vanished_during_a_watch_gap_is_swept() {
    let plane = ControlPlane::start().await;
    let (api, proxy) = (&plane.api, Proxy::start(&plane, Faults::default()).await);
    let occupant = pod("occupant", "1", "1Gi").with(json!({"spec": {"nodeName": "n"}}));
    api.create_all([node("n", "1", "8Gi"), node("doomed", "0", "8Gi"), occupant, pod("waiting", "1", "1Gi")])
        .await;
    let mut berth = Scheduler::berth(&plane, connecting_with(&proxy.kubeconfig), &[]).await;
    api.refusal_of("waiting", "0/2 nodes").await;

    proxy
        .during_a_watch_gap(async || {
            api.delete(&format!("{PODS}/occupant")).await;
            api.delete(&format!("{NODES}/doomed")).await;
        })
        .await;
    assert_eq!(api.node_of("waiting").await, "n");
    let address = berth.address().await;
    await_metric(&address, r#"scheduler_cache_size{type="nodes"} 1"#).await;
    await_metric(&address, r#"berth_watch_errors_total{resource="pods"} 1"#).await;
}

#[tokio::test]
async fn an_unreadable_object_harms_no_other_in_a_list_or_a_watch() {
    let plane = ControlPlane::start().await;
    let faults = Faults { garble: Some((r#""777m""#, "[true]")), ..Faults::default() };
    let (api, proxy) = (&plane.api, Proxy::start(&plane, faults).await);
    api.create_all([node("garbled", "777m", "8Gi"), node("sound", "1", "8Gi"), pod("listed", "777m", "1Gi")])
        .await;
    let mut berth = Scheduler::berth(&plane, connecting_with(&proxy.kubeconfig), &[]).await;
    api.create_all([pod("watched", "777m", "1Gi"), pod("fine", "100m", "1Gi")]).await;

    assert_eq!(api.node_of("fine").await, "sound");
    for name in ["listed", "watched"] {
        let refusal = api.refusal_of(name, &format!("cannot read Pod default/{name}")).await;
        assert_eq!(refusal["reason"], "SchedulerError");
    }
    await_metric(&berth.address().await, r#"berth_unreadable_objects_total{resource="nodes"} 1"#).await;
}

#[tokio::test]
async fn lost_and_throttled_binds_never_give_the_same_room_twice() {
    use BindFault::{LoseReply, LoseRequest, PushBack};
    let plane = ControlPlane::start().await;
    let faults =
        Faults { binds: vec![LoseRequest, LoseReply, PushBack, LoseRequest, LoseReply], ..Faults::default() };
    let (api, proxy) = (&plane.api, Proxy::start(&plane, faults).await);
    api.create_all([node("n", "3", "8Gi")]).await;
    api.create_all(["a", "b", "c", "d", "e"].map(|name| pod(name, "1", "1Gi"))).await;
    let _berth = Scheduler::berth(&plane, connecting_with(&proxy.kubeconfig), &[]).await;

    for name in ["a", "b", "c"] {
        api.event_of(name, |event| event["reason"] == "Scheduled").await;
    }
    assert_eq!(proxy.bind_faults_left(), 0);
    for name in ["d", "e"] {
        api.refusal_of(name, "Insufficient cpu").await;
    }
}
