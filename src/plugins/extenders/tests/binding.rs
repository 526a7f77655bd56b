use super::*;
use crate::config::ALL_PLUGINS;

fn binding(more: Value, mut answer: impl FnMut(Value, &mut Store) -> Reply + 'static) -> World {
    let mut world =
        cluster(json!([extender(&["bind"]).with(more)]), move |_, body, store| answer(body, store));
    world.store.delete(&node("n1", ""));
    world
}

#[test]
fn the_extender_binds_in_berths_place_after_the_bindings_annotations_are_written() {
    let mut world = World::new(&format!("{ALL_PLUGINS}extenders: [{}]", extender(&["bind"])), 1);
    world.intercept = Box::new(|request, store| {
        request.server.as_ref()?;
        assert!(
            store.get(&pod("p", "0")).unwrap()["metadata"]["annotations"]["k8s.v1.cni.galaxy.io/args"]
                .is_string()
        );
        Some(
            bind_in(store, &serde_json::from_slice(&request.body()).unwrap()).map(|it| it.to_string().into()),
        )
    });
    let (ip, mut pod) = ("tke.cloud.tencent.com/eni-ip", pod("p", "1"));
    pod["spec"]["containers"][0]["resources"]["requests"][ip] = "1".into();
    let status =
        json!({"allocatable": {ip: 1}, "addresses": [{"type": "InternalIP", "address": "10.1.0.1"}]});
    let ips = json!([{"nodeSubnets": ["10.1.0.0/24"], "subnet": "10.0.0.0/24", "gateway": "10.0.0.254", "ips": ["10.0.0.1"]}]);
    let metadata = json!({"name": "floatingip-config", "namespace": "kube-system"});
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"floatingips": ips.to_string()}});
    assert_eq!(
        outcome(world.put([node("n0", "4").with(json!({"status": status})), settings]), pod),
        Ok("n0".into())
    );
    let uid = &world.pod("p")["metadata"]["uid"];
    assert_eq!(
        calls(&world, "/bind"),
        [json!({"PodName": "p", "PodNamespace": "default", "PodUID": uid, "Node": "n0"})]
    );
    assert!(world.bindings_sent().is_empty());
}

#[test]
fn a_refusal_frees_the_room_unless_the_extender_is_ignorable() {
    let refuses_p = |body: Value, store: &mut Store| {
        if body["PodName"] == "p" { Ok(json!({"Error": "locked"})) } else { bind_in(store, &body) }
    };
    let mut world = binding(json!({}), refuses_p);
    assert_eq!(outcome(&mut world, pod("p", "4")), Err(r#"running Bind plugin "Extenders": locked"#.into()));
    assert_eq!(world.put([pod("next", "4")]).settle().node_of("next"), Some("n0"));
    assert_eq!(outcome(&mut binding(json!({"ignorable": true}), refuses_p), pod("p", "4")), Ok("n0".into()));
}

#[test]
fn an_error_after_the_binding_was_made_is_no_failure() {
    let mut world =
        binding(json!({}), |body, store| bind_in(store, &body).and(Err(IoError::answered(500, ""))));
    world.put([pod("p", "4")]).settle();
    assert!(
        world.events.iter().all(|it| matches!(it.kind, crate::model::EventKind::Scheduled { .. }))
            && world.events.len() == 1
    );
}

#[test]
fn a_bind_that_times_out_keeps_its_room_until_resends_have_been_refused_for_two_minutes() {
    let mut is_first = true;
    let mut world = binding(json!({}), move |body, store| {
        match (body["PodName"] == "p", std::mem::take(&mut is_first)) {
            (true, true) => Err(IoError::unanswered("no answer in 5s")),
            (true, false) => Ok(json!({"Error": "unknown pod"})),
            (false, _) => bind_in(store, &body),
        }
    });
    assert!(outcome(&mut world, pod("p", "4")).unwrap_err().contains("keeps its room on node n0"));
    assert_eq!(world.put([pod("next", "4")]).wait(110).node_of("next"), None);
    assert_eq!(world.wait(30).node_of("next"), Some("n0"));
}
