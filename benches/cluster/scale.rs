//! The core on ten times the nodes, filled with twenty pods for each.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_scheduler::{Registry, Simulation};
use serde_json::Value;

use crate::process::memory_kib;
use crate::workload::{APPS, Scenario, Workload, node};

const TIMES_THE_NODES: usize = 10;
const READINGS: usize = 10;

fn cluster(nodes: usize) -> Result<Simulation> {
    let mut simulation = Simulation::new(&Scenario::default().config().to_string(), &Registry::default(), 1)?;
    (0..nodes).try_for_each(|index| simulation.apply(&node(index).to_string()))?;
    Ok(simulation)
}

/// All wait before the first is tried. Returns the time for each.
fn place(simulation: &mut Simulation, make: fn(usize) -> Value, pods: Range<usize>) -> Result<Duration> {
    pods.clone().try_for_each(|index| simulation.apply(&make(index).to_string()))?;
    let start = Instant::now();
    let decisions = simulation.settle();
    let time = start.elapsed();
    let placed = decisions.iter().filter(|decision| decision.node.is_some()).count();
    ensure!(placed == pods.len(), "{placed} of {} pods were placed", pods.len());
    Ok(time.div_f64(placed as f64))
}

/// The machine's speed drifts, so each reading is set against runs of the usual size just before and after.
pub fn run(workloads: &[Workload], nodes: usize, pods: usize) -> Result<()> {
    let many_nodes = nodes * TIMES_THE_NODES;
    let batch = many_nodes * APPS / READINGS;
    println!(
        "\n{} pods on {many_nodes} nodes, a tenth at a time, against {pods} on {nodes}:\n",
        batch * READINGS
    );
    for (workload, make) in workloads.iter().filter_map(|workload| Some((workload, workload.pod_maker()?))) {
        let usual = || place(&mut cluster(nodes)?, make, 0..pods);
        let (mut large, mut before, mut readings) = (cluster(many_nodes)?, usual()?, Vec::new());
        for reading in 0..READINGS {
            let time = place(&mut large, make, reading * batch..(reading + 1) * batch)?;
            let after = usual()?;
            let ratio = time.div_duration_f64((std::mem::replace(&mut before, after) + after) / 2);
            readings.push(format!("{} µs ({ratio:.1} times)", time.as_micros()));
        }
        println!(
            "{workload}: {}; {} MiB at most so far",
            readings.join(", "),
            memory_kib("self", "VmHWM")? >> 10
        );
    }
    Ok(())
}
