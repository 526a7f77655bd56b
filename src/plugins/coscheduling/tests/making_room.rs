//! Evicting for a gang, and evicting a gang.

use serde_json::{Value, json};

use super::{NOTHING, reserved, room_for};
use crate::io::IoError;
use crate::model::EventKind;
use crate::testing::gangs::*;
use crate::testing::{Harness, With, labels, node, on, pod, priority};

pub(super) fn filler(name: &str, node: &str) -> Value {
    pod(name, "1").with(on(node))
}

/// Three one-CPU nodes, each holding a pod of priority 0 that is named after it.
pub(super) fn full(args: Value) -> Harness {
    let mut harness = coscheduling(args);
    harness.apply(["a", "b", "c"].into_iter().flat_map(|name| [node(name, "1"), filler(name, name)]));
    harness
}

fn urgent_gang(size: usize) -> Vec<Value> {
    members("g", size)
        .into_iter()
        .map(|member| member.with(priority(9)))
        .chain([group("g", size as i64)])
        .collect()
}

#[test]
fn nobody_is_evicted_unless_the_whole_quorum_then_fits() {
    let mut harness = full(json!({}));
    assert_eq!(harness.apply(urgent_gang(4)).evict(), NOTHING);
    assert_eq!((reserved(&harness), harness.room_kept_for("g0")), (3, None));
    assert_eq!(harness.apply([node("d", "1")]).evict(), ["a", "b", "c"]);
}

#[test]
fn the_room_is_kept_for_the_gang_while_its_victims_leave_one_by_one() {
    let mut harness = full(json!({}));
    let victims = harness.apply(urgent_gang(2)).evict();
    assert_eq!(victims.len(), 2);
    assert!(harness.conditions.iter().all(|write| write.status.nominated_node.is_some()));
    let rival = pod("rival", "1").with(spec(json!({"priority": 9, "preemptionPolicy": "Never"})));
    harness.delete(&pod(&victims[0], "1")).apply([rival]).advance(300);
    assert_eq!((harness.settle(), harness.evict()), (vec![], vec![]));
    assert_eq!(harness.delete(&pod(&victims[1], "1")).settle().len(), 2);
}

#[test]
fn a_resource_gap_allows_preemption_only_if_evictions_could_close_it() {
    for (cpu, victims) in [(2, 2), (3, 2), (4, 0)] {
        let mut harness = full(json!({}));
        harness
            .apply(urgent_gang(2))
            .apply([group("g", 2).with(spec(json!({"minResources": {"cpu": cpu}})))]);
        assert_eq!(harness.evict().len(), victims);
    }
}

#[test]
fn victims_that_break_no_gang_are_preferred_even_at_higher_priority() {
    let mut harness = coscheduling(json!({}));
    harness
        .apply(["a", "b", "c", "d"].map(|name| node(name, "1")))
        .apply([group("t", 2), filler("loner", "d").with(priority(5))]);
    harness
        .apply(["a", "b", "c"].into_iter().zip(members("t", 3)).map(|(node, member)| member.with(on(node))));
    let victims = harness.apply(urgent_gang(2)).evict();
    assert!(
        matches!(&victims[..], [loner, spare] if loner == "loner" && spare.starts_with('t')),
        "{victims:?}"
    );
}

#[test]
fn a_gang_that_is_deleted_gives_up_the_room_made_for_it() {
    let mut harness = full(json!({}));
    for victim in harness.apply(urgent_gang(3)).evict().iter().take(2) {
        harness.delete(&pod(victim, "1"));
    }
    assert_eq!(harness.apply([pod("small", "1")]).settle(), NOTHING);
    assert_eq!(harness.delete(&group("g", 3)).settle().len(), 1);
}

#[test]
fn a_members_eviction_leaves_the_room_of_its_lower_ranking_siblings_alone() {
    let mut harness = room_for(2);
    harness.apply([
        pod("victim", "2").with(on("n")),
        group("g", 2),
        member("g", 0).with(priority(9)),
        member("g", 1).with(priority(5)),
    ]);
    harness.scheduler.decide();
    assert_eq!((harness.room_kept_for("g0"), harness.room_kept_for("g1")), (Some("n"), Some("n")));
}

#[test]
fn a_gang_whose_evictions_are_refused_serves_its_back_off() {
    let mut harness = room_for(2);
    let eviction =
        harness.apply([pod("victim", "2").with(on("n"))]).apply(urgent_gang(2)).run().evictions.remove(0);
    assert_eq!(harness.finish(eviction, Err(IoError::answered(403, "no"))).evict(), NOTHING);
    assert_eq!(harness.advance(1).evict(), ["victim"]);
}

/// A gang of three, with one member on each node.
fn occupied(group: Value, extras: [Value; 3]) -> Harness {
    let mut harness = coscheduling(json!({}));
    for ((name, member), extra) in ["a", "b", "c"].into_iter().zip(members("t", 3)).zip(extras) {
        harness.apply([node(name, "1"), member.with(on(name)).with(extra)]);
    }
    harness.apply([group]);
    harness
}

fn urgent() -> Value {
    pod("urgent", "1").with(priority(9))
}

#[test]
fn a_victim_gang_stays_at_quorum_or_goes_whole_and_is_told_for_whom() {
    for (quorum, victims, news) in [(3, 3, "is evicted whole"), (2, 1, "loses members")] {
        let mut harness = occupied(group("t", quorum), [0; 3].map(priority));
        assert_eq!(harness.apply([urgent()]).evict().len(), victims);
        let told = harness
            .events
            .iter()
            .filter_map(|it| if let EventKind::Other(it) = &it.kind { Some(it) } else { None });
        let told: Vec<_> = told.map(|it| (it.regarding.kind.kind, it.note.clone())).collect();
        assert_eq!(
            told,
            [("PodGroup", format!("PodGroup default/t {news}, to make room for pod default/urgent"))]
        );
    }
    assert_eq!(
        occupied(group("t", 2), [0; 3].map(priority)).apply(urgent_gang(2)).evict(),
        ["t0", "t1", "t2"]
    );
}

#[test]
fn a_gang_costs_all_its_members_so_the_smaller_goes() {
    let mut harness = occupied(group("t", 3), [0; 3].map(priority));
    harness
        .apply([node("d", "2"), group("s", 2)])
        .apply(members("s", 2).into_iter().map(|it| it.with(on("d"))));
    assert_eq!(harness.apply([urgent()]).evict(), ["s0", "s1"]);
}

#[test]
fn a_gang_with_a_member_that_is_not_outranked_keeps_its_quorum() {
    for (quorum, victims) in [(3, 0), (2, 1)] {
        assert_eq!(
            occupied(group("t", quorum), [0, 0, 9].map(priority)).apply([urgent()]).evict().len(),
            victims
        );
    }
}

#[test]
fn a_kube_cluster_survives_a_worker_but_not_its_head() {
    let owner = json!({"apiVersion": "kubecluster.org/v1alpha1", "kind": "KubeCluster", "controller": true});
    let cluster = group("t", 3).with(json!({"metadata": {"ownerReferences": [owner]}}));
    let head =
        labels(json!({"kubeclusetr.org/clusetr-role": "controller", "kubeclusetr.org/replica-index": "0"}));
    for (node, victims) in [("b", &["t1"][..]), ("a", &["t0", "t1", "t2"])] {
        let mut harness = occupied(cluster.clone(), [head.clone(), json!({}), json!({})]);
        let pinned = urgent().with(spec(json!({"nodeSelector": {"kubernetes.io/hostname": node}})));
        assert_eq!(harness.apply([pinned]).evict(), victims);
    }
}
