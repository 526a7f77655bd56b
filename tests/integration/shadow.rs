//! `berth shadow`, with the test as the other scheduler.

use serde_json::{Value, json};

use crate::support::cluster::{await_metric, http_get};
use crate::support::command::berth;
use crate::support::control_plane::{Api, ControlPlane};
use crate::support::objects::{PODS, With, name, node, pod};
use crate::support::proxy::{Faults, Proxy, anonymous_kubeconfig};
use crate::support::shadow::Shadow;

fn foreign(name: &str, cpu: &str) -> Value {
    pod(name, cpu, "1Gi").with(json!({"spec": {"schedulerName": "other"}}))
}

async fn bind(api: &Api, pod: Value, node: &str) {
    api.create(PODS, &pod).await;
    let binding = json!({"metadata": {"name": name(&pod)}, "target": {"name": node}});
    api.create(&format!("{PODS}/{}/binding", name(&pod)), &binding).await;
}

#[tokio::test]
async fn it_reports_an_overfill_half_a_gang_and_a_pod_left_pending_and_writes_nothing() {
    let plane = ControlPlane::start().await;
    let (api, proxy) = (&plane.api, Proxy::start(&plane, Faults::default()).await);
    api.create_all([node("small", "2", "8Gi"), node("large", "8", "64Gi")]).await;
    bind(api, foreign("earlier", "1"), "small").await;
    let mut shadow = Shadow::start(&proxy.kubeconfig, &["--listen=127.0.0.1:0"]).await;

    let in_a_gang = json!({"metadata": {"labels": {"pod-group.scheduling.sigs.k8s.io/name": "g", "pod-group.scheduling.sigs.k8s.io/min-available": "2"}}});
    bind(api, foreign("fine", "1"), "large").await;
    bind(api, foreign("too-much", "2"), "small").await;
    bind(api, foreign("member", "1").with(in_a_gang), "large").await;
    api.create_all([foreign("left", "4"), pod("ours", "1", "1Gi")]).await;
    let refusal = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no\u{1b}[2J"});
    api.patch(&format!("{PODS}/left/status"), &json!({"status": {"conditions": [refusal]}})).await;
    let address = shadow.0.address().await;
    await_metric(&address, r#"berth_shadow_findings_total{finding="refused"} 1"#).await;
    await_metric(&address, "berth_shadow_binds_total 3").await;
    assert_eq!((http_get(&address, "/readyz").await.0, http_get(&address, "/overview").await.0), (200, 404));

    let report = shadow.stop().await;
    let found = |list: &str| -> Vec<String> {
        let line = |it: &Value| {
            ["namespace", "name", "node", "message"].map(|field| it[field].as_str().unwrap()).join(" ")
        };
        report[list].as_array().unwrap().iter().map(line).collect()
    };
    let refused = found("refused");
    assert!(
        refused.len() == 2 && refused[0].starts_with("default too-much small Insufficient cpu"),
        "{refused:?}"
    );
    assert!(
        refused[1].starts_with("default member large") && refused[1].ends_with("1 of 2 members"),
        "{refused:?}"
    );
    assert_eq!(found("placeable"), ["default left large no\u{1b}[2J"]);
    assert_eq!((&report["observed"], &report["refusedCount"]), (&json!(3), &json!(2)));
    assert!(report["cpuSeconds"].as_f64() > Some(0.0) && report["peakMemoryBytes"].as_u64() > Some(1 << 20));
    assert_eq!((proxy.writes(), api.pod("ours").await["spec"].get("nodeName")), (Vec::new(), None));

    let (code, printed, _) =
        berth(&["shadow", "--for=100ms", "--kubeconfig", proxy.kubeconfig.to_str().unwrap()]).await;
    assert!(code == Some(0) && printed.contains(r"default/left  large  no\u{1b}[2J"), "{printed}");
}

#[tokio::test]
async fn it_says_at_once_what_keeps_it_from_watching() {
    let plane = ControlPlane::start().await;
    plane.kubectl(&["create", "serviceaccount", "nobody"]).await;
    let (nobody, unreachable) =
        (plane.kubeconfig_of("default", "nobody").await, plane.dir().join("unreachable"));
    let port = crate::support::https::Port::reserve();
    std::fs::write(&unreachable, anonymous_kubeconfig(&format!("http://127.0.0.1:{}", port.number())))
        .unwrap();
    for (kubeconfig, duration, cause) in [
        (&nobody, "1s", "forbidden"),
        (&unreachable, "1s", "cannot list pods"),
        (&nobody, "10", "such as 90s"),
    ] {
        let (code, _, complaint) =
            berth(&["shadow", "--for", duration, "--kubeconfig", kubeconfig.to_str().unwrap()]).await;
        assert!(code != Some(0) && complaint.contains(cause), "{complaint}");
    }
}
