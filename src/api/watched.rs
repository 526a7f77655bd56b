//! The types that kube-runtime's watcher decodes into. Decoding them never fails.

use std::borrow::Cow;
use std::fmt::Debug;
use std::sync::Arc;

use kube::Resource;
use kube::core::{DynamicResourceScope, ObjectMeta};
use kube_runtime::watcher::Event;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::mirror::Stamp;
use crate::model::wire::{self, Decoded};
use crate::model::{ApiKind, CustomEvent, CustomObject, Kind, WatchEvent};

/// How one sort of object gets from the wire to the core.
pub(super) trait Door: Clone + Debug + Send + Sync + 'static {
    /// The object and its resource version.
    fn decode(json: &str) -> (Self, String);

    fn uid(&self) -> &str;

    fn defect(&self) -> Option<&str>;

    fn translate(kind: &'static ApiKind, event: Event<Watched<Self>>) -> Option<WatchEvent>;

    /// What to tell the core if the kind cannot be listed, provided that it can do without.
    fn unavailable(kind: &'static ApiKind, why: &str) -> Option<WatchEvent>;
}

/// An object of the kind `Kind::ALL[KIND]`.
#[derive(Clone, Debug)]
pub(super) struct Core<const KIND: usize>(Decoded);

impl<const KIND: usize> Door for Core<KIND> {
    fn decode(json: &str) -> (Self, String) {
        let decoded = wire::decode(Kind::ALL[KIND], json);
        let version = decoded.resource_version.to_string();
        (Self(decoded), version)
    }

    fn uid(&self) -> &str {
        self.0.object.as_ref().map_or("", |object| object.uid().as_str())
    }

    fn defect(&self) -> Option<&str> {
        self.0.defect.as_deref()
    }

    fn translate(_: &'static ApiKind, event: Event<Watched<Self>>) -> Option<WatchEvent> {
        match event {
            Event::Init => Some(WatchEvent::ListStarted(Kind::ALL[KIND])),
            Event::InitDone => Some(WatchEvent::ListEnded(Kind::ALL[KIND])),
            Event::Apply(watched) | Event::InitApply(watched) => {
                watched.content.0.object.map(WatchEvent::Applied)
            }
            Event::Delete(watched) => watched.content.0.object.map(|object| WatchEvent::Deleted(object.id())),
        }
    }

    fn unavailable(_: &'static ApiKind, _: &str) -> Option<WatchEvent> {
        None
    }
}

/// An object of a kind that a plugin watches. Its kind is filled in on translation.
#[derive(Clone, Debug)]
pub(super) struct Custom(CustomObject);

impl Door for Custom {
    fn decode(json: &str) -> (Self, String) {
        static UNKNOWN: ApiKind = ApiKind::namespaced("", "", "", "");
        let object = wire::decode_custom(&UNKNOWN, json.into());
        let version = object.resource_version.to_string();
        (Self(object), version)
    }

    fn uid(&self) -> &str {
        self.0.id.uid.as_str()
    }

    fn defect(&self) -> Option<&str> {
        None
    }

    fn translate(kind: &'static ApiKind, event: Event<Watched<Self>>) -> Option<WatchEvent> {
        let of_kind =
            |Watched { content: Self(object), .. }| CustomObject { id: object.id.of_kind(kind), ..object };
        let event = match event {
            Event::Init => CustomEvent::ListStarted,
            Event::InitDone => CustomEvent::ListEnded,
            Event::Apply(watched) | Event::InitApply(watched) => {
                CustomEvent::Applied(Arc::new(of_kind(watched)))
            }
            Event::Delete(watched) => CustomEvent::Deleted(of_kind(watched).id),
        };
        Some(WatchEvent::Custom(kind, event))
    }

    fn unavailable(kind: &'static ApiKind, why: &str) -> Option<WatchEvent> {
        Some(WatchEvent::Custom(kind, CustomEvent::Unavailable(why.to_owned())))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Watched<D> {
    /// Holds the resource version and nothing else.
    meta: ObjectMeta,
    pub content: D,
}

impl<D: Door> Watched<D> {
    pub(super) fn stamp(&self) -> Stamp {
        Stamp::new(self.content.uid(), self.meta.resource_version.as_deref().unwrap_or_default())
    }
}

impl<'de, D: Door> Deserialize<'de> for Watched<D> {
    fn deserialize<Input: Deserializer<'de>>(deserializer: Input) -> Result<Self, Input::Error> {
        let (content, version) = D::decode(<&RawValue>::deserialize(deserializer)?.get());
        Ok(Self { meta: ObjectMeta { resource_version: Some(version), ..ObjectMeta::default() }, content })
    }
}

impl<D> Resource for Watched<D> {
    type DynamicType = &'static ApiKind;
    type Scope = DynamicResourceScope;

    fn group(kind: &Self::DynamicType) -> Cow<'_, str> {
        kind.group.into()
    }

    fn version(kind: &Self::DynamicType) -> Cow<'_, str> {
        kind.version.into()
    }

    fn kind(kind: &Self::DynamicType) -> Cow<'_, str> {
        kind.kind.into()
    }

    fn plural(kind: &Self::DynamicType) -> Cow<'_, str> {
        kind.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
