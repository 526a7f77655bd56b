//! Which devices a claim gets.

use super::*;
use crate::testing::labels;

const CANNOT: &str = "cannot allocate all claims";

fn memory(size: &str) -> Value {
    json!({"capacity": {"memory": {"value": size}}})
}

#[test]
fn an_earlier_request_gives_way_to_a_later_one() {
    let mut world = cluster([slice("n", [gpu(0), gpu(1).with(memory("40Gi"))])]);
    let large =
        selecting("large", "device.capacity['gpu.example.com'].memory.compareTo(quantity('64Gi')) >= 0");
    assert_eq!(
        offer(&mut world, resource_claim("c", [request("any", json!({})), large])),
        got(&["n/gpu-1", "n/gpu-0"])
    );
}

#[test]
fn constraints_keep_devices_together_or_apart() {
    for (constraint, expected) in
        [("matchAttribute", ["n/gpu-0", "n/gpu-3"]), ("distinctAttribute", ["n/gpu-0", "n/gpu-1"])]
    {
        let mut world = cluster([slice("n", rooted(&["a", "b", "b", "a"]))]);
        let rule = constrained(json!({constraint: "gpu.example.com/root"}));
        assert_refused(
            offer(&mut world, gpu_claim("three", 3).with(rule.clone())),
            "no set of them suits the constraints",
        );
        assert_eq!(offer(&mut world, gpu_claim("two", 2).with(rule)), got(&expected));
    }
}

#[test]
fn all_needs_at_least_one_device_and_none_in_use() {
    let all = |name, more: Value| {
        resource_claim(name, [request("gpu", json!({"allocationMode": "All"}).with(more))])
    };
    let mut world = cluster([gpus("n", 4), gpu_claim("other", 1).with(allocated("n", &["gpu-2"]))]);
    assert_refused(offer(&mut world, all("busy", json!({}))), CANNOT);
    assert_refused(offer(&mut world, all("none", json!({"selectors": selectors(&["false"])}))), CANNOT);
    let below = json!({"selectors": selectors(&["device.attributes['gpu.example.com'].index < 2"])});
    assert_eq!(offer(&mut world, all("low", below)), got(&["n/gpu-0", "n/gpu-1"]));
}

#[test]
fn first_available_falls_back_and_takes_only_its_own_configuration() {
    let opaque = |tag: &str, requests: Value| json!({"requests": requests, "opaque": {"driver": DRIVER, "parameters": {"tag": tag}}});
    let class = device_class("gpu")
        .with(json!({"spec": {"config": [{"opaque": {"driver": DRIVER, "parameters": {"tag": "class"}}}]}}));
    let mut world = cluster([class, gpus("n", 3)]);
    let option = |name, count| json!({"name": name, "deviceClassName": "gpu", "count": count});
    let claim = resource_claim(
        "c",
        [
            json!({"name": "gpu", "firstAvailable": [option("four", 4), option("two", 2)]}),
            request("more", json!({})),
        ],
    );
    let config = [
        opaque("all", json!([])),
        opaque("four", json!(["gpu/four"])),
        opaque("two", json!(["gpu/two"])),
        opaque("parent", json!(["gpu", "more"])),
    ];
    assert_eq!(
        offer(&mut world, claim.with(json!({"spec": {"devices": {"config": config}}}))),
        got(&["n/gpu-0", "n/gpu-1", "n/gpu-2"])
    );
    assert_eq!(results(world.claim("c"))[1]["request"], "gpu/two");
    let stored = &world.claim("c")["status"]["allocation"]["devices"]["config"];
    let from = |source: &str, entry: &Value| entry.clone().with(json!({"source": source}));
    let of_class = from("FromClass", &opaque("class", json!(["gpu/two", "more"])));
    assert_eq!(
        *stored,
        json!([
            of_class,
            from("FromClaim", &config[0]),
            from("FromClaim", &config[2]),
            from("FromClaim", &config[3])
        ])
    );
}

#[test]
fn only_a_pools_highest_generation_counts() {
    let new = slice("n", [json!({"name": "new"})])
        .with(json!({"metadata": {"name": "z"}, "spec": {"pool": {"generation": 2}}}));
    let mut world = cluster([slice("n", [json!({"name": "old"})]), new]);
    assert_eq!(offer(&mut world, gpu_claim("first", 1)), got(&["n/new"]));
    assert_refused(offer(&mut world, gpu_claim("second", 1)), CANNOT);
}

