//! Sending many requests to the API server.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use http::header::CONTENT_TYPE;
use serde::de::IgnoredAny;

use crate::control_plane::Api;

const REQUESTS_IN_FLIGHT: usize = 32;

/// Each is a method, a path and a body.
pub async fn send_all(api: &Api, requests: impl Iterator<Item = (Method, String, String)>) -> Result<()> {
    stream::iter(requests)
        .map(Ok)
        .try_for_each_concurrent(REQUESTS_IN_FLIGHT, |(method, path, body)| async move {
            let content_type =
                if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
            let request =
                http::Request::builder().method(&method).uri(&path).header(CONTENT_TYPE, content_type);
            let reply = api.client.request::<IgnoredAny>(request.body(body.into_bytes())?).await;
            reply.map(drop).with_context(|| format!("{method} {path}"))
        })
        .await
}

/// Posts each body to its path.
pub async fn post_all(api: &Api, requests: impl Iterator<Item = (String, String)>) -> Result<()> {
    send_all(api, requests.map(|(path, body)| (Method::POST, path, body))).await
}
