//! The real controller against an API server in memory. It looks at the cluster only when its watches or
//! its timers say so.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::demo;
use crate::document;
use crate::framework::{Effects, Outcome, PluginCaches};
use crate::io::{Io, IoError, Request, Transport};
use crate::model::{ApiKind, CustomEvent, CustomObject, Moment, ObjectRef, Scope, Sweep};
use crate::plugins::kube_cluster::controller::{Concern, Counters, Reconciler};
use crate::plugins::kube_cluster::labels;
use crate::plugins::kube_cluster::resource::{KUBE_CLUSTERS, Stored};
use crate::plugins::kube_cluster::settings::Settings;
use crate::testing::{Store, handle, is_of};

#[derive(Clone, Copy)]
pub enum Fault {
    None,
    Refusal,
    LostReply,
}

#[derive(Default)]
pub struct Server {
    pub store: Store,
    /// Each as its method and the last two parts of its path, as in `POST pods/demo-cpu-0`.
    pub writes: Vec<String>,
    /// For the coming writes, in order.
    pub faults: VecDeque<Fault>,
    /// Writes that start like this are forbidden.
    pub forbidden: Option<&'static str>,
}

impl Transport for Mutex<Server> {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Bytes, IoError>> {
        std::future::ready(self.lock().unwrap().answer(&request).map(|reply| reply.to_string().into()))
            .boxed()
    }
}

impl Server {
    fn answer(&mut self, request: &Request) -> Result<Value, IoError> {
        if request.path.contains("dryRun=All") {
            return Ok(json!({}));
        }
        if request.method == Method::GET {
            return self.store.answer(request);
        }
        let mut path = request.path.split('?').next().unwrap().to_owned();
        if request.method == Method::POST {
            let object: Value = serde_json::from_slice(&request.body()).unwrap();
            path += &format!("/{}", object["metadata"]["name"].as_str().unwrap());
        }
        let parts: Vec<_> = path.rsplit('/').collect();
        let write = format!("{} {}/{}", request.method, parts[1], parts[0]);
        let is_forbidden = self.forbidden.is_some_and(|start| write.starts_with(start));
        self.writes.push(write);
        match self.faults.pop_front().unwrap_or(Fault::None) {
            _ if is_forbidden => Err(IoError::answered(403, "exceeded quota")),
            Fault::None => self.store.answer(request),
            Fault::Refusal => Err(IoError::answered(500, "refused")),
            Fault::LostReply => self.store.answer(request).and(Err(IoError::unanswered("lost"))),
        }
    }
}

pub struct Rig {
    server: Arc<Mutex<Server>>,
    settings: Settings,
    berth: Berth,
    pub now: Moment,
    /// The kinds whose watches deliver nothing.
    pub stalled: Vec<&'static str>,
    /// Each as `reason: note`.
    pub events: Vec<String>,
}

/// What a restart loses.
struct Berth {
    reconciler: Reconciler,
    updates: mpsc::Receiver<Outcome>,
    /// How much of the log each watch has delivered.
    cursors: BTreeMap<&'static ApiKind, (Scope, usize)>,
    /// As in `Handle::watch`.
    sweeps: BTreeMap<&'static ApiKind, Sweep<ObjectRef>>,
    stored: Option<Stored>,
    wake_at: Option<Moment>,
}

impl Berth {
    fn new(server: &Arc<Mutex<Server>>, settings: &Settings) -> Self {
        let (handle, updates) = handle(Io::new(server.clone()));
        let reconciler = Reconciler::new(handle, settings.clone(), Counters::new().unwrap());
        let cursors =
            reconciler.known().watches().into_iter().map(|(kind, scope)| (kind, (scope, 0))).collect();
        Self { reconciler, updates, cursors, sweeps: BTreeMap::new(), stored: None, wake_at: None }
    }

    fn show(&mut self, kind: &'static ApiKind, object: &Value, is_deleted: bool) {
        let is_selected = self.cursors[kind].0.labels.is_none()
            || object["metadata"]["labels"][labels::CONTROLLER].is_string();
        let object = CustomObject::from_json(kind, object.to_string().into());
        if *kind == KUBE_CLUSTERS {
            self.stored = (!is_deleted).then(|| Stored::read(&object));
        }
        let is_there = is_selected && !is_deleted;
        self.tell(
            kind,
            if is_there { CustomEvent::Applied(Arc::new(object)) } else { CustomEvent::Deleted(object.id) },
        );
    }

    fn tell(&mut self, kind: &'static ApiKind, event: CustomEvent) {
        for missed in self.sweeps.entry(kind).or_default().follow(&event) {
            self.tell(kind, CustomEvent::Deleted(missed));
        }
        if !matches!(self.reconciler.known().take_in(kind, &event), Concern::Some(clusters) if clusters.is_empty())
        {
            self.wake_at = Some(Moment::default());
        }
    }
}

impl Rig {
    pub fn new(cluster: Value) -> Self {
        Self::with(json!({}), [cluster])
    }

    /// berth starts with these args, finds these objects, and settles.
    pub fn with(args: Value, objects: impl IntoIterator<Item = Value>) -> Self {
        let server = Arc::new(Mutex::new(Server::default()));
        objects.into_iter().for_each(|object| drop(server.lock().unwrap().store.put(object)));
        let mut rig = Self {
            berth: Berth::new(&server, &Settings::default()),
            server,
            settings: Settings::default(),
            now: Moment::parse("2026-01-01T00:00:00Z").unwrap(),
            stalled: Vec::new(),
            events: Vec::new(),
        };
        rig.restart_with(args);
        rig
    }

