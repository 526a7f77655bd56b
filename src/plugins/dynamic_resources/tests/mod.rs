//! The plugin with the real core, against an API server in memory.

mod allocating;
mod extended;
mod making_room;
mod messages;
mod properties;
mod selectors;
mod writing;

use serde_json::{Value, json};

use crate::testing::devices::*;
use crate::testing::{With, World, config, node, pod};

/// With the class `gpu`, and a node for each slice that names one.
fn cluster(objects: impl IntoIterator<Item = Value>) -> World {
    cluster_with(&config(json!({})), objects)
}

fn cluster_with(config: &str, objects: impl IntoIterator<Item = Value>) -> World {
    let mut world = World::new(config, 1);
    world.put([device_class("gpu")]);
    for object in objects {
        let host = object["spec"]["nodeName"].as_str().filter(|_| object["kind"] == "ResourceSlice");
        world.put(host.map(|name| node(name, "8"))).put([object]);
    }
    world
}

/// A claim, and a pod of the same name that has it.
fn with_pod(claim: Value) -> [Value; 2] {
    let name = claim["metadata"]["name"].as_str().unwrap().to_owned();
    [claim, pod(&name, "1").with(claiming(&[&name]))]
}

/// The devices that the claim gets, or else what its pod is told.
fn offer(world: &mut World, claim: Value) -> Result<Vec<String>, String> {
    let name = claim["metadata"]["name"].as_str().unwrap().to_owned();
    match world.put(with_pod(claim)).settle().node_of(&name) {
        Some(_) => Ok(devices_of(world.claim(&name))),
        None => Err(world.message_of(&name).to_owned()),
    }
}

fn got(devices: &[&str]) -> Result<Vec<String>, String> {
    Ok(devices.iter().map(|it| it.to_string()).collect())
}

#[track_caller]
fn assert_refused(outcome: Result<Vec<String>, String>, words: &str) {
    assert!(outcome.as_ref().is_err_and(|message| message.contains(words)), "{outcome:?}");
}

fn selecting(name: &str, expression: &str) -> Value {
    request(name, json!({"selectors": selectors(&[expression])}))
}

fn constrained(constraint: Value) -> Value {
    json!({"spec": {"devices": {"constraints": [constraint]}}})
}

fn rooted(roots: &[&str]) -> Vec<Value> {
    roots
        .iter()
        .enumerate()
        .map(|(at, root)| gpu(at).with(json!({"attributes": {"root": {"string": root}}})))
        .collect()
}
