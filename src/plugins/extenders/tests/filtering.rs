//! Filter and prioritize.

use std::collections::BTreeMap;

use super::*;
use crate::planner::Effort;
use crate::testing::{Faults, for_each_seed};

#[test]
fn the_reasons_are_counted_and_only_a_resolvable_one_is_tried_for_preemption() {
    let reply = json!({"FailedNodes": {"n0": "busy", "n1": "busy"}, "FailedAndUnresolvableNodes": {"n1": "wrong model"}});
    let message = "0/2 nodes are available: 1 busy, 1 wrong model. preemption: 0/2 nodes are available: \
        1 No preemption victims found for incoming pod, 1 Preemption is not helpful for scheduling.";
    assert_eq!(outcome(&mut replying(extender(&["filter"]), reply), pod("p", "1")), Err(message.to_owned()));
}

#[test]
fn names_are_read_only_from_a_cache_capable_extender_and_keys_in_any_case() {
    let (names, nodes) =
        (json!({"nodenames": ["n1"], "error": null}), json!({"NODES": {"items": [node("n1", "99")]}}));
    let whole = extender(&["filter"]).with(json!({"nodeCacheCapable": false}));
    assert_eq!(outcome(&mut replying(extender(&["filter"]), names.clone()), pod("p", "1")), Ok("n1".into()));
    assert_eq!(outcome(&mut replying(extender(&["filter"]), nodes.clone()), pod("p", "1")), Ok("n1".into()));
    let mut world = replying(whole.clone(), nodes);
    assert_eq!(outcome(&mut world, pod("p", "1")), Ok("n1".into()));
    let sent = &calls(&world, "/filter")[0];
    assert_eq!(
        (&sent["Nodes"]["items"][1], &sent["NodeNames"]),
        (world.store.get(&node("n1", "")).unwrap(), &Value::Null)
    );
    assert_eq!(sent["Pod"]["spec"]["containers"], world.pod("p")["spec"]["containers"]);

    let message = outcome(&mut replying(whole, names), pod("p", "1")).unwrap_err();
    let silent = format!("The extender at {URL} dropped 2 node(s) and gave no reason.");
    assert!(
        message.starts_with("0/2 nodes are available: preemption: ") && message.ends_with(&silent),
        "{message}"
    );
}

