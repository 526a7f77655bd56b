//! A cluster with four nodes, a cloud provider, and discovery for two custom kinds.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use bytes::Bytes;
use http::Method;
use prost::Message;
use serde_json::{Value, json};

use super::objects::{config_map, entries, ips_in, node, pod, record};
use crate::io::{IoError, Request};
use crate::plugins::floating_ip::api::Routes;
use crate::plugins::floating_ip::remote::{Call, Reply};
use crate::testing::{Store, With, World, config};

pub const NODES: [(&str, &str); 4] =
    [("a", "10.49.27.3"), ("b", "10.49.28.3"), ("c", "10.49.29.3"), ("x", "10.48.28.2")];

#[derive(Clone, Copy)]
pub enum Mishap {
    /// An API request gets this status, and a provider call `success: false`.
    Refused(u16),
    /// It takes effect, and berth does not hear.
    ReplyLost,
}

#[derive(Default)]
pub struct Outside {
    /// Each assigned IP's node.
    pub assigned: BTreeMap<String, String>,
    /// The provider calls that took effect, as in `AssignIP 10.0.80.2 b`.
    pub calls: Vec<String>,
    /// Each befalls the requests whose `METHOD path` holds the text.
    pub mishaps: Vec<(&'static str, Mishap)>,
    /// The version in which `example.com` is served.
    pub version: &'static str,
}

impl Outside {
    fn answer(&mut self, request: &Request, store: &mut Store) -> Result<Bytes, IoError> {
        let line = format!("{} {}", request.method, request.path);
        let mishap = self.mishaps.iter().find(|(text, _)| line.contains(text)).map(|(_, mishap)| *mishap);
        let reply = match (mishap, &request.grpc_address) {
            (Some(Mishap::Refused(_)), Some(_)) => {
                Ok(Reply { success: false, msg: "quota".to_owned() }.encode_to_vec().into())
            }
            (Some(Mishap::Refused(status)), None) => Err(IoError::answered(status, "refused")),
            (_, Some(_)) => Ok(self.provide(request)),
            (_, None) => self.serve(request, store).map(|object| object.to_string().into()),
        };
        if matches!(mishap, Some(Mishap::ReplyLost)) { Err(IoError::unanswered("no answer")) } else { reply }
    }

    fn provide(&mut self, request: &Request) -> Bytes {
        let method = request.path.strip_prefix("/rpc.IPProviderService/").unwrap();
        let Call { node_name: node, ip_address: ip } = Call::decode(request.body()).unwrap();
        self.calls.push(format!("{method} {ip} {node}"));
        if method == "AssignIP" {
            let before = self.assigned.insert(ip.clone(), node.clone());
            assert!(
                before.as_ref().is_none_or(|before| *before == node),
                "{ip} is on both {before:?} and {node}"
            );
        } else if self.assigned.get(&ip) == Some(&node) {
            self.assigned.remove(&ip);
        }
        Reply { success: true, msg: String::new() }.encode_to_vec().into()
    }

    fn serve(&self, request: &Request, store: &mut Store) -> Result<Value, IoError> {
        let group_version = format!("example.com/{}", self.version);
        let resource = |name: &str, kind: &str| json!({"name": name, "kind": kind, "namespaced": true});
        match request.path.strip_prefix(&format!("/apis/{group_version}")) {
            _ if request.path == "/apis" => {
                Ok(json!({"groups": [{"versions": [{"groupVersion": group_version}]}]}))
            }
            Some("") => Ok(json!({"resources": [
                resource("tapps", "TApp"), resource("tapps/scale", "Scale"), resource("crds", "Crd"),
            ]})),
            Some(rest) => store
                .answer(&Request::get(format!("/apis/example.com/v2{}", rest.trim_end_matches("/scale")))),
            None => store.answer(request),
        }
    }
}

pub struct Site {
    world: World,
    outside: Rc<RefCell<Outside>>,
}

impl Deref for Site {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

pub fn config_with(args: Value) -> String {
    config(json!({
        "plugins": {"multiPoint": {"enabled": [{"name": "FloatingIP"}, {"name": "Coscheduling"}]}},
        "pluginConfig": [{"name": "FloatingIP", "args": args}],
    }))
}

impl Site {
    pub fn new() -> Self {
        Self::with(json!({}), 1)
    }

