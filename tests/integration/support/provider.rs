//! A cloud provider's gRPC server on loopback, which can fail, stall and drop calls.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, JoinSet};
use tonic::Status;
use tonic_prost::ProstCodec;

#[derive(prost::Message)]
struct Call {
    #[prost(string, tag = "1")]
    node_name: String,
    #[prost(string, tag = "2")]
    ip_address: String,
}

#[derive(prost::Message)]
struct Reply {
    #[prost(bool, tag = "1")]
    success: bool,
    #[prost(string, tag = "2")]
    msg: String,
}

#[derive(Clone, Copy)]
pub enum CallFault {
    /// `success` is false.
    Refuse,
    /// A gRPC status in place of a reply.
    Unavailable,
    /// It takes effect, and the connection closes with no reply.
    HangUp,
    /// It takes effect, and is answered after `Provider::resume`.
    Stall,
}

#[derive(Default)]
pub struct Routes {
    /// Each assigned IP's node.
    pub assigned: BTreeMap<String, String>,
    /// The IPs that were assigned to a second node while the first still had them.
    pub doubled: Vec<String>,
    /// For the coming calls, in order.
    pub faults: VecDeque<CallFault>,
}

#[derive(Default)]
struct Shared {
    routes: Mutex<Routes>,
    is_resumed: watch::Sender<bool>,
}

pub struct Provider {
    pub address: String,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

impl Provider {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("listen on loopback");
        let address = listener.local_addr().expect("the listener has an address").to_string();
        let shared = Arc::<Shared>::default();
        let serving = Arc::clone(&shared);
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(Arc::clone(&serving).serve(stream));
            }
        });
        Self { address, shared, server }
    }

    pub fn routes(&self) -> MutexGuard<'_, Routes> {
        self.shared.routes.lock().unwrap()
    }

    pub fn resume(&self) {
        self.shared.is_resumed.send_replace(true);
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let hang_up = Arc::new(Notify::new());
        let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
            let (shared, hang_up, method) =
                (Arc::clone(&self), Arc::clone(&hang_up), request.uri().path().to_owned());
            let handler = tower::service_fn(move |call: tonic::Request<Call>| {
                Arc::clone(&shared).answer(method.clone(), call.into_inner(), Arc::clone(&hang_up))
            });
            async {
                Ok::<_, Infallible>(
                    tonic::server::Grpc::new(ProstCodec::default()).unary(handler, request).await,
                )
            }
        });
        tokio::select! {
            _ = http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service) => {}
            () = hang_up.notified() => {}
        }
    }

    async fn answer(
        self: Arc<Self>,
        method: String,
        call: Call,
        hang_up: Arc<Notify>,
    ) -> Result<tonic::Response<Reply>, Status> {
        let fault = self.routes.lock().unwrap().faults.pop_front();
        match fault {
            Some(CallFault::Refuse) => return Ok(Reply { success: false, msg: "over quota".into() }.into()),
            Some(CallFault::Unavailable) => return Err(Status::unavailable("try later")),
            _ => self.routes.lock().unwrap().apply(&method, call)?,
        }
        match fault {
            Some(CallFault::HangUp) => {
                hang_up.notify_one();
                std::future::pending::<()>().await;
            }
            Some(CallFault::Stall) => {
                drop(self.is_resumed.subscribe().wait_for(|is_resumed| *is_resumed).await)
            }
            _ => {}
        }
        Ok(Reply { success: true, msg: String::new() }.into())
    }
}

impl Routes {
    fn apply(&mut self, method: &str, Call { node_name: node, ip_address: ip }: Call) -> Result<(), Status> {
        match method {
            "/rpc.IPProviderService/AssignIP" => {
                let earlier = self.assigned.insert(ip.clone(), node.clone());
                self.doubled.extend(earlier.filter(|earlier| *earlier != node).map(|_| ip));
            }
            "/rpc.IPProviderService/UnAssignIP" => {
                self.assigned.retain(|known, on| (known, &*on) != (&ip, &node))
            }
            _ => return Err(Status::unimplemented(method)),
        }
        Ok(())
    }
}
