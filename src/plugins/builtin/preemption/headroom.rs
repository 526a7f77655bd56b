//! What each node would have free without its pods of lower priority. It is kept from one preemptor to the
//! next, so that the nodes which cannot help are ruled out together.

use foldhash::HashMap;

use super::budgets::Budgets;
use super::victims::none_found;
use crate::cache::{BLOCK, NodeSet, Snapshot};
use crate::framework::{Need, Reason};
use crate::model::{NodeId, Pod, Symbol};

const MOST_COLUMNS: usize = 32;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    top_victim_priority: Option<i32>,
    /// With none, the column counts the victims.
    resource: Option<Symbol>,
    spares_protected_pods: bool,
}

#[derive(Default)]
struct Column {
    values: Vec<i64>,
    /// By block, the version of the snapshot that its values are for.
    versions: Vec<Option<u64>>,
    budgets_version: u64,
}

#[derive(Default)]
pub(super) struct Headroom(HashMap<Key, Column>);

impl Headroom {
    /// Given `budgets`, the pods that one of them protects stay.
    fn short(
        &mut self,
        snapshot: &Snapshot,
        pod: &Pod,
        need: Option<&Need>,
        budgets: Option<&Budgets>,
        among: &NodeSet,
    ) -> NodeSet {
        let key = Key {
            top_victim_priority: snapshot.priority_below(pod.priority()),
            resource: need.map(|need| need.resource.clone()),
            spares_protected_pods: budgets.is_some(),
        };
        if self.0.len() >= MOST_COLUMNS && !self.0.contains_key(&key) {
            self.0.clear();
        }
        let Column { values, versions, budgets_version } = self.0.entry(key).or_default();
        if let Some(budgets) = budgets.filter(|it| it.version != *budgets_version) {
            (*versions, *budgets_version) = (Vec::new(), budgets.version);
        }
        values.resize(values.len().max(among.width()), 0);
        versions.resize(values.len() / BLOCK, None);
        let value = |node: NodeId| {
            let is_protected =
                |other: &Pod| budgets.is_some_and(|it| it.protects(other) && !snapshot.is_evicting(other));
            let victims =
                snapshot.pods_on(node).filter(|it| it.priority() < pod.priority() && !is_protected(it));
            let exact = match need {
                Some(Need { resource, .. }) => {
                    snapshot.headroom(node, resource)
                        + victims.map(|it| i128::from(it.spec.takes(resource))).sum::<i128>()
                }
                None => victims.count() as i128,
            };
            exact.clamp(i64::MIN.into(), i64::MAX.into()) as i64
        };
        for block in among.blocks() {
            let version = Some(snapshot.version_of(block));
            if std::mem::replace(&mut versions[block.index], version) != version {
                (block.index * BLOCK..)
                    .zip(block.of_mut(values))
                    .for_each(|(at, place)| *place = value(NodeId::at(at)));
            }
        }
        among.below(values, need.map_or(1, |need| need.amount))
    }

    /// Takes out the nodes where the pod would not fit even with every victim gone. Returns why, with counts.
    pub(super) fn rule_out(
        &mut self,
        snapshot: &Snapshot,
        (pod, needs): (&Pod, &[Need]),
        budgets: Option<&Budgets>,
        nodes: &mut NodeSet,
    ) -> Vec<(Reason, usize)> {
        let mut hopeless = self.short(snapshot, pod, None, budgets, nodes);
        let mut obstacles = vec![(none_found(), hopeless.len())];
        // Room that is kept for other pods can add to a node's shortages, so such a node gets a closer look.
        let mut rest = nodes.clone().without(&hopeless);
        snapshot
            .nominations()
            .by_node()
            .filter_map(|(name, _)| snapshot.node_named(name))
            .for_each(|node| rest.remove(node));
        for need in needs {
            let short = self.short(snapshot, pod, Some(need), budgets, &rest);
            obstacles.push((need.reason.clone(), short.len()));
            hopeless.add_all(&short);
        }
        *nodes = std::mem::take(nodes).without(&hopeless);
        obstacles
    }
}
