//! An explanation as text.

use super::{aligned, counted, section, some_of};
use crate::answers::{Explanation, NearMiss, NodeGroup, RankedNode, Rule};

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
        answer.nearest.iter().map(near_miss),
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