    /// A cluster whose pods all run. Its writes and Events so far are forgotten.
    pub fn running(cluster: Value) -> Self {
        let mut rig = Self::new(cluster);
        rig.start_pods().writes();
        rig.events.clear();
        rig
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.server.lock().unwrap()
    }

    pub fn restart_with(&mut self, args: Value) -> &mut Self {
        self.settings = Settings::default();
        self.settings.add("berth", document::from_value(&args).unwrap()).unwrap();
        self.restart()
    }

    pub fn restart(&mut self) -> &mut Self {
        self.berth = Berth::new(&self.server, &self.settings);
        self.relist()
    }

    pub fn relist(&mut self) -> &mut Self {
        let server = self.server.lock().unwrap();
        self.berth.stored = None;
        for kind in self.berth.cursors.keys().copied().collect::<Vec<_>>() {
            self.berth.tell(kind, CustomEvent::ListStarted);
            server
                .store
                .all()
                .filter(|it| is_of(kind, it))
                .for_each(|object| self.berth.show(kind, object, false));
            self.berth.tell(kind, CustomEvent::ListEnded);
            self.berth.cursors.get_mut(kind).unwrap().1 = server.store.log.len();
        }
        drop(server);
        self.settle()
    }

    pub fn lose_sight_of(&mut self, kind: &'static ApiKind, why: &str) -> &mut Self {
        self.berth.tell(kind, CustomEvent::Unavailable(why.to_owned()));
        self.settle()
    }

    fn deliver(&mut self) {
        let log = &self.server.lock().unwrap().store.log;
        for kind in self.berth.cursors.keys().copied().collect::<Vec<_>>() {
            if !self.stalled.contains(&kind.kind) {
                let seen = std::mem::replace(&mut self.berth.cursors.get_mut(kind).unwrap().1, log.len());
                let news = log[seen..].iter().filter(|(object, _)| is_of(kind, object));
                news.for_each(|(object, is_deleted)| self.berth.show(kind, object, *is_deleted));
            }
        }
    }

    pub fn settle(&mut self) -> &mut Self {
        for _ in 0..200 {
            self.deliver();
            let berth = &mut self.berth;
            let Some((_, stored)) = berth.wake_at.take_if(|at| *at <= self.now).zip(berth.stored.as_ref())
            else {
                return self;
            };
            berth.wake_at = berth.reconciler.reconcile(stored, self.now).now_or_never().unwrap();
            let mut out = Effects::default();
            while let Ok(outcome) = berth.updates.try_recv() {
                outcome.update.unwrap()(&PluginCaches::default(), &mut out);
            }
            self.events.extend(out.events.iter().map(|it| format!("{}: {}", it.reason, it.note)));
        }
        panic!("the controller spins: {:?}", self.writes());
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(at) = self.settle().berth.wake_at.filter(|at| *at <= end) {
            self.now = at;
        }
        self.now = end;
        self
    }

    /// Those since the last call.
    pub fn writes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.server().writes)
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<Value> {
        self.server().store.all().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).cloned()
    }

    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.find(kind, name).unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.server()
            .store
            .list(kind)
            .iter()
            .map(|it| it["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The kinds of which the cluster owns something.
    pub fn kinds(&self) -> Vec<String> {
        let server = self.server();
        let owned = server.store.all().filter(|it| it["metadata"]["ownerReferences"].is_array());
        let kinds: std::collections::BTreeSet<_> =
            owned.map(|it| it["kind"].as_str().unwrap().to_owned()).collect();
        kinds.into_iter().collect()
    }

    pub fn uid(&self, pod: &str) -> Value {
        self.get("Pod", pod)["metadata"]["uid"].clone()
    }

    pub fn file(&self, key: &str) -> String {
        self.get("ConfigMap", "demo")["data"][key].as_str().unwrap().to_owned()
    }

    pub fn status(&self) -> Value {
        self.get("KubeCluster", "demo")["status"].clone()
    }

    /// In order, with `!` before those that are false.
    pub fn conditions(&self) -> String {
        let status = self.status();
        let words = status["conditions"].as_array().into_iter().flatten().map(|condition| {
            format!(
                "{}{}",
                if condition["status"] == "True" { "" } else { "!" },
                condition["type"].as_str().unwrap()
            )
        });
        words.collect::<Vec<_>>().join(" ")
    }

    pub fn reasons(&self) -> Vec<&str> {
        self.events.iter().map(|event| event.split(':').next().unwrap()).collect()
    }

    pub fn put(&mut self, object: Value) -> &mut Self {
        self.server().store.put(object);
        self.settle()
    }

    pub fn patch(&mut self, kind: &str, name: &str, patch: Value) -> &mut Self {
        let object = self.get(kind, name);
        self.server().store.patch(&object, patch);
        self.settle()
    }

    pub fn edit(&mut self, patch: Value) -> &mut Self {
        self.server().store.patch(&demo(), patch);
        self.settle()
    }

    pub fn delete(&mut self, kind: &str, name: &str) -> &mut Self {
        let object = self.get(kind, name);
        self.server().store.delete(&object);
        self.settle()
    }

    pub fn start_pods(&mut self) -> &mut Self {
        let pods = self.server().store.list("Pod");
        for pod in pods.iter().filter(|pod| pod["status"].is_null()) {
            self.server().store.patch(pod, json!({"status": {"phase": "Running"}}));
        }
        self.settle()
    }

    pub fn fail(&mut self, pod: &str, exit_code: i32) -> &mut Self {
        let main = json!({"name": "kubenode", "state": {"terminated": {"exitCode": exit_code}}});
        self.patch("Pod", pod, json!({"status": {"phase": "Failed", "containerStatuses": [main]}}))
    }
}
