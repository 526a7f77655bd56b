use super::*;

/// Both nodes are full, and the victim on n0 is the cheaper. Each pod's UID is its name.
fn reviewing(more: Value, victims: Value) -> World {
    let mut world = cluster(json!([extender(&["filter", "preempt"]).with(more)]), move |path, body, _| {
        Ok(if path == "/filter" {
            json!({"NodeNames": body["NodeNames"]})
        } else {
            json!({"NodeNameToMetaVictims": victims})
        })
    });
    for (name, cpu, node, rank) in [("cheap", "4", "n0", 1), ("dear", "4", "n1", 2), ("idle", "0", "n1", 0)] {
        world.put([pod(name, cpu)
            .with(on(node))
            .with(priority(rank))
            .with(json!({"metadata": {"uid": name}}))]);
    }
    world
}

fn urgent() -> Value {
    pod("p", "4").with(priority(9))
}

fn evicting(uids: &[&str]) -> Value {
    json!({"Pods": uids.iter().map(|uid| json!({"UID": uid})).collect::<Value>(), "NumPDBViolations": 0})
}

#[test]
fn the_reply_replaces_the_candidates_and_their_victims_and_the_nominated_node_is_offered_alone() {
    let mut world = reviewing(json!({}), json!({"n1": evicting(&["dear", "idle"])}));
    assert_eq!(outcome(&mut world, urgent()), Ok("n1".into()));
    let left: Vec<_> = world.store.list("Pod").iter().map(|it| it["metadata"]["name"].clone()).collect();
    assert_eq!(left, ["cheap", "p"]);
    let [sent] = &calls(&world, "/preempt")[..] else { panic!("not one call") };
    assert_eq!(sent["NodeNameToMetaVictims"], json!({"n0": evicting(&["cheap"]), "n1": evicting(&["dear"])}));
    assert_eq!(
        calls(&world, "/filter").iter().map(|it| &it["NodeNames"]).collect::<Vec<_>>(),
        [&json!(["n1"])]
    );
}

#[test]
fn an_empty_reply_or_a_wrong_one_evicts_nobody() {
    for (victims, end) in [
        (json!({}), "preemption: no candidate node for preemption"),
        (json!({"n0": evicting(&[])}), "preemption: no candidate node for preemption"),
        (json!({"n0": evicting(&["dear"])}), r#"the pod with UID "dear", which is not on node n0"#),
        (json!({"x": evicting(&["dear"])}), "which is not found in the input node list"),
    ] {
        let mut world = reviewing(json!({}), victims);
        assert!(outcome(&mut world, urgent()).unwrap_err().ends_with(end), "{}", world.message_of("p"));
        assert_eq!(world.store.list("Pod").len(), 4);
    }
    assert_eq!(outcome(&mut reviewing(json!({"ignorable": true}), json!(7)), urgent()), Ok("n0".into()));
}
