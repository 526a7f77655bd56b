//! One random cluster on the API server: building it, changing its pods, and removing it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use super::generate::dice::Dice;
use super::generate::{self, NAMESPACES};
use crate::support::control_plane::Api;
use crate::support::objects::{self, With, collection_path, object_path};

const CONCURRENT_REQUESTS: usize = 8;

pub struct Cluster<'a> {
    api: &'a Api,
    dice: &'a Dice,
    pub nodes: Vec<String>,
    /// Everything but the pods.
    fixtures: Vec<Value>,
    /// The bound pods that may still be changed, as the API server first stored them.
    pods: Vec<Value>,
    pods_made: usize,
    /// Each node and host port that a bound pod has had.
    ports_used: BTreeSet<(String, u64)>,
}

/// Creates what all clusters share. With no controller manager, a namespace could not be deleted.
pub async fn prepare(api: &Api) {
    create_all(api, &NAMESPACES.map(objects::namespace)).await;
    create_all(api, &generate::cluster::runtime_classes()).await;
}

impl<'a> Cluster<'a> {
    pub async fn create(api: &'a Api, dice: &'a Dice, node_count: u64) -> Self {
        let mut cluster = Self::without_pods(api, dice, node_count).await;
        let pods = dice.list(node_count..=node_count * 3, || cluster.draw_pod());
        cluster.pods = create_all(api, &pods).await;
        for _ in 0..node_count.min(20) {
            cluster.change_a_pod().await;
        }
        cluster
    }

    pub async fn without_pods(api: &'a Api, dice: &'a Dice, node_count: u64) -> Self {
        for namespace in NAMESPACES {
            let path = object_path(&objects::namespace(namespace));
            api.patch(&path, &generate::cluster::namespace_labels(dice)).await;
        }
        let nodes: Vec<_> = (0..node_count).map(|number| format!("node-{number}")).collect();
        let mut fixtures = generate::cluster::nodes(dice, &nodes);
        fixtures.extend(generate::cluster::selecting_objects(dice));
        create_all(api, &fixtures).await;

        Self { api, dice, nodes, fixtures, pods: Vec::new(), pods_made: 0, ports_used: BTreeSet::new() }
    }

    /// Creates an object that is removed with the cluster.
    pub async fn add_fixture(&mut self, object: Value) {
        self.api.create(&collection_path(&object), &object).await;
        self.fixtures.push(object);
    }

    pub fn draw_pod(&mut self) -> Value {
        self.pods_made += 1;
        // One term can close a whole zone, so their number must not grow with the cluster.
        let anti_affinity_percent = (450 / self.nodes.len() as u64).min(35);
        let name = format!("placed-{}", self.pods_made);
        let node = self.dice.pick(&self.nodes);
        let mut pod = generate::pod::placed(self.dice, &name, &node, anti_affinity_percent);
        // kube-scheduler does not count a port's users. If two pods were forced onto one, it takes the
        // port for free once either has left.
        for list in ["containers", "initContainers"] {
            for container in pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                let port = container["ports"][0]["hostPort"].as_u64();
                if port.is_some_and(|port| !self.ports_used.insert((node.clone(), port))) {
                    container["ports"] = json!([]);
                }
            }
        }
        pod
    }

    /// Adds, relabels, resizes, finishes, terminates or deletes a bound pod.
    pub async fn change_a_pod(&mut self) {
        let (api, dice) = (self.api, self.dice);
        if self.pods.is_empty() || dice.chance(25) {
            let pod = self.draw_pod();
            self.pods.push(api.create(&collection_path(&pod), &pod).await);
            return;
        }
        let index = dice.roll(0..=self.pods.len() as u64 - 1) as usize;
        let pod = &self.pods[index];
        let path = object_path(pod);
        let status = format!("{path}/status");
        match dice.roll(1..=10) {
            1..=2 => {
                api.patch(&path, &generate::pod::relabelling(dice)).await;
            }
            3..=6 => {
                if let Some(patch) = generate::pod::resize_spec(dice, pod) {
                    let body = Some(("application/strategic-merge-patch+json", &patch));
                    let resized = api.send(Method::PATCH, &format!("{path}/resize"), body).await;
                    resized.unwrap_or_else(|error| panic!("resize {pod} with {patch}: {error}"));
                }
                api.patch(&status, &generate::pod::resize_status(dice, pod)).await;
            }
            7..=8 => {
                api.delete(&format!("{path}?gracePeriodSeconds=3600")).await;
            }
            9 => {
                api.patch(&status, &json!({"status": {"phase": dice.pick(&["Succeeded", "Failed"])}})).await;
                self.pods.swap_remove(index);
            }
            _ => {
                api.delete(&format!("{path}?gracePeriodSeconds=0")).await;
                self.pods.swap_remove(index);
            }
        }
    }

    /// Writes the cluster as it is now, as a `List`.
    pub async fn save(&self, file: &Path) {
        let mut items = Vec::new();
        for namespace in NAMESPACES {
            items.push(self.api.get(&object_path(&objects::namespace(namespace))).await);
        }
        items.extend(generate::cluster::runtime_classes());
        items.extend(self.fixtures.iter().cloned());
        let pods = self.api.get("/api/v1/pods").await;
        let typed = |pod: &Value| {
            pod.clone().with(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"managedFields": []}}))
        };
        items.extend(pods["items"].as_array().expect("a list has items").iter().map(typed));
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        fs::write(file, format!("{list:#}")).expect("save the cluster");
    }

    pub async fn remove(self) {
        let pods = NAMESPACES.map(|namespace| format!("/api/v1/namespaces/{namespace}/pods"));
        stream::iter(pods.into_iter().chain(self.fixtures.iter().map(object_path)))
            .for_each_concurrent(CONCURRENT_REQUESTS, async |path| {
                // By default a ReplicationController would wait for the garbage collector.
                self.api.delete(&format!("{path}?gracePeriodSeconds=0&propagationPolicy=Background")).await;
            })
            .await;
    }
}

async fn create_all(api: &Api, objects: &[Value]) -> Vec<Value> {
    let create = async |object| api.create(&collection_path(object), object).await;
    stream::iter(objects).map(create).buffered(CONCURRENT_REQUESTS).collect().await
}
