//! A relay on loopback that makes the API server seem far away.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::BytesMut;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::control_plane::ControlPlane;

const DELAY: Duration = Duration::from_millis(50);

/// It ends when it is dropped.
pub struct Relay {
    pub kubeconfig: PathBuf,
    _server: JoinSet<()>,
}

impl Relay {
    pub async fn start(cluster: &ControlPlane) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig())?)?;
        let server = &mut config["clusters"][0]["cluster"]["server"];
        let upstream =
            server.as_str().and_then(|url| url.strip_prefix("https://")).context("no server")?.to_owned();
        *server = format!("https://{}", listener.local_addr()?).into();
        let kubeconfig = cluster.dir().join("distant-kubeconfig");
        std::fs::write(&kubeconfig, config.to_string())?;
        let mut server = JoinSet::new();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, upstream.clone()));
            }
        });
        Ok(Self { kubeconfig, _server: server })
    }
}

/// What the client sends is delayed, the TLS handshake included.
async fn relay(mut client: TcpStream, upstream: String) -> Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    [&client, &server].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) = (client.split(), server.split());
    let (send, mut on_their_way) = mpsc::channel(64);
    let take = async {
        let mut bytes = BytesMut::with_capacity(16 << 10);
        while requests.read_buf(&mut bytes).await? > 0 {
            send.send((Instant::now() + DELAY, bytes.split())).await?;
            bytes.reserve(4 << 10);
        }
        Ok(())
    };
    let pass_on = async {
        while let Some((due, bytes)) = on_their_way.recv().await {
            sleep_until(due).await;
            to_server.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = take => ended,
        ended = pass_on => ended,
        ended = tokio::io::copy(&mut replies, &mut to_client) => Ok(ended.map(drop)?),
    }
}
