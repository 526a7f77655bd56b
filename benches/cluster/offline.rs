//! berth's core alone: the same nodes and pods, with no API server.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;
use berth_scheduler::{Registry, Simulation};

use crate::measure::Measurement;
use crate::verify;
use crate::workload::Scenario;

/// Times everything from taking a pod off the queue to having its Binding ready, on one thread.
pub fn run(scenario: &Scenario) -> Result<Measurement> {
    let Scenario { nodes, fixtures, occupants, pods, .. } = scenario;
    let mut simulation = Simulation::new(&scenario.config().to_string(), &Registry::default(), 1)?;
    // Each pod states its priority.
    let fixtures = fixtures.iter().filter(|fixture| fixture["kind"] != "PriorityClass");
    for object in nodes.iter().chain(fixtures).chain(occupants).chain(pods) {
        simulation.apply(&scenario.in_full(object))?;
    }
    let start = Instant::now();
    let decisions = simulation.settle();
    let pods_per_second = pods.len() as f64 / start.elapsed().as_secs_f64();

    let at_start = scenario.placements_at_start().map(|(pod, node)| (pod, Some(node)));
    let at_end: HashMap<_, _> =
        at_start.chain(decisions.into_iter().map(|decision| (decision.name, decision.node))).collect();
    verify::check(scenario, &at_end.into_iter().filter_map(|(pod, node)| Some((pod, node?))).collect())?;
    Ok(Measurement { pods_per_second, ..Measurement::default() })
}
