//! The plugin in a `World`. A test named `case_N` is that known-answer case. Sizes are in Gi.

mod accounting;
mod placing;
mod properties;
mod refusals;

use serde_json::{Value, json};

use crate::testing::volumes::*;
use crate::testing::{HOSTNAME, With, World, config, node, pod};

fn empty_world(args: Value, seed: u64) -> World {
    let only = json!([{"name": "Open-Local"}]);
    let plugins =
        json!({"multiPoint": {"enabled": only}, "score": {"disabled": [{"name": "*"}], "enabled": only}});
    let profile = json!({"plugins": plugins, "pluginConfig": [{"name": "Open-Local", "args": args}]});
    let mut world = World::new(&config(profile), seed);
    world.put(local_classes());
    world
}

/// `nodes` is some of the letters a to e. d has no pools, and e has no NodeLocalStorage.
fn world_with(args: Value, nodes: &str) -> World {
    let mut world = empty_world(args, 1);
    for name in nodes.chars().map(String::from) {
        world.put([node(&name, "8")]).put(match name.as_str() {
            "a" => Some(local_storage("a", &[("ssd", 100), ("hdd", 500)], &[])),
            "b" => Some(local_storage("b", &[("ssd", 200), ("hdd", 750)], &[])),
            "c" => Some(local_storage("c", &[("ssd", 300)], &[("/dev/sdc", "hdd", 150)])),
            "d" => Some(local_storage("d", &[], &[])),
            _ => None,
        });
    }
    world
}

fn world(nodes: &str) -> World {
    world_with(json!({}), nodes)
}

fn user(name: &str, volumes: impl IntoIterator<Item = Value>) -> Value {
    pod(name, "1").with(mounting(volumes))
}

/// A volume of the driver's on a node. It has no pool unless `attributes` names one.
fn local_volume(name: &str, node: &str, size: i64, attributes: Value) -> Value {
    let attributes = json!({"volumeType": "LVM"}).with(attributes);
    volume(name, "lvm", size)
        .with(only_where(HOSTNAME, &[node]))
        .with(json!({"spec": {"csi": {"driver": DRIVER, "volumeAttributes": attributes}}}))
}

fn used(world: &mut World, node: &str, group: &str) -> i64 {
    let series = format!(r#"local_volume_group_used{{nodename="{node}",vgname="{group}"}}"#);
    world.settle().metrics()[&series] as i64 / GI
}

fn entries<'a>(world: &'a World, pod: &str) -> Option<&'a str> {
    world.pod(pod)["metadata"]["annotations"][ON_POD].as_str()
}

fn pool(world: &World, name: &str) -> String {
    pool_of(world.store.volume_of(&claim(name, "", 0)).unwrap()).unwrap()
}
