//! The one interface through which plugins reach the API server.
//!
//! Deciding does no I/O. A plugin returns a [`Task`](crate::Task), and whoever drives the scheduler runs
//! it with an [`Io`] that is live or simulated.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::Method;
use serde::Deserialize;

use crate::model::wire::outgoing::Outgoing;

/// An HTTP server other than the API server.
#[derive(PartialEq, Eq, Hash)]
pub struct HttpServer {
    /// Its scheme decides on TLS. A request's path is added to it.
    pub url: String,
    /// For a whole call.
    pub timeout: Duration,
    /// For an `https` URL.
    pub tls: TlsConfig,
}

/// It leaves out the key.
impl fmt::Debug for HttpServer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.url)
    }
}

/// As in kube-scheduler's `tlsConfig`. Data is PEM in base64, and wins over a file.
#[derive(Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[allow(missing_docs, reason = "Kubernetes' own names")]
pub struct TlsConfig {
    pub insecure: bool,
    pub server_name: String,
    pub ca_file: String,
    pub ca_data: String,
    pub cert_file: String,
    pub cert_data: String,
    pub key_file: String,
    pub key_data: String,
}

#[derive(Clone, Debug)]
enum Body {
    Encoded(Bytes),
    /// The transport chooses the encoding.
    Object(Arc<dyn Outgoing>),
}

/// A call to the API server, or to another service.
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) content_type: &'static str,
    body: Body,
    /// Set for a gRPC call, which goes there and not to the API server.
    pub(crate) grpc_address: Option<String>,
    /// The same for an HTTP call.
    pub(crate) server: Option<Arc<HttpServer>>,
}

impl Request {
    fn new(method: Method, path: String, content_type: &'static str, body: String) -> Self {
        Self {
            method,
            path,
            content_type,
            body: Body::Encoded(body.into()),
            grpc_address: None,
            server: None,
        }
    }

    pub(crate) fn create_object(path: String, object: Arc<dyn Outgoing>) -> Self {
        Self { body: Body::Object(object), ..Self::create(path, String::new()) }
    }

    /// In its `content_type`.
    pub(crate) fn body(&self) -> Bytes {
        match &self.body {
            Body::Encoded(bytes) => bytes.clone(),
            Body::Object(object) => object.to_json().into(),
        }
    }

    pub(crate) fn body_as_protobuf(&self) -> Option<Bytes> {
        let Body::Object(object) = &self.body else { return None };
        Some(object.to_protobuf().into())
    }

    /// Reads the object at `path`.
    pub fn get(path: String) -> Self {
        Self::new(Method::GET, path, "application/json", String::new())
    }

    /// Creates an object, given as JSON, in the collection at `path`.
    pub fn create(path: String, json: String) -> Self {
        Self::new(Method::POST, path, "application/json", json)
    }

    /// Applies a JSON merge patch to the object at `path`.
    pub fn merge_patch(path: String, json: String) -> Self {
        Self::new(Method::PATCH, path, "application/merge-patch+json", json)
    }

    /// A unary call to `host:port`. `method` is `/package.Service/Method`, and `message` is encoded.
    pub fn grpc(address: String, method: &str, message: Vec<u8>) -> Self {
        let call = Self::new(Method::POST, method.to_owned(), "application/grpc", String::new());
        Self { body: Body::Encoded(message.into()), grpc_address: Some(address), ..call }
    }

    /// Posts JSON to another server, once. Any status but 200 is an error.
    pub fn post(server: &Arc<HttpServer>, path: String, json: String) -> Self {
        Self { server: Some(Arc::clone(server)), ..Self::create(path, json) }
    }

    /// Deletes the object at `path`. `options` is a `DeleteOptions` as JSON, or empty.
    pub fn delete(path: String, options: String) -> Self {
        Self::new(Method::DELETE, path, "application/json", options)
    }

    /// A strategic merge patch, which only Kubernetes' own kinds take.
    pub fn strategic_patch(path: String, json: String) -> Self {
        Self::new(Method::PATCH, path, "application/strategic-merge-patch+json", json)
    }
}

/// Why a [`Request`] or a [`Task`](crate::Task) failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct IoError {
    message: String,
    status: Option<u16>,
    uncertain: bool,
}

impl IoError {
    /// A failure that is known to have changed nothing.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), status: None, uncertain: false }
    }

    /// A call that got no answer. It may have taken effect, or still may.
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { uncertain: true, ..Self::new(message) }
    }

    /// A 5xx may come from a proxy or a storage timeout while the write goes through.
    pub(crate) fn answered(status: u16, message: impl Into<String>) -> Self {
        Self { status: Some(status), uncertain: status >= 500, ..Self::new(message) }
    }

    pub(crate) fn certain(self) -> Self {
        Self { uncertain: false, ..self }
    }

    /// The HTTP status, if the server answered.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// Whether the call may have taken effect all the same.
    pub fn is_uncertain(&self) -> bool {
        self.uncertain
    }
}

pub(crate) trait Transport: Send + Sync {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Bytes, IoError>>;

    fn is_simulated(&self) -> bool {
        false
    }
}

/// A connection to the API server.
#[derive(Clone)]
pub struct Io(Arc<dyn Transport>);

impl Io {
    pub(crate) fn new(transport: Arc<dyn Transport>) -> Self {
        Self(transport)
    }

    /// Whether there is no cluster. Writes then succeed and store nothing, and anything else fails.
    pub fn is_simulated(&self) -> bool {
        self.0.is_simulated()
    }

    /// Sends a request under a deadline and returns the body of a successful reply. It is sent again
    /// only if the API server answers 429, which means that it did nothing.
    pub async fn send(&self, request: Request) -> Result<Vec<u8>, IoError> {
        self.0.send(request).await.map(Vec::from)
    }
}
