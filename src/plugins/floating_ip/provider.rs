//! The cloud provider, which routes an IP to a node.

use prometheus::HistogramVec;
use prost::Message;

use super::ranges::Ip;
use crate::io::{Io, IoError, Request};

/// `AssignIPRequest` and `UnAssignIPRequest`.
#[derive(Message)]
pub(super) struct Call {
    #[prost(string, tag = "1")]
    pub node_name: String,
    #[prost(string, tag = "2")]
    pub ip_address: String,
}

/// `AssignIPReply` and `UnAssignIPReply`.
#[derive(Message)]
pub(super) struct Reply {
    #[prost(bool, tag = "1")]
    pub success: bool,
    #[prost(string, tag = "2")]
    pub msg: String,
}

#[derive(Clone)]
pub(super) struct Provider {
    pub address: String,
    pub latency: HistogramVec,
}

impl Provider {
    pub(super) async fn assign(&self, io: &Io, ip: Ip, node: &str) -> Result<(), IoError> {
        self.call(io, "AssignIP", "assign", ip, node).await
    }

    pub(super) async fn unassign(&self, io: &Io, ip: Ip, node: &str) -> Result<(), IoError> {
        self.call(io, "UnAssignIP", "unassign", ip, node).await
    }

    async fn call(&self, io: &Io, method: &str, label: &str, ip: Ip, node: &str) -> Result<(), IoError> {
        let _timer = self.latency.with_label_values(&[label]).start_timer();
        let call = Call { node_name: node.to_owned(), ip_address: ip.to_string() }.encode_to_vec();
        let request = Request::grpc(self.address.clone(), &format!("/rpc.IPProviderService/{method}"), call);
        match Reply::decode(io.send(request).await?.as_slice()) {
            Ok(Reply { success: true, .. }) => Ok(()),
            Ok(Reply { msg, .. }) => {
                Err(IoError::new(format!("{method} of {ip} on node {node} failed: {msg:.300}")))
            }
            Err(error) => Err(IoError::unanswered(format!("the reply to {method} is malformed: {error}"))),
        }
    }
}
