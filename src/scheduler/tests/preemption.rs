use serde_json::{Value, json};

use super::NOTHING;
use crate::framework::Registry;
use crate::io::IoError;
use crate::model::{CustomEvent, WatchEvent};
use crate::testing::puppet::Puppet;
use crate::testing::random::Random;
use crate::testing::{HOSTNAME, Harness, With, config, labels, node, on, pod, priority, terminating};

fn running(name: &str, node: &str, cpu: &str, rank: i32) -> Value {
    pod(name, cpu)
        .with(on(node))
        .with(priority(rank))
        .with(labels(json!({"app": name.trim_end_matches(char::is_numeric)})))
}

fn urgent(name: &str, cpu: &str) -> Value {
    pod(name, cpu).with(priority(100))
}

fn budget(app: &str, allowed: i32) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"disruptionsAllowed": allowed},
    })
}

/// `low` is being evicted from the one node, for `p`.
fn making_room() -> Harness {
    let mut harness = Harness::new();
    assert_eq!(
        harness.apply([node("n", "2"), running("low", "n", "2", 0), urgent("p", "2")]).evict(),
        ["low"]
    );
    harness
}

#[test]
fn only_as_many_as_needed_go_and_the_least_important_first() {
    let mut harness = Harness::new();
    harness.apply([
        node("n", "4"),
        running("a", "n", "1", 3),
        running("b", "n", "1", 1),
        running("c", "n", "1", 2),
    ]);
    assert_eq!(harness.apply([running("equal", "n", "1", 100), urgent("p", "2")]).evict(), ["b", "c"]);
    assert_eq!(harness.conditions[0].status.nominated_node.as_ref().unwrap().as_str(), "n");
    assert_eq!(harness.messages()["p"], "0/1 nodes are available: 1 Insufficient cpu.");
}

#[test]
fn the_freed_room_is_kept_from_equal_priority_but_not_from_higher() {
    let mut harness = making_room();
    harness.delete(&pod("low", "2")).apply([urgent("equal", "1")]);
    assert_eq!(harness.settle(), ["p@n"]);

    let mut harness = making_room();
    harness.delete(&pod("low", "2")).apply([pod("higher", "2").with(priority(101))]);
    assert_eq!(harness.settle(), ["higher@n"]);
    assert_eq!(harness.room_kept_for("p"), None);
}

#[test]
fn a_pod_evicts_no_more_while_its_victims_are_leaving() {
    let mut harness = making_room();
    harness.apply([
        running("low", "n", "2", 0).with(terminating()),
        node("m", "2"),
        running("other", "m", "2", 0),
    ]);
    assert_eq!(harness.advance(300).evict(), NOTHING);
    assert!(
        harness.messages()["p"]
            .ends_with("preemption: not eligible due to a terminating pod on the nominated node.")
    );
    assert_eq!(harness.delete(&node("n", "2")).evict(), ["other"]);
}

#[test]
fn a_nomination_survives_a_restart_and_ends_with_its_pod() {
    let mut harness = Harness::new();
    let nominated = urgent("p", "2").with(json!({"status": {"nominatedNodeName": "n"}}));
    let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
    let victim =
        running("low", "n", "1", 0).with(terminating()).with(json!({"status": {"conditions": [condition]}}));
    harness.apply([pod("small", "1"), nominated.clone(), victim, node("n", "2")]);
    assert_eq!((harness.settle(), harness.evict()), (vec![], vec![]));
    assert_eq!(harness.delete(&nominated).settle(), ["small@n"]);
}

#[test]
fn a_pod_that_may_not_preempt_says_so() {
    let mut harness = Harness::new();
    let meek = urgent("p", "2").with(json!({"spec": {"preemptionPolicy": "Never"}}));
    assert_eq!(harness.apply([node("n", "2"), running("low", "n", "2", 0), meek]).evict(), NOTHING);
    assert!(harness.messages()["p"].ends_with(" preemption: not eligible due to preemptionPolicy=Never."));
}

