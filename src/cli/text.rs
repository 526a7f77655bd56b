//! Answers as lines for people.

use super::logging::printable;
use crate::answers::{Explanation, NearMiss, NodeGroup, RankedNode, Rule};

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn rough_time(seconds: f64) -> String {
    match seconds {
        3600.0.. => format!("{:.1} h", seconds / 3600.0),
        60.0.. => format!("{:.1} min", seconds / 60.0),
        _ => format!("{seconds:.0} s"),
    }
}

/// The first few, and how many more there are.
pub(super) fn some_of(names: &[impl ToString], most: usize) -> String {
    let shown = names.iter().take(most).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if names.len() > most { format!("{shown} and {} more", names.len() - most) } else { shown }
}

/// Adds the lines under a title, unless there are none.
pub(super) fn section(lines: &mut Vec<String>, title: &str, body: impl IntoIterator<Item = String>) {
    let mut body = body.into_iter().peekable();
    if body.peek().is_some() {
        lines.extend(
            [String::new(), title.to_owned()].into_iter().chain(body.map(|line| format!("  {line}"))),
        );
    }
}

pub(super) fn aligned(rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    const WIDEST: usize = 100;
    let rows: Vec<Vec<String>> =
        rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| Some(row.get(column)?.chars().count().min(WIDEST))).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}

const MOST_DETAILS: usize = 3;
const MOST_RANKED: usize = 5;

pub(in crate::cli) fn explanation(answer: &Explanation) -> Vec<String> {
    let mut lines = vec![format!("{}/{}: {}", answer.namespace, answer.name, answer.summary)];
    let whole = answer.everywhere.iter().map(|Rule { plugin, text }| match plugin {
        Some(plugin) => format!("{plugin}: {text}"),
        None => text.clone(),
    });
    section(&mut lines, "Whatever the node:", whole);
    let stuck = answer.gang.as_ref().and_then(|gang| gang.stuck.as_deref());
    section(
        &mut lines,
        &format!("What would make {} fit:", stuck.unwrap_or("it")),
        answer.advice.iter().cloned().chain(answer.nearest.iter().map(near_miss)),
    );
    let evictions =
        answer.preemption.iter().map(|it| format!("on {}: {}", it.node, some_of(&it.victims, 10)));
    section(&mut lines, "Preemption would make room by evicting:", evictions);
    section(&mut lines, "Scores:", answer.ranking.iter().flat_map(|ranking| scores(&ranking.nodes)));
    section(&mut lines, "Nodes that are ruled out:", answer.groups.iter().flat_map(group));
    section(&mut lines, "Its last attempt:", answer.last_message.iter().map(ToString::to_string));
    section(&mut lines, "Notes:", answer.notes.iter().cloned());
    lines
}

fn near_miss(NearMiss { node, changes }: &NearMiss) -> String {
    let changes: Vec<&str> = changes.iter().filter_map(|change| change["text"].as_str()).collect();
    format!("on {node}: {}", changes.join(", and "))
}

fn joined(rules: &[Rule]) -> String {
    rules.iter().map(|rule| rule.text.as_str()).collect::<Vec<_>>().join("; ")
}

fn group(NodeGroup { causes, nodes, details }: &NodeGroup) -> Vec<String> {
    let details = details
        .iter()
        .take(MOST_DETAILS)
        .map(|detail| format!("  {}: {}", detail.node, joined(&detail.rules)));
    let rest = nodes
        .get(details.len()..)
        .filter(|rest| !rest.is_empty())
        .map(|rest| format!("  {}", some_of(rest, 5)));
    [format!("{}: {}", counted(nodes.len(), "node"), joined(causes))]
        .into_iter()
        .chain(details)
        .chain(rest)
        .collect()
}

fn scores(nodes: &[RankedNode]) -> Vec<String> {
    let Some(first) = nodes.first() else { return Vec::new() };
    let row = |title: &str, cell: &dyn Fn(&RankedNode) -> String| -> Vec<String> {
        [title.to_owned()].into_iter().chain(nodes.iter().take(MOST_RANKED).map(cell)).collect()
    };
    let of_plugins = first.scores.iter().enumerate().map(|(index, it)| {
        row(&it.plugin, &|node| node.scores.get(index).map(|it| it.score.to_string()).unwrap_or_default())
    });
    let (names, totals) =
        (row("", &|node| node.node.to_string()), row("Total", &|node| node.total.to_string()));
    aligned([names].into_iter().chain(of_plugins).chain([totals]))
}
