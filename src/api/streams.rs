//! Spreading requests over HTTP/2 connections.
//!
//! The API server takes 100 requests at a time on one. More would wait inside the client, where a write
//! could outlast the Lease that it was checked against.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryFutureExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper_util::client::legacy::connect::Connect;
use hyper_util::client::legacy::{Builder, Client, Error};
use kube::client::Body;
use tower::Service;

const MOST_STREAMS: usize = 80;
/// Enough for all the writes, tasks and watches that berth allows itself. Each is opened on first use.
const CONNECTIONS: usize = 16;

pub(super) type ReplyBody = UnsyncBoxBody<Bytes, hyper::Error>;

/// Each request takes the first connection with room, since requests that share one leave in one system call.
pub(super) fn spread<C: Connect + Clone + Send + Sync + 'static>(
    builder: &Builder,
    connector: C,
) -> impl Service<Request<Body>, Response = Response<ReplyBody>, Error = Error, Future: Send>
+ Clone
+ Send
+ Sync
+ use<C> {
    // Each open request has a reference to its client, so the references count the streams.
    let clients: Arc<[Arc<Client<C, Body>>]> =
        (0..CONNECTIONS).map(|_| Arc::new(builder.build(connector.clone()))).collect();
    tower::service_fn(move |request| {
        let with_room = clients.iter().find(|client| Arc::strong_count(client) <= MOST_STREAMS);
        let client = Arc::clone(with_room.unwrap_or(&clients[CONNECTIONS - 1]));
        client.request(request).map_ok(|reply| {
            reply.map(|body| {
                body.map_frame(move |frame| {
                    let _until_the_body_is_dropped = &client;
                    frame
                })
                .boxed_unsync()
            })
        })
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use http::Version;

    use crate::api::{Cluster, Fence};
    use crate::testing::control_plane::ControlPlane;

    #[tokio::test]
    async fn no_request_waits_for_a_stream_however_many_are_open() {
        let plane = ControlPlane::start().await;
        let cluster = Cluster::find(Some(&plane.kubeconfig())).await.unwrap();
        let client = cluster.connect(Some(&Fence::new(None))).unwrap().client;
        let watch =
            |_| client.send(http::Request::get("/api/v1/nodes?watch=true").body(Vec::new().into()).unwrap());
        let mut open = Vec::new();
        for _ in 0..5 {
            let replies = tokio::time::timeout(Duration::from_secs(50), join_all((0..50).map(watch)));
            open.extend(replies.await.expect("a request is stuck").into_iter().map(Result::unwrap));
        }
        assert!(
            open.iter().all(|reply| (reply.version(), reply.status().as_u16()) == (Version::HTTP_2, 200))
        );
    }
}
