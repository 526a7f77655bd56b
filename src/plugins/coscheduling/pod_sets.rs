//! Sorting a gang's members into the sets that its topology rules are about, each in rank order.

use std::collections::BTreeMap;

use super::declared::pod_set_of;
use super::flavour::role_of;
use super::group::Group;
use super::rules::{Closeness, PodSetRule, SubgroupPolicy};
use crate::{NodeId, Pod, PodSet, Snapshot, Symbol, TopologyRule};

const RANK_LABELS: [&str; 5] = [
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "volcano.sh/task-index",
    "apps.kubernetes.io/pod-index",
];

#[derive(Clone, Copy)]
enum Seat {
    /// Its position among the waiting members.
    Waiting(usize),
    Placed(NodeId),
}

type Member<'a> = (&'a Pod, Seat);
type Resolve<'a> = &'a dyn Fn(&Closeness) -> Result<TopologyRule, String>;

/// A name's stem, and the number that ends it.
fn split_number(name: &str) -> (&str, Option<u64>) {
    let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
    (stem, name[stem.len()..].parse().ok())
}

/// Each Job of a JobSet counts from 0, so the owner comes before the index.
fn rank(pod: &Pod) -> impl Ord {
    let chosen = pod.annotations.get_str("kueue.x-k8s.io/pod-group-pod-index-label");
    let index = chosen.into_iter().chain(RANK_LABELS).find_map(|key| pod.label(key)?.parse().ok());
    let replica_type = pod.label("training.kubeflow.org/replica-type").or(pod.label("kueue.x-k8s.io/podset"));
    let owner = pod.first_owner.as_ref().map(|owner| split_number(&owner.name));
    (role_of(pod).to_string(), replica_type, owner, index.or(split_number(pod.name()).1), pod.name())
}

fn set_of(
    name: String,
    members: &[Member],
    closeness: Option<&Closeness>,
    resolve: Resolve,
) -> Result<PodSet, String> {
    let mut set = PodSet { name, rule: closeness.map(resolve).transpose()?, ..PodSet::default() };
    for (_, seat) in members {
        match *seat {
            Seat::Waiting(position) => set.members.push(position),
            Seat::Placed(node) => set.placed.push(node),
        }
    }
    Ok(set)
}

impl SubgroupPolicy {
    fn values_of<'a>(&self, pod: &'a Pod) -> Option<Vec<&'a str>> {
        let values = self.keys.iter().map(|key| pod.labels.get(key).map(Symbol::as_str));
        (!self.keys.is_empty() && self.selector.matches(&pod.labels)).then(|| values.collect())?
    }

    /// Takes its members out of `rest`.
    fn pod_set(&self, rest: &mut Vec<Member>, resolve: Resolve) -> Result<PodSet, String> {
        let mut by_values = BTreeMap::<Vec<_>, (String, Vec<_>)>::new();
        rest.retain(|member| {
            let Some(values) = self.values_of(member.0) else { return true };
            let name = || (format!("subgroup {}-{}", self.name, values.join("-")), Vec::new());
            let order = values.iter().map(|it| (split_number(it), *it)).collect();
            by_values.entry(order).or_insert_with(name).1.push(*member);
            false
        });
        let mut parts = Vec::new();
        for (name, members) in by_values.into_values() {
            let set = set_of(name, &members, self.closeness.as_ref(), resolve)?;
            parts.push(PodSet { min_members: self.size.saturating_sub(set.placed.len()), ..set });
        }
        let (name, least) = (format!("subGroupPolicy {}", self.name), self.min_subgroups);
        let complete = parts.iter().filter(|it| it.members.len() >= it.min_members).count();
        if complete < least {
            return Err(format!(
                "needs {least} subgroups of {} in its {name}, and has {complete}",
                self.size
            ));
        }
        let is_met = parts.iter().filter(|it| it.min_members == 0).count() >= least;
        Ok(PodSet { name, parts, min_parts: if is_met { 0 } else { least }, ..PodSet::default() })
    }
}

impl PodSetRule {
    fn pod_set(&self, name: String, members: &[Member], resolve: Resolve) -> Result<PodSet, String> {
        let Some((size, closeness)) = &self.slices else {
            return set_of(name, members, self.closeness.as_ref(), resolve);
        };
        let mut whole = set_of(name, &[], self.closeness.as_ref(), resolve)?;
        for (number, members) in members.chunks(*size).enumerate() {
            let slice = set_of(format!("slice {number}"), members, Some(closeness), resolve)?;
            whole.parts.push(PodSet { min_members: slice.members.len(), ..slice });
        }
        Ok(whole)
    }
}

pub(super) fn pod_set(
    group: &Group,
    waiting: &[&Pod],
    snapshot: &Snapshot,
    resolve: Resolve,
) -> Result<PodSet, String> {
    let rules = group.rules().ok_or("is malformed")?;
    // One that is being evicted still ties the gang to its domain, since the eviction may fail.
    let staying =
        group.members.values().map(|it| &*it.pod).filter(|pod| !pod.terminating && !pod.is_finished());
    let placed = staying.filter_map(|pod| Some((pod, Seat::Placed(snapshot.node_of(&pod.uid)?))));
    let mut rest: Vec<Member> = waiting.iter().copied().zip((0..).map(Seat::Waiting)).chain(placed).collect();
    rest.sort_by_cached_key(|(pod, _)| rank(pod));

    let mut parts = Vec::new();
    for policy in &rules.subgroups {
        parts.push(policy.pod_set(&mut rest, resolve)?);
    }
    let mut by_set = BTreeMap::<_, Vec<_>>::new();
    if !rules.pod_sets.is_empty() {
        rest.retain(|member| {
            pod_set_of(member.0).map(|name| by_set.entry(name).or_default().push(*member)).is_none()
        });
    }
    for (name, members) in &by_set {
        let name_if_needed =
            if by_set.len() > 1 { format!("pod set {:?}", name.as_str()) } else { String::new() };
        parts.extend(
            rules.pod_sets.get(name).map(|it| it.pod_set(name_if_needed, members, resolve)).transpose()?,
        );
    }
    // The largest choose first, while whole domains are left.
    if by_set.len() > 1 {
        parts.sort_by_key(|set| {
            std::cmp::Reverse(set.members.len() + set.parts.iter().map(|it| it.members.len()).sum::<usize>())
        });
    }
    if rest.is_empty()
        && by_set.len() == 1
        && let Some(only) = parts.pop()
    {
        return Ok(only);
    }
    Ok(PodSet { parts, ..set_of(String::new(), &rest, rules.closeness.as_ref(), resolve)? })
}
