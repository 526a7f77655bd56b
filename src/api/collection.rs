//! Listing and watching the objects of one kind.

use bytes::Bytes;
use compact_str::CompactString;
use futures::future::{OptionFuture, join};
use http::HeaderValue;
use http::header::ACCEPT;
use http_body_util::BodyExt;
use kube::api::{ListParams, WatchParams};
use kube::client::Body;

use super::reply::{Encoding, Frames, ReadError};
use super::{Connection, with_causes};
use crate::model::wire::Encoded;
use crate::model::{ApiKind, Scope};

/// Also bounds how long a dead link can pass for a quiet one.
pub(super) const WATCH_SECONDS: u32 = 20;

#[derive(Clone, Copy)]
pub(super) enum Paging {
    Paged,
    /// For a list so slow that its continue token has expired.
    AllAtOnce,
}

impl Paging {
    pub(super) fn limit(self) -> Option<u32> {
        matches!(self, Self::Paged).then_some(500)
    }
}

/// How much of each object to ask for.
#[derive(Clone, Copy)]
pub(super) enum Detail {
    Whole,
    Metadata,
}

#[derive(Clone)]
pub(super) struct Collection {
    pub connection: Connection,
    pub kind: &'static ApiKind,
    pub scope: Scope,
    /// The API server may answer in JSON all the same.
    pub prefers_protobuf: bool,
}

fn unreachable(error: kube::Error) -> ReadError {
    ReadError::Unreachable(with_causes(&error))
}

async fn whole(body: Body) -> Result<Bytes, ReadError> {
    Ok(body.collect().await.map_err(unreachable)?.to_bytes())
}

impl Collection {
    fn requests(&self) -> kube::core::Request {
        kube::core::Request::new(self.scope.collection(self.kind))
    }

    async fn get(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
        detail: Detail,
    ) -> Result<(Encoding, Body), ReadError> {
        let accepted = match (detail, self.prefers_protobuf) {
            (Detail::Whole, false) => "application/json",
            (Detail::Whole, true) => "application/vnd.kubernetes.protobuf,application/json",
            (Detail::Metadata, false) => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            (Detail::Metadata, true) => {
                "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,\
                 application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
            }
        };
        let mut request = request.map_err(kube::Error::BuildRequest).map_err(unreachable)?;
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(accepted));
        let (head, body) = self
            .connection
            .list_client
            .send(request.map(Body::from))
            .await
            .map_err(unreachable)?
            .into_parts();
        let encoding = Encoding::of(&head.headers);
        if head.status.is_success() {
            Ok((encoding, body))
        } else {
            Err(encoding.refusal(head.status.as_u16(), &whole(body).await?))
        }
    }

    /// `token` is empty for the first page.
    async fn page(
        &self,
        detail: Detail,
        paging: Paging,
        token: &str,
    ) -> Result<(Encoding, Bytes), ReadError> {
        let params = ListParams {
            field_selector: self.scope.fields.clone(),
            label_selector: self.scope.labels.clone(),
            continue_token: (!token.is_empty()).then(|| token.to_owned()),
            limit: paging.limit(),
            ..ListParams::default()
        };
        let (encoding, body) = self.get(self.requests().list(&params), detail).await?;
        Ok((encoding, whole(body).await?))
    }

    /// A consistent read, whose version it returns. The API server prepares each page while `visit` has the last.
    pub(super) async fn list<F: Future<Output = ()>>(
        &self,
        detail: Detail,
        paging: Paging,
        mut visit: impl FnMut(Encoded) -> F,
    ) -> Result<CompactString, ReadError> {
        let (mut encoding, mut body) = self.page(detail, paging, "").await?;
        loop {
            let (page, objects) = encoding.page(&body)?;
            let next = OptionFuture::from(
                (!page.r#continue.is_empty()).then(|| self.page(detail, paging, &page.r#continue)),
            );
            let visits = async {
                for object in objects {
                    visit(object).await;
                }
            };
            let (Some(next), ()) = join(next, visits).await else { return Ok(page.resource_version) };
            (encoding, body) = next?;
        }
    }

    /// What happens after `version`, until the API server ends the watch.
    pub(super) async fn watch(&self, version: &str) -> Result<Events, ReadError> {
        let params = WatchParams {
            field_selector: self.scope.fields.clone(),
            label_selector: self.scope.labels.clone(),
            ..WatchParams::default().timeout(WATCH_SECONDS)
        };
        let (encoding, body) = self.get(self.requests().watch(&params, version), Detail::Whole).await?;
        Ok(Events { body, frames: Frames::new(encoding) })
    }
}

pub(super) struct Events {
    body: Body,
    frames: Frames,
}

impl Events {
    pub(super) async fn next(&mut self) -> Result<Option<(Encoding, Bytes)>, ReadError> {
        loop {
            if let Some(frame) = self.frames.take() {
                return Ok(Some((self.frames.encoding, frame)));
            }
            let Some(part) = self.body.frame().await.transpose().map_err(unreachable)? else {
                return Ok(None);
            };
            self.frames.feed(&part.into_data().unwrap_or_default())?;
        }
    }
}
