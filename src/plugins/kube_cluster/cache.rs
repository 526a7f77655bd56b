//! What the scheduling thread knows of each KubeCluster: whether its pods may have nodes.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::controller::{self, Counters};
use super::life_cycle::State;
use super::resource::{KUBE_CLUSTERS, Stored};
use super::settings::Settings;
use crate::{
    ApiKind, Changes, CustomObject, Cycle, Effects, Expand, Family, FieldError, Handle, Hooks, Listings,
    Make, ObjectRef, PluginCache, Reason, Rejection, Report, Samples, Serve, Service, Setup, Symbol, Uid,
    WatchObjects, WatchPods,
};

/// A pod can arrive ahead of its cluster, since each has its own watch.
const WATCH_LAG: Duration = Duration::from_secs(2);

static CLUSTERS: Family = Family::new("berth_kube_clusters", &["state"], "KubeClusters, by their state.");

struct Outline {
    state: Option<State>,
    /// Why its pods get no nodes.
    obstacle: Option<&'static str>,
}

pub(super) struct Clusters {
    pub settings: Settings,
    counters: Counters,
    listings: Listings,
    by_uid: HashMap<Uid, Outline>,
    /// The pods that were turned back, by their cluster, and the other way round.
    refused: HashMap<Uid, HashSet<Uid>>,
    cluster_of: HashMap<Uid, Uid>,
}

impl Clusters {
    pub(super) fn admit(&mut self, cycle: &Cycle) -> Result<(), Rejection> {
        let pod = cycle.pod();
        let owner = pod.first_owner.as_ref().filter(|owner| {
            owner.kind == KUBE_CLUSTERS.kind
                && owner.api_version.split('/').next() == Some(KUBE_CLUSTERS.group)
        });
        let Some(owner) = owner else { return Ok(()) };
        self.listings.require(&[&KUBE_CLUSTERS])?;
        let cluster = Uid::new(&owner.uid);
        let outline = self.by_uid.get(&cluster);
        let Some(obstacle) = outline.map_or(Some("is gone"), |outline| outline.obstacle) else {
            return Ok(());
        };
        let reason =
            Reason::new(format!("KubeCluster {}/{} {obstacle}", pod.namespace, owner.name), Changes::empty());
        let patience = (cycle.first_queued + WATCH_LAG).since(cycle.now);
        let may_arrive = outline.is_none() && !patience.is_zero();

        self.forget(&pod.uid);
        self.refused.entry(cluster.clone()).or_default().insert(pod.uid.clone());
        self.cluster_of.insert(pod.uid.clone(), cluster);
        Err(if may_arrive { Rejection::NotYet(reason, patience) } else { Rejection::Unschedulable(reason) })
    }

    fn forget(&mut self, pod: &Uid) {
        if let Some(cluster) = self.cluster_of.remove(pod)
            && let Some(pods) = self.refused.get_mut(&cluster)
            && pods.remove(pod)
            && pods.is_empty()
        {
            self.refused.remove(&cluster);
        }
    }

    fn wake(&mut self, cluster: &Uid, out: &mut Effects) {
        for pod in self.refused.remove(cluster).into_iter().flatten() {
            self.cluster_of.remove(&pod);
            out.activate.push(pod);
        }
    }
}

impl PluginCache for Clusters {
    fn new(setup: &mut Setup) -> Result<Self, FieldError> {
        let counters = Counters::new().map_err(|error| FieldError::new("", error.to_string()))?;
        counters.register(setup);
        let (settings, by_uid, refused, cluster_of) = Default::default();
        Ok(Self { settings, counters, listings: setup.listings(), by_uid, refused, cluster_of })
    }

    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.watch_objects().watch_pods().report().expand().serve()
    }
}

impl WatchObjects for Clusters {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        vec![&KUBE_CLUSTERS]
    }

    fn set(&mut self, id: &ObjectRef, object: Option<&CustomObject>, out: &mut Effects) {
        let Some(object) = object else {
            self.by_uid.remove(&id.uid);
            return self.wake(&id.uid, out);
        };
        let stored = Stored::read(object);
        let state = stored.parsed_status().state();
        let obstacle = match () {
            () if stored.is_terminating() => Some("is being deleted"),
            () if state == Some(State::Failed) => Some("has failed"),
            () => (stored.spec["runPolicy"]["suspend"] == true).then_some("is suspended"),
        };
        let earlier = self.by_uid.insert(object.id.uid.clone(), Outline { state, obstacle });
        if earlier.is_none_or(|earlier| earlier.obstacle != obstacle) {
            self.wake(&object.id.uid, out);
        }
    }
}

impl WatchPods for Clusters {
    fn pod_deleted(&mut self, uid: &Uid, _: &mut Effects) {
        self.forget(uid);
    }
}

impl Report for Clusters {
    fn sample(&self, samples: &mut Samples) {
        for state in State::ALL.into_iter().map(Some).chain([None]) {
            let count = self.by_uid.values().filter(|outline| outline.state == state).count();
            let label = Symbol::new(&state.map_or("None", State::name).to_ascii_lowercase());
            samples.add(&CLUSTERS, &[&label], count.try_into().unwrap_or(i64::MAX));
        }
    }
}

impl Expand for Clusters {
    fn kind(&self) -> &'static ApiKind {
        &KUBE_CLUSTERS
    }

    fn expand(&self, object: &CustomObject, classes: &[Value], make: Make) -> Result<(), FieldError> {
        super::offline::expand(&Stored::read(object), &self.settings, classes, make)
    }
}

impl Serve for Clusters {
    fn services(&self, handle: &Handle) -> Vec<Service> {
        vec![Service::new(
            "KubeCluster",
            controller::run(handle.clone(), self.settings.clone(), self.counters.clone()),
        )]
    }
}
