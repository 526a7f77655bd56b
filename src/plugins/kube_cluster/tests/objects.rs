//! Which objects exist, what is in them, and whose they are.

use serde_json::{Value, json};

use super::rig::Rig;
use super::*;
use crate::testing::labels;

fn stranger(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "default"}})
}

#[test]
fn creating_makes_each_object_once_and_in_order() {
    let mut rig = Rig::new(demo());
    let members =
        DEMO_PODS.iter().flat_map(|name| [format!("POST pods/{name}"), format!("POST services/{name}")]);
    let first = [
        "PATCH demo/status",
        "POST podgroups/demo",
        "POST configmaps/demo",
        "POST secrets/demo-munge",
        "POST poddisruptionbudgets/demo",
    ];
    assert_eq!(rig.writes(), first.map(String::from).into_iter().chain(members).collect::<Vec<_>>());
    assert_eq!(rig.get("PodGroup", "demo")["spec"], json!({"minMember": 3}));
    let env = rig.get("Pod", "demo-cpu-1")["spec"]["containers"][0]["env"].clone();
    assert!(
        env.as_array().unwrap().contains(&json!({"name": "SLURM_WORKER_REPLICAS", "value": "2"})),
        "{env}"
    );

    let owner = json!([{
        "apiVersion": "kubecluster.org/v1alpha1", "kind": "KubeCluster", "name": "demo",
        "uid": rig.get("KubeCluster", "demo")["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true,
    }]);
    assert_eq!(rig.server().store.all().filter(|it| it["metadata"]["ownerReferences"] == owner).count(), 10);
    assert_eq!(rig.restart().wait(86_400).writes(), NOTHING);
}

#[test]
fn a_service_is_headless_and_selects_its_own_pod_by_the_operators_labels() {
    let ports = json!([{"containerPort": 22}, {"containerPort": 22, "name": "again"}, {"containerPort": 53, "protocol": "UDP"}]);
    let rig = Rig::new(pbs().with(of_type("Server", json!({"template": template(json!({"ports": ports}))}))));
    let (service, pod) = (rig.get("Service", "demo-server-0"), rig.get("Pod", "demo-server-0"));
    let selector = json!({
        "kubeclusetr.org/controller-name": "kubecluster-controller",
        "kubeclusetr.org/clusetr-name": "demo",
        "kubeclusetr.org/clusetr-type": "pbspro",
        "kubeclusetr.org/replica-type": "server",
        "kubeclusetr.org/replica-index": "0",
    });
    assert_eq!([&service["metadata"]["labels"], &service["spec"]["selector"]], [&selector; 2]);
    assert_eq!(service["spec"]["clusterIP"], "None");
    let more = json!({"kubeclusetr.org/clusetr-role": "controller", "scheduling.x-k8s.io/pod-group": "demo"});
    assert_eq!(pod["metadata"]["labels"], selector.with(more));
    let ports: Vec<_> = service["spec"]["ports"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["name"].as_str().unwrap(), it["port"]))
        .collect();
    assert_eq!(ports, ["tcp-22 22", "udp-53 53", "serve-port 15001", "sched-port 15004", "comm-port 17001"]);
}

#[test]
fn a_template_passes_through_but_cannot_pose_as_another_pod() {
    let metadata = json!({
        "name": "other", "namespace": "elsewhere", "annotations": {"note": "kept"},
        "labels": {"team": "a", "kubeclusetr.org/clusetr-role": "controller", "kubeclusetr.org/replica-index": "7"},
    });
    let spec = json!({"fieldOfTheFuture": {"a": 1}, "volumes": [{"name": "demo", "emptyDir": {}}]});
    let pod =
        Rig::new(demo().with(of_type("Cpu", json!({"template": {"metadata": metadata, "spec": spec}}))))
            .get("Pod", "demo-cpu-1");
    let labels = &pod["metadata"]["labels"];
    assert_eq!(
        [&labels["team"], &labels["kubeclusetr.org/replica-index"], &labels["kubeclusetr.org/clusetr-role"]],
        [&json!("a"), &json!("1"), &Value::Null]
    );
    assert_eq!([&pod["metadata"]["namespace"], &pod["metadata"]["annotations"]["note"]], ["default", "kept"]);
    assert_eq!(pod["spec"]["fieldOfTheFuture"], json!({"a": 1}));
    assert_eq!(
        pod["spec"]["volumes"][1],
        json!({"name": "demo-1", "configMap": {"name": "demo", "defaultMode": 0o777}})
    );
}