#[test]
fn partitions_share_counters_in_their_own_slice_or_in_another() {
    let draws = |name: &str, size: &str| {
        let counters = json!([{"counterSet": "gpu-0", "counters": {"memory": {"value": size}}}]);
        json!({"name": name, "attributes": {"size": {"string": size}}, "consumesCounters": counters})
    };
    let parts = slice("n", [draws("whole", "40Gi"), draws("left", "20Gi"), draws("right", "20Gi")]);
    let set =
        json!({"spec": {"sharedCounters": [{"name": "gpu-0", "counters": {"memory": {"value": "40Gi"}}}]}});
    let of_two = json!({"spec": {"pool": {"resourceSliceCount": 2}}});
    let apart =
        slice("n", []).with(set.clone()).with(of_two.clone()).with(json!({"metadata": {"name": "counters"}}));
    let sized = |name: &str, size: &str| {
        resource_claim(name, [selecting("gpu", &format!("device.attributes['{DRIVER}'].size == '{size}'"))])
    };
    for slices in [vec![parts.clone().with(set)], vec![parts.clone().with(of_two.clone()), apart]] {
        let mut world = cluster(slices);
        assert_eq!(offer(&mut world, sized("half", "20Gi")), got(&["n/left"]));
        assert_refused(offer(&mut world, sized("whole", "40Gi")), "1 match and 0 are free");
        assert_eq!(offer(&mut world, sized("other", "20Gi")), got(&["n/right"]));
    }
    assert_refused(offer(&mut cluster([parts.with(of_two)]), gpu_claim("c", 1)), "counters are missing");
}

#[test]
fn shares_are_rounded_up_and_add_up_to_the_capacity() {
    let shared = |policy: Value| json!({"name": "nic", "allowMultipleAllocations": true, "capacity": {"memory": {"value": "10Gi", "requestPolicy": policy}}});
    let asking = |name: &str, size: Option<&str>| {
        resource_claim(
            name,
            [request(
                "gpu",
                json!({"capacity": {"requests": Value::from_iter(size.map(|it| ("memory", it)))}}),
            )],
        )
    };
    let mut world = cluster([slice(
        "n",
        [shared(json!({"default": "1Gi", "validRange": {"min": "1Gi", "step": "2Gi"}}))],
    )]);
    for name in ["a", "b"] {
        assert_eq!(offer(&mut world, asking(name, Some("4Gi"))), got(&["n/nic"]));
        assert_eq!(results(world.claim(name))[0]["consumedCapacity"], json!({"memory": "5Gi"}));
    }
    assert_ne!(results(world.claim("a"))[0]["shareID"], results(world.claim("b"))[0]["shareID"]);
    assert_refused(offer(&mut world, asking("c", Some("4Gi"))), CANNOT);

    let values = json!({"default": "2Gi", "validValues": ["2Gi", "4Gi"]});
    for (policy, asked, taken) in [
        (values.clone(), Some("3Gi"), Some("4Gi")),
        (values.clone(), None, Some("2Gi")),
        (values, Some("5Gi"), None),
        (json!({"default": "1Gi", "validRange": {"min": "1Gi", "max": "3Gi"}}), Some("4Gi"), None),
        (Value::Null, None, Some("10Gi")),
    ] {
        let mut world = cluster([slice("n", [shared(policy)])]);
        assert_eq!(offer(&mut world, asking("c", asked)).is_ok(), taken.is_some());
        assert_eq!(
            results(world.claim("c")).first().and_then(|it| it["consumedCapacity"]["memory"].as_str()),
            taken
        );
    }
    // On a device that cannot be shared, it is only a least size.
    let mut world = cluster([slice("n", [gpu(0).with(memory("40Gi")), gpu(1)])]);
    assert_eq!(offer(&mut world, asking("c", Some("64Gi"))), got(&["n/gpu-1"]));
    assert_eq!(results(world.claim("c"))[0].get("shareID"), None);
}

