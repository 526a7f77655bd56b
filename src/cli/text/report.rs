//! A simulation's report as text.

use std::collections::BTreeMap;

use super::{aligned, counted, section, some_of};
use crate::answers::ResourceUsage;
use crate::model::format_roughly;
use crate::simulate::Report;

pub(in crate::cli) fn report(Report { pods, victims, utilization, .. }: &Report) -> Vec<String> {
    let (mut lines, mut placed, mut unplaced) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<String>>::new());
    for pod in pods {
        let name = format!("{}/{}", pod.namespace, pod.name);
        match &pod.node {
            Some(node) => placed.push(vec![name, node.to_string()]),
            None => unplaced.entry(&pod.message).or_default().push(name),
        }
    }
    let verdict = format!("{} of {} fit.", placed.len(), counted(pods.len(), "pending pod"));
    section(&mut lines, "Placed:", aligned(placed));
    let evicted = victims.iter().map(|it| {
        vec![
            format!("{}/{}", it.namespace, it.name),
            format!("from {}", it.node),
            format!("for {}", it.preempted_by),
        ]
    });
    section(&mut lines, "Evicted:", aligned(evicted));
    section(
        &mut lines,
        "Not placed:",
        unplaced.iter().flat_map(|(message, names)| [some_of(names, 5), format!("  {message}")]),
    );
    let title = format!("Requested, on {}:", counted(utilization.nodes.len(), "node"));
    section(&mut lines, &title, aligned(utilization.resources.iter().filter_map(usage)));
    lines.extend([String::new(), verdict]);
    lines.split_off(1)
}

fn usage(ResourceUsage { resource, allocatable, requested }: &ResourceUsage) -> Option<Vec<String>> {
    let [used, all] =
        [requested, allocatable].map(|amounts| amounts.iter().copied().map(i128::from).sum::<i128>());
    let share = format!("{}%", (used * 100).checked_div(all)?);
    Some(vec![
        resource.to_string(),
        format!("{} of {}", format_roughly(resource, used), format_roughly(resource, all)),
        share,
    ])
}