#[test]
fn a_budget_is_spent_once_even_though_its_status_lags() {
    let mut harness = Harness::new();
    harness.apply([budget("db", 1), node("a", "1"), node("b", "1"), node("c", "1")]);
    harness.apply([running("db1", "a", "1", 0), running("db2", "b", "1", 1), running("web", "c", "1", 50)]);
    assert_eq!(harness.apply([urgent("p", "1"), urgent("q", "1")]).evict(), ["db1", "web"]);

    // Once the status has caught up and allows another, the debit is gone.
    harness.delete(&pod("db1", "1")).apply([budget("db", 1), node("d", "1"), running("web2", "d", "1", 50)]);
    assert_eq!(harness.apply([urgent("r", "1")]).evict(), ["db2"]);
}

#[test]
fn nobody_is_evicted_while_budgets_cannot_be_read() {
    let mut harness = Harness::new();
    let budgets = *harness.custom_kinds.iter().find(|kind| kind.kind == "PodDisruptionBudget").unwrap();
    harness.watch(WatchEvent::Custom(budgets, CustomEvent::Unavailable("forbidden".into())));
    assert_eq!(
        harness.apply([node("n", "2"), running("low", "n", "2", 0), urgent("p", "2")]).evict(),
        NOTHING
    );
    assert!(harness.messages()["p"].ends_with("not tried without PodDisruptionBudgets: forbidden."));
    harness.watch(WatchEvent::Custom(budgets, CustomEvent::ListEnded));
    assert_eq!(harness.evict(), ["low"]);
}

#[test]
fn a_failed_eviction_is_reported_and_tried_again_after_the_back_off() {
    let mut harness = Harness::new();
    let eviction = harness
        .apply([node("n", "2"), running("low", "n", "2", 0), urgent("p", "2")])
        .run()
        .evictions
        .remove(0);
    assert_eq!(harness.finish(eviction, Err(IoError::answered(403, "forbidden"))).evict(), NOTHING);
    assert_eq!(harness.messages()["p"], "cannot evict default/low from node n: forbidden");
    assert_eq!(harness.advance(1).evict(), ["low"]);
}

#[test]
fn a_victim_whose_bind_and_eviction_both_fail_is_not_taken_to_be_leaving() {
    let mut harness = Harness::new();
    harness.apply([node("n", "2"), pod("low", "2")]).run();
    let eviction = harness.apply([urgent("p", "2")]).run().evictions.remove(0);
    harness
        .answer_bind(Err(IoError::answered(429, "busy")))
        .finish(eviction, Err(IoError::answered(429, "busy")));
    assert_eq!(harness.delete(&pod("p", "2")).advance(1).settle(), ["low@n"]);
    assert_eq!(harness.apply([urgent("q", "2")]).evict(), ["low"]);
}

#[test]
fn room_that_is_not_enough_by_itself_still_wakes_a_pod_that_can_preempt() {
    let mut harness = Harness::new();
    let equal = running("equal", "n", "1", 100);
    assert_eq!(
        harness.apply([node("n", "2"), equal.clone(), running("low", "n", "1", 0), urgent("p", "2")]).evict(),
        NOTHING
    );
    assert_eq!(harness.delete(&equal).evict(), ["low"]);
}

#[test]
fn a_pod_never_counts_on_a_partner_that_is_only_nominated() {
    let mut harness = making_room();
    let term = json!({"labelSelector": {"matchLabels": {"app": "p"}}, "topologyKey": HOSTNAME});
    let clingy = json!({"spec": {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}});
    harness.apply([urgent("p", "2").with(labels(json!({"app": "p"}))), pod("q", "0").with(clingy)]);
    assert_eq!(harness.settle(), NOTHING);
}

