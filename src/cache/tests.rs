use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::*;
use crate::model::{CPU, PodQuery, Shared};
use crate::testing::random::Random;
use crate::testing::{With, decode, labels, node, on, pod};

fn as_pod(object: &Value) -> Arc<Pod> {
    let Object::Pod(pod) = decode(object) else { panic!("{object} is no pod") };
    pod
}

fn queries(pod: &Pod) -> impl Iterator<Item = &Shared<PodQuery>> {
    let of_terms = pod.spec.rules.affinity_terms.iter().map(|term| &term.pods);
    of_terms
        .chain(&pod.spec.rules.required_partners)
        .chain(pod.spec.rules.spread.iter().map(|spread| &spread.pods))
}

/// Every index and every answer for `askers`, by node name, since ids depend on history.
fn describe(cache: &Cache, askers: &[Arc<Pod>]) -> BTreeSet<String> {
    let state = cache.snapshot();
    let name = |id: NodeId| state.nodes.rows[id.index()].name.to_string();
    let counted = |counts: &NodeCounts| {
        counts.occupied().iter().map(|id| (name(id), counts.on(id))).collect::<BTreeMap<_, _>>()
    };
    let grouped = |group: &NodeGroup| {
        let mut names = BTreeSet::new();
        group.for_each(|id| assert!(names.insert(name(id))));
        names
    };
    let mut facts = Vec::new();
    for (index, row) in &state.nodes.rows {
        let id = NodeId::at(index);
        let pods: BTreeMap<_, _> = state.pods_on(id).map(|pod| (pod.uid(), pod)).collect();
        let flags = (
            state.nodes().contains(id),
            state.cordoned().contains(id),
            state.nodes.id(&row.name) == Some(id),
        );
        facts.push(format!("node {} {:?} {flags:?} {pods:?}", row.name, row.node));
    }
    for resource in state.nodes.columns.resources() {
        let column = state.column(resource);
        let amounts = (0..column.free.len())
            .map(|at| (at, [column.allocatable[at], column.free[at], column.scoring_free[at]]));
        let offered = amounts
            .filter(|(_, amounts)| *amounts != [0; 3])
            .map(|(at, amounts)| (name(NodeId::at(at)), amounts));
        facts.push(format!("column {resource} {:?}", offered.collect::<BTreeMap<_, _>>()));
    }
    for key in state.nodes.labels.keys() {
        let topology = state.topology(key);
        for (domain, members) in topology.domains() {
            members.for_each(|id| assert_eq!(topology.domain(id), domain));
            facts.push(format!("domain {key} {:?}", grouped(members)));
        }
        facts.push(format!(
            "labelled {key} {:?}",
            topology.labelled().iter().map(name).collect::<BTreeSet<_>>()
        ));
    }
    facts.extend(state.taints().map(|(taint, nodes)| format!("{taint:?} {:?}", grouped(nodes))));
    for (image, by_size) in &state.nodes.images {
        let holders: Vec<_> = by_size.iter().map(|(size, holders)| (size, grouped(holders))).collect();
        facts.push(format!("image {image} {holders:?}"));
    }
    facts.extend(
        state
            .priorities
            .iter()
            .map(|(priority, usage)| format!("priority {priority} {}", usage.requested(&CPU))),
    );
    facts.extend(state.pods.labels().map(|entry| format!("pod label {entry:?}")));
    facts.extend(
        state
            .demands
            .terms
            .families
            .iter()
            .map(|(term, carriers)| format!("{term:?} {:?}", counted(&carriers.all))),
    );
    for (port, addresses) in &state.demands.ports {
        let users: BTreeMap<_, _> =
            addresses.iter().map(|(address, users)| (address, counted(users))).collect();
        facts.push(format!("port {port:?} {users:?}"));
    }
    facts.extend(state.pods.iter().map(|placed| format!("pod {:?}", placed.pod.uid)));
    facts.extend(
        state.nodes().iter().filter_map(|id| state.node(id)).map(|it| format!("{} {:?}", it.name, it.uid)),
    );
    facts.extend(state.namespaces.by_name.values().map(|it| format!("{} {:?}", it.name, it.uid)));
    facts.extend(state.workloads.by_name.values().map(|workload| format!("{:?}", workload.id())));
    for asker in askers {
        let about: BTreeSet<_> =
            state.terms_about(asker).map(|(term, on)| format!("{term:?} {:?}", counted(&on))).collect();
        let carried = state
            .all_placed()
            .flat_map(|it| &it.pod.spec.rules.affinity_terms)
            .filter(|it| state.is_in(asker, &it.pods));
        assert_eq!(state.terms_about(asker).map(|(_, on)| on.total()).sum::<i64>(), carried.count() as i64);
        for query in queries(asker) {
            let matching =
                state.all_placed().filter(|it| state.is_in(&it.pod, query)).map(|it| it.node).collect();
            assert_eq!(counted(&state.tally(asker, query)), counted(&matching));
        }
        facts.push(format!("{asker} is selected by {:?} and {about:?}", state.workload_selector(asker)));
        facts.extend(
            queries(asker)
                .map(|query| format!("{asker} {query:?} {:?}", counted(&state.tally(asker, query)))),
        );
    }
    facts.into_iter().collect()
}

