//! The plugin with the real core, against an API server in memory. Amounts are whole CPUs.

mod known_answers;
mod naming;
mod properties;
mod refusals;
mod reporting;

use serde_json::{Value, json};

use crate::testing::gangs::{self, CURRENT, VOLCANO, annotations, created, joining, spec};
use crate::testing::{With, World, config, node, on, pod};

fn config_with(gang_args: Value, queue_args: Value) -> String {
    config(json!({
        "plugins": {"multiPoint": {"enabled": [{"name": "Coscheduling"}, {"name": "Queues"}]}},
        "pluginConfig": [{"name": "Coscheduling", "args": gang_args}, {"name": "Queues", "args": queue_args}],
    }))
}

/// One node, `n`.
fn cluster(cpu: u32, objects: impl IntoIterator<Item = Value>) -> World {
    cluster_with(json!({}), cpu, objects)
}

fn cluster_with(args: Value, cpu: u32, objects: impl IntoIterator<Item = Value>) -> World {
    let mut world = World::new(&config_with(json!({"manageVolcanoGroups": true}), args), 1);
    world.put([node("n", &cpu.to_string())]).put(objects);
    world
}

fn queue(name: &str, spec: Value) -> Value {
    json!({"apiVersion": VOLCANO, "kind": "Queue", "metadata": {"name": name}, "spec": spec})
}

fn plain(name: &str) -> Value {
    queue(name, json!({}))
}

fn deserving(name: &str, cpu: u32) -> Value {
    queue(name, json!({"deserved": {"cpu": cpu}}))
}

fn limited(name: &str, cpu: u32) -> Value {
    queue(name, json!({"capability": {"cpu": cpu}}))
}

fn quota(namespace: &str, min: u32, max: u32) -> Value {
    let (metadata, spec) =
        (json!({"name": "quota", "namespace": namespace}), json!({"min": {"cpu": min}, "max": {"cpu": max}}));
    json!({"apiVersion": CURRENT, "kind": "ElasticQuota", "metadata": metadata, "spec": spec})
}

fn within(queue: &str) -> Value {
    annotations(json!({"scheduling.volcano.sh/queue-name": queue}))
}

fn in_namespace(namespace: &str) -> Value {
    json!({"metadata": {"namespace": namespace}})
}

/// Pods named `{prefix}-0` and so on.
fn pods(prefix: &str, count: usize, cpu: u32, extra: Value) -> Vec<Value> {
    (0..count)
        .map(|number| pod(&format!("{prefix}-{number}"), &cpu.to_string()).with(extra.clone()))
        .collect()
}

/// Pods of one CPU, named after their queue.
fn wanting(queue: &str, count: usize) -> Vec<Value> {
    pods(queue, count, 1, within(queue))
}

fn running(queue: &str, count: usize) -> Vec<Value> {
    pods(queue, count, 1, within(queue).with(on("n")))
}

fn volcano_group(name: &str, queue: &str, size: i64) -> Value {
    gangs::group_of(VOLCANO, name, size).with(in_namespace("default")).with(spec(json!({"queue": queue})))
}

/// A PodGroup and all its members, of one CPU each.
fn gang(name: &str, size: usize, extra: Value) -> Vec<Value> {
    let mut all = pods(name, size, 1, joining(CURRENT, name).with(extra));
    all.push(gangs::group(name, size as i64).with(in_namespace("default")));
    all
}

fn started(seconds: u64) -> Value {
    let time = created(seconds)["metadata"]["creationTimestamp"].take();
    on("n").with(created(seconds)).with(json!({"status": {"startTime": time}}))
}

/// How many pods whose names start so are bound.
fn bound(world: &World, prefix: &str) -> usize {
    let is_named = |pod: &Value| pod["metadata"]["name"].as_str().unwrap().starts_with(prefix);
    world.store.list("Pod").iter().filter(|pod| is_named(pod) && pod["spec"]["nodeName"].is_string()).count()
}

/// By name, and once for each time.
fn evicted(world: &World) -> Vec<&str> {
    let deletes = world.requests.iter().filter(|it| it.method == http::Method::DELETE);
    let mut names: Vec<&str> = deletes.filter_map(|it| it.path.rsplit('/').next()).collect();
    names.sort_unstable();
    names
}

/// Runs for a while, and makes each pod that has gone anew, as its controller would.
fn keep_wanting(world: &mut World, pods: &[Value], rounds: usize) {
    for _ in 0..rounds {
        let gone: Vec<Value> = pods.iter().filter(|pod| world.store.get(pod).is_none()).cloned().collect();
        world
            .put(
                gone.into_iter()
                    .map(|pod| pod.with(json!({"spec": {"nodeName": null}, "status": {"startTime": null}}))),
            )
            .wait(60);
    }
}

fn share(world: &mut World, queue: &str) -> f64 {
    world.wait(1).metrics()[&format!(r#"berth_queue_share{{queue="{queue}",resource="cpu"}}"#)] / 1000.0
}