    /// berth has seen nothing yet.
    pub fn with(args: Value, seed: u64) -> Self {
        let mut world =
            World::new(&config_with(json!({"cloudProviderGrpcAddr": "provider:1"}).with(args)), seed);
        let outside = Rc::new(RefCell::new(Outside { version: "v2", ..Outside::default() }));
        let shared = Rc::clone(&outside);
        world.intercept = Box::new(move |request, store| Some(shared.borrow_mut().answer(request, store)));
        world.put(NODES.map(|(name, address)| node(name, address))).put([config_map(&entries())]);
        Self { world, outside }
    }

    pub fn outside(&self) -> RefMut<'_, Outside> {
        self.outside.borrow_mut()
    }

    pub fn fail(&mut self, requests: &'static str, mishap: Mishap) {
        self.outside().mishaps.push((requests, mishap));
    }

    /// Ends all mishaps, and waits out the longest back-off.
    pub fn recover(&mut self) {
        self.outside().mishaps.clear();
        self.wait(45);
    }

    /// Stores the objects, and lets berth react.
    pub fn add(&mut self, objects: impl IntoIterator<Item = Value>) {
        self.put(objects).wait(2);
    }

    pub fn remove(&mut self, object: &Value) {
        self.store.delete(object);
        self.wait(2);
    }

    pub fn pod(&self, name: &str) -> &Value {
        self.store.get(&pod(name)).unwrap_or_else(|| panic!("there is no pod {name}"))
    }

    pub fn node_of(&self, pod: &str) -> Option<&str> {
        self.pod(pod)["spec"]["nodeName"].as_str()
    }

    pub fn message_of(&self, pod: &str) -> &str {
        self.pod(pod)["status"]["conditions"][0]["message"].as_str().unwrap_or_default()
    }

    #[track_caller]
    pub fn assert_refused(&self, pod: &str, text: &str) {
        assert_eq!(self.node_of(pod), None, "{pod} is bound");
        assert!(self.message_of(pod).contains(text), "{pod} was told {:?}", self.message_of(pod));
    }

    pub fn ips_of(&self, pod: &str) -> Vec<String> {
        ips_in(self.pod(pod))
    }

    #[track_caller]
    pub fn ip_of(&self, pod: &str) -> String {
        let ips = self.ips_of(pod);
        assert_eq!(ips.len(), 1, "{pod} has {ips:?}, and was told {:?}", self.message_of(pod));
        ips[0].clone()
    }

    pub fn record(&self, ip: &str) -> Option<&Value> {
        self.store.get(&record(ip, "", 0))
    }

    pub fn key_of(&self, ip: &str) -> Option<&str> {
        self.record(ip)?["spec"]["key"].as_str()
    }

    /// Every record's key, sorted.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self
            .store
            .list("FloatingIP")
            .iter()
            .map(|it| it["spec"]["key"].as_str().unwrap().to_owned())
            .collect();
        keys.sort();
        keys
    }

    /// How many requests so far could have changed a record, a pool or the provider.
    pub fn writes(&self) -> usize {
        let is_ours =
            |request: &Request| request.path.contains("galaxy.k8s.io") || request.grpc_address.is_some();
        self.requests.iter().filter(|request| request.method != Method::GET && is_ours(request)).count()
    }

    /// The notes of the Events with this reason, other than those on pending pods.
    pub fn notes(&self, reason: &str) -> Vec<&str> {
        self.plugin_events.iter().filter(|it| it.reason == reason).map(|it| it.note.as_str()).collect()
    }

    pub fn routes(&self) -> Routes {
        Routes(self.handle())
    }
}
