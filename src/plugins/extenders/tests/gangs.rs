use super::*;
use crate::testing::gangs::{CURRENT, group, joining};

fn gang(size: usize, cpu: &str) -> Vec<Value> {
    let members = (0..size).map(|number| pod(&format!("m{number}"), cpu).with(joining(CURRENT, "g")));
    members.chain([group("g", size as i64).with(json!({"metadata": {"namespace": "default"}}))]).collect()
}

fn last_offered(_: &str, body: Value, _: &mut Store) -> Reply {
    Ok(json!({"NodeNames": [body["NodeNames"].as_array().unwrap().last()]}))
}

#[test]
fn each_member_is_asked_about_once_and_offered_what_its_siblings_leave() {
    let mut world = cluster(json!([extender(&["filter"])]), last_offered);
    world.put([node("n2", "4"), node("n3", "4")]).put(gang(3, "3")).settle();
    let sent = calls(&world, "/filter");
    assert_eq!(sent.len(), 3);
    for call in sent {
        let node = world.node_of(call["Pod"]["metadata"]["name"].as_str().unwrap()).unwrap();
        assert_eq!(call["NodeNames"].as_array().unwrap().last().unwrap(), node);
    }
}

#[test]
fn a_gang_that_cannot_fit_is_not_asked_about() {
    let mut world = cluster(json!([extender(&["filter"])]), last_offered);
    assert!(calls(world.put(gang(3, "3")).settle(), "/filter").is_empty());
    assert!(world.message_of("m0").contains("reached 2 of 3"), "{}", world.message_of("m0"));
}

#[test]
fn siblings_make_way_for_a_member_that_only_one_node_suits_and_none_is_bound_if_no_node_does() {
    for (suits, expected) in
        [("n0", [Some("n1"), Some("n0")]), ("n1", [Some("n0"), Some("n1")]), ("none", [None, None])]
    {
        let mut world = cluster(json!([extender(&["filter"])]), move |_, body, _| {
            let offered = body["NodeNames"].as_array().unwrap().iter();
            let names: Vec<_> =
                offered.filter(|it| body["Pod"]["metadata"]["name"] != "m1" || *it == suits).collect();
            Ok(json!({"NodeNames": names, "FailedNodes": {"n0": "wrong model", "n1": "wrong model"}}))
        });
        world.put(gang(2, "3")).settle();
        assert_eq!(["m0", "m1"].map(|name| world.node_of(name)), expected, "{}", world.message_of("m0"));
        assert_eq!(world.message_of("m0").contains("wrong model"), suits == "none");
    }
}
