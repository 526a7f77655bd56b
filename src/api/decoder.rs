//! How what a watch reads becomes what the core hears. Decoding never fails.

use std::sync::Arc;

use compact_str::CompactString;

use super::mirror::{Delivery, Stamp};
use crate::model::wire::{self, Encoded};
use crate::model::{ApiKind, CustomEvent, CustomObject, Kind, WatchEvent};

#[derive(Clone, Copy)]
pub(super) enum Decoder {
    Core(Kind),
    /// A kind that a plugin watches, and reads from JSON for itself.
    Custom(&'static ApiKind),
}

pub(super) struct Arrival {
    /// `None` if not even the object's name could be read.
    pub event: Option<WatchEvent>,
    pub delivery: Delivery,
    pub version: CompactString,
    pub defect: Option<String>,
}

impl Decoder {
    pub(super) fn kind(self) -> &'static ApiKind {
        match self {
            Self::Core(kind) => kind.api(),
            Self::Custom(kind) => kind,
        }
    }

    pub(super) fn list_started(self) -> WatchEvent {
        match self {
            Self::Core(kind) => WatchEvent::ListStarted(kind),
            Self::Custom(kind) => WatchEvent::Custom(kind, CustomEvent::ListStarted),
        }
    }

    pub(super) fn list_ended(self) -> WatchEvent {
        match self {
            Self::Core(kind) => WatchEvent::ListEnded(kind),
            Self::Custom(kind) => WatchEvent::Custom(kind, CustomEvent::ListEnded),
        }
    }

    /// What to tell the core if the kind cannot be listed, provided that it can do without.
    pub(super) fn unavailable(self, why: &str) -> Option<WatchEvent> {
        let Self::Custom(kind) = self else { return None };
        Some(WatchEvent::Custom(kind, CustomEvent::Unavailable(why.to_owned())))
    }

    pub(super) fn decode(self, object: Encoded, is_deleted: bool) -> Arrival {
        let delivery = if is_deleted { Delivery::Deleted } else { Delivery::Applied };
        match (self, object) {
            (Self::Core(kind), _) => {
                let wire::Decoded { resource_version: version, object, defect } = object.decode(kind);
                let uid = object.as_ref().map_or("", |object| object.uid().as_str());
                let delivery = delivery(Stamp::new(uid, &version));
                let event = object.map(|it| {
                    if is_deleted { WatchEvent::Deleted(it.id()) } else { WatchEvent::Applied(it) }
                });
                Arrival { event, delivery, version, defect: defect.filter(|_| !is_deleted) }
            }
            (Self::Custom(kind), Encoded::Json(json)) => {
                let object = CustomObject::from_json(kind, json.into());
                let version = object.resource_version.clone();
                let delivery = delivery(Stamp::new(object.id.uid.as_str(), &version));
                let event = if is_deleted {
                    CustomEvent::Deleted(object.id)
                } else {
                    CustomEvent::Applied(Arc::new(object))
                };
                Arrival { event: Some(WatchEvent::Custom(kind, event)), delivery, version, defect: None }
            }
            (Self::Custom(kind), Encoded::Protobuf(_)) => Arrival {
                event: None,
                delivery: Delivery::Failed,
                version: CompactString::default(),
                defect: Some(format!("a {} came as protobuf, though JSON was asked for", kind.kind)),
            },
        }
    }
}
