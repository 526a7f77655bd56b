//! PodSpread: the first share of a ReplicaSet's pods spreads out, and the rest go where the scores say.

#[cfg(test)]
mod tests;

use std::sync::LazyLock;
use std::time::Duration;

use serde::Deserialize;

use crate::{
    Candidates, Change, Changes, Cycle, FieldError, Filter, Labels, Narrow, Node, NodeCounts, NodeId,
    NodeSet, Plugin, PostBind, PreFilter, Reason, Rejection, Setup, Snapshot, Stages, Symbol, Topology,
};

/// Pods and ReplicaSets come on separate watches, so a pod can be seen just before its owner.
const LONGEST_WAIT_FOR_OWNER: Duration = Duration::from_secs(2);

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PodSpread {
    /// Whether a pod waits for room in the emptiest area, and does not settle for the next.
    strict: bool,
    /// If it is on only by default, it holds up no pod for the sake of a rate that its owner might have.
    #[serde(skip)]
    is_named: bool,
}

/// What to tell the pod once it is bound, if it could not go to an emptiest area.
type Shortfall = Option<String>;

/// A ReplicaSet that has yet to place the share that must spread.
struct Spreading<'a> {
    areas: Areas<'a>,
    placed: i64,
    redundancy: i64,
}

impl Plugin for PodSpread {
    const NAME: &'static str = "PodSpread";
    type Args = Self;
    type State = Shortfall;

    fn new(args: Self, setup: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self { is_named: setup.is_named, ..args })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        let stages = stages.pre_filter().filter().narrow().post_bind();
        stages.reading_other_pods_if(|plugin, cycle| plugin.strict && rate_of(cycle).is_some())
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        change.pods().next().is_none() || change.pods().any(|pod| pod.has_the_controller_of(cycle.pod()))
    }
}

fn rate_of(cycle: &Cycle) -> Option<Result<Rate, String>> {
    let pod = cycle.pod();
    let of_owner = || Rate::from_annotations(&cycle.snapshot().replica_set_of(pod)??.annotations);
    Rate::from_annotations(&pod.annotations).or_else(of_owner)
}

fn spreading<'a>(cycle: &Cycle<'a>) -> Option<Spreading<'a>> {
    let (pod, snapshot) = (cycle.pod(), cycle.snapshot());
    let owner = snapshot.replica_set_of(pod)??;
    let rate = rate_of(cycle)?.ok()?;
    // A rollout's new ReplicaSet starts small, and this says what it will grow to.
    let desired = owner
        .annotations
        .get_str("deployment.kubernetes.io/desired-replicas")
        .and_then(|text| text.parse().ok());
    let redundancy = rate.of(desired.unwrap_or(owner.replicas.try_into().unwrap_or(0)));
    let by_node = snapshot.siblings(pod, owner);
    let placed = by_node.total();
    (placed < redundancy).then(|| Spreading { areas: Areas::new(snapshot, &by_node), placed, redundancy })
}

fn without_control_plane(cycle: &Cycle, nodes: NodeSet) -> NodeSet {
    if cycle.pod().spec.tolerates_no_schedule(CONTROL_PLANE) {
        return nodes;
    }
    nodes.without(cycle.snapshot().topology(&Symbol::new(CONTROL_PLANE)).labelled())
}

/// The nodes that the pod could use if they had room and were not cordoned.
fn within_reach(cycle: &Cycle) -> NodeSet {
    let (spec, snapshot) = (&cycle.pod().spec, cycle.snapshot());
    let tainted = snapshot.repelling(spec).without(snapshot.cordoned());
    without_control_plane(cycle, snapshot.wanted_by(snapshot.nodes().clone().without(&tainted), spec))
}

fn elsewhere() -> Reason {
    let pod_changes = Changes::POD_PLACED | Changes::POD_REMOVED | Changes::POD_UPDATED;
    Reason::new(
        "node(s) didn't satisfy plugin(s) [PodSpread]",
        pod_changes | Changes::ANY_TO_A_NODE | Changes::WORKLOAD,
    )
}

impl PreFilter for PodSpread {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<Shortfall, Rejection> {
        let lacks_owner = matches!(cycle.snapshot().replica_set_of(cycle.pod()), Some(None));
        let patience = (cycle.first_queued + LONGEST_WAIT_FOR_OWNER).since(cycle.now);
        if lacks_owner && !patience.is_zero() && (self.is_named || rate_of(cycle).is_some()) {
            return Err(Rejection::NotYet(
                Reason::new("the pod's ReplicaSet is not known yet", Changes::WORKLOAD),
                patience,
            ));
        }
        match rate_of(cycle) {
            Some(Err(mistake)) => {
                cycle.warn("InvalidPodSpreadRate", format!("{mistake}; the pod is scheduled without it"))
            }
            Some(Ok(_)) => {}
            None => cycle.skip(),
        }
        Ok(None)
    }
}

impl Filter for PodSpread {
    fn filter(&self, cycle: &Cycle, _: &Shortfall, nodes: &mut Candidates) {
        if self.strict
            && let Some((_, allowed)) =
                spreading(cycle).and_then(|spreading| spreading.areas.emptiest(within_reach(cycle)))
        {
            nodes.keep_only(&allowed, elsewhere());
        }
    }
}

