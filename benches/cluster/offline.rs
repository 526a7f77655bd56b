//! berth's core alone: the same nodes and pods, with no API server.

use std::time::Instant;

use anyhow::Result;
use berth_scheduler::{Registry, Simulation};
use serde_json::Value;

use crate::measure::Measurement;
use crate::verify;

const DEFAULT_SETTINGS: &str =
    "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}";

/// Times everything from taking a pod off the queue to having its Binding ready, on one thread.
pub fn run(nodes: &[Value], pods: &[Value]) -> Result<Measurement> {
    let mut simulation = Simulation::new(DEFAULT_SETTINGS, &Registry::default(), 1)?;
    for object in nodes.iter().chain(pods) {
        simulation.apply(&object.to_string())?;
    }
    let start = Instant::now();
    let decisions = simulation.settle();
    let pods_per_second = pods.len() as f64 / start.elapsed().as_secs_f64();

    let placements = decisions.into_iter().filter_map(|decision| Some((decision.name, decision.node?)));
    verify::check(nodes, pods, &placements.collect())?;
    Ok(Measurement { pods_per_second, cost: None })
}
