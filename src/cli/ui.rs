//! `berth ui`: the leader's page on this machine, through the API server's port forwarding.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use axum::Router;
use axum::body::Body;

use axum::response::{IntoResponse, Response};
use axum::routing::get;
use clap::Args;
use http::header::HOST;
use http::{StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::Access;
use super::logging::printable;
use super::output::print;
use crate::api::{Connection, flag_of, host_of_berth, live_holder, with_causes};
use crate::document::json::text;
use crate::server::serve_plain;

const BETWEEN_LOOKS_FOR_THE_LEADER: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const LARGEST_REPLY: usize = 64 << 20;

#[derive(Args)]
#[command(
    after_help = "You need the rights to list Leases and berth's pods, and to forward their ports. -n names berth's namespace."
)]
pub(super) struct UiArgs {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// The Lease of the berth to show, if several run
    #[arg(long, value_name = "NAME")]
    lease: Option<String>,
    /// Only print the address, and open no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone)]
struct Leader {
    namespace: String,
    pod: String,
    port: u16,
}

struct Forwarder {
    cluster: Connection,
    lease: Option<String>,
    namespace: Option<String>,
    found: Mutex<Option<(Leader, Instant)>>,
}

pub(super) fn ui(args: &UiArgs) -> anyhow::Result<()> {
    super::block_on(async {
        let (cluster, lease, namespace) =
            (args.access.cluster().await?.connect(None)?, args.lease.clone(), args.access.namespace.clone());
        let forwarder = Arc::new(Forwarder { cluster, lease, namespace, found: Mutex::default() });
        let reply = forwarder.forward(Uri::from_static("/livez")).await;
        let Leader { namespace, pod, .. } = reply.and(forwarder.leader().await)?;
        let listener = TcpListener::bind(("127.0.0.1", args.port))
            .await
            .with_context(|| format!("cannot listen on port {}", args.port))?;
        let url = format!("http://{}/", listener.local_addr()?);
        print(
            printable(&format!("The page of {namespace}/{pod} is at {url} until you press Ctrl-C.")) + "\n",
        )?;
        if !args.no_open && std::io::stdout().is_terminal() {
            // The address has been printed, so a machine with no browser loses nothing.
            drop(open::that_detached(&url));
        }
        let forward = move |uri: Uri| async move {
            forwarder
                .forward(uri)
                .await
                .unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}\n")).into_response())
        };
        match serve_plain(listener, Router::new().fallback(get(forward))).await {}
    })
}

impl Forwarder {
    async fn leader(&self) -> anyhow::Result<Leader> {
        let mut found = self.found.lock().await;
        if let Some((leader, _)) =
            found.as_ref().filter(|(_, at)| at.elapsed() < BETWEEN_LOOKS_FOR_THE_LEADER)
        {
            return Ok(leader.clone());
        }
        Ok(found.insert((self.find_leader().await?, Instant::now())).0.clone())
    }

    async fn find_leader(&self) -> anyhow::Result<Leader> {
        let leases = self.cluster.leases().await.context("cannot list Leases to find the leader")?;
        let named = leases
            .iter()
            .map(|lease| (text(&lease["metadata"]["name"]), lease))
            .filter(|(name, _)| self.lease.as_deref().is_none_or(|it| it == *name));
        let (names, hosts): (Vec<&str>, Vec<&str>) =
            named.filter_map(|(name, lease)| Some((name, host_of_berth(live_holder(lease)?)?))).unzip();
        ensure!(names.len() < 2, "several berths run; choose one with --lease: {}", names.join(", "));
        let host =
            hosts.first().context("no berth holds a Lease in this cluster; see whether its pods run")?;
        ensure!(
            host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte)),
            "the Lease's holder, {host:?}, is no pod's name"
        );
        let pod = self
            .cluster
            .pod_on_host(host, self.namespace.as_deref())
            .await
            .context("cannot look for the leader's pod")?;
        let pod = pod.with_context(|| format!("the leader runs on {host}, and no pod has that name"))?;
        let [namespace, name] = ["namespace", "name"].map(|field| text(&pod["metadata"][field]).to_owned());
        let address = flag_of(&pod["spec"], "--listen").and_then(|it| it.parse::<SocketAddr>().ok());
        let port = address
            .with_context(|| {
                format!("the leader, {namespace}/{name}, has no plain port; give it --listen=127.0.0.1:10251")
            })?
            .port();
        Ok(Leader { namespace, pod: name, port })
    }

    /// Each request finds the leader and has a connection of its own, so the page follows a failover.
    async fn forward(&self, uri: Uri) -> anyhow::Result<Response> {
        let exchange = async {
            let Leader { namespace, pod, port } = self.leader().await?;
            let failed = |error: &(dyn std::error::Error + 'static)| {
                anyhow!("cannot forward port {port} of {namespace}/{pod}: {}", with_causes(error))
            };
            let pods = Api::<Pod>::namespaced(self.cluster.client.clone(), &namespace);
            let mut ports = pods.portforward(&pod, &[port]).await.map_err(|error| failed(&error))?;
            let stream = TokioIo::new(ports.take_stream(port).context("the port is not forwarded")?);
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(stream).await.map_err(|error| failed(&error))?;
            tokio::spawn(timeout(LONGEST_WAIT, connection));
            // Cookies and the like are for other servers on this machine.
            let bare = http::Request::get(&uri).header(HOST, "localhost").body(Body::empty())?;
            let (head, body) = sender.send_request(bare).await.map_err(|error| failed(&error))?.into_parts();
            let body = Limited::new(body, LARGEST_REPLY).collect().await.map_err(|error| failed(&*error))?;
            Ok(Response::from_parts(head, body.to_bytes().into()))
        };
        timeout(LONGEST_WAIT, exchange).await.context("the leader does not answer")?
    }
}
