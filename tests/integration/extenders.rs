//! Extenders over real connections.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use crate::support::control_plane::ControlPlane;
use crate::support::extender::{Extender, bind, offered};
use crate::support::https::Port;
use crate::support::objects::{With, node, pod};
use crate::support::scheduler::Scheduler;
use crate::support::wait::eventually;

fn asking_for(name: &str, resource: &str) -> Value {
    let mut pod = pod(name, "10m", "1Mi");
    pod["spec"]["containers"][0]["resources"]["limits"] = json!({format!("example.com/{resource}"): 1});
    pod
}

fn managing(resource: &str, url: &str) -> Value {
    let managed = json!([{"name": format!("example.com/{resource}"), "ignoredByScheduler": true}]);
    json!({"urlPrefix": url, "managedResources": managed, "nodeCacheCapable": true})
}

#[tokio::test]
async fn a_server_is_verified_unless_told_not_to_be_and_is_shown_the_clients_certificate() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let [server, client] = ["extender.example", "berth"]
        .map(|name| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap());
    let mut clients = RootCertStore::empty();
    clients.add(client.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "the Kubernetes client links ring already")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let tls = ServerConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(clients.into(), provider).build().unwrap(),
        )
        .with_single_cert(
            vec![server.cert.der().clone()],
            PrivateKeyDer::try_from(server.signing_key.serialize_der()).unwrap(),
        );
    let own_api = api.clone();
    let extender = Extender::start(Some(TlsAcceptor::from(Arc::new(tls.unwrap()))), move |path, call| {
        let api = own_api.clone();
        async move {
            if path == "/bind" {
                bind(&api, &call).await
            } else {
                (200, json!({"NodeNames": offered(&call).last().map(|it| [it])}))
            }
        }
    })
    .await;

    let (key_file, data) = (plane.dir().join("client.key"), |pem: String| BASE64_STANDARD.encode(pem));
    std::fs::write(&key_file, client.signing_key.serialize_pem()).unwrap();
    let identity = json!({"certData": data(client.cert.pem()), "certFile": "unused", "keyFile": key_file});
    let trusting =
        |ca: String| identity.clone().with(json!({"caData": data(ca), "serverName": "extender.example"}));
    let entry = |resource: &str, tls: Value| {
        managing(resource, &extender.url)
            .with(json!({"filterVerb": "filter", "enableHTTPS": true, "tlsConfig": tls}))
    };
    let extenders = [
        entry("unverified", identity.clone()).with(json!({"bindVerb": "bind"})),
        entry("verified", trusting(server.cert.pem())),
        entry("impostor", trusting(client.cert.pem())),
        entry("anonymous", json!({"insecure": true})),
        entry("unreadable", json!({"caFile": "/absent/ca.pem"})),
    ];
    let _berth = Scheduler::berth(&plane, json!({"extenders": extenders}), &[]).await;
    api.create_all([node("a", "64", "64Gi"), node("b", "1", "1Gi")]).await;
    api.create_all(
        ["unverified", "verified", "impostor", "anonymous", "unreadable"].map(|it| asking_for(it, it)),
    )
    .await;
    assert_eq!([api.node_of("unverified").await, api.node_of("verified").await], ["b", "b"]);
    api.refusal_of("impostor", "invalid peer certificate").await;
    api.refusal_of("anonymous", "cannot call https://").await;
    api.refusal_of("unreadable", "/absent/ca.pem").await;
    assert_eq!(extender.take_calls().iter().filter(|(path, _)| path == "/bind").count(), 1);
}

#[tokio::test]
async fn a_stalled_or_dead_extender_delays_only_the_pods_that_need_it() {
    /// More than the binds that may be outstanding.
    const STALLED_BINDS: usize = 70;
    let plane = ControlPlane::start().await;
    let (api, closed) = (&plane.api, Port::reserve());
    let stalled = Extender::start(None, |_, _| std::future::pending()).await;
    let extenders = [
        managing("filtered", &stalled.url).with(json!({"filterVerb": "filter", "httpTimeout": "10m"})),
        managing("bound", &stalled.url).with(json!({"bindVerb": "bind", "httpTimeout": "10m"})),
        managing("late", &stalled.url).with(json!({"filterVerb": "late", "httpTimeout": "100ms"})),
        managing("dead", &format!("http://127.0.0.1:{}", closed.number()))
            .with(json!({"filterVerb": "filter"})),
    ];
    let _berth = Scheduler::berth(&plane, json!({"extenders": extenders}), &[]).await;
    api.create_all([node("a", "64", "64Gi")]).await;
    api.create_all((0..STALLED_BINDS).map(|number| asking_for(&format!("bound-{number}"), "bound"))).await;
    api.create_all([asking_for("first", "filtered"), asking_for("second", "filtered")]).await;
    api.create_all([asking_for("late", "late"), asking_for("dead", "dead"), pod("plain", "1", "1Gi")]).await;
    assert_eq!(api.node_of("plain").await, "a");
    api.refusal_of("late", "no answer in 100ms").await;
    api.refusal_of("dead", "Connection refused").await;
    assert_eq!(stalled.take_calls().iter().filter(|(path, _)| path == "/filter").count(), 1);
}

#[tokio::test]
async fn whole_victims_are_sent_for_review() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let extender = Extender::start(None, async |_, call: Value| {
        let uid = &call["NodeNameToVictims"]["b"]["Pods"][0]["metadata"]["uid"];
        (200, json!({"NodeNameToMetaVictims": {"b": {"Pods": [{"UID": uid}]}}}))
    })
    .await;
    let _berth = Scheduler::berth(
        &plane,
        json!({"extenders": [{"urlPrefix": extender.url, "preemptVerb": "preempt"}]}),
        &[],
    )
    .await;
    let class = |name: &str, value: i32| json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value});
    let ranked = |name: &str, node: Value, class: &str| {
        pod(name, "1", "1Mi").with(json!({"spec": {"nodeName": node, "priorityClassName": class}}))
    };
    api.create_all([node("a", "1", "1Gi"), node("b", "1", "1Gi"), class("middle", 1), class("top", 2)]).await;
    eventually("the classes to be known", async || {
        api.try_create("/api/v1/namespaces/default/pods?dryRun=All", &ranked("x", Value::Null, "top"))
            .await
            .ok()
    })
    .await;
    api.create_all([
        ranked("cheap", "a".into(), ""),
        ranked("dear", "b".into(), "middle"),
        ranked("p", Value::Null, "top"),
    ])
    .await;
    assert_eq!(api.node_of("p").await, "b");
    assert_eq!(
        extender.take_calls()[0].1["NodeNameToVictims"]["a"]["Pods"][0]["spec"]["containers"][0]["image"],
        "app"
    );
}
