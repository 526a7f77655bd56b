//! Reading a cluster once, for the commands that run no watch.

use serde::de::DeserializeOwned;

use super::collection::{Collection, Detail, Paging};
use super::reply::ReadError;
use super::{Connection, with_causes};
use crate::io::IoError;
use crate::model::wire::Encoded;
use crate::model::{ApiKind, Scope};

const API_SERVER: &str = "the API server";

impl Connection {
    /// Shows `visit` the JSON of each object in the scope.
    pub(crate) async fn list(
        &self,
        kind: &'static ApiKind,
        scope: &Scope,
        mut visit: impl FnMut(&str),
    ) -> Result<(), IoError> {
        let collection =
            Collection { connection: self.clone(), kind, scope: scope.clone(), prefers_protobuf: false };
        let listed = collection.list(Detail::Whole, Paging::Paged, |object| {
            if let Encoded::Json(json) = object {
                visit(json);
            }
            std::future::ready(())
        });
        listed.await.map(drop).map_err(|error| match error {
            ReadError::Refused(status) => IoError::answered(status.code, status.message),
            other => IoError::new(other.describe(&self.host)),
        })
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, IoError> {
        self.get_from(API_SERVER, path).await
    }

    /// `peer` is what to call the other end in an error.
    pub(crate) async fn get_from<T: DeserializeOwned>(&self, peer: &str, path: &str) -> Result<T, IoError> {
        let request =
            http::Request::get(path).body(Vec::new()).map_err(|error| IoError::new(error.to_string()))?;
        self.call_on(peer, request).await
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<T, IoError> {
        self.call_on(API_SERVER, request).await
    }

    async fn call_on<T: DeserializeOwned>(
        &self,
        peer: &str,
        request: http::Request<Vec<u8>>,
    ) -> Result<T, IoError> {
        self.client.request(request).await.map_err(|error| match error {
            kube::Error::Api(status) => IoError::answered(status.code, status.message),
            other => IoError::new(format!("cannot reach {peer} at {}: {}", self.host, with_causes(&other))),
        })
    }
}
