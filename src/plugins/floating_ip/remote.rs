//! The calls that a task makes about one IP. Every write names the version that it was decided from.

use std::fmt::Write;
use std::time::Duration;

use compact_str::CompactString;
use prometheus::HistogramVec;
use prost::Message;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::key::Key;
use super::ranges::Ip;
use super::resource::{Holder, RECORDS, Record, Stamp};
use super::{cni, pods};
use crate::{Io, IoError, Moment, Pod, Request, Uid};

/// Why a task stopped short.
pub(super) enum Fault {
    /// The record is not what the task was decided from. This is what is stored now.
    Changed(Option<Box<Record>>),
    Failed(IoError),
}

impl From<IoError> for Fault {
    fn from(error: IoError) -> Self {
        Self::Failed(error)
    }
}

/// Escapes a name, which may come from any record, for use in a path.
pub(super) fn segment(name: &str) -> String {
    name.bytes().enumerate().fold(String::new(), |mut escaped, (at, byte)| {
        if byte.is_ascii_alphanumeric() || (at > 0 && b"-.".contains(&byte)) {
            escaped.push(byte.into());
        } else {
            let _ = write!(escaped, "%{byte:02X}");
        }
        escaped
    })
}

/// The object's JSON, or `None` if it does not exist.
pub(super) async fn fetch(io: &Io, path: String) -> Result<Option<Vec<u8>>, IoError> {
    match io.send(Request::get(path)).await {
        Err(error) if error.status() == Some(404) => Ok(None),
        reply => reply.map(Some),
    }
}

pub(super) async fn fetch_as<T: DeserializeOwned>(io: &Io, path: String) -> Result<Option<T>, IoError> {
    let json = fetch(io, path.clone()).await?;
    let object = json.map(|json| serde_json::from_slice(&json)).transpose();
    object.map_err(|error| IoError::new(format!("{path} is malformed: {error}")))
}

/// The time to write in place of `basis`. A write that changes nothing would leave the version as it
/// is, and so would not fence off a request that is still on its way.
pub(super) fn update_time(now: Moment, basis: Option<&Record>) -> Moment {
    let whole = Moment::default() + Duration::from_secs(now.unix().as_secs());
    if basis.and_then(|record| record.updated) == Some(whole) {
        whole + Duration::from_secs(1)
    } else {
        whole
    }
}

pub(super) struct Remote {
    pub io: Io,
    pub ip: Ip,
    pub provider: Option<Provider>,
}

impl Remote {
    fn path(&self) -> String {
        format!("{}/{}", RECORDS.collection(""), self.ip)
    }

    pub(super) async fn read(&self) -> Result<Option<Record>, IoError> {
        Ok(fetch(&self.io, self.path()).await?.map(|json| Record::read(&json)))
    }

    async fn changed(&self) -> Fault {
        self.read().await.map_or_else(Fault::Failed, |record| Fault::Changed(record.map(Box::new)))
    }

    /// Replaces `basis`, or creates the record if there is none.
    pub(super) async fn write(
        &self,
        basis: Option<&Record>,
        holder: Holder,
        at: Moment,
    ) -> Result<Record, Fault> {
        #[derive(Default, Deserialize)]
        struct Written {
            metadata: Stamp,
        }
        let spec = holder.spec(at);
        let request = match basis {
            Some(basis) => {
                Request::merge_patch(self.path(), json!({"metadata": basis.stamp, "spec": spec}).to_string())
            }
            None => {
                let (version, metadata) = (RECORDS.api_version(), json!({"name": self.ip}));
                let record =
                    json!({"apiVersion": version, "kind": RECORDS.kind, "metadata": metadata, "spec": spec});
                Request::create(RECORDS.collection(""), record.to_string())
            }
        };
        match self.io.send(request).await {
            Ok(reply) => {
                let Written { metadata: stamp } = serde_json::from_slice(&reply).unwrap_or_default();
                Ok(Record { holder, updated: Some(at), is_off_limits: false, stamp })
            }
            Err(error) if error.status() == Some(409) || (error.status() == Some(404) && basis.is_some()) => {
                Err(self.changed().await)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Replaces `basis`, or deletes it if there is no holder. Returns what is stored.
    pub(super) async fn replace(
        &self,
        basis: &Record,
        holder: Option<Holder>,
        now: Moment,
    ) -> Result<Option<Record>, Fault> {
        if let Some(holder) = holder {
            return self.write(Some(basis), holder, update_time(now, Some(basis))).await.map(Some);
        }
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": basis.stamp});
        match self.io.send(Request::delete(self.path(), options.to_string())).await {
            Err(error) if error.status() == Some(409) => Err(self.changed().await),
            Err(error) if error.status() != Some(404) => Err(error.into()),
            _ => Ok(None),
        }
    }

    pub(super) async fn assign(&self, node: Option<&str>) -> Result<(), IoError> {
        let Some((provider, node)) = self.provider.as_ref().zip(node) else { return Ok(()) };
        provider.assign(&self.io, self.ip, node).await
    }

    pub(super) async fn unassign(&self, node: Option<&str>) -> Result<(), IoError> {
        let Some((provider, node)) = self.provider.as_ref().zip(node) else { return Ok(()) };
        provider.unassign(&self.io, self.ip, node).await
    }

    /// Takes the IP off the node that `basis` names. The provider knows no versions, so the record is
    /// read again first.
    pub(super) async fn vacate(&self, basis: &Record) -> Result<(), Fault> {
        if self.provider.is_none() || basis.holder.node.is_none() {
            return Ok(());
        }
        match self.read().await? {
            Some(stored) if stored.stamp != basis.stamp => Err(Fault::Changed(Some(Box::new(stored)))),
            // With the record gone, nobody else will ever know to unassign.
            _ => Ok(self.unassign(basis.holder.node.as_deref()).await?),
        }
    }

    /// The pod that the key names, straight from the API server, unless it has ended.
    pub(super) async fn live_pod(&self, key: &Key) -> Result<Option<LivePod>, IoError> {
        let Some(name) = key.pod_name() else { return Ok(None) };
        let path = format!("/api/v1/namespaces/{}/pods/{}", segment(&name.namespace), segment(&name.name));
        let Some(json) = fetch(&self.io, path).await? else { return Ok(None) };
        let unreadable = |_| IoError::new(format!("pod {}/{} is unreadable", name.namespace, name.name));
        let pod = Pod::from_json(&String::from_utf8_lossy(&json)).map_err(unreadable)?;
        Ok((!pod.is_finished()).then(|| LivePod::new(&pod, self.ip)))
    }
}

pub(super) struct LivePod {
    pub uid: Uid,
    pub node: Option<CompactString>,
    /// Whether it is bound, and its annotation names the task's IP.
    pub has_the_ip: bool,
}

impl LivePod {
    fn new(pod: &Pod, ip: Ip) -> Self {
        let node = pod.node_name.as_ref().map(|node| node.as_str().into());
        let has_the_ip = node.is_some() && cni::granted(pods::args_of(pod)).contains(&ip);
        Self { uid: pod.uid.clone(), node, has_the_ip }
    }
}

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
        if io.is_simulated() {
            return Ok(());
        }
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
