//! The results as Markdown.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::measure::{Measurement, Subject};
use crate::workload::Workload;

type Figure = fn(&Measurement) -> Option<f64>;

const RATE: Figure = |run| Some(run.pods_per_second);
const FIRST_BIND: Figure = |run| Some(run.first_bind?.as_secs_f64());
const MEDIAN_LATENCY: Figure = |run| Some(run.latency?.median_ms);
const TAIL_LATENCY: Figure = |run| Some(run.latency?.p99_ms);
const CPU: Figure = |run| Some(run.cost?.cpu_ms_per_pod);
const EVENTS: Figure = |run| Some(run.cost?.events as f64);
const MEMORY: Figure = |run| Some(run.cost?.peak_memory_mib);

pub struct Report {
    nodes: usize,
    pods: usize,
    /// One measurement a round.
    runs: BTreeMap<(Workload, Subject), Vec<Measurement>>,
}

impl Report {
    pub fn new(nodes: usize, pods: usize) -> Self {
        Self { nodes, pods, runs: BTreeMap::new() }
    }

    pub fn add(&mut self, workload: Workload, subject: Subject, measurement: Measurement) {
        self.runs.entry((workload, subject)).or_default().push(measurement);
    }

    fn figures(&self, workload: Workload, subject: Subject, figure: Figure) -> Vec<f64> {
        self.runs.get(&(workload, subject)).into_iter().flatten().filter_map(figure).collect()
    }

    fn measurements(&self) -> Table<9> {
        let rows = self.runs.keys().map(|&(workload, subject)| {
            let cell = |figure, decimals| number(median(self.figures(workload, subject, figure)), decimals);
            [
                workload.to_string(),
                subject.to_string(),
                cell(RATE, 0),
                cell(CPU, 3),
                cell(EVENTS, 0),
                cell(MEMORY, 1),
                cell(FIRST_BIND, 2),
                cell(MEDIAN_LATENCY, 1),
                cell(TAIL_LATENCY, 1),
            ]
        });
        let header = [
            "Workload",
            "Run",
            "Pods/s",
            "CPU ms/pod",
            "Events",
            "Peak RSS MiB",
            "First bind s",
            "Latency ms",
            "99th ms",
        ];
        Table { header, rows: rows.collect() }
    }

    fn workloads(&self) -> BTreeSet<Workload> {
        self.runs.keys().map(|(workload, _)| *workload).collect()
    }

    pub fn chart(&self) -> String {
        let row = |workload: Workload| {
            let cpu = |subject| median(self.figures(workload, subject, CPU));
            Some((workload.to_string(), [cpu(Subject::KubeScheduler)?, cpu(Subject::Berth)?]))
        };
        crate::chart::draw(&self.workloads().into_iter().filter_map(row).collect::<Vec<_>>())
    }

    fn ratios(&self) -> Table<9> {
        let rows = self.workloads().into_iter().map(|workload| {
            let scoring_all = median(self.figures(workload, Subject::KubeScoringAll, CPU));
            let offline = scoring_all.zip(median(self.figures(workload, Subject::Offline, RATE)));
            let ratio = |above, below, figure| {
                let of = |subject| median(self.figures(workload, subject, figure));
                of(above).zip(of(below).filter(|below| *below > 0.0)).map(|(above, below)| above / below)
            };
            let cpu = |workload| median(self.figures(workload, Subject::Berth, CPU));
            let rates = |subject| self.figures(workload, subject, RATE).into_iter();
            let shares: Vec<f64> = rates(Subject::Berth)
                .zip(rates(Subject::Ceiling))
                .map(|(berth, ceiling)| berth / ceiling)
                .collect();
            [
                workload.to_string(),
                number(median(shares.clone()), 2),
                shares.iter().map(|share| format!("{share:.2}")).collect::<Vec<_>>().join(" "),
                number(ratio(Subject::Berth, Subject::KubeScheduler, RATE), 1),
                number(ratio(Subject::KubeScheduler, Subject::Berth, CPU), 1),
                number(ratio(Subject::KubeScheduler, Subject::Berth, MEMORY), 1),
                number(offline.map(|(milliseconds, per_second)| milliseconds * per_second / 1000.0), 0),
                number(cpu(workload).zip(cpu(Workload::Basic)).map(|(here, basic)| here / basic), 2),
                number(ratio(Subject::Distant, Subject::Berth, RATE), 2),
            ]
        });
        let header = [
            "Workload",
            "Share of ceiling",
            "By round",
            "Times faster",
            "Times less CPU",
            "Times less memory",
            "Times less offline",
            "CPU against basic",
            "Distant against near",
        ];
        Table { header, rows: rows.collect() }
    }
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        writeln!(
            f,
            "{} nodes, {} pods, {cores} cores; medians:\n\n{}",
            self.nodes,
            self.pods,
            self.measurements()
        )?;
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
