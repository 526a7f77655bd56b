//! Reaching the API server: proxies, dead links and credentials.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::support::control_plane::ControlPlane;
use crate::support::objects::{With, node, pod};
use crate::support::scheduler::Scheduler;
use crate::support::wait::eventually;

/// An HTTP proxy that takes every CONNECT to the test's API server, whatever host it names.
struct Tunnel {
    address: SocketAddr,
    connections: Arc<AtomicUsize>,
    /// When it changes, the connections so far stay open and carry nothing more.
    silence: watch::Sender<()>,
    server: JoinHandle<()>,
}

impl Tunnel {
    async fn start(plane: &ControlPlane) -> Self {
        let upstream =
            stored(plane)["clusters"][0]["cluster"]["server"].as_str().unwrap().replace("https://", "");
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, connections, silence) =
            (listener.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)), watch::Sender::new(()));
        let (counted, silenced) = (Arc::clone(&connections), silence.clone());
        let server = tokio::spawn(async move {
            let mut open = JoinSet::new();
            while let Ok((mut client, _)) = listener.accept().await {
                counted.fetch_add(1, Relaxed);
                let (upstream, mut silenced) = (upstream.clone(), silenced.subscribe());
                open.spawn(async move {
                    let mut head = Vec::new();
                    while !head.ends_with(b"\r\n\r\n") {
                        head.push(client.read_u8().await?);
                    }
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                    let mut server = TcpStream::connect(upstream).await?;
                    tokio::select! {
                        ended = copy_bidirectional(&mut client, &mut server) => ended,
                        _ = silenced.changed() => std::future::pending().await,
                    }
                });
            }
        });
        Self { address, connections, silence, server }
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn stored(plane: &ControlPlane) -> Value {
    serde_json::from_slice(&fs::read(plane.kubeconfig()).unwrap()).unwrap()
}

fn token(plane: &ControlPlane) -> String {
    stored(plane)["users"][0]["user"]["token"].as_str().unwrap().to_owned()
}

/// The administrator's, with these fields over its cluster and, if given, another user.
fn kubeconfig(plane: &ControlPlane, cluster: Value, user: Option<Value>) -> PathBuf {
    let mut file = stored(plane);
    file["clusters"][0]["cluster"] = file["clusters"][0]["cluster"].take().with(cluster);
    user.into_iter().for_each(|user| file["users"][0]["user"] = user);
    let path = plane.dir().join("edited-kubeconfig");
    fs::write(&path, file.to_string()).unwrap();
    path
}

fn start(kubeconfig: PathBuf, environment: &[(&str, &str)]) -> Scheduler {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command
        .args(["--secure-port=0", "--logging-format=json", "--leader-elect=false", "--kubeconfig"])
        .arg(kubeconfig);
    Scheduler::spawn(command.env_clear().envs(environment.iter().copied()))
}

#[tokio::test]
async fn proxy_variables_are_followed_and_never_stop_berth() {
    let plane = ControlPlane::start().await;
    let tunnel = Tunnel::start(&plane).await;
    let proxy = format!("http://{}", tunnel.address);
    for no_proxy in ["", ",127.0.0.1,"] {
        let mut berth = start(plane.kubeconfig(), &[("HTTPS_PROXY", &proxy), ("NO_PROXY", no_proxy)]);
        berth.wait_for_message("caches synced").await;
        assert!(!berth.log().contains("serving health"), "a plain port is open by default");
    }
    assert_eq!(tunnel.connections.load(Relaxed), 0);

    // Only the proxy is told of this name, and it looks nothing up.
    let behind_the_proxy = json!({"server": "https://api.invalid", "tls-server-name": "kubernetes"});
    let _berth = start(kubeconfig(&plane, behind_the_proxy, None), &[("https_proxy", &proxy)]);
    plane.api.create_all([node("n", "1", "1Gi"), pod("p", "1", "1Gi")]).await;
    assert_eq!(plane.api.node_of("p").await, "n");
}

#[tokio::test]
async fn after_one_silence_no_dead_connection_is_used_again() {
    let plane = ControlPlane::start().await;
    let (api, tunnel) = (&plane.api, Tunnel::start(&plane).await);
    // A backlog leaves many idle connections behind.
    api.create_all([node("n", "200", "200Gi")]).await;
    api.create_all((0..100).map(|number| pod(&format!("p{number}"), "1", "1Gi"))).await;
    let berth =
        start(kubeconfig(&plane, json!({"proxy-url": format!("http://{}", tunnel.address)}), None), &[]);
    api.event_of("p99", |event| event["reason"] == "Scheduled").await;

    tunnel.silence.send_replace(());
    api.create_all([pod("late", "1", "1Gi")]).await;
    assert_eq!(api.node_of("late").await, "n");
    let log = berth.log();
    let about_pods = |line: &&str| line.contains(r#""resource":"pods""#) || line.contains("default/late");
    assert_eq!(log.lines().filter(about_pods).count(), 1, "{log}");
}

#[tokio::test]
async fn a_token_file_may_end_in_a_newline_and_be_replaced() {
    let plane = ControlPlane::start().await;
    let file = plane.dir().join("token");
    fs::write(&file, "expired\n").unwrap();
    let mut berth = start(kubeconfig(&plane, json!({}), Some(json!({"tokenFile": file}))), &[]);
    eventually("a refusal", async || {
        berth.log().contains("does not accept berth's credentials").then_some(())
    })
    .await;
    fs::write(&file, format!("{}\r\n", token(&plane))).unwrap();
    berth.wait_for_message("caches synced").await;
}

#[tokio::test]
async fn a_credential_plugin_is_run_again_when_its_token_is_refused() {
    let plane = ControlPlane::start().await;
    let (plugin, answer) = (plane.dir().join("plugin"), plane.dir().join("answer"));
    let version = "client.authentication.k8s.io/v1";
    let give = |token: &str| {
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
        fs::write(&answer, credential.to_string()).unwrap();
    };
    give("expired");
    fs::write(&plugin, format!("#!/bin/sh\n/bin/cat '{}'\n", answer.display())).unwrap();
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o700)).unwrap();
    let user = json!({"exec": {"apiVersion": version, "command": plugin, "interactiveMode": "Never"}});
    let mut berth = start(kubeconfig(&plane, json!({}), Some(user)), &[]);
    eventually("a refusal", async || {
        berth.log().contains("does not accept berth's credentials").then_some(())
    })
    .await;
    give(&token(&plane));
    berth.wait_for_message("caches synced").await;
}
