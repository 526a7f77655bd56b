//! Unary gRPC calls in plain text. The caller encodes and decodes the messages.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use dashmap::DashMap;
use http::uri::PathAndQuery;
use tonic::Status;
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::{Channel, Endpoint};

use super::with_causes;
use crate::io::{IoError, Request};

const DEADLINE: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(120);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(60);

/// One channel for each address. The addresses come from the configuration, so they are few.
#[derive(Default)]
pub(crate) struct GrpcChannels(DashMap<String, Channel>);

impl GrpcChannels {
    fn channel(&self, address: &str) -> Result<Channel, IoError> {
        let connect = || {
            let endpoint = Endpoint::from_shared(format!("http://{address}"))
                .map_err(|error| IoError::new(format!("cannot call {address:?}: {}", with_causes(&error))))?;
            Ok(endpoint
                .connect_timeout(CONNECT_TIMEOUT)
                .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
                .keep_alive_timeout(KEEPALIVE_TIMEOUT)
                .connect_lazy())
        };
        self.0.entry(address.to_owned()).or_try_insert_with(connect).map(|channel| channel.clone())
    }

    /// A status says nothing of how far the server got, so every failure is uncertain.
    pub(super) async fn call(&self, address: &str, request: &Request) -> Result<Bytes, IoError> {
        let method = PathAndQuery::try_from(request.path.as_str())
            .map_err(|error| IoError::new(format!("cannot call {:?}: {error}", request.path)))?;
        let mut client = Grpc::new(self.channel(address)?);
        let mut message = tonic::Request::new(request.body());
        message.set_timeout(DEADLINE);
        let call = async {
            client.ready().await.map_err(|error| with_causes(&error))?;
            let reply = client.unary(message, method, Verbatim).await;
            reply.map_err(|status| format!("{:?}: {}", status.code(), status.message()))
        };
        let reply = tokio::time::timeout(DEADLINE, call).await;
        reply
            .unwrap_or_else(|_| Err(format!("no answer in {DEADLINE:?}")))
            .map(tonic::Response::into_inner)
            .map_err(|why| IoError::unanswered(format!("calling {} at {address}: {why}", request.path)))
    }
}

struct Verbatim;

impl Codec for Verbatim {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