#[test]
fn a_victim_that_is_only_reserved_is_turned_back_and_not_deleted() {
    let config = config(json!({"plugins": {"multiPoint": {"enabled": [{"name": "Puppet"}]}}}));
    let mut harness = Harness::with(&config, &Registry::default().with::<Puppet>());
    harness.apply([node("n", "2"), pod("waiter", "2").with(labels(json!({"permit": "wait"})))]).run();
    assert_eq!(harness.apply([urgent("p", "2")]).settle(), ["p@n"]);
    assert_eq!((harness.evict(), harness.messages()["waiter"]), (vec![], "preempted by default/p"));
}

/// A plugin that may depend on anything rules out the sums, and so forces every filter to run.
#[test]
fn dry_runs_by_sums_and_by_filters_agree() {
    let with_puppet = config(json!({"plugins": {"filter": {"enabled": [{"name": "Puppet"}]}}}));
    let mut evicted = 0;
    for seed in 0..150 {
        let mut random = Random::new(seed, 5);
        let mut objects: Vec<Value> = (0..8).map(|_| random.node()).collect();
        for number in 0..22 {
            let pod = random.pod(&format!("p{number}")).with(priority(random.below(4) as i32));
            let mut pod = if number < 14 { pod.with(on(&random.node_name())) } else { pod };
            if seed % 3 != 0 {
                pod["spec"]
                    .as_object_mut()
                    .unwrap()
                    .retain(|field, _| !["affinity", "topologySpreadConstraints"].contains(&field.as_str()));
            }
            objects.push(pod);
        }
        let outcome = |config: &str| {
            let mut harness = Harness::with(config, &Registry::default().with::<Puppet>());
            let bound = harness.apply(objects.clone()).settle();
            (harness.evict(), bound, format!("{:#?}", harness.messages()))
        };
        let by_sums = outcome(&config(json!({})));
        assert_eq!(by_sums, outcome(&with_puppet), "seed {seed}");
        evicted += by_sums.0.len();
    }
    assert!(evicted > 150, "too dull: {evicted}");
}

#[test]
fn a_budget_with_an_empty_selector_covers_its_whole_namespace_and_one_with_none_covers_nothing() {
    for (selector, victim) in [(json!({}), "spare"), (Value::Null, "keeper")] {
        let in_the_vault = json!({"metadata": {"namespace": "vault"}});
        let mut all = budget("all", 0).with(in_the_vault.clone());
        all["spec"]["selector"] = selector;
        let keeper = pod("keeper", "2").with(on("one")).with(in_the_vault);
        let mut harness = Harness::new();
        harness.apply([node("one", "2"), node("two", "2"), all, keeper, running("spare", "two", "2", 10)]);
        assert_eq!(harness.apply([urgent("p", "2")]).evict(), [victim]);
    }
}

#[test]
fn a_search_for_victims_that_would_take_too_long_stops_and_says_so() {
    // Each of these terms makes every look at a node dearer, and none can be lifted by evicting.
    let term = |app: String| json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME});
    let terms: Vec<_> =
        (0..50).map(|number| term(format!("other{number}"))).chain([term("keeper".into())]).collect();
    let rules = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    let message_with = |steps| {
        let mut harness = Harness::new();
        harness.scheduler.planner.budget = steps;
        for name in (0..20).map(|number| format!("n{number}")) {
            let [low, keeper] = ["low", "keeper"].map(|app| format!("{app}{}", &name[1..]));
            harness.apply([
                node(&name, "2"),
                running(&low, &name, "1", 0),
                running(&keeper, &name, "1", 200),
            ]);
        }
        assert_eq!(
            harness.apply([urgent("p", "1").with(json!({"spec": {"affinity": rules}}))]).evict(),
            NOTHING
        );
        harness.messages()["p"].to_owned()
    };
    assert!(message_with(10_000).ends_with("the search was cut short, as it took too long."));
    assert!(message_with(100_000).ends_with("20 node(s) didn't match pod anti-affinity rules."));
}
