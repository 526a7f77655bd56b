//! Counts what kube-scheduler's answers exercised, so that agreement cannot come from dull input.

use std::collections::BTreeMap;
use std::fmt;

use super::answer::Answer;
use super::generate::profile::{FIT, SCORERS, STRATEGIES};

const REASONS: [&str; 18] = [
    "node(s) were unschedulable",
    "node(s) had untolerated taint(s)",
    "node(s) didn't match Pod's node affinity/selector",
    "node(s) didn't match scheduler-enforced node affinity",
    "node(s) didn't satisfy plugin(s) [NodeAffinity]",
    "pod affinity terms conflict",
    "node(s) didn't have free ports for the requested pod ports",
    "Too many pods",
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient ephemeral-storage",
    "Insufficient hugepages-2Mi",
    "Insufficient example.com/gpu",
    "node(s) didn't match pod topology spread constraints",
    "node(s) didn't match pod topology spread constraints (missing required label)",
    "node(s) didn't match pod affinity rules",
    "node(s) didn't match pod anti-affinity rules",
    "node(s) didn't satisfy existing pods anti-affinity rules",
];
const GATED: &str = "pods: gated at first";
const REFUSED: &str = "pods: refused";
const ONE_NODE: &str = "pods: one feasible node";
const SCORED: &str = "pods: scored";

pub struct Coverage(BTreeMap<String, u64>);

impl Coverage {
    pub fn new() -> Self {
        let outcomes = [GATED, REFUSED, ONE_NODE, SCORED].map(String::from);
        let scorers =
            STRATEGIES.iter().flat_map(|strategy| SCORERS.map(|plugin| scorer_row(plugin, strategy)));
        Self(outcomes.into_iter().chain(REASONS.map(reason_row)).chain(scorers).map(|row| (row, 0)).collect())
    }

    pub fn record(&mut self, answer: &Answer, gated: bool, strategy: &str) {
        if gated {
            self.count(GATED);
        }
        match answer {
            Answer::Refused { sentence, .. } => {
                self.count(REFUSED);
                let items = sentence.split_once(": ").map_or("", |(_, items)| items);
                for item in items.trim_end_matches('.').split(", ") {
                    self.count(reason_row(
                        item.trim_start_matches(|c: char| c.is_ascii_digit()).trim_start(),
                    ));
                }
            }
            Answer::Placed { scores, .. } => {
                self.count(if scores.is_empty() { ONE_NODE } else { SCORED });
                for plugin in SCORERS {
                    let given = || scores.values().map(|score| score.of(plugin));
                    if given().min() != given().max() {
                        self.count(scorer_row(plugin, strategy));
                    }
                }
            }
            Answer::WroteToGatedPod => {}
        }
    }

    pub fn never_seen(&self) -> Vec<&str> {
        self.0.iter().filter(|(_, count)| **count == 0).map(|(row, _)| row.as_str()).collect()
    }

    fn count(&mut self, row: impl Into<String>) {
        *self.0.entry(row.into()).or_default() += 1;
    }
}

fn reason_row(reason: &str) -> String {
    format!("reason: {reason}")
}

fn scorer_row(plugin: &str, strategy: &str) -> String {
    if plugin == FIT {
        format!("told nodes apart: {plugin} {strategy}")
    } else {
        format!("told nodes apart: {plugin}")
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(row, count)| writeln!(f, "{count:>7}  {row}"))
    }
}
