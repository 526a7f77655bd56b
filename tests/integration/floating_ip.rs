//! FloatingIP with real workload controllers, a real gRPC server and the rights that its component grants.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::cluster::{http_get, live_lease, project_file};
use crate::support::control_plane::{Api, ControlPlane};
use crate::support::floating_ips::{asking, hosting_ips};
use crate::support::https::curl;
use crate::support::objects::{PODS, With, items, loose_crd, name, node, object_path};
use crate::support::provider::{CallFault, Provider};
use crate::support::scheduler::{Scheduler, electing, write_config};
use crate::support::stand_ins::StandIn;
use crate::support::wait::eventually;

const RECORDS: &str = "/apis/galaxy.k8s.io/v1alpha1/floatingips";
const ARGS: &str = "k8s.v1.cni.galaxy.io/args";

fn nodes() -> [Value; 3] {
    [("a", "10.49.28.3"), ("b", "10.49.28.4"), ("outside", "10.48.0.1")]
        .map(|(name, address)| hosting_ips(node(name, "8", "8Gi"), address))
}

fn config_map(ips: &str) -> Value {
    let entry = json!({"nodeSubnets": ["10.49.28.0/24"], "subnet": "10.0.80.0/24", "gateway": "10.0.80.1", "ips": [ips]});
    let metadata = json!({"name": "floatingip-config", "namespace": "kube-system"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"floatingips": json!([entry]).to_string()}})
}

async fn start_berth(plane: &ControlPlane, provider: &Provider) -> Scheduler {
    let args = json!({"cloudProviderGrpcAddr": provider.address, "apiAddress": "127.0.0.1:0"});
    let profile = json!({
        "schedulerName": "berth",
        "plugins": {"multiPoint": {"enabled": [{"name": "FloatingIP"}]}},
        "pluginConfig": [{"name": "FloatingIP", "args": args}],
    });
    Scheduler::installed_with(plane, &["floating-ip"], json!({"profiles": [profile]})).await
}

fn ip_of(pod: &Value) -> Option<String> {
    let args: Value = pod["metadata"]["annotations"][ARGS].as_str()?.parse().ok()?;
    Some(args["common"]["ipinfos"][0]["ip"].as_str()?.strip_suffix("/24")?.to_owned())
}

async fn ip_once_bound(api: &Api, pod: &str) -> String {
    api.node_of(pod).await;
    ip_of(&api.pod(pod).await).unwrap()
}

/// Waits until there are `count` pods, and the records and the provider's routes are exactly theirs.
async fn settled(api: &Api, provider: &Provider, count: usize) -> BTreeMap<String, String> {
    eventually(&format!("{count} pods to agree with the records and the provider"), async || {
        let (pods, records) = (api.get(PODS).await, api.get(RECORDS).await);
        let node_of = |pod: &Value| Some(pod["spec"]["nodeName"].as_str()?.to_owned());
        let routes: BTreeMap<_, _> =
            items(&pods).iter().map(|pod| ip_of(pod).zip(node_of(pod))).collect::<Option<_>>()?;
        let is_recorded = |pod: &Value| {
            let attribute =
                json!({"NodeName": pod["spec"]["nodeName"], "Uid": pod["metadata"]["uid"]}).to_string();
            items(&records)
                .iter()
                .any(|it| Some(name(it)) == ip_of(pod).as_deref() && it["spec"]["attribute"] == attribute)
        };
        assert_eq!(provider.routes().doubled, [""; 0]);
        let agree = [items(&pods).len(), items(&records).len(), routes.len()] == [count; 3]
            && items(&pods)
                .iter()
                .all(|pod| is_recorded(pod) && pod["metadata"]["deletionTimestamp"].is_null())
            && provider.routes().assigned == routes;
        agree.then(|| items(&pods).iter().map(|pod| (name(pod).to_owned(), ip_of(pod).unwrap())).collect())
    })
    .await
}

#[tokio::test]
async fn workloads_keep_their_ips_through_a_restart_a_rollout_and_a_scale_down() {
    let plane = ControlPlane::with_controllers("statefulset,deployment,replicaset").await;
    let (api, provider) = (&plane.api, Provider::start().await);
    plane.install_crds().await;
    api.create_all(nodes()).await;
    let (berth, _kubelet) = (start_berth(&plane, &provider).await, StandIn::kubelet(api));
    plane.kubectl(&["apply", "-f", &project_file("examples/floating-ip.yaml")]).await;
    let first = settled(api, &provider, 5).await;
    let record = api.get(&format!("{RECORDS}/{}", first["ledger-1"])).await;
    assert_eq!(
        (&record["spec"]["key"], &record["spec"]["policy"]),
        (&json!("sts_default_ledger_ledger-1"), &json!(1))
    );

    // The pod is replaced while no berth runs, and has to move to the other node.
    drop(berth);
    let old_node = api.node_of("ledger-1").await;
    plane.kubectl(&["cordon", &old_node]).await;
    plane.kubectl(&["delete", "pod", "ledger-1"]).await;
    let _berth = start_berth(&plane, &provider).await;
    assert_eq!(settled(api, &provider, 5).await, first);
    assert_ne!(api.node_of("ledger-1").await, old_node);

    plane.kubectl(&["rollout", "restart", "deployment/gateway"]).await;
    plane.kubectl(&["rollout", "status", "--timeout=120s", "deployment/gateway"]).await;
    let rolled = settled(api, &provider, 5).await;
    assert_eq!(rolled.keys().filter(|pod| !first.contains_key(*pod)).count(), 2);
    assert_eq!(rolled.values().collect::<BTreeSet<_>>(), first.values().collect());

    plane.kubectl(&["scale", "--replicas=1", "deployment/gateway", "statefulset/ledger"]).await;
    assert_eq!(settled(api, &provider, 2).await["ledger-0"], first["ledger-0"]);
}

