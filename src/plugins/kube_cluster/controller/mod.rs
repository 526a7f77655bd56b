//! The controller: it runs on the leader, and carries out each cluster's plan.

mod known;
mod pass;
mod writer;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future, stream};
use kube::core::{NamespaceResourceScope, ObjectMeta};
use kube_runtime::controller::{Action, Config, Controller};
use kube_runtime::reflector::{ObjectRef, store};
use kube_runtime::watcher::Event;
use prometheus::{IntCounter, IntCounterVec, Opts};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::resource::{KUBE_CLUSTERS, Stored};
use super::settings::Settings;
use crate::{ApiKind, CustomEvent, CustomObject, Handle, Moment, Setup};
pub(super) use known::Concern;
pub(super) use pass::Reconciler;

/// With the writes that each pass has in flight, this leaves the API server room for binds.
const MOST_PASSES_AT_ONCE: u16 = 4;
/// Pods start and stop in bursts, and one pass can see to a whole burst.
const SETTLING_TIME: Duration = Duration::from_millis(20);
/// A timer beyond this is set again when it goes off.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub(super) async fn run(handle: Handle, settings: Settings, counters: Counters) -> anyhow::Result<()> {
    let reconciler = Arc::new(Reconciler::new(handle, settings, counters));
    let events = reconciler.handle.watch(reconciler.known().watches());
    let (reader, mut writer) = store();
    let shared = Arc::clone(&reconciler);
    let concerned =
        events.flat_map(move |(kind, event)| stream::iter(take_in(&shared, &mut writer, kind, &event)));

    // One stream fills the store and names the clusters to look at, so none is looked at too early.
    Controller::for_stream(stream::empty(), reader)
        .reconcile_on(concerned)
        .with_config(Config::default().concurrency(MOST_PASSES_AT_ONCE).debounce(SETTLING_TIME))
        .run(
            async |stored: Arc<Stored>, reconciler: Arc<Reconciler>| {
                let wake_at = reconciler.reconcile(&stored, Moment::now()).await;
                let sleep = wake_at.map(|at| at.since(Moment::now()).min(LONGEST_SLEEP));
                Ok::<_, std::convert::Infallible>(sleep.map_or_else(Action::await_change, Action::requeue))
            },
            |_, never, _| match *never {},
            reconciler,
        )
        .for_each(|_| future::ready(()))
        .await;
    Ok(())
}

fn take_in(
    reconciler: &Reconciler,
    writer: &mut store::Writer<Stored>,
    kind: &'static ApiKind,
    event: &CustomEvent,
) -> Vec<ObjectRef<Stored>> {
    let mut known = reconciler.known();
    if *kind == KUBE_CLUSTERS {
        let change = match event {
            CustomEvent::ListStarted => Some(Event::Init),
            CustomEvent::ListEnded => Some(Event::InitDone),
            CustomEvent::Applied(object) if known.is_listing(kind) => {
                Some(Event::InitApply(Stored::read(object)))
            }
            CustomEvent::Applied(object) => Some(Event::Apply(Stored::read(object))),
            CustomEvent::Deleted(id) => Some(Event::Delete(Stored::bare(id))),
            CustomEvent::Unavailable(_) => None,
        };
        change.iter().for_each(|change| writer.apply_watcher_event(change));
    }
    match known.take_in(kind, event) {
        Concern::All => {
            writer.as_reader().state().iter().map(|stored| ObjectRef::from_obj(&**stored)).collect()
        }
        Concern::Some(clusters) => {
            clusters.iter().map(|(namespace, name)| ObjectRef::new(name).within(namespace)).collect()
        }
    }
}

/// `Controller` asks for this, though it is given its objects.
impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::read(&CustomObject::from_json(
            &KUBE_CLUSTERS,
            Box::<RawValue>::deserialize(deserializer)?.into(),
        )))
    }
}

impl kube::Resource for Stored {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn group((): &()) -> Cow<'_, str> {
        KUBE_CLUSTERS.group.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        KUBE_CLUSTERS.version.into()
    }

    fn kind((): &()) -> Cow<'_, str> {
        KUBE_CLUSTERS.kind.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        KUBE_CLUSTERS.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[derive(Clone)]
pub(crate) struct Counters {
    passes: IntCounterVec,
    writes: IntCounterVec,
    replacements: IntCounter,
}

impl Counters {
    pub(crate) fn new() -> prometheus::Result<Self> {
        Ok(Self {
            passes: IntCounterVec::new(
                Opts::new(
                    "berth_kube_cluster_reconciles_total",
                    "Looks at a KubeCluster, by how they ended.",
                ),
                &["result"],
            )?,
            writes: IntCounterVec::new(
                Opts::new("berth_kube_cluster_writes_total", "Writes to KubeClusters and their objects."),
                &["kind", "verb", "result"],
            )?,
            replacements: IntCounter::new(
                "berth_kube_cluster_replacements_total",
                "Failed pods that a restart policy replaces.",
            )?,
        })
    }

    pub(crate) fn register(&self, setup: &mut Setup) {
        setup.register(self.passes.clone());
        setup.register(self.writes.clone());
        setup.register(self.replacements.clone());
    }
}