#[test]
fn admin_access_takes_devices_in_use_and_blocks_nobody() {
    let admin =
        |name, count| resource_claim(name, [request("gpu", json!({"adminAccess": true, "count": count}))]);
    let mut world = cluster([gpus("n", 2), gpu_claim("other", 1).with(allocated("n", &["gpu-0"]))]);
    assert_eq!(offer(&mut world, admin("both", 2)), got(&["n/gpu-0", "n/gpu-1"]));
    assert_eq!(results(world.claim("both"))[0]["adminAccess"], true);
    assert_refused(offer(&mut world, admin("three", 3)), CANNOT);
    assert_eq!(offer(&mut world, gpu_claim("plain", 1)), got(&["n/gpu-1"]));
}

#[test]
fn taints_of_slices_and_of_rules_have_to_be_tolerated() {
    let tainted = |effect| json!({"taints": [{"key": "broken", "effect": effect}]});
    let rule = json!({
        "apiVersion": "resource.k8s.io/v1alpha3", "kind": "DeviceTaintRule", "metadata": {"name": "r"},
        "spec": {"deviceSelector": {"device": "gpu-1"}, "taint": {"key": "drained", "effect": "NoSchedule"}},
    });
    let mut world = cluster([
        slice("n", [gpu(0).with(tainted("NoExecute")), gpu(1), gpu(2).with(tainted("None"))]),
        rule.clone(),
    ]);
    assert_eq!(offer(&mut world, gpu_claim("first", 1)), got(&["n/gpu-2"]));
    assert_refused(offer(&mut world, gpu_claim("two", 2)), "taints that it does not tolerate leave 1");
    assert_refused(offer(&mut world, gpu_claim("waits", 1)), CANNOT);
    let tolerations = json!([{"key": "broken", "operator": "Exists", "tolerationSeconds": 60}]);
    assert_eq!(
        offer(&mut world, resource_claim("tolerant", [request("gpu", json!({"tolerations": tolerations}))])),
        got(&["n/gpu-0"])
    );
    assert_eq!(results(world.claim("tolerant"))[0]["tolerations"], tolerations);
    world.store.delete(&rule);
    assert_eq!(world.settle().node_of("waits"), Some("n"));
}

#[test]
fn the_node_selector_is_as_narrow_as_the_devices() {
    let in_rack = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["1"]}]}]});
    let attached = |spec: Value, device: Value| {
        slice("pool", [gpu(0).with(device)])
            .with(json!({"spec": {"nodeName": null}}))
            .with(json!({"spec": spec}))
    };
    for (slice, expected) in [
        (attached(json!({"allNodes": true}), json!({})), Value::Null),
        (attached(json!({"nodeSelector": in_rack}), json!({})), in_rack.clone()),
        (attached(json!({"nodeSelector": in_rack}), json!({"bindsToNode": true})), only_on("a")),
        (attached(json!({"perDeviceNodeSelection": true}), json!({"nodeName": "a"})), only_on("a")),
        (
            attached(json!({"perDeviceNodeSelection": true}), json!({"nodeSelector": in_rack})),
            in_rack.clone(),
        ),
    ] {
        let mut world =
            cluster([slice, node("a", "2").with(labels(json!({"rack": "1"}))), node("roomier", "64")]);
        assert_eq!(offer(&mut world, gpu_claim("c", 1)), got(&["pool/gpu-0"]));
        assert_eq!(world.claim("c")["status"]["allocation"]["nodeSelector"], expected);
        assert_eq!(world.node_of("c"), Some(if expected.is_null() { "roomier" } else { "a" }));
        assert_refused(offer(&mut world, gpu_claim("second", 1)), "2 cannot allocate");
    }
}

#[test]
fn pods_that_share_a_claim_go_where_it_is_and_are_all_reserved() {
    let sharers = (0..5).map(|number| pod(&format!("p{number}"), "1").with(claiming(&["shared", "shared"])));
    let mut world = cluster([gpus("a", 1), gpus("b", 1), gpu_claim("shared", 1)]);
    world.put(sharers).settle().store.check_devices();
    assert_eq!(consumers(world.claim("shared")).len(), 5);
    assert!((0..5).all(|number| world.node_of(&format!("p{number}")).is_some()));
}