#[tokio::test]
async fn a_provider_that_fails_stalls_or_drops_calls_costs_no_ip_and_holds_up_no_other_pod() {
    let plane = ControlPlane::start().await;
    let (api, provider) = (&plane.api, Provider::start().await);
    plane.install_crds().await;
    api.create_all(nodes().into_iter().chain([config_map("10.0.80.2~10.0.80.4")])).await;
    let _berth = start_berth(&plane, &provider).await;

    provider.routes().faults.push_back(CallFault::Stall);
    api.create_all([asking("stalled")]).await;
    eventually("the call to arrive", async || provider.routes().faults.is_empty().then_some(())).await;
    provider.routes().faults.push_back(CallFault::Refuse);
    api.create_all([asking("refused")]).await;
    api.event_of("refused", |event| event["note"].as_str().unwrap().contains("failed: over quota")).await;
    api.node_of("refused").await;
    provider.routes().faults.extend([CallFault::Unavailable]);
    api.create_all([asking("retried"), asking("surplus")]).await;
    api.node_of("retried").await;
    api.refusal_of("surplus", "1 FloatingIPPlugin:NoFIPConfigNode, 2 FloatingIPPlugin:NoFIPLeft").await;
    assert!(api.pod("stalled").await["spec"]["nodeName"].is_null());
    provider.resume();
    let freed = ip_once_bound(api, "stalled").await;

    provider.routes().faults.extend([CallFault::Refuse, CallFault::HangUp, CallFault::Unavailable]);
    api.delete(&format!("{PODS}/stalled")).await;
    assert_eq!(settled(api, &provider, 3).await["surplus"], freed);
    assert!(provider.routes().faults.is_empty());

    provider.routes().faults.push_back(CallFault::HangUp);
    api.patch(&object_path(&config_map("")), &config_map("10.0.80.2~10.0.80.5")).await;
    api.create_all([asking("dropped")]).await;
    assert_eq!(settled(api, &provider, 4).await["dropped"], "10.0.80.5");
}