impl Narrow for PodSpread {
    fn narrow(&self, cycle: &Cycle, shortfall: &mut Shortfall, nodes: &mut Candidates) {
        let Some(Spreading { areas, placed, redundancy }) = spreading(cycle) else { return };
        let possible = areas.emptiest(without_control_plane(cycle, nodes.nodes().clone()));
        let ideal = areas.emptiest(within_reach(cycle)).map(|(fewest, _)| fewest);
        if possible.as_ref().is_none_or(|(fewest, _)| ideal.is_some_and(|ideal| ideal < *fewest)) {
            *shortfall = Some(format!(
                "{redundancy} pods should spread by {unit} and {placed} were placed, but no {unit} with the fewest could take this one",
                unit = areas.unit,
            ));
        }
        if let Some((_, allowed)) = possible {
            nodes.keep_only(&allowed, elsewhere());
        }
    }
}

impl PostBind for PodSpread {
    fn post_bind(&self, cycle: &Cycle, shortfall: &Shortfall, _: &Node) {
        shortfall.iter().for_each(|note| cycle.warn("PodSpreadFellShort", note.clone()));
    }
}

static LEVELS: LazyLock<[(&str, Symbol); 2]> = LazyLock::new(|| {
    ["region", "zone"].map(|unit| (unit, Symbol::new(&format!("topology.kubernetes.io/{unit}"))))
});

struct Areas<'a> {
    pub unit: &'static str,
    /// `None` when each node is an area.
    topology: Option<&'a Topology>,
    /// By area.
    counts: Vec<i64>,
}

impl<'a> Areas<'a> {
    fn new(snapshot: &'a Snapshot, placed: &NodeCounts) -> Self {
        let mut levels = LEVELS.iter().map(|(unit, key)| (*unit, snapshot.topology(key)));
        let level = levels.find(|(_, topology)| topology.has_several_domains());
        let nodes = snapshot.nodes();
        let counts = match level {
            Some((_, topology)) => topology.census(placed, nodes),
            None => placed.by_node(nodes),
        };
        Self {
            unit: level.map_or("node", |(unit, _)| unit),
            topology: level.map(|(_, topology)| topology),
            counts,
        }
    }

    fn of(&self, node: NodeId) -> usize {
        self.topology.map_or(node.index(), |topology| topology.domain(node))
    }

    /// The fewest pods in any area with one of `nodes`, and those of `nodes` that are in such an area.
    /// A node without the label is in no area.
    fn emptiest(&self, nodes: NodeSet) -> Option<(i64, NodeSet)> {
        let nodes = match self.topology {
            Some(topology) => nodes.and(topology.labelled()),
            None => nodes,
        };
        let count = |node: NodeId| self.counts[self.of(node)];
        let fewest = nodes.iter().map(count).min()?;
        Some((fewest, nodes.iter().filter(|node| count(*node) == fewest).collect()))
    }
}

/// The newer key comes first and wins.
const KEYS: [&str; 2] = ["waok8s.github.io/podspread-rate", "wao.bitmedia.co.jp/podspread-rate"];

const DIGITS: u32 = 27;
const ONE: u128 = 10u128.pow(DIGITS);

/// From 0 to 1, in units of 10^-27. In floating point, 100 × 0.29 would round down to 28.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Rate(u128);

impl Rate {
    /// `None` if there is no annotation. An error describes one that is invalid.
    fn from_annotations(annotations: &Labels) -> Option<Result<Self, String>> {
        let (key, text) = KEYS.into_iter().find_map(|key| Some((key, annotations.get_str(key)?)))?;
        Some(Self::parse(text).ok_or_else(|| format!("{key} is {text:?}, which is not a number from 0 to 1")))
    }

    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('+').unwrap_or(text);
        let (number, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut place =
            i64::from(exponent.parse::<i32>().ok()?) + i64::try_from(whole.len()).ok()? + i64::from(DIGITS);
        let mut units = None;
        for digit in whole.chars().chain(fraction.chars()) {
            let digit = u128::from(digit.to_digit(10)?);
            place -= 1;
            let worth = if digit == 0 || place < 0 {
                0
            } else {
                digit.checked_mul(10u128.checked_pow(place.try_into().ok()?)?)?
            };
            units = Some(units.unwrap_or(0u128).checked_add(worth)?);
        }
        units.filter(|units| *units <= ONE).map(Self)
    }

    /// Rounded down.
    fn of(self, replicas: u32) -> i64 {
        (self.0 * u128::from(replicas) / ONE) as i64
    }
}

#[cfg(test)]
mod rate_tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_rate_is_exact() {
        for (text, of_a_hundred) in
            [("0.29", 29), (".5", 50), ("1", 100), ("1.", 100), ("+57e-2", 57), ("0", 0), ("1e-99", 0)]
        {
            assert_eq!(Rate::parse(text).map(|rate| rate.of(100)), Some(of_a_hundred), "{text}");
        }
        assert_eq!(Rate::parse("1").unwrap().of(u32::MAX), i64::from(u32::MAX));
        for text in ["", ".", "a", "1.5", "-0.5", " 0.5", "50%", "NaN", "1e99", "0.5e", "1.2.3"] {
            assert_eq!(Rate::parse(text), None, "{text}");
        }
    }

    #[test]
    fn any_millionths_are_read_exactly_wherever_the_point_stands() {
        use rand::{RngExt, SeedableRng};
        let mut rng = rand::rngs::StdRng::seed_from_u64(1);
        for _ in 0..5_000 {
            let (millionths, point) = (rng.random_range(0..1_100_000), rng.random_range(0..=7));
            let digits = format!("{millionths:07}");
            let text = format!("{}.{}e{}", &digits[..point], &digits[point..], 1 - point as i32);
            assert_eq!(
                Rate::parse(&text).map(|rate| rate.of(1_000_000)),
                (millionths <= 1_000_000).then_some(millionths),
                "{text}"
            );
        }
    }
}