#[test]
fn what_berth_cannot_honour_stays_unallocated() {
    let odd = gpu(0).with(json!({"nodeAllocatableResources": {"cpu": {}}}));
    let mut world = cluster([slice("n", [odd, gpu(1)])]);
    assert_refused(offer(&mut world, gpu_claim("two", 2)), "the field nodeAllocatableResources");
    let derived = resource_claim("c", [request("gpu", json!({"derivedAttributes": [{}]}))]);
    assert_refused(
        offer(&mut world, derived.clone()),
        "claim default/c: request gpu: berth does not support the field derivedAttributes",
    );
    // What another scheduler gave such a claim is in use all the same.
    world.put([derived.with(allocated("n", &["gpu-1"])).with(json!({"metadata": {"name": "theirs"}}))]);
    assert_refused(offer(&mut world, gpu_claim("one", 1)), CANNOT);
}

#[test]
fn hopeless_requests_are_refused_by_counting_and_not_by_trying_every_order() {
    let singles = |count: usize| (0..count).map(|at| request(&format!("r{at}"), json!({})));
    let roots: Vec<String> = (0..32).map(|at| (at / 2).to_string()).collect();
    let paired = rooted(&roots.iter().map(String::as_str).collect::<Vec<_>>());
    let shared = (0..20).map(|at| gpu(at).with(json!({"allowMultipleAllocations": true})));
    let only_the_last = constrained(json!({"matchAttribute": "gpu.example.com/root", "requests": ["three"]}));
    for (devices, claim) in [
        (gpus("n", 31), gpu_claim("c", 32)),
        (gpus("n", 31), resource_claim("c", singles(32))),
        (slice("n", shared), resource_claim("c", singles(21))),
        (
            slice("n", paired.clone()),
            resource_claim("c", singles(17))
                .with(constrained(json!({"distinctAttribute": "gpu.example.com/root"}))),
        ),
        (
            slice("n", paired),
            resource_claim(
                "c",
                [request("many", json!({"count": 16})), request("three", json!({"count": 3}))],
            )
            .with(only_the_last),
        ),
    ] {
        assert_refused(offer(&mut cluster([devices]), claim), CANNOT);
    }
}

#[test]
fn a_search_that_counting_cannot_shorten_runs_out_of_steps_on_that_node_only() {
    let counters = |size: usize| json!({"units": {"value": size.to_string()}});
    let parts = (0..60)
        .map(|at| gpu(at).with(json!({"consumesCounters": [{"counterSet": "s", "counters": counters(1)}]})));
    let mut world = cluster([slice("a", parts)
        .with(json!({"spec": {"sharedCounters": [{"name": "s", "counters": counters(29)}]}}))]);
    assert_refused(offer(&mut world, gpu_claim("c", 30)), "1 timed out trying to allocate devices");
    assert_eq!(world.put([node("b", "8"), gpus("b", 30)]).settle().node_of("c"), Some("b"));
}

#[test]
fn the_packing_configuration_fills_one_node_before_the_next() {
    let class = device_class("gpu").with(json!({"metadata": {"name": "gpu.nvidia.com"}}));
    let nodes_used = |config: &str| {
        let mut world = cluster_with(config, [class.clone(), gpus("a", 4), gpus("b", 4), gpus("c", 4)]);
        let pools = (0..8).map(|number| {
            let [claim, _] = with_pod(resource_claim(
                &format!("c{number}"),
                [request("gpu", json!({"deviceClassName": "gpu.nvidia.com"}))],
            ));
            // With no requests of their own, only their devices can draw them together.
            world.put([claim, pod(&format!("c{number}"), "0").with(claiming(&[&format!("c{number}")]))]);
            world.settle().node_of(&format!("c{number}")).unwrap().to_owned()
        });
        pools.collect::<Vec<_>>().chunk_by(|one, next| one == next).count()
    };
    let packing = include_str!("../../../../config/gpu-packing.yaml");
    assert_eq!(
        nodes_used(
            &packing
                .replace("{name: cpu, weight: 1}", "{name: example.com/other, weight: 1}")
                .replace("{name: memory,", "{name: example.com/more,")
        ),
        2
    );
    assert!(nodes_used(&config(json!({}))) > 2);
}