/// With the fields that galaxy-ipam once wrote.
fn old_record(ip: &str, key: &str) -> Value {
    json!({
        "apiVersion": "galaxy.k8s.io/v1alpha1",
        "kind": "FloatingIP",
        "metadata": {"name": ip, "labels": {"ipType": "internalIP"}},
        "spec": {"key": key, "attribute": r#"{"NodeName":""}"#, "policy": 1, "subnet": "10.49.28.0/24", "updateTime": "2020-01-02T03:04:05Z"},
    })
}

#[tokio::test]
async fn berth_takes_over_once_galaxy_ipam_has_stopped_and_serves_its_api() {
    let plane = ControlPlane::start().await;
    let (api, provider) = (&plane.api, Provider::start().await);
    let mut scalable = loose_crd("example.com/v3", "TApp", "Namespaced");
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    scalable["spec"]["versions"][0]["subresources"] = json!({"scale": scale});
    api.create_all([scalable]).await;
    plane.install_crds().await;
    let tapp = json!({"apiVersion": "example.com/v3", "kind": "TApp", "metadata": {"name": "t", "namespace": "default"}});
    let member = asking("t-1").with(json!({"metadata": {
        "ownerReferences": [{"apiVersion": "example.com/v3", "kind": "TApp", "name": "t", "uid": "1"}],
        "annotations": {"k8s.v1.cni.galaxy.io/release-policy": "immutable"},
    }}));
    api.create_all(nodes().into_iter().chain([config_map("10.0.80.2~10.0.80.9"), live_lease("galaxy-ipam")]))
        .await;
    api.create_all([tapp.clone().with(json!({"spec": {"size": 2}})), member.clone()]).await;
    api.create_all([
        old_record("10.0.80.7", "tapp_default_t_t-1"),
        old_record("10.0.80.8", "tapp_default_t_t-2"),
    ])
    .await;

    let before = api.get(RECORDS).await["items"].take();
    let mut berth = start_berth(&plane, &provider).await;
    let address = berth.wait_for_message("serving the floating IP API").await["address"].take();
    let call = async |method: &str, path: &str, body: &str| {
        let args = ["--request", method, "--header", "Content-Type: application/json", "--data-binary", body];
        let (status, body) = curl(&format!("http://{}{path}", address.as_str().unwrap()), &args).await;
        (status, body.parse().unwrap_or(Value::String(body)))
    };
    api.refusal_of("t-1", "galaxy-ipam is still running: the Lease kube-system/galaxy-ipam is held by rival")
        .await;
    assert_eq!(call("POST", "/v1/pool", r#"{"name": "p", "size": 1}"#).await.0, 500);
    assert_eq!(api.get(RECORDS).await["items"], before);

    api.delete(&object_path(&live_lease("galaxy-ipam"))).await;
    assert_eq!(settled(api, &provider, 1).await["t-1"], "10.0.80.7");
    api.patch(&object_path(&config_map("")), &config_map("nonsense")).await;
    let note = eventually("an Event about the ConfigMap", async || {
        Some(
            items(&api.get("/apis/events.k8s.io/v1/namespaces/kube-system/events").await).first()?["note"]
                .clone(),
        )
    });
    assert_eq!(
        note.await,
        "floatingips[0].ips[0]: invalid ip range nonsense; the last good configuration stays"
    );

    let (status, filled) =
        call("POST", "/v1/pool", r#"{"name": "p", "size": 9, "preAllocateIP": true}"#).await;
    assert_eq!((status, &filled["realPoolSize"]), (202, &json!(7)));
    assert_eq!(
        call("GET", "/v1/pool/p", "").await.1["pool"],
        json!({"name": "p", "size": 9, "preAllocateIP": true})
    );
    assert_eq!([call("DELETE", "/v1/pool/p", "").await.0, call("GET", "/v1/pool/p", "").await.0], [200, 404]);

    let (_, listed) = call("GET", "/v1/ip?size=2&page=2", "").await;
    let (status, released) = call("POST", "/v1/ip", &json!({"ips": listed["content"]}).to_string()).await;
    assert_eq!((status, &released["unreleased"]), (202, &json!(["10.0.80.7"])));
    assert!(api.try_get(&format!("{RECORDS}/10.0.80.6")).await.is_err());
    let (_, metrics) = call("GET", "/metrics", "").await;
    assert!(
        metrics.as_str().unwrap().contains(r#"galaxy_cloud_provider_latency_count{func="assign"} 1"#),
        "{metrics}"
    );

    let huge = plane.dir().join("huge.json");
    std::fs::write(&huge, vec![b' '; (1 << 20) + 1]).unwrap();
    assert_eq!(call("POST", "/v1/ip", &format!("@{}", huge.display())).await.0, 413);
}

#[tokio::test]
async fn the_secure_port_serves_the_api_to_those_with_the_role_and_a_busy_plain_port_stops_nothing() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    plane.install_crds().await;
    let kubeconfig = plane.install_berth_with(&["floating-ip"]).await;
    api.create_all(nodes().into_iter().chain([config_map("10.0.80.2~10.0.80.4"), asking("p")])).await;
    let busy = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let profile = json!({
        "schedulerName": "berth",
        "plugins": {"multiPoint": {"enabled": [{"name": "FloatingIP"}]}},
        "pluginConfig": [{"name": "FloatingIP", "args": {"apiAddress": busy.local_addr().unwrap()}}],
    });
    let settings =
        json!({"profiles": [profile], "clientConnection": {"kubeconfig": kubeconfig}}).with(electing(60));
    let config = write_config(&plane, settings);
    let (mut leader, secure) = Scheduler::serving_https(config.path(), &[]).await;
    let ip = ip_once_bound(api, "p").await;
    leader.wait_for_message("cannot listen on FloatingIP's apiAddress; trying again").await;
    drop(busy);
    leader.wait_for_message("serving the floating IP API").await;

    let mut bearers = Vec::new();
    for account in ["admin", "stranger"] {
        plane.kubectl(&["create", "serviceaccount", account]).await;
        bearers.push(format!(
            "Authorization: Bearer {}",
            plane.kubectl(&["create", "token", account]).await.trim()
        ));
    }
    let grant =
        "create clusterrolebinding ips --clusterrole=berth-floating-ip-admin --serviceaccount=default:admin";
    plane.kubectl(&grant.split(' ').collect::<Vec<_>>()).await;
    let call = async |address: &str, path: &str, header: &str, more: &[&str]| {
        curl(&format!("https://{address}{path}"), &[&["--insecure", "--header", header], more].concat()).await
    };
    let pool = ["--json", r#"{"name": "x", "size": 1}"#];
    assert_eq!(call(&secure, "/v1/pool", "A: b", &pool).await.0, 401);
    assert_eq!(call(&secure, "/v1/pool", &bearers[1], &pool).await.0, 403);
    assert_eq!(call(&secure, "/v1/pool", &bearers[0], &pool).await.0, 200);
    assert!(call(&secure, "/v1/ip?keyword=default", &bearers[0], &[]).await.1.contains(&ip));
    assert_eq!(http_get(&leader.address().await, "/v1/ip").await.0, 404);
    let (_standby, secure) = Scheduler::serving_https(config.path(), &[]).await;
    assert_eq!(call(&secure, "/v1/ip", &bearers[0], &[]).await.0, 503);
}