#[test]
fn the_main_container_and_the_security_context_are_honoured() {
    let main_of = |container: Value, pod_context: Value| {
        let containers = json!([{"name": "kubenode", "image": "a"}, json!({"name": "node", "image": "b", "args": ["x"]}).with(container)]);
        let types =
            of_both_types(pod_spec(json!({"containers": containers, "securityContext": pod_context})));
        let pod = Rig::new(demo().with(types).with(json!({"spec": {"mainContainer": "node"}})))
            .get("Pod", "demo-cpu-0");
        assert_eq!(pod["spec"]["containers"][0], json!({"name": "kubenode", "image": "a"}));
        pod["spec"]["containers"][1].clone()
    };
    let main = main_of(json!({"securityContext": {"privileged": true}}), json!({}));
    assert_eq!(
        [&main["command"], &main["args"]],
        [&json!(["/bin/bash", "/etc/kubecluster/worker-entrypoint"]), &Value::Null]
    );
    assert_eq!(main["securityContext"], json!({"privileged": true, "runAsUser": 0}));
    assert_eq!(
        main_of(json!({"securityContext": {"runAsUser": 7}}), json!({}))["securityContext"],
        json!({"runAsUser": 7})
    );
    assert_eq!(main_of(json!({}), json!({"runAsNonRoot": true}))["securityContext"], Value::Null);
}

#[test]
fn settings_that_a_template_repeats_are_warned_of_once() {
    let rig = Rig::new(
        demo().with(of_type("Cpu", pod_spec(json!({"restartPolicy": "Never", "schedulerName": "other"})))),
    );
    assert_eq!(rig.reasons(), ["SettedPodTemplateRestartPolicy", "SettedPodTemplateSchedulerName"]);
    let (worker, head) = (rig.get("Pod", "demo-cpu-0"), rig.get("Pod", "demo-controller-0"));
    assert_eq!([&worker["spec"]["restartPolicy"], &worker["spec"]["schedulerName"]], ["Always", "other"]);
    assert_eq!(head["spec"]["schedulerName"], "berth");
}

#[test]
fn scaling_down_deletes_the_highest_indexes_and_lowers_the_quorum() {
    let mut rig = Rig::running(demo());
    rig.edit(scaled_to(1));
    assert_eq!([rig.names("Pod"), rig.names("Service")], [&DEMO_PODS[..2]; 2]);
    assert_eq!(rig.get("PodGroup", "demo")["spec"]["minMember"], 2);
    assert_eq!(rig.get("PodDisruptionBudget", "demo")["spec"]["minAvailable"], 2);
}

#[test]
fn a_type_that_is_scaled_to_0_never_gets_a_pod() {
    let mut rig = Rig::running(demo().with(scaled_to(5)));
    rig.edit(scaled_to(0)).restart().wait(3600);
    assert_eq!(rig.names("Pod"), ["demo-controller-0"]);
    assert!(!rig.writes().iter().any(|write| write.starts_with("POST")));
}

#[test]
fn a_type_that_is_removed_takes_its_pods_services_and_status_along() {
    let mut rig = Rig::running(demo());
    rig.stalled = vec!["KubeCluster"];
    rig.edit(of_type("Cpu", Value::Null)).delete("Pod", "demo-cpu-1").stalled.clear();
    assert_eq!([rig.settle().names("Pod"), rig.names("Service")], [["demo-controller-0"]; 2]);
    assert_eq!(rig.status()["replicaStatuses"]["Cpu"], Value::Null);
}

#[test]
fn a_new_cluster_type_replaces_every_pod_and_file() {
    let mut rig = Rig::running(demo());
    let worker = rig.uid("demo-cpu-0");
    rig.edit(json!({"spec": pbs()["spec"]}).with(of_type("Controller", Value::Null)));
    assert_eq!(rig.names("Pod"), ["demo-cpu-0", "demo-cpu-1", "demo-server-0"]);
    assert_ne!(rig.uid("demo-cpu-0"), worker);
    assert_eq!(
        (rig.names("Secret"), &rig.get("ConfigMap", "demo")["data"]["slurm.conf"]),
        (vec![], &Value::Null)
    );
}

