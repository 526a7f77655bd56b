//! Calls to HTTP servers other than the API server.

use std::sync::Arc;

use bytes::Bytes;
use dashmap::DashMap;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde_json::json;
use tower::{BoxError, ServiceExt};

use super::pool::{Pool, Protocol};
use super::{Cluster, with_causes};
use crate::io::{HttpServer, IoError, Request};

/// Enough for 5,000 whole Nodes several times over.
const LARGEST_REPLY: usize = 256 << 20;

/// One pool for each server. The servers come from the configuration, so they are few.
#[derive(Default)]
pub(crate) struct HttpPools(DashMap<Arc<HttpServer>, Pool>);

impl HttpPools {
    async fn pool(&self, server: &Arc<HttpServer>) -> anyhow::Result<Pool> {
        if let Some(pool) = self.0.get(server).map(|pool| pool.clone()) {
            return Ok(pool);
        }
        let (tls, given) = (&server.tls, |text: &String| Some(text.clone()).filter(|text| !text.is_empty()));
        let cluster = json!({
            "server": server.url,
            "insecure-skip-tls-verify": tls.insecure,
            "tls-server-name": given(&tls.server_name),
            "certificate-authority": given(&tls.ca_file),
            "certificate-authority-data": given(&tls.ca_data),
        });
        let user = json!({
            "client-certificate": given(&tls.cert_file),
            "client-certificate-data": given(&tls.cert_data),
            "client-key": given(&tls.key_file),
            "client-key-data": given(&tls.key_data),
        });
        let pool = Cluster::other_than_an_api_server(&cluster, &user)
            .await?
            .pool(Protocol::Http1, Arc::default())?;
        Ok(self.0.entry(Arc::clone(server)).or_insert(pool).clone())
    }

    pub(super) async fn call(&self, server: &Arc<HttpServer>, request: &Request) -> Result<Bytes, IoError> {
        let cannot = |why: String| format!("cannot call {}{}: {why}", server.url, request.path);
        let pool = self.pool(server).await.map_err(|error| IoError::new(cannot(format!("{error:#}"))))?;
        let outgoing = http::Request::post(&request.path)
            .header(CONTENT_TYPE, request.content_type)
            .body(Body::from(request.body()))
            .map_err(|error| IoError::new(cannot(error.to_string())))?;
        let failure = |error: BoxError| {
            let was_never_sent =
                error.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect);
            let error = IoError::unanswered(cannot(with_causes(&*error)));
            if was_never_sent { error.certain() } else { error }
        };
        let exchange = async {
            let reply = pool.oneshot(outgoing).await.map_err(failure)?;
            if reply.status() != StatusCode::OK {
                return Err(IoError::answered(reply.status().as_u16(), cannot(reply.status().to_string())));
            }
            Ok(Limited::new(reply.into_body(), LARGEST_REPLY).collect().await.map_err(failure)?.to_bytes())
        };
        let reply = tokio::time::timeout(server.timeout, exchange).await;
        reply.unwrap_or_else(|_| {
            Err(IoError::unanswered(cannot(format!("no answer in {:?}", server.timeout))))
        })
    }
}
