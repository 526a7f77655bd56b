//! Holding room for a gang as it comes free, and telling which room is worth another look.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::dry_run::{Search, total};
use super::{Planner, QueuedPod, Txn};
use crate::cache::{NodeSet, Nomination, Progress};
use crate::framework::{Cost, Diagnosis, DryRun, Need, Shortlist, Victims};
use crate::model::{Change, Changes, Moment, NodeId, PODS, Pod, Symbol};

/// Shortfalls are in millionths of a request.
const WHOLE: u64 = 1_000_000;
/// A hold moves only to a node that is nearer to free by this much. Each move can set off others.
const WORTH_MOVING: u64 = WHOLE / 10;
/// A hold has stalled when it has gained nothing for as long as its gang had to wait for it, or this if longer.
pub(super) const SHORTEST_STALL: Duration = Duration::from_secs(60);

/// Of the nodes where a lone pod would fit if pods left, so many tell whether it is large.
const NODES_SAMPLED: usize = 8;
/// One pod in no gang may have a hold for each so many nodes, or part of that.
const NODES_PER_LONE_HOLD: usize = 128;

/// A sentence for the end of a message, if the hold has an expected start.
pub(super) fn expected_start(hold: &[Nomination]) -> String {
    let start = hold.first().and_then(|it| it.progress.expected_start);
    start.map(|start| format!(" It is expected to start by {}.", start.format(0))).unwrap_or_default()
}

/// The nodes where waiting would not do.
#[derive(Default)]
pub(super) struct Blocked {
    for_good: NodeSet,
    by_old_pods: NodeSet,
    /// When each node would have room, as far as that is known.
    free_by: HashMap<NodeId, Moment>,
}

fn shortfall(free: i128, wanted: i128) -> u64 {
    ((wanted - free.max(0)).max(0) * i128::from(WHOLE) / wanted.max(1)) as u64
}

impl Txn<'_> {
    /// The node that has room soonest or, if that is not known, where the least has yet to come free, and the pods there that the member would wait for.
    pub(super) fn nearest_to_free(
        &mut self,
        queued: &QueuedPod,
        diagnosis: &Diagnosis,
        outlasted: Option<Moment>,
        blocked: &mut Blocked,
    ) -> Option<(NodeId, Victims)> {
        // Placing its siblings can open a node to a pod that spreads.
        if !queued.pod.spec.rules.spread.is_empty() {
            *blocked = Blocked::default();
        }
        let nodes = diagnosis.curable().without(&blocked.for_good);
        let newer = outlasted.and_then(|time| {
            self.nearest(
                queued,
                &nodes.clone().without(&blocked.by_old_pods),
                time,
                &mut blocked.by_old_pods,
                &mut blocked.free_by,
            )
        });
        newer.or_else(|| {
            let (node, mut victims) =
                self.nearest(queued, &nodes, Moment::default(), &mut blocked.for_good, &mut blocked.free_by)?;
            victims.cost.shortfall += if outlasted.is_some() { 2 * WHOLE } else { 0 };
            Some((node, victims))
        })
    }

    /// It counts only on pods that can end, and that began at `since` or later.
    fn nearest(
        &mut self,
        queued: &QueuedPod,
        nodes: &NodeSet,
        since: Moment,
        blocked: &mut NodeSet,
        free_by: &mut HashMap<NodeId, Moment>,
    ) -> Option<(NodeId, Victims)> {
        let snapshot = self.snapshot();
        let (lacks, places) = (snapshot.lacks(&queued.pod), snapshot.column(&PODS));
        let held_before = queued.nominated.as_ref().and_then(|name| snapshot.node_named(name));
        let distance = |node: NodeId| {
            let lack = if places.free_on(node) == 0 { 1.0 } else { lacks.on(node).fold(0.0, f64::max) };
            let shortfall = (lack * WHOLE as f64) as u64;
            shortfall + if Some(node) == held_before { 1 } else { WORTH_MOVING }
        };
        let now = self.now();
        let mut time = |node: NodeId| {
            if snapshot.time_limits == 0 {
                Moment::NEVER
            } else {
                *free_by.entry(node).or_insert_with(|| self.free_by(queued, node, now))
            }
        };
        let mut nearest: BinaryHeap<_> =
            nodes.iter().map(|node| Reverse((time(node), distance(node), node))).collect();

        let mut unused = Shortlist::default();
        let mut search = Search::new(self.nested(), queued, nodes, &mut unused, true);
        while let Some(Reverse((time, shortfall, node))) = nearest.pop()
            && search.may_visit(node, false)
        {
            let will_end = |pod: &&Arc<Pod>| {
                let is_recent = pod.started.or(pod.created).unwrap_or_default() >= since;
                let is_leaving = pod.terminating || search.snapshot().is_evicting(pod);
                !pod.is_fixture
                    && (is_leaving || (!pod.never_ends && (is_recent || pod.ends_by(now) > Some(now))))
                    && (queued.seniority.1.is_none() || search.caches().gang_id_of(pod) != queued.seniority.1)
            };
            let mut pods: Vec<Arc<Pod>> =
                search.snapshot().shared_pods_on(node).filter(will_end).cloned().collect();
            // The pods that are counted on to stay are those that are not already leaving, and end last.
            pods.sort_by_key(|pod| {
                (pod.terminating, Reverse(pod.ends_by(now).unwrap_or(Moment::NEVER)), pod.uid.clone())
            });
            if let Some(awaited) = (!pods.is_empty()).then(|| search.victims_on(node, &pods).ok()).flatten() {
                free_by.remove(&node);
                let pods = awaited.into_iter().map(|position| Arc::clone(&pods[position])).collect();
                return Some((
                    node,
                    Victims {
                        pods,
                        gangs: Vec::new(),
                        cost: Cost { free_by: time, shortfall, ..Cost::default() },
                    },
                ));
            }
            blocked.insert(node);
        }
        None
    }
}

