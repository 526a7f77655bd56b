//! A stand-in for a kubelet that only forwards ports, to the same ports on this machine's loopback.

use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};

/// Returns what the Node's status has to say for the API server to find it.
pub async fn start() -> Value {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the Kubernetes client links ring already")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key)
        .unwrap();
    let (tls, listener) = (TlsAcceptor::from(Arc::new(tls)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(forward(stream, tls.clone()));
        }
    });
    json!({"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}})
}

/// Each message starts with its channel: 0 for data and 1 for errors. The first of each gives the port.
#[allow(clippy::result_large_err, reason = "it is the library's callback")]
async fn forward(stream: TcpStream, tls: TlsAcceptor) -> anyhow::Result<()> {
    let mut port = 0u16;
    let agree = |request: &Request, mut response: Response| {
        port = request.uri().query().unwrap().rsplit('=').next().unwrap().parse().unwrap();
        response.headers_mut().insert("Sec-WebSocket-Protocol", "v4.channel.k8s.io".parse().unwrap());
        Ok(response)
    };
    let mut socket = tokio_tungstenite::accept_hdr_async(tls.accept(stream).await?, agree).await?;
    let (mut target, mut buffer) = (TcpStream::connect(("127.0.0.1", port)).await?, [0; 16_384]);
    for channel in [0, 1] {
        socket.send(Message::binary([&[channel][..], &port.to_le_bytes()].concat())).await?;
    }
    loop {
        tokio::select! {
            message = socket.next() => match message {
                Some(Ok(Message::Binary(data))) => target.write_all(&data[1..]).await?,
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
                _ => return Ok(()),
            },
            count = target.read(&mut buffer) => match count? {
                0 => return Ok(socket.close(None).await?),
                count => socket.send(Message::binary([&[0], &buffer[..count]].concat())).await?,
            },
        }
    }
}
