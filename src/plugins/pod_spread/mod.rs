//! PodSpread: the first share of a ReplicaSet's pods spreads out, and the rest go where the scores say.

mod areas;
mod rate;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;
use std::time::Duration;

use serde::Deserialize;

use crate::cache::NodeSet;
use crate::document::FieldError;
use crate::framework::{
    Candidates, Cycle, Dependence, Filter, Narrow, Plugin, PostBind, PreFilter, Reason, Rejection, Setup,
    Stages,
};
use crate::model::{Change, Changes, Effect, Kind, NamespaceScope, Node, PodQuery, Symbol, Taint};
use areas::Areas;
use rate::Rate;

/// Pods and ReplicaSets come on separate watches, so a pod can be seen just before its owner.
const LONGEST_WAIT_FOR_OWNER: Duration = Duration::from_secs(2);

static CONTROL_PLANE: LazyLock<Taint> = LazyLock::new(|| Taint {
    key: Symbol::new("node-role.kubernetes.io/control-plane"),
    value: Symbol::default(),
    effect: Effect::NoSchedule,
});

#[derive(Default, Deserialize)]
#[serde(default)]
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
        stages.depending_on(|plugin, cycle| Dependence::only_if(plugin.strict && rate_of(cycle).is_some()))
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        change.pods.is_empty() || change.pods().any(|pod| pod.owner == cycle.pod().owner)
    }
}

fn rate_of(cycle: &Cycle) -> Option<Result<Rate, String>> {
    let pod = cycle.pod();
    let of_owner = || {
        Rate::from_annotations(
            &cycle.snapshot().owner_of(pod).filter(|owner| owner.kind == Kind::ReplicaSet)?.annotations,
        )
    };
    Rate::from_annotations(&pod.annotations).or_else(of_owner)
}

fn spreading<'a>(cycle: &Cycle<'a>) -> Option<Spreading<'a>> {
    let (pod, snapshot) = (cycle.pod(), cycle.snapshot());
    let owner = snapshot.owner_of(pod).filter(|owner| owner.kind == Kind::ReplicaSet)?;
    let rate = rate_of(cycle)?.ok()?;
    // A rollout's new ReplicaSet starts small, and this says what it will grow to.
    let desired = owner
        .annotations
        .get_str("deployment.kubernetes.io/desired-replicas")
        .and_then(|text| text.parse().ok());
    let redundancy = rate.of(desired.unwrap_or(owner.replicas.try_into().unwrap_or(0)));
    let siblings = PodQuery {
        selector: owner.selector.clone(),
        scopes: vec![NamespaceScope::only(&pod.namespace)],
        counts_terminating: false,
        owner: pod.owner.as_ref().map(|owner| owner.uid.clone()),
    };
    let by_node = snapshot.tally(pod, &siblings.share());
    let placed = by_node.total();
    (placed < redundancy).then(|| Spreading { areas: Areas::new(snapshot, &by_node), placed, redundancy })
}

fn without_control_plane(cycle: &Cycle, nodes: NodeSet) -> NodeSet {
    if cycle.pod().spec.tolerates(&CONTROL_PLANE) {
        return nodes;
    }
    nodes.without(cycle.snapshot().topology(&CONTROL_PLANE.key).labelled())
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
        let pod = cycle.pod();
        let lacks_owner = pod.owner.as_ref().is_some_and(|owner| owner.kind == Kind::ReplicaSet)
            && cycle.snapshot().owner_of(pod).is_none();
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
            None => cycle.sit_out(),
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