#[test]
fn a_template_edit_reaches_only_new_pods() {
    let mut rig = Rig::running(demo());
    assert_eq!(
        rig.edit(of_type("Cpu", json!({"template": template(json!({"image": "newer"}))}))).writes(),
        NOTHING
    );
    rig.delete("Pod", "demo-cpu-1");
    assert_eq!(
        ["demo-cpu-0", "demo-cpu-1"].map(|pod| rig.get("Pod", pod)["spec"]["containers"][0]["image"].clone()),
        ["node", "newer"]
    );
}

#[test]
fn whatever_is_deleted_or_edited_is_put_right() {
    let mut rig = Rig::running(demo());
    let conf = rig.file("slurm.conf");
    for (kind, name) in [
        ("ConfigMap", "demo"),
        ("Secret", "demo-munge"),
        ("PodGroup", "demo"),
        ("PodDisruptionBudget", "demo"),
        ("Service", "demo-cpu-0"),
    ] {
        assert_eq!(rig.delete(kind, name).writes().len(), 1, "{kind}");
        rig.get(kind, name);
    }
    assert_eq!(rig.file("slurm.conf"), conf);
    assert_eq!(
        rig.patch("ConfigMap", "demo", json!({"data": {"slurm.conf": "junk"}})).file("slurm.conf"),
        conf
    );
    assert_eq!(
        rig.patch("PodGroup", "demo", json!({"spec": {"minMember": 1}})).get("PodGroup", "demo")["spec"]["minMember"],
        3
    );
    let pod = rig.uid("demo-cpu-0");
    rig.patch("Pod", "demo-cpu-0", labels(json!({"kubeclusetr.org/controller-name": null})));
    assert_eq!((rig.uid("demo-cpu-0"), &rig.status()["replicaStatuses"]["Cpu"]["active"]), (pod, &json!(2)));
}

#[test]
fn pods_with_unreadable_or_repeated_indexes_are_left_alone() {
    let mut rig = Rig::running(demo());
    let twin = rig.get("Pod", "demo-cpu-0").with(json!({"metadata": {"name": "a-twin", "uid": "twin"}}));
    assert_eq!(rig.put(twin).writes(), NOTHING);
    let writes =
        rig.patch("Pod", "demo-cpu-1", labels(json!({"kubeclusetr.org/replica-index": "-1"}))).writes();
    assert_eq!(writes, ["PATCH demo/status"]);
    assert_eq!(rig.edit(suspended(true)).kinds(), NOTHING);
}

#[test]
fn a_strangers_object_is_never_touched_and_blocks_only_what_needs_it() {
    for (object, pods) in [
        (stranger("scheduling.x-k8s.io/v1alpha1", "PodGroup", "demo"), 0),
        (stranger("v1", "ConfigMap", "demo"), 0),
        (stranger("v1", "Secret", "demo-munge"), 0),
        (stranger("policy/v1", "PodDisruptionBudget", "demo"), 3),
        (stranger("v1", "Service", "demo-controller-0"), 3),
        (stranger("v1", "Pod", "demo-controller-0"), 3),
    ] {
        let (kind, name) = (object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
        let lookalike = Rig::new(demo()).get(kind, name).with(json!({"metadata": {"uid": "left-over"}}));
        let successor = demo().with(json!({"metadata": {"uid": "successor"}}));
        for object in [object.clone(), lookalike] {
            let mut rig = Rig::with(json!({}), [object, successor.clone()]);
            let before = rig.get(kind, name);
            assert_eq!(
                (rig.wait(600).names("Pod").len(), rig.reasons()),
                (pods, vec!["NameTaken"]),
                "{kind}"
            );
            assert_eq!(rig.edit(suspended(true)).edit(suspended(false)).get(kind, name), before);
            let own = rig.delete(kind, name).wait(60).get(kind, name);
            assert_eq!(own["metadata"]["ownerReferences"][0]["uid"], "successor");
            assert_eq!(rig.names("Pod"), DEMO_PODS);
        }
    }
}

#[test]
fn a_large_cluster_is_made_over_several_passes() {
    let mut rig = Rig::new(demo().with(scaled_to(249)));
    assert_eq!((rig.names("Pod").len(), rig.writes().len()), (250, 505));
    assert_eq!(rig.edit(suspended(true)).kinds(), NOTHING);
}
