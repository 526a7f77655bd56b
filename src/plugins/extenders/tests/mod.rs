mod binding;
mod filtering;
mod gangs;
mod preempting;
mod settings;

use serde_json::{Value, json};

use crate::IoError;
use crate::testing::{Store, With, World, config_of, node, on, pod, priority};

const URL: &str = "http://extender.example/scheduler";
const GPU: &str = "example.com/gpu";

type Reply = Result<Value, IoError>;

/// A cache-capable extender at `URL`, with these verbs under their usual names.
fn extender(verbs: &[&str]) -> Value {
    let verbs = verbs.iter().map(|verb| (format!("{verb}Verb"), json!(verb)));
    json!({"urlPrefix": format!("{URL}/"), "nodeCacheCapable": true, "weight": 1}).with(verbs.collect())
}

fn configured(extenders: Value) -> String {
    config_of(json!({"profiles": [{"schedulerName": "berth"}], "extenders": extenders}))
}

/// Nodes `n0` and `n1` of 4 CPUs. `answer` is given the path and the body of each call.
fn cluster(extenders: Value, mut answer: impl FnMut(&str, Value, &mut Store) -> Reply + 'static) -> World {
    let mut world = World::new(&configured(extenders), 1);
    world.intercept = Box::new(move |request, store| {
        let body = request.server.as_ref().map(|_| serde_json::from_slice(&request.body()).unwrap())?;
        Some(answer(&request.path, body, store).map(|reply| reply.to_string().into()))
    });
    world.put([node("n0", "4"), node("n1", "4")]);
    world
}

fn replying(extender: Value, reply: Value) -> World {
    cluster(json!([extender]), move |_, _, _| Ok(reply.clone()))
}

/// The bodies sent to this path so far.
fn calls(world: &World, path: &str) -> Vec<Value> {
    let sent = world.requests.iter().filter(|it| it.server.is_some() && it.path == path);
    sent.map(|it| serde_json::from_slice(&it.body()).unwrap()).collect()
}

/// Where a new pod `p` goes, or its message.
fn outcome(world: &mut World, pod: Value) -> Result<String, String> {
    let node = world.put([pod]).settle().node_of("p").map(str::to_owned);
    node.ok_or_else(|| world.message_of("p").to_owned())
}

fn with_gpu(name: &str) -> Value {
    let mut pod = pod(name, "1");
    pod["spec"]["containers"][0]["resources"]["requests"][GPU] = "1".into();
    pod
}

fn managing_gpus() -> Value {
    json!({"managedResources": [{"name": GPU, "ignoredByScheduler": true}]})
}

fn bind_in(store: &mut Store, body: &Value) -> Reply {
    store.patch(&pod(body["PodName"].as_str().unwrap(), "0"), on(body["Node"].as_str().unwrap()));
    Ok(json!({"Error": ""}))
}
