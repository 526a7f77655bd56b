//! Reading a cluster once, for the commands that run no watch.

use kube::api::ListParams;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{Connection, with_causes};
use crate::io::IoError;
use crate::model::{ApiKind, Scope};

const API_SERVER: &str = "the API server";
const PAGE_SIZE: u32 = 500;

impl Connection {
    /// Shows `visit` the JSON of each object in the scope, a page at a time.
    pub(crate) async fn list(
        &self,
        kind: &ApiKind,
        scope: &Scope,
        mut visit: impl FnMut(&str),
    ) -> Result<(), IoError> {
        #[derive(Deserialize)]
        struct Page {
            metadata: kube::core::ListMeta,
            items: Option<Vec<Box<RawValue>>>,
        }
        let collection = kube::core::Request::new(scope.collection(kind));
        let mut params = ListParams {
            field_selector: scope.fields.clone(),
            label_selector: scope.labels.clone(),
            ..ListParams::default().limit(PAGE_SIZE)
        };
        loop {
            let request = collection.list(&params).map_err(|error| IoError::new(error.to_string()))?;
            let page: Page = self.call(request).await?;
            page.items.iter().flatten().for_each(|item| visit(item.get()));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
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
