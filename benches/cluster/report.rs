//! The results as Markdown.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::measure::{Measurement, Subject};
use crate::workload::Workload;

pub struct Report {
    nodes: usize,
    pods: usize,
    runs: BTreeMap<(Workload, Subject), Measurement>,
}

impl Report {
    pub fn new(nodes: usize, pods: usize) -> Self {
        Self { nodes, pods, runs: BTreeMap::new() }
    }

    pub fn add(&mut self, workload: Workload, subject: Subject, measurement: Measurement) {
        self.runs.insert((workload, subject), measurement);
    }

    fn measurements(&self) -> Table<6> {
        let rows = self.runs.iter().map(|((workload, subject), run)| {
            [
                workload.to_string(),
                subject.to_string(),
                number(Some(run.pods_per_second), 0),
                number(run.cost.map(|cost| cost.cpu_ms_per_pod), 3),
                number(run.cost.map(|cost| cost.events as f64), 0),
                number(run.cost.map(|cost| cost.peak_memory_mib), 1),
            ]
        });
        let header = ["Workload", "Run", "Pods/s", "CPU ms/pod", "Events", "Peak RSS MiB"];
        Table { header, rows: rows.collect() }
    }

    fn ratios(&self) -> Table<5> {
        let workloads: BTreeSet<_> = self.runs.keys().map(|(workload, _)| *workload).collect();
        let rows = workloads.into_iter().map(|workload| {
            let ratio = |above, below, figure: fn(&Measurement) -> Option<f64>| {
                let of = |subject| figure(self.runs.get(&(workload, subject))?);
                of(above).zip(of(below).filter(|below| *below > 0.0)).map(|(above, below)| above / below)
            };
            let rate = |run: &Measurement| Some(run.pods_per_second);
            let cpu = |run: &Measurement| Some(run.cost?.cpu_ms_per_pod);
            let memory = |run: &Measurement| Some(run.cost?.peak_memory_mib);
            [
                workload.to_string(),
                number(ratio(Subject::Berth, Subject::Ceiling, rate), 2),
                number(ratio(Subject::Berth, Subject::KubeScheduler, rate), 1),
                number(ratio(Subject::KubeScheduler, Subject::Berth, cpu), 1),
                number(ratio(Subject::KubeScheduler, Subject::Berth, memory), 1),
            ]
        });
        let header = ["Workload", "Share of ceiling", "Times faster", "Times less CPU", "Times less memory"];
        Table { header, rows: rows.collect() }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        writeln!(f, "{} nodes, {} pods, {cores} cores:\n\n{}", self.nodes, self.pods, self.measurements())?;
        write!(f, "berth against the ceiling and kube-scheduler:\n\n{}", self.ratios())
    }
}

fn number(value: Option<f64>, decimals: usize) -> String {
    value.map_or_else(|| "-".into(), |value| format!("{value:.decimals$}"))
}

/// Padded, so that it also reads well in a terminal.
struct Table<const COLUMNS: usize> {
    header: [&'static str; COLUMNS],
    rows: Vec<[String; COLUMNS]>,
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            self.rows.iter().map(|row| row[column].len()).fold(self.header[column].len(), usize::max)
        });
        let heading = [self.header.map(String::from), widths.map(|width| "-".repeat(width))];
        for row in heading.iter().chain(&self.rows) {
            for (cell, width) in row.iter().zip(widths) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}
