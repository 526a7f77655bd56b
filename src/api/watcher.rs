//! kube-runtime's watcher, for any kind. It passes each object on as JSON, so no object can fail its list.

use std::borrow::Cow;
use std::sync::OnceLock;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use kube::api::ObjectMeta;
use kube::core::DynamicResourceScope;
use kube::{Api, Resource};
use kube_runtime::watcher::{self, Error, Event};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::collection::{Collection, Paging, WATCH_SECONDS};
use super::reply::{Identity, ReadError, Status};
use super::with_causes;
use crate::model::ApiKind;
use crate::model::wire::Encoded;

pub(super) type Watcher = BoxStream<'static, Result<Event<RawObject>, ReadError>>;

#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct RawObject {
    json: Box<RawValue>,
    /// The watcher asks only for the resource version, and not during a list.
    #[serde(skip)]
    meta: OnceLock<Box<ObjectMeta>>,
}

impl RawObject {
    pub(super) fn encoded(&self) -> Encoded<'_> {
        Encoded::Json(self.json.get())
    }
}

impl Resource for RawObject {
    type DynamicType = &'static ApiKind;
    type Scope = DynamicResourceScope;

    fn kind<'a>(kind: &'a &'static ApiKind) -> Cow<'a, str> {
        kind.kind.into()
    }

    fn group<'a>(kind: &'a &'static ApiKind) -> Cow<'a, str> {
        kind.group.into()
    }

    fn version<'a>(kind: &'a &'static ApiKind) -> Cow<'a, str> {
        kind.version.into()
    }

    fn plural<'a>(kind: &'a &'static ApiKind) -> Cow<'a, str> {
        kind.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        self.meta.get_or_init(|| {
            let resource_version = Identity::of(self.encoded()).ok().map(|it| it.resource_version.into());
            Box::new(ObjectMeta { resource_version, ..ObjectMeta::default() })
        })
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.meta();
        self.meta.get_mut().expect("`meta` has set it")
    }
}

impl Collection {
    pub(super) fn watcher(&self, paging: Paging) -> Watcher {
        let client = self.connection.list_client.clone();
        let api = match self.scope.namespace.as_ref().filter(|_| self.kind.is_namespaced) {
            Some(namespace) => Api::namespaced_with(client, namespace, &self.kind),
            None => Api::all_with(client, &self.kind),
        };
        let config = watcher::Config {
            field_selector: self.scope.fields.clone(),
            label_selector: self.scope.labels.clone(),
            page_size: paging.limit(),
            ..watcher::Config::default().timeout(WATCH_SECONDS)
        };
        watcher::watcher(api, config).map_err(read_error).boxed()
    }
}

fn read_error(error: Error) -> ReadError {
    let cause = match error {
        Error::InitialListFailed(cause) | Error::WatchStartFailed(cause) | Error::WatchFailed(cause) => cause,
        Error::WatchError(it) => return ReadError::Ended(Status { code: it.code, message: it.message }),
        Error::NoResourceVersion => return ReadError::no_version(),
    };
    match cause {
        kube::Error::Api(it) => ReadError::Refused(Status { code: it.code, message: it.message }),
        kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => ReadError::Malformed(with_causes(&cause)),
        _ => ReadError::Unreachable(with_causes(&cause)),
    }
}
