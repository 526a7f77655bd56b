use super::*;
use crate::Registry;
use crate::config::Config;

#[test]
fn a_wrong_setting_gives_its_field_and_the_rule() {
    let filter = |more: Value| extender(&["filter"]).with(more);
    for (extenders, expected) in [
        (
            json!([extender(&["bind"]), extender(&["bind"])]),
            "extenders[1].bindVerb: only one extender can implement bind",
        ),
        (
            json!([extender(&["prioritize"]).with(json!({"weight": 0}))]),
            "extenders[0].weight: 0 is not between 1",
        ),
        (
            json!([filter(managing_gpus()), filter(managing_gpus())]),
            r#"extenders[1].managedResources[0].name: "example.com/gpu" is managed twice"#,
        ),
        (
            json!([filter(json!({"managedResources": [{"name": "cpu"}]}))]),
            "is not the name of an extended resource",
        ),
        (json!([filter(json!({"httpTimeout": "soon"}))]), "extenders[0].httpTimeout: "),
        (json!([filter(json!({"urlPrefix": "extender:80"}))]), "is not an http:// or https:// URL"),
        (json!([filter(json!({"tlsConfig": {"cafile": "x"}}))]), "caFile"),
    ] {
        let error = Config::parse(&configured(extenders), &Registry::default()).err().unwrap();
        assert!(error.contains(expected) && !error.contains("profiles"), "{error}");
    }
}

#[test]
fn whole_nodes_are_watched_only_when_needed_and_the_key_is_not_shown() {
    let parse = |more: Value| {
        Config::parse(&configured(json!([extender(&["filter"]).with(more)])), &Registry::default()).unwrap()
    };
    let watches_nodes = |is_capable: bool| {
        parse(json!({"nodeCacheCapable": is_capable})).caches.kinds().iter().any(|it| it.kind == "Node")
    };
    assert_eq!([true, false].map(watches_nodes), [false, true]);
    let shown = parse(json!({"tlsConfig": {"keyData": "c2VjcmV0"}})).in_force().to_string();
    assert!(shown.contains(URL) && !shown.contains("c2VjcmV0"), "{shown}");
}

#[test]
fn their_ignored_resources_replace_the_profiles() {
    let fit = json!([{"name": "NodeResourcesFit", "args": {"ignoredResources": [GPU]}}]);
    let other = json!({"managedResources": [{"name": "example.com/other", "ignoredByScheduler": true}]});
    let settings = json!({"profiles": [{"schedulerName": "berth", "pluginConfig": fit}], "extenders": [extender(&[]).with(other)]});
    let mut world = World::new(&config_of(settings), 1);
    assert!(
        outcome(world.put([node("n", "4")]), with_gpu("p"))
            .unwrap_err()
            .contains("Insufficient example.com/gpu")
    );
}