#[test]
fn a_score_counts_ten_times_its_weight() {
    // With 2 more of its 4 CPUs in use, NodeResourcesFit gives n1 25 points less.
    let profile = json!([{"schedulerName": "berth", "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}}}]);
    for (score, winner) in [(2, "n0"), (3, "n1"), (i64::MAX, "n1"), (i64::MIN, "n0")] {
        let reply = json!([{"host": "n1", "score": score}, {"Host": "unknown", "Score": 9}]).to_string();
        let mut world =
            World::new(&config_of(json!({"profiles": profile, "extenders": [extender(&["prioritize"])]})), 1);
        world.intercept =
            Box::new(move |request, _| request.server.as_ref().map(|_| Ok(reply.clone().into())));
        let scores = world
            .put([node("n0", "4"), node("n1", "4"), pod("old", "2").with(on("n1"))])
            .scores(&pod("p", "1"));
        assert_eq!(scores["n0"] - scores["n1"], 25);
        assert_eq!(outcome(&mut world, pod("p", "1")), Ok(winner.into()), "{score}");
    }
}

#[test]
fn a_failure_is_an_error_unless_the_extender_is_ignorable_or_only_scores() {
    for (reply, message) in [
        (
            Err(IoError::answered(500, "")),
            format!("failed filter with extender at URL {URL}/filter, code 500"),
        ),
        (Err(IoError::unanswered("no answer in 5s")), "no answer in 5s".to_owned()),
        (Ok(json!({"Error": "out of order"})), "out of order".to_owned()),
        (Ok(json!({"NodeNames": 7})), "cannot read NodeNames from an extender: invalid type".to_owned()),
        (
            Ok(json!({"NodeNames": ["x"]})),
            format!(
                r#"extender "{URL}" claims a filtered node "x" which is not found in the input node list"#
            ),
        ),
    ] {
        let failing = |extender: Value| {
            let reply = reply.clone();
            cluster(json!([extender]), move |_, _, _| reply.clone())
        };
        let mut world = failing(extender(&["filter"]));
        assert!(
            outcome(&mut world, pod("p", "1")).unwrap_err().starts_with(&message),
            "{}",
            world.message_of("p")
        );
        assert_eq!(world.pod("p")["status"]["conditions"][0]["reason"], "SchedulerError");
        // After back-offs of 1 and 2 seconds.
        assert_eq!(calls(world.wait(4), "/filter").len(), 3);
        assert!(
            outcome(&mut failing(extender(&["filter"]).with(json!({"ignorable": true}))), pod("p", "1"))
                .is_ok()
        );
        assert!(outcome(&mut failing(extender(&["prioritize"])), pod("p", "1")).is_ok());
    }
}

#[test]
fn only_pods_with_a_managed_resource_are_sent_and_the_scheduler_ignores_that_resource() {
    let mut world = replying(
        extender(&["filter", "prioritize", "bind"]).with(managing_gpus()),
        json!({"NodeNames": ["n1"]}),
    );
    assert!(world.put([pod("plain", "1")]).settle().node_of("plain").is_some());
    assert!(world.requests.iter().all(|it| it.server.is_none()));
    world.put([with_gpu("p")]).settle();
    let counts = ["/filter", "/prioritize", "/bind"].map(|path| calls(&world, path).len());
    assert_eq!(counts, [1, 0, 1]);
}

#[test]
fn each_is_offered_what_the_last_one_left_and_the_ignorable_ones_come_last() {
    let named = |verb: &str| extender(&[]).with(json!({"filterVerb": verb}));
    let extenders = json!([named("ignorable").with(json!({"ignorable": true})), named("first")]);
    let mut world =
        cluster(extenders, |_, body, _| Ok(json!({"NodeNames": body["NodeNames"].as_array().unwrap()[1..]})));
    world.put([node("n2", "4"), node("small", "0")]);
    assert_eq!(outcome(&mut world, pod("p", "1")), Ok("n2".into()));
    let offered = ["/first", "/ignorable"].map(|path| calls(&world, path)[0]["NodeNames"].take());
    assert_eq!(offered, [json!(["n0", "n1", "n2"]), json!(["n1", "n2"])]);
    assert_eq!(world.metrics()["scheduler_pod_scheduling_attempts_sum"], 1.0);
}

#[test]
fn a_node_that_is_taken_while_the_call_is_out_is_not_given_twice() {
    let mut world = cluster(json!([extender(&["filter"])]), |_, body, store| {
        store.put(pod("rival", "4").with(on("n0")));
        Ok(json!({"NodeNames": [body["NodeNames"][0]]}))
    });
    assert_eq!(outcome(&mut world, pod("p", "1")), Ok("n1".into()));
}

#[test]
fn no_reply_outlives_its_attempt_and_any_change_wakes_the_pod() {
    let mut replies =
        [json!({"FailedNodes": {"n0": "busy", "n1": "busy"}}), json!({"NodeNames": ["n0"]})].into_iter();
    let mut world = cluster(json!([extender(&["filter"])]), move |_, _, _| Ok(replies.next().unwrap()));
    assert!(outcome(&mut world, pod("p", "1")).is_err());
    assert_eq!(world.put([pod("other", "0").with(on("n1"))]).settle().node_of("p"), Some("n0"));
}

#[test]
fn explain_and_simulate_call_none_and_explain_says_so() {
    let mut world = replying(extender(&["filter"]), json!({}));
    outcome(&mut world, pod("p", "1")).unwrap_err();
    let notes = world.explain("p", Effort::FULL).unwrap().notes;
    assert!(notes[0].starts_with(&format!("This answer does not ask the extender at {URL}")), "{notes:?}");
    assert_eq!(calls(world.settle(), "/filter").len(), 1);

    let config = configured(json!([extender(&["filter", "bind"]).with(json!({"nodeCacheCapable": false}))]));
    let mut simulation = crate::Simulation::new(&config, &crate::Registry::default(), 1).unwrap();
    simulation.apply(&format!("{}\n---\n{}", node("n", "1"), pod("p", "1"))).unwrap();
    assert_eq!(simulation.settle()[0].node.as_deref(), Some("n"));
}

/// As HAMi does: the filter books a GPU, annotates the pod and returns one node. Each node has two.
#[test]
fn an_extender_that_books_as_it_filters_gets_every_pod_where_it_said_despite_faults() {
    for_each_seed(40, |seed| {
        let mut booked = BTreeMap::<String, Value>::new();
        let mut world = cluster(
            json!([extender(&["filter", "bind"]).with(managing_gpus())]),
            move |path, body, store| {
                if path == "/bind" {
                    return bind_in(store, &body);
                }
                let name = body["Pod"]["metadata"]["name"].as_str().unwrap();
                if store.get(&body["Pod"]).unwrap()["spec"]["nodeName"].is_string() {
                    return Ok(json!({"Error": "it is bound"}));
                }
                booked.remove(name);
                let has_room = |node: &&Value| booked.values().filter(|it| it == node).count() < 2;
                let node = body["NodeNames"].as_array().unwrap().iter().find(has_room);
                booked.extend(node.map(|node| (name.to_owned(), node.clone())));
                store.patch(&body["Pod"], json!({"metadata": {"annotations": {"node": node}}}));
                Ok(json!({"NodeNames": Vec::from_iter(node)}))
            },
        );
        let names = ["a", "b", "c", "d", "e"];
        world.put(names.map(with_gpu)).rng = rand::SeedableRng::seed_from_u64(seed);
        world.faults = Faults { refusal: 0.05, lost_reply: 0.05, relist: 0.01, ..Faults::default() };
        (0..300).for_each(|_| world.step());
        let world = world.wait(60);
        let bound: Vec<_> = names
            .iter()
            .map(|name| world.pod(name))
            .filter(|it| it["spec"]["nodeName"].is_string())
            .collect();
        assert_eq!(bound.len(), 4);
        bound
            .iter()
            .for_each(|pod| assert_eq!(pod["spec"]["nodeName"], pod["metadata"]["annotations"]["node"]));
    });
}