impl Planner {
    /// What the pod lacks of each resource on a node.
    fn missing_on<'a>(
        &self,
        pod: &'a Pod,
        node: NodeId,
        kept: impl Fn(&Symbol) -> i128,
    ) -> Vec<(&'a Symbol, i128)> {
        let needs = pod.spec.requests.iter().chain([(&*PODS, 1)]);
        let missing = needs.map(|(name, amount)| {
            (name, i128::from(amount) + kept(name) - self.snapshot().headroom(node, name))
        });
        missing.filter(|(_, missing)| *missing > 0).collect()
    }

    /// When the pods with time limits will have left enough of the node's resources.
    fn free_by(&self, queued: &QueuedPod, node: NodeId, now: Moment) -> Moment {
        let kept =
            |name: &Symbol| self.rivals_on(queued, node).map(|pod| i128::from(pod.spec.takes(name))).sum();
        let mut missing = self.missing_on(&queued.pod, node, kept);
        let mut ending: Vec<_> =
            self.snapshot().pods_on(node).filter_map(|pod| Some((pod.ends_by(now)?, pod))).collect();
        ending.sort_unstable_by_key(|(end, _)| *end);
        let enough = ending.into_iter().find(|(_, pod)| {
            missing.iter_mut().for_each(|(name, amount)| *amount -= i128::from(pod.spec.takes(name)));
            missing.iter().all(|(_, amount)| *amount <= 0)
        });
        enough.map_or(Moment::NEVER, |(end, _)| end)
    }

    /// For a lone pod: whether smaller pods could keep it waiting for ever, by taking room bit by bit as it comes free.
    pub(super) fn wants_a_hold(&self, queued: &QueuedPod, diagnosis: &Diagnosis) -> bool {
        let (pod, snapshot, policy) =
            (&queued.pod, self.snapshot(), self.profiles[queued.profile].gang_policy());
        let has_a_smaller_pod = |node: NodeId| {
            self.missing_on(pod, node, |_| 0).into_iter().any(|(name, _)| {
                snapshot.pods_on(node).any(|other| {
                    !other.never_ends && (1..pod.spec.takes(name)).contains(&other.spec.takes(name))
                })
            })
        };
        let has_one = queued.nominated.is_some() && !queued.has_preempted;
        policy.is_some_and(|(_, policy)| policy.holds_for_lone_pods)
            && self.is_in_line_for_a_hold(queued, NODES_PER_LONE_HOLD)
            && (has_one
                || snapshot.supplied_requests(pod).iter().any(|(_, count)| *count > 1)
                || diagnosis.curable().iter().take(NODES_SAMPLED).any(has_a_smaller_pod))
    }

    /// For each node of a hold, how much of the room there has yet to come free.
    pub(super) fn shortfalls(&self, hold: &[Nomination]) -> BTreeMap<Symbol, u64> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        hold.iter().for_each(|it| by_node.entry(it.node.clone()).or_default().push(&it.pod));
        let snapshot = self.snapshot();
        let on_node = |(name, pods): (Symbol, Vec<&Arc<Pod>>)| {
            let node = snapshot.node_named(&name);
            let lack = |resource: &Symbol| {
                let wanted = pods.iter().map(|pod| i128::from(pod.spec.takes(resource))).sum();
                shortfall(node.map_or(0, |node| snapshot.headroom(node, resource)), wanted)
            };
            let is_listed = |resource: &&Symbol| {
                !snapshot.is_supplied(resource) || node.is_some_and(|it| snapshot.column(resource).offers(it))
            };
            let resources = pods
                .iter()
                .take(1)
                .flat_map(|pod| pod.spec.requests.iter())
                .map(|(name, _)| name)
                .filter(is_listed);
            let devices = pods.iter().take(1).flat_map(|pod| snapshot.supplied_requests(pod)).filter_map(
                |(resource, amount)| {
                    let (_, free) = Some(snapshot.supplied_amounts(&resource)?.on(node?))
                        .filter(|(total, _)| *total > 0)?;
                    Some(shortfall(free.into(), i128::from(amount) * pods.len() as i128))
                },
            );
            (name, resources.chain([&*PODS]).map(lack).chain(devices).max().unwrap_or(0))
        };
        by_node.into_iter().map(on_node).collect()
    }

    /// How a hold has fared since it was last planned.
    pub(super) fn progress(&self, hold: &[Nomination]) -> Progress {
        let (shortfall, now) = (self.shortfalls(hold).values().sum(), self.now());
        match hold.first().map(|it| it.progress) {
            Some(before) if shortfall >= before.shortfall => before,
            before => Progress { shortfall, gained_at: now, ..before.unwrap_or_default() },
        }
    }

    /// Whether a waiting gang could do better after this change.
    pub(crate) fn is_worth_a_look(&self, hint: &RoomHint, change: &Change) -> bool {
        let frees_only_room =
            (Changes::POD_REMOVED | Changes::POD_SHRUNK | Changes::POD_UPDATED).contains(change.kinds);
        let Some((node, _)) = change.node.as_ref().filter(|_| frees_only_room) else { return true };
        // Room that was kept for another, or a pod that no hold could count on, is out of the way.
        if hint.wants_a_hold && change.pods().any(|pod| pod.never_ends || pod.node_name.is_none()) {
            return true;
        }
        let snapshot = self.snapshot();
        hint.kinds.iter().any(|(member, needs)| {
            let priority = member.pod.priority();
            let lack = |need: &Need| {
                let victims = snapshot.shared_pods_on(*node).filter(|pod| pod.priority() < priority);
                let evictable = if snapshot.has_pods_below(priority) { total(victims, need) } else { 0 };
                let free =
                    snapshot.headroom(*node, &need.resource) - total(self.rivals_on(member, *node), need);
                shortfall(free + evictable, need.amount.into())
            };
            let lack = needs.iter().map(lack).max().unwrap_or(0);
            lack == 0 || lack + WORTH_MOVING < hint.farthest
        })
    }
}

/// For a gang that lacks nothing but resources on nodes.
pub(crate) struct RoomHint {
    /// One member of each kind, with its needs.
    pub(super) kinds: Vec<(QueuedPod, Vec<Need>)>,
    /// The largest shortfall among the nodes that it holds.
    pub(super) farthest: u64,
    pub(super) wants_a_hold: bool,
}
