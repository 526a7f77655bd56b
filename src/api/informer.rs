//! Watches that feed the core, and recover from anything.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use kube::core::{DynamicResourceScope, ObjectMeta};
use kube::{Api, Resource};
use kube_runtime::watcher::{self, Event};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{Connection, with_causes};
use crate::metrics::Metrics;
use crate::model::wire::{self, Decoded};
use crate::model::{Kind, WatchEvent};

/// Also bounds how long a dead link can pass for a quiet one.
const WATCH_SECONDS: u32 = 60;
const PAGE_DEADLINE: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// The kinds that have yet to be listed, each with the latest reason.
pub(crate) type ListProblems = DashMap<Kind, String>;

/// An object of the kind `Kind::ALL[KIND]`, decoded as it comes off the wire.
#[derive(Clone, Debug)]
struct Watched<const KIND: usize> {
    /// Holds the resource version and nothing else.
    meta: ObjectMeta,
    decoded: Decoded,
}

impl<'de, const KIND: usize> Deserialize<'de> for Watched<KIND> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let decoded = wire::decode(Kind::ALL[KIND], <&RawValue>::deserialize(deserializer)?.get());
        let meta = ObjectMeta {
            resource_version: Some(decoded.resource_version.to_string()),
            ..ObjectMeta::default()
        };
        Ok(Self { meta, decoded })
    }
}

impl<const KIND: usize> Resource for Watched<KIND> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn group((): &()) -> Cow<'_, str> {
        Kind::ALL[KIND].names().0.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn kind((): &()) -> Cow<'_, str> {
        Kind::ALL[KIND].names().1.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        Kind::ALL[KIND].plural().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

pub(crate) struct Informer<T> {
    pub connection: Connection,
    pub events: mpsc::Sender<T>,
    pub problems: Arc<ListProblems>,
    pub metrics: Arc<Metrics>,
}

impl<T: From<WatchEvent> + Send + 'static> Informer<T> {
    /// One watch for each kind. They end only when `events` is closed.
    pub(crate) fn watches(self) -> [BoxFuture<'static, ()>; Kind::ALL.len()] {
        let this = Arc::new(self);
        [
            Arc::clone(&this).watch::<0>().boxed(),
            Arc::clone(&this).watch::<1>().boxed(),
            Arc::clone(&this).watch::<2>().boxed(),
            Arc::clone(&this).watch::<3>().boxed(),
            Arc::clone(&this).watch::<4>().boxed(),
            Arc::clone(&this).watch::<5>().boxed(),
            this.watch::<6>().boxed(),
        ]
    }

    async fn watch<const KIND: usize>(self: Arc<Self>) {
        let kind = Kind::ALL[KIND];
        let mut config = watcher::Config::default().timeout(WATCH_SECONDS);
        if kind == Kind::Pod {
            config = config.fields("status.phase!=Succeeded,status.phase!=Failed");
        }
        let start =
            || watcher::watcher(Api::<Watched<KIND>>::all(self.connection.client.clone()), config.clone());
        let mut stream = pin!(start());
        let (mut listing, mut pause) = (true, FIRST_PAUSE);
        loop {
            let next = if listing {
                timeout(PAGE_DEADLINE, stream.next()).await.ok().flatten()
            } else {
                stream.next().await
            };
            let (problem, can_resume) = match next {
                Some(Ok(event)) => {
                    listing = matches!(event, Event::Init | Event::InitApply(_));
                    if !listing {
                        pause = FIRST_PAUSE;
                    }
                    if let Some(event) = self.translate(event)
                        && self.events.send(event.into()).await.is_err()
                    {
                        return;
                    }
                    continue;
                }
                Some(Err(error)) => self.diagnose(kind, &error),
                None => (
                    format!("the API server at {} did not answer in {PAGE_DEADLINE:?}", self.connection.host),
                    false,
                ),
            };
            self.metrics.watch_errors.with_label_values(&[kind.plural()]).inc();
            tracing::warn!(resource = kind.plural(), error = problem, "cannot watch; trying again");
            self.problems.entry(kind).and_modify(|reason| *reason = problem);
            if !can_resume {
                stream.set(start());
                // Events are missing from here on, so decisions stop now and not after the pause.
                if self.events.send(WatchEvent::ListStarted(kind).into()).await.is_err() {
                    return;
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn translate<const KIND: usize>(&self, event: Event<Watched<KIND>>) -> Option<WatchEvent> {
        let kind = Kind::ALL[KIND];
        match event {
            Event::Init => Some(WatchEvent::ListStarted(kind)),
            Event::InitDone => {
                self.problems.remove(&kind);
                Some(WatchEvent::ListEnded(kind))
            }
            Event::Delete(watched) => watched.decoded.object.map(|object| WatchEvent::Deleted(object.id())),
            Event::Apply(watched) | Event::InitApply(watched) => {
                if let Some(defect) = watched.decoded.defect {
                    self.metrics.unreadable_objects.with_label_values(&[kind.plural()]).inc();
                    tracing::warn!(error = defect, "unreadable object");
                }
                watched.decoded.object.map(WatchEvent::Applied)
            }
        }
    }

    /// What went wrong, and whether the watch can go on from where it was.
    fn diagnose(&self, kind: Kind, error: &watcher::Error) -> (String, bool) {
        use watcher::Error::{
            InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed,
        };
        let cause = match error {
            WatchError(status) => return (format!("the watch was ended: {}", status.message), false),
            NoResourceVersion => return (error.to_string(), false),
            InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => cause,
        };
        let host = &self.connection.host;
        match cause {
            kube::Error::Api(status) => match status.code {
                401 => (format!("the API server at {host} does not accept berth's credentials"), true),
                403 => (
                    format!(
                        "missing RBAC rights: berth must list and watch {}: {}",
                        kind.plural(),
                        status.message
                    ),
                    true,
                ),
                // Too old a version, or one from the future after etcd was restored.
                code => (
                    format!("the API server at {host} answered {code}: {}", status.message),
                    !matches!(code, 410 | 504),
                ),
            },
            kube::Error::SerdeError(error) => {
                (format!("the API server at {host} sent a malformed reply: {error}"), false)
            }
            other => (format!("cannot reach the API server at {host}: {}", with_causes(other)), true),
        }
    }
}