#[test]
fn after_any_events_the_cache_equals_one_built_from_scratch() {
    for seed in 0..40 {
        // Some clusters span several words of a bitset and outgrow the small form of a group.
        let (node_names, steps) = if seed % 10 == 0 { (150, 1_500) } else { (5, 250) };
        let mut random = Random::new(seed, node_names);
        let askers: Vec<_> = (0..8).map(|number| as_pod(&random.pod(&format!("asker{number}")))).collect();
        let mut truth: BTreeMap<String, Value> = BTreeMap::new();
        let mut cache = Cache::default();
        for step in 0..steps {
            let existing = truth.values().nth(random.below(truth.len() + 1)).cloned();
            let object = match (random.below(10), existing) {
                (0..=1, Some(gone)) => {
                    truth.retain(|_, object| *object != gone);
                    cache.remove(&decode(&gone).id());
                    continue;
                }
                (2, Some(stale)) => {
                    cache.remove(&decode(&stale.with(json!({"metadata": {"uid": "an earlier one"}}))).id());
                    continue;
                }
                (3..=4, Some(pod)) if pod["kind"] == "Pod" => pod.with(random.pod_edit()),
                (5, _) if random.chance(50) => random.namespace(),
                (5, _) => random.workload(),
                (6..=7, _) => {
                    let name = format!("p{}", random.below(4 * node_names));
                    random.pod(&name).with(on(&random.node_name()))
                }
                _ => random.node().with(json!({"metadata": {"uid": format!("node{}", random.below(2))}})),
            };
            let ObjectId { kind, namespace, name, uid } = decode(&object).id();
            let key = if kind == Kind::Pod {
                uid.as_str().to_owned()
            } else {
                format!("{kind:?} {namespace} {name}")
            };
            cache.apply(decode(&object));
            truth.insert(key, object);

            if step % (steps / 12) == 0 {
                let mut rebuilt = Cache::default();
                truth.values().for_each(|object| drop(rebuilt.apply(decode(object))));
                let (kept, fresh) = (describe(&cache, &askers), describe(&rebuilt, &askers));
                let differing: Vec<_> = kept.symmetric_difference(&fresh).collect();
                assert!(differing.is_empty(), "seed {seed}, step {step}: {differing:#?}");
            }
        }

        let askers = askers.iter().map(|asker| ObjectId::pod(asker.uid()));
        truth.values().map(|object| decode(object).id()).chain(askers).for_each(|id| drop(cache.remove(&id)));
        assert_eq!(describe(&cache, &[]), BTreeSet::new(), "seed {seed} leaked");
        assert!(
            cache.state.tallies.borrow().is_empty()
                && cache.state.demands.terms.families.is_empty()
                && cache.state.demands.terms.index.is_empty()
        );
    }
}

#[test]
fn absurd_requests_leave_no_trace_once_their_pods_are_gone() {
    let mut cache = Cache::default();
    let giants = ["a", "b", "c"].map(|name| pod(name, "9E").with(on("n")));
    for object in giants.iter().chain(&[node("n", "4"), pod("small", "1").with(on("n"))]) {
        cache.apply(decode(object));
    }
    let free = |cache: &Cache| cache.snapshot().free(NodeId::at(0), "cpu");
    assert_eq!(free(&cache), 0);
    giants.iter().for_each(|giant| drop(cache.remove(&decode(giant).id())));
    assert_eq!(free(&cache), 3_000);
}

#[test]
fn an_update_that_no_plugin_could_see_is_no_change() {
    let mut cache = Cache::default();
    let (node, pod) = (node("n", "4"), pod("p", "1").with(on("n")));
    let mut kinds = |object: Value| cache.apply(decode(&object)).map(|change| change.kinds);
    assert_eq!(kinds(node.clone()), Some(Changes::NODE_ADDED));
    assert_eq!(kinds(pod.clone()), Some(Changes::POD_PLACED));
    assert_eq!(kinds(node.with(json!({"status": {"conditions": [{"type": "Ready"}]}}))), None);
    assert_eq!(kinds(pod.clone().with(json!({"status": {"phase": "Running"}}))), None);
    assert_eq!(kinds(pod.with(labels(json!({"a": "b"})))), Some(Changes::POD_UPDATED));
}

#[test]
fn domains_are_counted_by_sets_as_they_would_be_node_by_node() {
    let key = Symbol::new("rack");
    for (racks, pods) in [(3, 2_000), (3, 5), (40, 2_000), (1_000, 2_000), (1_000, 20)] {
        let (mut random, mut cache) = (Random::new(1, 1), Cache::default());
        for number in 0..300 {
            let rack =
                if random.chance(90) { json!({"rack": random.below(racks).to_string()}) } else { json!({}) };
            cache.apply(decode(&node(&format!("n{number}"), "1").with(labels(rack))));
        }
        let (all, topology) = (cache.snapshot().nodes(), cache.snapshot().topology(&key));
        let placed: Vec<NodeId> = (0..pods).map(|_| NodeId::at(random.below(320))).collect();
        let (counts, among): (NodeCounts, NodeSet) =
            (placed.iter().copied().collect(), all.iter().filter(|_| random.chance(80)).collect());

        for (domain, count) in topology.census(&counts, &among).into_iter().enumerate() {
            let there =
                placed.iter().filter(|node| among.contains(**node) && topology.domain(**node) == domain);
            assert_eq!(count, there.count() as i64, "{racks} racks, domain {domain}");
        }
        let taken: BTreeSet<usize> = placed.iter().map(|node| topology.domain(*node)).collect();
        let beside = topology.labelled().iter().filter(|node| taken.contains(&topology.domain(*node)));
        assert!(topology.neighbours(&counts).iter().eq(beside), "{racks} racks");
    }
}
